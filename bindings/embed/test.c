/* test.c: gmp.test: a clock that jumps, an order that a seed decides, and no goroutine left behind.
 *
 * Invariant: the test's goroutines are those numbered above `lua_rt->test_floor`, in any heap.
 */
#include "core/world.h"
#include "embed/embed.h"
#include "inspect/inspect.h"
#include "shared/store.h"
#include "trace/view.h"

/* The stack's slots. LISTING describes the goroutines that were left over. */
enum { FUNCTION = 1, OPTIONS, LISTING, OUTCOME };

/* `lua_rt->test_phase`: what a heap that is notified does about its share of the goroutines. */
enum { NOT_ENDING, COUNTING, CANCELING };

#define FINISH_TIMEOUT GMPRT_SECOND /* For goroutines that are still running, in real time. */
#define PAUSE (GMPRT_MILLISECOND / 10)

/* A test, and those of its goroutines that have not ended. */
typedef struct test_run {
  uint64_t floor;
  int64_t heaps_before; /* How many heaps there were when it began. */
  int64_t count, heaps_seen;
  int64_t silent_heaps; /* Busy ones that may have some, and have yet to say. */
  uint64_t search;      /* The number of the latest count, among those of all tests. */
  bool all_wait;
  bool failed; /* OUTCOME holds its first error. */
} test_run;

static bool is_of_test(const gmprt_lua_heap *heap, const gmprt_lua_g *g, uint64_t floor) {
  return g->id > floor && g != heap->reports.reporter;
}

static bool waits_for_step(const gmprt_lua_g *g) {
  return g->base.in_world && !gmprt_world_of(&g->base)->is_abandoned;
}

static void count_heap(gmprt_heap *base, void *context) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  test_run *self = context;
  self->heaps_seen++;
  heap->leftovers.seen_in = self->search;
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (!is_of_test(heap, g, self->floor))
      continue;
    self->all_wait = self->all_wait && (gmprt_is_waiting(&g->base) || waits_for_step(g));
    self->count++;
  }
}

/* A busy heap cannot be looked into, so it counts for itself when it is notified. One that has
 * taken no numbers since the test began has started nothing. */
static void count_busy_heaps(gmprt_lua_heap *main, test_run *self) {
  gmprt_runtime *rt = main->base.rt;
  bool any = false;
  gmprt_heaps_lock(rt);
  for (gmprt_heap *base = &main->base; (base = gmprt_heap_next(rt, base));) {
    gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
    if (heap->leftovers.seen_in == self->search || atomic_load(&heap->caches.id_limit) == 0)
      continue;
    any = true;
    if (atomic_load(&heap->leftovers.floor) == self->floor)
      self->count += atomic_load(&heap->leftovers.count);
    else
      self->silent_heaps++;
  }
  gmprt_heaps_unlock(rt);
  if (any)
    gmprt_heap_notify_all(rt);
}

/* One more heap than before the test is a leftover too, even if it never answers. */
static void count_leftovers(gmprt_lua_heap *heap, test_run *self) {
  gmprt_stats stats;
  self->count = self->heaps_seen = self->silent_heaps = 0;
  self->all_wait = true;
  self->search = heap->leftovers.seen_in + 1;
  count_heap(&heap->base, self);
  gmprt_heap_each_idle(heap->base.rt, count_heap, self);
  gmprt_read_stats(heap->base.rt, &stats);
  self->all_wait = self->all_wait && self->heaps_seen >= stats.heaps;
  if (!self->all_wait && !heap->base.is_forked)
    count_busy_heaps(heap, self);
  if (self->count == 0 && stats.heaps > self->heaps_before && !self->all_wait)
    self->count = stats.heaps - self->heaps_before;
}

/* A member's clean-up needs steps, which the closing of its world gives it. */
static void cancel_leftovers(gmprt_lua_heap *heap, uint64_t floor, uint64_t ceiling) {
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (!is_of_test(heap, g, floor) || g->id > ceiling)
      continue;
    if (g->base.in_world && ((gmprt_lua_world *)gmprt_world_of(&g->base))->is_of_test)
      gmprt_world_abandon(gmprt_world_of(&g->base));
    else
      gmprt_cancel(&heap->base, &g->base);
  }
}

