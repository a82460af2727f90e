/* native.c: goroutines that are C functions, each on its own stack.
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

_Static_assert(sizeof(gmprt_native) <= GMPRT_STACK_ROOM, "a goroutine must fit atop its stack");

/* Release and acquire: the next thread on the stack sees all that the last one left there. */
static void arrive(gmprt_native *left) {
  gmprt_race_point();
  if (left)
    atomic_store_explicit(&left->on_stack, false, memory_order_release);
}

static bool is_on_stack(gmprt_native *native) {
  return atomic_load_explicit(&native->on_stack, memory_order_acquire);
}

static gmprt_stack *enter(gmprt_m *m, gmprt_native *native) {
  gmprt_check(!gmprt_peek(&native->on_stack) && gmprt_is_claimed(&native->g));
  gmprt_poke(&native->on_stack, true);
  native->m = m;
  m->native = native;
  if (gmprt_unlikely(gmprt_peek(&m->rt->tracing)))
    gmprt_trace_begin(m->rt, NULL, &native->g);
  return native->g.stack;
}

void gmprt_native_run(gmprt_m *m, gmprt_g *g) {
  for (unsigned rounds = 0; is_on_stack((gmprt_native *)g);)
    gmprt_back_off(&rounds);
  gmprt_p_lend(m);
  arrive(gmprt_stack_switch(&m->home, enter(m, (gmprt_native *)g), NULL));
}

static bool can_enter(gmprt_g *job) {
  return job && !job->heap && !is_on_stack((gmprt_native *)job);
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
static inline void leave(gmprt_m *m, gmprt_stack *stack, gmprt_native *left) {
  if (gmprt_unlikely(gmprt_peek(&m->rt->tracing)))
    gmprt_trace_end(m->rt, NULL, left ? gmprt_trace_reason(&left->g) : "finished");
  gmprt_g *next = gmprt_sched_next_on_loan(m);
  if (!can_enter(next))
    next = claim_next(m, next);
  m->native = NULL;
  gmprt_stack *to = next ? enter(m, (gmprt_native *)next) : &m->home;
  arrive(gmprt_stack_switch(stack, to, left));
}

void gmprt_native_park(gmprt_g *g) {
  gmprt_native *native = (gmprt_native *)g;
  leave(native->m, g->stack, native);
}

GMPRT_HOT void gmprt_native_entry(void *message) {
  arrive(message);
  gmprt_native *native = gmprt_this_thread()->m->native; /* The same address at every reuse. */
  for (;;) {
    native->function(native->argument);
    gmprt_m *m = native->m;
    gmprt_count(&m->goroutines, -1);
    gmprt_stack_cache_give(&m->stacks, native->g.stack);
    leave(m, native->g.stack, NULL);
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
    gmprt_count(&m->goroutines, stack != NULL);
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
  gmprt_native *native = (gmprt_native *)(void *)stack->room;
  gmprt_g_init(&native->g, NULL);
  native->g.stack = stack;
  native->rt = rt;
  native->function = fn;
  native->argument = arg;
  native->has_timer = false;
  gmprt_poke(&native->on_stack, false);
  gmprt_sched_ready(rt, &native->g);
  return GMPRT_OK;
}

GMPRT_NOINLINE bool gmprt_native_set_timer(gmprt_g *g, gmprt_time when) {
  gmprt_native *native = (gmprt_native *)g;
  gmprt_runtime *rt = native->rt;
  gmprt_lock_acquire(&rt->timers_lock);
  native->has_timer = gmprt_events_reserve(rt);
  if (native->has_timer)
    gmprt_events_set_timer(rt, g, when);
  gmprt_lock_release(&rt->timers_lock);
  return native->has_timer;
}

GMPRT_NOINLINE void gmprt_native_stop_timer(gmprt_g *g) {
  gmprt_native *native = (gmprt_native *)g;
  native->has_timer = false;
  gmprt_lock_acquire(&native->rt->timers_lock);
  gmprt_events_stop_timer(native->rt, g);
  gmprt_lock_release(&native->rt->timers_lock);
}

void gmprt_yield(void) {
  gmprt_g *g = gmprt_running_g();
  if (!g) {
    sched_yield();
  } else if (!g->heap) {
    gmprt_native *native = (gmprt_native *)g;
    if (gmprt_sched_must_yield(native->m)) {
      gmprt_sched_requeue(native->rt, g);
      gmprt_native_park(g);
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
  else if (m->native) /* A heap goes on without a P until its slice ends. */
    gmprt_yield();
}
