/* store_table.h: the keys of a store, their hash, and a hash table of them.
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

/* The hash */

/* Random, and never shown. Keys may come from outside, and must not be chosen to collide. */
typedef struct gmprt_key_seed {
  uint64_t words[4];
} gmprt_key_seed;

static inline uint64_t gmprt_key_mix(uint64_t a, uint64_t b) {
  __uint128_t product = (__uint128_t)a * b;
  return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* Reads `size` bytes, which is a constant, from any address. */
static inline uint64_t gmprt_key_load(const unsigned char *at, size_t size) {
  uint64_t word = 0;
  memcpy(&word, at, size);
  return word;
}

/* Multiplies the key's words in pairs. The seed goes into both factors, so that nobody can make one
 * of them zero, or swap them. The last two words may overlap. */
static inline uint32_t gmprt_key_hash(const gmprt_key_seed *seed, const void *bytes, size_t size) {
  const unsigned char *at = bytes, *end = at + size;
  uint64_t state = seed->words[0], first = 0, second = 0;
  if (size >= 8) {
    for (; end - at > 16; at += 16)
      state =
          gmprt_key_mix(gmprt_key_load(at, 8) ^ seed->words[1], gmprt_key_load(at + 8, 8) ^ state);
    first = gmprt_key_load(size > 16 ? end - 16 : at, 8);
    second = gmprt_key_load(end - 8, 8);
  } else if (size >= 4) {
    first = gmprt_key_load(at, 4);
    second = gmprt_key_load(end - 4, 4);
  } else if (size > 0) {
    first = (uint64_t)at[0] << 16 | (uint64_t)at[size / 2] << 8 | end[-1];
  }
  state = gmprt_key_mix(first ^ seed->words[1], second ^ state);
  return (uint32_t)gmprt_key_mix(state ^ seed->words[2], size ^ seed->words[3]);
}

/* The C library's memcmp reads a whole vector, which for a short key is often one more cache line.
 */
static inline bool gmprt_key_equal(const void *left, const void *right, size_t size) {
  const unsigned char *a = left, *b = right;
  if (size < 8 || size > 16)
    return memcmp(a, b, size) == 0;
  return gmprt_key_load(a, 8) == gmprt_key_load(b, 8) &&
         gmprt_key_load(a + size - 8, 8) == gmprt_key_load(b + size - 8, 8);
}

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
                  !gmprt_key_equal(gmprt_key_node_bytes(node), key->bytes, key->size)))
    node = node->next;
  return node;
}

/* No node with the same key is in the table. */
void gmprt_key_table_insert(gmprt_key_table *table, gmprt_key_node *node);
void gmprt_key_table_remove(gmprt_key_table *table, gmprt_key_node *node);

#endif
