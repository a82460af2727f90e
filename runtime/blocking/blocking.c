/* blocking.c: the pool that makes blocking calls. Whoever dequeues one must finish it. */
#include "blocking/blocking.h"

#include "sched/scheduler.h"

static const gmprt_blocking_call_type *type_of(const gmprt_blocking_call *call) {
  return (const gmprt_blocking_call_type *)call->object.type;
}

void *gmprt_blocking_call_new(gmprt_runtime *rt, const gmprt_blocking_call_type *type,
                              size_t size) {
  gmprt_blocking_call *call = calloc(1, size);
  if (call) {
    gmprt_object_init(&call->object, &type->base, rt);
    gmprt_list_init(&call->waiters);
  }
  return call;
}

void gmprt_blocking_call_destroy(gmprt_object *object) {
  gmprt_blocking_call *call = (gmprt_blocking_call *)object;
  if (type_of(call)->clean)
    type_of(call)->clean(call);
  free(call);
}

static void finish(gmprt_blocking_call *call, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&call->object);
  call->pending = false;
  call->status = status;
  gmprt_waitq_claim_all(&call->object, &call->waiters, GMPRT_OK, &woken);
  gmprt_object_unlock(&call->object);
  gmprt_wake_all(NULL, &woken);
  gmprt_release(call);
}

void gmprt_blocking_call_shut(gmprt_object *object) {
  gmprt_blocking_call *call = (gmprt_blocking_call *)object;
  gmprt_lock_acquire(&object->rt->blocking_pool->lock);
  bool was_queued = gmprt_is_linked(&call->link);
  if (was_queued)
    gmprt_list_remove(&call->link);
  gmprt_lock_release(&object->rt->blocking_pool->lock);
  if (was_queued)
    finish(call, GMPRT_CLOSED);
}

/* Gives a worker the oldest call; or returns NULL, and the caller is a worker no longer. One that
 * `has_failed` to start is given calls, to fail them, only while no other is left to take them. */
static gmprt_blocking_call *take_next(gmprt_blocking_pool *pool, bool has_failed) {
  gmprt_blocking_call *call = NULL;
  gmprt_lock_acquire(&pool->lock);
  if (gmprt_list_is_empty(&pool->queue) || (has_failed && pool->workers > 1)) {
    pool->workers--;
  } else {
    call = gmprt_container_of(pool->queue.next, gmprt_blocking_call, link);
    gmprt_list_remove(&call->link);
  }
  gmprt_lock_release(&pool->lock);
  return call;
}

/* Finishes them inside gmprt_blocking, which does not return if the runtime closes. */
static void run_calls(void *pool) {
  for (gmprt_blocking_call *call; (call = take_next(pool, false));) {
    bool is_wanted = gmprt_load_relaxed(&call->object.references) > 1;
    finish(call, is_wanted ? type_of(call)->run(call) : GMPRT_CANCELED);
  }
}

static void blocking_worker(void *pool) { gmprt_blocking(run_calls, pool); }

void gmprt_blocking_call_start(gmprt_blocking_call *call) {
  gmprt_runtime *rt = call->object.rt;
  gmprt_blocking_pool *pool = rt->blocking_pool;
  if (gmprt_is_forked(rt)) {
    call->status = GMPRT_FORKED;
    return;
  }
  call->pending = true;
  gmprt_retain(call);
  gmprt_object_share(&call->object);
  gmprt_lock_acquire(&pool->lock);
  gmprt_list_append(&pool->queue, &call->link);
  bool adds_worker = pool->workers < (gmprt_load_relaxed(&rt->max_threads) + 1) / 2;
  pool->workers += adds_worker;
  gmprt_lock_release(&pool->lock);
  gmprt_status status = adds_worker ? gmprt_go(rt, blocking_worker, pool) : GMPRT_OK;
  while (status != GMPRT_OK && (call = take_next(pool, true)))
    finish(call, status);
}

gmprt_status gmprt_blocking_call_wait_begin(gmprt_g *g, gmprt_blocking_call *call,
                                            gmprt_time deadline) {
  gmprt_object *object = &call->object;
  gmprt_object_lock(object);
  gmprt_status status = GMPRT_OK;
  if (call->pending)
    status = gmprt_wait_on(g, object, &call->waiters, object->type->name, deadline);
  gmprt_object_unlock(object);
  return status;
}
