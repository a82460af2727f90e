/* config.c: gmp.config. A call that raises has changed nothing. */
#include "core/core.h"

enum { OPTIONS = 1 };

static const char *const preempt_modes[] = {"safe", "all", NULL};
static const char *const clock_modes[] = {"real", "manual", NULL};

static int bad_option(lua_State *L, const char *name, const char *expected) {
  lua_getfield(L, OPTIONS, name);
  const char *got = luaL_tolstring(L, -1, NULL);
  return luaL_argerror(L, OPTIONS,
                       lua_pushfstring(L, "option '%s' must be %s, got %s", name, expected, got));
}

/* Each of these returns `absent` for an option that is not given. */

static int read_choice(lua_State *L, const char *name, const char *const choices[], int absent) {
  if (lua_getfield(L, OPTIONS, name) == LUA_TNIL)
    return absent;
  if (!gmprt_lua_is_among(L, -1, choices))
    bad_option(L, name, lua_pushfstring(L, "'%s' or '%s'", choices[0], choices[1]));
  return strcmp(lua_tostring(L, -1), choices[0]) != 0;
}

static gmprt_time read_slice(lua_State *L) {
  if (lua_getfield(L, OPTIONS, "slice") == LUA_TNIL)
    return 0;
  gmprt_time slice = gmprt_lua_option_duration(L, -1, OPTIONS, "slice");
  if (slice < GMPRT_MIN_SLICE || slice > GMPRT_MAX_SLICE)
    bad_option(L, "slice", "from 0.1 ms to an hour");
  return slice;
}

/* `false` or 0 takes the limit away. */
size_t gmprt_lua_option_heap_limit(lua_State *L, size_t absent) {
  if (lua_getfield(L, OPTIONS, "heap_limit") != LUA_TNIL &&
      (!lua_toboolean(L, -1) || (lua_isnumber(L, -1) && lua_tonumber(L, -1) == 0)))
    return 0;
  return (size_t)gmprt_lua_option_count(L, OPTIONS, "heap_limit", LUA_MAXINTEGER,
                                        (lua_Integer)absent);
}

/* `false` takes the handler away. This is the last check, and the first change. */
static void set_on_error(lua_State *L, gmprt_lua_heap *heap) {
  int type = lua_getfield(L, OPTIONS, "on_error");
  if (type == LUA_TNIL)
    return;
  luaL_argcheck(L, heap->base.main, OPTIONS, "option 'on_error' can be set only in the main heap");
  bool has_handler = lua_toboolean(L, -1);
  if (has_handler && type != LUA_TFUNCTION && luaL_getmetafield(L, -1, "__call") == LUA_TNIL)
    bad_option(L, "on_error", "a function or false");
  if (has_handler)
    lua_getfield(L, OPTIONS, "on_error");
  else
    lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &gmprt_lua_on_error_key);
  gmprt_store_relaxed(&heap->lua_rt->has_on_error, has_handler);
}

static void apply(lua_State *L, gmprt_lua_heap *heap, gmprt_config *config) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  config->procs = (int)gmprt_lua_option_count(L, OPTIONS, "procs", GMPRT_MAX_PROCS, 0);
  config->max_threads =
      (int)gmprt_lua_option_count(L, OPTIONS, "max_threads", GMPRT_MAX_THREADS, 0);
  config->slice = read_slice(L);
  size_t heap_limit = gmprt_lua_option_heap_limit(L, gmprt_load_relaxed(&lua_rt->heap_limit));
  bool preempt_all =
      read_choice(L, "preempt", preempt_modes, gmprt_load_relaxed(&lua_rt->preempt_all));
  bool was_manual = gmprt_clock_is_manual(lua_rt->rt);
  bool manual = read_choice(L, "clock", clock_modes, was_manual);
  luaL_argcheck(L, manual == was_manual || (heap->base.main && !gmprt_clock_is_testing(lua_rt->rt)),
                OPTIONS, "option 'clock' can be changed only in the main heap, outside gmp.test");
  set_on_error(L, heap);
  if (manual != was_manual)
    gmprt_clock_set_manual(lua_rt->rt, manual);
  gmprt_store_relaxed(&lua_rt->heap_limit, heap_limit);
  gmprt_store_relaxed(&lua_rt->preempt_all, preempt_all);
}

int gmprt_lua_config(lua_State *L) {
  static const char *const names[] = {"procs",       "slice",    "preempt", "heap_limit",
                                      "max_threads", "on_error", "clock",   NULL};
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_config config = {0};
  if (gmprt_lua_check_options(L, OPTIONS, names))
    apply(L, heap, &config);
  gmprt_configure(heap->base.rt, &config);
  lua_settop(L, 0);
  lua_newtable(L);
  gmprt_lua_set_integer(L, "procs", config.procs);
  gmprt_lua_set_integer(L, "max_threads", config.max_threads);
  size_t heap_limit = gmprt_load_relaxed(&heap->lua_rt->heap_limit);
  if (heap_limit > 0)
    gmprt_lua_set_integer(L, "heap_limit", (int64_t)heap_limit);
  lua_pushnumber(L, (lua_Number)config.slice / GMPRT_SECOND);
  lua_setfield(L, -2, "slice");
  gmprt_lua_set_string(L, "preempt", preempt_modes[gmprt_load_relaxed(&heap->lua_rt->preempt_all)]);
  gmprt_lua_set_string(L, "clock", clock_modes[gmprt_clock_is_manual(heap->base.rt)]);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &gmprt_lua_on_error_key);
  lua_setfield(L, -2, "on_error");
  return 1;
}
