/* heap_stats.c: the few facts that a heap keeps up to date for those who look from outside. */
#include "inspect/inspector.h"

void gmprt_lua_note_memory(gmprt_lua_heap *heap) {
  int kilobytes = heap->L ? lua_gc(heap->L, LUA_GCCOUNT) : 0;
  if (kilobytes >= 0) /* It is negative in a finalizer. */
    gmprt_store_relaxed(&heap->heap_stats.kilobytes, kilobytes);
}

void gmprt_lua_update_stats(gmprt_lua_heap *heap) {
  gmprt_lua_heap_stats *heap_stats = &heap->heap_stats;
  gmprt_lua_report_return(heap);
  gmprt_lua_note_memory(heap);
  gmprt_store_relaxed(&heap_stats->seen_at, gmprt_lua_read_coarse_clock(heap->lua_rt));
  gmprt_counter_add(&heap_stats->updates, 1);
  if (gmprt_load_relaxed(&heap->base.goroutines) > 1)
    gmprt_lua_watch_for_stalls(heap);
}

/* The goroutine that has just parked may have come from a long foreign call, with nobody to read
 * the clock meanwhile. */
void gmprt_lua_pause(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_update_stats(heap);
  if (base->current)
    gmprt_lua_current(heap)->parked_since = gmprt_load_relaxed(&heap->heap_stats.seen_at);
  gmprt_lua_check_interrupt(heap);
}

/* Asking for the top frame only compares two pointers, so it is safe in a signal handler. */
bool gmprt_lua_note_tick(gmprt_lua_heap *heap, lua_State *active) {
  gmprt_heap *base = &heap->base;
  lua_Debug frame;
  gmprt_store_relaxed(&heap->heap_stats.seen_at, gmprt_lua_read_coarse_clock(heap->lua_rt));
  if (gmprt_load_relaxed(&base->samples) == 0 &&
      gmprt_load_relaxed(&heap->heap_stats.inquiry) != GMPRT_LUA_ASKED)
    return false;
  if (!active) {
    atomic_fetch_add(&heap->lua_rt->inspector->samples_outside, atomic_exchange(&base->samples, 0));
    return false;
  }
  bool is_hosts_own = base->current == base->main &&
                      (gmprt_heap_has_changed_thread(base) || !lua_getstack(active, 0, &frame));
  if (is_hosts_own)
    gmprt_store_relaxed(&base->samples, 0);
  return !is_hosts_own;
}
