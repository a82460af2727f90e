/* cpu.h: what the scheduler asks the operating system about CPUs, threads and memory. */
#ifndef GMPRT_SYSTEM_H
#define GMPRT_SYSTEM_H

#include <sys/types.h>

#include "platform/clock.h"

/* The CPUs that this process may use, by its affinity mask and its cgroup's quota. At least 1. */
int gmprt_usable_cpus(void);

/* The tightest CPU quota, rounded up, over the cgroups that the file `membership` lists and their
 * ancestors under the directory `mount`. INT_MAX if there is none. */
int gmprt_cgroup_cpus(const char *membership, const char *mount);

/* Fills at most 256 bytes from the system's entropy. */
gmprt_status gmprt_entropy(void *bytes, size_t size);

/* Whether a thread of this process is on a CPU or waiting for one, as opposed to being blocked. */
bool gmprt_thread_is_runnable(pid_t thread);

/* Has malloc return its free pages to the system, if it would otherwise keep them. May be slow. */
void gmprt_trim_memory(void);

/* Reads a thread's CPU clock. Gives 0 once the thread has ended. */
static inline gmprt_time gmprt_cpu_time(clockid_t clock) {
  struct timespec used = {0};
  clock_gettime(clock, &used);
  return used.tv_sec * GMPRT_SECOND + used.tv_nsec;
}

#endif
