/* m.c: the life of the threads that run jobs: starting, sleeping, being tied to a heap, and ending.
 *
 * Invariants:
 *   - Whoever clears an M's `asleep` owns its `p`, `handed` and `spinning`, and must post its note.
 *   - At least one M has started and is not tied to a heap.
 *   - An M that has started has a preemption timer, and a Lua stack to spare between jobs. So it
 * can run any heap, and a shortage of either shows as a thread that cannot be started.
 *   - Each M holds a reference to the runtime, so one that the closer had to leave behind in a
 *     foreign call can still return safely.
 */
#include <string.h>
#include <unistd.h>

#include "platform/cpu.h"
#include "sched/scheduler.h"

#define THREAD_STACK ((size_t)8 << 20) /* Finalizers run on it when a heap closes. */
#define RETIRE_AFTER gmprt_vary(GMPRT_SECOND, GMPRT_MILLISECOND / 10)
#define CLOSE_CHECK (10 * GMPRT_MILLISECOND)
#define CLOSE_GRACE (200 * GMPRT_MILLISECOND)

/* Not inlined, and opaque to the optimiser, which would otherwise keep the address across a switch.
 */
GMPRT_NOINLINE gmprt_thread_context *gmprt_this_thread(void) {
  static _Thread_local gmprt_thread_context thread;
  gmprt_thread_context *address = &thread;
  __asm__ volatile("" : "+r"(address));
  return address;
}

gmprt_g *gmprt_running_g(void) {
  const gmprt_thread_context *thread = gmprt_this_thread();
  if (thread->heap)
    return thread->heap->current;
  return thread->m ? (gmprt_g *)thread->m->c_goroutine : NULL;
}

/* Sleeping and waking */

static void mark_asleep(gmprt_m *m) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER) && !m->asleep);
  m->asleep = true;
  m->rt->awake_ms--;
  gmprt_events_check_quiet(m->rt);
}

static void mark_awake(gmprt_m *m) {
  gmprt_check(gmprt_holds(GMPRT_RANK_SCHEDULER) && m->asleep);
  if (gmprt_is_linked(&m->idle_link))
    gmprt_list_remove(&m->idle_link);
  m->asleep = false;
  m->rt->awake_ms++;
}

static int untied_ms(const gmprt_runtime *rt) {
  return rt->m_count - rt->starting_ms - rt->tied_ms;
}

/* One more than `procs` is worth keeping, to sleep in the poller. */
static bool has_surplus_ms(gmprt_runtime *rt) {
  return untied_ms(rt) > gmprt_load_relaxed(&rt->procs) + 1;
}

static void forget(gmprt_m *m) {
  gmprt_list_remove(&m->link);
  m->rt->m_count--;
  atomic_fetch_add(&m->rt->goroutines, gmprt_load_relaxed(&m->goroutines));
}

/* For the calling M, once it is forgotten: the closer will not see it. */
static void leave_unjoined(gmprt_m *m) {
  pthread_detach(pthread_self());
  gmprt_store_relaxed(&m->let_go, true);
}

static bool try_retire(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->lock);
  bool retire = m->asleep && has_surplus_ms(rt);
  if (retire) {
    gmprt_list_remove(&m->idle_link);
    forget(m);
    leave_unjoined(m);
  }
  gmprt_lock_release(&rt->lock);
  return retire;
}

bool gmprt_m_idle(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->lock);
  bool closing = gmprt_load_relaxed(&rt->closing);
  bool may_retire = has_surplus_ms(rt);
  if (gmprt_load_relaxed(&rt->global_length) > 0)
    m->p = gmprt_p_take(rt);
  bool sleeps = !closing && !m->p;
  if (sleeps) { /* At the front: the warmest M is reused, and the others grow old and retire. */
    gmprt_list_insert_after(&rt->idle_ms, &m->idle_link);
    mark_asleep(m);
  }
  gmprt_lock_release(&rt->lock);
  if (!sleeps)
    return !closing;
  gmprt_time since = gmprt_clock();
  if (!gmprt_note_sleep(&m->note, may_retire ? since + RETIRE_AFTER : GMPRT_NEVER)) {
    if (try_retire(m))
      return false;
    gmprt_note_sleep(&m->note, GMPRT_NEVER);
  }
  gmprt_spin_backoff_learn(&m->spin_backoff, since, true);
  return true;
}

