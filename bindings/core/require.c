/* require.c: gmp's stand-in for `require`. It finds gmp's own modules, and sends the first load of
 * any other through lua/gmp/loader.lua, so that a loader that blocks still runs only once. */
#include <string.h>

#include "core/internal.h"
#include "os/os.h"
#include "transfer/transfer.h"

static bool is_loaded(lua_State *L, const char *name) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_getfield(L, -1, name);
  bool loaded = lua_toboolean(L, -1);
  lua_pop(L, 2);
  return loaded;
}

static int require(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  bool loaded = is_loaded(L, name);
  if (!loaded && gmprt_lua_has_module(name)) {
    gmprt_lua_require(L, name);
    return 1;
  }
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_settop(L, 1);
  if (!loaded && heap && strcmp(name, "gmp") == 0) { /* The loader itself requires it. */
    gmprt_lua_open_module(L);
    return 1;
  }
  /* Even the first goroutine to ask must leave its mark, since its loader may start others. */
  if (!loaded && heap)
    gmprt_lua_require(L, "gmp.loader");
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  lua_call(L, lua_gettop(L) - 2, LUA_MULTRET);
  if (!loaded && heap) {
    gmprt_lua_modules_changed(heap);
    gmprt_lua_notice_sockets(L, name);
  }
  return lua_gettop(L) - 1;
}

/* Leaves the loader of the module at index 1, and its argument, on top of the stack. A host that
 * has never had the package library is left with its preloaded modules. */
static void find_loader(lua_State *L, const char *name) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  if (lua_getfield(L, -1, name) != LUA_TNIL) {
    lua_pushliteral(L, ":preload:");
    return;
  }
  int top = lua_gettop(L), searchers = top + 2, tried = top + 3;
  gmprt_lua_push_package(L);
  bool can_search = lua_getfield(L, -1, "searchers") == LUA_TTABLE;
  lua_pushliteral(L, "");
  for (int i = 1; can_search && lua_rawgeti(L, searchers, i) != LUA_TNIL; i++) {
    lua_pushvalue(L, 1);
    lua_call(L, 1, 2);
    if (lua_isfunction(L, -2))
      return;
    if (lua_isstring(L, -2)) {
      lua_pushfstring(L, "%s\n\t%s", lua_tostring(L, tried), lua_tostring(L, -2));
      lua_replace(L, tried);
    }
    lua_settop(L, tried);
  }
  luaL_error(L, "module '%s' not found: gmp needs it installed, or preloaded by the host%s", name,
             lua_tostring(L, tried));
}

/* Pushes the global `require` if it is still gmp's stand-in. */
static bool push_stand_in(lua_State *L) {
  lua_pushglobaltable(L);
  lua_pushliteral(L, "require");
  lua_rawget(L, -2);
  return lua_tocfunction(L, -1) == require;
}

int gmprt_lua_own_require(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  lua_settop(L, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  if (strcmp(name, "gmp") == 0) {
    gmprt_lua_open_module(L);
  } else if (gmprt_lua_has_module(name)) {
    gmprt_lua_require(L, name);
  } else if (push_stand_in(L)) {
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
  } else if (lua_getfield(L, 2, name) == LUA_TNIL) {
    find_loader(L, name);
    lua_pushvalue(L, 1);
    lua_insert(L, -2);
    lua_call(L, 2, 1);
    if (!lua_isnil(L, -1)) /* An old module stores itself. */
      lua_setfield(L, 2, name);
    lua_getfield(L, 2, name);
    gmprt_lua_modules_changed(gmprt_lua_heap_of(L));
  }
  return 1;
}

/* A test runner that restores the globals puts the original back, and then requires gmp again. */
void gmprt_lua_wrap_require(lua_State *L) {
  static const char original_key = 0;
  int top = lua_gettop(L);
  bool is_first = lua_rawgetp(L, LUA_REGISTRYINDEX, &original_key) == LUA_TNIL;
  lua_pushglobaltable(L);
  lua_pushliteral(L, "require");
  if (lua_rawget(L, -2) == LUA_TFUNCTION && (is_first || lua_rawequal(L, -1, top + 1))) {
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &original_key);
    lua_pushcclosure(L, require, 1);
    lua_setfield(L, -2, "require");
  }
  lua_settop(L, top);
}
