/* on_error.c: the `on_error` of a group.
 *
 * The function stays in the heap that made the group, its home. A sibling task there calls it
 * itself, with the very value that it raised. Any other failed task is posted to the group, and a
 * goroutine at home, the dispatcher, makes the call.
 *
 * The dispatcher lasts only while the group has tasks. It starts with a task that its home spawns,
 * which keeps that heap and the function alive, or else when an error is posted. It joins no world
 * but the one in which the group was made, or pausing that world would hold up the errors of
 * others.
 *
 * Invariants:
 *   - While errors are posted, there is a dispatcher, or the home has been notified.
 *   - A posted error that cannot reach the function is reported instead.
 */
#include "core/world.h"
#include "task/task_set.h"

/* A local object of the home. The group's handle keeps its handle, which keeps the function. */
typedef struct error_handler {
  gmprt_object object;
  gmprt_link link; /* In the heap's `error_handlers`. */
  gmprt_lua_heap *heap;
  gmprt_task_set *set; /* One reference. */
  int64_t world;       /* The number of the one in which it was made, or 0. */
} error_handler;

enum { FUNCTION_VALUE = GMPRT_LUA_HANDLE_EXTRA };

static const gmprt_lua_class handler_class = {.name = "gmp.error_handler", .stays = true};

/* The queue of posted errors */

void gmprt_group_post_error(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  gmprt_group_errors *errors = &set->group.errors;
  gmprt_task_set_lock(set);
  gmprt_lua_heap *home = errors->home;
  if (home) {
    gmprt_retain(task);
    task->next = NULL;
    *(errors->first ? &errors->last->next : &errors->first) = task;
    errors->last = task;
    gmprt_task_set_wake_all(set, &set->queue.waiters);
  }
  if (home && !errors->has_dispatcher) {
    atomic_store(&home->has_group_errors, true);
    gmprt_heap_notify(&home->base);
  }
  gmprt_task_set_unlock(heap, set);
  if (!home)
    gmprt_lua_failure_report(heap, task->failure, 0);
}

/* The report comes to nothing if the error has been taken. */
static void report_and_release(gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_failure_report(heap, task->failure, 0);
  gmprt_release(task);
}

/* For when there is no dispatcher, and none can be started. */
static void report_posted(gmprt_lua_heap *heap, gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  gmprt_task *task = set->group.errors.first;
  set->group.errors.first = NULL;
  set->group.errors.has_dispatcher = false;
  gmprt_task_set_wake_all(set, &set->queue.waiters);
  gmprt_task_set_unlock(NULL, set);
  for (gmprt_task *next; task; task = next) {
    next = task->next;
    report_and_release(heap, task);
  }
}

/* Calling the function */

static int returned(lua_State *L, int status, lua_KContext unused) {
  (void)L, (void)status, (void)unused;
  return 0;
}

/* Takes the handler's handle, the task as a light userdata, and its error if that is at hand. */
static int call_function(lua_State *L) {
  const gmprt_lua_handle *handle = lua_touserdata(L, 1);
  gmprt_task *task = lua_touserdata(L, 2);
  if (lua_gettop(L) == 2)
    gmprt_lua_failure_push(L, handle->heap, task->failure);
  lua_pushstring(L, gmprt_task_traceback(task));
  lua_getiuservalue(L, 1, FUNCTION_VALUE);
  lua_insert(L, 3);
  gmprt_lua_current(handle->heap)->shares_state = true;
  gmprt_lua_failure_take(handle->heap, task->failure);
  task->is_handled = true;
  lua_callk(L, 2, 0, 0, returned);
  return 0;
}

/* The function's own error has nobody left to take it. */
static int called(lua_State *L, int status, lua_KContext context) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)context;
  if (status != LUA_OK && status != LUA_YIELD && !gmprt_lua_stop_unwinding(L, heap))
    gmprt_lua_report_error(L, heap);
  return 0;
}

