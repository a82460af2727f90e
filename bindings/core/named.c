/* named.c: the set of the values that gmp.shared has returned in this heap. It is kept here so that
 * the layers below shared/ can ask about it. */
#include "core/core.h"

static const char named_key = 0;

void gmprt_lua_set_named(lua_State *L, int index) {
  index = lua_absindex(L, index);
  luaL_checkstack(L, 4, NULL);
  gmprt_lua_push_table(L, &named_key, "k");
  lua_pushvalue(L, index);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

bool gmprt_lua_is_named(lua_State *L, int index) {
  int top = lua_gettop(L);
  index = lua_absindex(L, index);
  luaL_checkstack(L, 2, NULL);
  bool is_named = lua_rawgetp(L, LUA_REGISTRYINDEX, &named_key) == LUA_TTABLE;
  if (is_named) {
    lua_pushvalue(L, index);
    is_named = lua_rawget(L, -2) != LUA_TNIL;
  }
  lua_settop(L, top);
  return is_named;
}
