/* arguments.c: checks of subjects and options.
 *
 * Invariant: a subject that passes holds no space or control character, so it cannot add to the
 * protocol line that carries it. The library does not check that.
 */
#include "client.h"

enum { MAX_SUBJECT = 1024, MOST_BYTES = 1 << 30 };

static const char *find_flaw(const char *subject, size_t size, bool allows_wildcards) {
  if (size == 0 || size > MAX_SUBJECT)
    return "must have 1 to 1024 bytes";
  for (size_t at = 0, start = 0; at <= size; at++) {
    if (at < size && subject[at] != '.') {
      if ((unsigned char)subject[at] <= ' ' || subject[at] == 0x7F)
        return "may not contain spaces or control characters";
      continue;
    }
    if (at == start)
      return "may not begin or end with a dot, or have two together";
    if (at == start + 1 && (subject[start] == '*' || subject[start] == '>') && !allows_wildcards)
      return "may have wildcards only in subscribe";
    if (at == start + 1 && subject[start] == '>' && at < size)
      return "may have '>' only at its end";
    start = at + 1;
  }
  return NULL;
}

const char *gmprt_nats_check_subject(lua_State *L, int index, bool allows_wildcards, size_t *size) {
  const char *subject = luaL_checklstring(L, index, size);
  const char *flaw = find_flaw(subject, *size, allows_wildcards);
  if (flaw)
    luaL_argerror(L, index, lua_pushfstring(L, "a subject or name %s", flaw));
  return subject;
}

/* Leaves the option on the stack if it is there. */
static bool push_option(lua_State *L, int argument, const char *name) {
  if (!lua_istable(L, argument))
    return false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_getfield(L, argument, name) != LUA_TNIL)
    return true;
  lua_pop(L, 1);
  return false;
}

static void insist(lua_State *L, bool holds, int argument, const char *name, const char *wanted) {
  if (!holds)
    luaL_argerror(L, argument, lua_pushfstring(L, "option '%s' must be %s", name, wanted));
}

/* The string stays on the stack. */
const char *gmprt_nats_string_option(lua_State *L, int argument, const char *name) {
  if (!push_option(L, argument, name))
    return NULL;
  insist(L, lua_type(L, -1) == LUA_TSTRING, argument, name, "a string");
  const char *text = lua_tostring(L, -1);
  insist(L, strlen(text) == lua_rawlen(L, -1), argument, name, "free of zero bytes");
  return text;
}

gmprt_time gmprt_nats_time_option(lua_State *L, int argument, const char *name,
                                  gmprt_time fallback) {
  if (!push_option(L, argument, name))
    return fallback;
  gmprt_time duration = gmprt_lua_option_duration(L, -1, argument, name);
  insist(L, duration > 0, argument, name, "above 0");
  lua_pop(L, 1);
  return duration;
}

gmprt_nats_format gmprt_nats_format_options(lua_State *L, int argument, gmprt_nats_format format) {
  if (push_option(L, argument, "raw")) {
    insist(L, lua_isboolean(L, -1), argument, "raw", "true or false");
    format.is_raw = lua_toboolean(L, -1);
    lua_pop(L, 1);
  }
  format.max_size = (size_t)gmprt_lua_option_count(L, argument, "max_size", MOST_BYTES,
                                                   (lua_Integer)format.max_size);
  return format;
}
