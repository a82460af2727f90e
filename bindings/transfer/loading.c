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

static void learn_contents(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number) {
  bool has_code = lua_isfunction(L, LOADER) && !lua_iscfunction(L, LOADER);
  gmprt_lua_image_contents(L, transfer, number, true, has_code ? LOADER : 0);
  if (!has_code)
    return;
  gmprt_lua_module *module = gmprt_lua_module_at(transfer, number);
  bool is_preloaded =
      lua_type(L, ARGUMENT) == LUA_TSTRING && strcmp(lua_tostring(L, ARGUMENT), ":preload:") == 0;
  lua_Debug loader;
  lua_pushvalue(L, LOADER);
  lua_getinfo(L, ">S", &loader);
  bool is_module = is_preloaded || strcmp(loader.what, "main") == 0;
  bool stands_alone = is_module && gmprt_lua_stands_alone(L, LOADER);
  if (is_preloaded || !is_module)
    gmprt_lua_set_used_loader(L, number, LOADER);
  gmprt_lua_version *own = module->version;
  own->hash = is_module ? gmprt_lua_hash_code(L, LOADER) : hash_functions(L, number);
  gmprt_lua_version *offered = gmprt_lua_catalog_find(transfer->offered, own->name);
  if (offered && offered->hash == own->hash) {
    gmprt_refcount_retain(&offered->references);
    module->version = offered;
    gmprt_lua_version_release(own);
  } else if (!gmprt_lua_version_keep_loader(L, own, LOADER, stands_alone)) {
    gmprt_lua_out_of_memory(L);
  }
}

typedef struct loaded {
  const char *name;
  gmprt_lua_module module;
  uint64_t began_at;
} loaded;

static int add_loaded(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const loaded *request = context;
  gmprt_lua_add_unseen_but(L, heap, request->name);
  uint32_t number =
      gmprt_lua_add_module(L, heap->transfer, request->name, LOADED_VALUE, request->module);
  gmprt_lua_module *module = gmprt_lua_module_at(heap->transfer, number);
  for (uint32_t other = 1; other < number; other++)
    if (gmprt_lua_module_at(heap->transfer, other)->imported_at > request->began_at)
      gmprt_lua_append(L, &module->imports, other);
  module->imported_at = ++heap->transfer->clock;
  gmprt_lua_inherit_doubt(heap->transfer, module);
  learn_contents(L, heap->transfer, number);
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
                    note.began_at};
  if (!gmprt_lua_is_in_every_heap(name) && !gmprt_lua_is_global_module(name))
    gmprt_lua_try_adding(L, heap, add_loaded, &request, ARGUMENT);
}

gmprt_lua_load_note gmprt_lua_module_loading(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  bool is_local = !heap->base.main && gmprt_lua_is_preloaded(L, name);
  heap->transfer->loads++;
  return (gmprt_lua_load_note){heap->transfer->changed_imports, heap->transfer->clock, is_local};
}

static int check_import(lua_State *L, gmprt_lua_heap *heap, void *name) {
  uint32_t number = gmprt_lua_find_module(L, heap->transfer, name);
  if (!number)
    return 0;
  int image = gmprt_lua_push_module_image(L, number);
  lua_Integer end = gmprt_lua_image_end(L, image);
  lua_Integer limit = end < GMPRT_LUA_ALLOWANCE ? end : GMPRT_LUA_ALLOWANCE;
  lua_Integer start = gmprt_lua_image_find_change(L, image, 1, limit);
  gmprt_lua_module_at(heap->transfer, number)->imported_at = ++heap->transfer->clock;
  heap->transfer->changed_imports +=
      start < limit && gmprt_lua_image_section(L, image, start).end <= limit;
  return 0;
}

void gmprt_lua_module_imported(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  if (heap->transfer->has_new_opener && strcmp(name, "gmp") == 0)
    gmprt_lua_learn_modules(L, heap);
  if (heap->transfer->loads > 0 &&
      !gmprt_lua_transfer_try(L, heap, check_import, (void *)name, 0, 0))
    gmprt_lua_throw(L);
}

/* Runs with the collector stopped, so that no finalizer can take another offer meanwhile. */
static int load_chunk(lua_State *L, gmprt_lua_heap *heap, void *context) {
  (void)heap;
  const gmprt_lua_version *version = context;
  if (luaL_loadbufferx(L, version->chunk.bytes, version->chunk.end, version->name, "b") != LUA_OK)
    gmprt_lua_throw(L);
  lua_pushstring(L, version->argument);
  return 2;
}

/* A heap that is loading a module again takes the offer only if that is newer than what it had. An
 * inherited loader of the same code is better than a chunk, as it brings the globals that it reads.
 */
static int push_offered(lua_State *L, gmprt_lua_heap *heap, void *name) {
  gmprt_lua_transfer *transfer = heap->transfer;
  uint32_t last = gmprt_lua_find_last_module(L, name);
  const gmprt_lua_version *offered = gmprt_lua_catalog_find(transfer->offered, name);
  if (!offered || (transfer->is_reloading && !gmprt_lua_was_preloaded(offered)) ||
      (last && gmprt_lua_module_at(transfer, last)->version->loaded_at >= offered->loaded_at))
    return 0;
  /* Another offer may come while a loader is decoded, so the heap's settings keep this one. */
  const gmprt_lua_version *inherited =
      heap->inherited ? gmprt_lua_catalog_find(heap->inherited->catalog, name) : NULL;
  if (offered == inherited && gmprt_lua_push_inherited_loader(L, heap, name)) {
    lua_pushstring(L, inherited->argument);
    return 2;
  }
  if (!offered->chunk.end)
    return 0;
  gmprt_lua_try_adding(L, heap, load_chunk, (void *)offered, 0);
  return 2;
}

bool gmprt_lua_push_offered_loader(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  int top = lua_gettop(L);
  if (heap->transfer->offered && !gmprt_lua_is_preloaded(L, name) &&
      !gmprt_lua_transfer_try(L, heap, push_offered, (void *)name, 0, 0))
    gmprt_lua_throw(L);
  return lua_gettop(L) > top;
}