/* Tied Ms */

bool gmprt_m_tie(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  for (;;) {
    gmprt_lock_acquire(&rt->lock);
    bool has_other = untied_ms(rt) > 1;
    rt->tied_ms += has_other;
    gmprt_lock_release(&rt->lock);
    if (has_other || !gmprt_m_add_idle(rt))
      return has_other;
  }
}

void gmprt_m_untie(gmprt_m *m) {
  gmprt_lock_acquire(&m->rt->lock);
  m->rt->tied_ms--;
  gmprt_lock_release(&m->rt->lock);
}

/* Sleeps until the M that finds this one's heap in a queue brings it here, along with its P. */
static void await_heap(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  gmprt_lock_acquire(&rt->lock);
  bool sleeps = !m->handed && !gmprt_load_relaxed(&rt->closing);
  if (sleeps)
    mark_asleep(m);
  gmprt_lock_release(&rt->lock);
  if (sleeps)
    gmprt_note_sleep(&m->note, GMPRT_NEVER);
}

static void bring_heap(gmprt_m *m, gmprt_heap *heap) {
  gmprt_lock_acquire(&m->rt->lock);
  gmprt_m *owner = gmprt_load_relaxed(&m->rt->closing) ? NULL : heap->m;
  if (owner) {
    gmprt_check(!owner->handed && !owner->p);
    owner->handed = &heap->heap_g;
    owner->p = m->p;
    m->p = NULL;
    if (owner->asleep) {
      mark_awake(owner);
      gmprt_note_post(&owner->note);
    }
  }
  gmprt_lock_release(&m->rt->lock);
}

/* The thread */

static void tick(void *owner, unsigned periods) {
  gmprt_m *m = owner;
  gmprt_heap *heap = gmprt_load_relaxed(&m->heap);
  gmprt_counter_add(&m->ticks, 1);
  if (heap)
    gmprt_heap_tick(heap, periods);
}

static void follow_slice(gmprt_m *m) {
  gmprt_time slice = gmprt_load_relaxed(&m->rt->slice);
  if (gmprt_unlikely(m->slice != slice))
    gmprt_preempt_timer_set_period(m->preempt_timer, slice / 2);
  m->slice = slice;
}

static void run_heap(gmprt_m *m, gmprt_heap *heap) {
  if (heap->tied && heap->m != m) {
    bring_heap(m, heap);
    return;
  }
  while (gmprt_worker_run(m, heap)) {
    await_heap(m);
    if (!m->handed) {
      gmprt_worker_close(heap);
      return;
    }
    m->handed = NULL;
  }
}

static void run_jobs(gmprt_m *m) {
  for (;;) {
    gmprt_g *g = m->handed;
    m->handed = NULL;
    if (!g && !(g = gmprt_sched_find(m)))
      return;
    gmprt_check(m->p && !m->spinning);
    follow_slice(m);
    gmprt_store_relaxed(&m->in_job, true);
    if (g->heap)
      run_heap(m, g->heap);
    else
      gmprt_c_goroutine_run(m, g);
    gmprt_store_relaxed(&m->in_job, false);
  }
}

static void let_go(gmprt_m *m) {
  if (atomic_exchange(&m->let_go, true)) {
    gmprt_note_destroy(&m->note);
    free(m);
  }
}

/* These two are for an M that could not start, with the lock held. The job that it was to look for
 * waits for a busy M, for the one in the poller, or for the monitor to try again. */
static void give_back_p(gmprt_runtime *rt, gmprt_p *p) {
  if (!p)
    return;
  gmprt_p_put(rt, p);
  atomic_fetch_sub(&rt->spinning, 1);
  gmprt_poller_interrupt(rt->poller);
}

static void withdraw(gmprt_m *m) {
  give_back_p(m->rt, m->p);
  forget(m);
  mark_asleep(m);
}

/* Returns false if the thread must end, for want of a preemption timer. */
static bool finish_starting(gmprt_m *m) {
  gmprt_runtime *rt = m->rt;
  m->slice = gmprt_load_relaxed(&rt->slice);
  gmprt_preempt_timer *preempt_timer = gmprt_preempt_timer_start(m->slice / 2, tick, m);
  gmprt_lock_acquire(&rt->lock);
  m->preempt_timer = preempt_timer;
  m->thread_id = gettid();
  rt->starting_ms--;
  if (!preempt_timer) {
    withdraw(m);
    leave_unjoined(m);
  }
  gmprt_lock_release(&rt->lock);
  if (m->verdict) {
    m->verdict->started = preempt_timer != NULL;
    gmprt_note_post(&m->verdict->given);
  }
  return preempt_timer != NULL;
}

