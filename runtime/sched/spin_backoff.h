/* spin_backoff.h: for how long a thread with nothing to do should spin before it sleeps.
 *
 * Spinning pays when another thread, on another CPU, is about to bring work. So a thread spins only
 * if its last sleep was short and was ended by a thread. Every spin fails when that other thread is
 * waiting for this very CPU, so each failure doubles the number of spins that are then skipped.
 */
#ifndef GMPRT_SPIN_BACKOFF_H
#define GMPRT_SPIN_BACKOFF_H

#include "platform/clock.h"

enum { GMPRT_SPIN_TIME = 50000 }; /* Nanoseconds. */

/* Belongs to its thread. Zero does not spin. */
typedef struct gmprt_spin_backoff {
  bool expects_work;
  unsigned skips_left, skips_after_failure;
} gmprt_spin_backoff;

/* Returns for how long to spin now, and counts that as a failure until told otherwise. */
static inline gmprt_time gmprt_spin_backoff_begin(gmprt_spin_backoff *backoff, int cpus) {
  enum { MOST_SKIPS = 1023 };
  if (!backoff->expects_work || cpus == 1)
    return 0;
  if (backoff->skips_left > 0) {
    backoff->skips_left--;
    return 0;
  }
  backoff->skips_left = backoff->skips_after_failure;
  backoff->skips_after_failure = (2 * backoff->skips_after_failure + 1) & MOST_SKIPS;
  return GMPRT_SPIN_TIME;
}

static inline void gmprt_spin_backoff_succeed(gmprt_spin_backoff *backoff) {
  backoff->skips_left = backoff->skips_after_failure = 0;
}

/* Call after a sleep that began at `since`. */
static inline void gmprt_spin_backoff_learn(gmprt_spin_backoff *backoff, gmprt_time since,
                                            bool ended_by_thread) {
  backoff->expects_work = ended_by_thread && (gmprt_clock() - since) / 4 < GMPRT_SPIN_TIME;
}

#endif
