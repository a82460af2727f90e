/* context_text.c: a goroutine's context as a dump shows it: `request = 42, user = "ann"`.
 *
 * Invariant: as for the rest of a record, this allocates nothing and runs no Lua code.
 */
#include "inspect/inspector.h"

enum { MOST_ENTRIES = 8, LONGEST_STRING = 48 };

static void add_string(gmprt_text *text, lua_State *L, int index) {
  size_t length;
  const char *bytes = lua_tolstring(L, index, &length);
  gmprt_text_escape(text, bytes, length < LONGEST_STRING ? length : LONGEST_STRING, GMPRT_AS_LINE);
  gmprt_text_add(text, length > LONGEST_STRING ? "..." : "");
}

/* For the value on top of the stack. */
static void add_value(gmprt_text *text, lua_State *L) {
  char number[64];
  if (lua_type(L, -1) == LUA_TSTRING) {
    gmprt_text_add(text, "\"");
    add_string(text, L, -1);
    gmprt_text_add(text, "\"");
  } else if (lua_isinteger(L, -1)) {
    (void)snprintf(number, sizeof number, LUA_INTEGER_FMT, lua_tointeger(L, -1));
    gmprt_text_add(text, number);
  } else if (lua_type(L, -1) == LUA_TNUMBER) {
    (void)snprintf(number, sizeof number, LUA_NUMBER_FMT, lua_tonumber(L, -1));
    gmprt_text_add(text, number);
  } else if (lua_isboolean(L, -1)) {
    gmprt_text_add(text, lua_toboolean(L, -1) ? "true" : "false");
  } else {
    gmprt_text_add(text, luaL_typename(L, -1));
  }
}

/* Returns the key after `previous`, or with NULL the first, and puts it in the slot above `values`.
 * Lua's own order differs from run to run. */
static const char *find_next_key(lua_State *L, int values, const char *previous) {
  const char *least = NULL;
  for (lua_pushnil(L); lua_next(L, values); lua_pop(L, 1)) {
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : NULL;
    if (key && (!previous || strcmp(key, previous) > 0) && (!least || strcmp(key, least) < 0)) {
      least = key;
      lua_copy(L, -2, values + 1);
    }
  }
  return least;
}

void gmprt_lua_add_context(gmprt_text *text, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (!g->has_context || !gmprt_lua_anchor_thread_is_free(heap))
    return;
  lua_State *L = heap->anchor_thread;
  gmprt_lua_context_push(L, g);
  int values = lua_gettop(L);
  lua_pushnil(L);
  const char *key = NULL;
  for (int i = 0; lua_istable(L, values) && (key = find_next_key(L, values, key)); i++) {
    gmprt_text_add(text, i > 0 ? ", " : "");
    if (i == MOST_ENTRIES) {
      gmprt_text_add(text, "...");
      break;
    }
    add_string(text, L, -1);
    gmprt_text_add(text, " = ");
    lua_rawget(L, values);
    add_value(text, L);
  }
  lua_settop(L, values - 1);
}
