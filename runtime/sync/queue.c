/* queue.c: an object with one queue of waiters, from which the other synchronisation objects are
 * made. */
#include "sync/sync.h"

void *gmprt_queue_new(gmprt_runtime *rt, const gmprt_object_type *type, size_t size) {
  gmprt_queue *queue = calloc(1, size);
  if (!queue)
    return NULL;
  gmprt_object_init(&queue->object, type, rt);
  gmprt_list_init(&queue->waiters);
  return queue;
}

void gmprt_queue_free(gmprt_object *object) { free(object); }

void gmprt_queue_shut(gmprt_object *object) {
  gmprt_object_lock(object);
  gmprt_queue_unlock_waking(NULL, (gmprt_queue *)object, GMPRT_CLOSED);
}

void *gmprt_queue_shared(void *queue) {
  if (queue)
    gmprt_object_share(queue);
  return queue;
}

void gmprt_queue_unlock_waking(gmprt_heap *from, gmprt_queue *queue, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_waitq_claim_all(&queue->object, &queue->waiters, status, &woken);
  gmprt_object_unlock(&queue->object);
  gmprt_wake_all(from, &woken);
}
