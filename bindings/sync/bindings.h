/* bindings.h: the Lua functions for runtime/sync, and helpers that tasks use too. */
#ifndef GMPRT_LUA_SYNC_H
#define GMPRT_LUA_SYNC_H

#include "core/core.h"
#include "sync/sync.h"

int gmprt_lua_waitgroup(lua_State *L);
int gmprt_lua_mutex(lua_State *L);
int gmprt_lua_rwmutex(lua_State *L);
int gmprt_lua_semaphore(lua_State *L);
int gmprt_lua_cond(lua_State *L);
int gmprt_lua_once(lua_State *L);
int gmprt_lua_rate(lua_State *L);
int gmprt_lua_atomic(lua_State *L);

/* Gives a new handle its object, or raises if that is NULL. Returns 1, for the handle. */
static inline int gmprt_lua_handle_fill(lua_State *L, gmprt_lua_handle *handle, void *object) {
  gmprt_lua_handle_set(handle, object);
  return object ? 1 : gmprt_lua_raise(L, handle->heap, GMPRT_NOMEM);
}

/* The second half of a blocking function that has no results. */
static inline int gmprt_lua_then_nothing(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  return status == GMPRT_OK ? 0 : gmprt_lua_raise(L, heap, status);
}

/* gmprt_shield, with the former state pushed as two values, where a second half will find it. */
static inline void gmprt_lua_push_shield(lua_State *L, gmprt_g *g) {
  gmprt_cancel_state before = gmprt_shield(g);
  lua_pushinteger(L, before.cancel_at);
  lua_pushboolean(L, before.shielded);
}

static inline void gmprt_lua_pop_shield(lua_State *L, gmprt_g *g) {
  gmprt_unshield(g, (gmprt_cancel_state){lua_tointeger(L, -2), lua_toboolean(L, -1)});
  lua_pop(L, 2);
  gmprt_lua_leave_shield((gmprt_lua_heap *)g->heap, GMPRT_NEVER);
}

#endif
