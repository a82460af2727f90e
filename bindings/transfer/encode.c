/* encode.c: encoding as a transaction, which either commits or leaves no trace.
 *
 * The commit shares the local objects that the message reaches. A local channel holds Lua values by
 * reference, and each must become a message of its own. Those may reach more channels. Meanwhile
 * finalizers may run, and may use the very channels.
 *
 * Invariants:
 *   - Encoders are kept for reuse, so a small message costs one allocation. One that is in use is
 *     not `spare`, since a finalizer may send a message of its own meanwhile.
 *   - The commit follows a round that found every queued value written, and so ran no Lua code.
 */
#include "chan/chan.h"
#include "transfer/identity.h"
#include "transfer/needs.h"

enum { MAX_ATTEMPTS = 8, WORKING_SLOTS = 48, KEPT_BYTES = 256 << 10, KEPT_STEPS = 4096 };

/* A heap that is never at the end of a task checks its copies once in so many sends. */
enum { SENDS_FOR_A_CHECK = 64 };

static void discard_attempt(gmprt_lua_encoder *encoder) {
  if (encoder->nodes.count > 0)
    gmprt_lua_nodes_release(encoder->nodes.items, encoder->nodes.count);
  for (size_t i = 0; i < encoder->pending.count; i++)
    if (encoder->pending.items[i].message)
      gmprt_lua_message_destroy(&encoder->pending.items[i].message->box);
  encoder->first_serial += encoder->nodes.count;
  encoder->nodes.count = encoder->steps.count = encoder->pending.count = 0;
  encoder->wanted.count = encoder->exports.count = encoder->unshared.count = 0;
}

static void free_encoder(gmprt_lua_encoder *encoder) {
  discard_attempt(encoder);
  gmprt_list_remove(&encoder->link);
  free(encoder->steps.items);
  free(encoder->pending.items);
  free(encoder->wanted.items);
  free(encoder->exports.items);
  free(encoder->unshared.items);
  free(encoder->slots.items);
  free(encoder->nodes.items);
  free(encoder->bytes.items);
  free(encoder->seen);
  free(encoder);
}

void gmprt_lua_encoders_free(gmprt_lua_transfer *transfer) {
  for (gmprt_link *link = transfer->encoders.next, *next; link != &transfer->encoders;
       link = next) {
    next = link->next;
    free_encoder(gmprt_container_of(link, gmprt_lua_encoder, link));
  }
}

static gmprt_lua_encoder *borrow_encoder(lua_State *L, gmprt_lua_transfer *transfer) {
  gmprt_lua_encoder *encoder = transfer->spare;
  transfer->spare = NULL;
  if (encoder)
    return encoder;
  encoder = gmprt_lua_allocated(L, calloc(1, sizeof *encoder));
  encoder->first_serial = 1;
  gmprt_list_append(&transfer->encoders, &encoder->link);
  return encoder;
}

static void return_encoder(gmprt_lua_transfer *transfer, gmprt_lua_encoder *encoder) {
  if (transfer->spare || encoder->bytes.room > KEPT_BYTES ||
      encoder->steps.room + encoder->pending.room > KEPT_STEPS)
    free_encoder(encoder);
  else
    transfer->spare = encoder;
}

_Noreturn void gmprt_lua_start_again(gmprt_lua_encoder *encoder) {
  encoder->is_outdated = true;
  lua_pushlightuserdata(encoder->L, encoder);
  gmprt_lua_throw(encoder->L);
}

void gmprt_lua_check_names(gmprt_lua_encoder *encoder, bool thorough) {
  lua_State *L = encoder->L;
  /* Once an attempt is enough, however many new prototypes and classes it meets. */
  if (encoder->attempts == MAX_ATTEMPTS ||
      (thorough ? encoder->has_checked_all : encoder->has_checked_names))
    return;
  encoder->has_checked_names = true;
  encoder->has_checked_all |= thorough;
  if (gmprt_lua_scan_modules(L, encoder->heap->transfer, thorough))
    gmprt_lua_start_again(encoder);
}

/* Pushes the handle of a step. Returns it if its object is still local. */
static const gmprt_lua_handle *push_local(gmprt_lua_encoder *encoder, size_t step) {
  gmprt_lua_push_step(encoder, step);
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(encoder->L, -1);
  if (!handle)
    luaL_error(encoder->L, "cannot send a gmp object that has been collected to another heap");
  return handle && !handle->object->shared ? handle : NULL;
}

