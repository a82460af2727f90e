/* preempt_timer.c: CPU-time timers and their signal handler; the only state that runtimes share.
 *
 * Invariants:
 *   - Preemption timers live in one static array, so a signal that arrives late never points at
 * freed memory, and its address alone tells whether it is ours.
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
  atomic_int handlers; /* Running now. Sequentially consistent with `thread`: see the stop. */
  gmprt_tick tick;
  void *owner;
  timer_t timer;
};

enum { PREEMPT_TIMERS = 16384 };

static gmprt_preempt_timer preempt_timers[PREEMPT_TIMERS];
static struct sigaction earlier_action; /* Constant once the handler is installed. */

static void pass_on(int signal, siginfo_t *info, void *context) {
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN)
    return;
  if (earlier_action.sa_flags & SA_SIGINFO)
    earlier_action.sa_sigaction(signal, info, context);
  else
    earlier_action.sa_handler(signal);
}

static void deliver(gmprt_preempt_timer *preempt_timer, unsigned periods) {
  atomic_fetch_add(&preempt_timer->handlers, 1);
  if (atomic_load(&preempt_timer->thread) == gettid())
    preempt_timer->tick(preempt_timer->owner, periods);
  atomic_fetch_sub(&preempt_timer->handlers, 1);
}

#ifdef GMPRT_TSAN
/* The kernel queues a signal for each timer, but TSan keeps only one for each thread. So the main
 * heaps that share a thread all take that one. */
static void deliver_merged(const gmprt_preempt_timer *first) {
  enum { PREEMPT_TIMERS_IN_A_TEST = 64 };
  int thread = gettid();
  for (gmprt_preempt_timer *preempt_timer = preempt_timers;
       preempt_timer < preempt_timers + PREEMPT_TIMERS_IN_A_TEST; preempt_timer++)
    if (preempt_timer != first && gmprt_load_relaxed(&preempt_timer->thread) == thread)
      deliver(preempt_timer, 1);
}
#else
#define deliver_merged(first) ((void)0)
#endif

static void on_signal(int signal, siginfo_t *info, void *context) {
  gmprt_preempt_timer *preempt_timer = info->si_value.sival_ptr;
  if (info->si_code != SI_TIMER ||
      (uintptr_t)preempt_timer - (uintptr_t)preempt_timers >= sizeof preempt_timers) {
    pass_on(signal, info, context);
    return;
  }
  int saved_errno = errno;
  deliver(preempt_timer, 1 + (unsigned)info->si_overrun);
  deliver_merged(preempt_timer);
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

static gmprt_preempt_timer *take_preempt_timer(void) {
  for (size_t i = 0; i < PREEMPT_TIMERS; i++)
    if (!gmprt_load_relaxed(&preempt_timers[i].taken) &&
        !atomic_exchange(&preempt_timers[i].taken, true))
      return &preempt_timers[i];
  return NULL;
}

gmprt_preempt_timer *gmprt_preempt_timer_start(gmprt_time period, gmprt_tick tick, void *owner) {
  static pthread_once_t installed = PTHREAD_ONCE_INIT;
  pthread_once(&installed, install_handler);
  gmprt_preempt_timer *preempt_timer = take_preempt_timer();
  if (!preempt_timer)
    return NULL;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                           .sigev_signo = GMPRT_PREEMPT_SIGNAL,
                           .sigev_value.sival_ptr = preempt_timer};
  event.sigev_notify_thread_id = gettid();
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &preempt_timer->timer) != 0) {
    atomic_store(&preempt_timer->taken, false);
    return NULL;
  }
  accept_ticks();
  preempt_timer->tick = tick;
  preempt_timer->owner = owner;
  atomic_store(&preempt_timer->thread, event.sigev_notify_thread_id);
  gmprt_preempt_timer_set_period(preempt_timer, period);
  return preempt_timer;
}

void gmprt_preempt_timer_set_period(gmprt_preempt_timer *preempt_timer, gmprt_time period) {
  struct itimerspec times = {gmprt_timespec(period), gmprt_timespec(period)};
  timer_settime(preempt_timer->timer, 0, &times, NULL);
}

#ifdef GMPRT_STRESS
/* The kernel looks at CPU timers only once a jiffy, and a real-time one would also wake sleepers,
 * hiding a wake-up that was lost. */
void gmprt_preempt_timer_fire(void) {
  enum { LIKELY = 64 }; /* The lowest free preemption timer is always taken. */
  pid_t thread = gettid();
  for (gmprt_preempt_timer *preempt_timer = preempt_timers; preempt_timer < preempt_timers + LIKELY;
       preempt_timer++) {
    if (gmprt_load_relaxed(&preempt_timer->thread) == thread) {
      siginfo_t info = {.si_signo = GMPRT_PREEMPT_SIGNAL, .si_code = SI_TIMER};
      info.si_value.sival_ptr = preempt_timer;
      syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, GMPRT_PREEMPT_SIGNAL, &info);
    }
  }
}
#endif

void gmprt_preempt_timer_stop(gmprt_preempt_timer *preempt_timer) {
  if (!preempt_timer)
    return;
  timer_delete(preempt_timer->timer);
  atomic_store(&preempt_timer->thread, 0); /* A handler sees this, or we see that it is running. */
  for (unsigned rounds = 0; atomic_load(&preempt_timer->handlers) > 0;)
    gmprt_back_off(&rounds);
  atomic_store(&preempt_timer->taken, false);
}
