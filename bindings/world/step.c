/* step.c: stepping a world or the main heap, moving their clocks, and waiting for a frame. */
#include <math.h>

#include "world/bindings.h"

#define DEFAULT_BUDGET (10 * GMPRT_MILLISECOND)

void gmprt_lua_run_step(lua_State *L, gmprt_world *world, gmprt_time until) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)world->heap;
  gmprt_status status = gmprt_heap_may_park(world->heap);
  if (status != GMPRT_PENDING)
    gmprt_lua_raise(L, heap, status);
  if (gmprt_world_begin_step(world, until))
    gmprt_lua_park_here(L, heap);
}

gmprt_status gmprt_lua_give_way(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_status status = gmprt_heap_may_park(&heap->base);
  if (status == GMPRT_PENDING) {
    gmprt_heap_give_way(&heap->base);
    gmprt_lua_park_here(L, heap);
  }
  return status;
}

/* The collector goes first, as part of its work cannot be divided and might overrun the budget. */
static void step(lua_State *L, gmprt_world *world, gmprt_time budget, bool collects) {
  gmprt_time until = budget == GMPRT_NEVER ? budget : gmprt_time_add(gmprt_clock(), budget);
  if (collects)
    gmprt_lua_collect_in_step(L, (gmprt_lua_heap *)world->heap, budget);
  gmprt_lua_run_step(L, world, until);
}

static gmprt_time step_heap(lua_State *L, gmprt_lua_heap *heap, gmprt_time budget, bool collects) {
  if (heap->base.current != heap->base.main)
    luaL_error(L, "gmp.step is only for the main goroutine: use gmp.yield here");
  step(L, &heap->base.root, budget, collects);
  gmprt_lua_check_uncaught(L, heap);
  return gmprt_world_time_to_work(&heap->base.root);
}

/* One of its own goroutines may close the world, and leaves the rest of that to the step. */
static gmprt_time step_world(lua_State *L, int index, gmprt_time budget, bool collects) {
  gmprt_lua_world *world = gmprt_lua_check_world(L, index);
  gmprt_lua_heap *heap = (gmprt_lua_heap *)world->base.heap;
  gmprt_lua_current(heap)->shares_state = true;
  if (gmprt_heap_stepper_must_yield(&heap->base))
    gmprt_lua_give_way(L, heap);
  gmprt_lua_blocker(L, heap);
  if (world->base.step.caller)
    luaL_error(L, "cannot step a world from inside its own step");
  int64_t overruns = world->base.overruns;
  step(L, &world->base, budget, collects);
  if (world->base.is_closed)
    gmprt_lua_world_wind_down(L, world);
  if (world->error_count > 0) {
    luaL_checkstack(L, 1, NULL);
    lua_getiuservalue(L, index, GMPRT_LUA_HANDLE_EXTRA);
    gmprt_lua_world_raise(L, world, lua_gettop(L), world->base.is_closed);
  }
  gmprt_lua_check_uncaught(L, heap);
  if (world->base.overruns > overruns) /* Cancellation may be what has cut it short. */
    gmprt_lua_blocker(L, heap);
  return gmprt_world_time_to_work(&world->base);
}

gmprt_time gmprt_lua_step(lua_State *L, int world, gmprt_time budget, bool collects) {
  budget = budget > 0 ? budget : 0;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  return world == 0 ? step_heap(L, gmprt_lua_heap_of(L), budget, collects)
                    : step_world(L, lua_absindex(L, world), budget, collects);
}

/* Reads the budget at `index`, and the options after it. Whoever names a budget minds pauses. */
static gmprt_time read_budget(lua_State *L, int index, bool *collects) {
  static const char *const names[] = {"collect", NULL};
  bool is_given = gmprt_vm_type(L, index) != LUA_TNIL;
  gmprt_time budget = is_given ? gmprt_lua_check_duration(L, index) : DEFAULT_BUDGET;
  *collects = is_given && budget != GMPRT_NEVER;
  if (gmprt_vm_top(L) > index && gmprt_lua_check_options(L, index + 1, names) &&
      lua_getfield(L, index + 1, "collect") != LUA_TNIL) {
    luaL_argcheck(L, lua_isboolean(L, -1), index + 1, "option 'collect' must be a boolean");
    *collects = lua_toboolean(L, -1);
  }
  return budget;
}

static int push_time_to_work(lua_State *L, gmprt_time left) {
  lua_pushnumber(L, left == GMPRT_NEVER ? HUGE_VAL : (lua_Number)left / GMPRT_SECOND);
  return 1;
}

int gmprt_lua_step_function(lua_State *L) {
  bool collects;
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_time budget = read_budget(L, 1, &collects);
  return push_time_to_work(L, step_heap(L, heap, budget, collects));
}

int gmprt_lua_world_step(lua_State *L) {
  bool collects;
  gmprt_lua_check_world(L, 1);
  gmprt_time budget = read_budget(L, 2, &collects);
  return push_time_to_work(L, step_world(L, 1, budget, collects));
}

/* Clocks */

/* In nanoseconds, with their fraction. */
static double check_advance(lua_State *L, int index) {
  bool is_number = lua_type(L, index) == LUA_TNUMBER;
  luaL_argcheck(L, !(lua_tonumber(L, index) < 0), index, "time cannot go back");
  gmprt_time whole = gmprt_lua_check_duration(L, index);
  return is_number ? lua_tonumber(L, index) * GMPRT_SECOND : (double)whole;
}

static const char out_of_range[] = "the clock ends after 73 years";

int gmprt_lua_advance(lua_State *L) {
  gmprt_heap *heap = &gmprt_lua_upheap(L)->base;
  if (!heap->main)
    return luaL_error(L, "gmp.advance is only for the main heap");
  double nanoseconds = check_advance(L, 1);
  if (!gmprt_clock_is_stopped(heap->rt))
    return luaL_error(L, "gmp.advance needs gmp.config { clock = \"manual\" }");
  luaL_argcheck(L, gmprt_clock_advance(heap->rt, nanoseconds), 1, out_of_range);
  return 0;
}

int gmprt_lua_world_advance(lua_State *L) {
  gmprt_lua_world *world = gmprt_lua_check_world(L, 1);
  luaL_argcheck(L, gmprt_world_advance(&world->base, check_advance(L, 2)), 2, out_of_range);
  return 0;
}

/* Frames. The time of the one in which the wait began is on top of the stack. A test's clock has
 * nothing to do with the program's, so no time passes between them. */

static int frame_began(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (gmprt_unlikely(status != GMPRT_OK))
    return gmprt_lua_raise(L, heap, status);
  gmprt_value began = {0};
  gmprt_vm_to_scalar(L, -1, &began);
  gmprt_time then = began.as.integer, now = gmprt_frame_time(&heap->base);
  bool has_moved = now > then && (uint64_t)now / GMPRT_ERA == (uint64_t)then / GMPRT_ERA;
  gmprt_vm_push_number(L, has_moved ? (lua_Number)(now - then) / GMPRT_SECOND : 0);
  return 1;
}

GMPRT_HOT int gmprt_lua_frame(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  if (gmprt_unlikely(g == heap->base.main))
    return luaL_error(
        L, "gmp.frame would wait for ever in the main goroutine, which does the stepping");
  gmprt_vm_push_integer(L, gmprt_frame_time(&heap->base));
  return gmprt_lua_await(L, heap, gmprt_frame_begin(g), frame_began);
}
