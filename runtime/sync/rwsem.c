/* rwsem.c: mutexes, reader-writer locks and semaphores, which are one thing used in three ways.
 *
 * Invariants:
 *   - A rwsem has a sole holder or sharers, never both.
 *   - Nobody enters past a waiter, so a stream of readers cannot starve a writer.
 *   - The oldest waiter does not fit, except between a failed wait and gmprt_rwsem_give_up.
 *   - A waiter's value is the holder that it will become, or NOBODY for a share.
 *   - `epochs` has no more items than there are shares.
 */
#include "sync/sync.h"

static void rwsem_free(gmprt_object *object) {
  free(((gmprt_rwsem *)object)->epochs.items);
  free(object);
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
         (holder == GMPRT_NOBODY ? rwsem->shares < rwsem->capacity : rwsem->shares == 0);
}

static void occupy(gmprt_rwsem *rwsem, gmprt_holder holder) {
  rwsem->holder = holder;
  rwsem->shares += holder == GMPRT_NOBODY;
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

/* Epochs let a guard tell whether its own share is still held.
 *
 * A plain release (runlock, or a semaphore's release) does not say which share it is for, only that
 * the share was taken before it. So each plain release ends an epoch, and is charged to the latest
 * epoch that has shares. If a guard of that epoch is closed later, the release was meant for an
 * older share, and the charge moves there. A guard does nothing only if no share of its epoch or an
 * earlier one is left. So it never frees a later share, and no share is lost.
 *
 * One count for all earlier epochs would not do. If A's share is released, B and C take one each,
 * and one of those is released, then A's guard must do nothing while B's and C's still work.
 */

/* Returns false if every share of `epoch` and before has been released. */
static inline bool release_in_epoch(gmprt_rwsem *rwsem, uint64_t epoch) {
  if (epoch != gmprt_load_relaxed(&rwsem->epoch) || rwsem->shares == rwsem->earlier) {
    gmprt_epoch_count *epochs = rwsem->epochs.items;
    size_t end = 0; /* Of the items that are of `epoch` or earlier. */
    for (size_t high = rwsem->epochs.count; end < high;) {
      size_t middle = end + (high - end) / 2;
      if (epochs[middle].epoch <= epoch)
        end = middle + 1;
      else
        high = middle;
    }
    if (end == 0)
      return false;
    if (--epochs[end - 1].count == 0)
      memmove(&epochs[end - 1], &epochs[end], (rwsem->epochs.count-- - end) * sizeof *epochs);
    rwsem->earlier--;
  }
  rwsem->shares--;
  return true;
}

/* Returns false if no share is held. Without memory the epoch goes on, which loses no share. */
static GMPRT_NOINLINE bool release_any(gmprt_rwsem *rwsem) {
  uint64_t epoch = gmprt_load_relaxed(&rwsem->epoch);
  if (!release_in_epoch(rwsem, epoch))
    return false;
  if (rwsem->shares > rwsem->earlier) {
    if (!gmprt_array_reserve(&rwsem->epochs, 1))
      return true;
    rwsem->epochs.items[rwsem->epochs.count++] =
        (gmprt_epoch_count){epoch, rwsem->shares - rwsem->earlier};
    rwsem->earlier = rwsem->shares;
  }
  gmprt_store_relaxed(&rwsem->epoch, epoch + 1);
  return true;
}

static bool vacate(gmprt_rwsem *rwsem, gmprt_holder holder) {
  if (holder == GMPRT_NOBODY)
    return release_any(rwsem);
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
  release_in_epoch(rwsem, epoch);
  unlock_after_leaving(from, rwsem);
}

/* The public types are other names for a rwsem, which keep the three uses apart. */

static gmprt_status enter(void *object, gmprt_holder holder, gmprt_time deadline) {
  gmprt_rwsem *rwsem = object;
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  if (gmprt_is_canceled(rwsem->queue.object.rt, g))
    return GMPRT_CANCELED;
  gmprt_status status = gmprt_await(g, gmprt_rwsem_acquire_begin(g, rwsem, holder, deadline));
  if (status != GMPRT_OK)
    gmprt_rwsem_give_up(NULL, rwsem);
  return status;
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
