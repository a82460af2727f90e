/* preempt.h: deciding whether a goroutine whose slice has ended gives way to its siblings. */
#ifndef GMPRT_LUA_PREEMPT_H
#define GMPRT_LUA_PREEMPT_H

#include "core/core.h"

/* For the hook, after a tick: lets other heaps run. Returns whether to seek a safe point. */
bool gmprt_lua_end_slice(lua_State *L, gmprt_lua_heap *heap);

/* For the hook, at that safe point: switches to a sibling, if that is allowed. */
void gmprt_lua_reach_safe_point(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame);

int gmprt_lua_preemptible(lua_State *L);

#endif
