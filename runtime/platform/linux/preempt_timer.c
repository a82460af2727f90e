/* preempt_timer.c: timers on a thread's CPU clock.
 *
 * Invariant: the timers live in one static array, so a signal that arrives late never points at
 * freed memory, and its address alone tells whether it is ours.
 */
#include "platform/lock.h"
#include "platform/posix/native.h"
#include "platform/posix/preempt_signal.h"

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

struct gmprt_preempt_timer {
  atomic_bool taken;
  atomic_int thread;   /* Whose signals count; 0 while stopped. Publishes the fields below. */
  atomic_int handlers; /* Running now. Sequentially consistent with `thread`, for stopping. */
  gmprt_tick tick;
  void *owner;
  timer_t id;
};

enum { MOST_TIMERS = 16384 };

static gmprt_preempt_timer timers[MOST_TIMERS];

static void deliver(gmprt_preempt_timer *timer, unsigned periods) {
  atomic_fetch_add(&timer->handlers, 1);
  if (atomic_load(&timer->thread) == gmprt_linux_thread_id())
    timer->tick(timer->owner, periods);
  atomic_fetch_sub(&timer->handlers, 1);
}

#ifdef GMPRT_TSAN
/* The kernel queues a signal for each timer, but TSan keeps only one for each thread. So the main
 * heaps that share a thread all take that one. */
static void deliver_merged(const gmprt_preempt_timer *first) {
  enum { TIMERS_IN_A_TEST = 64 };
  int thread = gmprt_linux_thread_id();
  for (gmprt_preempt_timer *timer = timers; timer < timers + TIMERS_IN_A_TEST; timer++)
    if (timer != first && gmprt_load_relaxed(&timer->thread) == thread)
      deliver(timer, 1);
}
#else
#define deliver_merged(first) ((void)0)
#endif

bool gmprt_preempt_signal_deliver(const siginfo_t *info) {
  gmprt_preempt_timer *timer = info->si_value.sival_ptr;
  if (info->si_code != SI_TIMER || (uintptr_t)timer - (uintptr_t)timers >= sizeof timers)
    return false;
  deliver(timer, 1 + (unsigned)info->si_overrun);
  deliver_merged(timer);
  return true;
}

static gmprt_preempt_timer *take_timer(void) {
  for (size_t i = 0; i < MOST_TIMERS; i++)
    if (!gmprt_load_relaxed(&timers[i].taken) && !atomic_exchange(&timers[i].taken, true))
      return &timers[i];
  return NULL;
}

gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner) {
  gmprt_preempt_timer *timer = take_timer();
  if (!timer)
    return NULL;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                           .sigev_signo = GMPRT_PREEMPT_SIGNAL,
                           .sigev_value.sival_ptr = timer};
  event.sigev_notify_thread_id = gmprt_linux_thread_id();
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer->id) != 0) {
    atomic_store(&timer->taken, false);
    return NULL;
  }
  gmprt_preempt_signal_accept();
  timer->tick = tick;
  timer->owner = owner;
  atomic_store(&timer->thread, event.sigev_notify_thread_id);
  gmprt_preempt_timer_set_period(timer, period);
  return timer;
}

void gmprt_preempt_timer_set_period(gmprt_preempt_timer *timer, gmprt_time period) {
  struct itimerspec times = {gmprt_timespec(period), gmprt_timespec(period)};
  timer_settime(timer->id, 0, &times, NULL);
}

void gmprt_preempt_timer_rest(bool is_resting) { (void)is_resting; }

void gmprt_preempt_timer_on_idle(gmprt_preempt_timer *timer, gmprt_ask_to_report ask) {
  (void)timer, (void)ask;
}

#ifdef GMPRT_STRESS
/* The kernel looks at CPU timers only once a jiffy, and a real-time one would also wake sleepers,
 * hiding a wake-up that was lost. */
void gmprt_preempt_timer_fire(void) {
  enum { LIKELY = 64 }; /* The lowest free timer is always taken. */
  pid_t thread = gmprt_linux_thread_id();
  for (gmprt_preempt_timer *timer = timers; timer < timers + LIKELY; timer++) {
    if (gmprt_load_relaxed(&timer->thread) == thread) {
      siginfo_t info = {.si_signo = GMPRT_PREEMPT_SIGNAL, .si_code = SI_TIMER};
      info.si_value.sival_ptr = timer;
      syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, GMPRT_PREEMPT_SIGNAL, &info);
    }
  }
}
#endif

void gmprt_preempt_timer_stop(gmprt_preempt_timer *timer) {
  if (!timer)
    return;
  timer_delete(timer->id);
  atomic_store(&timer->thread, 0); /* A handler sees this, or we see that it is running. */
  for (unsigned rounds = 0; atomic_load(&timer->handlers) > 0;)
    gmprt_back_off(&rounds);
  atomic_store(&timer->taken, false);
}
