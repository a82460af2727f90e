/* pending_message.c: writing one message.
 *
 * A value that needs a node gets one when it is first met. Its contents are written later, in the
 * order of the nodes, so the walk is breadth first and uses no stack. Tables come before functions,
 * so that a function may capture any table that the message holds as data.
 */
#include "base/hash.h"
#include "transfer/encoder.h"
#include "transfer/identity.h"
#include "transfer/modules.h"

enum { STACK_ANCHORS = 8, MAX_SHORT_STRING = 255, MAX_NODES = INT32_MAX - 1 };

/* Anchors */

int gmprt_lua_slot_table(gmprt_lua_encoder *encoder, int slot) {
  int index = encoder->value_count + slot;
  if (gmprt_vm_type(encoder->L, index) == LUA_TNIL) {
    lua_newtable(encoder->L);
    lua_replace(encoder->L, index);
  }
  return index;
}

static void anchor(gmprt_lua_encoder *encoder, size_t step, int index) {
  lua_State *L = encoder->L;
  if (step < STACK_ANCHORS) {
    gmprt_vm_copy(L, index, encoder->value_count + GMPRT_SLOT_FIRST_ANCHOR + (int)step);
  } else {
    int anchors = gmprt_lua_slot_table(encoder, GMPRT_SLOT_ANCHORS);
    gmprt_vm_push_value(L, index);
    lua_rawseti(L, anchors, (lua_Integer)(step - STACK_ANCHORS) + 1);
  }
}

void gmprt_lua_push_step(gmprt_lua_encoder *encoder, size_t step) {
  if (step < STACK_ANCHORS)
    gmprt_vm_push_value(encoder->L, encoder->value_count + GMPRT_SLOT_FIRST_ANCHOR + (int)step);
  else
    lua_rawgeti(encoder->L, encoder->value_count + GMPRT_SLOT_ANCHORS,
                (lua_Integer)(step - STACK_ANCHORS) + 1);
}

/* Bytes */

/* One string that a table holds many times is written as often, so this stops at the limit. */
static GMPRT_NOINLINE void grow_bytes(gmprt_lua_encoder *encoder, size_t more) {
  if (encoder->bytes.count > encoder->heap->account->limit ||
      !gmprt_array_reserve(&encoder->bytes, more))
    gmprt_lua_out_of_memory(encoder->L);
}

/* Writes a byte, and returns the place for the `size` that follow it. */
static inline char *put_head(gmprt_lua_encoder *encoder, int byte, size_t size) {
  if (gmprt_unlikely(size >= encoder->bytes.room - encoder->bytes.count))
    grow_bytes(encoder, size + 1);
  char *place = encoder->bytes.items + encoder->bytes.count;
  encoder->bytes.count += size + 1;
  *place = (char)byte;
  return place + 1;
}

static inline void put(gmprt_lua_encoder *encoder, int byte, const void *rest, size_t size) {
  memcpy(put_head(encoder, byte, size), rest, size);
}

void gmprt_lua_put_bytes(gmprt_lua_encoder *encoder, const void *bytes, size_t size) {
  put(encoder, *(const char *)bytes, (const char *)bytes + 1, size - 1);
}

void gmprt_lua_put_tag(gmprt_lua_encoder *encoder, gmprt_lua_tag tag) { put_head(encoder, tag, 0); }

static void put_reference(gmprt_lua_encoder *encoder, gmprt_lua_tag tag, size_t node) {
  uint32_t number = (uint32_t)node;
  put(encoder, tag, &number, sizeof number);
}

/* Nodes */

/* The entry for `address`, or the empty one where it belongs. */
static gmprt_lua_seen_value *find_seen(const gmprt_lua_encoder *encoder, const void *address) {
  for (size_t place = gmprt_hash_address(address);; place++) {
    gmprt_lua_seen_value *entry = &encoder->seen[place & (encoder->seen_room - 1)];
    if (entry->serial < encoder->first_serial || entry->address == address)
      return entry;
  }
}

