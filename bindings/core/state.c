/* state.c: making a Lua state into a heap, and undoing that when it closes.
 *
 * Invariants:
 *   - The anchor is the first thing with a finalizer that gmp makes in a state, so lua_close
 *     reaches it after all that was made since. It releases the handles, and in the main heap it
 *     closes the runtime.
 *   - Older finalizers run later still. They find the anchor cleared, and gmp raises.
 *   - The runtime frees the main heap last of all heaps, and the Lua runtime goes with it.
 */
#include <string.h>

#include "core/internal.h"
#include "core/memory.h"
#include "core/pacer.h"
#include "embed/embed.h"
#include "inspect/inspect.h"
#include "transfer/transfer.h"

static const char anchor_key = 0;

gmprt_lua_heap *gmprt_lua_push_anchor(lua_State *L) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, &anchor_key);
  gmprt_lua_anchor *anchor = lua_touserdata(L, -1);
  return anchor ? anchor->heap : NULL;
}

GMPRT_NOINLINE gmprt_lua_heap *gmprt_lua_heap_of(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_pop(L, 1);
  if (!heap) {
    luaL_error(L, "gmp has shut down: the Lua state is closing");
    __builtin_unreachable();
  }
  return heap;
}

static void set_mode(lua_State *L, const char *mode) {
  lua_createtable(L, 0, 1);
  lua_pushstring(L, mode);
  lua_setfield(L, -2, "__mode");
  lua_setmetatable(L, -2);
}

void gmprt_lua_push_table(lua_State *L, const void *key, const char *mode) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  if (mode)
    set_mode(L, mode);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) == LUA_TTABLE) { /* A finalizer was quicker. */
    lua_remove(L, -2);
    return;
  }
  lua_copy(L, -2, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, key);
}

GMPRT_NOINLINE bool gmprt_lua_protect(gmprt_lua_heap *heap, lua_CFunction function,
                                      void *argument) {
  lua_State *anchor_thread = heap->anchor_thread;
  gmprt_g *current = heap->base.current;
  heap->base.current = &heap->finalizer_g.base;
  lua_pushcfunction(anchor_thread, function);
  lua_pushlightuserdata(anchor_thread, heap);
  lua_pushlightuserdata(anchor_thread, argument);
  lua_pushvalue(anchor_thread, GMPRT_LUA_COROUTINES);
  bool ok = lua_pcall(anchor_thread, 3, 0, 0) == LUA_OK;
  lua_settop(anchor_thread, GMPRT_LUA_COROUTINES);
  heap->base.current = current;
  return ok;
}

/* Closing */

static void stop_goroutines(gmprt_lua_heap *heap) {
  heap->closing = true;
  gmprt_lua_activate(heap, NULL);
  heap->base.current = &heap->finalizer_g.base;
  gmprt_lua_abandon_all(heap);
}

static void close_spawned(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  stop_goroutines(heap);
  if (heap->L)
    lua_close(heap->L);
  size_t freed = gmprt_lua_memory_free(heap->memory);
  gmprt_lua_transfer_close(heap);
  gmprt_heap_note_freed(base, freed);
}

static void close_main(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_runtime *rt = heap->base.rt;
  atomic_store(&heap->lua_rt->is_ending, true);
  gmprt_lua_handles_close(L, heap); /* While the runtime can still finish closing a socket. */
  gmprt_lua_inspector_close(heap->lua_rt);
  gmprt_stop(rt);
  stop_goroutines(heap);
  gmprt_lua_flush_reports(L, heap);
  gmprt_lua_handles_close(L, heap);
  gmprt_lua_transfer_close(heap);
  gmprt_close(rt);
}

static int finalize_anchor(lua_State *L) {
  gmprt_lua_anchor *anchor = lua_touserdata(L, 1);
  gmprt_lua_heap *heap = anchor->heap;
  if (heap && !gmprt_is_forked(heap->base.rt)) {
    if (heap->base.main)
      close_main(L, heap);
    else
      gmprt_lua_handles_close(L, heap);
  }
  anchor->heap = NULL;
  return 0;
}

static void free_goroutines(gmprt_link *list) {
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    free(gmprt_container_of(link, gmprt_lua_g, link));
  }
}

static void free_lua_rt(gmprt_lua_rt *lua_rt) {
  gmprt_lua_failures_close(lua_rt);
  gmprt_lua_sources_free(lua_rt);
  gmprt_lua_inspector_free(lua_rt);
  gmprt_account_release(lua_rt->account);
  free(lua_rt);
}

static void destroy(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  free_goroutines(&heap->goroutines);
  free_goroutines(&heap->spare_goroutines);
  gmprt_lua_cases_free(heap, NULL);
  gmprt_account_close(heap->account);
  if (heap == heap->lua_rt->main)
    free_lua_rt(heap->lua_rt);
  free(heap);
}

/* The main heap's waiting */

static void deadlock(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  heap->deadlocked = true;
  gmprt_lua_interrupt_host(heap);
}

/* Only a signal handler can change the hook during a sleep, so any new one ends the wait. */
static void doze(gmprt_heap *base, bool before) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_check_interrupt(heap);
  lua_Hook hook = lua_gethook(heap->L);
  if (!before && hook != heap->hook_before_sleep && gmprt_lua_has_user_hook(heap->L))
    gmprt_lua_interrupt_host(heap);
  heap->hook_before_sleep = hook;
  if (!before)
    gmprt_lua_take_stock(heap);
}

static void attend(gmprt_heap *base) {
  gmprt_lua_pace_nudged((gmprt_lua_heap *)base);
  gmprt_lua_attend(base);
}

