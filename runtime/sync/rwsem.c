/* rwsem.c: mutexes, reader-writer locks and semaphores, which are one thing used in three ways.
 *
 * Invariants:
 *   - A rwsem has a sole holder or sharers, never both.
 *   - Nobody enters past a waiter, so a stream of readers cannot starve a writer.
 *   - The oldest waiter does not fit, except between a failed wait and gmprt_rwsem_give_up.
 *   - A waiter's value is the holder that it will become, or NOBODY for a share.
 */
#include "sync/sync.h"

static void rwsem_free(gmprt_object *object) {
  free(((gmprt_rwsem *)object)->readers.epochs.items);
  gmprt_queue_free(object);
}

static const gmprt_object_type mutex_type = {"mutex", rwsem_free, gmprt_queue_shut};
static const gmprt_object_type semaphore_type = {"semaphore", rwsem_free, gmprt_queue_shut};

static gmprt_rwsem *rwsem_new(gmprt_runtime *rt, const gmprt_object_type *type, int64_t capacity) {
  gmprt_rwsem *rwsem = gmprt_queue_new(rt, type, sizeof *rwsem);
  if (rwsem)
    rwsem->capacity = capacity;
  return rwsem;
}

gmprt_rwsem *gmprt_mutex_new_local(gmprt_runtime *rt) {
  return rwsem_new(rt, &mutex_type, INT64_MAX);
}

gmprt_rwsem *gmprt_semaphore_new_local(gmprt_runtime *rt, int64_t permits) {
  return rwsem_new(rt, &semaphore_type, permits);
}

static bool fits(const gmprt_rwsem *rwsem, gmprt_holder holder) {
  return rwsem->holder == GMPRT_NOBODY &&
         (holder == GMPRT_NOBODY ? rwsem->readers.count < rwsem->capacity
                                 : rwsem->readers.count == 0);
}

static void occupy(gmprt_rwsem *rwsem, gmprt_holder holder) {
  rwsem->holder = holder;
  rwsem->readers.count += holder == GMPRT_NOBODY;
}

/* Hands the rwsem to the oldest waiters for as long as they fit, unlocks it and wakes them. */
static GMPRT_NOINLINE void unlock_admitting(gmprt_heap *from, gmprt_rwsem *rwsem) {
  gmprt_queue *queue = &rwsem->queue;
  gmprt_batch admitted = {0};
  while (!gmprt_list_is_empty(&queue->waiters)) {
    gmprt_waiter *oldest = gmprt_container_of(queue->waiters.next, gmprt_waiter, link);
    gmprt_holder holder = (gmprt_holder)oldest->value.as.integer;
    if (!fits(rwsem, holder))
      break;
    if (gmprt_waiter_claim(&queue->object, oldest, GMPRT_OK)) {
      occupy(rwsem, holder);
      gmprt_batch_add(&admitted, oldest->g);
    }
  }
  gmprt_object_unlock(&queue->object);
  gmprt_wake_all(from, &admitted);
}

static GMPRT_NOINLINE gmprt_status queue_up(gmprt_g *g, gmprt_rwsem *rwsem, gmprt_holder holder,
                                            gmprt_time deadline) {
  gmprt_queue *queue = &rwsem->queue;
  const char *reason = holder == GMPRT_NOBODY ? "mutex read lock" : "mutex lock";
  if (queue->object.type == &semaphore_type)
    reason = "semaphore acquire";
  gmprt_status status = gmprt_wait_on(g, &queue->object, &queue->waiters, reason, deadline);
  if (status == GMPRT_PENDING)
    g->waiter.value = gmprt_integer((int64_t)holder);
  return status;
}

gmprt_status gmprt_rwsem_acquire_begin(gmprt_g *g, gmprt_rwsem *rwsem, gmprt_holder holder,
                                     gmprt_time deadline) {
  gmprt_status status = GMPRT_OK;
  gmprt_object_lock(&rwsem->queue.object);
  if (gmprt_likely(gmprt_list_is_empty(&rwsem->queue.waiters) && fits(rwsem, holder)))
    occupy(rwsem, holder);
  else
    status = queue_up(g, rwsem, holder, deadline);
  gmprt_object_unlock(&rwsem->queue.object);
  return status;
}

