/* stall.c: the warning that a goroutine has kept its siblings waiting for a second.
 *
 * One that runs Lua finds that out for itself, when its slices end. One that sits in a foreign call
 * cannot, so the watcher looks at each heap that is awake and has more than one goroutine. It
 * names the culprit at once. The call may return at any moment, so the watcher cannot walk the
 * stack: it sets a return hook, and the goroutine gives its own.
 *
 * Invariants:
 *   - A goroutine is reported once, by whichever of the two notices first.
 *   - The watcher writes to a coroutine only while the heaps are locked and that heap is `pinned`.
 *   - With no such heap the watcher sleeps, having set `lua_rt->unwatched`. So it does while the
 *     main goroutine keeps nobody waiting, since that is how a host looks when it is idle.
 */
#include "inspect/inspector.h"
#include "platform/preempt_timer.h"

#define STALL GMPRT_SECOND
#define INTERVAL (100 * GMPRT_MILLISECOND)

static const char busy_message[] =
    "a goroutine has kept its siblings waiting for over a second. It cannot be preempted, as it "
    "may share data with them, is the main goroutine, or is under a C call. Call gmp.yield() "
    "now and then, wrap the work in gmp.preemptible, or move it to another heap with "
    "gmp.spawn or gmp.offload";

static const char blocked_message[] =
    "a goroutine has kept its siblings waiting for over a second. It is in a foreign call, which "
    "holds up its whole heap. Use gmp.sleep, gmp.net, gmp.fs or gmp.process instead, or move the "
    "call to another heap with gmp.spawn or gmp.offload. Its stack follows when the call returns";

static const char returned_message[] =
    "the foreign call that kept its siblings waiting has returned";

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

static gmprt_lua_failure *
make_warning(gmprt_lua_rt *lua_rt, const gmprt_lua_goroutine_record *culprit, const char *message) {
  gmprt_lua_failure *warning = NULL;
  gmprt_lua_dump_buffer buffer = {0};
  gmprt_lua_output out = {0};
  gmprt_lua_dump_buffer_add(&buffer, culprit);
  if (!buffer.lost)
    gmprt_lua_dump_buffer_print(&buffer, &out);
  char *text = out.buffer.bytes;
  if (text && (warning = gmprt_lua_failure_of_text(lua_rt, message, strlen(message), text)))
    warning->severity = GMPRT_LUA_WARNING;
  free(text);
  gmprt_lua_dump_buffer_free(&buffer);
  return warning;
}

static gmprt_lua_failure *warn_of_current(gmprt_lua_heap *heap, const char *state,
                                          const char *message) {
  gmprt_lua_goroutine_record record;
  uint32_t now = gmprt_lua_read_coarse_clock(heap->lua_rt);
  gmprt_lua_describe(&record, heap, gmprt_lua_current(heap), state, now);
  return make_warning(heap->lua_rt, &record, message);
}

gmprt_lua_failure *gmprt_lua_stall_warning(gmprt_lua_heap *heap, const char *message) {
  bool is_first = is_first_warning(heap->lua_rt->inspector, gmprt_lua_current(heap)->id);
  return is_first ? warn_of_current(heap, NULL, message ? message : busy_message) : NULL;
}

/* The return from a foreign call */

/* On stderr this continues the warning. For on_error it has to be a second one. */
void gmprt_lua_report_return(gmprt_lua_heap *heap) {
  if (gmprt_likely(!gmprt_load_relaxed(&heap->heap_stats.stalled)) ||
      atomic_exchange(&heap->heap_stats.stalled, 0) != (uint64_t)heap->base.switches + 1 ||
      !gmprt_load_relaxed(&heap->active) || gmprt_lua_current(heap) == &heap->finalizer_g)
    return;
  gmprt_lua_current(heap)->warned = true;
  gmprt_lua_failure *warning = warn_of_current(heap, gmprt_lua_foreign_call, returned_message);
  if (warning && gmprt_load_relaxed(&heap->lua_rt->has_on_error))
    gmprt_lua_failure_report(heap, warning, 0);
  else if (warning)
    (void)fprintf(stderr, "gmp: %s\n%s\n", returned_message, warning->traceback);
  gmprt_lua_failure_release(warning);
}

