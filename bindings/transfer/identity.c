/* identity.c: const tables, classes and metatables, of which each heap has at most one copy.
 *
 * Invariants:
 *   - GMPRT_KNOWN leads from such a table to its identity, and GMPRT_LIVING leads back.
 *   - A copy is pinned until its original is collected, so that it is not decoded again and again.
 *     Pins are swept whenever enough weight has been added to pay for looking at each.
 */
#include "transfer/state.h"

enum { LEAST_PINNED_LIMIT = 256 << 10, SWEEP_WEIGHT = 512 };

static int finalize_record(lua_State *L) {
  gmprt_lua_record *record = luaL_checkudata(L, 1, "gmp.record");
  if (record->identity && record->is_original)
    gmprt_store_relaxed(&record->identity->retired, true);
  gmprt_lua_identity_release(record->identity);
  if (record->snapshot && !gmprt_is_forked(record->snapshot->object.rt))
    gmprt_release_suspect(&record->snapshot->object);
  record->identity = NULL;
  record->snapshot = NULL;
  return 0;
}

gmprt_lua_record *gmprt_lua_record_new(lua_State *L, int index, gmprt_lua_identity *identity) {
  lua_pushvalue(L, index);
  gmprt_lua_record *record = lua_newuserdatauv(L, sizeof *record, 0);
  *record = (gmprt_lua_record){.is_original = !identity};
  luaL_newmetatable(L, "gmp.record");
  lua_pushcfunction(L, finalize_record);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  record->identity = identity ? identity : gmprt_lua_allocated(L, calloc(1, sizeof *identity));
  gmprt_refcount_retain(&record->identity->references);
  lua_rawset(L, GMPRT_KNOWN);
  lua_pushvalue(L, index);
  lua_rawsetp(L, GMPRT_LIVING, record->identity);
  return record;
}

void gmprt_lua_record_set_snapshot(gmprt_lua_transfer *transfer, gmprt_lua_record *record,
                                   gmprt_lua_snapshot *snapshot) {
  gmprt_lua_snapshot *old = record->snapshot;
  record->snapshot = snapshot;
  if (snapshot)
    gmprt_retain(snapshot);
  record->epoch = transfer->epoch;
  if (old)
    gmprt_release(old);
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
  if (known.module)
    return 0;
  gmprt_lua_record *record = known.record ? known.record : gmprt_lua_record_new(L, 1, NULL);
  if (!record->is_const)
    gmprt_lua_record_set_snapshot(heap->transfer, record, NULL);
  record->is_const = true;
  return 0;
}

int gmprt_lua_const(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 1);
  if (!gmprt_lua_transfer_try(L, gmprt_lua_heap_of(L), mark_const, NULL, 1, 1))
    return lua_error(L);
  return 1;
}
