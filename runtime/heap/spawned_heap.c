/* spawned_heap.c: a heap as a job of the Ms: its launch, its runs, and its end.
 *
 * A heap is in one place at a time: in a queue, on an M, or idle. An idle heap comes back when
 * something arrives in its inbox, or when the one timer that stands for all of its own comes due.
 * It polls for its own descriptors, and leaves them to the Ms while it is idle or busy: see
 * sched/pollers.c.
 *
 * Invariants:
 *   - Once an M has queued the heap or made it idle, another may be inside: it is touched no more.
 *   - When the runtime closes, whoever has set `entered` closes the heap, and never clears it. Its
 *     memory then stays until the runtime's own goes, as a stuck thread may yet wake its Gs.
 */
#include "heap/internal.h"

gmprt_status gmprt_heap_launch(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                               gmprt_g *first) {
  gmprt_status status = gmprt_sched_start(rt);
  if (status != GMPRT_OK)
    return status;
  gmprt_heap_init(heap, rt, ops);
  heap->has_preempt_timer = true;
  gmprt_heap_start(heap, first);
  if (!gmprt_timers_add_heap(&heap->job))
    return GMPRT_NOMEM;
  gmprt_lock_acquire(&rt->heaps->lock);
  bool is_open = !gmprt_is_closing(rt);
  if (is_open) {
    gmprt_list_append(&rt->heaps->list, &heap->spawned.link);
    heap->number = ++rt->heaps->launched;
  }
  gmprt_lock_release(&rt->heaps->lock);
  if (!is_open)
    return GMPRT_CLOSED;
  gmprt_ready(rt, &heap->job.heap_g);
  return GMPRT_OK;
}

static void unlock_from_m(gmprt_heap *heap) {
  if (heap->job.locked_to_m)
    gmprt_unlock_m(heap->job.m);
  heap->job.locked_to_m = false;
}

static bool lock_to_m(gmprt_heap *heap) {
  return heap->job.locked_to_m || (heap->job.locked_to_m = gmprt_lock_m(heap->job.m));
}

bool gmprt_heap_lock_thread(gmprt_heap *heap) {
  return heap->main || (heap->spawned.stays_locked = lock_to_m(heap));
}

/* The heap takes its Lua stack with it, so the M needs another. */
void gmprt_spawned_preempt(gmprt_heap *heap, bool may_move) {
  if (!gmprt_is_closing(heap->rt) &&
      !(gmprt_stack_cache_reserve(heap->job.stacks) && (may_move || lock_to_m(heap))))
    return;
  gmprt_heap_count_preemption(heap);
  gmprt_stack_switch(heap->stack, &heap->job.m->g0, heap);
  if (gmprt_is_tracing(heap->rt))
    heap->rt->hooks.trace->begin(heap->rt, heap->current);
  if (!heap->spawned.stays_locked)
    unlock_from_m(heap);
}

void gmprt_spawned_close(gmprt_heap *heap) {
  heap->current = NULL;
  heap->ops->close(heap);
}

/* Whoever takes the lock after we have passed through it sees `closing`, and leaves the list alone.
 * So it can be walked without the lock, which closing a heap may need. */
void gmprt_spawned_close_all(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->heaps->lock);
  gmprt_lock_release(&rt->heaps->lock);
  gmprt_list_each(link, &rt->heaps->list) {
    gmprt_heap *heap = gmprt_heap_at(link);
    if (!atomic_exchange(&heap->entered, true)) {
      heap->job.stacks = &rt->heaps->host.lua_stacks;
      gmprt_spawned_close(heap);
    }
  }
}