static void return_hook(lua_State *L, lua_Debug *frame) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  (void)frame;
  lua_pop(L, 1);
  gmprt_lua_reset_hook(L);
  gmprt_preempt_timer_rest(false);
  if (heap)
    gmprt_lua_report_return(heap);
}

bool gmprt_lua_is_return_hook(lua_Hook hook) { return hook == return_hook; }

/* The state's main thread needs no pin, as it outlives the preemption timer. */
bool gmprt_lua_hook_return(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  if (atomic_load(&heap->active) != heap->L || gmprt_load_relaxed(&heap->hook.traps[0].L))
    return false;
  gmprt_vm_set_return_hook(heap->L, return_hook, gmprt_lua_idle_hook, gmprt_copy_racy);
  return lua_gethook(heap->L) == return_hook;
}

/* Looking into a heap that seems stalled. Every pointer that a copy holds may be stale. */

#define COPY(to, from) gmprt_copy_racy(&(to), from, sizeof(to))

typedef struct stall_check {
  const gmprt_lua_heap *heap; /* Compared, never used: it may have ended. NULL for none. */
  gmprt_heap_view view;
  bool only_events; /* Nobody was known to be runnable, but the poller had something. */
} stall_check;

static bool has_ready_descriptor(const gmprt_g *g) {
  gmprt_descriptor seen;
  gmprt_object_type type;
  const gmprt_descriptor *descriptor = (const gmprt_descriptor *)g->waiter.object;
  if (!g->reason || g->waiter_count != 1 || !COPY(seen, descriptor) ||
      !COPY(type, seen.object.type) || type.destroy != gmprt_descriptor_destroy)
    return false;
  for (gmprt_direction way = GMPRT_READ; way <= GMPRT_WRITE; way++)
    if (seen.ready_queue[way].next != &descriptor->ready_queue[way] &&
        gmprt_fd_check(seen.fd, way) == GMPRT_OK)
      return true;
  return false;
}

/* The poller also has events for descriptors that nobody waits on. The count, which leaves out the
 * reporter, bounds a walk that has gone astray. */
static bool any_has_ready_descriptor(const gmprt_lua_heap *heap) {
  gmprt_lua_g seen;
  if (!COPY(seen, &heap->main) || !COPY(seen.link, &heap->goroutines))
    return false;
  for (size_t left = gmprt_load_relaxed(&heap->base.goroutines); !has_ready_descriptor(&seen.base);
       left--)
    if (left == 0 || seen.link.next == &heap->goroutines ||
        !COPY(seen, gmprt_container_of(seen.link.next, gmprt_lua_g, link)))
      return false;
  return true;
}

/* Copies the goroutine that the view shows, if it is in a foreign call. The copy is sound if the
 * goroutine was running both before and after it was made. */
static bool copy_culprit(gmprt_lua_heap *heap, const gmprt_heap_view *view, gmprt_lua_g *seen) {
  uint32_t switches;
  lua_State *active = atomic_load(&heap->active);
  return view->running != &heap->finalizer_g.base &&
         gmprt_vm_seems_in_c(active, active == heap->L, gmprt_copy_racy) &&
         COPY(*seen, view->running) && atomic_load(&heap->active) &&
         COPY(switches, &heap->base.switches) && switches == view->switches;
}

/* The hook goes on the goroutine's own coroutine, since the pin keeps no other alive. If a hook is
 * there already, the stack is given when the slice ends. */
static bool describe_culprit(gmprt_lua_heap *heap, const gmprt_heap_view *view,
                             gmprt_lua_goroutine_record *record) {
  gmprt_lua_g seen;
  atomic_exchange(&heap->heap_stats.pinned, 1);
  bool is_due = copy_culprit(heap, view, &seen) && !seen.warned &&
                is_first_warning(heap->lua_rt->inspector, seen.id);
  if (is_due) {
    lua_State *L = view->is_main ? heap->L : seen.coroutine;
    atomic_store(&heap->heap_stats.stalled, (uint64_t)view->switches + 1);
    if (gmprt_load_relaxed(&heap->hook.traps[0].L) != L)
      gmprt_vm_set_return_hook(L, return_hook, gmprt_lua_idle_hook, gmprt_copy_racy);
  }
  atomic_store(&heap->heap_stats.pinned, 0);
  if (is_due)
    gmprt_lua_describe_stalled(record, heap, &seen, gmprt_lua_read_coarse_clock(heap->lua_rt));
  return is_due;
}

