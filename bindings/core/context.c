/* context.c: gmp.with and gmp.context: values that a goroutine passes on to those that it starts.
 *
 * A G has no room for another pointer, and most have no context. So a table in the registry maps a
 * goroutine's number to its values, and one bit in the G says whether to look there.
 *
 * Invariant: a table of values never changes once it is made, and scripts see it only through a
 * proxy. So goroutines can share it, and inheriting it copies nothing.
 */
#include "core/core.h"

static const char contexts_key = 0; /* A goroutine's number to its values. */
static const char proxies_key = 0;  /* Values to their proxy; weak. */
static const char empty_key = 0;

void gmprt_lua_context_push(lua_State *L, const gmprt_lua_g *g) {
  if (!g->has_context) {
    lua_pushnil(L);
    return;
  }
  lua_rawgetp(L, LUA_REGISTRYINDEX, &contexts_key);
  lua_rawgeti(L, -1, (lua_Integer)g->id);
  lua_remove(L, -2);
}

void gmprt_lua_context_set(lua_State *L, gmprt_lua_g *g) {
  bool has_context = !lua_isnil(L, -1);
  if (has_context || g->has_context) {
    gmprt_lua_push_table(L, &contexts_key, NULL);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (lua_Integer)g->id);
    g->has_context = has_context;
  }
  lua_pop(L, 1);
}

void gmprt_lua_context_clear(lua_State *L, gmprt_lua_g *g) {
  lua_pushnil(L);
  gmprt_lua_context_set(L, g);
}

/* gmp.with. Its scope keeps these below the function. */

enum { EARLIER = 1, HANDLER };

static int next_entry(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  return lua_next(L, 1) ? 2 : 0;
}

void gmprt_lua_add_entries(lua_State *L, int index) {
  int target = lua_gettop(L), iterator = target + 1;
  bool has_pairs = luaL_getmetafield(L, index, "__pairs") != LUA_TNIL;
  luaL_argexpected(L, has_pairs || lua_istable(L, index), index, "table");
  if (!has_pairs)
    lua_pushcfunction(L, next_entry);
  lua_pushvalue(L, index);
  if (has_pairs)
    lua_call(L, 1, 3);
  for (lua_settop(L, iterator + 2);; lua_rawset(L, target)) {
    for (int i = 0; i < 3; i++)
      lua_pushvalue(L, iterator + i);
    lua_call(L, 2, 2);
    if (lua_isnil(L, -2))
      break;
    lua_copy(L, -2, iterator + 2);
  }
  lua_settop(L, target);
}

/* The goroutine's entry exists, so putting the earlier values back allocates nothing. */
static int leave_with(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  luaL_checkstack(L, 2, "too many results");
  lua_pushvalue(L, EARLIER);
  gmprt_lua_context_set(L, gmprt_lua_current(gmprt_lua_upheap(L)));
  bool succeeded = status == LUA_OK || status == LUA_YIELD;
  return succeeded ? lua_gettop(L) - HANDLER : gmprt_lua_rethrow(L, HANDLER);
}

int gmprt_lua_with(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  luaL_checkany(L, 1);
  gmprt_lua_check_callable(L, 2);
  gmprt_lua_context_push(L, g);
  int earlier = lua_gettop(L), values = earlier + 1;
  lua_newtable(L);
  for (lua_pushnil(L); g->has_context && lua_next(L, earlier); lua_rawset(L, values)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_settop(L, values);
  gmprt_lua_add_entries(L, 1);
  lua_copy(L, earlier, EARLIER);
  gmprt_lua_push_scope_handler(L);
  lua_insert(L, HANDLER);
  gmprt_lua_context_set(L, g);
  lua_pop(L, 1);
  return gmprt_lua_call_in_scope(L, heap, HANDLER, leave_with);
}

/* Proxies. Their metamethods are the module gmp.context, so that a proxy can cross heaps. */

static int proxy_assign(lua_State *L) {
  return luaL_error(L, "a context is read-only; use gmp.with to add to it");
}

static int proxy_next(lua_State *L) {
  lua_settop(L, 2);
  luaL_argexpected(L, luaL_getmetafield(L, 1, "__index") == LUA_TTABLE, 1, "context");
  lua_replace(L, 1);
  return next_entry(L);
}

static int proxy_pairs(lua_State *L) {
  lua_settop(L, 1);
  lua_pushcfunction(L, proxy_next);
  lua_insert(L, 1);
  lua_pushnil(L);
  return 3;
}

int gmprt_lua_open_context(lua_State *L) {
  static const luaL_Reg metamethods[] = {
      {"__newindex", proxy_assign}, {"__pairs", proxy_pairs}, {NULL, NULL}};
  luaL_newlib(L, metamethods);
  return 1;
}

static void push_new_proxy(lua_State *L, int values) {
  gmprt_lua_require(L, "gmp.context");
  lua_pop(L, 1);
  lua_newtable(L);
  lua_createtable(L, 0, 4);
  lua_pushvalue(L, values);
  lua_setfield(L, -2, "__index");
  lua_pushcfunction(L, proxy_assign);
  lua_setfield(L, -2, "__newindex");
  lua_pushcfunction(L, proxy_pairs);
  lua_setfield(L, -2, "__pairs");
  gmprt_lua_set_string(L, "__metatable", "gmp.context");
  lua_setmetatable(L, -2);
}

/* A proxy may be a copy from another heap, so it is known by its metatable's contents. Looking a
 * field up by name could allocate. */
void gmprt_lua_context_unwrap(lua_State *L) {
  enum { FIELD_COUNT = 4 };
  int table = lua_gettop(L), metatable = table + 1, values = table + 2;
  if (!lua_getmetatable(L, table))
    return;
  bool is_proxy = false;
  lua_settop(L, values + 1);
  for (int i = 0; i < FIELD_COUNT && lua_next(L, metatable); i++, lua_pop(L, 1)) {
    is_proxy |= lua_tocfunction(L, -1) == proxy_pairs;
    if (lua_istable(L, -1))
      lua_copy(L, -1, values);
  }
  if (is_proxy && lua_istable(L, values))
    lua_copy(L, values, table);
  lua_settop(L, table);
}

int gmprt_lua_context(lua_State *L) {
  enum { PROXIES = 1, VALUES };
  gmprt_lua_g *g = gmprt_lua_current(gmprt_lua_upheap(L));
  lua_settop(L, 0);
  gmprt_lua_push_table(L, &proxies_key, "k");
  if (g->has_context)
    gmprt_lua_context_push(L, g);
  else
    gmprt_lua_push_table(L, &empty_key, NULL);
  /* Siblings may have the same values. */
  for (lua_pushnil(L); !g->shares_state && lua_next(L, VALUES); lua_pop(L, 1))
    g->shares_state = gmprt_lua_is_mutable(L, -2) || gmprt_lua_is_mutable(L, -1);
  lua_settop(L, VALUES);
  lua_pushvalue(L, VALUES);
  if (lua_rawget(L, PROXIES) != LUA_TNIL)
    return 1;
  push_new_proxy(L, VALUES);
  lua_pushvalue(L, VALUES);
  lua_pushvalue(L, -2);
  lua_rawset(L, PROXIES);
  return 1;
}
