/* preempt.c: what happens when a goroutine's slice ends while it is running Lua.
 *
 * The ticker's signal sets a hook, and the hook decides; a standing one would halve the speed of a
 * tight loop. Other heaps may always run then. Siblings may only where nobody can tell, because the
 * goroutine is private, or where it has asked for that. A canceled goroutine is stopped where
 * runaway.c says.
 *
 * Invariants:
 *   - The hook is set only by the thread that runs the state: while a slice is ending, or while the
 *     running goroutine is canceled or must keep to a step's budget.
 *   - A hook of the user's goes on getting its events meanwhile, and is put back afterwards.
 *   - traps[1] is set only while traps[0] is.
 */
#include "core/internal.h"
#include "inspect/inspect.h"
#include "transfer/transfer.h"

#define STALL GMPRT_SECOND

/* Standing hooks */

#ifdef GMPRT_TSAN
/* TSan holds a signal back until the thread calls a function that it intercepts. */
static void standing_hook(lua_State *L, lua_Debug *frame) {
  (void)L, (void)frame;
  gmprt_clock();
}
#else
#define standing_hook NULL
#endif

void gmprt_lua_reset_hook(lua_State *L) { lua_sethook(L, standing_hook, LUA_MASKCOUNT, 10000); }

static void slice_hook(lua_State *L, lua_Debug *frame);

bool gmprt_lua_has_user_hook(lua_State *L) {
  lua_Hook hook = gmprt_lua_thread_of(L)->hook;
  return hook && hook != standing_hook && hook != slice_hook;
}

/* Arming. The signal handler does this too. */

/* Makes the handler keep off the traps meanwhile. It would take one that is half set or half
 * cleared for one that the user has set a hook over. */
static void set_handling(gmprt_lua_heap *heap, bool handling) {
  atomic_signal_fence(memory_order_seq_cst);
  gmprt_store_relaxed(&heap->handling_traps, handling);
  atomic_signal_fence(memory_order_seq_cst);
}

/* A user's count hook keeps its count, and ours fires with it. The profiler's sample is taken
 * on return too, while a C function's frame is still there. */
static void set_trap(gmprt_lua_heap *heap, gmprt_lua_trap *trap, lua_State *L) {
  int sampling = gmprt_load_relaxed(&heap->base.samples) > 0 ? LUA_MASKRET : 0;
  lua_State *armed = NULL;
  if (!atomic_compare_exchange_strong(&trap->L, &armed, L))
    return;
  trap->hook = gmprt_lua_has_user_hook(L) ? lua_gethook(L) : NULL;
  trap->mask = trap->hook ? lua_gethookmask(L) : 0;
  trap->count = lua_gethookcount(L);
  lua_sethook(L, slice_hook, trap->mask | LUA_MASKCOUNT | sampling,
              trap->mask & LUA_MASKCOUNT ? trap->count : 1);
}

static void clear_trap(gmprt_lua_trap *trap) {
  lua_State *L = gmprt_load_relaxed(&trap->L);
  bool is_set = L && lua_gethook(L) == slice_hook;
  if (is_set && trap->hook)
    lua_sethook(L, trap->hook, trap->mask, trap->count);
  else if (is_set)
    gmprt_lua_reset_hook(L);
  atomic_store(&trap->L, NULL);
}

GMPRT_NOINLINE void gmprt_lua_disarm(gmprt_lua_heap *heap) {
  gmprt_lua_sample(heap, gmprt_load_relaxed(&heap->traps[0].L));
  if (heap->search)
    gmprt_lua_stop_following(heap);
  heap->seeking = heap->standing = heap->stopping = false;
  set_handling(heap, true);
  clear_trap(&heap->traps[0]);
  clear_trap(&heap->traps[1]);
  set_handling(heap, false);
}

static bool is_stepping(const gmprt_lua_heap *heap) {
  return heap->seeking || gmprt_lua_search_is_stepping(heap);
}

/* Sets trap `number` on `L`, for the events that are wanted now and every `count` instructions. */
static void listen(gmprt_lua_heap *heap, int number, lua_State *L, int count) {
  gmprt_lua_trap *trap = &heap->traps[number];
  set_handling(heap, true);
  if (lua_gethook(L) != slice_hook) /* The user may have set a hook over ours. */
    gmprt_store_relaxed(&trap->L, NULL);
  set_trap(heap, trap, L);
  count = is_stepping(heap) ? 1 : trap->mask & LUA_MASKCOUNT ? trap->count : count;
  int events = gmprt_lua_search_events(heap) | (heap->seeking ? LUA_MASKCALL : 0);
  lua_sethook(L, slice_hook, trap->mask | LUA_MASKCOUNT | events, count);
  set_handling(heap, false);
}

