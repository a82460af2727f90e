/* pool.c: gmp.pool and its methods. Its heaps' side is in pool_worker.c, and pool:map in map.c. */
#include "task/tasks.h"

#define MAX_SIZE 10000

enum { POOL = 1 };

void gmprt_pool_submit(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *pool,
                       gmprt_task_set *group, gmprt_task *task) {
  gmprt_status status = group ? gmprt_task_set_join(heap, group, task) : GMPRT_OK;
  if (status == GMPRT_OK)
    status = gmprt_task_set_join(heap, pool, task);
  if (status != GMPRT_PENDING)
    gmprt_task_drop(heap, task);
  if (status == GMPRT_CLOSED)
    luaL_error(L, "task given to closed pool");
  if (status == GMPRT_NOMEM)
    luaL_error(L, "not enough memory: every heap of the pool has died");
}

static void push_items(lua_State *L, int list, int count) {
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  for (int i = 1; i <= count; i++)
    lua_geti(L, list, i);
}

static gmprt_task_set *set_of(const gmprt_lua_handle *pool) {
  return ((gmprt_pool *)pool->object)->set;
}

/* These two take the call at index 2. The task is pinned to `worker`, unless that is NULL. */

static int go(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_pool_worker *worker) {
  bool has_handle = gmprt_vm_results_are_wanted(L);
  gmprt_lua_check_callable(L, 2);
  gmprt_task *task = has_handle ? gmprt_task_insert(L, heap, 2, GMPRT_REMOTE, GMPRT_LUA_FOR_TASK)
                                : gmprt_task_new_remote(L, heap, 2, GMPRT_LUA_FOR_TASK);
  task->worker = worker;
  if (has_handle)
    gmprt_retain(task);
  gmprt_pool_submit(L, heap, set, NULL, task);
  return has_handle;
}

static int run(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_pool_worker *worker) {
  gmprt_lua_blocker(L, heap);
  gmprt_task *task = gmprt_task_insert_unseen(L, heap, 2);
  task->worker = worker;
  gmprt_store_relaxed(&task->has_taker, true);
  gmprt_retain(task);
  gmprt_pool_submit(L, heap, set, NULL, task);
  return gmprt_task_await_or_cancel(L);
}

static int pool_go(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  return go(L, pool->heap, set_of(pool), NULL);
}

static int pool_run(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  return run(L, pool->heap, set_of(pool), NULL);
}

/* pool:on */

/* One heap of a pool. It keeps the pool open, as the pool's own handle does. Constant. */
typedef struct pool_heap {
  gmprt_object object;
  gmprt_pool *pool; /* One reference. */
  gmprt_pool_worker *worker;
} pool_heap;

static const gmprt_lua_class pool_heap_class;

static int pool_heap_go(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &pool_heap_class);
  gmprt_pool_worker *worker = ((pool_heap *)handle->object)->worker;
  return go(L, handle->heap, worker->set, worker);
}

static int pool_heap_run(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &pool_heap_class);
  gmprt_pool_worker *worker = ((pool_heap *)handle->object)->worker;
  return run(L, handle->heap, worker->set, worker);
}

static const luaL_Reg pool_heap_methods[] = {
    {"go", pool_heap_go}, {"run", pool_heap_run}, {NULL, NULL}};
static const gmprt_lua_class pool_heap_class = {.name = "gmp.pool_heap",
                                                .methods = pool_heap_methods};

static void destroy_pool_heap(gmprt_object *object) {
  gmprt_release(((pool_heap *)object)->pool);
  free(object);
}

static void traverse_pool_heap(gmprt_object *object, gmprt_traversal *traversal) {
  traversal->object(traversal, ((pool_heap *)object)->pool);
}

static pool_heap *pool_heap_new(gmprt_pool *pool, int index) {
  static const gmprt_object_type type = {"pool heap", destroy_pool_heap, NULL, traverse_pool_heap};
  pool_heap *self = malloc(sizeof *self);
  if (!self)
    return NULL;
  gmprt_object_init(&self->object, &type, pool->object.rt);
  gmprt_object_share(&pool->object); /* This one may cross without it. */
  gmprt_retain(pool);
  self->pool = pool;
  self->worker = &pool->set->workers[index];
  return self;
}

