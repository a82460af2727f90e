/* test.c: gmp.test: a clock that jumps, an order that a seed decides, and no goroutine left behind.
 *
 * Invariant: the test's goroutines are those numbered above `lua_rt->test_floor`, in any heap.
 */
#include "embed/embed.h"
#include "inspect/inspect.h"
#include "shared/store.h"

/* The stack's slots. LISTING describes the goroutines that were left over. */
enum { FUNCTION = 1, OPTIONS, LISTING, OUTCOME };

#define FINISH_TIMEOUT GMPRT_SECOND /* For goroutines that are still running, in real time. */
#define PAUSE (GMPRT_MILLISECOND / 10)

/* A test, and those of its goroutines that have not ended. */
typedef struct test_run {
  uint64_t floor;
  int64_t heaps_before; /* How many heaps there were when it began. */
  int64_t count, heaps_seen;
  bool all_wait;
  bool failed; /* OUTCOME holds its first error. */
} test_run;

static bool is_of_test(const gmprt_lua_heap *heap, const gmprt_lua_g *g, uint64_t floor) {
  return g->id > floor && g != heap->reports.reporter;
}

static void count_heap(gmprt_heap *base, void *context) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  test_run *self = context;
  self->heaps_seen++;
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (!is_of_test(heap, g, self->floor))
      continue;
    self->all_wait = self->all_wait && gmprt_is_waiting(&g->base);
    self->count++;
  }
}

/* A busy heap cannot be looked into. One more of those than before the test is a leftover. */
static void count_leftovers(gmprt_lua_heap *heap, test_run *self) {
  gmprt_stats stats;
  self->count = self->heaps_seen = 0;
  self->all_wait = true;
  count_heap(&heap->base, self);
  gmprt_heap_each_idle(heap->base.rt, count_heap, self);
  gmprt_read_stats(heap->base.rt, &stats);
  self->all_wait = self->all_wait && self->heaps_seen >= stats.heaps;
  if (self->count == 0 && stats.heaps > self->heaps_before && !self->all_wait)
    self->count = stats.heaps - self->heaps_before;
}

void gmprt_lua_cancel_leftovers(gmprt_lua_heap *heap) {
  uint64_t floor = atomic_load(&heap->lua_rt->test_floor);
  if (floor == 0)
    return;
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (is_of_test(heap, g, floor))
      gmprt_cancel(&heap->base, &g->base);
  }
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
  for (gmprt_time until = gmprt_clock() + FINISH_TIMEOUT;;) {
    gmprt_heap_collect(&heap->base);
    lua_pushcfunction(L, raise_uncaught);
    if (lua_pcall(L, 0, 0, 0) != LUA_OK)
      note_error(L, self);
    count_leftovers(heap, self);
    if (self->count == 0 || (self->all_wait && !cancel) || gmprt_clock() >= until)
      return;
    if (cancel) { /* Again each time, for those that clean-up code starts. */
      atomic_store(&heap->lua_rt->test_floor, self->floor);
      gmprt_lua_cancel_leftovers(heap);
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

static lua_Integer read_seed(lua_State *L) {
  static const char *const names[] = {"seed", NULL};
  if (!gmprt_lua_check_options(L, OPTIONS, names) || lua_getfield(L, OPTIONS, "seed") == LUA_TNIL)
    return 0;
  int is_integer;
  lua_Integer seed = lua_tointegerx(L, -1, &is_integer);
  luaL_argcheck(L, is_integer, OPTIONS, "option 'seed' must be a whole number");
  return seed;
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
  lua_Integer seed = read_seed(L);
  if (gmprt_clock_is_testing(rt))
    return luaL_error(L, "gmp.test is already running");
  gmprt_stats before;
  gmprt_read_stats(rt, &before);
  test_run test = {.floor = atomic_load(&heap->lua_rt->last_id), .heaps_before = before.heaps};
  heap->caches.next_id = heap->caches.id_limit; /* From here on, numbers are above the floor. */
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
  atomic_store(&heap->lua_rt->test_floor, 0);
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
