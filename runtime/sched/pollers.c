/* pollers.c: the pollers that the Ms serve, and who watches each.
 *
 * Go has one poller, and one thread at a time carries all its events to the others. Here there is
 * one for each P, made on first need, and a heap keeps to one of them. While a heap has work it
 * polls for itself. When it goes idle, its M usually has nothing else to do, and sleeps in that
 * poller. The next event then wakes that M, which runs the heap: no other thread takes part.
 *
 * The first poller is for the rest: the M that sleeps there also waits for the earliest timer. It
 * has descriptors only for plain threads, or where no more pollers can be had.
 *
 * A poller *needs watching* while an idle heap waits in it, or a goroutine that will not poll it
 * for itself, or a *busy* heap: one that has run for a slice without going idle, and so might poll
 * only once a slice. None has a thread of its own. Busy Ms look at them all now and then.
 *
 * Invariants:
 *   - While a P is idle, each poller that needs watching has an M in it, or an M is spinning.
 *     Whoever may have broken that looks afterwards, and wakes one. That M watches one poller, and
 *     wakes another for the next. If no thread can be started, sysmon has the sleepers look around.
 *   - One M at a time polls a poller. Others need not wait for it, as it queues whatever it finds.
 */
#include "sched/scheduler.h"

/* Nanoseconds for each P, since both the cost of a look and the number who look grow with those. */
enum { LOOK_AROUND_INTERVAL = 50000 };

/* Giving pollers out */

bool gmprt_add_poller(gmprt_runtime *rt) {
  gmprt_poller *poller = rt->hooks.netpoll->open();
  if (poller) {
    rt->pollers[gmprt_load_relaxed(&rt->poller_count)].poller = poller;
    atomic_fetch_add(&rt->poller_count, 1);
  }
  return poller != NULL;
}

/* The index of the last poller that may be given out. Each may keep an M asleep in it while `procs`
 * others run, so a low `max_threads` allows fewer. One P gains nothing from a second poller. */
static int last_poller(gmprt_runtime *rt) {
  int procs = gmprt_load_relaxed(&rt->procs);
  int spare_threads = gmprt_load_relaxed(&rt->max_threads) - procs - 1;
  int last = procs < spare_threads ? procs : spare_threads;
  return procs == 1 || last < 0 ? 0 : last < GMPRT_MAX_POLLERS ? last : GMPRT_MAX_POLLERS - 1;
}

/* Returns `index` if that poller is open. If not, opens one more if it can, and returns the last.
 */
static int open_poller(gmprt_runtime *rt, int index) {
  if (gmprt_likely(index < atomic_load(&rt->poller_count)))
    return index;
  gmprt_thread_lock(&rt->threads.start_mutex);
  if (index >= gmprt_load_relaxed(&rt->poller_count))
    gmprt_add_poller(rt);
  int last = gmprt_load_relaxed(&rt->poller_count) - 1;
  gmprt_thread_unlock(&rt->threads.start_mutex);
  return index < last ? index : last;
}

/* The one with the fewest heaps. If another heap takes it first, this one chooses again. */
static void give_poller(gmprt_heap_job *job) {
  gmprt_runtime *rt = job->rt;
  int index, fewest;
  do {
    index = 0, fewest = INT32_MAX;
    for (int i = 1, last = last_poller(rt); i <= last; i++) {
      int heaps = atomic_load(&rt->pollers[i].heaps);
      index = heaps < fewest ? i : index;
      fewest = heaps < fewest ? heaps : fewest;
    }
    int opened = open_poller(rt, index);
    if (opened != index || index == 0)
      fewest = atomic_load(&rt->pollers[index = opened].heaps);
  } while (!atomic_compare_exchange_strong(&rt->pollers[index].heaps, &fewest, fewest + 1));
  job->events.poller_index = (uint8_t)index;
  job->events.poller = rt->pollers[index].poller;
}