static void grow_seen(gmprt_lua_encoder *encoder) {
  gmprt_lua_seen_value *old = encoder->seen;
  size_t old_room = encoder->seen_room;
  size_t room = old_room ? 2 * old_room : 16;
  gmprt_lua_seen_value *seen = gmprt_lua_allocated(encoder->L, calloc(room, sizeof *seen));
  encoder->seen = seen;
  encoder->seen_room = room;
  for (size_t i = 0; i < old_room; i++)
    if (old[i].serial >= encoder->first_serial)
      *find_seen(encoder, old[i].address) = old[i];
  free(old);
}

/* Finds the node for `address`, or adds one that owns nothing. Returns whether it is new. */
static bool find_node(gmprt_lua_encoder *encoder, const void *address, int index, size_t *node) {
  if (gmprt_unlikely(2 * encoder->nodes.count >= encoder->seen_room))
    grow_seen(encoder);
  gmprt_lua_seen_value *entry = find_seen(encoder, address);
  if (entry->serial >= encoder->first_serial) {
    *node = (size_t)(entry->serial - encoder->first_serial);
    return false;
  }
  *node = encoder->nodes.count;
  if (gmprt_unlikely(*node == MAX_NODES))
    gmprt_lua_out_of_memory(encoder->L);
  gmprt_lua_append(encoder->L, &encoder->nodes, (gmprt_lua_node){.kind = GMPRT_NODE_CANCELED});
  gmprt_lua_append(encoder->L, &encoder->steps, encoder->via);
  *entry = (gmprt_lua_seen_value){address, encoder->first_serial + *node};
  anchor(encoder, encoder->first_step + *node, index);
  return true;
}

bool gmprt_lua_put_environment(gmprt_lua_encoder *encoder, int index, size_t *node) {
  /* The same table may also cross as a value, so this role has an address of its own. */
  bool is_new =
      find_node(encoder, (const char *)gmprt_vm_address(encoder->L, index) + 1, index, node);
  put_reference(encoder, GMPRT_TAG_ENV, *node);
  return is_new;
}

bool gmprt_lua_put_shared_cell(gmprt_lua_encoder *encoder, int index, size_t step, int number) {
  size_t node;
  if (!find_node(encoder, lua_upvalueid(encoder->L, index, number), index, &node)) {
    put_reference(encoder, GMPRT_TAG_CELL, node);
    return true;
  }
  encoder->nodes.items[node] = (gmprt_lua_node){.kind = GMPRT_NODE_CELL,
                                                .function = (uint32_t)(step - encoder->first_step),
                                                .upvalue = (uint32_t)number};
  return false;
}

bool gmprt_lua_is_in_message(const gmprt_lua_encoder *encoder, int index) {
  return find_seen(encoder, gmprt_vm_address(encoder->L, index))->serial >= encoder->first_serial;
}

/* Pops the refusal, which becomes the value of the node's step. */
static void describe_absent(gmprt_lua_encoder *encoder, size_t number) {
  encoder->nodes.items[number].kind = GMPRT_NODE_ABSENT;
  anchor(encoder, encoder->first_step + number, lua_gettop(encoder->L));
  lua_pop(encoder->L, 1);
}

void gmprt_lua_put_absent(gmprt_lua_encoder *encoder) {
  size_t node;
  int text = lua_gettop(encoder->L);
  find_node(encoder, lua_tostring(encoder->L, text) + 1, text, &node);
  describe_absent(encoder, node);
  put_reference(encoder, GMPRT_TAG_NODE, node);
}

static void refuse(gmprt_lua_encoder *encoder, const gmprt_lua_node *node, int index) {
  gmprt_lua_refuse_value(encoder, index, NULL);
  describe_absent(encoder, (size_t)(node - encoder->nodes.items));
}

static void describe_function(gmprt_lua_encoder *encoder, gmprt_lua_node *node, int index) {
  if (!lua_iscfunction(encoder->L, index)) {
    node->kind = GMPRT_NODE_FUNCTION;
    if (!gmprt_lua_code_of(encoder->L, encoder->heap->transfer, index, &node->code))
      gmprt_lua_check_names(encoder, false);
    encoder->may_have_needs |= node->code->uses_require;
  } else if (gmprt_lua_is_method(encoder->L, index)) {
    node->kind = GMPRT_NODE_METHOD;
    node->method = lua_tocfunction(encoder->L, index);
  } else {
    refuse(encoder, node, index);
  }
}

