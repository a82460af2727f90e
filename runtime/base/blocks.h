/* blocks.h: recycling the small blocks that one heap allocates and another frees.
 *
 * malloc is at its worst there: each block goes back under the lock of the arena that it came from,
 * which the first thread wants for the next. So a heap keeps what it frees in a cache of its own.
 * Those that free more than they allocate pass it on in batches, through a depot.
 *
 * Invariants:
 *   - Every block is malloc's, so free() may always take one.
 *   - A cache holds at most two batches of each size, and a depot at most 2 MiB.
 *   - Nobody waits for the depot's lock, so the child of a fork may find it held for good.
 */
#ifndef GMPRT_BLOCKS_H
#define GMPRT_BLOCKS_H

#include "base/base.h"

enum { GMPRT_BLOCK_CLASSES = 16 };

/* Zero is empty. */
typedef struct gmprt_block_depot {
  atomic_bool is_locked; /* Guards the rest. */
  size_t bytes;
  struct gmprt_block *_Atomic batches[GMPRT_BLOCK_CLASSES]; /* Anyone may look for NULL. */
} gmprt_block_depot;

/* Belongs to one thread at a time. Zero it, and set `depot`. */
typedef struct gmprt_block_cache {
  gmprt_block_depot *depot;
  struct gmprt_block_list {
    struct gmprt_block *blocks, *spare_batch;
    unsigned count; /* Of `blocks`. */
  } lists[GMPRT_BLOCK_CLASSES];
} gmprt_block_cache;

/* As malloc. `cache` may be NULL. */
void *gmprt_block_new(gmprt_block_cache *cache, size_t size);

/* The same, filled with zeros. */
void *gmprt_block_new_zeroed(gmprt_block_cache *cache, size_t size);

/* Frees a block that was made with this `size`, into the cache that the thread is collecting in. */
void gmprt_block_free(void *block, size_t size);

/* Makes the thread collect in `cache`, or in none for NULL, and returns the one before. Restore
 * that before parking or raising. */
gmprt_block_cache *gmprt_blocks_collect_in(gmprt_block_cache *cache);

/* These free all that is held. Nobody else is using it. */
void gmprt_block_cache_empty(gmprt_block_cache *cache);
void gmprt_block_depot_empty(gmprt_block_depot *depot);

#endif
