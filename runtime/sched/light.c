/* light.c: running a light heap at once, although every P computes.
 *
 * A heap is light if it has used little CPU time lately, and a P computes if its heap has spent a
 * whole slice in a few goroutines. When all do, a heap that is woken would wait for a slice to end.
 * Nothing can end one early: a signal from another thread could give a foreign call EINTR. So one M
 * runs light heaps without a P, as a job that has lost its P does, and the system shares out the
 * CPUs. Others, or the same one between jobs, sleep in the pollers meanwhile.
 *
 * Invariants:
 *   - At most one M runs a job in this way, and for one slice at most. No P is taken from anyone,
 *     so computation never starves. One whose job has blocked its thread stops counting, and ends
 *     that slice as an M that has lost its P does.
 *   - `sched.light` is a part of the global queue, which the Ps serve too. So if no M comes for a
 *     light heap, that only makes it wait as any other job does.
 *   - Heaps join it only while every P computes, or as one begins to. A P that looks for a job does
 *     not compute, so they cannot keep it from the rest of the global queue.
 */
#include "sched/scheduler.h"

/* How long a job runs before anyone asks the system whether it is blocked, and between askings. */
#define PROBE_INTERVAL (GMPRT_MILLISECOND / 4)

/* Takes the place of the light M from it, if its thread is blocked. Asking may sleep, so it is done
 * without the lock, while a distant `probe_light_at` keeps others from asking too. If that is the
 * same afterwards, so is the job. */
static void dismiss_if_blocked(gmprt_sched *sched) {
  gmprt_time now = gmprt_clock(), distant = now + 60 * GMPRT_SECOND;
  if (now < gmprt_load_relaxed(&sched->probe_light_at))
    return;
  gmprt_lock_acquire(&sched->lock);
  gmprt_m *m = gmprt_load_relaxed(&sched->light_m);
  gmprt_thread_probe probe = m ? m->thread.probe : (gmprt_thread_probe){0};
  gmprt_store_relaxed(&sched->probe_light_at, distant);
  gmprt_lock_release(&sched->lock);
  bool is_blocked = m && !gmprt_probe_is_runnable(probe);
  gmprt_lock_acquire(&sched->lock);
  if (gmprt_load_relaxed(&sched->probe_light_at) == distant) {
    gmprt_store_relaxed(&sched->probe_light_at, now + PROBE_INTERVAL);
    if (is_blocked)
      gmprt_store_relaxed(&sched->light_m, NULL);
  }
  gmprt_lock_release(&sched->lock);
}

/* An M that starts, or is woken, without a P looks for a light heap and then at the pollers. It is
 * also the one to ask whether the light M is blocked, as a waker may hold a lock. */
void gmprt_wake_for_light(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  if (gmprt_all_ps_compute(rt) && (!gmprt_load_relaxed(&sched->light_m) ||
                                   gmprt_clock() >= gmprt_load_relaxed(&sched->probe_light_at)))
    gmprt_wake_m_without_p(rt);
}

void gmprt_change_computes(gmprt_runtime *rt, gmprt_p *p) {
  p->computes = !p->computes;
  atomic_fetch_add(&rt->sched.computing_ps, p->computes ? 1 : -1);
}

/* For a job that the caller holds, or that is in the global queue while the caller has its lock. */
static bool is_light(const gmprt_g *g) {
  return g->kind == GMPRT_G_HEAP && gmprt_job_of(g->heap)->is_light;
}

bool gmprt_light_put(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_sched *sched = &rt->sched;
  if (!is_light(g))
    return false;
  gmprt_lock_acquire(&sched->lock);
  bool is_first = !sched->light.head;
  gmprt_batch_add(&sched->light, g);
  atomic_fetch_add(&sched->global_length, 1);
  gmprt_lock_release(&sched->lock);
  gmprt_wake_p(rt); /* One may be idle. */
  if (is_first)
    gmprt_wake_for_light(rt);
  return true;
}

/* Looks only at the front of the global queue, as it holds the lock. Returns whether there are any
 * light heaps now. */
static bool gather_global(gmprt_sched *sched) {
  gmprt_batch others = {0};
  gmprt_lock_acquire(&sched->lock);
  for (int left = GMPRT_RUNQ_SIZE; left > 0 && sched->global.head; left--) {
    gmprt_g *g = gmprt_batch_take(&sched->global);
    gmprt_batch_add(is_light(g) ? &sched->light : &others, g);
  }
  gmprt_batch_join(&others, &sched->global);
  sched->global = others;
  bool has_any = sched->light.head != NULL;
  gmprt_lock_release(&sched->lock);
  return has_any;
}

/* Light heaps that are queued already would wait behind this job too. The ring is turned once, so
 * the others keep their order. An M that went idle meanwhile may have missed the one in hand. */
void gmprt_begin_computing(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_set_computes(rt, m->p, true);
  unsigned length = gmprt_runq_length(&m->p->queue); /* The next-slot is empty. */
  gmprt_g *g;
  for (unsigned i = 0; i < length && (g = gmprt_runq_get(&m->p->queue)); i++)
    if (!gmprt_light_put(rt, g))
      gmprt_local_runq_put(m, g);
  if (length > 0)
    gmprt_wake_p(rt);
  if (gmprt_all_ps_compute(rt) && (gather_global(&rt->sched) || gmprt_events_are_unwatched(rt)))
    gmprt_wake_for_light(rt);
}

gmprt_g *gmprt_light_get(gmprt_m *m) {
  gmprt_sched *sched = &m->rt->sched;
  if (!gmprt_all_ps_compute(m->rt))
    return NULL;
  if (gmprt_load_relaxed(&sched->light_m))
    dismiss_if_blocked(sched);
  gmprt_time now = gmprt_clock();
  gmprt_lock_acquire(&sched->lock);
  gmprt_g *g = gmprt_load_relaxed(&sched->light_m) ? NULL : gmprt_batch_take(&sched->light);
  if (g) {
    atomic_fetch_sub(&sched->global_length, 1);
    gmprt_store_relaxed(&sched->light_m, m);
    gmprt_store_relaxed(&sched->probe_light_at, now + PROBE_INTERVAL);
  }
  gmprt_lock_release(&sched->lock);
  m->runs_light = g != NULL;
  return g;
}

/* Whoever queued a heap meanwhile woke nobody. This M looks for it next. */
void gmprt_light_end(gmprt_m *m) {
  gmprt_sched *sched = &m->rt->sched;
  gmprt_lock_acquire(&sched->lock);
  if (gmprt_load_relaxed(&sched->light_m) == m)
    gmprt_store_relaxed(&sched->light_m, NULL);
  gmprt_lock_release(&sched->lock);
  m->runs_light = false;
}
