/* step.c: running the main heap from a host's own loop, one step at a time.
 *
 * A step parks the main goroutine, and the heap picks it again once nothing is ready or the budget
 * is spent. A goroutine that yields is put off until the next step, or a step might never end.
 *
 * The host learns when to step from one descriptor. That is readable when the main heap's poller
 * is, which covers sockets and wake-ups from other threads. It also has a timer, which covers the
 * heap's timers and the goroutines that the host's own calls have woken.
 *
 * Invariants:
 *   - GMPRT_SLOW_STEP is set during a step, and for as long as any goroutine is put off.
 *   - Once the descriptor exists, the inbox is idle whenever the main goroutine is running and the
 *     descriptor is not yet readable. So a waker on another thread interrupts the poller.
 */
#include "heap/internal.h"

enum { AT_ONCE = GMPRT_NOWAIT + 1 };

/* Those that were put off go behind all that is new. */
bool gmprt_heap_begin_step(gmprt_heap *heap, gmprt_time budget) {
  heap->job.must_announce = false;
  gmprt_store_relaxed(&heap->job.run_ticks, 0);
  gmprt_host_poll(heap);
  gmprt_heap_collect(heap);
  gmprt_heap_ready_fresh(heap);
  gmprt_batch_join(&heap->job.ready, &heap->host->next_step);
  if (!heap->job.ready.head) {
    gmprt_host_announce(heap);
    return false;
  }
  gmprt_store_relaxed(&heap->step_until, gmprt_time_add(gmprt_clock(), budget));
  gmprt_g_set_status(heap->main, GMPRT_G_YIELDED);
  heap->host->step_switches = heap->switches + 1;
  heap->slow_path |= GMPRT_SLOW_STEP;
  return true;
}

/* Even a budget of nothing runs one goroutine, so that the host always makes progress. */
gmprt_g *gmprt_step_find(gmprt_heap *heap) {
  bool is_over = heap->switches != heap->host->step_switches && gmprt_heap_budget_is_spent(heap);
  gmprt_g *g = is_over ? NULL : gmprt_heap_take(heap);
  if (g)
    return g;
  heap->queue.youngest = &heap->queue.fresh;
  gmprt_store_relaxed(&heap->step_until, 0);
  return heap->main;
}

void gmprt_step_catch_up(gmprt_heap *heap) {
  if (gmprt_unlikely(heap->slow_path & GMPRT_SLOW_STEP) && !gmprt_is_stepping(heap)) {
    gmprt_batch_join(&heap->job.ready, &heap->host->next_step);
    heap->slow_path &= ~GMPRT_SLOW_STEP;
  }
}

/* When the heap next has work, on the real clock. */
static gmprt_time next_work(gmprt_heap *heap) {
  const gmprt_g_link *inbox = gmprt_load_relaxed(&heap->job.inbox);
  bool has_work = gmprt_heap_has_runnable(heap) || heap->host->next_step.head ||
                  (inbox && inbox != &gmprt_idle_inbox);
  return has_work ? AT_ONCE : gmprt_timers_next(&heap->job.timers, heap->rt);
}

gmprt_time gmprt_heap_time_to_work(gmprt_heap *heap) { return gmprt_time_until(next_work(heap)); }

GMPRT_NOINLINE void gmprt_host_announce(gmprt_heap *heap) {
  if (!heap->host->has_pollfd || heap->current != heap->main || gmprt_is_forked(heap->rt))
    return;
  gmprt_heap_try_idle(heap);
  gmprt_time when = next_work(heap);
  heap->job.must_announce = when != AT_ONCE;
  gmprt_pollset_set_alarm(gmprt_poller_set(heap->rt->host_poller),
                          gmprt_host_until_reminder(heap->host, when));
}

gmprt_status gmprt_heap_pollfd(gmprt_heap *heap, gmprt_fd *fd) {
  if (!heap->host->has_pollfd && gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_status status = gmprt_pollset_fd(gmprt_poller_set(heap->rt->host_poller), fd);
  if (status == GMPRT_OK && !heap->host->has_pollfd) {
    heap->host->has_pollfd = true;
    gmprt_host_announce(heap);
  }
  return status;
}
