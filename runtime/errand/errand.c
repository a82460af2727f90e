/* errand.c: runs errands. Whoever moves one out of QUEUED must finish it. */
#include "errand/errand.h"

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

static bool take(gmprt_errand *errand) {
  gmprt_object_lock(&errand->object);
  bool was_queued = errand->stage == GMPRT_ERRAND_QUEUED;
  if (was_queued)
    errand->stage = GMPRT_ERRAND_RUNNING;
  gmprt_object_unlock(&errand->object);
  return was_queued;
}

static void finish(gmprt_errand *errand, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&errand->object);
  errand->stage = GMPRT_ERRAND_DONE;
  errand->status = status;
  gmprt_waitq_claim_all(&errand->object, &errand->waiters, GMPRT_OK, &woken);
  gmprt_object_unlock(&errand->object);
  gmprt_wake_all(NULL, &woken);
  gmprt_release(errand);
}

void gmprt_errand_shut(gmprt_object *object) {
  if (take((gmprt_errand *)object))
    finish((gmprt_errand *)object, GMPRT_CLOSED);
}

/* Finishes inside the blocking call, which never returns to its goroutine if the runtime closes. */
static void run(void *argument) {
  gmprt_errand *errand = argument;
  if (!take(errand))
    return;
  bool is_wanted = gmprt_peek(&errand->object.references) > 1;
  finish(errand, is_wanted ? type_of(errand)->run(errand) : GMPRT_CANCELED);
}

static void run_aside(void *errand) { gmprt_blocking(run, errand); }

void gmprt_errand_start(gmprt_errand *errand) {
  if (gmprt_is_forked(errand->object.rt)) {
    errand->status = GMPRT_FORKED;
    return;
  }
  errand->stage = GMPRT_ERRAND_QUEUED;
  gmprt_retain(errand);
  gmprt_object_share(&errand->object);
  gmprt_status status = gmprt_go(errand->object.rt, run_aside, errand);
  if (status != GMPRT_OK && take(errand))
    finish(errand, status);
}

gmprt_status gmprt_errand_wait_begin(gmprt_g *g, gmprt_errand *errand, gmprt_time deadline) {
  gmprt_object *object = &errand->object;
  gmprt_object_lock(object);
  gmprt_status status = GMPRT_OK;
  if (errand->stage != GMPRT_ERRAND_DONE)
    status = gmprt_wait_on(g, object, &errand->waiters, object->type->name, deadline);
  gmprt_object_unlock(object);
  return status;
}
