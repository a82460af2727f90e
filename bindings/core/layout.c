/* layout.c: checking layout.h against the running Lua, which a host may have built its own way.
 * Each step follows only pointers that the steps before it have confirmed. */
#include "core/layout.h"

#include <lauxlib.h>

static bool stack_matches(lua_State *L) {
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  lua_Debug frame;
  if (!lua_getstack(L, 0, &frame) || thread->frame != gmprt_lua_frame_of(&frame))
    return false;
  const gmprt_lua_cell *top = thread->top;
  lua_pushinteger(L, 7);
  lua_pushnumber(L, 0.5);
  lua_pushboolean(L, true);
  return thread->top == top + 3 && gmprt_lua_top(L) == lua_gettop(L) &&
         top[0].tag == GMPRT_LUA_INTEGER && top[0].as.integer == 7 &&
         top[1].tag == GMPRT_LUA_FLOAT && top[1].as.number == 0.5 && top[2].tag == GMPRT_LUA_TRUE;
}

static bool objects_match(lua_State *L) {
  void *bytes = lua_newuserdatauv(L, 3, 2);
  if (gmprt_lua_cell_bytes(gmprt_lua_cell_at(L, -1), 3, 2) != bytes)
    return false;
  lua_createtable(L, 3, 0);
  lua_pushinteger(L, 7);
  lua_rawseti(L, -2, 3);
  const gmprt_lua_table *table = lua_topointer(L, -1);
  return gmprt_lua_array_size(table) == 3 && !table->last_free && table->array[2].as.integer == 7 &&
         gmprt_lua_cell_at(L, lua_upvalueindex(1))->as.pointer == L;
}

static bool global_matches(lua_State *L) {
  const gmprt_lua_global *global = gmprt_lua_thread_of(L)->global;
  return global->registry.as.pointer == lua_topointer(L, LUA_REGISTRYINDEX) &&
         (global->collector_stops == 0) == (lua_gc(L, LUA_GCISRUNNING) == 1);
}

static void no_hook(lua_State *L, lua_Debug *frame) { (void)L, (void)frame; }

static bool thread_matches(lua_State *L) {
  lua_State *fresh = lua_newthread(L);
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(fresh);
  lua_sethook(fresh, no_hook, LUA_MASKLINE, 0);
  return thread->frame == &thread->base && thread->hook == no_hook;
}

static int check(lua_State *L) {
  if (!stack_matches(L) || !objects_match(L) || !global_matches(L) || !thread_matches(L))
    return luaL_error(L, "gmp needs a stock Lua 5.4, and this one lays out its data differently");
  return 0;
}

void gmprt_lua_check_layout(lua_State *L) {
  lua_pushlightuserdata(L, L);
  lua_pushcclosure(L, check, 1);
  lua_call(L, 0, 0);
}
