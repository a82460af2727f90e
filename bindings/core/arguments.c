/* arguments.c: checks of durations, option tables and functions, worded as Lua's own are. */
#include <math.h>

#include "core/core.h"

/* For a value that is no number. Returns why it is no duration either, or NULL. */
static const char *parse_duration(lua_State *L, int index, lua_Number *seconds) {
  luaL_checkstack(L, LUA_MINSTACK, NULL); /* For the parser, and for Lua to word the error. */
  if (lua_type(L, index) != LUA_TSTRING)
    return lua_pushfstring(L, "duration expected, got %s", luaL_typename(L, index));
  gmprt_lua_require(L, "gmp.duration");
  lua_getfield(L, -1, "parse");
  lua_pushvalue(L, index);
  lua_call(L, 1, 2);
  if (lua_isnil(L, -2))
    return lua_tostring(L, -1);
  *seconds = lua_tonumber(L, -2);
  lua_pop(L, 3);
  return NULL;
}

/* A negative time has passed already, as when it is what remains until a deadline. A fraction of a
 * nanosecond is dropped, unless it is all but whole: rounded up, a sleep of 1/60 would end just
 * after the frame that it was meant for. */
gmprt_time gmprt_lua_nanoseconds(lua_Number seconds) {
  double nanoseconds = seconds > 0 ? seconds * GMPRT_SECOND * (1 + 0x1p-52) + 0.01 : 0;
  return nanoseconds < (double)GMPRT_NEVER ? (gmprt_time)nanoseconds : GMPRT_NEVER;
}

/* For the value at `index`, which is an argument or, if it has a `name`, an option of one. */
static inline gmprt_time to_duration(lua_State *L, int index, int argument, const char *name) {
  const char *why = NULL;
  lua_Number seconds = 0;
  if (gmprt_likely(lua_type(L, index) == LUA_TNUMBER))
    seconds = lua_tonumber(L, index);
  else
    why = parse_duration(L, lua_absindex(L, index), &seconds);
  if (isnan(seconds))
    why = "duration is not a number (NaN)";
  if (why)
    luaL_argerror(L, argument, name ? lua_pushfstring(L, "option '%s': %s", name, why) : why);
  return gmprt_lua_nanoseconds(seconds);
}

gmprt_time gmprt_lua_check_duration(lua_State *L, int index) {
  return to_duration(L, index, index, NULL);
}

gmprt_time gmprt_lua_option_duration(lua_State *L, int index, int argument, const char *name) {
  return to_duration(L, index, argument, name);
}

gmprt_time gmprt_lua_deadline(gmprt_lua_heap *heap, gmprt_time duration) {
  if (duration == 0 || duration == GMPRT_NEVER)
    return duration == 0 ? GMPRT_NOWAIT : GMPRT_NEVER;
  return gmprt_time_add(gmprt_now_for(heap->base.rt, heap->base.current), duration);
}

bool gmprt_lua_option_seed(lua_State *L, int argument, lua_Integer *seed) {
  int is_integer;
  bool is_given = lua_getfield(L, argument, "seed") != LUA_TNIL;
  *seed = lua_tointegerx(L, -1, &is_integer);
  luaL_argcheck(L, is_integer || !is_given, argument, "option 'seed' must be a whole number");
  lua_pop(L, 1);
  return is_given;
}

const char *gmprt_lua_push_unknown_option(lua_State *L, int key, const char *const names[]) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushfstring(L, "unknown option '%s'; expected", luaL_tolstring(L, key, NULL));
  for (size_t i = 0; names[i]; i++) {
    lua_pushfstring(L, "%s '%s'", i == 0 ? "" : names[i + 1] ? "," : " or", names[i]);
    lua_concat(L, 2);
  }
  return lua_tostring(L, -1);
}

bool gmprt_lua_is_among(lua_State *L, int index, const char *const names[]) {
  size_t length = 0;
  const char *key = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &length) : NULL;
  for (size_t i = 0; key && names[i]; i++)
    if (strcmp(key, names[i]) == 0)
      return strlen(key) == length;
  return false;
}