void gmprt_lua_test_notified(gmprt_lua_heap *heap) {
  uint64_t late_ceiling = atomic_load(&heap->leftovers.late_ceiling);
  if (late_ceiling) {
    cancel_leftovers(heap, heap->leftovers.late_floor, late_ceiling);
    atomic_store(&heap->leftovers.late_ceiling, 0);
  }
  uint64_t floor = atomic_load(&heap->lua_rt->test_floor);
  int phase = atomic_load(&heap->lua_rt->test_phase);
  if (phase == NOT_ENDING)
    return;
  int64_t count = 0;
  gmprt_list_each(link, &heap->goroutines) count +=
      is_of_test(heap, gmprt_container_of(link, gmprt_lua_g, link), floor);
  atomic_store(&heap->leftovers.count, count);
  atomic_store(&heap->leftovers.floor, floor);
  if (phase == CANCELING && floor == atomic_load(&heap->lua_rt->test_floor))
    cancel_leftovers(heap, floor, UINT64_MAX);
}

/* From here on, every heap's numbers are above the floor: see take_ids in goroutine.c. */
static uint64_t set_floor(gmprt_lua_rt *lua_rt) {
  uint64_t floor = atomic_load(&lua_rt->last_id);
  atomic_store(&lua_rt->test_floor, floor);
  gmprt_heaps_lock(lua_rt->rt);
  for (gmprt_heap *heap = NULL; (heap = gmprt_heap_next(lua_rt->rt, heap));)
    atomic_store(&((gmprt_lua_heap *)heap)->caches.id_limit, 0);
  gmprt_heaps_unlock(lua_rt->rt);
  return floor;
}

/* A heap that has been in a foreign call, or without a CPU, cancels its share when it comes back.
 * One that has yet to do that for an earlier test has started nothing for this one. */
static void cancel_later(gmprt_lua_heap *main, uint64_t floor) {
  gmprt_runtime *rt = main->base.rt;
  uint64_t ceiling = set_floor(main->lua_rt);
  gmprt_heaps_lock(rt);
  for (gmprt_heap *base = &main->base; (base = gmprt_heap_next(rt, base));) {
    gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
    if (atomic_load(&heap->leftovers.late_ceiling) == 0) {
      heap->leftovers.late_floor = floor;
      atomic_store(&heap->leftovers.late_ceiling, ceiling);
    }
  }
  gmprt_heaps_unlock(rt);
  gmprt_heap_notify_all(rt);
}

static int raise_uncaught(lua_State *L) {
  gmprt_lua_check_uncaught(L, gmprt_lua_heap_of(L));
  return 0;
}

/* Pops an error, and keeps it if it is the test's first. */
static void note_error(lua_State *L, test_run *self) {
  if (!self->failed)
    lua_copy(L, -1, OUTCOME);
  lua_pop(L, 1);
  self->failed = true;
}

/* Lets the test's goroutines run until they have all ended or, unless `cancel`, until they all
 * wait. */
static void run_leftovers(lua_State *L, gmprt_lua_heap *heap, test_run *self, bool cancel) {
  gmprt_runtime *rt = heap->base.rt;
  atomic_store(&heap->lua_rt->test_phase, COUNTING);
  for (gmprt_time until = gmprt_clock() + FINISH_TIMEOUT;;) {
    gmprt_heap_collect(&heap->base);
    gmprt_heap_catch_up(&heap->base);
    lua_pushcfunction(L, raise_uncaught);
    if (lua_pcall(L, 0, 0, 0) != LUA_OK)
      note_error(L, self);
    count_leftovers(heap, self);
    if (self->count + self->silent_heaps == 0 || (self->all_wait && !cancel) ||
        gmprt_clock() >= until)
      return;
    if (cancel) { /* Again each time, for those that clean-up code starts. */
      atomic_store(&heap->lua_rt->test_phase, CANCELING);
      cancel_leftovers(heap, self->floor, UINT64_MAX);
      gmprt_heap_notify_all(rt);
      if (self->all_wait && !gmprt_heap_has_runnable(&heap->base))
        gmprt_clock_jump(rt);
    }
    gmprt_lua_await_here(L, heap,
                         gmprt_wait_begin(rt, heap->base.current, "test", gmprt_clock() + PAUSE));
  }
}

