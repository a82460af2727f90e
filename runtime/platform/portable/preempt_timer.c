/* preempt_timer.c: preemption timers for a system that has none on a thread's CPU clock.
 *
 * One thread for the whole process, the monitor, reads the CPU time of each thread that has a
 * timer. It signals one that has used a period, and is still running. That thread may block just
 * before the signal arrives, so here a foreign call can get EINTR, though only on a thread that
 * computes.
 *
 * A thread that sleeps in the runtime says so, and wakes the monitor when it goes on. One that
 * sleeps in the host's code cannot, so the monitor keeps looking at it, less often after a while.
 *
 * Invariants:
 *   - The monitor runs while there is a timer, and makes no wake-ups while every thread rests.
 *   - A thread leaves the list before it ends, so the monitor never signals one that has gone.
 *   - The handler waits for nothing. If it finds the timers locked, they tick at the next look.
 * Lock order: `mutex`, then a thread's `is_locked`.
 */
#include "base/list.h"
#include "platform/lock.h"
#include "platform/posix/preempt_signal.h"

#define SHORTEST_PAUSE (GMPRT_MILLISECOND / 4)
#define LONGEST_PAUSE (10 * GMPRT_MILLISECOND)
#define IDLE_AFTER GMPRT_SECOND
#define IDLE_PAUSE (50 * GMPRT_MILLISECOND)

/* A thread that has had a timer. The record lasts until the thread ends. */
typedef struct timed_thread {
  gmprt_thread handle; /* These two are constant. */
  gmprt_thread_probe probe;
  gmprt_link link;         /* mutex; in `threads`. */
  gmprt_link timers;       /* Changed under both locks, and read under either. */
  atomic_bool is_locked;   /* Acquired and released as a lock. */
  atomic_bool is_signaled; /* A signal of ours is on its way. */
  atomic_bool is_resting;  /* Sequentially consistent with `is_dozing`. */
  gmprt_time seen_cpu;     /* The monitor's. */
} timed_thread;

struct gmprt_preempt_timer {
  gmprt_tick tick; /* These two are constant. */
  void *owner;
  timed_thread *thread; /* mutex; NULL once the thread has ended. */
  gmprt_link link;
  _Atomic gmprt_time period; /* Relaxed: the monitor sees a change at one of its next looks. */
  gmprt_time counted_cpu;    /* mutex; the CPU time up to which periods have been counted. */
  atomic_uint due;           /* Periods that have been counted, and not yet delivered. */
};

static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_thread_cond wakes_monitor = GMPRT_THREAD_COND_INIT;
static gmprt_link threads = {&threads, &threads}; /* mutex, as are the next two. */
static size_t timer_count;
static bool has_monitor;
static atomic_bool is_dozing; /* The monitor will not look again soon, unless it is woken. */

static pthread_key_t thread_key; /* Unlike a thread-local, it allocates nothing when first read. */
static atomic_bool has_key;      /* Publishes it. */

static timed_thread *this_thread(void) {
  return atomic_load(&has_key) ? pthread_getspecific(thread_key) : NULL;
}

static gmprt_preempt_timer *timer_at(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_preempt_timer, link);
}

static bool try_lock_timers(timed_thread *thread) {
  return !atomic_exchange(&thread->is_locked, true);
}

static void lock_timers(timed_thread *thread) {
  for (unsigned rounds = 0; !try_lock_timers(thread);)
    gmprt_back_off(&rounds);
}

static void unlock_timers(timed_thread *thread) { atomic_store(&thread->is_locked, false); }

bool gmprt_preempt_signal_deliver(const siginfo_t *info) {
  (void)info;
  timed_thread *thread = this_thread();
  if (!thread || !atomic_exchange(&thread->is_signaled, false))
    return false;
  if (!try_lock_timers(thread))
    return true;
  gmprt_list_each(link, &thread->timers) {
    gmprt_preempt_timer *timer = timer_at(link);
    unsigned periods = atomic_exchange(&timer->due, 0);
    if (periods > 0)
      timer->tick(timer->owner, periods);
  }
  unlock_timers(thread);
  return true;
}

static void send_signal(timed_thread *thread) {
  if (!atomic_exchange(&thread->is_signaled, true))
    pthread_kill(thread->handle, GMPRT_PREEMPT_SIGNAL);
}

/* The monitor. It holds the mutex except while it sleeps. */

/* Returns how long it would take the thread to use up its next period. */
static gmprt_time count_periods(gmprt_preempt_timer *timer, gmprt_time cpu) {
  gmprt_time period = gmprt_load_relaxed(&timer->period);
  gmprt_time periods = cpu > timer->counted_cpu ? (cpu - timer->counted_cpu) / period : 0;
  timer->counted_cpu += periods * period;
  atomic_fetch_add(&timer->due, (unsigned)periods);
  return timer->counted_cpu + period - cpu;
}

/* Returns how soon the thread needs another look. Sets `*has_run` if it has since the last. */
static gmprt_time look_at(timed_thread *thread, bool *has_run) {
  if (gmprt_list_is_empty(&thread->timers) || atomic_load(&thread->is_resting))
    return GMPRT_NEVER;
  gmprt_time cpu = gmprt_probe_cpu_time(thread->probe), pause = LONGEST_PAUSE;
  bool has_moved = cpu != thread->seen_cpu, is_due = false;
  thread->seen_cpu = cpu;
  gmprt_list_each(link, &thread->timers) {
    gmprt_preempt_timer *timer = timer_at(link);
    gmprt_time left = count_periods(timer, cpu);
    pause = gmprt_earlier(pause, has_moved ? left : gmprt_load_relaxed(&timer->period));
    is_due |= atomic_load(&timer->due) > 0;
  }
  if (is_due && has_moved && gmprt_probe_is_runnable(thread->probe))
    send_signal(thread);
  *has_run |= has_moved;
  return pause > SHORTEST_PAUSE ? pause : SHORTEST_PAUSE;
}

