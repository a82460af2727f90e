/* driver.h: runs a fuzz target that is written in Lua. */
#ifndef FUZZ_DRIVER_H
#define FUZZ_DRIVER_H

#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>

static void check(lua_State *L, int status) {
  if (status != LUA_OK) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
  }
}

/* `driver` is a chunk that returns a function of the input. An error there is a finding. */
static int run_driver(const char *driver, const uint8_t *data, size_t size) {
  static lua_State *L;
  if (!L) {
    L = luaL_newstate();
    luaL_openlibs(L);
    check(L, luaL_dostring(L, driver));
  }
  lua_pushvalue(L, 1);
  lua_pushlstring(L, (const char *)data, size);
  check(L, lua_pcall(L, 1, 0, 0));
  return 0;
}

#endif
