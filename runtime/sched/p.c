/* p.c: taking and giving up Ps, and putting jobs in their queues or in the global one.
 *
 * Ps are alike and are made on demand, so `procs` can change at any time without stopping the
 * world: it only limits how many are in use. An M that finds too many in use gives its own up.
 */
#include "sched/scheduler.h"

/* A P is freed only with its runtime, so thieves may walk `rt->ps` without a lock. */
static gmprt_p *new_p(gmprt_runtime *rt) {
  gmprt_p *p = gmprt_alloc_aligned(sizeof *p);
  if (p) {
    memset(p, 0, sizeof *p);
    p->index = gmprt_load_relaxed(&rt->p_count);
    gmprt_lock_set_rank(&p->timers.lock, TIMERS);
    atomic_init(&p->timers.first[GMPRT_REAL_TIMERS], GMPRT_NEVER);
    atomic_init(&p->timers.first[GMPRT_PROGRAM_TIMERS], GMPRT_NEVER);
    rt->ps[p->index] = p;
    atomic_fetch_add(&rt->p_count, 1);
  }
  return p;
}

gmprt_p *gmprt_idle_p_get(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER));
  if (gmprt_load_relaxed(&sched->ps_in_use) >= gmprt_load_relaxed(&rt->procs) ||
      gmprt_is_closing(rt))
    return NULL;
  gmprt_p *p = sched->idle_ps;
  if (p)
    sched->idle_ps = p->next_idle;
  else if (!(p = new_p(rt)))
    return NULL;
  atomic_fetch_add(&sched->ps_in_use, 1);
  if (sched->sysmon_asleep) { /* There is a P to watch again. */
    sched->sysmon_asleep = false;
    gmprt_note_post(&rt->threads.sysmon_note);
  }
  return p;
}

void gmprt_idle_p_put(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER));
  gmprt_check(!gmprt_load_relaxed(&p->job_m) && gmprt_runq_length(&p->queue) == 0 && !p->computes);
  p->next_idle = rt->sched.idle_ps;
  rt->sched.idle_ps = p;
  atomic_fetch_sub(&rt->sched.ps_in_use, 1);
}

bool gmprt_acquire_p(gmprt_m *m) {
  gmprt_lock_acquire(&m->rt->sched.lock);
  m->p = gmprt_idle_p_get(m->rt);
  gmprt_lock_release(&m->rt->sched.lock);
  return m->p != NULL;
}

/* Puts the jobs of a P that is being handed off at one end of the global queue, chosen at random,
 * because either fixed choice can starve a job. Suppose that they always went to the back. A job
 * could be moved to a P's ring behind one that blocks, be sent to the back with that P's hand-off,
 * and meet the same fate each time. Suppose that they always went to the front. Then jobs that keep
 * blocking could pass those in the global queue for ever. */
static void return_to_global(gmprt_sched *sched, gmprt_batch jobs, size_t count) {
  if (gmprt_random(&sched->random, 2) == 0) {
    gmprt_batch_join(&jobs, &sched->global);
    sched->global = jobs;
  } else {
    gmprt_batch_join(&sched->global, &jobs);
  }
  atomic_fetch_add(&sched->global_length, count);
}

/* Go hands the P, queue and all, to another M. We empty it and make it idle instead, so the same
 * code serves when `procs` has shrunk or no thread can be started. */
void gmprt_handoff_p(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_batch jobs = {0};
  size_t count = 0;
  if (gmprt_is_tracing(rt))
    rt->hooks.trace->handoff(rt, p);
  gmprt_set_computes(rt, p, false);
  gmprt_g *g = gmprt_runq_swap_next(&p->queue, NULL);
  for (g = g ? g : gmprt_runq_get(&p->queue); g; g = gmprt_runq_get(&p->queue), count++)
    gmprt_batch_add(&jobs, g);
  gmprt_lock_acquire(&rt->sched.lock);
  return_to_global(&rt->sched, jobs, count);
  gmprt_idle_p_put(rt, p);
  gmprt_lock_release(&rt->sched.lock);
  if (gmprt_has_queued_jobs(rt) || gmprt_events_are_unwatched(rt))
    gmprt_wake_p(rt);
}

void gmprt_handoff_own_p(gmprt_m *m) {
  gmprt_handoff_p(m->rt, m->p);
  m->p = NULL;
}

