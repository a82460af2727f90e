/* pending_table.c: deciding how a table crosses, and writing it.
 *
 * As data, a table is copied. As a metatable, a class or something that a function captures, it
 * crosses by name if a module has made it, and otherwise in a snapshot. No index is relative to the
 * top.
 */
#include "transfer/encoder.h"
#include "transfer/identity.h"
#include "transfer/modules.h"

/* How sparse a table may be and still get an array as long as `#` says it is. */
enum { MAX_SPARSENESS = 16 };

enum { LONGEST_CHAIN = 512 }; /* Of keys with one hash, in a table from a sandbox. */

void gmprt_lua_promote(gmprt_lua_encoder *encoder, int index, int role) {
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  gmprt_lua_record *record = gmprt_lua_recall(encoder->L, transfer, index, false).record;
  if (!record) {
    gmprt_lua_check_names(encoder, false);
    gmprt_lua_record_new(encoder->L, transfer, index, NULL, (gmprt_lua_role)role);
  } else if (record->role < (gmprt_lua_role)role) {
    /* Copies must learn that they may now be added to. */
    if (record->role == GMPRT_ROLE_NAMESPACE && record->is_original)
      gmprt_lua_record_set_snapshot(record, NULL);
    record->role = (gmprt_lua_role)role;
  }
}

/* Drops the snapshot if the table has changed, or raises if it must not have. */
static void refresh(gmprt_lua_encoder *encoder, int index, gmprt_lua_record *record) {
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  if (!encoder->occasion)
    encoder->occasion = ++transfer->clock;
  gmprt_lua_offence offence =
      gmprt_lua_refresh(encoder->L, transfer, index, record, encoder->purpose, encoder->occasion);
  if (offence.record)
    gmprt_lua_refuse_change(encoder, gmprt_lua_push_offence(encoder->L, offence));
}

/* A path costs a search of the parent, which only a variable's few tables are worth. */
static void label(gmprt_lua_encoder *encoder, int index, gmprt_lua_identity *identity) {
  lua_State *L = encoder->L;
  int top = lua_gettop(L);
  bool is_worth =
      gmprt_lua_is_variable(encoder->via) || encoder->steps.count < GMPRT_LUA_ALLOWANCE / 64;
  const char *text = is_worth ? gmprt_lua_push_label(encoder, index) : "<table>";
  (void)snprintf(identity->label, sizeof identity->label, "%s", text);
  lua_settop(L, top);
}

static void describe_identity(gmprt_lua_encoder *encoder, size_t number, int index,
                              gmprt_lua_record *record) {
  size_t step = encoder->first_step + number;
  gmprt_lua_edge edge = encoder->via.edge;
  if (record->is_original && !record->identity->label[0])
    label(encoder, index, record->identity);
  if (record->snapshot && edge != GMPRT_EDGE_SAME && edge != GMPRT_EDGE_UPDATE)
    refresh(encoder, index, record);
  uint8_t *scope = &encoder->steps.items[step].scope;
  *scope = record->role == GMPRT_ROLE_CONST ? GMPRT_SCOPE_STRICT
           : *scope == GMPRT_SCOPE_METHOD   ? GMPRT_SCOPE_METHOD
                                            : GMPRT_SCOPE_CLASS;
  gmprt_lua_node *node = &encoder->nodes.items[number];
  gmprt_refcount_retain(&record->identity->references);
  node->identity = record->identity;
  encoder->may_have_needs |= encoder->heap->transfer->has_shapes;
  gmprt_lua_snapshot *snapshot = record->snapshot;
  /* A wanted table was promised to this snapshot, whatever a finalizer has made since. */
  if (!snapshot || edge == GMPRT_EDGE_SAME) {
    if (encoder->snapshot) {
      gmprt_lua_append(encoder->L, &encoder->exports,
                       ((gmprt_lua_export){step, node->identity, encoder->snapshot, number}));
      return;
    }
    gmprt_lua_append(encoder->L, &encoder->wanted, step);
    snapshot = encoder->wanted.count > 1 ? encoder->next_snapshot : NULL;
  }
  if (snapshot)
    gmprt_retain(snapshot);
  else
    snapshot = encoder->next_snapshot =
        gmprt_lua_allocated(encoder->L, gmprt_lua_snapshot_new(encoder->heap->base.rt));
  node->kind = GMPRT_NODE_IMPORT;
  node->snapshot = snapshot;
}

/* What a host binds has parts that only its own C code understands, so it is never copied. */
static bool is_bound_by_host(gmprt_lua_encoder *encoder, int index, gmprt_lua_place place) {
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  return gmprt_lua_is_global_module(gmprt_lua_module_at(transfer, place.module)->version->name) &&
         gmprt_lua_looks_foreign(encoder->L, transfer, index);
}

