/* names.c: modules, and their functions and classes, which cross by name.
 *
 * Searching package.loaded for each value would cost more than copying it, so names are kept in
 * GMPRT_KNOWN. The encoder has them brought up to date after a `require`, whenever it meets a
 * prototype or a class for the first time, and before it refuses anything.
 *
 * Invariants:
 *   - What a script adds to a standard module or to the globals has no name, as no other heap has
 *     it.
 *   - No name gives a script a standard function or library that its host keeps from it.
 *   - A table that has an identity gets no name, unless it is a module.
 */
#include "transfer/state.h"

bool gmprt_lua_is_own_module(const char *module) {
  return strncmp(module, "gmp", 3) == 0 && (module[3] == '\0' || module[3] == '.');
}

bool gmprt_lua_is_in_every_heap(const char *module) {
  return gmprt_lua_is_standard_module(module) || gmprt_lua_is_own_module(module);
}

/* The string at `index`, or NULL if it is none or could not be written as a C string. */
static const char *as_name(lua_State *L, int index) {
  size_t length = 0;
  const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
  return name && length > 0 && strlen(name) == length ? name : NULL;
}

static gmprt_lua_known recall(lua_State *L, int index) {
  gmprt_lua_known known = {0};
  lua_pushvalue(L, index);
  int type = lua_rawget(L, GMPRT_KNOWN);
  if (type == LUA_TSTRING) {
    known.module = lua_tostring(L, -1);
    known.field = known.module + strlen(known.module) + 1;
  } else if (type == LUA_TUSERDATA) {
    gmprt_lua_record *record = lua_touserdata(L, -1);
    known.record = record->identity ? record : NULL;
  }
  lua_pop(L, 1);
  return known;
}

static bool is_known(lua_State *L, int index) {
  gmprt_lua_known known = recall(L, index);
  return known.module || known.record;
}

/* Names the value on top of the stack. A name is three strings, each with its terminator: the
 * module, the field or "", and the slot of a standard function's original or "". With the slot, a
 * host's wrapper can call the original in a heap where the field holds that very wrapper. */
static void learn(lua_State *L, const char *module, const char *field) {
  int slot = gmprt_lua_slot_of(L, -1);
  lua_pushvalue(L, -1);
  if (slot < 0)
    lua_pushfstring(L, "%s%c%s%c", module, '\0', field, '\0');
  else
    lua_pushfstring(L, "%s%c%s%c%d", gmprt_lua_slot_library(slot), '\0', gmprt_lua_slot_name(slot),
                    '\0', slot);
  lua_rawset(L, GMPRT_KNOWN);
}

void gmprt_lua_give_name(lua_State *L, const char *module, const char *field) {
  if (!is_known(L, -1))
    learn(L, module, field);
}

/* Whether the value on top of the stack is a class, or a Lua function that `module` may own. One
 * from the script that `lua` was given does not count, unless that put `module` in the preloads. */
static bool deserves_name(lua_State *L, const char *module) {
  int top = lua_gettop(L);
  if (!lua_isfunction(L, top) || lua_iscfunction(L, top))
    return lua_istable(L, top) && gmprt_lua_is_class_table(L, top);
  lua_Debug function;
  lua_pushvalue(L, top);
  lua_getinfo(L, ">S", &function);
  lua_pushglobaltable(L);
  bool is_from_script = gmprt_lua_raw_field(L, top + 1, "arg") == LUA_TTABLE &&
                        lua_rawgeti(L, -1, 0) == LUA_TSTRING && function.source[0] == '@' &&
                        strcmp(function.source + 1, lua_tostring(L, -1)) == 0;
  bool deserves =
      !is_from_script || (lua_getfield(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE) == LUA_TTABLE &&
                          gmprt_lua_raw_field(L, lua_gettop(L), module) != LUA_TNIL);
  lua_settop(L, top);
  return deserves;
}

/* Names the module on top of the stack, and its Lua functions and classes. Of two names for it, one
 * that every heap has wins. Returns whether anything was new. */
static bool scan_module(lua_State *L, const char *module, bool thorough) {
  int type = lua_type(L, -1);
  if (type != LUA_TTABLE && type != LUA_TFUNCTION && type != LUA_TUSERDATA)
    return false;
  gmprt_lua_known known = recall(L, -1);
  bool is_new = !known.module || (known.field[0] && type == LUA_TTABLE) ||
                (gmprt_lua_is_in_every_heap(module) && !gmprt_lua_is_in_every_heap(known.module));
  if (is_new)
    learn(L, module, "");
  if (type != LUA_TTABLE || !(is_new || thorough) || gmprt_lua_is_standard_module(module))
    return is_new;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    if (as_name(L, -2) && deserves_name(L, module) && !is_known(L, -1)) {
      learn(L, module, lua_tostring(L, -2));
      is_new = true;
    }
  }
  return is_new;
}

bool gmprt_lua_scan_modules(lua_State *L, gmprt_lua_transfer *transfer, bool thorough) {
  bool learnt = false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_pushnil(L); lua_next(L, GMPRT_LOADED); lua_pop(L, 1))
    if (as_name(L, -2))
      learnt |= scan_module(L, lua_tostring(L, -2), thorough);
  transfer->modules_scanned = true;
  return learnt;
}

