/* m.c: the threads that run jobs: their main loop, and how they start, sleep and are woken.
 *
 * There may be many more Ms than Ps, because a job that blocks keeps its thread. Unlike Go's, an M
 * that is no longer needed ends after a second.
 *
 * Invariants:
 *   - Whoever clears an M's `asleep` owns its `p`, `next_job` and `spinning`, and posts its note.
 *   - At least one M has started and is not locked to a heap, so queued work can always be run.
 *   - An M that has started has a preemption timer, and a Lua stack to spare between jobs. So it
 *     can run any heap, and a shortage of either shows as a thread that cannot be started.
 *   - Each M holds a reference to the runtime, so one that is still in a foreign call when the
 *     runtime closes can return safely.
 */
#include "sched/scheduler.h"

#define THREAD_STACK ((size_t)8 << 20) /* Finalizers run on it when a heap closes. */
#define RETIRE_AFTER gmprt_vary(GMPRT_SECOND, GMPRT_MILLISECOND / 10)

/* How a new M answers a starter that waits for it. */
typedef struct gmprt_m_report {
  gmprt_note given; /* Publishes the next. */
  bool started;
} gmprt_m_report;

/* A goroutine may resume on another thread, and the compiler does not know that. It would keep the
 * address of a thread-local across a switch, so this is neither inlined nor seen to be pure. */
GMPRT_NOINLINE gmprt_thread_context *gmprt_this_thread(void) {
  static _Thread_local gmprt_thread_context thread;
  gmprt_thread_context *address = &thread;
  __asm__ volatile("" : "+r"(address));
  return address;
}

/* Sleeping and waking */

/* This may have been the last M awake, so it is where a deadlock can begin. */
static void mark_asleep(gmprt_m *m) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER) && !m->asleep);
  m->asleep = true;
  m->rt->sched.awake_ms--;
  gmprt_check_quiet(m->rt);
}

static void mark_awake(gmprt_m *m) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER) && m->asleep);
  if (gmprt_is_linked(&m->idle_link))
    gmprt_list_remove(&m->idle_link);
  m->asleep = false;
  m->rt->sched.awake_ms++;
}

void gmprt_wake_m(gmprt_m *m) {
  if (m->asleep) {
    mark_awake(m);
    gmprt_note_post(&m->note);
  }
}

/* Those that could run any job. */
static int unlocked_ms(const gmprt_sched *sched) {
  return sched->m_count - sched->starting_ms - sched->locked_ms;
}

/* Besides `procs`, one is worth keeping for each poller, to sleep in it. */
static bool has_surplus_ms(gmprt_runtime *rt) {
  return unlocked_ms(&rt->sched) >
         gmprt_load_relaxed(&rt->procs) + gmprt_load_relaxed(&rt->poller_count);
}

/* Its count of goroutines passes to the runtime, so that the total stays right. */
void gmprt_unlist_m(gmprt_m *m) {
  gmprt_list_remove(&m->link);
  m->rt->sched.m_count--;
  atomic_fetch_add(&m->rt->counts.goroutines, gmprt_load_relaxed(&m->goroutines));
}

void gmprt_release_m(gmprt_m *m) {
  if (gmprt_refcount_release(&m->thread.references)) {
    gmprt_note_destroy(&m->note);
    gmprt_free_aligned(m);
  }
}

/* For the calling M, once it has left the list: stop.c will not find it, and so not join it. */
static void detach(gmprt_m *m) {
  gmprt_thread_detach(m->thread.handle);
  gmprt_store_relaxed(&m->thread.references, 1);
}

/* Fails if a waker has chosen this M since its sleep timed out. */
static bool try_retire(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->sched.lock);
  bool retire = m->asleep && has_surplus_ms(rt);
  if (retire) {
    gmprt_list_remove(&m->idle_link);
    gmprt_unlist_m(m);
    detach(m);
  }
  gmprt_lock_release(&rt->sched.lock);
  return retire;
}

