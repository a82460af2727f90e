/* serve.c: the module gmp.net.handler, which holds the parts of net.serve that each connection pays
 * for: the frame at the bottom of its goroutine, and the count of such goroutines. A group would do
 * for the second, at the price of a task and its handle for every idle connection. */
#include "net/bindings.h"
#include "task/tasks.h"

/* Running a handler */

/* The stack: these, then the user's call. */
enum { CONN = 1, MESSAGE_HANDLER };

static int handled(lua_State *L, int result, lua_KContext unused) {
  (void)unused;
  gmprt_lua_handle *handle = gmprt_lua_check(L, CONN, &gmprt_lua_conn_class);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_descriptor_close(&heap->base, (gmprt_descriptor *)handle->object);
  if (result == LUA_OK || result == LUA_YIELD || gmprt_lua_stop_unwinding(L, heap) ||
      gmprt_lua_is_canceled(L, -1))
    return 0;
  gmprt_lua_failure *failure = gmprt_lua_failure_new(L, heap, lua_gettop(L));
  gmprt_lua_failure_report(heap, failure, 0);
  gmprt_lua_failure_release(failure);
  return 0;
}

/* run(handler, conn, ...) calls handler(conn, ...), closes `conn`, and reports any error. */
static int handler_run(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 2, &gmprt_lua_conn_class)->heap;
  int count = lua_gettop(L) - 1;
  gmprt_lua_adopt(L, heap, 1, count);
  lua_pushvalue(L, 2);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_rotate(L, 1, 2);
  return handled(L, lua_pcallk(L, count, 0, MESSAGE_HANDLER, 0, handled), 0);
}

/* A shift is the handlers that one call of serve runs in its own heap. It is never shared, and each
 * of those goroutines holds a reference. */

typedef struct shift {
  gmprt_object object;
  gmprt_lua_owner owner;
  gmprt_waitq waiters;
  gmprt_lua_site site;
  lua_Integer size, awaited_size;
} shift;

static void shift_destroy(gmprt_object *object) { free(object); }

static const gmprt_object_type shift_type = {.name = "handlers", .destroy = shift_destroy};
static const gmprt_lua_class shift_class;

static void handler_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  shift *self = gmprt_container_of(owner, shift, owner);
  if (why == GMPRT_NOMEM)
    gmprt_lua_failure_report(heap, NULL, 0);
  if (--self->size <= self->awaited_size && why != GMPRT_CLOSED) {
    gmprt_waiter *waiter = gmprt_waitq_claim(&self->object, &self->waiters, GMPRT_OK);
    if (waiter)
      gmprt_wake(&heap->base, waiter->g);
  }
  gmprt_release(self);
}

/* shift:start(handler, conn, ...) */
static int shift_start(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &shift_class);
  shift *self = (shift *)handle->object;
  lua_pushcfunction(L, handler_run);
  lua_insert(L, 2);
  gmprt_lua_go(L, handle->heap, lua_gettop(L) - 2, self->site)->owner = &self->owner;
  gmprt_retain(self);
  self->size++;
  return 0;
}

static int shrunk(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  return status == GMPRT_OK ? 0 : gmprt_lua_raise(L, heap, status);
}

/* shift:wait(size) blocks until at most so many are left. */
static int shift_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &shift_class);
  shift *self = (shift *)handle->object;
  self->awaited_size = luaL_checkinteger(L, 2);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  if (self->size <= self->awaited_size)
    return 0;
  gmprt_status begun = gmprt_wait_on(g, &self->object, &self->waiters, "net.serve", GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, shrunk);
}

static int shift_cancel(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &shift_class);
  shift *self = (shift *)handle->object;
  if (self->size == 0)
    return 0;
  gmprt_list_each(link, &handle->heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (g->owner == &self->owner)
      gmprt_cancel(&handle->heap->base, &g->base);
  }
  return 0;
}

static const luaL_Reg shift_methods[] = {
    {"start", shift_start}, {"wait", shift_wait}, {"cancel", shift_cancel}, {NULL, NULL}};
static const gmprt_lua_class shift_class = {
    .name = "gmp.shift", .methods = shift_methods, .stays = true};

static int new_shift(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &shift_class);
  shift *self = calloc(1, sizeof *self);
  if (!self)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_object_init(&self->object, &shift_type, heap->base.rt);
  gmprt_list_init(&self->waiters);
  self->owner.ended = handler_ended;
  gmprt_lua_handle_set(handle, &self->object);
  self->site = gmprt_lua_here(L, heap);
  return 1;
}

/* Questions that Lua cannot answer */

static int push_is(lua_State *L, const gmprt_lua_class *class) {
  lua_pushboolean(L, gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), class));
  return 1;
}

static int is_listener(lua_State *L) { return push_is(L, &gmprt_lua_listener_class); }
static int is_pool(lua_State *L) { return push_is(L, &gmprt_lua_pool_class); }

/* is_shortage(errno) */
static int is_shortage(lua_State *L) {
  lua_pushboolean(L, gmprt_is_shortage(gmprt_system_status((int)luaL_checkinteger(L, 1))));
  return 1;
}

/* has_ended(task) does not make a channel, as task:done() would. */
static int has_ended(lua_State *L) {
  gmprt_task *task = (gmprt_task *)gmprt_lua_check(L, 1, &gmprt_lua_task_class)->object;
  gmprt_object_lock(&task->queue.object);
  lua_pushboolean(L, task->state == GMPRT_TASK_ENDED);
  gmprt_object_unlock(&task->queue.object);
  return 1;
}

int gmprt_lua_open_net_handler(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"run", handler_run}, {"shift", new_shift},         {"is_listener", is_listener},
      {"is_pool", is_pool}, {"is_shortage", is_shortage}, {"has_ended", has_ended},
      {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
