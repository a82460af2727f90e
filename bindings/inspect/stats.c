/* stats.c: the few facts that a heap keeps up to date for those outside it, and gmp.stats.
 *
 * Invariant: gmp.stats reads only atomic counters, so no heap is entered, woken or waited for.
 */
#include "inspect/inspector.h"

static void note_memory(gmprt_lua_heap *heap) {
  int kilobytes = heap->L ? gmprt_lua_state_kilobytes(heap) : 0;
  if (kilobytes >= 0) /* It is negative in a finalizer. */
    gmprt_store_relaxed(&heap->heap_stats.kilobytes, kilobytes);
}

void gmprt_lua_update_stats(gmprt_lua_heap *heap) {
  gmprt_lua_heap_stats *heap_stats = &heap->heap_stats;
  gmprt_lua_report_return(heap);
  note_memory(heap);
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

/* gmp.stats */

typedef struct heap_row {
  int64_t id, goroutines, kilobytes;
  gmprt_time cpu;
} heap_row;

static void push_procs(lua_State *L, gmprt_runtime *rt, int procs) {
  lua_createtable(L, procs, 0);
  for (int i = 0; i < procs; i++) {
    gmprt_p_stats p = gmprt_read_p_stats(rt, i);
    lua_createtable(L, 0, 4);
    gmprt_lua_set_integer(L, "queue", p.queue);
    gmprt_lua_set_integer(L, "steals", p.steals);
    gmprt_lua_set_integer(L, "overflows", p.overflows);
    lua_pushboolean(L, p.running);
    lua_setfield(L, -2, "running");
    lua_rawseti(L, -2, i + 1);
  }
}

/* The figures are copied first, as Lua may not allocate under a lock. Heaps that were launched
 * after `room` was counted are left out. */
static void push_heaps(lua_State *L, gmprt_runtime *rt, size_t room) {
  heap_row *heaps = lua_newuserdatauv(L, room * sizeof *heaps, 0);
  size_t count = 0;
  gmprt_heaps_lock(rt);
  for (gmprt_heap *heap = NULL; count < room && (heap = gmprt_heap_next(rt, heap));)
    heaps[count++] =
        (heap_row){.id = heap->number,
                   .goroutines = (int64_t)gmprt_load_relaxed(&heap->goroutines),
                   .kilobytes = gmprt_load_relaxed(&((gmprt_lua_heap *)heap)->heap_stats.kilobytes),
                   .cpu = gmprt_load_relaxed(&heap->cpu)};
  gmprt_heaps_unlock(rt);
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    lua_createtable(L, 0, 4);
    gmprt_lua_set_integer(L, "id", heaps[i].id);
    gmprt_lua_set_integer(L, "goroutines", heaps[i].goroutines);
    gmprt_lua_set_integer(L, "memory", heaps[i].kilobytes * 1024);
    lua_pushnumber(L, (lua_Number)heaps[i].cpu / GMPRT_SECOND);
    lua_setfield(L, -2, "cpu");
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_remove(L, -2);
}

int gmprt_lua_stats(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_runtime *rt = heap->base.rt;
  gmprt_stats stats;
  if (gmprt_is_forked(rt))
    return gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_heap_watch_thread(&heap->base);
  note_memory(heap);
  gmprt_read_stats(rt, &stats);
  lua_newtable(L);
  gmprt_lua_set_integer(L, "goroutines", stats.goroutines);
  gmprt_lua_set_integer(L, "heaps", stats.heaps);
  gmprt_lua_set_integer(L, "threads", stats.threads);
  gmprt_lua_set_integer(L, "procs", stats.procs);
  gmprt_lua_set_integer(L, "steals", stats.steals);
  gmprt_lua_set_integer(L, "overflows", stats.overflows);
  gmprt_lua_set_integer(L, "handoffs", stats.handoffs);
  gmprt_lua_set_integer(L, "preemptions", stats.preemptions);
  gmprt_lua_set_integer(L, "global_queue", stats.global_queue);
  gmprt_lua_set_integer(L, "local_queues", stats.local_queues);
  push_procs(L, rt, (int)stats.procs);
  lua_setfield(L, -2, "per_proc");
  push_heaps(L, rt, (size_t)stats.heaps);
  lua_setfield(L, -2, "per_heap");
  return 1;
}
