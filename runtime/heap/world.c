/* world.c: a world's members and its clock. world.h has the invariants, and step.c runs it. */
#include "chan/chan.h"
#include "heap/internal.h"
#include "netpoll/descriptor.h"

/* How far a closing world's clock moves for clean-up code that waits for a frame. */
#define CLOSING_FRAME (GMPRT_SECOND / 60)

static void init(gmprt_world *world, const gmprt_object_type *type, gmprt_heap *heap) {
  gmprt_object_init(&world->clock.object, type, heap->rt);
  world->heap = heap;
  world->take = gmprt_heap_take_in_order;
  gmprt_list_init(&world->saved.queue.fresh);
  gmprt_list_init(&world->frame_waiters);
  gmprt_list_init(&world->closers);
}

void gmprt_world_init_root(gmprt_heap *heap) {
  static const gmprt_object_type type = {"world"}; /* The heap never releases it. */
  init(&heap->root, &type, heap);
  heap->world = &heap->root;
  gmprt_list_init(&heap->worlds.list);
}

/* Its random numbers follow from the heap's, so that a test's seed decides them too. */
void gmprt_world_init(gmprt_world *world, const gmprt_object_type *type, gmprt_heap *heap) {
  init(world, type, heap);
  world->clock.now = GMPRT_WORLD_EPOCH;
  world->saved.random = gmprt_seed_random(gmprt_random(&heap->job.random, UINT32_MAX));
  world->number = ++heap->worlds.made;
  gmprt_list_init(&world->clock.watched);
  gmprt_list_init(&world->members);
  gmprt_list_append(&heap->worlds.list, &world->link);
  heap->worlds.count++;
  gmprt_heap_choose_wake_path(heap);
}

void gmprt_world_destroy(gmprt_world *world) {
  gmprt_list_remove(&world->link);
  world->heap->worlds.count--;
  gmprt_heap_choose_wake_path(world->heap);
  free(world->clock.timers.entries);
}

void gmprt_world_seed(gmprt_world *world, uint64_t seed) {
  world->saved.random = gmprt_seed_random(seed);
  world->is_seeded = true;
}

/* Members */

static void wake_closers(gmprt_world *world) {
  gmprt_batch woken = {0};
  gmprt_waitq_claim_all(&world->clock.object, &world->closers, GMPRT_OK, &woken);
  gmprt_wake_all(world->heap, &woken);
}

GMPRT_NOINLINE void gmprt_heap_make_ready(gmprt_heap *heap, gmprt_g *g) {
  gmprt_world *world = gmprt_world_or_root(g, &heap->root);
  gmprt_batch_add(world == heap->world ? &heap->job.ready : &world->saved.ready, g);
  if (gmprt_unlikely(!gmprt_list_is_empty(&world->closers)))
    wake_closers(world);
}

/* One that is started from outside joins the woken, which keeps its parent's children in order. */
void gmprt_world_start(gmprt_world *world, gmprt_g *g) {
  gmprt_heap *heap = world->heap;
  if (world == heap->world) {
    gmprt_heap_start(heap, g);
  } else {
    gmprt_g_init(g, GMPRT_G_IN_HEAP, heap);
    gmprt_batch_add(&world->saved.ready, g);
    gmprt_counter_add(&heap->goroutines, 1);
  }
  if (world == &heap->root)
    return;
  if (!gmprt_world_has_members(world))
    gmprt_retain(world);
  g->in_world = true;
  *gmprt_member_of(g) = (gmprt_member){.clock = &world->clock};
  gmprt_list_append(&world->members, &gmprt_member_of(g)->link);
  heap->worlds.members++;
}

void gmprt_world_leave(gmprt_g *g) {
  gmprt_world *world = gmprt_world_of(g);
  gmprt_list_remove(&gmprt_member_of(g)->link);
  g->in_world = false;
  world->heap->worlds.members--;
  if (gmprt_world_has_members(world))
    return;
  wake_closers(world);
  gmprt_release(world);
}

/* The clock */

/* A plain sleep that only its own heap can cancel has no rival, and needs no compare-and-swap. */
static bool time_out(gmprt_g *g) {
  if (g->waiter_count > 0 || g->remote_cancel || !gmprt_is_waiting(g))
    return gmprt_wait_claim(g, GMPRT_TIMEOUT);
  gmprt_store_relaxed(&g->status, GMPRT_TIMEOUT);
  return true;
}

