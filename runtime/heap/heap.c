/* heap.c: choosing among the goroutines of one heap, and switching between them. See heap.h.
 *
 * Woken goroutines run oldest first, and before those that have not started: finishing work frees
 * memory, and starting it takes more. Of those not started, the children of the goroutine that ran
 * last come first, in the order in which it started them, so a tree is walked depth first.
 *
 * Fairness:
 *   - Every 8th pick prefers a goroutine that has not started. Each time that 1,024 have been put
 *     in front of others, the hindmost joins the woken.
 *   - The inbox is read at every pick, the timers at every 64th, and all of it when a slice ends.
 */
#include "sched/scheduler.h"

enum {
  FRESH_INTERVAL = 8,
  OVERTAKING_LIMIT = 1024,
  POLL_INTERVAL = 1024,
  SHUFFLE_WINDOW = 64,
  STACKS_FOR_ANYONE = 8, /* In one heap. */
  STACKS_FOR_SHORT_WAITER = 128,
  STACKS_IN_ALL = 1024
};

gmprt_job gmprt_heap_idle;

void gmprt_heap_init(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops) {
  heap->rt = rt;
  heap->ops = ops;
  heap->random = (uint64_t)gmprt_clock() ^ (uintptr_t)heap;
  heap->youngest = &heap->fresh;
  gmprt_list_init(&heap->fresh);
  gmprt_trace_follow(heap, gmprt_load_relaxed(&rt->tracing));
  gmprt_g_init(&heap->heap_g, heap);
}

/* The inbox */

/* Release: the heap sees what the waker wrote. Acquire: see gmprt_heap_try_idle. */
bool gmprt_heap_deliver(gmprt_heap *heap, gmprt_job *job) {
  gmprt_race_point();
  gmprt_job *first = gmprt_load_relaxed(&heap->inbox);
  do
    job->next = first == &gmprt_heap_idle ? NULL : first;
  while (!atomic_compare_exchange_weak_explicit(&heap->inbox, &first, job, memory_order_acq_rel,
                                                memory_order_relaxed));
  return first == &gmprt_heap_idle;
}

void gmprt_heap_post(gmprt_heap *heap, gmprt_job *job) {
  if (!gmprt_heap_deliver(heap, job))
    return;
  gmprt_race_point();
  if (heap->main)
    gmprt_poller_interrupt(heap->rt->host.poller);
  else
    gmprt_sched_ready(heap->rt, &heap->heap_g);
}

void gmprt_heap_nudge(gmprt_heap *heap) {
  if (!atomic_exchange(&heap->nudged, true))
    gmprt_heap_post(heap, &heap->nudge);
}

bool gmprt_heap_is_idle(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->inbox) == &gmprt_heap_idle;
}

static void read_inbox(gmprt_heap *heap) {
  gmprt_batch arrived = {0};
  bool nudged = false;
  /* Acquire: pairs with gmprt_heap_deliver. */
  gmprt_job *job = atomic_exchange_explicit(&heap->inbox, NULL, memory_order_acquire);
  for (gmprt_job *older; job && job != &gmprt_heap_idle; job = older) {
    older = job->next;
    if (job == &heap->nudge) {
      nudged = true;
      continue;
    }
    arrived.tail = arrived.head ? arrived.tail : job;
    job->next = arrived.head;
    arrived.head = job;
  }
  gmprt_batch_join(&heap->ready, &arrived);
  if (nudged) {
    atomic_exchange(&heap->nudged, false); /* Sees what a nudger that found it set had written. */
    heap->ops->attend(heap);
  }
}

void gmprt_heap_collect(gmprt_heap *heap) {
  if (gmprt_load_relaxed(&heap->inbox))
    read_inbox(heap);
  if (gmprt_timers_count(&heap->timers) == 0)
    return;
  gmprt_time now = gmprt_clock();
  for (gmprt_g *g; (g = gmprt_timers_take_due(&heap->timers, heap->rt, now));)
    if (gmprt_wait_claim(g, GMPRT_TIMEOUT))
      gmprt_batch_add(&heap->ready, g);
}

/* Picking */

