/* sandbox.c: gmp.sandbox and its methods: a sandbox as those outside it see it.
 *
 * A run's answer comes on a channel that has room for one, so the first to answer wins: the run
 * itself, a halt, `close` or the watcher. A caller that stops waiting closes that channel.
 */
#include "sandbox/sandbox.h"
#include "inspect/inspect.h"
#include "spawn/spawn.h"

enum { DEFAULT_MEMORY = 64 << 20 };
#define DEFAULT_CPU GMPRT_SECOND

const char *const gmprt_lua_sandbox_reasons[] = {
    [GMPRT_SANDBOX_CPU] = "cpu",
    [GMPRT_SANDBOX_MEMORY] = "memory",
    [GMPRT_SANDBOX_CLOSED] = "closed",
    [GMPRT_SANDBOX_TOO_MANY_STUCK] =
        "too many sandboxes are stuck in C calls that cannot be interrupted"};

/* Answers */

void gmprt_lua_sandbox_answer(gmprt_lua_sandbox_run *run, gmprt_value value) {
  if (gmprt_chan_send(run->reply, value, GMPRT_NOWAIT) == GMPRT_OK)
    gmprt_chan_close(run->reply);
  else
    gmprt_value_drop(value);
}

bool gmprt_lua_sandbox_is_awaited(const gmprt_lua_sandbox_run *run) {
  gmprt_object_lock(&run->reply->object);
  bool is_open = !run->reply->closed;
  gmprt_object_unlock(&run->reply->object);
  return is_open;
}

void gmprt_lua_sandbox_run_free(gmprt_lua_sandbox_run *run) {
  if (run->request)
    run->request->destroy(run->request);
  gmprt_release(run->reply);
  free(run);
}

/* The caller holds the lock. */
static void answer_all(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  gmprt_link *lists[] = {&box->running, &box->queued};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    gmprt_list_each(link, lists[i]) {
      gmprt_lua_sandbox_answer(gmprt_container_of(link, gmprt_lua_sandbox_run, link),
                               gmprt_integer(reason));
    }
}

/* Life */

void gmprt_lua_sandbox_close(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  gmprt_lock_acquire(&box->lock);
  bool was_closed = gmprt_load_relaxed(&box->is_closed);
  if (!was_closed) {
    box->closed_for = reason;
    atomic_store(&box->is_closed, true);
    answer_all(box, reason);
  }
  gmprt_lock_release(&box->lock);
  if (!was_closed && box->account)
    gmprt_account_notify(box->account);
}

void gmprt_lua_sandbox_release(gmprt_lua_sandbox *box) {
  if (!gmprt_refcount_release(&box->holders))
    return;
  gmprt_account_release(box->account);
  free(box->cpath);
  free(box);
}

static void shut(gmprt_object *object) {
  gmprt_lua_sandbox_close((gmprt_lua_sandbox *)object, GMPRT_SANDBOX_CLOSED);
}

static void destroy(gmprt_object *object) {
  shut(object);
  gmprt_lua_sandbox_release((gmprt_lua_sandbox *)object);
}

static const gmprt_object_type sandbox_type = {"sandbox", destroy, shut};

static void add_found(gmprt_object *object, void *list) {
  gmprt_lua_sandbox *box = (gmprt_lua_sandbox *)object, **first = (gmprt_lua_sandbox **)list;
  box->next_found = *first;
  *first = box;
}

