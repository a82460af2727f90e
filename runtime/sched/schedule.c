/* schedule.c: which job an M runs next. gmprt_find_runnable, near the end, is the outline.
 *
 * An M looks in the cheapest places first: its P's next-slot, its ring, the global queue, its
 * poller, and then other Ps' queues. If all are empty it gives up the P and sleeps.
 *
 * An M that has a P and is searching other Ps is "spinning". Waking a thread costs a system call,
 * so a waker starts an M only if none is spinning, and otherwise trusts that one to find the job.
 * In return, a spinning M that finds a job must wake a successor if more work waits. A burst of
 * jobs thus brings in the Ms one after another, and a trickle wakes none.
 *
 * Small bursts of very short jobs would bring in an M each time, at a greater cost than the jobs'.
 * So an M that was hardly needed "stands by": it counts as spinning, but takes short sleeps for as
 * long as the others keep running out of work. So does an M that has been taking C goroutines which
 * are shorter than the cache misses of moving them.
 *
 * Fairness:
 *   - A job from the next-slot continues its waker's slice, so a pair that wake each other cannot
 *     keep the ring waiting for longer than one slice.
 *   - Every 61st pick, and at the end of each slice, the M looks at the events and the global queue
 *     even though its own queue has jobs.
 */
#include "sched/scheduler.h"

enum {
  GLOBAL_INTERVAL = 61,   /* Prime, so that it does not fall in step with a program's pattern. */
  NEXT_SLOT_GRACE = 3000, /* Nanoseconds. A switch between goroutines takes far less. */
  SPINNING_SLEEP = 50000,
  LONGEST_STANDBY_SLEEP = 250000,
  SHORT_BURST = 8000, /* Work that one M finishes about as soon as another could be woken. */
  MOVE_COST = 150,    /* What the cache misses of losing a C goroutine cost the P that made it. */
  SHORT_MOVED_JOB = 1000, /* One that took the thief longer, misses and all, was worth moving. */
  LONGEST_ABSENCE = 4000000,
  RETRY_AFTER = 5000000
};

static bool slice_is_over(const gmprt_m *m) {
  return gmprt_load_relaxed(&m->ticks) >= GMPRT_TICKS_PER_SLICE;
}

static bool has_surplus_ps(gmprt_runtime *rt) {
  return gmprt_load_relaxed(&rt->sched.ps_in_use) > gmprt_load_relaxed(&rt->procs);
}

/* Spinning */

/* The spinning Ms, but for one that stands by. A hint. */
static int searching_ms(gmprt_sched *sched) {
  return gmprt_load_relaxed(&sched->spinning) - gmprt_load_relaxed(&sched->has_standby);
}

static void start_spinning(gmprt_m *m) {
  if (!m->spinning)
    atomic_fetch_add(&m->rt->sched.spinning, 1);
  m->spinning = true;
}

/* At most half of the Ps in use spin, or a program with little work would keep every CPU busy. */
static bool become_spinning(gmprt_m *m) {
  gmprt_sched *sched = &m->rt->sched;
  if (!m->spinning && 2 * searching_ms(sched) < gmprt_load_relaxed(&sched->ps_in_use))
    start_spinning(m);
  return m->spinning;
}

/* Returns whether it was spinning. If so, wakers may have counted on it, and it must look again. */
static bool reset_spinning(gmprt_m *m) {
  gmprt_race_point();
  bool was_spinning = m->spinning;
  if (was_spinning)
    atomic_fetch_sub(&m->rt->sched.spinning, 1);
  m->spinning = false;
  return was_spinning;
}

/* Standing by */

/* Each of these two counts something that the other Ms do often while they need no help. */
static unsigned count_lulls(gmprt_runtime *rt) { return gmprt_load_relaxed(&rt->sched.lulls); }

static unsigned count_jobs_from_rings(gmprt_runtime *rt) {
  unsigned count = 0;
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    count += gmprt_load_relaxed(&rt->ps[i]->queue.head);
  return count;
}

