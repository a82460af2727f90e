/* binder.c: calls Lua as a C++ binding layer such as sol2 does, keeping only an error's text. It
 * also has the waits that such a layer uses, which return a status. */
#include "gmprt_lua.h"

static int add_traceback(lua_State *L) {
  bool is_text = lua_type(L, 1) == LUA_TSTRING;
  luaL_traceback(L, L, is_text ? lua_tostring(L, 1) : "An unknown error", 1);
  return 1;
}

/* Calls the function at 1 on `thread`, and raises its error again as a string with a prefix. */
static int call_on(lua_State *L, lua_State *thread, lua_CFunction handler) {
  luaL_checkstack(thread, 2, NULL);
  int top = lua_gettop(thread);
  if (handler)
    lua_pushcfunction(thread, handler);
  lua_pushvalue(L, 1);
  lua_xmove(L, thread, 1);
  if (lua_pcall(thread, 0, 0, handler ? top + 1 : 0) == LUA_OK) {
    lua_settop(thread, top);
    return 0;
  }
  char text[2048];
  const char *error = lua_tostring(thread, -1);
  (void)snprintf(text, sizeof text, "%s", error ? error : "");
  lua_settop(thread, top);
  return luaL_error(L, "binder: runtime error: %s", text);
}

static int call(lua_State *L) { return call_on(L, L, NULL); }
static int call_with_traceback(lua_State *L) { return call_on(L, L, add_traceback); }
static int call_on_new_thread(lua_State *L) { return call_on(L, lua_newthread(L), add_traceback); }

static int call_on_main_thread(lua_State *L) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  return call_on(L, lua_tothread(L, -1), add_traceback);
}

/* Gives Lua the status as text, and then whatever the call has pushed. */
static int report(lua_State *L, gmprt_status status, int results) {
  results = gmprt_lua_must_raise(status) ? 1 : results;
  lua_pushstring(L, gmprt_strerror(status));
  lua_insert(L, -results - 1);
  return results + 1;
}

/* ticket(timeout[, answer]): an answer that is a string fails the ticket. */
static int ticket(lua_State *L) {
  gmprt_time timeout = gmprt_lua_check_duration(L, 1);
  lua_settop(L, 2);
  gmprt_lua_ticket *made;
  gmprt_status status = gmprt_lua_try_new_ticket(L, &made);
  if (status != GMPRT_OK)
    return report(L, status, 0);
  bool is_unanswered = lua_isnil(L, 2);
  if (lua_type(L, 2) == LUA_TSTRING)
    gmprt_lua_fail(made, lua_tostring(L, 2));
  else if (!is_unanswered)
    gmprt_lua_complete(made, gmprt_integer(lua_tointeger(L, 2)));
  int results;
  status = gmprt_lua_try_wait_ticket(L, -1, timeout, &results);
  if (is_unanswered && gmprt_lua_complete(made, gmprt_integer(0)))
    return luaL_error(L, "a ticket took its answer after the wait had ended");
  return report(L, status, results);
}

static void negate(void *data) { *(lua_Integer *)data = -*(lua_Integer *)data; }

static int push_unless_zero(lua_State *L, void *data) {
  if (*(lua_Integer *)data == 0)
    return luaL_error(L, "zero");
  lua_pushinteger(L, *(lua_Integer *)data);
  return 1;
}

/* job(n) */
static int job(lua_State *L) {
  static const gmprt_lua_job_type type = {sizeof(lua_Integer), negate, push_unless_zero};
  void *data;
  int results = 0;
  gmprt_status status = gmprt_lua_try_new_job(L, &type, &data);
  if (status == GMPRT_OK) {
    *(lua_Integer *)data = lua_tointeger(L, 1);
    status = gmprt_lua_try_run_job(L, -1, GMPRT_NEVER, &results);
  }
  return report(L, status, results);
}

typedef struct reception {
  gmprt_chan *chan;
  gmprt_value value;
} reception;

static gmprt_status receive(void *argument) {
  reception *self = argument;
  return gmprt_chan_recv(self->chan, &self->value, GMPRT_NEVER);
}

/* recv(ch) */
static int recv(lua_State *L) {
  reception self = {gmprt_lua_check_chan(L, 1, NULL)};
  gmprt_status status = gmprt_lua_try_block(L, receive, &self);
  if (status == GMPRT_OK)
    status = gmprt_lua_try_push_value(L, self.value);
  return report(L, status, status == GMPRT_OK);
}

/* readable(fd, timeout) */
static int readable(lua_State *L) {
  int fd = (int)luaL_checkinteger(L, 1);
  return report(L, gmprt_lua_try_wait_fd(L, fd, false, gmprt_lua_check_duration(L, 2)), 0);
}

static void add_up(void *sum, size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++)
    __atomic_fetch_add((lua_Integer *)sum, (lua_Integer)i, __ATOMIC_RELAXED);
}

/* sum_below(n), in parallel. */
static int sum_below(lua_State *L) {
  lua_Integer sum = 0;
  gmprt_parallel_for(gmprt_lua_runtime(L), (size_t)luaL_checkinteger(L, 1), 0, add_up, &sum);
  lua_pushinteger(L, sum);
  return 1;
}

int luaopen_binder(lua_State *L) {
  static const luaL_Reg functions[] = {{"call", call},
                                       {"call_with_traceback", call_with_traceback},
                                       {"call_on_new_thread", call_on_new_thread},
                                       {"call_on_main_thread", call_on_main_thread},
                                       {"ticket", ticket},
                                       {"job", job},
                                       {"recv", recv},
                                       {"readable", readable},
                                       {"sum_below", sum_below},
                                       {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newlib(L, functions);
  return 1;
}
