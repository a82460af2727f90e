/* text.c: where a string's bytes lie, which tells a copy from a shared text. */
#include <lauxlib.h>

static int address(lua_State *L) {
  lua_pushlightuserdata(L, (void *)luaL_checkstring(L, 1));
  return 1;
}

int luaopen_text(lua_State *L) {
  static const luaL_Reg functions[] = {{"address", address}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
