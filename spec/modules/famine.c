/* famine.c: makes the calling heap's allocator fail. */
#include <lauxlib.h>

typedef struct ration {
  lua_Alloc allocate;
  void *context;
  lua_Integer left;
} ration;

static void *allocate(void *context, void *block, size_t old_size, size_t size) {
  ration *limit = context;
  if (size > (block ? old_size : 0) && limit->left-- <= 0)
    return NULL;
  return limit->allocate(limit->context, block, old_size, size);
}

/* famine.after(n, fn, ...): as pcall, but every allocation after the first n fails. */
static int after(lua_State *L) {
  /* In Lua 5.5 a long string keeps the allocator that made it, so this outlasts the call. Only one
   * heap of a process may use it. */
  static ration limit;
  limit.left = luaL_checkinteger(L, 1);
  limit.allocate = lua_getallocf(L, &limit.context);
  lua_setallocf(L, allocate, &limit);
  int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
  lua_setallocf(L, limit.allocate, limit.context);
  lua_pushboolean(L, status == LUA_OK);
  lua_replace(L, 1);
  return lua_gettop(L);
}

int luaopen_famine(lua_State *L) {
  luaL_newlib(L, ((const luaL_Reg[]){{"after", after}, {NULL, NULL}}));
  return 1;
}
