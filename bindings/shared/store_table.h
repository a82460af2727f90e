/* store_table.h: the keys of a store, and a hash table of them.
 *
 * The table chains its nodes, and grows by linear hashing: each insertion splits a bucket or two,
 * so no call has to move every node while others wait for the store's lock.
 *
 * Invariants:
 *   - The table owns no node and takes no lock. Finding a node writes nothing.
 *   - There is always a bucket, so an insertion cannot fail. Without memory, chains grow longer.
 */
#ifndef GMPRT_STORE_TABLE_H
#define GMPRT_STORE_TABLE_H

#include "base/array.h"
#include "base/hash.h"

/* The bytes of a string, or those of an int64_t. */
typedef struct gmprt_key {
  const void *bytes;
  size_t size;
  uint32_t hash;
  bool is_integer;
} gmprt_key;

/* The last member of a larger struct. The bytes of its key follow it. */
typedef struct gmprt_key_node {
  struct gmprt_key_node *next;
  size_t size;
  uint32_t hash;
  bool is_integer;
} gmprt_key_node;

typedef struct gmprt_key_table {
  GMPRT_ARRAY(gmprt_key_node *) buckets;
  size_t mask; /* The number of buckets, rounded up to a power of two, less one. */
  size_t count;
} gmprt_key_table;

/* Nodes */

static inline const char *gmprt_key_node_bytes(const gmprt_key_node *node) {
  return (const char *)(node + 1);
}

/* There is room for the key after the node. */
static inline void gmprt_key_node_init(gmprt_key_node *node, const gmprt_key *key) {
  *node = (gmprt_key_node){.size = key->size, .hash = key->hash, .is_integer = key->is_integer};
  memcpy(node + 1, key->bytes, key->size);
}

/* The table */

/* Returns false when out of memory. Free `buckets.items` in the end. */
static inline bool gmprt_key_table_init(gmprt_key_table *table) {
  *table = (gmprt_key_table){0};
  return gmprt_array_extend(&table->buckets, 1);
}

/* A bucket that has yet to be split off is still part of the one that lacks its top bit. A branch
 * on that could not be predicted, so this shifts the bit out of the mask instead. */
static inline gmprt_key_node **gmprt_key_table_bucket(const gmprt_key_table *table, uint32_t hash) {
  bool is_unsplit = (hash & table->mask) >= table->buckets.count;
  return &table->buckets.items[hash & (table->mask >> is_unsplit)];
}

static inline gmprt_key_node *gmprt_key_table_find(const gmprt_key_table *table,
                                                   const gmprt_key *key) {
  gmprt_key_node *node = *gmprt_key_table_bucket(table, key->hash);
  while (node && (node->hash != key->hash || node->size != key->size ||
                  node->is_integer != key->is_integer ||
                  !gmprt_same_bytes(gmprt_key_node_bytes(node), key->bytes, key->size)))
    node = node->next;
  return node;
}

/* No node with the same key is in the table. */
void gmprt_key_table_insert(gmprt_key_table *table, gmprt_key_node *node);
void gmprt_key_table_remove(gmprt_key_table *table, gmprt_key_node *node);

#endif
