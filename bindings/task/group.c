/* group.c: gmp.group, and the methods that pools share with it.
 *
 * A task beyond the limit costs no goroutine. It waits as an entry in a Lua list, one list for each
 * heap that has queued tasks, and one goroutine, the starter, works through that list.
 *
 * Invariants:
 *   - The group's handle has a LAST_ENTRY only while a starter will come to that entry, provided
 *     that no starter has been lost since: the handle's `slot_count` is how many had been before.
 */
#include <math.h>

#include "task/tasks.h"

enum { LAST_ENTRY = GMPRT_LUA_HANDLE_VALUES, FAILED_TASK = GMPRT_LUA_HANDLE_EXTRA };

/* An entry is a table of these, followed by the arguments for gmprt_task_start. */
enum { ENTRY_NEXT = 1, ENTRY_COUNT, ENTRY_TASK };

static gmprt_task_set *task_set_at(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  if (handle->class == &gmprt_lua_pool_class)
    return ((gmprt_pool *)handle->object)->task_set;
  return (gmprt_task_set *)handle->object;
}

static gmprt_lua_heap *check_task_set(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  bool is_pool = gmprt_lua_handle_is(handle, &gmprt_lua_pool_class);
  return gmprt_lua_check(L, 1, is_pool ? &gmprt_lua_pool_class : &gmprt_lua_group_class)->heap;
}

/* The starter. Its stack holds the group and the present entry. */

enum { GROUP = 1, ENTRY };

static gmprt_task *task_of_entry(lua_State *L) {
  lua_rawgeti(L, ENTRY, ENTRY_TASK);
  gmprt_task *task = gmprt_task_at(L, -1);
  lua_pop(L, 1);
  return task;
}

static int start_entry(lua_State *L) {
  lua_rawgeti(L, 1, ENTRY_COUNT);
  int count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  for (int i = 0; i < count; i++)
    lua_rawgeti(L, 1, ENTRY_TASK + i);
  lua_remove(L, 1);
  return gmprt_task_start(L);
}

/* Returns false, having resigned, if there is no next entry. */
static bool advance(lua_State *L) {
  if (lua_rawgeti(L, ENTRY, ENTRY_NEXT) == LUA_TTABLE) {
    lua_replace(L, ENTRY);
    return true;
  }
  lua_setiuservalue(L, GROUP, LAST_ENTRY);
  atomic_fetch_add(&task_set_at(L, GROUP)->resignations, 1);
  return false;
}

static int start_queued(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

static int start_next(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  (void)status;
  return advance(L) ? start_queued(L, heap, GMPRT_PENDING) : 0;
}

static int start_queued(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  do {
    gmprt_task *task = task_of_entry(L);
    while (status == GMPRT_PENDING &&
           (status = gmprt_task_set_place_begin(g, task_set_at(L, GROUP), task)) == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, start_queued);
      status = gmprt_wait_end(g);
    }
    if (status == GMPRT_OK) {
      lua_pushvalue(L, ENTRY);
      gmprt_task_hand_over(L, heap, task, start_entry, 1);
      gmprt_task_make_way(L, heap, start_next); /* Or the next might begin first. */
    } else if (gmprt_task_claim(task)) { /* The starter itself was canceled, or cannot wait. */
      task->outcome = status == GMPRT_NOMEM ? GMPRT_TASK_FAILED : GMPRT_TASK_CANCELED;
      gmprt_task_end(heap, task);
    }
    status = GMPRT_PENDING;
  } while (advance(L));
  return 0;
}

static int run_starter(lua_State *L) {
  return start_queued(L, ((gmprt_lua_handle *)lua_touserdata(L, GROUP))->heap, GMPRT_PENDING);
}

/* Takes the group, then the arguments for gmprt_task_start. */
static int enqueue(lua_State *L) {
  gmprt_lua_site site = gmprt_task_at(L, 2)->site;
  int count = lua_gettop(L) - 1;
  lua_createtable(L, ENTRY_COUNT + count, 0);
  lua_insert(L, ENTRY);
  for (int i = count - 1; i >= 0; i--)
    lua_rawseti(L, ENTRY, ENTRY_TASK + i);
  lua_pushinteger(L, count);
  lua_rawseti(L, ENTRY, ENTRY_COUNT);

  gmprt_lua_handle *group = lua_touserdata(L, GROUP);
  int lost = atomic_load(&task_set_at(L, GROUP)->lost_starters);
  if (lua_getiuservalue(L, GROUP, LAST_ENTRY) == LUA_TTABLE && group->slot_count == lost) {
    lua_pushvalue(L, ENTRY);
    lua_rawseti(L, -2, ENTRY_NEXT);
  } else {
    lua_pushcfunction(L, run_starter);
    lua_pushvalue(L, GROUP);
    lua_pushvalue(L, ENTRY);
    gmprt_task_set_own_starter(task_set_at(L, GROUP), gmprt_lua_go(L, group->heap, 2, site));
    group->slot_count = lost;
  }
  lua_settop(L, ENTRY);
  lua_setiuservalue(L, GROUP, LAST_ENTRY);
  return 0;
}

