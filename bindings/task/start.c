/* start.c: starting a task's goroutine, and the wrappers that such a goroutine runs.
 *
 * A wrapper only records the outcome. The task ends when its goroutine does, through its owner, so
 * that happens even if the wrapper never ran or died for lack of memory.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

/* The stack of either wrapper. For a remote task, TASK is its owner. For a sibling it is its
 * handle, or its group's if the script has not asked for one. */
enum { TASK = 1, HANDLER, FUNCTION };

bool gmprt_task_begin(gmprt_task *task, gmprt_g *g) {
  g->remote_cancel = task->queue.object.shared;
  gmprt_object_lock(&task->queue.object);
  bool canceled = task->canceled || gmprt_world_has_canceled(g);
  task->g = g;
  gmprt_object_unlock(&task->queue.object);
  if (canceled)
    task->outcome = GMPRT_TASK_CANCELED;
  return !canceled;
}

/* Sets the outcome after a failed call. Returns whether the task has failed. */
static bool caught(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task,
                   gmprt_lua_audience audience) {
  if (gmprt_lua_stop_unwinding(L, heap))
    task->outcome = GMPRT_TASK_RETURNED;
  else
    gmprt_task_catch(L, heap, task, audience);
  return task->outcome == GMPRT_TASK_FAILED;
}

/* Takes the task, the function and its arguments, and needs five free slots. `finished` gets the
 * heap as its context. */
static int call(lua_State *L, gmprt_lua_heap *heap, lua_KFunction finished) {
  gmprt_vm_insert_function(L, HANDLER, gmprt_lua_keep_traceback);
  int count = gmprt_vm_top(L) - FUNCTION;
  gmprt_lua_adopt(L, heap, FUNCTION, count);
  lua_KContext context = (lua_KContext)heap;
  return finished(L, lua_pcallk(L, count, LUA_MULTRET, HANDLER, context, finished), context);
}

/* Siblings */

static gmprt_task *running_task(const gmprt_lua_heap *heap) {
  return gmprt_container_of(gmprt_lua_current(heap)->owner, gmprt_task, owner);
}

static bool has_handle(lua_State *L, const gmprt_task *task) {
  return gmprt_task_at(L, TASK) == task;
}

/* Takes the group's handle. */
static int push_late_handle(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_handle_at(L, 1)->heap;
  gmprt_task_push_late_handle(L, heap, running_task(heap));
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, GMPRT_TASK_GROUP_HANDLE);
  return 1;
}

/* A failed task needs a handle to keep its error. Without memory for one, the group has a copy. */
static bool give_handle(lua_State *L) {
  lua_pushcfunction(L, push_late_handle);
  lua_pushvalue(L, TASK);
  if (lua_pcall(L, 1, 1, 0) != LUA_OK)
    return false;
  lua_replace(L, TASK);
  return true;
}

/* If this is the group's first error, lets group:wait() raise the value itself and not a copy. */
static void keep_in_group(lua_State *L, gmprt_task_set *group) {
  gmprt_object_lock(&group->queue.object);
  bool is_first = !group->first_error.failed;
  gmprt_object_unlock(&group->queue.object);
  if (!is_first)
    return;
  lua_getiuservalue(L, TASK, GMPRT_TASK_GROUP_HANDLE);
  lua_pushvalue(L, TASK);
  lua_setiuservalue(L, -2, GMPRT_GROUP_FAILED_TASK);
}

/* A group that has not left this heap may still do so before anybody waits for it. */
static GMPRT_NOINLINE int sibling_failed(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_audience audience = GMPRT_LUA_THIS_HEAP;
  bool has_group = task->sets[GMPRT_GROUP];
  if (has_handle(L, task))
    lua_getiuservalue(L, TASK, GMPRT_TASK_GROUP_HANDLE);
  else
    lua_pushvalue(L, TASK);
  bool has_handler = has_group && gmprt_group_has_handler_here(L, -1);
  if (has_group && !has_handler)
    audience = gmprt_lua_handle_is_published(L, -1) ? GMPRT_LUA_OTHER_HEAP : GMPRT_LUA_MAYBE_OTHER;
  lua_pop(L, 1);
  if (!caught(L, heap, task, audience) || !(has_handle(L, task) || give_handle(L)))
    return 0;
  gmprt_lua_keep_values(L, TASK, 1);
  if (has_group && !task->sets[GMPRT_GROUP]->group.has_on_error)
    keep_in_group(L, task->sets[GMPRT_GROUP]);
  return has_handler ? gmprt_group_handle_error(L, heap, TASK) : 0;
}

