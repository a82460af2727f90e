/* step.c: running a world from somebody's loop, one step at a time.
 *
 * A step parks its caller, and the heap picks that again once nothing is ready or the budget is
 * spent. A goroutine that yields is put off until the next step, or a step might never end.
 *
 * The host learns when to step the main heap from one descriptor. That is readable when the main
 * heap's poller is, which covers sockets and wake-ups from other threads. It also has a timer,
 * which covers the heap's timers and the goroutines that the host's own calls have woken.
 *
 * Invariants:
 *   - During a step, and only then, GMPRT_SLOW_STEP is set and `step_until` is not 0.
 *   - A world's timers are looked at only where its own history decides: see `take_next`.
 *   - Once the descriptor exists, the inbox is idle whenever the main goroutine is running and the
 *     descriptor is not yet readable. So a waker on another thread interrupts the poller.
 */
#include "heap/internal.h"

enum { AT_ONCE = GMPRT_NOWAIT + 1 };

/* Changing worlds */

static void move_queue(gmprt_heap_queue *to, gmprt_heap_queue *from) {
  *to = *from;
  to->youngest = &to->fresh;
  gmprt_list_init(&to->fresh);
  if (!gmprt_list_is_empty(&from->fresh)) { /* The new head takes the old one's place. */
    gmprt_list_insert_after(&from->fresh, &to->fresh);
    gmprt_list_remove(&from->fresh);
  }
  gmprt_list_init(&from->fresh);
}

/* Others tell picks apart by `switches`, so it only goes forward, to the world's own low bits. */
static void enter(gmprt_heap *heap, gmprt_world *world) {
  gmprt_world *old = heap->world;
  if (world == old)
    return;
  old->saved.ready = heap->job.ready;
  old->saved.random = heap->job.random;
  old->saved.switches = heap->switches;
  move_queue(&old->saved.queue, &heap->queue);
  heap->world = world;
  heap->job.ready = world->saved.ready;
  heap->job.random = world->saved.random;
  heap->switches += (world->saved.switches - heap->switches) % GMPRT_FRESH_INTERVAL;
  move_queue(&heap->queue, &world->saved.queue);
  if (heap->queue.set_aside.head)
    heap->slow_path |= GMPRT_SLOW_ONCE;
}

/* Frames */

/* A member waits on its world, and so does a goroutine of the main heap. Those of other heaps wait
 * on one shared object. */
gmprt_status gmprt_frame_begin(gmprt_g *g) {
  gmprt_world *world = gmprt_world_or_root(g, &g->heap->root);
  if (gmprt_likely(g->in_world || g->heap->host))
    return gmprt_wait_on(g, &world->clock.object, &world->frame_waiters, "frame", GMPRT_NEVER);
  gmprt_runtime *rt = g->heap->rt;
  gmprt_frames *frames = &rt->heaps->frames;
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  gmprt_object_lock(&frames->object);
  gmprt_store_relaxed(&frames->has_waiters, true);
  gmprt_status status = gmprt_wait_on(g, &frames->object, &frames->waiters, "frame", GMPRT_NEVER);
  gmprt_object_unlock(&frames->object);
  return status;
}

/* A running clock is read once a step, so that a goroutine's frames add up to the time gone by. */
gmprt_time gmprt_frame_time(gmprt_heap *heap) {
  bool is_of_step = !heap->current->in_world && heap->root.step.began != 0;
  return is_of_step ? heap->root.step.began : gmprt_now_for(heap->rt, heap->current);
}

/* Relaxed: a wait that begins at the same moment is for the step after. */
static void wake_other_heaps(gmprt_heap *heap) {
  gmprt_frames *frames = &heap->rt->heaps->frames;
  gmprt_batch woken = {0};
  if (!gmprt_load_relaxed(&frames->has_waiters) || gmprt_is_forked(heap->rt))
    return;
  gmprt_object_lock(&frames->object);
  gmprt_store_relaxed(&frames->has_waiters, false);
  gmprt_waitq_claim_all(&frames->object, &frames->waiters, GMPRT_OK, &woken);
  gmprt_object_unlock(&frames->object);
  gmprt_wake_by_heap(heap, &woken);
}

/* The budget */