static void describe_handle(gmprt_lua_encoder *encoder, gmprt_lua_node *node, size_t step,
                            int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(encoder->L, index);
  if (handle->class->stays || !handle->object) {
    refuse(encoder, node, index);
    return;
  }
  gmprt_retain(handle->object);
  node->kind = GMPRT_NODE_OBJECT;
  node->object = handle->object;
  node->class = handle->class;
  if (!node->object->shared)
    gmprt_lua_append(encoder->L, &encoder->unshared, step);
  gmprt_lua_handle_publish(encoder->L, index);
}

static const char types_key; /* In the registry: a metatable to its gmprt_lua_type. */

void gmprt_lua_register_type(lua_State *L, const gmprt_lua_type *type) {
  luaL_checkstack(L, 5, NULL);
  if (luaL_getmetatable(L, type->name) != LUA_TTABLE)
    luaL_error(L, "cannot register the type '%s': no metatable has that name", type->name);
  gmprt_lua_push_table(L, &types_key, NULL);
  lua_insert(L, -2);
  lua_pushlightuserdata(L, (void *)type);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  /* A message may outlive the heap that loaded the type's library. */
  gmprt_keep_loaded(type);
}

const gmprt_lua_type *gmprt_lua_type_of(lua_State *L, int index) {
  int top = lua_gettop(L);
  bool has_type = lua_rawgetp(L, LUA_REGISTRYINDEX, &types_key) == LUA_TTABLE &&
                  lua_getmetatable(L, index) && lua_rawget(L, -2) != LUA_TNIL;
  const gmprt_lua_type *type = has_type ? lua_touserdata(L, -1) : NULL;
  lua_settop(L, top);
  return type;
}

static void describe_userdata(gmprt_lua_encoder *encoder, gmprt_lua_node *node, int index) {
  lua_State *L = encoder->L;
  int top = lua_gettop(L);
  const gmprt_lua_type *type = gmprt_lua_type_of(L, index);
  if (!type) {
    refuse(encoder, node, index);
    return;
  }
  node->kind = GMPRT_NODE_USERDATA;
  node->type = type;
  node->payload = gmprt_lua_allocated(L, type->pack(L, index));
  lua_settop(L, top);
}

/* Says what kind of node anything but a table is, and takes what the node must own. */
static void describe(gmprt_lua_encoder *encoder, size_t number, int index, int type) {
  lua_State *L = encoder->L;
  gmprt_lua_node *node = &encoder->nodes.items[number];
  if (type == LUA_TUSERDATA && gmprt_lua_handle_test(L, index)) {
    describe_handle(encoder, node, encoder->first_step + number, index);
    return;
  }
  gmprt_lua_known known = gmprt_lua_look_up(L, encoder->heap->transfer, index);
  if (gmprt_lua_has_name(known))
    node->kind = known.module ? GMPRT_NODE_NAME : GMPRT_NODE_MODULE_VALUE;
  else if (type == LUA_TFUNCTION)
    describe_function(encoder, node, index);
  else if (type == LUA_TUSERDATA)
    describe_userdata(encoder, node, index);
  else
    refuse(encoder, node, index);
}

/* Code from a sandbox would run unbounded in the receiver, and a name would reach its modules. */
static GMPRT_NOINLINE void describe_data(gmprt_lua_encoder *encoder, size_t node, int index) {
  lua_State *L = encoder->L;
  if (gmprt_lua_handle_test(L, index))
    describe_handle(encoder, &encoder->nodes.items[node], encoder->first_step + node, index);
  else if (!lua_istable(L, index))
    gmprt_lua_refuse_value(encoder, index, "only data and gmp objects may leave a sandbox");
  else if (lua_getmetatable(L, index))
    gmprt_lua_refuse_value(encoder, index, "a table with a metatable may not leave a sandbox");
  else
    encoder->nodes.items[node].kind = GMPRT_NODE_TABLE;
}

size_t gmprt_lua_node_of(gmprt_lua_encoder *encoder, int index, int type) {
  size_t node;
  if (!find_node(encoder, gmprt_vm_address(encoder->L, index), index, &node))
    return node;
  if (gmprt_unlikely(encoder->heap->origin.is_sandbox))
    describe_data(encoder, node, index);
  else if (type == LUA_TTABLE)
    gmprt_lua_describe_table(encoder, node, index);
  else
    describe(encoder, node, index, type);
  return node;
}

