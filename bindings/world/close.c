/* close.c: closing a world: canceling its goroutines, and stepping it until they have ended.
 *
 * Nobody moves a closed world's clock, so whoever closes it does: at once past a sleep, and in real
 * time while a goroutine waits for the outside. A world that nobody can wait for is "abandoned",
 * and a goroutine of gmp's own, its reaper, closes it. That is so when it is dropped, when it is
 * closed in a finalizer, and when its closer is canceled.
 */
#include "world/bindings.h"

/* How long a closer that is itself canceled goes on stepping, in real time. */
#define GRACE (100 * GMPRT_MILLISECOND)

/* A goroutine that has not started has nothing to clean up. A task sees to that itself. */
static void cancel(gmprt_lua_world *world) {
  gmprt_world_cancel(&world->base);
  gmprt_list_each(link, &world->base.members) {
    const gmprt_lua_g *g = (const gmprt_lua_g *)gmprt_member_at(link);
    if (!g->started && !g->owner)
      gmprt_lua_args_call_nothing(g);
  }
}

/* Lets the caller's siblings run, as clean-up may be waiting for one, and then waits for work. */
static gmprt_status await_work(lua_State *L, gmprt_world *world) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)world->heap;
  gmprt_status status = gmprt_lua_give_way(L, heap);
  if (status != GMPRT_PENDING)
    return status;
  if (!gmprt_world_has_members(world) ||
      (status = gmprt_world_await_work_begin(heap->base.current, world)) != GMPRT_PENDING)
    return gmprt_world_has_members(world) ? status : GMPRT_OK;
  gmprt_time since = gmprt_clock();
  status = gmprt_lua_await_here(L, heap, status);
  gmprt_world_advance(world, (double)(gmprt_clock() - since));
  return status == GMPRT_TIMEOUT ? GMPRT_OK : status;
}

/* What clean-up code has started is canceled once all who are older have ended. */
static bool only_spared_are_left(gmprt_world *world) {
  return !gmprt_load_relaxed(&gmprt_member_at(world->members.next)->canceled);
}

static gmprt_status wind_down(lua_State *L, gmprt_lua_world *world) {
  gmprt_world *base = &world->base;
  gmprt_heap *heap = base->heap;
  gmprt_status status = GMPRT_OK;
  for (gmprt_time since = gmprt_clock(); status == GMPRT_OK && gmprt_world_has_members(base);) {
    if ((status = gmprt_heap_may_park(heap)) != GMPRT_PENDING)
      return status;
    if (only_spared_are_left(base))
      cancel(world);
    gmprt_cancel_state before = gmprt_shield(heap->current);
    gmprt_lua_run_step(L, base, GMPRT_NEVER);
    gmprt_unshield(heap->current, before);
    status = GMPRT_OK;
    if (!gmprt_world_has_members(base) || only_spared_are_left(base))
      continue;
    bool gives_up = gmprt_is_canceled(heap->rt, heap->current) && gmprt_clock() - since > GRACE;
    status = gives_up ? GMPRT_CANCELED : await_work(L, base);
  }
  return status;
}

/* A caller that is canceled, or cannot block, has not asked for an error in place of its own. */
void gmprt_lua_world_wind_down(lua_State *L, gmprt_lua_world *world) {
  gmprt_status status = wind_down(L, world);
  if (status == GMPRT_OK)
    return;
  gmprt_world_abandon(&world->base);
  if (status != GMPRT_CANNOT_BLOCK)
    gmprt_lua_raise(L, (gmprt_lua_heap *)world->base.heap, status);
}

static int close_world(lua_State *L, bool keeps_error) {
  gmprt_lua_world *world = gmprt_lua_check_world(L, 1);
  if (!world->base.is_closed)
    cancel(world);
  if (world->base.step.caller) /* That step will do the rest. */
    return 0;
  gmprt_lua_world_wind_down(L, world);
  if (keeps_error)
    gmprt_lua_world_report_errors(world);
  if (world->error_count == 0)
    return 0;
  lua_getiuservalue(L, 1, GMPRT_LUA_HANDLE_EXTRA);
  return gmprt_lua_world_raise(L, world, lua_gettop(L), true);
}

int gmprt_lua_world_close(lua_State *L) { return close_world(L, false); }

int gmprt_lua_world_close_scope(lua_State *L) { return close_world(L, !lua_isnoneornil(L, 2)); }

/* Reapers */

static int reap(lua_State *L) {
  gmprt_lua_world *world = lua_touserdata(L, 1);
  gmprt_shield(world->base.heap->current);
  if (!world->base.is_closed)
    cancel(world);
  gmprt_status status = wind_down(L, world);
  gmprt_lua_world_report_errors(world);
  return status == GMPRT_OK ? 0 : gmprt_lua_raise(L, (gmprt_lua_heap *)world->base.heap, status);
}

static void reaper_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  if (why == GMPRT_NOMEM)
    gmprt_lua_report_no_memory(heap);
  gmprt_release(gmprt_container_of(owner, gmprt_lua_world, reaper));
}

static int start_reaper(lua_State *L) {
  gmprt_lua_world *world = lua_touserdata(L, 2);
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  lua_pushcfunction(L, reap);
  lua_pushlightuserdata(L, world);
  world->reaper.ended = reaper_ended;
  gmprt_lua_go(L, heap, 1, (gmprt_lua_site){0})->owner = &world->reaper;
  return 0;
}

static gmprt_lua_world *find_unreaped(gmprt_lua_heap *heap) {
  gmprt_list_each(link, &heap->base.worlds.list) {
    gmprt_lua_world *world = gmprt_lua_world_at(link);
    if (world->base.is_abandoned && !world->has_reaper)
      return world;
  }
  return NULL;
}

/* Starting one may collect other worlds, so each search begins again. If there is no memory, the
 * next notice tries again. */
void gmprt_lua_worlds_notified(gmprt_lua_heap *heap) {
  for (gmprt_lua_world *world; !heap->closing && (world = find_unreaped(heap));) {
    gmprt_retain(world);
    if (!(world->has_reaper = gmprt_lua_protect(heap, start_reaper, world))) {
      gmprt_release(world);
      return;
    }
  }
}
