/* p.c: taking and giving up Ps, and putting jobs in their queues or in the global one.
 *
 * Ps are alike and are made on demand, so `procs` can change at any time: it only limits how many
 * are in use. An M that finds too many in use gives its own up.
 */
#include <string.h>

#include "sched/scheduler.h"

static gmprt_p *make_p(gmprt_runtime *rt) {
  gmprt_p *p = aligned_alloc(GMPRT_CACHE_LINE, sizeof *p);
  if (p) {
    memset(p, 0, sizeof *p);
    p->index = gmprt_load_relaxed(&rt->p_count);
    rt->ps[p->index] = p;
    atomic_fetch_add(&rt->p_count, 1);
  }
  return p;
}

gmprt_p *gmprt_p_take(gmprt_runtime *rt) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER));
  if (gmprt_load_relaxed(&rt->ps_in_use) >= gmprt_load_relaxed(&rt->procs) ||
      gmprt_load_relaxed(&rt->closing))
    return NULL;
  gmprt_p *p = rt->free_ps;
  if (p)
    rt->free_ps = p->next_free;
  else if (!(p = make_p(rt)))
    return NULL;
  atomic_fetch_add(&rt->ps_in_use, 1);
  if (rt->monitor_asleep) {
    rt->monitor_asleep = false;
    gmprt_note_post(&rt->monitor_note);
  }
  return p;
}

void gmprt_p_put(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER));
  gmprt_check(!gmprt_load_relaxed(&p->lent_to) && gmprt_runq_length(&p->queue) == 0);
  p->next_free = rt->free_ps;
  rt->free_ps = p;
  atomic_fetch_sub(&rt->ps_in_use, 1);
}

static GMPRT_NOINLINE void add_global(gmprt_runtime *rt, const gmprt_batch *jobs, size_t count) {
  gmprt_lock_acquire(&rt->lock);
  gmprt_batch_join(&rt->global, jobs);
  atomic_fetch_add(&rt->global_length, count);
  gmprt_lock_release(&rt->lock);
}

/* Always at the back, a job could be drawn behind one that gives up its P, and be sent back, for
 * ever. Always at the front, such jobs could keep the rest waiting. So a coin decides. */
static void return_to_global(gmprt_runtime *rt, gmprt_batch jobs, size_t count) {
  if (gmprt_random(&rt->random, 2) == 0) {
    gmprt_batch_join(&jobs, &rt->global);
    rt->global = jobs;
  } else {
    gmprt_batch_join(&rt->global, &jobs);
  }
  atomic_fetch_add(&rt->global_length, count);
}

void gmprt_p_hand_off(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_batch jobs = {0};
  size_t count = 0;
  gmprt_trace_hand_off(rt, p);
  gmprt_g *g = gmprt_runq_swap_next(&p->queue, NULL);
  for (g = g ? g : gmprt_runq_pop(&p->queue); g; g = gmprt_runq_pop(&p->queue), count++)
    gmprt_batch_add(&jobs, g);
  gmprt_lock_acquire(&rt->lock);
  return_to_global(rt, jobs, count);
  gmprt_p_put(rt, p);
  gmprt_lock_release(&rt->lock);
  if (gmprt_sched_has_jobs(rt) || gmprt_events_are_unwatched(rt))
    gmprt_sched_wake_m(rt);
}

void gmprt_sched_push(gmprt_m *m, gmprt_g *g) {
  gmprt_check(!gmprt_load_relaxed(&m->p->lent_to));
  gmprt_batch spill = {0};
  unsigned spilled = gmprt_runq_push(&m->p->queue, g, &spill);
  if (gmprt_unlikely(spilled > 0)) {
    gmprt_counter_add(&m->p->overflows, spilled);
    add_global(m->rt, &spill, spilled);
  }
}

GMPRT_NOINLINE void gmprt_sched_requeue(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_batch one = {0};
  gmprt_batch_add(&one, g);
  add_global(rt, &one, 1);
  gmprt_sched_wake_m(rt);
}

/* The waker often blocks next, so the job that it woke runs at once, on a warm cache. */
void gmprt_sched_ready(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_m *m = gmprt_this_thread()->m;
  if (!m || m->rt != rt || !gmprt_load_relaxed(&m->in_job) || !gmprt_p_claim(m)) {
    gmprt_sched_requeue(rt, g);
    return;
  }
  gmprt_g *displaced = gmprt_runq_swap_next(&m->p->queue, g);
  if (displaced)
    gmprt_sched_push(m, displaced);
  gmprt_p_lend(m);
  gmprt_sched_wake_m(rt);
}

/* Returns one job and moves a fair share of the rest, fewer than `most`, to the M's ring. */
gmprt_g *gmprt_sched_take_global(gmprt_m *m, size_t most) {
  gmprt_runtime *rt = m->rt;
  if (gmprt_load_relaxed(&rt->global_length) == 0)
    return NULL;
  gmprt_lock_acquire(&rt->lock);
  size_t length = gmprt_load_relaxed(&rt->global_length);
  size_t share = length / (size_t)gmprt_load_relaxed(&rt->procs) + 1;
  size_t count = share < most ? share : most;
  count = count < length ? count : length;
  gmprt_store_relaxed(&rt->global_length, length - count);
  gmprt_g *first = gmprt_batch_take(&rt->global);
  for (; count > 1; count--)
    gmprt_assert(gmprt_runq_push(&m->p->queue, gmprt_batch_take(&rt->global), NULL) == 0);
  gmprt_lock_release(&rt->lock);
  return first;
}

bool gmprt_sched_has_jobs(gmprt_runtime *rt) {
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    if (gmprt_runq_length(&rt->ps[i]->queue) > 0)
      return true;
  return atomic_load(&rt->global_length) > 0;
}
