/* heap.c: a heap's loop, which picks a goroutine and switches to it. heap.h has the invariants.
 *
 * The loop has no stack of its own. Whichever goroutine parks picks the next, and switches straight
 * to it. Nearly every pick only takes the next from the queue. The rest take a slow path, which
 * also looks at the inbox, the timers and the world outside: every 64th pick, and any pick that
 * finds the inbox filled, the slice over, the queue empty, or a bit of `slow_path` set.
 *
 * Steps (step.c), shuffling (shuffle.c) and tracing each set such a bit while they are on, so they
 * cost nothing while they are off.
 */
#include "heap/internal.h"

enum {
  STACKS_FOR_ANYONE = 8, /* These two are for one heap. */
  STACKS_FOR_SHORT_WAITERS = 128,
  STACKS_IN_ALL = 1024
};

void gmprt_heap_choose_wake_path(gmprt_heap *heap) {
  bool is_slow = (heap->slow_path & GMPRT_SLOW_TRACE) || heap->worlds.count > 0;
  heap->job.untraced = is_slow ? (const void *)&heap->job.untraced : heap;
}

/* A trace turns the quick paths of picking and waking off. */
static void set_traced(gmprt_heap *heap, bool traced) {
  heap->slow_path = (heap->slow_path & ~GMPRT_SLOW_TRACE) | (traced ? GMPRT_SLOW_TRACE : 0);
  gmprt_heap_choose_wake_path(heap);
}

void gmprt_heap_init(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops) {
  heap->rt = heap->job.rt = rt;
  heap->ops = ops;
  heap->job.may_block = ops->may_block;
  heap->job.park = ops->park;
  heap->job.random = (uint64_t)gmprt_clock() ^ (uintptr_t)heap;
  gmprt_world_init_root(heap);
  heap->queue.youngest = &heap->queue.fresh;
  gmprt_list_init(&heap->queue.fresh);
  set_traced(heap, gmprt_is_tracing(rt));
  gmprt_g_init(&heap->job.heap_g, GMPRT_G_HEAP, heap);
}

void gmprt_heap_trace_run(gmprt_heap *heap, gmprt_g *g) {
  set_traced(heap, gmprt_is_tracing(heap->rt));
  heap->rt->hooks.trace->begin(heap->rt, g);
}

/* A goroutine that has stopped, and neither waits nor has yielded, has finished. */
static void trace_stop(gmprt_heap *heap, const gmprt_g *g) {
  bool goes_on =
      g && (g->reason || g == heap->main || gmprt_load_relaxed(&g->status) == GMPRT_G_YIELDED);
  heap->rt->hooks.trace->end(heap->rt, heap, goes_on ? gmprt_park_reason(g) : "finished");
}

static gmprt_g *find_runnable(gmprt_heap *heap) {
  heap->current = NULL;
  if (!heap->queue.is_setting_aside) { /* Otherwise no other has run yet, so they wait one more. */
    heap->slow_path &= ~GMPRT_SLOW_ONCE;
    gmprt_batch_join(&heap->job.ready, &heap->queue.set_aside);
  }
  heap->queue.is_setting_aside = false;
  if (gmprt_heap_is_stepping(heap))
    return gmprt_step_find(heap);
  if (heap->host)
    return gmprt_host_find(heap);
  if (gmprt_unlikely(heap->worlds.members > 0) &&
      heap->worlds.members == gmprt_load_relaxed(&heap->goroutines))
    gmprt_heap_abandon_worlds(heap); /* Nobody is left to step them. */
  return gmprt_spawned_find(heap);
}

static inline bool is_undisturbed(const gmprt_heap *heap) {
  return !gmprt_load_relaxed(&heap->job.inbox) && !gmprt_heap_has_had_slice(heap);
}

/* Most picks in a step need only mind the budget. */
static inline bool step_goes_on(gmprt_heap *heap) {
  unsigned unwatched = gmprt_load_relaxed(&heap->unwatched_picks);
  if (unwatched == 0)
    return !gmprt_step_look_at_budget(heap);
  gmprt_store_relaxed(&heap->unwatched_picks, unwatched - 1);
  return true;
}

static GMPRT_NOINLINE gmprt_g *pick_slowly(gmprt_heap *heap) {
  if (gmprt_unlikely(heap->slow_path & GMPRT_SLOW_TRACE))
    trace_stop(heap, heap->current);
  if (heap->ops->pause)
    heap->ops->pause(heap);
  gmprt_g *g = find_runnable(heap);
  if (g && (gmprt_is_tracing(heap->rt) || (heap->slow_path & GMPRT_SLOW_TRACE)))
    gmprt_heap_trace_run(heap, g);
  return g;
}