static void set_budget(gmprt_heap *heap, gmprt_time until) {
  gmprt_store_relaxed(&heap->step_until, until);
  gmprt_store_relaxed(&heap->unwatched_picks, 0);
}

/* Reading the clock costs a quarter as much as running a small goroutine. So while goroutines have
 * been quick, a few picks go by without a look: at most one for each millisecond that is left, so
 * that slow ones which follow do little harm. A tick or a preemption ends that stretch. */
GMPRT_NOINLINE bool gmprt_step_look_at_budget(gmprt_heap *heap) {
  enum { QUICK = 20 * GMPRT_MILLISECOND / 1000, LONGEST_STRIDE = 15 };
  gmprt_world *world = heap->world;
  gmprt_time until = gmprt_load_relaxed(&heap->step_until);
  gmprt_time now = until == GMPRT_NEVER ? 0 : gmprt_clock();
  gmprt_time stride = now - world->step.looked_at < QUICK ? 2 * world->step.stride + 1 : 0;
  stride = gmprt_earlier(gmprt_earlier(stride, LONGEST_STRIDE), (until - now) / GMPRT_MILLISECOND);
  world->step.stride = stride > 0 ? (uint32_t)stride : 0;
  world->step.looked_at = now;
  gmprt_store_relaxed(&heap->unwatched_picks, world->step.stride);
  return now >= until;
}

/* Steps */

bool gmprt_heap_stepper_must_yield(gmprt_heap *heap) {
  int64_t ticks = gmprt_load_relaxed(&heap->all_ticks);
  if (ticks - heap->worlds.yielded_at < GMPRT_TICKS_PER_SLICE || heap->current == heap->main ||
      heap->current->in_world || gmprt_clock_is_testing(heap->rt))
    return false;
  heap->worlds.yielded_at = ticks;
  return true;
}

/* Those that were put off go behind all that is new. */
static void gather(gmprt_heap *heap, gmprt_world *world) {
  gmprt_world_expire(world);
  gmprt_heap_ready_fresh(heap);
  gmprt_batch_join(&heap->job.ready, &world->next_step);
  gmprt_waitq_claim_all(&world->clock.object, &world->frame_waiters, GMPRT_OK, &heap->job.ready);
}

/* A step lasts no longer than the one around it. */
bool gmprt_world_begin_step(gmprt_world *world, gmprt_time until) {
  gmprt_heap *heap = world->heap;
  gmprt_world *outer = heap->world;
  heap->job.must_announce = false;
  if (world == &heap->root) {
    gmprt_store_relaxed(&heap->job.run_ticks, 0);
    wake_other_heaps(heap);
  }
  if (heap->host)
    gmprt_host_poll(heap);
  gmprt_heap_collect(heap);
  enter(heap, world);
  gather(heap, world);
  if (!heap->job.ready.head) {
    enter(heap, outer);
    if (heap->host)
      gmprt_host_announce(heap);
    return false;
  }
  gmprt_time outer_until = gmprt_load_relaxed(&heap->step_until);
  world->step.caller = heap->current;
  world->step.outer = outer;
  world->step.outer_until = outer_until;
  world->step.first_pick = heap->switches + 1;
  if (world == &heap->root && !gmprt_clock_is_stopped(heap->rt))
    world->step.began = gmprt_now(heap->rt);
  gmprt_retain(world);
  gmprt_g_set_status(heap->current, GMPRT_G_YIELDED);
  world->step.stride = 0;
  set_budget(heap, outer_until ? gmprt_earlier(until, outer_until) : until);
  heap->slow_path |= GMPRT_SLOW_STEP | GMPRT_SLOW_ONCE;
  return true;
}

static gmprt_g *end_step(gmprt_heap *heap, gmprt_world *world) {
  gmprt_g *caller = world->step.caller;
  heap->queue.youngest = &heap->queue.fresh;
  enter(heap, world->step.outer);
  set_budget(heap, world->step.outer_until);
  if (world->step.outer_until == 0)
    heap->slow_path &= ~GMPRT_SLOW_STEP;
  if (world == &heap->root)
    gmprt_host_begin_holding(heap);
  world->step.caller = NULL;
  world->step.began = 0;
  gmprt_release(world);
  return caller;
}

