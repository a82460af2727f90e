/* heritage.c: what a new heap inherits from the one that starts it.
 *
 * Invariants:
 *   - A heritage is constant once made, and is used again for as long as it is true.
 *   - Only the main heap is asked which standard functions exist. Other heaps pass the answer on.
 *   - A heritage lists the loaders that its own heap added to package.preload; its parent has the
 *     rest.
 */
#include <lualib.h>

#include "transfer/state.h"

enum { MAX_FUNCTIONS = 40, SEARCHERS = 4 };

typedef struct library {
  const char *name;
  lua_CFunction open;
  const char *functions[MAX_FUNCTIONS]; /* Up to a NULL. */
} library;

/* clang-format off */
static const library libraries[] = {
  {LUA_GNAME, luaopen_base,
   {"assert", "collectgarbage", "dofile", "error", "getmetatable", "ipairs", "load", "loadfile",
    "next", "pairs", "pcall", "print", "rawequal", "rawget", "rawlen", "rawset", "require",
    "select", "setmetatable", "tonumber", "tostring", "type", "warn", "xpcall"}},
  {LUA_LOADLIBNAME, luaopen_package, {"loadlib", "searchpath"}},
  {LUA_COLIBNAME, luaopen_coroutine,
   {"close", "create", "isyieldable", "resume", "running", "status", "wrap", "yield"}},
  {LUA_TABLIBNAME, luaopen_table, {"concat", "insert", "move", "pack", "remove", "sort", "unpack"}},
  {LUA_IOLIBNAME, luaopen_io,
   {"close", "flush", "input", "lines", "open", "output", "popen", "read", "stderr", "stdin",
    "stdout", "tmpfile", "type", "write"}},
  {LUA_OSLIBNAME, luaopen_os,
   {"clock", "date", "difftime", "execute", "exit", "getenv", "remove", "rename", "setlocale",
    "time", "tmpname"}},
  {LUA_STRLIBNAME, luaopen_string,
   {"byte", "char", "dump", "find", "format", "gmatch", "gsub", "len", "lower", "match", "pack",
    "packsize", "rep", "reverse", "sub", "unpack", "upper"}},
  {LUA_MATHLIBNAME, luaopen_math,
   {"abs", "acos", "asin", "atan", "ceil", "cos", "deg", "exp", "floor", "fmod", "log", "max",
    "min", "modf", "rad", "random", "randomseed", "sin", "sqrt", "tan", "tointeger", "type", "ult",
    "atan2", "cosh", "frexp", "ldexp", "log10", "pow", "sinh", "tanh"}},
  {LUA_UTF8LIBNAME, luaopen_utf8, {"char", "codepoint", "codes", "len", "offset"}},
  {LUA_DBLIBNAME, luaopen_debug,
   {"debug", "gethook", "getinfo", "getlocal", "getmetatable", "getregistry", "getupvalue",
    "getuservalue", "setcstacklimit", "sethook", "setlocal", "setmetatable", "setupvalue",
    "setuservalue", "traceback", "upvalueid", "upvaluejoin"}},
};
/* clang-format on */

enum { LIBRARIES = sizeof libraries / sizeof *libraries };

/* What a library lacks: a bit for each function, and these. */
#define NOT_GLOBAL ((uint64_t)1 << MAX_FUNCTIONS)
#define NOT_LOADED (NOT_GLOBAL << 1)
#define NOT_OPENED (NOT_GLOBAL << 2)

/* The standard libraries as the host left them. Compared as bytes. */
typedef struct standard {
  uint64_t lacks[LIBRARIES];
  uint64_t searcher_count;
  lua_CFunction searchers[SEARCHERS];
} standard;

/* An entry of package.preload: one of a C function, a message, or why it could not be sent. */
typedef struct loader {
  char *name, *refusal;
  lua_CFunction function;
  gmprt_box *message;
} loader;

struct gmprt_lua_heritage {
  atomic_uint references;
  gmprt_lua_heritage *parent;
  standard standard;
  lua_CFunction opener;
  char *path, *cpath; /* NULL to leave the default. */
  GMPRT_ARRAY(loader) loaders;
};

static const char loaders_key; /* In the registry: package.preload as it was for the bequest. */

bool gmprt_lua_is_standard_module(const char *module) {
  for (size_t i = 0; i < LIBRARIES; i++)
    if (module[0] == libraries[i].name[0] && strcmp(module, libraries[i].name) == 0)
      return true;
  return false;
}

bool gmprt_lua_is_base_function(const char *name) {
  for (const char *const *function = libraries[0].functions; *function; function++)
    if (strcmp(name, *function) == 0)
      return true;
  return false;
}

lua_CFunction gmprt_lua_heritage_opener(const gmprt_lua_heritage *heritage) {
  return heritage->opener;
}

