/* signal_calls.h: what signal.c and each system's own signal.c give each other. */
#ifndef GMPRT_PLATFORM_SIGNAL_CALLS_H
#define GMPRT_PLATFORM_SIGNAL_CALLS_H

#include "platform/semaphore.h"
#include "platform/signal.h"

typedef struct gmprt_named_signal {
  const char *name; /* In capitals. */
  int number;
} gmprt_named_signal;

/* The system's, up to a NULL name. Of two names for one signal, the first is given out. */
extern const gmprt_named_signal gmprt_named_signals[];

/* What gmprt_signal_wait sleeps on. */
extern gmprt_thread_semaphore gmprt_signal_wakeup;

/* Counts a signal that has been caught, and wakes the waiter. Safe in a signal handler. */
void gmprt_signal_arrive(int signal);

#endif
