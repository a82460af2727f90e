/* time.c: gmp.now, gmp.sleep, and the channels of gmp.after and gmp.ticker. */
#include "chan/bindings.h"

int gmprt_lua_now(lua_State *L) {
  lua_pushnumber(L, gmprt_seconds(gmprt_now(gmprt_lua_upheap(L)->base.rt)));
  return 1;
}

static gmprt_time from_now(gmprt_lua_heap *heap, gmprt_time duration) {
  return gmprt_time_add(gmprt_now(heap->base.rt), duration);
}

static int slept(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_TIMEOUT)
    return gmprt_lua_raise(L, heap, status);
  gmprt_lua_check_uncaught(L, heap);
  return 0;
}

int gmprt_lua_sleep(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_time duration = gmprt_lua_check_duration(L, 1);
  if (duration == 0)
    return gmprt_lua_yield(L);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_status begun = gmprt_wait_begin(heap->base.rt, g, "sleep", from_now(heap, duration));
  return gmprt_lua_await(L, heap, begun, slept);
}

static const gmprt_lua_class timer_class, ticker_class;

static gmprt_time check_period(lua_State *L, int index) {
  gmprt_time period = gmprt_lua_check_duration(L, index);
  luaL_argcheck(L, period > 0, index, "a ticker's period must be positive");
  return period;
}

static gmprt_lua_handle *check_either(lua_State *L) {
  bool ticks = gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), &ticker_class);
  return gmprt_lua_check(L, 1, ticks ? &ticker_class : &timer_class);
}

/* Returns whether the timer had yet to deliver. */
static int reschedule(lua_State *L, gmprt_lua_handle *handle, gmprt_time when, gmprt_time period) {
  gmprt_chan *timer = (gmprt_chan *)handle->object;
  lua_pushboolean(L, gmprt_timer_reset_from(&handle->heap->base, timer, when, period));
  return 1;
}

static int timer_stop(lua_State *L) { return reschedule(L, check_either(L), GMPRT_NEVER, 0); }

static int timer_reset(lua_State *L) {
  gmprt_lua_handle *handle = check_either(L);
  bool ticks = handle->class == &ticker_class;
  gmprt_time duration = ticks ? check_period(L, 2) : gmprt_lua_check_duration(L, 2);
  return reschedule(L, handle, from_now(handle->heap, duration), ticks ? duration : 0);
}

static const luaL_Reg methods[] = {{"stop", timer_stop},
                                   {"reset", timer_reset},
                                   {"close", timer_stop},
                                   {"__close", timer_stop},
                                   {NULL, NULL}};

static const gmprt_lua_class timer_class = {
    .name = "gmp.timer", .methods = methods, .parent = &gmprt_lua_chan_class};
static const gmprt_lua_class ticker_class = {
    .name = "gmp.ticker", .methods = methods, .parent = &gmprt_lua_chan_class};

static int push_timer(lua_State *L, const gmprt_lua_class *class, gmprt_time delay,
                      gmprt_time period) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, class);
  gmprt_lua_handle_set(handle, gmprt_timer_new_local(heap->base.rt, from_now(heap, delay), period));
  return handle->object ? 1 : gmprt_lua_raise(L, heap, GMPRT_NOMEM);
}

int gmprt_lua_after(lua_State *L) {
  return push_timer(L, &timer_class, gmprt_lua_check_duration(L, 1), 0);
}

int gmprt_lua_ticker(lua_State *L) {
  gmprt_time period = check_period(L, 1);
  return push_timer(L, &ticker_class, period, period);
}
