/* pool_worker.c: the goroutine that stays in each heap of a pool and brings it work.
 *
 * A worker takes one task, starts it, and lets it run until it blocks or ends before taking
 * another. So a heap holds no task that it has not begun.
 *
 * An idle worker waits on the pool like any goroutine, with no timer, so it hides no deadlock.
 * If `init` failed, the worker goes on, and fails each task that it takes with that error.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

enum { WORKER = 1 };

static const char state_key;

int gmprt_lua_state(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  /* Every task in this heap can reach it, so none that has it is private. */
  gmprt_lua_current(gmprt_lua_heap_of(L))->shares_state |= gmprt_lua_is_mutable(L, -1);
  return 1;
}

static gmprt_pool_worker *worker_of(gmprt_lua_owner *owner) {
  return gmprt_container_of(owner, gmprt_pool_worker, owner);
}

static int run_init(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_check_opened(L, heap);
  gmprt_lua_decode(L, heap, lua_touserdata(L, 1));
  lua_call(L, 0, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &state_key);
  return 0;
}

static void initialise(lua_State *L, gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_pushcfunction(L, run_init);
  lua_pushlightuserdata(L, worker->set->pool.init);
  if (lua_pcall(L, 1, 0, -3) != LUA_OK && !gmprt_lua_stop_unwinding(L, heap)) {
    worker->init = (gmprt_task_error){gmprt_lua_failure_new(L, heap, lua_gettop(L)), true};
    gmprt_lua_failure_report(heap, worker->init.failure, GMPRT_TASK_REPORT_DELAY);
  }
  lua_settop(L, WORKER);
}

static void start(lua_State *L, gmprt_lua_heap *heap, const gmprt_pool_worker *worker,
                  gmprt_task *task) {
  if (worker->init.failed) {
    gmprt_lua_failure_retain(worker->init.failure);
    task->failure = worker->init.failure;
    gmprt_task_end(heap, task);
    return;
  }
  lua_pushlightuserdata(L, &task->owner);
  gmprt_task_hand_over(L, heap, task, gmprt_task_start_here, 1);
}

/* `status` is how the last wait or yield ended. */
static int take_tasks(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_pool_worker *worker = worker_of(lua_touserdata(L, WORKER));
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_OK || status == GMPRT_PENDING || status == GMPRT_TIMEOUT) {
    gmprt_task *task = NULL;
    status = gmprt_task_set_take_begin(g, worker, &task);
    if (status == GMPRT_OK) {
      start(L, heap, worker, task);
      gmprt_task_yield(L, heap, take_tasks);
    } else {
      status = gmprt_lua_await_here(L, heap, status);
    }
  }
  return status == GMPRT_NOMEM ? gmprt_lua_raise(L, heap, status) : 0;
}

static int run_worker(lua_State *L) {
  gmprt_pool_worker *worker = worker_of(lua_touserdata(L, WORKER));
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (worker->set->pool.init)
    initialise(L, heap, worker);
  return take_tasks(L, heap, GMPRT_OK);
}

static void worker_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_pool_worker *worker = worker_of(owner);
  if (why != GMPRT_CLOSED)
    gmprt_task_set_lose_worker(heap, worker);
  gmprt_lua_failure_release(worker->init.failure);
  gmprt_release(worker->set);
}

static int spawn_worker(lua_State *L) {
  const gmprt_lua_site *site = lua_touserdata(L, 2);
  gmprt_lua_spawn(L, gmprt_lua_heap_of(L), run_worker, lua_touserdata(L, 1), *site);
  return 0;
}

void gmprt_pool_worker_start(lua_State *L, gmprt_lua_heap *heap, gmprt_pool_worker *worker,
                             gmprt_lua_site site) {
  worker->owner.ended = worker_ended;
  gmprt_retain(worker->set);
  lua_pushcfunction(L, spawn_worker);
  lua_pushlightuserdata(L, &worker->owner);
  lua_pushlightuserdata(L, &site);
  if (gmprt_vm_pcall_unhooked(L, 2))
    return;
  gmprt_task_set_close(worker->set);
  worker_ended(&worker->owner, heap, GMPRT_CLOSED);
  lua_error(L);
}
