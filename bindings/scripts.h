/* scripts.h: the Lua files under lua/gmp/, which the build embeds so that gmp.so stands alone. */
#ifndef GMPRT_LUA_SCRIPTS_H
#define GMPRT_LUA_SCRIPTS_H

#include <stddef.h>

typedef struct gmprt_lua_script {
  const char *name; /* As given to require: "gmp.duration". */
  const char *source;
  size_t size;
} gmprt_lua_script;

/* Ends with a NULL name. */
extern const gmprt_lua_script gmprt_lua_scripts[];

#endif
