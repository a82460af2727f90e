/* library.c: the globals of a sandbox, and the gmp objects that may enter one.
 *
 * Both are lists of what is allowed, so whatever Lua or gmp gains later stays out. The state never
 * opens `io`, `os`, `package` or `debug`, nor any of gmp's modules.
 *
 * A wrapper has the anchor as its first upvalue, and the function that it wraps as its last. It
 * calls that in its own frame, so errors name the same function and line.
 */
#include <lualib.h>

#include "chan/bindings.h"
#include "sandbox/sandbox.h"

enum { WRAPPED = 2, WRAPPED_SELECT = 4 }; /* Upvalues. */

static gmprt_lua_sandbox *sandbox_of(lua_State *L) {
  return gmprt_lua_sandbox_of(gmprt_lua_upheap(L));
}

static int call_upvalue(lua_State *L, int number) {
  return lua_tocfunction(L, lua_upvalueindex(number))(L);
}

/* Replaces the function on top of the stack with a wrapper of it. */
static void wrap(lua_State *L, lua_CFunction wrapper) {
  gmprt_lua_push_anchor(L);
  lua_insert(L, -2);
  lua_pushcclosure(L, wrapper, WRAPPED);
}

/* Wraps those of the functions that the table on top of the stack has. */
static void wrap_fields(lua_State *L, const luaL_Reg *wrappers) {
  for (; wrappers->name; wrappers++) {
    if (lua_getfield(L, -1, wrappers->name) != LUA_TNIL)
      wrap(L, wrappers->func);
    lua_setfield(L, -2, wrappers->name);
  }
}

/* Functions that catch errors. None may hide a lack of memory. */

/* Passes on `count` results, which are a false value and an error if something has failed. */
static int pass_results(lua_State *L, int count) {
  if (count == 2 && !lua_toboolean(L, -2))
    gmprt_lua_sandbox_note_error(L, sandbox_of(L));
  return count;
}

static int catching(lua_State *L) { return pass_results(L, call_upvalue(L, WRAPPED)); }

static int pcall_returned(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  if (gmprt_likely(status == LUA_OK || status == LUA_YIELD))
    return lua_gettop(L);
  lua_pushboolean(L, false);
  lua_replace(L, 1);
  return pass_results(L, 2);
}

static int pcall(lua_State *L) {
  luaL_checkany(L, 1);
  lua_pushboolean(L, true);
  lua_insert(L, 1);
  return pcall_returned(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, 0, pcall_returned), 0);
}

static int xpcall_returned(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return pass_results(L, lua_gettop(L));
}

/* Lua's own gets a frame, as that is how vm/ finds a message handler portably. */
static int xpcall(lua_State *L) {
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(WRAPPED));
  lua_insert(L, 1);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, xpcall_returned);
  return xpcall_returned(L, LUA_OK, 0);
}

/* Lua does not verify bytecode. */
static int load_text(lua_State *L) {
  enum { MODE = 3 };
  bool allows_text = strchr(luaL_optstring(L, MODE, "t"), 't') != NULL;
  luaL_checkany(L, 1);
  lua_settop(L, lua_gettop(L) > MODE ? lua_gettop(L) : MODE);
  lua_pushstring(L, allows_text ? "t" : "");
  lua_replace(L, MODE);
  return catching(L);
}

/* The rest of the base library */

static int collect_garbage(lua_State *L) {
  static const char *const allowed[] = {"collect", "step", "count", "isrunning", NULL};
  luaL_checkoption(L, 1, "collect", allowed);
  int count = call_upvalue(L, WRAPPED);
  gmprt_lua_sandbox_finalize(L, sandbox_of(L));
  return count;
}

/* A `__gc` in the metatable of gmp's userdata would be a real one. */
static int get_metatable(lua_State *L) {
  if (lua_type(L, 1) != LUA_TUSERDATA)
    return call_upvalue(L, WRAPPED);
  if (luaL_getmetafield(L, 1, "__name") == LUA_TNIL)
    lua_pushboolean(L, false);
  return 1;
}

/* Coroutines */

/* Before 5.4.6, Lua does not count the C calls of closes that nest. A coroutine that a halt has
 * killed still has that halt's error, which must not cause another. */
