/* bindings.h: worlds and steps, as Lua sees them. */
#ifndef GMPRT_LUA_WORLD_BINDINGS_H
#define GMPRT_LUA_WORLD_BINDINGS_H

#include "core/world.h"

/* methods.c */

extern const gmprt_lua_class gmprt_lua_world_class;

/* The world whose handle is at `index`, or an argument error. */
gmprt_lua_world *gmprt_lua_check_world(lua_State *L, int index);

int gmprt_lua_world_function(lua_State *L);

/* step.c */

/* Runs one step, if anything is ready. `until` is real. Raises if the caller cannot block. */
void gmprt_lua_run_step(lua_State *L, gmprt_world *world, gmprt_time until);

/* Lets the caller's siblings run. Returns PENDING if they have, or else why it cannot block. */
gmprt_status gmprt_lua_give_way(lua_State *L, gmprt_lua_heap *heap);

int gmprt_lua_step_function(lua_State *L);
int gmprt_lua_world_step(lua_State *L);
int gmprt_lua_advance(lua_State *L);
int gmprt_lua_world_advance(lua_State *L);
int gmprt_lua_frame(lua_State *L);

/* close.c */

/* For a closed world that is in no step: runs its goroutines until they have ended. */
void gmprt_lua_world_wind_down(lua_State *L, gmprt_lua_world *world);

/* Starts a goroutine to close each world that has been abandoned. */
void gmprt_lua_worlds_notified(gmprt_lua_heap *heap);

int gmprt_lua_world_close(lua_State *L);
int gmprt_lua_world_close_scope(lua_State *L);

/* collector.c */

/* Does as much of the collector's work as is due, in a share of `budget`. May run finalizers. */
void gmprt_lua_collect_in_step(lua_State *L, gmprt_lua_heap *heap, gmprt_time budget);

#endif
