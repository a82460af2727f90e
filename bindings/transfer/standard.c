/* standard.c: the list of Lua's standard functions, finding how a heap's differ from them, and
 * opening a new heap's libraries to match.
 *
 * Invariants:
 *   - A function counts as an original by its address alone. No name that a script can arrange
 *     makes one.
 *   - Whatever is in doubt counts as removed.
 */
#include "transfer/state.h"

typedef struct description {
  const char *name;
  lua_CFunction open;
  int guarded;                                /* So many names come first for being guarded. */
  int data;                                   /* So many come last for being no functions. */
  const char *names[GMPRT_LUA_LIBRARY_SLOTS]; /* Up to a NULL. */
} description;

enum { BASE, PACKAGE, COROUTINE, TABLE, IO, OS, STRING, MATH, UTF8, DEBUG, SEARCHERS };
enum { LIBRARIES = GMPRT_LUA_LIBRARIES, PER_LIBRARY = GMPRT_LUA_LIBRARY_SLOTS };

/* clang-format off */
static const description libraries[LIBRARIES] = {
  [BASE] = {LUA_GNAME, luaopen_base, 4, 0,
   {"require", "dofile", "load", "loadfile",
    "assert", "collectgarbage", "error", "getmetatable", "ipairs", "next", "pairs", "pcall",
    "print", "rawequal", "rawget", "rawlen", "rawset", "select", "setmetatable", "tonumber",
    "tostring", "type", "warn", "xpcall"}},
  [PACKAGE] = {LUA_LOADLIBNAME, luaopen_package, 2, 5,
   {"loadlib", "searchpath",
    "cpath", "loaded", "path", "preload", "searchers"}},
  [COROUTINE] = {LUA_COLIBNAME, luaopen_coroutine, 0, 0,
   {"close", "create", "isyieldable", "resume", "running", "status", "wrap", "yield"}},
  [TABLE] = {LUA_TABLIBNAME, luaopen_table, 0, 0,
   {"concat", "insert", "move", "pack", "remove", "sort", "unpack",
    GMPRT_LUA_55 ? "create" : NULL}},
  [IO] = {LUA_IOLIBNAME, luaopen_io, 8, 3,
   {"close", "input", "lines", "open", "output", "popen", "read", "tmpfile",
    "flush", "type", "write",
    "stderr", "stdin", "stdout"}},
  [OS] = {LUA_OSLIBNAME, luaopen_os, 7, 0,
   {"execute", "exit", "getenv", "remove", "rename", "setlocale", "tmpname",
    "clock", "date", "difftime", "time"}},
  [STRING] = {LUA_STRLIBNAME, luaopen_string, 1, 0,
   {"dump",
    "byte", "char", "find", "format", "gmatch", "gsub", "len", "lower", "match", "pack",
    "packsize", "rep", "reverse", "sub", "unpack", "upper"}},
  [MATH] = {LUA_MATHLIBNAME, luaopen_math, 0, 0,
   {"abs", "acos", "asin", "atan", "ceil", "cos", "deg", "exp", "floor", "fmod", "log", "max",
    "min", "modf", "rad", "random", "randomseed", "sin", "sqrt", "tan", "tointeger", "type", "ult",
    "atan2", "cosh", "frexp", "ldexp", "log10", "pow", "sinh", "tanh"}},
  [UTF8] = {LUA_UTF8LIBNAME, luaopen_utf8, 0, 0, {"char", "codepoint", "codes", "len", "offset"}},
  [DEBUG] = {LUA_DBLIBNAME, luaopen_debug, 16, 0,
   {"debug", "gethook", "getinfo", "getlocal", "getmetatable", "getregistry", "getupvalue",
    "getuservalue", "setcstacklimit", "sethook", "setlocal", "setmetatable", "setupvalue",
    "setuservalue", "upvalueid", "upvaluejoin",
    "traceback"}},
  [SEARCHERS] = {LUA_LOADLIBNAME, NULL, 4, 0,
   {"searchers[1]", "searchers[2]", "searchers[3]", "searchers[4]"}},
};
/* clang-format on */

enum { REQUIRE = GMPRT_LUA_REQUIRE_SLOT, FIRST_SEARCHER = SEARCHERS * PER_LIBRARY };