static int close_coroutine(lua_State *L) {
  enum { DEEPEST = 256 << 10 };
  const gmprt_stack *stack = gmprt_lua_upheap(L)->base.stack;
  if (stack->room - (const char *)__builtin_frame_address(0) > DEEPEST)
    return luaL_error(L, "C stack overflow");
  if (!lua_isthread(L, 1) || lua_status(lua_tothread(L, 1)) != LUA_ERRMEM)
    return catching(L);
  call_upvalue(L, WRAPPED);
  lua_pushboolean(L, false);
  lua_pushliteral(L, "the sandbox was halted");
  return 2;
}

static int body_returned(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) : lua_error(L);
}

static int call_body(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  return body_returned(L, lua_pcallk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, 0, body_returned), 0);
}

/* A coroutine that dies in a hook is left with hooks off, and its <close> handlers have yet to run.
 * Portably, only a protected call inside it can turn them on again. */
static int make_coroutine(lua_State *L) {
  if (!GMPRT_VM_DIRECT && lua_isfunction(L, 1)) {
    lua_settop(L, 1);
    lua_pushcclosure(L, call_body, 1);
  }
  return call_upvalue(L, WRAPPED);
}

/* Channels */

/* Other heaps do not count a channel or its first buffers, which can be many times the size of its
 * handle. */
static int make_prepaid(lua_State *L) {
  enum { LARGEST_FREE_BUFFER = GMPRT_LEAST_CHARGE / 2 };
  call_upvalue(L, WRAPPED);
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, -1);
  gmprt_chan *ch = (gmprt_chan *)handle->object;
  size_t buffer = 2 * ch->capacity * sizeof *ch->buffer;
  size_t size = sizeof *ch + (buffer < LARGEST_FREE_BUFFER ? buffer : LARGEST_FREE_BUFFER);
  gmprt_lua_charge(L, handle->heap, handle->heap->account, size);
  ch->account = ch->account ? ch->account : gmprt_account_retain(handle->heap->account);
  ch->prepaid = (uint16_t)size;
  return 1;
}

/* A goroutine that serves a busy channel may never have to wait, which would renew its budget. */
static void note_received(lua_State *L, int channel) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, channel);
  if (handle && handle->object->shared)
    gmprt_lua_sandbox_renew_budget(gmprt_lua_sandbox_of(handle->heap));
}

static int receive(lua_State *L) {
  int count = call_upvalue(L, WRAPPED);
  if (count == 1)
    note_received(L, 1);
  return count;
}

static int iterate(lua_State *L) {
  int count = call_upvalue(L, WRAPPED);
  lua_pushvalue(L, -count);
  wrap(L, receive);
  lua_replace(L, -count - 1);
  return count;
}

static int select_case(lua_State *L) {
  int count = call_upvalue(L, WRAPPED_SELECT);
  if (count == 2 && lua_checkstack(L, 1)) {
    lua_rawgeti(L, 1, lua_tointeger(L, -2));
    note_received(L, lua_gettop(L));
    lua_pop(L, 1);
  }
  return count;
}

/* It shares its frame with gmp.select, and so has that one's upvalues too. */
static void push_select(lua_State *L, int anchor) {
  gmprt_lua_push_select(L, anchor);
  int original = lua_gettop(L), count = 0;
  while (lua_getupvalue(L, original, count + 1))
    count++;
  gmprt_assert(count + 1 == WRAPPED_SELECT);
  lua_rotate(L, original, -1);
  lua_pushcclosure(L, select_case, WRAPPED_SELECT);
}

void gmprt_lua_sandbox_admit(lua_State *L, const gmprt_lua_class *class) {
  static const char *const allowed[] = {"gmp.chan",         "gmp.timer",  "gmp.ticker",
                                        "gmp.subscription", "gmp.frozen", "gmp.buffer",
                                        "gmp.view",         "gmp.atomic", NULL};
  static const luaL_Reg wrappers[] = {{"recv", receive}, {"iter", iterate}, {NULL, NULL}};
  lua_pushstring(L, class->name);
  if (!gmprt_lua_is_among(L, -1, allowed))
    luaL_error(L, "a sandbox cannot receive a %s", class->name);
  lua_pop(L, 1);
  if (gmprt_lua_is_chan_class(class))
    wrap_fields(L, wrappers);
}

/* Opening */

