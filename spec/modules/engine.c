/* engine.c: a host's opener that sets globals of every kind, some as sol2 does. */
#include "gmprt_lua.h"

static int answer(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static const char script[] =
    "local answer, device, other = ...\n"
    "package.loaded.base, package.loaded._G = _G, nil\n"
    "engine = { answer = answer, speed = 1, physics = { answer = answer } }\n"
    "Vec = setmetatable({}, { __call = answer })\n"
    "KEYS, screen, ask = { up = 1 }, device, other";

static int open_heap(lua_State *L) {
  if (luaL_loadstring(L, script) != LUA_OK)
    return lua_error(L);
  lua_pushinteger(L, 42);
  lua_pushcclosure(L, answer, 1);
  lua_newuserdatauv(L, 1, 0);
  lua_pushinteger(L, 7);
  lua_pushcclosure(L, answer, 1);
  lua_call(L, 3, 0);
  return 0;
}

int luaopen_engine(lua_State *L) {
  gmprt_lua_open(L);
  open_heap(L);
  gmprt_lua_set_opener(L, open_heap);
  return 0;
}
