/* clock.h: the clock that programs see, which a host may stop and move by hand.
 *
 * The top bits of a gmprt_time say which clock it is on, so one deadline type serves all:
 *
 *     real      gmprt_clock. I/O timeouts, slices and budgets. It cannot be stopped.
 *     test      gmprt_now during a test. It starts at zero and jumps.
 *     program   gmprt_now otherwise. It runs with the real clock, or is moved by hand.
 *     world     A world's own, which starts at zero and is moved by hand: see world_clock.h.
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
#define GMPRT_WORLD_EPOCH (3 * GMPRT_ERA)

typedef struct gmprt_program_clock {
  _Atomic gmprt_time stopped_at; /* 0 while it runs. Publishes `offset`. */
  _Atomic gmprt_time offset;     /* From the real clock, while it runs. */
  _Atomic gmprt_time after_test; /* What `stopped_at` goes back to. */
  double carry[2];               /* The main heap's, for gmprt_clock_add; the second is a test's. */
} gmprt_program_clock;

static inline bool gmprt_is_real(gmprt_time time) { return time < GMPRT_TEST_EPOCH; }

/* Times can be compared only within one kind of clock. Test and program times are of one. */
typedef enum gmprt_timer_kind {
  GMPRT_REAL_TIMERS,
  GMPRT_PROGRAM_TIMERS,
  GMPRT_WORLD_TIMERS,
  GMPRT_TIMER_KINDS
} gmprt_timer_kind;

static inline gmprt_timer_kind gmprt_timer_kind_of(gmprt_time when) {
  return gmprt_is_real(when)        ? GMPRT_REAL_TIMERS
         : when < GMPRT_WORLD_EPOCH ? GMPRT_PROGRAM_TIMERS
                                    : GMPRT_WORLD_TIMERS;
}

/* Whichever comes first of a deadline on each kind of clock. */
typedef struct gmprt_deadlines {
  gmprt_time on[GMPRT_TIMER_KINDS];
} gmprt_deadlines;

#define GMPRT_NO_DEADLINES ((gmprt_deadlines){{GMPRT_NEVER, GMPRT_NEVER, GMPRT_NEVER}})

/* A G has room for one deadline. So a negative one, which is said to be packed, stands for several
 * by their address. They must outlast it. */
static inline gmprt_time gmprt_deadlines_pack(const gmprt_deadlines *deadlines) {
  return ~(gmprt_time)((uintptr_t)deadlines / 2);
}

/* `deadline` may be packed. */
void gmprt_deadlines_add(gmprt_deadlines *deadlines, gmprt_time deadline);

/* Moves a time on by hand. The fraction of a nanosecond that is left stays in `carry`, so that 60
 * sixtieths make a second. Returns false, having done nothing, past the range of 73 years. */
bool gmprt_clock_add(gmprt_time *time, double *carry, double nanoseconds);

/* A time as scripts see it: seconds since the start of its own clock. */
static inline double gmprt_seconds(gmprt_time time) {
  return (double)(time % GMPRT_ERA) / GMPRT_SECOND;
}

/* When `deadline` will come on the real clock: GMPRT_NEVER if its own is stopped short of it. */
gmprt_time gmprt_real_deadline(gmprt_runtime *rt, gmprt_time deadline);

/* The real time that lies as far ahead as `deadline` does, whether or not its clock is running. */
gmprt_time gmprt_as_real(gmprt_runtime *rt, gmprt_time deadline);

bool gmprt_clock_is_stopped(gmprt_runtime *rt); /* Manual, or a test's. */
bool gmprt_clock_is_manual(gmprt_runtime *rt);
void gmprt_clock_set_manual(gmprt_runtime *rt, bool manual);

/* Moves a stopped clock on. The result is that of gmprt_clock_add. */
bool gmprt_clock_advance(gmprt_runtime *rt, double nanoseconds);

bool gmprt_clock_is_testing(gmprt_runtime *rt);
void gmprt_clock_set_testing(gmprt_runtime *rt, bool testing);

/* Moves a test's clock to its next timer. Returns false if there is none. */
bool gmprt_clock_jump(gmprt_runtime *rt);

#endif