static void open_base(lua_State *L) {
  static const char *const allowed[] = {
      "_G",     "_VERSION", "assert", "collectgarbage", "error",    "getmetatable", "ipairs",
      "load",   "next",     "pairs",  "rawequal",       "rawget",   "rawlen",       "rawset",
      "select", "tonumber", "type",   "xpcall",         "tostring", "pcall",        NULL};
  static const luaL_Reg wrappers[] = {{"collectgarbage", collect_garbage},
                                      {"getmetatable", get_metatable},
                                      {"load", load_text},
                                      {"pcall", pcall},
                                      {"xpcall", xpcall},
                                      {NULL, NULL}};
  luaL_requiref(L, LUA_GNAME, luaopen_base, false);
  for (lua_pushnil(L); lua_next(L, -2);) {
    lua_pop(L, 1);
    if (!gmprt_lua_is_among(L, -1, allowed)) {
      lua_pushvalue(L, -1);
      lua_pushnil(L);
      lua_rawset(L, -4);
    }
  }
  wrap_fields(L, wrappers);
  gmprt_lua_sandbox_push_setmetatable(L);
  lua_setfield(L, -2, "setmetatable");
}

static void open_coroutine(lua_State *L, int anchor) {
  static const luaL_Reg wrappers[] = {{"create", make_coroutine},
                                      {"wrap", make_coroutine},
                                      {"resume", catching},
                                      {"close", close_coroutine},
                                      {NULL, NULL}};
  luaL_requiref(L, LUA_COLIBNAME, luaopen_coroutine, true);
  lua_pushvalue(L, anchor);
  luaL_setfuncs(L, gmprt_lua_coroutine_functions, 1);
  wrap_fields(L, wrappers);
}

static int open_gmp(lua_State *L) {
  static const luaL_Reg functions[] = {{"go", gmprt_lua_sandbox_go},
                                       {"yield", gmprt_lua_yield},
                                       {"defer", gmprt_lua_defer},
                                       {"chan", gmprt_lua_chan},
                                       {"now", gmprt_lua_now},
                                       {"sleep", gmprt_lua_sleep},
                                       {"sleep_until", gmprt_lua_sleep_until},
                                       {"after", gmprt_lua_after},
                                       {"ticker", gmprt_lua_ticker},
                                       {"timeout", gmprt_lua_timeout},
                                       {"shield", gmprt_lua_shield},
                                       {"canceled", gmprt_lua_canceled},
                                       {NULL, NULL}};
  static const luaL_Reg wrappers[] = {
      {"chan", make_prepaid}, {"after", make_prepaid}, {"ticker", make_prepaid}, {NULL, NULL}};
  gmprt_lua_push_anchor(L);
  int anchor = lua_gettop(L);
  lua_createtable(L, 0, sizeof functions / sizeof *functions);
  lua_pushvalue(L, anchor);
  luaL_setfuncs(L, functions, 1);
  wrap_fields(L, wrappers);
  push_select(L, anchor);
  lua_setfield(L, -2, "select");
  luaL_requiref(L, "gmp.real", gmprt_lua_open_real, false);
  wrap_fields(L, wrappers);
  lua_setfield(L, -2, "real");
  return 1;
}

/* gmp sets this metatable again and again, so a `__gc` in it would be a real one too. */
static void protect_canceled(lua_State *L) {
  gmprt_lua_push_canceled_object(L);
  lua_getmetatable(L, -1);
  gmprt_lua_set_string(L, "__metatable", "canceled");
}

void gmprt_lua_sandbox_open_library(lua_State *L, const uint64_t seed[2]) {
  int top = lua_gettop(L), anchor = top + 1;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  gmprt_lua_push_anchor(L);
  open_base(L);
  open_coroutine(L, anchor);
  luaL_requiref(L, LUA_TABLIBNAME, luaopen_table, true);
  luaL_requiref(L, LUA_UTF8LIBNAME, luaopen_utf8, true);
  luaL_requiref(L, LUA_STRLIBNAME, luaopen_string, true);
  lua_pushnil(L);
  lua_setfield(L, -2, "dump");
  luaL_requiref(L, LUA_MATHLIBNAME, luaopen_math, true);
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, (lua_Integer)seed[0]);
  lua_pushinteger(L, (lua_Integer)seed[1]);
  lua_call(L, 2, 0);
  luaL_requiref(L, "gmp", open_gmp, true);
  luaL_requiref(L, "gmp.duration", gmprt_lua_sandbox_open_durations, false);
  protect_canceled(L);
  lua_settop(L, top);
}
