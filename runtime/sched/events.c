/* events.c: the timers and the poller that the Ms share, and noticing when nothing more can happen.
 *
 * Invariants:
 *   - The M in the poller sleeps no later than the earliest timer: whoever sets an earlier one
 *     interrupts it.
 *   - That M counts as awake, so a goroutine that it has claimed but not yet queued is never missed
 *     by the check for a deadlock.
 */
#include "sched/scheduler.h"

static void publish_next_timer(gmprt_runtime *rt) {
  gmprt_check(gmprt_holds(GMPRT_RANK_TIMERS));
  for (int kind = 0; kind < 2; kind++)
    if (gmprt_load_relaxed(&rt->first_timers[kind]) != gmprt_timers_first(&rt->timers, kind))
      atomic_store(&rt->first_timers[kind], gmprt_timers_first(&rt->timers, kind));
}

gmprt_time gmprt_events_next_timer(gmprt_runtime *rt) {
  return gmprt_earlier(
      atomic_load(&rt->first_timers[GMPRT_REAL_TIMERS]),
      gmprt_real_deadline(rt, atomic_load(&rt->first_timers[GMPRT_PROGRAM_TIMERS])));
}

bool gmprt_events_reserve(gmprt_runtime *rt) {
  return gmprt_timers_reserve(&rt->timers, GMPRT_REAL_TIMERS, rt->heap_count + 1) &&
         gmprt_timers_reserve(&rt->timers, GMPRT_PROGRAM_TIMERS, rt->heap_count + 1);
}

static void wake_poller_by(gmprt_runtime *rt, gmprt_time when) {
  if (when < rt->poll_until) {
    rt->poll_until = 0;
    gmprt_poller_interrupt(rt->poller);
  }
}

void gmprt_events_set_timer(gmprt_runtime *rt, gmprt_g *g, gmprt_time when) {
  gmprt_timers_add(&rt->timers, g, when);
  publish_next_timer(rt);
  wake_poller_by(rt, gmprt_real_deadline(rt, when));
}

void gmprt_events_stop_timer(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_timers_remove(&rt->timers, g);
  publish_next_timer(rt);
}

void gmprt_events_retime(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt))
    return;
  gmprt_lock_acquire(&rt->timers_lock);
  wake_poller_by(rt, gmprt_timers_next(&rt->timers, rt));
  gmprt_lock_release(&rt->timers_lock);
  if (gmprt_events_are_unwatched(rt))
    gmprt_sched_wake_m(rt);
}

static void queue_job(gmprt_m *m, gmprt_g *job) {
  if (m->p)
    gmprt_sched_push(m, job);
  else
    gmprt_sched_requeue(m->rt, job);
}

void gmprt_events_run_timers(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_time next = gmprt_events_next_timer(rt);
  gmprt_time now = next == GMPRT_NEVER ? 0 : gmprt_clock();
  if (now < next)
    return;
  gmprt_batch due = {0};
  gmprt_lock_acquire(&rt->timers_lock);
  for (gmprt_g *g; (g = gmprt_timers_take_due(&rt->timers, rt, now));)
    if (g->heap ? gmprt_heap_try_rouse(g->heap) : gmprt_wait_claim(g, GMPRT_TIMEOUT))
      gmprt_batch_add(&due, g);
  publish_next_timer(rt);
  gmprt_lock_release(&rt->timers_lock);
  for (gmprt_g *g; (g = gmprt_batch_take(&due));)
    queue_job(m, g);
}

static void queue_ready(gmprt_m *m, gmprt_batch *ready) {
  for (gmprt_g *g; (g = gmprt_batch_take(ready));) {
    if (gmprt_is_c_goroutine(g))
      queue_job(m, g);
    else if (!g->heap || g->heap->main)
      gmprt_wake(NULL, g);
    else if (gmprt_heap_deliver(g->heap, &g->job))
      queue_job(m, &g->heap->heap_g);
  }
}

