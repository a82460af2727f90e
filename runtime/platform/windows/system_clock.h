/* system_clock.h: platform/clock.h on Windows. */
#ifndef GMPRT_PLATFORM_SYSTEM_CLOCK_H
#define GMPRT_PLATFORM_SYSTEM_CLOCK_H

/* These are in clock.c. The second takes a thread's handle, or NULL for the caller. */
gmprt_time gmprt_win32_clock(void);
gmprt_time gmprt_win32_cpu_time(void *thread);
gmprt_time gmprt_win32_cpu_time_error(void);

static inline gmprt_time gmprt_clock(void) { return gmprt_win32_clock(); }
static inline gmprt_time gmprt_coarse_clock(void) { return gmprt_win32_clock(); }
static inline gmprt_time gmprt_cpu_clock(void) { return gmprt_win32_cpu_time(NULL); }
static inline gmprt_time gmprt_cpu_clock_error(void) { return gmprt_win32_cpu_time_error(); }

#endif
