/* inherited_settings.c: what a new heap inherits: package.path, cpath, preload and searchers,
 * the code of modules, and its standard functions.
 *
 * Invariants:
 *   - Settings are used again for as long as they are true of the heap that took them.
 *   - They list the loaders and the replacements for standard functions that their own heap added.
 *     Their parent has the rest.
 *   - No script runs in a new heap while a guarded function that the host replaced is still the
 *     original. Only the host's opener does.
 */
#include "transfer/modules.h"

/* An entry of package.preload, which has a name; a replacement for a standard function, which has a
 * slot; or an added searcher, which has a place in the list. It holds one of a C function, a
 * message, or why it could not be sent. */
typedef struct gmprt_lua_setting {
  char *name, *refusal;
  int slot;
  lua_Integer place;
  bool is_preload; /* Of a USED one. */
  lua_CFunction function;
  gmprt_box *message;
  const struct gmprt_lua_setting *inherited; /* Or an ancestor's entry, which has one. */
} entry;

/* In place of a slot. USED is the loader that a module came from, under the module's name. */
enum { PRELOADED = -1, USED = -2, SEARCHER = -3 };

/* In the registry. */
static const char loaders_key;   /* package.preload as it was for the children's settings. */
static const char refusals_key;  /* Weak keys. A replacement to why it cannot cross. */
static const char inherited_key; /* A slot to the replacement that this heap inherited for it. */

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

static char *copy_text(lua_State *L, int index) {
  return lua_type(L, index) == LUA_TSTRING ? gmprt_lua_allocated(L, strdup(lua_tostring(L, index)))
                                           : NULL;
}

static entry *add_entry(lua_State *L, gmprt_lua_inherited_settings *settings, int slot) {
  gmprt_lua_append(L, &settings->entries, (entry){.slot = slot});
  return &settings->entries.items[settings->entries.count - 1];
}

static int encode(lua_State *L, gmprt_lua_heap *heap, void *context) {
  entry *item = context;
  if (item->slot == SEARCHER || (item->slot == USED && !item->is_preload))
    item->message = gmprt_lua_encode_setting(L, heap, 1, "searcher", GMPRT_LUA_FOR_SEARCHER);
  else
    item->message = gmprt_lua_encode_setting(
        L, heap, 1, item->name ? "loader" : gmprt_lua_slot_name(item->slot), GMPRT_LUA_FOR_SETTING);
  return 0;
}

/* Gives `item` the function on top of the stack, or the reason why it cannot cross. */
static void fill_entry(lua_State *L, gmprt_lua_heap *heap, entry *item) {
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
    entry *item = add_entry(L, settings, PRELOADED);
    settings->has_loaders = true;
    item->name = copy_text(L, name);
    item->function = lua_iscfunction(L, loader) && !lua_getupvalue(L, loader, 1)
                         ? lua_tocfunction(L, loader)
                         : NULL;
    lua_settop(L, loader);
    if (!item->function)
      fill_entry(L, heap, item);
  }
  lua_rawsetp(L, LUA_REGISTRYINDEX, &loaders_key);
}

/* A searcher may not find a module again, and an entry of package.preload may have been replaced. */
static void add_used_loaders(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_inherited_settings *settings) {
  int top = lua_gettop(L);
  for (uint32_t number = 1; number <= heap->transfer->modules.count; number++, lua_settop(L, top)) {
    if (!gmprt_lua_module_is_current(L, heap->transfer, number))
      continue;
    const gmprt_lua_version *version = gmprt_lua_module_at(heap->transfer, number)->version;
    gmprt_lua_raw_field(L, PRELOAD, version->name);
    gmprt_lua_push_used_loader(L, number);
    if (lua_isnil(L, -1))
      continue;
    entry *item = add_entry(L, settings, USED);
    item->name = gmprt_lua_allocated(L, strdup(version->name));
    item->is_preload = version->argument && strcmp(version->argument, ":preload:") == 0;
    if (!lua_rawequal(L, -1, -2))
      fill_entry(L, heap, item);
  }
}

