/* pool_worker.c: the goroutine that stays in each of a pool's heaps to bring it work.
 *
 * A worker takes one task, starts it, and lets it run until it blocks or ends before taking
 * another. So a heap holds no task that it has not begun, other than those pinned to it.
 *
 * An idle worker waits on the pool like any goroutine, with no timer, so it hides no deadlock.
 * If `init` failed, the worker goes on, and fails each task that it takes with that error.
 *
 * What `init` starts is the worker's family. The worker ends, and cancels that, once the pool is
 * closed and the heap's own tasks have ended.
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

/* Takes the worker. */
static int call_init(lua_State *L) {
  const gmprt_task_set *set = ((gmprt_pool_worker *)lua_touserdata(L, WORKER))->set;
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_check_opened(L, heap);
  int count = gmprt_lua_decode(L, heap, set->pool.init) - 1 - set->pool.init_has_context;
  luaL_checkstack(L, 3, NULL);
  if (set->pool.init_has_context)
    gmprt_lua_context_set(L, gmprt_lua_current(heap));
  lua_call(L, count, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &state_key);
  return 0;
}

/* Afterwards the worker starts tasks, which must inherit nothing from `init`. */
static void run_init(lua_State *L, gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  g->base.remote_cancel = true;
  gmprt_pool_note_init(heap, worker, &g->base);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_pushcfunction(L, call_init);
  lua_pushvalue(L, WORKER);
  if (lua_pcall(L, 1, 0, -3) != LUA_OK && !gmprt_lua_stop_unwinding(L, heap) &&
      !(gmprt_lua_is_canceled(L, -1) && gmprt_load_relaxed(&g->base.canceled))) {
    worker->init.failure = gmprt_lua_failure_new(L, heap, lua_gettop(L), GMPRT_LUA_OTHER_HEAP);
    worker->init.failed = true;
    gmprt_lua_failure_report(heap, worker->init.failure, GMPRT_TASK_REPORT_DELAY);
  }
  lua_settop(L, WORKER);
  gmprt_lua_context_clear(L, g);
  g->in_family = false;
  worker->holds_family = true;
}

static void start_task(lua_State *L, gmprt_lua_heap *heap, const gmprt_pool_worker *worker,
                       gmprt_task *task) {
  if (worker->init.failed) {
    gmprt_lua_failure_retain(worker->init.failure);
    task->failure = worker->init.failure;
    gmprt_task_end(heap, task);
    return;
  }
  lua_pushlightuserdata(L, &task->owner);
  gmprt_task_hand_over(L, heap, task, gmprt_task_start_here, 1);
  if (gmprt_unlikely(gmprt_lua_current(heap)->has_context))
    gmprt_lua_context_clear(L, gmprt_lua_current(heap));
}

/* `status` is how the last wait or yield ended. */
static int take_tasks(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_pool_worker *worker = lua_touserdata(L, WORKER);
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_OK || status == GMPRT_PENDING || status == GMPRT_TIMEOUT) {
    gmprt_task *task = NULL;
    if (status == GMPRT_TIMEOUT)
      gmprt_pool_look_at_lighter(worker);
    status = gmprt_pool_take_begin(g, worker, &task);
    if (status == GMPRT_OK) {
      start_task(L, heap, worker, task);
      gmprt_pool_note_prepared(worker);
      gmprt_task_yield(L, heap, take_tasks);
    } else {
      status = gmprt_lua_await_here(L, heap, status);
    }
  }
  return status == GMPRT_NOMEM ? gmprt_lua_raise(L, heap, status) : 0;
}

static int run_worker(lua_State *L) {
  gmprt_pool_worker *worker = lua_touserdata(L, WORKER);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (worker->set->pool.init)
    run_init(L, heap, worker);
  gmprt_pool_note_init(heap, worker, NULL);
  gmprt_pool_note_prepared(worker);
  return take_tasks(L, heap, GMPRT_OK);
}

static void worker_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_pool_worker *worker = (gmprt_pool_worker *)owner;
  if (why != GMPRT_CLOSED)
    gmprt_pool_lose_worker(heap, worker);
  if (why != GMPRT_CLOSED && heap->family)
    gmprt_lua_family_cancel(heap);
  if (worker->holds_family)
    gmprt_lua_family_exit(heap);
  gmprt_lua_failure_release(worker->init.failure);
  gmprt_release(worker->set);
}

/* Starting */

static void family_ended(gmprt_lua_family *family) {
  gmprt_task_set *set = gmprt_container_of(family, gmprt_pool_worker, family)->set;
  gmprt_pool_count_families(set, -1);
  gmprt_release(set);
}

/* Returns the family with one reference, for the caller. */
static gmprt_lua_family *found_family(gmprt_pool_worker *worker) {
  worker->family.ended = family_ended;
  atomic_init(&worker->family.heaps, 1);
  gmprt_retain(worker->set);
  gmprt_pool_count_families(worker->set, 1);
  return &worker->family;
}

typedef struct launch {
  gmprt_pool_worker *worker;
  gmprt_lua_site site;
  gmprt_lua_spawn_options options;
} launch;

static int spawn_worker(lua_State *L) {
  const launch *self = lua_touserdata(L, 1);
  gmprt_lua_spawn_with(L, gmprt_lua_heap_of(L), run_worker, &self->worker->owner, self->site,
                       self->options);
  return 0;
}

/* Returns false with an error on top of the stack. */
static bool start_worker(lua_State *L, launch *self) {
  gmprt_task_set *set = self->worker->set;
  gmprt_lua_family *family = self->options.family =
      set->pool.init ? found_family(self->worker) : NULL;
  self->worker->owner.ended = worker_ended;
  gmprt_retain(set);
  lua_pushcfunction(L, spawn_worker);
  lua_pushlightuserdata(L, self);
  bool started = gmprt_vm_pcall_unhooked(L, 1);
  if (family && gmprt_refcount_release(&family->heaps))
    family_ended(family);
  if (!started)
    gmprt_release(set);
  return started;
}

void gmprt_pool_start_workers(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set,
                              size_t heap_limit) {
  launch self = {.site = gmprt_lua_here(L, heap), .options.byte_limit = heap_limit};
  for (self.worker = set->workers; self.worker < set->workers + set->pool.size; self.worker++) {
    if (!start_worker(L, &self)) {
      gmprt_task_set_close(set);
      lua_error(L);
    }
  }
}
