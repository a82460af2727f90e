/* inbox.pml: two threads and a timer wake a heap (runtime/sched/heap_job.c) while it goes idle
 * (runtime/sched/p_timers.c). It is never queued or entered twice, and no wake-up is lost. Its
 * poller counts it whenever it is idle, and while it runs only if it is busy.
 *
 * The inbox is a count, or IDLE. A region under the lock of a P's timers is one step.
 *
 * Guards: PUT_CAS IDLE_CAS WAKE_CAS TIMER_WITH_IDLE WATCH_BEFORE_IDLE
 */
#define IDLE 9
#define WAKERS 2
#define POSTS 2

byte inbox = IDLE, queued, inside, received;
bit is_watched, is_busy;
bit sleeps, timer_set, timer_due, has_slept; /* One goroutine sleeps, after the first wake-up. */

inline get_run() { d_step { queued++; assert(queued + inside == 1) } }

active [WAKERS] proctype waker() {
  byte first, posts;
  do
  :: posts < POSTS ->
     first = inbox;
     if
     :: atomic { inbox == first || !PUT_CAS -> inbox = (first == IDLE -> 1 : first + 1); posts++ };
        if :: first == IDLE -> get_run() :: else fi
     :: else
     fi
  :: else -> break
  od
}

active proctype timer() {
  bit woke;
  do
  :: atomic { timer_set ->
       timer_set = 0; timer_due = 1;
       woke = inbox == IDLE || !WAKE_CAS;
       inbox = (woke -> 0 : inbox) };
     if :: woke -> get_run() :: else fi
  od
}

inline try_idle() { is_idle = inbox == 0 || !IDLE_CAS; inbox = (is_idle -> IDLE : inbox) }

active [2] proctype m() {
  bit is_idle;
  do
  :: atomic { queued > 0 -> queued--; inside++ };
again:
     is_watched = is_watched && is_busy;
     d_step { assert(inbox != IDLE && is_watched == is_busy); received = received + inbox; inbox = 0 };
     d_step { has_slept = has_slept || (sleeps && timer_due); sleeps = !has_slept };
     if :: !is_busy -> is_busy = 1; is_watched = 1; goto again :: is_busy = 0 fi; /* A slice ends. */
     if :: timer_set = 0 :: skip fi; /* Its timer may leave one P for another. */
     is_watched = WATCH_BEFORE_IDLE;
     inside--;
#if TIMER_WITH_IDLE
     d_step { timer_set = sleeps; try_idle() };
#else
     timer_set = sleeps;
     d_step { try_idle() };
#endif
#if !WATCH_BEFORE_IDLE
     is_watched = 1;
#endif
     if :: !is_idle -> get_run() :: else fi
  od
}

active proctype check() { timeout -> assert(received == WAKERS * POSTS && has_slept && is_watched) }
