/* cpu.c: CPU counts, threads' CPU times, and entropy. */
#include "platform/thread.h"

#include <sched.h>
#include <unistd.h>

#include "platform/system.h"

int gmprt_usable_cpus(void) {
  cpu_set_t allowed[8]; /* The call fails if the kernel's mask is larger than ours. */
  if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
    return 1;
  return gmprt_limit_by_quota(CPU_COUNT_S(sizeof allowed, allowed));
}

gmprt_thread_probe gmprt_probe_self(void) {
  gmprt_thread_probe probe = {.id = gettid()};
  pthread_getcpuclockid(pthread_self(), &probe.cpu_clock);
  return probe;
}

gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe) {
  return gmprt_read_clock(probe.cpu_clock);
}

gmprt_status gmprt_entropy(void *bytes, size_t size) {
  return getentropy(bytes, size) == 0 ? GMPRT_OK : gmprt_last_error();
}
