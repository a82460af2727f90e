/* lock.h: the lock for short critical sections, and the note on which an idle thread sleeps.
 *
 * A holder never parks, blocks in the kernel for long, or calls into Lua.
 */
#ifndef GMPRT_LOCK_H
#define GMPRT_LOCK_H

#include "platform/stress.h"
#include "platform/thread.h"

/* The lock order. A thread takes only locks that are listed above all those that it holds, except
 * that it may take objects, or tracks, in order of address. The stress build checks this. */
#define GMPRT_LOCK_RANKS(X)                                                                        \
  X(LEAF, "a leaf lock")                                                                           \
  X(TRACK, "a trace's track")                                                                      \
  X(STACK_CACHE, "the shared stack cache")                                                         \
  X(SCHEDULER, "the scheduler")                                                                    \
  X(TIMERS, "a P's timers")                                                                        \
  X(HEAPS, "the list of heaps")                                                                    \
  X(OBJECT, "an object")                                                                           \
  X(TOPIC, "a topic")                                                                              \
  X(POLLER, "a poller")                                                                            \
  X(TASK_LIST, "a lane's tail, or a worker's tasks")                                               \
  X(LANE_HEAD, "a lane's head")                                                                    \
  X(TASK_SET, "a group or pool")

#define GMPRT_RANK(rank, name) GMPRT_RANK_##rank,
typedef enum gmprt_rank { GMPRT_LOCK_RANKS(GMPRT_RANK) GMPRT_RANKS } gmprt_rank;
#undef GMPRT_RANK

/* That build, and the one of bench/sharing, know each lock's rank and are told of each use. */
#if defined(GMPRT_STRESS) || defined(GMPRT_COUNT_SHARING)
#define GMPRT_RANKED_LOCKS
#endif

/* Zero is an unlocked leaf. */
typedef struct gmprt_lock {
  atomic_bool held;
#ifdef GMPRT_RANKED_LOCKS
  uint8_t rank; /* Constant. */
#endif
} gmprt_lock;

#ifdef GMPRT_RANKED_LOCKS
#define gmprt_lock_set_rank(lock, name) ((lock)->rank = GMPRT_RANK_##name)
#define gmprt_lock_rank(lock) ((lock)->rank)
void gmprt_lock_will_acquire(const gmprt_lock *lock);
void gmprt_lock_was_released(gmprt_rank rank);
bool gmprt_holds(gmprt_rank rank); /* These two are for gmprt_check. */
bool gmprt_holds_no_lock(void);
#else
#define gmprt_lock_set_rank(lock, name) ((void)0)
#define gmprt_lock_rank(lock) GMPRT_RANK_LEAF
#define gmprt_lock_will_acquire(lock) ((void)0)
#define gmprt_lock_was_released(rank) ((void)(rank))
#endif

/* One step of waiting for another thread: spins at first, then gives the CPU away.
 * `*rounds` starts at zero. */
void gmprt_back_off(unsigned *rounds);

void gmprt_lock_contended(gmprt_lock *lock);

/* Acquire and release: each holder sees what the one before it wrote. */
static inline void gmprt_lock_acquire(gmprt_lock *lock) {
  gmprt_lock_will_acquire(lock);
  if (gmprt_unlikely(atomic_exchange_explicit(&lock->held, true, memory_order_acquire)))
    gmprt_lock_contended(lock);
}

static inline void gmprt_lock_release(gmprt_lock *lock) {
  gmprt_rank rank = gmprt_lock_rank(lock); /* The next holder may free the lock. */
  atomic_store_explicit(&lock->held, false, memory_order_release);
  gmprt_lock_was_released(rank);
}

/* A wake-up for one sleeping thread. One that is posted early is kept. */
typedef struct gmprt_note {
  gmprt_thread_mutex mutex;
  gmprt_thread_cond cond;
  bool posted; /* mutex */
} gmprt_note;

void gmprt_note_init(gmprt_note *note);
void gmprt_note_destroy(gmprt_note *note);
void gmprt_note_post(gmprt_note *note);

/* Takes the wake-up, or returns false at `deadline` on the real clock. */
bool gmprt_note_sleep(gmprt_note *note, gmprt_time deadline);

#endif
