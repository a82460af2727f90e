/* patience.h: whether a thread with nothing to do should spin before it sleeps.
 *
 * Spinning pays when another thread, on another CPU, is about to bring work. So a thread spins only
 * if its last sleep was short and was ended by a thread. A spin that fails, as all do when the
 * other thread is waiting for this very CPU, makes it sit out twice as many turns as the last one
 * did.
 */
#ifndef GMPRT_PATIENCE_H
#define GMPRT_PATIENCE_H

#include "base/base.h"

enum { GMPRT_SPIN_TIME = 50000 };

/* Belongs to its thread. Zero does not spin. */
typedef struct gmprt_patience {
  bool is_hopeful;
  unsigned penalty, turns_out;
} gmprt_patience;

/* Returns for how long to spin now, and counts that as a failure until told otherwise. */
static inline gmprt_time gmprt_patience_begin(gmprt_patience *patience, int cpus) {
  enum { LONGEST_PENALTY = 1023 };
  if (!patience->is_hopeful || cpus == 1)
    return 0;
  if (patience->turns_out > 0) {
    patience->turns_out--;
    return 0;
  }
  patience->turns_out = patience->penalty;
  patience->penalty = (2 * patience->penalty + 1) & LONGEST_PENALTY;
  return GMPRT_SPIN_TIME;
}

static inline void gmprt_patience_reward(gmprt_patience *patience) {
  patience->penalty = patience->turns_out = 0;
}

/* Call after a sleep that began at `since`. */
static inline void gmprt_patience_learn(gmprt_patience *patience, gmprt_time since,
                                        bool by_thread) {
  patience->is_hopeful = by_thread && (gmprt_clock() - since) / 4 < GMPRT_SPIN_TIME;
}

#endif
