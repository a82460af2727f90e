/* named.h: gmp.shared, which gives every heap of a runtime the same object for one name. */
#ifndef GMPRT_LUA_NAMED_H
#define GMPRT_LUA_NAMED_H

#include "core/core.h"

int gmprt_lua_shared(lua_State *L);

/* Releases the named objects. Called once, after the runtime has been marked as ending. */
void gmprt_lua_named_close(gmprt_lua_rt *lua_rt);

#endif
