/* spawned_heap.c: a heap as a job of the Ms: its launch, its turns, and its end.
 *
 * A heap is in one place at a time: in a queue, on an M, or idle. An idle heap comes back when
 * something arrives in its inbox, or when the one timer that stands for all of its own comes due.
 *
 * Invariants:
 *   - Once an M has queued the heap or made it idle, another may be inside: it is touched no more.
 *   - When the runtime closes, whoever has set `entered` closes the heap, and never clears it. The
 *     memory then stays until the runtime's own goes, as a stuck thread may yet wake its
 *     goroutines.
 */
#include "sched/scheduler.h"

gmprt_status gmprt_heap_launch(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops,
                               gmprt_g *first) {
  gmprt_status status = gmprt_runtime_start(rt);
  if (status != GMPRT_OK)
    return status;
  gmprt_heap_init(heap, rt, ops);
  heap->has_preempt_timer = true;
  gmprt_heap_start(heap, first);
  gmprt_lock_acquire(&rt->timers_lock);
  status = gmprt_load_relaxed(&rt->closing) ? GMPRT_CLOSED : GMPRT_OK;
  if (status == GMPRT_OK && !gmprt_events_reserve(rt))
    status = GMPRT_NOMEM;
  if (status == GMPRT_OK) {
    gmprt_list_append(&rt->heaps, &heap->link);
    rt->heap_count++;
    heap->number = ++rt->heaps_launched;
  }
  gmprt_lock_release(&rt->timers_lock);
  if (status == GMPRT_OK)
    gmprt_sched_ready(rt, &heap->heap_g);
  return status;
}

static void untie(gmprt_heap *heap) {
  if (heap->tied)
    gmprt_m_untie(heap->m);
  heap->tied = false;
}

static bool tie(gmprt_heap *heap) { return heap->tied || (heap->tied = gmprt_m_tie(heap->m)); }

bool gmprt_heap_lock_thread(gmprt_heap *heap) {
  return heap->main || (heap->thread_locked = tie(heap));
}

/* The heap takes its Lua stack with it, so the M needs another. */
void gmprt_worker_preempt(gmprt_heap *heap, bool may_move) {
  if (!gmprt_load_relaxed(&heap->rt->closing) &&
      !(gmprt_stack_cache_reserve(heap->cache) && (may_move || tie(heap))))
    return;
  gmprt_heap_count_preemption(heap);
  gmprt_stack_switch(heap->stack, &heap->m->home, heap);
  gmprt_trace_begin(heap->rt, heap, heap->current);
  if (!heap->thread_locked)
    untie(heap);
}

void gmprt_worker_close(gmprt_heap *heap) {
  heap->current = NULL;
  heap->ops->close(heap);
}

/* Once `closing` is set the list neither grows nor shrinks, so it can be walked without the lock.
 */
void gmprt_worker_close_all(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->timers_lock);
  gmprt_lock_release(&rt->timers_lock);
  gmprt_list_each(link, &rt->heaps) {
    gmprt_heap *heap = gmprt_container_of(link, gmprt_heap, link);
    if (!atomic_exchange(&heap->entered, true)) {
      heap->cache = &rt->host.lua_stacks;
      gmprt_worker_close(heap);
    }
  }
}

static void end(gmprt_heap *heap) {
  gmprt_runtime *rt = heap->rt;
  untie(heap);
  gmprt_lock_acquire(&rt->timers_lock);
  bool stays = gmprt_load_relaxed(&rt->closing);
  if (!stays) {
    gmprt_events_stop_timer(rt, &heap->heap_g);
    gmprt_list_remove(&heap->link);
    rt->heap_count--;
  }
  gmprt_lock_release(&rt->timers_lock);
  heap->ops->close(heap);
  if (!stays) {
    gmprt_timers_free(&heap->timers);
    heap->ops->destroy(heap);
  }
}

/* Under the timers' lock, so that the timer cannot fire between being set and the heap being idle.
 */
static bool try_idle(gmprt_heap *heap) {
  gmprt_runtime *rt = heap->rt;
  bool had_timer = heap->has_timer;
  heap->has_timer = gmprt_timers_count(&heap->timers) > 0;
  if (!heap->has_timer && !had_timer)
    return gmprt_heap_try_idle(heap);
  gmprt_lock_acquire(&rt->timers_lock);
  gmprt_events_stop_timer(rt, &heap->heap_g);
  for (int kind = 0; kind < 2; kind++)
    gmprt_events_set_timer(rt, &heap->heap_g, gmprt_timers_first(&heap->timers, kind));
  bool idle = gmprt_heap_try_idle(heap);
  gmprt_lock_release(&rt->timers_lock);
  return idle;
}

