/* coroutine.c: gmp's stand-ins for coroutine.resume, wrap, close and running.
 *
 * They behave as the standard ones do, and add three things. The heap always knows its innermost
 * coroutine, so that the end of a slice can reach a loop there. An error that pcall must not stop
 * is not stopped by resume either. And a goroutine's own coroutine, which looks suspended while it
 * is parked, cannot be resumed or closed.
 *
 * Finalizers that run after gmp has shut down may still use coroutines, so `heap` may be NULL here.
 */
#include <lualib.h>

#include "core/internal.h"

static const char owned_key = 0; /* Goroutines' coroutines that coroutine.running has handed out. */

typedef struct outer {
  lua_State *active;
  int opaque;
} outer;

static void switch_active(gmprt_lua_heap *heap, lua_State *L, int nesting) {
  if (gmprt_unlikely(gmprt_lua_current(heap)->searched))
    gmprt_lua_search_nest(heap, nesting);
  if (gmprt_lua_activate(heap, L) && L)
    gmprt_lua_arm(heap);
}

static outer enter(gmprt_lua_heap *heap, lua_State *coroutine, int opaque) {
  if (!heap)
    return (outer){0};
  outer saved = {gmprt_load_relaxed(&heap->active), heap->opaque};
  heap->opaque = opaque;
  switch_active(heap, coroutine, 1);
  return saved;
}

static void leave(gmprt_lua_heap *heap, outer saved) {
  if (heap) {
    heap->opaque = saved.opaque;
    switch_active(heap, saved.active, -1);
  }
}

static int close_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine) {
  outer saved = enter(heap, coroutine, 1);
  int status = gmprt_lua_close_coroutine(coroutine, L);
  leave(heap, saved);
  return status;
}

int gmprt_lua_resume_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine, int count,
                            int opaque) {
  if (!lua_checkstack(coroutine, count)) {
    lua_pushliteral(L, "too many arguments to resume");
    return LUA_ERRRUN;
  }
  lua_xmove(L, coroutine, count);
  outer saved = enter(heap, coroutine, opaque);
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

bool gmprt_lua_wind_up(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine) {
  bool unwinding = heap && gmprt_lua_is_unwinding(L, heap, coroutine);
  if (unwinding)
    gmprt_lua_reset_hook(coroutine);
  if (lua_status(coroutine) != LUA_OK && close_nested(L, heap, coroutine) != LUA_OK)
    lua_xmove(coroutine, L, 1);
  return unwinding;
}

int gmprt_lua_pcall_active(lua_State *L, gmprt_lua_heap *heap, int count, int handler) {
  outer saved = enter(heap, L, 1);
  int status = lua_pcall(L, count, LUA_MULTRET, handler);
  leave(heap, saved);
  return status;
}

static bool is_owned(lua_State *L, int index) {
  bool owned = false;
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &owned_key) == LUA_TTABLE) {
    lua_pushvalue(L, index);
    owned = lua_rawget(L, -2) != LUA_TNIL;
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return owned;
}

GMPRT_NOINLINE void gmprt_lua_disown(gmprt_lua_heap *heap, int slot) {
  lua_State *anchor_thread = heap->anchor_thread;
  lua_rawgeti(anchor_thread, GMPRT_LUA_COROUTINES, slot);
  if (is_owned(anchor_thread, lua_gettop(anchor_thread))) {
    lua_rawgetp(anchor_thread, LUA_REGISTRYINDEX, &owned_key);
    lua_pushvalue(anchor_thread, -2);
    lua_pushnil(anchor_thread);
    lua_rawset(anchor_thread, -3);
  }
  lua_settop(anchor_thread, GMPRT_LUA_COROUTINES);
}

static lua_State *check_coroutine(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, 1);
  luaL_argexpected(L, coroutine, 1, "coroutine");
  return coroutine;
}

static int opaque_depth(lua_State *L, const gmprt_lua_heap *heap) {
  return heap ? heap->opaque + !lua_isyieldable(L) : 0;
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
  if (heap && heap->lent_coroutines && is_owned(L, 1)) {
    lua_pushboolean(L, false);
    lua_pushliteral(L, "cannot resume a goroutine: only gmp's scheduler may");
    return 2;
  }
  int status =
      gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L) - 1, opaque_depth(L, heap));
  bool ok = status == LUA_OK || status == LUA_YIELD;
  if (!ok && heap && lua_status(coroutine) > LUA_YIELD &&
      gmprt_lua_is_unwinding(L, heap, coroutine) && gmprt_lua_wind_up(L, heap, coroutine))
    return gmprt_lua_unwind(L, heap);
  lua_pushboolean(L, ok);
  if (ok) {
    lua_replace(L, 1);
    return lua_gettop(L);
  }
  lua_insert(L, -2);
  return 2;
}

