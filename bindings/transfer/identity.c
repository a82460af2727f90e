/* identity.c: the records of const tables, classes and metatables, and how to tell a class.
 *
 * Invariants:
 *   - GMPRT_KNOWN leads from such a table to its identity, and GMPRT_LIVING leads back.
 *   - A copy is pinned until its original is collected, so that it is not decoded again and again.
 *     Pins are swept whenever enough weight has been added to pay for looking at each.
 */
#include "transfer/identity.h"

enum { LEAST_PINNED_LIMIT = 256 << 10, SWEEP_WEIGHT = 512 };

static int finalize_record(lua_State *L) {
  gmprt_lua_record *record = luaL_checkudata(L, 1, "gmp.record");
  if (record->identity && record->is_original)
    gmprt_store_relaxed(&record->identity->retired, true);
  gmprt_lua_identity_release(record->identity);
  if (record->snapshot && !gmprt_is_forked(record->snapshot->object.rt))
    gmprt_release_suspect(&record->snapshot->object);
  free((void *)record->children.items);
  *record = (gmprt_lua_record){.place = record->place};
  return 0;
}

gmprt_lua_record *gmprt_lua_record_new(lua_State *L, gmprt_lua_transfer *transfer, int index,
                                       gmprt_lua_identity *identity, gmprt_lua_role role) {
  lua_pushvalue(L, index);
  gmprt_lua_record *record = lua_newuserdatauv(L, sizeof *record, 0);
  *record = (gmprt_lua_record){.role = role, .is_original = !identity};
  luaL_newmetatable(L, "gmp.record");
  lua_pushcfunction(L, finalize_record);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  gmprt_lua_known known = gmprt_lua_recall(L, transfer, index, false);
  if (known.record) { /* A finalizer has sent the table meanwhile. */
    lua_pop(L, 2);
    return known.record;
  }
  record->place = known.former ? (gmprt_lua_place){.module = known.former} : known.place;
  record->identity = identity ? identity : gmprt_lua_allocated(L, calloc(1, sizeof *identity));
  gmprt_refcount_retain(&record->identity->references);
  lua_rawset(L, GMPRT_KNOWN);
  lua_pushvalue(L, index);
  lua_rawsetp(L, GMPRT_LIVING, record->identity);
  return record;
}

void gmprt_lua_record_set_snapshot(gmprt_lua_record *record, gmprt_lua_snapshot *snapshot) {
  gmprt_lua_snapshot *old = record->snapshot;
  record->snapshot = snapshot;
  if (snapshot)
    gmprt_retain(snapshot);
  if (old)
    gmprt_release(old);
}

bool gmprt_lua_push_image(lua_State *L, int index) {
  lua_pushvalue(L, index);
  return lua_rawget(L, GMPRT_IMAGES) == LUA_TTABLE;
}

bool gmprt_lua_push_updates(lua_State *L, int index) {
  if (!gmprt_lua_push_image(L, index))
    return false;
  lua_rawgeti(L, -1, GMPRT_IMAGE_UPDATES);
  lua_remove(L, -2);
  return lua_istable(L, -1);
}

static bool serves_instances(lua_State *L, int index) {
  gmprt_vm_push_value(L, GMPRT_INDEX_KEY);
  int type = lua_rawget(L, index);
  bool does = type == LUA_TFUNCTION || (type == LUA_TTABLE && lua_rawequal(L, -1, index));
  gmprt_vm_pop(L, 1);
  return does;
}

/* A class that is called to make its instances may keep their metatable in a field. */
static bool is_constructor(lua_State *L, int index) {
  int metatable = lua_gettop(L) + 1;
  if (!lua_getmetatable(L, index))
    return false;
  lua_pushvalue(L, GMPRT_CALL_KEY);
  bool is = false;
  if (lua_rawget(L, metatable) != LUA_TNIL && !serves_instances(L, metatable))
    for (lua_pushnil(L); !is && lua_next(L, index); lua_pop(L, 1))
      is = lua_istable(L, -1) && serves_instances(L, lua_gettop(L));
  lua_settop(L, metatable - 1);
  return is;
}

bool gmprt_lua_is_class(lua_State *L, int index) {
  return serves_instances(L, index) ||
         (gmprt_vm_has_metatable(L, index) && is_constructor(L, index));
}

bool gmprt_lua_has_metamethod(lua_State *L, int index) {
  int key = lua_gettop(L) + 1, value = key + 1;
  bool has = false;
  for (lua_pushnil(L); !has && lua_next(L, index); lua_settop(L, key)) {
    const char *name = lua_type(L, key) == LUA_TSTRING ? lua_tostring(L, key) : "";
    has = strncmp(name, "__", 2) == 0 &&
          (lua_isfunction(L, value) || strcmp(name, "__mode") == 0 || strcmp(name, "__name") == 0);
  }
  lua_settop(L, key - 1);
  return has;
}

static void sweep_pins(lua_State *L, gmprt_lua_transfer *transfer) {
  transfer->pinned_bytes = transfer->pinned_limit = 0;
  for (lua_pushnil(L); lua_next(L, GMPRT_PINNED); lua_pop(L, 1)) {
    const gmprt_lua_record *record = lua_touserdata(L, -1);
    if (record->identity && !gmprt_load_relaxed(&record->identity->retired)) {
      transfer->pinned_limit += SWEEP_WEIGHT;
    } else {
      lua_pushvalue(L, -2);
      lua_pushnil(L);
      lua_rawset(L, GMPRT_PINNED);
    }
  }
}

void gmprt_lua_pin(lua_State *L, gmprt_lua_transfer *transfer, int index, size_t weight) {
  if (transfer->pinned_bytes > transfer->pinned_limit + LEAST_PINNED_LIMIT)
    sweep_pins(L, transfer);
  lua_pushvalue(L, index);
  lua_pushvalue(L, index);
  lua_rawget(L, GMPRT_KNOWN);
  lua_rawset(L, GMPRT_PINNED);
  transfer->pinned_bytes += weight;
}

static int mark_const(lua_State *L, gmprt_lua_heap *heap, void *context) {
  (void)context;
  gmprt_lua_known known = gmprt_lua_look_up(L, heap->transfer, 1);
  if (known.module || (known.place.module && known.place.start == 1))
    return 0;
  gmprt_lua_record *record =
      known.record ? known.record
                   : gmprt_lua_record_new(L, heap->transfer, 1, NULL, GMPRT_ROLE_CONST);
  if (record->role != GMPRT_ROLE_CONST)
    gmprt_lua_record_set_snapshot(record, NULL);
  record->role = GMPRT_ROLE_CONST;
  return 0;
}

int gmprt_lua_const(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  if (!gmprt_lua_transfer_try(L, gmprt_lua_heap_of(L), mark_const, NULL, 1, 1))
    return lua_error(L);
  return 1;
}
