/* waitgroup.c: a counter that goroutines wait on until it reaches zero.
 *
 * Invariants:
 *   - The counter is never negative.
 *   - Waiters are claimed at the moment that it reaches zero, so it may rise again at once.
 */
#include "sync/sync.h"

struct gmprt_waitgroup {
  gmprt_queue queue;
  int64_t count;
};

static const gmprt_object_type waitgroup_type = {"wait group", gmprt_queue_free, gmprt_queue_shut};

gmprt_waitgroup *gmprt_waitgroup_new_local(gmprt_runtime *rt) {
  return gmprt_queue_new(rt, &waitgroup_type, sizeof(gmprt_waitgroup));
}

gmprt_waitgroup *gmprt_waitgroup_new(gmprt_runtime *rt) {
  return gmprt_queue_shared(gmprt_waitgroup_new_local(rt));
}

gmprt_status gmprt_waitgroup_add_from(gmprt_heap *from, gmprt_waitgroup *group, int64_t amount) {
  gmprt_object_lock(&group->queue.object);
  int64_t count = 0;
  bool valid = !__builtin_add_overflow(group->count, amount, &count) && count >= 0;
  if (valid)
    group->count = count;
  if (group->count == 0)
    gmprt_queue_unlock_waking(from, &group->queue, GMPRT_OK);
  else
    gmprt_object_unlock(&group->queue.object);
  return valid ? GMPRT_OK : GMPRT_INVALID;
}

GMPRT_HOT gmprt_status gmprt_waitgroup_add(gmprt_waitgroup *group, int64_t amount) {
  return gmprt_waitgroup_add_from(NULL, group, amount);
}

gmprt_status gmprt_waitgroup_wait_begin(gmprt_g *g, gmprt_waitgroup *group, gmprt_time deadline) {
  gmprt_queue *queue = &group->queue;
  gmprt_status status = GMPRT_OK;
  gmprt_object_lock(&queue->object);
  if (group->count > 0)
    status = gmprt_wait_on(g, &queue->object, &queue->waiters, "waitgroup wait", deadline);
  gmprt_object_unlock(&queue->object);
  return status;
}

gmprt_status gmprt_waitgroup_wait(gmprt_waitgroup *group, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  if (gmprt_is_canceled(group->queue.object.rt, g))
    return GMPRT_CANCELED;
  return gmprt_await(g, gmprt_waitgroup_wait_begin(g, group, deadline));
}
