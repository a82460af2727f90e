/* decode.c: making a message's values in the receiver's heap.
 *
 * All nodes are made first, then filled, and only then given their metatables, so that Lua sees
 * each metatable whole.
 *
 * Invariants:
 *   - The message is only read.
 *   - A table gets its identity last, so nobody can find one that is half made.
 */
#include "transfer/state.h"

enum { MAX_STACK_NODES = 1024, WORKING_SLOTS = 2 * LUA_MINSTACK, TABLE_WEIGHT = 512 };

typedef struct decoder {
  lua_State *L;
  gmprt_lua_heap *heap;
  const gmprt_lua_message *message;
  const char *bytes;
  int base;       /* The nodes lie on the stack from here on, or in a table here. */
  bool has_table; /* Which of the two. */
} decoder;

static const char overlay_key; /* In the registry: the metatable of every OVERLAY. */

static inline void push_node(const decoder *d, uint32_t number) {
  if (d->has_table)
    lua_rawgeti(d->L, d->base, (lua_Integer)number + 1);
  else
    lua_pushvalue(d->L, d->base + (int)number);
}

/* Pushes the value at `at`, and returns where the next begins. */
static inline const char *push_value(const decoder *d, const char *at) {
  lua_State *L = d->L;
  union {
    lua_Integer integer;
    lua_Number number;
    void *pointer;
    uint32_t node;
  } as;
  gmprt_lua_tag tag = (gmprt_lua_tag)(unsigned char)*at++;
  switch (tag) {
  case GMPRT_TAG_STRING:
    lua_pushlstring(L, at + 1, (unsigned char)*at);
    return at + 1 + (unsigned char)*at;
  case GMPRT_TAG_INTEGER:
    memcpy(&as, at, sizeof as.integer);
    lua_pushinteger(L, as.integer);
    return at + sizeof as.integer;
  case GMPRT_TAG_FLOAT:
    memcpy(&as, at, sizeof as.number);
    lua_pushnumber(L, as.number);
    return at + sizeof as.number;
  case GMPRT_TAG_POINTER:
    memcpy(&as, at, sizeof as.pointer);
    lua_pushlightuserdata(L, as.pointer);
    return at + sizeof as.pointer;
  case GMPRT_TAG_NODE:
  case GMPRT_TAG_ENV:
    memcpy(&as, at, sizeof as.node);
    push_node(d, as.node);
    return at + sizeof as.node;
  case GMPRT_TAG_PART:
    memcpy(&as, at, sizeof as.node);
    push_node(d, as.node);
    memcpy(&as, at + sizeof as.node, sizeof as.pointer);
    gmprt_lua_push_part(L, lua_touserdata(L, -1), as.pointer);
    return at + sizeof as.node + sizeof as.pointer;
  case GMPRT_TAG_NIL:
    lua_pushnil(L);
    return at;
  default:
    lua_pushboolean(L, tag == GMPRT_TAG_TRUE);
    return at;
  }
}

/* Making nodes */

/* Pushes this heap's table of that identity, or returns false. */
static bool push_living(lua_State *L, const gmprt_lua_identity *identity) {
  if (lua_rawgetp(L, GMPRT_LIVING, identity) == LUA_TTABLE)
    return true;
  lua_pop(L, 1);
  return false;
}

static void push_overlay(lua_State *L) {
  lua_createtable(L, 0, 2);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &overlay_key) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_createtable(L, 0, 2);
    lua_pushglobaltable(L);
    lua_setfield(L, -2, "__index");
    lua_pushglobaltable(L);
    lua_setfield(L, -2, "__newindex");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &overlay_key);
  }
  lua_setmetatable(L, -2);
}

static void push_userdata(lua_State *L, const gmprt_lua_node *node) {
  int top = lua_gettop(L);
  if (node->type->module)
    gmprt_lua_push_named(L, node->type->module, "");
  lua_settop(L, top);
  node->type->unpack(L, node->payload);
  if (lua_gettop(L) != top + 1)
    luaL_error(L, "the 'unpack' of the type '%s' must push one value", node->type->name);
}

static void push_named(const decoder *d, const gmprt_lua_node *node) {
  const char *module = d->bytes + node->offset;
  gmprt_lua_push_named(d->L, module, module + strlen(module) + 1);
}

/* Pushes a node, still empty. Whatever it imports is in this heap already. */
static void make_node(const decoder *d, const gmprt_lua_node *node) {
  lua_State *L = d->L;
  switch ((gmprt_lua_node_kind)node->kind) {
  case GMPRT_NODE_TABLE:
    if (!node->identity || !push_living(L, node->identity))
      lua_createtable(L, (int)node->sequence_count, (int)node->pair_count);
    break;
  case GMPRT_NODE_IMPORT:
    if (!push_living(L, node->identity))
      luaL_error(L, "a const table or class changed its nature while it was being sent");
    break;
  case GMPRT_NODE_FUNCTION:
    gmprt_lua_push_closure(L, d->heap->transfer, node->code);
    break;
  case GMPRT_NODE_STRING:
    lua_pushlstring(L, d->bytes + node->offset, node->length);
    break;
  case GMPRT_NODE_NAME:
    push_named(d, node);
    break;
  case GMPRT_NODE_GLOBALS:
    lua_pushglobaltable(L);
    break;
  case GMPRT_NODE_OVERLAY:
    push_overlay(L);
    break;
  case GMPRT_NODE_SANDBOX:
    lua_newtable(L);
    break;
  case GMPRT_NODE_OBJECT:
    gmprt_lua_handle_push(L, d->heap, node->class, node->object);
    break;
  case GMPRT_NODE_USERDATA:
    push_userdata(L, node);
    break;
  case GMPRT_NODE_METHOD:
    lua_pushcfunction(L, node->method);
    break;
  case GMPRT_NODE_CANCELED:
    gmprt_lua_push_canceled(L);
    break;
  }
}

