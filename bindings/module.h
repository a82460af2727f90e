/* module.h: what the files that put gmp.so together know of each other. */
#ifndef GMPRT_LUA_MODULE_H
#define GMPRT_LUA_MODULE_H

#include "core/core.h"

/* A Lua file under lua/gmp/, which the build embeds so that gmp.so stands alone. It is preceded by
 * `local require = ...`. */
typedef struct gmprt_lua_script {
  const char *name; /* As given to require: "gmp.duration". */
  const char *source;
} gmprt_lua_script;

extern const gmprt_lua_script gmprt_lua_scripts[]; /* Ends with a NULL name. */

/* From io_modules.c, or from no_io.c in its place. Ends with a NULL name. */
extern const luaL_Reg gmprt_lua_io_modules[];

/* module.c */

/* Makes the table `gmp`, leaves it in package.loaded, and pushes it. */
void gmprt_lua_push_module(lua_State *L);

/* Whether `name` is one of the modules that gmp.so holds. */
bool gmprt_lua_has_module(const char *name);

/* Takes such a name, and returns the module. */
int gmprt_lua_load_module(lua_State *L);

/* lifecycle.c: makes this state the main heap of a new runtime, unless it is a heap already. */
void gmprt_lua_open_main(lua_State *L);

/* replace.c: puts gmp's `print` and coroutine functions in place of Lua's. */
void gmprt_lua_replace_standard(lua_State *L, int anchor, bool has_run_scripts);
void gmprt_lua_replace_print(lua_State *L);

/* require.c */

void gmprt_lua_replace_require(lua_State *L);

/* The `require` of gmp's own scripts, which works though the host has removed or replaced Lua's. */
int gmprt_lua_own_require(lua_State *L);

#endif