/* The goroutine is about to end, so it stays shielded. */
int gmprt_group_handle_error(lua_State *L, gmprt_lua_heap *heap, int index) {
  int message_handler = lua_gettop(L) + 1;
  luaL_checkstack(L, 6, NULL);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_pushcfunction(L, call_function);
  lua_getiuservalue(L, index, GMPRT_TASK_GROUP_HANDLE);
  lua_getiuservalue(L, -1, GMPRT_GROUP_ERROR_HANDLER);
  lua_remove(L, -2);
  lua_pushlightuserdata(L, gmprt_task_at(L, index));
  gmprt_lua_push_kept_values(L, index);
  gmprt_shield(heap->base.current);
  lua_KContext context = (lua_KContext)heap;
  return called(L, lua_pcallk(L, 3, 0, message_handler, context, called), context);
}

bool gmprt_group_has_handler_here(lua_State *L, int index) {
  if (!gmprt_task_set_at(L, index)->group.has_on_error)
    return false;
  bool is_here = lua_getiuservalue(L, index, GMPRT_GROUP_ERROR_HANDLER) == LUA_TUSERDATA;
  lua_pop(L, 1);
  return is_here;
}

/* The dispatcher. Its stack holds the handler's handle. */

/* Returns OK with the oldest posted task, which stays posted; CLOSED if the group is empty, and so
 * has no dispatcher any more; or else begins a wait after which to ask again. */
static gmprt_status next_error_begin(gmprt_g *g, gmprt_task_set *set, gmprt_task **task) {
  gmprt_status status = GMPRT_OK;
  gmprt_task_set_lock(set);
  *task = set->group.errors.first;
  if (!*task && set->running_count + set->queued_count > 0) {
    status =
        gmprt_wait_on(g, &set->queue.object, &set->queue.waiters, "group on_error", GMPRT_NEVER);
  } else if (!*task) {
    status = GMPRT_CLOSED;
    set->group.errors.has_dispatcher = false;
    gmprt_task_set_wake_all(set, &set->queue.waiters);
  }
  gmprt_task_set_unlock((gmprt_lua_heap *)g->heap, set);
  return status;
}

static void dispatch_one(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set,
                         gmprt_task *task) {
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_pushcfunction(L, call_function);
  lua_pushvalue(L, 1);
  lua_pushlightuserdata(L, task);
  gmprt_cancel_state before = gmprt_shield(heap->base.current);
  called(L, lua_pcall(L, 2, 0, 2), (lua_KContext)heap);
  gmprt_unshield(heap->base.current, before);
  lua_settop(L, 1);
  gmprt_task_set_lock(set);
  set->group.errors.first = task->next;
  gmprt_task_set_unlock(heap, set);
  report_and_release(heap, task);
}

/* `status` is how the last wait ended. */
static int dispatch(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_task_set *set = ((error_handler *)gmprt_lua_handle_at(L, 1)->object)->set;
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_OK || status == GMPRT_PENDING) {
    gmprt_task *task;
    status = next_error_begin(g, set, &task);
    if (status == GMPRT_OK) {
      dispatch_one(L, heap, set, task);
    } else if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, dispatch);
      status = gmprt_wait_end(g);
    }
  }
  if (status == GMPRT_CLOSED) { /* Its end is now no loss. */
    gmprt_lua_current(heap)->owner = NULL;
    gmprt_release(set);
  }
  return 0;
}

/* It serves all the tasks, and so keeps the context of none. */
static int run_dispatcher(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_handle_at(L, 1)->heap;
  gmprt_lua_context_clear(L, gmprt_lua_current(heap));
  return dispatch(L, heap, GMPRT_OK);
}

static void dispatcher_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  (void)why;
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.errors.dispatcher_owner);
  report_posted(heap, set);
  gmprt_release(set);
}

