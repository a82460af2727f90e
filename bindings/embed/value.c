/* value.c: making and reading Lua's messages on a thread that has no Lua state. */
#include "embed/embed.h"
#include "shared/buffer.h"
#include "transfer/message.h"

/* Making */

/* Makes a message of `nils` nils and one node, whose contents are the `size` bytes at `text`. */
static gmprt_status make(int nils, gmprt_lua_node node, const char *text, size_t size,
                         gmprt_value *out) {
  node.offset = (size_t)nils + 1 + sizeof(uint32_t);
  size_t shared = gmprt_lua_text_is_shared(size) ? size : 0, own = node.offset + size - shared;
  gmprt_lua_message *message =
      size < SIZE_MAX / 2 ? gmprt_lua_message_new(NULL, nils + 1, 1, own) : NULL;
  if (!message)
    return GMPRT_NOMEM;
  _Static_assert(GMPRT_TAG_NIL == 0, "zeros serve as the nils and as the node's number");
  message->nodes[0] = node;
  char *bytes = gmprt_lua_message_bytes(message);
  memset(bytes, 0, node.offset);
  bytes[nils] = GMPRT_TAG_NODE;
  message->size += shared;
  if (size > 0 && !gmprt_lua_set_text(message, message->nodes, text)) {
    gmprt_lua_message_destroy(&message->box);
    return GMPRT_NOMEM;
  }
  *out = (gmprt_value){.as.box = &message->box, .kind = GMPRT_BOX};
  return GMPRT_OK;
}

gmprt_status gmprt_lua_make_string(const char *text, size_t size, gmprt_value *out) {
  return make(0, (gmprt_lua_node){.kind = GMPRT_NODE_STRING, .length = size}, text, size, out);
}

gmprt_status gmprt_lua_make_nil_and_reason(const char *reason, gmprt_value *out) {
  size_t size = strlen(reason);
  return make(1, (gmprt_lua_node){.kind = GMPRT_NODE_STRING, .length = size}, reason, size, out);
}

gmprt_status gmprt_lua_make_object(const gmprt_lua_type *type, void *payload, gmprt_value *out) {
  gmprt_lua_node node = {.kind = GMPRT_NODE_USERDATA, .payload = payload, .type = type};
  gmprt_status status = make(0, node, NULL, 0, out);
  if (status != GMPRT_OK && payload)
    type->release(payload);
  return status;
}

gmprt_value gmprt_lua_wrap_object(const gmprt_lua_type *type, gmprt_lua_wrapping *payload) {
  static const char bytes[1 + sizeof(uint32_t)] = {GMPRT_TAG_NODE};
  gmprt_lua_message *message = (gmprt_lua_message *)payload;
  _Static_assert(sizeof *message + sizeof *message->nodes + sizeof bytes <= sizeof *payload,
                 "modules have been built with this much room");
  *message = (gmprt_lua_message){.box = {gmprt_lua_message_destroy},
                                 .size = sizeof *payload,
                                 .node_count = 1,
                                 .value_count = 1,
                                 .is_wrapping = true};
  message->nodes[0] = (gmprt_lua_node){
      .kind = GMPRT_NODE_USERDATA, .offset = sizeof bytes, .payload = payload, .type = type};
  memcpy(gmprt_lua_message_bytes(message), bytes, sizeof bytes);
  return (gmprt_value){.as.box = &message->box, .kind = GMPRT_BOX};
}

gmprt_status gmprt_lua_make_buffer(void *bytes, size_t size, void (*release)(void *context),
                                   void *context, gmprt_value *out) {
  struct gmprt_lua_storage *storage = gmprt_lua_storage_wrap(bytes, size, release, context);
  return storage ? gmprt_lua_make_object(&gmprt_lua_storage_type, storage, out) : GMPRT_NOMEM;
}

/* Reading */

/* One value of a message: a scalar, a string, or a node of another kind. */
typedef struct item {
  gmprt_value scalar;
  const char *text;
  size_t size;
  const gmprt_lua_node *node;
} item;

static const char *read_scalar(const char *at, gmprt_kind kind, size_t size, item *out) {
  out->scalar.kind = kind;
  memcpy(&out->scalar.as, at, size);
  return at + size;
}

/* Returns where the next value begins. */
static const char *read_item(const gmprt_lua_message *message, const char *at, item *out) {
  *out = (item){0};
  uint32_t number;
  gmprt_lua_tag tag = (gmprt_lua_tag)(unsigned char)*at++;
  switch (tag) {
  case GMPRT_TAG_STRING:
    out->text = at + 1;
    out->size = (unsigned char)*at;
    return out->text + out->size;
  case GMPRT_TAG_NODE:
    memcpy(&number, at, sizeof number);
    out->node = &message->nodes[number];
    if (out->node->kind == GMPRT_NODE_STRING) {
      out->text = gmprt_lua_text_in(message, out->node);
      out->size = out->node->length;
    }
    return at + sizeof number;
  case GMPRT_TAG_PART:
    memcpy(&number, at, sizeof number);
    out->node = &message->nodes[number];
    return at + sizeof number + sizeof(void *);
  case GMPRT_TAG_INTEGER:
    return read_scalar(at, GMPRT_INTEGER, sizeof(lua_Integer), out);
  case GMPRT_TAG_FLOAT:
    return read_scalar(at, GMPRT_FLOAT, sizeof(lua_Number), out);
  case GMPRT_TAG_POINTER:
    return read_scalar(at, GMPRT_POINTER, sizeof(void *), out);
  case GMPRT_TAG_NIL:
    return at;
  default:
    out->scalar = gmprt_boolean(tag == GMPRT_TAG_TRUE);
    return at;
  }
}

