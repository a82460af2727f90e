/* no_procfs.c: in place of procfs.c, for a build without I/O or with the portable layer. */
#include "platform/thread.h"

int gmprt_limit_by_quota(int cpus) { return cpus; }

#ifdef GMPRT_PORTABLE
/* This stands in for systems that know the answer, so it takes longer over its guess. Each yield
 * waits for a CPU as the other thread may, so the time follows the load. A thread that wakes only
 * to sleep again gains too little to count. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  enum { ROUNDS = 40, PAUSE = GMPRT_MILLISECOND / 20, BURST = GMPRT_MILLISECOND / 2 };
  gmprt_time cpu = gmprt_probe_cpu_time(probe), now = gmprt_clock();
  for (int round = 0; round < ROUNDS; round++) {
    gmprt_time earlier_cpu = cpu, since = now;
    if (round % 2 == 0)
      gmprt_thread_sleep(PAUSE);
    else
      gmprt_thread_yield();
    cpu = gmprt_probe_cpu_time(probe), now = gmprt_clock();
    if (cpu - earlier_cpu >= gmprt_earlier(PAUSE + (now - since) / 4, BURST))
      return true;
  }
  return false;
}
#else
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) { return gmprt_probe_gains_cpu_time(probe); }
#endif
