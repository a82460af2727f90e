/* import.c: decoding the snapshots that a message refers to, unless this heap has their tables.
 *
 * Invariant: a table gets its version last, so nobody can take one that is half made for current.
 */
#include "transfer/decoder.h"

enum { TABLE_WEIGHT = 512 };

/* `work` is a table: a stack of IMPORT nodes with their messages, and a set of the
 * tables that must stay alive and of the messages whose imports have been stacked. */

static void anchor_top(lua_State *L, int work) {
  lua_pushboolean(L, true);
  lua_rawset(L, work);
}

/* Gives the table of a node, which is on top of the stack, its record. That has no version until it
 * has an image, so if memory runs out in between, the next message fills it again. */
static void register_table(const decoder *d, const gmprt_lua_node *node, size_t weight) {
  lua_State *L = d->L;
  gmprt_lua_transfer *transfer = d->heap->transfer;
  int table = lua_gettop(L);
  gmprt_lua_record *record = gmprt_lua_recall(L, transfer, table, false).record;
  if (!record)
    record = gmprt_lua_record_new(L, transfer, table, node->identity, node->role);
  record->role = node->role > record->role ? node->role : record->role;
  gmprt_lua_pin(L, transfer, table, weight);
}

/* Of the table on top of the stack. Then puts back what this heap had added to an older version. */
static void take_image(lua_State *L, gmprt_lua_transfer *transfer, bool uses_require) {
  int table = lua_gettop(L), additions = table + 2, key = table + 3;
  bool has_additions =
      gmprt_lua_push_image(L, table) && lua_rawgeti(L, -1, GMPRT_IMAGE_ADDITIONS) == LUA_TTABLE;
  gmprt_lua_record_take_image(L, transfer, table, false, uses_require);
  for (lua_pushnil(L); has_additions && lua_next(L, additions); lua_settop(L, key)) {
    lua_pushvalue(L, key);
    if (lua_rawget(L, table) == LUA_TNIL) {
      lua_pushvalue(L, key);
      lua_pushvalue(L, key + 1);
      lua_rawset(L, table);
    }
  }
  lua_settop(L, table);
}

static void register_tables(const decoder *d, gmprt_lua_snapshot *snapshot, int work) {
  lua_State *L = d->L;
  gmprt_lua_transfer *transfer = d->heap->transfer;
  /* The first table is charged for all. A copy and its image take several times the encoded size.
   */
  size_t share = 4 * d->message->size;
  bool uses_require = false;
  for (uint32_t number = 0; number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    uses_require |= node->kind == GMPRT_NODE_FUNCTION && node->code->uses_require;
    if (node->kind != GMPRT_NODE_TABLE || !node->identity)
      continue;
    if (!push_current(d, d->message, node)) {
      push_node(d, number);
      register_table(d, node, share + TABLE_WEIGHT);
      share = 0;
    }
    anchor_top(L, work);
  }
  uint64_t stamp = ++transfer->clock, later = ++transfer->clock;
  for (uint32_t number = 0; number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    if ((node->kind != GMPRT_NODE_TABLE && node->kind != GMPRT_NODE_IMPORT) || !node->identity ||
        !push_living(L, node->identity))
      continue;
    gmprt_lua_record *record = gmprt_lua_recall(L, transfer, lua_gettop(L), false).record;
    uint64_t version = gmprt_lua_version_of(d->message, node);
    if (record->version > version) { /* Passing this snapshot on will not be enough. */
      record->stamp = later;
    } else if (record->version < version && node->kind == GMPRT_NODE_TABLE &&
               !record->is_original) {
      take_image(L, transfer, uses_require);
      gmprt_lua_record_set_snapshot(record, snapshot);
      record->version = version;
      record->stamp = stamp;
    }
    lua_pop(L, 1);
  }
}

static void decode_snapshot(const decoder *outer, gmprt_lua_snapshot *snapshot, int work) {
  lua_State *L = outer->L;
  const gmprt_lua_message *message = snapshot->message;
  decoder d = gmprt_lua_begin_decoding(L, outer->heap, message, outer->is_call);
  /* Loading a module may block, and a sibling may decode the same snapshot meanwhile. So that comes
   * before asking which tables are here already. */
  for (const gmprt_lua_node *node = message->nodes; node < message->nodes + message->node_count;
       node++) {
    if (node->kind == GMPRT_NODE_NAME || node->kind == GMPRT_NODE_MODULE_VALUE || node->has_name) {
      gmprt_lua_make_node(&d, node);
      lua_pop(L, 1);
    }
  }
  for (uint32_t number = 0; number < message->node_count; number++) {
    gmprt_lua_make_node(&d, &message->nodes[number]);
    keep_node(&d, number);
  }
  gmprt_lua_fill_nodes(&d);
  register_tables(&d, snapshot, work);
  lua_settop(L, d.base - 1);
}

static void stack_import(lua_State *L, int work, lua_Integer *depth,
                         const gmprt_lua_message *message, const gmprt_lua_node *node) {
  ++*depth;
  lua_pushlightuserdata(L, (void *)message);
  lua_rawseti(L, work, 2 * *depth - 1);
  lua_pushlightuserdata(L, (void *)node);
  lua_rawseti(L, work, 2 * *depth);
}

/* Pushes the table of an IMPORT, after decoding its snapshot and all that this depends on. */
static void import(decoder *d, const gmprt_lua_node *node) {
  lua_State *L = d->L;
  lua_newtable(L);
  int work = lua_gettop(L);
  lua_Integer depth = 0;
  for (stack_import(L, work, &depth, d->message, node); depth > 0; lua_settop(L, work)) {
    lua_rawgeti(L, work, 2 * depth - 1);
    lua_rawgeti(L, work, 2 * depth);
    const gmprt_lua_node *needed = lua_touserdata(L, -1);
    gmprt_lua_message *message = needed->snapshot->message;
    if (push_current(d, lua_touserdata(L, -2), needed)) {
      anchor_top(L, work);
      depth--;
    } else if (lua_rawgetp(L, work, message) != LUA_TNIL) {
      decode_snapshot(d, needed->snapshot, work);
      depth--;
    } else {
      lua_pushlightuserdata(L, message);
      anchor_top(L, work);
      for (uint32_t number = message->node_count; number-- > 0;)
        if (message->nodes[number].kind == GMPRT_NODE_IMPORT)
          stack_import(L, work, &depth, message, &message->nodes[number]);
    }
  }
  gmprt_lua_make_node(d, node);
  lua_remove(L, work);
}

void gmprt_lua_push_import(decoder *d, const gmprt_lua_node *node) {
  gmprt_lua_record *record = push_current(d, d->message, node);
  if (!record) {
    import(d, node);
    record = gmprt_lua_recall(d->L, d->heap->transfer, lua_gettop(d->L), false).record;
  }
  if (record)
    gmprt_lua_note_arrival(d->heap->transfer, record);
}