void gmprt_heap_end_steps(gmprt_heap *heap) {
  if (!gmprt_heap_is_stepping(heap))
    return;
  set_budget(heap, AT_ONCE);
  for (gmprt_world *world = heap->world; world->step.outer_until != 0; world = world->step.outer)
    world->step.outer_until = AT_ONCE;
}

/* The main goroutine's step is the host's loop, which cancellation leaves alone. */
void gmprt_step_check_caller(gmprt_heap *heap) {
  if (heap->world != &heap->root && gmprt_is_canceled(heap->rt, heap->world->step.caller))
    set_budget(heap, AT_ONCE);
}

/* Ticks decide when a pick comes here, so timers that are due already wait for an empty queue. */
static gmprt_g *take_next(gmprt_heap *heap, gmprt_world *world) {
  gmprt_g *g = gmprt_heap_take(heap);
  if (g)
    return g;
  gmprt_world_expire(world);
  return world->take(heap);
}

/* A heap that has nothing runnable would become idle, so it does not leave in the last pick. */
static bool must_leave_m(gmprt_heap *heap) {
  if (gmprt_heap_has_had_slice(heap))
    gmprt_step_check_caller(heap);
  if (!heap->host)
    return gmprt_heap_has_runnable(heap) && gmprt_heap_renew_slice(heap) &&
           gmprt_spawned_must_yield(heap);
  gmprt_host_poll_if_due(heap);
  return false;
}

/* Even a budget of nothing runs one goroutine, so that the caller always makes progress. */
gmprt_g *gmprt_step_find(gmprt_heap *heap) {
  gmprt_world *world = heap->world;
  if (must_leave_m(heap)) {
    heap->switches--; /* The pick is made again, and must count once. */
    return NULL;
  }
  if (heap->switches != world->step.first_pick && gmprt_step_look_at_budget(heap)) {
    gmprt_world_expire(world);
    world->overruns += gmprt_heap_has_runnable(heap) || world->step.has_preempted;
    world->step.has_preempted = false;
    return end_step(heap, world);
  }
  gmprt_g *g = take_next(heap, world);
  return g ? g : end_step(heap, world);
}

/* Telling the host */

static bool is_put_off(const gmprt_world *world) {
  return world->next_step.head || !gmprt_list_is_empty(&world->frame_waiters);
}

/* When the heap next has work, on the real clock. */
static gmprt_time next_work(gmprt_heap *heap) {
  const gmprt_g_link *inbox = gmprt_load_relaxed(&heap->job.inbox);
  bool has_work = gmprt_heap_has_runnable(heap) || is_put_off(&heap->root) ||
                  (inbox && inbox != &gmprt_idle_inbox);
  return has_work ? AT_ONCE : gmprt_timers_next(&heap->job.timers, heap->rt);
}

gmprt_time gmprt_world_time_to_work(gmprt_world *world) {
  if (world == &world->heap->root)
    return gmprt_time_until(next_work(world->heap));
  gmprt_time first = gmprt_timer_queue_first(&world->clock.timers);
  if (world->saved.ready.head || !gmprt_list_is_empty(&world->saved.queue.fresh) ||
      is_put_off(world) || first <= world->clock.now)
    return 0;
  return first == GMPRT_NEVER ? first : first - world->clock.now;
}

GMPRT_NOINLINE void gmprt_host_announce(gmprt_heap *heap) {
  if (!heap->host->has_pollfd || heap->current != heap->main || gmprt_is_forked(heap->rt))
    return;
  gmprt_heap_try_idle(heap);
  gmprt_time when = next_work(heap);
  heap->job.must_announce = when != AT_ONCE;
  gmprt_pollset_set_alarm(gmprt_poller_set(heap->rt->host_poller),
                          gmprt_host_until_reminder(heap->host, when));
}

gmprt_status gmprt_heap_pollfd(gmprt_heap *heap, gmprt_fd *fd) {
  if (!heap->host->has_pollfd && gmprt_is_forked(heap->rt))
    return GMPRT_FORKED;
  gmprt_status status = gmprt_pollset_fd(gmprt_poller_set(heap->rt->host_poller), fd);
  if (status == GMPRT_OK && !heap->host->has_pollfd) {
    heap->host->has_pollfd = true;
    gmprt_host_announce(heap);
  }
  return status;
}
