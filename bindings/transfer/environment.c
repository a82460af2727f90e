/* environment.c: reading a function's globals as the function itself would. */
#include <lualib.h>

#include "transfer/state.h"

static int index_table(lua_State *L) {
  lua_gettable(L, 1);
  return 1;
}

int gmprt_lua_push_global(lua_State *L, int index, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  int type = lua_rawget(L, index);
  if (type != LUA_TNIL || !lua_getmetatable(L, index))
    return type;
  lua_pop(L, 2);
  lua_pushcfunction(L, index_table);
  lua_pushvalue(L, index);
  lua_pushlstring(L, name, length);
  int status = lua_pcall(L, 2, 1, 0);
  if (status == LUA_OK)
    return lua_type(L, -1);
  if (status != LUA_ERRRUN || lua_type(L, -1) != LUA_TSTRING)
    gmprt_lua_throw(L);
  /* A strict environment complains of a name that is not defined. */
  lua_pop(L, 1);
  lua_pushnil(L);
  return LUA_TNIL;
}

bool gmprt_lua_shows_globals(lua_State *L, int index) {
  int top = lua_gettop(L);
  gmprt_lua_push_globals(L);
  bool shows = lua_rawequal(L, index, -1) ||
               (gmprt_lua_push_global(L, index, LUA_GNAME, strlen(LUA_GNAME)) == LUA_TTABLE &&
                lua_rawequal(L, -1, -2));
  lua_settop(L, top);
  return shows;
}

bool gmprt_lua_is_environment(lua_State *L, const gmprt_lua_use *variable, int index) {
  if (!lua_istable(L, index))
    return false;
  /* Stripped code has no names, so there only the value can tell. */
  return variable->name ? gmprt_lua_use_is(variable, "_ENV") : gmprt_lua_shows_globals(L, index);
}
