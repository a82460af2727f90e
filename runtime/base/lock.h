/* lock.h: the lock for short critical sections, and the note on which an idle thread sleeps.
 *
 * A holder never parks, blocks in the kernel for long, or calls into Lua.
 * Lock order: objects (by address), then timers, then the scheduler, then any leaf lock.
 */
#ifndef GMPRT_LOCK_H
#define GMPRT_LOCK_H

#include <pthread.h>

#include "base/base.h"

/* Zero is unlocked. */
typedef struct gmprt_lock {
  atomic_bool held;
} gmprt_lock;

/* One step of waiting for another thread: spins at first, then gives the CPU away.
 * `*rounds` starts at zero. */
void gmprt_back_off(unsigned *rounds);

void gmprt_lock_contended(gmprt_lock *lock);

/* Acquire and release: each holder sees what the one before it wrote. */
static inline void gmprt_lock_acquire(gmprt_lock *lock) {
  if (gmprt_unlikely(atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
    gmprt_lock_contended(lock);
}

static inline void gmprt_lock_release(gmprt_lock *lock) {
  atomic_store_explicit(&lock->held, false, memory_order_release);
}

/* A wake-up for one sleeping thread. One that is posted early is kept. */
typedef struct gmprt_note {
  pthread_mutex_t mutex;
  pthread_cond_t cond;
  bool posted; /* mutex */
} gmprt_note;

void gmprt_note_init(gmprt_note *note);
void gmprt_note_destroy(gmprt_note *note);
void gmprt_note_post(gmprt_note *note);

/* Takes the wake-up, or returns false at `deadline` on the real clock. */
bool gmprt_note_sleep(gmprt_note *note, gmprt_time deadline);

#endif