bool gmprt_lua_is_frozen_at(lua_State *L, int index) {
  const gmprt_lua_part *part = gmprt_lua_part_test(L, index);
  const gmprt_lua_handle *handle = part ? part->owner : gmprt_lua_handle_test(L, index);
  return handle && handle->class->is_frozen;
}

bool gmprt_lua_accept_frozen(lua_State *L, int index) {
  if (!gmprt_lua_is_frozen_at(L, index))
    return false;
  index = lua_absindex(L, index);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  gmprt_lua_add_entries(L, index);
  lua_pushvalue(L, index); /* It may inherit fields. */
  gmprt_lua_set_metafield(L, "__index");
  lua_replace(L, index);
  return true;
}

/* Returns why the value is no table of these options, or NULL. */
static const char *options_problem(lua_State *L, int index, const char *const names[]) {
  if (!lua_istable(L, index) && !gmprt_lua_accept_frozen(L, index))
    return lua_pushfstring(L, "table expected, got %s", luaL_typename(L, index));
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1))
    if (!gmprt_lua_is_among(L, -2, names))
      return gmprt_lua_push_unknown_option(L, lua_absindex(L, -2), names);
  return NULL;
}

bool gmprt_lua_check_options(lua_State *L, int index, const char *const names[]) {
  if (lua_isnoneornil(L, index))
    return false;
  gmprt_lua_accept_frozen(L, index);
  luaL_checktype(L, index, LUA_TTABLE);
  const char *problem = options_problem(L, index, names);
  luaL_argcheck(L, !problem, index, problem);
  return true;
}

/* The same for gmp's own scripts: takes the options and their names, and returns the problem. */
static int find_problem(lua_State *L) {
  enum { MOST_NAMES = 32 };
  const char *names[MOST_NAMES + 1] = {0};
  for (int i = 2; i <= lua_gettop(L) && i - 2 < MOST_NAMES; i++)
    names[i - 2] = luaL_checkstring(L, i);
  return !lua_isnoneornil(L, 1) && options_problem(L, 1, names);
}

int gmprt_lua_open_options(lua_State *L) {
  lua_pushcfunction(L, find_problem);
  return 1;
}

void gmprt_lua_check_callable(lua_State *L, int index) {
  if (gmprt_likely(gmprt_vm_type(L, index) == LUA_TFUNCTION))
    return;
  if (luaL_getmetafield(L, index, "__call") == LUA_TNIL)
    luaL_typeerror(L, index, "function");
  lua_pop(L, 1);
}

bool gmprt_lua_push_option_function(lua_State *L, int argument, const char *name) {
  int type = lua_getfield(L, argument, name);
  if (type == LUA_TNIL || type == LUA_TFUNCTION)
    return type != LUA_TNIL;
  if (luaL_getmetafield(L, -1, "__call") == LUA_TNIL)
    luaL_argerror(L, argument, lua_pushfstring(L, "option '%s' must be a function", name));
  lua_pop(L, 1);
  return true;
}

lua_Integer gmprt_lua_option_count(lua_State *L, int argument, const char *name, lua_Integer most,
                                   lua_Integer fallback) {
  if (!lua_istable(L, argument))
    return fallback;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_getfield(L, argument, name) == LUA_TNIL) {
    lua_pop(L, 1);
    return fallback;
  }
  lua_Integer count = lua_tonumber(L, -1) == HUGE_VAL ? LUA_MAXINTEGER : lua_tointeger(L, -1);
  if (count < 1)
    luaL_argerror(L, argument,
                  lua_pushfstring(L, "option '%s' must be a positive integer, got %s", name,
                                  luaL_tolstring(L, -1, NULL)));
  if (count > most)
    luaL_argerror(L, argument, lua_pushfstring(L, "option '%s' must be at most %I", name, most));
  lua_pop(L, 1);
  return count;
}