/* Only a surplus M sleeps with a deadline, so that an idle runtime makes no wake-ups. */
bool gmprt_stop_m(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->sched.lock);
  bool closing = gmprt_is_closing(rt);
  bool may_retire = has_surplus_ms(rt);
  /* A waker that found no idle M, and could start none, has left its job to the busy ones. */
  if (gmprt_load_relaxed(&rt->sched.global_length) > 0)
    m->p = gmprt_idle_p_get(rt);
  bool sleeps = !closing && !m->p;
  if (sleeps) { /* At the front: the latest M is reused, so the others stay idle and can retire. */
    gmprt_list_insert_after(&rt->sched.idle_ms, &m->idle_link);
    mark_asleep(m);
  }
  gmprt_lock_release(&rt->sched.lock);
  if (!sleeps)
    return !closing;
  gmprt_time since = gmprt_clock();
  if (!gmprt_note_sleep(&m->note, may_retire ? since + RETIRE_AFTER : GMPRT_NEVER)) {
    if (try_retire(m))
      return false;
    gmprt_note_sleep(&m->note, GMPRT_NEVER);
  }
  gmprt_spin_backoff_learn(&m->spin_backoff, since, true);
  m->searched_at = gmprt_clock();
  return true;
}

/* Locked Ms. A heap is locked to its M when a script asks for that, or while it is preempted under
 * a C function, which may depend on its thread. The heap is still queued like any other job. The M
 * that finds it there passes it, along with its own P, to the locked M. */

/* One M must stay unlocked, so this starts another first if need be. */
bool gmprt_lock_m(gmprt_m *m) {
  gmprt_sched *sched = &m->rt->sched;
  for (;;) {
    gmprt_lock_acquire(&sched->lock);
    bool has_other = unlocked_ms(sched) > 1;
    sched->locked_ms += has_other;
    gmprt_lock_release(&sched->lock);
    if (has_other || !gmprt_add_idle_m(m->rt))
      return has_other;
  }
}

void gmprt_unlock_m(gmprt_m *m) {
  gmprt_lock_acquire(&m->rt->sched.lock);
  m->rt->sched.locked_ms--;
  gmprt_lock_release(&m->rt->sched.lock);
}

/* Sleeps until start_locked_m, which may have come already. False if the runtime closes first. */
static bool stop_locked_m(gmprt_m *m) {
  gmprt_lock_acquire(&m->rt->sched.lock);
  bool sleeps = !m->next_job && !gmprt_is_closing(m->rt);
  if (sleeps)
    mark_asleep(m);
  gmprt_lock_release(&m->rt->sched.lock);
  if (sleeps)
    gmprt_note_sleep(&m->note, GMPRT_NEVER);
  return m->next_job != NULL;
}

/* Once the runtime is closing, the locked M may have ended. */
static void start_locked_m(gmprt_m *m, gmprt_heap_job *job) {
  gmprt_lock_acquire(&m->rt->sched.lock);
  if (!gmprt_is_closing(m->rt)) {
    gmprt_m *locked = job->m;
    gmprt_check(!locked->next_job && !locked->p);
    locked->next_job = &job->heap_g;
    locked->p = m->p;
    m->p = NULL;
    gmprt_wake_m(locked);
  }
  gmprt_lock_release(&m->rt->sched.lock);
}

/* The main loop */

/* Runs in a signal handler. A C goroutine is never interrupted, but its ticks end the slice that it
 * would pass on through the next-slot. */
static void tick(void *owner, unsigned periods) {
  gmprt_m *m = owner;
  gmprt_heap *heap = gmprt_load_relaxed(&m->heap);
  gmprt_counter_add(&m->ticks, 1);
  if (heap)
    m->rt->hooks.heap->tick(heap, periods);
}

/* The length of a slice can be changed at any time. Each M catches up between jobs. */
static void update_slice(gmprt_m *m) {
  gmprt_time slice = gmprt_load_relaxed(&m->rt->slice);
  if (gmprt_unlikely(m->slice != slice))
    gmprt_preempt_timer_set_period(m->thread.preempt_timer, slice / GMPRT_TICKS_PER_SLICE);
  m->slice = slice;
}

