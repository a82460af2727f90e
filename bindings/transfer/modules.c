/* modules.c: keeping track of the modules that a heap loads, finds and loses. See modules.h.
 *
 * GMPRT_MODULES has the number of each module under its name, and under that number a list of its
 * name, its value, its image, and its loader unless that was its chunk.
 */
#include "transfer/modules.h"

enum { NAME = 1, VALUE, IMAGE, USED_LOADER };

static void push_field(lua_State *L, uint32_t number, int field) {
  lua_rawgeti(L, GMPRT_MODULES, number);
  lua_rawgeti(L, -1, field);
  lua_remove(L, -2);
}

int gmprt_lua_push_module_image(lua_State *L, uint32_t number) {
  push_field(L, number, IMAGE);
  return lua_gettop(L);
}

static void note_change(gmprt_lua_transfer *transfer) {
  gmprt_lua_catalog_release(transfer->catalog);
  transfer->catalog = NULL;
  transfer->module_changes++;
}

void gmprt_lua_inherit_doubt(const gmprt_lua_transfer *transfer, gmprt_lua_module *module) {
  for (size_t i = 0; i < module->imports.count; i++) {
    const gmprt_lua_module *other = gmprt_lua_module_at(transfer, module->imports.items[i]);
    module->is_doubtful |= other->is_doubtful || other->state == GMPRT_MODULE_REPLACED;
  }
}

/* Whatever crossed with a name of the old module's has to be written again. */
static void retire(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number, bool is_replaced) {
  int image = gmprt_lua_push_module_image(L, number);
  lua_Integer end = gmprt_lua_image_end(L, image);
  gmprt_lua_module_at(transfer, number)->had_changed =
      gmprt_lua_image_find_change(L, image, 1, end) < end;
  lua_pop(L, 1);
  gmprt_lua_module_at(transfer, number)->state =
      is_replaced ? GMPRT_MODULE_REPLACED : GMPRT_MODULE_VOID;
  lua_pushnil(L);
  lua_rawseti(L, GMPRT_MODULES, number);
  for (size_t i = number; is_replaced && i < transfer->modules.count; i++)
    gmprt_lua_inherit_doubt(transfer, &transfer->modules.items[i]);
  transfer->retirements++;
  note_change(transfer);
}

bool gmprt_lua_module_is_current(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number) {
  const gmprt_lua_module *module = gmprt_lua_module_at(transfer, number);
  if (module->state != GMPRT_MODULE_CURRENT)
    return false;
  int list = lua_gettop(L) + 1;
  lua_rawgeti(L, GMPRT_MODULES, number);
  if (gmprt_lua_is_global_module(module->version->name)) {
    lua_pushglobaltable(L);
    gmprt_lua_raw_field(L, list + 1, module->version->name + 1);
  } else {
    lua_rawgeti(L, list, NAME);
    lua_rawget(L, GMPRT_LOADED);
  }
  lua_rawgeti(L, list, VALUE);
  bool is_current = lua_rawequal(L, -1, -2);
  lua_settop(L, list - 1);
  if (!is_current) {
    retire(L, transfer, number, true);
    transfer->modules_scanned = false;
  }
  return is_current;
}

uint32_t gmprt_lua_find_last_module(lua_State *L, const char *name) {
  gmprt_lua_raw_field(L, GMPRT_MODULES, name);
  uint32_t number = (uint32_t)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return number;
}

uint32_t gmprt_lua_find_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name) {
  uint32_t number = gmprt_lua_find_last_module(L, name);
  return number && gmprt_lua_module_is_current(L, transfer, number) ? number : 0;
}

void gmprt_lua_push_used_loader(lua_State *L, uint32_t number) {
  push_field(L, number, USED_LOADER);
}

void gmprt_lua_set_used_loader(lua_State *L, uint32_t number, int index) {
  lua_rawgeti(L, GMPRT_MODULES, number);
  lua_pushvalue(L, index);
  lua_rawseti(L, -2, USED_LOADER);
  lua_pop(L, 1);
}

static const char *source_of(lua_State *L, int index) {
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  return function.source;
}

const char *gmprt_lua_module_of_file(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  const char *source = source_of(L, index), *found = "";
  int top = lua_gettop(L);
  for (uint32_t number = 1; source[0] == '@' && !found[0] && number <= transfer->modules.count;
       number++) {
    const gmprt_lua_module *module = gmprt_lua_module_at(transfer, number);
    const char *name = module->version->name;
    if (module->state != GMPRT_MODULE_CURRENT || gmprt_lua_is_preloaded(L, name))
      continue;
    push_field(L, number, VALUE);
    for (lua_pushnil(L); lua_istable(L, top + 1) && !found[0] && lua_next(L, top + 1);
         lua_pop(L, 1))
      if (lua_isfunction(L, -1) && strcmp(source_of(L, -1), source) == 0 &&
          gmprt_lua_recall(L, transfer, top + 3, false).place.module == number)
        found = name;
    lua_settop(L, top);
  }
  return found;
}

