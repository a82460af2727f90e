/* loading.c: what `require` tells transfer/ of a module that it loads, and the code that it is
 * given for one that another heap has loaded. */
#include "transfer/modules.h"

enum { LOADED_VALUE = 1, LOADER, ARGUMENT };

/* The code of a module whose loader is not its chunk, as with Fennel, is known by its functions. */
static uint64_t hash_functions(lua_State *L, uint32_t number) {
  int image = gmprt_lua_push_module_image(L, number);
  uint64_t hash = 0;
  for (lua_Integer start = 1; start < gmprt_lua_image_end(L, image); lua_settop(L, image)) {
    gmprt_vm_section section = gmprt_lua_image_section(L, image, start);
    lua_rawgeti(L, image, start);
    hash += section.kind == GMPRT_SECTION_CLOSURE ? gmprt_lua_hash_code(L, image + 1) : 0;
    start = section.end;
  }
  lua_pop(L, 1);
  return hash;
}

/* A script's global is not in other heaps, so what a module has made of it may differ there. */
static bool is_script_global(lua_State *L, gmprt_lua_transfer *transfer, int value) {
  const char *name = gmprt_lua_as_name(L, value - 1);
  return name && !gmprt_lua_is_common_global(name) &&
         !gmprt_lua_has_name(gmprt_lua_recall(L, transfer, value, false));
}

static bool reads_script_global(lua_State *L, gmprt_lua_transfer *transfer) {
  lua_newtable(L);
  lua_pushglobaltable(L);
  int globals = lua_gettop(L), names = globals - 1;
  lua_Integer count = 0;
  for (lua_pushnil(L); lua_next(L, globals); lua_pop(L, 1)) {
    if (is_script_global(L, transfer, globals + 2)) {
      lua_pushvalue(L, -2);
      lua_rawseti(L, names, ++count);
    }
  }
  bool reads = false;
  gmprt_lua_code *code = NULL;
  lua_pushvalue(L, LOADER);
  if (count > 0 && gmprt_lua_code_of_function(L, NULL, &code) != GMPRT_OK)
    gmprt_lua_out_of_memory(L);
  for (; count > 0 && !reads; count--, lua_pop(L, 1)) {
    lua_rawgeti(L, names, count);
    for (size_t i = (size_t)code->upvalue_count; i < code->uses.count; i++)
      reads |= gmprt_lua_use_is(&code->uses.items[i], lua_tostring(L, -1)) &&
               !code->uses.items[i].lines[GMPRT_LUA_ASSIGNS];
  }
  gmprt_lua_code_release(code);
  lua_settop(L, names - 1);
  return reads;
}

static void learn_contents(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                           uint64_t hash) {
  bool has_code = lua_isfunction(L, LOADER) && !lua_iscfunction(L, LOADER);
  bool is_preloaded =
      lua_type(L, ARGUMENT) == LUA_TSTRING && strcmp(lua_tostring(L, ARGUMENT), ":preload:") == 0;
  if (has_code && !hash && !is_preloaded && !transfer->opener && reads_script_global(L, transfer))
    gmprt_lua_module_at(transfer, number)->is_doubtful = true;
  gmprt_lua_image_contents(L, transfer, number, true, has_code ? LOADER : 0);
  if (!has_code)
    return;
  lua_Debug loader;
  lua_pushvalue(L, LOADER);
  lua_getinfo(L, ">S", &loader);
  bool is_module = is_preloaded || strcmp(loader.what, "main") == 0;
  bool stands_alone = is_module && gmprt_lua_stands_alone(L, LOADER);
  if (is_preloaded || !is_module)
    gmprt_lua_set_used_loader(L, number, LOADER);
  gmprt_lua_version *own = gmprt_lua_module_at(transfer, number)->version;
  if (!hash)
    hash = is_module ? gmprt_lua_hash_code(L, LOADER) : hash_functions(L, number);
  own->hash = hash;
  gmprt_lua_version *offered = gmprt_lua_catalog_find(transfer->offered, own->name);
  if (offered && offered->hash == own->hash) {
    gmprt_refcount_retain(&offered->references);
    gmprt_lua_module_at(transfer, number)->version = offered;
    gmprt_lua_version_release(own);
  } else if (!gmprt_lua_version_keep_loader(L, own, LOADER, stands_alone)) {
    gmprt_lua_out_of_memory(L);
  }
}

typedef struct loaded {
  const char *name;
  gmprt_lua_module module;
  gmprt_lua_load_note note;
} loaded;

static int add_loaded(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const loaded *request = context;
  gmprt_lua_add_unseen_but(L, heap, request->name);
  uint32_t number =
      gmprt_lua_add_module(L, heap->transfer, request->name, LOADED_VALUE, request->module);
  gmprt_lua_module *module = gmprt_lua_module_at(heap->transfer, number);
  for (uint32_t other = 1; other < number; other++)
    if (gmprt_lua_module_at(heap->transfer, other)->imported_at > request->note.began_at)
      gmprt_lua_append(L, &module->imports, other);
  module->imported_at = ++heap->transfer->clock;
  gmprt_lua_inherit_doubt(heap->transfer, module);
  learn_contents(L, heap->transfer, number, request->note.hash);
  return 0;
}

