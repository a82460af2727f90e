/* c_goroutine.c: goroutines that are C functions, each on its own stack.
 *
 * One that parks switches straight to the next in its P's queue, without visiting the M's own
 * stack.
 *
 * Invariants:
 *   - A goroutine may be woken and queued while its thread is still leaving its stack. The message
 *     of each switch is the goroutine that was left, and whoever arrives clears its `on_stack`.
 *   - An M waits for that only at home. Two that each waited on the other's stack would never end.
 */
#include <sched.h>

#include "sched/scheduler.h"

_Static_assert(sizeof(gmprt_c_goroutine) <= GMPRT_STACK_ROOM,
               "a goroutine must fit atop its stack");

/* Release and acquire: the next thread on the stack sees all that the last one left there. */
static void arrive(gmprt_c_goroutine *left) {
  gmprt_race_point();
  if (left)
    atomic_store_explicit(&left->on_stack, false, memory_order_release);
}

static bool is_on_stack(gmprt_c_goroutine *c_goroutine) {
  return atomic_load_explicit(&c_goroutine->on_stack, memory_order_acquire);
}

static gmprt_stack *enter(gmprt_m *m, gmprt_c_goroutine *c_goroutine) {
  gmprt_check(!gmprt_load_relaxed(&c_goroutine->on_stack) && gmprt_is_claimed(&c_goroutine->g));
  gmprt_store_relaxed(&c_goroutine->on_stack, true);
  c_goroutine->m = m;
  m->c_goroutine = c_goroutine;
  if (gmprt_unlikely(gmprt_load_relaxed(&m->rt->tracing)))
    gmprt_trace_begin(m->rt, NULL, &c_goroutine->g);
  return c_goroutine->g.stack;
}

void gmprt_c_goroutine_run(gmprt_m *m, gmprt_g *g) {
  for (unsigned rounds = 0; is_on_stack((gmprt_c_goroutine *)g);)
    gmprt_back_off(&rounds);
  gmprt_p_lend(m);
  arrive(gmprt_stack_switch(&m->home, enter(m, (gmprt_c_goroutine *)g), NULL));
}

static bool can_enter(gmprt_g *job) {
  return job && !job->heap && !is_on_stack((gmprt_c_goroutine *)job);
}

/* Returns a goroutine to enter, with the P on loan again; or NULL, and then the M must go home.
 * `job` is one that was taken already, or NULL. */
static inline gmprt_g *claim_next(gmprt_m *m, gmprt_g *job) {
  if (!gmprt_p_claim(m)) {
    if (job)
      gmprt_sched_requeue(m->rt, job);
    return NULL;
  }
  job = job ? job : gmprt_sched_next(m);
  if (!can_enter(job)) {
    m->handed = job;
    return NULL;
  }
  gmprt_p_lend(m);
  return job;
}

/* Switches from `stack` to the next goroutine, or home. `left` is NULL if its goroutine has ended.
 */
static inline void leave(gmprt_m *m, gmprt_stack *stack, gmprt_c_goroutine *left) {
  if (gmprt_unlikely(gmprt_load_relaxed(&m->rt->tracing)))
    gmprt_trace_end(m->rt, NULL, left ? gmprt_trace_reason(&left->g) : "finished");
  gmprt_g *next = gmprt_sched_next_on_loan(m);
  if (!can_enter(next))
    next = claim_next(m, next);
  m->c_goroutine = NULL;
  gmprt_stack *to = next ? enter(m, (gmprt_c_goroutine *)next) : &m->home;
  arrive(gmprt_stack_switch(stack, to, left));
}

void gmprt_c_goroutine_park(gmprt_g *g) {
  gmprt_c_goroutine *c_goroutine = (gmprt_c_goroutine *)g;
  leave(c_goroutine->m, g->stack, c_goroutine);
}

GMPRT_HOT void gmprt_c_goroutine_entry(void *message) {
  arrive(message);
  gmprt_c_goroutine *c_goroutine =
      gmprt_this_thread()->m->c_goroutine; /* The same address at every reuse. */
  for (;;) {
    c_goroutine->function(c_goroutine->argument);
    gmprt_m *m = c_goroutine->m;
    gmprt_counter_add(&m->goroutines, -1);
    gmprt_stack_cache_give(&m->stacks, c_goroutine->g.stack);
    leave(m, c_goroutine->g.stack, NULL);
  }
}

