/* semaphore_native.c: platform/semaphore.h on an unnamed semaphore. That holds nothing of the
 * system's, so it stays open. */
#include "platform/semaphore.h"

bool gmprt_thread_semaphore_open(gmprt_thread_semaphore *sem) {
  if (!atomic_load(&sem->is_open))
    sem_init(&sem->native, 0, 0);
  atomic_store(&sem->is_open, true);
  return true;
}

void gmprt_thread_semaphore_close(gmprt_thread_semaphore *sem, bool is_forked) {
  (void)sem, (void)is_forked;
}

void gmprt_thread_semaphore_post(gmprt_thread_semaphore *sem) {
  if (atomic_load(&sem->is_open))
    sem_post(&sem->native);
}

void gmprt_thread_semaphore_wait(gmprt_thread_semaphore *sem, gmprt_time deadline) {
  struct timespec until = gmprt_timespec(deadline);
  if (deadline == GMPRT_NEVER)
    sem_wait(&sem->native);
  else
    sem_clockwait(&sem->native, GMPRT_CLOCK, &until);
}