/* Values */

static GMPRT_NOINLINE void put_long_string(gmprt_lua_encoder *encoder, int index, const char *text,
                                           size_t length) {
  size_t node;
  if (find_node(encoder, text, index, &node)) {
    encoder->nodes.items[node].kind = GMPRT_NODE_STRING;
    encoder->nodes.items[node].length = length;
    encoder->long_string_bytes += length;
    encoder->shared_text_bytes += gmprt_lua_text_is_shared(length) ? length : 0;
  }
  put_reference(encoder, GMPRT_TAG_NODE, node);
}

static inline void put_string(gmprt_lua_encoder *encoder, int index) {
  size_t length;
  const char *text = gmprt_vm_to_string(encoder->L, index, &length);
  if (gmprt_unlikely(length > MAX_SHORT_STRING)) {
    put_long_string(encoder, index, text, length);
    return;
  }
  char *place = put_head(encoder, GMPRT_TAG_STRING, length + 1);
  *place = (char)length;
  gmprt_copy_bytes(place + 1, text, length);
  encoder->has_strings = true;
}

static inline void put_scalar(gmprt_lua_encoder *encoder, gmprt_value value) {
  if (value.kind == GMPRT_INTEGER)
    put(encoder, GMPRT_TAG_INTEGER, &(lua_Integer){value.as.integer}, sizeof(lua_Integer));
  else if (value.kind == GMPRT_FLOAT)
    put(encoder, GMPRT_TAG_FLOAT, &(lua_Number){value.as.number}, sizeof(lua_Number));
  else if (value.kind == GMPRT_POINTER)
    put(encoder, GMPRT_TAG_POINTER, (const void *)&value.as.pointer, sizeof value.as.pointer);
  else
    put_head(encoder, value.as.integer ? GMPRT_TAG_TRUE : GMPRT_TAG_FALSE, 0);
}

static void put_part(gmprt_lua_encoder *encoder, int index, const void *address) {
  lua_State *L = encoder->L;
  lua_getiuservalue(L, index, GMPRT_LUA_PART_OWNER);
  uint32_t owner = (uint32_t)gmprt_lua_node_of(encoder, lua_gettop(L), LUA_TUSERDATA);
  lua_pop(L, 1);
  char *place = put_head(encoder, GMPRT_TAG_PART, sizeof owner + sizeof address);
  memcpy(place, &owner, sizeof owner);
  memcpy(place + sizeof owner, (const void *)&address, sizeof address);
}

static GMPRT_NOINLINE void put_other(gmprt_lua_encoder *encoder, int index, int type) {
  const gmprt_lua_part *part = gmprt_lua_part_test(encoder->L, index);
  if (type == LUA_TNIL)
    put_head(encoder, GMPRT_TAG_NIL, 0);
  else if (part)
    put_part(encoder, index, part->address);
  else
    put_reference(encoder, GMPRT_TAG_NODE, gmprt_lua_node_of(encoder, index, type));
}

static inline void put_value(gmprt_lua_encoder *encoder, int index) {
  int type = gmprt_vm_type(encoder->L, index);
  gmprt_value scalar;
  if (type == LUA_TSTRING)
    put_string(encoder, index);
  else if (gmprt_vm_to_scalar(encoder->L, index, &scalar))
    put_scalar(encoder, scalar);
  else
    put_other(encoder, index, type);
}

void gmprt_lua_put_value(gmprt_lua_encoder *encoder, int index) { put_value(encoder, index); }

GMPRT_HOT gmprt_lua_entry_counts gmprt_lua_put_entries(gmprt_lua_encoder *encoder, int table) {
  lua_State *L = encoder->L;
  gmprt_lua_entry_counts counts = {0};
  for (size_t cursor = 0; gmprt_vm_next(L, table, &cursor); put_value(encoder, table + 2)) {
    gmprt_value key;
    bool is_integer = gmprt_vm_to_scalar(L, table + 1, &key) && key.kind == GMPRT_INTEGER;
    if (is_integer && counts.pairs == 0 && key.as.integer == counts.sequence + 1) {
      counts.sequence++;
      continue;
    }
    counts.pairs++;
    counts.may_have_holes |= is_integer;
    put_value(encoder, table + 1);
  }
  return counts;
}