/* Filling nodes. Each works on the top of the stack. */

static void fill_table(const decoder *d, const gmprt_lua_node *node) {
  const char *at = d->bytes + node->offset;
  for (uint32_t i = 0; i < node->sequence_count; i++) {
    at = push_value(d, at);
    lua_rawseti(d->L, -2, (lua_Integer)i + 1);
  }
  for (uint32_t i = 0; i < node->pair_count; i++) {
    at = push_value(d, push_value(d, at));
    lua_rawset(d->L, -3);
  }
}

static void fill_function(const decoder *d, const gmprt_lua_node *node) {
  const char *at = d->bytes + node->offset;
  for (int i = 0; i < node->code->upvalue_count; i++) {
    bool is_environment = *at == GMPRT_TAG_ENV;
    at = push_value(d, at);
    if (is_environment) {
      while (*at != GMPRT_TAG_NIL) {
        at = push_value(d, push_value(d, at));
        lua_rawset(d->L, -3);
      }
      at++;
    }
    lua_setupvalue(d->L, -2, i + 1);
  }
}

/* Whether the node is a table that this decoding made, not one that the heap had already. */
static bool is_new_table(const decoder *d, const gmprt_lua_node *node) {
  if (node->kind != GMPRT_NODE_TABLE)
    return false;
  if (!node->identity || !push_living(d->L, node->identity))
    return true;
  bool is_new = !lua_rawequal(d->L, -1, -2);
  lua_pop(d->L, 1);
  return is_new;
}

static void fill_nodes(const decoder *d) {
  bool has_metatables = false;
  for (uint32_t number = 0; number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    push_node(d, number);
    if (is_new_table(d, node))
      fill_table(d, node);
    else if (node->kind == GMPRT_NODE_FUNCTION)
      fill_function(d, node);
    lua_pop(d->L, 1);
    has_metatables |= node->metatable != 0;
  }
  for (uint32_t number = 0; has_metatables && number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    push_node(d, number);
    if (node->metatable && is_new_table(d, node)) {
      push_node(d, node->metatable - 1);
      if (!lua_istable(d->L, -1))
        luaL_error(d->L, "cannot receive a table: its class is not a table in this heap's module");
      lua_setmetatable(d->L, -2);
    }
    lua_pop(d->L, 1);
  }
}

/* Makes room on the stack for the nodes and the values. */
static decoder begin(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_message *message) {
  bool has_table = message->node_count > MAX_STACK_NODES;
  decoder d = {L, heap, message, gmprt_lua_message_bytes(message), lua_gettop(L) + 1, has_table};
  int slots = (has_table ? 1 : (int)message->node_count) + message->value_count + WORKING_SLOTS;
  if (!lua_checkstack(L, slots)) {
    if (slots < LUAI_MAXSTACK / 2)
      gmprt_lua_out_of_memory(L);
    luaL_error(L, "stack overflow (too many values received)");
  }
  if (has_table)
    lua_createtable(L, (int)message->node_count, 0);
  return d;
}

static void keep_node(const decoder *d, uint32_t number) {
  if (d->has_table)
    lua_rawseti(d->L, d->base, (lua_Integer)number + 1);
}

/* Snapshots. `work` is a table: a stack of IMPORT nodes, and a set of the tables that must stay
 * alive and of the messages whose imports have been stacked. */

static void anchor_top(lua_State *L, int work) {
  lua_pushboolean(L, true);
  lua_rawset(L, work);
}

static void register_tables(const decoder *d, gmprt_lua_snapshot *snapshot, int work) {
  lua_State *L = d->L;
  size_t share = d->message->size; /* The first table is charged with the bytes of all. */
  for (uint32_t number = 0; number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    if (node->kind != GMPRT_NODE_TABLE || !node->identity)
      continue;
    if (!push_living(L, node->identity)) {
      push_node(d, number);
      gmprt_lua_record *record = gmprt_lua_record_new(L, lua_gettop(L), node->identity);
      record->is_const = node->is_const;
      gmprt_lua_record_set_snapshot(d->heap->transfer, record, snapshot);
      gmprt_lua_pin(L, d->heap->transfer, lua_gettop(L), share + TABLE_WEIGHT);
      share = 0;
    }
    anchor_top(L, work);
  }
}

