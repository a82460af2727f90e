/* operation.c: runs operations and blocking calls for Lua, and reports their statuses. */
#include "net/bindings.h"

static void push_state(lua_State *L, gmprt_time deadline, size_t progress, unsigned flags) {
  lua_pushinteger(L, deadline);
  lua_pushinteger(L, (lua_Integer)progress);
  lua_pushinteger(L, flags);
}

static void pop_state(lua_State *L, gmprt_io *io) {
  io->deadline = lua_tointeger(L, -3);
  io->progress = (size_t)lua_tointeger(L, -2);
  io->flags = (unsigned)lua_tointeger(L, -1);
  lua_pop(L, GMPRT_LUA_IO_SLOTS);
}

/* No wait ends with AGAIN, so that marks the first call. */
int gmprt_lua_io_start(lua_State *L, gmprt_lua_heap *heap, gmprt_time deadline,
                       gmprt_lua_then then) {
  push_state(L, deadline, 0, 0);
  return then(L, heap, GMPRT_AGAIN);
}

gmprt_status gmprt_lua_io_run(lua_State *L, gmprt_lua_heap *heap, gmprt_io *io, gmprt_status woken,
                              gmprt_lua_then then) {
  pop_state(L, io);
  io->g = heap->base.current;
  gmprt_status status = woken == GMPRT_AGAIN ? gmprt_io_begin(io) : gmprt_io_continue(io, woken);
  while (status == GMPRT_PENDING) {
    push_state(L, io->deadline, io->progress, io->flags);
    gmprt_lua_park(L, heap, then);
    lua_pop(L, GMPRT_LUA_IO_SLOTS);
    status = gmprt_io_continue(io, gmprt_wait_end(io->g));
  }
  return status;
}

static int push_piece(lua_State *L) {
  const gmprt_piece *piece = lua_touserdata(L, 1);
  lua_pushlstring(L, piece->bytes, piece->size);
  return 1;
}

/* The call is made on the main thread, as a host's callback would be. On `L` it would leave every
 * idle connection with one more frame, and often a stack of twice the size. */
gmprt_status gmprt_lua_io_push(lua_State *L, gmprt_lua_heap *heap, const char *bytes, size_t size) {
  gmprt_piece piece = {bytes, size};
  lua_State *thread = lua_gethookmask(heap->L) ? L : heap->L; /* Its hook is not ours to run. */
  if (!lua_checkstack(thread, 2))
    return GMPRT_NOMEM;
  lua_pushcfunction(thread, push_piece);
  lua_pushlightuserdata(thread, &piece);
  int result = lua_pcall(thread, 1, 1, 0);
  lua_xmove(thread, L, 1);
  if (result == LUA_OK)
    return GMPRT_OK;
  return result == LUA_ERRMEM ? GMPRT_NOMEM : GMPRT_INTERRUPTED;
}

int gmprt_lua_io_fail(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                      const char *subject) {
  if (status == GMPRT_CANCELED || status == GMPRT_NOMEM || status == GMPRT_CANNOT_BLOCK ||
      status == GMPRT_INTERRUPTED || status == GMPRT_FORKED)
    return gmprt_lua_raise(L, heap, status);
  luaL_pushfail(L);
  if (subject && status != GMPRT_TIMEOUT && status != GMPRT_CLOSED)
    lua_pushfstring(L, "%s: %s", subject, gmprt_strerror(status));
  else
    lua_pushstring(L, gmprt_strerror(status));
  if (!gmprt_errno(status))
    return 2;
  lua_pushinteger(L, gmprt_errno(status));
  return 3;
}

int gmprt_lua_io_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  lua_pushboolean(L, true);
  return 1;
}

void gmprt_lua_release_at(lua_State *L, int index) {
  gmprt_lua_handle *handle = lua_touserdata(L, index);
  if (handle->object)
    gmprt_release(handle->object);
  gmprt_lua_handle_set(handle, NULL);
}

static const luaL_Reg no_methods[] = {{NULL, NULL}};
const gmprt_lua_class gmprt_lua_blocking_call_class = {
    .name = "gmp.blocking_call", .methods = no_methods, .stays = true};

int gmprt_lua_blocking_call_await(lua_State *L, gmprt_lua_heap *heap, int index,
                                  gmprt_time deadline, gmprt_lua_then then) {
  gmprt_g *g = gmprt_lua_blocker(L, heap);
  return gmprt_lua_await(
      L, heap, gmprt_blocking_call_wait_begin(g, gmprt_lua_object_at(L, index), deadline), then);
}

gmprt_status gmprt_lua_blocking_call_result(lua_State *L, int index, gmprt_status waited) {
  gmprt_status status = gmprt_blocking_call_result(gmprt_lua_object_at(L, index), waited);
  if (status != GMPRT_OK)
    gmprt_lua_release_at(L, index);
  return status;
}
