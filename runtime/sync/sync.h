/* sync.h: wait groups, locks, condition variables and rate limiters, in the two halves that wait.h
 * describes.
 *
 * Invariants:
 *   - Each object's lock guards every field that is not constant.
 *   - Waiters are served oldest first. What they wait for is handed to them as they are claimed, so
 *     nobody can overtake them, and a wait that ends with OK has had its effect.
 *   - A `from` argument is the heap that the caller is inside, or NULL, as for gmprt_wake.
 *
 * The constructors here make local objects, and return NULL when out of memory.
 */
#ifndef GMPRT_SYNC_H
#define GMPRT_SYNC_H

#include "base/array.h"
#include "sched/wait.h"

/* Queues: the first member of each object below. */

typedef struct gmprt_queue {
  gmprt_object object;
  gmprt_waitq waiters;
} gmprt_queue;

/* Allocates `size` zeroed bytes that begin with a queue. */
static inline void *gmprt_queue_new(gmprt_runtime *rt, const gmprt_object_type *type, size_t size) {
  gmprt_queue *queue = calloc(1, size);
  if (!queue)
    return NULL;
  gmprt_object_init(&queue->object, type, rt);
  gmprt_list_init(&queue->waiters);
  return queue;
}

/* Shares a new object, unless it is NULL, and returns it. */
static inline void *gmprt_queue_shared(void *queue) {
  if (queue)
    gmprt_object_share(queue);
  return queue;
}

/* Ends every wait with `status`, releases the object's lock, and wakes the goroutines. */
static inline void gmprt_queue_unlock_waking(gmprt_heap *from, gmprt_queue *queue,
                                             gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_waitq_claim_all(&queue->object, &queue->waiters, status, &woken);
  gmprt_object_unlock(&queue->object);
  gmprt_wake_all(from, &woken);
}

/* These two are for a gmprt_object_type. */
static inline void gmprt_queue_free(gmprt_object *object) { free(object); }

static inline void gmprt_queue_shut(gmprt_object *object) {
  gmprt_object_lock(object);
  gmprt_queue_unlock_waking(NULL, (gmprt_queue *)object, GMPRT_CLOSED);
}

/* For a goroutine that has just begun to wait again in `queue`, and keeps its place at the head. */
static inline void gmprt_waitq_move_to_front(gmprt_waitq *queue, gmprt_g *g) {
  gmprt_list_remove(&g->waiter.link);
  gmprt_list_insert_after(queue, &g->waiter.link);
}

/* Wait groups (waitgroup.c) */

gmprt_waitgroup *gmprt_waitgroup_new_local(gmprt_runtime *rt);
gmprt_status gmprt_waitgroup_add_from(gmprt_heap *from, gmprt_waitgroup *group, int64_t amount);
gmprt_status gmprt_waitgroup_wait_begin(gmprt_g *g, gmprt_waitgroup *group, gmprt_time deadline);

/* Rwsems (rwsem.c). A rwsem is held by one goroutine alone, or shared by up to `capacity`. A mutex
 * uses the first way, a semaphore the second, and a reader-writer lock both. */

/* Names the sole holder, so that a hold can be released only if it is still the same one. */
typedef uint64_t gmprt_holder;
#define GMPRT_NOBODY ((gmprt_holder)0)
#define GMPRT_ANYBODY UINT64_MAX

/* The shares that were taken in one epoch and are still held. */
typedef struct gmprt_epoch_count {
  uint64_t epoch;
  int64_t count;
} gmprt_epoch_count;

/* Its shares are its read locks or its permits. rwsem.c explains the epochs. */
typedef struct gmprt_rwsem {
  gmprt_queue queue;
  gmprt_holder holder; /* NOBODY unless it is held alone. */
  int64_t capacity;    /* Constant. */
  int64_t shares;
  int64_t earlier;        /* How many of them are in `epochs`. The rest are of this epoch. */
  _Atomic uint64_t epoch; /* Only grows. Without the lock, a late value errs on the safe side. */
  GMPRT_ARRAY(gmprt_epoch_count) epochs; /* Oldest first; no count is 0. */
} gmprt_rwsem;

gmprt_rwsem *gmprt_mutex_new_local(gmprt_runtime *rt);
gmprt_rwsem *gmprt_semaphore_new_local(gmprt_runtime *rt, int64_t permits);

/* The caller holds the object's lock. If this is true, it may use what the rwsem guards until it
 * releases that lock. */
static inline bool gmprt_rwsem_is_free(const gmprt_rwsem *rwsem) {
  return rwsem->holder == GMPRT_NOBODY && rwsem->shares == 0;
}

/* Takes the rwsem alone, in the name of `holder`, or takes a share of it if that is NOBODY.
 * If a wait does not end with OK, call gmprt_rwsem_give_up. */
gmprt_status gmprt_rwsem_acquire_begin(gmprt_g *g, gmprt_rwsem *rwsem, gmprt_holder holder,
                                       gmprt_time deadline);

/* Lets in those who were queued behind a waiter that has timed out or was canceled. */
void gmprt_rwsem_give_up(gmprt_heap *from, gmprt_rwsem *rwsem);

/* Releases the hold of `holder`, which may be ANYBODY, or a share if that is NOBODY.
 * Returns false if there is no such hold. */
bool gmprt_rwsem_release(gmprt_heap *from, gmprt_rwsem *rwsem, gmprt_holder holder);

/* Releases a share that was taken in `epoch`, unless others have released it already. */
void gmprt_rwsem_release_share(gmprt_heap *from, gmprt_rwsem *rwsem, uint64_t epoch);

/* Condition variables (cond.c) */

struct gmprt_cond {
  gmprt_queue queue;
  gmprt_rwsem *mutex; /* Constant; one reference. Shared, as it goes wherever this does. */
};

gmprt_cond *gmprt_cond_new_local(gmprt_rwsem *mutex);

/* Returns INVALID if the mutex is not locked. On PENDING, and only then, it has been unlocked:
 * after the wait, however that ends, take it again in the name of `*holder`. */
gmprt_status gmprt_cond_wait_begin(gmprt_g *g, gmprt_cond *cond, gmprt_time deadline,
                                   gmprt_holder *holder);
void gmprt_cond_signal_from(gmprt_heap *from, gmprt_cond *cond);
void gmprt_cond_broadcast_from(gmprt_heap *from, gmprt_cond *cond);

/* Rate limiters (rate.c) */

gmprt_rate *gmprt_rate_new_local(gmprt_runtime *rt, double per_second, int64_t burst);

/* A local one with the same rate and burst, which only the members of that one's world may use. */
gmprt_rate *gmprt_rate_copy_for(const gmprt_rate *model, const gmprt_g *member);

/* May take several waits, so call it for as long as the result is PENDING. `ended` is PENDING at
 * first, and then how the last wait ended. */
gmprt_status gmprt_rate_wait_begin(gmprt_g *g, gmprt_rate *rate, gmprt_time deadline,
                                   gmprt_status ended);

#endif