void gmprt_lua_arm(gmprt_lua_heap *heap) {
  gmprt_lua_follow(heap);
  gmprt_store_relaxed(&heap->ticked, true);
  listen(heap, 0, gmprt_load_relaxed(&heap->active), 1);
}

static void stand(gmprt_lua_heap *heap, bool minds_budget) {
  enum { INSTRUCTIONS = 2000 };
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  minds_budget &= (g->preemptible || g->preempted) && gmprt_load_relaxed(&heap->base.step_until);
  if (gmprt_load_relaxed(&heap->active) && (gmprt_lua_follow(heap) || minds_budget)) {
    heap->standing = true;
    listen(heap, 0, gmprt_load_relaxed(&heap->active), INSTRUCTIONS);
  }
}

/* Ticks are too coarse for a frame's budget, and a finer timer would cause EINTR. So during a step,
 * a goroutine that is likely to need preempting pays for a standing hook. */
GMPRT_NOINLINE void gmprt_lua_stand_hook(gmprt_lua_heap *heap) { stand(heap, true); }

/* The main goroutine is the host's own code, and the host may have passed the state to another
 * thread. So its hook is set only inside a call of gmp's, or once it looks like holding up its
 * siblings. */
static bool main_needs_hook(const gmprt_lua_heap *heap) {
  const gmprt_heap *base = &heap->base;
  if (heap->main.base.cancel_at != GMPRT_NEVER || heap->main.preemptible)
    return true;
  return !heap->main.warned && gmprt_load_relaxed(&base->goroutines) > 1 &&
         gmprt_heap_run_time(base) >= STALL / 4 && !gmprt_heap_has_changed_thread(base);
}

void gmprt_lua_on_tick(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  lua_State *L = gmprt_load_relaxed(&heap->active);
  lua_State *armed = gmprt_load_relaxed(&heap->traps[0].L);
  bool is_inspected = gmprt_lua_note_tick(heap, L);
  if (!L || gmprt_load_relaxed(&heap->handling_traps) ||
      (base->current == base->main && !main_needs_hook(heap) && !is_inspected))
    return;
  gmprt_store_relaxed(&heap->ticked, true);
  /* Under a line hook Lua counts down all the time, and may have overwritten the last tick's 1. */
  if (armed == L && lua_gethook(L) == slice_hook && lua_gethookcount(L) == 1)
    lua_sethook(L, slice_hook, lua_gethookmask(L), 1);
  if (armed == L && lua_gethook(L) != slice_hook) /* The user has set a hook over ours. */
    gmprt_store_relaxed(&heap->traps[0].L, NULL);
  else if (armed == L && L != heap->L) /* No Lua ran there: perhaps a callback runs on `heap->L`. */
    set_trap(heap, &heap->traps[1], heap->L);
  set_trap(heap, &heap->traps[0], L);
}

/* Deciding */

static void switch_to_sibling(lua_State *L, gmprt_lua_heap *heap) {
  if (gmprt_heap_may_park(&heap->base) != GMPRT_PENDING)
    return;
  gmprt_lua_current(heap)->preempted = true;
  gmprt_heap_preempt(&heap->base);
  gmprt_lua_park_here(L, heap);
  gmprt_lua_check_uncaught(L, heap);
}

/* A search of the heap waits until the goroutine has run for about as long as that would take, and
 * for twice as long after each failure. */
static bool may_search(lua_State *L, const gmprt_lua_heap *heap) {
  enum { PER_KILOBYTE = 1000, SMALL_HEAP = 4096 };
  gmprt_time cost = (lua_gc(L, LUA_GCCOUNT) - SMALL_HEAP) * (gmprt_time)PER_KILOBYTE;
  gmprt_time run_time = gmprt_heap_run_time(&heap->base);
  return run_time >= cost && run_time >= 2 * heap->searched_at;
}

static void begin_judging(gmprt_lua_heap *heap, bool holds_nothing_shared) {
  heap->judged_switch = heap->base.switches;
  heap->holds_nothing_shared = holds_nothing_shared;
  heap->searched_at = 0;
}

/* Asked again at each slice, since what its variables hold may change. Sharing through them is
 * final. With a NULL `frame`, what it holds already is not in question. */
