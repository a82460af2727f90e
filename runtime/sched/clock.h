/* clock.h: the clock that programs see, which a host may stop and move by hand.
 *
 * The top bits of a gmprt_time say which clock it is on, so one deadline type serves all:
 *
 *     real      gmprt_clock. I/O timeouts, slices and budgets. It cannot be stopped.
 *     test      gmprt_now during a test. It starts at zero and jumps.
 *     program   gmprt_now otherwise. It runs with the real clock, or is moved by hand.
 *
 * Test times come before all program times. So the rest of the program's timers wait while a test
 * runs, and any that the test leaves behind are due as soon as it ends.
 *
 * Invariant: only the thread that is inside the main heap changes the clock.
 */
#ifndef GMPRT_CLOCK_H
#define GMPRT_CLOCK_H

#include "base/base.h"

#define GMPRT_TEST_EPOCH GMPRT_ERA
#define GMPRT_PROGRAM_EPOCH (2 * GMPRT_ERA)

typedef struct gmprt_program_clock {
  _Atomic gmprt_time stopped_at; /* 0 while it runs. Publishes `offset`. */
  _Atomic gmprt_time offset;     /* From the real clock, while it runs. */
  _Atomic gmprt_time after_test; /* What `stopped_at` goes back to. */
} gmprt_program_clock;

static inline bool gmprt_is_real(gmprt_time time) { return time < GMPRT_TEST_EPOCH; }

/* A time as scripts see it: seconds since the start of its own clock. */
static inline double gmprt_seconds(gmprt_time time) {
  return (double)(time % GMPRT_ERA) / GMPRT_SECOND;
}

/* When `deadline` will come on the real clock: GMPRT_NEVER if its own is stopped short of it. */
gmprt_time gmprt_real_deadline(gmprt_runtime *rt, gmprt_time deadline);

/* The real time that lies as far ahead as `deadline` does, whether or not its clock is running. */
gmprt_time gmprt_as_real(gmprt_runtime *rt, gmprt_time deadline);

bool gmprt_clock_is_manual(gmprt_runtime *rt);
void gmprt_clock_set_manual(gmprt_runtime *rt, bool manual);

/* Moves a manual or a test clock on. Returns false, having done nothing, past its range of 73
 * years. */
bool gmprt_clock_advance(gmprt_runtime *rt, gmprt_time duration);

bool gmprt_clock_is_testing(gmprt_runtime *rt);
void gmprt_clock_set_testing(gmprt_runtime *rt, bool testing);

/* Moves a test's clock to its next timer. Returns false if there is none. */
bool gmprt_clock_jump(gmprt_runtime *rt);

#endif
