/* handle.c: a task as Lua sees it, and gmp.task, gmp.run and gmp.offload.
 *
 * A caller that owns the work it waits for (run, offload, pool:run, task:close) does not just leave
 * when it is canceled. It cancels the work and waits for that to stop, so results that were reached
 * meanwhile are returned and not lost.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

static const gmprt_lua_class task_class, sibling_class;

/* Making */

gmprt_task *gmprt_task_new_remote(lua_State *L, gmprt_lua_heap *heap, int index,
                                  gmprt_lua_purpose purpose) {
  gmprt_lua_site site = gmprt_lua_here(L, heap);
  gmprt_box *call = gmprt_lua_encode_call(L, heap, index, purpose);
  gmprt_task *task = gmprt_task_new(heap, site, false);
  if (!task) {
    call->destroy(call);
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  task->has_context = gmprt_lua_current(heap)->has_context;
  task->payload = (gmprt_value){.as.box = call, .kind = GMPRT_BOX};
  task->payer = gmprt_account_retain(heap->account);
  gmprt_object_share(&task->queue.object);
  lua_settop(L, index - 1);
  return task;
}

gmprt_task *gmprt_task_insert(lua_State *L, gmprt_lua_heap *heap, int index, gmprt_task_kind kind,
                              gmprt_lua_purpose purpose) {
  bool is_sibling = kind == GMPRT_SIBLING;
  gmprt_lua_check_callable(L, index);
  gmprt_lua_handle *handle =
      gmprt_lua_handle_new(L, heap, is_sibling ? &sibling_class : &task_class);
  lua_insert(L, index);
  gmprt_task *task = is_sibling ? gmprt_task_new(heap, gmprt_lua_here(L, heap), true)
                                : gmprt_task_new_remote(L, heap, index + 1, purpose);
  gmprt_lua_handle_fill(L, handle, task);
  return task;
}

void gmprt_task_push_late_handle(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_handle_set(gmprt_lua_handle_new(L, heap, &sibling_class), task);
  gmprt_retain(task);
}

/* No script sees the handle of pool:run, and making and collecting one costs a fifth of the call.
 * So those that are done with form a stack, whose top is in the registry. Each has the next as a
 * user value, and its own height as `free_slot`. Below the last is `false`. */
enum { NEXT_SPARE = GMPRT_LUA_HANDLE_EXTRA, MOST_SPARES = 128 };

static const gmprt_lua_class call_class = {.name = "gmp.call", .stays = true};
static const char spares_key;

static gmprt_lua_handle *push_call_handle(lua_State *L, gmprt_lua_heap *heap) {
  bool has_spare = lua_rawgetp(L, LUA_REGISTRYINDEX, &spares_key) == LUA_TUSERDATA;
  if (has_spare)
    lua_getiuservalue(L, -1, NEXT_SPARE);
  else
    lua_pushboolean(L, false);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &spares_key);
  if (!has_spare) {
    lua_pop(L, 1);
    return gmprt_lua_handle_new(L, heap, &call_class);
  }
  lua_pushnil(L);
  lua_setiuservalue(L, -2, NEXT_SPARE);
  return lua_touserdata(L, -1);
}

/* Takes the handle at index 1. It never raises, since the registry has the key already. */
static void recycle_call_handle(lua_State *L, gmprt_lua_handle *handle) {
  gmprt_object *task = handle->object;
  gmprt_lua_handle_set(handle, NULL);
  gmprt_release(task);
  if (!lua_checkstack(L, 1))
    return;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &spares_key);
  const gmprt_lua_handle *top = gmprt_lua_handle_test(L, -1);
  handle->free_slot = top ? top->free_slot + 1 : 1;
  lua_setiuservalue(L, 1, NEXT_SPARE);
  if (handle->free_slot > MOST_SPARES)
    return;
  lua_pushvalue(L, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &spares_key);
}

gmprt_task *gmprt_task_insert_unseen(lua_State *L, gmprt_lua_heap *heap, int index) {
  gmprt_lua_check_callable(L, index);
  gmprt_lua_handle *handle = push_call_handle(L, heap);
  lua_insert(L, index);
  gmprt_task *task = gmprt_task_new_remote(L, heap, index + 1, GMPRT_LUA_FOR_TASK);
  gmprt_lua_handle_set(handle, task);
  return task;
}