/* Leaves the work to the other Ms while `count` rises once in each `period`, but not past `until`.
 * To wakers this is one more spinning M, and it searches like one afterwards. So a job that comes
 * while the others are held up waits for two short sleeps at most. Returns the number of sleeps. */
static unsigned stand_by(gmprt_m *m, unsigned (*count)(gmprt_runtime *rt), gmprt_time period,
                         gmprt_time until) {
  gmprt_runtime *rt = m->rt;
  if (gmprt_load_relaxed(&rt->sched.has_standby) || atomic_exchange(&rt->sched.has_standby, true))
    return 0;
  start_spinning(m);
  unsigned sleeps = 0;
  gmprt_time pause = SPINNING_SLEEP;
  for (bool keep_up = true; keep_up && !gmprt_is_closing(rt) && !has_surplus_ps(rt); sleeps++) {
    unsigned before = count(rt);
    gmprt_time since = m->searched_at;
    gmprt_note_sleep(&m->note, since + pause);
    pause = gmprt_earlier(pause + pause / 4, LONGEST_STANDBY_SLEEP);
    m->searched_at = gmprt_clock();
    keep_up = count(rt) - before > (m->searched_at - since) / period && m->searched_at < until;
  }
  atomic_store(&rt->sched.has_standby, false);
  return sleeps;
}

/* Called when the M has run all that it took from others. If those were short, it stands by while
 * every other P in use gets through its ring faster than jobs could be moved. If they turn out not
 * to, it has lost a sleep, and so does not try again for a while. */
static void leave_short_jobs(gmprt_m *m) {
  gmprt_time now = gmprt_clock();
  int others = gmprt_load_relaxed(&m->rt->sched.ps_in_use) - 1;
  bool were_short = now - m->moved.since < (gmprt_time)m->moved.count * SHORT_MOVED_JOB;
  if (gmprt_vary(were_short, true) && others > 0 && now >= m->moved.keep_until) {
    m->searched_at = now;
    if (stand_by(m, count_jobs_from_rings, MOVE_COST / others + 1, now + LONGEST_ABSENCE) == 1)
      m->moved.keep_until = now + RETRY_AFTER;
    now = m->searched_at;
  }
  m->moved.count = 0;
  m->moved.since = now;
}

/* The M's own queue */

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
  return g ? g : in_new_slice(m, gmprt_runq_get(&m->p->queue));
}

/* Fails when fairness calls for a wider look. That sends the M to gmprt_find_runnable. */
static inline gmprt_g *pick_quickly(gmprt_m *m, gmprt_g *(*take)(gmprt_m *m)) {
  unsigned tick = gmprt_load_relaxed(&m->p->sched_tick) + 1;
  if (gmprt_unlikely(tick % GLOBAL_INTERVAL == 0 || slice_is_over(m)))
    return NULL;
  gmprt_g *g = take(m);
  if (g)
    gmprt_store_relaxed(&m->p->sched_tick, tick);
  return g;
}

gmprt_g *gmprt_next_local(gmprt_m *m) { return pick_quickly(m, take_local); }

/* If sysmon takes the P just after the check, this M is one more thief, which does no harm. */
gmprt_g *gmprt_next_in_job(gmprt_m *m) {
  return m->p && gmprt_load_relaxed(&m->p->job_m) == m ? pick_quickly(m, take_next) : NULL;
}

/* The job in the next-slot would continue the slice that has ended, so it goes to the back. */
static void end_slice(gmprt_m *m) {
  gmprt_store_relaxed(&m->ticks, 0);
  gmprt_g *g = gmprt_runq_swap_next(&m->p->queue, NULL);
  if (g)
    gmprt_local_runq_put(m, g);
}

