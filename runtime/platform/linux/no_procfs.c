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

/* The guesses that have found a thread blocked, while it hardly ran between them. Relaxed: a record
 * that another thread is changing costs only more guesses, or one wrong answer. */
typedef struct blocked_record {
  _Atomic gmprt_time cpu;         /* The thread's, after the last guess; 0 if there is none. */
  _Atomic gmprt_time first, last; /* When those guesses began. */
} blocked_record;

/* A guess is dear, and a wrong one does harm only if it is repeated. So it stands in for later ones
 * only once the thread has seemed blocked for longer than it would wait for a CPU. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  enum { RECORDS = 256, SETTLED = 250 * GMPRT_MILLISECOND };
  static blocked_record records[RECORDS];
  blocked_record *record = &records[probe.id % RECORDS];
  gmprt_time blocked_at = gmprt_load_relaxed(&record->cpu), cpu = gmprt_probe_cpu_time(probe);
  gmprt_time now = gmprt_clock();
  if (blocked_at == 0 || cpu < blocked_at || cpu - blocked_at >= BURST)
    gmprt_store_relaxed(&record->first, now);
  else if (gmprt_load_relaxed(&record->last) - gmprt_load_relaxed(&record->first) >= SETTLED)
    return false;
  bool is_runnable = gets_a_turn(probe);
  gmprt_store_relaxed(&record->last, now);
  gmprt_store_relaxed(&record->cpu, is_runnable ? 0 : gmprt_probe_cpu_time(probe));
  return is_runnable;
}
#else
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) { return gmprt_probe_gains_cpu_time(probe); }
#endif