void gmprt_rwsem_give_up(gmprt_heap *from, gmprt_rwsem *rwsem) {
  gmprt_object_lock(&rwsem->queue.object);
  unlock_admitting(from, rwsem);
}

static bool vacate(gmprt_rwsem *rwsem, gmprt_holder holder) {
  if (holder == GMPRT_NOBODY)
    return gmprt_readers_release_any(&rwsem->readers);
  if (rwsem->holder == GMPRT_NOBODY || (holder != GMPRT_ANYBODY && holder != rwsem->holder))
    return false;
  rwsem->holder = GMPRT_NOBODY;
  return true;
}

static inline void unlock_after_leaving(gmprt_heap *from, gmprt_rwsem *rwsem) {
  if (gmprt_likely(gmprt_list_is_empty(&rwsem->queue.waiters)))
    gmprt_object_unlock(&rwsem->queue.object);
  else
    unlock_admitting(from, rwsem);
}

bool gmprt_rwsem_release(gmprt_heap *from, gmprt_rwsem *rwsem, gmprt_holder holder) {
  gmprt_object_lock(&rwsem->queue.object);
  bool was_held = vacate(rwsem, holder);
  unlock_after_leaving(from, rwsem);
  return was_held;
}

void gmprt_rwsem_release_share(gmprt_heap *from, gmprt_rwsem *rwsem, uint64_t epoch) {
  gmprt_object_lock(&rwsem->queue.object);
  gmprt_readers_release(&rwsem->readers, epoch);
  unlock_after_leaving(from, rwsem);
}

gmprt_status gmprt_rwsem_acquire(gmprt_g *g, gmprt_rwsem *rwsem, gmprt_holder holder,
                               gmprt_time deadline) {
  if (gmprt_is_canceled(rwsem->queue.object.rt, g))
    return GMPRT_CANCELED;
  gmprt_status status = gmprt_await(g, gmprt_rwsem_acquire_begin(g, rwsem, holder, deadline));
  if (status != GMPRT_OK)
    gmprt_rwsem_give_up(NULL, rwsem);
  return status;
}

/* The public types are other names for a rwsem, which keep the three uses apart. */

static gmprt_status enter(void *rwsem, gmprt_holder holder, gmprt_time deadline) {
  gmprt_caller room;
  return gmprt_rwsem_acquire(gmprt_self(&room), rwsem, holder, deadline);
}

static gmprt_status leave(void *rwsem, gmprt_holder holder) {
  return gmprt_rwsem_release(NULL, rwsem, holder) ? GMPRT_OK : GMPRT_INVALID;
}

gmprt_mutex *gmprt_mutex_new(gmprt_runtime *rt) {
  return gmprt_queue_shared(gmprt_mutex_new_local(rt));
}

gmprt_status gmprt_mutex_lock(gmprt_mutex *mutex, gmprt_time deadline) {
  return enter(mutex, GMPRT_ANYBODY, deadline);
}

gmprt_status gmprt_mutex_unlock(gmprt_mutex *mutex) { return leave(mutex, GMPRT_ANYBODY); }

gmprt_status gmprt_mutex_rlock(gmprt_mutex *mutex, gmprt_time deadline) {
  return enter(mutex, GMPRT_NOBODY, deadline);
}

gmprt_status gmprt_mutex_runlock(gmprt_mutex *mutex) { return leave(mutex, GMPRT_NOBODY); }

gmprt_semaphore *gmprt_semaphore_new(gmprt_runtime *rt, int64_t permits) {
  return permits < 1 ? NULL : gmprt_queue_shared(gmprt_semaphore_new_local(rt, permits));
}

gmprt_status gmprt_semaphore_acquire(gmprt_semaphore *semaphore, gmprt_time deadline) {
  return enter(semaphore, GMPRT_NOBODY, deadline);
}

gmprt_status gmprt_semaphore_release(gmprt_semaphore *semaphore) {
  return leave(semaphore, GMPRT_NOBODY);
}
