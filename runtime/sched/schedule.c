/* schedule.c: which job an M runs next.
 *
 * In order: the P's next-slot, its ring, the global queue, the poller, and other Ps' queues.
 *
 * Fairness:
 *   - A job from the next-slot continues its waker's slice, so a pair that wake each other cannot
 *     keep the ring waiting for longer than one slice.
 *   - Every 61st pick, and at the end of each slice, the timers and the global queue come first.
 *   - At most half as many Ms spin as are working, so idle cores do not burn.
 */
#include "sched/scheduler.h"

enum {
  DUTY_INTERVAL = 61, /* Prime, so that it does not fall in step with a program's own pattern. */
  NEXT_SLOT_GRACE = 3000,
  NAP = 50000
};

static bool slice_is_over(const gmprt_m *m) { return gmprt_load_relaxed(&m->ticks) >= 2; }

static bool has_surplus_ps(gmprt_runtime *rt) {
  return gmprt_load_relaxed(&rt->ps_in_use) > gmprt_load_relaxed(&rt->procs);
}

static gmprt_g *in_new_slice(gmprt_m *m, gmprt_g *g) {
  if (g)
    gmprt_store_relaxed(&m->ticks, 0);
  return g;
}

static gmprt_g *take_next(gmprt_m *m) {
  gmprt_runq *queue = &m->p->queue;
  return gmprt_load_relaxed(&queue->next) ? gmprt_runq_swap_next(queue, NULL) : NULL;
}

static gmprt_g *take_local(gmprt_m *m) {
  gmprt_g *g = take_next(m);
  return g ? g : in_new_slice(m, gmprt_runq_pop(&m->p->queue));
}

static inline gmprt_g *pick_routinely(gmprt_m *m, gmprt_g *(*take)(gmprt_m *m)) {
  unsigned picks = gmprt_load_relaxed(&m->p->picks) + 1;
  if (gmprt_unlikely(picks % DUTY_INTERVAL == 0 || slice_is_over(m)))
    return NULL;
  gmprt_g *g = take(m);
  if (g)
    gmprt_store_relaxed(&m->p->picks, picks);
  return g;
}

gmprt_g *gmprt_sched_next(gmprt_m *m) { return pick_routinely(m, take_local); }

/* If the monitor takes the P just after the look, this M is one more thief, which does no harm. */
gmprt_g *gmprt_sched_next_on_loan(gmprt_m *m) {
  return m->p && gmprt_load_relaxed(&m->p->lent_to) == m ? pick_routinely(m, take_next) : NULL;
}

static void end_slice(gmprt_m *m) {
  gmprt_store_relaxed(&m->ticks, 0);
  gmprt_events_poll(m);
  gmprt_g *g = gmprt_runq_swap_next(&m->p->queue, NULL);
  if (g)
    gmprt_sched_push(m, g);
}

static gmprt_g *take_queued(gmprt_m *m) {
  gmprt_counter_add(&m->p->picks, 1);
  bool global_first = gmprt_load_relaxed(&m->p->picks) % DUTY_INTERVAL == 0 || slice_is_over(m);
  gmprt_events_run_timers(m);
  if (slice_is_over(m))
    end_slice(m);
  /* At the back of the ring, so that the jobs that were there already keep their turn. */
  gmprt_g *g = global_first ? gmprt_sched_take_global(m, 1) : NULL;
  if (g)
    gmprt_sched_push(m, g);
  if ((g = take_local(m)) || (g = in_new_slice(m, gmprt_sched_take_global(m, GMPRT_RUNQ_SIZE / 2))))
    return g;
  gmprt_events_poll(m);
  return take_local(m);
}

/* A job in a next-slot is best left to its own P, which is usually about to run it. Takes it only
 * if that P has begun nothing for a moment, and otherwise sets `*lively`. */
static gmprt_g *steal_next(gmprt_p *victim, bool *lively) {
  gmprt_g *g = gmprt_load_relaxed(&victim->queue.next);
  if (!g)
    return NULL;
  unsigned picks = gmprt_load_relaxed(&victim->picks);
  for (gmprt_time until = gmprt_clock() + NEXT_SLOT_GRACE; gmprt_clock() < until;)
    gmprt_relax();
  if (gmprt_load_relaxed(&victim->picks) == picks &&
      atomic_compare_exchange_strong(&victim->queue.next, &g, NULL))
    return g;
  *lively = true;
  return NULL;
}