void gmprt_lua_describe_table(gmprt_lua_encoder *encoder, size_t node, int index) {
  lua_State *L = encoder->L;
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  gmprt_lua_edge edge = encoder->via.edge;
  gmprt_lua_known known = gmprt_lua_look_up(L, transfer, index);
  bool is_data = edge == GMPRT_EDGE_ROOT || edge == GMPRT_EDGE_ENTRY || edge == GMPRT_EDGE_QUEUED;
  bool is_class = edge == GMPRT_EDGE_METATABLE || (!known.record && gmprt_lua_is_class(L, index));
  encoder->nodes.items[node].kind = GMPRT_NODE_TABLE;
  if (gmprt_lua_has_name(known)) {
    if (known.module || is_class || !is_data || is_bound_by_host(encoder, index, known.place))
      encoder->nodes.items[node].kind = known.module ? GMPRT_NODE_NAME : GMPRT_NODE_MODULE_VALUE;
    else
      encoder->nodes.items[node].has_name = true;
    return;
  }
  if (is_class || edge == GMPRT_EDGE_INDEX) {
    gmprt_lua_promote(encoder, index, is_class ? GMPRT_ROLE_CLASS : GMPRT_ROLE_PROTOTYPE);
    known = gmprt_lua_recall(L, transfer, index, false);
  }
  gmprt_lua_record *record = known.record;
  if (record && (!is_data || encoder->snapshot || record->role >= GMPRT_ROLE_CLASS ||
                 (!record->is_original && record->role != GMPRT_ROLE_VARIABLE)))
    describe_identity(encoder, node, index, record);
}

/* Contents */

/* A table that came as data before it came as a metatable makes the encoding begin again. */
static void put_metatable(gmprt_lua_encoder *encoder, size_t node, int metatable) {
  encoder->via = gmprt_lua_step_from(encoder, encoder->first_step + node, GMPRT_EDGE_METATABLE);
  size_t number = gmprt_lua_node_of(encoder, metatable, LUA_TTABLE);
  encoder->nodes.items[node].metatable = (uint32_t)number + 1;
  gmprt_lua_node *found = &encoder->nodes.items[number];
  if (found->kind != GMPRT_NODE_TABLE && !found->is_own_index) {
    lua_pushvalue(encoder->L, GMPRT_INDEX_KEY);
    lua_rawget(encoder->L, metatable);
    found->is_own_index = lua_rawequal(encoder->L, -1, metatable);
    lua_pop(encoder->L, 1);
  }
  if (found->kind == GMPRT_NODE_TABLE && !found->identity && !found->has_name) {
    gmprt_lua_promote(encoder, metatable, GMPRT_ROLE_CLASS);
    encoder->is_outdated = true;
  }
}

/* `#` gives the same in the receiver if all up to there, holes too, lies in an array of that size.
 */
static GMPRT_NOINLINE void put_with_holes(gmprt_lua_encoder *encoder, size_t node, int table,
                                          uint32_t length) {
  lua_State *L = encoder->L;
  int key = table + 1;
  uint32_t pair_count = 0;
  for (uint32_t i = 0; i < length; i++, lua_settop(L, table)) {
    lua_rawgeti(L, table, (lua_Integer)i + 1);
    gmprt_lua_put_value(encoder, table + 1);
  }
  for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key)) {
    if (lua_isinteger(L, key) && (lua_Unsigned)lua_tointeger(L, key) - 1 < length)
      continue;
    pair_count++;
    gmprt_lua_put_value(encoder, key);
    gmprt_lua_put_value(encoder, key + 1);
  }
  encoder->nodes.items[node].sequence_count = length;
  encoder->nodes.items[node].pair_count = pair_count;
}

/* Otherwise a small message could keep its receiver busy for minutes. */
static GMPRT_NOINLINE void check_collisions(gmprt_lua_encoder *encoder, size_t node, int table) {
  const gmprt_lua_node *written = &encoder->nodes.items[node];
  if (!gmprt_vm_has_long_chain(encoder->L, table, written->sequence_count, written->pair_count,
                               LONGEST_CHAIN))
    return;
  encoder->via = encoder->steps.items[encoder->first_step + node];
  gmprt_lua_refuse_value(encoder, table, "too many of its keys collide for it to leave a sandbox");
}

