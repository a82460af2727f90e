/* message.c: making and freeing messages. Any thread may call any of this. */
#include "transfer/message.h"

gmprt_lua_message *gmprt_lua_message_new(gmprt_block_cache *cache, int value_count,
                                         size_t node_count, size_t byte_count) {
  size_t size = gmprt_lua_message_size(node_count, byte_count);
  gmprt_lua_message *message = gmprt_block_new(cache, size);
  if (message)
    *message = (gmprt_lua_message){.box = {gmprt_lua_message_destroy},
                                   .size = size,
                                   .node_count = (uint32_t)node_count,
                                   .value_count = value_count};
  return message;
}

size_t gmprt_lua_message_measure(const gmprt_box *box) {
  return box->destroy == gmprt_lua_message_destroy ? ((const gmprt_lua_message *)box)->size : 0;
}

bool gmprt_lua_message_has_needs(const gmprt_box *box) {
  const gmprt_lua_node *modules = gmprt_lua_modules_node((const gmprt_lua_message *)box);
  return modules && modules->needs;
}

void gmprt_lua_identity_release(gmprt_lua_identity *identity) {
  if (identity && gmprt_refcount_release(&identity->references))
    free(identity);
}

void gmprt_lua_message_traverse(gmprt_traversal *traversal, const gmprt_box *box) {
  const gmprt_lua_message *message = (const gmprt_lua_message *)box;
  for (uint32_t i = 0; box->destroy == gmprt_lua_message_destroy && i < message->node_count; i++) {
    const gmprt_lua_node *node = &message->nodes[i];
    if (node->kind == GMPRT_NODE_OBJECT)
      traversal->object(traversal, node->object);
    else if (node->kind == GMPRT_NODE_IMPORT)
      traversal->object(traversal, node->snapshot);
  }
}

static void destroy_snapshot(gmprt_object *object) {
  gmprt_lua_message *message = ((gmprt_lua_snapshot *)object)->message;
  if (message)
    gmprt_lua_message_destroy(&message->box);
  free(object);
}

static void traverse_snapshot(gmprt_object *object, gmprt_traversal *traversal) {
  const gmprt_lua_message *message = ((gmprt_lua_snapshot *)object)->message;
  if (message)
    traversal->box(traversal, &message->box, 1);
}

gmprt_lua_snapshot *gmprt_lua_snapshot_new(gmprt_runtime *rt) {
  static const gmprt_object_type type = {"snapshot", destroy_snapshot, NULL, traverse_snapshot};
  gmprt_lua_snapshot *snapshot = malloc(sizeof *snapshot);
  if (!snapshot)
    return NULL;
  atomic_init(&snapshot->message, NULL);
  gmprt_object_init(&snapshot->object, &type, rt);
  gmprt_object_share(&snapshot->object);
  return snapshot;
}

void gmprt_lua_nodes_release(const gmprt_lua_node *nodes, size_t count) {
  for (const gmprt_lua_node *node = nodes; count > 0; node++, count--) {
    if (node->kind == GMPRT_NODE_TABLE) {
      gmprt_lua_identity_release(node->identity);
    } else if (node->kind == GMPRT_NODE_IMPORT) {
      gmprt_release(node->snapshot);
      gmprt_lua_identity_release(node->identity);
    } else if (node->kind == GMPRT_NODE_FUNCTION) {
      gmprt_lua_code_release(node->code);
    } else if (node->kind == GMPRT_NODE_OBJECT) {
      gmprt_release(node->object);
    } else if (node->kind == GMPRT_NODE_MODULES) {
      gmprt_lua_catalog_release(node->catalog);
      gmprt_lua_needs_release(node->needs);
    } else if (GMPRT_LUA_55 && node->kind == GMPRT_NODE_STRING) {
      gmprt_lua_shared_text_release(node->shared_text);
    } else if (node->kind == GMPRT_NODE_USERDATA && node->payload) {
      node->type->release(node->payload);
    }
  }
}

/* A message may hold the last reference to a channel that holds a message, and so on without limit.
 * So only the outermost call frees, and those inside it add to its list. Nothing here parks. */
void gmprt_lua_message_destroy(gmprt_box *box) {
  static _Thread_local gmprt_link *to_free;
  gmprt_lua_message *message = (gmprt_lua_message *)box;
  gmprt_lua_message_refund(message);
  if (message->node_count == 0) {
    gmprt_block_free(message, message->size);
    return;
  }
  if (to_free) {
    message->link.next = to_free->next;
    to_free->next = &message->link;
    return;
  }
  gmprt_link list = {.next = &message->link};
  message->link.next = NULL;
  to_free = &list;
  while (list.next) {
    message = gmprt_container_of(list.next, gmprt_lua_message, link);
    list.next = message->link.next;
    bool is_wrapping = message->is_wrapping;
    gmprt_lua_nodes_release(message->nodes, message->node_count);
    if (!is_wrapping)
      gmprt_block_free(message, message->size);
  }
  to_free = NULL;
}