/* Once the runtime is closing, the heap stays in the list: see the second invariant. */
static void end(gmprt_heap *heap) {
  gmprt_runtime *rt = heap->rt;
  unlock_from_m(heap);
  gmprt_timers_remove_heap(&heap->job);
  gmprt_pollers_remove_heap(&heap->job);
  gmprt_lock_acquire(&rt->heaps->lock);
  bool stays = gmprt_is_closing(rt);
  if (!stays)
    gmprt_list_remove(&heap->spawned.link);
  gmprt_lock_release(&rt->heaps->lock);
  heap->ops->close(heap);
  if (!stays) {
    gmprt_timers_free(&heap->job.timers);
    heap->ops->destroy(heap);
  }
}

/* Leaves its descriptors and its first timer to the Ms. `p` is the caller's, or NULL. */
static bool try_idle(gmprt_heap *heap, gmprt_p *p) {
  gmprt_watch_heap(&heap->job);
  return gmprt_try_idle_with_timer(heap, p);
}

void gmprt_heap_each_idle(gmprt_runtime *rt, void (*act)(gmprt_heap *heap, void *context),
                          void *context) {
  gmprt_batch woken = {0};
  gmprt_lock_acquire(&rt->heaps->lock);
  gmprt_list_each(link, &rt->heaps->list) {
    gmprt_heap *heap = gmprt_heap_at(link);
    if (!gmprt_is_closing(rt) && gmprt_heap_try_wake(heap))
      gmprt_batch_add(&woken, &heap->job.heap_g);
  }
  gmprt_lock_release(&rt->heaps->lock);
  for (gmprt_g *heap_g; (heap_g = gmprt_batch_take(&woken));) {
    act(heap_g->heap, context);
    if (!try_idle(heap_g->heap, NULL))
      gmprt_global_runq_put(rt, heap_g);
  }
  gmprt_watch_events(rt);
}

/* A heap may end once the lock is released, and queueing one needs that. But an idle heap that we
 * have woken is ours until we queue it. */
void gmprt_heap_notify_all(gmprt_runtime *rt) {
  gmprt_batch woken = {0};
  gmprt_lock_acquire(&rt->heaps->lock);
  gmprt_list_each(link, &rt->heaps->list) {
    gmprt_heap *heap = gmprt_heap_at(link);
    if (!atomic_exchange(&heap->job.notified, true) && gmprt_inbox_put(heap, &heap->job.notice))
      gmprt_batch_add(&woken, &heap->job.heap_g);
  }
  gmprt_lock_release(&rt->heaps->lock);
  for (gmprt_g *heap_g; (heap_g = gmprt_batch_take(&woken));)
    gmprt_global_runq_put(rt, heap_g);
}

/* A heap that is busy with many short goroutines does not count as computing, and a slice that a
 * yield has ended early says nothing. */
bool gmprt_spawned_must_yield(gmprt_heap *heap) {
  enum { FEW_SWITCHES = 64 };
  int64_t ticks = gmprt_load_relaxed(&heap->all_ticks);
  if (ticks - heap->spawned.slice_ticks >= GMPRT_TICKS_PER_SLICE) {
    heap->spawned.computes = heap->switches - heap->spawned.slice_switches < FEW_SWITCHES;
    heap->spawned.slice_switches = heap->switches;
    heap->spawned.slice_ticks = ticks;
    heap->job.events.is_busy = true;
  }
  gmprt_poll_for_heap(heap);
  if (heap->job.events.is_busy)
    gmprt_watch_heap(&heap->job);
  return gmprt_must_yield(heap->job.m, heap->spawned.computes);
}

/* A heap is light if its last two spells of work took less than a slice together. One tick proves
 * nothing, as it may fall in the shortest spell. */
static void note_usage(gmprt_heap *heap, bool has_work) {
  int64_t ticks = gmprt_load_relaxed(&heap->all_ticks), *idle_ticks = heap->spawned.idle_ticks;
  heap->job.is_light = !heap->job.locked_to_m && ticks - idle_ticks[1] < GMPRT_TICKS_PER_SLICE;
  if (has_work)
    return;
  idle_ticks[1] = idle_ticks[0];
  idle_ticks[0] = heap->spawned.slice_ticks = ticks;
  heap->spawned.slice_switches = heap->switches;
  heap->spawned.computes = heap->job.events.is_busy = false;
}

