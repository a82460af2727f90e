/* preempt_signal.c: see preempt_signal.h. */
#include "platform/posix/preempt_signal.h"

#include <errno.h>

#include "platform/thread.h"

static struct sigaction earlier_action; /* Constant once the handler is installed. */

static void on_signal(int signal, siginfo_t *info, void *context) {
  int saved_errno = errno;
  bool is_ours = gmprt_preempt_signal_deliver(info);
  errno = saved_errno;
  if (is_ours || earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN)
    return;
  if (earlier_action.sa_flags & SA_SIGINFO)
    earlier_action.sa_sigaction(signal, info, context);
  else
    earlier_action.sa_handler(signal);
}

static void install_handler(void) {
  struct sigaction action = {.sa_sigaction = on_signal,
                             .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
  sigaction(GMPRT_PREEMPT_SIGNAL, NULL, &earlier_action);
  sigaction(GMPRT_PREEMPT_SIGNAL, &action, NULL);
}

/* A host that uses sigwait or signalfd blocks every signal. */
void gmprt_preempt_signal_accept(void) {
  static gmprt_once installed = GMPRT_ONCE_INIT;
  gmprt_call_once(&installed, install_handler);
  sigset_t only_ticks;
  sigemptyset(&only_ticks);
  sigaddset(&only_ticks, GMPRT_PREEMPT_SIGNAL);
  pthread_sigmask(SIG_UNBLOCK, &only_ticks, NULL);
}
