/* arguments.h: checks of arguments. gmprt_lua.h declares those of durations and options. */
#ifndef GMPRT_LUA_ARGUMENTS_H
#define GMPRT_LUA_ARGUMENTS_H

#include "core/state.h"

/* The deadline that lies `duration` ahead; GMPRT_NOWAIT for 0. */
gmprt_time gmprt_lua_deadline(gmprt_lua_heap *heap, gmprt_time duration);

/* Checks that the argument is a function, or has __call. */
void gmprt_lua_check_callable(lua_State *L, int index);

/* Whether the value at `index` is one of the strings in `names`, which ends with NULL. */
bool gmprt_lua_is_among(lua_State *L, int index, const char *const names[]);

/* Pushes and returns the message for the key at `key`, which is not among `names`. */
const char *gmprt_lua_push_unknown_option(lua_State *L, int key, const char *const names[]);

/* Sets a field of the table on top of the stack. */
static inline void gmprt_lua_set_integer(lua_State *L, const char *key, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

/* The module gmp.options, and gmp.config. */
int gmprt_lua_open_options(lua_State *L);
int gmprt_lua_config(lua_State *L);

#endif
