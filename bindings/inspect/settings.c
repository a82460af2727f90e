/* settings.c: acting on GMPDEBUG, which lua/gmp/settings.lua parses. */
#include "inspect/inspector.h"

/* Calls `start` with the setting `key`, if the table on top of the stack has it. */
static void apply(lua_State *L, const char *key, lua_CFunction start) {
  int top = lua_gettop(L);
  lua_pushcfunction(L, start);
  if (lua_getfield(L, top, key) != LUA_TNIL) {
    bool raised = lua_pcall(L, 1, 2, 0) != LUA_OK;
    if (raised || lua_isstring(L, -1))
      luaL_error(L, "GMPDEBUG: %s: %s", key, lua_tostring(L, -1));
  }
  lua_settop(L, top);
}

static int start_schedtrace(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  atomic_store(&heap->lua_rt->inspector->schedtrace, gmprt_lua_check_duration(L, 1));
  gmprt_lua_check_watcher(L, heap);
  return 0;
}

void gmprt_lua_apply_gmpdebug(lua_State *L) {
  const char *text = getenv("GMPDEBUG");
  if (!text || !*text)
    return;
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (!heap->base.main || heap->lua_rt->inspector->has_read_gmpdebug)
    return;
  heap->lua_rt->inspector->has_read_gmpdebug = true;
  gmprt_lua_require(L, "gmp.settings");
  lua_pushstring(L, text);
  lua_pushinteger(L, gmprt_process_id());
  lua_call(L, 2, 1);
  apply(L, "dump", gmprt_lua_dump_on);
  apply(L, "trace", gmprt_lua_trace);
  apply(L, "profile", gmprt_lua_profile);
  apply(L, "schedtrace", start_schedtrace);
  lua_pop(L, 1);
}
