/* collector.c: doing the garbage collector's work at the start of steps, a little in each.
 *
 * Left to itself, Lua collects wherever a goroutine allocates: all at once in generational mode,
 * and within a frame or two in incremental mode. So steps run each incremental cycle before Lua
 * would begin it, and take more of their budget the nearer the heap comes to that point.
 *
 * Invariant: Lua's collector is never stopped, only given credit up to a ceiling. So if the steps
 * fall behind or end, it takes over, and memory stays bounded.
 */
#include "world/bindings.h"

enum {
  SMALL_STATE =
      1024, /* Kilobytes. The whole of such a state is collected in a millisecond or so. */
  FINE_MULTIPLIER = 4 /* The least that Lua takes. A basic step then lasts about 0.1 ms. */
};

/* Sizes are in kilobytes. Lua begins a cycle when the state has grown by `pause` percent. */
static void plan_cycle(lua_State *L, gmprt_lua_collector *collector, int live) {
  int pause = lua_gc(L, LUA_GCSETPAUSE, 0);
  lua_gc(L, LUA_GCSETPAUSE, pause);
  int64_t growth = pause > 100 ? (int64_t)live * (pause - 100) / 100 : 0;
  *collector = (gmprt_lua_collector){
      .live = live, .begin_at = live + growth / 2, .ceiling = live + growth + growth / 4};
}

/* A step of a negative size adds to what may be allocated before the collector's next. */
static void give_credit(lua_State *L, int64_t kilobytes) {
  if (kilobytes > 0)
    lua_gc(L, LUA_GCSTEP, -(int)gmprt_earlier(kilobytes, INT32_MAX));
}

/* From an eighth of the budget, as a cycle begins, to three quarters at the ceiling. */
static gmprt_time share_of(gmprt_time budget, const gmprt_lua_collector *collector, int size) {
  int64_t room = collector->ceiling - collector->begin_at, used = size - collector->begin_at;
  double urgency = used >= room ? 1 : used <= 0 ? 0 : (double)used / (double)room;
  return (gmprt_time)((double)budget * (1 + 5 * urgency) / 8);
}

/* Returns whether the cycle has ended. */
static bool work_until(lua_State *L, gmprt_time until) {
  int multiplier = lua_gc(L, LUA_GCSETSTEPMUL, FINE_MULTIPLIER);
  bool has_ended;
  do
    has_ended = lua_gc(L, LUA_GCSTEP, 0);
  while (!has_ended && gmprt_clock() < until);
  lua_gc(L, LUA_GCSETSTEPMUL, multiplier);
  return has_ended;
}

/* A script that has stopped the collector has taken charge of it. */
void gmprt_lua_collect_in_step(lua_State *L, gmprt_lua_heap *heap, gmprt_time budget) {
  gmprt_lua_collector *collector = &heap->collector;
  int size = lua_gc(L, LUA_GCCOUNT);
  if (size < SMALL_STATE || lua_gc(L, LUA_GCISRUNNING) != 1)
    return;
  gmprt_time began = gmprt_clock();
  if (lua_gc(L, LUA_GCINC, 0, 0, 0) == LUA_GCGEN || collector->live == 0) {
    plan_cycle(L, collector, size); /* Lua's own next step may be near, so a cycle begins now. */
    collector->is_in_cycle = true;
  } else if (!collector->is_in_cycle && size < collector->live) {
    plan_cycle(L, collector, size);
  }
  if (!collector->is_in_cycle && size < collector->begin_at)
    return;
  collector->is_in_cycle = true;
  if (work_until(L, gmprt_time_add(began, share_of(budget, collector, size)))) {
    plan_cycle(L, collector, lua_gc(L, LUA_GCCOUNT));
    give_credit(L, (collector->begin_at - collector->live) / 2);
  } else {
    give_credit(L, collector->ceiling - lua_gc(L, LUA_GCCOUNT));
  }
}
