/* clock.c: real time, threads' CPU time, and the timers for short waits. */
#include "platform/windows/win32.h"

#define HIGH_RESOLUTION 2 /* CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, since Windows 10 1803. */

#define TICK (16 * GMPRT_MILLISECOND) /* Of the system's timer, at its longest. */

enum { UNIT = 100 /* Of the system's times, in nanoseconds. */ };

/* The two scales below are constants, found on first use. Relaxed: any thread finds the same. */

gmprt_time gmprt_win32_clock(void) {
  static _Atomic uint64_t known_scale; /* Nanoseconds in 2^32 counts. */
  LARGE_INTEGER value;
  uint64_t scale = gmprt_load_relaxed(&known_scale);
  if (gmprt_unlikely(scale == 0)) {
    QueryPerformanceFrequency(&value);
    scale = ((uint64_t)GMPRT_SECOND << 32) / (uint64_t)value.QuadPart;
    gmprt_store_relaxed(&known_scale, scale);
  }
  QueryPerformanceCounter(&value);
  return (gmprt_time)((__uint128_t)value.QuadPart * scale >> 32);
}

/* Of the counter behind QueryThreadCycleTime, as the system measured it at boot. It is -1 if
 * there is no such counter, as under Wine. */
static int64_t megahertz(void) {
  static _Atomic int64_t known;
  if (gmprt_load_relaxed(&known) == 0) {
    DWORD value = 0, size = sizeof value;
    RegGetValueW(HKEY_LOCAL_MACHINE, L"HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0", L"~MHz",
                 RRF_RT_REG_DWORD, NULL, &value, &size);
    gmprt_store_relaxed(&known, value && QueryThreadCycleTime(GetCurrentThread(), &(ULONG64){0})
                                    ? (int64_t)value
                                    : -1);
  }
  return gmprt_load_relaxed(&known);
}

static gmprt_time nanoseconds(FILETIME time) {
  return ((gmprt_time)time.dwHighDateTime << 32 | time.dwLowDateTime) * UNIT;
}

/* A thread's times move only at the system's tick, which is longer than a slice. Its cycles are
 * exact. */
gmprt_time gmprt_win32_cpu_time(void *thread) {
  ULONG64 cycles;
  FILETIME created, ended, kernel, user;
  thread = thread ? thread : GetCurrentThread();
  if (megahertz() > 0)
    return QueryThreadCycleTime(thread, &cycles)
               ? (gmprt_time)((__uint128_t)cycles * 1000 / (uint64_t)megahertz())
               : 0;
  return GetThreadTimes(thread, &created, &ended, &kernel, &user)
             ? nanoseconds(kernel) + nanoseconds(user)
             : 0;
}

gmprt_time gmprt_win32_cpu_time_error(void) {
  return megahertz() > 0 ? 0 : 2 * TICK; /* User and kernel. */
}

HANDLE gmprt_precise_timer_new(void) {
  return CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
}

void gmprt_precise_timer_set(HANDLE timer, gmprt_time delay) {
  LARGE_INTEGER from_now = {.QuadPart = -(delay / UNIT + 1)};
  SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE);
}

DWORD gmprt_coarse_timeout(gmprt_time timeout) {
  bool is_long = timeout >= GMPRT_PRECISE_WAIT && timeout != GMPRT_NEVER;
  return (DWORD)gmprt_poll_milliseconds(is_long ? timeout - TICK : timeout); /* -1 is INFINITE. */
}