/* For netpoll/, whose header declares it. */
gmprt_poller *gmprt_poller_for(gmprt_runtime *rt, const gmprt_g *g) {
  gmprt_heap_job *job = g->kind == GMPRT_G_IN_HEAP ? gmprt_job_of(g->heap) : NULL;
  if (job && job->is_main)
    return rt->host_poller;
  if (gmprt_sched_start(rt) != GMPRT_OK)
    return NULL;
  if (job && !job->events.poller)
    give_poller(job);
  if (job)
    return job->events.poller;
  gmprt_m *m = g->kind == GMPRT_G_C ? ((const gmprt_c_goroutine *)g)->m : NULL;
  if (!m || m->rt != rt)
    return rt->pollers[0].poller;
  int last = last_poller(rt);
  if (m->p)
    m->poller_index = last == 0 ? 0 : open_poller(rt, 1 + m->p->index % last);
  return rt->pollers[m->poller_index].poller;
}

/* What needs watching. All of this is sequentially consistent: a new waiter and a thread that is
 * going idle must not miss each other. */

static void set_watched(gmprt_heap_job *job, bool is_watched) {
  if (job->events.is_watched != is_watched)
    atomic_fetch_add(&job->rt->pollers[job->events.poller_index].watched_heaps,
                     is_watched ? 1 : -1);
  job->events.is_watched = is_watched;
}

void gmprt_watch_heap(gmprt_heap_job *job) { set_watched(job, job->events.descriptor_waits > 0); }

void gmprt_unwatch_heap(gmprt_heap_job *job) {
  if (!job->events.is_busy)
    set_watched(job, false);
}

void gmprt_pollers_remove_heap(gmprt_heap_job *job) {
  set_watched(job, false);
  if (job->events.poller)
    atomic_fetch_sub(&job->rt->pollers[job->events.poller_index].heaps, 1);
}

static bool has_waiters(gmprt_runtime *rt, int index) {
  return atomic_load(&rt->pollers[index].watched_heaps) > 0 ||
         rt->hooks.netpoll->has_waiters(rt->pollers[index].poller);
}

static bool needs_watching(gmprt_runtime *rt, int index) {
  return has_waiters(rt, index) || (index == 0 && gmprt_next_timer(rt) != GMPRT_NEVER);
}

static bool is_unwatched(gmprt_runtime *rt, int index) {
  return !atomic_load(&rt->pollers[index].polling) && needs_watching(rt, index);
}

static bool has_unwatched_waiters(gmprt_runtime *rt, int index) {
  return !atomic_load(&rt->pollers[index].polling) && has_waiters(rt, index);
}

static bool any_poller(gmprt_runtime *rt, bool (*holds)(gmprt_runtime *rt, int index)) {
  for (int i = atomic_load(&rt->poller_count); i-- > 0;)
    if (holds(rt, i))
      return true;
  return false;
}

bool gmprt_has_events(gmprt_runtime *rt) { return any_poller(rt, needs_watching); }
bool gmprt_events_are_unwatched(gmprt_runtime *rt) { return any_poller(rt, is_unwatched); }

bool gmprt_descriptors_are_unwatched(gmprt_runtime *rt) {
  return any_poller(rt, has_unwatched_waiters);
}

/* It asks first whether anybody could be woken, so that busy Ms read no pollers of others. */
void gmprt_watch_events(gmprt_runtime *rt) {
  if ((gmprt_needs_spinning_m(rt) || gmprt_all_ps_compute(rt)) && gmprt_events_are_unwatched(rt)) {
    gmprt_wake_p(rt);
    gmprt_wake_for_light(rt);
  }
}

void gmprt_interrupt_netpoll(gmprt_runtime *rt) {
  for (int i = atomic_load(&rt->poller_count); i-- > 0;)
    rt->hooks.netpoll->interrupt(rt->pollers[i].poller);
}

/* Polling */

static bool take_poller(gmprt_runtime *rt, int index) {
  atomic_bool *polling = &rt->pollers[index].polling;
  gmprt_race_point();
  return !gmprt_load_relaxed(polling) && !atomic_exchange(polling, true);
}

/* Polls without waiting, unless another M is polling. */
static gmprt_batch try_poll(gmprt_runtime *rt, int index) {
  gmprt_batch ready = {0};
  if (take_poller(rt, index)) {
    gmprt_store_relaxed(&rt->pollers[index].polled_at, gmprt_clock());
    rt->hooks.netpoll->poll(rt->pollers[index].poller, GMPRT_NOWAIT, &ready);
    atomic_store(&rt->pollers[index].polling, false);
  }
  return ready;
}