/* Submitting. The stack holds the group, the task's handle, and a sibling's call. */

static void queue_submission(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_current(heap)->shares_state |= task->is_sibling; /* As if it had started it. */
  lua_pushcfunction(L, enqueue);
  lua_pushvalue(L, GROUP);
  lua_rotate(L, 3, 2);
  if (!gmprt_lua_pcall_unhooked(L, lua_gettop(L) - 3) && gmprt_task_claim(task)) {
    gmprt_task_catch(L, heap, task);
    gmprt_task_end(heap, task);
  }
}

static int submit(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  lua_pushvalue(L, 2);
  lua_insert(L, 2);
  gmprt_retain(task);
  gmprt_status status = gmprt_task_set_join(heap, task_set_at(L, GROUP), task);
  if (status == GMPRT_OK)
    gmprt_task_hand_over(L, heap, task, gmprt_task_start, lua_gettop(L) - 2);
  else if (status == GMPRT_PENDING)
    queue_submission(L, heap, task);
  else
    gmprt_task_drop(heap, task);
  lua_settop(L, 2);
  return 1;
}

static int group_go(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, GROUP, &gmprt_lua_group_class)->heap;
  gmprt_task *task = gmprt_task_insert_sibling(L, heap, 2);
  gmprt_object_share(&task->queue.object); /* A failure in any heap cancels it. */
  lua_pushvalue(L, GROUP);
  lua_setiuservalue(L, 2, GMPRT_TASK_GROUP_HANDLE);
  return submit(L, heap, task);
}

static int group_spawn(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, GROUP, &gmprt_lua_group_class)->heap;
  return submit(L, heap, gmprt_task_insert_remote(L, heap, 2));
}

/* Waiting for room */

static int seek_room(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_PENDING &&
         (status = gmprt_task_set_ready_begin(g, task_set_at(L, 1), true)) == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, seek_room);
    status = gmprt_wait_end(g);
  }
  return gmprt_lua_then_nothing(L, heap, status);
}

int gmprt_lua_task_set_ready(lua_State *L) {
  gmprt_lua_heap *heap = check_task_set(L);
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  return gmprt_lua_await(L, heap, gmprt_task_set_ready_begin(g, task_set_at(L, 1), false),
                         seek_room);
}

/* Waiting for the tasks. The stack holds these, and a shield once the caller is canceled. */

enum { TASK_SET = 1, KEEPS_ERROR, IS_CLOSING, ROUND, DEADLINE };

static bool is_winding_down(lua_State *L) { return lua_gettop(L) > DEADLINE; }

static int push_failure(lua_State *L) {
  gmprt_lua_failure_push(L, lua_touserdata(L, 1), lua_touserdata(L, 2));
  gmprt_lua_failure_push_origin(L, lua_touserdata(L, 2));
  gmprt_lua_failure_take(lua_touserdata(L, 2));
  return 2;
}

