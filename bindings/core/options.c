/* options.c: see options.h. */
#include "core/options.h"

#include <math.h>

lua_Integer gmprt_lua_option_count(lua_State *L, int argument, const char *name, lua_Integer most,
                                   lua_Integer fallback) {
  if (!lua_istable(L, argument))
    return fallback;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_getfield(L, argument, name) == LUA_TNIL) {
    lua_pop(L, 1);
    return fallback;
  }
  lua_Integer count = lua_tonumber(L, -1) == HUGE_VAL ? LUA_MAXINTEGER : lua_tointeger(L, -1);
  if (count < 1)
    luaL_argerror(L, argument,
                  lua_pushfstring(L, "option '%s' must be a positive integer, got %s", name,
                                  luaL_tolstring(L, -1, NULL)));
  if (count > most)
    luaL_argerror(L, argument, lua_pushfstring(L, "option '%s' must be at most %I", name, most));
  lua_pop(L, 1);
  return count;
}