/* A locked M goes round this loop until its heap is unlocked or ends, and never looks for a job. */
static void run_heap(gmprt_m *m, gmprt_heap *heap) {
  const gmprt_heap_job_ops *ops = m->rt->hooks.heap;
  gmprt_heap_job *job = gmprt_job_of(heap);
  if (job->locked_to_m && job->m != m) {
    start_locked_m(m, job);
    return;
  }
  for (;;) {
    bool is_locked = ops->run(m, heap);
    if (gmprt_unlikely(m->runs_light))
      gmprt_light_end(m);
    if (!is_locked)
      return;
    if (!stop_locked_m(m)) {
      ops->close(heap);
      return;
    }
    m->next_job = NULL;
  }
}

/* Runs on g0, and returns when the thread should end. A job may come back without the P. */
static void schedule(gmprt_m *m) {
  for (;;) {
    gmprt_g *g = m->next_job;
    m->next_job = NULL;
    if (!g && !(g = gmprt_find_runnable(m)))
      return;
    gmprt_check((m->p || m->runs_light) && !m->spinning);
    update_slice(m);
    gmprt_store_relaxed(&m->in_job, true);
    if (g->kind == GMPRT_G_HEAP)
      run_heap(m, g->heap);
    else
      gmprt_c_goroutine_run(m, g);
    gmprt_store_relaxed(&m->in_job, false);
  }
}

/* Starting. Go aborts when it cannot start a thread, but we must not bring the host down. */

/* These two undo the start of an M, with the lock held. The job that it was to look for waits for a
 * busy M, for one in a poller, or for sysmon to try again. An M that was only to watch a poller is
 * left to sysmon, or those in the others would interrupt each other for ever. */
static void give_back_p(gmprt_runtime *rt, gmprt_p *p) {
  if (!p)
    return;
  gmprt_idle_p_put(rt, p);
  atomic_fetch_sub(&rt->sched.spinning, 1);
  if (gmprt_has_queued_jobs(rt))
    gmprt_interrupt_netpoll(rt);
}

static void withdraw(gmprt_m *m) {
  give_back_p(m->rt, m->p);
  gmprt_unlist_m(m);
  mark_asleep(m);
}

/* Returns false if the thread must end, for want of a preemption timer. */
static bool finish_starting(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_thread_probe probe = gmprt_probe_self();
  m->slice = gmprt_load_relaxed(&rt->slice);
  gmprt_preempt_timer *timer = gmprt_preempt_timer_start(m->slice / GMPRT_TICKS_PER_SLICE, tick, m);
  gmprt_lock_acquire(&rt->sched.lock);
  m->thread.started = true;
  m->thread.handle = gmprt_thread_self();
  m->thread.probe = probe;
  m->thread.preempt_timer = timer;
  rt->sched.starting_ms--;
  if (!timer) {
    withdraw(m);
    detach(m);
  }
  gmprt_lock_release(&rt->sched.lock);
  if (m->thread.report) {
    m->thread.report->started = timer != NULL;
    gmprt_note_post(&m->thread.report->given);
  }
  return timer != NULL;
}

/* The runtime is released last, because that may free it. */
static void *m_main(void *argument) {
  gmprt_m *m = argument;
  gmprt_runtime *rt = m->rt;
  gmprt_this_thread()->m = m;
  gmprt_thread_name("gmp");
  gmprt_signal_mask_set(&rt->threads.signal_mask);

  if (finish_starting(m))
    schedule(m);

  gmprt_this_thread()->m = NULL;
  gmprt_stack_cache_flush(&m->lua_stacks);
  gmprt_stack_cache_flush(&m->c_stacks);
  gmprt_lock_acquire(&rt->sched.lock);
  m->thread.finished = true;
  gmprt_lock_release(&rt->sched.lock);
  gmprt_preempt_timer_stop(m->thread.preempt_timer);
  gmprt_note_post(&rt->threads.exit_note);
  gmprt_release_m(m);
  gmprt_runtime_release(rt);
  return NULL;
}

