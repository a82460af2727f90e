/* resumer.c: a host that runs coroutines and frames of its own. Each way to resume takes a
 * coroutine and arguments, and returns the status and the first result or the error. */
#include "gmprt_lua.h"

static int resume_with(lua_State *L, int (*resume)(lua_State *, lua_State *, int, int *)) {
  lua_State *coroutine = lua_tothread(L, 1);
  int count = lua_gettop(L) - 1;
  lua_xmove(L, coroutine, count);
  int status = resume(coroutine, L, count, &count);
  lua_pushinteger(L, status);
  lua_settop(coroutine, status > LUA_YIELD ? -1 : -count);
  lua_xmove(coroutine, L, 1);
  return 2;
}

static int resume(lua_State *L) { return resume_with(L, gmprt_lua_resume); }

static int resume_plainly(lua_State *L) { return resume_with(L, lua_resume); }

/* step(nanoseconds[, world]) returns the nanoseconds until more is due. */
static int step(lua_State *L) {
  lua_pushinteger(L, gmprt_lua_step(L, lua_gettop(L) > 1 ? -1 : 0, luaL_checkinteger(L, 1), true));
  return 1;
}

int luaopen_resumer(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"resume", resume}, {"resume_plainly", resume_plainly}, {"step", step}, {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newlib(L, functions);
  return 1;
}
