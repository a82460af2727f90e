/* stripped.c: `stripped WHEN SOURCE NAME...` removes the named standard libraries and functions,
 * "before" or "after" it loads gmp, and then runs SOURCE with gmp as a global. A NAME that begins
 * with "gmp." is allowed instead. */
#include <string.h>

#include "gmprt_lua.h"
#include "host.h"

static void strip(lua_State *L, char **names) {
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  for (; *names; names++) {
    lua_pushnil(L);
    lua_setglobal(L, *names);
    lua_pushnil(L);
    lua_setfield(L, -2, *names);
  }
  lua_pop(L, 1);
}

int main(int argc, char **argv) {
  expect(argc > 3);
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  lua_getglobal(L, "require");
  if (strcmp(argv[1], "before") == 0)
    strip(L, argv + 3);
  lua_pushliteral(L, "gmp");
  lua_call(L, 1, 1);
  lua_setglobal(L, "gmp");
  strip(L, argv + 3);
  gmprt_lua_open(L);
  for (char **name = argv + 3; *name; name++)
    if (strncmp(*name, "gmp.", 4) == 0)
      gmprt_lua_allow(L, *name);
  run(L, argv[2]);
  lua_close(L);
}
