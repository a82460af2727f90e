/* clock.h: the system's clocks. Times are in nanoseconds. */
#ifndef GMPRT_PLATFORM_CLOCK_H
#define GMPRT_PLATFORM_CLOCK_H

#include <time.h>

#include "base/base.h"

static inline gmprt_time gmprt_read_clock(clockid_t clock) {
  struct timespec time = {0};
  clock_gettime(clock, &time);
  return time.tv_sec * GMPRT_SECOND + time.tv_nsec;
}

/* Monotonic real time, whatever clock the runtime shows to programs. */
static inline gmprt_time gmprt_clock(void) { return gmprt_read_clock(CLOCK_MONOTONIC); }

/* The same to a few milliseconds, and several times quicker to read. */
static inline gmprt_time gmprt_coarse_clock(void) {
  return gmprt_read_clock(CLOCK_MONOTONIC_COARSE);
}

/* The CPU time that the calling thread has used. */
static inline gmprt_time gmprt_cpu_clock(void) { return gmprt_read_clock(CLOCK_THREAD_CPUTIME_ID); }

static inline struct timespec gmprt_timespec(gmprt_time time) {
  return (struct timespec){.tv_sec = time / GMPRT_SECOND, .tv_nsec = time % GMPRT_SECOND};
}

#endif
