/* signal.c: the part of platform/signal.h that is the same on every system. */
#include <strings.h>

#include "platform/signal_calls.h"

const char *gmprt_signal_name(int signal) {
  const gmprt_named_signal *known = gmprt_named_signals;
  while (known->name && known->number != signal)
    known++;
  return known->name;
}

int gmprt_signal_number(const char *name, size_t length) {
  size_t prefix = length > 3 && strncasecmp(name, "SIG", 3) == 0 ? 3 : 0;
  for (const gmprt_named_signal *known = gmprt_named_signals; known->name; known++)
    if (strlen(known->name) == length - prefix &&
        strncasecmp(known->name, name + prefix, length - prefix) == 0)
      return known->number;
  return 0;
}

/* Catching */

gmprt_thread_semaphore gmprt_signal_wakeup;
static atomic_uint arrivals[GMPRT_SIGNAL_LIMIT];

bool gmprt_signal_open(void) { return gmprt_thread_semaphore_open(&gmprt_signal_wakeup); }

void gmprt_signal_close(bool is_forked) {
  gmprt_thread_semaphore_close(&gmprt_signal_wakeup, is_forked);
}

void gmprt_signal_arrive(int signal) {
  atomic_fetch_add(&arrivals[signal], 1);
  gmprt_thread_semaphore_post(&gmprt_signal_wakeup);
}

unsigned gmprt_signal_take(int signal) { return atomic_exchange(&arrivals[signal], 0); }
