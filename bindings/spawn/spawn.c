/* spawn.c: starting a goroutine in a new heap.
 *
 * The spawner only queues the heap. Its Lua state is made by the M that first runs it, so the cost
 * falls on whichever core is free, and a heap that is waiting its turn is small.
 */
#include "spawn/spawn.h"
#include "transfer/standard.h"
#include "transfer/transfer.h"

/* SplitMix64. */
static uint64_t draw_seed(gmprt_lua_heap *heap) {
  uint64_t bits = heap->origin.seed += 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

/* Lua's own seed is the time and the state's address, and heaps repeat both. */
static gmprt_status choose_seed(gmprt_lua_heap *heap, uint64_t seed[2]) {
  if (!heap->origin.is_seeded)
    return gmprt_entropy(seed, 2 * sizeof *seed);
  seed[0] = draw_seed(heap);
  seed[1] = draw_seed(heap);
  return GMPRT_OK;
}

static const char open_error_key = 0; /* In the registry. */

void gmprt_lua_check_opened(lua_State *L, const gmprt_lua_heap *heap) {
  if (gmprt_likely(!heap->origin.failed_to_open))
    return;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &open_error_key);
  lua_error(L);
}

/* Pops an error. The heap goes on, to tell it to each caller, but runs nothing of theirs. */
static void fail_to_open(lua_State *L, gmprt_lua_heap *heap) {
  heap->origin.failed_to_open = true;
  lua_rawsetp(L, LUA_REGISTRYINDEX, &open_error_key);
}

static void try_step(lua_State *L, gmprt_lua_heap *heap, lua_CFunction step) {
  if (!step || heap->origin.failed_to_open)
    return;
  lua_pushcfunction(L, step);
  if (lua_pcall(L, 0, 0, 0) != LUA_OK)
    fail_to_open(L, heap);
}

static int replace_functions(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (heap->inherited->has_replacements)
    gmprt_lua_settings_replace(L, heap);
  gmprt_lua_settings_add_searchers(L, heap->inherited);
  return 0;
}

/* The host's replacements may load modules, which may block, so a goroutine puts them in. */
static int replace_and_run(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  try_step(L, heap, replace_functions);
  return heap->origin.body(L);
}

static void inherit(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]) {
  gmprt_lua_settings_open(L, heap, seed);
  try_step(L, heap, heap->inherited->opener);
  heap->up->push_module(L);
  bool has_replacements = heap->inherited->has_replacements || heap->inherited->has_searchers;
  lua_pushcfunction(L, has_replacements ? replace_and_run : heap->origin.body);
}

/* Lua makes these messages on a coroutine that is not running, where a lack of memory would abort
 * the process. It needs no memory for a short string that exists already. */
static void keep_resume_errors(lua_State *L) {
  static const char *const texts[] = {"cannot resume dead coroutine",
                                      "cannot resume non-suspended coroutine", "C stack overflow",
                                      "error in error handling"};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
    lua_pushstring(L, texts[i]);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &texts[i]);
  }
}

static int open_state(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  gmprt_lua_g *first = lua_touserdata(L, 2);
  const gmprt_lua_furnisher *furnish = lua_touserdata(L, 3);
  uint64_t seed[2] = {0};
  gmprt_status status = choose_seed(heap, seed);
  heap->up->offer_imports(L);
  gmprt_lua_push_new_anchor(L);
  gmprt_lua_attach(L, heap);
  if (heap->origin.byte_limit > 0)
    keep_resume_errors(L);
  if (status != GMPRT_OK) {
    lua_pushfstring(L, "cannot seed the new heap's random numbers: %s", gmprt_strerror(status));
    fail_to_open(L, heap);
  }
  (*furnish)(L, heap, seed);
  gmprt_lua_args_reserve(L, heap, 2);
  lua_pushlightuserdata(L, first->owner);
  gmprt_lua_args_store(L, heap, first);
  return 0;
}

static int report_changes(lua_State *L) {
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  if (!gmprt_lua_check_tables(L, heap, GMPRT_LUA_CHECK_ALL))
    gmprt_lua_report_uncaught(L, heap, lua_gettop(L), NULL);
  return 0;
}

