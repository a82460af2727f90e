/* preempt_timer.c: preemption timers for a system that has none on a thread's CPU clock.
 *
 * One thread for the whole process, the monitor, reads the CPU time of each thread that has a
 * timer. It signals one that has used a period, and is still running. That thread may block just
 * before the signal arrives, so here a foreign call can get EINTR, though only on a thread that
 * computes.
 *
 * A thread that sleeps in the runtime says so, and wakes the monitor when it goes on. For one that
 * has slept elsewhere for a while, the monitor asks the timers' owners to see to that. If they
 * cannot, it keeps looking, less often.
 *
 * Invariants:
 *   - The monitor runs while there is a timer, and makes no wake-ups while every thread is at rest.
 *   - A thread leaves the list before it ends, so the monitor never signals one that has gone.
 *   - The handler waits for nothing. If it finds the timers locked, they tick at the next look.
 * Lock order: `mutex`, then a thread's `is_locked`.
 */
#include "platform/preempt_timer.h"
#include "base/list.h"
#include "platform/lock.h"
#include "platform/portable/interrupt.h"

#define SHORTEST_PAUSE (GMPRT_MILLISECOND / 4)
#define LONGEST_PAUSE (10 * GMPRT_MILLISECOND)
#define IDLE_AFTER (250 * GMPRT_MILLISECOND)
#define IDLE_PAUSE (50 * GMPRT_MILLISECOND)

typedef enum thread_state {
  AWAKE,    /* Or asleep outside the runtime. */
  RESTING,  /* Asleep in the runtime, or in a call that it has announced. */
  REPORTS,  /* Asleep outside it, but will say when it goes on. Only the monitor sets these two. */
  SIGNALED, /* Awake, and may not rest until the monitor has sent its signal. */
} thread_state;

/* A thread that has had a timer. The record lasts until the thread ends. */
typedef struct timed_thread {
  gmprt_interrupt_target target; /* First. */
  gmprt_link link;               /* mutex; in `threads`. */
  gmprt_link timers;             /* Changed under both locks, and read under either. */
  atomic_bool is_locked;         /* Acquired and released as a lock. */
  atomic_int state;              /* Sequentially consistent with `is_dozing`. */
  gmprt_thread_probe probe;      /* Constant. */
  gmprt_time seen_cpu;           /* These two are the monitor's. */
  gmprt_time idle_since;         /* When it was last seen to run or rest, or asked to report. */
} timed_thread;

