/* errand.c: runs errands. Whoever takes one out of the queue must finish it. */
#include "errand/errand.h"

#include "sched/scheduler.h"

static const gmprt_errand_type *type_of(const gmprt_errand *errand) {
  return (const gmprt_errand_type *)errand->object.type;
}

void *gmprt_errand_new(gmprt_runtime *rt, const gmprt_errand_type *type, size_t size) {
  gmprt_errand *errand = calloc(1, size);
  if (errand) {
    gmprt_object_init(&errand->object, &type->base, rt);
    gmprt_list_init(&errand->waiters);
  }
  return errand;
}

void gmprt_errand_destroy(gmprt_object *object) {
  gmprt_errand *errand = (gmprt_errand *)object;
  if (type_of(errand)->clean)
    type_of(errand)->clean(errand);
  free(errand);
}

static void finish(gmprt_errand *errand, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&errand->object);
  errand->pending = false;
  errand->status = status;
  gmprt_waitq_claim_all(&errand->object, &errand->waiters, GMPRT_OK, &woken);
  gmprt_object_unlock(&errand->object);
  gmprt_wake_all(NULL, &woken);
  gmprt_release(errand);
}

void gmprt_errand_shut(gmprt_object *object) {
  gmprt_errand *errand = (gmprt_errand *)object;
  gmprt_lock_acquire(&object->rt->errands_lock);
  bool was_queued = gmprt_is_linked(&errand->link);
  if (was_queued)
    gmprt_list_remove(&errand->link);
  gmprt_lock_release(&object->rt->errands_lock);
  if (was_queued)
    finish(errand, GMPRT_CLOSED);
}

/* Gives a runner the oldest errand; or returns NULL, and the caller is a runner no longer. One that
 * `has_failed` to start is given errands only while no other runner is left to take them. */
static gmprt_errand *take_next(gmprt_runtime *rt, bool has_failed) {
  gmprt_errand *errand = NULL;
  gmprt_lock_acquire(&rt->errands_lock);
  if (gmprt_list_is_empty(&rt->errands) || (has_failed && rt->errand_runners > 1)) {
    rt->errand_runners--;
  } else {
    errand = gmprt_container_of(rt->errands.next, gmprt_errand, link);
    gmprt_list_remove(&errand->link);
  }
  gmprt_lock_release(&rt->errands_lock);
  return errand;
}

/* Finishes them inside the blocking call, which never returns to its goroutine if the runtime
 * closes. */
static void run_errands(void *rt) {
  for (gmprt_errand *errand; (errand = take_next(rt, false));) {
    bool is_wanted = gmprt_peek(&errand->object.references) > 1;
    finish(errand, is_wanted ? type_of(errand)->run(errand) : GMPRT_CANCELED);
  }
}

static void runner(void *rt) { gmprt_blocking(run_errands, rt); }

/* Returns whether the caller must start a runner. */
static bool enqueue(gmprt_runtime *rt, gmprt_errand *errand) {
  gmprt_lock_acquire(&rt->errands_lock);
  gmprt_list_append(&rt->errands, &errand->link);
  bool has_room = rt->errand_runners < (gmprt_peek(&rt->max_threads) + 1) / 2;
  rt->errand_runners += has_room;
  gmprt_lock_release(&rt->errands_lock);
  return has_room;
}

void gmprt_errand_start(gmprt_errand *errand) {
  gmprt_runtime *rt = errand->object.rt;
  if (gmprt_is_forked(rt)) {
    errand->status = GMPRT_FORKED;
    return;
  }
  errand->pending = true;
  gmprt_retain(errand);
  gmprt_object_share(&errand->object);
  gmprt_status status = enqueue(rt, errand) ? gmprt_go(rt, runner, rt) : GMPRT_OK;
  while (status != GMPRT_OK && (errand = take_next(rt, true)))
    finish(errand, status);
}

gmprt_status gmprt_errand_wait_begin(gmprt_g *g, gmprt_errand *errand, gmprt_time deadline) {
  gmprt_object *object = &errand->object;
  gmprt_object_lock(object);
  gmprt_status status = GMPRT_OK;
  if (errand->pending)
    status = gmprt_wait_on(g, object, &errand->waiters, object->type->name, deadline);
  gmprt_object_unlock(object);
  return status;
}
