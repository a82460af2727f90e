/* inherited_settings.c: what a new heap inherits: package.path, cpath, preload and searchers,
 * the code of modules, and its standard functions.
 *
 * Invariants:
 *   - Settings are used again for as long as they are true of the heap that took them.
 *   - They list the loaders and the replacements for standard functions that their own heap added.
 *     Their parent has the rest.
 */
#include "transfer/setting.h"

/* In the registry. */
static const char loaders_key; /* package.preload as it was for the children's settings. */

static gmprt_lua_inherited_settings *retain(gmprt_lua_inherited_settings *settings) {
  if (settings)
    gmprt_refcount_retain(&settings->references);
  return settings;
}

void gmprt_lua_settings_release(gmprt_lua_inherited_settings *settings) {
  while (settings && gmprt_refcount_release(&settings->references)) {
    gmprt_lua_inherited_settings *parent = settings->parent;
    for (size_t i = 0; i < settings->entries.count; i++) {
      entry *item = &settings->entries.items[i];
      if (item->message)
        item->message->destroy(item->message);
      free(item->name);
      free(item->refusal);
    }
    free(settings->entries.items);
    gmprt_lua_catalog_release(settings->catalog);
    free(settings->path);
    free(settings->cpath);
    free(settings);
    settings = parent;
  }
}

/* Taking the settings. These work with the following on the stack. */

enum { PRELOAD = 1, PACKAGE, PATH, CPATH };

static bool is_same_text(lua_State *L, int index, const char *text) {
  return lua_type(L, index) == LUA_TSTRING ? text && strcmp(text, lua_tostring(L, index)) == 0
                                           : !text;
}