struct gmprt_preempt_timer {
  gmprt_tick tick; /* These two are constant. */
  void *owner;
  gmprt_ask_to_report ask; /* mutex; may be NULL. */
  timed_thread *thread;    /* mutex; NULL once the thread has ended. */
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

static timed_thread *this_thread(void) { return (timed_thread *)gmprt_interrupt_self(); }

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

void gmprt_interrupt_arrived(gmprt_interrupt_target *target) {
  timed_thread *thread = (timed_thread *)target;
  if (!try_lock_timers(thread))
    return;
  gmprt_list_each(link, &thread->timers) {
    gmprt_preempt_timer *timer = timer_at(link);
    unsigned periods = atomic_exchange(&timer->due, 0);
    if (periods > 0)
      timer->tick(timer->owner, periods);
  }
  unlock_timers(thread);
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

static bool change_state(timed_thread *thread, int from, int to) {
  return atomic_compare_exchange_strong(&thread->state, &from, to);
}

static bool will_report(timed_thread *thread) {
  gmprt_list_each(link, &thread->timers) {
    gmprt_preempt_timer *timer = timer_at(link);
    if (!timer->ask || !timer->ask(timer->owner))
      return false;
  }
  return true;
}

/* These three return how soon the thread needs another look. */

static gmprt_time look_at_busy(timed_thread *thread, gmprt_time gain) {
  gmprt_time pause = LONGEST_PAUSE;
  bool is_due = false;
  thread->idle_since = gmprt_clock();
  change_state(thread, REPORTS, AWAKE);
  gmprt_list_each(link, &thread->timers) {
    gmprt_preempt_timer *timer = timer_at(link);
    pause = gmprt_earlier(pause, count_periods(timer, thread->seen_cpu));
    is_due |= atomic_load(&timer->due) > 0;
  }
  if (is_due && atomic_load(&thread->state) == AWAKE &&
      gmprt_interrupt_is_harmless(&thread->target, gain) && change_state(thread, AWAKE, SIGNALED)) {
    gmprt_interrupt_send(&thread->target);
    atomic_store(&thread->state, AWAKE);
  }
  return pause > SHORTEST_PAUSE ? pause : SHORTEST_PAUSE;
}

/* A thread that runs may never report, and gains no CPU time if it waits for a CPU or the clock is
 * coarse. So it must be found blocked once it has been asked, and is watched for a while longer. */
static gmprt_time look_at_idle(timed_thread *thread) {
  int state = atomic_load(&thread->state);
  gmprt_time now = gmprt_clock();
  if (state == REPORTS)
    return now - thread->idle_since < IDLE_PAUSE ? IDLE_PAUSE : GMPRT_NEVER;
  if (state == RESTING) {
    thread->idle_since = now;
    return GMPRT_NEVER;
  }
  if (now - thread->idle_since >= IDLE_AFTER && change_state(thread, AWAKE, REPORTS)) {
    if (will_report(thread) && !gmprt_probe_is_runnable(thread->probe))
      thread->idle_since = gmprt_clock();
    else
      change_state(thread, REPORTS, AWAKE);
    return IDLE_PAUSE;
  }
  gmprt_time pause = LONGEST_PAUSE;
  gmprt_list_each(link, &thread->timers) {
    pause = gmprt_earlier(pause, gmprt_load_relaxed(&timer_at(link)->period));
  }
  return pause > SHORTEST_PAUSE ? pause : SHORTEST_PAUSE;
}

/* One that rests now but has run counts as busy, or a server would wake us for every request. */
static gmprt_time look_at(timed_thread *thread) {
  if (gmprt_list_is_empty(&thread->timers))
    return GMPRT_NEVER;
  gmprt_time gain = gmprt_interrupt_cpu_time(&thread->target) - thread->seen_cpu;
  thread->seen_cpu += gain;
  return gain != 0 ? look_at_busy(thread, gain) : look_at_idle(thread);
}

/* It dozes only after a second look that found nothing, made with the flag set: a thread that stops
 * resting is then seen, or sees the flag. */
static void *monitor(void *unused) {
  gmprt_thread_name("gmp preempt");
  gmprt_thread_raise_priority();
  gmprt_thread_lock(&mutex);
  while (timer_count > 0) {
    gmprt_time now = gmprt_clock(), pause = GMPRT_NEVER;
    gmprt_list_each(link, &threads) {
      pause = gmprt_earlier(pause, look_at(gmprt_container_of(link, timed_thread, link)));
    }
    bool is_idle = pause >= IDLE_PAUSE;
    if (!atomic_exchange(&is_dozing, is_idle) && is_idle)
      pause = LONGEST_PAUSE;
    gmprt_thread_wait(&wakes_monitor, &mutex, gmprt_time_add(now, pause));
  }
  has_monitor = false;
  gmprt_thread_unlock(&mutex);
  return unused;
}

static void lock(void) { gmprt_thread_lock(&mutex); }
static void unlock(void) { gmprt_thread_unlock(&mutex); }

static void begin_resting(timed_thread *thread) {
  for (unsigned rounds = 0;; gmprt_back_off(&rounds)) {
    int state = atomic_load(&thread->state);
    if (state != SIGNALED && change_state(thread, state, RESTING))
      break;
  }
  gmprt_interrupt_drain(&thread->target);
}

static void end_resting(timed_thread *thread) {
  /* Relaxed: if the monitor is changing it just now, its next look finds that we have run. */
  int state = gmprt_load_relaxed(&thread->state);
  if (state == AWAKE || state == SIGNALED || !change_state(thread, state, AWAKE))
    return;
  if (atomic_load(&is_dozing) && atomic_exchange(&is_dozing, false)) {
    lock();
    gmprt_thread_signal(&wakes_monitor);
    unlock();
  }
}

void gmprt_preempt_timer_rest(bool is_resting) {
  timed_thread *thread = this_thread();
  if (thread)
    (is_resting ? begin_resting : end_resting)(thread);
}

/* Threads. The caller holds the mutex, except of gmprt_interrupt_thread_ends. */

/* Its timers never tick again, but their owners still stop them. */
static void forget_thread(timed_thread *thread) {
  gmprt_list_each(link, &thread->timers) {
    timer_at(link)->thread = NULL;
    timer_count--;
  }
  gmprt_list_remove(&thread->link);
  gmprt_interrupt_close(&thread->target);
  free(thread);
}

void gmprt_interrupt_thread_ends(gmprt_interrupt_target *target) {
  lock();
  forget_thread((timed_thread *)target);
  gmprt_thread_signal(&wakes_monitor);
  unlock();
}

/* The child of a fork has no monitor, and inherits no timers. */
static void enter_child(void) {
  for (gmprt_link *link = threads.next, *next; link != &threads; link = next) {
    next = link->next;
    forget_thread(gmprt_container_of(link, timed_thread, link));
  }
  wakes_monitor = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  has_monitor = false;
  unlock();
}

/* Returns false if the system refuses. The next call then tries again. */
static bool set_up(void) {
  static bool handles_fork;
  handles_fork = handles_fork || gmprt_at_fork(lock, unlock, enter_child);
  if (handles_fork && !has_monitor)
    has_monitor = gmprt_thread_start(NULL, 0, monitor, NULL);
  return has_monitor;
}

static timed_thread *enlist_this_thread(void) {
  timed_thread *thread = this_thread();
  if (thread || !(thread = malloc(sizeof *thread)))
    return thread;
  *thread = (timed_thread){.probe = gmprt_probe_self(), .idle_since = gmprt_clock()};
  gmprt_list_init(&thread->timers);
  if (!gmprt_interrupt_open(&thread->target)) {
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
  gmprt_interrupt_accept();
  lock();
  timed_thread *thread = set_up() ? enlist_this_thread() : NULL;
  if (thread) {
    *timer = (gmprt_preempt_timer){tick, owner, .thread = thread,
                                   .counted_cpu = gmprt_interrupt_cpu_time(&thread->target)};
    gmprt_preempt_timer_set_period(timer, period);
    lock_timers(thread);
    gmprt_list_append(&thread->timers, &timer->link);
    atomic_store(&thread->state, AWAKE);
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

void gmprt_preempt_timer_on_idle(gmprt_preempt_timer *timer, gmprt_ask_to_report ask) {
  lock();
  timer->ask = ask;
  unlock();
}

#ifdef GMPRT_STRESS
void gmprt_preempt_timer_fire(void) {
  timed_thread *thread = this_thread();
  if (!thread || !try_lock_timers(thread))
    return;
  gmprt_list_each(link, &thread->timers) { atomic_fetch_add(&timer_at(link)->due, 1); }
  unlock_timers(thread);
  gmprt_interrupt_send(&thread->target);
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
