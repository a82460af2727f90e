/* stall.c: the warning that a goroutine has kept its siblings waiting for a second.
 *
 * One that runs Lua finds that out for itself, when its slices end. One that sits in a foreign call
 * cannot, so the watcher glances at each heap that is awake and has more than one goroutine. It
 * reads the culprit's stack in a snapshot.
 *
 * Invariants:
 *   - A goroutine is reported once, by whichever of the two notices first.
 *   - With no such heap the watcher sleeps, having set `world->unwatched`. So it does while the
 *     main goroutine keeps nobody waiting, since that is how a host looks when it is idle.
 */
#include <poll.h>

#include "core/failure.h"
#include "inspect/inspector.h"
#include "poll/descriptor.h"

#define STALL GMPRT_SECOND

static const char busy_message[] =
    "a goroutine has kept its siblings waiting for over a second. It cannot be preempted, as it "
    "may share data with them, is the main goroutine, or is under a C call. Call gmp.yield() "
    "now and then, wrap the work in gmp.preemptible, or move it to another heap with "
    "gmp.spawn or gmp.offload";

static const char blocked_message[] =
    "a goroutine has kept its siblings waiting for over a second. It is in a foreign call, which "
    "holds up its whole heap. Use gmp.sleep, gmp.net, gmp.fs or gmp.process instead, or move the "
    "call to another heap with gmp.spawn or gmp.offload";

/* The warning */

static bool is_first_warning(gmprt_lua_inspector *inspector, uint64_t id) {
  bool is_first = true;
  gmprt_lock_acquire(&inspector->warnings_lock);
  for (size_t i = 0; i < GMPRT_LUA_WARNINGS_KEPT; i++)
    is_first = is_first && inspector->warned[i] != id;
  if (is_first)
    inspector->warned[inspector->warning_count++ % GMPRT_LUA_WARNINGS_KEPT] = id;
  gmprt_lock_release(&inspector->warnings_lock);
  return is_first;
}

/* Frees the census, which has the culprit or is empty. */
static gmprt_lua_failure *make_warning(gmprt_lua_world *world, gmprt_lua_census *census,
                                       const char *message) {
  gmprt_lua_failure *warning = NULL;
  char *text = NULL;
  size_t length;
  bool is_due = census->count > 0 && is_first_warning(world->inspector, census->last_id);
  FILE *out = is_due ? open_memstream(&text, &length) : NULL;
  if (out) {
    gmprt_lua_census_print(census, out);
    (void)fclose(out);
  }
  if (text && (warning = gmprt_lua_failure_of_text(world, message, strlen(message), text)))
    warning->severity = GMPRT_LUA_WARNING;
  free(text);
  gmprt_lua_census_free(census);
  return warning;
}

gmprt_lua_failure *gmprt_lua_stall_warning(gmprt_lua_heap *heap) {
  gmprt_lua_census census = {.now = gmprt_lua_wind_clock(heap->world)};
  gmprt_lua_portray(&census, heap, gmprt_lua_current(heap), NULL);
  return make_warning(heap->world, &census, busy_message);
}

/* Looking into a heap that seems stalled, in a snapshot */

typedef struct inquest {
  gmprt_runtime *rt;
  const gmprt_lua_heap *heap; /* Compared, never used: it may have ended. NULL for none. */
  uint32_t switches;
  bool only_events; /* Nobody was known to be runnable, but the poller had something. */
  gmprt_lua_census census;
} inquest;

static bool has_ready_descriptor(const gmprt_g *g) {
  const gmprt_object *object = g->reason && g->waiter_count == 1 ? g->waiters[0].object : NULL;
  if (!object || object->type->destroy != gmprt_descriptor_destroy)
    return false;
  const gmprt_descriptor *descriptor = (const gmprt_descriptor *)object;
  bool reads = !gmprt_list_is_empty(&descriptor->ready_queue[GMPRT_READ]);
  bool writes = !gmprt_list_is_empty(&descriptor->ready_queue[GMPRT_WRITE]);
  struct pollfd wanted = {descriptor->fd, (short)((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)),
                          0};
  return poll(&wanted, 1, 0) > 0;
}

/* The poller also has events for descriptors that nobody waits on. */
static bool any_has_ready_descriptor(const gmprt_lua_heap *heap) {
  gmprt_list_each(link, &heap->goroutines) {
    if (has_ready_descriptor(&gmprt_container_of(link, gmprt_lua_g, link)->base))
      return true;
  }
  return has_ready_descriptor(&heap->main.base);
}