static bool has_same_settings(lua_State *L, const gmprt_lua_inherited_settings *settings,
                              const gmprt_lua_library_diff *present, gmprt_lua_transfer *transfer) {
  return settings && settings->opener == transfer->opener &&
         settings->catalog == gmprt_lua_own_catalog(L, transfer) &&
         memcmp(&settings->libraries, present, sizeof *present) == 0 &&
         is_same_text(L, PATH, settings->path) && is_same_text(L, CPATH, settings->cpath);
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

entry *gmprt_lua_add_entry(lua_State *L, gmprt_lua_inherited_settings *settings, int slot) {
  gmprt_lua_append(L, &settings->entries, (entry){.slot = slot});
  return &settings->entries.items[settings->entries.count - 1];
}

static int encode(lua_State *L, gmprt_lua_heap *heap, void *context) {
  entry *item = context;
  if (item->slot == SEARCHER)
    item->message = gmprt_lua_encode_named(L, heap, 1, "searcher", GMPRT_LUA_FOR_SEARCHER);
  else if (item->slot == USED && !item->is_preload)
    item->message = gmprt_lua_encode_named(L, heap, 1, "loader", GMPRT_LUA_FOR_FOUND_LOADER);
  else
    item->message = gmprt_lua_encode_named(
        L, heap, 1, item->name ? "loader" : gmprt_lua_slot_name(item->slot), GMPRT_LUA_FOR_SETTING);
  return 0;
}

void gmprt_lua_fill_entry(lua_State *L, gmprt_lua_heap *heap, entry *item) {
  if (gmprt_lua_transfer_try(L, heap, encode, item, lua_gettop(L), 1))
    return;
  if (lua_type(L, -1) != LUA_TSTRING || gmprt_lua_is_out_of_memory(L))
    gmprt_lua_throw(L);
  item->refusal = copy_text(L, -1);
  lua_pop(L, 1);
}

/* A loader that cannot cross is no error until it is required. */
static void add_loaders(lua_State *L, gmprt_lua_heap *heap,
                        gmprt_lua_inherited_settings *settings) {
  gmprt_lua_push_copy(L, PRELOAD);
  int copy = lua_gettop(L), name = copy + 1, loader = copy + 2;
  for (lua_pushnil(L); lua_next(L, copy); lua_settop(L, name)) {
    if (lua_type(L, name) != LUA_TSTRING)
      continue;
    entry *item = gmprt_lua_add_entry(L, settings, PRELOADED);
    settings->has_loaders = true;
    item->name = copy_text(L, name);
    item->function = lua_iscfunction(L, loader) && !lua_getupvalue(L, loader, 1)
                         ? lua_tocfunction(L, loader)
                         : NULL;
    lua_settop(L, loader);
    if (!item->function)
      gmprt_lua_fill_entry(L, heap, item);
    settings->may_go_stale |= item->message && !gmprt_lua_stands_alone(L, loader) &&
                              !gmprt_lua_find_module(L, heap->transfer, item->name);
    if (lua_isfunction(L, loader) && !lua_iscfunction(L, loader))
      item->bundle = gmprt_lua_catalog_find(settings->catalog,
                                            gmprt_lua_module_of_file(L, heap->transfer, loader));
  }
  lua_rawsetp(L, LUA_REGISTRYINDEX, &loaders_key);
}

/* A searcher may not find a module again, and an entry of package.preload may have been replaced.
 */
static void add_used_loaders(lua_State *L, gmprt_lua_heap *heap,
                             gmprt_lua_inherited_settings *settings) {
  int top = lua_gettop(L);
  for (uint32_t number = 1; number <= heap->transfer->modules.count; number++, lua_settop(L, top)) {
    if (!gmprt_lua_module_is_current(L, heap->transfer, number))
      continue;
    const gmprt_lua_version *version = gmprt_lua_module_at(heap->transfer, number)->version;
    gmprt_lua_raw_field(L, PRELOAD, version->name);
    gmprt_lua_push_used_loader(L, number);
    if (lua_isnil(L, -1))
      continue;
    entry *item = gmprt_lua_add_entry(L, settings, USED);
    item->name = gmprt_lua_allocated(L, strdup(version->name));
    item->is_preload = gmprt_lua_was_preloaded(version);
    if (!lua_rawequal(L, -1, -2))
      gmprt_lua_fill_entry(L, heap, item);
  }
}

/* Makes new settings in `*out`, which owns them even if this raises, over those that were there. */
static void extend(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_library_diff *present,
                   gmprt_lua_inherited_settings **out) {
  gmprt_lua_inherited_settings *settings = gmprt_lua_allocated(L, calloc(1, sizeof *settings));
  atomic_init(&settings->references, 1);
  settings->parent = *out;
  *out = settings;
  settings->has_loaders = settings->parent && settings->parent->has_loaders;
  settings->has_replacements = gmprt_lua_next_slot(present->replaced, 0) < GMPRT_LUA_SLOTS;
  settings->libraries = *present;
  settings->opener = heap->transfer->opener;
  settings->catalog = gmprt_lua_catalog_retain(gmprt_lua_own_catalog(L, heap->transfer));
  settings->path = copy_text(L, PATH);
  settings->cpath = copy_text(L, CPATH);
}

static int take(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_inherited_settings **out = (gmprt_lua_inherited_settings **)context;
  gmprt_lua_transfer *transfer = heap->transfer;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  gmprt_lua_push_package(L);
  gmprt_lua_raw_field(L, PACKAGE, "path");
  gmprt_lua_raw_field(L, PACKAGE, "cpath");
  if (!transfer->modules_scanned)
    gmprt_lua_scan_modules(L, transfer, false);
  gmprt_lua_library_diff present;
  gmprt_lua_compare_libraries(L, &present);
  lua_pushnil(L);
  bool has_loaders = lua_next(L, PRELOAD);
  lua_settop(L, CPATH);
  if (!has_loaders && has_same_settings(L, heap->inherited, &present, transfer)) {
    *out = retain(heap->inherited);
  } else if (has_same_settings(L, transfer->child_settings, &present, transfer) &&
             !transfer->child_settings->may_go_stale && has_same_loaders(L)) {
    *out = retain(transfer->child_settings);
  } else {
    gmprt_lua_settings_release(transfer->child_settings);
    transfer->child_settings = NULL;
    *out = retain(heap->inherited);
    extend(L, heap, &present, out);
    add_loaders(L, heap, *out);
    add_used_loaders(L, heap, *out);
    gmprt_lua_settings_release(transfer->child_settings);
    transfer->child_settings = retain(*out);
  }
  /* Replacements and searchers are copied for each heap, since what they read may have changed. */
  int slot = gmprt_lua_next_slot(present.replaced, 0);
  if (slot < GMPRT_LUA_SLOTS || (*out)->has_searchers ||
      gmprt_lua_take_searchers(L, heap, NULL) > 0) {
    extend(L, heap, &present, out);
    gmprt_lua_take_searchers(L, heap, *out);
  }
  for (; slot < GMPRT_LUA_SLOTS; slot = gmprt_lua_next_slot(present.replaced, slot + 1)) {
    gmprt_lua_take_replacement(L, heap, *out, slot);
    lua_settop(L, CPATH);
  }
  return 0;
}

gmprt_lua_inherited_settings *gmprt_lua_settings_take(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_inherited_settings *settings = NULL;
  if (!gmprt_lua_transfer_try(L, heap, take, (void *)&settings, 0, 0)) {
    gmprt_lua_settings_release(settings);
    gmprt_lua_throw(L);
  }
  return settings;
}

/* Inheriting */

const entry *gmprt_lua_find_entry(const gmprt_lua_inherited_settings *settings, const char *name,
                                  int slot) {
  for (; settings; settings = settings->parent) {
    for (size_t i = 0; i < settings->entries.count; i++) {
      const entry *item = &settings->entries.items[i];
      if (item->slot == slot && (!name || strcmp(name, item->name) == 0))
        return item;
    }
  }
  return NULL;
}

const char *gmprt_lua_bundle_of(const gmprt_lua_heap *heap, const char *name) {
  const entry *item = gmprt_lua_find_entry(heap->inherited, name, PRELOADED);
  return item && item->bundle ? item->bundle->name : NULL;
}

bool gmprt_lua_push_inherited_loader(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  const entry *item = gmprt_lua_find_entry(heap->inherited, name, USED);
  if (item && !item->message && !item->refusal) /* It is the entry of package.preload. */
    item = gmprt_lua_find_entry(heap->inherited, name, PRELOADED);
  return item && item->message && gmprt_lua_decode(L, heap, item->message);
}

/* The __index of package.preload. */
static int inherit_loader(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, lua_upvalueindex(1));
  const entry *item = lua_type(L, 2) == LUA_TSTRING
                          ? gmprt_lua_find_entry(heap->inherited, lua_tostring(L, 2), PRELOADED)
                          : NULL;
  if (!item)
    return 0;
  if (item->refusal)
    return luaL_error(L, "package.preload[\"%s\"] could not be inherited: %s", item->name,
                      item->refusal);
  if (item->message) {
    gmprt_lua_transfer_open(L, heap); /* A host's opener may get here early. */
    return gmprt_lua_decode(L, heap, item->message);
  }
  lua_pushcfunction(L, item->function);
  return 1;
}

void gmprt_lua_settings_open(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]) {
  const gmprt_lua_inherited_settings *settings = heap->inherited;
  gmprt_lua_open_standard(L, &settings->libraries, seed);
  gmprt_lua_push_package(L);
  gmprt_lua_set_string(L, "path", settings->path);
  gmprt_lua_set_string(L, "cpath", settings->cpath);
  lua_pop(L, 1);
  if (!settings->has_loaders)
    return;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_createtable(L, 0, 1);
  lua_pushlightuserdata(L, heap);
  lua_pushcclosure(L, inherit_loader, 1);
  lua_setfield(L, -2, "__index");
  lua_setmetatable(L, -2);
  lua_pop(L, 1);
}