/* Looks everywhere but in other Ps' queues. */
static gmprt_g *take_queued(gmprt_m *m) {
  gmprt_counter_add(&m->p->sched_tick, 1);
  bool global_is_due =
      gmprt_load_relaxed(&m->p->sched_tick) % GLOBAL_INTERVAL == 0 || slice_is_over(m);
  gmprt_check_events(m);
  if (slice_is_over(m))
    end_slice(m);
  /* A job whose slice has ended is in the global queue. Run at once, it would pass the ring. */
  gmprt_g *g = global_is_due ? gmprt_global_runq_get(m, 1) : NULL;
  if (g)
    gmprt_local_runq_put(m, g);
  if ((g = take_local(m)))
    return g;
  if (m->moved.count >= GMPRT_RUNQ_SIZE / 4)
    leave_short_jobs(m);
  if ((g = in_new_slice(m, gmprt_global_runq_get(m, GMPRT_RUNQ_SIZE / 2))))
    return g;
  gmprt_check_own_poller(m);
  return take_local(m);
}

/* Stealing */

/* A job in a next-slot is best left to its own P, which is usually about to run it. Two goroutines
 * that take turns would otherwise be pulled apart at every message. So this takes the job only if
 * that P begins nothing for a moment, and otherwise sets `*saw_progress`. */
static gmprt_g *steal_next(gmprt_p *victim, bool *saw_progress) {
  gmprt_g *g = gmprt_load_relaxed(&victim->queue.next);
  if (!g)
    return NULL;
  unsigned tick = gmprt_load_relaxed(&victim->sched_tick);
  for (gmprt_time until = gmprt_clock() + NEXT_SLOT_GRACE; gmprt_clock() < until;)
    gmprt_relax();
  if (gmprt_load_relaxed(&victim->sched_tick) == tick &&
      atomic_compare_exchange_strong(&victim->queue.next, &g, NULL))
    return g;
  *saw_progress = true;
  return NULL;
}

/* Tries every ring, and then every next-slot. It starts at a random P, so that thieves spread. */
static gmprt_g *steal_work(gmprt_m *m, bool *saw_progress) {
  gmprt_runtime *rt = m->rt;
  uint32_t count = (uint32_t)atomic_load(&rt->p_count);
  gmprt_assert(count > 0);
  uint32_t first = gmprt_random(&m->random, count);
  for (uint32_t i = 0; i < 2 * count; i++) {
    gmprt_p *victim = rt->ps[(first + i) % count];
    if (victim == m->p)
      continue;
    bool from_ring = i < count;
    unsigned stolen = from_ring ? gmprt_runq_steal(&m->p->queue, &victim->queue) : 0;
    gmprt_race_point();
    gmprt_g *g = from_ring ? gmprt_runq_get(&m->p->queue) : steal_next(victim, saw_progress);
    gmprt_counter_add(&m->p->steals, from_ring ? stolen : g != NULL);
    m->moved.count += g && g->kind == GMPRT_G_C ? stolen : 0;
    if (g && gmprt_is_tracing(rt))
      rt->hooks.trace->steal(rt, m->p);
    if (g)
      return g;
  }
  return NULL;
}

/* Searching */

/* Searches at least once, and for `duration`. While another P passes jobs through its next-slot,
 * this M goes on with short sleeps, and still counts as spinning. If it went idle instead, that P
 * would pay for a system call to wake it again at the very next job. */
static gmprt_g *spin(gmprt_m *m, gmprt_time duration) {
  gmprt_time until = m->searched_at + duration;
  for (bool is_first = true;; is_first = false) {
    bool saw_progress = false;
    gmprt_g *g = gmprt_global_runq_get(m, GMPRT_RUNQ_SIZE / 2);
    if (g || (g = steal_work(m, &saw_progress)))
      return in_new_slice(m, g);
    if (saw_progress) {
      gmprt_note_sleep(&m->note, gmprt_clock() + SPINNING_SLEEP);
      if (gmprt_is_closing(m->rt) || has_surplus_ps(m->rt))
        return NULL;
      m->searched_at = gmprt_clock();
      if ((g = take_queued(m)))
        return g;
    } else if (m->searched_at >= until) {
      return NULL;
    } else {
      if (is_first) /* Relaxed, and two Ms may count as one: it is only a hint. */
        gmprt_counter_add(&m->rt->sched.lulls, 1);
      m->searched_at = gmprt_spin_backoff_pause(&m->spin_backoff, m->searched_at);
    }
  }
}

