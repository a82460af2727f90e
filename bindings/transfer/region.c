/* region.c: taking the image of a const table or a class, and finding its children. See identity.h.
 *
 * Invariant: in the sender, the image covers all that the snapshot has copied.
 */
#include "base/hash.h"
#include "transfer/identity.h"
#include "transfer/modules.h"

enum { ROOT = 1, IMAGE, SEEN, KEY, VALUE };

typedef struct region {
  lua_State *L;
  gmprt_lua_transfer *transfer;
  bool is_sender, uses_modules;
  uint64_t shape;
  gmprt_lua_code *code; /* A reference, to the code that was looked at last. */
  GMPRT_ARRAY(gmprt_lua_record *) children;
} region;

static void add_shape(region *r, uint64_t word) {
  const void *key = lua_type(r->L, KEY) == LUA_TSTRING ? lua_topointer(r->L, KEY) : NULL;
  r->shape += gmprt_hash_word(&gmprt_hash_fixed_seed, word ^ (uintptr_t)key);
}

/* Adds what lies at VALUE, under the key at KEY. `is_data` if it is an ordinary entry of a table.
 */
static void add_value(region *r, gmprt_lua_image_link link, bool is_data) {
  lua_State *L = r->L;
  const void *address = lua_topointer(L, VALUE);
  int type = lua_type(L, VALUE);
  if ((type != LUA_TTABLE && type != LUA_TFUNCTION) || lua_iscfunction(L, VALUE) ||
      gmprt_lua_set_has(L, SEEN, address))
    return;
  gmprt_lua_set_add(L, SEEN, address);
  gmprt_lua_known known = gmprt_lua_recall(L, r->transfer, VALUE, false);
  bool is_copied = r->is_sender && is_data && type == LUA_TTABLE && !gmprt_lua_is_class(L, VALUE);
  if (known.record) {
    gmprt_lua_append(L, &r->children, known.record);
  } else if (known.place.is_named && !is_copied) {
    r->uses_modules = true;
    add_shape(r, (uintptr_t)address);
  } else if (!known.module) {
    gmprt_lua_image_add(L, IMAGE, VALUE, link);
  }
}

/* Adds an entry for each table that is asked for the global at KEY, and then the value. */
static void add_global(region *r, int environment, gmprt_lua_image_link link) {
  lua_State *L = r->L;
  lua_pushnil(L);
  lua_replace(L, VALUE);
  lua_pushvalue(L, environment);
  int table = lua_gettop(L);
  for (int hops = 0; hops < GMPRT_LUA_MAX_INDEX_CHAIN && lua_istable(L, table); hops++) {
    /* One address stands for both the table and the name. */
    lua_Integer pair = (lua_Integer)gmprt_hash_word(
        &gmprt_hash_fixed_seed,
        (uintptr_t)lua_topointer(L, table) ^
            gmprt_hash_word(&gmprt_hash_fixed_seed, (uintptr_t)lua_topointer(L, KEY)));
    if (lua_rawgeti(L, SEEN, pair) != LUA_TNIL)
      break;
    lua_pushvalue(L, KEY);
    lua_rawseti(L, SEEN, pair);
    gmprt_lua_image_add_entry(L, IMAGE, table, KEY);
    gmprt_lua_push_current(L, table, KEY);
    lua_replace(L, VALUE);
    if (!lua_isnil(L, VALUE) || luaL_getmetafield(L, table, "__index") == LUA_TNIL)
      break;
    lua_replace(L, table);
    lua_settop(L, table);
  }
  lua_settop(L, table - 1);
  add_value(r, link, false);
}

