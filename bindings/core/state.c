/* state.c: tying a Lua state to its heap, and the few things that gmp keeps in every state.
 *
 * Invariants:
 *   - The anchor is the first thing with a finalizer that gmp makes in a state, so lua_close
 *     reaches it after all that was made since. That is what closes the heap.
 *   - Older finalizers run later still. They find the anchor cleared, and gmp raises.
 */
#include "core/world.h"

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

void gmprt_lua_set_metafield(lua_State *L, const char *name) {
  lua_createtable(L, 0, 1);
  lua_insert(L, -2);
  lua_setfield(L, -2, name);
  lua_setmetatable(L, -2);
}

void gmprt_lua_push_table(lua_State *L, const void *key, const char *mode) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, key) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_newtable(L);
  if (mode) {
    lua_pushstring(L, mode);
    gmprt_lua_set_metafield(L, "__mode");
  }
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

void gmprt_lua_set_weak(lua_State *L, const gmprt_lua_heap *heap, int element) {
  gmprt_vm_push_pinned(L, heap->weak_table);
  lua_insert(L, -2);
  lua_rawseti(L, -2, element);
  lua_pop(L, 1);
}

/* Not in a heap, since a state that is none may load a script. Every writer stores the same. */
static _Atomic(lua_CFunction) load_module;

GMPRT_NOINLINE void gmprt_lua_require(lua_State *L, const char *name) {
  luaL_checkstack(L, 4, NULL);
  luaL_requiref(L, name, gmprt_load_relaxed(&load_module), false);
}

GMPRT_NOINLINE uint32_t gmprt_lua_read_coarse_clock(gmprt_lua_rt *lua_rt) {
  uint32_t now = (uint32_t)(gmprt_coarse_clock() / GMPRT_LUA_CLOCK_UNIT);
  if (gmprt_load_relaxed(&lua_rt->clock) != now) /* So that the cache line stays shared. */
    gmprt_store_relaxed(&lua_rt->clock, now);
  return now;
}

gmprt_lua_heap *gmprt_lua_heap_new(gmprt_lua_rt *lua_rt, const gmprt_lua_upcalls *up) {
  gmprt_lua_heap *heap = gmprt_alloc_aligned(sizeof *heap);
  if (!heap)
    return NULL;
  memset(heap, 0, sizeof *heap);
  heap->lua_rt = lua_rt;
  heap->up = up;
  heap->blocks.depot = &lua_rt->blocks;
  if (!gmprt_load_relaxed(&load_module))
    gmprt_store_relaxed(&load_module, up->load_module);
  gmprt_list_init(&heap->base.worlds.list); /* It may be freed before gmprt_heap_init. */
  gmprt_list_init(&heap->goroutines);
  gmprt_list_init(&heap->error_handlers);
  gmprt_list_init(&heap->caches.goroutines);
  gmprt_list_init(&heap->heap_stats.names);
  gmprt_g_init(&heap->finalizer_g.base, GMPRT_G_IN_HEAP, &heap->base);
  heap->finalizer_g.base.must_check = true;
  return heap;
}

static void free_goroutines(gmprt_link *list) {
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    free(gmprt_container_of(link, gmprt_lua_g, link));
  }
}

void gmprt_lua_heap_free(gmprt_lua_heap *heap) {
  gmprt_lua_worlds_free(heap);
  free_goroutines(&heap->goroutines);
  free_goroutines(&heap->caches.goroutines);
  for (gmprt_lua_cases *cases; (cases = heap->caches.cases); free(cases))
    heap->caches.cases = cases->next;
  gmprt_block_cache_empty(&heap->blocks);
  gmprt_account_close(heap->account);
  gmprt_account_release(heap->pacer.strings);
  gmprt_free_aligned(heap);
}

static int finalize_anchor(lua_State *L) {
  gmprt_lua_anchor *anchor = lua_touserdata(L, 1);
  if (anchor->heap && !gmprt_is_forked(anchor->heap->base.rt))
    anchor->heap->up->close_state(L, anchor->heap);
  anchor->heap = NULL;
  return 0;
}

/* Its user value is the anchor thread, which holds the weak table too until it is attached. */
void gmprt_lua_push_new_anchor(lua_State *L) {
  gmprt_lua_runaway_open(L);
  *(gmprt_lua_anchor *)lua_newuserdatauv(L, sizeof(gmprt_lua_anchor), 1) = (gmprt_lua_anchor){0};
  lua_pushcfunction(L, finalize_anchor);
  gmprt_lua_set_metafield(L, "__gc");
  lua_State *anchor_thread = lua_newthread(L);
  gmprt_lua_reset_hook(anchor_thread);
  lua_setiuservalue(L, -2, 1);
  lua_newtable(L);
  lua_createtable(L, GMPRT_LUA_SENTINEL, 0);
  lua_pushliteral(L, "v");
  gmprt_lua_set_metafield(L, "__mode");
  lua_xmove(L, anchor_thread, 2);
}

void gmprt_lua_attach(lua_State *L, gmprt_lua_heap *heap) {
  ((gmprt_lua_anchor *)lua_touserdata(L, -1))->heap = heap;
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_getiuservalue(L, -2, 1);
  heap->L = lua_tothread(L, -2);
  heap->anchor_thread = lua_tothread(L, -1);
  heap->base.job.must_check = gmprt_vm_finalizer_flag(L);
  lua_pop(L, 2);
  lua_xmove(heap->anchor_thread, L, 1);
  heap->weak_table = gmprt_vm_pin(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &anchor_key);
}
