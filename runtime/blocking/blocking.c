/* blocking.c: runs blocking calls. Whoever takes one out of the queue must finish it. */
#include "blocking/blocking.h"

#include "sched/scheduler.h"

static const gmprt_blocking_call_type *type_of(const gmprt_blocking_call *blocking_call) {
  return (const gmprt_blocking_call_type *)blocking_call->object.type;
}

void *gmprt_blocking_call_new(gmprt_runtime *rt, const gmprt_blocking_call_type *type,
                              size_t size) {
  gmprt_blocking_call *blocking_call = calloc(1, size);
  if (blocking_call) {
    gmprt_object_init(&blocking_call->object, &type->base, rt);
    gmprt_list_init(&blocking_call->waiters);
  }
  return blocking_call;
}

void gmprt_blocking_call_destroy(gmprt_object *object) {
  gmprt_blocking_call *blocking_call = (gmprt_blocking_call *)object;
  if (type_of(blocking_call)->clean)
    type_of(blocking_call)->clean(blocking_call);
  free(blocking_call);
}

static void finish(gmprt_blocking_call *blocking_call, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&blocking_call->object);
  blocking_call->pending = false;
  blocking_call->status = status;
  gmprt_waitq_claim_all(&blocking_call->object, &blocking_call->waiters, GMPRT_OK, &woken);
  gmprt_object_unlock(&blocking_call->object);
  gmprt_wake_all(NULL, &woken);
  gmprt_release(blocking_call);
}

void gmprt_blocking_call_shut(gmprt_object *object) {
  gmprt_blocking_call *blocking_call = (gmprt_blocking_call *)object;
  gmprt_lock_acquire(&object->rt->blocking_calls_lock);
  bool was_queued = gmprt_is_linked(&blocking_call->link);
  if (was_queued)
    gmprt_list_remove(&blocking_call->link);
  gmprt_lock_release(&object->rt->blocking_calls_lock);
  if (was_queued)
    finish(blocking_call, GMPRT_CLOSED);
}

/* Gives a runner the oldest blocking call; or returns NULL, and the caller is a runner no longer.
 * One that `has_failed` to start is given blocking calls only while no other runner is left to take
 * them. */
static gmprt_blocking_call *take_next(gmprt_runtime *rt, bool has_failed) {
  gmprt_blocking_call *blocking_call = NULL;
  gmprt_lock_acquire(&rt->blocking_calls_lock);
  if (gmprt_list_is_empty(&rt->blocking_calls) || (has_failed && rt->blocking_call_runners > 1)) {
    rt->blocking_call_runners--;
  } else {
    blocking_call = gmprt_container_of(rt->blocking_calls.next, gmprt_blocking_call, link);
    gmprt_list_remove(&blocking_call->link);
  }
  gmprt_lock_release(&rt->blocking_calls_lock);
  return blocking_call;
}

/* Finishes them inside the blocking call, which never returns to its goroutine if the runtime
 * closes. */
static void run_blocking_calls(void *rt) {
  for (gmprt_blocking_call *blocking_call; (blocking_call = take_next(rt, false));) {
    bool is_wanted = gmprt_load_relaxed(&blocking_call->object.references) > 1;
    finish(blocking_call, is_wanted ? type_of(blocking_call)->run(blocking_call) : GMPRT_CANCELED);
  }
}

static void runner(void *rt) { gmprt_blocking(run_blocking_calls, rt); }

/* Returns whether the caller must start a runner. */
static bool enqueue(gmprt_runtime *rt, gmprt_blocking_call *blocking_call) {
  gmprt_lock_acquire(&rt->blocking_calls_lock);
  gmprt_list_append(&rt->blocking_calls, &blocking_call->link);
  bool has_room = rt->blocking_call_runners < (gmprt_load_relaxed(&rt->max_threads) + 1) / 2;
  rt->blocking_call_runners += has_room;
  gmprt_lock_release(&rt->blocking_calls_lock);
  return has_room;
}

void gmprt_blocking_call_start(gmprt_blocking_call *blocking_call) {
  gmprt_runtime *rt = blocking_call->object.rt;
  if (gmprt_is_forked(rt)) {
    blocking_call->status = GMPRT_FORKED;
    return;
  }
  blocking_call->pending = true;
  gmprt_retain(blocking_call);
  gmprt_object_share(&blocking_call->object);
  gmprt_status status = enqueue(rt, blocking_call) ? gmprt_go(rt, runner, rt) : GMPRT_OK;
  while (status != GMPRT_OK && (blocking_call = take_next(rt, true)))
    finish(blocking_call, status);
}

gmprt_status gmprt_blocking_call_wait_begin(gmprt_g *g, gmprt_blocking_call *blocking_call,
                                            gmprt_time deadline) {
  gmprt_object *object = &blocking_call->object;
  gmprt_object_lock(object);
  gmprt_status status = GMPRT_OK;
  if (blocking_call->pending)
    status = gmprt_wait_on(g, object, &blocking_call->waiters, object->type->name, deadline);
  gmprt_object_unlock(object);
  return status;
}
