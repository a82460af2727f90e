/* host_work.c: parks a goroutine until the host has done some work for it: a job, which gmp runs on
 * the blocking pool, or a ticket, whose result the host supplies when it likes. */
#include "blocking/blocking.h"
#include "embed/embed.h"
#include "netpoll/descriptor.h"
#include "transfer/transfer.h"

/* Gives Lua nil and "timeout" for that status, and raises any other. */
static int fail_wait(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_TIMEOUT)
    return gmprt_lua_raise(L, heap, status);
  lua_pushnil(L);
  lua_pushstring(L, gmprt_strerror(status));
  return 2;
}

/* Jobs */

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
  gmprt_lua_handle_fill(L, handle, self);
  self->type = type;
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
    return fail_wait(L, heap, status);
  }
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = self->type->push(L, self->data);
  release_call(handle);
  return count;
}

/* Pushes the handle, which has been checked, and begins the wait. */
static gmprt_status begin_job(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_handle *handle = lua_touserdata(L, index);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_blocking_call *call = (gmprt_blocking_call *)handle->object;
  if (!call || call->object.shared)
    return (gmprt_status)luaL_error(L, "a job can be run only once");
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_time deadline = gmprt_io_deadline(timeout);
  gmprt_blocking_call_start(call);
  return gmprt_blocking_call_wait_begin(g, call, deadline);
}

int gmprt_lua_run_job(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, index, &host_call_class)->heap;
  return gmprt_lua_await(L, heap, begin_job(L, index, timeout), ended);
}

int gmprt_lua_run_job_here(lua_State *L, int index, gmprt_time timeout, gmprt_status *outcome) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, index, &host_call_class)->heap;
  *outcome = gmprt_lua_await_here(L, heap, begin_job(L, index, timeout));
  return ended(L, heap, *outcome);
}

/* Tickets. Each is a held channel with room for one value. A waiter that gives up closes it and
 * then looks in it once more. So a result either reaches Lua, or its supplier is told that it did
 * not. */

static const gmprt_lua_class ticket_class = {.name = "gmp.ticket", .stays = true};

gmprt_lua_ticket *gmprt_lua_new_ticket(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_blocker(L, heap); /* A canceled goroutine should start no work. */
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &ticket_class);
  gmprt_chan *ch = gmprt_chan_new(heap->base.rt, 1);
  gmprt_lua_handle_fill(L, handle, ch);
  return (gmprt_lua_ticket *)gmprt_lua_hold_chan(ch);
}

/* Pushes the handle, which has been checked, and begins the wait. A result that is there already
 * is left where a waker would put it. */
static gmprt_status begin_ticket(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_handle *handle = lua_touserdata(L, index);
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = handle->heap->base.current;
  gmprt_value value = {0};
  gmprt_status status =
      gmprt_chan_recv_begin(g, (gmprt_chan *)handle->object, &value, gmprt_io_deadline(timeout));
  if (status == GMPRT_PENDING)
    g->reason = "host";
  else
    g->waiter.value = value;
  return status;
}

/* The ticket is on top of the stack. `*status` becomes OK if the result came at the last moment. */
static int finish(lua_State *L, gmprt_lua_heap *heap, gmprt_status *status) {
  gmprt_value value = heap->base.current->waiter.value;
  gmprt_chan *ch = (gmprt_chan *)gmprt_lua_check(L, -1, &ticket_class)->object;
  if (*status == GMPRT_CLOSED) /* The result did not fit in memory. */
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if (*status != GMPRT_OK) {
    gmprt_chan_close_from(&heap->base, ch);
    if (gmprt_chan_recv(ch, &value, GMPRT_NOWAIT) != GMPRT_OK)
      return fail_wait(L, heap, *status);
    *status = GMPRT_OK;
  }
  if (value.kind == GMPRT_BOX)
    return gmprt_lua_consume(L, heap, value.as.box);
  gmprt_lua_chan_push(L, heap, 0, value);
  return 1;
}

static int woken(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  return finish(L, heap, &status);
}

int gmprt_lua_wait_ticket(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, index, &ticket_class)->heap;
  return gmprt_lua_await(L, heap, begin_ticket(L, index, timeout), woken);
}

int gmprt_lua_wait_ticket_here(lua_State *L, int index, gmprt_time timeout, gmprt_status *outcome) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, index, &ticket_class)->heap;
  *outcome = gmprt_lua_await_here(L, heap, begin_ticket(L, index, timeout));
  return finish(L, heap, outcome);
}

bool gmprt_lua_complete(gmprt_lua_ticket *ticket, gmprt_value value) {
  gmprt_chan *ch = (gmprt_chan *)ticket;
  bool is_taken = gmprt_chan_send(ch, value, GMPRT_NOWAIT) == GMPRT_OK;
  if (!is_taken) {
    gmprt_value_drop(value);
    gmprt_chan_close(ch);
  }
  gmprt_lua_drop_chan(ch);
  return is_taken;
}

bool gmprt_lua_fail(gmprt_lua_ticket *ticket, const char *reason) {
  gmprt_value results;
  if (gmprt_lua_make_nil_and_reason(reason, &results) == GMPRT_OK)
    return gmprt_lua_complete(ticket, results);
  bool is_awaited = gmprt_chan_close((gmprt_chan *)ticket) == GMPRT_OK;
  gmprt_lua_drop_chan((gmprt_chan *)ticket);
  return is_awaited;
}

bool gmprt_lua_is_awaited(gmprt_lua_ticket *ticket) {
  gmprt_chan *ch = (gmprt_chan *)ticket;
  gmprt_object_lock(&ch->object);
  bool is_open = !ch->closed;
  gmprt_object_unlock(&ch->object);
  return is_open;
}