/* Only the main heap has a poller of its own, and it outlives the watcher. */
static void run_stall_check(gmprt_lua_rt *lua_rt, const stall_check *check) {
  gmprt_lua_goroutine_record record;
  bool is_due = false;
  if (check->only_events && !any_has_ready_descriptor(lua_rt->main))
    return;
  gmprt_heaps_lock(lua_rt->rt);
  gmprt_each_heap(heap, lua_rt->rt) {
    if ((gmprt_lua_heap *)heap == check->heap)
      is_due = describe_culprit((gmprt_lua_heap *)heap, &check->view, &record);
  }
  gmprt_heaps_unlock(lua_rt->rt);
  gmprt_lua_failure *warning = is_due ? make_warning(lua_rt, &record, blocked_message) : NULL;
  if (warning)
    gmprt_lua_failure_report(lua_rt->main, warning, 0);
  gmprt_lua_failure_release(warning);
}

/* Watching */

/* Returns whether the heap has switched, or reached the end of a slice, since the last look. */
static bool note_progress(gmprt_lua_heap_stats *heap_stats, const gmprt_heap_view *view) {
  unsigned updates = gmprt_load_relaxed(&heap_stats->updates);
  bool moved = !view->running || view->switches != heap_stats->watch.switches ||
               updates != heap_stats->watch.updates;
  if (moved)
    heap_stats->watch = (gmprt_lua_watch){.switches = view->switches, .updates = updates};
  return moved;
}

/* Returns how soon the heap needs another look. Fills in `check`, if that is free and due. */
static gmprt_time watch_heap(gmprt_lua_inspector *inspector, gmprt_lua_heap *heap,
                             stall_check *check) {
  gmprt_lua_watch *watch = &heap->heap_stats.watch;
  if (gmprt_load_relaxed(&heap->base.goroutines) < 2 || gmprt_heap_is_idle(&heap->base))
    return GMPRT_NEVER;
  gmprt_heap_view view = gmprt_view_heap(&heap->base);
  bool moved = note_progress(&heap->heap_stats, &view);
  bool has_runnable = view.has_runnable || view.until_timer <= 0;
  if (view.is_main && inspector->main_is_settled)
    return GMPRT_NEVER;
  if (!view.running || !(has_runnable || view.has_events)) {
    watch->waiting_since = 0;
    return view.is_main && !moved ? view.until_timer : 0;
  }
  if (watch->waiting_since == 0)
    watch->waiting_since = gmprt_clock();
  if (!watch->is_settled && !check->heap && gmprt_clock() - watch->waiting_since >= STALL) {
    watch->is_settled = true;
    inspector->main_is_settled |= view.is_main;
    *check = (stall_check){heap, view, .only_events = !has_runnable};
  }
  return 0;
}

static gmprt_time watch_heaps(gmprt_lua_inspector *inspector) {
  gmprt_runtime *rt = inspector->lua_rt->rt;
  stall_check check = {0};
  gmprt_time pause = GMPRT_NEVER;
  gmprt_heaps_lock(rt);
  gmprt_each_heap(heap, rt) {
    pause = gmprt_earlier(pause, watch_heap(inspector, (gmprt_lua_heap *)heap, &check));
  }
  gmprt_heaps_unlock(rt);
  if (check.heap)
    run_stall_check(inspector->lua_rt, &check);
  return pause;
}

/* Once woken it waits before it looks, or a busy server would wake it for every request. It looks
 * once more after setting the flag, for a heap that woke too soon to see that. */
gmprt_time gmprt_lua_watch_stalls(gmprt_lua_inspector *inspector, gmprt_time due) {
  gmprt_lua_rt *lua_rt = inspector->lua_rt;
  gmprt_time now = gmprt_clock();
  if (now < due)
    return atomic_load(&lua_rt->unwatched) ? due : gmprt_earlier(due, now + INTERVAL);
  gmprt_time pause = watch_heaps(inspector);
  if (pause > 0) {
    atomic_store(&lua_rt->unwatched, true);
    gmprt_heap_request_pause(&lua_rt->main->base);
    pause = watch_heaps(inspector);
  }
  if (pause == 0)
    atomic_store(&lua_rt->unwatched, false);
  return gmprt_time_add(gmprt_clock(), pause > INTERVAL ? pause : INTERVAL);
}
