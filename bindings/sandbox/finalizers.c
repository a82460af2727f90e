/* finalizers.c: `__gc` in a sandbox.
 *
 * Lua calls a finalizer with hooks off, so nothing could stop one that loops. It would also do so
 * inside any allocation, and while the state closes. So Lua never learns that a sandbox's table has
 * one. The table gets a proxy instead, which lives as long as it does. The proxy's finalizer only
 * joins a queue, and a goroutine makes the real calls later, as ordinary ones.
 *
 * Invariant: a table is a key of PROXIES from when it is marked until its finalizer is called.
 */
#include "sandbox/sandbox.h"

enum { PROXIES = 1, PROXY_METATABLE, FIRST, LAST }; /* Elements of the registry's table. */
enum { OWNER = 1, NEXT };                           /* User values of a proxy. */
enum { GC_KEY = 2 };                                /* An upvalue, after the anchor. */

static const char state_key = 0;

/* The queue's ends are `false` while it is empty, so that joining it allocates nothing. */
static int join_queue(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  if (!heap || gmprt_load_relaxed(&heap->hook.halts))
    return 0;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  bool is_empty = lua_rawgeti(L, 2, LAST) != LUA_TUSERDATA;
  lua_pushvalue(L, 1);
  if (is_empty)
    lua_rawseti(L, 2, FIRST);
  else
    lua_setiuservalue(L, -2, NEXT);
  lua_pushvalue(L, 1);
  lua_rawseti(L, 2, LAST);
  gmprt_lua_sandbox_of(heap)->has_finalizers = true;
  return 0;
}

/* Takes the first proxy off the queue, and pushes its table. */
static void leave_queue(lua_State *L, gmprt_lua_sandbox *box) {
  int state = lua_gettop(L) + 1, proxy = state + 1;
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  lua_rawgeti(L, state, FIRST);
  box->has_finalizers = lua_getiuservalue(L, proxy, NEXT) == LUA_TUSERDATA;
  if (!box->has_finalizers) {
    lua_pushboolean(L, false);
    lua_rawseti(L, state, LAST);
    lua_pushboolean(L, false);
  }
  lua_rawseti(L, state, FIRST);
  lua_rawgeti(L, state, PROXIES);
  lua_getiuservalue(L, proxy, OWNER);
  lua_copy(L, -1, state);
  lua_pushnil(L);
  lua_rawset(L, -3);
  lua_settop(L, state);
}

static int call_finalizer(lua_State *L) {
  if (luaL_getmetafield(L, 1, "__gc") != LUA_TNIL) {
    lua_insert(L, 1);
    lua_call(L, 1, 0);
  }
  return 0;
}

/* Returns how many it has called. */
static size_t call_finalizers(lua_State *L, gmprt_lua_sandbox *box) {
  lua_pushcfunction(L, gmprt_lua_sandbox_keep_traceback);
  int handler = lua_gettop(L);
  size_t count = 0;
  for (; box->has_finalizers && !gmprt_lua_sandbox_is_halting(box); count++) {
    lua_pushcfunction(L, call_finalizer);
    leave_queue(L, box);
    if (lua_pcall(L, 1, 0, handler) != LUA_OK)
      gmprt_lua_sandbox_report(L, box);
  }
  lua_pop(L, 1);
  return count;
}

/* Lua 5.5 plans its next cycle after the finalizers, and forgets the steps before that. So once the
 * state has grown by half, this finds, finalizes and frees all such tables. */
static void free_finalized(lua_State *L, gmprt_lua_sandbox *box) {
  int size = gmprt_lua_state_kilobytes(box->heap);
  if (size > box->least_kilobytes + box->least_kilobytes / 2) {
    lua_gc(L, LUA_GCCOLLECT);
    call_finalizers(L, box);
    lua_gc(L, LUA_GCCOLLECT);
    box->least_kilobytes = gmprt_lua_state_kilobytes(box->heap);
  } else if (size < box->least_kilobytes) {
    box->least_kilobytes = size;
  }
}

/* The collector took these tables and proxies for live ones, and so would wait ever longer between
 * cycles. In Lua 5.4, a step of about their size makes up for that. */
