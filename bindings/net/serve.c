/* serve.c: net.serve, but for its accept loop, and the module gmp.net.handler that the loop uses.
 *
 * The handlers of one call are a group: goroutines of the caller's heap, or tasks of a pool.
 *
 * Invariant: each connection is closed when its handler ends, or is canceled before it begins.
 */
#include "net/bindings.h"
#include "task/tasks.h"
#include "transfer/transfer.h"

/* The stack of a running handler: these, then the user's call. */
enum { CONN = 1, MESSAGE_HANDLER };

static int handled(lua_State *L, int result, lua_KContext unused) {
  (void)unused;
  gmprt_lua_handle *handle = gmprt_lua_check(L, CONN, &gmprt_lua_conn_class);
  gmprt_lua_heap *heap = handle->heap;
  gmprt_descriptor_close(&heap->base, (gmprt_descriptor *)handle->object);
  if (result == LUA_OK || result == LUA_YIELD || gmprt_lua_stop_unwinding(L, heap) ||
      gmprt_lua_is_canceled(L, -1))
    return 0;
  gmprt_lua_report_error(L, heap);
  return 0;
}

/* run(handler, conn, ...) calls handler(conn, ...), closes `conn`, and reports any error. It is in
 * the module so that it crosses to a pool by name. */
static int handler_run(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 2, &gmprt_lua_conn_class)->heap;
  int count = lua_gettop(L) - 1;
  gmprt_lua_adopt(L, heap, 1, count);
  lua_pushvalue(L, 2);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_rotate(L, 1, 2);
  return handled(L, lua_pcallk(L, count, 0, MESSAGE_HANDLER, 0, handled), 0);
}

/* The group of handlers is the first argument of its methods. */
enum { GROUP = 1 };

static const gmprt_lua_class handlers_class;

/* handlers:go(handler, conn, ...) */
static int handlers_go(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, GROUP, &handlers_class);
  gmprt_task_set *group = (gmprt_task_set *)handle->object;
  lua_pushcfunction(L, handler_run);
  lua_insert(L, 2);
  gmprt_lua_g *g = gmprt_lua_go(L, handle->heap, lua_gettop(L) - 2, group->group.site);
  gmprt_task_set_add_goroutine(group, g);
  return 0;
}

/* handlers:submit(pool, handler, conn, ...) */
static int handlers_submit(lua_State *L) {
  gmprt_task_set *group = (gmprt_task_set *)gmprt_lua_check(L, GROUP, &handlers_class)->object;
  const gmprt_lua_handle *pool = gmprt_lua_check(L, 2, &gmprt_lua_pool_class);
  gmprt_object *conn = gmprt_lua_check(L, 4, &gmprt_lua_conn_class)->object;
  lua_pushvalue(L, 4); /* Keeps `conn` alive once the call has been copied. */
  lua_pushcfunction(L, handler_run);
  lua_rotate(L, 3, 2);
  gmprt_task *task = gmprt_task_new_remote(L, pool->heap, 4, GMPRT_LUA_FOR_FIXED_TASK);
  gmprt_retain(conn);
  task->conn = conn;
  gmprt_pool_submit(L, pool->heap, gmprt_task_set_at(L, 2), group, task);
  return 0;
}

/* A handler in another heap may be stuck in a foreign call, but its connection can be closed. */
static int stopped(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  gmprt_task_set_shut_conns(gmprt_task_set_at(L, GROUP));
  return 0;
}

/* Cancels the handlers that remain, and waits for them. */
static int handlers_close(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, GROUP, &handlers_class)->heap;
  const gmprt_lua_owner *owner = &gmprt_task_set_at(L, GROUP)->group.goroutine_owner;
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (g->owner == owner)
      gmprt_cancel(&heap->base, &g->base);
  }
  lua_pushcfunction(L, gmprt_lua_task_set_stop);
  lua_pushvalue(L, GROUP);
  lua_callk(L, 1, 0, 0, stopped);
  return stopped(L, LUA_OK, 0);
}

static const luaL_Reg methods[] = {
    {"go", handlers_go}, {"submit", handlers_submit}, {"__close", handlers_close}, {NULL, NULL}};
static const gmprt_lua_class handlers_class = {
    .name = "gmp.handlers", .methods = methods, .parent = &gmprt_lua_group_class, .stays = true};

/* A listener's channel. All its connections have the same one, so none may close it. */

static int refuse_change(lua_State *L) {
  return luaL_error(L, "this channel closes with its listener, and is only for receiving");
}

static int leave_open(lua_State *L) {
  (void)L;
  return 0;
}

