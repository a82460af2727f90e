/* names.c: what is known of a value, and the names of what every heap has: Lua's modules and gmp's.
 *
 * GMPRT_KNOWN leads from a value to such a name, to its place in a module, or to its record. The
 * encoder has it brought up to date after a `require`, whenever it meets a prototype or a class for
 * the first time, and before it refuses anything.
 *
 * Invariants:
 *   - What a script adds to a standard module or to the globals has no name, as no other heap has
 *     it.
 *   - No name gives a script a standard function or library that its host keeps from it.
 */
#include "transfer/identity.h"
#include "transfer/modules.h"

bool gmprt_lua_is_own_module(const char *module) {
  return strncmp(module, "gmp", 3) == 0 && (module[3] == '\0' || module[3] == '.');
}

bool gmprt_lua_is_in_every_heap(const char *module) {
  return gmprt_lua_is_standard_module(module) || gmprt_lua_is_own_module(module);
}

bool gmprt_lua_is_common_global(const char *name) {
  return gmprt_lua_is_base_function(name) || gmprt_lua_is_standard_module(name) ||
         strcmp(name, "_VERSION") == 0 || strcmp(name, "arg") == 0;
}

const char *gmprt_lua_as_name(lua_State *L, int index) {
  size_t length = 0;
  const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
  return name && length > 0 && strlen(name) == length ? name : NULL;
}

static gmprt_lua_known recall(lua_State *L, int index) {
  gmprt_lua_known known = {0};
  gmprt_vm_push_value(L, index);
  int type = lua_rawget(L, GMPRT_KNOWN);
  if (type == LUA_TSTRING) {
    known.module = lua_tostring(L, -1);
    known.field = known.module + strlen(known.module) + 1;
  } else if (type == LUA_TUSERDATA) {
    gmprt_lua_record *record = lua_touserdata(L, -1);
    known.place = record->place;
    /* Once a table has been unreachable, its record's finalizer may run at any moment. */
    lua_rawgetp(L, GMPRT_LIVING, record->identity);
    known.record = lua_rawequal(L, -1, index > 0 ? index : index - 2) ? record : NULL;
    lua_pop(L, 1);
  } else if (type == LUA_TNUMBER) {
    known.place = gmprt_lua_place_unpack(lua_tointeger(L, -1));
  }
  gmprt_vm_pop(L, 1);
  return known;
}

static bool is_unnamed_c_function(lua_State *L, int index, gmprt_lua_known known) {
  return !known.module && !known.place.module && gmprt_vm_type(L, index) == LUA_TFUNCTION &&
         lua_iscfunction(L, index);
}

static bool is_known(lua_State *L, int index) {
  gmprt_lua_known known = recall(L, index);
  return known.module || known.record;
}

void gmprt_lua_set_place(lua_State *L, int index, gmprt_lua_place place) {
  gmprt_lua_record *record = recall(L, index).record;
  if (record) {
    record->place = place;
    return;
  }
  lua_pushvalue(L, index);
  lua_pushinteger(L, gmprt_lua_place_pack(place));
  lua_rawset(L, GMPRT_KNOWN);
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

/* Names the module on top of the stack and, if it is gmp's, its Lua functions and classes. Returns
 * whether anything was new. */
static bool scan_module(lua_State *L, const char *module, bool thorough) {
  int type = lua_type(L, -1), value = lua_gettop(L) + 2;
  if (type != LUA_TTABLE && type != LUA_TFUNCTION)
    return false;
  gmprt_lua_known known = recall(L, -1);
  bool is_new = !known.module || (known.field[0] && type == LUA_TTABLE);
  if (is_new)
    learn(L, module, "");
  if (type != LUA_TTABLE || !(is_new || thorough) || gmprt_lua_is_standard_module(module))
    return is_new;
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    bool is_code = lua_istable(L, value)
                       ? gmprt_lua_is_class(L, value)
                       : lua_isfunction(L, value) && gmprt_lua_is_own_code(L, value);
    if (is_code && gmprt_lua_as_name(L, -2) && !is_known(L, -1)) {
      learn(L, module, lua_tostring(L, -2));
      is_new = true;
    }
  }
  return is_new;
}

bool gmprt_lua_is_own_code(lua_State *L, int index) {
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  return function.source[0] == '=' && gmprt_lua_is_own_module(function.source + 1);
}

bool gmprt_lua_scan_built_in(lua_State *L, bool thorough) {
  bool learnt = false;
  lua_pushglobaltable(L); /* Even if the host has taken it out of package.loaded. */
  gmprt_lua_give_name(L, LUA_GNAME, "");
  lua_pop(L, 1);
  for (lua_pushnil(L); lua_next(L, GMPRT_LOADED); lua_pop(L, 1))
    if (gmprt_lua_as_name(L, -2) && gmprt_lua_is_in_every_heap(lua_tostring(L, -2)))
      learnt |= scan_module(L, lua_tostring(L, -2), thorough);
  return learnt;
}

/* C functions are many and seldom cross, so each is searched for when it does. The best places come
 * first, so a function that a script has also put elsewhere keeps its true name. */
typedef enum rank { STANDARD, BASE, OWN, HOST_GLOBAL } rank;

/* Names the C function at `index`, or every one if that is 0, in the table on top of the stack. */
static void search_table(lua_State *L, int index, const char *module, rank wanted) {
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    bool is_sought = index ? lua_rawequal(L, -1, index) : lua_iscfunction(L, -1);
    const char *field = is_sought ? gmprt_lua_as_name(L, -2) : NULL;
    if (field && (wanted != BASE || gmprt_lua_is_base_function(field)) && !is_known(L, -1))
      learn(L, module, field);
  }
}

