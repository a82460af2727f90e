/* promote.c: sharing the local objects that a message reaches, all of them or none.
 *
 * A local channel holds Lua values by reference, and each must become a message of its own. Those
 * may reach more channels. Meanwhile finalizers may run, and may use the very channels.
 *
 * Invariants:
 *   - GMPRT_SLOT_CHANNELS leads from a channel's handle to a table of its progress. For each slot
 *     that has been written, that has the value at 2 * slot and its place among the pending
 *     messages at 2 * slot + 1. At 1 it has the last round that looked at the channel.
 *   - The commit follows a round that found every value written, and so ran no Lua code.
 */
#include "chan/chan.h"
#include "transfer/encoder.h"

/* Pushes the handle of a step. Returns its object if that is still local. */
static gmprt_object *push_local(gmprt_lua_encoder *encoder, size_t step) {
  gmprt_lua_push_step(encoder, step);
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(encoder->L, -1);
  if (!handle)
    luaL_error(encoder->L, "cannot send a gmp object that has been collected to another heap");
  return handle && !handle->object->shared ? handle->object : NULL;
}

static bool is_channel(lua_State *L, int index) {
  const gmprt_lua_class *class = ((const gmprt_lua_handle *)lua_touserdata(L, index))->class;
  return class->is_chan || (class->parent && class->parent->is_chan);
}

static void collect_slot(gmprt_value *value, void *context) {
  gmprt_lua_encoder *encoder = context;
  gmprt_lua_append(encoder->L, &encoder->slots,
                   value->kind == GMPRT_LOCAL ? value->as.integer : -1);
}

/* Writes what the channel on top of the stack holds. Returns whether there was anything to do. */
static bool prepare_channel(gmprt_lua_encoder *encoder, size_t step, gmprt_chan *channel,
                            lua_Integer round) {
  lua_State *L = encoder->L;
  int handle = lua_gettop(L), progress = handle + 1, values = handle + 2, value = handle + 3;
  int channels = encoder->value_count + GMPRT_SLOT_CHANNELS;
  bool worked = lua_rawgetp(L, channels, lua_touserdata(L, handle)) != LUA_TTABLE;
  if (!worked && lua_rawgeti(L, progress, 1) == LUA_TNUMBER && lua_tointeger(L, -1) == round)
    return false;
  encoder->slots.count = 0;
  gmprt_chan_each_value(channel, collect_slot, encoder);
  if (encoder->slots.count == 0)
    return false;
  if (worked) {
    lua_newtable(L);
    lua_copy(L, -1, progress);
    lua_rawsetp(L, channels, lua_touserdata(L, handle));
  }
  lua_pushinteger(L, round);
  lua_rawseti(L, progress, 1);
  lua_settop(L, progress);
  if (lua_getiuservalue(L, handle, GMPRT_LUA_HANDLE_VALUES) != LUA_TTABLE)
    return worked;
  for (size_t i = 0; i < encoder->slots.count; i++, lua_settop(L, values)) {
    lua_Integer slot = encoder->slots.items[i];
    if (slot < 0)
      continue;
    lua_rawgeti(L, values, slot);
    lua_rawgeti(L, progress, 2 * slot);
    /* A number is the link of a slot that a finalizer has freed. */
    if (lua_rawequal(L, value, -1) || lua_type(L, value) == LUA_TNUMBER)
      continue;
    encoder->via = (gmprt_lua_path_step){GMPRT_EDGE_QUEUED, step, {.position = i}};
    gmprt_lua_write_message(encoder, value, 1);
    lua_pushinteger(L, (lua_Integer)encoder->pending.count - 1);
    lua_rawseti(L, progress, 2 * slot + 1);
    lua_pushvalue(L, value);
    lua_rawseti(L, progress, 2 * slot);
    worked = true;
  }
  return worked;
}

static bool prepare_round(gmprt_lua_encoder *encoder, lua_Integer round) {
  lua_State *L = encoder->L;
  int top = lua_gettop(L);
  bool worked = false;
  for (size_t next = 0; next < encoder->unshared.count || encoder->wanted.count > 0;) {
    if (next == encoder->unshared.count) {
      gmprt_lua_write_snapshot(encoder);
      worked = true;
      continue;
    }
    gmprt_lua_slot_table(encoder, GMPRT_SLOT_CHANNELS);
    size_t step = encoder->unshared.items[next++];
    gmprt_object *object = push_local(encoder, step);
    if (object && is_channel(L, -1))
      worked |= prepare_channel(encoder, step, (gmprt_chan *)object, round);
    lua_settop(L, top);
  }
  return worked;
}

/* The stack ends with the channel's handle and the table of its progress. */
static void replace_value(gmprt_value *value, void *context) {
  gmprt_lua_encoder *encoder = context;
  lua_State *L = encoder->L;
  if (value->kind != GMPRT_LOCAL)
    return;
  int type = lua_rawgeti(L, -1, 2 * value->as.integer + 1);
  gmprt_assert(type == LUA_TNUMBER);
  gmprt_lua_message **message = &encoder->pending.items[lua_tointeger(L, -1)];
  lua_pop(L, 1);
  gmprt_lua_handle_take_slot(L, lua_gettop(L) - 1, value->as.integer);
  lua_pop(L, 1);
  *value = (gmprt_value){.as.box = &(*message)->box, .kind = GMPRT_BOX};
  *message = NULL;
}

void gmprt_lua_share_pending(gmprt_lua_encoder *encoder) {
  for (lua_Integer round = 1; prepare_round(encoder, round);)
    round++;
  lua_State *L = encoder->L;
  int top = lua_gettop(L);
  int channels = encoder->value_count + GMPRT_SLOT_CHANNELS;
  for (size_t i = 0; i < encoder->unshared.count; i++, lua_settop(L, top)) {
    gmprt_object *object = push_local(encoder, encoder->unshared.items[i]);
    if (!object)
      continue;
    if (lua_rawgetp(L, channels, lua_touserdata(L, -1)) == LUA_TTABLE)
      gmprt_chan_each_value((gmprt_chan *)object, replace_value, encoder);
    gmprt_object_share(object);
  }
  for (size_t i = 0; i < encoder->exports.count; i++, lua_settop(L, top)) {
    const gmprt_lua_export *made = &encoder->exports.items[i];
    gmprt_lua_push_step(encoder, made->step);
    gmprt_lua_record *record =
        lua_rawget(L, GMPRT_KNOWN) == LUA_TUSERDATA ? lua_touserdata(L, -1) : NULL;
    if (record && record->identity == made->identity)
      gmprt_lua_record_set_snapshot(encoder->heap->transfer, record, made->snapshot);
  }
}
