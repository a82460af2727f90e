/* thread.c: platform/thread.h on POSIX threads. */
#include "platform/thread.h"

#include <errno.h>

/* A thread inherits its starter's mask, so it is never open to a signal even for a moment. */
bool gmprt_thread_start(gmprt_thread *thread, size_t stack_size, void *(*run)(void *),
                        void *argument) {
  pthread_t detached;
  pthread_attr_t attributes;
  sigset_t all, own;
  pthread_attr_init(&attributes);
  if (stack_size > 0)
    pthread_attr_setstacksize(&attributes, stack_size);
  if (!thread)
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &own);
  int error = pthread_create(thread ? thread : &detached, &attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &own, NULL);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

void gmprt_thread_name(const char *name) { pthread_setname_np(pthread_self(), name); }

bool gmprt_thread_wait(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, gmprt_time deadline) {
  struct timespec until = gmprt_timespec(deadline);
  if (deadline == GMPRT_NEVER)
    return pthread_cond_wait(cond, mutex) == 0;
  return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) != ETIMEDOUT;
}

void gmprt_thread_semaphore_wait(gmprt_thread_semaphore *sem, gmprt_time deadline) {
  struct timespec until = gmprt_timespec(deadline);
  if (deadline == GMPRT_NEVER)
    sem_wait(sem);
  else
    sem_clockwait(sem, CLOCK_MONOTONIC, &until);
}
