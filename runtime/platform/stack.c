/* stack.c: switching between stacks, making them, and keeping them for reuse.
 *
 * A stack is address space; only the pages that it has touched cost memory. Stacks move between a
 * pool and the threads' caches in batches, so that the pool's lock is rarely taken.
 */
#include "platform/stack.h"

#include "platform/machine.h"

enum {
  SHALLOW = 64 * 1024, /* A stack that has grown past this gives its pages back when it is free. */
  BATCH = 32,
  WARM_LIMIT = 2048,
  COLOURS = 16, /* Different offsets for the tops of stacks. */
  /* Added to each, so that their tops lie an odd number of small pages apart. At a multiple of 16
   * pages, they would all compete for a sixteenth of the TLB. */
  SKEW = 4096
};

/* Switching, of which the sanitizers and the C++ runtime must be told */

#ifdef GMPRT_ASAN
#include <sanitizer/asan_interface.h>

/* ASan reveals the bounds of a thread's own stack only to the code that has just left it. */
static _Thread_local gmprt_stack *departed;

static GMPRT_NOINLINE void depart(gmprt_stack *from, gmprt_stack *to) {
  departed = from;
  __sanitizer_start_switch_fiber(&from->fiber, to->base, to->size);
}

static GMPRT_NOINLINE void arrive(void *fiber) {
  const void *base;
  size_t size;
  __sanitizer_finish_switch_fiber(fiber, &base, &size);
  if (!departed->room) {
    departed->base = (char *)base;
    departed->size = size;
  }
}

static void create_fiber(gmprt_stack *stack) { (void)stack; }

static void destroy_fiber(gmprt_stack *stack) {
  ASAN_UNPOISON_MEMORY_REGION(stack->saved, (size_t)(stack->room - (char *)stack->saved));
}

#elif defined(GMPRT_TSAN)
#include <sanitizer/tsan_interface.h>

/* A macro, because TSan keeps a call stack for each fiber, and no function may return between the
 * two switches. */
#define depart(from, to)                                                                           \
  ((from)->fiber = __tsan_get_current_fiber(), __tsan_switch_to_fiber((to)->fiber, 0))

static void arrive(void *fiber) { (void)fiber; }
static void create_fiber(gmprt_stack *stack) { stack->fiber = __tsan_create_fiber(0); }
static void destroy_fiber(gmprt_stack *stack) { __tsan_destroy_fiber(stack->fiber); }

#else
#define depart(from, to) ((void)0)
#define arrive(fiber) ((void)0)
#define create_fiber(stack) ((void)0)
#define destroy_fiber(stack) ((void)0)
#endif

static void start(void *message, void *entry) {
  arrive(NULL);
  (*(gmprt_stack_entry *)entry)(message);
  gmprt_fatal("a stack's entry function returned");
}

/* Arranges for the next switch to `stack` to call entry(message). */
static void prepare(gmprt_stack *stack, gmprt_stack_entry entry) {
  char *top = stack->room - 16;
  *(gmprt_stack_entry *)(void *)top = entry;
  stack->saved = gmprt_machine_prepare(stack->base, top, start, top);
  create_fiber(stack);
}

/* Drops whatever is suspended on `stack`. */
static void forget(gmprt_stack *stack) {
  if (stack->saved)
    destroy_fiber(stack);
  stack->saved = NULL;
}

static inline void *switch_stack(gmprt_stack *from, gmprt_stack *to, void *message) {
  gmprt_check(gmprt_holds_no_lock());
  depart(from, to);
  message = gmprt_machine_switch(&from->saved, &to->saved, message);
  arrive(from->fiber);
  return message;
}

/* The exceptions that a thread is handling, as the Itanium C++ ABI lays them out. The function is
 * NULL in a program that has no C++ in it. A DLL cannot look for it in that way. */
typedef struct exceptions {
  void *caught;
  unsigned uncaught_count;
} exceptions;

#define QUOTE(text) #text
#define SYMBOL(prefix, name) QUOTE(prefix) name
exceptions *thread_exceptions(void) __asm__(SYMBOL(__USER_LABEL_PREFIX__, "__cxa_get_globals"))
    __attribute__((weak, visibility("default")));

/* A goroutine that parks in a handler takes them along, or a `throw;` would get its sibling's. */
static GMPRT_NOINLINE void *switch_with_exceptions(gmprt_stack *from, gmprt_stack *to,
                                                   void *message) {
  exceptions *of_thread = thread_exceptions(), own = *of_thread;
  *of_thread = (exceptions){0};
  message = switch_stack(from, to, message);
  if (own.caught || own.uncaught_count)
    *thread_exceptions() = own;
  return message;
}

void *gmprt_stack_switch(gmprt_stack *from, gmprt_stack *to, void *message) {
  if (gmprt_unlikely(!GMPRT_IS_WINDOWS && thread_exceptions != NULL))
    return switch_with_exceptions(from, to, message);
  return switch_stack(from, to, message);
}

/* Pools */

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
  if (!stack || !(stack->base = gmprt_map_stack(pool->size + SKEW))) {
    free(stack);
    return NULL;
  }
  stack->size = pool->size + SKEW;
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
  prepare(cold, pool->entry);
  gmprt_stack_cache_give(cache, cold);
  return true;
}

#ifdef _WIN32
/* A hint: it is stale for a stack that is running. */
static bool has_been_deep(const gmprt_stack *stack) {
  return gmprt_machine_lowest_page(stack->saved) < stack->room - SHALLOW;
}
#else
/* A hint. Untouched pages read as zero, so a few words tell whether frames ever reached them. */
__attribute__((no_sanitize("address"))) static bool has_been_deep(const gmprt_stack *stack) {
  if (stack->size <= SHALLOW + SKEW)
    return false;
  const uintptr_t *words = (const uintptr_t *)(const void *)(stack->room - SHALLOW);
  uintptr_t marks = 0;
  for (int i = 0; i < 16; i++)
    marks |= words[i];
  return marks != 0;
}
#endif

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
    forget(stack);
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
      forget(stack);
      gmprt_unmap_stack(stack->base, stack->size);
    }
    free(stack);
  }
}