void gmprt_lua_heritage_release(gmprt_lua_heritage *heritage) {
  while (heritage && gmprt_lua_drop(heritage)) {
    gmprt_lua_heritage *parent = heritage->parent;
    for (size_t i = 0; i < heritage->loaders.count; i++) {
      loader *entry = &heritage->loaders.items[i];
      if (entry->message)
        entry->message->destroy(entry->message);
      free(entry->name);
      free(entry->refusal);
    }
    free(heritage->loaders.items);
    free(heritage->path);
    free(heritage->cpath);
    free(heritage);
    heritage = parent;
  }
}

void gmprt_lua_push_package(lua_State *L) {
  static const char package_key;
  int top = lua_gettop(L);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &package_key) == LUA_TTABLE)
    return;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bool exists = gmprt_lua_raw_field(L, top + 2, LUA_LOADLIBNAME) == LUA_TTABLE;
  if (!exists) { /* Lua's own `require` still has it. */
    lua_pushglobaltable(L);
    gmprt_lua_raw_field(L, lua_gettop(L), "require");
    exists = lua_iscfunction(L, -1) && lua_getupvalue(L, -1, 1) && lua_istable(L, -1);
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

/* Taking stock. These work with the following on the stack. */

enum { GLOBALS = 1, PRELOAD, PACKAGE, PATH, CPATH, NAMES };

/* Pushes the names of all the functions, MAX_FUNCTIONS places to a library. Every spawn looks them
 * all up, and making the strings would be most of that work. */
static void push_names(lua_State *L) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, libraries) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_createtable(L, LIBRARIES * MAX_FUNCTIONS, 0);
  for (int i = 0; i < LIBRARIES; i++) {
    for (int j = 0; libraries[i].functions[j]; j++) {
      lua_pushstring(L, libraries[i].functions[j]);
      lua_rawseti(L, -2, i * MAX_FUNCTIONS + j + 1);
    }
  }
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, libraries);
}

static bool strings_have_methods(lua_State *L) {
  lua_pushliteral(L, "");
  bool have = lua_getmetatable(L, -1);
  lua_pop(L, have ? 2 : 1);
  return have;
}

static uint64_t survey_library(lua_State *L, const library *subject) {
  int top = lua_gettop(L);
  bool is_global = gmprt_lua_raw_field(L, GLOBALS, subject->name) == LUA_TTABLE;
  bool is_loaded = gmprt_lua_raw_field(L, GMPRT_LOADED, subject->name) == LUA_TTABLE;
  uint64_t lacks = (is_global ? 0 : NOT_GLOBAL) | (is_loaded ? 0 : NOT_LOADED);
  int table = subject->open == luaopen_base ? GLOBALS : top + (is_global ? 1 : 2);
  if (lua_istable(L, table)) {
    for (int i = 0; subject->functions[i]; i++) {
      lua_rawgeti(L, NAMES, (subject - libraries) * MAX_FUNCTIONS + i + 1);
      if (lua_rawget(L, table) == LUA_TNIL)
        lacks |= (uint64_t)1 << i;
    }
  } else if (subject->open != luaopen_package &&
             (subject->open != luaopen_string || !strings_have_methods(L))) {
    lacks |= NOT_OPENED; /* The other two serve `require` and string methods even when unseen. */
  }
  lua_settop(L, top);
  return lacks;
}

static void survey(lua_State *L, standard *result) {
  *result = (standard){.searcher_count = SEARCHERS};
  luaL_checkstack(L, MAX_FUNCTIONS + LUA_MINSTACK, NULL);
  push_names(L);
  for (size_t i = 0; i < LIBRARIES; i++)
    result->lacks[i] = survey_library(L, &libraries[i]);
  if (gmprt_lua_raw_field(L, PACKAGE, "searchers") != LUA_TTABLE) {
    result->searcher_count = 0;
  } else if (lua_rawlen(L, -1) < SEARCHERS) {
    result->searcher_count = lua_rawlen(L, -1);
    for (size_t i = 0; i < result->searcher_count; i++, lua_pop(L, 1)) {
      lua_rawgeti(L, -1, (lua_Integer)i + 1);
      result->searchers[i] = lua_tocfunction(L, -1);
    }
  }
  lua_settop(L, CPATH);
}

static bool is_same_text(lua_State *L, int index, const char *text) {
  return lua_type(L, index) == LUA_TSTRING ? text && strcmp(text, lua_tostring(L, index)) == 0
                                           : !text;
}

static bool has_same_settings(lua_State *L, const gmprt_lua_heritage *heritage,
                              const standard *present, lua_CFunction opener) {
  return heritage && heritage->opener == opener &&
         memcmp(&heritage->standard, present, sizeof *present) == 0 &&
         is_same_text(L, PATH, heritage->path) && is_same_text(L, CPATH, heritage->cpath);
}

