/* probe.c: CPU counts, and what a thread is doing, on macOS. A probe's id is the thread's port. */
#include <mach/mach.h>
#include <unistd.h>

#include "platform/thread.h"

int gmprt_usable_cpus(void) {
  long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 0 ? (int)count : 1;
}

gmprt_thread_probe gmprt_probe_self(void) {
  return (gmprt_thread_probe){.id = (int)pthread_mach_thread_np(pthread_self())};
}

/* All zero once the thread has ended. */
static thread_basic_info_data_t ask(gmprt_thread_probe probe) {
  thread_basic_info_data_t info;
  mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
  kern_return_t result =
      thread_info((thread_t)probe.id, THREAD_BASIC_INFO, (thread_info_t)&info, &count);
  return result == KERN_SUCCESS ? info : (thread_basic_info_data_t){0};
}

static gmprt_time nanoseconds(time_value_t time) {
  return time.seconds * GMPRT_SECOND + time.microseconds * (GMPRT_MILLISECOND / 1000);
}

gmprt_time gmprt_probe_cpu_time(gmprt_thread_probe probe) {
  thread_basic_info_data_t info = ask(probe);
  return nanoseconds(info.user_time) + nanoseconds(info.system_time);
}

bool gmprt_probe_is_runnable(gmprt_thread_probe probe) {
  return ask(probe).run_state == TH_STATE_RUNNING;
}
