/* rate.c: gmp.rate, on the token bucket of runtime/sync/rate.c. */
#include "sync/bindings.h"

static const gmprt_lua_class rate_class;

static int resume(lua_State *L, gmprt_lua_heap *heap, gmprt_status ended) {
  const gmprt_lua_handle *handle = lua_touserdata(L, 1);
  gmprt_g *g = heap->base.current;
  for (;;) {
    gmprt_status status =
        gmprt_rate_wait_resume(g, (gmprt_rate *)handle->object, GMPRT_NEVER, ended);
    if (status != GMPRT_PENDING)
      return gmprt_lua_then_nothing(L, heap, status);
    gmprt_lua_park(L, heap, resume);
    ended = gmprt_wait_end(g);
  }
}

static int rate_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &rate_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  gmprt_status begun = gmprt_rate_wait_begin(g, (gmprt_rate *)handle->object, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, resume);
}

static int rate_allow(lua_State *L) {
  lua_pushboolean(L, gmprt_rate_allow((gmprt_rate *)gmprt_lua_check(L, 1, &rate_class)->object));
  return 1;
}

static const luaL_Reg methods[] = {{"wait", rate_wait}, {"allow", rate_allow}, {NULL, NULL}};
static const gmprt_lua_class rate_class = {.name = "gmp.rate", .methods = methods};

int gmprt_lua_rate(lua_State *L) {
  lua_Number per_second = luaL_checknumber(L, 1);
  lua_Integer burst = luaL_optinteger(L, 2, 1);
  luaL_argcheck(L, per_second > 0, 1, "rate must be positive");
  luaL_argcheck(L, burst >= 1, 2, "burst must be at least 1");
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &rate_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_rate_new_local(heap->base.rt, per_second, burst));
}
