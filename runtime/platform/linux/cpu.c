/* cpu.c: CPU counts, and threads' CPU times. */
#include "platform/thread.h"

#include <sched.h>

#include "platform/posix/native.h"

int gmprt_usable_cpus(void) {
  cpu_set_t allowed[8]; /* The call fails if the kernel's mask is larger than ours. */
  if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
    return 1;
  return gmprt_limit_by_quota(CPU_COUNT_S(sizeof allowed, allowed));
}

gmprt_thread_probe gmprt_probe_self(void) {
  gmprt_thread_probe probe = {.id = gmprt_linux_thread_id()};
  pthread_getcpuclockid(pthread_self(), &probe.cpu_clock);
  return probe;
}

gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe) {
  return gmprt_read_clock(probe.cpu_clock);
}
