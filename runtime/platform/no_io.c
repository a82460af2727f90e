/* no_io.c: what a build with GMP_IO off has in place of procfs.c and snapshot.c. */
#include "platform/memory.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

int gmprt_limit_by_quota(int cpus) { return cpus; }

/* A thread that only waits for a CPU seems blocked. At worst, that costs a needless hand-off. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  gmprt_time before = gmprt_probe_cpu_time(probe);
  gmprt_thread_sleep(GMPRT_MILLISECOND / 10);
  return gmprt_probe_cpu_time(probe) > before;
}

bool gmprt_copy_racy(void *to, const void *from, size_t size) { return false; }

bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context) {
  return false;
}
