/* ticker.c: CPU-time timers and their signal handler; the only state that runtimes share.
 *
 * Invariants:
 *   - Tickers live in one static array, so a signal that arrives late never points at freed memory,
 *     and its address alone tells whether it is ours.
 *   - The handler stays installed for the life of the process. Another may have chained to it.
 */
#include "sched/ticker.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.h"

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

struct gmprt_ticker {
  atomic_bool taken;
  atomic_int thread;   /* Whose signals count; 0 while stopped. Publishes the fields below. */
  atomic_int handlers; /* Running now. Sequentially consistent with `thread`: see the stop. */
  gmprt_tick tick;
  void *owner;
  timer_t timer;
};

enum { TICKERS = 16384 };

static gmprt_ticker tickers[TICKERS];
static struct sigaction earlier_action; /* Constant once the handler is installed. */

static void pass_on(int signal, siginfo_t *info, void *context) {
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN)
    return;
  if (earlier_action.sa_flags & SA_SIGINFO)
    earlier_action.sa_sigaction(signal, info, context);
  else
    earlier_action.sa_handler(signal);
}

static void deliver(gmprt_ticker *ticker, unsigned periods) {
  atomic_fetch_add(&ticker->handlers, 1);
  if (atomic_load(&ticker->thread) == gettid())
    ticker->tick(ticker->owner, periods);
  atomic_fetch_sub(&ticker->handlers, 1);
}

#ifdef GMPRT_TSAN
/* The kernel queues a signal for each timer, but TSan keeps only one for each thread. So the main
 * heaps that share a thread all take that one. */
static void deliver_merged(const gmprt_ticker *first) {
  enum { TICKERS_IN_A_TEST = 64 };
  int thread = gettid();
  for (gmprt_ticker *ticker = tickers; ticker < tickers + TICKERS_IN_A_TEST; ticker++)
    if (ticker != first && gmprt_peek(&ticker->thread) == thread)
      deliver(ticker, 1);
}
#else
#define deliver_merged(first) ((void)0)
#endif

static void on_signal(int signal, siginfo_t *info, void *context) {
  gmprt_ticker *ticker = info->si_value.sival_ptr;
  if (info->si_code != SI_TIMER || (uintptr_t)ticker - (uintptr_t)tickers >= sizeof tickers) {
    pass_on(signal, info, context);
    return;
  }
  int saved_errno = errno;
  deliver(ticker, 1 + (unsigned)info->si_overrun);
  deliver_merged(ticker);
  errno = saved_errno;
}

static void install_handler(void) {
  struct sigaction action = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
  sigaction(GMPRT_TICK_SIGNAL, NULL, &earlier_action);
  sigaction(GMPRT_TICK_SIGNAL, &action, NULL);
}

/* A host that uses sigwait or signalfd blocks every signal. */
static void accept_ticks(void) {
  sigset_t only_ticks;
  sigemptyset(&only_ticks);
  sigaddset(&only_ticks, GMPRT_TICK_SIGNAL);
  pthread_sigmask(SIG_UNBLOCK, &only_ticks, NULL);
}

static gmprt_ticker *take_ticker(void) {
  for (size_t i = 0; i < TICKERS; i++)
    if (!gmprt_peek(&tickers[i].taken) && !atomic_exchange(&tickers[i].taken, true))
      return &tickers[i];
  return NULL;
}

gmprt_ticker *gmprt_ticker_start(gmprt_time period, gmprt_tick tick, void *owner) {
  static pthread_once_t installed = PTHREAD_ONCE_INIT;
  pthread_once(&installed, install_handler);
  gmprt_ticker *ticker = take_ticker();
  if (!ticker)
    return NULL;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID,
                           .sigev_signo = GMPRT_TICK_SIGNAL,
                           .sigev_value.sival_ptr = ticker};
  event.sigev_notify_thread_id = gettid();
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &ticker->timer) != 0) {
    atomic_store(&ticker->taken, false);
    return NULL;
  }
  accept_ticks();
  ticker->tick = tick;
  ticker->owner = owner;
  atomic_store(&ticker->thread, event.sigev_notify_thread_id);
  gmprt_ticker_set_period(ticker, period);
  return ticker;
}

void gmprt_ticker_set_period(gmprt_ticker *ticker, gmprt_time period) {
  struct itimerspec times = {gmprt_timespec(period), gmprt_timespec(period)};
  timer_settime(ticker->timer, 0, &times, NULL);
}

#ifdef GMPRT_STRESS
/* The kernel looks at CPU timers only once a jiffy, and a real-time one would also wake sleepers,
 * hiding a wake-up that was lost. */
void gmprt_ticker_fire(void) {
  enum { LIKELY = 64 }; /* The lowest free ticker is always taken. */
  pid_t thread = gettid();
  for (gmprt_ticker *ticker = tickers; ticker < tickers + LIKELY; ticker++) {
    if (gmprt_peek(&ticker->thread) == thread) {
      siginfo_t info = {.si_signo = GMPRT_TICK_SIGNAL, .si_code = SI_TIMER};
      info.si_value.sival_ptr = ticker;
      syscall(SYS_rt_tgsigqueueinfo, getpid(), thread, GMPRT_TICK_SIGNAL, &info);
    }
  }
}
#endif

void gmprt_ticker_stop(gmprt_ticker *ticker) {
  if (!ticker)
    return;
  timer_delete(ticker->timer);
  atomic_store(&ticker->thread, 0); /* A handler sees this, or we see that it is running. */
  for (unsigned rounds = 0; atomic_load(&ticker->handlers) > 0;)
    gmprt_back_off(&rounds);
  atomic_store(&ticker->taken, false);
}
