/* step.c: gmp.step, gmp.pollfd and gmp.advance, for a host that has a loop of its own. */
#include <math.h>

#include "embed/embed.h"

gmprt_lua_heap *gmprt_lua_check_main_heap(lua_State *L, const char *what) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  if (!heap->base.main)
    luaL_error(L, "%s is only for the main heap", what);
  return heap;
}

int gmprt_lua_step(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_heap *base = &heap->base;
  gmprt_time budget = luaL_opt(L, gmprt_lua_check_duration, 1, 10 * GMPRT_MILLISECOND);
  if (base->current != base->main)
    return luaL_error(L, "gmp.step is only for the main goroutine: use gmp.yield here");
  gmprt_status status = gmprt_heap_may_park(base);
  if (status != GMPRT_PENDING)
    return gmprt_lua_raise(L, heap, status);
  if (gmprt_heap_begin_step(base, budget))
    gmprt_lua_park_here(L, heap);
  gmprt_lua_check_uncaught(L, heap);
  gmprt_time left = gmprt_heap_time_to_work(base);
  lua_pushnumber(L, left == GMPRT_NEVER ? HUGE_VAL : (lua_Number)left / GMPRT_SECOND);
  return 1;
}

int gmprt_lua_pollfd(lua_State *L) {
  gmprt_fd fd = GMPRT_NO_FD;
  gmprt_status status = gmprt_heap_pollfd(&gmprt_lua_check_main_heap(L, "gmp.pollfd")->base, &fd);
  if (status == GMPRT_OK) {
    lua_pushinteger(L, fd);
    return 1;
  }
  lua_pushnil(L);
  lua_pushstring(L, gmprt_strerror(status));
  lua_pushinteger(L, gmprt_errno(status));
  return 3;
}

int gmprt_lua_advance(lua_State *L) {
  gmprt_runtime *rt = gmprt_lua_check_main_heap(L, "gmp.advance")->base.rt;
  luaL_argcheck(L, lua_tonumber(L, 1) >= 0 || isnan(lua_tonumber(L, 1)), 1, "time cannot go back");
  gmprt_time duration = gmprt_lua_check_duration(L, 1);
  if (!gmprt_clock_is_manual(rt) && !gmprt_clock_is_testing(rt))
    return luaL_error(L, "gmp.advance needs gmp.config { clock = \"manual\" }");
  luaL_argcheck(L, gmprt_clock_advance(rt, duration), 1, "the clock ends after 73 years");
  return 0;
}
