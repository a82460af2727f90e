/* probe.c: CPU counts, and what a thread is doing, on FreeBSD. */
#include <sys/param.h> /* The other headers of sys/ need it first. */

#include <pthread_np.h>
#include <sys/cpuset.h>
#include <sys/sysctl.h>
#include <sys/user.h>
#include <unistd.h>

#include "platform/thread.h"

int gmprt_usable_cpus(void) {
  cpuset_t allowed;
  if (cpuset_getaffinity(CPU_LEVEL_WHICH, CPU_WHICH_PID, -1, sizeof allowed, &allowed) != 0)
    return 1;
  return CPU_COUNT(&allowed);
}

gmprt_thread_probe gmprt_probe_self(void) {
  gmprt_thread_probe probe = {.id = pthread_getthreadid_np()};
  pthread_getcpuclockid(pthread_self(), &probe.cpu_clock);
  return probe;
}

gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe) {
  return gmprt_read_clock(probe.cpu_clock);
}

/* The system reports on all the threads of a process at once. If it fails to, this guesses. */
bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  enum { SPARE = 16 }; /* For threads that start between the two calls. */
  const int name[] = {CTL_KERN, KERN_PROC, KERN_PROC_PID | KERN_PROC_INC_THREAD, getpid()};
  size_t size = 0;
  sysctl(name, nitems(name), NULL, &size, NULL, 0);
  size += SPARE * sizeof(struct kinfo_proc);
  struct kinfo_proc *threads = malloc(size);
  bool is_known = threads && sysctl(name, nitems(name), threads, &size, NULL, 0) == 0;
  bool is_runnable = !is_known && gmprt_probe_gains_cpu_time(probe);
  for (size_t i = 0; is_known && i < size / sizeof *threads; i++)
    is_runnable |= threads[i].ki_tid == probe.id && threads[i].ki_stat == SRUN;
  free(threads);
  return is_runnable;
}