/* Starts the call that fills the stack, and leaves only its task's handle. */
static void start(lua_State *L, gmprt_lua_heap *heap, gmprt_task_kind kind, bool joins_family) {
  gmprt_task *task = gmprt_task_insert(L, heap, 1, kind, GMPRT_LUA_FOR_SPAWN);
  lua_pushvalue(L, 1);
  lua_insert(L, 1);
  gmprt_retain(task);
  if (joins_family)
    gmprt_task_hand_over(L, heap, task, gmprt_task_start, lua_gettop(L) - 1);
  else
    gmprt_task_hand_over_outside_family(L, heap, task, gmprt_task_start, lua_gettop(L) - 1);
}

/* Waiting */

int gmprt_task_deliver(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  gmprt_task *task = (gmprt_task *)handle->object;
  if (task->outcome == GMPRT_TASK_FAILED) {
    if (gmprt_lua_push_kept_values(L, index) == 0)
      gmprt_lua_failure_push(L, handle->heap, task->failure);
    gmprt_lua_failure_push_origin(L, task->failure);
    gmprt_store_relaxed(&task->has_taker, true);
    gmprt_lua_failure_take(handle->heap, task->failure);
    return gmprt_lua_raise_again(L, handle->heap);
  }
  if (task->outcome == GMPRT_TASK_CANCELED) {
    gmprt_lua_push_canceled(L);
    return lua_error(L);
  }
  if (task->is_sibling)
    return gmprt_lua_push_kept_values(L, index);
  if (task->payload.kind == GMPRT_BOX)
    return gmprt_lua_decode_paced(L, handle->heap, task->payload.as.box, GMPRT_LUA_WITHIN_BUDGET);
  if (task->payload.kind == GMPRT_NONE)
    return 0;
  lua_pushinteger(L, task->payload.as.integer);
  return 1;
}

static void cancel(gmprt_lua_heap *heap, gmprt_task *task) {
  if (gmprt_task_interrupt(heap, task))
    gmprt_task_drop(heap, task);
}

/* For a canceled caller: waits for the canceled task at index 1 to stop. `then` pops the shield. */
static int wind_down(lua_State *L, gmprt_lua_heap *heap, bool takes_error, gmprt_lua_then then) {
  gmprt_task *task = gmprt_task_at(L, 1);
  gmprt_g *g = heap->base.current;
  gmprt_time deadline = task->is_sibling ? GMPRT_NEVER : gmprt_clock() + GMPRT_TASK_GRACE;
  gmprt_lua_push_shield(L, g);
  return gmprt_lua_await(L, heap, gmprt_task_wait_begin(g, task, takes_error, deadline), then);
}

static int waited(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  return status == GMPRT_OK ? gmprt_task_deliver(L, 1) : gmprt_lua_raise(L, heap, status);
}

/* No script has this handle, so the results need not wait for the collector. */
static int deliver_or_raise(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  int count = waited(L, heap, status);
  gmprt_lua_handle *handle = lua_touserdata(L, 1);
  gmprt_block_cache *outer = gmprt_blocks_collect_in(&heap->blocks);
  gmprt_task_drop_payload((gmprt_task *)handle->object);
  if (handle->class == &call_class)
    recycle_call_handle(L, handle);
  gmprt_blocks_collect_in(outer);
  return count;
}

static int run_wound_down(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_pop_shield(L, heap->base.current);
  if (status == GMPRT_TIMEOUT ||
      (status == GMPRT_OK && gmprt_task_at(L, 1)->outcome == GMPRT_TASK_CANCELED))
    status = GMPRT_CANCELED;
  return deliver_or_raise(L, heap, status);
}

static int ran(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  bool is_deadlock = status == GMPRT_INTERRUPTED && gmprt_lua_push_deadlock_error(L, heap);
  if (status != GMPRT_OK)
    cancel(heap, gmprt_task_at(L, 1));
  if (is_deadlock)
    return lua_error(L);
  if (status == GMPRT_CANCELED)
    return wind_down(L, heap, true, run_wound_down);
  return deliver_or_raise(L, heap, status);
}

