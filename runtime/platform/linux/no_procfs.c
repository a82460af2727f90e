/* no_procfs.c: in place of procfs.c, for a build without I/O or with the portable layer. */
#include "platform/thread.h"

int gmprt_limit_by_quota(int cpus) { return cpus; }

bool gmprt_probe_is_runnable(gmprt_thread_probe probe) { return gmprt_probe_gains_cpu_time(probe); }