static gmprt_g *steal(gmprt_m *m, bool *lively) {
  gmprt_runtime *rt = m->rt;
  uint32_t count = (uint32_t)atomic_load(&rt->p_count);
  gmprt_assert(count > 0);
  uint32_t first = gmprt_random(&m->random, count);
  for (uint32_t i = 0; i < 2 * count; i++) { /* Every ring, then every next-slot. */
    gmprt_p *victim = rt->ps[(first + i) % count];
    if (victim == m->p)
      continue;
    unsigned stolen = i < count ? gmprt_runq_steal(&m->p->queue, &victim->queue) : 0;
    gmprt_race_point();
    gmprt_g *g = i < count ? gmprt_runq_pop(&m->p->queue) : steal_next(victim, lively);
    gmprt_counter_add(&m->p->steals, i < count ? stolen : g != NULL);
    if (g) {
      gmprt_trace_steal(rt, m->p);
      return g;
    }
  }
  return NULL;
}

static bool start_spinning(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  if (!m->spinning && 2 * gmprt_load_relaxed(&rt->spinning) < gmprt_load_relaxed(&rt->ps_in_use)) {
    m->spinning = true;
    atomic_fetch_add(&rt->spinning, 1);
  }
  return m->spinning;
}

static bool stop_spinning(gmprt_m *m) {
  gmprt_race_point();
  bool was_spinning = m->spinning;
  if (was_spinning)
    atomic_fetch_sub(&m->rt->spinning, 1);
  m->spinning = false;
  return was_spinning;
}

/* While another P passes jobs through its next-slot, this M naps but still counts as spinning. If
 * it went idle, that P would pay for a system call to wake it again at the very next job. */
static gmprt_g *search(gmprt_m *m, gmprt_time spin) {
  gmprt_time until = gmprt_clock() + spin;
  for (;;) {
    bool lively = false;
    gmprt_g *g = gmprt_sched_take_global(m, GMPRT_RUNQ_SIZE / 2);
    if (g || (g = steal(m, &lively)))
      return in_new_slice(m, g);
    if (lively)
      gmprt_note_sleep(&m->note, gmprt_clock() + NAP);
    else if (gmprt_clock() >= until)
      return NULL;
    if (lively && (gmprt_load_relaxed(&m->rt->closing) || has_surplus_ps(m->rt)))
      return NULL;
    if (lively && (g = take_queued(m)))
      return g;
    gmprt_relax();
  }
}

/* Gives up the P, and takes one again if a job arrived while its waker thought that we would see
 * it. */
static void release_p(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->lock);
  gmprt_p_put(rt, m->p);
  gmprt_lock_release(&rt->lock);
  m->p = NULL;
  bool was_spinning = stop_spinning(m);
  gmprt_race_point();
  if (!gmprt_sched_has_jobs(rt) || (!was_spinning && atomic_load(&rt->spinning) > 0))
    return;
  gmprt_lock_acquire(&rt->lock);
  m->p = gmprt_p_take(rt);
  gmprt_lock_release(&rt->lock);
}

static gmprt_g *find_with_p(gmprt_m *m) {
  if (gmprt_unlikely(has_surplus_ps(m->rt))) {
    stop_spinning(m);
    gmprt_p_hand_off(m->rt, m->p);
    m->p = NULL;
    return NULL;
  }
  gmprt_g *g = take_queued(m);
  if (!g && start_spinning(m)) {
    gmprt_time spin = gmprt_spin_backoff_begin(&m->spin_backoff, m->rt->cpus);
    if ((g = search(m, spin)) && spin > 0)
      gmprt_spin_backoff_reward(&m->spin_backoff);
  }
  if (!g)
    release_p(m);
  return g;
}

gmprt_g *gmprt_sched_find(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  while (!gmprt_load_relaxed(&rt->closing)) {
    if (!m->p && !gmprt_events_await(m) && !gmprt_m_idle(m))
      break;
    gmprt_g *g = m->p ? find_with_p(m) : NULL;
    if (!g)
      continue;
    /* Wakers counted on this M to look. Now that it is busy, another must take over. */
    bool was_spinning = stop_spinning(m);
    bool has_more = was_spinning ? gmprt_sched_has_jobs(rt) : gmprt_runq_length(&m->p->queue) > 0;
    if (has_more || gmprt_events_are_unwatched(rt))
      gmprt_sched_wake_m(rt);
    return g;
  }
  return NULL;
}

bool gmprt_sched_must_yield(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  if (gmprt_load_relaxed(&rt->closing) || !gmprt_p_claim(m))
    return true;
  gmprt_counter_add(&m->p->picks, 1);
  gmprt_events_run_timers(m);
  gmprt_events_poll(m);
  bool must = gmprt_runq_length(&m->p->queue) > 0 || gmprt_load_relaxed(&rt->global_length) > 0 ||
              has_surplus_ps(rt);
  gmprt_store_relaxed(&m->ticks, must ? 2 : 0);
  gmprt_p_lend(m);
  if (!must && gmprt_events_are_unwatched(rt))
    gmprt_sched_wake_m(rt);
  return must;
}
