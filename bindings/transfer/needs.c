/* needs.c: keeping needs in the sender, and meeting them in the receiver. See needs.h.
 *
 * Most messages bring the same code as one before. So GMPRT_NEEDS has needs under a hash of a
 * message's code and of the modules' values in it; and under their address, the image that shows
 * whether they still hold.
 */
#include "transfer/needs.h"

#include "base/hash.h"
#include "transfer/identity.h"

enum { MAX_KEPT = 256, MAX_KEPT_CELLS = 4 << 20, FINGERPRINT_DEPTH = 3 };

static uint64_t hash_word(uint64_t word) { return gmprt_hash_word(&gmprt_hash_fixed_seed, word); }

void gmprt_lua_needs_release(gmprt_lua_needs *needs) {
  if (!needs || !gmprt_refcount_release(&needs->references))
    return;
  for (size_t i = 0; i < needs->all.count; i++)
    free(needs->all.items[i]);
  free((void *)needs->all.items);
  gmprt_lua_catalog_release(needs->catalog);
  free(needs);
}

void gmprt_lua_forget_needs(gmprt_lua_transfer *transfer) {
  for (size_t i = 0; i < transfer->needs.count; i++)
    gmprt_lua_needs_release(transfer->needs.items[i]);
  transfer->needs.count = transfer->need_cells = 0;
}

static char *keep_text(gmprt_lua_text *text, char *place) {
  if (text->length > 0)
    memcpy(place, text->bytes, text->length);
  place[text->length] = '\0';
  text->bytes = place;
  return place + text->length + 1;
}

void gmprt_lua_add_need(lua_State *L, gmprt_lua_needs *needs, gmprt_lua_need need) {
  if (!gmprt_array_reserve(&needs->all, 1))
    gmprt_lua_out_of_memory(L);
  size_t size = need.name.length + need.key.length + need.refusal.length + 3;
  gmprt_lua_need *copy = gmprt_lua_allocated(L, malloc(sizeof *copy + size));
  *copy = need;
  keep_text(&copy->refusal, keep_text(&copy->key, keep_text(&copy->name, copy->bytes)));
  needs->all.items[needs->all.count++] = copy;
}

const void *gmprt_lua_shared_state(lua_State *L, int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (!handle || !handle->object || handle->class->stays)
    return NULL;
  return handle->class->state_of ? handle->class->state_of(handle->object) : handle->object;
}

uint64_t gmprt_lua_hash_value(lua_State *L, int index) {
  int type = lua_type(L, index);
  uint64_t word = (uintptr_t)gmprt_lua_shared_state(L, index);
  if (type == LUA_TSTRING) {
    word = gmprt_hash_bytes(&gmprt_hash_fixed_seed, lua_tostring(L, index), lua_rawlen(L, index));
  } else if (lua_isinteger(L, index)) {
    word = ~(uint64_t)lua_tointeger(L, index);
  } else if (type == LUA_TNUMBER) {
    double number = lua_tonumber(L, index);
    memcpy(&word, &number, sizeof word);
  } else if (type == LUA_TFUNCTION && !lua_iscfunction(L, index)) {
    word = gmprt_lua_hash_code(L, index);
  } else if (type == LUA_TBOOLEAN) {
    word = (uint64_t)lua_toboolean(L, index);
  }
  return hash_word(hash_word(word) + (uint64_t)type) | 1;
}

uint64_t gmprt_lua_hash_contents(lua_State *L, int table, bool with_objects) {
  uint64_t hash = 0;
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
    hash += hash_word(
        gmprt_lua_hash_value(L, -2) +
        2 * (lua_type(L, -1) == LUA_TUSERDATA && !with_objects ? 0 : gmprt_lua_hash_value(L, -1)));
  return hash | 1;
}

