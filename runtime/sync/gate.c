/* gate.c: mutexes, reader-writer locks and semaphores, which are one thing used in three ways.
 *
 * Invariants:
 *   - A gate has a sole holder or sharers, never both.
 *   - Nobody enters past a waiter, so a stream of readers cannot starve a writer.
 *   - The oldest waiter does not fit, except between a waiter's leaving and its gmprt_gate_give_up.
 *   - A waiter's value is the holder that it will become, or NOBODY for a share.
 */
#include "sync/sync.h"

static void gate_free(gmprt_object *object) {
  free(((gmprt_gate *)object)->shares.cohorts);
  gmprt_queue_free(object);
}

static const gmprt_object_type mutex_type = {"mutex", gate_free, gmprt_queue_shut};
static const gmprt_object_type semaphore_type = {"semaphore", gate_free, gmprt_queue_shut};

static gmprt_gate *gate_new(gmprt_runtime *rt, const gmprt_object_type *type, int64_t capacity) {
  gmprt_gate *gate = gmprt_queue_new(rt, type, sizeof *gate);
  if (gate)
    gate->capacity = capacity;
  return gate;
}

gmprt_gate *gmprt_mutex_new_local(gmprt_runtime *rt) {
  return gate_new(rt, &mutex_type, INT64_MAX);
}

gmprt_gate *gmprt_semaphore_new_local(gmprt_runtime *rt, int64_t permits) {
  return gate_new(rt, &semaphore_type, permits);
}

static bool fits(const gmprt_gate *gate, gmprt_holder holder) {
  return gate->holder == GMPRT_NOBODY &&
         (holder == GMPRT_NOBODY ? gate->shares.count < gate->capacity : gate->shares.count == 0);
}

static void occupy(gmprt_gate *gate, gmprt_holder holder) {
  gate->holder = holder;
  gate->shares.count += holder == GMPRT_NOBODY;
}

/* Hands the gate to the oldest waiters for as long as they fit, unlocks it and wakes them. */
static GMPRT_NOINLINE void unlock_admitting(gmprt_heap *from, gmprt_gate *gate) {
  gmprt_queue *queue = &gate->queue;
  gmprt_batch admitted = {0};
  while (!gmprt_list_is_empty(&queue->waiters)) {
    gmprt_waiter *oldest = gmprt_container_of(queue->waiters.next, gmprt_waiter, link);
    gmprt_holder holder = (gmprt_holder)oldest->value.as.integer;
    if (!fits(gate, holder))
      break;
    if (gmprt_waiter_claim(&queue->object, oldest, GMPRT_OK)) {
      occupy(gate, holder);
      gmprt_batch_add(&admitted, oldest->g);
    }
  }
  gmprt_object_unlock(&queue->object);
  gmprt_wake_all(from, &admitted);
}

static GMPRT_NOINLINE gmprt_status queue_up(gmprt_g *g, gmprt_gate *gate, gmprt_holder holder,
                                            gmprt_time deadline) {
  gmprt_queue *queue = &gate->queue;
  const char *reason = holder == GMPRT_NOBODY ? "mutex read lock" : "mutex lock";
  if (queue->object.type == &semaphore_type)
    reason = "semaphore acquire";
  gmprt_status status = gmprt_wait_on(g, &queue->object, &queue->waiters, reason, deadline);
  if (status == GMPRT_PENDING)
    g->waiter.value = gmprt_integer((int64_t)holder);
  return status;
}

gmprt_status gmprt_gate_enter_begin(gmprt_g *g, gmprt_gate *gate, gmprt_holder holder,
                                    gmprt_time deadline) {
  gmprt_status status = GMPRT_OK;
  gmprt_object_lock(&gate->queue.object);
  if (gmprt_likely(gmprt_list_is_empty(&gate->queue.waiters) && fits(gate, holder)))
    occupy(gate, holder);
  else
    status = queue_up(g, gate, holder, deadline);
  gmprt_object_unlock(&gate->queue.object);
  return status;
}

void gmprt_gate_give_up(gmprt_heap *from, gmprt_gate *gate) {
  gmprt_object_lock(&gate->queue.object);
  unlock_admitting(from, gate);
}

static bool vacate(gmprt_gate *gate, gmprt_holder holder) {
  if (holder == GMPRT_NOBODY)
    return gmprt_shares_return_any(&gate->shares);
  if (gate->holder == GMPRT_NOBODY || (holder != GMPRT_ANYBODY && holder != gate->holder))
    return false;
  gate->holder = GMPRT_NOBODY;
  return true;
}

static inline void unlock_after_leaving(gmprt_heap *from, gmprt_gate *gate) {
  if (gmprt_likely(gmprt_list_is_empty(&gate->queue.waiters)))
    gmprt_object_unlock(&gate->queue.object);
  else
    unlock_admitting(from, gate);
}

bool gmprt_gate_leave(gmprt_heap *from, gmprt_gate *gate, gmprt_holder holder) {
  gmprt_object_lock(&gate->queue.object);
  bool was_held = vacate(gate, holder);
  unlock_after_leaving(from, gate);
  return was_held;
}

void gmprt_gate_leave_share(gmprt_heap *from, gmprt_gate *gate, uint64_t epoch) {
  gmprt_object_lock(&gate->queue.object);
  gmprt_shares_return(&gate->shares, epoch);
  unlock_after_leaving(from, gate);
}

gmprt_status gmprt_gate_enter(gmprt_g *g, gmprt_gate *gate, gmprt_holder holder,
                              gmprt_time deadline) {
  if (gmprt_is_canceled(gate->queue.object.rt, g))
    return GMPRT_CANCELED;
  gmprt_status status = gmprt_await(g, gmprt_gate_enter_begin(g, gate, holder, deadline));
  if (status != GMPRT_OK)
    gmprt_gate_give_up(NULL, gate);
  return status;
}

/* The public types are other names for a gate, which keep the three uses apart. */

static gmprt_status enter(void *gate, gmprt_holder holder, gmprt_time deadline) {
  gmprt_caller room;
  return gmprt_gate_enter(gmprt_self(&room), gate, holder, deadline);
}

static gmprt_status leave(void *gate, gmprt_holder holder) {
  return gmprt_gate_leave(NULL, gate, holder) ? GMPRT_OK : GMPRT_INVALID;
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