/* Makes the next goroutine current. Returns NULL if the heap must leave its M; the main heap waits
 * for work instead. */
static inline gmprt_g *pick(gmprt_heap *heap) {
  bool is_quick = ++heap->switches % GMPRT_SLOW_PATH_INTERVAL != 0 &&
                  (gmprt_likely(!heap->slow_path) ||
                   (heap->slow_path == GMPRT_SLOW_STEP && step_goes_on(heap))) &&
                  is_undisturbed(heap);
  gmprt_g *g = gmprt_likely(is_quick) ? gmprt_heap_take_in_order(heap) : NULL;
  if (!g)
    g = pick_slowly(heap);
  gmprt_check(!g || (g->heap == heap && !gmprt_is_waiting(g)));
  if (g && gmprt_load_relaxed(&g->status) < GMPRT_G_RUNNING) { /* gmprt_wait_end does the rest. */
    gmprt_g_set_status(g, GMPRT_G_RUNNING);
    heap->queue.last_promoted = g == heap->queue.last_promoted ? NULL : heap->queue.last_promoted;
  }
  gmprt_store_relaxed(&heap->job.run_ticks, 0);
  return heap->current = g;
}

/* Goes to the stack of `g`, to a Lua stack if it has none, or to the M's own if `g` is NULL. */
static inline gmprt_heap *switch_to(gmprt_heap *heap, gmprt_stack *from, gmprt_g *g) {
  gmprt_stack *to;
  if (!g) {
    to = &heap->job.m->g0;
  } else if (g->stack) {
    to = g->stack;
    g->stack = NULL;
    heap->stacks_held--;
  } else {
    to = gmprt_stack_cache_take(heap->job.stacks);
  }
  heap->stack = to;
  return to == from ? heap : gmprt_stack_switch(from, to, heap);
}

GMPRT_HOT gmprt_g *gmprt_heap_pick_stackless(gmprt_heap *heap) {
  gmprt_g *g = pick(heap);
  return g && !g->stack ? g : NULL;
}

/* A Lua stack runs one stackless goroutine after another, with no switch between them. When the
 * next has a stack of its own, this one is given back, and may be resumed for any heap. */
static GMPRT_HOT void run_lua_stack(void *message) {
  for (gmprt_heap *heap = message;;) {
    heap->ops->resume(heap, heap->current);
    gmprt_stack_cache_give(heap->job.stacks, heap->stack);
    heap = switch_to(heap, heap->stack, heap->current);
  }
}

void gmprt_heap_dispatch(gmprt_heap *heap, gmprt_stack *g0) {
  if (heap->current) /* It was preempted in the middle of a goroutine. */
    gmprt_stack_switch(g0, heap->stack, heap);
  else
    switch_to(heap, g0, pick(heap));
}

static inline void park(gmprt_heap *heap, gmprt_g *g) {
  g->stack = heap->stack;
  heap->stacks_held++;
  switch_to(heap, g->stack, pick(heap));
}

/* The host's thread counts as inside the main heap only while the main goroutine is parked, since
 * it may otherwise be using another runtime. It never changes meanwhile, so `thread` is valid. */
void gmprt_heap_park(gmprt_heap *heap, gmprt_g *g) {
  if (g != heap->main) {
    park(heap, g);
    return;
  }
  gmprt_thread_context *thread = gmprt_host_enter(heap);
  gmprt_heap *outer = thread->heap;
  thread->heap = heap;
  heap->job.must_announce = false;
  park(heap, g);
  thread->heap = outer;
  if (heap->host->has_pollfd)
    gmprt_host_announce(heap);
}

bool gmprt_heap_has_stack_to_spare(gmprt_heap *heap, bool short_waiter) {
  return heap->stacks_held <
             gmprt_vary(short_waiter ? STACKS_FOR_SHORT_WAITERS : STACKS_FOR_ANYONE, 0) &&
         gmprt_load_relaxed(&heap->rt->stacks.lua.in_use) < STACKS_IN_ALL;
}

static gmprt_g *running_g(gmprt_heap *heap) { return heap->current; }

static void yield(gmprt_heap *heap) {
  if (gmprt_heap_may_park(heap) == GMPRT_PENDING) {
    gmprt_heap_requeue(heap);
    heap->ops->park(heap);
  }
}

const gmprt_heap_job_ops gmprt_heap_hooks = {.run = gmprt_spawned_run,
                                             .close = gmprt_spawned_close,
                                             .tick = gmprt_heap_tick,
                                             .running_g = running_g,
                                             .yield = yield,
                                             .make_ready = gmprt_heap_make_ready,
                                             .announce = gmprt_host_announce,
                                             .stack_entry = run_lua_stack};