void gmprt_lua_module_loaded(lua_State *L, gmprt_lua_heap *heap, const char *name,
                             gmprt_lua_load_note note) {
  gmprt_lua_transfer *transfer = heap->transfer;
  transfer->modules_scanned = false;
  transfer->loads--;
  loaded request = {name,
                    {.was_seen = true,
                     .is_doubtful = transfer->changed_imports != note.changed_imports,
                     .is_local = note.is_local},
                    note};
  if (!gmprt_lua_is_in_every_heap(name) && !gmprt_lua_is_global_module(name))
    gmprt_lua_try_adding(L, heap, add_loaded, &request, ARGUMENT);
}

gmprt_lua_load_note gmprt_lua_module_loading(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  bool is_local = !heap->base.main && gmprt_lua_is_preloaded(L, name);
  heap->transfer->loads++;
  return (gmprt_lua_load_note){heap->transfer->changed_imports, heap->transfer->clock, 0, is_local};
}

static bool has_changed(lua_State *L, uint32_t number) {
  int image = gmprt_lua_push_module_image(L, number);
  lua_Integer end = gmprt_lua_image_end(L, image);
  lua_Integer limit = end < GMPRT_LUA_ALLOWANCE ? end : GMPRT_LUA_ALLOWANCE;
  lua_Integer start = gmprt_lua_image_find_change(L, image, 1, limit);
  bool has = start < limit && gmprt_lua_image_section(L, image, start).end <= limit;
  lua_pop(L, 1);
  return has;
}

/* The importer may call on what this one has imported, all of which has lower numbers. */
static int check_import(lua_State *L, gmprt_lua_heap *heap, void *name) {
  gmprt_lua_transfer *transfer = heap->transfer;
  uint32_t number = gmprt_lua_find_module(L, transfer, name);
  uint64_t now = ++transfer->clock;
  if (number)
    gmprt_lua_module_at(transfer, number)->imported_at = now;
  for (; number > 0; number--) {
    const gmprt_lua_module *module = gmprt_lua_module_at(transfer, number);
    if (module->imported_at != now || module->state != GMPRT_MODULE_CURRENT)
      continue;
    for (size_t i = 0; i < module->imports.count; i++)
      gmprt_lua_module_at(transfer, module->imports.items[i])->imported_at = now;
    transfer->changed_imports += has_changed(L, number);
  }
  return 0;
}

void gmprt_lua_module_imported(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  if (heap->transfer->has_new_opener && strcmp(name, "gmp") == 0)
    gmprt_lua_learn_modules(L, heap);
  if (heap->transfer->loads > 0 &&
      !gmprt_lua_transfer_try(L, heap, check_import, (void *)name, 0, 0))
    gmprt_lua_throw(L);
}

/* A finalizer may take another offer meanwhile, so the version is held. */
static void load_chunk(lua_State *L, gmprt_lua_version *version) {
  gmprt_refcount_retain(&version->references);
  int status = luaL_loadbufferx(L, version->chunk.bytes, version->chunk.end, version->name, "b");
  gmprt_lua_version_release(version);
  if (status != LUA_OK)
    gmprt_lua_throw(L);
}

/* A heap that is loading a module again takes the offer only if that is newer than what it had. */
static gmprt_lua_version *find_offer(lua_State *L, const gmprt_lua_transfer *transfer,
                                     const char *name) {
  uint32_t last = gmprt_lua_find_last_module(L, name);
  gmprt_lua_version *offered = gmprt_lua_catalog_find(transfer->offered, name);
  if (!offered || (transfer->is_reloading && !gmprt_lua_was_preloaded(offered)) ||
      (last && gmprt_lua_module_at(transfer, last)->version->loaded_at >= offered->loaded_at))
    return NULL;
  return offered;
}

typedef struct offer {
  const char *name;
  uint64_t hash; /* Of the chunk that was taken. */
} offer;

/* An inherited loader of the same code is better than a chunk, as it brings the globals that it
 * reads. */
static int push_offered(lua_State *L, gmprt_lua_heap *heap, void *context) {
  offer *request = context;
  const gmprt_lua_version *offered = find_offer(L, heap->transfer, request->name);
  if (!offered)
    return 0;
  bool is_inherited =
      heap->inherited && offered == gmprt_lua_catalog_find(heap->inherited->catalog, request->name);
  lua_pushstring(L, offered->argument);
  if (!is_inherited || !gmprt_lua_push_inherited_loader(L, heap, request->name)) {
    gmprt_lua_version *version = find_offer(L, heap->transfer, request->name);
    if (!version || !version->chunk.end)
      return 0;
    request->hash = version->hash;
    load_chunk(L, version);
  }
  lua_insert(L, -2);
  return 2;
}

bool gmprt_lua_push_offered_loader(lua_State *L, gmprt_lua_heap *heap, const char *name,
                                   uint64_t *hash) {
  int top = lua_gettop(L);
  offer request = {name, 0};
  if (heap->transfer->offered && !gmprt_lua_is_preloaded(L, name) &&
      !gmprt_lua_transfer_try(L, heap, push_offered, &request, 0, 0))
    gmprt_lua_throw(L);
  *hash = request.hash;
  return lua_gettop(L) > top;
}
