/* job.c: runs a host's gmprt_lua_job_type on the blocking pool, while its goroutine is parked. */
#include "blocking/blocking.h"
#include "embed/embed.h"
#include "netpoll/descriptor.h"

typedef struct host_call {
  gmprt_blocking_call call;
  const gmprt_lua_job_type *type;
  max_align_t data[];
} host_call;

static gmprt_status run(gmprt_blocking_call *call) {
  host_call *self = (host_call *)call;
  self->type->run(self->data);
  return GMPRT_OK;
}

static void clean(gmprt_blocking_call *call) {
  host_call *self = (host_call *)call;
  if (self->type->clean)
    self->type->clean(self->data);
}

static const gmprt_blocking_call_type blocking_call_type = {GMPRT_BLOCKING_CALL_BASE("host"), run,
                                                            clean};
static const gmprt_lua_class host_call_class = {.name = "gmp.job", .stays = true};

void *gmprt_lua_new_job(lua_State *L, const gmprt_lua_job_type *type) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &host_call_class);
  host_call *self =
      gmprt_blocking_call_new(heap->base.rt, &blocking_call_type, sizeof *self + type->size);
  if (!self) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    return NULL;
  }
  self->type = type;
  gmprt_lua_handle_set(handle, &self->call.object);
  return self->data;
}

/* Does not wait for the collector: a call that nobody refers to is skipped, and its data freed. */
static void release_call(gmprt_lua_handle *handle) {
  gmprt_release(handle->object);
  gmprt_lua_handle_set(handle, NULL);
}

/* The handle is on top of the stack. */
static int ended(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, -1, &host_call_class);
  host_call *self = (host_call *)handle->object;
  gmprt_status status = gmprt_blocking_call_result(&self->call, waited);
  if (status != GMPRT_OK) {
    release_call(handle);
    return gmprt_lua_fail_wait(L, heap, status);
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = self->type->push(L, self->data);
  release_call(handle);
  return count;
}

int gmprt_lua_run_job(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, index, &host_call_class);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_blocking_call *call = (gmprt_blocking_call *)handle->object;
  if (!call || call->object.shared)
    return luaL_error(L, "a job can be run only once");
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_time deadline = gmprt_io_deadline(timeout);
  gmprt_blocking_call_start(call);
  return gmprt_lua_await(L, heap, gmprt_blocking_call_wait_begin(g, call, deadline), ended);
}