static GMPRT_NOINLINE void add_global(gmprt_sched *sched, gmprt_batch *jobs, size_t count) {
  gmprt_lock_acquire(&sched->lock);
  gmprt_batch_join(&sched->global, jobs);
  atomic_fetch_add(&sched->global_length, count);
  gmprt_lock_release(&sched->lock);
}

void gmprt_local_runq_put(gmprt_m *m, gmprt_g *g) {
  gmprt_check(!gmprt_load_relaxed(&m->p->job_m));
  gmprt_batch spill = {0};
  unsigned spilled = gmprt_runq_put(&m->p->queue, g, &spill);
  if (gmprt_unlikely(spilled > 0)) {
    gmprt_counter_add(&m->p->overflows, spilled);
    m->moved.own += spilled;
    add_global(&m->rt->sched, &spill, spilled);
  }
}

GMPRT_NOINLINE void gmprt_global_runq_put(gmprt_runtime *rt, gmprt_g *g) {
  if (gmprt_queue_if_light(rt, g))
    return;
  gmprt_batch one = {0};
  gmprt_batch_add(&one, g);
  add_global(&rt->sched, &one, 1);
  gmprt_wake_p(rt);
}

void gmprt_queue_job(gmprt_m *m, gmprt_g *g) {
  if (m->p)
    gmprt_local_runq_put(m, g);
  else
    gmprt_global_runq_put(m->rt, g);
}

/* The waker often blocks next. The next-slot then lets the job that it woke run at once, while the
 * message is still in this CPU's cache. In case the waker does not block, we also wake a thief. */
void gmprt_ready(gmprt_runtime *rt, gmprt_g *g) {
  if (gmprt_queue_if_light(rt, g))
    return;
  gmprt_m *m = gmprt_this_thread()->m;
  if (!m || m->rt != rt || !gmprt_load_relaxed(&m->in_job) || !gmprt_reacquire_p(m)) {
    gmprt_global_runq_put(rt, g);
    return;
  }
  gmprt_g *displaced = gmprt_runq_swap_next(&m->p->queue, g);
  if (displaced)
    gmprt_local_runq_put(m, displaced);
  gmprt_enter_job(m);
  gmprt_wake_p(rt);
}

/* The M has taken `count` jobs from the global queue, and `left` are still there. */
static void count_moved(gmprt_m *m, const gmprt_g *first, size_t count, size_t left) {
  size_t own = m->moved.own < count ? m->moved.own : count;
  m->moved.own = m->moved.own - own < left ? m->moved.own - own : left;
  if (first && first->kind == GMPRT_G_C)
    m->moved.count += count - own;
}

/* Takes this P's share of the queue, but at most `most`, so that the lock is taken rarely and other
 * Ps still find something. Returns the first, and puts the rest in the ring, which has room. */
gmprt_g *gmprt_global_runq_get(gmprt_m *m, size_t most) {
  gmprt_sched *sched = &m->rt->sched;
  if (gmprt_load_relaxed(&sched->global_length) == 0)
    return NULL;
  gmprt_lock_acquire(&sched->lock);
  if (gmprt_unlikely(sched->light.head)) { /* They go first, and are few: see light.c. */
    gmprt_batch_join(&sched->light, &sched->global);
    sched->global = sched->light;
    sched->light.head = NULL;
  }
  size_t length = gmprt_load_relaxed(&sched->global_length);
  size_t share = length / (size_t)gmprt_load_relaxed(&m->rt->procs) + 1;
  size_t count = share < most ? share : most;
  count = count < length ? count : length;
  gmprt_store_relaxed(&sched->global_length, length - count);
  gmprt_g *first = gmprt_batch_take(&sched->global);
  count_moved(m, first, count, length - count);
  for (; count > 1; count--)
    gmprt_assert(gmprt_runq_put(&m->p->queue, gmprt_batch_take(&sched->global), NULL) == 0);
  gmprt_lock_release(&sched->lock);
  return first;
}

/* The global queue comes last, because a ring that overflows or is handed off moves jobs there. */
bool gmprt_has_queued_jobs(gmprt_runtime *rt) {
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    if (gmprt_runq_length(&rt->ps[i]->queue) > 0)
      return true;
  return atomic_load(&rt->sched.global_length) > 0;
}