/* A run that is queued after this has held the lock sees the status, and is refused. */
void gmprt_lua_sandbox_watch(gmprt_lua_rt *lua_rt) {
  gmprt_lua_sandbox *found = NULL;
  gmprt_each_object(lua_rt->rt, &sandbox_type, add_found, (void *)&found);
  for (gmprt_lua_sandbox *box; (box = found); gmprt_release(box)) {
    found = box->next_found;
    gmprt_lock_acquire(&box->lock);
    bool is_unheard = atomic_exchange(&box->is_newly_stuck, false) &&
                      gmprt_list_is_empty(&box->running) && !gmprt_load_relaxed(&box->is_closed);
    if (atomic_load(&box->status) == GMPRT_SANDBOX_STUCK)
      answer_all(box, GMPRT_SANDBOX_CPU);
    gmprt_lock_release(&box->lock);
    if (is_unheard)
      gmprt_lua_sandbox_warn_of_stuck(lua_rt, box);
    if (gmprt_lua_sandbox_must_halt_all(box))
      gmprt_account_notify(box->account);
  }
}

/* Calls. While one waits, its stack has the sandbox and then the handle of the reply. */

enum { BOX = 1, REPLY };

static const gmprt_lua_class sandbox_class;
static const gmprt_lua_class reply_class;

/* The `__close` of a reply, whose own user value is the sandbox. */
static int abandon(lua_State *L) {
  gmprt_chan_close((gmprt_chan *)gmprt_lua_check(L, 1, &reply_class)->object);
  lua_getiuservalue(L, 1, GMPRT_LUA_HANDLE_EXTRA);
  gmprt_lua_sandbox *box = (gmprt_lua_sandbox *)gmprt_lua_check(L, -1, &sandbox_class)->object;
  atomic_store(&box->has_abandoned, true);
  gmprt_account_notify(box->account);
  return 0;
}

static const luaL_Reg reply_methods[] = {{"__close", abandon}, {NULL, NULL}};
static const gmprt_lua_class reply_class = {
    .name = "gmp.sandbox_reply", .methods = reply_methods, .stays = true};

static gmprt_lua_sandbox *check_sandbox(lua_State *L) {
  return (gmprt_lua_sandbox *)gmprt_lua_check(L, BOX, &sandbox_class)->object;
}

static void enqueue(gmprt_lua_sandbox *box, gmprt_lua_sandbox_run *run) {
  gmprt_lock_acquire(&box->lock);
  bool is_closed = gmprt_load_relaxed(&box->is_closed);
  bool is_taken = !is_closed && atomic_load(&box->status) != GMPRT_SANDBOX_STUCK;
  if (is_taken)
    gmprt_list_append(&box->queued, &run->link);
  gmprt_lock_release(&box->lock);
  if (is_taken) {
    gmprt_account_notify(box->account);
    return;
  }
  gmprt_lua_sandbox_answer(run, gmprt_integer(is_closed ? box->closed_for : GMPRT_SANDBOX_CPU));
  gmprt_lua_sandbox_run_free(run);
}

/* Replaces the values after the sandbox with the handle of the reply, and returns a run that has
 * them as its request. */
static gmprt_lua_sandbox_run *make_run(lua_State *L, gmprt_lua_heap *heap, const char *root) {
  int count = lua_gettop(L) - BOX;
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &reply_class);
  gmprt_chan *reply = gmprt_chan_new(heap->base.rt, 1);
  gmprt_lua_handle_set(handle, reply);
  gmprt_box *request = reply ? gmprt_lua_encode(L, heap, BOX + 1, count, root) : NULL;
  gmprt_lua_sandbox_run *run = request ? malloc(sizeof *run) : NULL;
  if (!run) {
    if (request)
      request->destroy(request);
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  gmprt_retain(reply);
  *run = (gmprt_lua_sandbox_run){.request = request, .reply = reply};
  lua_replace(L, REPLY);
  lua_settop(L, REPLY);
  return run;
}

static int await_answer(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then) {
  gmprt_g *g = heap->base.current;
  gmprt_chan *reply = (gmprt_chan *)((gmprt_lua_handle *)lua_touserdata(L, REPLY))->object;
  return gmprt_lua_await(L, heap, gmprt_chan_recv_begin(g, reply, &g->waiter.value, GMPRT_NEVER),
                         then);
}

/* Pushes what `run` returns. If the wait has failed, this raises, and only then gives the run up,
 * so that the report of a deadlock shows it. */