/* Debuggers and coverage tools wrap `coroutine` to hook the threads of their own state. Taking that
 * along would start the tool again in every heap, with all of them writing its one file. Such a
 * wrapper is known by its needing a module. */
static void leave_tool_behind(lua_State *L, entry *item) {
  const gmprt_lua_message *message = (const gmprt_lua_message *)item->message;
  bool wraps_coroutine = strcmp(gmprt_lua_slot_library(item->slot), LUA_COLIBNAME) == 0;
  for (size_t i = 0; wraps_coroutine && item->message && i < message->node_count; i++) {
    const char *contents = gmprt_lua_message_bytes(message) + message->nodes[i].offset;
    if (message->nodes[i].kind == GMPRT_NODE_NAME && !gmprt_lua_is_in_every_heap(contents)) {
      item->message->destroy(item->message);
      item->message = NULL;
      item->refusal = gmprt_lua_allocated(L, strdup("it belongs to a tool"));
    }
  }
}

/* Adds what is in `slot`, unless this heap inherited it. A host's C function stays behind, as it
 * may need the host's thread or state. Finding that a Lua function cannot cross is slow, so that is
 * remembered. */
static void add_replacement(lua_State *L, gmprt_lua_heap *heap,
                            gmprt_lua_inherited_settings *settings, int slot) {
  gmprt_lua_push_slot(L, slot);
  int value = lua_gettop(L), refusals = value + 3;
  gmprt_lua_push_table(L, &inherited_key, NULL);
  if (lua_rawgeti(L, -1, slot) != LUA_TNIL && lua_rawequal(L, -1, value))
    return;
  entry *item = add_entry(L, settings, slot);
  if (!lua_isfunction(L, value) || (lua_iscfunction(L, value) && gmprt_lua_slot_of(L, value) < 0))
    return;
  gmprt_lua_push_table(L, &refusals_key, "k");
  lua_pushvalue(L, value);
  lua_rawget(L, refusals);
  item->refusal = copy_text(L, -1);
  if (item->refusal)
    return;
  lua_pushvalue(L, value);
  fill_entry(L, heap, item);
  leave_tool_behind(L, item);
  lua_pushstring(L, item->refusal);
  lua_rawset(L, refusals);
}

static int search_inherited(lua_State *L);

/* Adds the searchers that are not Lua's, or with no `settings` only counts them. One that this heap
 * inherited is passed on as it came. */