/* Whether every entry of the table at `part` is also in the one at `whole`. */
static bool is_within(lua_State *L, int part, int whole) {
  int top = lua_gettop(L);
  bool is = true;
  for (lua_pushnil(L); is && lua_next(L, part); lua_pop(L, 2)) {
    lua_pushvalue(L, -2);
    lua_rawget(L, whole);
    is = lua_rawequal(L, -1, -2);
  }
  lua_settop(L, top);
  return is;
}

static bool has_same_loaders(lua_State *L) {
  int old = lua_gettop(L) + 1;
  bool has = lua_rawgetp(L, LUA_REGISTRYINDEX, &loaders_key) == LUA_TTABLE &&
             is_within(L, old, PRELOAD) && is_within(L, PRELOAD, old);
  lua_pop(L, 1);
  return has;
}

static bool has_no_loaders(lua_State *L) {
  lua_pushnil(L);
  bool has_some = lua_next(L, PRELOAD);
  lua_pop(L, has_some ? 2 : 0);
  return !has_some;
}

static char *copy_text(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TSTRING)
    return NULL;
  char *copy = strdup(lua_tostring(L, index));
  if (!copy)
    gmprt_lua_transfer_exhausted(L);
  return copy;
}

static int encode_loader(lua_State *L) {
  loader *entry = lua_touserdata(L, 2);
  entry->message = gmprt_lua_encode(L, lua_touserdata(L, 3), 1, 1, "loader");
  return 0;
}

/* Adds the name and the loader on top of the stack. One that cannot cross is no error until
 * required. */
static void add_loader(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_heritage *heritage) {
  int top = lua_gettop(L);
  if (!gmprt_array_extend(&heritage->loaders, 1))
    gmprt_lua_transfer_exhausted(L);
  loader *entry = &heritage->loaders.items[heritage->loaders.count - 1];
  entry->name = copy_text(L, top - 1);
  if (lua_iscfunction(L, top) && !lua_getupvalue(L, top, 1)) {
    entry->function = lua_tocfunction(L, top);
    return;
  }
  lua_pushcfunction(L, encode_loader);
  lua_pushvalue(L, top);
  lua_pushlightuserdata(L, entry);
  lua_pushlightuserdata(L, heap);
  int status = lua_pcall(L, 3, 0, 0);
  if (status != LUA_OK && (status != LUA_ERRRUN || lua_type(L, -1) != LUA_TSTRING))
    gmprt_lua_throw(L);
  if (status != LUA_OK)
    entry->refusal = copy_text(L, -1);
  lua_settop(L, top);
}

static void add_loaders(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_heritage *heritage) {
  lua_newtable(L);
  int copy = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, PRELOAD); lua_pop(L, 1)) {
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, copy);
  }
  for (lua_pushnil(L); lua_next(L, copy); lua_pop(L, 1))
    if (lua_type(L, -2) == LUA_TSTRING)
      add_loader(L, heap, heritage);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &loaders_key);
}

/* Makes the heritage in `*out`, which owns it even if this raises. */
static void bequeath(lua_State *L, gmprt_lua_heap *heap, const standard *present,
                     gmprt_lua_heritage **out) {
  gmprt_lua_heritage *heritage = *out = calloc(1, sizeof *heritage);
  if (!heritage)
    gmprt_lua_transfer_exhausted(L);
  atomic_init(&heritage->references, 1);
  heritage->parent = heap->heritage ? gmprt_lua_retain(heap->heritage) : NULL;
  heritage->standard = *present;
  heritage->opener = heap->transfer->opener;
  heritage->path = copy_text(L, PATH);
  heritage->cpath = copy_text(L, CPATH);
  add_loaders(L, heap, heritage);
  gmprt_lua_heritage_release(heap->transfer->bequest);
  heap->transfer->bequest = gmprt_lua_retain(heritage);
}

