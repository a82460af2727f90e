/* keeper.c: what a host does in C to guard the standard library, as functions for a spec. */
#include "gmprt_lua.h"

static int refuse(lua_State *L) { return luaL_error(L, "refused by the host"); }

/* keeper.refuser(): a C function that no module holds. */
static int refuser(lua_State *L) {
  lua_pushcfunction(L, refuse);
  return 1;
}

static int allow(lua_State *L) {
  gmprt_lua_allow(L, luaL_checkstring(L, 1));
  return 0;
}

static int read_only(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

static int guard_open(lua_State *L) {
  lua_getglobal(L, "io");
  lua_getfield(L, -1, "open");
  lua_pushcclosure(L, read_only, 1);
  lua_setfield(L, -2, "open");
  return 0;
}

static int complain(lua_State *L) { return luaL_error(L, "no licence for this thread"); }

/* keeper.set_opener(kind): one that makes io.open ignore its mode, or one that raises. */
static int set_opener(lua_State *L) {
  static const char *const kinds[] = {"guards", "raises", "none", NULL};
  static const lua_CFunction openers[] = {guard_open, complain, NULL};
  gmprt_lua_set_opener(L, openers[luaL_checkoption(L, 1, NULL, kinds)]);
  return 0;
}

/* keeper.wait_writable(fd): whether it became so. */
static int wait_writable(lua_State *L) {
  int fd = (int)luaL_checkinteger(L, 1);
  lua_pushboolean(L, gmprt_lua_wait_fd(L, fd, true, GMPRT_NEVER) == GMPRT_OK);
  return 1;
}

int luaopen_keeper(lua_State *L) {
  static const luaL_Reg functions[] = {{"refuser", refuser},       {"allow", allow},
                                       {"guard_open", guard_open}, {"wait_writable", wait_writable},
                                       {"set_opener", set_opener}, {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newlib(L, functions);
  return 1;
}
