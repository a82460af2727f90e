/* job.c: a host's blocking call, run as an errand while its goroutine is parked. */
#include "embed/embed.h"
#include "errand/errand.h"
#include "poll/descriptor.h"

typedef struct job {
  gmprt_errand errand;
  const gmprt_lua_job_type *type;
  max_align_t data[];
} job;

static gmprt_status run(gmprt_errand *errand) {
  job *self = (job *)errand;
  self->type->run(self->data);
  return GMPRT_OK;
}

static void clean(gmprt_errand *errand) {
  job *self = (job *)errand;
  if (self->type->clean)
    self->type->clean(self->data);
}

static const gmprt_errand_type errand_type = {GMPRT_ERRAND_BASE("host"), run, clean};
static const gmprt_lua_class job_class = {.name = "gmp.job", .stays = true};

void *gmprt_lua_new_job(lua_State *L, const gmprt_lua_job_type *type) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &job_class);
  job *self = gmprt_errand_new(heap->base.rt, &errand_type, sizeof *self + type->size);
  if (!self) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    return NULL;
  }
  self->type = type;
  gmprt_lua_handle_set(handle, &self->errand.object);
  return self->data;
}

/* Does not wait for the collector: a job that nobody holds is skipped, and its data freed. */
static void let_go(gmprt_lua_handle *handle) {
  gmprt_release(handle->object);
  gmprt_lua_handle_set(handle, NULL);
}

/* The job is on top of the stack. */
static int ended(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, -1, &job_class);
  job *self = (job *)handle->object;
  gmprt_status status = gmprt_errand_result(&self->errand, waited);
  if (status != GMPRT_OK) {
    let_go(handle);
    return gmprt_lua_give_up(L, heap, status);
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = self->type->push(L, self->data);
  let_go(handle);
  return count;
}

int gmprt_lua_run_job(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, index, &job_class);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_errand *errand = (gmprt_errand *)handle->object;
  if (!errand || errand->object.shared)
    return luaL_error(L, "a job can be run only once");
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_time deadline = gmprt_io_deadline(timeout);
  gmprt_errand_start(errand);
  return gmprt_lua_await(L, heap, gmprt_errand_wait_begin(g, errand, deadline), ended);
}
