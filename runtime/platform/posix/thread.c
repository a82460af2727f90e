/* thread.c: platform/thread.h on POSIX threads. */
#include "platform/thread.h"

#include <errno.h>
#include <sched.h>

#include "platform/posix/native.h"

#define LEAST_DEFAULT_STACK ((size_t)2 << 20) /* musl would give 128 KiB, and macOS 512 KiB. */

/* macOS has no link option that keeps a module loaded, but never unloads one that has a
 * thread-local. Each of our modules has this file. */
#ifdef __APPLE__
__attribute__((used)) static _Thread_local char keeps_loaded;
#endif

/* A thread inherits its starter's mask, so it is never open to a signal even for a moment. */
bool gmprt_thread_start(gmprt_thread *thread, size_t stack_size, void *(*run)(void *),
                        void *argument) {
  pthread_t detached;
  pthread_attr_t attributes;
  sigset_t all, own;
  pthread_attr_init(&attributes);
  size_t usual = 0;
  pthread_attr_getstacksize(&attributes, &usual);
  if (stack_size == 0 && usual < LEAST_DEFAULT_STACK)
    stack_size = LEAST_DEFAULT_STACK;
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

void gmprt_thread_join(gmprt_thread thread) { pthread_join(thread, NULL); }
void gmprt_thread_detach(gmprt_thread thread) { pthread_detach(thread); }
gmprt_thread gmprt_thread_self(void) { return pthread_self(); }
void gmprt_thread_yield(void) { sched_yield(); }

void gmprt_thread_sleep(gmprt_time duration) {
  struct timespec span = gmprt_timespec(duration);
  nanosleep(&span, NULL);
}

void gmprt_signal_mask_get(gmprt_signal_mask *mask) { pthread_sigmask(SIG_SETMASK, NULL, mask); }

void gmprt_signal_mask_set(const gmprt_signal_mask *mask) {
  pthread_sigmask(SIG_SETMASK, mask, NULL);
}

void gmprt_thread_name(const char *name) { gmprt_native_name_thread(name); }
void gmprt_thread_raise_priority(void) {}

void gmprt_call_once(gmprt_once *once, void (*run)(void)) { pthread_once(once, run); }

bool gmprt_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

bool gmprt_at_exit(void (*run)(void)) { return atexit(run) == 0; }

/* Mutexes and condition variables */

void gmprt_thread_lock(gmprt_thread_mutex *mutex) { pthread_mutex_lock(mutex); }
void gmprt_thread_unlock(gmprt_thread_mutex *mutex) { pthread_mutex_unlock(mutex); }
void gmprt_thread_mutex_destroy(gmprt_thread_mutex *mutex) { pthread_mutex_destroy(mutex); }

void gmprt_thread_cond_destroy(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex) {
  if (atomic_load(&cond->is_made))
    pthread_cond_destroy(&cond->native);
  pthread_mutex_destroy(mutex);
}

void gmprt_thread_signal(gmprt_thread_cond *cond) {
  if (atomic_load(&cond->is_made))
    pthread_cond_signal(&cond->native);
}

void gmprt_thread_broadcast(gmprt_thread_cond *cond) {
  if (atomic_load(&cond->is_made))
    pthread_cond_broadcast(&cond->native);
}

/* For a system that allocates its condition variables, and is out of memory. */
static bool wait_by_sleeping(gmprt_thread_mutex *mutex, gmprt_time deadline) {
  gmprt_thread_unlock(mutex);
  gmprt_thread_sleep(GMPRT_MILLISECOND);
  gmprt_thread_lock(mutex);
  return gmprt_clock() < deadline;
}

bool gmprt_thread_wait(gmprt_thread_cond *cond, gmprt_thread_mutex *mutex, gmprt_time deadline) {
  if (!gmprt_load_relaxed(&cond->is_made)) {
    if (gmprt_native_cond_init(&cond->native) != 0)
      return wait_by_sleeping(mutex, deadline);
    atomic_store(&cond->is_made, true);
  }
  if (deadline == GMPRT_NEVER)
    return pthread_cond_wait(&cond->native, mutex) == 0;
  return gmprt_native_cond_wait(&cond->native, mutex, deadline) != ETIMEDOUT;
}