void gmprt_heap_start(gmprt_heap *heap, gmprt_g *g) {
  gmprt_g_init(g, heap);
  heap->overtakings += heap->youngest->next != &heap->fresh;
  gmprt_list_insert_after(heap->youngest, &g->waiter.link); /* It waits on nothing yet. */
  heap->youngest = &g->waiter.link;
  gmprt_counter_add(&heap->goroutines, 1);
  if (gmprt_unlikely(heap->must_announce))
    gmprt_host_announce(heap);
}

void gmprt_heap_start_next(gmprt_heap *heap, gmprt_g *g) {
  gmprt_batch first = {0};
  gmprt_g_init(g, heap);
  gmprt_batch_add(&first, g);
  gmprt_batch_join(&first, &heap->ready);
  heap->ready = first;
  heap->promised_switch = heap->switches + 1;
}

static gmprt_g *take_fresh(gmprt_link *link) {
  gmprt_list_remove(link);
  return gmprt_container_of(link, gmprt_g, waiter.link);
}

static GMPRT_NOINLINE void promote_oldest(gmprt_heap *heap) {
  heap->overtakings = 0;
  if (heap->fresh.prev != heap->fresh.next)
    gmprt_batch_add(&heap->ready, take_fresh(heap->fresh.prev));
}

static inline gmprt_g *take_runnable(gmprt_heap *heap) {
  heap->youngest = &heap->fresh;
  if (gmprt_list_is_empty(&heap->fresh) ||
      (heap->ready.head &&
       (heap->switches % FRESH_INTERVAL != 0 || heap->switches == heap->promised_switch)))
    return gmprt_batch_take(&heap->ready);
  if (gmprt_unlikely(heap->overtakings >= OVERTAKING_LIMIT))
    promote_oldest(heap);
  return take_fresh(heap->fresh.next);
}

/* Sees to the outside world when the heap has had a slice. Returns false if it must leave its M. */
static bool renew_turn(gmprt_heap *heap) {
  gmprt_store_relaxed(&heap->turn_ticks, 0);
  if (!heap->main)
    return !gmprt_sched_must_yield(heap->m);
  gmprt_host_poll(heap);
  return true;
}

static bool turn_is_over(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->turn_ticks) >= 2;
}

static void ready_fresh(gmprt_heap *heap) {
  while (!gmprt_list_is_empty(&heap->fresh))
    gmprt_batch_add(&heap->ready, take_fresh(heap->fresh.next));
  heap->youngest = &heap->fresh;
}

static void ready_batch(gmprt_heap *heap, gmprt_batch *batch) {
  gmprt_batch_join(&heap->ready, batch);
  batch->head = NULL;
}

void gmprt_heap_ready_all(gmprt_heap *heap) {
  ready_fresh(heap);
  ready_batch(heap, &heap->next_step);
}

/* A goroutine that has yielded is marked so, and still comes after all that were ahead of it. */
static bool has_yielded(const gmprt_job *job) {
  return gmprt_load_relaxed(&((const gmprt_g *)job)->outcome) == GMPRT_YIELDED;
}

static gmprt_g *take_at_random(gmprt_heap *heap) {
  ready_fresh(heap);
  gmprt_job *before = NULL;
  uint32_t seen = 1;
  for (gmprt_job *job = heap->ready.head;
       job && job->next && !has_yielded(job->next) && seen < SHUFFLE_WINDOW; job = job->next)
    before = gmprt_random(&heap->random, ++seen) == 0 ? job : before;
  if (!before)
    return gmprt_batch_take(&heap->ready);
  gmprt_job *chosen = before->next;
  before->next = chosen->next;
  heap->ready.tail = heap->ready.tail == chosen ? before : heap->ready.tail;
  return (gmprt_g *)chosen;
}

void gmprt_heap_seed(gmprt_heap *heap, uint64_t seed) {
  heap->random = seed * 0xbf58476d1ce4e5b9U;
  heap->switches += POLL_INTERVAL - heap->switches % POLL_INTERVAL;
  heap->overtakings = 0;
  heap->shuffled = seed != 0;
  heap->slow_path = true;
}

void gmprt_heap_unseed(gmprt_heap *heap) {
  heap->random = (uint64_t)gmprt_clock();
  heap->shuffled = false;
}

static gmprt_g *take_any(gmprt_heap *heap) {
  gmprt_heap_collect(heap);
  return heap->shuffled ? take_at_random(heap) : take_runnable(heap);
}