static bool is_private(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (g->shares_state)
    return false;
  bool searching = frame && may_search(L, heap);
  if (searching)
    heap->searched_at = gmprt_heap_run_time(&heap->base) + 1;
  gmprt_lua_push_root(L, g);
  gmprt_lua_verdict verdict = gmprt_lua_judge(L, heap, frame, searching);
  g->shares_state |= verdict == GMPRT_LUA_SHARING;
  return verdict == GMPRT_LUA_PRIVATE;
}

/* One that comes back to harmless variables can take nothing shared from them until it blocks, so
 * its frames are not looked at again before then. */
static bool switch_if_private(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame) {
  if (heap->judged_switch != heap->base.switches)
    begin_judging(heap, false);
  if (!is_private(L, heap, heap->holds_nothing_shared ? NULL : frame))
    return false;
  switch_to_sibling(L, heap);
  begin_judging(heap, is_private(L, heap, NULL));
  return true;
}

static void watch_stall(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (heap->stall_since == 0 || heap->stall_switch != heap->base.switches) {
    heap->stall_switch = heap->base.switches;
    heap->stall_since = gmprt_clock();
  } else if (!g->warned && gmprt_clock() - heap->stall_since >= STALL) {
    g->warned = true;
    gmprt_lua_report_stall(L, heap);
  }
}

/* The first time, the error is an ordinary one, so that code can catch it and clean up. If it then
 * runs for another slice, no pcall stops the error. */
static void stop_here(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  gmprt_lua_disarm(heap);
  gmprt_lua_end_search(heap, g);
  gmprt_lua_push_canceled(L);
  gmprt_lua_allow_hooks(L); /* Or a loop in a message handler could not be stopped. */
  if (g->overdue)
    gmprt_lua_unwind(L, heap);
  g->overdue = true;
  lua_error(L);
}

/* Steps through instructions until a loop's back edge or a function's entry. */
static void seek(gmprt_lua_heap *heap, const lua_Debug *frame) {
  heap->seeking = true;
  heap->seek_frame = frame->i_ci;
  heap->seek_position = (uintptr_t)gmprt_lua_frame_of(frame)->position;
  gmprt_lua_arm(heap);
}

static bool has_arrived(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  if (frame->event == LUA_HOOKCALL || frame->event == LUA_HOOKTAILCALL)
    return lua_getinfo(L, "S", frame) && frame->what[0] != 'C';
  if (frame->event != LUA_HOOKCOUNT)
    return false;
  uintptr_t position = (uintptr_t)gmprt_lua_frame_of(frame)->position;
  bool went_back = frame->i_ci == heap->seek_frame && position <= heap->seek_position;
  heap->seek_frame = frame->i_ci;
  if (!went_back)
    heap->seek_position = position;
  return went_back;
}

static bool is_under_c_frame(lua_State *L, gmprt_lua_heap *heap) {
  return heap->opaque > 0 || !lua_isyieldable(L) || L != gmprt_load_relaxed(&heap->active);
}

static bool has_asked(const gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  return g->preemptible || (g != &heap->main && gmprt_load_relaxed(&heap->lua_rt->preempt_all));
}

/* A loop that only tests a variable can end only if a sibling runs, so that changes no result. */
static void arrive(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (has_asked(heap, g) ||
      (frame->event == LUA_HOOKCOUNT && gmprt_lua_loop_only_tests(L, frame, heap->seek_position)))
    switch_to_sibling(L, heap);
  else if (!switch_if_private(L, heap, frame))
    watch_stall(L, heap, g);
}

static void end_slice(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame) {
  gmprt_lua_give_way_to_interrupt(L, heap);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  bool pinned = is_under_c_frame(L, heap);
  bool siblings_wait = gmprt_heap_checkpoint(&heap->base, !pinned);
  gmprt_lua_take_stock(heap);
  if (gmprt_is_canceled(heap->base.rt, &g->base))
    gmprt_lua_begin_search(heap, GMPRT_NEVER);
  if (!gmprt_heap_slice_is_over(&heap->base) && !gmprt_heap_budget_is_spent(&heap->base))
    return;
  if (!siblings_wait)
    heap->stall_since = 0;
  else if (!pinned && (has_asked(heap, g) || g != &heap->main))
    seek(heap, frame);
  else
    watch_stall(L, heap, g);
}

