/* set_methods.c: the methods that groups and pools share: ready, wait, cancel and close.
 *
 * A caller that is canceled while it waits for the tasks winds them down: it cancels them, and
 * waits in a shield for the siblings to end, and for GMPRT_TASK_GRACE at most for those in other
 * heaps.
 */
#include "task/tasks.h"

/* How long closing a pool waits for what `init` started, which may be stuck. Real time. */
#define CLEAN_UP_TIMEOUT GMPRT_SECOND

static gmprt_lua_heap *check_task_set(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  bool is_pool = gmprt_lua_handle_is(handle, &gmprt_lua_pool_class);
  return gmprt_lua_check(L, 1, is_pool ? &gmprt_lua_pool_class : &gmprt_lua_group_class)->heap;
}

/* Waiting for room */

static int await_room(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_PENDING &&
         (status = gmprt_task_set_ready_begin(g, gmprt_task_set_at(L, 1), true)) == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, await_room);
    status = gmprt_wait_end(g);
  }
  return gmprt_lua_then_nothing(L, heap, status);
}

static int set_ready(lua_State *L) {
  gmprt_lua_heap *heap = check_task_set(L);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  return gmprt_lua_await(L, heap, gmprt_task_set_ready_begin(g, gmprt_task_set_at(L, 1), false),
                         await_room);
}

/* Waiting for the tasks. The stack holds these, and a shield once the caller is canceled. */

enum { TASK_SET = 1, MODE, ROUND, DEADLINE };

/* Before a pool closes, its heaps check their large const tables and classes; CLOSE_CHECKED waits
 * for that. The last two raise neither the tasks' errors nor cancellation. */
typedef enum { WAIT, CLOSE, CLOSE_CHECKED, CLOSE_AFTER_ERROR, STOP } wait_mode;

static bool is_winding_down(lua_State *L) { return gmprt_vm_top(L) > DEADLINE; }

static int push_failure(lua_State *L) {
  gmprt_lua_failure_push(L, lua_touserdata(L, 1), lua_touserdata(L, 2));
  gmprt_lua_failure_push_origin(L, lua_touserdata(L, 2));
  gmprt_lua_failure_take(lua_touserdata(L, 1), lua_touserdata(L, 2));
  return 2;
}

/* Raises the failure's error, and releases the failure. */
static int raise_failure(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  if (lua_getiuservalue(L, TASK_SET, GMPRT_GROUP_FAILED_TASK) == LUA_TUSERDATA && failure &&
      gmprt_task_at(L, -1)->failure == failure) {
    gmprt_lua_failure_release(failure);
    return gmprt_task_deliver(L, lua_gettop(L));
  }
  lua_pushcfunction(L, push_failure);
  lua_pushlightuserdata(L, heap);
  lua_pushlightuserdata(L, failure);
  int status = lua_pcall(L, 2, 2, 0);
  gmprt_lua_failure_release(failure);
  return status == LUA_OK ? gmprt_lua_raise_again(L, heap) : lua_error(L);
}

/* Closes the pool and, unless the wait for its tasks has failed, waits for the end of what `init`
 * started. A parked stack may be dropped, so the round's error is let go meanwhile. */
static gmprt_status close_pool(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                               gmprt_task_error *error) {
  gmprt_task_set *set = gmprt_task_set_at(L, TASK_SET);
  gmprt_g *g = heap->base.current;
  gmprt_task_set_close(set);
  if (status != GMPRT_OK || !set->pool.init)
    return status;
  gmprt_lua_failure_release(error->failure);
  *error = (gmprt_task_error){0};
  gmprt_time deadline = gmprt_clock() + CLEAN_UP_TIMEOUT;
  do
    status = gmprt_lua_await_here(L, heap, gmprt_pool_wait_families_begin(g, set, deadline));
  while (status == GMPRT_PENDING);
  int64_t round = lua_tointeger(L, ROUND);
  return status == GMPRT_INTERRUPTED
             ? status
             : gmprt_task_set_wait_begin(g, set, &round, GMPRT_NEVER, error);
}

static int begin_waiting(lua_State *L, wait_mode mode);

