/* pending_args.c: where a goroutine's function and arguments wait until it starts.
 *
 * A coroutine costs over a kilobyte, so a goroutine gets one only when it first runs. Until then
 * its values lie side by side with others on the stack of a Lua thread that never runs. The
 * collector traces that, and values move onto it without a write barrier.
 *
 * Invariant: a value is cleared as it is fetched, so such a stack keeps nothing alive.
 */
#include "core/core.h"

enum { SMALLEST = 64, FULL = 4096, CROWD = 64 };

/* A userdata, anchored in the registry, whose user value is the thread. */
typedef struct gmprt_lua_pending_args {
  lua_State *L;
  int used, room;
  int goroutines;
  int reference;
} stack;

static void discard(stack *args) { luaL_unref(args->L, LUA_REGISTRYINDEX, args->reference); }

static void begin_another(lua_State *L, gmprt_lua_caches *caches) {
  luaL_checkstack(L, 2, NULL);
  stack *args = lua_newuserdatauv(L, sizeof *args, 1);
  *args = (stack){.L = lua_newthread(L)};
  lua_setiuservalue(L, -2, 1);
  args->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  if (caches->args && caches->args->goroutines == 0)
    discard(caches->args);
  caches->args = args;
}

static GMPRT_NOINLINE void make_room(lua_State *L, gmprt_lua_caches *caches, int count) {
  if (!caches->args || (caches->args->room >= FULL && caches->args->used > 0))
    begin_another(L, caches);
  stack *args = caches->args;
  int room = args->used + count > 2 * args->room ? args->used + count + SMALLEST : 2 * args->room;
  if (!lua_checkstack(args->L, room - args->used + 1)) /* One more, to copy through. */
    luaL_error(L, count > FULL ? "too many arguments for a goroutine" : "not enough memory");
  args->room = room;
}

void gmprt_lua_args_reserve(lua_State *L, gmprt_lua_heap *heap, int count) {
  const stack *args = heap->caches.args;
  if (gmprt_unlikely(!args || args->used + count > args->room))
    make_room(L, &heap->caches, count);
}

static void store(lua_State *L, stack *args, int count) {
  args->used += count;
  args->goroutines++;
  gmprt_vm_xmove(L, args->L, count);
}

void gmprt_lua_args_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->args = heap->caches.args;
  g->slot = g->args->used + 1;
  store(L, g->args, g->argument_count + 1);
}

bool gmprt_lua_args_store_follower(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  stack *args = g->args;
  int count = g->argument_count + 1;
  bool fits = args == heap->caches.args && args->goroutines >= CROWD &&
              g->slot + (g->followers + 1) * count == args->used + 1 &&
              args->used + count <= args->room;
  if (fits)
    store(L, args, count);
  return fits;
}

void gmprt_lua_args_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to) {
  stack *args = g->args;
  if (to)
    gmprt_vm_xcopy(args->L, g->slot, to, false);
  for (int i = g->slot, last = g->slot + g->argument_count; i <= last; i++) {
    if (gmprt_likely(to)) {
      gmprt_vm_xcopy(args->L, i, to, true);
    } else {
      lua_pushnil(args->L);
      lua_replace(args->L, i);
    }
  }
  if (--args->goroutines > 0)
    return;
  gmprt_vm_pop(args->L, args->used);
  args->used = 0;
  if (args != heap->caches.args)
    discard(args);
}

static int nothing(lua_State *L) {
  (void)L;
  return 0;
}

void gmprt_lua_args_call_nothing(const gmprt_lua_g *g) {
  lua_pushcfunction(g->args->L, nothing);
  lua_replace(g->args->L, g->slot);
}
