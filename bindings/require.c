/* require.c: gmp's replacement for `require`. It finds gmp's own modules, and has loader.lua mark
 * the first load of any other, so that a loader that blocks still runs only once.
 *
 * It does the work of Lua's own `require` rather than calling it. So no frame of gmp's lies between
 * a module and the line that required it, and errors name that line.
 */
#include "luasocket/luasocket.h"
#include "module.h"
#include "spawn/spawn.h"
#include "transfer/standard.h"
#include "transfer/transfer.h"

enum { NAME = 1, LOADED };

/* Pushes the module, or else returns false with the stack as it was. */
static bool push_loaded(lua_State *L) {
  lua_getfield(L, LOADED, lua_tostring(L, NAME));
  if (lua_toboolean(L, -1))
    return true;
  lua_pop(L, 1);
  return false;
}

/* Has Lua open each C library afresh when it is next asked for. Those that are open stay so. */
static void forget_library_paths(lua_State *L) {
  int libraries = lua_gettop(L) + 1;
  if (lua_getfield(L, LUA_REGISTRYINDEX, "_CLIBS") == LUA_TTABLE) {
    for (lua_pushnil(L); lua_next(L, libraries); lua_settop(L, libraries + 1)) {
      if (lua_islightuserdata(L, -1)) {
        lua_pushvalue(L, -2);
        lua_pushnil(L);
        lua_rawset(L, libraries);
      }
    }
  }
  lua_settop(L, libraries - 1);
}

/* Calls the searcher that lies under its argument, for two results. If memory runs out as Lua 5.5.0
 * opens a C library, it closes that but keeps the handle, and the next search crashes. So the
 * registry marks the latest search until it returns. */
static void call_searcher(lua_State *L) {
  static const char mark_key;
  char mark = 0; /* Its address tells this search from those that it leads to. */
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &mark_key) == LUA_TLIGHTUSERDATA && LUA_VERSION_NUM >= 505)
    forget_library_paths(L);
  lua_pop(L, 1);
  lua_pushlightuserdata(L, &mark);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &mark_key);
  lua_call(L, 1, 2);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &mark_key);
  if (lua_touserdata(L, -1) == &mark) {
    lua_pushboolean(L, false);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &mark_key);
  }
  lua_pop(L, 1);
}

/* Takes the list of searchers, or nil, from the top of the stack. Leaves the module's loader and
 * its argument there. */
static void find_loader(lua_State *L, const char *advice) {
  int searchers = lua_gettop(L), tried = searchers + 1;
  lua_pushliteral(L, "");
  for (int i = 1; lua_istable(L, searchers) && lua_rawgeti(L, searchers, i) != LUA_TNIL; i++) {
    lua_pushvalue(L, NAME);
    call_searcher(L);
    if (lua_isfunction(L, -2))
      return;
    if (lua_isstring(L, -2)) {
      lua_pushfstring(L, "%s\n\t%s", lua_tostring(L, tried), lua_tostring(L, -2));
      lua_replace(L, tried);
    }
    lua_settop(L, tried);
  }
  luaL_error(L, "module '%s' not found:%s%s", lua_tostring(L, NAME), advice,
             lua_tostring(L, tried));
}

/* Calls the loader that lies under its argument, and puts the module under both. */
static void run_loader(lua_State *L) {
  const char *name = lua_tostring(L, NAME);
  lua_pushvalue(L, -2);
  lua_pushvalue(L, NAME);
  lua_pushvalue(L, -3);
  lua_call(L, 2, 1);
  if (lua_isnil(L, -1)) { /* An old module stores itself. */
    lua_pop(L, 1);
    if (lua_getfield(L, LOADED, name) == LUA_TNIL) {
      lua_pop(L, 1);
      lua_pushboolean(L, true);
    }
  }
  lua_pushvalue(L, -1);
  lua_setfield(L, LOADED, name);
  lua_insert(L, -3);
}

/* Takes the module, its loader and that one's argument from the top of the stack, and leaves the
 * first and the last. LuaSocket is adapted before its image is taken, as it is in every heap. */
static void finish_loading(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_load_note note) {
  gmprt_lua_notice_sockets(L, lua_tostring(L, NAME));
  gmprt_lua_module_loaded(L, heap, lua_tostring(L, NAME), note);
  lua_remove(L, -2);
}

/* Calls the `require` that gmp found, which is the host's own. Returns the number of results. */
static int load_through_host(lua_State *L, gmprt_lua_heap *heap) {
  int top = lua_gettop(L) - 1;
  gmprt_lua_load_note note =
      heap ? gmprt_lua_module_loading(L, heap, lua_tostring(L, NAME)) : (gmprt_lua_load_note){0};
  lua_pushvalue(L, NAME);
  lua_call(L, 1, LUA_MULTRET);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  int count = lua_gettop(L) - top;
  if (heap) {
    lua_getfield(L, LOADED, lua_tostring(L, NAME));
    lua_settop(L, top + count + 3);
    finish_loading(L, heap, note);
    lua_pop(L, 2);
  }
  return count;
}

