/* lock.c: the slow paths of the lock, and the note. */
#include "platform/lock.h"

#include "platform/preempt_timer.h"

void gmprt_back_off(unsigned *rounds) {
  enum { SPINS = 64, YIELDS = 64 };
  unsigned round = (*rounds)++;
  if (round < SPINS) {
    gmprt_relax();
  } else if (round < SPINS + YIELDS) {
    gmprt_thread_yield();
  } else {
    /* Yielding never lets a thread of lower priority run, and the holder may be one. */
    gmprt_thread_sleep(GMPRT_MILLISECOND / 20);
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
  *note = (gmprt_note){GMPRT_THREAD_MUTEX_INIT, GMPRT_THREAD_COND_INIT, false};
}

void gmprt_note_destroy(gmprt_note *note) { gmprt_thread_cond_destroy(&note->cond, &note->mutex); }

/* Signals under the mutex, because the sleeper may destroy the note as soon as it has woken. */
void gmprt_note_post(gmprt_note *note) {
  gmprt_thread_lock(&note->mutex);
  note->posted = true;
  gmprt_thread_signal(&note->cond);
  gmprt_thread_unlock(&note->mutex);
}

bool gmprt_note_sleep(gmprt_note *note, gmprt_time deadline) {
  gmprt_check(gmprt_holds_no_lock());
  gmprt_preempt_timer_rest(true);
  gmprt_thread_lock(&note->mutex);
  while (!note->posted && gmprt_thread_wait(&note->cond, &note->mutex, deadline))
    continue;
  bool posted = note->posted;
  note->posted = false;
  gmprt_thread_unlock(&note->mutex);
  gmprt_preempt_timer_rest(false);
  return posted;
}