void gmprt_lua_finish_spawned(gmprt_lua_heap *heap) {
  if (heap->transfer && heap->anchor_thread && !atomic_load(&heap->lua_rt->is_ending))
    gmprt_lua_protect(heap, report_changes, NULL);
}

bool gmprt_lua_open_furnished(gmprt_lua_heap *heap, gmprt_lua_g *first,
                              gmprt_lua_furnisher furnish) {
  lua_State *L = gmprt_lua_state_new(heap);
  if (!L)
    return false;
  heap->L = L;
  gmprt_lua_reset_hook(L); /* A callback may run on it. */
  lua_gc(L, LUA_GCSTOP);   /* Nothing that is made now is garbage. */
  lua_pushcfunction(L, open_state);
  lua_pushlightuserdata(L, heap);
  lua_pushlightuserdata(L, first);
  lua_pushlightuserdata(L, (void *)&furnish);
  bool opened = lua_pcall(L, 3, 0, 0) == LUA_OK;
  lua_gc(L, LUA_GCRESTART);
  return opened;
}

GMPRT_NOINLINE bool gmprt_lua_open_spawned(gmprt_lua_heap *heap, gmprt_lua_g *first) {
  gmprt_lua_family_notified(heap); /* It may have been launched too late for that. */
  return gmprt_lua_open_account(heap) && gmprt_lua_open_furnished(heap, first, inherit);
}

gmprt_status gmprt_lua_launch(gmprt_lua_heap *heap, gmprt_lua_heap *child, gmprt_lua_g *first) {
  first->argument_count = 1;
  child->origin.is_seeded = heap->origin.is_seeded;
  child->origin.seed = draw_seed(heap);
  gmprt_list_append(&child->goroutines, &first->link);
  return gmprt_heap_launch(&child->base, heap->base.rt, &child->up->heap_ops, &first->base);
}

int gmprt_lua_refuse_launch(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_CLOSED)
    return luaL_error(L, "cannot spawn: the runtime is closing");
  return gmprt_lua_raise(L, heap, status);
}

void gmprt_lua_spawn_with(lua_State *L, gmprt_lua_heap *heap, lua_CFunction body,
                          gmprt_lua_owner *owner, gmprt_lua_site site,
                          gmprt_lua_spawn_options options) {
  unsigned allowed = gmprt_lua_allowed_in_child(L, heap);
  gmprt_lua_inherited_settings *settings = gmprt_lua_settings_take(L, heap);
  gmprt_lua_heap *child = gmprt_lua_heap_new(heap->lua_rt, heap->up);
  gmprt_lua_g *first = child ? gmprt_lua_g_new(heap, site) : NULL;
  gmprt_status status = GMPRT_NOMEM;
  if (first) {
    first->owner = owner;
    child->origin.body = body;
    child->inherited = settings;
    child->origin.allowed = allowed;
    child->origin.byte_limit = options.byte_limit;
    if (options.family) {
      gmprt_refcount_retain(&options.family->heaps);
      gmprt_lua_family_enter(child, options.family);
      first->in_family = true;
    }
    status = gmprt_lua_launch(heap, child, first);
  }
  if (status == GMPRT_OK)
    return;
  if (first)
    gmprt_lua_family_remove(child, first);
  free(first);
  free(child);
  gmprt_lua_settings_release(settings);
  gmprt_lua_refuse_launch(L, heap, status);
}

void gmprt_lua_spawn(lua_State *L, gmprt_lua_heap *heap, lua_CFunction body, gmprt_lua_owner *owner,
                     gmprt_lua_site site) {
  gmprt_lua_spawn_options options = {gmprt_load_relaxed(&heap->lua_rt->heap_limit),
                                     gmprt_lua_family_of_children(heap)};
  gmprt_lua_spawn_with(L, heap, body, owner, site, options);
}

/* Takes the purpose, and then the values. */
static int encode_all(lua_State *L) {
  gmprt_lua_purpose purpose = (gmprt_lua_purpose)lua_tointeger(L, 1);
  lua_pushlightuserdata(
      L, gmprt_lua_encode_function(L, gmprt_lua_heap_of(L), 2, lua_gettop(L) - 1, purpose));
  return 1;
}