/* NOLINTNEXTLINE(misc-no-recursion): FINGERPRINT_DEPTH bounds it. */
static uint64_t hash_deeply(lua_State *L, int index, int depth) {
  uint64_t hash = gmprt_lua_hash_value(L, index);
  if (!lua_istable(L, index) || depth == FINGERPRINT_DEPTH || gmprt_lua_is_class(L, index))
    return hash;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    hash += hash_word(gmprt_lua_hash_value(L, -2) + 2 * hash_deeply(L, lua_gettop(L), depth + 1));
  return hash;
}

uint64_t gmprt_lua_fingerprint(lua_State *L, int subject, int key) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (key)
    gmprt_lua_push_current(L, subject, key);
  else
    lua_pushvalue(L, subject);
  uint64_t hash = hash_deeply(L, lua_gettop(L), 0);
  lua_pop(L, 1);
  return hash | 1;
}

/* The sender */

/* What a node adds to the hash, and whether it brings code and involves modules. */
static uint64_t shape_of(gmprt_lua_encoder *encoder, const gmprt_lua_node *node, size_t step,
                         bool *has_code, bool *has_modules) {
  lua_State *L = encoder->L;
  if (node->kind == GMPRT_NODE_FUNCTION) {
    *has_code = true;
    *has_modules |= node->code->uses_require;
    return node->code->hash;
  }
  if (node->kind != GMPRT_NODE_IMPORT && node->kind != GMPRT_NODE_MODULE_VALUE)
    return 0;
  gmprt_lua_push_step(encoder, step);
  gmprt_lua_record *record =
      node->kind == GMPRT_NODE_IMPORT
          ? gmprt_lua_recall(L, encoder->heap->transfer, lua_gettop(L), false).record
          : NULL;
  uint64_t shape = record ? gmprt_lua_whole_shape(encoder->heap->transfer, record)
                          : (uintptr_t)lua_topointer(L, -1);
  *has_code |= lua_isfunction(L, -1);
  *has_modules |= shape != 0;
  lua_pop(L, 1);
  return shape;
}

/* Returns 0 if the message has no needs. A run of like nodes, as in a list, counts as one. */
static lua_Integer hash_message(gmprt_lua_encoder *encoder, gmprt_lua_pending pending) {
  bool has_code = pending.message->is_call, has_modules = false;
  uint64_t hash = pending.message->is_call, last = 0;
  for (uint32_t i = 0; i < pending.message->node_count; i++) {
    size_t step = pending.first_step + i;
    uint64_t shape = shape_of(encoder, &pending.message->nodes[i], step, &has_code, &has_modules);
    gmprt_lua_path_step via = encoder->steps.items[step];
    shape +=
        shape ? via.edge + (gmprt_lua_is_variable(via) ? (uint64_t)via.use->upvalue << 8 : 0) : 0;
    if (shape && shape != last)
      hash = hash_word(hash ^ shape);
    last = shape ? shape : last;
  }
  return has_code && has_modules ? (lua_Integer)(hash | 1) : 0;
}

/* Compares the image on top of the stack, as far as time allows. */
static bool still_hold(gmprt_lua_encoder *encoder, gmprt_lua_needs *needs) {
  lua_State *L = encoder->L;
  int image = lua_gettop(L);
  lua_Integer end = gmprt_lua_image_end(L, image), limit = end;
  gmprt_time now = end > GMPRT_LUA_ALLOWANCE ? gmprt_clock() : 0;
  if (now && now < needs->due && !gmprt_lua_is_for_new_heap(encoder->purpose))
    limit = GMPRT_LUA_ALLOWANCE;
  lua_Integer start = gmprt_lua_image_find_change(L, image, 1, limit);
  if (now && limit == end)
    needs->due = gmprt_lua_next_comparison(now);
  return start == limit || gmprt_lua_image_section(L, image, start).end > limit;
}

/* Relaxed: the count only has to give each its own number. */
static gmprt_lua_needs *new_needs(lua_State *L) {
  static _Atomic uint64_t count;
  gmprt_lua_needs *needs = gmprt_lua_allocated(L, calloc(1, sizeof *needs));
  atomic_init(&needs->references, 1);
  needs->serial = atomic_fetch_add_explicit(&count, 1, memory_order_relaxed) + 1;
  return needs;
}