/* The item is empty if the value is not a message. */
static item read_first(gmprt_value value) {
  value = gmprt_published_content(value);
  const gmprt_lua_message *message = (const gmprt_lua_message *)value.as.box;
  item first = {0};
  if (value.kind == GMPRT_BOX && value.as.box->destroy == gmprt_lua_message_destroy)
    read_item(message, gmprt_lua_message_bytes(message), &first);
  return first;
}

const char *gmprt_lua_as_string(gmprt_value value, size_t *size) {
  item first = read_first(value);
  *size = first.size;
  return first.text;
}

void *gmprt_lua_as_object(gmprt_value value, const gmprt_lua_type *type) {
  const gmprt_lua_node *node = read_first(value).node;
  return node && node->kind == GMPRT_NODE_USERDATA && node->type == type ? node->payload : NULL;
}

void *gmprt_lua_as_buffer(gmprt_value value, size_t *size) {
  const struct gmprt_lua_storage *storage = gmprt_lua_as_object(value, &gmprt_lua_storage_type);
  if (storage)
    return gmprt_lua_storage_bytes(storage, size);
  const gmprt_lua_node *node = read_first(value).node;
  bool is_buffer =
      node && node->kind == GMPRT_NODE_OBJECT && node->class == &gmprt_lua_buffer_class;
  const gmprt_lua_range *buffer = is_buffer ? (const gmprt_lua_range *)node->object : NULL;
  *size = buffer ? buffer->size : 0;
  return buffer ? buffer->bytes : NULL;
}

/* The node of the table that a value is, or NULL. A const table's lies in a snapshot. */
static const gmprt_lua_node *find_table(gmprt_value value, const gmprt_lua_message **message) {
  const gmprt_lua_node *first = read_first(value).node;
  *message = (const gmprt_lua_message *)gmprt_published_content(value).as.box;
  if (!first || first->kind != GMPRT_NODE_IMPORT)
    return first && first->kind == GMPRT_NODE_TABLE ? first : NULL;
  *message = first->snapshot->message;
  for (uint32_t i = 0; i < (*message)->node_count; i++) {
    const gmprt_lua_node *node = &(*message)->nodes[i];
    if (node->kind == GMPRT_NODE_TABLE && node->identity == first->identity)
      return node;
  }
  return NULL;
}

static bool is_key(const item *key, const char *name, lua_Integer index) {
  if (!name)
    return key->scalar.kind == GMPRT_INTEGER && key->scalar.as.integer == index;
  return key->text && key->size == strlen(name) && memcmp(key->text, name, key->size) == 0;
}

/* Looks for `name` or, if that is NULL, for `index`. */
static gmprt_status get(gmprt_value value, const char *name, lua_Integer index, gmprt_value *out) {
  const gmprt_lua_message *message;
  const gmprt_lua_node *table = find_table(value, &message);
  *out = (gmprt_value){.kind = GMPRT_NONE};
  if (!table)
    return GMPRT_INVALID;
  const char *at = gmprt_lua_entries_of(message, table);
  for (int64_t i = 1; i <= (int64_t)table->sequence_count + table->pair_count; i++) {
    item key = {.scalar = gmprt_integer(i)}, found;
    if (i > table->sequence_count)
      at = read_item(message, at, &key);
    at = read_item(message, at, &found);
    if (!is_key(&key, name, index))
      continue;
    if (found.text)
      return gmprt_lua_make_string(found.text, found.size, out);
    *out = found.scalar;
    return found.node ? GMPRT_INVALID : GMPRT_OK;
  }
  return GMPRT_OK;
}

gmprt_status gmprt_lua_get_field(gmprt_value table, const char *name, gmprt_value *out) {
  return get(table, name, 0, out);
}

gmprt_status gmprt_lua_get_element(gmprt_value table, lua_Integer index, gmprt_value *out) {
  return get(table, NULL, index, out);
}

/* To and from a Lua state */

gmprt_value gmprt_lua_to_value(lua_State *L, int index) {
  gmprt_value value = {.kind = GMPRT_NONE};
  if (lua_type(L, index) <= LUA_TNIL || gmprt_vm_to_scalar(L, index, &value))
    return value;
  return (gmprt_value){.as.box = gmprt_lua_encode(L, gmprt_lua_heap_of(L), index, 1, "value"),
                       .kind = GMPRT_BOX};
}

void gmprt_lua_push_value(lua_State *L, gmprt_value value) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_pop(L, 1);
  if (!heap)
    gmprt_value_drop(value);
  if (value.kind == GMPRT_NONE)
    lua_pushnil(L);
  else
    gmprt_lua_chan_push(L, heap ? heap : gmprt_lua_heap_of(L), 0, value);
}

void gmprt_lua_wrap_buffer(lua_State *L, void *bytes, size_t size, void (*release)(void *context),
                           void *context) {
  gmprt_value value;
  if (gmprt_lua_make_buffer(bytes, size, release, context, &value) == GMPRT_OK)
    gmprt_lua_push_value(L, value);
  else
    gmprt_lua_raise(L, gmprt_lua_heap_of(L), GMPRT_NOMEM);
}

void gmprt_lua_discard(gmprt_value value) { gmprt_value_drop(value); }
