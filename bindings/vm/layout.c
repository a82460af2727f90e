/* layout.c: what layout.h does not inline, and its check against the running Lua, which a host may
 * have built its own way. Each step of that follows only pointers that the steps before it have
 * confirmed. */
#include "vm/layout.h"

#include <lauxlib.h>

/* Stands in for the message handler once. The place of the real one lies above its own. */
static int pass_error(lua_State *L) {
  gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  thread->handler = (ptrdiff_t)gmprt_lua_handler_cell(thread)[1].as.integer;
  return 1;
}

int gmprt_lua_raise_unhandled(lua_State *L) {
  gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  if (thread->handler && lua_checkstack(L, 3)) {
    lua_pushcfunction(L, pass_error);
    lua_pushinteger(L, thread->handler);
    thread->handler = (const char *)(thread->top - 2) - (const char *)thread->base.function;
    lua_pushvalue(L, -3);
  }
  return lua_error(L);
}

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

static bool pairs_match(lua_State *L) {
  lua_createtable(L, 0, 1);
  lua_pushboolean(L, true);
  lua_rawsetp(L, -2, L);
  const gmprt_lua_table *table = lua_topointer(L, -1);
  return table->log_node_count == 0 && table->nodes->value_tag == GMPRT_LUA_TRUE &&
         table->nodes->key == L;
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
  return thread->hook_mask == LUA_MASKLINE && thread->frame == &thread->base &&
         thread->hook == no_hook && thread->allows_hooks == 1;
}

/* Runs with itself as the message handler, which lies just under it. */
static int find_handler(lua_State *L) {
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  const gmprt_lua_cell *handler = thread->frame->function - 1;
  lua_pushboolean(L,
                  thread->handler == (const char *)handler - (const char *)thread->base.function);
  return 1;
}

static bool handler_matches(lua_State *L) {
  lua_pushcfunction(L, find_handler);
  lua_pushvalue(L, -1);
  if (lua_pcall(L, 0, 1, -2) != LUA_OK)
    lua_error(L);
  return lua_toboolean(L, -1);
}

static int check(lua_State *L) {
  if (!stack_matches(L) || !objects_match(L) || !pairs_match(L) || !global_matches(L) ||
      !thread_matches(L) || !handler_matches(L))
    return luaL_error(L, "gmp needs a stock Lua 5.4, and this one lays out its data differently");
  return 0;
}

void gmprt_lua_check_layout(lua_State *L) {
  lua_pushlightuserdata(L, L);
  lua_pushcclosure(L, check, 1);
  lua_call(L, 0, 0);
}