static gmprt_stack *take_stack(gmprt_stack_cache *cache) {
  return gmprt_stack_cache_reserve(cache) ? gmprt_stack_cache_take(cache) : NULL;
}

/* Takes a stack for a new goroutine, and counts it. */
static gmprt_stack *admit(gmprt_runtime *rt) {
  gmprt_m *m = gmprt_this_thread()->m;
  gmprt_stack *stack;
  if (m && m->rt == rt) {
    stack = take_stack(&m->stacks);
    gmprt_counter_add(&m->goroutines, stack != NULL);
  } else {
    gmprt_lock_acquire(&rt->visitors_lock);
    stack = take_stack(&rt->visitors);
    gmprt_lock_release(&rt->visitors_lock);
    atomic_fetch_add(&rt->goroutines, stack != NULL);
  }
  return stack;
}

GMPRT_HOT gmprt_status gmprt_go(gmprt_runtime *rt, void (*fn)(void *), void *arg) {
  gmprt_status status = gmprt_runtime_start(rt);
  if (status != GMPRT_OK)
    return status;
  gmprt_stack *stack = admit(rt);
  if (!stack)
    return GMPRT_NOMEM;
  gmprt_c_goroutine *c_goroutine = (gmprt_c_goroutine *)(void *)stack->room;
  gmprt_g_init(&c_goroutine->g, NULL);
  c_goroutine->g.stack = stack;
  c_goroutine->rt = rt;
  c_goroutine->function = fn;
  c_goroutine->argument = arg;
  c_goroutine->has_timer = false;
  gmprt_store_relaxed(&c_goroutine->on_stack, false);
  gmprt_sched_ready(rt, &c_goroutine->g);
  return GMPRT_OK;
}

GMPRT_NOINLINE bool gmprt_c_goroutine_set_timer(gmprt_g *g, gmprt_time when) {
  gmprt_c_goroutine *c_goroutine = (gmprt_c_goroutine *)g;
  gmprt_runtime *rt = c_goroutine->rt;
  gmprt_lock_acquire(&rt->timers_lock);
  c_goroutine->has_timer = gmprt_events_reserve(rt);
  if (c_goroutine->has_timer)
    gmprt_events_set_timer(rt, g, when);
  gmprt_lock_release(&rt->timers_lock);
  return c_goroutine->has_timer;
}

GMPRT_NOINLINE void gmprt_c_goroutine_stop_timer(gmprt_g *g) {
  gmprt_c_goroutine *c_goroutine = (gmprt_c_goroutine *)g;
  c_goroutine->has_timer = false;
  gmprt_lock_acquire(&c_goroutine->rt->timers_lock);
  gmprt_events_stop_timer(c_goroutine->rt, g);
  gmprt_lock_release(&c_goroutine->rt->timers_lock);
}

void gmprt_yield(void) {
  gmprt_g *g = gmprt_running_g();
  if (!g) {
    sched_yield();
  } else if (!g->heap) {
    gmprt_c_goroutine *c_goroutine = (gmprt_c_goroutine *)g;
    if (gmprt_sched_must_yield(c_goroutine->m)) {
      gmprt_sched_requeue(c_goroutine->rt, g);
      gmprt_c_goroutine_park(g);
    }
  } else if (gmprt_heap_may_park(g->heap) == GMPRT_PENDING) {
    gmprt_heap_requeue(g->heap);
    gmprt_park(g);
  }
}

void gmprt_blocking(void (*fn)(void *), void *arg) {
  gmprt_m *m = gmprt_this_thread()->m;
  if (m && gmprt_p_claim(m)) {
    gmprt_p_hand_off(m->rt, m->p);
    m->p = NULL;
  }
  fn(arg);
  if (!m || m != gmprt_this_thread()->m || m->p)
    return;
  gmprt_lock_acquire(&m->rt->lock);
  m->p = gmprt_p_take(m->rt);
  gmprt_lock_release(&m->rt->lock);
  if (m->p)
    gmprt_p_lend(m);
  else if (m->c_goroutine) /* A heap goes on without a P until its slice ends. */
    gmprt_yield();
}
