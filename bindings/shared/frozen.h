/* frozen.h: immutable tables, which are stored once for all heaps and read in place.
 *
 * frozen_image.h describes how they are stored. A heap sees the outermost table as a handle, and
 * each table inside it as a part of that (core/part.h).
 */
#ifndef GMPRT_LUA_FROZEN_H
#define GMPRT_LUA_FROZEN_H

#include "core/core.h"

int gmprt_lua_freeze(lua_State *L);
int gmprt_lua_thaw(lua_State *L);
int gmprt_lua_is_frozen(lua_State *L);

#endif
