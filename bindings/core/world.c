/* world.c: a world's record, its members and its errors. world.h has the invariants. */
#include "core/world.h"

static gmprt_lua_heap *heap_of(const gmprt_lua_world *world) {
  return (gmprt_lua_heap *)world->base.heap;
}

/* Life */

static void destroy(gmprt_object *object) {
  gmprt_lua_world_report_errors((gmprt_lua_world *)object);
  gmprt_world_destroy((gmprt_world *)object);
  free(object);
}

/* Without its handle, nobody can step or close it. */
static void drop(gmprt_object *object) {
  gmprt_lua_world *world = gmprt_container_of(object, gmprt_lua_world, handle_object);
  if (!heap_of(world)->closing && !atomic_load(&heap_of(world)->lua_rt->is_ending))
    gmprt_world_abandon(&world->base);
  gmprt_release(world);
}

gmprt_lua_world *gmprt_lua_world_new(gmprt_lua_heap *heap) {
  static const gmprt_object_type type = {"world", destroy}, handle_type = {"world", drop};
  gmprt_lua_world *world = calloc(1, sizeof *world);
  if (!world)
    return NULL;
  gmprt_world_init(&world->base, &type, &heap->base);
  gmprt_object_init(&world->handle_object, &handle_type, heap->base.rt);
  world->is_of_test = gmprt_clock_is_testing(heap->base.rt);
  return world;
}

void gmprt_lua_worlds_close(gmprt_lua_heap *heap) {
  gmprt_list_each(link, &heap->base.worlds.list)
      gmprt_lua_world_report_errors(gmprt_lua_world_at(link));
}

/* The members and steps that were abandoned have kept their references. */
void gmprt_lua_worlds_free(gmprt_lua_heap *heap) {
  gmprt_link *list = &heap->base.worlds.list;
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    destroy(&gmprt_lua_world_at(link)->base.clock.object);
  }
}

/* Members */

/* A finalizer runs in whichever goroutine happens to allocate, and is no part of its world. */
gmprt_world *gmprt_lua_world_of_children(gmprt_lua_heap *heap) {
  const gmprt_g *parent = heap->base.current;
  bool in_finalizer = *heap->base.job.must_check && lua_gc(heap->L, LUA_GCISRUNNING) < 0;
  if (heap->starting.world && heap->starting.in_finalizer == in_finalizer)
    return heap->starting.world;
  return parent && parent->in_world && !in_finalizer ? gmprt_world_of(parent) : &heap->base.root;
}

/* Clean-up code may need goroutines of its own, as for gmp.run. */
void gmprt_lua_world_joined(gmprt_lua_g *g, const gmprt_lua_g *parent) {
  g->base.must_check = true; /* See gmprt_lua_may_block. */
  if (gmprt_world_of(&g->base)->is_closed && gmprt_load_relaxed(&parent->base.canceled) &&
      !parent->base.shielded)
    gmprt_cancel(g->base.heap, &g->base);
}

void gmprt_lua_world_leave(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_world *world = gmprt_world_of(&g->base);
  if (world->members.next == world->members.prev) {
    lua_pushnil(heap->anchor_thread);
    lua_rawsetp(heap->anchor_thread, LUA_REGISTRYINDEX, world);
  }
  gmprt_world_leave(&g->base);
}

void gmprt_lua_world_push_shares(lua_State *L, const gmprt_world *world) {
  lua_rawgetp(L, LUA_REGISTRYINDEX, world);
  lua_rawgeti(L, -1, GMPRT_LUA_WORLD_SHARES);
  lua_replace(L, -2);
}

/* Errors */

void gmprt_lua_world_report_errors(gmprt_lua_world *world) {
  for (int i = 0; i < world->error_count; i++) {
    gmprt_lua_failure_report(heap_of(world), world->errors[i], 0);
    gmprt_lua_failure_release(world->errors[i]);
  }
  world->error_count = 0;
}

/* Takes over the failure. Returns false if it has been reported instead, for lack of room. */
static bool keep(gmprt_lua_world *world, gmprt_lua_failure *failure) {
  bool fits = failure && world->error_count < GMPRT_LUA_WORLD_ERRORS;
  gmprt_lua_failure_report(heap_of(world), failure, fits ? GMPRT_NEVER : 0);
  if (fits)
    world->errors[world->error_count++] = failure;
  else
    gmprt_lua_failure_release(failure);
  return fits;
}

static void take(gmprt_lua_world *world, int position) {
  gmprt_lua_failure *failure = world->errors[position];
  for (world->error_count--; position < world->error_count; position++)
    world->errors[position] = world->errors[position + 1];
  gmprt_lua_failure_take(heap_of(world), failure);
  gmprt_lua_failure_release(failure);
}

static int push_traceback(lua_State *L) {
  lua_pushstring(L, ((const gmprt_lua_failure *)lua_touserdata(L, 1))->traceback);
  return 1;
}

/* Takes over the failure of the error at `index`, and calls the function on top of the stack.
 * Returns false, with an error in its place, if that raised. It may block, and its stack be dropped
 * at close, so it is called once the failure has gone. */
static bool call_on_error(lua_State *L, gmprt_lua_heap *heap, int index,
                          gmprt_lua_failure *failure) {
  lua_pushvalue(L, index);
  lua_pushcfunction(L, push_traceback);
  lua_pushlightuserdata(L, failure);
  lua_pcall(L, 1, 1, 0); /* If it fails, its error says why there is no traceback. */
  gmprt_lua_failure_take(heap, failure);
  gmprt_lua_failure_release(failure);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_insert(L, -4);
  gmprt_cancel_state before = gmprt_shield(heap->base.current);
  bool ok = lua_pcall(L, 2, 0, -4) == LUA_OK || gmprt_lua_stop_unwinding(L, heap);
  gmprt_unshield(heap->base.current, before);
  return ok;
}

void gmprt_lua_world_catch(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead) {
  gmprt_lua_world *world = (gmprt_lua_world *)gmprt_world_of(heap->base.current);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_rawgetp(L, LUA_REGISTRYINDEX, world);
  int table = lua_gettop(L);
  gmprt_lua_failure *failure = gmprt_lua_failure_of_dead(L, heap, index, dead);
  if (failure && lua_rawgeti(L, table, GMPRT_LUA_WORLD_ON_ERROR) != LUA_TNIL) {
    if (call_on_error(L, heap, index, failure)) {
      lua_settop(L, table - 1);
      return;
    }
    index = lua_gettop(L);
    failure = gmprt_lua_failure_new(L, heap, index, GMPRT_LUA_THIS_HEAP);
  }
  if (keep(world, failure)) {
    lua_pushvalue(L, index);
    lua_rawsetp(L, table, failure);
  }
  lua_settop(L, table - 1);
}

int gmprt_lua_world_raise(lua_State *L, gmprt_lua_world *world, int table, bool is_last) {
  gmprt_lua_failure *failure = world->errors[0];
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (lua_rawgetp(L, table, failure) != LUA_TNIL) {
    lua_pushnil(L);
    lua_rawsetp(L, table, failure);
  } else { /* It is nil, or there was no memory to keep it. */
    gmprt_lua_failure_push(L, heap_of(world), failure);
  }
  gmprt_lua_failure_push_origin(L, failure);
  if (world->error_count > 0 && world->errors[0] == failure) /* Unless a finalizer closed it. */
    take(world, 0);
  if (is_last)
    gmprt_lua_world_report_errors(world);
  return gmprt_lua_raise_again(L, heap_of(world));
}
