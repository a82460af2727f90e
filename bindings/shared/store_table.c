/* store_table.c: growing and shrinking the hash table of store_table.h, a bucket at a time. */
#include "shared/store_table.h"

/* Buckets for each node. The gap between the two keeps a steady table from splitting and merging
 * the same bucket in turn. */
enum { FEWEST_BUCKETS = 2, MOST_BUCKETS = 8 };

static void push_node(gmprt_key_table *table, gmprt_key_node *node) {
  gmprt_key_node **bucket = gmprt_key_table_bucket(table, node->hash);
  node->next = *bucket;
  *bucket = node;
}

static void push_chain(gmprt_key_table *table, gmprt_key_node *chain) {
  for (gmprt_key_node *next; chain; chain = next) {
    next = chain->next;
    push_node(table, chain);
  }
}

static void split_bucket(gmprt_key_table *table) {
  size_t added = table->buckets.count;
  if (!gmprt_array_extend(&table->buckets, 1))
    return;
  if (added > table->mask)
    table->mask = 2 * table->mask + 1;
  gmprt_key_node **source = &table->buckets.items[added & (table->mask >> 1)], *chain = *source;
  *source = NULL;
  push_chain(table, chain);
}

static void merge_bucket(gmprt_key_table *table) {
  size_t left = --table->buckets.count;
  if (left - 1 <= table->mask >> 1)
    table->mask >>= 1;
  push_chain(table, table->buckets.items[left]);
  if (table->buckets.room / 4 <= left + MOST_BUCKETS)
    return;
  void *smaller = realloc((void *)table->buckets.items, 2 * left * sizeof(gmprt_key_node *));
  if (smaller) {
    table->buckets.items = smaller;
    table->buckets.room = 2 * left;
  }
}

void gmprt_key_table_insert(gmprt_key_table *table, gmprt_key_node *node) {
  table->count++;
  for (int i = 0; i < FEWEST_BUCKETS && table->buckets.count < FEWEST_BUCKETS * table->count; i++)
    split_bucket(table);
  push_node(table, node);
}

void gmprt_key_table_remove(gmprt_key_table *table, gmprt_key_node *node) {
  gmprt_key_node **place = gmprt_key_table_bucket(table, node->hash);
  while (*place != node)
    place = &(*place)->next;
  *place = node->next;
  while (table->buckets.count > MOST_BUCKETS * table->count)
    merge_bucket(table);
  table->count--;
}
