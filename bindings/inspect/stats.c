/* stats.c: gmp.stats, and the same figures as a line of the scheduler trace.
 *
 * Invariant: only atomic counters are read, so no heap is entered, woken or waited for.
 */
#include "inspect/inspector.h"

typedef struct heap_row {
  int64_t id, goroutines, memory;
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

/* Heaps that were launched after `room` was counted are left out. */
static size_t read_heaps(gmprt_runtime *rt, heap_row *heaps, size_t room) {
  size_t count = 0;
  gmprt_heaps_lock(rt);
  for (gmprt_heap *heap = NULL; count < room && (heap = gmprt_heap_next(rt, heap));)
    heaps[count++] = (heap_row){
        .id = heap->number,
        .goroutines = (int64_t)gmprt_load_relaxed(&heap->goroutines),
        .memory =
            (int64_t)gmprt_load_relaxed(&((gmprt_lua_heap *)heap)->heap_stats.kilobytes) * 1024,
        .cpu = gmprt_load_relaxed(&heap->cpu)};
  gmprt_heaps_unlock(rt);
  return count;
}

static void push_heaps(lua_State *L, gmprt_runtime *rt, size_t room) {
  heap_row *heaps = lua_newuserdatauv(L, room * sizeof *heaps, 0);
  size_t count = read_heaps(rt, heaps, room);
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    lua_createtable(L, 0, 4);
    gmprt_lua_set_integer(L, "id", heaps[i].id);
    gmprt_lua_set_integer(L, "goroutines", heaps[i].goroutines);
    gmprt_lua_set_integer(L, "memory", heaps[i].memory);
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
  gmprt_lua_note_memory(heap);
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

static void add_figure(gmprt_text *text, const char *prefix, int64_t figure) {
  gmprt_text_add(text, prefix);
  gmprt_text_add_number(text, figure > 0 ? (uint64_t)figure : 0, 1);
}

void gmprt_lua_print_schedtrace(gmprt_runtime *rt, gmprt_time elapsed) {
  char line[512 + 4 * GMPRT_MAX_PROCS];
  gmprt_text text = GMPRT_TEXT_IN(line);
  gmprt_stats stats;
  gmprt_read_stats(rt, &stats);
  int running = 0;
  for (int i = 0; i < stats.procs; i++)
    running += gmprt_read_p_stats(rt, i).running;
  add_figure(&text, "gmp: sched ", elapsed / GMPRT_MILLISECOND);
  add_figure(&text, "ms: procs=", stats.procs);
  add_figure(&text, " running=", running);
  add_figure(&text, " threads=", stats.threads);
  add_figure(&text, " heaps=", stats.heaps);
  add_figure(&text, " goroutines=", stats.goroutines);
  add_figure(&text, " steals=", stats.steals);
  add_figure(&text, " handoffs=", stats.handoffs);
  add_figure(&text, " preemptions=", stats.preemptions);
  add_figure(&text, " global_queue=", stats.global_queue);
  for (int i = 0; i < stats.procs; i++)
    add_figure(&text, i == 0 ? " queues=[" : " ", gmprt_read_p_stats(rt, i).queue);
  gmprt_text_add(&text, "]\n");
  (void)fwrite(line, 1, gmprt_text_length(&text), stderr);
}