/* Adding */

uint32_t gmprt_lua_add_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name,
                              int index, gmprt_lua_module module) {
  uint32_t last = gmprt_lua_find_last_module(L, name);
  if (last && gmprt_lua_module_is_current(L, transfer, last))
    retire(L, transfer, last, false); /* It was met while it was still loading. */
  bool is_again = last && gmprt_lua_module_at(transfer, last)->state == GMPRT_MODULE_REPLACED;
  module.is_doubtful |= is_again;
  module.is_reloaded = is_again || transfer->is_reloading;
  if (!gmprt_array_reserve(&transfer->modules, 1))
    gmprt_lua_out_of_memory(L);
  module.version = gmprt_lua_allocated(L, gmprt_lua_version_new(name, 0));
  transfer->modules.items[transfer->modules.count++] = module;
  uint32_t number = (uint32_t)transfer->modules.count;
  lua_createtable(L, IMAGE, 0);
  lua_pushstring(L, name);
  lua_rawseti(L, -2, NAME);
  lua_pushvalue(L, index);
  lua_rawseti(L, -2, VALUE);
  lua_newtable(L);
  lua_rawseti(L, -2, IMAGE);
  lua_rawseti(L, GMPRT_MODULES, number);
  lua_pushinteger(L, number);
  lua_setfield(L, GMPRT_MODULES, name);
  gmprt_lua_module_at(transfer, number)->state = GMPRT_MODULE_CURRENT;
  note_change(transfer);
  gmprt_lua_image_root(L, transfer, number, index);
  return number;
}

/* Each module gets its own fields before any gets what lies deeper, such as a captured function of
 * another module's. */
static void image_from(lua_State *L, gmprt_lua_transfer *transfer, size_t first) {
  for (int deep = first + 1 == transfer->modules.count; deep < 2; deep++)
    for (size_t i = first; i < transfer->modules.count; i++)
      if (transfer->modules.items[i].state == GMPRT_MODULE_CURRENT)
        gmprt_lua_image_contents(L, transfer, (uint32_t)i + 1, deep, 0);
}

void gmprt_lua_try_adding(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_transfer_body body,
                          void *context, int count) {
  gmprt_lua_transfer *transfer = heap->transfer;
  size_t first = transfer->modules.count;
  if (gmprt_lua_transfer_try(L, heap, body, context, lua_gettop(L) - count + 1, count))
    return;
  for (size_t i = first; i < transfer->modules.count; i++)
    transfer->modules.items[i].state = GMPRT_MODULE_VOID;
  transfer->modules_scanned = false;
  gmprt_lua_throw(L);
}

/* Modules that were loaded unseen, and the host's globals */

typedef struct scan {
  const char *except; /* The module that has just been loaded. */
  enum { NO_GLOBALS, FOREIGN_GLOBALS, ALL_GLOBALS } globals;
  bool thorough, has_learnt;
} scan;

static bool is_foreign(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  if (lua_iscfunction(L, index))
    return !gmprt_lua_is_method(L, index) && !gmprt_lua_recall(L, transfer, index, true).module;
  return lua_type(L, index) == LUA_TUSERDATA && !gmprt_lua_handle_test(L, index) &&
         !gmprt_lua_part_test(L, index) && !luaL_testudata(L, index, LUA_FILEHANDLE) &&
         !gmprt_lua_type_of(L, index);
}

static bool holds_foreign(lua_State *L, gmprt_lua_transfer *transfer, int table) {
  int top = lua_gettop(L);
  bool holds = false;
  for (lua_pushnil(L); !holds && lua_next(L, table); lua_pop(L, 1))
    holds = is_foreign(L, transfer, top + 2);
  lua_settop(L, top);
  return holds;
}

bool gmprt_lua_looks_foreign(lua_State *L, gmprt_lua_transfer *transfer, int index) {
  int top = lua_gettop(L);
  bool looks = !lua_istable(L, index)
                   ? is_foreign(L, transfer, index)
                   : holds_foreign(L, transfer, index) ||
                         (lua_getmetatable(L, index) && holds_foreign(L, transfer, top + 1));
  lua_settop(L, top);
  return looks;
}