static int sibling_finished(lua_State *L, int status, lua_KContext heap) {
  gmprt_task *task = running_task((gmprt_lua_heap *)heap);
  if (status != LUA_OK && status != LUA_YIELD)
    return sibling_failed(L, (gmprt_lua_heap *)heap, task);
  if (gmprt_vm_top(L) > HANDLER && has_handle(L, task))
    gmprt_lua_keep_values(L, TASK, lua_gettop(L) - HANDLER);
  task->outcome = GMPRT_TASK_RETURNED;
  return 0;
}

int gmprt_task_run_sibling(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_handle_at(L, TASK)->heap;
  return gmprt_lua_current(heap)->owner && gmprt_task_begin(running_task(heap), heap->base.current)
             ? call(L, heap, sibling_finished)
             : 0;
}

/* Remote tasks */

static gmprt_task *remote_task(lua_State *L) {
  return gmprt_container_of(lua_touserdata(L, TASK), gmprt_task, owner);
}

/* Pushes the function and its arguments, and returns their number. The running goroutine gets the
 * task's context. */
static int push_call(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_check_opened(L, heap);
  task->payload.kind = GMPRT_NONE;
  int count = gmprt_lua_consume(L, heap, task->payload.as.box);
  if (gmprt_likely(!task->has_context))
    return count;
  luaL_checkstack(L, 3, NULL);
  gmprt_lua_context_set(L, gmprt_lua_current(heap));
  return count - 1;
}

static int decode_call(lua_State *L) { return push_call(L, gmprt_lua_heap_of(L), remote_task(L)); }

/* Takes the task's owner, the heap and the results. */
static int encode_results(lua_State *L) {
  int count = lua_gettop(L) - HANDLER;
  gmprt_task *task = remote_task(L);
  gmprt_box *message = gmprt_lua_encode_for(L, lua_touserdata(L, HANDLER), task->payer, HANDLER + 1,
                                            count, "result");
  task->payload = (gmprt_value){.as.box = message, .kind = GMPRT_BOX};
  return 0;
}

/* The commonest results need no message. Returns false with an error on top of the stack. */
static bool store_results(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  int count = lua_gettop(L) - HANDLER;
  if (count == 1 && lua_isinteger(L, -1)) {
    task->payload = gmprt_integer(lua_tointeger(L, -1));
  } else if (count > 0) {
    luaL_checkstack(L, 1, "too many results");
    lua_pushlightuserdata(L, heap);
    lua_replace(L, HANDLER);
    gmprt_vm_insert_function(L, TASK, encode_results);
    return lua_pcall(L, HANDLER + count, 0, 0) == LUA_OK;
  }
  return true;
}

/* Returns false, with an error on top of the stack, if the heap has changed a const table or a
 * class. Relaxed: see gmprt_pool_submit_checks. */
static bool check_tables(lua_State *L, gmprt_lua_heap *heap, const gmprt_task *task) {
  if (gmprt_likely(!gmprt_lua_may_have_changed_tables(heap)))
    return true;
  luaL_checkstack(L, LUA_MINSTACK, "too many results");
  bool is_sound = gmprt_lua_check_tables(
      L, heap, task->checks_all ? GMPRT_LUA_CHECK_ALL : GMPRT_LUA_CHECK_RECENT);
  bool has_unchecked = gmprt_lua_has_unchecked_copies(heap);
  if (task->worker && gmprt_load_relaxed(&task->worker->has_unchecked_copies) != has_unchecked)
    gmprt_store_relaxed(&task->worker->has_unchecked_copies, has_unchecked);
  return is_sound;
}