static bool wants(const gmprt_lua_trap *trap, int event) {
  return trap->mask & (event == LUA_HOOKTAILCALL ? LUA_MASKCALL : 1 << event);
}

/* Whether this event is one at which the hook has to decide anything. */
static bool is_due(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  if (heap->seeking)
    return has_arrived(L, heap, frame);
  return frame->event == LUA_HOOKCOUNT && (!heap->standing || gmprt_load_relaxed(&heap->ticked) ||
                                           gmprt_heap_budget_is_spent(&heap->base));
}

static void decide(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  bool seeking = heap->seeking, stopping = heap->stopping;
  gmprt_lua_disarm(heap);
  gmprt_store_relaxed(&heap->ticked, false);
  if (stopping && gmprt_is_canceled(heap->base.rt, heap->base.current))
    stop_here(L, heap);
  if (!seeking)
    end_slice(L, heap, frame);
  else if (!is_under_c_frame(L, heap))
    arrive(L, heap, frame);
}

static void slice_hook(lua_State *L, lua_Debug *frame) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_pop(L, 1);
  gmprt_lua_trap *trap = heap ? &heap->traps[gmprt_load_relaxed(&heap->traps[0].L) != L] : NULL;
  if (!trap || gmprt_load_relaxed(&trap->L) != L) { /* A new coroutine copied it from its maker. */
    gmprt_lua_reset_hook(L);
    return;
  }
  gmprt_lua_sample(heap, L);
  if (wants(trap, frame->event) && !(is_stepping(heap) && frame->event == LUA_HOOKCOUNT))
    trap->hook(L, frame);
  gmprt_lua_finding finding =
      heap->search ? gmprt_lua_search_step(L, heap, frame) : GMPRT_LUA_GO_ON;
  if (finding == GMPRT_LUA_STOP_HERE)
    stop_here(L, heap);
  if (is_due(L, heap, frame))
    decide(L, heap, frame);
  else if (finding == GMPRT_LUA_NEW_SLICE) /* It may want other events now, or none. */
    gmprt_lua_disarm(heap);
  else
    return;
  stand(heap, !gmprt_heap_slice_is_over(&heap->base) && !gmprt_heap_budget_is_spent(&heap->base));
  if (heap->search && L != gmprt_load_relaxed(&heap->active))
    listen(heap, 1, L, 1);
}

/* gmp.preemptible. Slot 1 holds the earlier setting, and slot 2 the message handler. */

static int leave_preemptible(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  gmprt_lua_current(gmprt_lua_upheap(L))->preemptible = lua_toboolean(L, 1);
  return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) - 2 : gmprt_lua_rethrow(L, 2);
}

static int handled(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  return status == LUA_OK || status == LUA_YIELD ? lua_gettop(L) - 1 : gmprt_lua_rethrow(L, 1);
}

/* Takes a message handler, a function and its arguments. */
static int call_handled(lua_State *L) {
  return handled(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, 0, handled), 0);
}

/* The frames below have asked for this. A coroutine of its own tells them from those above. */
static int call_in_coroutine(lua_State *L, gmprt_lua_heap *heap) {
  lua_State *coroutine = lua_tothread(L, 3);
  lua_pushcfunction(coroutine, call_handled);
  lua_pushvalue(L, 2);
  lua_insert(L, 4);
  int status = gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L) - 3, 0);
  gmprt_lua_current(heap)->preemptible = lua_toboolean(L, 1);
  if (status == LUA_OK)
    return lua_gettop(L) - 3;
  if (status == LUA_YIELD)
    lua_pushliteral(L, "attempt to yield across gmp.preemptible");
  if (gmprt_lua_wind_up(L, heap, coroutine))
    return gmprt_lua_unwind(L, heap);
  return status == LUA_YIELD ? lua_error(L) : gmprt_lua_rethrow(L, 2);
}

int gmprt_lua_preemptible(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  bool needs_coroutine = L != g->coroutine || !lua_isyieldable(L);
  gmprt_lua_check_callable(L, 1);
  lua_pushboolean(L, g->preemptible);
  gmprt_lua_push_scope_handler(L);
  if (needs_coroutine)
    lua_newthread(L);
  lua_rotate(L, 1, 2 + needs_coroutine);
  gmprt_heap_watch_thread(&heap->base);
  g->preemptible = true;
  gmprt_lua_stand_hook(heap);
  return needs_coroutine ? call_in_coroutine(L, heap)
                         : gmprt_lua_call_in_scope(L, heap, 2, leave_preemptible);
}
