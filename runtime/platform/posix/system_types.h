/* system_types.h: what POSIX makes of the types that the headers of platform/ name. The build puts
 * this folder or windows/ on the include path. */
#ifndef GMPRT_PLATFORM_SYSTEM_TYPES_H
#define GMPRT_PLATFORM_SYSTEM_TYPES_H

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "base/base.h"

typedef pthread_t gmprt_thread;
typedef sigset_t gmprt_signal_mask;

typedef pthread_once_t gmprt_once;
#define GMPRT_ONCE_INIT PTHREAD_ONCE_INIT

typedef pthread_mutex_t gmprt_thread_mutex;
#define GMPRT_THREAD_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

/* No static initializer can choose a clock, so the first wait makes the system's variable. */
typedef struct gmprt_thread_cond {
  atomic_bool is_made; /* Set under the mutex. Publishes `native` to those who signal outside it. */
  pthread_cond_t native;
} gmprt_thread_cond;
#define GMPRT_THREAD_COND_INIT                                                                     \
  { false }

/* Each implementation uses `native` or `pipe`. */
typedef struct gmprt_thread_semaphore {
  atomic_bool is_open; /* Publishes the rest. */
  sem_t native;
  struct {
    int ends[2];
    atomic_int posters;
  } pipe;
} gmprt_thread_semaphore;

typedef struct gmprt_thread_probe {
  int id; /* The system's number for the thread. */
  clockid_t cpu_clock;
} gmprt_thread_probe;

typedef struct gmprt_interrupt_target {
  pthread_t thread; /* These two are constant. */
  gmprt_thread_probe probe;
  atomic_uint unanswered; /* The interrupts that have been asked for since one arrived. */
} gmprt_interrupt_target;

typedef int gmprt_fd;

#endif