static int take(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_heritage **out = (gmprt_lua_heritage **)context;
  gmprt_lua_transfer *transfer = heap->transfer;
  gmprt_lua_push_globals(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  gmprt_lua_push_package(L);
  gmprt_lua_raw_field(L, PACKAGE, "path");
  gmprt_lua_raw_field(L, PACKAGE, "cpath");
  standard present;
  if (heap->heritage)
    present = heap->heritage->standard;
  else
    survey(L, &present);
  if (has_same_settings(L, heap->heritage, &present, transfer->opener) && has_no_loaders(L))
    *out = gmprt_lua_retain(heap->heritage);
  else if (has_same_settings(L, transfer->bequest, &present, transfer->opener) &&
           has_same_loaders(L))
    *out = gmprt_lua_retain(transfer->bequest);
  else
    bequeath(L, heap, &present, out);
  return 0;
}

gmprt_lua_heritage *gmprt_lua_heritage_take(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_heritage *heritage = NULL;
  heap->transfer->epoch++;
  if (!gmprt_lua_transfer_try(L, heap, take, (void *)&heritage, 0, 0)) {
    gmprt_lua_heritage_release(heritage);
    gmprt_lua_throw(L);
  }
  return heritage;
}

/* Inheriting */

static const loader *find_loader(const gmprt_lua_heritage *heritage, const char *name) {
  for (; heritage; heritage = heritage->parent)
    for (size_t i = 0; i < heritage->loaders.count; i++)
      if (strcmp(name, heritage->loaders.items[i].name) == 0)
        return &heritage->loaders.items[i];
  return NULL;
}

/* The __index of package.preload. */
static int inherit_loader(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, lua_upvalueindex(1));
  const loader *entry =
      lua_type(L, 2) == LUA_TSTRING ? find_loader(heap->heritage, lua_tostring(L, 2)) : NULL;
  if (!entry)
    return 0;
  if (entry->refusal)
    return luaL_error(L, "package.preload[\"%s\"] could not be inherited: %s", entry->name,
                      entry->refusal);
  if (entry->message) {
    gmprt_lua_transfer_open(L, heap); /* A host's opener may get here early. */
    return gmprt_lua_decode(L, heap, entry->message);
  }
  lua_pushcfunction(L, entry->function);
  return 1;
}

static void inherit_loaders(lua_State *L, gmprt_lua_heap *heap) {
  const gmprt_lua_heritage *heritage = heap->heritage;
  while (heritage && heritage->loaders.count == 0)
    heritage = heritage->parent;
  if (!heritage)
    return;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_createtable(L, 0, 1);
  lua_pushlightuserdata(L, heap);
  lua_pushcclosure(L, inherit_loader, 1);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}

/* Keeps, in the package library on top of the stack, only the searchers that the host kept. */
static void trim_searchers(lua_State *L, const standard *kept) {
  lua_newtable(L);
  lua_getfield(L, -2, "searchers");
  for (int i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++, lua_pop(L, 1)) {
    for (size_t j = 0; j < kept->searcher_count; j++) {
      if (lua_tocfunction(L, -1) == kept->searchers[j]) {
        lua_pushvalue(L, -1);
        lua_rawseti(L, -4, (lua_Integer)lua_rawlen(L, -4) + 1);
      }
    }
  }
  lua_pop(L, 2);
  lua_setfield(L, -2, "searchers");
}

static void set_text(lua_State *L, const char *field, const char *text) {
  if (text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
  }
}

static void set_up_package(lua_State *L, const gmprt_lua_heritage *heritage) {
  set_text(L, "path", heritage->path);
  set_text(L, "cpath", heritage->cpath);
  if (heritage->standard.searcher_count < SEARCHERS)
    trim_searchers(L, &heritage->standard);
  gmprt_lua_push_package(L); /* Before it may be hidden. */
  lua_pop(L, 1);
}

/* Takes from the library at `index` what the host took from its own. */
static void trim_library(lua_State *L, int index, const library *subject, uint64_t lacks) {
  for (int i = 0; subject->functions[i]; i++) {
    if (lacks >> i & 1) {
      lua_pushnil(L);
      lua_setfield(L, index, subject->functions[i]);
    }
  }
  if (lacks & NOT_GLOBAL) {
    lua_pushnil(L);
    lua_setglobal(L, subject->name);
  }
  if (lacks & NOT_LOADED) {
    lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    lua_pushnil(L);
    lua_setfield(L, -2, subject->name);
    lua_pop(L, 1);
  }
}

void gmprt_lua_heritage_open(lua_State *L, gmprt_lua_heap *heap) {
  const gmprt_lua_heritage *heritage = heap->heritage;
  const uint64_t *lacks = heritage->standard.lacks;
  int top = lua_gettop(L);
  luaL_checkstack(L, LIBRARIES + LUA_MINSTACK, NULL);
  for (size_t i = 0; i < LIBRARIES; i++) {
    if (lacks[i] & NOT_OPENED)
      lua_pushnil(L);
    else
      luaL_requiref(L, libraries[i].name, libraries[i].open, true);
    if (libraries[i].open == luaopen_package)
      set_up_package(L, heritage);
  }
  for (int i = 0; i < LIBRARIES; i++)
    if (lacks[i] && !(lacks[i] & NOT_OPENED))
      trim_library(L, top + 1 + i, &libraries[i], lacks[i]);
  lua_settop(L, top);
  inherit_loaders(L, heap);
  if (heritage->opener) {
    lua_pushcfunction(L, heritage->opener);
    lua_call(L, 0, 0);
  }
}