/* Pops the handler's handle. Only the home changes `has_dispatcher`, so it reads that unlocked. */
static void start_dispatcher(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set) {
  const error_handler *handler =
      (error_handler *)((gmprt_lua_handle *)lua_touserdata(L, -1))->object;
  bool is_at_home = gmprt_lua_world_of_children(heap)->number == handler->world;
  lua_pushcfunction(L, run_dispatcher);
  lua_insert(L, -2);
  gmprt_lua_args_reserve(L, heap, 2); /* Now, since a finalizer may start the dispatcher too. */
  if (set->group.errors.has_dispatcher) {
    lua_pop(L, 2);
    return;
  }
  gmprt_lua_g *g = is_at_home ? gmprt_lua_go(L, heap, 1, set->group.site)
                              : gmprt_lua_go_outside_worlds(L, heap, 1, set->group.site);
  g->owner = &set->group.errors.dispatcher_owner;
  gmprt_retain(set);
  gmprt_task_set_lock(set);
  set->group.errors.has_dispatcher = true;
  gmprt_task_set_unlock(heap, set);
}

void gmprt_group_expect_errors(lua_State *L, gmprt_lua_heap *heap, int index) {
  if (!gmprt_group_has_handler_here(L, index))
    return;
  lua_getiuservalue(L, index, GMPRT_GROUP_ERROR_HANDLER);
  start_dispatcher(L, heap, gmprt_task_set_at(L, index));
}

/* The handle may have been collected, and the handler not yet freed. Then there is no function. */
static int start_for_posted(lua_State *L) {
  error_handler *handler = lua_touserdata(L, 2);
  gmprt_lua_handle_push(L, handler->heap, &handler_class, &handler->object);
  if (lua_getiuservalue(L, -1, FUNCTION_VALUE) == LUA_TNIL)
    return 0;
  lua_pop(L, 1);
  start_dispatcher(L, handler->heap, handler->set);
  return 0;
}

static bool needs_dispatcher(gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  bool needs = set->group.errors.first && !set->group.errors.has_dispatcher;
  gmprt_task_set_unlock(NULL, set);
  return needs;
}

/* Finalizers may free other handlers meanwhile, but a reference keeps this one in the list. */
void gmprt_lua_groups_notified(gmprt_lua_heap *heap) {
  if (!atomic_exchange(&heap->has_group_errors, false))
    return;
  for (gmprt_link *link = heap->error_handlers.next; link != &heap->error_handlers;) {
    error_handler *handler = gmprt_container_of(link, error_handler, link);
    gmprt_retain(handler);
    if (needs_dispatcher(handler->set)) {
      gmprt_lua_protect(heap, start_for_posted, handler);
      if (!handler->set->group.errors.has_dispatcher)
        report_posted(heap, handler->set);
    }
    link = link->next;
    gmprt_release(handler);
  }
}

/* Making */

static void destroy(gmprt_object *object) {
  error_handler *handler = (error_handler *)object;
  gmprt_task_set_lock(handler->set);
  handler->set->group.errors.home = NULL;
  gmprt_task_set_unlock(NULL, handler->set);
  report_posted(handler->heap, handler->set);
  gmprt_list_remove(&handler->link);
  gmprt_release(handler->set);
  free(handler);
}

static error_handler *handler_new(gmprt_lua_heap *heap, gmprt_task_set *set) {
  static const gmprt_object_type type = {"error handler", destroy, NULL, NULL};
  error_handler *handler = malloc(sizeof *handler);
  if (!handler)
    return NULL;
  *handler =
      (error_handler){.heap = heap, .set = set, .world = gmprt_lua_world_of_children(heap)->number};
  gmprt_object_init(&handler->object, &type, heap->base.rt);
  gmprt_list_append(&heap->error_handlers, &handler->link);
  gmprt_retain(set);
  return handler;
}

void gmprt_group_set_on_error(lua_State *L, gmprt_lua_heap *heap, int function) {
  gmprt_task_set *set = gmprt_task_set_at(L, -1);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &handler_class);
  gmprt_lua_handle_fill(L, handle, handler_new(heap, set));
  gmprt_lua_handle_publish(L, -1);
  lua_pushvalue(L, function);
  lua_setiuservalue(L, -2, FUNCTION_VALUE);
  lua_setiuservalue(L, -2, GMPRT_GROUP_ERROR_HANDLER);
  set->group.has_on_error = true;
  set->group.site = gmprt_lua_here(L, heap);
  set->group.errors.home = heap;
  set->group.errors.dispatcher_owner.ended = dispatcher_ended;
}