/* Lua's functions and gmp's, for the whole process. Whoever writes an entry writes the same
 * address, so relaxed access will do; `is_learnt` publishes what a fresh state showed. */
static _Atomic(lua_CFunction) originals[GMPRT_LUA_SLOTS], replacements[GMPRT_LUA_SLOTS];
static atomic_bool is_closure[GMPRT_LUA_SLOTS]; /* Its address alone does not make the original. */
static atomic_bool is_learnt;

/* In the registry. */
static const char package_key, names_key, kept_key;

static uint32_t bit(int number) { return (uint32_t)1 << number % PER_LIBRARY; }

const char *gmprt_lua_slot_library(int slot) { return libraries[slot / PER_LIBRARY].name; }

const char *gmprt_lua_slot_name(int slot) {
  return libraries[slot / PER_LIBRARY].names[slot % PER_LIBRARY];
}

bool gmprt_lua_slot_is_searcher(int slot) { return slot >= FIRST_SEARCHER; }

bool gmprt_lua_slot_is_guarded(int slot) {
  return slot % PER_LIBRARY < libraries[slot / PER_LIBRARY].guarded;
}

static int library_named(const char *name) {
  for (int i = 0; i < SEARCHERS; i++)
    if (name[0] == libraries[i].name[0] && strcmp(name, libraries[i].name) == 0)
      return i;
  return -1;
}

static int slot_named(const char *library, const char *name) {
  for (int slot = library_named(library) * PER_LIBRARY; gmprt_lua_slot_name(slot); slot++)
    if (strcmp(name, gmprt_lua_slot_name(slot)) == 0)
      return slot;
  return -1;
}

bool gmprt_lua_is_standard_module(const char *module) { return library_named(module) >= 0; }

bool gmprt_lua_is_base_function(const char *name) { return slot_named(LUA_GNAME, name) >= 0; }

int gmprt_lua_next_slot(const uint32_t bits[LIBRARIES], int slot) {
  while (slot < GMPRT_LUA_SLOTS && !(bits[slot / PER_LIBRARY] & bit(slot)))
    slot += bits[slot / PER_LIBRARY] ? 1 : PER_LIBRARY - slot % PER_LIBRARY;
  return slot;
}

/* Originals */

bool gmprt_lua_is_original(lua_State *L, int index, int slot) {
  lua_CFunction function = lua_tocfunction(L, index);
  if (!function || function == gmprt_load_relaxed(&originals[slot]))
    return function != NULL;
  if (function != gmprt_load_relaxed(&replacements[slot]))
    return false;
  if (slot != REQUIRE)
    return true;
  lua_getupvalue(L, index, 1); /* gmp wraps the host's `require` as well as Lua's. */
  bool is = lua_tocfunction(L, -1) == gmprt_load_relaxed(&originals[slot]);
  lua_pop(L, 1);
  return is;
}

int gmprt_lua_slot_of(lua_State *L, int index) {
  lua_CFunction function = lua_tocfunction(L, index);
  for (int slot = 0; function && slot < GMPRT_LUA_SLOTS; slot++)
    if (function == gmprt_load_relaxed(&originals[slot]) ||
        function == gmprt_load_relaxed(&replacements[slot]))
      return gmprt_lua_is_original(L, index, slot) ? slot : -1;
  return -1;
}

static int learn(lua_State *L) {
  for (int i = 0; i < SEARCHERS; i++)
    luaL_requiref(L, libraries[i].name, libraries[i].open, false);
  lua_getfield(L, 1 + PACKAGE, "searchers");
  for (int slot = 0; slot < GMPRT_LUA_SLOTS; slot++) {
    if (!gmprt_lua_slot_name(slot))
      continue;
    if (gmprt_lua_slot_is_searcher(slot))
      lua_rawgeti(L, 1 + SEARCHERS, slot - FIRST_SEARCHER + 1);
    else
      lua_getfield(L, 1 + slot / PER_LIBRARY, gmprt_lua_slot_name(slot));
    gmprt_store_relaxed(&originals[slot], lua_tocfunction(L, -1));
    if (lua_iscfunction(L, -1) && lua_getupvalue(L, -1, 1))
      gmprt_store_relaxed(&is_closure[slot], true);
    lua_settop(L, LIBRARIES);
  }
  return 0;
}

