/* slice.c: counting a heap's CPU time, and what happens when a slice is over.
 *
 * Two slices are counted. The heap's decides when other heaps get the P, or when the main heap
 * looks at its descriptors. The running goroutine's decides when its siblings may have their turn,
 * and starts again at each pick.
 *
 * Invariant: the signal handler only counts, and asks for a checkpoint. The goroutine itself makes
 * the switch, at a point that its language knows to be safe.
 */
#include "heap/internal.h"

gmprt_time gmprt_slice(gmprt_runtime *rt) { return gmprt_load_relaxed(&rt->slice); }

static gmprt_time tick_length(const gmprt_heap *heap) {
  return gmprt_slice(heap->rt) / GMPRT_TICKS_PER_SLICE;
}

/* A goroutine's first tick counts as one, however late it is: it may only just have been picked. */
void gmprt_heap_tick(void *owner, unsigned periods) {
  gmprt_heap *heap = owner;
  atomic_uint *run_ticks = &heap->job.run_ticks;
  gmprt_counter_add(&heap->ticks, 1);
  gmprt_counter_add(&heap->all_ticks, 1);
  gmprt_store_relaxed(&heap->unwatched_picks, 0);
  gmprt_counter_add(run_ticks, gmprt_load_relaxed(run_ticks) == 0 ? 1 : periods);
  gmprt_counter_add(&heap->cpu, periods * tick_length(heap));
  bool is_excused = gmprt_load_relaxed(&heap->excuses_lateness);
  gmprt_store_relaxed(&heap->excuses_lateness, false);
  gmprt_counter_add(&heap->charged, (is_excused ? 1 : periods) * tick_length(heap));
  bool sampling = gmprt_load_relaxed(&heap->rt->heaps->sampling);
  gmprt_counter_add(&heap->samples, sampling ? periods : 0);
  if (gmprt_heap_has_had_slice(heap) || sampling || gmprt_heap_budget_is_spent(heap))
    heap->ops->interrupt(heap);
}

void gmprt_set_sampling(gmprt_runtime *rt, bool on) {
  gmprt_store_relaxed(&rt->heaps->sampling, on);
}

gmprt_time gmprt_heap_run_time(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->job.run_ticks) * tick_length(heap);
}

bool gmprt_heap_renew_slice(gmprt_heap *heap) {
  if (!gmprt_heap_has_had_slice(heap))
    return false;
  gmprt_store_relaxed(&heap->ticks, 0);
  return true;
}

bool gmprt_heap_checkpoint(gmprt_heap *heap, bool may_move) {
  if (gmprt_is_tracing(heap->rt) && !(heap->slow_path & GMPRT_SLOW_TRACE))
    gmprt_heap_trace_run(heap, heap->current);
  if (gmprt_heap_renew_slice(heap)) {
    if (heap->host)
      gmprt_host_poll(heap);
    else if (gmprt_spawned_must_yield(heap))
      gmprt_spawned_preempt(heap, may_move);
  }
  gmprt_heap_collect(heap);
  gmprt_step_check_caller(heap);
  return gmprt_heap_has_runnable(heap) || gmprt_heap_budget_is_spent(heap);
}

void gmprt_heap_count_preemption(gmprt_heap *heap) {
  atomic_fetch_add(&heap->rt->counts.preemptions, 1);
  if (gmprt_is_tracing(heap->rt))
    heap->rt->hooks.trace->preempt(heap->rt, heap);
}