static void portray_culprit(void *context) {
  inquest *job = context;
  gmprt_each_heap(base, job->rt) {
    gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
    const gmprt_lua_g *g = gmprt_lua_current(heap);
    if (heap != job->heap || base->switches != job->switches || !g || g == &heap->janitor ||
        g->warned || (job->only_events && !any_has_ready_descriptor(heap)))
      continue;
    const char *state = gmprt_lua_state_from_outside(heap);
    if (state == gmprt_lua_foreign_call)
      gmprt_lua_portray(&job->census, heap, g, state);
  }
}

static void hold_inquest(gmprt_lua_world *world, inquest *job) {
  job->census.now = gmprt_lua_wind_clock(world);
  gmprt_lua_census_snapshot(&job->census, job->rt, portray_culprit, job);
  gmprt_lua_failure *warning = make_warning(world, &job->census, blocked_message);
  if (warning)
    gmprt_lua_failure_report(world->main, warning, 0);
  gmprt_lua_failure_release(warning);
}

/* Watching */

/* Returns whether the heap has switched, or reached the end of a slice, since the last glance. */
static bool note_progress(gmprt_lua_vitals *vitals, const gmprt_glance *glance) {
  unsigned stocktakings = gmprt_peek(&vitals->stocktakings);
  bool moved = !glance->is_running || glance->switches != vitals->watch.switches ||
               stocktakings != vitals->watch.stocktakings;
  if (moved)
    vitals->watch = (gmprt_lua_watch){.switches = glance->switches, .stocktakings = stocktakings};
  return moved;
}

/* Returns how soon the heap needs another glance. Fills in `job`, if that is free and it is due. */
static gmprt_time watch_heap(gmprt_lua_inspector *inspector, gmprt_lua_heap *heap, inquest *job) {
  gmprt_lua_watch *watch = &heap->vitals.watch;
  if (gmprt_peek(&heap->base.goroutines) < 2 || gmprt_heap_is_idle(&heap->base))
    return GMPRT_NEVER;
  gmprt_glance glance = gmprt_heap_glance(&heap->base);
  bool moved = note_progress(&heap->vitals, &glance);
  bool has_runnable = glance.has_runnable || glance.until_timer <= 0;
  if (glance.is_main && inspector->main_is_settled)
    return GMPRT_NEVER;
  if (!glance.is_running || !(has_runnable || glance.has_events)) {
    watch->waiting_since = 0;
    return glance.is_main && !moved ? glance.until_timer : 0;
  }
  if (watch->waiting_since == 0)
    watch->waiting_since = gmprt_clock();
  if (!watch->is_settled && !job->heap && gmprt_clock() - watch->waiting_since >= STALL) {
    watch->is_settled = true;
    inspector->main_is_settled |= glance.is_main;
    *job = (inquest){job->rt, heap, glance.switches, .only_events = !has_runnable};
  }
  return 0;
}

static gmprt_time watch_heaps(gmprt_lua_inspector *inspector) {
  inquest job = {.rt = inspector->world->rt};
  gmprt_time pause = GMPRT_NEVER;
  gmprt_heaps_lock(job.rt);
  gmprt_each_heap(heap, job.rt) {
    pause = gmprt_earlier(pause, watch_heap(inspector, (gmprt_lua_heap *)heap, &job));
  }
  gmprt_heaps_unlock(job.rt);
  if (job.heap)
    hold_inquest(inspector->world, &job);
  return pause;
}

/* It looks once more after setting the flag, for a heap that woke too soon to see that. */
gmprt_time gmprt_lua_watch_stalls(gmprt_lua_inspector *inspector) {
  gmprt_lua_world *world = inspector->world;
  gmprt_time pause = watch_heaps(inspector);
  if (pause > 0) {
    atomic_store(&world->unwatched, true);
    gmprt_heap_request_pause(&world->main->base);
    pause = watch_heaps(inspector);
  }
  if (pause == 0)
    atomic_store(&world->unwatched, false);
  return gmprt_time_add(gmprt_clock(),
                        pause > GMPRT_LUA_WATCH_INTERVAL ? pause : GMPRT_LUA_WATCH_INTERVAL);
}