/* In the sender an _ENV is not copied, but the globals that the function reads are. */
static void add_captured(region *r, gmprt_vm_section section) {
  lua_State *L = r->L;
  lua_settop(L, VALUE);
  lua_rawgeti(L, IMAGE, section.start);
  gmprt_lua_code_release(r->code);
  r->code = NULL;
  gmprt_lua_code_of(L, r->transfer, VALUE + 1, &r->code);
  r->uses_modules |= r->code->uses_require;
  r->shape += r->code->hash;
  for (size_t i = 0; i < r->code->uses.count; i++, lua_settop(L, VALUE + 1)) {
    const gmprt_lua_use *use = &r->code->uses.items[i];
    gmprt_lua_image_link link = {section.start, use->upvalue};
    bool is_upvalue = i < (size_t)r->code->upvalue_count;
    lua_getupvalue(L, VALUE + 1, use->upvalue + 1);
    if (gmprt_lua_is_environment(L, &r->code->uses.items[use->upvalue], VALUE + 2) == is_upvalue)
      continue;
    lua_pushlstring(L, use->name, use->length);
    lua_replace(L, KEY);
    lua_copy(L, VALUE + 2, VALUE);
    if (is_upvalue)
      add_value(r, link, false);
    else
      add_global(r, VALUE + 2, link);
  }
}

static void add_entries(region *r, gmprt_vm_section section) {
  lua_State *L = r->L;
  for (lua_Integer i = 0; gmprt_lua_image_find_reference(L, IMAGE, section, &i); i++) {
    lua_settop(L, SEEN);
    gmprt_lua_image_push_entry(L, IMAGE, section, i);
    gmprt_lua_image_link link = {section.start, i};
    add_value(r, link, i > 0 && !lua_rawequal(L, KEY, GMPRT_INDEX_KEY));
    lua_copy(L, KEY, VALUE);
    add_value(r, link, true);
  }
}

static int walk_region(lua_State *L, gmprt_lua_heap *heap, void *context) {
  region *r = context;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  if (!heap->transfer->modules_scanned)
    gmprt_lua_scan_modules(L, heap->transfer, false);
  lua_newtable(L);
  lua_newtable(L);
  gmprt_lua_set_add(L, SEEN, lua_topointer(L, ROOT));
  gmprt_lua_image_add(L, IMAGE, ROOT, (gmprt_lua_image_link){0});
  for (lua_Integer start = 1; start < gmprt_lua_image_end(L, IMAGE);) {
    gmprt_vm_section section = gmprt_lua_image_section(L, IMAGE, start);
    if (section.kind == GMPRT_SECTION_CLOSURE && r->is_sender)
      add_captured(r, section);
    else if (section.kind != GMPRT_SECTION_ENTRY)
      add_entries(r, section);
    start = section.end;
  }
  if (r->children.count > 0) {
    lua_newtable(L);
    lua_rawseti(L, IMAGE, GMPRT_IMAGE_UPDATES);
  }
  lua_settop(L, IMAGE);
  return 1;
}

/* Pops the image of the table at `index`, and gives its record what was found. Runs no Lua code. */
static void install(lua_State *L, int index, region *r) {
  int image = lua_gettop(L);
  gmprt_lua_record *record = gmprt_lua_recall(L, r->transfer, index, false).record;
  r->transfer->retaken_images += record->end > 0;
  free((void *)record->children.items);
  memcpy(&record->children, &r->children, sizeof record->children);
  record->end = gmprt_lua_image_end(L, image);
  record->shape = r->uses_modules ? r->shape | 1 : 0;
  record->retirements = r->transfer->retirements;
  record->whole_shape_at = 0;
  r->transfer->has_shapes |= r->uses_modules;
  for (size_t i = 0; i < r->children.count; i++) /* So a long chain is not compared at each link. */
    record->due = r->children.items[i]->due > record->due ? r->children.items[i]->due : record->due;
  lua_pushnil(L); /* If memory runs out below, the table counts as changed. */
  lua_rawsetp(L, GMPRT_LIVING, record);
  lua_pushvalue(L, index);
  lua_pushvalue(L, image);
  lua_rawset(L, GMPRT_IMAGES);
  lua_rawsetp(L, GMPRT_LIVING, record);
}

void gmprt_lua_record_take_image(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                 bool is_sender, bool uses_require) {
  region r = {L, transfer, is_sender, uses_require};
  bool succeeded = gmprt_lua_transfer_try(L, transfer->heap, walk_region, &r, index, 1);
  gmprt_lua_code_release(r.code);
  if (!succeeded) {
    free((void *)r.children.items);
    gmprt_lua_throw(L);
  }
  install(L, index, &r);
}