/* The host may have changed its own state already, so this looks at a fresh one. */
void gmprt_lua_learn_standard(lua_State *L) {
  if (atomic_load(&is_learnt))
    return;
  lua_State *fresh = gmprt_lua_allocated(L, luaL_newstate());
  lua_pushcfunction(fresh, learn);
  int status = lua_pcall(fresh, 0, 0, 0);
  lua_close(fresh);
  if (status != LUA_OK)
    gmprt_lua_out_of_memory(L);
  atomic_store(&is_learnt, true);
}

void gmprt_lua_note_replacement(const char *library, const char *name, lua_CFunction function) {
  _Atomic(lua_CFunction) *entry = &replacements[slot_named(library, name)];
  if (gmprt_load_relaxed(entry) != function) /* Every new heap comes here, and should not write. */
    gmprt_store_relaxed(entry, function);
}

void gmprt_lua_note_coroutines(lua_State *L) {
  for (int slot = COROUTINE * PER_LIBRARY; gmprt_lua_slot_name(slot); slot++) {
    lua_getfield(L, -1, gmprt_lua_slot_name(slot));
    if (lua_tocfunction(L, -1) != gmprt_load_relaxed(&originals[slot])) {
      gmprt_store_relaxed(&is_closure[slot], true);
      gmprt_store_relaxed(&replacements[slot], lua_tocfunction(L, -1));
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
}

/* Only closures are kept in Lua, where the debug library could find what the host took away. */
void gmprt_lua_keep_original(lua_State *L, int slot) {
  int original = lua_gettop(L);
  if (lua_iscfunction(L, original) && lua_getupvalue(L, original, 1)) {
    gmprt_lua_push_table(L, &kept_key, NULL);
    lua_pushvalue(L, original);
    lua_rawseti(L, -2, slot);
  }
  lua_settop(L, original - 1);
}

bool gmprt_lua_push_original(lua_State *L, int slot) {
  const gmprt_lua_inherited_settings *settings = gmprt_lua_heap_of(L)->inherited;
  int i = slot / PER_LIBRARY;
  if (!settings ||
      !((settings->libraries.removed[i] | settings->libraries.replaced[i]) & bit(slot)))
    return false;
  gmprt_lua_push_table(L, &kept_key, NULL);
  bool is_kept = lua_rawgeti(L, -1, slot) != LUA_TNIL;
  lua_remove(L, -2);
  if (is_kept)
    return true;
  lua_pop(L, 1);
  if (gmprt_load_relaxed(&is_closure[slot]))
    return false;
  lua_CFunction replacement = gmprt_load_relaxed(&replacements[slot]);
  lua_pushcfunction(L, replacement ? replacement : gmprt_load_relaxed(&originals[slot]));
  return true;
}

/* Where a heap has them */

void gmprt_lua_push_package(lua_State *L) {
  int top = lua_gettop(L);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &package_key) == LUA_TTABLE)
    return;
  lua_pushglobaltable(L);
  gmprt_lua_raw_field(L, top + 2, "require");
  bool exists = lua_tocfunction(L, -1) == gmprt_load_relaxed(&originals[REQUIRE]) &&
                lua_getupvalue(L, -1, 1) && lua_istable(L, -1);
  if (!exists) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    exists = gmprt_lua_raw_field(L, lua_gettop(L), LUA_LOADLIBNAME) == LUA_TTABLE;
  }
  if (exists) {
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &package_key);
  } else {
    lua_newtable(L);
  }
  lua_replace(L, top + 1);
  lua_settop(L, top + 1);
}

/* Pushes the table in which scripts find the library, or nil. Notes in `diff` where it is not. */
static bool push_library(lua_State *L, int i, gmprt_lua_library_diff *diff) {
  int top = lua_gettop(L), table = top + 2;
  if (i == SEARCHERS) {
    gmprt_lua_push_package(L);
    gmprt_lua_raw_field(L, top + 1, "searchers");
  } else {
    lua_pushglobaltable(L);
    bool is_global = gmprt_lua_raw_field(L, top + 1, libraries[i].name) == LUA_TTABLE;
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    bool is_loaded = gmprt_lua_raw_field(L, top + 3, libraries[i].name) == LUA_TTABLE;
    diff->not_global |= is_global ? 0 : bit(i);
    diff->not_loaded |= is_loaded ? 0 : bit(i);
    table = i == BASE ? top + 1 : is_global ? top + 2 : top + 4;
  }
  if (i == STRING && !lua_istable(L, table)) { /* Its functions are methods too. */
    lua_pushliteral(L, "");
    luaL_getmetafield(L, -1, "__index");
    table = lua_gettop(L);
  }
  bool exists = lua_istable(L, table);
  lua_copy(L, table, top + 1);
  lua_settop(L, top + exists);
  lua_settop(L, top + 1);
  return exists;
}