static int answered(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_value answer = heap->base.current->waiter.value;
  if (status != GMPRT_OK) {
    lua_pushvalue(L, BOX);
    lua_setiuservalue(L, REPLY, GMPRT_LUA_HANDLE_EXTRA);
    lua_toclose(L, REPLY);
    return gmprt_lua_raise(L, heap, status);
  }
  gmprt_lua_handle *handle = lua_touserdata(L, REPLY);
  gmprt_object *reply = handle->object;
  gmprt_lua_handle_set(handle, NULL);
  gmprt_release(reply);
  if (answer.kind == GMPRT_INTEGER) {
    lua_pushboolean(L, false);
    lua_pushstring(L, gmprt_lua_sandbox_reasons[answer.as.integer]);
    return 2;
  }
  int count = gmprt_lua_consume_paced(L, heap, answer.as.box, GMPRT_LUA_WITHIN_BUDGET);
  lua_insert(L, -count);
  return count;
}

static int sandbox_run(lua_State *L) {
  gmprt_lua_sandbox *box = check_sandbox(L);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  luaL_checktype(L, 2, LUA_TSTRING);
  if (atomic_load(&box->is_closed) && box->closed_for == GMPRT_SANDBOX_CLOSED)
    return luaL_error(L, "the sandbox is closed");
  gmprt_lua_blocker(L, heap);
  gmprt_status status = gmprt_heap_may_park(&heap->base);
  if (status != GMPRT_PENDING)
    return gmprt_lua_raise(L, heap, status);
  lua_rotate(L, 2, -1); /* The source goes last, so that a refusal numbers the arguments from 1. */
  enqueue(box, make_run(L, heap, "args"));
  return await_answer(L, heap, answered);
}

static int sandbox_close(lua_State *L) {
  gmprt_lua_sandbox_close(check_sandbox(L), GMPRT_SANDBOX_CLOSED);
  return 0;
}

static int sandbox_stats(lua_State *L) {
  gmprt_lua_sandbox *box = check_sandbox(L);
  size_t bytes =
      gmprt_load_relaxed(&box->stats.state_bytes) + gmprt_load_relaxed(&box->account->bytes);
  lua_createtable(L, 0, 5);
  lua_pushnumber(L, (lua_Number)gmprt_load_relaxed(&box->stats.cpu) / GMPRT_SECOND);
  lua_setfield(L, -2, "cpu");
  gmprt_lua_set_integer(L, "memory", (lua_Integer)bytes);
  gmprt_lua_set_integer(L, "goroutines", (lua_Integer)gmprt_load_relaxed(&box->stats.goroutines));
  gmprt_lua_set_integer(L, "halts", (lua_Integer)gmprt_load_relaxed(&box->stats.halts));
  lua_pushboolean(L, atomic_load(&box->status) == GMPRT_SANDBOX_STUCK);
  lua_setfield(L, -2, "stuck");
  return 1;
}

static const luaL_Reg methods[] = {{"run", sandbox_run},
                                   {"stats", sandbox_stats},
                                   {"close", sandbox_close},
                                   {"__close", sandbox_close},
                                   {NULL, NULL}};

static const gmprt_lua_class sandbox_class = {.name = "gmp.sandbox", .methods = methods};

/* gmp.sandbox */

enum { OPTIONS = 1 };

static gmprt_time read_cpu(lua_State *L) {
  if (lua_getfield(L, OPTIONS, "cpu") == LUA_TNIL)
    return DEFAULT_CPU;
  gmprt_time cpu = gmprt_lua_option_duration(L, -1, OPTIONS, "cpu");
  luaL_argcheck(L, cpu > 0, OPTIONS, "option 'cpu' must be positive");
  return cpu;
}

static const char *read_name(lua_State *L) {
  int type = lua_getfield(L, OPTIONS, "name");
  luaL_argcheck(L, type == LUA_TNIL || type == LUA_TSTRING, OPTIONS,
                "option 'name' must be a string");
  return type == LUA_TNIL ? "sandbox" : lua_tostring(L, -1);
}