/* For an M whose own queue is empty. */
static gmprt_g *search(gmprt_m *m) {
  gmprt_time last_search = m->searched_at;
  m->searched_at = gmprt_clock();
  if (gmprt_vary(m->searched_at - last_search < SHORT_BURST, true) &&
      searching_ms(&m->rt->sched) > m->spinning)
    stand_by(m, count_lulls, SHORT_BURST, GMPRT_NEVER);
  if (!become_spinning(m))
    return NULL;
  gmprt_time duration = gmprt_spin_backoff_begin(&m->spin_backoff, m->rt->cpus, m->searched_at);
  gmprt_g *g = spin(m, duration);
  if (g && duration > 0)
    gmprt_spin_backoff_succeed(&m->spin_backoff);
  return g;
}

/* Gives up the P. A job may have been queued since our last look, by a waker who woke nobody,
 * because we were spinning or had the last P. So we look once more, after both have changed, and
 * take a P again if there is a job. An M that was not spinning may leave that to one that is.
 * We then count as spinning, so that if we come upon another job first, we wake a successor. */
static void release_p(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->sched.lock);
  gmprt_idle_p_put(rt, m->p);
  gmprt_lock_release(&rt->sched.lock);
  m->p = NULL;
  bool was_spinning = reset_spinning(m);
  gmprt_race_point();
  if (gmprt_has_queued_jobs(rt) && (was_spinning || atomic_load(&rt->sched.spinning) == 0) &&
      gmprt_acquire_p(m))
    start_spinning(m);
}

/* The whole search */

/* Returns a job, or gives up the P. */
static gmprt_g *find_with_p(gmprt_m *m) {
  if (gmprt_unlikely(has_surplus_ps(m->rt))) {
    reset_spinning(m);
    gmprt_handoff_own_p(m);
    return NULL;
  }
  gmprt_g *g = take_queued(m);
  if (!g && !(g = search(m)))
    release_p(m);
  return g;
}

gmprt_g *gmprt_find_runnable(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  while (!gmprt_is_closing(rt)) {
    gmprt_g *g = m->p ? NULL : gmprt_light_get(m);
    if (g)
      return in_new_slice(m, g);
    /* Without a P, one M sleeps in each poller, and the others on their notes. */
    if (!m->p && !gmprt_sleep_in_netpoll(m) && !gmprt_stop_m(m))
      break;
    g = m->p ? find_with_p(m) : NULL;
    if (!g)
      continue;
    /* This M is about to be busy, so another must take over whatever it was counted on for. */
    if (g->kind == GMPRT_G_HEAP)
      gmprt_unwatch_heap(gmprt_job_of(g->heap));
    bool was_spinning = reset_spinning(m);
    bool has_more = was_spinning ? gmprt_has_queued_jobs(rt) : gmprt_runq_length(&m->p->queue) > 0;
    if (gmprt_needs_spinning_m(rt) && (has_more || gmprt_events_are_unwatched(rt)))
      gmprt_wake_p(rt);
    return g;
  }
  return NULL;
}

bool gmprt_jobs_wait_for(gmprt_m *m) {
  return gmprt_runq_length(&m->p->queue) > 0 || gmprt_load_relaxed(&m->rt->sched.global_length) > 0;
}

/* A job that nothing waits behind keeps running, which spares it a trip through the queues. Raising
 * `sched_tick` tells sysmon that it is not stuck. */
bool gmprt_must_yield(gmprt_m *m, bool computes) {
  gmprt_runtime *rt = m->rt;
  if (gmprt_is_closing(rt) || !gmprt_reacquire_p(m))
    return true;
  gmprt_counter_add(&m->p->sched_tick, 1);
  gmprt_set_computes(rt, m->p, computes);
  gmprt_check_events(m);
  bool must = gmprt_jobs_wait_for(m) || has_surplus_ps(rt);
  gmprt_store_relaxed(&m->ticks, must ? GMPRT_TICKS_PER_SLICE : 0);
  gmprt_enter_job(m);
  if (!must)
    gmprt_watch_events(rt);
  return must;
}