const gmprt_heap_ops gmprt_lua_heap_ops = {.resume = gmprt_lua_run_g,
                                           .may_block = gmprt_lua_may_block,
                                           .park = gmprt_lua_park_for_c,
                                           .interrupt = gmprt_lua_on_tick,
                                           .attend = attend,
                                           .deadlock = deadlock,
                                           .doze = doze,
                                           .pause = gmprt_lua_pause,
                                           .label = gmprt_lua_label,
                                           .forked = gmprt_lua_forked,
                                           .close = close_spawned,
                                           .destroy = destroy};

/* Opening */

gmprt_lua_heap *gmprt_lua_heap_new(gmprt_lua_rt *lua_rt) {
  gmprt_lua_heap *heap = aligned_alloc(_Alignof(gmprt_lua_heap), sizeof *heap);
  if (!heap)
    return NULL;
  memset(heap, 0, sizeof *heap);
  heap->lua_rt = lua_rt;
  gmprt_list_init(&heap->goroutines);
  gmprt_list_init(&heap->spare_goroutines);
  gmprt_list_init(&heap->heap_stats.names);
  gmprt_g_init(&heap->finalizer_g.base, &heap->base);
  heap->finalizer_g.base.must_check = true;
  return heap;
}

/* Pushes an anchor that has no heap yet, with the anchor thread as its user value. */
static gmprt_lua_anchor *push_new_anchor(lua_State *L) {
  gmprt_lua_offer_imports(L);
  gmprt_lua_anchor *anchor = lua_newuserdatauv(L, sizeof *anchor, 1);
  anchor->heap = NULL;
  lua_createtable(L, 0, 1);
  lua_pushcfunction(L, finalize_anchor);
  lua_setfield(L, -2, "__gc");
  lua_setmetatable(L, -2);
  lua_State *anchor_thread = lua_newthread(L);
  gmprt_lua_reset_hook(anchor_thread);
  lua_setiuservalue(L, -2, 1);
  lua_createtable(L, GMPRT_LUA_KNOWN_SITES, 0);
  set_mode(L, "v");
  lua_newtable(L);
  lua_xmove(L, anchor_thread, GMPRT_LUA_COROUTINES);
  return anchor;
}

/* Pops the anchor. If this raises, the anchor is garbage, and its finalizer closes the heap. */
static void attach(lua_State *L, gmprt_lua_anchor *anchor, gmprt_lua_heap *heap) {
  anchor->heap = heap;
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_getiuservalue(L, -2, 1);
  heap->L = lua_tothread(L, -2);
  heap->anchor_thread = lua_tothread(L, -1);
  heap->base.must_check = &gmprt_lua_thread_of(L)->global->collector_stops;
  heap->callers =
      ((const gmprt_lua_table *)lua_topointer(heap->anchor_thread, GMPRT_LUA_CALLERS))->array;
  lua_pop(L, 2);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &anchor_key);
}

static bool open_account(gmprt_lua_heap *heap) {
  heap->account = gmprt_account_new(heap->lua_rt->account, &heap->base, heap->byte_limit);
  heap->collections = gmprt_load_relaxed(&heap->lua_rt->collections);
  heap->sample_random = (uintptr_t)heap + (uint64_t)gmprt_clock();
  return heap->account != NULL;
}

void gmprt_lua_open_spawned(lua_State *L, gmprt_lua_heap *heap) {
  if (!open_account(heap))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_memory_share_limit(heap->memory, L, heap->account);
  attach(L, push_new_anchor(L), heap);
}

static gmprt_status open_lua_rt(gmprt_runtime *rt, gmprt_lua_heap **out) {
  gmprt_lua_rt *lua_rt = calloc(1, sizeof *lua_rt);
  gmprt_lua_heap *heap = lua_rt ? gmprt_lua_heap_new(lua_rt) : NULL;
  if (!heap) {
    free(lua_rt);
    return GMPRT_NOMEM;
  }
  lua_rt->rt = rt;
  lua_rt->main = heap;
  lua_rt->last_id = heap->main.id = 1;
  heap->main.started = heap->main.shares_state = true;
  lua_rt->account = gmprt_account_new(NULL, NULL, 0);
  bool is_whole = gmprt_lua_failures_open(lua_rt) && gmprt_lua_inspector_open(lua_rt) &&
                  lua_rt->account && open_account(heap);
  gmprt_status status =
      is_whole ? gmprt_heap_init_main(&heap->base, rt, &gmprt_lua_heap_ops, &heap->main.base)
               : GMPRT_NOMEM;
  if (status == GMPRT_OK)
    *out = heap;
  else
    destroy(&heap->base);
  return status;
}

void gmprt_lua_open_main(lua_State *L) {
  gmprt_lua_push_anchor(L);
  bool is_heap = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (is_heap)
    return;
  gmprt_lua_check_layout(L);
  gmprt_lua_anchor *anchor = push_new_anchor(L);
  gmprt_runtime *rt = NULL;
  gmprt_lua_heap *heap = NULL;
  gmprt_status status = gmprt_open(NULL, &rt);
  if (status == GMPRT_INVALID)
    luaL_error(L, "GMPMAXPROCS must be a whole number from 1 to %d, not '%s'", GMPRT_MAX_PROCS,
               getenv("GMPMAXPROCS"));
  if (status == GMPRT_OK && (status = open_lua_rt(rt, &heap)) != GMPRT_OK)
    gmprt_close(rt);
  if (!heap) {
    luaL_error(L, "cannot start gmp: %s", gmprt_strerror(status));
    return;
  }
  attach(L, anchor, heap);
  gmprt_lua_activate(heap, heap->L);
  if (!lua_gethook(heap->L))
    gmprt_lua_reset_hook(heap->L);
}
