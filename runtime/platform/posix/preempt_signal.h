/* preempt_signal.h: the signal handler that all preemption timers share. It stays installed for the
 * life of the process, since another may have chained to it. */
#ifndef GMPRT_PLATFORM_POSIX_PREEMPT_SIGNAL_H
#define GMPRT_PLATFORM_POSIX_PREEMPT_SIGNAL_H

#include <signal.h>

#include "platform/preempt_timer.h"

#define GMPRT_PREEMPT_SIGNAL SIGURG

/* Installs the handler if need be, and unblocks the signal on the calling thread. */
void gmprt_preempt_signal_accept(void);

/* The timers define this, and the handler calls it. Returns false if the signal is not theirs. */
bool gmprt_preempt_signal_deliver(const siginfo_t *info);

#endif
