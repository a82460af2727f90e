/* decode.c: making a message's values in the receiver's heap.
 *
 * All nodes are made first, then filled, and only then given their metatables, so that Lua sees
 * each metatable whole.
 *
 * Invariants:
 *   - The message is only read.
 *   - Where it pauses for a step's budget, no sibling can reach a table that is not yet whole.
 *   - An original is never written to, and a copy only with a newer version.
 */
#include "base/hash.h"
#include "transfer/decoder.h"
#include "transfer/needs.h"

enum { MAX_STACK_NODES = 1024, MAX_RECORD_FIELDS = 32, WORKING_SLOTS = 2 * LUA_MINSTACK };

enum { NODES_FOR_A_LOOK = 16, ENTRIES_FOR_A_LOOK = 256 }; /* At the step's budget. */
enum { LARGEST_FREED_IN_A_STEP = 1 << 20 };

static const char overlay_key; /* In the registry: the metatable of every OVERLAY. */

static GMPRT_NOINLINE void wait_for_next_step(const decoder *d) {
  gmprt_heap *base = &d->heap->base;
  if (gmprt_heap_budget_is_spent(base) && gmprt_heap_may_park(base) == GMPRT_PENDING) {
    gmprt_heap_preempt(base);
    gmprt_lua_park_here(d->L, d->heap);
  }
}

/* For each pass of a loop, counted from 0. */
static inline void keep_to_budget(const decoder *d, uint32_t pass, uint32_t passes_for_a_look) {
  if (gmprt_unlikely((pass + 1) % passes_for_a_look == 0) && d->may_pause)
    wait_for_next_step(d);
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
    gmprt_vm_push_integer(L, as.integer);
    return at + sizeof as.integer;
  case GMPRT_TAG_FLOAT:
    memcpy(&as, at, sizeof as.number);
    gmprt_vm_push_number(L, as.number);
    return at + sizeof as.number;
  case GMPRT_TAG_POINTER:
    memcpy(&as, at, sizeof as.pointer);
    lua_pushlightuserdata(L, as.pointer);
    return at + sizeof as.pointer;
  case GMPRT_TAG_NODE:
  case GMPRT_TAG_CELL:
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

static int raise_absent(lua_State *L) {
  return luaL_error(L, "%s", lua_tostring(L, lua_upvalueindex(1)));
}

static void push_absent(const decoder *d, const gmprt_lua_node *node) {
  static const char *const events[] = {"__index",  "__newindex", "__call",  "__len",
                                       "__concat", "__pairs",    "__close", "__tostring"};
  lua_State *L = d->L;
  lua_newuserdatauv(L, 0, 0);
  lua_newtable(L);
  lua_pushlstring(L, d->bytes + node->offset, node->length);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__name"); /* A C function that is given it says this. */
  lua_pushcclosure(L, raise_absent, 1);
  for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, events[i]);
  }
  lua_pop(L, 1);
  lua_setmetatable(L, -2);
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

static void keep_out_of_sandbox(lua_State *L, const gmprt_lua_heap *heap, const char *what,
                                const char *name) {
  if (gmprt_unlikely(heap->origin.is_sandbox))
    luaL_error(L, "a sandbox cannot receive %s%s", what, name);
}

