/* p_timers.c: the timers of C goroutines and of idle heaps. As in Go, each P has a set of them.
 *
 * A timer goes to the P on which it is set, so the set's lock is nearly always taken by one thread.
 * That thread looks at the set between jobs. But the P may be idle, or its job long. So every busy
 * M now and then looks at the other sets too, and the M in the first poller sleeps until the
 * earliest timer of all.
 *
 * Most timers belong to goroutines in heaps, and stay in their heap's own set. An idle heap puts
 * only its first here.
 *
 * Invariant: the M in the first poller sleeps no later than the earliest timer. Whoever sets one
 * writes `first` and then reads `poll_until`, and that M writes `poll_until` and then reads every
 * `first`. All four are sequentially consistent, so one of the two sees the other.
 */
#include "sched/scheduler.h"

/* Reading without a lock */

gmprt_time gmprt_first_timer(gmprt_runtime *rt, gmprt_timer_kind kind) {
  gmprt_time first = GMPRT_NEVER;
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    first = gmprt_earlier(first, atomic_load(&rt->ps[i]->timers.first[kind]));
  return first;
}

gmprt_time gmprt_next_timer(gmprt_runtime *rt) {
  return gmprt_earlier(gmprt_first_timer(rt, GMPRT_REAL_TIMERS),
                       gmprt_real_deadline(rt, gmprt_first_timer(rt, GMPRT_PROGRAM_TIMERS)));
}

/* The M that sleeps until the next timer */

/* While it looks, `poll_until` is GMPRT_NEVER, so that any new timer interrupts it. */
gmprt_time gmprt_begin_timer_sleep(gmprt_runtime *rt) {
  gmprt_time unknown = GMPRT_NEVER;
  atomic_store(&rt->poll_until, unknown);
  gmprt_race_point();
  gmprt_time until = gmprt_next_timer(rt);
  atomic_compare_exchange_strong(&rt->poll_until, &unknown, until);
  return until;
}

void gmprt_end_timer_sleep(gmprt_runtime *rt) { atomic_store(&rt->poll_until, 0); }

/* Clearing `poll_until` spares later callers a second interrupt. */
static void wake_poller_by(gmprt_runtime *rt, gmprt_time when) {
  gmprt_race_point();
  if (when < atomic_load(&rt->poll_until) && atomic_exchange(&rt->poll_until, 0) != 0)
    rt->hooks.netpoll->interrupt(rt->pollers[0].poller);
}

void gmprt_clock_changed(gmprt_runtime *rt) {
  if (gmprt_is_forked(rt))
    return;
  wake_poller_by(rt, gmprt_next_timer(rt));
  gmprt_watch_events(rt);
}

/* Setting and stopping */

/* Other Ms read `first`, so it is written only when it changes. */
static void publish_and_unlock(gmprt_runtime *rt, gmprt_p_timers *timers) {
  for (int kind = 0; kind < 2; kind++) {
    gmprt_time before = gmprt_load_relaxed(&timers->first[kind]);
    gmprt_time first = gmprt_timers_first(&timers->set, kind);
    if (first != before)
      atomic_store(&timers->first[kind], first);
    if (first < before)
      wake_poller_by(rt, gmprt_real_deadline(rt, first));
  }
  gmprt_lock_release(&timers->lock);
}

/* Makes room for one more timer or heap. The caller holds the lock. */
static bool reserve(gmprt_p_timers *timers) {
  size_t more = gmprt_load_relaxed(&timers->heap_count) + 1;
  return gmprt_timers_reserve(&timers->set, GMPRT_REAL_TIMERS, more) &&
         gmprt_timers_reserve(&timers->set, GMPRT_PROGRAM_TIMERS, more);
}

static void stop(gmprt_runtime *rt, gmprt_p *p, gmprt_g *g) {
  gmprt_lock_acquire(&p->timers.lock);
  gmprt_timers_remove(&p->timers.set, g);
  publish_and_unlock(rt, &p->timers);
}

/* Any P will do, since each set has its lock. A runtime that has started has at least one. */
static gmprt_p *nearest_p(gmprt_runtime *rt, const gmprt_m *m) {
  return m && m->rt == rt && m->p ? m->p : rt->ps[0];
}

GMPRT_NOINLINE bool gmprt_set_timer(gmprt_c_goroutine *self, gmprt_time when, gmprt_time also) {
  gmprt_p *p = nearest_p(self->rt, self->m);
  gmprt_lock_acquire(&p->timers.lock);
  bool has_room = reserve(&p->timers);
  if (has_room) {
    self->timer_p = p;
    gmprt_timers_add(&p->timers.set, &self->g, when);
    gmprt_timers_add(&p->timers.set, &self->g, also);
  }
  publish_and_unlock(self->rt, &p->timers);
  return has_room;
}

GMPRT_NOINLINE void gmprt_stop_timer(gmprt_c_goroutine *self) {
  stop(self->rt, self->timer_p, &self->g);
  self->timer_p = NULL;
}

/* Relaxed: a count that is seen too high only keeps more room. The caller holds the lock of `p`. */
static bool make_room_for_heap(gmprt_heap_job *job, gmprt_p *p) {
  if (!reserve(&p->timers))
    return false;
  atomic_fetch_add_explicit(&p->timers.heap_count, 1, memory_order_relaxed);
  job->events.timer_p = p;
  return true;
}

