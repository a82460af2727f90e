/* events.c: the timers and the poller that the Ms share.
 *
 * Neither has a thread of its own. Busy Ms look at both between jobs, and one M that has nothing to
 * run sleeps in the poller, with the earliest timer as its deadline.
 *
 * Go keeps timers on each P. We have one set under a lock, because nearly all timers belong to
 * goroutines in heaps, and stay in their heap's own set. An idle heap puts only its first here.
 *
 * Invariant: the M in the poller sleeps no later than the earliest timer, because whoever sets an
 * earlier one interrupts it.
 */
#include "sched/scheduler.h"

/* Every M reads these between jobs, so they are written only when they change. */
static void publish_first(gmprt_shared_timers *timers) {
  gmprt_check(gmprt_holds(GMPRT_RANK_TIMERS));
  for (int kind = 0; kind < 2; kind++)
    if (gmprt_load_relaxed(&timers->first[kind]) != gmprt_timers_first(&timers->set, kind))
      atomic_store(&timers->first[kind], gmprt_timers_first(&timers->set, kind));
}

gmprt_time gmprt_next_timer(gmprt_runtime *rt) {
  return gmprt_earlier(
      atomic_load(&rt->timers.first[GMPRT_REAL_TIMERS]),
      gmprt_real_deadline(rt, atomic_load(&rt->timers.first[GMPRT_PROGRAM_TIMERS])));
}

bool gmprt_reserve_timer(gmprt_runtime *rt) {
  return gmprt_timers_reserve(&rt->timers.set, GMPRT_REAL_TIMERS, rt->timers.heap_count + 1) &&
         gmprt_timers_reserve(&rt->timers.set, GMPRT_PROGRAM_TIMERS, rt->timers.heap_count + 1);
}

/* Clearing `poll_until` spares later callers a second interrupt. */
static void wake_poller_by(gmprt_runtime *rt, gmprt_time when) {
  if (when < rt->timers.poll_until) {
    rt->timers.poll_until = 0;
    gmprt_interrupt_netpoll(rt);
  }
}

void gmprt_set_timer(gmprt_runtime *rt, gmprt_g *g, gmprt_time when) {
  gmprt_timers_add(&rt->timers.set, g, when);
  publish_first(&rt->timers);
  wake_poller_by(rt, gmprt_real_deadline(rt, when));
}

void gmprt_stop_timer(gmprt_runtime *rt, gmprt_g *g) {
  gmprt_timers_remove(&rt->timers.set, g);
  publish_first(&rt->timers);
}

void gmprt_clock_changed(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt))
    return;
  gmprt_lock_acquire(&rt->timers.lock);
  wake_poller_by(rt, gmprt_timers_next(&rt->timers.set, rt));
  gmprt_lock_release(&rt->timers.lock);
  gmprt_watch_events(rt);
}

static void queue_job(gmprt_m *m, gmprt_g *job) {
  if (m->p)
    gmprt_local_runq_put(m, job);
  else
    gmprt_global_runq_put(m->rt, job);
}

/* A timer may lose to another waker, who has then queued the job. A heap is only woken here, and
 * finds out for itself which of its goroutines are due. */
void gmprt_check_timers(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_time next = gmprt_next_timer(rt);
  gmprt_time now = next == GMPRT_NEVER ? 0 : gmprt_clock();
  if (now < next)
    return;
  gmprt_batch due = {0};
  gmprt_lock_acquire(&rt->timers.lock);
  for (gmprt_g *g; (g = gmprt_timers_take_due(&rt->timers.set, rt, now));)
    if (g->kind == GMPRT_G_HEAP ? gmprt_heap_try_wake(g->heap) : gmprt_wait_claim(g, GMPRT_TIMEOUT))
      gmprt_batch_add(&due, g);
  publish_first(&rt->timers);
  gmprt_lock_release(&rt->timers.lock);
  for (gmprt_g *g; (g = gmprt_batch_take(&due));)
    queue_job(m, g);
}

