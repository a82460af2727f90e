/* system_clock.h: platform/clock.h on POSIX. */
#ifndef GMPRT_PLATFORM_SYSTEM_CLOCK_H
#define GMPRT_PLATFORM_SYSTEM_CLOCK_H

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

static inline gmprt_time gmprt_clock(void) { return gmprt_read_clock(GMPRT_CLOCK); }
static inline gmprt_time gmprt_coarse_clock(void) { return gmprt_read_clock(GMPRT_COARSE_CLOCK); }
static inline gmprt_time gmprt_cpu_clock(void) { return gmprt_read_clock(CLOCK_THREAD_CPUTIME_ID); }
static inline gmprt_time gmprt_cpu_clock_error(void) { return 0; }

static inline struct timespec gmprt_timespec(gmprt_time time) {
  return (struct timespec){.tv_sec = time / GMPRT_SECOND, .tv_nsec = time % GMPRT_SECOND};
}

#endif
