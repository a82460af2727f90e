/* clock.h: the system's clocks. Times are in nanoseconds. */
#ifndef GMPRT_PLATFORM_CLOCK_H
#define GMPRT_PLATFORM_CLOCK_H

#include <time.h>

#include "base/base.h"

/* Neither clock counts the time for which the machine is suspended. */
#ifdef __APPLE__
#define GMPRT_CLOCK CLOCK_UPTIME_RAW
#define GMPRT_COARSE_CLOCK CLOCK_UPTIME_RAW
#else
#define GMPRT_CLOCK CLOCK_MONOTONIC
#define GMPRT_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
#endif

static inline gmprt_time gmprt_read_clock(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return time.tv_sec * GMPRT_SECOND + time.tv_nsec;
}

/* Monotonic real time, whatever clock the runtime shows to programs. */
static inline gmprt_time gmprt_clock(void) { return gmprt_read_clock(GMPRT_CLOCK); }

/* How long is left, or 0. GMPRT_NOWAIT and GMPRT_NEVER stay as they are. */
static inline gmprt_time gmprt_time_until(gmprt_time deadline) {
  if (deadline == GMPRT_NOWAIT || deadline == GMPRT_NEVER)
    return deadline;
  gmprt_time left = deadline - gmprt_clock();
  return left > 0 ? left : 0;
}

/* The real time to a few milliseconds, which is several times quicker to read. */
static inline gmprt_time gmprt_coarse_clock(void) { return gmprt_read_clock(GMPRT_COARSE_CLOCK); }

/* The CPU time that the calling thread has used. */
static inline gmprt_time gmprt_cpu_clock(void) { return gmprt_read_clock(CLOCK_THREAD_CPUTIME_ID); }

static inline struct timespec gmprt_timespec(gmprt_time time) {
  return (struct timespec){.tv_sec = time / GMPRT_SECOND, .tv_nsec = time % GMPRT_SECOND};
}

#endif