static void free_room_of_heap(gmprt_p *p) {
  atomic_fetch_sub_explicit(&p->timers.heap_count, 1, memory_order_relaxed);
}

bool gmprt_timers_add_heap(gmprt_heap_job *job) {
  gmprt_p *p = nearest_p(job->rt, gmprt_this_thread()->m);
  gmprt_lock_acquire(&p->timers.lock);
  bool has_room = make_room_for_heap(job, p);
  gmprt_lock_release(&p->timers.lock);
  return has_room;
}

void gmprt_timers_remove_heap(gmprt_heap_job *job) {
  if (job->events.has_timer)
    stop(job->rt, job->events.timer_p, &job->heap_g);
  free_room_of_heap(job->events.timer_p);
}

/* Locks the timers that have room for the heap, which are those of `p` if it can move there. */
static gmprt_p_timers *move_and_lock(gmprt_heap_job *job, gmprt_p *p) {
  gmprt_p *old = job->events.timer_p;
  if (p && p != old) {
    if (job->events.has_timer)
      stop(job->rt, old, &job->heap_g);
    gmprt_lock_acquire(&p->timers.lock);
    if (make_room_for_heap(job, p)) {
      free_room_of_heap(old);
      return &p->timers;
    }
    gmprt_lock_release(&p->timers.lock);
  }
  gmprt_lock_acquire(&old->timers.lock);
  return &old->timers;
}

/* Under the lock, so that the timer cannot fire before the heap is idle. */
bool gmprt_try_idle_with_timer(gmprt_heap *heap, gmprt_p *p) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  gmprt_runtime *rt = job->rt;
  bool has_timer = gmprt_timers_count(&job->timers) > 0;
  if (!has_timer && !job->events.has_timer)
    return gmprt_heap_try_idle(heap);
  gmprt_p_timers *timers = move_and_lock(job, has_timer ? p : NULL);
  job->events.has_timer = has_timer;
  gmprt_timers_remove(&timers->set, &job->heap_g);
  for (int kind = 0; kind < 2; kind++)
    gmprt_timers_add(&timers->set, &job->heap_g, gmprt_timers_first(&job->timers, kind));
  bool idle = gmprt_heap_try_idle(heap);
  publish_and_unlock(rt, timers);
  return idle;
}

/* Firing */

/* The deadline of the set's next timer if that is due, or else GMPRT_NEVER. Real
 * times are less than the program's, so comparing the results gives the order of a single set. */
static gmprt_time first_due(gmprt_runtime *rt, gmprt_p_timers *timers, gmprt_time now) {
  for (int kind = 0; kind < 2; kind++) {
    gmprt_time first = atomic_load(&timers->first[kind]);
    if (gmprt_real_deadline(rt, first) <= now)
      return first;
  }
  return GMPRT_NEVER;
}

static bool is_next_by(const gmprt_timers *set, gmprt_time now, gmprt_time last) {
  gmprt_time real = gmprt_timers_first(set, GMPRT_REAL_TIMERS);
  return (real <= now ? real : gmprt_timers_first(set, GMPRT_PROGRAM_TIMERS)) <= last;
}

/* Fires those that are due, up to the deadline `last`. A timer may lose to another waker, who has
 * then queued the job. A heap is only woken here, and finds out for itself which of its goroutines
 * are due. */
static void fire(gmprt_m *m, gmprt_p_timers *timers, gmprt_time now, gmprt_time last) {
  gmprt_batch due = {0};
  gmprt_lock_acquire(&timers->lock);
  for (gmprt_g *g; is_next_by(&timers->set, now, last) &&
                   (g = gmprt_timers_take_due(&timers->set, m->rt, now));)
    if (g->kind == GMPRT_G_HEAP ? gmprt_heap_try_wake(g->heap) : gmprt_wait_claim(g, GMPRT_TIMEOUT))
      gmprt_batch_add(&due, g);
  publish_and_unlock(m->rt, timers);
  for (gmprt_g *g; (g = gmprt_batch_take(&due));)
    gmprt_queue_job(m, g);
}

/* Merges the sets, so that those that are due are queued in the order of their deadlines. */
void gmprt_check_all_timers(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  for (gmprt_time now = gmprt_clock(), second = 0; second != GMPRT_NEVER;) {
    gmprt_p_timers *earliest = NULL;
    gmprt_time first = second = GMPRT_NEVER;
    for (int i = atomic_load(&rt->p_count); i-- > 0;) {
      gmprt_time due = first_due(rt, &rt->ps[i]->timers, now);
      second = gmprt_earlier(second, due < first ? first : due);
      earliest = due < first ? &rt->ps[i]->timers : earliest;
      first = gmprt_earlier(first, due);
    }
    if (earliest)
      fire(m, earliest, now, second);
  }
}

/* With one P in use, timers fire in one order, even those that other Ps had before `procs` fell. */
void gmprt_check_own_timers(gmprt_m *m, gmprt_time now) {
  gmprt_runtime *rt = m->rt;
  if (first_due(rt, &m->p->timers, now) == GMPRT_NEVER)
    return;
  if (gmprt_load_relaxed(&rt->procs) == 1)
    gmprt_check_all_timers(m);
  else
    fire(m, &m->p->timers, now, GMPRT_NEVER);
}
