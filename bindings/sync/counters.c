/* counters.c: gmp.waitgroup, gmp.rate and gmp.atomic: the objects whose state is one number. */
#include "core/world.h"
#include "sync/bindings.h"

static const gmprt_lua_class waitgroup_class, rate_class, cell_class;

/* Wait groups */

static int add(lua_State *L, const gmprt_lua_handle *handle, lua_Integer amount) {
  gmprt_waitgroup *group = (gmprt_waitgroup *)handle->object;
  if (gmprt_waitgroup_add_from(&handle->heap->base, group, amount) == GMPRT_OK)
    return 0;
  return luaL_error(L, amount < 0 ? "negative waitgroup counter" : "waitgroup counter overflows");
}

static int waitgroup_add(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &waitgroup_class);
  return add(L, handle, luaL_optinteger(L, 2, 1));
}

static GMPRT_HOT int waitgroup_done(lua_State *L) {
  return add(L, gmprt_lua_check(L, 1, &waitgroup_class), -1);
}

static int waited(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_check_uncaught(L, heap);
  return gmprt_lua_then_nothing(L, heap, status);
}

static int waitgroup_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &waitgroup_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  gmprt_status begun =
      gmprt_waitgroup_wait_begin(g, (gmprt_waitgroup *)handle->object, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, waited);
}

static const luaL_Reg waitgroup_methods[] = {
    {"add", waitgroup_add}, {"done", waitgroup_done}, {"wait", waitgroup_wait}, {NULL, NULL}};
static const gmprt_lua_class waitgroup_class = {.name = "gmp.waitgroup",
                                                .methods = waitgroup_methods};

int gmprt_lua_waitgroup(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &waitgroup_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_waitgroup_new_local(heap->base.rt));
}

/* Rate limiters */

/* Times on different clocks cannot be compared. So each world has its own copy of a limiter that
 * has not left the heap, which this puts in its place. */
static GMPRT_NOINLINE gmprt_lua_handle *use_copy(lua_State *L, const gmprt_lua_handle *model) {
  lua_settop(L, 1);
  gmprt_lua_world_push_shares(L, gmprt_world_of(model->heap->base.current));
  lua_pushvalue(L, 1);
  if (lua_rawget(L, 2) == LUA_TNIL) {
    gmprt_lua_handle *copy = gmprt_lua_handle_new(L, model->heap, &rate_class);
    gmprt_lua_handle_fill(
        L, copy, gmprt_rate_copy_for((gmprt_rate *)model->object, model->heap->base.current));
    lua_pushvalue(L, 1);
    lua_pushvalue(L, -2);
    lua_rawset(L, 2);
  }
  lua_replace(L, 1);
  return lua_touserdata(L, 1);
}

static gmprt_lua_handle *check_rate(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &rate_class);
  bool is_copied = handle->heap->base.current->in_world && !handle->object->shared;
  return is_copied ? use_copy(L, handle) : handle;
}

/* `status` is as for gmprt_rate_wait_begin. */
static int await_token(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_rate *rate = (gmprt_rate *)((gmprt_lua_handle *)lua_touserdata(L, 1))->object;
  gmprt_g *g = heap->base.current;
  while ((status = gmprt_rate_wait_begin(g, rate, GMPRT_NEVER, status)) == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, await_token);
    status = gmprt_wait_end(g);
  }
  return gmprt_lua_then_nothing(L, heap, status);
}

static int rate_wait(lua_State *L) {
  gmprt_lua_heap *heap = check_rate(L)->heap;
  gmprt_lua_blocker(L, heap);
  return await_token(L, heap, GMPRT_PENDING);
}

static int rate_allow(lua_State *L) {
  lua_pushboolean(L, gmprt_rate_allow((gmprt_rate *)check_rate(L)->object));
  return 1;
}

static const luaL_Reg rate_methods[] = {{"wait", rate_wait}, {"allow", rate_allow}, {NULL, NULL}};
static const gmprt_lua_class rate_class = {
    .name = "gmp.rate", .methods = rate_methods, .is_for_all_heaps = true};

int gmprt_lua_rate(lua_State *L) {
  lua_Number per_second = luaL_checknumber(L, 1);
  lua_Integer burst = luaL_optinteger(L, 2, 1);
  luaL_argcheck(L, per_second > 0, 1, "rate must be positive");
  luaL_argcheck(L, burst >= 1, 2, "burst must be at least 1");
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &rate_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_rate_new_local(heap->base.rt, per_second, burst));
}

/* Atomic integers. Every access is sequentially consistent, so that scripts need not think about
 * memory order. Addition wraps, as Lua's does. */

typedef struct atomic_cell {
  gmprt_object object;
  _Atomic lua_Integer value;
} atomic_cell;

static const gmprt_object_type cell_type = {"atomic", gmprt_queue_free, NULL};

static _Atomic lua_Integer *check_cell(lua_State *L) {
  return &((atomic_cell *)gmprt_lua_check(L, 1, &cell_class)->object)->value;
}

static int cell_load(lua_State *L) {
  lua_pushinteger(L, atomic_load(check_cell(L)));
  return 1;
}

static int cell_store(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  atomic_store(cell, luaL_checkinteger(L, 2));
  return 0;
}

static int cell_add(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  lua_Integer amount = luaL_optinteger(L, 2, 1);
  lua_Integer before = atomic_fetch_add(cell, amount);
  lua_pushinteger(L, luaL_intop(+, before, amount));
  return 1;
}

static int cell_cas(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  lua_Integer expected = luaL_checkinteger(L, 2);
  lua_Integer desired = luaL_checkinteger(L, 3);
  lua_pushboolean(L, atomic_compare_exchange_strong(cell, &expected, desired));
  return 1;
}

static const luaL_Reg cell_methods[] = {
    {"load", cell_load}, {"store", cell_store}, {"add", cell_add}, {"cas", cell_cas}, {NULL, NULL}};
static const gmprt_lua_class cell_class = {
    .name = "gmp.atomic", .methods = cell_methods, .is_for_all_heaps = true};

int gmprt_lua_atomic(lua_State *L) {
  lua_Integer value = luaL_optinteger(L, 1, 0);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &cell_class);
  atomic_cell *cell = malloc(sizeof *cell);
  if (cell) {
    gmprt_object_init(&cell->object, &cell_type, heap->base.rt);
    atomic_init(&cell->value, value);
  }
  return gmprt_lua_handle_fill(L, handle, cell);
}