/* FNV-1a, and then SplitMix64's finalizer. It is not seeded, so every heap and every run agree. */
static uint64_t hash_key(lua_State *L, int index) {
  uint64_t hash = 0xcbf29ce484222325U;
  if (lua_type(L, index) == LUA_TSTRING) {
    size_t length;
    const char *key = lua_tolstring(L, index, &length);
    for (size_t i = 0; i < length; i++)
      hash = (hash ^ (unsigned char)key[i]) * 0x100000001b3U;
  } else {
    luaL_argexpected(L, lua_type(L, index) == LUA_TNUMBER, index, "string or integer");
    hash ^= (uint64_t)luaL_checkinteger(L, index);
  }
  hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9U;
  hash = (hash ^ hash >> 27) * 0x94d049bb133111ebU;
  return hash ^ hash >> 31;
}

/* The pool's handle keeps those that have been made, so that most calls allocate nothing. */
static int pool_on(lua_State *L) {
  enum { KEY = 2, MADE };
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  int index = (int)(hash_key(L, KEY) % (uint64_t)set_of(pool)->pool.size);
  lua_settop(L, KEY);
  if (lua_getiuservalue(L, POOL, GMPRT_LUA_HANDLE_VALUES) != LUA_TTABLE) {
    lua_newtable(L);
    lua_copy(L, -1, MADE);
    lua_setiuservalue(L, POOL, GMPRT_LUA_HANDLE_VALUES);
  }
  if (lua_rawgeti(L, MADE, index + 1) != LUA_TNIL)
    return 1;
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, pool->heap, &pool_heap_class);
  gmprt_lua_handle_fill(L, handle, pool_heap_new((gmprt_pool *)pool->object, index));
  lua_pushvalue(L, -1);
  lua_rawseti(L, MADE, index + 1);
  return 1;
}

/* pool:each. Its tasks also join a group of their own, which has the first error. */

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

/* Makes the next task of the list, from the call that lies above that. */
static gmprt_task *add_task(lua_State *L, gmprt_lua_heap *heap, lua_Integer number) {
  gmprt_task *task = gmprt_task_insert(L, heap, TASKS + 1, GMPRT_REMOTE, GMPRT_LUA_FOR_TASK);
  gmprt_store_relaxed(&task->has_taker, true);
  lua_rawseti(L, TASKS, number);
  return task;
}

/* All are copied before any is queued, so that a value that cannot cross starts nothing. */
static int run_tasks(lua_State *L, const gmprt_lua_handle *pool, lua_Integer count) {
  lua_pushcfunction(L, gmprt_lua_task_set_wait);
  gmprt_task_set *group = gmprt_lua_push_group(L, pool->heap, &gmprt_lua_group_class, INT64_MAX);
  group->group.runs_all = true;
  for (lua_Integer i = 1; i <= count; i++) {
    lua_rawgeti(L, TASKS, i);
    gmprt_retain(gmprt_task_at(L, -1));
    gmprt_pool_submit(L, pool->heap, set_of(pool), group, gmprt_task_at(L, -1));
    lua_pop(L, 1);
  }
  lua_callk(L, 1, 0, (lua_KContext)count, collect);
  return collect(L, LUA_OK, (lua_KContext)count);
}

/* It ignores the limit, which connections may have used up for good. LIST is the arguments. */
static int pool_each(lua_State *L) {
  const gmprt_lua_handle *pool = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class);
  gmprt_task_set *set = set_of(pool);
  gmprt_lua_check_callable(L, FUNCTION);
  gmprt_lua_blocker(L, pool->heap);
  int count = lua_gettop(L) - FUNCTION;
  lua_createtable(L, count, 0);
  lua_insert(L, LIST);
  for (int i = count; i >= 1; i--)
    lua_rawseti(L, LIST, i);
  lua_createtable(L, set->pool.size, 0);
  for (int i = 0; i < set->pool.size; i++) {
    lua_pushvalue(L, FUNCTION);
    push_items(L, LIST, count);
    gmprt_task *task = add_task(L, pool->heap, i + 1);
    task->worker = &set->workers[i];
    task->ignores_limit = true;
  }
  return run_tasks(L, pool, set->pool.size);
}

