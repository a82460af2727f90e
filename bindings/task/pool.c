/* pool.c: gmp.pool, as its users see it. The heaps' side is in pool_worker.c. */
#include "task/tasks.h"
#include "transfer/transfer.h"

#define MAX_SIZE 10000

enum { POOL = 1 };

static gmprt_lua_heap *check_pool(lua_State *L) {
  return gmprt_lua_check(L, POOL, &gmprt_lua_pool_class)->heap;
}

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
  gmprt_lua_heap *heap = check_pool(L);
  gmprt_task *task = gmprt_task_insert_remote(L, heap, 2);
  gmprt_pool_submit(L, lua_touserdata(L, POOL), NULL, task);
  return 1;
}

static int pool_run(lua_State *L) {
  gmprt_lua_heap *heap = check_pool(L);
  gmprt_lua_blocker(L, heap);
  gmprt_task *task = gmprt_task_insert_remote(L, heap, 2);
  gmprt_store_relaxed(&task->has_taker, true);
  gmprt_pool_submit(L, lua_touserdata(L, POOL), NULL, task);
  return gmprt_task_await_or_cancel(L);
}

/* The tasks of pool:map also join a group of their own, so that the first error ends them all. */

enum { FUNCTION = 2, LIST, TASKS };

/* Turns the list of ended tasks into the list of their first results. */
static int collect(lua_State *L, int status, lua_KContext count) {
  (void)status;
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, TASKS, i);
    gmprt_task_deliver_once(L, TASKS + 1);
    lua_settop(L, TASKS + 2);
    lua_rawseti(L, TASKS, i);
    lua_pop(L, 1);
  }
  return 1;
}

static int pool_map(lua_State *L) {
  gmprt_lua_heap *heap = check_pool(L);
  gmprt_lua_check_callable(L, FUNCTION);
  luaL_checktype(L, LIST, LUA_TTABLE);
  gmprt_lua_blocker(L, heap);
  lua_settop(L, LIST);
  lua_Integer count = luaL_len(L, LIST);

  /* All are copied before any is queued, so that an item that cannot cross starts nothing. */
  lua_newtable(L);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_pushvalue(L, FUNCTION);
    lua_geti(L, LIST, i);
    gmprt_store_relaxed(&gmprt_task_insert_remote(L, heap, TASKS + 1)->has_taker, true);
    lua_rawseti(L, TASKS, i);
  }

  lua_pushcfunction(L, gmprt_lua_task_set_wait);
  gmprt_task_set *group = gmprt_lua_push_group(L, heap, &gmprt_lua_group_class, INT64_MAX);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, TASKS, i);
    gmprt_task *task = gmprt_task_at(L, -1);
    lua_pop(L, 1);
    gmprt_pool_submit(L, lua_touserdata(L, POOL), group, task);
  }
  lua_callk(L, 1, 0, (lua_KContext)count, collect);
  return collect(L, LUA_OK, (lua_KContext)count);
}

static const luaL_Reg methods[] = {{"go", pool_go},
                                   {"run", pool_run},
                                   {"map", pool_map},
                                   {"ready", gmprt_lua_task_set_ready},
                                   {"wait", gmprt_lua_task_set_wait},
                                   {"cancel", gmprt_lua_task_set_cancel},
                                   {"close", gmprt_lua_task_set_close},
                                   {"__close", gmprt_lua_task_set_close},
                                   {NULL, NULL}};
const gmprt_lua_class gmprt_lua_pool_class = {.name = "gmp.pool", .methods = methods};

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
    gmprt_pool_worker_start(L, heap, &set->workers[i], site);
  return 1;
}
