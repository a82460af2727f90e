/* stack.c: making stacks, and keeping them for reuse.
 *
 * A stack is address space; only the pages that it has touched cost memory. Stacks move between a
 * pool and the threads' caches in batches, so that the pool's lock is rarely taken.
 */
#include "platform/stack.h"

#include "platform/memory.h"

enum {
  SHALLOW = 64 * 1024, /* A stack that has grown past this gives its pages back when it is free. */
  BATCH = 32,
  WARM_LIMIT = 2048,
  COLOURS = 16 /* Different offsets for the tops of stacks. */
};

void gmprt_stack_pool_init(gmprt_stack_pool *pool, size_t size, size_t cache_limit,
                           gmprt_stack_entry entry) {
  gmprt_assert(cache_limit > BATCH);
  *pool = (gmprt_stack_pool){.size = (size + GMPRT_GUARD_SIZE - 1) / GMPRT_GUARD_SIZE *
                                     GMPRT_GUARD_SIZE,
                             .cache_limit = cache_limit,
                             .entry = entry};
}

static gmprt_stack *make(gmprt_stack_pool *pool) {
  gmprt_stack *stack = calloc(1, sizeof *stack);
  if (!stack || !(stack->base = gmprt_map_stack(pool->size))) {
    free(stack);
    return NULL;
  }
  stack->size = pool->size;
  gmprt_lock_acquire(&pool->lock);
  /* Tops that all lay at a page's end would compete for the same few cache sets. */
  size_t colour = pool->made_count++ % COLOURS * 2 * GMPRT_CACHE_LINE;
  stack->room = stack->base + stack->size - GMPRT_STACK_ROOM - colour;
  stack->made = pool->made;
  pool->made = stack;
  gmprt_counter_add(&pool->in_use, 1);
  gmprt_lock_release(&pool->lock);
  return stack;
}

static void push(gmprt_stack **list, gmprt_stack *stack) {
  stack->next = *list;
  *list = stack;
}

static gmprt_stack *pop(gmprt_stack **list) {
  gmprt_stack *stack = *list;
  *list = stack->next;
  return stack;
}

GMPRT_NOINLINE bool gmprt_stack_cache_refill(gmprt_stack_cache *cache) {
  gmprt_stack_pool *pool = cache->pool;
  gmprt_lock_acquire(&pool->lock);
  for (; pool->warm && cache->count < BATCH; cache->count++, pool->warm_count--)
    push(&cache->free, pop(&pool->warm));
  gmprt_stack *cold = !cache->free && pool->cold ? pop(&pool->cold) : NULL;
  gmprt_counter_add(&pool->in_use, cache->count + (cold != NULL));
  gmprt_lock_release(&pool->lock);
  if (cache->free)
    return true;
  if (!cold && !(cold = make(pool)))
    return false;
  gmprt_stack_prepare(cold, pool->entry);
  gmprt_stack_cache_give(cache, cold);
  return true;
}

/* A hint. Untouched pages read as zero, so a few words tell whether frames ever reached them. */
__attribute__((no_sanitize("address"))) static bool has_been_deep(const gmprt_stack *stack) {
  if (stack->size <= SHALLOW)
    return false;
  const uintptr_t *words = (const uintptr_t *)(const void *)(stack->room - SHALLOW);
  uintptr_t marks = 0;
  for (int i = 0; i < 16; i++)
    marks |= words[i];
  return marks != 0;
}

/* Gives `count` stacks to the pool, and to the kernel the pages of those not worth keeping. */
static GMPRT_NOINLINE void give_back(gmprt_stack_cache *cache, size_t count) {
  gmprt_stack_pool *pool = cache->pool;
  gmprt_stack *surplus = NULL;
  gmprt_lock_acquire(&pool->lock);
  for (; count > 0; count--) {
    gmprt_stack *stack = gmprt_stack_cache_take(cache);
    bool keep = pool->warm_count < WARM_LIMIT && !has_been_deep(stack);
    push(keep ? &pool->warm : &surplus, stack);
    pool->warm_count += keep;
    gmprt_counter_add(&pool->in_use, -1);
  }
  gmprt_lock_release(&pool->lock);
  while (surplus) {
    gmprt_stack *stack = pop(&surplus);
    gmprt_stack_forget(stack);
    gmprt_discard_stack(stack->base, stack->size);
    gmprt_lock_acquire(&pool->lock);
    push(&pool->cold, stack);
    gmprt_lock_release(&pool->lock);
  }
}

void gmprt_stack_cache_give(gmprt_stack_cache *cache, gmprt_stack *stack) {
  if (gmprt_unlikely(cache->count == cache->pool->cache_limit))
    give_back(cache, BATCH);
  push(&cache->free, stack);
  cache->count++;
}

void gmprt_stack_cache_flush(gmprt_stack_cache *cache) { give_back(cache, cache->count); }

void gmprt_stack_pool_destroy(gmprt_stack_pool *pool) {
  uintptr_t here = (uintptr_t)__builtin_frame_address(0);
  while (pool->made) {
    gmprt_stack *stack = pool->made;
    pool->made = stack->made;
    if (here - (uintptr_t)stack->base >= stack->size) {
      gmprt_stack_forget(stack);
      gmprt_unmap_stack(stack->base, stack->size);
    }
    free(stack);
  }
}
