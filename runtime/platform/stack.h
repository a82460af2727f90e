/* stack.h: guarded C stacks, the switch between them, and the pools that keep them for reuse.
 *
 * Invariants:
 *   - One thread at a time runs on a stack. A suspended stack may be resumed by any thread.
 *   - Below each stack lies a guard, so an overflow faults instead of corrupting a neighbour.
 *   - A pool frees every stack that it ever made, in use or not, when it is destroyed.
 */
#ifndef GMPRT_STACK_H
#define GMPRT_STACK_H

#include "platform/memory.h"

typedef struct gmprt_stack {
  void *saved;              /* Where it resumes, while suspended. NULL if it must start afresh. */
  struct gmprt_stack *next; /* The cache or pool that holds it. */
  char *room;               /* GMPRT_STACK_ROOM bytes at the top, for its user. Zero at first. */
  char *base;               /* Lowest usable address. NULL for a thread's own stack. */
  size_t size;              /* Usable bytes. */
  struct gmprt_stack *made; /* Constant: the stack that its pool made before it. */
  void *fiber;              /* The sanitizer's record of it. */
} gmprt_stack;

#define GMPRT_STACK_ROOM 192

/* What a stack runs. It never returns: when its work is done it gives the stack back and switches
 * away, and the next user of the stack finds it there. */
typedef void (*gmprt_stack_entry)(void *message);

/* Suspends the caller in `from` and resumes `to`, handing it `message`. Returns the message of
 * whoever resumes `from`. For a thread's own stack, `from` is a zeroed gmprt_stack. */
void *gmprt_stack_switch(gmprt_stack *from, gmprt_stack *to, void *message);

typedef struct gmprt_stack_pool {
  size_t size;             /* Constant. */
  size_t cache_limit;      /* Constant. The most that one cache keeps. */
  gmprt_stack_entry entry; /* Constant. */
  atomic_size_t in_use;    /* Written under the lock; includes those in caches. */
  gmprt_lock lock;         /* A leaf; guards the rest. */
  gmprt_stack *warm;       /* Free, with their top pages still resident. */
  gmprt_stack *cold;       /* Free, with no page resident. */
  gmprt_stack *made;
  size_t warm_count, made_count;
} gmprt_stack_pool;

/* A few free stacks that one thread uses without a lock. */
typedef struct gmprt_stack_cache {
  gmprt_stack_pool *pool;
  gmprt_stack *free;
  size_t count;
} gmprt_stack_cache;

void gmprt_stack_pool_init(gmprt_stack_pool *pool, size_t size, size_t cache_limit,
                           gmprt_stack_entry entry);

/* Unmaps every stack except one that the caller is running on. */
void gmprt_stack_pool_destroy(gmprt_stack_pool *pool);

/* Returns false when memory or address space has run out. */
bool gmprt_stack_cache_refill(gmprt_stack_cache *cache);

/* Makes sure that the next gmprt_stack_cache_take succeeds. */
static inline bool gmprt_stack_cache_reserve(gmprt_stack_cache *cache) {
  return gmprt_likely(cache->free != NULL) || gmprt_stack_cache_refill(cache);
}

static inline gmprt_stack *gmprt_stack_cache_take(gmprt_stack_cache *cache) {
  gmprt_stack *stack = cache->free;
  cache->free = stack->next;
  cache->count--;
  return stack;
}

/* The caller may still be running on `stack`, if it leaves before it uses the cache again. */
void gmprt_stack_cache_give(gmprt_stack_cache *cache, gmprt_stack *stack);

/* Returns all of the cache's stacks to the pool. */
void gmprt_stack_cache_flush(gmprt_stack_cache *cache);

#endif
