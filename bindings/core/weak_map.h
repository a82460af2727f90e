/* weak_map.h: a map from addresses to Lua values, which does not keep the values alive. */
#ifndef GMPRT_LUA_WEAK_MAP_H
#define GMPRT_LUA_WEAK_MAP_H

#include "core/state.h"

enum { GMPRT_LUA_WEAK_MAP_SLOTS = 4 }; /* Of the stack, which setting needs. Pushing needs two. */

/* Pushes the value, or nil. Never raises. */
void gmprt_lua_weak_map_push(lua_State *L, const gmprt_lua_weak_map *map, const void *key);

/* Maps `key` to the value on top of the stack, which stays there. May raise. */
void gmprt_lua_weak_map_set(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_weak_map *map,
                            const void *key);

/* For a state that is closing. Leaves the map empty. */
void gmprt_lua_weak_map_free(gmprt_lua_weak_map *map);

#endif