static void add_globals(lua_State *L, gmprt_lua_transfer *transfer, const scan *request) {
  lua_pushglobaltable(L);
  int globals = lua_gettop(L), value = globals + 2;
  for (lua_pushnil(L); lua_next(L, globals); lua_settop(L, value - 1)) {
    const char *name = gmprt_lua_as_name(L, value - 1);
    if (!name || lua_isfunction(L, value) || strcmp(name, "arg") == 0)
      continue;
    gmprt_lua_known known = gmprt_lua_recall(L, transfer, value, true);
    if (known.module || known.place.module || known.record)
      continue;
    if (gmprt_lua_looks_foreign(L, transfer, value) ||
        (request->globals == ALL_GLOBALS && lua_istable(L, value) && !gmprt_lua_is_class(L, value)))
      gmprt_lua_add_module(L, transfer, lua_pushfstring(L, ".%s", name), value,
                           (gmprt_lua_module){0});
  }
  lua_pop(L, 1);
}

static int add_unseen(lua_State *L, gmprt_lua_heap *heap, void *context) {
  scan *request = context;
  gmprt_lua_transfer *transfer = heap->transfer;
  size_t first = transfer->modules.count;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  request->has_learnt = gmprt_lua_scan_built_in(L, request->thorough);
  for (lua_pushnil(L); lua_next(L, GMPRT_LOADED); lua_pop(L, 1)) {
    const char *name = gmprt_lua_as_name(L, -2);
    if (name && !gmprt_lua_is_in_every_heap(name) && !gmprt_lua_is_global_module(name) &&
        !(request->except && strcmp(name, request->except) == 0) &&
        !gmprt_lua_find_module(L, transfer, name))
      gmprt_lua_add_module(L, transfer, name, lua_gettop(L), (gmprt_lua_module){0});
  }
  image_from(L, transfer, first);
  size_t first_global = transfer->modules.count;
  if (request->globals != NO_GLOBALS)
    add_globals(L, transfer, request);
  image_from(L, transfer, first_global);
  request->has_learnt |= transfer->modules.count > first;
  return 0;
}

void gmprt_lua_add_unseen_but(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  add_unseen(L, heap, &(scan){.except = name});
}

bool gmprt_lua_scan_modules(lua_State *L, gmprt_lua_transfer *transfer, bool thorough) {
  scan request = {NULL, transfer->opener ? FOREIGN_GLOBALS : NO_GLOBALS, .thorough = thorough};
  gmprt_lua_try_adding(L, transfer->heap, add_unseen, &request, 0);
  transfer->modules_scanned = true;
  return request.has_learnt;
}

void gmprt_lua_learn_modules(lua_State *L, gmprt_lua_heap *heap) {
  bool has_opener = heap->transfer->opener;
  heap->transfer->has_new_opener = false;
  gmprt_lua_try_adding(L, heap, add_unseen,
                       &(scan){.globals = has_opener ? ALL_GLOBALS : NO_GLOBALS}, 0);
}

void gmprt_lua_set_opener(lua_State *L, lua_CFunction opener) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  heap->transfer->opener = opener;
  gmprt_lua_learn_modules(L, heap);
  heap->transfer->has_new_opener = true; /* The host may have more to set. */
}

gmprt_lua_catalog *gmprt_lua_own_catalog(lua_State *L, gmprt_lua_transfer *transfer) {
  const gmprt_lua_catalog *offered = transfer->offered;
  if (transfer->catalog || transfer->modules.count == 0)
    return transfer->catalog ? transfer->catalog : transfer->offered;
  size_t room = transfer->modules.count + (offered ? offered->count : 0);
  gmprt_lua_catalog *catalog = gmprt_lua_allocated(L, gmprt_lua_catalog_new(room));
  for (size_t i = 0; i < transfer->modules.count; i++)
    if (transfer->modules.items[i].state == GMPRT_MODULE_CURRENT)
      gmprt_lua_catalog_add(catalog, transfer->modules.items[i].version);
  for (size_t i = 0; offered && i < offered->count; i++)
    gmprt_lua_catalog_add(catalog, offered->versions[i]);
  return transfer->catalog = catalog;
}

void gmprt_lua_modules_free(gmprt_lua_transfer *transfer) {
  for (size_t i = 0; i < transfer->modules.count; i++) {
    gmprt_lua_version_release(transfer->modules.items[i].version);
    free(transfer->modules.items[i].imports.items);
  }
  free(transfer->modules.items);
  gmprt_lua_catalog_release(transfer->catalog);
  gmprt_lua_catalog_release(transfer->offered);
}
