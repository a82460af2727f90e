/* listener.c: the methods of a listener. */
#include "net/bindings.h"

/* Index 2 is the handle that will hold the connection. */
static int accepting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_acceptance acceptance = {.io = gmprt_accept_io(gmprt_lua_object_at(L, 1))};
  gmprt_status status = gmprt_lua_io_run(L, heap, &acceptance.io, woken, accepting);
  gmprt_io_end(&acceptance.io);
  if (status == GMPRT_OK) {
    gmprt_lua_handle_set(lua_touserdata(L, 2), acceptance.conn);
    return 1;
  }
  if (gmprt_is_shortage(status))
    lua_gc(L, LUA_GCCOLLECT); /* Closes the connections that nobody holds. */
  return gmprt_lua_io_fail(L, heap, status, NULL);
}

static int listener_accept(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_listener_class);
  gmprt_time timeout = gmprt_lua_io_timeout(L, 2, handle, GMPRT_READ);
  lua_settop(L, 1);
  gmprt_lua_handle_new(L, handle->heap, &gmprt_lua_conn_class);
  return gmprt_lua_io_start(L, handle->heap, timeout, accepting);
}

static const luaL_Reg methods[] = {{"accept", listener_accept}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_listener_class = {
    .name = "gmp.listener", .methods = methods, .parent = &gmprt_lua_descriptor_class};