static void decode_snapshot(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_snapshot *snapshot,
                            int work) {
  const gmprt_lua_message *message = snapshot->message;
  decoder d = begin(L, heap, message);
  /* Loading a module may block, and a sibling may decode the same snapshot meanwhile. So that comes
   * before asking which tables are here already. */
  for (uint32_t number = 0; number < message->node_count; number++) {
    if (message->nodes[number].kind == GMPRT_NODE_NAME) {
      push_named(&d, &message->nodes[number]);
      lua_pop(L, 1);
    }
  }
  for (uint32_t number = 0; number < message->node_count; number++) {
    make_node(&d, &message->nodes[number]);
    keep_node(&d, number);
  }
  fill_nodes(&d);
  register_tables(&d, snapshot, work);
  lua_settop(L, d.base - 1);
}

/* Pushes the table of an IMPORT, after decoding its snapshot and all that this depends on. */
static void import(const decoder *d, const gmprt_lua_node *node) {
  lua_State *L = d->L;
  lua_newtable(L);
  int work = lua_gettop(L);
  lua_pushlightuserdata(L, (void *)node);
  lua_rawseti(L, work, 1);
  for (lua_Integer depth = 1; depth > 0; lua_settop(L, work)) {
    lua_rawgeti(L, work, depth);
    const gmprt_lua_node *needed = lua_touserdata(L, -1);
    gmprt_lua_message *message = needed->snapshot->message;
    if (push_living(L, needed->identity)) {
      anchor_top(L, work);
      depth--;
    } else if (lua_rawgetp(L, work, message) != LUA_TNIL) {
      decode_snapshot(L, d->heap, needed->snapshot, work);
      depth--;
    } else {
      lua_pushlightuserdata(L, message);
      anchor_top(L, work);
      for (uint32_t number = message->node_count; number-- > 0;) {
        if (message->nodes[number].kind == GMPRT_NODE_IMPORT) {
          lua_pushlightuserdata(L, &message->nodes[number]);
          lua_rawseti(L, work, ++depth);
        }
      }
    }
  }
  make_node(d, node);
  lua_remove(L, work);
}

/* Messages */

static int push_values(const decoder *d) {
  const char *at = d->bytes;
  for (int i = 0; i < d->message->value_count; i++)
    at = push_value(d, at);
  return d->message->value_count;
}

static int decode_message(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const gmprt_lua_message *message = context;
  if (message->is_wrapping) {
    push_userdata(L, message->nodes);
    return 1;
  }
  decoder d = begin(L, heap, message);
  for (uint32_t number = 0; number < message->node_count; number++) {
    const gmprt_lua_node *node = &message->nodes[number];
    if (node->kind != GMPRT_NODE_IMPORT)
      make_node(&d, node);
    else if (!push_living(L, node->identity))
      import(&d, node);
    keep_node(&d, number);
  }
  fill_nodes(&d);
  return push_values(&d);
}

static bool try_decode(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_message *message) {
  bool cannot_fail = message->node_count == 0 && !message->has_strings &&
                     lua_checkstack(L, message->value_count + LUA_MINSTACK);
  if (cannot_fail) {
    push_values(&(decoder){.L = L, .message = message, .bytes = gmprt_lua_message_bytes(message)});
    return true;
  }
  return gmprt_lua_transfer_try(L, heap, decode_message, (void *)message, 0, 0);
}

static int refuse_box(lua_State *L) {
  return luaL_error(L, "received a box from C, which Lua cannot open");
}

int gmprt_lua_decode(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *box) {
  const gmprt_lua_message *message = (const gmprt_lua_message *)box;
  if (box->destroy != gmprt_lua_message_destroy)
    return refuse_box(L);
  return try_decode(L, heap, message) ? message->value_count : lua_error(L);
}

/* A receive can also run out of memory before it has taken anything, and may then be repeated. So
 * this case has words of its own, which were made while there was memory for them. */
static int raise_loss(lua_State *L, const gmprt_lua_heap *heap) {
  if (gmprt_lua_is_out_of_memory(L)) {
    lua_pop(L, 1);
    lua_rawgeti(L, LUA_REGISTRYINDEX, heap->transfer->loss);
  }
  return lua_error(L);
}

GMPRT_NOINLINE int gmprt_lua_consume(lua_State *L, gmprt_lua_heap *heap, gmprt_box *box) {
  gmprt_lua_message *message = (gmprt_lua_message *)box;
  if (box->destroy != gmprt_lua_message_destroy) {
    box->destroy(box);
    return refuse_box(L);
  }
  int count = message->value_count;
  gmprt_lua_message_refund(message); /* So a heap that is full of its own messages can take them. */
  gmprt_list_append(&heap->transfer->consuming, &message->link);
  /* Decoding may run Lua code and load modules. To be canceled there would lose the message. */
  gmprt_g *g = heap->base.current;
  gmprt_cancel_state before = g ? gmprt_shield(g) : (gmprt_cancel_state){0};
  bool succeeded = try_decode(L, heap, message);
  if (g)
    gmprt_unshield(g, before);
  gmprt_list_remove(&message->link);
  gmprt_lua_message_destroy(box);
  return succeeded ? count : raise_loss(L, heap);
}