static int push_listing(lua_State *L) {
  gmprt_lua_push_goroutines(L, gmprt_lua_heap_of(L), (uint64_t)lua_tointeger(L, 1));
  return 1;
}

static int fail(lua_State *L, lua_Integer seed) {
  lua_settop(L, OUTCOME);
  if (lua_type(L, OUTCOME) == LUA_TSTRING) {
    lua_pushfstring(L, "\ngmp.test failed with seed %I", seed);
    lua_concat(L, 2);
  } else if (!gmprt_lua_is_canceled(L, OUTCOME) && !gmprt_lua_is_exit(L, OUTCOME)) {
    (void)fprintf(stderr, "gmp.test failed with seed " LUA_INTEGER_FMT "\n", seed);
  }
  return lua_error(L);
}

/* Calls the function, and leaves its results above OUTCOME. */
static void run(lua_State *L, test_run *self) {
  lua_settop(L, OPTIONS);
  lua_settop(L, OUTCOME);
  lua_pushvalue(L, FUNCTION);
  if (lua_pcall(L, 0, LUA_MULTRET, 0) != LUA_OK) {
    note_error(L, self);
  } else if (!lua_checkstack(L, LUA_MINSTACK)) {
    lua_settop(L, OUTCOME);
    self->failed = true;
  }
}

int gmprt_lua_test(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check_main_heap(L, "gmp.test");
  gmprt_runtime *rt = heap->base.rt;
  gmprt_lua_check_callable(L, FUNCTION);
  static const char *const names[] = {"seed", NULL};
  lua_Integer seed = 0;
  if (gmprt_lua_check_options(L, OPTIONS, names))
    gmprt_lua_option_seed(L, OPTIONS, &seed);
  if (heap->base.current->in_world)
    return luaL_error(L, "gmp.test cannot run in a world, which keeps its own time");
  if (gmprt_clock_is_testing(rt))
    return luaL_error(L, "gmp.test is already running");
  gmprt_stats before;
  gmprt_read_stats(rt, &before);
  test_run test = {.floor = set_floor(heap->lua_rt), .heaps_before = before.heaps};
  gmprt_clock_set_testing(rt, true);
  gmprt_heap_seed(&heap->base, (uint64_t)seed);
  heap->origin.is_seeded = true;
  heap->origin.seed = (uint64_t)seed;

  run(L, &test);

  run_leftovers(L, heap, &test, false);
  int64_t count = test.count;
  if (!test.failed && count > 0) { /* Nothing may raise yet, so a failed listing is the error. */
    lua_pushcfunction(L, push_listing);
    lua_pushinteger(L, (lua_Integer)test.floor);
    lua_pcall(L, 1, 1, 0);
    lua_replace(L, LISTING);
  }
  run_leftovers(L, heap, &test, true);
  atomic_store(&heap->lua_rt->test_phase, NOT_ENDING);
  if (test.count + test.silent_heaps > 0 && !heap->base.is_forked)
    cancel_later(heap, test.floor);
  gmprt_heap_unseed(&heap->base);
  heap->origin.is_seeded = false;
  gmprt_clock_set_testing(rt, false);
  if (!heap->base.is_forked) /* The next test's clock starts again, and would revive entries. */
    gmprt_stores_remove_expired(rt);
  if (!test.failed && count > 0) {
    luaL_where(L, 1);
    lua_pushfstring(L, "%s%I goroutine%s left over, and canceled\n\n%s", lua_tostring(L, -1),
                    (lua_Integer)count, count == 1 ? " was" : "s were", lua_tostring(L, LISTING));
    lua_replace(L, OUTCOME);
  }
  return test.failed || count > 0 ? fail(L, seed) : lua_gettop(L) - OUTCOME;
}