static void collect_slot(gmprt_value *value, void *context) {
  gmprt_lua_encoder *encoder = context;
  gmprt_lua_append(encoder->L, &encoder->slots,
                   value->kind == GMPRT_LOCAL ? value->as.integer : -1);
}

/* Writes what the channel on top of the stack holds. Returns whether there was anything to do.
 * GMPRT_SLOT_CHANNELS has a table of each channel's progress: at 1, the last round that saw it; at
 * 2 * slot, a value that is written; at 2 * slot + 1, its place among the pending messages. */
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
    encoder->via = (gmprt_lua_path_step){GMPRT_EDGE_QUEUED, .parent = step, .position = i};
    gmprt_lua_write_message(encoder, value, 1);
    lua_pushinteger(L, (lua_Integer)encoder->pending.count - 1);
    lua_rawseti(L, progress, 2 * slot + 1);
    lua_pushvalue(L, value);
    lua_rawseti(L, progress, 2 * slot);
    worked = true;
  }
  return worked;
}

static bool holds_values(const gmprt_lua_handle *handle) {
  const gmprt_chan *channel = (const gmprt_chan *)handle->object;
  return channel->length > 0 || !gmprt_list_is_empty(&channel->senders);
}

static bool has_progress_table(const gmprt_lua_encoder *encoder) {
  return gmprt_vm_type(encoder->L, encoder->value_count + GMPRT_SLOT_CHANNELS) != LUA_TNIL;
}

/* Returns whether there was none. Finalizers may then have run, so another round is needed. */
static bool make_progress_table(gmprt_lua_encoder *encoder) {
  return !has_progress_table(encoder) && gmprt_lua_slot_table(encoder, GMPRT_SLOT_CHANNELS);
}