static gmprt_time look_at_all(bool *has_run) {
  gmprt_time pause = GMPRT_NEVER;
  gmprt_list_each(link, &threads) {
    pause = gmprt_earlier(pause, look_at(gmprt_container_of(link, timed_thread, link), has_run));
  }
  return pause;
}

/* It dozes only after a second look that found nothing, made with the flag set: a thread that stops
 * resting is then seen, or sees the flag. So a busy server does not wake it for every request. */
static void *monitor(void *unused) {
  gmprt_thread_name("gmp preempt");
  gmprt_thread_lock(&mutex);
  for (gmprt_time last_run = gmprt_clock(); timer_count > 0;) {
    bool has_run = false;
    gmprt_time pause = look_at_all(&has_run), now = gmprt_clock();
    last_run = has_run ? now : last_run;
    bool is_idle = pause == GMPRT_NEVER || now - last_run > IDLE_AFTER;
    bool was_idle = atomic_exchange(&is_dozing, is_idle);
    if (pause != GMPRT_NEVER && is_idle)
      pause = IDLE_PAUSE;
    if (is_idle && !was_idle)
      pause = SHORTEST_PAUSE;
    gmprt_thread_wait(&wakes_monitor, &mutex, gmprt_time_add(now, pause));
  }
  has_monitor = false;
  gmprt_thread_unlock(&mutex);
  return unused;
}

static void lock(void) { gmprt_thread_lock(&mutex); }
static void unlock(void) { gmprt_thread_unlock(&mutex); }

void gmprt_preempt_timer_rest(bool is_resting) {
  timed_thread *thread = this_thread();
  if (!thread)
    return;
  atomic_store(&thread->is_resting, is_resting);
  if (!is_resting && atomic_load(&is_dozing) && atomic_exchange(&is_dozing, false)) {
    lock();
    gmprt_thread_signal(&wakes_monitor);
    unlock();
  }
}

/* Threads. The caller holds the mutex, except of on_thread_end. */

/* Its timers never tick again, but their owners still stop them. */
static void forget_thread(timed_thread *thread) {
  gmprt_list_each(link, &thread->timers) {
    timer_at(link)->thread = NULL;
    timer_count--;
  }
  gmprt_list_remove(&thread->link);
  free(thread);
}

static void on_thread_end(void *thread) {
  lock();
  forget_thread(thread);
  gmprt_thread_signal(&wakes_monitor);
  unlock();
}

/* The child of a fork has no monitor, and inherits no timers. */
static void enter_child(void) {
  if (this_thread())
    pthread_setspecific(thread_key, NULL);
  while (!gmprt_list_is_empty(&threads))
    forget_thread(gmprt_container_of(threads.next, timed_thread, link));
  wakes_monitor = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  has_monitor = false;
  unlock();
}

/* Returns false if the system refuses. The next call then tries again. */
static bool set_up(void) {
  static bool handles_fork;
  handles_fork = handles_fork || gmprt_at_fork(lock, unlock, enter_child);
  if (handles_fork && !atomic_load(&has_key))
    atomic_store(&has_key, pthread_key_create(&thread_key, on_thread_end) == 0);
  if (atomic_load(&has_key) && !has_monitor)
    has_monitor = gmprt_thread_start(NULL, 0, monitor, NULL);
  return has_monitor;
}

static timed_thread *enlist_this_thread(void) {
  timed_thread *thread = this_thread();
  if (thread || !(thread = malloc(sizeof *thread)))
    return thread;
  *thread = (timed_thread){.handle = gmprt_thread_self(), .probe = gmprt_probe_self()};
  gmprt_list_init(&thread->timers);
  if (pthread_setspecific(thread_key, thread) != 0) {
    free(thread);
    return NULL;
  }
  gmprt_list_append(&threads, &thread->link);
  return thread;
}

/* Timers */

gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner) {
  gmprt_preempt_timer *timer = malloc(sizeof *timer);
  if (!timer)
    return NULL;
  gmprt_preempt_signal_accept();
  lock();
  timed_thread *thread = set_up() ? enlist_this_thread() : NULL;
  if (thread) {
    *timer = (gmprt_preempt_timer){tick, owner, thread,
                                   .counted_cpu = gmprt_probe_cpu_time(thread->probe)};
    gmprt_preempt_timer_set_period(timer, period);
    lock_timers(thread);
    gmprt_list_append(&thread->timers, &timer->link);
    unlock_timers(thread);
    timer_count++;
    gmprt_thread_signal(&wakes_monitor);
  }
  unlock();
  if (!thread)
    free(timer);
  return thread ? timer : NULL;
}

void gmprt_preempt_timer_set_period(gmprt_preempt_timer *timer, gmprt_time period) {
  gmprt_store_relaxed(&timer->period, period > 0 ? period : 1);
}

#ifdef GMPRT_STRESS
void gmprt_preempt_timer_fire(void) {
  timed_thread *thread = this_thread();
  if (!thread || !try_lock_timers(thread))
    return;
  gmprt_list_each(link, &thread->timers) { atomic_fetch_add(&timer_at(link)->due, 1); }
  unlock_timers(thread);
  send_signal(thread);
}
#endif

void gmprt_preempt_timer_stop(gmprt_preempt_timer *timer) {
  if (!timer)
    return;
  lock();
  if (timer->thread) {
    lock_timers(timer->thread);
    gmprt_list_remove(&timer->link);
    unlock_timers(timer->thread);
    if (--timer_count == 0)
      gmprt_thread_signal(&wakes_monitor);
  }
  unlock();
  free(timer);
}
