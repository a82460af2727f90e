/* world.h: a world as the goroutines of a Lua heap know it: who joins it, and where its errors go.
 * world/ has the calls that scripts make.
 *
 * Invariants:
 *   - A world's Lua values are in one table, which its handle holds. So does the registry, under
 *     the world's address, while the world has members. They do not keep the handle alive.
 *   - Each failure in `errors` has a held report, so it is printed if no step ever raises it.
 */
#ifndef GMPRT_LUA_WORLD_H
#define GMPRT_LUA_WORLD_H

#include "core/core.h"

/* In that table. It also has each waiting error's value, under the address of its failure. */
enum { GMPRT_LUA_WORLD_ON_ERROR = 1, GMPRT_LUA_WORLD_SHARES };

enum { GMPRT_LUA_WORLD_ERRORS = 32 };

typedef struct gmprt_lua_world {
  gmprt_world base;
  gmprt_object handle_object; /* What the handle holds. It holds one reference to `base`. */
  gmprt_lua_owner reaper;     /* Of the goroutine that closes it, once it is abandoned. */
  bool has_reaper;
  bool is_of_test; /* It was made during gmp.test. */
  uint64_t random; /* For w:random. */
  int error_count;
  gmprt_lua_failure *errors[GMPRT_LUA_WORLD_ERRORS]; /* For steps to raise, oldest first. */
} gmprt_lua_world;

/* A new world, whose one reference belongs to its `handle_object`. NULL when out of memory. */
gmprt_lua_world *gmprt_lua_world_new(gmprt_lua_heap *heap);

/* The world of what the running goroutine starts now. It may be the root. */
gmprt_world *gmprt_lua_world_of_children(gmprt_lua_heap *heap);

/* For a member that has just been started by `parent`, and one that has ended. */
void gmprt_lua_world_joined(gmprt_lua_g *g, const gmprt_lua_g *parent);
void gmprt_lua_world_leave(gmprt_lua_heap *heap, gmprt_lua_g *g);

/* Pushes a table with weak keys, in which a world that has members keeps its own share of objects
 * that others may use too, under their handles. */
void gmprt_lua_world_push_shares(lua_State *L, const gmprt_world *world);

/* gmprt_lua_report_uncaught, for a running member. */
void gmprt_lua_world_catch(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead);

/* Raises the oldest error, of which there is one. The world's table is at `table`. With `is_last`,
 * reports the others. */
int gmprt_lua_world_raise(lua_State *L, gmprt_lua_world *world, int table, bool is_last);

/* Reports the errors that no step has raised. */
void gmprt_lua_world_report_errors(gmprt_lua_world *world);

/* For a heap that is closing, and then for one that is being freed. */
void gmprt_lua_worlds_close(gmprt_lua_heap *heap);
void gmprt_lua_worlds_free(gmprt_lua_heap *heap);

static inline gmprt_lua_world *gmprt_lua_world_at(gmprt_link *link) {
  return (gmprt_lua_world *)gmprt_container_of(link, gmprt_world, link);
}

#endif
