/* durations.c: durations that a sandbox writes as text.
 *
 * The parser is a Lua module that needs lpeg. In the sandbox's own state, untrusted code could
 * replace the standard functions that the parser calls, and so get hold of lpeg's objects. So the
 * parser gets a small state of its own on first need, and only text and numbers pass between them.
 */
#include "sandbox/sandbox.h"
#include "transfer/state.h"

enum { LONGEST_TEXT = 1024 }; /* More than the parser takes, so it still says why. */

void gmprt_lua_sandbox_find_lpeg(lua_State *L, gmprt_lua_sandbox *box) {
  int top = lua_gettop(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_getfield(L, -1, "lpeg");
  box->open_lpeg = lua_getupvalue(L, -1, 1) ? NULL : lua_tocfunction(L, -1);
  gmprt_lua_push_package(L);
  if (gmprt_lua_raw_field(L, lua_gettop(L), "cpath") == LUA_TSTRING)
    box->cpath = gmprt_lua_allocated(L, strdup(lua_tostring(L, -1)));
  lua_settop(L, top);
}

/* These two run in the parser's state. */

static void load_lpeg(lua_State *L, const gmprt_lua_sandbox *box) {
  luaL_openlibs(L);
  if (box->open_lpeg) {
    luaL_requiref(L, "lpeg", box->open_lpeg, false);
    return;
  }
  lua_getglobal(L, LUA_LOADLIBNAME);
  gmprt_lua_set_string(L, "path", "");
  gmprt_lua_set_string(L, "cpath", box->cpath ? box->cpath : "");
  lua_getglobal(L, "require");
  lua_pushliteral(L, "lpeg");
  if (lua_pcall(L, 1, 0, 0) == LUA_ERRMEM)
    lua_error(L);
}

static int call_parser(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  int loaded = lua_gettop(L);
  if (lua_getfield(L, loaded, "lpeg") == LUA_TNIL)
    load_lpeg(L, lua_touserdata(L, 1));
  if (lua_getfield(L, loaded, "lpeg") == LUA_TNIL) /* Its error would show the host's paths. */
    return luaL_error(L, "a duration as text needs lpeg, which the host lacks: give seconds");
  gmprt_lua_require(L, "gmp.duration");
  lua_getfield(L, -1, "parse");
  lua_pushlstring(L, lua_touserdata(L, 2), (size_t)lua_tointeger(L, 3));
  lua_call(L, 1, 2);
  return 2;
}

static int parse(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  if (!box->parser)
    box->parser = gmprt_lua_allocated(L, luaL_newstate());
  lua_State *parser = box->parser;
  lua_settop(parser, 0);
  lua_pushcfunction(parser, call_parser);
  lua_pushlightuserdata(parser, box);
  lua_pushlightuserdata(parser, (void *)text);
  lua_pushinteger(parser, length < LONGEST_TEXT ? (lua_Integer)length : LONGEST_TEXT);
  bool has_raised = lua_pcall(parser, 3, 2, 0) != LUA_OK;
  if (!has_raised && lua_isnumber(parser, 1)) {
    lua_pushnumber(L, lua_tonumber(parser, 1));
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, lua_tostring(parser, -1));
  return has_raised ? lua_error(L) : 2;
}

int gmprt_lua_sandbox_open_durations(lua_State *L) {
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, parse);
  lua_setfield(L, -2, "parse");
  return 1;
}
