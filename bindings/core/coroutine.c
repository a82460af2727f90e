/* coroutine.c: gmp's replacements for coroutine.resume, wrap, close and running.
 *
 * They behave as the standard ones do, and add three things. The heap always knows its innermost
 * coroutine, so that the end of a slice can reach a loop there. An error that pcall must not stop
 * is not stopped by resume either. And a goroutine's own coroutine, which looks suspended while it
 * is parked, cannot be resumed or closed.
 *
 * Finalizers that run after gmp has shut down may still use coroutines, so `heap` may be NULL here.
 */
#include "core/core.h"

static const char owned_key = 0; /* Goroutines' coroutines that coroutine.running has handed out. */

typedef struct outer {
  lua_State *active;
  int c_frames;
} outer;

static void switch_active(gmprt_lua_heap *heap, lua_State *L, int nesting) {
  if (gmprt_unlikely(gmprt_lua_current(heap)->tracked))
    gmprt_lua_runaway_nest(heap, nesting);
  if (gmprt_lua_activate(heap, L) && L)
    gmprt_lua_arm(heap);
}

static outer enter(gmprt_lua_heap *heap, lua_State *coroutine, int c_frames) {
  if (!heap)
    return (outer){0};
  outer saved = {gmprt_load_relaxed(&heap->active), heap->c_frames};
  heap->c_frames = c_frames;
  switch_active(heap, coroutine, 1);
  return saved;
}

static void leave(gmprt_lua_heap *heap, outer saved) {
  if (heap) {
    heap->c_frames = saved.c_frames;
    switch_active(heap, saved.active, -1);
  }
}

static int close_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine) {
  outer saved = enter(heap, coroutine, 1);
  int status = gmprt_vm_close_thread(coroutine, L);
  leave(heap, saved);
  return status;
}

int gmprt_lua_resume_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine, int count,
                            int c_frames) {
  if (!lua_checkstack(coroutine, count)) {
    lua_pushliteral(L, "too many arguments to resume");
    return LUA_ERRRUN;
  }
  lua_xmove(L, coroutine, count);
  outer saved = enter(heap, coroutine, c_frames);
  int status = lua_resume(coroutine, L, count, &count);
  leave(heap, saved);
  if (status != LUA_OK && status != LUA_YIELD) {
    count = 1;
  } else if (!lua_checkstack(L, count + 1)) {
    lua_pop(coroutine, count);
    lua_pushliteral(L, "too many results to resume");
    return LUA_ERRRUN;
  }
  lua_xmove(coroutine, L, count);
  return status;
}

bool gmprt_lua_close_failed(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine) {
  bool unwinding = heap && gmprt_lua_is_unwinding(L, heap, coroutine);
  if (unwinding)
    gmprt_lua_reset_hook(coroutine);
  if (lua_status(coroutine) != LUA_OK && close_nested(L, heap, coroutine) != LUA_OK)
    lua_xmove(coroutine, L, 1);
  return unwinding;
}

/* `L` may be a coroutine that the host has resumed by itself, or the main thread in one of its
 * callbacks. Meanwhile that thread is the one that the end of a slice reaches. */
int gmprt_lua_call_in_scope(lua_State *L, gmprt_lua_heap *heap, int handler, lua_KFunction finish) {
  bool may_yield = L == gmprt_lua_current(heap)->coroutine;
  int count = lua_gettop(L) - handler - 1;
  if (gmprt_likely(L == gmprt_load_relaxed(&heap->active)))
    return finish(L, lua_pcallk(L, count, LUA_MULTRET, handler, 0, may_yield ? finish : NULL), 0);
  outer saved = enter(heap, L, 1);
  int status = lua_pcall(L, count, LUA_MULTRET, handler);
  leave(heap, saved);
  return finish(L, status, 0);
}

/* For the first argument. */
static bool is_owned(lua_State *L) {
  bool has_any = lua_rawgetp(L, LUA_REGISTRYINDEX, &owned_key) == LUA_TTABLE;
  lua_pushvalue(L, 1);
  bool owned = has_any && lua_rawget(L, -2) != LUA_TNIL;
  lua_pop(L, 2);
  return owned;
}

GMPRT_NOINLINE void gmprt_lua_disown(gmprt_lua_heap *heap, int slot) {
  lua_State *L = heap->anchor_thread;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &owned_key) == LUA_TTABLE) {
    lua_rawgeti(L, GMPRT_LUA_COROUTINES, slot);
    lua_pushnil(L);
    lua_rawset(L, -3); /* Lua adds no key for nil. */
  }
  lua_pop(L, 1);
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, 1);
  luaL_argexpected(L, coroutine, 1, "coroutine");
  return coroutine;
}

