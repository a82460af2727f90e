/* module.c: opens the module gmp.http.native.server. server.h describes it. */
#include "http/server/server.h"

static void copy_hook(lua_State *L, const char *hook, int class, const char *name) {
  lua_getfield(L, GMPRT_HTTP_HOOKS, hook);
  lua_setfield(L, class, name);
}

static void copy_entries(lua_State *L, int from, int to) {
  for (lua_pushnil(L); lua_next(L, from);) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
    lua_rawset(L, to);
  }
}

/* define(hooks, members) takes the Lua code that the module calls: see lua/gmp/http/session.lua. */
static int define(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  copy_entries(L, 1, GMPRT_HTTP_HOOKS);
  copy_hook(L, "close", GMPRT_HTTP_SESSION_CLASS, "__close");
  copy_hook(L, "pairs", GMPRT_HTTP_REQUEST_CLASS, "__pairs");
  lua_newtable(L);
  gmprt_http_add_fields(L);
  copy_entries(L, 2, lua_gettop(L));
  lua_rawseti(L, GMPRT_HTTP_REQUEST_CLASS, 1);
  return 0;
}

static void push_class(lua_State *L, const char *name, lua_CFunction collect) {
  lua_newtable(L);
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__name");
  if (collect) {
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
  }
}

/* The upvalues lie at the bottom of the stack. */
static void set_functions(lua_State *L, const luaL_Reg *functions) {
  for (int i = 1; i <= GMPRT_HTTP_UPVALUES; i++)
    lua_pushvalue(L, i);
  luaL_setfuncs(L, functions, GMPRT_HTTP_UPVALUES);
}

GMPRT_API int luaopen_gmp_http_native_server(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"define", define}, {"date", gmprt_http_format_date}, {NULL, NULL}};
  gmprt_lua_open(L);
  lua_settop(L, 0);
  lua_newtable(L);
  push_class(L, gmprt_http_server_type, gmprt_http_collect_server);
  push_class(L, gmprt_http_session_type, gmprt_http_collect_session);
  push_class(L, gmprt_http_request_type, NULL);
  set_functions(L, gmprt_http_request_metamethods);
  lua_newtable(L);
  set_functions(L, functions);
  set_functions(L, gmprt_http_server_functions);
  set_functions(L, gmprt_http_session_functions);
  set_functions(L, gmprt_http_request_functions);
  return 1;
}