static int add_searchers(lua_State *L, gmprt_lua_heap *heap,
                         gmprt_lua_inherited_settings *settings) {
  int list = lua_gettop(L) + 1, count = 0;
  bool has_list = gmprt_lua_raw_field(L, PACKAGE, "searchers") == LUA_TTABLE;
  for (lua_Integer place = 1; has_list && lua_rawgeti(L, list, place) != LUA_TNIL;
       place++, lua_settop(L, list)) {
    if (gmprt_lua_slot_of(L, -1) >= 0 || gmprt_lua_has_searcher_slot(L, list, place))
      continue;
    count++;
    if (!settings)
      continue;
    entry *item = add_entry(L, settings, SEARCHER);
    item->place = place;
    settings->has_searchers = true;
    if (lua_tocfunction(L, -1) == search_inherited && lua_getupvalue(L, -1, 1))
      item->inherited = lua_touserdata(L, -1);
    else
      fill_entry(L, heap, item);
  }
  lua_settop(L, list - 1);
  return count;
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
             has_same_loaders(L)) {
    *out = retain(transfer->child_settings);
  } else {
    *out = retain(heap->inherited);
    extend(L, heap, &present, out);
    add_loaders(L, heap, *out);
    add_used_loaders(L, heap, *out);
    gmprt_lua_settings_release(transfer->child_settings);
    transfer->child_settings = retain(*out);
  }
  /* Replacements and searchers are copied for each heap, since what they read may have changed. */
  int slot = gmprt_lua_next_slot(present.replaced, 0);
  if (slot < GMPRT_LUA_SLOTS || (*out)->has_searchers || add_searchers(L, heap, NULL) > 0) {
    extend(L, heap, &present, out);
    add_searchers(L, heap, *out);
  }
  for (; slot < GMPRT_LUA_SLOTS; slot = gmprt_lua_next_slot(present.replaced, slot + 1)) {
    add_replacement(L, heap, *out, slot);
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

/* `name` is NULL for a replacement. */
static const entry *find_entry(const gmprt_lua_inherited_settings *settings, const char *name,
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

bool gmprt_lua_inherits_preload(const gmprt_lua_heap *heap, const char *name) {
  return find_entry(heap->inherited, name, PRELOADED);
}

bool gmprt_lua_push_inherited_loader(lua_State *L, gmprt_lua_heap *heap, const char *name) {
  const entry *item = find_entry(heap->inherited, name, USED);
  if (item && !item->message && !item->refusal) /* It is the entry of package.preload. */
    item = find_entry(heap->inherited, name, PRELOADED);
  return item && item->message && gmprt_lua_decode(L, heap, item->message);
}

/* The __index of package.preload. */
static int inherit_loader(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, lua_upvalueindex(1));
  const entry *item =
      lua_type(L, 2) == LUA_TSTRING ? find_entry(heap->inherited, lua_tostring(L, 2), PRELOADED) : NULL;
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

static int decode_searcher(lua_State *L, gmprt_lua_heap *heap, void *item) {
  return gmprt_lua_decode(L, heap, ((const entry *)item)->message);
}

/* A searcher is decoded when it is first asked, since that may load modules. Those it must not be
 * asked for, so meanwhile the second upvalue is `false`. */
static int search_inherited(lua_State *L) {
  const entry *item = lua_touserdata(L, lua_upvalueindex(1));
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const char *refusal = item->refusal;
  if (!refusal && lua_isnil(L, lua_upvalueindex(2))) {
    lua_pushboolean(L, false);
    lua_replace(L, lua_upvalueindex(2));
    if (!gmprt_lua_transfer_try(L, heap, decode_searcher, (void *)item, 0, 0)) {
      refusal = luaL_tolstring(L, -1, NULL);
      lua_pushnil(L);
    }
    lua_replace(L, lua_upvalueindex(2));
  }
  if (refusal)
    lua_pushfstring(L,
                    "package.searchers[%I] could not be inherited, so add it in this heap "
                    "(in the pool's init): %s",
                    (LUAI_UACINT)item->place, refusal);
  if (refusal || !lua_toboolean(L, lua_upvalueindex(2)))
    return refusal != NULL;
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

void gmprt_lua_settings_add_searchers(lua_State *L, const gmprt_lua_inherited_settings *settings) {
  int list = lua_gettop(L) + 2;
  gmprt_lua_push_package(L);
  bool has_list = gmprt_lua_raw_field(L, list - 1, "searchers") == LUA_TTABLE;
  for (size_t i = 0; has_list && i < settings->entries.count; i++) {
    const entry *item = &settings->entries.items[i];
    lua_Integer place = (lua_Integer)lua_rawlen(L, list) + 1;
    for (; item->place && place > item->place; place--) {
      lua_rawgeti(L, list, place - 1);
      lua_rawseti(L, list, place);
    }
    if (!item->place)
      continue;
    lua_pushlightuserdata(L, (void *)(item->inherited ? item->inherited : item));
    lua_pushnil(L);
    lua_pushcclosure(L, search_inherited, 2);
    lua_rawseti(L, list, place);
  }
  lua_settop(L, list - 2);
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

/* Replacements. These work with a table on the stack, which has a slot's place under these keys. */

#define TABLE_OF(slot) (2 * (lua_Integer)(slot))
#define KEY_OF(slot) (TABLE_OF(slot) + 1)

static int raise_absence(lua_State *L) {
  return luaL_error(L, "%s", lua_tostring(L, lua_upvalueindex(1)));
}

/* A searcher explains itself only if no other finds the module. */
static int return_absence(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static void push_absence(lua_State *L, int slot, const char *reason) {
  const char *library = gmprt_lua_slot_library(slot);
  bool is_global = strcmp(library, LUA_GNAME) == 0;
  lua_pushfstring(L,
                  "%s%s%s is absent from this heap: the host replaced it with a function that "
                  "cannot cross, so the host's opener must provide it (gmprt_lua_set_opener)%s%s",
                  is_global ? "" : library, is_global ? "" : ".", gmprt_lua_slot_name(slot),
                  reason ? ": " : "", reason ? reason : "");
  lua_pushcclosure(L, gmprt_lua_slot_is_searcher(slot) ? return_absence : raise_absence, 1);
}

/* Pops a function into the place that the table at `places` has for `slot`. */
static void install(lua_State *L, int places, int slot) {
  int value = lua_gettop(L);
  lua_rawgeti(L, places, TABLE_OF(slot));
  lua_rawgeti(L, places, KEY_OF(slot));
  lua_pushvalue(L, value);
  lua_rawset(L, -3);
  gmprt_lua_push_table(L, &inherited_key, NULL);
  lua_pushvalue(L, value);
  lua_rawseti(L, -2, slot);
  lua_settop(L, value - 1);
}

/* Notes the place of each replacement that the opener has not provided, and empties the guarded. */
static void withdraw_originals(lua_State *L, int places,
                               const gmprt_lua_inherited_settings *settings) {
  const uint32_t *replaced = settings->libraries.replaced;
  for (int slot = 0; (slot = gmprt_lua_next_slot(replaced, slot)) < GMPRT_LUA_SLOTS; slot++) {
    gmprt_lua_push_slot(L, slot);
    if (gmprt_lua_is_original(L, -1, slot)) {
      gmprt_lua_keep_original(L, slot);
      lua_rawseti(L, places, KEY_OF(slot));
      lua_rawseti(L, places, TABLE_OF(slot));
      if (gmprt_lua_slot_is_guarded(slot)) {
        push_absence(L, slot, find_entry(settings, NULL, slot)->refusal);
        install(L, places, slot);
      }
    }
    lua_settop(L, places);
  }
}

/* Under its slot's name, a replacement goes to other heaps as theirs, and not as one more copy that
 * would wrap theirs. */
static int decode_replacement(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const entry *item = context;
  gmprt_lua_decode(L, heap, item->message);
  if (!gmprt_lua_slot_is_searcher(item->slot))
    gmprt_lua_give_name(L, gmprt_lua_slot_library(item->slot), gmprt_lua_slot_name(item->slot));
  return 1;
}

void gmprt_lua_settings_replace(lua_State *L, gmprt_lua_heap *heap) {
  const uint32_t *replaced = heap->inherited->libraries.replaced;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  int places = lua_gettop(L);
  withdraw_originals(L, places, heap->inherited);
  for (int slot = 0; (slot = gmprt_lua_next_slot(replaced, slot)) < GMPRT_LUA_SLOTS; slot++) {
    const entry *item = find_entry(heap->inherited, NULL, slot);
    if (item->message && lua_rawgeti(L, places, KEY_OF(slot)) != LUA_TNIL) {
      if (gmprt_lua_transfer_try(L, heap, decode_replacement, (void *)item, 0, 0)) {
        install(L, places, slot);
      } else if (lua_type(L, -1) == LUA_TSTRING &&
                 strstr(lua_tostring(L, -1), "not enough memory")) {
        gmprt_lua_throw(L);
      } else if (gmprt_lua_slot_is_guarded(slot)) {
        push_absence(L, slot, lua_tostring(L, -1));
        install(L, places, slot);
      }
    }
    lua_settop(L, places);
  }
  lua_pop(L, 1);
}