void gmprt_lua_sandbox_finalize(lua_State *L, gmprt_lua_sandbox *box) {
  enum { PER_KILOBYTE = 4 };
  if (box->is_finalizing)
    return;
  box->is_finalizing = true;
  size_t count = call_finalizers(L, box);
  if (GMPRT_LUA_55 && count > 0)
    free_finalized(L, box);
  box->is_finalizing = false;
  if (!GMPRT_LUA_55 && count >= PER_KILOBYTE)
    lua_gc(L, LUA_GCSTEP, (int)(count < INT_MAX ? count : INT_MAX) / PER_KILOBYTE);
}

void gmprt_lua_sandbox_drop_finalizers(lua_State *L, gmprt_lua_sandbox *box) {
  for (; box->has_finalizers; lua_pop(L, 1))
    leave_queue(L, box);
}

/* setmetatable. Its arguments are the table and the metatable. */

static void add_proxy(lua_State *L) {
  enum { STATE = 3, TABLE_OF_PROXIES };
  lua_rawgetp(L, LUA_REGISTRYINDEX, &state_key);
  lua_rawgeti(L, STATE, PROXIES);
  lua_pushvalue(L, 1);
  if (lua_rawget(L, TABLE_OF_PROXIES) == LUA_TNIL) {
    lua_newuserdatauv(L, 0, NEXT);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, OWNER);
    lua_pushvalue(L, 1);
    lua_pushvalue(L, -2);
    lua_rawset(L, TABLE_OF_PROXIES);
    lua_rawgeti(L, STATE, PROXY_METATABLE);
    lua_setmetatable(L, -2);
  }
  lua_settop(L, 2);
}

/* Lua looks for `__gc` only as the metatable is set. Nothing here allocates. */
static void set_hiding_finalizer(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(GC_KEY));
  lua_pushvalue(L, -1);
  lua_rawget(L, 2);
  lua_pushvalue(L, lua_upvalueindex(GC_KEY));
  lua_pushnil(L);
  lua_rawset(L, 2);
  lua_pushvalue(L, 2);
  lua_setmetatable(L, 1);
  lua_rawset(L, 2);
}

/* Whoever makes tables with finalizers also calls those that are due, so they cannot pile up. */
static int set_metatable(lua_State *L) {
  int type = lua_type(L, 2);
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_argexpected(L, type == LUA_TNIL || type == LUA_TTABLE, 2, "nil or table");
  if (luaL_getmetafield(L, 1, "__metatable") != LUA_TNIL)
    return luaL_error(L, "cannot change a protected metatable");
  lua_pushvalue(L, lua_upvalueindex(GC_KEY));
  bool has_finalizer = type == LUA_TTABLE && lua_rawget(L, 2) != LUA_TNIL;
  lua_settop(L, 2);
  if (!has_finalizer) {
    lua_setmetatable(L, 1);
    return 1;
  }
  add_proxy(L);
  set_hiding_finalizer(L);
  lua_settop(L, 1);
  gmprt_lua_sandbox_finalize(L, gmprt_lua_sandbox_of(gmprt_lua_upheap(L)));
  return 1;
}

void gmprt_lua_sandbox_push_setmetatable(lua_State *L) {
  lua_createtable(L, LAST, 0);
  lua_newtable(L);
  lua_pushliteral(L, "k");
  gmprt_lua_set_metafield(L, "__mode");
  lua_rawseti(L, -2, PROXIES);
  lua_createtable(L, 0, 1);
  gmprt_lua_push_anchor(L);
  lua_pushcclosure(L, join_queue, 1);
  lua_setfield(L, -2, "__gc");
  lua_rawseti(L, -2, PROXY_METATABLE);
  for (int end = FIRST; end <= LAST; end++) {
    lua_pushboolean(L, false);
    lua_rawseti(L, -2, end);
  }
  lua_rawsetp(L, LUA_REGISTRYINDEX, &state_key);
  gmprt_lua_push_anchor(L);
  lua_pushliteral(L, "__gc");
  lua_pushcclosure(L, set_metatable, GC_KEY);
}
