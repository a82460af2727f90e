/* cond.c: condition variables.
 *
 * Invariants:
 *   - A waiter is in the queue before it unlocks the mutex, so it misses no signal.
 *   - A signal goes to a waiter that is still waiting: one that timed out or was canceled takes
 *     none.
 *   - The variable's lock and the mutex's are never held together.
 */
#include "sync/sync.h"

static void destroy(gmprt_object *object) {
  gmprt_release(((gmprt_cond *)object)->mutex);
  free(object);
}

static const gmprt_object_type cond_type = {"condition variable", destroy, gmprt_queue_shut};

gmprt_cond *gmprt_cond_new_local(gmprt_rwsem *mutex) {
  gmprt_cond *cond = gmprt_queue_new(mutex->queue.object.rt, &cond_type, sizeof *cond);
  if (!cond)
    return NULL;
  gmprt_object_share(&mutex->queue.object);
  gmprt_retain(mutex);
  cond->mutex = mutex;
  return cond;
}

gmprt_cond *gmprt_cond_new(gmprt_mutex *mutex) {
  return gmprt_queue_shared(gmprt_cond_new_local((gmprt_rwsem *)mutex));
}

gmprt_status gmprt_cond_wait_begin(gmprt_g *g, gmprt_cond *cond, gmprt_time deadline,
                                   gmprt_holder *holder) {
  gmprt_rwsem *mutex = cond->mutex;
  gmprt_object_lock(&mutex->queue.object);
  *holder = mutex->holder;
  gmprt_object_unlock(&mutex->queue.object);
  if (*holder == GMPRT_NOBODY)
    return GMPRT_INVALID;

  gmprt_queue *queue = &cond->queue;
  gmprt_object_lock(&queue->object);
  gmprt_status status = gmprt_wait_on(g, &queue->object, &queue->waiters, "cond wait", deadline);
  gmprt_object_unlock(&queue->object);
  if (status == GMPRT_PENDING)
    gmprt_rwsem_release(g->heap, mutex, *holder);
  return status;
}

gmprt_status gmprt_cond_wait(gmprt_cond *cond, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_holder holder = GMPRT_NOBODY;
  gmprt_status status = gmprt_cond_wait_begin(g, cond, deadline, &holder);
  if (status != GMPRT_PENDING)
    return status;
  status = gmprt_await(g, status);

  gmprt_cancel_state before = gmprt_shield(g);
  gmprt_status locked =
      gmprt_await(g, gmprt_rwsem_acquire_begin(g, cond->mutex, holder, GMPRT_NEVER));
  gmprt_unshield(g, before);
  if (locked != GMPRT_OK)
    gmprt_rwsem_give_up(NULL, cond->mutex);
  return locked == GMPRT_OK ? status : locked;
}

void gmprt_cond_signal_from(gmprt_heap *from, gmprt_cond *cond) {
  gmprt_queue *queue = &cond->queue;
  gmprt_object_lock(&queue->object);
  gmprt_waiter *waiter = gmprt_waitq_claim(&queue->object, &queue->waiters, GMPRT_OK);
  gmprt_object_unlock(&queue->object);
  if (waiter)
    gmprt_wake(from, waiter->g);
}

void gmprt_cond_broadcast_from(gmprt_heap *from, gmprt_cond *cond) {
  gmprt_object_lock(&cond->queue.object);
  gmprt_queue_unlock_waking(from, &cond->queue, GMPRT_OK);
}

void gmprt_cond_signal(gmprt_cond *cond) { gmprt_cond_signal_from(NULL, cond); }

void gmprt_cond_broadcast(gmprt_cond *cond) { gmprt_cond_broadcast_from(NULL, cond); }
