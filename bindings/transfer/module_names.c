/* module_names.c: writing the name of a module's value, and finding what a name means in this heap.
 *
 * Names are read against the image, not against the module as it is now. So a name means the same
 * code in every heap, whatever each has assigned since. GMPRT_NAMES keeps both directions.
 */
#include "transfer/modules.h"

static void add_key(luaL_Buffer *buffer, int key) {
  lua_State *L = buffer->L;
  size_t length = 0;
  const char *text = lua_type(L, key) == LUA_TSTRING ? lua_tolstring(L, key, &length) : NULL;
  lua_Integer word = text ? (lua_Integer)length : lua_tointeger(L, key);
  luaL_addchar(buffer, text                    ? GMPRT_TAG_STRING
                       : lua_isinteger(L, key) ? GMPRT_TAG_INTEGER
                                               : GMPRT_TAG_POINTER);
  luaL_addlstring(buffer, (const char *)&word, sizeof word);
  luaL_addlstring(buffer, text, length);
}

/* Pushes the key at `at`, and returns where the next begins. */
static const char *push_key(lua_State *L, const char *at) {
  lua_Integer word;
  memcpy(&word, at + 1, sizeof word);
  const char *rest = at + 1 + sizeof word;
  if (*at == GMPRT_TAG_STRING)
    lua_pushlstring(L, rest, (size_t)word);
  else if (*at == GMPRT_TAG_INTEGER)
    lua_pushinteger(L, word);
  else
    lua_pushlightuserdata(L, (void *)&gmprt_lua_metatable_key);
  return *at == GMPRT_TAG_STRING ? rest + word : rest;
}

static void forget_if_outdated(lua_State *L, gmprt_lua_transfer *transfer) {
  if (gmprt_likely(transfer->named_retirements == transfer->retirements))
    return;
  lua_newtable(L);
  lua_replace(L, GMPRT_NAMES);
  transfer->named_retirements = transfer->retirements;
}

static void write_name(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_place place) {
  const gmprt_lua_version *version = gmprt_lua_module_at(transfer, place.module)->version;
  int image = gmprt_lua_push_module_image(L, place.module), keys = image + 1, key = image + 2;
  lua_newtable(L);
  lua_Integer depth = 0;
  for (gmprt_lua_image_link link = {place.start, 0};
       (link = gmprt_lua_image_link_of(L, image, link.start)).start;) {
    gmprt_lua_image_push_entry(L, image, gmprt_lua_image_section(L, image, link.start), link.entry);
    lua_pop(L, 1);
    lua_rawseti(L, keys, ++depth);
  }
  lua_pushnil(L);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  luaL_addlstring(&buffer, version->name, strlen(version->name) + 1);
  luaL_addlstring(&buffer, (const char *)&version->hash, sizeof version->hash);
  for (; depth > 0; depth--) {
    lua_rawgeti(L, keys, depth);
    lua_replace(L, key);
    add_key(&buffer, key);
  }
  luaL_pushresult(&buffer);
  lua_replace(L, image);
  lua_settop(L, image);
}

void gmprt_lua_push_place_name(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_place place) {
  forget_if_outdated(L, transfer);
  if (lua_rawgeti(L, GMPRT_NAMES, gmprt_lua_place_pack(place)) == LUA_TSTRING)
    return;
  lua_pop(L, 1);
  if (!place.module || !gmprt_lua_module_is_current(L, transfer, place.module))
    luaL_error(L, "a module was unloaded while it was being sent to another heap");
  write_name(L, transfer, place);
  lua_pushvalue(L, -1);
  lua_rawseti(L, GMPRT_NAMES, gmprt_lua_place_pack(place));
}

const char *gmprt_lua_push_place_path(lua_State *L, gmprt_lua_transfer *transfer,
                                      gmprt_lua_place place, int key) {
  const char *name = gmprt_lua_module_at(transfer, place.module)->version->name;
  int image = gmprt_lua_push_module_image(L, place.module);
  gmprt_lua_image_push_path(L, image, place.start, key, name + gmprt_lua_is_global_module(name));
  lua_remove(L, image);
  return lua_tostring(L, -1);
}

/* Reading */

static int require_module(lua_State *L, gmprt_lua_heap *heap, void *name) {
  if (gmprt_lua_is_global_module(name))
    return luaL_error(L,
                      "cannot receive a value of the global '%s': the host had set it, so it "
                      "crosses by name, but the host's opener has not set it in this heap; mark it "
                      "with gmp.const, or send the data that it holds",
                      (const char *)name + 1);
  const char *bundle = gmprt_lua_bundle_of(heap, name);
  if (bundle)
    gmprt_lua_require_for_message(L, bundle);
  gmprt_lua_require_for_message(L, name);
  if (!gmprt_lua_find_module(L, heap->transfer, name))
    gmprt_lua_scan_modules(L, heap->transfer, false);
  if (!gmprt_lua_find_module(L, heap->transfer, name))
    luaL_error(L, "cannot receive a value of the module '%s', which does not stay loaded", name);
  return 0;
}

/* The main heap loads what is on disk, except on a message's behalf. */
uint32_t gmprt_lua_need_module(lua_State *L, gmprt_lua_transfer *transfer, const char *name,
                               gmprt_lua_catalog *catalog) {
  uint32_t number = gmprt_lua_find_module(L, transfer, name);
  if (number)
    return number;
  gmprt_lua_set_offered(transfer, catalog);
  transfer->is_reloading = false;
  bool is_loaded = gmprt_lua_transfer_try(L, transfer->heap, require_module, (void *)name, 0, 0);
  if (transfer->heap->base.main)
    gmprt_lua_set_offered(transfer, NULL);
  if (!is_loaded && (!lua_isstring(L, -1) || strstr(lua_tostring(L, -1), "not enough memory")))
    gmprt_lua_throw(L);
  return is_loaded ? gmprt_lua_find_module(L, transfer, name) : 0;
}

