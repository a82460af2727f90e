/* lock.c: the slow paths of the lock, and the note. */
#include "platform/lock.h"

#include <errno.h>
#include <sched.h>

void gmprt_back_off(unsigned *rounds) {
  enum { SPINS = 64, YIELDS = 64 };
  unsigned round = (*rounds)++;
  if (round < SPINS) {
    gmprt_relax();
  } else if (round < SPINS + YIELDS) {
    sched_yield();
  } else {
    /* Yielding never lets a thread of lower priority run, and the holder may be one. */
    nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
  }
}

void gmprt_lock_contended(gmprt_lock *lock) {
  unsigned rounds = 0;
  do {
    while (gmprt_load_relaxed(&lock->held))
      gmprt_back_off(&rounds);
    /* Acquire: as in gmprt_lock_acquire. */
  } while (atomic_exchange_explicit(&lock->held, true, memory_order_acquire));
}

void gmprt_note_init(gmprt_note *note) {
  *note = (gmprt_note){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
}

void gmprt_note_destroy(gmprt_note *note) {
  pthread_cond_destroy(&note->cond);
  pthread_mutex_destroy(&note->mutex);
}

/* Signals under the mutex, because the sleeper may destroy the note as soon as it has woken. */
void gmprt_note_post(gmprt_note *note) {
  pthread_mutex_lock(&note->mutex);
  note->posted = true;
  pthread_cond_signal(&note->cond);
  pthread_mutex_unlock(&note->mutex);
}

bool gmprt_note_sleep(gmprt_note *note, gmprt_time deadline) {
  gmprt_check(gmprt_holds_no_lock());
  struct timespec until = gmprt_timespec(deadline);
  int error = 0;
  pthread_mutex_lock(&note->mutex);
  while (!note->posted && error != ETIMEDOUT)
    error = deadline == GMPRT_NEVER
                ? pthread_cond_wait(&note->cond, &note->mutex)
                : pthread_cond_clockwait(&note->cond, &note->mutex, CLOCK_MONOTONIC, &until);
  bool posted = note->posted;
  note->posted = false;
  pthread_mutex_unlock(&note->mutex);
  return posted;
}
