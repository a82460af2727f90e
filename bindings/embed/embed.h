/* embed.h: what the rest of the module knows of the functions behind gmprt_lua.h. */
#ifndef GMPRT_LUA_EMBED_H
#define GMPRT_LUA_EMBED_H

#include "core/internal.h"

/* Puts the table that gmprt_imports.h describes in the registry. May raise. */
void gmprt_lua_offer_imports(lua_State *L);

/* A box that holds nil and then `reason`, or NULL when out of memory. */
gmprt_box *gmprt_lua_make_nil_and_reason(const char *reason);

/* Gives Lua nil and "timeout" for that status, and raises any other. */
int gmprt_lua_fail_wait(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

#endif