static void push_userdata(lua_State *L, const gmprt_lua_heap *heap, const gmprt_lua_node *node) {
  int top = lua_gettop(L);
  keep_out_of_sandbox(L, heap, "a userdata of the type ", node->type->name);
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

static void push_module_value(const decoder *d, const gmprt_lua_node *node) {
  gmprt_lua_name_use use = d->is_call ? GMPRT_NAME_IN_CALL : GMPRT_NAME_IN_DATA;
  gmprt_lua_push_module_value(d->L, d->heap->transfer, gmprt_lua_name_in(d->message, node),
                              gmprt_lua_modules_node(d->message)->catalog,
                              node->kind == GMPRT_NODE_TABLE ? GMPRT_NAME_OPTIONAL : use);
}

static void push_new_table(lua_State *L, const gmprt_lua_node *node) {
  lua_createtable(L, (int)node->sequence_count, (int)node->pair_count);
}

/* A module's table stands in for the copy until the two have been compared. */
static void make_table(decoder *d, const gmprt_lua_node *node) {
  if (gmprt_unlikely(node->has_name) && !d->heap->origin.is_sandbox) {
    d->has_names = true;
    push_module_value(d, node);
    if (lua_istable(d->L, -1))
      return;
    lua_pop(d->L, 1);
  }
  if (!node->identity || !push_living(d->L, node->identity))
    push_new_table(d->L, node);
}

void gmprt_lua_make_node(decoder *d, const gmprt_lua_node *node) {
  lua_State *L = d->L;
  switch ((gmprt_lua_node_kind)node->kind) {
  case GMPRT_NODE_TABLE:
    make_table(d, node);
    break;
  case GMPRT_NODE_IMPORT:
    if (!push_living(L, node->identity))
      luaL_error(L, "a const table or class changed its nature while it was being sent");
    break;
  case GMPRT_NODE_FUNCTION:
    gmprt_lua_push_closure(L, d->heap->transfer, node->code);
    break;
  case GMPRT_NODE_STRING:
    gmprt_lua_push_kept_text(L, d->heap, gmprt_lua_text_in(d->message, node), node->length);
    break;
  case GMPRT_NODE_NAME:
    push_named(d, node);
    break;
  case GMPRT_NODE_MODULE_VALUE:
    keep_out_of_sandbox(L, d->heap, "a function or class of the module ", d->bytes + node->offset);
    push_module_value(d, node);
    break;
  case GMPRT_NODE_ABSENT:
    push_absent(d, node);
    break;
  case GMPRT_NODE_MODULES:
  case GMPRT_NODE_CELL:
    lua_pushinteger(L, node - d->message->nodes);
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
    push_userdata(L, d->heap, node);
    break;
  case GMPRT_NODE_METHOD:
    keep_out_of_sandbox(L, d->heap, "a method of a gmp object", "");
    lua_pushcfunction(L, node->method);
    break;
  case GMPRT_NODE_CANCELED:
    gmprt_lua_push_canceled_object(L);
    break;
  }
}

/* Filling nodes. Each works on the top of the stack. */

/* The same few keys come in record after record, and Lua would hash and look up each again. */
static inline const char *push_record_key(const decoder *d, const char *at) {
  if (*at != GMPRT_TAG_STRING)
    return push_value(d, at);
  const char *text = at + 2;
  size_t length = (unsigned char)at[1], cached_length;
  size_t number =
      gmprt_hash_bytes(&gmprt_hash_fixed_seed, text, length) % GMPRT_LUA_CACHED_KEYS + 1;
  gmprt_vm_push_element(d->L, d->heap->transfer->keys, number);
  const char *cached = gmprt_vm_to_string(d->L, -1, &cached_length);
  if (!cached || cached_length != length || !gmprt_same_bytes(cached, text, length)) {
    gmprt_vm_pop(d->L, 1);
    lua_pushlstring(d->L, text, length);
    gmprt_vm_push_value(d->L, -1);
    lua_rawseti(d->L, GMPRT_KEYS, (lua_Integer)number);
  }
  return text + length;
}

static GMPRT_HOT void fill_table(const decoder *d, const gmprt_lua_node *node) {
  bool is_record = node->pair_count <= MAX_RECORD_FIELDS;
  const char *at = gmprt_lua_entries_of(d->message, node);
  for (uint32_t i = 0; i < node->sequence_count; i++) {
    keep_to_budget(d, i, ENTRIES_FOR_A_LOOK);
    at = push_value(d, at);
    lua_rawseti(d->L, -2, (lua_Integer)i + 1);
  }
  if (GMPRT_LUA_55 && node->sequence_count > 1)
    gmprt_vm_span_holes(d->L, node->sequence_count);
  for (uint32_t i = 0; i < node->pair_count; i++) {
    keep_to_budget(d, i, ENTRIES_FOR_A_LOOK);
    at = push_value(d, is_record ? push_record_key(d, at) : push_value(d, at));
    lua_rawset(d->L, -3);
  }
}

static void fill_function(const decoder *d, const gmprt_lua_node *node) {
  const char *at = d->bytes + node->offset;
  for (int i = 0; i < node->code->upvalue_count; i++) {
    bool is_environment = *at == GMPRT_TAG_ENV, is_shared = *at == GMPRT_TAG_CELL;
    at = push_value(d, at);
    if (is_shared) {
      const gmprt_lua_node *cell = &d->message->nodes[lua_tointeger(d->L, -1)];
      push_node(d, cell->function);
      lua_upvaluejoin(d->L, -3, i + 1, -1, (int)cell->upvalue);
      lua_pop(d->L, 2);
      continue;
    }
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

/* Whether the table on top of the stack is one of this heap's modules'. */
static bool is_own_table(const decoder *d, const gmprt_lua_node *node) {
  return node->has_name &&
         gmprt_lua_recall(d->L, d->heap->transfer, lua_gettop(d->L), false).place.module;
}

/* Whether the node is a table that this decoding has made, or brings up to date. */
static bool needs_filling(const decoder *d, const gmprt_lua_node *node) {
  if (node->kind != GMPRT_NODE_TABLE || is_own_table(d, node))
    return false;
  if (!node->identity || !push_current(d, d->message, node))
    return true;
  bool is_new = !lua_rawequal(d->L, -1, -2);
  lua_pop(d->L, 1);
  return is_new;
}

/* Takes out of an outdated copy all that came from the sender. What this heap has added is put
 * aside, so that the new image does not have it. */
static void empty_copy(lua_State *L) {
  int table = lua_gettop(L), image = table + 1;
  if (gmprt_lua_push_image(L, table)) {
    gmprt_vm_section section = gmprt_lua_image_section(L, image, 1);
    for (lua_Integer i = 1; i < gmprt_lua_entry_count(section); i++) {
      gmprt_lua_image_push_entry(L, image, section, i);
      lua_pop(L, 1);
      lua_pushnil(L);
      lua_rawset(L, table);
    }
    gmprt_lua_push_copy(L, table);
    for (lua_pushnil(L); lua_next(L, image + 1); lua_pop(L, 1)) {
      lua_pushvalue(L, -2);
      lua_pushnil(L);
      lua_rawset(L, table);
    }
    lua_rawseti(L, image, GMPRT_IMAGE_ADDITIONS);
    lua_pushnil(L);
    lua_setmetatable(L, table);
  }
  lua_settop(L, table);
}

/* Pops a metatable into the table under it. The finalizer is the original's alone, and Lua looks
 * for one only now. */
static void set_metatable(lua_State *L) {
  int metatable = lua_gettop(L);
  if (!lua_istable(L, metatable))
    luaL_error(L, "cannot receive a table: its class is not a table in this heap's module");
  lua_pushvalue(L, GMPRT_GC_KEY);
  bool has_finalizer = lua_rawget(L, metatable) != LUA_TNIL;
  if (has_finalizer) {
    lua_pushvalue(L, GMPRT_GC_KEY);
    lua_pushnil(L);
    lua_rawset(L, metatable);
  }
  lua_pushvalue(L, metatable);
  lua_setmetatable(L, metatable - 1);
  if (has_finalizer) {
    lua_pushvalue(L, GMPRT_GC_KEY);
    lua_insert(L, -2);
    lua_rawset(L, metatable);
  }
  lua_settop(L, metatable - 1);
}

/* Many a constructor makes its class its own __index, so only heaps that have called it would have
 * that. */
static void make_own_index(lua_State *L) {
  int table = lua_gettop(L);
  lua_pushvalue(L, GMPRT_INDEX_KEY);
  if (lua_istable(L, table) && lua_rawget(L, table) == LUA_TNIL) {
    lua_pushvalue(L, GMPRT_INDEX_KEY);
    lua_pushvalue(L, table);
    lua_rawset(L, table);
  }
  lua_settop(L, table);
}

/* Whether the table on top of the stack holds what the node does. */
static bool holds_same(const decoder *d, const gmprt_lua_node *node) {
  lua_State *L = d->L;
  int table = lua_gettop(L), key = table + 1;
  const char *at = gmprt_lua_entries_of(d->message, node);
  if (!lua_getmetatable(L, table))
    lua_pushnil(L);
  if (node->metatable)
    push_node(d, node->metatable - 1);
  else
    lua_pushnil(L);
  bool is_same = lua_rawequal(L, -1, -2);
  uint32_t count = 0;
  for (uint32_t i = 0; is_same && i < node->sequence_count + node->pair_count; i++) {
    lua_settop(L, table);
    if (i < node->sequence_count)
      lua_pushinteger(L, (lua_Integer)i + 1);
    at = push_value(d, i < node->sequence_count ? at : push_value(d, at));
    gmprt_lua_push_current(L, table, key);
    is_same = gmprt_lua_is_same(L, key + 1, key + 2);
    count += !lua_isnil(L, key + 1);
  }
  lua_settop(L, table);
  for (lua_pushnil(L); is_same && lua_next(L, table); lua_pop(L, 1))
    is_same = count-- > 0;
  lua_settop(L, table);
  return is_same;
}

/* Gives up each table of a module's that differs from the sender's, and then those that hold one.
 */
static void match_own_tables(const decoder *d) {
  lua_State *L = d->L;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (uint32_t number = d->message->node_count; number-- > 0; lua_pop(L, 1)) {
      const gmprt_lua_node *node = &d->message->nodes[number];
      push_node(d, number);
      if (!is_own_table(d, node) || holds_same(d, node))
        continue;
      push_new_table(L, node);
      if (d->has_table)
        lua_rawseti(L, d->base, (lua_Integer)number + 1);
      else
        lua_replace(L, d->base + (int)number);
      has_changed = true;
    }
  }
}

void gmprt_lua_fill_nodes(const decoder *d) {
  bool has_metatables = false;
  if (d->has_names)
    match_own_tables(d);
  for (uint32_t number = 0; number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    keep_to_budget(d, number, NODES_FOR_A_LOOK);
    push_node(d, number);
    if (gmprt_unlikely(node->is_own_index))
      make_own_index(d->L);
    if (needs_filling(d, node)) {
      if (node->identity)
        empty_copy(d->L);
      fill_table(d, node);
    } else if (node->kind == GMPRT_NODE_FUNCTION) {
      fill_function(d, node);
    }
    gmprt_vm_pop(d->L, 1);
    has_metatables |= node->metatable != 0;
  }
  for (uint32_t number = 0; has_metatables && number < d->message->node_count; number++) {
    const gmprt_lua_node *node = &d->message->nodes[number];
    keep_to_budget(d, number, NODES_FOR_A_LOOK);
    push_node(d, number);
    if (node->metatable && needs_filling(d, node)) {
      push_node(d, node->metatable - 1);
      set_metatable(d->L);
    }
    lua_pop(d->L, 1);
  }
}

decoder gmprt_lua_begin_decoding(lua_State *L, gmprt_lua_heap *heap,
                                 const gmprt_lua_message *message, bool is_call) {
  bool has_table = message->node_count > MAX_STACK_NODES;
  decoder d = {L,         heap,   message, gmprt_lua_message_bytes(message), gmprt_vm_top(L) + 1,
               has_table, is_call};
  int slots = (has_table ? 1 : (int)message->node_count) + message->value_count + WORKING_SLOTS;
  if (!lua_checkstack(L, slots)) {
    if (slots < GMPRT_VM_MAX_STACK / 2)
      gmprt_lua_out_of_memory(L);
    luaL_error(L, "stack overflow (too many values received)");
  }
  if (has_table)
    lua_createtable(L, (int)message->node_count, 0);
  return d;
}

/* Messages */

static int push_values(const decoder *d) {
  const char *at = d->bytes;
  for (int i = 0; i < d->message->value_count; i++)
    at = push_value(d, at);
  return d->message->value_count;
}

typedef struct request {
  const gmprt_lua_message *message;
  gmprt_lua_pacing pacing;
} request;

static int decode_message(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const gmprt_lua_message *message = ((const request *)context)->message;
  if (message->is_wrapping) {
    push_userdata(L, heap, message->nodes);
    return 1;
  }
  decoder d = gmprt_lua_begin_decoding(L, heap, message, message->is_call);
  d.may_pause = ((const request *)context)->pacing == GMPRT_LUA_WITHIN_BUDGET;
  for (uint32_t number = 0; number < message->node_count; number++) {
    const gmprt_lua_node *node = &message->nodes[number];
    keep_to_budget(&d, number, NODES_FOR_A_LOOK);
    if (node->kind != GMPRT_NODE_IMPORT)
      gmprt_lua_make_node(&d, node);
    else
      gmprt_lua_push_import(&d, node);
    keep_node(&d, number);
  }
  const gmprt_lua_node *modules = gmprt_lua_modules_node(message);
  if (modules && modules->needs && !message->is_searcher && !heap->origin.is_sandbox)
    gmprt_lua_meet_needs(L, heap->transfer, modules->needs, message->is_call);
  gmprt_lua_fill_nodes(&d);
  return push_values(&d);
}

static bool try_decode(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_message *message,
                       gmprt_lua_pacing pacing) {
  bool cannot_fail = message->node_count == 0 && !message->has_strings &&
                     lua_checkstack(L, message->value_count + LUA_MINSTACK);
  if (cannot_fail) {
    push_values(&(decoder){.L = L, .message = message, .bytes = gmprt_lua_message_bytes(message)});
    return true;
  }
  return gmprt_lua_transfer_try(L, heap, decode_message, &(request){message, pacing}, 0, 0);
}

static int refuse_box(lua_State *L) {
  return luaL_error(L, "received a box from C, which Lua cannot open");
}

int gmprt_lua_decode_paced(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *box,
                           gmprt_lua_pacing pacing) {
  const gmprt_lua_message *message = (const gmprt_lua_message *)box;
  if (box->destroy != gmprt_lua_message_destroy)
    return refuse_box(L);
  return try_decode(L, heap, message, pacing) ? message->value_count : lua_error(L);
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

static void destroy_consumed(gmprt_lua_heap *heap, gmprt_lua_message *message) {
  if (gmprt_unlikely(message->size > LARGEST_FREED_IN_A_STEP) &&
      gmprt_heap_has_budget(&heap->base) && gmprt_lua_message_dispose(heap->base.rt, &message->box))
    return;
  gmprt_block_cache *outer = gmprt_blocks_collect_in(&heap->blocks);
  gmprt_lua_message_destroy(&message->box);
  gmprt_blocks_collect_in(outer);
}

GMPRT_NOINLINE int gmprt_lua_consume_paced(lua_State *L, gmprt_lua_heap *heap, gmprt_box *box,
                                           gmprt_lua_pacing pacing) {
  gmprt_lua_message *message = (gmprt_lua_message *)box;
  gmprt_prefetch(message, (size_t)2 * GMPRT_CACHE_LINE); /* Another CPU has written it. */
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
  bool succeeded = try_decode(L, heap, message, pacing);
  if (g)
    gmprt_unshield(g, before);
  gmprt_list_remove(&message->link);
  destroy_consumed(heap, message);
  return succeeded ? count : raise_loss(L, heap);
}
