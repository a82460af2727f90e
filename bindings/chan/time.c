/* time.c: gmp.now, gmp.sleep, and the channels of gmp.after and gmp.ticker; and gmp.real, which has
 * the same calls on the real clock. The others are on the running goroutine's. */
#include <math.h>

#include "chan/bindings.h"

static gmprt_time now_on(const gmprt_lua_heap *heap, bool is_real) {
  return is_real ? gmprt_clock() : gmprt_now_for(heap->base.rt, heap->base.current);
}

static gmprt_world *current_world(gmprt_lua_heap *heap) {
  gmprt_g *g = heap->base.current;
  return gmprt_world_or_root(g, &heap->base.root);
}

static int now(lua_State *L, bool is_real) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_pushnumber(L, gmprt_world_seconds(current_world(heap), now_on(heap, is_real)));
  return 1;
}

/* Sleeping */

static int slept(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_TIMEOUT)
    return gmprt_lua_raise(L, heap, status);
  gmprt_lua_check_uncaught(L, heap);
  return 0;
}

/* The time that was asked for is in slot 1. */
static int slept_until(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_world_reach(current_world(heap), now_on(heap, false), lua_tonumber(L, 1));
  return slept(L, heap, status);
}

static int sleep_to(lua_State *L, gmprt_lua_heap *heap, gmprt_time deadline, gmprt_lua_then then) {
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  return gmprt_lua_await(L, heap, gmprt_wait_begin(heap->base.rt, g, "sleep", deadline), then);
}

static inline int sleep_for(lua_State *L, bool is_real) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_time duration = gmprt_lua_check_duration(L, 1);
  if (duration == 0)
    return gmprt_lua_yield(L);
  return sleep_to(L, heap, gmprt_time_add(now_on(heap, is_real), duration), slept);
}

/* A time that has passed is a timer that is due, so siblings run but no step is lost. */
static int sleep_until(lua_State *L, bool is_real) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_Number seconds = luaL_checknumber(L, 1);
  luaL_argcheck(L, !isnan(seconds), 1, "time is not a number (NaN)");
  gmprt_time present = now_on(heap, is_real), offset = gmprt_lua_nanoseconds(seconds);
  gmprt_time deadline = offset >= GMPRT_ERA ? GMPRT_NEVER
                        : offset == 0       ? present
                                            : present - present % GMPRT_ERA + offset;
  return sleep_to(L, heap, deadline, is_real ? slept : slept_until);
}

/* Timers */

enum { TIMER, TICKER, WORLD_TIMER, WORLD_TICKER, CLASSES };
static const gmprt_lua_class classes[CLASSES];

static gmprt_time check_period(lua_State *L, int index) {
  gmprt_time period = gmprt_lua_check_duration(L, index);
  luaL_argcheck(L, period > 0, index, "a ticker's period must be positive");
  return period;
}

static gmprt_lua_handle *check_either(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  int kind = CLASSES - 1;
  while (kind > TIMER && !gmprt_lua_handle_is(handle, &classes[kind]))
    kind--;
  return gmprt_lua_check(L, 1, &classes[kind]);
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
  bool ticks = handle->class == &classes[TICKER] || handle->class == &classes[WORLD_TICKER];
  gmprt_time duration = ticks ? check_period(L, 2) : gmprt_lua_check_duration(L, 2);
  gmprt_time when = gmprt_time_add(gmprt_timer_now((gmprt_chan *)handle->object), duration);
  return reschedule(L, handle, when, ticks ? duration : 0);
}

static const luaL_Reg methods[] = {{"stop", timer_stop},
                                   {"reset", timer_reset},
                                   {"close", timer_stop},
                                   {"__close", timer_stop},
                                   {NULL, NULL}};

/* Only a world's own heap can read its clock. */
#define CLASS(text, is_of_world)                                                                   \
  { .name = (text), .methods = methods, .parent = &gmprt_lua_chan_class, .stays = (is_of_world) }
static const gmprt_lua_class classes[CLASSES] = {[TIMER] = CLASS("gmp.timer", false),
                                                 [TICKER] = CLASS("gmp.ticker", false),
                                                 [WORLD_TIMER] = CLASS("gmp.world.timer", true),
                                                 [WORLD_TICKER] = CLASS("gmp.world.ticker", true)};

static int push_timer(lua_State *L, bool ticks, bool is_real) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_time delay = ticks ? check_period(L, 1) : gmprt_lua_check_duration(L, 1);
  gmprt_world_clock *world = is_real ? NULL : gmprt_world_clock_of(heap->base.current);
  gmprt_lua_handle *handle =
      gmprt_lua_handle_new(L, heap, &classes[(world ? WORLD_TIMER : TIMER) + ticks]);
  gmprt_time present = now_on(heap, is_real);
  gmprt_lua_handle_set(handle,
                       gmprt_timer_new_local(heap->base.rt, gmprt_timer_kind_of(present), world,
                                             gmprt_time_add(present, delay), ticks ? delay : 0));
  return handle->object ? 1 : gmprt_lua_raise(L, heap, GMPRT_NOMEM);
}

/* The functions */

int gmprt_lua_now(lua_State *L) { return now(L, false); }
int gmprt_lua_sleep(lua_State *L) { return sleep_for(L, false); }
int gmprt_lua_sleep_until(lua_State *L) { return sleep_until(L, false); }
int gmprt_lua_after(lua_State *L) { return push_timer(L, false, false); }
int gmprt_lua_ticker(lua_State *L) { return push_timer(L, true, false); }

static int real_now(lua_State *L) { return now(L, true); }
static int real_sleep(lua_State *L) { return sleep_for(L, true); }
static int real_sleep_until(lua_State *L) { return sleep_until(L, true); }
static int real_after(lua_State *L) { return push_timer(L, false, true); }
static int real_ticker(lua_State *L) { return push_timer(L, true, true); }

int gmprt_lua_open_real(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"now", real_now},     {"sleep", real_sleep},   {"sleep_until", real_sleep_until},
      {"after", real_after}, {"ticker", real_ticker}, {"timeout", gmprt_lua_real_timeout},
      {NULL, NULL}};
  luaL_newlibtable(L, functions);
  gmprt_lua_push_anchor(L);
  luaL_setfuncs(L, functions, 1);
  return 1;
}
