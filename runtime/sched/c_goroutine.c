/* c_goroutine.c: goroutines that are C functions, each on its own stack.
 *
 * A goroutine that parks in Go switches to g0, which switches to the next. Here it switches
 * straight to the next in its P's queue, in one switch and not two, and goes to g0 only when it
 * finds none. The price is that there is no neutral stack on which to finish parking.
 *
 * Invariants:
 *   - A goroutine may be woken and queued while its thread is still leaving its stack. The message
 *     of each switch is the goroutine that was left, and whoever arrives clears its `on_stack`.
 *   - An M waits for that only on g0. Two that each waited on the other's stack would never end.
 */
#include "sched/scheduler.h"

_Static_assert(sizeof(gmprt_c_goroutine) <= GMPRT_STACK_ROOM,
               "a goroutine must fit atop its stack");

/* Release and acquire: the next thread on the stack sees all that the last one left there. */
static void arrive(gmprt_c_goroutine *left) {
  gmprt_race_point();
  if (left)
    atomic_store_explicit(&left->on_stack, false, memory_order_release);
}

static bool is_on_stack(gmprt_c_goroutine *self) {
  return atomic_load_explicit(&self->on_stack, memory_order_acquire);
}

/* Makes `self` the M's goroutine, and returns the stack to switch to. */
static gmprt_stack *enter(gmprt_m *m, gmprt_c_goroutine *self) {
  gmprt_check(!gmprt_load_relaxed(&self->on_stack) && !gmprt_is_waiting(&self->g));
  gmprt_store_relaxed(&self->on_stack, true);
  self->m = m;
  m->c_goroutine = self;
  if (gmprt_is_tracing(m->rt))
    m->rt->hooks.trace->begin(m->rt, &self->g);
  return self->g.stack;
}

/* Called on g0, and returns when this goroutine, or one that it switched to, finds no successor.
 * The wait is brief: the other thread is only a few instructions from leaving the stack. */
void gmprt_c_goroutine_run(gmprt_m *m, gmprt_g *g) {
  for (unsigned rounds = 0; is_on_stack((gmprt_c_goroutine *)g);)
    gmprt_back_off(&rounds);
  gmprt_enter_job(m);
  arrive(gmprt_stack_switch(&m->g0, enter(m, (gmprt_c_goroutine *)g), NULL));
  gmprt_preempt_timer_rest(false); /* One may have parked inside gmprt_blocking. */
}

/* A heap is always run from g0. */
static bool can_enter(gmprt_g *job) {
  return job && job->kind == GMPRT_G_C && !is_on_stack((gmprt_c_goroutine *)job);
}

/* Returns a goroutine to enter, having called gmprt_enter_job; or NULL, and then the M must go to
 * g0. `job` is one that was taken already, or NULL. */
static inline gmprt_g *next_with_p(gmprt_m *m, gmprt_g *job) {
  if (!gmprt_reacquire_p(m)) {
    if (job)
      gmprt_global_runq_put(m->rt, job);
    return NULL;
  }
  job = job ? job : gmprt_next_local(m);
  if (!can_enter(job)) {
    m->next_job = job;
    return NULL;
  }
  gmprt_enter_job(m);
  return job;
}

/* The goroutine to run after the present one, as next_with_p returns it. */
static inline gmprt_c_goroutine *successor(gmprt_m *m) {
  gmprt_g *next = gmprt_next_in_job(m); /* This needs no gmprt_reacquire_p. */
  return (gmprt_c_goroutine *)(can_enter(next) ? next : next_with_p(m, next));
}

/* Switches from `stack` to `next`, or to g0. `left` is NULL if the stack's goroutine has ended. */
static inline void leave(gmprt_m *m, gmprt_stack *stack, gmprt_c_goroutine *next,
                         gmprt_c_goroutine *left) {
  m->c_goroutine = NULL;
  arrive(gmprt_stack_switch(stack, next ? enter(m, next) : &m->g0, left));
}

void gmprt_c_goroutine_park(gmprt_g *g) {
  gmprt_c_goroutine *self = (gmprt_c_goroutine *)g;
  gmprt_m *m = self->m;
  if (gmprt_is_tracing(m->rt))
    m->rt->hooks.trace->end(m->rt, NULL, gmprt_park_reason(g));
  leave(m, g->stack, successor(m), self);
}

/* Only its queue knew of a goroutine that has not started, so it can take over the record and the
 * stack of one that has ended. That spares a switch, and the cache misses of a cold stack. */
