/* waitgroup.c: gmp.waitgroup. */
#include "sync/bindings.h"

static const gmprt_lua_class waitgroup_class;

static int add(lua_State *L, const gmprt_lua_handle *handle, lua_Integer amount) {
  gmprt_waitgroup *group = (gmprt_waitgroup *)handle->object;
  if (gmprt_waitgroup_add_from(&handle->heap->base, group, amount) == GMPRT_OK)
    return 0;
  return luaL_error(L, amount < 0 ? "negative waitgroup counter" : "waitgroup counter overflows");
}

static int waitgroup_add(lua_State *L) {
  const gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &waitgroup_class);
  return add(L, handle, luaL_optinteger(L, 2, 1));
}

static GMPRT_HOT int waitgroup_done(lua_State *L) {
  return add(L, gmprt_lua_check(L, 1, &waitgroup_class), -1);
}

static int waited(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_check_uncaught(L, heap);
  return gmprt_lua_then_nothing(L, heap, status);
}

static int waitgroup_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &waitgroup_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  gmprt_status begun =
      gmprt_waitgroup_wait_begin(g, (gmprt_waitgroup *)handle->object, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, waited);
}

static const luaL_Reg methods[] = {
    {"add", waitgroup_add}, {"done", waitgroup_done}, {"wait", waitgroup_wait}, {NULL, NULL}};
static const gmprt_lua_class waitgroup_class = {.name = "gmp.waitgroup", .methods = methods};

int gmprt_lua_waitgroup(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &waitgroup_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_waitgroup_new_local(heap->base.rt));
}
