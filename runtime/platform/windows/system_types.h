/* system_types.h: what Windows makes of the types that the headers of platform/ name. It does not
 * include windows.h, whose macros would reach every file. So a handle or a lock is a `void *`. */
#ifndef GMPRT_PLATFORM_SYSTEM_TYPES_H
#define GMPRT_PLATFORM_SYSTEM_TYPES_H

#include "base/base.h"

typedef void *gmprt_thread;
typedef char gmprt_signal_mask; /* Unused. */

typedef void *gmprt_once;
#define GMPRT_ONCE_INIT NULL

typedef void *gmprt_thread_mutex;
#define GMPRT_THREAD_MUTEX_INIT NULL

typedef struct gmprt_thread_cond {
  void *native;
  void *lock;                                   /* Guards the next. */
  struct gmprt_precise_waiter *_Atomic precise; /* Those whose deadlines are near: see thread.c. */
} gmprt_thread_cond;
#define GMPRT_THREAD_COND_INIT                                                                     \
  { NULL }

typedef struct gmprt_thread_semaphore {
  void *_Atomic event; /* NULL unless it is open. */
  atomic_int posters;  /* Sequentially consistent with `event`, for closing. */
} gmprt_thread_semaphore;

typedef struct gmprt_thread_probe {
  int id; /* The system's number for the thread. */
} gmprt_thread_probe;

typedef struct gmprt_interrupt_target {
  void *thread, *work; /* Constant. */
  atomic_bool is_sent; /* An interrupt is queued or running. */
} gmprt_interrupt_target;

/* A socket, another handle or one of our pipes, told apart by the low bits: see win32.h. */
typedef intptr_t gmprt_fd;

#endif