/* The place of a searcher in the list at `list`: wherever the original is, as others may have been
 * put before it; or else its usual place, unless another original has that. 0 for none. */
static lua_Integer find_searcher(lua_State *L, int list, int slot) {
  lua_Integer place = 1, usual = slot - FIRST_SEARCHER + 1;
  for (; lua_rawgeti(L, list, place) != LUA_TNIL && !gmprt_lua_is_original(L, -1, slot); place++)
    lua_pop(L, 1);
  if (lua_isnil(L, -1)) {
    lua_pop(L, 1);
    lua_rawgeti(L, list, usual);
    place = usual < place && gmprt_lua_slot_of(L, -1) < 0 ? usual : 0;
  }
  lua_pop(L, 1);
  return place;
}

bool gmprt_lua_has_searcher_slot(lua_State *L, int list, lua_Integer place) {
  for (int slot = FIRST_SEARCHER; gmprt_lua_slot_name(slot); slot++)
    if (find_searcher(L, list, slot) == place)
      return true;
  return false;
}

static void push_key(lua_State *L, int table, int slot) {
  if (gmprt_lua_slot_is_searcher(slot))
    lua_pushinteger(L, find_searcher(L, table, slot));
  else
    lua_pushstring(L, gmprt_lua_slot_name(slot));
}

void gmprt_lua_push_slot(lua_State *L, int slot) {
  int table = lua_gettop(L) + 1;
  luaL_checkstack(L, 8, NULL);
  if (push_library(L, slot / PER_LIBRARY, &(gmprt_lua_library_diff){0})) {
    push_key(L, table, slot);
    lua_pushvalue(L, -1);
    lua_rawget(L, table);
    if (slot == REQUIRE && lua_iscfunction(L, -1) &&
        lua_tocfunction(L, -1) == gmprt_load_relaxed(&replacements[slot]) &&
        !gmprt_lua_is_original(L, -1, slot)) {
      lua_getupvalue(L, -1, 1); /* The host's own, which gmp has wrapped. */
      lua_replace(L, -2);
    }
  }
  lua_settop(L, table + 2);
}

bool gmprt_lua_has_original(lua_State *L, const char *library, const char *name) {
  int top = lua_gettop(L);
  lua_pushglobaltable(L);
  bool has =
      (strcmp(library, LUA_GNAME) == 0 || gmprt_lua_raw_field(L, top + 1, library) == LUA_TTABLE) &&
      gmprt_lua_raw_field(L, lua_gettop(L), name) == LUA_TFUNCTION &&
      gmprt_lua_is_original(L, -1, slot_named(library, name));
  lua_settop(L, top);
  return has;
}

/* Comparing a heap's libraries with Lua's */

/* Pushes the names, by slot. Every spawn looks them all up, and making the strings would be most of
 * that work. */
static void push_names(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &names_key) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_createtable(L, FIRST_SEARCHER, 0);
  for (int slot = 0; slot < FIRST_SEARCHER; slot++) {
    lua_pushstring(L, gmprt_lua_slot_name(slot));
    lua_rawseti(L, -2, slot + 1);
  }
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &names_key);
}

/* Whether the value on top of the stack gives a script what a new heap's would. */
static bool is_standard_data(lua_State *L, int slot) {
  if (slot / PER_LIBRARY == IO) {
    const luaL_Stream *stream = luaL_testudata(L, -1, LUA_FILEHANDLE);
    return strcmp(gmprt_lua_slot_name(slot), "stdin") != 0 || (stream && stream->f == stdin);
  }
  gmprt_lua_push_package(L);
  gmprt_lua_raw_field(L, lua_gettop(L), gmprt_lua_slot_name(slot));
  bool is = lua_rawequal(L, -1, -3);
  lua_pop(L, 2);
  return is;
}

