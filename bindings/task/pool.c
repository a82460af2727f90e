/* pool.c: gmp.pool, and the worker: the goroutine that stays in each of its heaps to bring it work.
 *
 * A worker takes one task, starts it, and lets it run until it blocks or ends before taking
 * another. So a heap holds no task that it has not begun.
 *
 * An idle worker waits on the pool like any goroutine, with no timer, so it hides no deadlock.
 * If `init` failed, the worker goes on, and fails each task that it takes with that error.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

#define MAX_SIZE 10000

/* Workers */

enum { WORKER = 1 };

static const char state_key;

int gmprt_lua_state(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  /* Every task in this heap can reach it, so none that has it is private. */
  gmprt_lua_current(gmprt_lua_heap_of(L))->shares_state |= gmprt_lua_is_mutable(L, -1);
  return 1;
}

static int run_init(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_check_opened(L, heap);
  gmprt_lua_decode(L, heap, lua_touserdata(L, 1));
  lua_call(L, 0, 1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &state_key);
  return 0;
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
}

/* `status` is how the last wait or yield ended. */
static int take_tasks(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_pool_worker *worker = lua_touserdata(L, WORKER);
  gmprt_g *g = heap->base.current;
  while (status == GMPRT_OK || status == GMPRT_PENDING || status == GMPRT_TIMEOUT) {
    gmprt_task *task = NULL;
    status = gmprt_task_set_take_begin(g, worker, &task);
    if (status == GMPRT_OK) {
      start_task(L, heap, worker, task);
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
  if (worker->set->pool.init) {
    lua_pushcfunction(L, gmprt_lua_keep_traceback);
    lua_pushcfunction(L, run_init);
    lua_pushlightuserdata(L, worker->set->pool.init);
    if (lua_pcall(L, 1, 0, -3) != LUA_OK && !gmprt_lua_stop_unwinding(L, heap)) {
      worker->init.failure = gmprt_lua_failure_new(L, heap, lua_gettop(L), GMPRT_LUA_OTHER_HEAP);
      worker->init.failed = true;
      gmprt_lua_failure_report(heap, worker->init.failure, GMPRT_TASK_REPORT_DELAY);
    }
    lua_settop(L, WORKER);
  }
  return take_tasks(L, heap, GMPRT_OK);
}

static void worker_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_pool_worker *worker = (gmprt_pool_worker *)owner;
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

static void start_worker(lua_State *L, gmprt_lua_heap *heap, gmprt_pool_worker *worker,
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

/* Methods */

enum { POOL = 1 };

void gmprt_pool_submit(lua_State *L, const gmprt_lua_handle *pool, gmprt_task_set *group,
                       gmprt_task *task) {
  gmprt_lua_heap *heap = pool->heap;
  gmprt_retain(task);
  gmprt_status status = group ? gmprt_task_set_join(heap, group, task) : GMPRT_OK;
  if (status == GMPRT_OK)
    status = gmprt_task_set_join(heap, ((gmprt_pool *)pool->object)->set, task);
  if (status != GMPRT_PENDING)
    gmprt_task_drop(heap, task);
  if (status == GMPRT_CLOSED)
    luaL_error(L, "task given to closed pool");
  if (status == GMPRT_NOMEM)
    luaL_error(L, "not enough memory: every heap of the pool has died");
}

static int pool_go(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  gmprt_pool_submit(L, pool, NULL, gmprt_task_insert(L, pool->heap, 2, GMPRT_REMOTE));
  return 1;
}

static int pool_run(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  gmprt_lua_blocker(L, pool->heap);
  gmprt_task *task = gmprt_task_insert(L, pool->heap, 2, GMPRT_REMOTE);
  gmprt_store_relaxed(&task->has_taker, true);
  gmprt_pool_submit(L, pool, NULL, task);
  return gmprt_task_await_or_cancel(L);
}

/* The tasks of pool:map also join a group of their own, so that the first error ends them all. */

enum { FUNCTION = 2, LIST, TASKS };

/* Turns the list of ended tasks into the list of their first results. */
static int collect(lua_State *L, int status, lua_KContext count) {
  (void)status;
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, TASKS, i);
    gmprt_task_deliver(L, TASKS + 1);
    gmprt_task_drop_payload(gmprt_task_at(L, TASKS + 1));
    lua_settop(L, TASKS + 2);
    lua_rawseti(L, TASKS, i);
    lua_pop(L, 1);
  }
  return 1;
}

static int pool_map(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  gmprt_lua_check_callable(L, FUNCTION);
  luaL_checktype(L, LIST, LUA_TTABLE);
  gmprt_lua_blocker(L, pool->heap);
  lua_settop(L, LIST);
  lua_Integer count = luaL_len(L, LIST);

  /* All are copied before any is queued, so that an item that cannot cross starts nothing. */
  lua_newtable(L);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_pushvalue(L, FUNCTION);
    lua_geti(L, LIST, i);
    gmprt_store_relaxed(&gmprt_task_insert(L, pool->heap, TASKS + 1, GMPRT_REMOTE)->has_taker,
                        true);
    lua_rawseti(L, TASKS, i);
  }

  lua_pushcfunction(L, gmprt_lua_task_set_wait);
  gmprt_task_set *group = gmprt_lua_push_group(L, pool->heap, &gmprt_lua_group_class, INT64_MAX);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, TASKS, i);
    gmprt_pool_submit(L, pool, group, gmprt_task_at(L, -1));
    lua_pop(L, 1);
  }
  lua_callk(L, 1, 0, (lua_KContext)count, collect);
  return collect(L, LUA_OK, (lua_KContext)count);
}