/* The globals need not be in package.loaded: sol2 has them there as "base". */
static void search(lua_State *L, int index, rank wanted) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (wanted == BASE || wanted == HOST_GLOBAL) {
    lua_pushglobaltable(L);
    search_table(L, index, LUA_GNAME, wanted);
    lua_pop(L, 1);
    return;
  }
  for (lua_pushnil(L); lua_next(L, GMPRT_LOADED); lua_pop(L, 1)) {
    const char *module = gmprt_lua_as_name(L, -2);
    if (module && lua_istable(L, -1) && strcmp(module, LUA_GNAME) != 0 &&
        (wanted == STANDARD ? gmprt_lua_is_standard_module(module)
                            : gmprt_lua_is_own_module(module)))
      search_table(L, index, module, wanted);
  }
}

int gmprt_lua_scan_standard(lua_State *L, gmprt_lua_heap *heap, void *unused) {
  (void)heap, (void)unused;
  search(L, 0, STANDARD);
  search(L, 0, BASE);
  return 0;
}

static void search_up_to(lua_State *L, int index, rank first, rank last) {
  for (rank next = first; next <= last && !is_known(L, index); next++)
    search(L, index, next);
}

/* Returns whether Lua or gmp has a name for the C function at `index`. */
static bool name_c_function(lua_State *L, int index, bool thorough) {
  if (gmprt_lua_slot_of(L, index) >= 0) { /* It may be in no module any longer. */
    lua_pushvalue(L, index);
    learn(L, "", "");
    lua_pop(L, 1);
  }
  /* Each function of gmp's table has the anchor as its upvalue. */
  bool has_upvalue = lua_getupvalue(L, index, 1);
  lua_pop(L, has_upvalue);
  if (thorough || has_upvalue)
    search_up_to(L, index, thorough ? STANDARD : OWN, OWN);
  return is_known(L, index);
}

gmprt_lua_known gmprt_lua_recall(lua_State *L, const gmprt_lua_transfer *transfer, int index,
                                 bool thorough) {
  gmprt_lua_known known = recall(L, index);
  if (known.place.module) {
    const gmprt_lua_module *module = gmprt_lua_module_at(transfer, known.place.module);
    known.former = module->state == GMPRT_MODULE_REPLACED ? known.place.module : 0;
    if (module->state != GMPRT_MODULE_CURRENT)
      known.place = (gmprt_lua_place){0};
  }
  if (is_unnamed_c_function(L, index, known))
    known = name_c_function(L, index, thorough) ? recall(L, index) : known;
  return known;
}

static gmprt_lua_known look_up_c_function(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  /* Only a host's opener could give another heap a global C function that is not standard. */
  if (transfer->opener)
    search_up_to(L, index, HOST_GLOBAL, HOST_GLOBAL);
  if (!is_known(L, index) && !gmprt_lua_is_method(L, index))
    gmprt_lua_scan_modules(L, transfer, false);
  return gmprt_lua_recall(L, transfer, index, false);
}

gmprt_lua_known gmprt_lua_look_up(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  gmprt_lua_known known = gmprt_lua_recall(L, transfer, index, true);
  if (known.place.module && !gmprt_lua_module_is_current(L, transfer, known.place.module)) {
    gmprt_lua_scan_modules(L, transfer, false);
    return gmprt_lua_recall(L, transfer, index, true);
  }
  if (is_unnamed_c_function(L, index, known))
    return look_up_c_function(L, transfer, index);
  return known;
}

/* The advice that other heaps get would not help. */
static void refuse_in_sandbox(lua_State *L, const char *module, const char *field) {
  if (gmprt_lua_heap_of(L)->origin.is_sandbox)
    luaL_error(
        L,
        "a sandbox cannot receive %s %s%s%s, which it does not have; to offer a service, give "
        "it a function that sends on a channel",
        field[0] ? "the value" : "anything of the module", module, field[0] ? "." : "", field);
}

void gmprt_lua_require_for_message(lua_State *L, const char *module) {
  refuse_in_sandbox(L, module, "");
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
    gmprt_lua_require_for_message(L, module);
  else
    lua_settop(L, globals + 1);
  lua_replace(L, library);
  lua_settop(L, library);
}

void gmprt_lua_push_named(lua_State *L, const char *module, const char *field) {
  const char *slot = field[0] ? field + strlen(field) + 1 : "";
  if (slot[0] && gmprt_lua_push_original(L, (int)strtol(slot, NULL, 10)))
    return;
  if (strcmp(module, LUA_GNAME) == 0)
    lua_pushglobaltable(L);
  else
    gmprt_lua_raw_field(L, GMPRT_LOADED, module);
  if (!lua_toboolean(L, -1)) {
    lua_pop(L, 1);
    gmprt_lua_require_for_message(L, module);
  } else if (!slot[0] && gmprt_lua_is_standard_module(module) && strcmp(module, LUA_GNAME) != 0) {
    keep_to_visible(L, module);
  }
  if (!field[0])
    return;
  if (!lua_istable(L, -1) || lua_getfield(L, -1, field) == LUA_TNIL) {
    refuse_in_sandbox(L, module, field);
    luaL_error(L,
               "cannot receive %s.%s: it crosses by name, and this heap's module has no such "
               "field; define it in the module itself, or keep it out of the module",
               module, field);
  }
  lua_remove(L, -2);
}
