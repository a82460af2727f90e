/* spin_backoff.h: whether a thread with nothing to do should spin before it sleeps.
 *
 * Spinning pays when another thread, on another CPU, is about to bring work. So a thread spins only
 * if its last sleep was short and was ended by a thread. A spin that fails, as all do when the
 * other thread is waiting for this very CPU, makes it sit out twice as many turns as the last one
 * did.
 */
#ifndef GMPRT_SPIN_BACKOFF_H
#define GMPRT_SPIN_BACKOFF_H

#include "platform/clock.h"

enum { GMPRT_SPIN_TIME = 50000 };

/* Belongs to its thread. Zero does not spin. */
typedef struct gmprt_spin_backoff {
  bool is_hopeful;
  unsigned penalty, turns_out;
} gmprt_spin_backoff;

/* Returns for how long to spin now, and counts that as a failure until told otherwise. */
static inline gmprt_time gmprt_spin_backoff_begin(gmprt_spin_backoff *spin_backoff, int cpus) {
  enum { LONGEST_PENALTY = 1023 };
  if (!spin_backoff->is_hopeful || cpus == 1)
    return 0;
  if (spin_backoff->turns_out > 0) {
    spin_backoff->turns_out--;
    return 0;
  }
  spin_backoff->turns_out = spin_backoff->penalty;
  spin_backoff->penalty = (2 * spin_backoff->penalty + 1) & LONGEST_PENALTY;
  return GMPRT_SPIN_TIME;
}

static inline void gmprt_spin_backoff_reward(gmprt_spin_backoff *spin_backoff) {
  spin_backoff->penalty = spin_backoff->turns_out = 0;
}

/* Call after a sleep that began at `since`. */
static inline void gmprt_spin_backoff_learn(gmprt_spin_backoff *spin_backoff, gmprt_time since,
                                            bool by_thread) {
  spin_backoff->is_hopeful = by_thread && (gmprt_clock() - since) / 4 < GMPRT_SPIN_TIME;
}

#endif
