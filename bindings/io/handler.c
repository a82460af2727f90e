/* handler.c: the module gmp.net.handler, which is the bottom of each goroutine of net.serve.
 * It is C because every idle connection holds this frame. */
#include <string.h>

#include "io/io.h"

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

static int handler_is_listener(lua_State *L) {
  lua_pushboolean(L, gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), &gmprt_lua_listener_class));
  return 1;
}

static int handler_is_pool(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  lua_pushboolean(L, handle && strcmp(handle->class->name, "gmp.pool") == 0);
  return 1;
}

/* is_shortage(errno) */
static int handler_is_shortage(lua_State *L) {
  lua_pushboolean(L, gmprt_is_shortage(gmprt_system_status((int)luaL_checkinteger(L, 1))));
  return 1;
}

int gmprt_lua_open_net_handler(lua_State *L) {
  static const luaL_Reg functions[] = {{"run", handler_run},
                                       {"is_listener", handler_is_listener},
                                       {"is_pool", handler_is_pool},
                                       {"is_shortage", handler_is_shortage},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