/* The M has no P if it `runs_light`. */
static void enter_job(gmprt_m *m, bool computes) {
  if (gmprt_unlikely(!m->p))
    return;
  if (gmprt_unlikely(computes))
    gmprt_begin_computing(m);
  gmprt_enter_job(m);
}

gmprt_g *gmprt_spawned_find(gmprt_heap *heap) {
  if (gmprt_heap_renew_slice(heap) && gmprt_spawned_must_yield(heap))
    return NULL;
  if (heap->switches % GMPRT_POLL_INTERVAL == 0)
    gmprt_poll_for_heap(heap);
  gmprt_g *g = gmprt_heap_take(heap);
  gmprt_m *m = heap->job.m;
  if (!g && m->p && !gmprt_jobs_wait_for(m) && gmprt_heap_await_batch(heap, &m->spin_backoff))
    g = gmprt_heap_take(heap);
  return g;
}

static void run_inside(gmprt_m *m, gmprt_heap *heap) {
  gmprt_thread_context *thread = gmprt_this_thread();
  heap->job.m = m;
  heap->job.stacks = &m->lua_stacks;
  gmprt_store_relaxed(&heap->ticks, 0);
  thread->heap = heap;
  atomic_store_explicit(&m->heap, heap, memory_order_release); /* For our own signal handler. */
  gmprt_heap_dispatch(heap, &m->g0);
  gmprt_check(m->lua_stacks.free || gmprt_is_closing(m->rt));
  gmprt_store_relaxed(&m->heap, NULL);
  atomic_signal_fence(memory_order_seq_cst);
  thread->heap = NULL;
}

/* Lets go of a heap that has goroutines left. Sequentially consistent, with the closing thread:
 * it sees that `entered` is clear, or we see `closing`. */
static bool try_exit(gmprt_heap *heap) {
  if (heap->job.locked_to_m)
    return !gmprt_is_closing(heap->rt);
  atomic_store(&heap->entered, false);
  gmprt_race_point();
  return !atomic_load(&heap->rt->closing) || atomic_exchange(&heap->entered, true);
}

/* Afterwards the heap ends, goes to the back of the global queue, or becomes idle. */
bool gmprt_spawned_run(gmprt_m *m, gmprt_heap *heap) {
  gmprt_runtime *rt = m->rt;
  if (!heap->job.locked_to_m && atomic_exchange(&heap->entered, true)) {
    gmprt_check(gmprt_is_closing(rt)); /* Else it was queued twice. */
    return false;
  }
  gmprt_check(!gmprt_heap_is_idle(heap));
  gmprt_unwatch_heap(&heap->job);
  enter_job(m, heap->spawned.computes);
  gmprt_heap_excuse_lateness(heap); /* The thread has run others. */
  run_inside(m, heap);
  bool is_locked = heap->job.locked_to_m;
  bool has_work = heap->current || gmprt_heap_has_runnable(heap);
  bool goes_on = gmprt_load_relaxed(&heap->goroutines) > 0;
  note_usage(heap, has_work);
  if (!goes_on)
    end(heap);
  else if (!(goes_on = try_exit(heap)))
    gmprt_spawned_close(heap);
  if (gmprt_reacquire_p(m))
    gmprt_set_computes(rt, m->p, false);
  if (m->p && is_locked && goes_on) /* This M may run nothing else. */
    gmprt_handoff_own_p(m);
  if (!goes_on || gmprt_is_closing(rt))
    return is_locked && goes_on;
  if (heap->job.events.descriptor_waits > 0)
    m->poller_index = heap->job.events.poller_index;
  if (has_work || !try_idle(heap, m->p))
    gmprt_global_runq_put(rt, &heap->job.heap_g);
  else if (is_locked)
    gmprt_watch_events(rt);
  return is_locked;
}