static void put_entries(gmprt_lua_encoder *encoder, size_t node, int table) {
  lua_State *L = encoder->L;
  size_t start = encoder->bytes.count;
  encoder->via = gmprt_lua_step_from(encoder, encoder->first_step + node, GMPRT_EDGE_ENTRY);
  gmprt_lua_entry_counts counts = gmprt_lua_put_entries(encoder, table);
  encoder->nodes.items[node].sequence_count = counts.sequence;
  encoder->nodes.items[node].pair_count = counts.pairs;
  lua_Unsigned length = counts.may_have_holes ? lua_rawlen(L, table) : 0;
  if (length > counts.sequence && length < INT32_MAX &&
      length <= gmprt_vm_array_room(L, table) + MAX_SPARSENESS * (lua_Unsigned)counts.pairs) {
    encoder->bytes.count = start;
    put_with_holes(encoder, node, table, (uint32_t)length);
  }
  if (gmprt_unlikely(counts.pairs > LONGEST_CHAIN) && encoder->heap->origin.is_sandbox)
    check_collisions(encoder, node, table);
}

/* That of the table's record if it has this snapshot, and otherwise the next. */
static void put_version(gmprt_lua_encoder *encoder, int table, const gmprt_lua_snapshot *snapshot) {
  const gmprt_lua_record *record =
      gmprt_lua_recall(encoder->L, encoder->heap->transfer, table, false).record;
  uint64_t version =
      snapshot && snapshot == record->snapshot ? record->version : gmprt_lua_next_version(record);
  gmprt_lua_put_bytes(encoder, &version, sizeof version);
}

static void put_table_name(gmprt_lua_encoder *encoder, int table) {
  lua_State *L = encoder->L;
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  gmprt_lua_push_place_name(L, transfer, gmprt_lua_recall(L, transfer, table, false).place);
  size_t length = lua_rawlen(L, -1);
  gmprt_lua_put_bytes(encoder, &length, sizeof length);
  gmprt_lua_put_bytes(encoder, lua_tostring(L, -1), length);
  encoder->has_module_names = true;
}

void gmprt_lua_put_table(gmprt_lua_encoder *encoder, size_t node) {
  lua_State *L = encoder->L;
  int table = gmprt_vm_top(L);
  bool has_identity = encoder->nodes.items[node].identity;
  if (gmprt_vm_has_metatable(L, table) && lua_getmetatable(L, table)) {
    if (!has_identity && gmprt_lua_is_canceled(L, table)) {
      encoder->nodes.items[node].kind = GMPRT_NODE_CANCELED;
      return;
    }
    put_metatable(encoder, node, table + 1);
  }
  if (encoder->nodes.items[node].has_name)
    put_table_name(encoder, table);
  if (has_identity) {
    put_version(encoder, table, NULL);
    lua_pushvalue(L, GMPRT_INDEX_KEY);
    encoder->via = gmprt_lua_step_from(encoder, encoder->first_step + node, GMPRT_EDGE_INDEX);
    if (lua_rawget(L, table) == LUA_TTABLE && encoder->via.scope != GMPRT_SCOPE_STRICT)
      gmprt_lua_node_of(encoder, lua_gettop(L), LUA_TTABLE);
  }
  gmprt_vm_cut(L, table);
  put_entries(encoder, node, table);
}

void gmprt_lua_put_import(gmprt_lua_encoder *encoder, size_t node) {
  lua_State *L = encoder->L;
  int table = lua_gettop(L), updates = table + 1;
  size_t step = encoder->first_step + node;
  put_version(encoder, table, encoder->nodes.items[node].snapshot);
  if (encoder->steps.items[step].edge == GMPRT_EDGE_UPDATE || !gmprt_lua_push_updates(L, table))
    return;
  for (lua_pushnil(L); lua_next(L, updates); lua_pop(L, 1)) {
    encoder->via = gmprt_lua_step_from(encoder, step, GMPRT_EDGE_UPDATE);
    gmprt_lua_node_of(encoder, updates + 1, LUA_TTABLE);
  }
}

/* A table's role is final only now, since its own functions may have shown it. */
void gmprt_lua_image_exports(gmprt_lua_encoder *encoder, size_t first_export) {
  lua_State *L = encoder->L;
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  for (size_t i = first_export; i < encoder->exports.count; i++, lua_pop(L, 1)) {
    gmprt_lua_export made = encoder->exports.items[i];
    gmprt_lua_push_step(encoder, made.step);
    int table = lua_gettop(L);
    gmprt_lua_record_take_image(L, transfer, table, true, false);
    made.snapshot->message->nodes[made.node].role =
        gmprt_lua_recall(L, transfer, table, false).record->role;
  }
  encoder->may_have_needs |= transfer->has_shapes;
}
