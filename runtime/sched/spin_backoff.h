/* spin_backoff.h: for how long a thread with nothing to do should spin before it sleeps, and how.
 *
 * Spinning pays when another thread is about to bring work. So a thread spins only if its last
 * sleep was short and was ended by a thread, and each failure doubles the number of spins that are
 * then skipped.
 *
 * That other thread may be waiting for this very CPU, so a spin soon begins to yield it. Two
 * threads on one CPU then take turns, each doing all that it can, with no wake-up between them.
 * But a yield to a thread that computes loses the CPU for milliseconds, where a sleeper would have
 * been woken at once. So a slow yield rules out yielding for many times as long as it took.
 */
#ifndef GMPRT_SPIN_BACKOFF_H
#define GMPRT_SPIN_BACKOFF_H

#include "platform/clock.h"
#include "platform/thread.h"

enum { GMPRT_SPIN_TIME = 50000 }; /* Nanoseconds. */

/* Belongs to its thread. Zero does not spin. */
typedef struct gmprt_spin_backoff {
  bool expects_work;
  bool shares_cpu; /* Its last yield let another thread run. */
  unsigned skips_left, skips_after_failure;
  gmprt_time yield_from;     /* When the present spin begins to yield. */
  gmprt_time no_yield_until; /* In the past, while yields are quick. */
} gmprt_spin_backoff;

/* Returns for how long to spin from `now`, and counts that as a failure until told otherwise. */
static inline gmprt_time gmprt_spin_backoff_begin(gmprt_spin_backoff *backoff, int cpus,
                                                  gmprt_time now) {
  enum { MOST_SKIPS = 1023, BEFORE_YIELDING = 3000 };
  backoff->yield_from = GMPRT_NEVER;
  bool may_yield = now >= backoff->no_yield_until;
  if (!backoff->expects_work || (cpus == 1 && !may_yield))
    return 0;
  if (backoff->skips_left > 0) {
    backoff->skips_left--;
    return 0;
  }
  backoff->skips_left = backoff->skips_after_failure;
  backoff->skips_after_failure = (2 * backoff->skips_after_failure + 1) & MOST_SKIPS;
  if (may_yield)
    backoff->yield_from = cpus == 1 || backoff->shares_cpu ? now : now + BEFORE_YIELDING;
  return cpus == 1 ? GMPRT_SPIN_TIME / 4 : GMPRT_SPIN_TIME;
}

/* Call between two looks for work. Returns the time. */
static inline gmprt_time gmprt_spin_backoff_pause(gmprt_spin_backoff *backoff, gmprt_time now) {
  enum { IDLE_YIELD = 1500, SLOW_YIELD = 500000, PENALTY = 50 };
  if (now < backoff->yield_from) {
    gmprt_relax();
    return gmprt_clock();
  }
  gmprt_thread_yield();
  gmprt_time after = gmprt_clock();
  backoff->shares_cpu = after - now > IDLE_YIELD;
  if (after - now > SLOW_YIELD) {
    /* The credit of a quiet stretch pays for one slow yield, as any machine has some. */
    gmprt_time saved = after - 200 * GMPRT_MILLISECOND;
    gmprt_time from = backoff->no_yield_until > saved ? backoff->no_yield_until : saved;
    backoff->no_yield_until = gmprt_earlier(from + PENALTY * (after - now), after + GMPRT_SECOND);
  }
  return after;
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