static bool has_code(const gmprt_lua_module *module, uint64_t hash) {
  return !hash || !module->version->hash || module->version->hash == hash || module->is_local;
}

void gmprt_lua_check_version(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                             uint64_t hash, const gmprt_lua_catalog *catalog, bool is_call) {
  const gmprt_lua_module *module = gmprt_lua_module_at(transfer, number);
  if (has_code(module, hash))
    return;
  const char *name = module->version->name;
  const gmprt_lua_version *sent = gmprt_lua_catalog_find(catalog, name);
  if (!is_call && sent && sent->loaded_at < module->version->loaded_at)
    return;
  luaL_error(
      L,
      "cannot run the code in another heap: the two heaps have different code for the module '%s'. "
      "Reload it in both (pool:each reaches a pool's heaps), or start a new pool",
      name);
}

/* Replaces the value on top of the stack with what it held under the key at `key` when its module
 * finished loading. Returns whether it still holds that. */
static bool step(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_place place, int key) {
  int subject = lua_gettop(L), image = gmprt_lua_push_module_image(L, place.module);
  gmprt_vm_section section = gmprt_lua_image_section(L, image, place.start);
  bool is_intact = false;
  lua_Integer count = gmprt_lua_entry_count(section), entry = 0;
  gmprt_lua_push_current(L, subject, key); /* If that is still there, its link saves a search. */
  gmprt_lua_place child = gmprt_lua_recall(L, transfer, image + 1, false).place;
  if (child.module == place.module &&
      gmprt_lua_image_link_of(L, image, child.start).start == place.start) {
    lua_Integer linked = gmprt_lua_image_link_of(L, image, child.start).entry;
    gmprt_lua_image_push_entry(L, image, section, linked);
    entry = lua_rawequal(L, -2, key) ? linked : entry;
  }
  for (lua_settop(L, image); entry < count; entry++, lua_settop(L, image)) {
    gmprt_lua_image_push_entry(L, image, section, entry);
    if (lua_rawequal(L, -2, key))
      break;
  }
  if (entry < count) {
    gmprt_lua_push_current(L, subject, key);
    is_intact = lua_rawequal(L, -1, -2);
    lua_pop(L, 1);
  } else {
    lua_pushnil(L);
  }
  lua_replace(L, subject);
  lua_settop(L, subject);
  return is_intact;
}

bool gmprt_lua_push_at_name(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                            gmprt_lua_text name) {
  const char *at = name.bytes + strlen(name.bytes) + 1 + sizeof(uint64_t);
  int key = gmprt_lua_push_module_image(L, number), value = key + 1;
  gmprt_lua_place place = {lua_rawgeti(L, key, 1) == LUA_TNIL ? 0 : number, 1, true};
  bool is_intact = true;
  while (at < name.bytes + name.length && place.module) {
    at = push_key(L, at);
    lua_replace(L, key);
    is_intact &= step(L, transfer, place, key);
    place = gmprt_lua_recall(L, transfer, value, false).place;
  }
  if (at < name.bytes + name.length)
    lua_pushnil(L);
  lua_copy(L, -1, key);
  lua_settop(L, key);
  return is_intact;
}

/* Pushes what the name at `key` meant last time, if its module is still loaded. */
static bool push_remembered(lua_State *L, gmprt_lua_transfer *transfer, int key) {
  forget_if_outdated(L, transfer);
  lua_pushvalue(L, key);
  if (lua_rawget(L, GMPRT_NAMES) != LUA_TNIL &&
      gmprt_lua_look_up(L, transfer, key + 1).place.module)
    return true;
  lua_pop(L, 1);
  return false;
}

void gmprt_lua_push_module_value(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_text name,
                                 gmprt_lua_catalog *catalog, gmprt_lua_name_use use) {
  lua_pushlstring(L, name.bytes, name.length);
  int key = lua_gettop(L);
  if (push_remembered(L, transfer, key)) {
    lua_remove(L, key);
    return;
  }
  uint64_t hash;
  memcpy(&hash, name.bytes + strlen(name.bytes) + 1, sizeof hash);
  uint32_t number = gmprt_lua_need_module(L, transfer, name.bytes, catalog);
  bool is_root = name.length == strlen(name.bytes) + 1 + sizeof hash;
  if (!number &&
      (use != GMPRT_NAME_OPTIONAL || (is_root && !gmprt_lua_is_global_module(name.bytes))))
    gmprt_lua_throw(L);
  if (number && use != GMPRT_NAME_OPTIONAL)
    gmprt_lua_check_version(L, transfer, number, hash, catalog, use == GMPRT_NAME_IN_CALL);
  if (number)
    gmprt_lua_push_at_name(L, transfer, number, name);
  else
    lua_pushnil(L);
  if (lua_isnil(L, -1) && use != GMPRT_NAME_OPTIONAL)
    luaL_error(L,
               "cannot receive a value of the module '%s': it crosses by name, and this heap's "
               "module did not make it while loading; define it in the module itself, or require "
               "gmp before that module",
               name.bytes);
  if (number && has_code(gmprt_lua_module_at(transfer, number), hash)) {
    lua_pushvalue(L, key);
    lua_pushvalue(L, -2);
    lua_rawset(L, GMPRT_NAMES);
  }
  lua_copy(L, -1, key);
  lua_settop(L, key);
}
