/* shelf.c: where a goroutine's function and arguments wait until it starts.
 *
 * A coroutine costs over a kilobyte, so a goroutine gets one only when it first runs. Until then
 * its values lie side by side with others on a shelf: the stack of a Lua thread that never runs,
 * which the collector traces and onto which values move without a write barrier.
 *
 * Invariants:
 *   - Slot 1 of a shelf is nil. A value is cleared as it is fetched, so a shelf keeps nothing
 * alive.
 *   - There is always room above `used` for a copy of any one goroutine's values, plus one.
 */
#include "core/internal.h"

enum { SMALLEST = 64, FULL = 4096 };

/* A userdata, anchored in the registry, whose user value is the thread. */
typedef struct gmprt_lua_shelf {
  lua_State *L;
  int used, room;
  int widest; /* The most values that one goroutine has here. */
  int goroutines;
  int reference;
} gmprt_lua_shelf;

static int needed(const gmprt_lua_shelf *shelf, int count) {
  return shelf->used + count + (count > shelf->widest ? count : shelf->widest) + 1;
}

static void discard(gmprt_lua_shelf *shelf) {
  luaL_unref(shelf->L, LUA_REGISTRYINDEX, shelf->reference);
}

static void replace_shelf(lua_State *L, gmprt_lua_heap *heap) {
  luaL_checkstack(L, 2, NULL);
  gmprt_lua_shelf *shelf = lua_newuserdatauv(L, sizeof *shelf, 1);
  *shelf = (gmprt_lua_shelf){.L = lua_newthread(L), .used = 1};
  lua_pushnil(shelf->L);
  lua_setiuservalue(L, -2, 1);
  shelf->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  if (heap->shelf && heap->shelf->goroutines == 0)
    discard(heap->shelf);
  heap->shelf = shelf;
}

static GMPRT_NOINLINE void make_room(lua_State *L, gmprt_lua_heap *heap, int count) {
  if (!heap->shelf || (heap->shelf->room >= FULL && heap->shelf->used > 1))
    replace_shelf(L, heap);
  gmprt_lua_shelf *shelf = heap->shelf;
  int room = needed(shelf, count);
  room = room > 2 * shelf->room ? room + SMALLEST : 2 * shelf->room;
  if (!lua_checkstack(shelf->L, room - shelf->used))
    luaL_error(L, count > FULL ? "too many arguments for a goroutine" : "not enough memory");
  shelf->room = room;
}

void gmprt_lua_shelf_reserve(lua_State *L, gmprt_lua_heap *heap, int count) {
  if (gmprt_unlikely(!heap->shelf || needed(heap->shelf, count) > heap->shelf->room))
    make_room(L, heap, count);
}

void gmprt_lua_shelf_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_lua_shelf *shelf = heap->shelf;
  int count = g->argument_count + 1;
  lua_xmove(L, shelf->L, count);
  g->shelf = shelf;
  g->slot = shelf->used + 1;
  shelf->used += count;
  shelf->widest = count > shelf->widest ? count : shelf->widest;
  shelf->goroutines++;
}

void gmprt_lua_shelf_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to) {
  gmprt_lua_shelf *shelf = g->shelf;
  int end = g->slot + g->argument_count + 1;
  lua_pushvalue(shelf->L, g->slot);
  for (int slot = g->slot; slot < end; slot++) {
    lua_pushvalue(shelf->L, slot);
    lua_copy(shelf->L, 1, slot);
  }
  if (to)
    lua_xmove(shelf->L, to, g->argument_count + 2);
  else
    lua_settop(shelf->L, shelf->used);
  if (--shelf->goroutines > 0)
    return;
  lua_settop(shelf->L, 1);
  shelf->used = 1;
  shelf->widest = 0;
  if (shelf != heap->shelf)
    discard(shelf);
}