/* For a caller that has made a heap idle, and will not go on to watch its timer. */
static void find_timer_a_watcher(gmprt_runtime *rt) {
  if (gmprt_events_are_unwatched(rt))
    gmprt_sched_wake_m(rt);
}

void gmprt_heap_visit_idle(gmprt_runtime *rt, void (*visit)(gmprt_heap *heap, void *context),
                           void *context) {
  gmprt_batch roused = {0};
  gmprt_lock_acquire(&rt->timers_lock);
  gmprt_list_each(link, &rt->heaps) {
    gmprt_heap *heap = gmprt_container_of(link, gmprt_heap, link);
    if (!gmprt_load_relaxed(&rt->closing) && gmprt_heap_try_rouse(heap))
      gmprt_batch_add(&roused, &heap->heap_g);
  }
  gmprt_lock_release(&rt->timers_lock);
  for (gmprt_g *heap_g; (heap_g = gmprt_batch_take(&roused));) {
    visit(heap_g->heap, context);
    if (!try_idle(heap_g->heap))
      gmprt_sched_requeue(rt, heap_g);
  }
  find_timer_a_watcher(rt);
}

void gmprt_heap_nudge_all(gmprt_runtime *rt) {
  gmprt_batch roused = {0};
  gmprt_lock_acquire(&rt->timers_lock);
  gmprt_list_each(link, &rt->heaps) {
    gmprt_heap *heap = gmprt_container_of(link, gmprt_heap, link);
    if (!atomic_exchange(&heap->nudged, true) && gmprt_heap_deliver(heap, &heap->nudge))
      gmprt_batch_add(&roused, &heap->heap_g);
  }
  gmprt_lock_release(&rt->timers_lock);
  for (gmprt_g *heap_g; (heap_g = gmprt_batch_take(&roused));)
    gmprt_sched_requeue(rt, heap_g);
}

static void take_turn(gmprt_m *m, gmprt_heap *heap) {
  gmprt_thread_context *thread = gmprt_this_thread();
  heap->m = m;
  heap->cache = &m->lua_stacks;
  gmprt_store_relaxed(&heap->turn_ticks, 0);
  thread->heap = heap;
  atomic_store_explicit(&m->heap, heap, memory_order_release); /* For our own signal handler. */
  gmprt_heap_dispatch(heap, &m->home);
  gmprt_check(m->lua_stacks.free || gmprt_load_relaxed(&m->rt->closing));
  gmprt_store_relaxed(&m->heap, NULL);
  atomic_signal_fence(memory_order_seq_cst);
  thread->heap = NULL;
}

/* Lets go of a heap that has goroutines left. Sequentially consistent, with the closer: it sees
 * that `entered` is clear, or we see `closing`. */
static bool try_exit(gmprt_heap *heap) {
  if (heap->tied)
    return !gmprt_load_relaxed(&heap->rt->closing);
  atomic_store(&heap->entered, false);
  gmprt_race_point();
  return !atomic_load(&heap->rt->closing) || atomic_exchange(&heap->entered, true);
}

bool gmprt_worker_run(gmprt_m *m, gmprt_heap *heap) {
  gmprt_runtime *rt = m->rt;
  if (!heap->tied && atomic_exchange(&heap->entered, true)) {
    gmprt_check(gmprt_load_relaxed(&rt->closing)); /* Else it was queued twice. */
    return false;
  }
  gmprt_check(!gmprt_heap_is_idle(heap));
  gmprt_p_lend(m);
  take_turn(m, heap);
  bool tied = heap->tied;
  bool has_work = heap->current || gmprt_heap_has_runnable(heap);
  bool is_over = gmprt_load_relaxed(&heap->goroutines) == 0;
  if (is_over)
    end(heap);
  else if (!try_exit(heap))
    is_over = (gmprt_worker_close(heap), true);
  if (gmprt_p_claim(m) && tied && !is_over) {
    gmprt_p_hand_off(rt, m->p);
    m->p = NULL;
  }
  if (is_over || gmprt_load_relaxed(&rt->closing))
    return tied && !is_over;
  if (has_work || !try_idle(heap))
    gmprt_sched_requeue(rt, &heap->heap_g);
  else if (tied)
    find_timer_a_watcher(rt);
  return tied;
}