/* The library is on top of the stack, and the names below it. */
static void compare_library(lua_State *L, int i, gmprt_lua_library_diff *result) {
  int table = lua_gettop(L);
  for (int slot = i * PER_LIBRARY; gmprt_lua_slot_name(slot); slot++) {
    if (i == SEARCHERS)
      push_key(L, table, slot);
    else
      lua_rawgeti(L, table - 1, slot + 1);
    bool is_data = libraries[i].data > 0 && !gmprt_lua_slot_name(slot + libraries[i].data);
    if (lua_rawget(L, table) == LUA_TNIL || (is_data && !is_standard_data(L, slot)))
      result->removed[i] |= bit(slot);
    else if (!is_data && !gmprt_lua_is_original(L, -1, slot))
      result->replaced[i] |= bit(slot);
  }
  if (i == PACKAGE) {
    gmprt_lua_push_package(L);
    result->hides_package = !lua_rawequal(L, -1, table);
  }
}

void gmprt_lua_compare_libraries(lua_State *L, gmprt_lua_library_diff *result) {
  *result = (gmprt_lua_library_diff){0};
  luaL_checkstack(L, PER_LIBRARY + LUA_MINSTACK, NULL);
  push_names(L);
  int names = lua_gettop(L);
  for (int i = 0; i < LIBRARIES; i++, lua_settop(L, names)) {
    if (push_library(L, i, result))
      compare_library(L, i, result);
    else if (i == SEARCHERS)
      result->removed[i] = bit(libraries[i].guarded) - 1;
    else if (i != PACKAGE) /* That serves `require` even when unseen. */
      result->not_opened |= bit(i);
  }
  lua_pop(L, 1);
}

/* Opening */

static void remove_slot(lua_State *L, int table, int slot) {
  bool is_searcher = gmprt_lua_slot_is_searcher(slot);
  push_key(L, table, slot);
  lua_Integer place = is_searcher ? lua_tointeger(L, -1) : 0;
  lua_rawget(L, table);
  gmprt_lua_keep_original(L, slot);
  if (!is_searcher) {
    lua_pushnil(L);
    lua_setfield(L, table, gmprt_lua_slot_name(slot));
  }
  for (bool more = place > 0; more; place++) { /* The list must have no gap. */
    more = lua_rawgeti(L, table, place + 1) != LUA_TNIL;
    lua_rawseti(L, table, place);
  }
}

void gmprt_lua_open_standard(lua_State *L, const gmprt_lua_library_diff *diff,
                             const uint64_t seed[2]) {
  luaL_checkstack(L, LIBRARIES + LUA_MINSTACK, NULL);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  int loaded = lua_gettop(L), first = loaded + 1;
  for (int i = 0; i < SEARCHERS; i++) {
    if (diff->not_opened & bit(i))
      lua_pushnil(L);
    else
      luaL_requiref(L, libraries[i].name, libraries[i].open, true);
  }
  lua_getfield(L, first + PACKAGE, "searchers");
  lua_pushvalue(L, first + PACKAGE);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &package_key);
  if (!(diff->not_opened & bit(MATH))) {
    lua_getfield(L, first + MATH, "randomseed");
    lua_pushinteger(L, (lua_Integer)seed[0]);
    lua_pushinteger(L, (lua_Integer)seed[1]);
    lua_call(L, 2, 0);
  }
  uint32_t moved = diff->not_global | diff->not_loaded;
  if (diff->hides_package) {
    gmprt_lua_push_copy(L, first + PACKAGE);
    lua_replace(L, first + PACKAGE);
    moved |= bit(PACKAGE);
  }
  for (int slot = 0; (slot = gmprt_lua_next_slot(diff->removed, slot)) < GMPRT_LUA_SLOTS; slot++)
    remove_slot(L, first + slot / PER_LIBRARY, slot);
  lua_pushnil(L);
  for (int i = 0, nil = lua_gettop(L); i < SEARCHERS; i++) {
    if (moved & bit(i)) {
      lua_pushvalue(L, diff->not_global & bit(i) ? nil : first + i);
      lua_setfield(L, first + BASE, libraries[i].name);
      lua_pushvalue(L, diff->not_loaded & bit(i) ? nil : first + i);
      lua_setfield(L, loaded, libraries[i].name);
    }
  }
  lua_settop(L, loaded - 1);
}
