/* no_procfs.c: in place of procfs.c, for a build without I/O or with the portable layer. */
#include "platform/thread.h"

int gmprt_limit_by_quota(int cpus) { return cpus; }

#ifdef GMPRT_PORTABLE
enum { PAUSE = GMPRT_MILLISECOND / 20, BURST = 10 * PAUSE, TURNS = 12 * GMPRT_MILLISECOND };

/* This stands in for systems that know the answer, so it takes longer over its guess: until the
 * calling thread has had a few turns on a CPU. A fair scheduler gives the other thread a turn in
 * that time, whatever the load. One that wakes only to sleep again gains too little to count. */
static bool gets_a_turn(gmprt_thread_probe probe) {
  gmprt_time cpu = gmprt_probe_cpu_time(probe), now = gmprt_clock();
  for (gmprt_time end = gmprt_cpu_clock() + TURNS; gmprt_cpu_clock() < end;) {
    gmprt_time earlier_cpu = cpu, since = now;
    while (gmprt_clock() < since + 2 * PAUSE)
      continue;
    cpu = gmprt_probe_cpu_time(probe), now = gmprt_clock();
    if (cpu - earlier_cpu >= gmprt_earlier(PAUSE + (now - since) / 4, BURST))
      return true;
  }
  return false;
}

/* A thread that has hardly run since it was found blocked is taken to be so still. Relaxed: a
 * record that another thread has replaced costs only a second guess. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  enum { RECORDS = 256 };
  static _Atomic gmprt_time blocked_at_cpu[RECORDS];
  _Atomic gmprt_time *record = &blocked_at_cpu[probe.id % RECORDS];
  gmprt_time blocked_at = gmprt_load_relaxed(record), cpu = gmprt_probe_cpu_time(probe);
  if (blocked_at != 0 && cpu >= blocked_at && cpu - blocked_at < BURST)
    return false;
  if (gets_a_turn(probe))
    return true;
  gmprt_store_relaxed(record, gmprt_probe_cpu_time(probe));
  return false;
}
#else
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) { return gmprt_probe_gains_cpu_time(probe); }
#endif
