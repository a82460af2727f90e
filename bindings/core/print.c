/* print.c: gmp's replacement for `print`. Lua's own writes each argument by itself, so lines from
 * heaps on different threads would be mixed.
 *
 * Invariant: no Lua code runs, and nothing can raise, while stdout is locked.
 */
#include <stdio.h>

#include "core/internal.h"
#include "transfer/standard.h"

static int print(lua_State *L) {
  int count = lua_gettop(L);
  for (int i = 1; i <= count; i++) {
    luaL_tolstring(L, i, NULL);
    lua_replace(L, i);
  }
  flockfile(stdout);
  for (int i = 1; i <= count; i++) {
    size_t length;
    const char *text = lua_tolstring(L, i, &length);
    if (i > 1)
      (void)lua_writestring("\t", 1);
    (void)lua_writestring(text, length);
  }
  (void)lua_writeline();
  funlockfile(stdout);
  return 0;
}

void gmprt_lua_map_print(lua_State *L) {
  if (!gmprt_lua_has_original(L, LUA_GNAME, "print"))
    return;
  gmprt_lua_note_replacement(LUA_GNAME, "print", print);
  lua_getglobal(L, "print");
  lua_pushcfunction(L, print);
  lua_rawset(L, -3);
}

/* A `print` of the host's own stays. */
void gmprt_lua_wrap_print(lua_State *L) {
  if (!gmprt_lua_has_original(L, LUA_GNAME, "print"))
    return;
  gmprt_lua_note_replacement(LUA_GNAME, "print", print);
  lua_pushcfunction(L, print);
  lua_setglobal(L, "print");
}