/* Contents */

static void put_name(gmprt_lua_encoder *encoder, int index) {
  size_t length;
  lua_pushvalue(encoder->L, index);
  if (lua_rawget(encoder->L, GMPRT_KNOWN) != LUA_TSTRING)
    luaL_error(encoder->L, "a module was unloaded while it was being sent to another heap");
  const char *name = lua_tolstring(encoder->L, -1, &length);
  put(encoder, name[0], name + 1, length);
}

/* Writes the string on top of the stack. */
static void put_text(gmprt_lua_encoder *encoder, gmprt_lua_node *node) {
  const char *text = lua_tolstring(encoder->L, -1, &node->length);
  gmprt_lua_put_bytes(encoder, text, node->length);
}

static void put_module_name(gmprt_lua_encoder *encoder, gmprt_lua_node *node, int index) {
  gmprt_lua_transfer *transfer = encoder->heap->transfer;
  gmprt_lua_place place = gmprt_lua_recall(encoder->L, transfer, index, false).place;
  gmprt_lua_push_place_name(encoder->L, transfer, place);
  put_text(encoder, node);
  encoder->has_module_names = encoder->may_have_needs = true;
}

static void put_node(gmprt_lua_encoder *encoder, size_t number) {
  gmprt_lua_node *node = &encoder->nodes.items[number];
  size_t step = encoder->first_step + number;
  int value = gmprt_vm_top(encoder->L) + 1;
  node->offset = encoder->bytes.count;
  gmprt_lua_push_step(encoder, step);
  if (node->kind == GMPRT_NODE_TABLE)
    gmprt_lua_put_table(encoder, number);
  else if (node->kind == GMPRT_NODE_FUNCTION)
    gmprt_lua_put_upvalues(encoder, value, step, node->code);
  else if (node->kind == GMPRT_NODE_IMPORT)
    gmprt_lua_put_import(encoder, number);
  else if (node->kind == GMPRT_NODE_NAME)
    put_name(encoder, value);
  else if (node->kind == GMPRT_NODE_MODULE_VALUE)
    put_module_name(encoder, node, value);
  else if (node->kind == GMPRT_NODE_ABSENT)
    put_text(encoder, node);
  gmprt_vm_cut(encoder->L, value - 1);
}

static void put_contents(gmprt_lua_encoder *encoder) {
  for (size_t other = 0, function = 0; function < encoder->nodes.count;) {
    bool wants_function = other == encoder->nodes.count;
    size_t number = wants_function ? function++ : other++;
    uint8_t kind = encoder->nodes.items[number].kind;
    if ((kind == GMPRT_NODE_FUNCTION) == wants_function && kind != GMPRT_NODE_OBJECT)
      put_node(encoder, number);
  }
}

/* Whole messages */

/* Long strings go straight from Lua's memory to the end of the message, or to their own block. */
static void copy_long_strings(gmprt_lua_encoder *encoder, gmprt_lua_message *message) {
  size_t offset = encoder->bytes.count;
  for (size_t number = 0; number < message->node_count; number++) {
    gmprt_lua_node *node = &message->nodes[number];
    if (node->kind != GMPRT_NODE_STRING)
      continue;
    gmprt_lua_push_step(encoder, encoder->first_step + number);
    node->offset = offset;
    if (!gmprt_lua_set_text(message, node, lua_tostring(encoder->L, -1))) {
      gmprt_lua_message_destroy(&message->box);
      gmprt_lua_out_of_memory(encoder->L);
    }
    lua_pop(encoder->L, 1);
    offset += gmprt_lua_text_is_shared(node->length) ? 0 : node->length;
  }
}

static void begin(gmprt_lua_encoder *encoder, gmprt_lua_snapshot *snapshot) {
  if (encoder->steps.count == 0 && encoder->pending.count == 0)
    gmprt_vm_push_nils(encoder->L, GMPRT_SLOT_FIRST_ANCHOR + STACK_ANCHORS - 1);
  encoder->snapshot = snapshot;
  encoder->first_step = encoder->steps.count;
  encoder->bytes.count = 0;
  encoder->long_string_bytes = encoder->shared_text_bytes = 0;
  encoder->has_strings = encoder->has_module_names = false;
}

