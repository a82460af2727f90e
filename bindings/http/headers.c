/* headers.c: see headers.h. A value may be a secret, so no message quotes one. */
#include "http/headers.h"

static bool has_capital(const char *name, size_t size) {
  for (size_t i = 0; i < size; i++)
    if (gmprt_http_lower(name[i]) != name[i])
      return true;
  return false;
}

bool gmprt_http_is_replaced(lua_State *L, int index, gmprt_http_capitals *capitals,
                            const char *name, size_t size) {
  if (has_capital(name, size) || (capitals->is_known && !(capitals->sizes >> size % 64 & 1)) ||
      gmprt_http_is(name, size, "set-cookie"))
    return false;
  bool is_replaced = false;
  capitals->is_known = true;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    size_t other_size = 0;
    const char *other = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &other_size) : NULL;
    if (has_capital(other, other_size)) {
      capitals->sizes |= UINT64_C(1) << other_size % 64;
      is_replaced |= gmprt_http_is(other, other_size, name);
    }
  }
  return is_replaced;
}

/* For the value on top of the stack. */
static const char *take_value(lua_State *L, const char *name, gmprt_http_add_header *add,
                              void *context) {
  size_t size;
  const char *value = lua_tolstring(L, -1, &size);
  if (!value)
    return lua_pushfstring(L, "header '%s' must be a string, not a %s", name, luaL_typename(L, -1));
  if (gmprt_http_has_control(value, size))
    return lua_pushfstring(L, "header '%s' contains a line break or another control character",
                           name);
  if (add)
    add(context, name, value);
  return NULL;
}

static const char *take_list(lua_State *L, const char *name, gmprt_http_add_header *add,
                             void *context) {
  for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++, lua_pop(L, 1)) {
    const char *problem = take_value(L, name, add, context);
    if (problem)
      return problem;
  }
  lua_pop(L, 1);
  return NULL;
}

const char *gmprt_http_each_header(lua_State *L, int index, gmprt_http_add_header *add,
                                   void *context) {
  gmprt_http_capitals capitals = {0};
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    size_t size = 0;
    const char *name = lua_type(L, -2) == LUA_TSTRING ? lua_tolstring(L, -2, &size) : NULL;
    if (lua_isinteger(L, -2))
      return lua_pushliteral(L, "headers are not a list: write { [\"Name\"] = value }");
    if (!gmprt_http_is_token(name, size))
      return lua_pushfstring(L, "\"%s\" is not a header's name", luaL_tolstring(L, -2, NULL));
    if (gmprt_http_is_replaced(L, index, &capitals, name, size))
      continue;
    const char *problem =
        lua_istable(L, -1) ? take_list(L, name, add, context) : take_value(L, name, add, context);
    if (problem)
      return problem;
  }
  return NULL;
}

int gmprt_http_headers_problem(lua_State *L) {
  if (!lua_istable(L, 1)) {
    lua_pushliteral(L, "option 'headers' must be a table");
    return 1;
  }
  return gmprt_http_each_header(L, 1, NULL, NULL) != NULL;
}
