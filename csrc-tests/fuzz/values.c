/* values.c: a libFuzzer target for the value codec.
 *
 * Messages never come from outside the process, so the input is not a message: it makes the choices
 * that build a value, which must come out of a shared channel as it went in.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <stdint.h>
#include <stdlib.h>

static const char driver[] =
    "local graphs = require 'spec.support.graphs'\n"
    "local channel = require('spec.support.values').shared_channel()\n"
    "return function(input)\n"
    "  local at = 0\n"
    "  local function choose(n) at = at + 1; return (input:byte(at) or 0) % n + 1 end\n"
    "  local tables = graphs.make(choose, #input // 4)\n"
    "  channel:send(tables)\n"
    "  graphs.compare(tables, channel:recv())\n"
    "end";

static void check(lua_State *L, int status) {
  if (status != LUA_OK) {
    fprintf(stderr, "%s\n", lua_tostring(L, -1));
    abort();
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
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