/* Finalizers may run here, as at any allocation. */
static gmprt_lua_message *allocate(gmprt_lua_encoder *encoder, int value_count) {
  size_t byte_count = encoder->bytes.count + encoder->long_string_bytes;
  size_t size = gmprt_lua_message_size(encoder->nodes.count, byte_count);
  gmprt_account *payer = NULL;
  if (gmprt_unlikely(gmprt_lua_is_sample(encoder->heap, size))) {
    payer = encoder->snapshot ? encoder->heap->account : encoder->payer;
    gmprt_lua_charge(encoder->L, encoder->heap, payer, gmprt_lua_sample_size(size));
  }
  size_t shared = GMPRT_LUA_55 ? encoder->shared_text_bytes : 0;
  gmprt_lua_message *message = gmprt_lua_message_new(&encoder->heap->blocks, value_count,
                                                     encoder->nodes.count, byte_count - shared);
  if (!message) {
    gmprt_account_refund(payer, gmprt_lua_sample_size(size));
    gmprt_lua_out_of_memory(encoder->L);
  }
  message->size += shared;
  message->account = payer;
  return message;
}

/* Its needs can be found only once the snapshots have been written. */
static void add_modules_node(gmprt_lua_encoder *encoder) {
  gmprt_lua_append(encoder->L, &encoder->steps, encoder->via);
  gmprt_lua_append(encoder->L, &encoder->nodes, (gmprt_lua_node){.kind = GMPRT_NODE_MODULES});
  if (encoder->has_module_names)
    encoder->nodes.items[encoder->nodes.count - 1].catalog =
        gmprt_lua_catalog_retain(gmprt_lua_own_catalog(encoder->L, encoder->heap->transfer));
}

static gmprt_lua_message *finish(gmprt_lua_encoder *encoder, int value_count) {
  put_contents(encoder);
  if (encoder->has_module_names || encoder->may_have_needs || encoder->wanted.count > 0)
    add_modules_node(encoder);
  size_t node_count = encoder->nodes.count, byte_count = encoder->bytes.count;
  gmprt_lua_message *message = allocate(encoder, value_count);
  message->has_strings = encoder->has_strings;
  if (node_count > 0)
    memcpy(message->nodes, encoder->nodes.items, node_count * sizeof *message->nodes);
  if (byte_count > 0)
    memcpy(gmprt_lua_message_bytes(message), encoder->bytes.items, byte_count);
  encoder->first_serial += node_count;
  encoder->nodes.count = 0;
  if (encoder->long_string_bytes > 0)
    copy_long_strings(encoder, message);
  return message;
}

void gmprt_lua_write_message(gmprt_lua_encoder *encoder, int first, int count) {
  begin(encoder, NULL);
  gmprt_lua_append(encoder->L, &encoder->pending, ((gmprt_lua_pending){NULL, encoder->first_step}));
  for (int i = 0; i < count; i++) {
    gmprt_lua_put_value(encoder, first + i);
    encoder->via.position++;
  }
  encoder->pending.items[encoder->pending.count - 1].message = finish(encoder, count);
}

void gmprt_lua_write_snapshot(gmprt_lua_encoder *encoder) {
  gmprt_lua_snapshot *snapshot = encoder->next_snapshot;
  begin(encoder, snapshot);
  for (size_t i = 0; i < encoder->wanted.count; i++) {
    encoder->via = gmprt_lua_step_from(encoder, encoder->wanted.items[i], GMPRT_EDGE_SAME);
    gmprt_lua_push_step(encoder, encoder->via.parent);
    gmprt_lua_node_of(encoder, lua_gettop(encoder->L), LUA_TTABLE);
    lua_pop(encoder->L, 1);
  }
  encoder->wanted.count = 0;
  size_t first_export = encoder->exports.count;
  while (first_export > 0 && encoder->exports.items[first_export - 1].snapshot == snapshot)
    first_export--;
  snapshot->message = finish(encoder, 0);
  snapshot->table_count = encoder->exports.count - first_export;
  gmprt_lua_image_exports(encoder, first_export);
}