static gmprt_m *alloc_m(gmprt_runtime *rt, gmprt_p *p, gmprt_m_report *report) {
  gmprt_m *m = gmprt_alloc_aligned(sizeof *m);
  if (!m)
    return NULL;
  *m = (gmprt_m){.rt = rt,
                 .p = p,
                 .spinning = p != NULL,
                 .random = (uintptr_t)m,
                 .lua_stacks.pool = &rt->stacks.lua,
                 .c_stacks.pool = &rt->stacks.c,
                 .thread = {.report = report, .references = 2}};
  gmprt_note_init(&m->note);
  return m;
}

/* Begins to start an M that is spinning with `p`, or that has nothing to do if `p` is NULL. Returns
 * false if that has failed already. Either way, `p` is no longer the caller's. */
static bool new_m(gmprt_runtime *rt, gmprt_p *p, gmprt_m_report *report) {
  gmprt_sched *sched = &rt->sched;
  gmprt_m *m = alloc_m(rt, p, report);
  gmprt_lock_acquire(&sched->lock);
  if (!m || sched->m_count >= gmprt_load_relaxed(&rt->max_threads) || gmprt_is_closing(rt)) {
    give_back_p(rt, p);
    gmprt_lock_release(&sched->lock);
    gmprt_free_aligned(m);
    return false;
  }
  gmprt_list_append(&sched->ms, &m->link);
  sched->m_count++;
  sched->starting_ms++;
  sched->awake_ms++;
  gmprt_lock_release(&sched->lock);

  gmprt_thread thread; /* The M records its own, as it may have ended before this is written. */
  gmprt_refcount_retain(&rt->references);
  if (gmprt_stack_cache_reserve(&m->lua_stacks) &&
      gmprt_thread_start(&thread, THREAD_STACK, m_main, m))
    return true;
  gmprt_stack_cache_flush(&m->lua_stacks);
  gmprt_lock_acquire(&sched->lock);
  sched->starting_ms--;
  withdraw(m);
  gmprt_lock_release(&sched->lock);
  gmprt_runtime_release(rt);
  gmprt_free_aligned(m);
  return false;
}

bool gmprt_add_idle_m(gmprt_runtime *rt) {
  gmprt_m_report report = {.started = false};
  gmprt_note_init(&report.given);
  if (new_m(rt, NULL, &report))
    gmprt_note_sleep(&report.given, GMPRT_NEVER);
  gmprt_note_destroy(&report.given);
  return report.started;
}

/* Gives an idle P to an idle M, or to a new one. The caller has counted that M as spinning. */
static GMPRT_NOINLINE void start_m(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  gmprt_m *m = NULL;
  gmprt_lock_acquire(&sched->lock);
  gmprt_p *p = gmprt_idle_p_get(rt);
  if (!p) /* Under the lock, so that whoever frees a P next finds that nobody is spinning. */
    atomic_fetch_sub(&sched->spinning, 1);
  if (p && !gmprt_list_is_empty(&sched->idle_ms)) {
    m = gmprt_container_of(sched->idle_ms.next, gmprt_m, idle_link);
    mark_awake(m);
    m->p = p;
    m->spinning = true;
  }
  gmprt_lock_release(&sched->lock);
  if (m)
    gmprt_note_post(&m->note);
  else if (p)
    new_m(rt, p, NULL);
}

void gmprt_wake_m_without_p(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  gmprt_m *m = NULL;
  gmprt_lock_acquire(&sched->lock);
  bool is_one_coming = sched->starting_ms > 0;
  if (!gmprt_list_is_empty(&sched->idle_ms))
    mark_awake(m = gmprt_container_of(sched->idle_ms.next, gmprt_m, idle_link));
  gmprt_lock_release(&sched->lock);
  if (m)
    gmprt_note_post(&m->note);
  else if (!is_one_coming)
    new_m(rt, NULL, NULL);
}

/* The M counts as spinning before it has woken, so that of many wakers only one starts a thread. */
void gmprt_wake_p(gmprt_runtime *rt) {
  gmprt_race_point();
  int none = 0;
  if (gmprt_needs_spinning_m(rt) && atomic_compare_exchange_strong(&rt->sched.spinning, &none, 1))
    start_m(rt);
}
