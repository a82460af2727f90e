/* shelf.c: where a goroutine's function and arguments wait until it starts.
 *
 * A coroutine costs over a kilobyte, so a goroutine gets one only when it first runs. Until then
 * its values lie side by side with others on a shelf: the stack of a Lua thread that never runs,
 * which the collector traces and onto which values move without a write barrier.
 *
 * Invariant: a value is cleared as it is fetched, so a shelf keeps nothing alive.
 */
#include "core/internal.h"

enum { CROWD = 64, SMALLEST = 64, FULL = 4096 };

/* A userdata, anchored in the registry, whose user value is the thread. */
typedef struct gmprt_lua_shelf {
  lua_State *L;
  int used, room;
  int goroutines;
  int reference;
} gmprt_lua_shelf;

static int needed(const gmprt_lua_shelf *shelf, int count) { return shelf->used + count; }

static void discard(gmprt_lua_shelf *shelf) {
  luaL_unref(shelf->L, LUA_REGISTRYINDEX, shelf->reference);
}

static void replace_shelf(lua_State *L, gmprt_lua_heap *heap) {
  luaL_checkstack(L, 2, NULL);
  gmprt_lua_shelf *shelf = lua_newuserdatauv(L, sizeof *shelf, 1);
  *shelf = (gmprt_lua_shelf){.L = lua_newthread(L)};
  lua_setiuservalue(L, -2, 1);
  shelf->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  if (heap->shelf && heap->shelf->goroutines == 0)
    discard(heap->shelf);
  heap->shelf = shelf;
}

static GMPRT_NOINLINE void make_room(lua_State *L, gmprt_lua_heap *heap, int count) {
  if (!heap->shelf || (heap->shelf->room >= FULL && heap->shelf->used > 0))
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

static void store(lua_State *L, gmprt_lua_shelf *shelf, int count) {
  const gmprt_lua_cell *cells = gmprt_lua_thread_of(L)->top -= count;
  for (int i = 0; i < count; i++)
    gmprt_lua_push_cell(shelf->L, &cells[i]);
  shelf->used += count;
  shelf->goroutines++;
}

void gmprt_lua_shelf_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->shelf = heap->shelf;
  g->slot = heap->shelf->used + 1;
  store(L, heap->shelf, g->argument_count + 1);
}

bool gmprt_lua_shelf_store_twin(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  gmprt_lua_shelf *shelf = heap->shelf;
  int count = g->argument_count + 1;
  bool fits = g->shelf == shelf && shelf->goroutines >= CROWD &&
              g->slot + (g->twins + 1) * count == shelf->used + 1 &&
              needed(shelf, count) <= shelf->room;
  if (fits)
    store(L, shelf, count);
  return fits;
}

void gmprt_lua_shelf_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to) {
  gmprt_lua_shelf *shelf = g->shelf;
  gmprt_lua_cell *cells = gmprt_lua_thread_of(shelf->L)->top - 1 - shelf->used + g->slot;
  if (to)
    gmprt_lua_push_cell(to, cells);
  for (int i = 0; i <= g->argument_count; i++) {
    if (to)
      gmprt_lua_push_cell(to, &cells[i]);
    cells[i].tag = LUA_TNIL;
  }
  if (--shelf->goroutines > 0)
    return;
  lua_settop(shelf->L, 0);
  shelf->used = 0;
  if (shelf != heap->shelf)
    discard(shelf);
}