/* NOLINTNEXTLINE(misc-no-recursion): the checks leave none to be made. */
static int finish_waiting(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                          gmprt_task_error error) {
  if (is_winding_down(L)) {
    gmprt_lua_pop_shield(L, heap->base.current);
    status = status == GMPRT_OK ? GMPRT_CANCELED : status;
  }
  lua_Integer mode = lua_tointeger(L, MODE);
  bool closes_pool = mode != WAIT && gmprt_task_set_at(L, TASK_SET)->kind == GMPRT_POOL;
  bool checks_tables = closes_pool && mode <= CLOSE_CHECKED && status == GMPRT_OK && !error.failed;
  if (checks_tables && mode == CLOSE &&
      gmprt_pool_submit_checks(L, heap, gmprt_task_set_at(L, TASK_SET)))
    return begin_waiting(L, CLOSE_CHECKED);
  if (closes_pool)
    status = close_pool(L, heap, status, &error);
  bool keeps_error = mode == CLOSE_AFTER_ERROR || mode == STOP;
  if (status == GMPRT_OK && error.failed && !keeps_error)
    return raise_failure(L, heap, error.failure);
  gmprt_lua_failure_release(error.failure); /* Untaken, so it will be reported. */
  if (keeps_error && (status == GMPRT_OK || status == GMPRT_CANCELED))
    return 0;
  gmprt_lua_check_uncaught(L, heap);
  if (checks_tables && !gmprt_lua_check_tables(L, heap, GMPRT_LUA_CHECK_ALL))
    return lua_error(L);
  return gmprt_lua_then_nothing(L, heap, status);
}

static void wind_down(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_task_set_cancel(heap, gmprt_task_set_at(L, TASK_SET));
  lua_pushinteger(L, 0);
  lua_replace(L, ROUND);
  lua_pushinteger(L, gmprt_clock() + GMPRT_TASK_GRACE);
  lua_replace(L, DEADLINE);
  gmprt_lua_push_shield(L, heap->base.current);
}

/* Only STOP winds a server's group down, so the grace is not given twice. */
static bool must_wind_down(lua_State *L, gmprt_status status) {
  return status == GMPRT_CANCELED && !is_winding_down(L) &&
         (!gmprt_task_set_at(L, TASK_SET)->group.is_server || lua_tointeger(L, MODE) == STOP);
}

static int await_tasks(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  gmprt_task_error error = {0};
  while (status == GMPRT_PENDING || status == GMPRT_TIMEOUT || must_wind_down(L, status)) {
    if (status == GMPRT_CANCELED)
      wind_down(L, heap);
    int64_t known = lua_tointeger(L, ROUND), round = known;
    status = gmprt_task_set_wait_begin(g, gmprt_task_set_at(L, TASK_SET), &round,
                                       lua_tointeger(L, DEADLINE), &error);
    if (round != known) {
      lua_pushinteger(L, round);
      lua_replace(L, ROUND);
    }
    if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, await_tasks);
      status = gmprt_wait_end(g);
    }
  }
  return finish_waiting(L, heap, status, error);
}

static int begin_waiting(lua_State *L, wait_mode mode) {
  gmprt_lua_heap *heap = check_task_set(L);
  bool canceled = mode == STOP || gmprt_is_canceled(heap->base.rt, heap->base.current);
  if (!canceled && gmprt_task_set_end_quiet_round(gmprt_task_set_at(L, TASK_SET))) {
    gmprt_lua_check_uncaught(L, heap);
    return 0;
  }
  lua_settop(L, TASK_SET);
  gmprt_vm_push_integer(L, mode);
  gmprt_vm_push_integer(L, 0);
  gmprt_vm_push_integer(L, GMPRT_NEVER);
  return await_tasks(L, heap, canceled ? GMPRT_CANCELED : GMPRT_PENDING);
}

int gmprt_lua_task_set_wait(lua_State *L) { return begin_waiting(L, WAIT); }

int gmprt_lua_task_set_stop(lua_State *L) { return begin_waiting(L, STOP); }

static int set_cancel(lua_State *L) {
  gmprt_lua_heap *heap = check_task_set(L);
  gmprt_task_set_cancel(heap, gmprt_task_set_at(L, TASK_SET));
  return 0;
}

/* An error that ends the scope is not replaced, unless it only says that a task was canceled: then
 * the failure that canceled it says more. */
static int set_close(lua_State *L) {
  if (lua_isnoneornil(L, 2))
    return begin_waiting(L, CLOSE);
  set_cancel(L);
  return begin_waiting(L, gmprt_lua_is_canceled(L, 2) ? CLOSE : CLOSE_AFTER_ERROR);
}

static const luaL_Reg methods[] = {{"ready", set_ready},   {"wait", gmprt_lua_task_set_wait},
                                   {"cancel", set_cancel}, {"close", set_close},
                                   {"__close", set_close}, {NULL, NULL}};
const gmprt_lua_class gmprt_lua_task_set_class = {.methods = methods};