void gmprt_world_expire(gmprt_world *world) {
  gmprt_world_clock *clock = &world->clock;
  while (gmprt_timer_queue_first(&clock->timers) <= clock->now) {
    gmprt_g *g = clock->timers.entries[0].g;
    gmprt_timers_remove(&world->heap->job.timers, g);
    if (time_out(g))
      gmprt_heap_make_ready(world->heap, g);
  }
}

/* Between steps the timers are left for the next, so that they count toward its budget. */
bool gmprt_world_advance(gmprt_world *world, double nanoseconds) {
  if (!gmprt_clock_add(&world->clock.now, &world->clock.carry, nanoseconds))
    return false;
  if (world->step.caller)
    gmprt_world_expire(world);
  gmprt_wake_timer_watchers(world->heap, &world->clock);
  return true;
}

void gmprt_world_reach(gmprt_world *world, gmprt_time now, double seconds) {
  if (seconds <= gmprt_world_seconds(world, now) || seconds > gmprt_seconds(now + 2))
    return;
  world->shown.time = now;
  world->shown.seconds = seconds;
}

/* Closing */

void gmprt_world_cancel(gmprt_world *world) {
  world->is_closed = true;
  gmprt_list_each(link, &world->members) gmprt_cancel(world->heap, gmprt_member_at(link));
}

void gmprt_world_abandon(gmprt_world *world) {
  if (world->is_abandoned || !gmprt_world_has_members(world))
    return;
  world->is_abandoned = true;
  gmprt_heap_notify(world->heap);
}

void gmprt_heap_abandon_worlds(gmprt_heap *heap) {
  gmprt_list_each(link, &heap->worlds.list)
      gmprt_world_abandon(gmprt_container_of(link, gmprt_world, link));
}

/* Whether another thread, the system or another clock may end the wait of `g`. */
static bool waits_for_outside(const gmprt_g *g) {
  for (size_t i = 0; g->reason && i < g->waiter_count; i++) {
    const gmprt_object *object = g->waiters[i].object;
    if (object && (object->shared || object->type->destroy == gmprt_descriptor_destroy))
      return true;
  }
  return gmprt_has_timers(g);
}

/* A timeout around I/O must get its real time, but a plain sleep has nothing to wait for. */
static bool may_jump(gmprt_world *world) {
  if (world->clock.timers.count == 0)
    return false;
  const gmprt_g *first = world->clock.timers.entries[0].g;
  if (first->waiter_count == 0 && !gmprt_has_timers(first))
    return true;
  gmprt_list_each(link, &world->members) {
    if (waits_for_outside(gmprt_member_at(link)))
      return false;
  }
  return true;
}

gmprt_status gmprt_world_await_work_begin(gmprt_g *g, gmprt_world *world) {
  gmprt_time left = gmprt_world_time_to_work(world);
  if (left != 0 && !may_jump(world))
    return gmprt_wait_on(g, &world->clock.object, &world->closers, "world close",
                         gmprt_time_add(gmprt_clock(), left));
  bool counts_frames = !gmprt_list_is_empty(&world->frame_waiters) || world->next_step.head;
  gmprt_world_advance(world, (double)(counts_frames ? CLOSING_FRAME : left));
  return GMPRT_OK;
}

/* A stopped clock */

/* Returns the reading of the clock that the timeout of `g` is on, if that is stopped and no real
 * one would end it either; or else 0. */
static gmprt_time stopped_reading(gmprt_runtime *rt, const gmprt_g *g) {
  gmprt_deadlines due = GMPRT_NO_DEADLINES;
  gmprt_deadlines_add(&due, g->cancel_at);
  bool runs = due.on[GMPRT_REAL_TIMERS] != GMPRT_NEVER ||
              gmprt_real_deadline(rt, due.on[GMPRT_PROGRAM_TIMERS]) != GMPRT_NEVER;
  return runs || gmprt_is_canceled(rt, g) ? 0 : gmprt_now_for(rt, g);
}

/* The second is real time, in which the heap has been seen to spin again and again. */
GMPRT_NOINLINE bool gmprt_heap_spins(gmprt_heap *heap) {
  enum { LONGEST_GAP = GMPRT_SECOND / 2 };
  gmprt_world *world = heap->world;
  gmprt_time reading = stopped_reading(heap->rt, heap->current);
  if (reading == 0)
    return false;
  gmprt_time now = gmprt_clock();
  if (reading != world->spin.reading ||
      now - world->spin.seen > LONGEST_GAP + gmprt_slice(heap->rt))
    world->spin.since = now;
  world->spin.reading = reading;
  world->spin.seen = now;
  return now - world->spin.since >= GMPRT_SECOND;
}