static inline void take_over(gmprt_m *m, gmprt_c_goroutine *ended, const gmprt_c_goroutine *next) {
  ended->function = next->function;
  ended->argument = next->argument;
  gmprt_stack_cache_give(&m->c_stacks, next->g.stack);
  if (gmprt_is_tracing(m->rt))
    m->rt->hooks.trace->begin(m->rt, &ended->g);
}

/* A stack runs one goroutine after another. When it is given back, it is left suspended in `leave`,
 * and the next goroutine to get it resumes there, with its record at the same address. */
GMPRT_HOT void gmprt_c_goroutine_entry(void *message) {
  arrive(message);
  gmprt_c_goroutine *self = gmprt_this_thread()->m->c_goroutine;
  for (;;) {
    gmprt_g_set_status(&self->g, GMPRT_G_RUNNING);
    self->function(self->argument);
    gmprt_m *m = self->m;
    gmprt_counter_add(&m->goroutines, -1);
    if (gmprt_is_tracing(m->rt))
      m->rt->hooks.trace->end(m->rt, NULL, "finished");
    gmprt_c_goroutine *next = successor(m);
    if (next && gmprt_load_relaxed(&next->g.status) == GMPRT_G_NEW) {
      take_over(m, self, next);
    } else {
      gmprt_stack_cache_give(&m->c_stacks, self->g.stack);
      leave(m, self->g.stack, next, NULL);
    }
  }
}

static gmprt_stack *take_stack(gmprt_stack_cache *cache) {
  return gmprt_stack_cache_reserve(cache) ? gmprt_stack_cache_take(cache) : NULL;
}

/* Takes a stack for a new goroutine, and counts it. */
static gmprt_stack *new_stack(gmprt_runtime *rt) {
  gmprt_m *m = gmprt_this_thread()->m;
  gmprt_stack *stack;
  if (m && m->rt == rt) {
    stack = take_stack(&m->c_stacks);
    gmprt_counter_add(&m->goroutines, stack != NULL);
  } else {
    gmprt_lock_acquire(&rt->stacks.lock);
    stack = take_stack(&rt->stacks.c_cache);
    gmprt_lock_release(&rt->stacks.lock);
    atomic_fetch_add(&rt->counts.goroutines, stack != NULL);
  }
  return stack;
}

/* Taking the stack here means that a shortage is reported to the caller, and that a goroutine which
 * has been queued can always be run. */
GMPRT_HOT gmprt_status gmprt_go(gmprt_runtime *rt, void (*fn)(void *), void *arg) {
  gmprt_status status = gmprt_sched_start(rt);
  if (status != GMPRT_OK)
    return status;
  gmprt_stack *stack = new_stack(rt);
  if (!stack)
    return GMPRT_NOMEM;
  gmprt_c_goroutine *self = (gmprt_c_goroutine *)(void *)stack->room;
  gmprt_g_init(&self->g, GMPRT_G_C, NULL);
  self->g.stack = stack;
  self->rt = rt;
  self->function = fn;
  self->argument = arg;
  self->timer_p = NULL;
  gmprt_store_relaxed(&self->on_stack, false);
  gmprt_ready(rt, &self->g);
  return GMPRT_OK;
}

/* A C goroutine that yields goes to the global queue, as in Go, and so behind all other jobs. With
 * nothing else to run, it does not switch at all. */
void gmprt_yield(void) {
  gmprt_g *g = gmprt_running_g();
  if (!g) {
    gmprt_thread_yield();
  } else if (g->kind == GMPRT_G_IN_HEAP) {
    gmprt_job_of(g->heap)->rt->hooks.heap->yield(g->heap);
  } else if (gmprt_must_yield(((gmprt_c_goroutine *)g)->m, false)) {
    gmprt_g_set_status(g, GMPRT_G_YIELDED);
    gmprt_global_runq_put(((gmprt_c_goroutine *)g)->rt, g);
    gmprt_c_goroutine_park(g);
    gmprt_g_set_status(g, GMPRT_G_RUNNING);
  }
}

/* This does at once what sysmon would do after a delay. `fn` may itself park, and so come back with
 * a P, or on another M. */
void gmprt_blocking(void (*fn)(void *), void *arg) {
  gmprt_m *m = gmprt_this_thread()->m;
  if (m && gmprt_reacquire_p(m))
    gmprt_handoff_own_p(m);
  if (m && m->c_goroutine) /* It has no slice to end, and a tick might interrupt its call. */
    gmprt_preempt_timer_rest(true);
  fn(arg);
  gmprt_preempt_timer_rest(false);
  if (!m || m != gmprt_this_thread()->m || m->p)
    return;
  if (gmprt_acquire_p(m))
    gmprt_enter_job(m);
  else if (m->c_goroutine) /* A heap goes on without a P until its slice ends. */
    gmprt_yield();
}