/* C functions are many and seldom cross, so each is searched for when it does. The best places come
 * first, so a function that a script has also put elsewhere keeps its true name. */
typedef enum rank { STANDARD, BASE, OTHER, HOST_GLOBAL } rank;

static bool has_rank(const char *module, const char *field, rank wanted) {
  if (strcmp(module, LUA_GNAME) == 0)
    return wanted == (gmprt_lua_is_base_function(field) ? BASE : HOST_GLOBAL);
  return wanted == (gmprt_lua_is_standard_module(module) ? STANDARD : OTHER);
}

/* Names the C function at `index`, or every one if that is 0, where it is found with this rank. */
static void search(lua_State *L, int index, rank wanted) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (lua_pushnil(L); lua_next(L, GMPRT_LOADED); lua_pop(L, 1)) {
    const char *module = as_name(L, -2);
    if (!module || !lua_istable(L, -1) ||
        !(has_rank(module, "print", wanted) || has_rank(module, "", wanted)))
      continue;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
      bool is_sought = index ? lua_rawequal(L, -1, index) : lua_iscfunction(L, -1);
      const char *field = is_sought ? as_name(L, -2) : NULL;
      if (field && has_rank(module, field, wanted) && !is_known(L, -1))
        learn(L, module, field);
    }
  }
}

int gmprt_lua_scan_standard(lua_State *L, gmprt_lua_heap *heap, void *unused) {
  (void)heap, (void)unused;
  search(L, 0, STANDARD);
  search(L, 0, BASE);
  return 0;
}

static gmprt_lua_known look_up_c_function(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  if (gmprt_lua_slot_of(L, index) >= 0) { /* It may be in no module any longer. */
    lua_pushvalue(L, index);
    learn(L, "", "");
    lua_pop(L, 1);
  }
  /* Only a host's opener could give another heap a global C function that is not standard. */
  rank last = transfer->opener ? HOST_GLOBAL : OTHER;
  for (rank next = STANDARD; next <= last && !is_known(L, index); next++)
    search(L, index, next);
  return recall(L, index);
}

gmprt_lua_known gmprt_lua_look_up(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  gmprt_lua_known known = recall(L, index);
  if (known.record)
    return known;
  if (lua_iscfunction(L, index))
    return known.module ? known : look_up_c_function(L, transfer, index);
  if (!known.module)
    return known;
  /* A name holds while its module is loaded; a module's own, while that is the same value. */
  bool is_loaded = gmprt_lua_raw_field(L, GMPRT_LOADED, known.module) != LUA_TNIL;
  bool is_current = known.field[0] ? is_loaded : lua_rawequal(L, -1, index);
  lua_pop(L, 1);
  if (is_current)
    return known;
  lua_pushvalue(L, index);
  lua_pushnil(L);
  lua_rawset(L, GMPRT_KNOWN);
  gmprt_lua_scan_modules(L, transfer, true);
  return recall(L, index);
}

static void require_module(lua_State *L, const char *module) {
  if (gmprt_lua_heap_of(L)->up->has_module(module)) {
    gmprt_lua_require(L, module);
    return;
  }
  if (lua_getglobal(L, "require") == LUA_TNIL)
    luaL_error(L, "cannot receive a value of the module '%s': this heap has no 'require'", module);
  lua_pushstring(L, module);
  if (lua_pcall(L, 1, 1, 0) == LUA_OK)
    return;
  if (lua_type(L, -1) == LUA_TSTRING)
    luaL_error(L, "cannot receive a value of the module '%s', which this heap cannot load: %s",
               module, lua_tostring(L, -1));
  gmprt_lua_throw(L);
}

/* A host may give scripts a smaller `os`, say, and leave the whole one in package.loaded, where
 * they cannot get at it. So this takes the library on top of the stack only as a script could. */
static void keep_to_visible(lua_State *L, const char *module) {
  int library = lua_gettop(L), globals = library + 1;
  lua_pushglobaltable(L);
  bool is_global = gmprt_lua_raw_field(L, globals, module) == LUA_TTABLE;
  if (!lua_rawequal(L, -1, library) &&
      (!is_global || gmprt_lua_raw_field(L, globals, "require") != LUA_TNIL))
    require_module(L, module);
  else
    lua_settop(L, globals + 1);
  lua_replace(L, library);
  lua_settop(L, library);
}

void gmprt_lua_push_named(lua_State *L, const char *module, const char *field) {
  const char *slot = field[0] ? field + strlen(field) + 1 : "";
  if (slot[0] && gmprt_lua_push_original(L, (int)strtol(slot, NULL, 10)))
    return;
  gmprt_lua_raw_field(L, GMPRT_LOADED, module);
  if (!lua_toboolean(L, -1)) {
    lua_pop(L, 1);
    require_module(L, module);
  } else if (!slot[0] && gmprt_lua_is_standard_module(module) && strcmp(module, LUA_GNAME) != 0) {
    keep_to_visible(L, module);
  }
  if (!field[0])
    return;
  if (!lua_istable(L, -1) || lua_getfield(L, -1, field) == LUA_TNIL)
    luaL_error(L,
               "cannot receive %s.%s: it crosses by name, and this heap's module has no such "
               "field; define it in the module itself, or keep it out of the module",
               module, field);
  lua_remove(L, -2);
}
