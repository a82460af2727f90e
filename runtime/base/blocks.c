/* blocks.c: caches and depots of small blocks. blocks.h has the invariants. */
#include "base/blocks.h"

enum { GRAIN = 32, BATCH = 16, MOST_IN_DEPOT = 2 << 20 };

/* Classes hold 24, 56, 88... bytes: glibc adds 8 and rounds up to 16, so these waste nothing. */
enum { SMALLEST = GRAIN - 8 };

#ifdef GMPRT_ASAN /* It sees the misuse of a block only once free() has taken that block. */
enum { LARGEST = 0 };
#else
enum { LARGEST = SMALLEST + GRAIN * (GMPRT_BLOCK_CLASSES - 1) };
#endif

typedef struct gmprt_block {
  struct gmprt_block *next;
  struct gmprt_block *next_batch; /* In the first block of a batch that is in a depot. */
} gmprt_block;

static _Thread_local gmprt_block_cache *collecting;

static size_t class_of(size_t size) { return (size + GRAIN - 1 - SMALLEST) / GRAIN; }
static size_t size_of(size_t class) { return SMALLEST + class * GRAIN; }

static void free_all(gmprt_block *block) {
  for (gmprt_block *next; block; block = next) {
    next = block->next;
    free(block);
  }
}

/* Acquire and release: each holder sees what the one before it wrote, in the blocks too. */
static bool try_lock(gmprt_block_depot *depot) {
  return !atomic_exchange_explicit(&depot->is_locked, true, memory_order_acquire);
}

static void unlock(gmprt_block_depot *depot) {
  atomic_store_explicit(&depot->is_locked, false, memory_order_release);
}

static GMPRT_NOINLINE void deposit(gmprt_block_depot *depot, size_t class, gmprt_block *batch) {
  if (try_lock(depot)) {
    if (depot->bytes + BATCH * size_of(class) <= MOST_IN_DEPOT) {
      depot->bytes += BATCH * size_of(class);
      batch->next_batch = gmprt_load_relaxed(&depot->batches[class]);
      gmprt_store_relaxed(&depot->batches[class], batch);
      batch = NULL;
    }
    unlock(depot);
  }
  free_all(batch);
}

/* It looks before it locks, so that heaps which find the depot empty write nothing shared. */
static GMPRT_NOINLINE gmprt_block *withdraw(gmprt_block_depot *depot, size_t class) {
  if (!gmprt_load_relaxed(&depot->batches[class]) || !try_lock(depot))
    return NULL;
  gmprt_block *batch = gmprt_load_relaxed(&depot->batches[class]);
  if (batch) {
    gmprt_store_relaxed(&depot->batches[class], batch->next_batch);
    depot->bytes -= BATCH * size_of(class);
  }
  unlock(depot);
  return batch;
}

static GMPRT_NOINLINE void refill(gmprt_block_cache *cache, size_t class) {
  struct gmprt_block_list *list = &cache->lists[class];
  list->blocks = list->spare_batch ? list->spare_batch : withdraw(cache->depot, class);
  list->spare_batch = NULL;
  list->count = list->blocks ? BATCH : 0;
}

void *gmprt_block_new(gmprt_block_cache *cache, size_t size) {
  if (size > LARGEST)
    return malloc(size);
  size_t class = class_of(size);
  if (cache && !cache->lists[class].blocks)
    refill(cache, class);
  gmprt_block *block = cache ? cache->lists[class].blocks : NULL;
  if (!block)
    return malloc(size_of(class));
  cache->lists[class].blocks = block->next;
  cache->lists[class].count--;
  if (block->next) /* Another CPU may have used it last. */
    gmprt_prefetch(block->next, size);
  return block;
}

/* Not inline: GCC would clear a known size with `rep stos`, which is slower than memset here. */
GMPRT_NOINLINE void *gmprt_block_new_zeroed(gmprt_block_cache *cache, size_t size) {
  void *block = gmprt_block_new(cache, size);
  return block ? memset(block, 0, size) : NULL;
}

void gmprt_block_free(void *block, size_t size) {
  gmprt_block_cache *cache = size <= LARGEST ? collecting : NULL;
  if (!cache) {
    free(block);
    return;
  }
  struct gmprt_block_list *list = &cache->lists[class_of(size)];
  if (list->count == BATCH) {
    if (list->spare_batch)
      deposit(cache->depot, class_of(size), list->spare_batch);
    *list = (struct gmprt_block_list){.spare_batch = list->blocks};
  }
  ((gmprt_block *)block)->next = list->blocks;
  list->blocks = block;
  list->count++;
}

gmprt_block_cache *gmprt_blocks_collect_in(gmprt_block_cache *cache) {
  gmprt_block_cache *before = collecting;
  collecting = cache;
  return before;
}

void gmprt_block_cache_empty(gmprt_block_cache *cache) {
  for (size_t class = 0; class < GMPRT_BLOCK_CLASSES; class ++) {
    free_all(cache->lists[class].blocks);
    free_all(cache->lists[class].spare_batch);
    cache->lists[class] = (struct gmprt_block_list){0};
  }
}

void gmprt_block_depot_empty(gmprt_block_depot *depot) {
  for (size_t class = 0; class < GMPRT_BLOCK_CLASSES; class ++)
    for (gmprt_block *batch; (batch = withdraw(depot, class));)
      free_all(batch);
}