/* Pushes a plain table with the same entries, whatever kind the option is. */
static void push_globals(lua_State *L) {
  int type = lua_getfield(L, OPTIONS, "globals");
  luaL_argcheck(L, type == LUA_TNIL || type == LUA_TTABLE || gmprt_lua_is_frozen_at(L, -1), OPTIONS,
                "option 'globals' must be a table");
  lua_newtable(L);
  if (type != LUA_TNIL)
    gmprt_lua_add_entries(L, lua_gettop(L) - 1);
}

/* Pushes its handle. */
static gmprt_lua_sandbox *make_sandbox(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &sandbox_class);
  gmprt_lua_sandbox *box = calloc(1, sizeof *box);
  if (!box) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  gmprt_object_init(&box->object, &sandbox_type, heap->base.rt);
  atomic_init(&box->holders, 1);
  gmprt_lock_set_rank(&box->lock, TASK_SET); /* Answering takes a channel's lock. */
  gmprt_list_init(&box->queued);
  gmprt_list_init(&box->running);
  gmprt_lua_handle_set(handle, box);
  return box;
}

/* A sandbox that nobody gets must not wait for the collector. */
static int opened(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_sandbox *box = check_sandbox(L);
  if (status != GMPRT_OK)
    gmprt_lua_sandbox_close(box, GMPRT_SANDBOX_CLOSED);
  answered(L, heap, status);
  if (lua_toboolean(L, REPLY + 1)) {
    lua_settop(L, BOX);
    return 1;
  }
  gmprt_lua_sandbox_close(box, GMPRT_SANDBOX_CLOSED);
  const char *why = luaL_tolstring(L, -1, NULL);
  bool is_memory = strcmp(why, gmprt_lua_sandbox_reasons[GMPRT_SANDBOX_MEMORY]) == 0;
  return luaL_error(L, "cannot open a sandbox: %s", is_memory ? gmprt_strerror(GMPRT_NOMEM) : why);
}

int gmprt_lua_sandbox_function(lua_State *L) {
  static const char *const names[] = {"memory", "cpu", "globals", "name", NULL};
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_settop(L, OPTIONS);
  if (!gmprt_lua_check_options(L, OPTIONS, names)) {
    lua_newtable(L);
    lua_replace(L, OPTIONS);
  }
  lua_Integer memory = gmprt_lua_option_count(L, OPTIONS, "memory", LUA_MAXINTEGER, DEFAULT_MEMORY);
  gmprt_time cpu = read_cpu(L);
  const char *name = read_name(L);
  push_globals(L);
  gmprt_lua_blocker(L, heap);
  gmprt_lua_check_watcher(L, heap);

  gmprt_lua_sandbox *box = make_sandbox(L, heap);
  gmprt_config config = {0};
  gmprt_configure(heap->base.rt, &config);
  box->procs = config.procs;
  box->cpu_limit = cpu;
  box->site = gmprt_lua_here(L, heap);
  (void)snprintf(box->chunk_name, sizeof box->chunk_name, "=%s", name);
  gmprt_lua_sandbox_find_lpeg(L, box);
  lua_replace(L, BOX);
  lua_replace(L, BOX + 1);
  lua_settop(L, BOX + 1);

  gmprt_lua_sandbox_run *run = make_run(L, heap, "globals");
  run->is_first = true;
  gmprt_list_append(&box->queued, &run->link);
  gmprt_status status = gmprt_lua_sandbox_launch(box, heap, (size_t)memory);
  if (status == GMPRT_OK) {
    gmprt_object_share(&box->object);
    return await_answer(L, heap, opened);
  }
  gmprt_list_remove(&run->link);
  gmprt_lua_sandbox_run_free(run);
  return gmprt_lua_refuse_launch(L, heap, status);
}