/* Even a budget of nothing runs one goroutine, so that the host always makes progress. */
static gmprt_g *pick_in_step(gmprt_heap *heap) {
  bool is_over = heap->switches != heap->step_switches && gmprt_heap_budget_is_spent(heap);
  gmprt_g *g = is_over ? NULL : take_any(heap);
  if (g)
    return g;
  heap->youngest = &heap->fresh;
  gmprt_store_relaxed(&heap->step_until, 0);
  return heap->main;
}

static gmprt_g *find_runnable(gmprt_heap *heap) {
  bool in_step = gmprt_load_relaxed(&heap->step_until) != 0;
  heap->current = NULL;
  if (!heap->stepping_aside)
    ready_batch(heap, &heap->covered);
  if (!in_step)
    ready_batch(heap, &heap->next_step);
  heap->slow_path = in_step || heap->stepping_aside || heap->shuffled;
  heap->stepping_aside = false;
  if (turn_is_over(heap) && !renew_turn(heap))
    return NULL;
  if (heap->main && heap->switches % POLL_INTERVAL == 0)
    gmprt_host_poll(heap);
  if (in_step)
    return pick_in_step(heap);
  gmprt_g *g;
  while (!(g = take_any(heap)) && heap->main)
    gmprt_host_idle(heap);
  return g;
}

static bool is_traced(const gmprt_heap *heap) { return heap->routine_mask == 0; }

/* Catches up with a trace that has begun or ended, before `g` runs. */
static inline void follow_trace(gmprt_heap *heap, gmprt_g *g) {
  if (gmprt_likely(!gmprt_load_relaxed(&heap->rt->tracing) && !is_traced(heap)) || !g)
    return;
  gmprt_trace_follow(heap, gmprt_load_relaxed(&heap->rt->tracing));
  gmprt_trace_begin(heap->rt, heap, g);
}

static GMPRT_NOINLINE gmprt_g *pick_slowly(gmprt_heap *heap) {
  if (gmprt_unlikely(is_traced(heap)))
    gmprt_trace_leave(heap);
  if (heap->ops->pause)
    heap->ops->pause(heap);
  gmprt_g *g = find_runnable(heap);
  follow_trace(heap, g);
  return g;
}

/* Makes the next goroutine current. Returns NULL if the heap must leave its M; the main heap waits
 * for work instead. */
static inline gmprt_g *pick(gmprt_heap *heap) {
  bool routine = (++heap->switches & heap->routine_mask) != 0 &&
                 !gmprt_load_relaxed(&heap->inbox) && !turn_is_over(heap) && !heap->slow_path;
  gmprt_g *g = gmprt_likely(routine) ? take_runnable(heap) : NULL;
  if (!g)
    g = pick_slowly(heap);
  gmprt_check(!g || (g->heap == heap && gmprt_is_claimed(g)));
  gmprt_store_relaxed(&heap->run_ticks, 0);
  return heap->current = g;
}

/* Switching */

/* Goes to the stack of `g`, to a Lua stack if it has none, or to the M's own if `g` is NULL. */
static inline gmprt_heap *switch_to(gmprt_heap *heap, gmprt_stack *from, gmprt_g *g) {
  gmprt_stack *to;
  if (!g) {
    to = &heap->m->home;
  } else if (g->stack) {
    to = g->stack;
    g->stack = NULL;
    heap->stacks_held--;
  } else {
    to = gmprt_stack_cache_take(heap->cache);
  }
  heap->stack = to;
  return to == from ? heap : gmprt_stack_switch(from, to, heap);
}

GMPRT_HOT void gmprt_heap_lua_stack_entry(void *message) {
  for (gmprt_heap *heap = message;;) {
    gmprt_g *g = heap->current;
    do
      heap->ops->resume(heap, g);
    while ((g = pick(heap)) && !g->stack);
    gmprt_stack_cache_give(heap->cache, heap->stack);
    heap = switch_to(heap, heap->stack, g);
  }
}

void gmprt_heap_dispatch(gmprt_heap *heap, gmprt_stack *home) {
  if (heap->current) /* Preempted in the middle of a goroutine. */
    gmprt_stack_switch(home, heap->stack, heap);
  else
    switch_to(heap, home, pick(heap));
}

