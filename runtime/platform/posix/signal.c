/* signal.c: platform/signal.h on POSIX. The handler only counts a signal and wakes the waiter. */
#include "platform/signal.h"

#include <errno.h>
#include <signal.h>

#include "platform/posix/native.h"
#include "platform/signal_calls.h"
#include "platform/thread.h"

/* Names */

#define NAMED(name)                                                                                \
  { #name, SIG##name }
const gmprt_named_signal gmprt_named_signals[] = {
    GMPRT_OWN_SIGNALS(NAMED) /* They come first, so POLL is the name of IO on Linux. */
    NAMED(ABRT),
    NAMED(ALRM),
    NAMED(BUS),
    NAMED(CHLD),
    NAMED(CONT),
    NAMED(FPE),
    NAMED(HUP),
    NAMED(ILL),
    NAMED(INT),
    NAMED(IO),
    NAMED(KILL),
    NAMED(PIPE),
    NAMED(PROF),
    NAMED(QUIT),
    NAMED(SEGV),
    NAMED(STOP),
    NAMED(SYS),
    NAMED(TERM),
    NAMED(TRAP),
    NAMED(TSTP),
    NAMED(TTIN),
    NAMED(TTOU),
    NAMED(URG),
    NAMED(USR1),
    NAMED(USR2),
    NAMED(VTALRM),
    NAMED(WINCH),
    NAMED(XCPU),
    NAMED(XFSZ),
    {NULL, 0},
};

bool gmprt_signal_exists(int64_t signal) { return signal > 0 && signal < NSIG; }

const char *gmprt_signal_why_uncatchable(int signal) {
  if (signal == SIGKILL || signal == SIGSTOP)
    return "cannot be caught";
  if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL)
    return "reports a fault, after which the program cannot go on";
  if (signal == SIGURG) /* See preempt_timer.c. */
    return "is the one that gmp ends slices with";
  if (signal >= GMPRT_SIGNAL_LIMIT ||
      (signal < GMPRT_FIRST_FREE_SIGNAL && !gmprt_signal_name(signal)))
    return "is reserved";
  return NULL;
}

gmprt_status gmprt_signal_send(int process_id, int signal) {
  return kill(process_id, signal) == 0 ? GMPRT_OK : gmprt_last_error();
}

/* Catching */

/* gmprt_signal_catch's alone. */
static gmprt_signal_set caught;
static struct sigaction earlier_actions[GMPRT_SIGNAL_LIMIT];

static void on_signal(int signal) {
  int saved_errno = errno;
  gmprt_signal_arrive(signal);
  errno = saved_errno;
}

/* A handler that the host has set since is newer than the one that we kept, and stays. */
void gmprt_signal_catch(gmprt_signal_set set) {
  struct sigaction ours = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_ONSTACK}, present;
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++) {
    if (gmprt_signal_set_has(set & ~caught, signal))
      sigaction(signal, &ours, &earlier_actions[signal]);
    else if (gmprt_signal_set_has(caught & ~set, signal) &&
             sigaction(signal, NULL, &present) == 0 && present.sa_handler == on_signal)
      sigaction(signal, &earlier_actions[signal], NULL);
  }
  caught = set;
  gmprt_thread_semaphore_post(&gmprt_signal_wakeup);
}

/* This thread unblocks the signals, so they arrive even if every other thread blocks them. */
void gmprt_signal_wait(gmprt_signal_set set) {
  sigset_t mask;
  sigfillset(&mask);
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++)
    if (gmprt_signal_set_has(set, signal))
      sigdelset(&mask, signal);
#ifdef GMPRT_TSAN /* Older ones lose a signal that comes in a thread's first blocking call. */
  gmprt_thread_sleep(0);
#endif
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  gmprt_thread_semaphore_wait(&gmprt_signal_wakeup, GMPRT_NEVER);
}