/* Relaxed: the end of the task that set a flag was published under the pool's lock. */
bool gmprt_pool_submit_checks(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set) {
  bool has_any = false;
  for (gmprt_pool_worker *worker = set->workers; worker < set->workers + set->pool.size; worker++) {
    if (!atomic_exchange_explicit(&worker->has_unchecked_copies, false, memory_order_relaxed))
      continue;
    if (luaL_loadstring(L, "") != LUA_OK)
      lua_error(L);
    gmprt_task *task = gmprt_task_insert(L, heap, lua_gettop(L), GMPRT_REMOTE, GMPRT_LUA_FOR_TASK);
    task->worker = worker;
    task->ignores_limit = task->checks_all = true;
    gmprt_retain(task);
    if (gmprt_task_set_join(heap, set, task) != GMPRT_PENDING)
      gmprt_task_drop(heap, task);
    lua_pop(L, 1);
    has_any = true;
  }
  return has_any;
}

static const luaL_Reg methods[] = {{"go", pool_go},     {"run", pool_run}, {"map", gmprt_pool_map},
                                   {"each", pool_each}, {"on", pool_on},   {NULL, NULL}};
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

static gmprt_pool *pool_new(gmprt_lua_heap *heap, int64_t limit, int size) {
  static const gmprt_object_type type = {"pool", destroy, NULL, traverse};
  gmprt_pool *pool = malloc(sizeof *pool);
  gmprt_task_set *set = pool ? gmprt_task_set_new(heap, GMPRT_POOL, limit, size) : NULL;
  if (!set) {
    free(pool);
    return NULL;
  }
  gmprt_object_init(&pool->object, &type, heap->base.rt);
  pool->set = set;
  return pool;
}

enum { OPTIONS = 1 };

/* Pushes the items of the option `args`, whose field `n`, if it has one, is their number. */
static void push_args(lua_State *L) {
  int args = lua_gettop(L) + 1, is_integer = true;
  if (lua_getfield(L, OPTIONS, "args") != LUA_TNIL) {
    gmprt_lua_accept_frozen(L, args);
    luaL_argcheck(L, lua_istable(L, args), OPTIONS, "option 'args' must be a list");
    bool has_count = lua_getfield(L, args, "n") != LUA_TNIL;
    lua_Integer count = has_count ? lua_tointegerx(L, -1, &is_integer) : luaL_len(L, args);
    luaL_argcheck(L, is_integer && count >= 0 && count <= GMPRT_VM_MAX_STACK, OPTIONS,
                  "option 'args' has a bad length");
    lua_pop(L, 1);
    push_items(L, args, (int)count);
  }
  lua_remove(L, args);
}

/* Gives the set the call of `init`, if there is one. */
static void encode_init(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set) {
  int function = lua_gettop(L) + 1;
  if (!gmprt_lua_push_option_function(L, OPTIONS, "init")) {
    luaL_argcheck(L, lua_getfield(L, OPTIONS, "args") == LUA_TNIL, OPTIONS,
                  "option 'args' needs 'init'");
    return;
  }
  push_args(L);
  gmprt_box *init = gmprt_lua_encode_call(L, heap, function, GMPRT_LUA_FOR_INIT);
  gmprt_object_lock(&set->queue.object); /* A search for cycles may be looking. */
  set->pool.init = init;
  set->pool.init_has_context = gmprt_lua_current(heap)->has_context;
  gmprt_object_unlock(&set->queue.object);
}

int gmprt_lua_pool(lua_State *L) {
  static const char *const options[] = {"size", "limit", "init", "args", "heap_limit", NULL};
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  bool has_options = gmprt_lua_check_options(L, OPTIONS, options);
  gmprt_config config = {0};
  gmprt_configure(heap->base.rt, &config);
  int size = (int)gmprt_lua_option_count(L, OPTIONS, "size", MAX_SIZE, config.procs);
  int64_t limit = gmprt_lua_option_count(L, OPTIONS, "limit", INT64_MAX, INT64_MAX);
  size_t heap_limit = gmprt_load_relaxed(&heap->lua_rt->heap_limit);
  heap_limit = has_options ? gmprt_lua_option_heap_limit(L, heap_limit) : heap_limit;
  lua_settop(L, OPTIONS);

  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_pool_class);
  gmprt_lua_handle_fill(L, handle, pool_new(heap, limit, size));
  if (has_options)
    encode_init(L, heap, set_of(handle));
  lua_settop(L, OPTIONS + 1);
  gmprt_pool_start_workers(L, heap, set_of(handle), heap_limit);
  return 1;
}
