/* cond.c: gmp.cond.
 *
 * A wait has the mutex again before it returns or raises cancellation, and in the same name, so the
 * caller's guard still releases it. Between the two waits the Lua stack holds what must be kept.
 */
#include "sync/bindings.h"

enum { HOLDER = 2, OUTCOME };

static const gmprt_lua_class cond_class;

static gmprt_cond *cond_of(const gmprt_lua_handle *handle) { return (gmprt_cond *)handle->object; }

static int relocked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_pop_shield(L, heap->base.current);
  if (status == GMPRT_OK)
    status = (gmprt_status)lua_tointeger(L, OUTCOME);
  else
    gmprt_rwsem_give_up(&heap->base, cond_of(lua_touserdata(L, 1))->mutex);
  return gmprt_lua_then_nothing(L, heap, status);
}

static int woken(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  lua_pushinteger(L, status);
  gmprt_lua_push_shield(L, g);
  gmprt_rwsem *mutex = cond_of(lua_touserdata(L, 1))->mutex;
  gmprt_holder holder = (gmprt_holder)lua_tointeger(L, HOLDER);
  return gmprt_lua_await(L, heap, gmprt_rwsem_acquire_begin(g, mutex, holder, GMPRT_NEVER), relocked);
}

static int cond_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  lua_settop(L, 1);
  gmprt_holder holder = GMPRT_NOBODY;
  gmprt_status begun = gmprt_cond_wait_begin(g, cond_of(handle), GMPRT_NEVER, &holder);
  if (begun == GMPRT_INVALID)
    return luaL_error(L, "wait on a cond whose mutex is not locked");
  if (begun != GMPRT_PENDING)
    return gmprt_lua_raise(L, handle->heap, begun);
  lua_pushinteger(L, (lua_Integer)holder);
  return gmprt_lua_await(L, handle->heap, begun, woken);
}

static int cond_signal(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_cond_signal_from(&handle->heap->base, cond_of(handle));
  return 0;
}

static int cond_broadcast(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_cond_broadcast_from(&handle->heap->base, cond_of(handle));
  return 0;
}

static const luaL_Reg methods[] = {
    {"wait", cond_wait}, {"signal", cond_signal}, {"broadcast", cond_broadcast}, {NULL, NULL}};
static const gmprt_lua_class cond_class = {.name = "gmp.cond", .methods = methods};

int gmprt_lua_cond(lua_State *L) {
  gmprt_lua_handle *mutex = gmprt_lua_check(L, 1, &gmprt_lua_mutex_class);
  gmprt_lua_handle_publish(L, 1);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, mutex->heap, &cond_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_cond_new_local((gmprt_rwsem *)mutex->object));
}