/* gmprt_wake would use the global queue here, outside a job. This M's own ring is cheaper. */
static void queue_ready(gmprt_m *m, gmprt_batch *ready) {
  for (gmprt_g *g; (g = gmprt_batch_take(ready));) {
    if (g->kind == GMPRT_G_C)
      queue_job(m, g);
    else if (g->kind == GMPRT_G_THREAD || gmprt_job_of(g->heap)->is_main)
      gmprt_wake(NULL, g);
    else if (gmprt_inbox_put(g->heap, &g->link))
      queue_job(m, &gmprt_job_of(g->heap)->heap_g);
  }
}

/* One M polls at a time. The rest have no need to wait for it, as it queues whatever it finds. */
static bool take_poller(gmprt_runtime *rt) {
  gmprt_race_point();
  return !gmprt_load_relaxed(&rt->timers.polling) && !atomic_exchange(&rt->timers.polling, true);
}

void gmprt_check_netpoll(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  if (!rt->hooks.netpoll->has_waiters(rt->poller) || !take_poller(rt))
    return;
  gmprt_batch ready = {0};
  rt->hooks.netpoll->poll(rt->poller, GMPRT_NOWAIT, &ready);
  atomic_store(&rt->timers.polling, false);
  queue_ready(m, &ready);
}

bool gmprt_has_events(gmprt_runtime *rt) {
  return gmprt_next_timer(rt) != GMPRT_NEVER ||
         (atomic_load(&rt->started) && rt->hooks.netpoll->has_waiters(rt->poller));
}

bool gmprt_events_are_unwatched(gmprt_runtime *rt) {
  return gmprt_has_events(rt) && !atomic_load(&rt->timers.polling);
}

void gmprt_watch_events(gmprt_runtime *rt) {
  if (gmprt_events_are_unwatched(rt)) {
    gmprt_wake_p(rt);
    gmprt_wake_for_light(rt);
  }
}

/* Returns the deadline of the sleep. */
static gmprt_time begin_sleep(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->timers.lock);
  gmprt_time until = rt->timers.poll_until = gmprt_timers_next(&rt->timers.set, rt);
  gmprt_lock_release(&rt->timers.lock);
  /* Whoever changes these after we have looked sees `polling`, and interrupts. */
  return gmprt_has_events(rt) && !atomic_load(&rt->closing) ? until : GMPRT_NOWAIT;
}

/* The M sleeps without a P, so that the P can run jobs meanwhile. If none is idle when it wakes,
 * what it has found goes to the global queue. */
bool gmprt_sleep_in_netpoll(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  /* With every P in use, their Ms will look soon enough, unless they all compute. */
  bool has_idle_p = atomic_load(&rt->sched.ps_in_use) < gmprt_load_relaxed(&rt->procs);
  if (!gmprt_has_events(rt) || !(has_idle_p || gmprt_all_ps_compute(rt)) || !take_poller(rt))
    return false;
  gmprt_batch ready = {0};
  rt->hooks.netpoll->poll(rt->poller, begin_sleep(rt), &ready);
  gmprt_lock_acquire(&rt->timers.lock);
  rt->timers.poll_until = 0;
  gmprt_lock_release(&rt->timers.lock);
  atomic_store(&rt->timers.polling, false);
  gmprt_spin_backoff_learn(&m->spin_backoff, 0, false);
  if (!gmprt_acquire_p(m))
    gmprt_check_timers(m);
  queue_ready(m, &ready);
  return true;
}

/* For netpoll/, whose header declares it. */
gmprt_poller *gmprt_poller_for(gmprt_runtime *rt, const gmprt_g *g) {
  if (g->kind == GMPRT_G_IN_HEAP && gmprt_job_of(g->heap)->is_main)
    return rt->host_poller;
  return gmprt_sched_start(rt) == GMPRT_OK ? rt->poller : NULL;
}
