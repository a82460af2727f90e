/* resources.c: the way into gmp.resources, which is in Lua, and the little that it needs from C. */
#include "task/tasks.h"

/* A handle with no object. Its state is a table in its user value, and its methods are in Lua. */
static const gmprt_lua_class resources_class = {
    .name = "gmp.resources", .stays = true, .is_mutable = true};

/* Checks the options, and calls the module with (open, close, size). */
int gmprt_lua_resources(lua_State *L) {
  enum { OPTIONS = 1, DEFAULT_SIZE = 10, MOST = 1 << 30 };
  enum { STATE = 1, METHODS }; /* What the module returns. */
  static const char *const names[] = {"open", "close", "size", NULL};
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  luaL_argexpected(L, gmprt_lua_check_options(L, OPTIONS, names), OPTIONS, "table");
  lua_settop(L, OPTIONS);
  luaL_argcheck(L, gmprt_lua_push_option_function(L, OPTIONS, "open"), OPTIONS,
                "option 'open' must be a function");
  gmprt_lua_push_option_function(L, OPTIONS, "close");
  lua_pushinteger(L, gmprt_lua_option_count(L, OPTIONS, "size", MOST, DEFAULT_SIZE));
  gmprt_lua_require(L, "gmp.resources");
  lua_replace(L, OPTIONS);
  lua_call(L, 3, 2);
  gmprt_lua_handle_new(L, heap, &resources_class);
  lua_pushvalue(L, STATE);
  lua_setiuservalue(L, -2, GMPRT_LUA_HANDLE_EXTRA);
  lua_getmetatable(L, -1);
  lua_pushvalue(L, METHODS);
  lua_setfield(L, -2, "__index");
  lua_getfield(L, METHODS, "close");
  lua_setfield(L, -2, "__close");
  lua_pop(L, 1);
  return 1;
}

/* The state of a gmp.resources, or nothing for any other value. */
static int state_of(lua_State *L) {
  if (!gmprt_lua_handle_is(gmprt_lua_handle_test(L, 1), &resources_class))
    return 0;
  lua_getiuservalue(L, 1, GMPRT_LUA_HANDLE_EXTRA);
  return 1;
}

/* Whether the next blocking call would raise the cancellation error. */
static int is_canceled(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_pushboolean(L, gmprt_is_canceled(heap->base.rt, heap->base.current));
  return 1;
}

enum { HANDLER = 1 };

static int called(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  bool succeeded = status == LUA_OK || status == LUA_YIELD;
  return succeeded ? lua_gettop(L) - HANDLER : gmprt_lua_rethrow(L, HANDLER);
}

/* call_in_scope(fn, ...). An error closes the variables of `fn` at once, even in a coroutine that
 * nobody closes, and keeps its traceback. */
static int call_in_scope(lua_State *L) {
  gmprt_lua_check_callable(L, 1);
  gmprt_lua_push_scope_handler(L);
  lua_insert(L, HANDLER);
  return gmprt_lua_call_in_scope(L, gmprt_lua_heap_of(L), HANDLER, called);
}

int gmprt_lua_open_resources_native(lua_State *L) {
  static const luaL_Reg functions[] = {{"call_in_scope", call_in_scope},
                                       {"is_canceled", is_canceled},
                                       {"state_of", state_of},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
