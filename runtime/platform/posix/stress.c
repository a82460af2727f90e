/* stress.c: the checks of the lock order, and the seeded disturbances. Only in the stress build.
 *
 * Delays that were spread evenly would mostly cancel out. So a seed makes a few race points slow
 * and leaves the rest quick, and other seeds choose other points.
 */
#include <errno.h>

#include "platform/lock.h"
#include "platform/preempt_timer.h"

#ifdef GMPRT_STRESS

enum { SLOW_POINTS = 8 /* One in so many. */, LONGEST_SPIN = 400, LONGEST_SLEEP = 200000 };

typedef struct thread_state {
  uint64_t random;
  unsigned held[GMPRT_RANKS];
  uintptr_t highest[GMPRT_RANKS]; /* The address of the last lock taken, by rank. */
} thread_state;

static uint64_t seed; /* Constant. 0 leaves the schedule alone. */

__attribute__((constructor)) static void read_seed(void) {
  const char *text = getenv("GMP_STRESS_SEED");
  seed = text ? strtoull(text, NULL, 10) * 0xbf58476d1ce4e5b9U : 0;
}

static GMPRT_NOINLINE thread_state *this_thread(void) {
  static _Thread_local thread_state state;
  return &state;
}

static uint32_t draw(uint32_t bound) {
  static _Atomic uint64_t threads;
  thread_state *thread = this_thread();
  if (thread->random == 0)
    thread->random = seed + (atomic_fetch_add_explicit(&threads, 1, memory_order_relaxed) << 32);
  return gmprt_random(&thread->random, bound);
}

bool gmprt_stress_toss(void) { return seed != 0 && draw(2) == 0; }

static void delay(void) {
  uint32_t kind = draw(16);
  if (kind == 0)
    gmprt_thread_sleep(draw(LONGEST_SLEEP));
  else if (kind == 1)
    gmprt_thread_yield();
  else
    for (uint32_t spins = draw(LONGEST_SPIN); spins > 0; spins--)
      gmprt_relax();
}

/* A point is known by its distance from this function, which is the same in every run. */
static void disturb(const void *point) {
  if (seed == 0)
    return;
  int saved_errno = errno;
  uint64_t identity = seed ^ ((uintptr_t)point - (uintptr_t)disturb);
  if (gmprt_random(&identity, SLOW_POINTS) == 0 || draw(128) == 0)
    delay();
  if (draw(32) == 0)
    gmprt_preempt_timer_fire();
  errno = saved_errno;
}

GMPRT_NOINLINE void gmprt_race_point(void) { disturb(__builtin_return_address(0)); }

static const char *const rank_names[] = {
#define NAME(rank, name) name,
    GMPRT_LOCK_RANKS(NAME)
#undef NAME
};

static void check_order(const thread_state *thread, const gmprt_lock *lock) {
  bool may_have_peers = lock->rank == GMPRT_RANK_OBJECT || lock->rank == GMPRT_RANK_TRACK;
  bool follows_peers = may_have_peers && (uintptr_t)lock > thread->highest[lock->rank];
  for (int rank = 0; rank <= lock->rank - follows_peers; rank++)
    if (thread->held[rank] > 0)
      gmprt_fatal("lock order: %s taken while %s is held", rank_names[lock->rank],
                  rank_names[rank]);
}

GMPRT_NOINLINE void gmprt_lock_will_acquire(const gmprt_lock *lock) {
  thread_state *thread = this_thread();
  check_order(thread, lock);
  thread->held[lock->rank]++;
  thread->highest[lock->rank] = (uintptr_t)lock;
  disturb(__builtin_return_address(0));
}

GMPRT_NOINLINE void gmprt_lock_was_released(gmprt_rank rank) {
  if (this_thread()->held[rank]-- == 0)
    gmprt_fatal("%s was released by a thread that did not hold it", rank_names[rank]);
  disturb(__builtin_return_address(0));
}

bool gmprt_holds(gmprt_rank rank) { return this_thread()->held[rank] > 0; }

bool gmprt_holds_no_lock(void) {
  for (int rank = 0; rank < GMPRT_RANKS; rank++)
    if (gmprt_holds(rank))
      return false;
  return true;
}

#endif
