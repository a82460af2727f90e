/* store_entry.c: making and freeing the entries of a store. store.h has their invariants.
 *
 * Invariant: nothing here touches a store, or takes its locks.
 */
#include "shared/store.h"
#include "transfer/transfer.h"

typedef gmprt_store_entry entry;

static entry *entry_new(const gmprt_key *key, int kind, int64_t bits, size_t string_size) {
  size_t size = gmprt_store_entry_size(key->size, string_size);
  entry *self = malloc(size);
  if (!self)
    return NULL;
  *self = (entry){
      .size = size, .expires = GMPRT_NEVER, .bits = bits, .references = 1, .kind = (uint8_t)kind};
  gmprt_key_node_init(&self->node, key);
  return self;
}

entry *gmprt_store_scalar_entry(const gmprt_key *key, gmprt_value value) {
  return entry_new(key, value.kind, value.as.integer, 0);
}

/* The `count` bytes stand for a string of `size`. */
static entry *string_entry(const gmprt_key *key, size_t size, const void *bytes, size_t count) {
  entry *self = entry_new(key, GMPRT_STORE_STRING, (int64_t)size, count);
  if (self) {
    memcpy((char *)gmprt_key_node_bytes(&self->node) + key->size, bytes, count);
    self->size += size - count;
  }
  return self;
}

entry *gmprt_store_string_entry(const gmprt_key *key, const char *text, size_t size) {
  if (!gmprt_lua_text_is_shared(size))
    return string_entry(key, size, text, size);
  const char *shared = gmprt_lua_shared_text_new(text, size);
  entry *self = shared ? string_entry(key, size, (const void *)&shared, sizeof shared) : NULL;
  if (!self)
    gmprt_lua_shared_text_release(shared);
  return self;
}

typedef struct object_search {
  gmprt_traversal traversal;
  bool found;
} object_search;

static void note_object(gmprt_traversal *traversal, const void *object) {
  ((object_search *)traversal)->found |= object != NULL;
}

static void search_box(gmprt_traversal *traversal, const gmprt_box *box, unsigned holders) {
  (void)holders;
  gmprt_lua_message_traverse(traversal, box);
}

entry *gmprt_store_message_entry(const gmprt_key *key, gmprt_box *message, size_t size) {
  entry *self = gmprt_store_scalar_entry(key, (gmprt_value){.as.box = message, .kind = GMPRT_BOX});
  if (!self)
    return NULL;
  object_search search = {.traversal = {note_object, search_box}};
  search_box(&search.traversal, message, 1);
  self->has_objects = search.found;
  self->size += size;
  return self;
}

void gmprt_store_entry_release(entry *self) {
  if (!self || !gmprt_refcount_release(&self->references))
    return;
  if (self->account) {
    size_t size = self->kind == GMPRT_BOX ? gmprt_store_entry_size(self->node.size, 0) : self->size;
    gmprt_account_refund(self->account, gmprt_lua_sample_size(size));
  }
  if (self->kind == GMPRT_BOX)
    gmprt_value_drop(gmprt_store_entry_value(self));
  else if (GMPRT_LUA_55 && self->kind == GMPRT_STORE_STRING &&
           gmprt_lua_text_is_shared((size_t)gmprt_load_relaxed(&self->bits)))
    gmprt_lua_shared_text_release(gmprt_store_entry_string(self));
  free(self);
}