static const luaL_Reg methods[] = {
    {"go", pool_go}, {"run", pool_run}, {"map", pool_map}, {NULL, NULL}};
const gmprt_lua_class gmprt_lua_pool_class = {
    .name = "gmp.pool", .methods = methods, .parent = &gmprt_lua_task_set_class};

/* Making */

/* Nobody holds the pool any more: its heaps finish what is queued, and end. */
static void destroy(gmprt_object *object) {
  gmprt_task_set *set = ((gmprt_pool *)object)->set;
  gmprt_task_set_close(set);
  gmprt_release(set);
  free(object);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  traversal->object(traversal, ((gmprt_pool *)object)->set);
}

static gmprt_pool *pool_new(gmprt_runtime *rt, int64_t limit, int size) {
  static const gmprt_object_type type = {"pool", destroy, NULL, traverse};
  gmprt_pool *pool = malloc(sizeof *pool);
  gmprt_task_set *set = pool ? gmprt_task_set_new(rt, GMPRT_POOL, limit, size) : NULL;
  if (!set) {
    free(pool);
    return NULL;
  }
  gmprt_object_init(&pool->object, &type, rt);
  pool->set = set;
  return pool;
}

/* Returns the `init` option as a message, or NULL. */
static gmprt_box *encode_init(lua_State *L, gmprt_lua_heap *heap) {
  if (!lua_istable(L, 1) || lua_getfield(L, 1, "init") == LUA_TNIL)
    return NULL;
  luaL_argcheck(L, lua_isfunction(L, -1), 1, "option 'init' must be a function");
  return gmprt_lua_encode(L, heap, lua_gettop(L), 1, NULL);
}

int gmprt_lua_pool(lua_State *L) {
  static const char *const options[] = {"size", "limit", "init", NULL};
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_check_options(L, 1, options);
  lua_settop(L, 1);
  gmprt_config config = {0};
  gmprt_configure(heap->base.rt, &config);
  int size = (int)gmprt_lua_option_count(L, 1, "size", MAX_SIZE, config.procs);
  int64_t limit = gmprt_lua_option_count(L, 1, "limit", INT64_MAX, INT64_MAX);

  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_pool_class);
  gmprt_lua_handle_fill(L, handle, pool_new(heap->base.rt, limit, size));
  gmprt_task_set *set = ((gmprt_pool *)handle->object)->set;
  gmprt_box *init = encode_init(L, heap);
  gmprt_object_lock(&set->queue.object); /* A search for cycles may be looking. */
  set->pool.init = init;
  gmprt_object_unlock(&set->queue.object);
  lua_settop(L, 2);

  gmprt_lua_site site = gmprt_lua_here(L, heap);
  for (int i = 0; i < size; i++)
    start_worker(L, heap, &set->workers[i], site);
  return 1;
}
