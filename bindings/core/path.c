/* path.c: how a key is written where an error message gives the path to a value. */
#include <ctype.h>

#include "core/core.h"

enum { MAX_KEY_LENGTH = 40 };

static bool is_identifier(const char *text, size_t length) {
  for (size_t i = 0; i < length; i++)
    if (!isalnum((unsigned char)text[i]) && text[i] != '_')
      return false;
  return length > 0 && length <= MAX_KEY_LENGTH && !isdigit((unsigned char)text[0]);
}

const char *gmprt_lua_push_path_key(lua_State *L, int key) {
  if (lua_type(L, key) == LUA_TNUMBER || lua_isboolean(L, key))
    return lua_pushfstring(L, "[%s]", luaL_tolstring(L, key, NULL));
  if (lua_type(L, key) != LUA_TSTRING)
    return lua_pushfstring(L, "[<%s>]", luaL_typename(L, key));
  size_t length;
  const char *text = lua_tolstring(L, key, &length);
  if (is_identifier(text, length))
    return lua_pushfstring(L, ".%s", text);
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  luaL_addstring(&buffer, "[\"");
  for (size_t i = 0; i < length && i < MAX_KEY_LENGTH; i++) {
    unsigned char byte = (unsigned char)text[i];
    if (byte == '"' || byte == '\\')
      luaL_addchar(&buffer, '\\');
    if (iscntrl(byte)) {
      lua_pushfstring(L, "\\%d%d%d", byte / 100, byte / 10 % 10, byte % 10);
      luaL_addvalue(&buffer);
    } else {
      luaL_addchar(&buffer, (char)byte);
    }
  }
  luaL_addstring(&buffer, length > MAX_KEY_LENGTH ? "...\"]" : "\"]");
  luaL_pushresult(&buffer);
  return lua_tostring(L, -1);
}