static bool take_poller(gmprt_runtime *rt) {
  gmprt_race_point();
  return !gmprt_load_relaxed(&rt->polling) && !atomic_exchange(&rt->polling, true);
}

void gmprt_events_poll(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  if (!gmprt_poller_has_waiters(rt->poller) || !take_poller(rt))
    return;
  gmprt_batch ready = {0};
  gmprt_poller_poll(rt->poller, GMPRT_NOWAIT, &ready);
  atomic_store(&rt->polling, false);
  queue_ready(m, &ready);
}

static bool has_events(gmprt_runtime *rt) {
  return gmprt_events_next_timer(rt) != GMPRT_NEVER ||
         (atomic_load(&rt->started) && gmprt_poller_has_waiters(rt->poller));
}

bool gmprt_events_are_unwatched(gmprt_runtime *rt) {
  return has_events(rt) && !atomic_load(&rt->polling);
}

static gmprt_time begin_sleep(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->timers_lock);
  gmprt_time until = rt->poll_until = gmprt_timers_next(&rt->timers, rt);
  gmprt_lock_release(&rt->timers_lock);
  /* Whoever changes these after we have looked sees `polling`, and interrupts. */
  return has_events(rt) && !atomic_load(&rt->closing) ? until : GMPRT_NOWAIT;
}

bool gmprt_events_await(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  /* With every P in use, their Ms will look soon enough, and we could run nothing anyway. */
  if (!has_events(rt) || atomic_load(&rt->ps_in_use) >= gmprt_load_relaxed(&rt->procs) ||
      !take_poller(rt))
    return false;
  gmprt_batch ready = {0};
  gmprt_poller_poll(rt->poller, begin_sleep(rt), &ready);
  gmprt_lock_acquire(&rt->timers_lock);
  rt->poll_until = 0;
  gmprt_lock_release(&rt->timers_lock);
  atomic_store(&rt->polling, false);
  gmprt_spin_backoff_learn(&m->spin_backoff, 0, false);
  gmprt_lock_acquire(&rt->lock);
  m->p = gmprt_p_take(rt);
  gmprt_lock_release(&rt->lock);
  queue_ready(m, &ready);
  return true;
}

/* The caller holds the lock. An M may still sleep in the poller for a timer or a descriptor that
 * has since been withdrawn; this sends it to rest, and it then checks again. */
static bool is_quiet(gmprt_runtime *rt) {
  if (rt->holds > 0 || rt->awake_ms > 1 || gmprt_load_relaxed(&rt->global_length) > 0 ||
      has_events(rt))
    return false;
  if (atomic_load(&rt->polling))
    gmprt_poller_interrupt(rt->poller);
  return rt->awake_ms == 0;
}

bool gmprt_events_are_over(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  bool quiet = is_quiet(rt);
  rt->host_awaits_quiet = !quiet;
  gmprt_lock_release(&rt->lock);
  return quiet;
}

void gmprt_events_check_quiet(gmprt_runtime *rt) {
  if (rt->host_awaits_quiet && is_quiet(rt)) {
    rt->host_awaits_quiet = false;
    gmprt_poller_interrupt(rt->host.poller);
  }
}

void gmprt_count_listeners(gmprt_runtime *rt, int change) {
  atomic_fetch_add(&rt->listeners, change);
  if (rt->host.poller)
    gmprt_poller_interrupt(rt->host.poller);
}

void gmprt_hold(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  rt->holds++;
  gmprt_lock_release(&rt->lock);
}

void gmprt_unhold(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  rt->holds--;
  gmprt_events_check_quiet(rt);
  gmprt_lock_release(&rt->lock);
}

gmprt_poller *gmprt_poller_for(gmprt_runtime *rt, const gmprt_g *g) {
  if (g->heap && g->heap->main)
    return rt->host.poller;
  return gmprt_runtime_start(rt) == GMPRT_OK ? rt->poller : NULL;
}
