/* job.c: a host's blocking call, run as a blocking call while its goroutine is parked. */
#include "blocking/blocking.h"
#include "embed/embed.h"
#include "netpoll/descriptor.h"

typedef struct job {
  gmprt_blocking_call blocking_call;
  const gmprt_lua_job_type *type;
  max_align_t data[];
} job;

static gmprt_status run(gmprt_blocking_call *blocking_call) {
  job *self = (job *)blocking_call;
  self->type->run(self->data);
  return GMPRT_OK;
}

static void clean(gmprt_blocking_call *blocking_call) {
  job *self = (job *)blocking_call;
  if (self->type->clean)
    self->type->clean(self->data);
}

static const gmprt_blocking_call_type blocking_call_type = {GMPRT_BLOCKING_CALL_BASE("host"), run,
                                                            clean};
static const gmprt_lua_class job_class = {.name = "gmp.job", .stays = true};

void *gmprt_lua_new_job(lua_State *L, const gmprt_lua_job_type *type) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &job_class);
  job *self =
      gmprt_blocking_call_new(heap->base.rt, &blocking_call_type, sizeof *self + type->size);
  if (!self) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    return NULL;
  }
  self->type = type;
  gmprt_lua_handle_set(handle, &self->blocking_call.object);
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
  gmprt_status status = gmprt_blocking_call_result(&self->blocking_call, waited);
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
  gmprt_blocking_call *blocking_call = (gmprt_blocking_call *)handle->object;
  if (!blocking_call || blocking_call->object.shared)
    return luaL_error(L, "a job can be run only once");
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_time deadline = gmprt_io_deadline(timeout);
  gmprt_blocking_call_start(blocking_call);
  return gmprt_lua_await(L, heap, gmprt_blocking_call_wait_begin(g, blocking_call, deadline),
                         ended);
}