static const luaL_Reg draining_methods[] = {{"send", refuse_change},
                                            {"trysend", refuse_change},
                                            {"close", refuse_change},
                                            {"__close", leave_open},
                                            {NULL, NULL}};
static const gmprt_lua_class draining_class = {
    .name = "gmp.chan", .methods = draining_methods, .parent = &gmprt_lua_chan_class};

/* One that no listener has accepted gets a channel that never closes. */
int gmprt_lua_conn_draining(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &gmprt_lua_conn_class)->heap;
  gmprt_chan *draining = ((gmprt_conn *)gmprt_lua_object_at(L, 1))->draining;
  if (draining) {
    gmprt_lua_handle_push(L, heap, &draining_class, &draining->object);
    return 1;
  }
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &draining_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_chan_new_local(heap->base.rt, 0));
}

/* The listener is at index 1. */
int gmprt_lua_listener_draining(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &gmprt_lua_listener_class)->heap;
  gmprt_chan *draining = gmprt_listener_draining(gmprt_lua_object_at(L, 1));
  gmprt_lua_handle_push(L, heap, &draining_class, &draining->object);
  return 1;
}

/* The stack of net.serve. */
enum { LISTENER = 1, HANDLER, OPTIONS, ARGS, POOL, DRAIN };

static int served(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

/* Checks the arguments, and calls gmp.net.server with (listener, handler, args, pool, drain, group,
 * the listener's channel). */
int gmprt_lua_net_serve(lua_State *L) {
  static const char *const names[] = {"args", "drain", "limit", "pool", NULL};
  gmprt_lua_heap *heap = gmprt_lua_check(L, LISTENER, &gmprt_lua_listener_class)->heap;
  gmprt_lua_check_callable(L, HANDLER);
  lua_settop(L, OPTIONS);
  if (gmprt_lua_check_options(L, OPTIONS, names)) {
    lua_getfield(L, OPTIONS, "args");
    lua_getfield(L, OPTIONS, "pool");
    if (lua_getfield(L, OPTIONS, "drain") != LUA_TNIL)
      gmprt_lua_option_duration(L, DRAIN, OPTIONS, "drain");
  }
  lua_settop(L, DRAIN);
  bool has_pool = gmprt_lua_handle_is(gmprt_lua_handle_test(L, POOL), &gmprt_lua_pool_class);
  int64_t limit = gmprt_lua_option_count(L, OPTIONS, "limit", INT64_MAX, 0);
  gmprt_lua_accept_frozen(L, ARGS);
  luaL_argcheck(L, lua_istable(L, ARGS) || !lua_toboolean(L, ARGS), OPTIONS,
                "option 'args' must be a list");
  luaL_argcheck(L, has_pool || !lua_toboolean(L, POOL), OPTIONS,
                "option 'pool' must be a gmp.pool");
  luaL_argcheck(L, !has_pool || !limit, OPTIONS, "with a pool, give the limit to gmp.pool");

  gmprt_lua_site site = gmprt_lua_here(L, heap);
  gmprt_task_set *group = gmprt_lua_push_group(L, heap, &handlers_class, limit ? limit : INT64_MAX);
  group->group.is_server = true;
  group->group.site = site;
  gmprt_lua_listener_draining(L);
  lua_remove(L, OPTIONS);
  gmprt_lua_require(L, "gmp.net.server");
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, served);
  return served(L, LUA_OK, 0);
}

/* has_room(pool or handlers): whether its :ready() would return at once. */
static int has_room(lua_State *L) {
  bool is_pool = gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), &gmprt_lua_pool_class);
  gmprt_lua_check(L, 1, is_pool ? &gmprt_lua_pool_class : &handlers_class);
  lua_pushboolean(L, gmprt_task_set_has_room(gmprt_task_set_at(L, 1)));
  return 1;
}

/* check_crossing(value, name): raises what sending the value to a pool would, under that name. */
static int check_crossing(lua_State *L) {
  const char *name = luaL_checkstring(L, 2);
  gmprt_box *trial = gmprt_lua_encode_named(L, gmprt_lua_heap_of(L), 1, name, GMPRT_LUA_FOR_SERVER);
  trial->destroy(trial);
  return 0;
}

/* is_shortage(errno) */
static int is_shortage(lua_State *L) {
  lua_pushboolean(L, gmprt_is_shortage(gmprt_system_status((int)luaL_checkinteger(L, 1))));
  return 1;
}

int gmprt_lua_open_net_handler(lua_State *L) {
  static const luaL_Reg functions[] = {{"run", handler_run},
                                       {"has_room", has_room},
                                       {"check_crossing", check_crossing},
                                       {"is_shortage", is_shortage},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