static int call_wrapped(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  lua_State *coroutine = lua_tothread(L, lua_upvalueindex(2));
  int status = gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L), opaque_depth(L, heap));
  if (status == LUA_OK || status == LUA_YIELD)
    return lua_gettop(L);
  if (lua_status(coroutine) > LUA_YIELD && gmprt_lua_wind_up(L, heap, coroutine))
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
  lua_pushcclosure(L, call_wrapped, 2);
  return 1;
}

static int co_close(lua_State *L) {
  lua_State *coroutine = check_coroutine(L);
  lua_Debug frame;
  if (is_owned(L, 1))
    return luaL_error(L, "cannot close a goroutine: cancel its task instead");
  if (lua_status(coroutine) == LUA_OK && lua_getstack(coroutine, 0, &frame))
    return luaL_error(L, "cannot close a %s coroutine", coroutine == L ? "running" : "normal");
  bool ok = close_nested(L, gmprt_lua_upheap_if_open(L), coroutine) == LUA_OK;
  lua_pushboolean(L, ok);
  lua_xmove(coroutine, L, !ok);
  return 1 + !ok;
}

/* Libraries key tables by the result, so a goroutine that has asked must not pass its coroutine on.
 */
static int co_running(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  if (heap && L == gmprt_lua_current(heap)->coroutine) {
    gmprt_lua_current(heap)->spent = heap->lent_coroutines = true;
    gmprt_lua_push_table(L, &owned_key, "k");
    lua_pushthread(L);
    lua_pushboolean(L, true);
    lua_rawset(L, -3);
  }
  bool is_main = lua_pushthread(L);
  lua_pushboolean(L, is_main);
  return 2;
}

/* Putting them in place */

/* The upvalues of `replacement`. STAND_INS maps each original to what takes its place. */
enum { ANCHOR = 1, STAND_INS, SAMPLE };

/* Takes a C function. One that the standard `wrap` made has the same code as SAMPLE. */
static int replacement(lua_State *L) {
  lua_pushvalue(L, 1);
  if (lua_rawget(L, lua_upvalueindex(STAND_INS)) != LUA_TNIL ||
      lua_tocfunction(L, 1) != lua_tocfunction(L, lua_upvalueindex(SAMPLE)))
    return 1;
  lua_pushvalue(L, 1);
  lua_pushvalue(L, lua_upvalueindex(ANCHOR));
  lua_getupvalue(L, 1, 1);
  lua_pushcclosure(L, call_wrapped, 2);
  lua_copy(L, -1, 2);
  lua_rawset(L, lua_upvalueindex(STAND_INS));
  return 1;
}

/* Only the standard functions are replaced, so whatever a host or a tool has put round them stays.
 * Until a script has run, they can only be in their table. A saved `print` is replaced too. */
void gmprt_lua_wrap_coroutines(lua_State *L, int anchor, bool has_run_scripts) {
  static const luaL_Reg functions[] = {
      {"resume", co_resume}, {"wrap", co_wrap}, {"close", co_close}, {"running", co_running}, {0}};
  int top = lua_gettop(L), standard = top + 1, own = top + 2;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (!has_run_scripts) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    if (lua_getfield(L, -1, LUA_COLIBNAME) == LUA_TTABLE)
      for (const luaL_Reg *function = functions; function->name; function++) {
        if (lua_getfield(L, own, function->name) == LUA_TNIL)
          continue;
        lua_pushvalue(L, anchor);
        lua_pushcclosure(L, function->func, 1);
        lua_setfield(L, own, function->name);
      }
    lua_settop(L, top);
    return;
  }
  luaopen_coroutine(L);
  lua_pushvalue(L, anchor);
  lua_newtable(L);
  for (const luaL_Reg *function = functions; function->name; function++) {
    lua_getfield(L, standard, function->name);
    lua_pushvalue(L, anchor);
    lua_pushcclosure(L, function->func, 1);
    lua_rawset(L, -3);
  }
  gmprt_lua_map_print(L);
  lua_getfield(L, standard, "wrap");
  lua_pushvalue(L, -1);
  lua_call(L, 1, 1);
  lua_pushcclosure(L, replacement, SAMPLE);
  gmprt_lua_replace_saved(L);
  lua_settop(L, top);
}