static inline void park(gmprt_heap *heap, gmprt_g *g) {
  g->stack = heap->stack;
  heap->stacks_held++;
  switch_to(heap, g->stack, pick(heap));
}

void gmprt_heap_park(gmprt_heap *heap, gmprt_g *g) {
  if (g != heap->main) {
    park(heap, g);
    return;
  }
  gmprt_thread_context *thread =
      gmprt_host_enter(heap); /* The main goroutine never changes thread here. */
  gmprt_heap *outer = thread->heap;
  thread->heap = heap;
  heap->must_announce = false;
  park(heap, g);
  thread->heap = outer;
  if (heap->rt->host.has_descriptor)
    gmprt_host_announce(heap);
}

bool gmprt_heap_has_stack_to_spare(gmprt_heap *heap, bool short_waiter) {
  return heap->stacks_held <
             gmprt_vary(short_waiter ? STACKS_FOR_SHORT_WAITER : STACKS_FOR_ANYONE, 0) &&
         gmprt_load_relaxed(&heap->rt->lua_stacks.in_use) < STACKS_IN_ALL;
}

static void requeue_in(gmprt_heap *heap, gmprt_batch *queue) {
  gmprt_heap_collect(heap);
  ready_fresh(heap);
  if (!heap->ready.head) /* With no sibling to make way for, it makes way for the outside world. */
    gmprt_store_relaxed(&heap->turn_ticks, 2);
  gmprt_store_relaxed(&heap->current->outcome, GMPRT_YIELDED);
  gmprt_batch_add(queue, heap->current);
}

GMPRT_NOINLINE void gmprt_heap_requeue(gmprt_heap *heap) {
  if (gmprt_unlikely(heap->next_step.head) && !gmprt_load_relaxed(&heap->step_until))
    ready_batch(heap, &heap->next_step);
  requeue_in(heap, gmprt_load_relaxed(&heap->step_until) ? &heap->next_step : &heap->ready);
}

void gmprt_heap_count_preemption(gmprt_heap *heap) {
  atomic_fetch_add(&heap->rt->preemptions, 1);
  gmprt_trace_preempt(heap);
}

void gmprt_heap_preempt(gmprt_heap *heap) {
  gmprt_heap_count_preemption(heap);
  requeue_in(heap, gmprt_heap_budget_is_spent(heap) ? &heap->next_step : &heap->ready);
}

void gmprt_heap_step_aside(gmprt_heap *heap) {
  heap->stepping_aside = heap->slow_path = true;
  gmprt_batch_add(&heap->covered, heap->current);
  gmprt_heap_park(heap, heap->current);
}

/* Slices */

/* The first tick counts as one, however late it is: the goroutine may have only just been picked.
 */
void gmprt_heap_tick(void *owner, unsigned periods) {
  gmprt_heap *heap = owner;
  gmprt_counter_add(&heap->turn_ticks, 1);
  gmprt_counter_add(&heap->run_ticks, gmprt_load_relaxed(&heap->run_ticks) == 0 ? 1 : periods);
  gmprt_counter_add(&heap->cpu, periods * (gmprt_load_relaxed(&heap->rt->slice) / 2));
  bool sampling = gmprt_load_relaxed(&heap->rt->sampling);
  gmprt_counter_add(&heap->samples, sampling ? periods : 0);
  if (turn_is_over(heap) || sampling || gmprt_heap_budget_is_spent(heap))
    heap->ops->interrupt(heap);
}

void gmprt_set_sampling(gmprt_runtime *rt, bool on) { gmprt_store_relaxed(&rt->sampling, on); }

gmprt_time gmprt_slice(gmprt_runtime *rt) { return gmprt_load_relaxed(&rt->slice); }

gmprt_time gmprt_heap_run_time(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->run_ticks) * (gmprt_load_relaxed(&heap->rt->slice) / 2);
}

bool gmprt_heap_checkpoint(gmprt_heap *heap, bool may_move) {
  if (!is_traced(heap))
    follow_trace(heap, heap->current);
  if (turn_is_over(heap) && !renew_turn(heap))
    gmprt_worker_preempt(heap, may_move);
  gmprt_heap_collect(heap);
  if (!gmprt_load_relaxed(&heap->step_until))
    ready_batch(heap, &heap->next_step);
  return gmprt_heap_has_runnable(heap) || gmprt_heap_budget_is_spent(heap);
}
