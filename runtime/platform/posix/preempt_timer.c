/* preempt_timer.c: timers on a thread's CPU clock, and the signal handler that all of them share.
 *
 * Invariants:
 *   - The timers live in one static array, so a signal that arrives late never points at freed
 *     memory, and its address alone tells whether it is ours.
 *   - The handler stays installed for the life of the process. Another may have chained to it.
 */
#include "platform/preempt_timer.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/lock.h"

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
static struct sigaction earlier_action; /* Constant once the handler is installed. */

static void pass_on(int signal, siginfo_t *info, void *context) {
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN)
    return;
  if (earlier_action.sa_flags & SA_SIGINFO)
    earlier_action.sa_sigaction(signal, info, context);
  else
    earlier_action.sa_handler(signal);
}

static void deliver(gmprt_preempt_timer *timer, unsigned periods) {
  atomic_fetch_add(&timer->handlers, 1);
  if (atomic_load(&timer->thread) == gettid())
    timer->tick(timer->owner, periods);
  atomic_fetch_sub(&timer->handlers, 1);
}

#ifdef GMPRT_TSAN
/* The kernel queues a signal for each timer, but TSan keeps only one for each thread. So the main
 * heaps that share a thread all take that one. */
static void deliver_merged(const gmprt_preempt_timer *first) {
  enum { TIMERS_IN_A_TEST = 64 };
  int thread = gettid();
  for (gmprt_preempt_timer *timer = timers; timer < timers + TIMERS_IN_A_TEST; timer++)
    if (timer != first && gmprt_load_relaxed(&timer->thread) == thread)
      deliver(timer, 1);
}
#else
#define deliver_merged(first) ((void)0)
#endif

static void on_signal(int signal, siginfo_t *info, void *context) {
  gmprt_preempt_timer *timer = info->si_value.sival_ptr;
  if (info->si_code != SI_TIMER || (uintptr_t)timer - (uintptr_t)timers >= sizeof timers) {
    pass_on(signal, info, context);
    return;
  }
  int saved_errno = errno;
  deliver(timer, 1 + (unsigned)info->si_overrun);
  deliver_merged(timer);
  errno = saved_errno;
}

static void install_handler(void) {
  struct sigaction action = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
  sigaction(GMPRT_PREEMPT_SIGNAL, NULL, &earlier_action);
  sigaction(GMPRT_PREEMPT_SIGNAL, &action, NULL);
}

/* A host that uses sigwait or signalfd blocks every signal. */
static void accept_ticks(void) {
  sigset_t only_ticks;
  sigemptyset(&only_ticks);
  sigaddset(&only_ticks, GMPRT_PREEMPT_SIGNAL);
  pthread_sigmask(SIG_UNBLOCK, &only_ticks, NULL);
}

static gmprt_preempt_timer *take_timer(void) {
  for (size_t i = 0; i < MOST_TIMERS; i++)
    if (!gmprt_load_relaxed(&timers[i].taken) && !atomic_exchange(&timers[i].taken, true))
      return &timers[i];
  return NULL;
}

gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner) {
  static pthread_once_t installed = PTHREAD_ONCE_INIT;
  pthread_once(&installed, install_handler);
  gmprt_preempt_timer *timer = take_timer();
  if (!timer)
    return NULL;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                           .sigev_signo = GMPRT_PREEMPT_SIGNAL,
                           .sigev_value.sival_ptr = timer};
  event.sigev_notify_thread_id = gettid();
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer->id) != 0) {
    atomic_store(&timer->taken, false);
    return NULL;
  }
  accept_ticks();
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

#ifdef GMPRT_STRESS
/* The kernel looks at CPU timers only once a jiffy, and a real-time one would also wake sleepers,
 * hiding a wake-up that was lost. */
void gmprt_preempt_timer_fire(void) {
  enum { LIKELY = 64 }; /* The lowest free timer is always taken. */
  pid_t thread = gettid();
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