/* The context is in the call's own message, so that if either is refused, nothing has been shared.
 * The encoder takes it for one more argument, which an error should not call it. */
static GMPRT_NOINLINE gmprt_box *encode_with_context(lua_State *L, gmprt_lua_heap *heap, int first,
                                                     gmprt_lua_purpose purpose) {
  int count = lua_gettop(L) - first + 1;
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  lua_pushcfunction(L, encode_all);
  lua_pushinteger(L, purpose);
  for (int i = 0; i < count; i++)
    lua_pushvalue(L, first + i);
  gmprt_lua_context_push(L, gmprt_lua_current(heap));
  if (lua_pcall(L, count + 2, 1, 0) != LUA_OK) {
    if (lua_type(L, -1) == LUA_TSTRING) {
      const char *message = lua_tostring(L, -1);
      luaL_gsub(L, message, lua_pushfstring(L, "args[%d]", count), "gmp.context()");
    }
    lua_error(L);
  }
  gmprt_box *message = lua_touserdata(L, -1);
  lua_pop(L, 1);
  return message;
}

gmprt_box *gmprt_lua_encode_call(lua_State *L, gmprt_lua_heap *heap, int first,
                                 gmprt_lua_purpose purpose) {
  if (gmprt_unlikely(gmprt_lua_current(heap)->has_context))
    return encode_with_context(L, heap, first, purpose);
  return gmprt_lua_encode_function(L, heap, first, lua_gettop(L) - first + 1, purpose);
}

/* The owner of a goroutine that gmp.spawn has started. */
typedef struct spawn_call {
  gmprt_lua_owner owner;
  gmprt_box *message; /* The function and its arguments, until they are decoded. */
  gmprt_lua_site site;
  bool has_context;
} spawn_call;

static void free_spawn_call(spawn_call *self) {
  if (self->message)
    self->message->destroy(self->message);
  free(self);
}

static void spawn_call_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  if (why == GMPRT_NOMEM)
    gmprt_lua_report_no_memory(heap);
  free_spawn_call((spawn_call *)owner);
}

static int returned(lua_State *L, int status, lua_KContext unused) {
  (void)L, (void)status, (void)unused;
  return 0;
}

static int run_spawn_call(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  spawn_call *self = lua_touserdata(L, 1);
  gmprt_lua_check_opened(L, heap);
  gmprt_box *message = self->message;
  self->message = NULL;
  int count = gmprt_lua_consume(L, heap, message) - 1 - self->has_context;
  luaL_checkstack(L, 3, NULL);
  if (self->has_context)
    gmprt_lua_context_set(L, gmprt_lua_current(heap));
  gmprt_lua_adopt(L, heap, 2, count);
  lua_callk(L, count, 0, 0, returned);
  return 0;
}

static int launch_spawn_call(lua_State *L) {
  spawn_call *self = lua_touserdata(L, 1);
  gmprt_lua_spawn(L, gmprt_lua_heap_of(L), run_spawn_call, &self->owner, self->site);
  return 0;
}

int gmprt_lua_spawn_function(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_check_callable(L, 1);
  gmprt_box *message = gmprt_lua_encode_call(L, heap, 1, GMPRT_LUA_FOR_SPAWN);
  spawn_call *self = malloc(sizeof *self);
  if (!self) {
    message->destroy(message);
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  }
  *self = (spawn_call){
      {spawn_call_ended}, message, gmprt_lua_here(L, heap), gmprt_lua_current(heap)->has_context};
  lua_pushcfunction(L, launch_spawn_call);
  lua_pushlightuserdata(L, self);
  if (gmprt_vm_pcall_unhooked(L, 1))
    return 0;
  free_spawn_call(self);
  return lua_error(L);
}

int gmprt_lua_lock_thread(lua_State *L) {
  if (!gmprt_heap_lock_thread(&gmprt_lua_upheap(L)->base))
    return luaL_error(L, "cannot lock the thread: no other is left for the remaining heaps "
                         "(see max_threads)");
  return 0;
}