/* gmprt_wake would use the global queue here, outside a job. This M's own ring is cheaper. */
static void queue_ready(gmprt_m *m, gmprt_batch ready) {
  for (gmprt_g *g; (g = gmprt_batch_take(&ready));) {
    gmprt_heap_job *job = gmprt_job_of(g->heap);
    if (g->kind == GMPRT_G_C)
      gmprt_queue_job(m, g);
    else if (g->kind == GMPRT_G_THREAD || job->is_main)
      gmprt_wake(NULL, g);
    else if (gmprt_inbox_put(g->heap, &g->link))
      gmprt_queue_job(m, &job->heap_g);
  }
}

static void check_poller(gmprt_m *m, int index) {
  if (has_waiters(m->rt, index))
    queue_ready(m, try_poll(m->rt, index));
}

void gmprt_check_own_poller(gmprt_m *m) { check_poller(m, m->poller_index); }

/* A poller that its own M keeps up with is left alone, or its heaps would be carried off. */
void gmprt_check_events(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_time now = gmprt_clock();
  if (gmprt_vary(now < m->look_around_at, false)) {
    gmprt_check_own_timers(m, now);
    return;
  }
  gmprt_time interval = (gmprt_time)LOOK_AROUND_INTERVAL * gmprt_load_relaxed(&rt->p_count);
  m->look_around_at = now + interval;
  gmprt_check_all_timers(m);
  for (int i = atomic_load(&rt->poller_count); i-- > 0;)
    if (now - gmprt_load_relaxed(&rt->pollers[i].polled_at) >= interval / 2)
      check_poller(m, i);
}

/* An M that came to sleep in the poller meanwhile, for other waiters, has gone away again. */
void gmprt_poll_for_heap(gmprt_heap *heap) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  if (job->events.descriptor_waits == 0 || gmprt_is_forked(job->rt))
    return;
  gmprt_batch ready = try_poll(job->rt, job->events.poller_index);
  gmprt_wake_all(heap, &ready);
  gmprt_watch_events(job->rt);
}

/* Takes a poller that is unwatched, the M's own for choice. Returns its index, or -1. */
static int take_unwatched(const gmprt_m *m) {
  int count = atomic_load(&m->rt->poller_count);
  for (int i = 0; i < count; i++) {
    int index = (m->poller_index + i) % count;
    if (is_unwatched(m->rt, index) && take_poller(m->rt, index))
      return index;
  }
  return -1;
}

static gmprt_batch sleep_in(gmprt_runtime *rt, int index) {
  gmprt_batch ready = {0};
  gmprt_time until = index == 0 ? gmprt_begin_timer_sleep(rt) : GMPRT_NEVER;
  /* Whoever changes these after we have looked sees `polling`, and interrupts. */
  if (!needs_watching(rt, index) || atomic_load(&rt->closing))
    until = GMPRT_NOWAIT;
  rt->hooks.netpoll->poll(rt->pollers[index].poller, until, &ready);
  if (index == 0)
    gmprt_end_timer_sleep(rt);
  atomic_store(&rt->pollers[index].polling, false);
  return ready;
}

/* The M sleeps without a P, so that the P can run jobs meanwhile. If none is idle when it wakes,
 * what it has found goes to the global queue. */
bool gmprt_sleep_in_netpoll(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  /* With every P in use, their Ms will look soon enough, unless they all compute. */
  int index = gmprt_has_idle_p(rt) || gmprt_all_ps_compute(rt) ? take_unwatched(m) : -1;
  if (index < 0)
    return false;
  gmprt_watch_events(rt);
  gmprt_batch ready = sleep_in(rt, index);
  gmprt_spin_backoff_learn(&m->spin_backoff, 0, false);
  gmprt_acquire_p(m);
  m->poller_index = index;
  if (index == 0)
    gmprt_check_all_timers(m);
  queue_ready(m, ready);
  return true;
}