static void *thread_main(void *argument) {
  gmprt_m *m = argument;
  gmprt_runtime *rt = m->rt;
  gmprt_this_thread()->m = m;
  m->thread = pthread_self();
  pthread_getcpuclockid(m->thread, &m->cpu_clock);
  pthread_setname_np(m->thread, "gmp");
  pthread_sigmask(SIG_SETMASK, &rt->signal_mask, NULL);

  if (finish_starting(m))
    run_jobs(m);

  gmprt_this_thread()->m = NULL;
  gmprt_stack_cache_flush(&m->lua_stacks);
  gmprt_stack_cache_flush(&m->stacks);
  gmprt_lock_acquire(&rt->lock);
  m->finished = true;
  gmprt_lock_release(&rt->lock);
  gmprt_preempt_timer_stop(m->preempt_timer);
  gmprt_note_post(&rt->close_note);
  let_go(m);
  gmprt_runtime_release(rt);
  return NULL;
}

static bool start_thread(gmprt_m *m) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, THREAD_STACK);
  int error = pthread_create(&thread, &attributes, thread_main, m);
  pthread_attr_destroy(&attributes);
  return error == 0;
}

static gmprt_m *new_m(gmprt_runtime *rt, gmprt_p *p, gmprt_m_verdict *verdict) {
  gmprt_m *m = aligned_alloc(GMPRT_CACHE_LINE, sizeof *m);
  if (!m)
    return NULL;
  *m = (gmprt_m){.rt = rt, .p = p, .spinning = p != NULL, .random = (uintptr_t)m};
  m->verdict = verdict;
  m->lua_stacks.pool = &rt->lua_stacks;
  m->stacks.pool = &rt->stacks;
  gmprt_note_init(&m->note);
  return m;
}

/* Begins to start an M that is spinning with `p`, or that has nothing to do if `p` is NULL. Returns
 * false if that has failed already. Either way, `p` is no longer the caller's. */
static bool add_m(gmprt_runtime *rt, gmprt_p *p, gmprt_m_verdict *verdict) {
  gmprt_m *m = new_m(rt, p, verdict);
  gmprt_lock_acquire(&rt->lock);
  if (!m || rt->m_count >= gmprt_load_relaxed(&rt->max_threads) ||
      gmprt_load_relaxed(&rt->closing)) {
    give_back_p(rt, p);
    gmprt_lock_release(&rt->lock);
    free(m);
    return false;
  }
  gmprt_list_append(&rt->ms, &m->link);
  rt->m_count++;
  rt->starting_ms++;
  rt->awake_ms++;
  gmprt_lock_release(&rt->lock);

  gmprt_runtime_retain(rt);
  if (gmprt_stack_cache_reserve(&m->lua_stacks) && start_thread(m))
    return true;
  gmprt_stack_cache_flush(&m->lua_stacks);
  gmprt_lock_acquire(&rt->lock);
  rt->starting_ms--;
  withdraw(m);
  gmprt_lock_release(&rt->lock);
  gmprt_runtime_release(rt);
  free(m);
  return false;
}

bool gmprt_m_add_idle(gmprt_runtime *rt) {
  gmprt_m_verdict verdict = {.started = false};
  gmprt_note_init(&verdict.given);
  if (add_m(rt, NULL, &verdict))
    gmprt_note_sleep(&verdict.given, GMPRT_NEVER);
  gmprt_note_destroy(&verdict.given);
  return verdict.started;
}

static GMPRT_NOINLINE void wake_one(gmprt_runtime *rt) {
  gmprt_m *m = NULL;
  gmprt_lock_acquire(&rt->lock);
  gmprt_p *p = gmprt_p_take(rt);
  if (!p) /* Under the lock, so that whoever frees a P next finds that nobody is spinning. */
    atomic_fetch_sub(&rt->spinning, 1);
  if (p && !gmprt_list_is_empty(&rt->idle_ms)) {
    m = gmprt_container_of(rt->idle_ms.next, gmprt_m, idle_link);
    mark_awake(m);
    m->p = p;
    m->spinning = true;
  }
  gmprt_lock_release(&rt->lock);
  if (m)
    gmprt_note_post(&m->note);
  else if (p)
    add_m(rt, p, NULL);
}