int gmprt_task_await_or_cancel(lua_State *L) {
  lua_insert(L, 1);
  gmprt_lua_heap *heap = gmprt_lua_handle_at(L, 1)->heap;
  gmprt_status begun =
      gmprt_task_wait_begin(heap->base.current, gmprt_task_at(L, 1), true, GMPRT_NEVER);
  return gmprt_lua_await(L, heap, begun, ran);
}

/* Methods */

static int task_wait(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &task_class)->heap;
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  gmprt_status begun = gmprt_task_wait_begin(g, gmprt_task_at(L, 1), true, GMPRT_NEVER);
  return gmprt_lua_await(L, heap, begun, waited);
}

static int task_cancel(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &task_class)->heap;
  cancel(heap, gmprt_task_at(L, 1));
  return 0;
}

static int task_done(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &task_class)->heap;
  gmprt_task *task = gmprt_task_at(L, 1);
  gmprt_object_lock(&task->queue.object);
  if (!task->done)
    task->done = gmprt_chan_new(heap->base.rt, 0);
  gmprt_chan *done = task->done;
  bool ended = task->state == GMPRT_TASK_ENDED;
  gmprt_object_unlock(&task->queue.object);
  if (!done)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if (ended)
    gmprt_chan_close(done);
  gmprt_lua_handle_push(L, heap, &gmprt_lua_chan_class, (gmprt_object *)done);
  return 1;
}

static int task_traceback(lua_State *L) {
  gmprt_lua_check(L, 1, &task_class);
  gmprt_task *task = gmprt_task_at(L, 1);
  bool failed = gmprt_task_state_of(task) == GMPRT_TASK_ENDED && task->outcome == GMPRT_TASK_FAILED;
  lua_pushstring(L, failed ? gmprt_task_traceback(task) : NULL);
  return 1;
}

static int close_wound_down(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_pop_shield(L, heap->base.current);
  if (status == GMPRT_TIMEOUT)
    status = lua_isnil(L, 2) ? GMPRT_CANCELED : GMPRT_OK; /* Keep the scope's own error. */
  return gmprt_lua_then_nothing(L, heap, status);
}

static int closed(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_CANCELED)
    return wind_down(L, heap, false, close_wound_down);
  return gmprt_lua_then_nothing(L, heap, status);
}

static int task_close(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, 1, &task_class)->heap;
  gmprt_task *task = gmprt_task_at(L, 1);
  lua_settop(L, 2);
  cancel(heap, task);
  if (gmprt_is_outside(heap->base.current, task->world))
    return 0;
  gmprt_status begun = gmprt_task_wait_begin(heap->base.current, task, false, GMPRT_NEVER);
  return gmprt_lua_await(L, heap, begun, closed);
}

static const luaL_Reg methods[] = {
    {"wait", task_wait},   {"cancel", task_cancel}, {"done", task_done},
    {"close", task_close}, {"__close", task_close}, {"traceback", task_traceback},
    {NULL, NULL}};
static const gmprt_lua_class task_class = {.name = "gmp.task", .methods = methods};

/* Its results are values of its own heap. */
static const gmprt_lua_class sibling_class = {
    .name = "gmp.task", .parent = &task_class, .stays = true};

/* Functions */

int gmprt_lua_task(lua_State *L) {
  start(L, gmprt_lua_heap_of(L), GMPRT_SIBLING, true);
  return 1;
}

/* The task is part of the call, so a shield around the call must keep a family's end from it. */
static int run(lua_State *L, gmprt_task_kind kind) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const gmprt_g *g = gmprt_lua_blocker(L, heap);
  start(L, heap, kind, !g->shielded);
  return gmprt_task_await_or_cancel(L);
}

int gmprt_lua_run(lua_State *L) { return run(L, GMPRT_SIBLING); }

int gmprt_lua_offload(lua_State *L) { return run(L, GMPRT_REMOTE); }