static void drop_if_outdated(lua_State *L, gmprt_lua_transfer *transfer) {
  bool is_full = transfer->needs.count > MAX_KEPT ||
                 (transfer->needs.count > 1 && transfer->need_cells > MAX_KEPT_CELLS);
  if (!is_full && transfer->need_changes == transfer->module_changes)
    return;
  lua_newtable(L);
  lua_replace(L, GMPRT_NEEDS);
  gmprt_lua_forget_needs(transfer);
  transfer->need_changes = transfer->module_changes;
}

/* The message owns the new needs from the start, so that they are freed if this raises. */
static void find_and_keep(gmprt_lua_encoder *encoder, gmprt_lua_pending pending, lua_Integer hash) {
  lua_State *L = encoder->L;
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  gmprt_lua_needs *needs = gmprt_lua_modules_node(pending.message)->needs = new_needs(L);
  gmprt_lua_find_needs(encoder, pending, needs);
  needs->catalog = gmprt_lua_catalog_retain(gmprt_lua_own_catalog(L, transfer));
  transfer->need_cells += lua_rawlen(L, -1);
  gmprt_lua_append(L, &transfer->needs, needs);
  gmprt_refcount_retain(&needs->references);
  lua_rawsetp(L, GMPRT_NEEDS, needs);
  lua_pushlightuserdata(L, needs);
  lua_rawseti(L, GMPRT_NEEDS, hash);
}

void gmprt_lua_attach_needs(gmprt_lua_encoder *encoder, gmprt_lua_pending pending) {
  lua_State *L = encoder->L;
  lua_Integer hash = gmprt_lua_modules_node(pending.message) ? hash_message(encoder, pending) : 0;
  if (hash == 0)
    return;
  int top = lua_gettop(L);
  drop_if_outdated(L, encoder->heap->transfer);
  lua_rawgeti(L, GMPRT_NEEDS, hash);
  gmprt_lua_needs *kept = lua_touserdata(L, -1);
  if (lua_rawgetp(L, GMPRT_NEEDS, kept) == LUA_TTABLE && still_hold(encoder, kept)) {
    gmprt_refcount_retain(&kept->references);
    gmprt_lua_modules_node(pending.message)->needs = kept;
  } else {
    lua_pushnil(L);
    lua_rawsetp(L, GMPRT_NEEDS, kept);
    find_and_keep(encoder, pending, hash);
  }
  lua_settop(L, top);
}

/* The receiver */

static bool has_changed(lua_State *L, gmprt_lua_place place, int key) {
  int image = gmprt_lua_push_module_image(L, place.module);
  gmprt_lua_image_push_changes(L, image, place.start);
  if (key)
    lua_pushvalue(L, key);
  else
    lua_pushnil(L);
  return key ? lua_rawget(L, image + 1) != LUA_TNIL : lua_next(L, image + 1);
}

/* A heap that has set something for itself may differ from the sender. But one that had the same as
 * the sender, and still has that, has been left behind by a later change. */
static bool keeps_up(lua_State *L, const gmprt_lua_need *need, int subject, int key) {
  if (!need->fingerprint)
    return true;
  lua_Integer own = (lua_Integer)gmprt_lua_fingerprint(L, subject, key);
  lua_Integer place = (lua_Integer)hash_word((uintptr_t)lua_topointer(L, subject) ^
                                             (key ? gmprt_lua_hash_value(L, key) : 0));
  if (own == (lua_Integer)need->fingerprint) {
    lua_pushinteger(L, own);
    lua_rawseti(L, GMPRT_AGREED, place);
    return true;
  }
  lua_rawgeti(L, GMPRT_AGREED, place);
  return lua_tointeger(L, -1) != own;
}