void gmprt_sched_wake_m(gmprt_runtime *rt) {
  gmprt_race_point();
  int none = 0;
  if (atomic_load(&rt->spinning) == 0 &&
      atomic_load(&rt->ps_in_use) < gmprt_load_relaxed(&rt->procs) &&
      atomic_compare_exchange_strong(&rt->spinning, &none, 1))
    wake_one(rt);
}

/* Closing */

/* Takes out of the list an M whose thread has finished or, if `any`, one that has at least started.
 */
static gmprt_m *take_m(gmprt_runtime *rt, bool any, bool *finished) {
  gmprt_m *found = NULL;
  gmprt_lock_acquire(&rt->lock);
  gmprt_list_each(link, &rt->ms) {
    gmprt_m *m = gmprt_container_of(link, gmprt_m, link);
    if (m->finished || (any && m->thread_id != 0)) {
      *finished = m->finished;
      found = m;
      forget(m);
      break;
    }
  }
  gmprt_lock_release(&rt->lock);
  return found;
}

/* Whether the first M may yet end soon: it has not started, or is working outside any job's own
 * code, or is runnable and has not had its share of CPU time since the close began. It then moves
 * to the end of the list, so that the caller can go round without holding the lock. */
static bool next_may_finish(gmprt_runtime *rt) {
  bool may = true;
  pid_t thread_with_grace = 0;
  gmprt_lock_acquire(&rt->lock);
  if (!gmprt_list_is_empty(&rt->ms)) {
    gmprt_m *m = gmprt_container_of(rt->ms.next, gmprt_m, link);
    gmprt_list_remove(&m->link);
    gmprt_list_append(&rt->ms, &m->link);
    gmprt_time cpu = m->thread_id ? gmprt_cpu_time(m->cpu_clock) : 0;
    if (m->cpu_at_close == 0)
      m->cpu_at_close = cpu;
    may = m->finished || m->thread_id == 0 || !gmprt_load_relaxed(&m->in_job);
    thread_with_grace = cpu - m->cpu_at_close < CLOSE_GRACE ? m->thread_id : 0;
  }
  gmprt_lock_release(&rt->lock);
  return may || (thread_with_grace && gmprt_thread_is_runnable(thread_with_grace));
}

static int count_ms(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  int count = rt->m_count;
  gmprt_lock_release(&rt->lock);
  return count;
}

static bool any_may_finish(gmprt_runtime *rt) {
  bool may = false;
  for (int left = count_ms(rt); left > 0; left--)
    may |= next_may_finish(rt);
  return may;
}

/* A Lua loop notices the close when its slice ends, and a slice may be set to an hour. */
static void end_slices(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  gmprt_list_each(link, &rt->ms) {
    const gmprt_m *m = gmprt_container_of(link, gmprt_m, link);
    if (m->preempt_timer && !m->finished)
      gmprt_preempt_timer_set_period(m->preempt_timer, GMPRT_MILLISECOND);
  }
  gmprt_lock_release(&rt->lock);
}

static void wake_sleepers(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  gmprt_list_each(link, &rt->ms) {
    gmprt_m *m = gmprt_container_of(link, gmprt_m, link);
    if (m->asleep) {
      mark_awake(m);
      gmprt_note_post(&m->note);
    }
  }
  gmprt_lock_release(&rt->lock);
}

void gmprt_m_stop_all(gmprt_runtime *rt) {
  wake_sleepers(rt);
  for (int hopeless_checks = 0; count_ms(rt) > 0;) {
    bool finished = false;
    gmprt_m *m = take_m(rt, hopeless_checks >= 5, &finished);
    if (m) {
      if (finished)
        pthread_join(m->thread, NULL);
      else
        pthread_detach(m->thread);
      let_go(m);
    } else if (!gmprt_note_sleep(&rt->close_note, gmprt_clock() + CLOSE_CHECK)) {
      end_slices(rt);
      hopeless_checks = any_may_finish(rt) ? 0 : hopeless_checks + 1;
    }
  }
}
