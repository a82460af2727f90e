/* clock.h: the system's clocks. Times are in nanoseconds. */
#ifndef GMPRT_PLATFORM_CLOCK_H
#define GMPRT_PLATFORM_CLOCK_H

#include "base/base.h"

/* The system_clock.h of posix/ or windows/ defines these. */

/* Monotonic real time, whatever clock the runtime shows to programs. */
static inline gmprt_time gmprt_clock(void);

/* The real time to a few milliseconds, which may be several times quicker to read. */
static inline gmprt_time gmprt_coarse_clock(void);

/* The CPU time that the calling thread has used. */
static inline gmprt_time gmprt_cpu_clock(void);

/* The most by which the difference of two of its readings can be too large. */
static inline gmprt_time gmprt_cpu_clock_error(void);

#include "system_clock.h"

/* How long is left, or 0. GMPRT_NOWAIT and GMPRT_NEVER stay as they are. */
static inline gmprt_time gmprt_time_until(gmprt_time deadline) {
  if (deadline == GMPRT_NOWAIT || deadline == GMPRT_NEVER)
    return deadline;
  gmprt_time left = deadline - gmprt_clock();
  return left > 0 ? left : 0;
}

#endif
