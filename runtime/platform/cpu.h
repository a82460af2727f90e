/* cpu.h: what the scheduler asks the operating system about CPUs and threads. */
#ifndef GMPRT_PLATFORM_CPU_H
#define GMPRT_PLATFORM_CPU_H

#include "platform/clock.h"

/* The CPUs that this process may use, by its affinity mask and its cgroup's quota. At least 1. */
int gmprt_usable_cpus(void);

/* Fills at most 256 bytes from the system's entropy. */
gmprt_status gmprt_entropy(void *bytes, size_t size);

/* What it takes to watch a thread from another. It may be used even after that thread has ended. */
typedef struct gmprt_thread_probe {
  int id; /* The system's number for the thread. */
  clockid_t cpu_clock;
} gmprt_thread_probe;

gmprt_thread_probe gmprt_probe_self(void);

/* The CPU time that the thread has used, or 0 once it has ended. */
gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe);

/* Whether the thread is on a CPU or waiting for one, as opposed to being blocked. May sleep. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe);

#endif
