/* pending_args.c: where a goroutine's function and arguments wait until it starts.
 *
 * A coroutine costs over a kilobyte, so a goroutine gets one only when it first runs. Until then
 * its values lie side by side with others on a pending-arguments stack: the stack of a Lua thread
 * that never runs, which the collector traces and onto which values move without a write barrier.
 *
 * Invariant: a value is cleared as it is fetched, so a pending-arguments stack keeps nothing alive.
 */
#include "core/internal.h"

enum { CROWD = 64, SMALLEST = 64, FULL = 4096 };

/* A userdata, anchored in the registry, whose user value is the thread. */
typedef struct gmprt_lua_pending_args {
  lua_State *L;
  int used, room;
  int goroutines;
  int reference;
} gmprt_lua_pending_args;

static int needed(const gmprt_lua_pending_args *pending_args, int count) {
  return pending_args->used + count;
}

static void discard(gmprt_lua_pending_args *pending_args) {
  luaL_unref(pending_args->L, LUA_REGISTRYINDEX, pending_args->reference);
}

static void replace_pending_args(lua_State *L, gmprt_lua_heap *heap) {
  luaL_checkstack(L, 2, NULL);
  gmprt_lua_pending_args *pending_args = lua_newuserdatauv(L, sizeof *pending_args, 1);
  *pending_args = (gmprt_lua_pending_args){.L = lua_newthread(L)};
  lua_setiuservalue(L, -2, 1);
  pending_args->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  if (heap->pending_args && heap->pending_args->goroutines == 0)
    discard(heap->pending_args);
  heap->pending_args = pending_args;
}

static GMPRT_NOINLINE void make_room(lua_State *L, gmprt_lua_heap *heap, int count) {
  if (!heap->pending_args || (heap->pending_args->room >= FULL && heap->pending_args->used > 0))
    replace_pending_args(L, heap);
  gmprt_lua_pending_args *pending_args = heap->pending_args;
  int room = needed(pending_args, count);
  room = room > 2 * pending_args->room ? room + SMALLEST : 2 * pending_args->room;
  if (!lua_checkstack(pending_args->L, room - pending_args->used))
    luaL_error(L, count > FULL ? "too many arguments for a goroutine" : "not enough memory");
  pending_args->room = room;
}

void gmprt_lua_pending_args_reserve(lua_State *L, gmprt_lua_heap *heap, int count) {
  if (gmprt_unlikely(!heap->pending_args ||
                     needed(heap->pending_args, count) > heap->pending_args->room))
    make_room(L, heap, count);
}

static void store(lua_State *L, gmprt_lua_pending_args *pending_args, int count) {
  const gmprt_lua_cell *cells = gmprt_lua_thread_of(L)->top -= count;
  for (int i = 0; i < count; i++)
    gmprt_lua_push_cell(pending_args->L, &cells[i]);
  pending_args->used += count;
  pending_args->goroutines++;
}

void gmprt_lua_pending_args_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->pending_args = heap->pending_args;
  g->slot = heap->pending_args->used + 1;
  store(L, heap->pending_args, g->argument_count + 1);
}

bool gmprt_lua_pending_args_store_twin(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  gmprt_lua_pending_args *pending_args = heap->pending_args;
  int count = g->argument_count + 1;
  bool fits = g->pending_args == pending_args && pending_args->goroutines >= CROWD &&
              g->slot + (g->twins + 1) * count == pending_args->used + 1 &&
              needed(pending_args, count) <= pending_args->room;
  if (fits)
    store(L, pending_args, count);
  return fits;
}

void gmprt_lua_pending_args_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to) {
  gmprt_lua_pending_args *pending_args = g->pending_args;
  gmprt_lua_cell *cells =
      gmprt_lua_thread_of(pending_args->L)->top - 1 - pending_args->used + g->slot;
  if (to)
    gmprt_lua_push_cell(to, cells);
  for (int i = 0; i <= g->argument_count; i++) {
    if (to)
      gmprt_lua_push_cell(to, &cells[i]);
    cells[i].tag = LUA_TNIL;
  }
  if (--pending_args->goroutines > 0)
    return;
  lua_settop(pending_args->L, 0);
  pending_args->used = 0;
  if (pending_args != heap->pending_args)
    discard(pending_args);
}
