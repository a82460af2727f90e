/* interrupt.c: Ctrl-C, and any other way in which a host stops a script from a signal handler.
 *
 * Such a handler sets a hook on the state's main thread, for the very next event, and the hook
 * raises. But that thread runs nothing while the main goroutine is parked. So the main heap looks
 * for such a hook on its slow paths, and makes a call there to set it off. If it raises, the main
 * goroutine gets the error. If it does not, as with luaposix's handlers, nobody is disturbed.
 *
 * Invariant: while the main thread's hook is `raise_saved`, the registry has its error.
 */
#include "core/core.h"

static const char error_key = 0;

static int nothing(lua_State *L) {
  (void)L;
  return 0;
}

static int save_error(lua_State *L) {
  lua_rawsetp(L, LUA_REGISTRYINDEX, &error_key);
  return 0;
}

static void raise_saved(lua_State *L, lua_Debug *frame) {
  (void)frame;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &error_key);
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  gmprt_lua_reset_hook(lua_tothread(L, -1));
  gmprt_lua_reset_hook(L);
  lua_pop(L, 1);
  lua_error(L);
}

static bool has_urgent_hook(lua_State *L) {
  enum { EVENTS = LUA_MASKCALL | LUA_MASKCOUNT };
  return gmprt_lua_has_user_hook(L) && (lua_gethookmask(L) & EVENTS) == EVENTS &&
         lua_gethookcount(L) == 1;
}

/* Returns whether the hook raised. The hook may be any code, so it runs where it cannot block. */
static bool run_hook(gmprt_lua_heap *heap) {
  lua_State *L = heap->L;
  gmprt_g *current = heap->base.current;
  int top = lua_gettop(L);
  if (!lua_checkstack(L, 2))
    return false;
  heap->base.current = &heap->finalizer_g.base;
  lua_pushcfunction(L, save_error);
  lua_pushcfunction(L, nothing);
  int status = lua_pcall(L, 0, 0, top + 1);
  lua_settop(L, top);
  heap->base.current = current;
  if (status != LUA_OK && !gmprt_lua_has_user_hook(L)) /* One that stays will raise by itself. */
    lua_sethook(L, raise_saved, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
  return status != LUA_OK;
}

bool gmprt_lua_has_saved_interrupt(const gmprt_lua_heap *heap) {
  return lua_gethook(heap->L) == raise_saved;
}

bool gmprt_lua_check_interrupt(gmprt_lua_heap *heap) {
  if (gmprt_likely(!heap->base.main || !has_urgent_hook(heap->L)))
    return false;
  if (!gmprt_lua_has_saved_interrupt(heap) && !run_hook(heap))
    return false;
  gmprt_lua_interrupt_host(heap);
  return true;
}

int gmprt_lua_raise_interrupt(lua_State *L, gmprt_lua_heap *heap) {
  if (gmprt_lua_has_saved_interrupt(heap))
    raise_saved(L, NULL);
  lua_pushcfunction(L, nothing); /* A call lets the host's hook raise its own error. */
  lua_call(L, 0, 0);
  return luaL_error(L, "interrupted");
}

/* This is the one preemption that may show: the alternative is a script that cannot be stopped. */
void gmprt_lua_give_way_to_interrupt(lua_State *L, gmprt_lua_heap *heap) {
  if (L == heap->L || !gmprt_lua_check_interrupt(heap))
    return;
  if (heap->base.current == heap->base.main)
    gmprt_lua_raise_interrupt(L, heap);
  if (gmprt_heap_may_park(&heap->base) == GMPRT_PENDING) {
    gmprt_heap_preempt(&heap->base);
    gmprt_lua_park_here(L, heap);
  }
}
