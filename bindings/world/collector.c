/* collector.c: doing the garbage collector's work at the start of steps, a little in each.
 *
 * Left to itself, Lua collects wherever a goroutine allocates: all at once in generational mode,
 * and within a frame or two in incremental mode. So steps begin each incremental cycle when Lua
 * would have, and take more of their budget the nearer the heap comes to a ceiling.
 *
 * Invariant: Lua's collector is never stopped, only given credit up to that ceiling. So if the
 * steps fall behind or end, it takes over, and memory stays bounded.
 */
#include "world/bindings.h"

enum {
  SMALL_STATE = 1024, /* Kilobytes. All of such a state is collected in a millisecond or so. */
  LARGE_BLOCK = 2048  /* Bytes. */
};

/* Sizes are in kilobytes. Lua begins a cycle when the state has grown by `pause` percent. */
static void plan_cycle(lua_State *L, gmprt_lua_collector *collector, int64_t live) {
  int pause = gmprt_vm_gc_pause(L);
  int64_t growth = pause > 100 ? live * (pause - 100) / 100 : 0;
  *collector =
      (gmprt_lua_collector){.live = live, .begin_at = live + growth, .ceiling = live + 2 * growth};
}

/* The share doubles as the ceiling nears. Marking gets at most half of the budget, as it ends with
 * a long piece of work that cannot be divided. */
static gmprt_time share_of(gmprt_time budget, const gmprt_lua_collector *collector, int size) {
  int64_t room = collector->ceiling - collector->begin_at, used = size - collector->begin_at;
  double urgency = used >= room ? 1 : used <= 0 ? 0 : (double)used / (double)room;
  double quarters = collector->phase == GMPRT_LUA_SWEEPING ? 1.5 + 1.5 * urgency : 1 + urgency;
  return (gmprt_time)((double)budget * quarters / 4);
}

/* glibc's malloc puts off merging the small blocks that are freed until it is asked for a large
 * one. After a whole sweep that would take several frames' time, in whichever goroutine asked. */
static void merge_freed_blocks(void) {
  void *volatile block = malloc(LARGE_BLOCK);
  free(block);
}

/* Returns whether the cycle has ended. */
static bool work_until(lua_State *L, gmprt_time until, int64_t credit) {
  bool has_ended;
  do {
    has_ended = gmprt_vm_gc_small_step(L, credit);
    merge_freed_blocks();
  } while (!has_ended && gmprt_clock() < until);
  return has_ended;
}

/* What is allocated during a sweep outlasts it, and is no measure of the live data. So that is the
 * size at which the sweep began, less all that it has freed. */
static void note_work(gmprt_lua_collector *collector, int before, int after) {
  if (collector->phase == GMPRT_LUA_MARKING && after < before) {
    collector->phase = GMPRT_LUA_SWEEPING;
    collector->unswept = before;
  }
  collector->unswept -= before - after;
}

/* Returns whether a cycle is due or under way. After Lua has done work of its own, there is no
 * telling when it will do more, so a cycle begins at once. */
static bool has_work(lua_State *L, gmprt_lua_collector *collector, int size) {
  bool is_new = gmprt_vm_gc_make_incremental(L) || collector->live == 0;
  bool is_due = is_new || size < collector->size || size >= collector->begin_at;
  if (is_new || size < collector->live)
    plan_cycle(L, collector, size);
  collector->size = size;
  if (is_due && collector->phase == GMPRT_LUA_RESTING)
    collector->phase = GMPRT_LUA_MARKING;
  return collector->phase != GMPRT_LUA_RESTING;
}

/* A script that has stopped the collector has taken charge of it. */
void gmprt_lua_collect_in_step(lua_State *L, gmprt_lua_heap *heap, gmprt_time budget) {
  gmprt_lua_collector *collector = &heap->collector;
  int size = lua_gc(L, LUA_GCCOUNT);
  if (size < SMALL_STATE || lua_gc(L, LUA_GCISRUNNING) != 1)
    return;
  gmprt_time began = gmprt_clock();
  if (!has_work(L, collector, size))
    return;
  gmprt_time until = gmprt_time_add(began, share_of(budget, collector, size));
  bool has_ended = work_until(L, until, collector->ceiling - size);
  int after = lua_gc(L, LUA_GCCOUNT);
  note_work(collector, size, after);
  if (has_ended)
    plan_cycle(L, collector, collector->phase == GMPRT_LUA_SWEEPING ? collector->unswept : after);
  collector->size = after;
  gmprt_vm_gc_give_credit(L, collector->ceiling - after);
}