/* A task that has failed is checked too, so that the next is not blamed for its changes. */
int gmprt_task_finish_remote(lua_State *L, int status, lua_KContext context) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)context;
  gmprt_task *task = remote_task(L);
  bool has_returned = status == LUA_OK || status == LUA_YIELD;
  bool is_sound = check_tables(L, heap, task);
  if (!is_sound && !has_returned)
    lua_pop(L, 1);
  if (has_returned && is_sound && store_results(L, heap, task))
    task->outcome = GMPRT_TASK_RETURNED;
  else
    caught(L, heap, task, GMPRT_LUA_OTHER_HEAP);
  return 0;
}

/* Takes the task's owner and the decoded call. */
static int run_remote(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  return gmprt_task_begin(remote_task(L), heap->base.current)
             ? call(L, heap, gmprt_task_finish_remote)
             : 0;
}

/* The first goroutine of a new heap decodes for itself. */
static int run_spawned(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (!gmprt_task_begin(remote_task(L), heap->base.current))
    return 0;
  lua_pushcfunction(L, decode_call);
  lua_pushvalue(L, TASK);
  int status = lua_pcall(L, 1, LUA_MULTRET, 0);
  if (status != LUA_OK)
    return gmprt_task_finish_remote(L, status, (lua_KContext)heap);
  luaL_checkstack(L, 5, NULL);
  return call(L, heap, gmprt_task_finish_remote);
}

/* Starting */

void gmprt_task_hand_over(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task, lua_CFunction step,
                          int count) {
  gmprt_vm_insert_function(L, gmprt_vm_top(L) - count + 1, step);
  bool may_load_modules = step == gmprt_task_start_here; /* Their slices must still end. */
  if (may_load_modules ? lua_pcall(L, count, 0, 0) == LUA_OK : gmprt_vm_pcall_unhooked(L, count))
    return;
  if (gmprt_lua_is_exit(L, -1)) /* From a module that decoding loaded. It ends only the task. */
    caught(L, heap, task, GMPRT_LUA_OTHER_HEAP);
  else
    gmprt_task_catch(L, heap, task, GMPRT_LUA_OTHER_HEAP);
  lua_pop(L, 1);
  gmprt_task_end(heap, task);
}

/* A family is canceled only between goroutines, so the caller cannot be missed meanwhile. */
void gmprt_task_hand_over_outside_family(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task,
                                         lua_CFunction step, int count) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  bool in_family = g->in_family;
  g->in_family = false;
  gmprt_task_hand_over(L, heap, task, step, count);
  g->in_family = in_family;
}

int gmprt_task_start(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_handle_at(L, 1)->heap;
  gmprt_task *task = gmprt_task_at(L, 1);
  if (task->is_sibling) {
    gmprt_vm_insert_function(L, 1, gmprt_task_run_sibling);
    gmprt_lua_go(L, heap, lua_gettop(L) - 1, task->site)->owner = &task->owner;
  } else {
    gmprt_lua_spawn(L, heap, run_spawned, &task->owner, task->site);
  }
  return 0;
}

/* Decoding needs more stack than a new coroutine has, and one that has grown stays large. A million
 * tasks may be parked, so the caller decodes on its own. */
int gmprt_task_start_here(lua_State *L) {
  gmprt_task *task = remote_task(L);
  gmprt_lua_heap *heap = (gmprt_lua_heap *)task->worker->heap;
  if (task->map)
    return gmprt_map_start_here(L, heap, task);
  lua_pushcfunction(L, run_remote);
  lua_pushvalue(L, TASK);
  int count = push_call(L, heap, task);
  gmprt_lua_go(L, heap, count + 1, task->site)->owner = &task->owner;
  return 0;
}

void gmprt_task_yield(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then) {
  if (gmprt_heap_may_park(&heap->base) != GMPRT_PENDING)
    return;
  gmprt_heap_give_way(&heap->base);
  gmprt_lua_park(L, heap, then);
}
