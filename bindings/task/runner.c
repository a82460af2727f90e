/* runner.c: starting a task's goroutine, and the wrappers that such a goroutine runs.
 *
 * A wrapper only records the outcome. The task ends when its goroutine does, through its owner, so
 * that happens even if the wrapper never ran or died for lack of memory.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

/* The stack of either wrapper. TASK is a handle in one, and the task's owner in the other. */
enum { TASK = 1, HANDLER, FUNCTION };

/* Sets the outcome after a failed call. Returns whether the task has failed. */
static bool caught(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  if (gmprt_lua_stop_unwinding(L, heap))
    task->outcome = GMPRT_TASK_RETURNED;
  else
    gmprt_task_catch(L, heap, task);
  return task->outcome == GMPRT_TASK_FAILED;
}

/* Siblings */

/* If this is the group's first error, lets group:wait() raise the value itself and not a copy. */
static void show_to_group(lua_State *L, gmprt_crew *group) {
  gmprt_object_lock(&group->queue.object);
  bool is_first = !group->first_failure.failed;
  gmprt_object_unlock(&group->queue.object);
  if (!is_first)
    return;
  lua_getiuservalue(L, TASK, GMPRT_TASK_GROUP_HANDLE);
  lua_pushvalue(L, TASK);
  lua_setiuservalue(L, -2, GMPRT_LUA_HANDLE_EXTRA);
}

static int sibling_finished(lua_State *L, int status, lua_KContext context) {
  (void)context;
  const gmprt_lua_handle *handle = lua_touserdata(L, TASK);
  gmprt_task *task = gmprt_task_at(L, TASK);
  if (status == LUA_OK || status == LUA_YIELD) {
    gmprt_lua_keep_values(L, TASK, lua_gettop(L) - HANDLER);
    task->outcome = GMPRT_TASK_RETURNED;
  } else if (caught(L, handle->heap, task)) {
    gmprt_lua_keep_values(L, TASK, 1);
    if (task->crews[GMPRT_GROUP])
      show_to_group(L, task->crews[GMPRT_GROUP]);
  }
  return 0;
}

static int run_sibling(lua_State *L) {
  gmprt_lua_heap *heap = ((gmprt_lua_handle *)lua_touserdata(L, TASK))->heap;
  if (!gmprt_task_begin(gmprt_task_at(L, TASK), heap->base.current))
    return 0;
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_insert(L, HANDLER);
  int count = lua_gettop(L) - FUNCTION;
  gmprt_lua_adopt(L, heap, FUNCTION, count);
  return sibling_finished(L, lua_pcallk(L, count, LUA_MULTRET, HANDLER, 0, sibling_finished), 0);
}

/* Remote tasks */

static gmprt_task *remote_task(lua_State *L) {
  return gmprt_container_of(lua_touserdata(L, TASK), gmprt_task, owner);
}

/* The commonest results need no message. */
static gmprt_value encode_results(lua_State *L, gmprt_lua_heap *heap, int first, int count) {
  if (count == 0)
    return (gmprt_value){.kind = GMPRT_NONE};
  if (count == 1 && lua_isinteger(L, first))
    return gmprt_integer(lua_tointeger(L, first));
  gmprt_box *message = gmprt_lua_encode(L, heap, first, count, "result");
  return (gmprt_value){.as.box = message, .kind = GMPRT_BOX};
}

static int remote_returned(lua_State *L, int status, lua_KContext heap) {
  (void)status;
  gmprt_task *task = remote_task(L);
  task->payload = encode_results(L, (gmprt_lua_heap *)heap, TASK + 1, lua_gettop(L) - TASK);
  task->outcome = GMPRT_TASK_RETURNED;
  return 0;
}

/* Decoding the call and encoding the results can fail too, so all three are protected together. */
static int call_remote(lua_State *L) {
  gmprt_task *task = remote_task(L);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (!gmprt_task_begin(task, heap->base.current))
    return 0;
  task->payload.kind = GMPRT_NONE;
  int count = gmprt_lua_consume(L, heap, task->payload.as.box) - 1;
  gmprt_lua_adopt(L, heap, TASK + 1, count);
  lua_callk(L, count, LUA_MULTRET, (lua_KContext)heap, remote_returned);
  return remote_returned(L, LUA_OK, (lua_KContext)heap);
}

static int remote_finished(lua_State *L, int status, lua_KContext context) {
  (void)context;
  if (status != LUA_OK && status != LUA_YIELD)
    caught(L, gmprt_lua_heap_of(L), remote_task(L));
  return 0;
}

static int run_remote(lua_State *L) {
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_pushcfunction(L, call_remote);
  lua_pushvalue(L, TASK);
  return remote_finished(L, lua_pcallk(L, 1, 0, HANDLER, 0, remote_finished), 0);
}

/* Starting */

void gmprt_task_hand_over(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task, lua_CFunction step,
                          int count) {
  lua_pushcfunction(L, step);
  lua_insert(L, -count - 1);
  if (gmprt_likely(lua_pcall(L, count, 0, 0) == LUA_OK))
    return;
  gmprt_task_catch(L, heap, task);
  lua_pop(L, 1);
  gmprt_task_end(heap, task);
}

int gmprt_task_start(lua_State *L) {
  gmprt_lua_heap *heap = ((gmprt_lua_handle *)lua_touserdata(L, 1))->heap;
  gmprt_task *task = gmprt_task_at(L, 1);
  if (task->is_sibling) {
    lua_pushcfunction(L, run_sibling);
    lua_insert(L, 1);
    gmprt_lua_go(L, heap, lua_gettop(L) - 1, task->site)->owner = &task->owner;
  } else {
    gmprt_lua_spawn(L, heap, run_remote, &task->owner, task->site);
  }
  return 0;
}

int gmprt_task_start_here(lua_State *L) {
  gmprt_task *task = lua_touserdata(L, 1);
  gmprt_lua_heap *heap = lua_touserdata(L, 2);
  lua_pushcfunction(L, run_remote);
  lua_pushlightuserdata(L, &task->owner);
  gmprt_lua_go(L, heap, 1, task->site)->owner = &task->owner;
  return 0;
}

void gmprt_task_make_way(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then) {
  if (gmprt_heap_may_park(&heap->base) != GMPRT_PENDING)
    return;
  gmprt_heap_requeue(&heap->base);
  gmprt_lua_park(L, heap, then);
}