static int count_c_frames(lua_State *L, const gmprt_lua_heap *heap) {
  return heap ? heap->c_frames + !lua_isyieldable(L) : 0;
}

/* It must not raise, so a cancellation that pcall cannot stop reaches the host as a status. The
 * goroutine stays overdue, and its own frames are stopped a slice later if they go on. */
int gmprt_lua_resume(lua_State *coroutine, lua_State *from, int count, int *results) {
  gmprt_lua_heap *heap = NULL;
  if (lua_checkstack(coroutine, 1)) {
    heap = gmprt_lua_push_anchor(coroutine);
    lua_pop(coroutine, 1);
  }
  outer saved = enter(heap, coroutine, 1);
  int status = lua_resume(coroutine, from, count, results);
  leave(heap, saved);
  return status;
}

static int co_resume(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  lua_State *coroutine = check_coroutine(L);
  if (heap && heap->lent_coroutines && is_owned(L)) {
    lua_pushboolean(L, false);
    lua_pushliteral(L, "cannot resume a goroutine: only gmp's scheduler may");
    return 2;
  }
  int status =
      gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L) - 1, count_c_frames(L, heap));
  bool ok = status == LUA_OK || status == LUA_YIELD;
  if (!ok && heap && lua_status(coroutine) > LUA_YIELD &&
      gmprt_lua_is_unwinding(L, heap, coroutine) && gmprt_lua_close_failed(L, heap, coroutine))
    return gmprt_lua_unwind(L, heap);
  lua_pushboolean(L, ok);
  if (ok) {
    lua_replace(L, 1);
    return lua_gettop(L);
  }
  lua_insert(L, -2);
  return 2;
}

int gmprt_lua_call_wrapped(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  lua_State *coroutine = lua_tothread(L, lua_upvalueindex(2));
  int status = gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L), count_c_frames(L, heap));
  if (status == LUA_OK || status == LUA_YIELD)
    return lua_gettop(L);
  if (lua_status(coroutine) > LUA_YIELD && gmprt_lua_close_failed(L, heap, coroutine))
    return gmprt_lua_unwind(L, heap);
  if (status != LUA_ERRMEM && lua_type(L, -1) == LUA_TSTRING) {
    luaL_where(L, 1);
    lua_insert(L, -2);
    lua_concat(L, 2);
  }
  return lua_error(L);
}

static int co_wrap(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_State *coroutine = lua_newthread(L);
  lua_pushvalue(L, 1);
  lua_xmove(L, coroutine, 1);
  lua_pushcclosure(L, gmprt_lua_call_wrapped, 2);
  return 1;
}

/* Lua 5.5 lets a coroutine close itself, which jumps out of every call in it. That is allowed only
 * where it could yield, since gmp's scopes and other C functions must see their calls end. */
static int close_running(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  if (heap && L == gmprt_lua_current(heap)->coroutine)
    return luaL_error(L, "cannot close a goroutine: cancel its task instead");
  if (lua_pushthread(L))
    return luaL_error(L, "cannot close main thread");
  if (!lua_isyieldable(L))
    return luaL_error(L, "cannot close a running coroutine across a C-call boundary");
  return gmprt_vm_close_thread(L, L);
}

static int co_close(lua_State *L) {
  if (GMPRT_LUA_55 && (lua_isnone(L, 1) || lua_tothread(L, 1) == L))
    return close_running(L);
  lua_State *coroutine = check_coroutine(L);
  lua_Debug frame;
  if (is_owned(L))
    return luaL_error(L, "cannot close a goroutine: cancel its task instead");
  if (lua_status(coroutine) == LUA_OK && lua_getstack(coroutine, 0, &frame))
    return luaL_error(L, "cannot close a %s coroutine", coroutine == L ? "running" : "normal");
  bool ok = close_nested(L, gmprt_lua_upheap_if_open(L), coroutine) == LUA_OK;
  lua_pushboolean(L, ok);
  lua_xmove(coroutine, L, !ok);
  return 1 + !ok;
}

/* Libraries key tables by the result, so the coroutine must not serve another goroutine. */
static int co_running(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  if (heap && L == gmprt_lua_current(heap)->coroutine) {
    gmprt_lua_current(heap)->no_reuse = heap->lent_coroutines = true;
    gmprt_lua_push_table(L, &owned_key, "k");
    lua_pushthread(L);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
  }
  bool is_main = lua_pushthread(L);
  lua_pushboolean(L, is_main);
  return 2;
}

const luaL_Reg gmprt_lua_coroutine_functions[] = {
    {"resume", co_resume}, {"wrap", co_wrap}, {"close", co_close}, {"running", co_running}, {0}};
