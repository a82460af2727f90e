/* once.c: gmp.once, a mutex that guards the results of one call.
 *
 * Invariants:
 *   - The mutex is held while the function runs, and released however it ends.
 *   - A call that returned or raised counts, and the handle keeps its outcome. One that was
 *     canceled or left by gmp.exit did not happen, and the next caller runs its own function.
 */
#include "sync/bindings.h"

enum { NOT_DONE = -1 }; /* The `slot_count` of a handle that has no outcome yet. */
enum { ONCE = 1, ATTEMPT, FUNCTION };

/* A to-be-closed value that ends the attempt, even if its coroutine is closed part-way. */
#define ATTEMPT_METATABLE "gmp.once.attempt"

static const gmprt_lua_class once_class;

static bool is_done(lua_State *L) {
  return ((gmprt_lua_handle *)lua_touserdata(L, ONCE))->slot_count != NOT_DONE;
}

static void unlock(lua_State *L) {
  const gmprt_lua_handle *handle = lua_touserdata(L, ONCE);
  if (handle->class)
    gmprt_rwsem_release(&handle->heap->base, (gmprt_rwsem *)handle->object, GMPRT_ANYBODY);
}

static int end_attempt(lua_State *L) {
  luaL_checkudata(L, 1, ATTEMPT_METATABLE);
  lua_settop(L, 2);
  lua_getiuservalue(L, 1, 1);
  lua_replace(L, ONCE);
  unlock(L); /* First, as recording may raise. Nobody runs in between. */
  if (lua_isnil(L, 2) || gmprt_lua_is_canceled(L, 2) || gmprt_lua_is_exit(L, 2))
    return 0;
  lua_pushnil(L);
  lua_insert(L, 2);
  gmprt_lua_keep_values(L, ONCE, 2);
  return 0;
}

static int returned(lua_State *L, int status, lua_KContext context) {
  (void)status, (void)context;
  gmprt_lua_keep_values(L, ONCE, lua_gettop(L) - ATTEMPT);
  return gmprt_lua_push_kept_values(L, ONCE);
}

static int locked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_OK)
    return gmprt_lua_raise(L, heap, status);
  if (is_done(L)) {
    unlock(L);
    return gmprt_lua_push_kept_values(L, ONCE);
  }
  lua_toclose(L, ATTEMPT);
  lua_callk(L, lua_gettop(L) - FUNCTION, LUA_MULTRET, 0, returned);
  return returned(L, LUA_OK, 0);
}

static void push_attempt(lua_State *L) {
  lua_newuserdatauv(L, 0, 1);
  lua_pushvalue(L, ONCE);
  lua_setiuservalue(L, -2, 1);
  luaL_newmetatable(L, ATTEMPT_METATABLE);
  lua_pushcfunction(L, end_attempt);
  lua_setfield(L, -2, "__close");
  lua_setmetatable(L, -2);
}

static int once_call(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, ONCE, &once_class);
  gmprt_lua_check_callable(L, 2);
  if (is_done(L))
    return gmprt_lua_push_kept_values(L, ONCE);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  push_attempt(L);
  lua_insert(L, ATTEMPT);
  gmprt_rwsem *mutex = (gmprt_rwsem *)handle->object;
  gmprt_status begun = gmprt_rwsem_acquire_begin(g, mutex, GMPRT_ANYBODY, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, locked);
}

static const luaL_Reg methods[] = {{"call", once_call}, {NULL, NULL}};
static const gmprt_lua_class once_class = {.name = "gmp.once", .methods = methods, .stays = true};

int gmprt_lua_once(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &once_class);
  handle->slot_count = NOT_DONE;
  return gmprt_lua_handle_fill(L, handle, gmprt_mutex_new_local(heap->base.rt));
}