static bool prepare_round(gmprt_lua_encoder *encoder, lua_Integer round) {
  lua_State *L = encoder->L;
  int top = gmprt_vm_top(L);
  bool worked = false;
  for (size_t next = 0; next < encoder->unshared.count || encoder->wanted.count > 0;) {
    if (next == encoder->unshared.count) {
      gmprt_lua_write_snapshot(encoder);
      worked = true;
      continue;
    }
    size_t step = encoder->unshared.items[next++];
    const gmprt_lua_handle *handle = push_local(encoder, step);
    if (handle && gmprt_lua_is_chan_class(handle->class) && holds_values(handle))
      worked |= make_progress_table(encoder) ||
                prepare_channel(encoder, step, (gmprt_chan *)handle->object, round);
    gmprt_vm_cut(L, top);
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
  gmprt_lua_message **message = &encoder->pending.items[lua_tointeger(L, -1)].message;
  lua_pop(L, 1);
  gmprt_lua_handle_take_slot(L, lua_gettop(L) - 1, value->as.integer);
  lua_pop(L, 1);
  *value = (gmprt_value){.as.box = &(*message)->box, .kind = GMPRT_BOX};
  *message = NULL;
}

/* Other settings are the host's, or have a module's code, whose needs are found once it is loaded.
 */
static bool attach_needs(gmprt_lua_encoder *encoder, size_t *done) {
  size_t first = *done;
  for (; *done < encoder->pending.count; ++*done)
    if (encoder->may_have_needs &&
        (encoder->purpose < GMPRT_LUA_FOR_SETTING || encoder->purpose == GMPRT_LUA_FOR_SEARCHER))
      gmprt_lua_attach_needs(encoder, encoder->pending.items[*done]);
  return *done > first && encoder->may_have_needs && encoder->unshared.count > 0;
}

/* Writes all that the pending messages depend on, and then commits: shares the local objects that
 * they reach, and lets later messages use the snapshots. */
static void share_pending(gmprt_lua_encoder *encoder) {
  size_t done = 0;
  for (lua_Integer round = 1; prepare_round(encoder, round) || attach_needs(encoder, &done);)
    round++;
  if (encoder->is_outdated)
    gmprt_lua_start_again(encoder);
  uint64_t stamp = ++encoder->heap->transfer->clock;
  lua_State *L = encoder->L;
  int top = gmprt_vm_top(L);
  int channels = encoder->value_count + GMPRT_SLOT_CHANNELS;
  for (size_t i = 0; i < encoder->unshared.count; i++, gmprt_vm_cut(L, top)) {
    const gmprt_lua_handle *handle = push_local(encoder, encoder->unshared.items[i]);
    if (!handle)
      continue;
    if (has_progress_table(encoder) && lua_rawgetp(L, channels, handle) == LUA_TTABLE)
      gmprt_chan_each_value((gmprt_chan *)handle->object, replace_value, encoder);
    gmprt_object_share(handle->object);
  }
  for (size_t i = 0; i < encoder->exports.count; i++, lua_settop(L, top)) {
    const gmprt_lua_export *made = &encoder->exports.items[i];
    gmprt_lua_push_step(encoder, made->step);
    gmprt_lua_record *record =
        lua_rawget(L, GMPRT_KNOWN) == LUA_TUSERDATA ? lua_touserdata(L, -1) : NULL;
    const gmprt_lua_message *message = made->snapshot->message;
    uint64_t version = gmprt_lua_version_of(message, &message->nodes[made->node]);
    if (record && record->identity == made->identity && version >= record->version) {
      gmprt_lua_record_set_snapshot(record, made->snapshot);
      record->version = version;
      record->stamp = stamp;
    }
  }
}

static int attempt(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_encoder *encoder = context;
  luaL_checkstack(L, WORKING_SLOTS, "too many values to send to another heap");
  encoder->has_checked_names = !heap->transfer->modules_scanned;
  if (encoder->has_checked_names)
    gmprt_lua_scan_modules(L, heap->transfer, false);
  bool is_searcher = encoder->purpose >= GMPRT_LUA_FOR_FOUND_LOADER;
  encoder->via = (gmprt_lua_path_step){GMPRT_EDGE_ROOT,
                                       is_searcher ? GMPRT_SCOPE_SEARCHER : GMPRT_SCOPE_STRICT};
  encoder->occasion = 0;
  encoder->absent_count = 0;
  encoder->has_checked_all = false;
  encoder->may_have_needs = encoder->is_outdated = false;
  gmprt_lua_write_message(encoder, 1, encoder->value_count);
  encoder->pending.items[0].message->is_call = !encoder->root;
  encoder->pending.items[0].message->is_searcher = encoder->purpose == GMPRT_LUA_FOR_SEARCHER;
  if (encoder->unshared.count > 0 || encoder->wanted.count > 0 || encoder->may_have_needs ||
      encoder->is_outdated)
    share_pending(encoder);
  return 0;
}

static GMPRT_NOINLINE gmprt_box *encode(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer,
                                        int first, int count, const char *root,
                                        gmprt_lua_purpose purpose) {
  gmprt_lua_transfer *transfer = heap->transfer;
  first = first > 0 ? first : lua_absindex(L, first);
  gmprt_lua_encoder *encoder = borrow_encoder(L, transfer);
  encoder->L = L;
  encoder->heap = heap;
  encoder->payer = payer;
  encoder->root = root;
  encoder->purpose = purpose;
  encoder->value_count = count;
  for (encoder->attempts = 0;; encoder->attempts++, lua_pop(L, 1)) {
    if (gmprt_lua_transfer_try(L, heap, attempt, encoder, first, count))
      break;
    discard_attempt(encoder);
    if (lua_touserdata(L, -1) != encoder) {
      return_encoder(transfer, encoder);
      gmprt_lua_throw(L);
    }
  }
  gmprt_lua_message *message = encoder->pending.items[0].message;
  encoder->pending.items[0].message = NULL;
  discard_attempt(encoder);
  return_encoder(transfer, encoder);
  return &message->box;
}

gmprt_box *gmprt_lua_encode_for(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, int first,
                                int count, const char *root) {
  return encode(L, heap, payer, first, count, root, GMPRT_LUA_FOR_DATA);
}

gmprt_box *gmprt_lua_encode_sent(lua_State *L, gmprt_lua_heap *heap, int index) {
  gmprt_lua_transfer *transfer = heap->transfer;
  if (gmprt_unlikely(transfer->arrivals > 0) && transfer->sends++ % SENDS_FOR_A_CHECK == 0 &&
      !gmprt_lua_check_tables(L, heap, GMPRT_LUA_CHECK_IF_DUE))
    gmprt_lua_throw(L);
  return gmprt_lua_encode(L, heap, index, 1, "msg");
}

gmprt_box *gmprt_lua_encode_function(lua_State *L, gmprt_lua_heap *heap, int first, int count,
                                     gmprt_lua_purpose purpose) {
  return encode(L, heap, heap->account, first, count, NULL, purpose);
}

gmprt_box *gmprt_lua_encode_named(lua_State *L, gmprt_lua_heap *heap, int index, const char *root,
                                  gmprt_lua_purpose purpose) {
  return encode(L, heap, heap->account, index, 1, root, purpose);
}