/* Code that cannot load a module or find a place in it fails by itself, if it gets that far. */
static bool has_state(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs,
                      const gmprt_lua_need *need) {
  uint32_t module = gmprt_lua_need_module(L, transfer, need->name.bytes, needs->catalog);
  if (!module || !gmprt_lua_push_at_name(L, transfer, module, need->name))
    return true;
  int subject = lua_gettop(L), key = subject + 1;
  gmprt_lua_place place = gmprt_lua_look_up(L, transfer, subject).place;
  if (!place.module || lua_type(L, subject) != (need->upvalue ? LUA_TFUNCTION : LUA_TTABLE))
    return true;
  if (need->kind == GMPRT_NEED_CONTENTS)
    return gmprt_lua_hash_contents(L, subject, false) == need->hash ||
           gmprt_lua_hash_contents(L, subject, true) == need->hash ||
           (has_changed(L, place, 0) && keeps_up(L, need, subject, 0));
  if (need->upvalue)
    lua_pushinteger(L, need->upvalue);
  else
    lua_pushlstring(L, need->key.bytes, need->key.length);
  gmprt_lua_push_current(L, subject, key);
  bool is_same = gmprt_lua_hash_value(L, key + 1) == need->hash;
  return (is_same || has_changed(L, place, key)) && keeps_up(L, need, subject, key);
}

static bool had_code(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs,
                     const gmprt_lua_need *need) {
  gmprt_lua_need_module(L, transfer, need->name.bytes, needs->catalog);
  for (size_t i = 0; i < transfer->modules.count; i++) {
    const gmprt_lua_version *version = transfer->modules.items[i].version;
    if (version->hash == need->hash && strcmp(version->name, need->name.bytes) == 0)
      return true;
  }
  return false;
}

static bool is_met(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs,
                   const gmprt_lua_need *need) {
  int top = lua_gettop(L);
  bool is = true;
  if (need->kind == GMPRT_NEED_GLOBAL) {
    lua_pushglobaltable(L);
    gmprt_lua_raw_field(L, top + 1, need->key.bytes);
    is = gmprt_lua_hash_value(L, -1) == need->hash;
  } else if (need->kind == GMPRT_NEED_FORMER_CODE) {
    is = had_code(L, transfer, needs, need);
  } else if (need->kind != GMPRT_NEED_CODE) {
    is = has_state(L, transfer, needs, need);
  }
  lua_settop(L, top);
  return is;
}

/* A module that the code would load for itself may set what is missing. */
static void load_all(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs) {
  int top = lua_gettop(L);
  for (size_t i = 0; i < needs->all.count; i++, lua_settop(L, top))
    if (needs->all.items[i]->kind == GMPRT_NEED_CODE)
      gmprt_lua_need_module(L, transfer, needs->all.items[i]->name.bytes, needs->catalog);
}

void gmprt_lua_meet_needs(lua_State *L, gmprt_lua_transfer *transfer, const gmprt_lua_needs *needs,
                          bool is_call) {
  if (!transfer->heap->base.main)
    gmprt_lua_set_offered(transfer, needs->catalog);
  transfer->is_reloading = needs->reloads;
  uint64_t *met = &transfer->met_needs[needs->serial % GMPRT_LUA_MET_NEEDS];
  if (*met == hash_word(needs->serial) + transfer->module_changes)
    return;
  for (size_t i = 0; i < needs->all.count; i++) {
    const gmprt_lua_need *need = needs->all.items[i];
    uint32_t module =
        need->kind == GMPRT_NEED_CODE ? gmprt_lua_find_module(L, transfer, need->name.bytes) : 0;
    if (module) /* What a heap has reloaded for itself is its own affair, unless it is sent by name.
                 */
      gmprt_lua_check_version(L, transfer, module, need->hash, needs->catalog,
                              is_call && !gmprt_lua_module_at(transfer, module)->is_reloaded);
    if (is_met(L, transfer, needs, need))
      continue;
    load_all(L, transfer, needs);
    if (!is_met(L, transfer, needs, need))
      luaL_error(L, "%s", need->refusal.bytes);
  }
  *met = hash_word(needs->serial) + transfer->module_changes;
}