/* Does what the `require` that gmp found would do. Returns the number of results. `heap` is NULL if
 * there is nothing to record. */
static int load(lua_State *L, gmprt_lua_heap *heap) {
  bool is_loaded = push_loaded(L);
  lua_pushvalue(L, lua_upvalueindex(1));
  if (!gmprt_lua_is_original(L, -1, GMPRT_LUA_REQUIRE_SLOT))
    return load_through_host(L, is_loaded ? NULL : heap);
  if (is_loaded) {
    lua_pop(L, 1);
    return 1;
  }
  lua_getupvalue(L, -1, 1);
  if (lua_getfield(L, -1, "searchers") != LUA_TTABLE)
    luaL_error(L, "'package.searchers' must be a table");
  gmprt_lua_load_note note = {0};
  uint64_t hash = 0;
  if (!heap || !gmprt_lua_push_offered_loader(L, heap, lua_tostring(L, NAME), &hash))
    find_loader(L, "");
  if (heap)
    note = gmprt_lua_module_loading(L, heap, lua_tostring(L, NAME));
  note.hash = hash;
  run_loader(L);
  if (heap)
    finish_loading(L, heap, note);
  else
    lua_remove(L, -2);
  return 2;
}

/* Waits for any sibling that is loading the module. Then marks it as being loaded until the caller
 * returns. Even the first goroutine to ask must do so, since its loader may start others. */
static void mark_loading(lua_State *L) {
  gmprt_lua_require(L, "gmp.loader");
  lua_pushvalue(L, NAME);
  lua_call(L, 1, 1);
  lua_toclose(L, -1);
  lua_getfield(L, -1, "begin");
  lua_pushvalue(L, -2);
  lua_call(L, 1, 1);
  if (lua_isstring(L, -1))
    luaL_error(L, "cycle in require: %s", lua_tostring(L, -1));
}

static const char *begin(lua_State *L) {
  const char *name = luaL_checkstring(L, NAME);
  lua_settop(L, NAME);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  return name;
}

static int require(lua_State *L) {
  const char *name = begin(L);
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  heap = heap && heap->transfer ? heap : NULL;
  if (push_loaded(L)) {
    if (heap)
      gmprt_lua_module_imported(L, heap, name);
    return load(L, NULL);
  }
  if (gmprt_lua_has_module(name)) {
    gmprt_lua_require(L, name);
    return 1;
  }
  if (!heap)
    return load(L, NULL);
  if (strcmp(name, "gmp") == 0) { /* The loader itself requires it. */
    gmprt_lua_push_module(L);
    return 1;
  }
  gmprt_lua_check_guard(L, name);
  mark_loading(L);
  return load(L, heap);
}

/* Pushes the global `require` if it is still gmp's. */
static bool push_own_require(lua_State *L) {
  lua_pushglobaltable(L);
  lua_pushliteral(L, "require");
  lua_rawget(L, -2);
  return lua_tocfunction(L, -1) == require;
}

/* A host that has never had the package library is left with its preloaded modules. */
static void load_without_require(lua_State *L, const char *name) {
  gmprt_lua_check_guard(L, name);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  if (lua_getfield(L, -1, name) != LUA_TNIL) {
    lua_pushliteral(L, ":preload:");
  } else {
    gmprt_lua_push_package(L);
    lua_getfield(L, -1, "searchers");
    find_loader(L, " gmp needs it installed, or preloaded by the host");
  }
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_load_note note = gmprt_lua_module_loading(L, heap, name);
  run_loader(L);
  finish_loading(L, heap, note);
  lua_pop(L, 1);
}

int gmprt_lua_own_require(lua_State *L) {
  const char *name = begin(L);
  if (strcmp(name, "gmp") == 0) {
    gmprt_lua_push_module(L);
  } else if (gmprt_lua_has_module(name)) {
    gmprt_lua_require(L, name);
  } else if (push_own_require(L)) {
    lua_pushvalue(L, NAME);
    lua_call(L, 1, 1);
  } else if (!push_loaded(L)) {
    load_without_require(L, name);
  }
  return 1;
}

/* A test runner that restores the globals puts the original back, and then requires gmp again. */
void gmprt_lua_replace_require(lua_State *L) {
  static const char original_key = 0;
  int top = lua_gettop(L);
  bool is_first = lua_rawgetp(L, LUA_REGISTRYINDEX, &original_key) == LUA_TNIL;
  lua_pushglobaltable(L);
  lua_pushliteral(L, "require");
  if (lua_rawget(L, -2) == LUA_TFUNCTION && (is_first || lua_rawequal(L, -1, top + 1))) {
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &original_key);
    gmprt_lua_note_replacement(LUA_GNAME, "require", require);
    lua_pushcclosure(L, require, 1);
    lua_setfield(L, -2, "require");
  }
  lua_settop(L, top);
}