/* Raises the verdict's error, and releases it. */
static int raise_verdict(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  if (lua_getiuservalue(L, TASK_SET, FAILED_TASK) == LUA_TUSERDATA && failure &&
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

static int conclude(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                    gmprt_verdict verdict) {
  if (is_winding_down(L)) {
    gmprt_lua_pop_shield(L, heap->base.current);
    status = status == GMPRT_OK ? GMPRT_CANCELED : status;
  }
  if (lua_toboolean(L, IS_CLOSING) && task_set_at(L, TASK_SET)->kind == GMPRT_POOL)
    gmprt_task_set_close(task_set_at(L, TASK_SET));
  bool keeps_error = lua_toboolean(L, KEEPS_ERROR);
  if (status == GMPRT_OK && verdict.failed && !keeps_error)
    return raise_verdict(L, heap, verdict.failure);
  gmprt_lua_failure_release(verdict.failure); /* Untaken, so it will be reported. */
  if (keeps_error && (status == GMPRT_OK || status == GMPRT_CANCELED))
    return 0;
  gmprt_lua_check_uncaught(L, heap);
  return gmprt_lua_then_nothing(L, heap, status);
}

static void wind_down(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_task_set_cancel(heap, task_set_at(L, TASK_SET));
  lua_pushinteger(L, 0);
  lua_replace(L, ROUND);
  lua_pushinteger(L, gmprt_clock() + GMPRT_TASK_GRACE);
  lua_replace(L, DEADLINE);
  gmprt_lua_push_shield(L, heap->base.current);
}

static int await_tasks(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  gmprt_verdict verdict = {0};
  while (status == GMPRT_PENDING || status == GMPRT_TIMEOUT ||
         (status == GMPRT_CANCELED && !is_winding_down(L))) {
    if (status == GMPRT_CANCELED)
      wind_down(L, heap);
    int64_t round = lua_tointeger(L, ROUND);
    status = gmprt_task_set_wait_begin(g, task_set_at(L, TASK_SET), &round,
                                       lua_tointeger(L, DEADLINE), &verdict);
    lua_pushinteger(L, round);
    lua_replace(L, ROUND);
    if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, await_tasks);
      status = gmprt_wait_end(g);
    }
  }
  return conclude(L, heap, status, verdict);
}

static int begin_waiting(lua_State *L, gmprt_lua_heap *heap, bool keeps_error, bool is_closing) {
  lua_settop(L, TASK_SET);
  lua_pushboolean(L, keeps_error);
  lua_pushboolean(L, is_closing);
  lua_pushinteger(L, 0);
  lua_pushinteger(L, GMPRT_NEVER);
  bool canceled = gmprt_is_canceled(heap->base.rt, heap->base.current);
  return await_tasks(L, heap, canceled ? GMPRT_CANCELED : GMPRT_PENDING);
}

int gmprt_lua_task_set_wait(lua_State *L) {
  return begin_waiting(L, check_task_set(L), false, false);
}

/* An error that ends the scope is not replaced, unless it only says that a task was canceled: then
 * the failure that canceled it says more. */
int gmprt_lua_task_set_close(lua_State *L) {
  gmprt_lua_heap *heap = check_task_set(L);
  bool failing = !lua_isnoneornil(L, 2);
  if (failing)
    gmprt_task_set_cancel(heap, task_set_at(L, TASK_SET));
  return begin_waiting(L, heap, failing && !gmprt_lua_is_canceled(L, 2), true);
}

int gmprt_lua_task_set_cancel(lua_State *L) {
  gmprt_lua_heap *heap = check_task_set(L);
  gmprt_task_set_cancel(heap, task_set_at(L, TASK_SET));
  return 0;
}

/* Making */

static const luaL_Reg methods[] = {{"go", group_go},
                                   {"spawn", group_spawn},
                                   {"ready", gmprt_lua_task_set_ready},
                                   {"wait", gmprt_lua_task_set_wait},
                                   {"cancel", gmprt_lua_task_set_cancel},
                                   {"close", gmprt_lua_task_set_close},
                                   {"__close", gmprt_lua_task_set_close},
                                   {NULL, NULL}};
const gmprt_lua_class gmprt_lua_group_class = {.name = "gmp.group", .methods = methods};

int64_t gmprt_lua_option_count(lua_State *L, const char *name, int64_t otherwise) {
  if (!lua_istable(L, 1))
    return otherwise;
  int type = lua_getfield(L, 1, name);
  int64_t count = type == LUA_TNIL ? otherwise : lua_tointeger(L, -1);
  if (lua_tonumber(L, -1) == HUGE_VAL)
    count = INT64_MAX;
  if (count < 1)
    luaL_argerror(L, 1,
                  lua_pushfstring(L, "option '%s' must be a positive integer, got %s", name,
                                  luaL_tolstring(L, -1, NULL)));
  lua_pop(L, 1);
  return count;
}

gmprt_task_set *gmprt_lua_push_group(lua_State *L, gmprt_lua_heap *heap, int64_t limit) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_group_class);
  gmprt_lua_handle_fill(L, handle, gmprt_task_set_new(heap->base.rt, GMPRT_GROUP, limit, 0));
  return (gmprt_task_set *)handle->object;
}

int gmprt_lua_group(lua_State *L) {
  static const char *const options[] = {"limit", NULL};
  gmprt_lua_check_options(L, 1, options);
  gmprt_lua_push_group(L, gmprt_lua_heap_of(L), gmprt_lua_option_count(L, "limit", INT64_MAX));
  return 1;
}
