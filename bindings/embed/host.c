/* host.c: how C code outside gmp finds it, reports to it, blocks in it, and runs it from a loop. */
#include "core/world.h"
#include "embed/embed.h"
#include "net/bindings.h"
#include "transfer/transfer.h"

static void open_for(lua_State *L, const void *address) {
  gmprt_keep_loaded(address);
  gmprt_lua_heap_of(L)->up->push_module(L);
}

void gmprt_lua_offer_imports(lua_State *L) {
#define ADDRESS(name) name,
  static const gmprt_imports imports = {sizeof imports, open_for, GMPRT_IMPORTS(ADDRESS)};
  lua_pushlightuserdata(L, (void *)&imports);
  lua_setfield(L, LUA_REGISTRYINDEX, GMPRT_IMPORTS_KEY);
}

gmprt_runtime *gmprt_lua_runtime(lua_State *L) { return gmprt_lua_heap_of(L)->base.rt; }

void gmprt_lua_push_world_registry(lua_State *L) {
  const gmprt_g *g = gmprt_lua_heap_of(L)->base.current;
  if (g && g->in_world)
    gmprt_lua_world_push_shares(L, gmprt_world_of(g));
  else
    lua_pushvalue(L, LUA_REGISTRYINDEX);
}

void gmprt_lua_report(gmprt_runtime *rt, const char *message, const char *origin) {
  gmprt_lua_heap *main_heap = (gmprt_lua_heap *)gmprt_main_heap(rt);
  gmprt_lua_failure *failure =
      gmprt_lua_failure_of_text(main_heap->lua_rt, message, strlen(message), origin);
  if (failure)
    failure->severity = GMPRT_LUA_WARNING;
  gmprt_lua_failure_report(main_heap, failure, 0);
  gmprt_lua_failure_release(failure);
}

gmprt_lua_goroutine *gmprt_lua_running(lua_State *L) {
  return (gmprt_lua_goroutine *)gmprt_lua_heap_of(L)->base.current;
}

void gmprt_lua_cancel(lua_State *L, gmprt_lua_goroutine *goroutine) {
  gmprt_cancel(&gmprt_lua_heap_of(L)->base, (gmprt_g *)goroutine);
}

/* Through net.wait, where a handle owns what the wait needs: this stack may be dropped at close.
 * The module is a private copy, as the host may be keeping gmp.net from its scripts. */
gmprt_status gmprt_lua_wait_fd(lua_State *L, int fd, bool writable, gmprt_time timeout) {
  static const char wait_key = 0;
  luaL_checkstack(L, 5, NULL);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &wait_key) == LUA_TNIL) {
    lua_pushcfunction(L, gmprt_lua_open_net);
    lua_call(L, 0, 1);
    lua_getfield(L, -1, "wait");
    lua_copy(L, -1, -3);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &wait_key);
    lua_pop(L, 1);
  }
  lua_pushinteger(L, gmprt_fd_number(fd));
  lua_pushstring(L, writable ? "w" : "r");
  lua_pushnumber(L, (lua_Number)timeout / GMPRT_SECOND);
  lua_call(L, 3, 3);
  gmprt_status status = GMPRT_OK;
  if (!lua_toboolean(L, -3))
    status = lua_isinteger(L, -1) ? gmprt_system_status((int)lua_tointeger(L, -1)) : GMPRT_TIMEOUT;
  lua_pop(L, 3);
  return status;
}

gmprt_status gmprt_lua_block(lua_State *L, gmprt_status (*call)(void *argument), void *argument) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_blocker(L, heap);
  gmprt_status status = gmprt_heap_call(&heap->base, call, argument);
  if (status == GMPRT_CANCELED || status == GMPRT_INTERRUPTED || status == GMPRT_CANNOT_BLOCK ||
      status == GMPRT_NOMEM)
    gmprt_lua_raise(L, heap, status);
  return status;
}

/* For a host that has a loop of its own */

gmprt_lua_heap *gmprt_lua_check_main_heap(lua_State *L, const char *what) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  if (!heap->base.main)
    luaL_error(L, "%s is only for the main heap", what);
  return heap;
}

int gmprt_lua_pollfd(lua_State *L) {
  gmprt_fd fd = GMPRT_NO_FD;
  gmprt_status status = gmprt_heap_pollfd(&gmprt_lua_check_main_heap(L, "gmp.pollfd")->base, &fd);
  if (status == GMPRT_OK) {
    lua_pushinteger(L, fd);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, gmprt_strerror(status));
  lua_pushinteger(L, gmprt_errno(status));
  return 3;
}
