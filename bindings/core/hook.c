/* hook.c: getting control back from a goroutine that is running Lua.
 *
 * A hook that was always set would halve the speed of a tight loop. So the preemption timer's
 * signal sets one when a slice is over. The hook asks preempt/ whether to switch and, if so, waits
 * for a safe point: a loop's back edge or a function's entry. For a canceled goroutine it stays
 * set, and passes each event to runaway.c. In a heap that `halts`, it raises at each.
 *
 * Invariants:
 *   - The hook is set only by the thread that runs the state, or by that thread's signal handler.
 *   - A hook of the user's goes on getting its events meanwhile, and is put back afterwards.
 *   - traps[1] is set only while traps[0] is.
 */
#include "core/core.h"

#ifdef GMPRT_TSAN
/* TSan holds a signal back until the thread calls a function that it intercepts. */
static void idle_hook(lua_State *L, lua_Debug *frame) {
  (void)L, (void)frame;
  gmprt_clock();
}
#else
#define idle_hook NULL
#endif

const lua_Hook gmprt_lua_idle_hook = idle_hook;

void gmprt_lua_reset_hook(lua_State *L) { lua_sethook(L, idle_hook, LUA_MASKCOUNT, 10000); }

static void slice_hook(lua_State *L, lua_Debug *frame);

bool gmprt_lua_has_user_hook(lua_State *L) {
  lua_Hook hook = gmprt_vm_hook(L);
  return hook && hook != idle_hook && hook != slice_hook;
}

static bool halts(const gmprt_lua_heap *heap) { return gmprt_load_relaxed(&heap->hook.halts); }

/* Setting and clearing */

/* Makes the signal handler keep off the traps meanwhile. It would take one that is half set or half
 * cleared for one that the user has set a hook over. */
static void set_changing(gmprt_lua_heap *heap, bool changing) {
  atomic_signal_fence(memory_order_seq_cst);
  gmprt_store_relaxed(&heap->hook.changing, changing);
  atomic_signal_fence(memory_order_seq_cst);
}

/* Does nothing if the trap is set, unless the user has set a hook over ours. A user's count hook
 * keeps its count, and ours fires with it. The profiler's sample is taken on return too, while a C
 * function's frame is still there. */
static void set_trap(gmprt_lua_heap *heap, gmprt_lua_trap *trap, lua_State *L) {
  int sampling = gmprt_load_relaxed(&heap->base.samples) > 0 ? LUA_MASKRET : 0;
  lua_State *armed = gmprt_load_relaxed(&trap->L);
  if (armed && (armed != L || lua_gethook(L) == slice_hook))
    return;
  gmprt_store_relaxed(&trap->L, L);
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
  gmprt_lua_hook *hook = &heap->hook;
  heap->up->sample(heap, gmprt_load_relaxed(&hook->traps[0].L));
  if (hook->runaway)
    gmprt_lua_runaway_detach(heap);
  hook->seeks = hook->stays = hook->cancels = false;
  set_changing(heap, true);
  clear_trap(&hook->traps[0]);
  clear_trap(&hook->traps[1]);
  set_changing(heap, false);
}

/* Sets trap `number` on `L`, for the events that are wanted now and every `count` instructions. */
static void listen(gmprt_lua_heap *heap, int number, lua_State *L, int count) {
  gmprt_lua_trap *trap = &heap->hook.traps[number];
  set_changing(heap, true);
  set_trap(heap, trap, L);
  count = gmprt_lua_runaway_is_stepping(heap) || halts(heap) ? 1
          : trap->mask & LUA_MASKCOUNT                       ? trap->count
                                                             : count;
  int events = gmprt_lua_runaway_events(heap) |
               (heap->hook.seeks ? LUA_MASKCALL | LUA_MASKLINE : 0) |
               (halts(heap) ? LUA_MASKCALL : 0);
  lua_sethook(L, slice_hook, trap->mask | LUA_MASKCOUNT | events, count);
  set_changing(heap, false);
}

void gmprt_lua_arm(gmprt_lua_heap *heap) {
  gmprt_lua_runaway_attach(heap);
  gmprt_store_relaxed(&heap->hook.ticked, true);
  listen(heap, 0, gmprt_load_relaxed(&heap->active), 1);
}

/* Ticks are too coarse for a frame's budget, and a finer timer would cause EINTR. So during a step,
 * a goroutine that is likely to need preempting pays for a hook that stays. */
static void keep_hook(gmprt_lua_heap *heap, bool minds_budget) {
  enum { INSTRUCTIONS = 2000 };
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  lua_State *L = gmprt_load_relaxed(&heap->active);
  minds_budget &= (g->preemptible || g->preempted) && gmprt_load_relaxed(&heap->base.step_until);
  if (L && (gmprt_lua_runaway_attach(heap) || minds_budget || heap->hook.seeks || halts(heap))) {
    heap->hook.stays = true;
    listen(heap, 0, L, INSTRUCTIONS);
  }
}

GMPRT_NOINLINE void gmprt_lua_keep_hook(gmprt_lua_heap *heap) { keep_hook(heap, true); }

/* The signal handler */

/* The main goroutine is the host's own code, and the host may have passed the state to another
 * thread. So its hook is set only inside a call of gmp's, once it looks like holding up its
 * siblings, or if Ctrl-C's hook is waiting on the main thread while a coroutine runs. */
static bool main_needs_hook(const gmprt_lua_heap *heap, const lua_State *L) {
  const gmprt_heap *base = &heap->base;
  if (heap->main.base.cancel_at != GMPRT_NEVER || heap->main.preemptible)
    return true;
  bool may_stall = !heap->main.warned && gmprt_load_relaxed(&base->goroutines) > 1 &&
                   gmprt_heap_run_time(base) >= GMPRT_SECOND / 4;
  return !gmprt_heap_has_changed_thread(base) &&
         (may_stall || (L != heap->L && gmprt_lua_has_user_hook(heap->L)));
}

void gmprt_lua_on_tick(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_hook *hook = &heap->hook;
  lua_State *L = gmprt_load_relaxed(&heap->active);
  bool is_inspected = heap->up->note_tick(heap, L);
  if (!L || gmprt_load_relaxed(&hook->changing) ||
      (base->current == base->main && !is_inspected && !main_needs_hook(heap, L)))
    return;
  gmprt_store_relaxed(&hook->ticked, true);
  if (gmprt_load_relaxed(&hook->traps[0].L) != L || lua_gethook(L) != slice_hook) {
    set_trap(heap, &hook->traps[0], L);
    hook->missed_ticks = 0;
    return;
  }
  /* The hook has not fired since the last tick. Under a line hook Lua counts down all the time, and
   * may have overwritten our count of 1. Or no Lua ran there, and a callback runs on `heap->L`.
   * lua_sethook visits every frame, which may take longer than a tick, so the tries grow rarer. */
  unsigned missed = ++hook->missed_ticks;
  if (lua_gethookcount(L) == 1 && (missed & (missed - 1)) == 0)
    lua_sethook(L, slice_hook, lua_gethookmask(L), 1);
  if (L != heap->L)
    set_trap(heap, &hook->traps[1], heap->L);
}

/* The hook */

/* The first time, the error is an ordinary one, so that code can catch it and clean up. If it then
 * runs for another slice, no pcall stops the error. A message handler runs only if a loop in that
 * could be stopped too. */
static void raise_canceled(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  gmprt_lua_disarm(heap);
  gmprt_lua_runaway_end(heap, g);
  gmprt_lua_push_canceled(L);
  bool has_hooks = gmprt_vm_allow_hooks(L);
  if (g->overdue)
    gmprt_lua_unwind(L, heap);
  g->overdue = true;
  (void)(has_hooks ? lua_error(L) : gmprt_lua_raise_unhandled(L));
}

/* The error is Lua's memory error, which no message handler sees. The hook stays, so code that
 * catches it gets it again before its next instruction, and a <close> handler as it is called. A
 * function that is returning has done its work, and its caller must learn that. */
static void raise_halt(lua_State *L, const lua_Debug *frame) {
  if (frame->event == LUA_HOOKRET)
    return;
  lua_pushliteral(L, "not enough memory");
  gmprt_vm_allow_hooks(L);
  lua_error(L);
}

/* Every back edge makes a line event. */
static bool is_safe_point(lua_State *L, gmprt_lua_hook *hook, lua_Debug *frame) {
  if (frame->event == LUA_HOOKCALL || frame->event == LUA_HOOKTAILCALL)
    return lua_getinfo(L, "S", frame) && frame->what[0] != 'C';
  if (frame->event != LUA_HOOKLINE)
    return false;
  bool is_repeat = hook->may_repeat && gmprt_vm_position_of(L, frame) == hook->position;
  bool went_back = !is_repeat && gmprt_vm_frame_id(frame) == hook->frame &&
                   gmprt_vm_went_back(L, frame, hook->position);
  hook->may_repeat = false;
  hook->frame = gmprt_vm_frame_id(frame);
  hook->position = gmprt_vm_position_of(L, frame);
  return went_back;
}

/* Whether this event is one at which there is anything to decide. */
static bool is_due(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_hook *hook = &heap->hook;
  if (hook->seeks && is_safe_point(L, hook, frame))
    return true;
  return !hook->seeks && frame->event == LUA_HOOKCOUNT &&
         (!hook->stays || gmprt_load_relaxed(&hook->ticked) ||
          gmprt_heap_budget_is_spent(&heap->base));
}

static void decide(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_hook *hook = &heap->hook;
  bool seeks = hook->seeks, cancels = hook->cancels;
  bool has_line_events = lua_gethookmask(L) & LUA_MASKLINE;
  gmprt_lua_disarm(heap);
  gmprt_store_relaxed(&hook->ticked, false);
  if (cancels && gmprt_is_canceled(heap->base.rt, heap->base.current))
    raise_canceled(L, heap);
  if (seeks) {
    heap->up->reach_safe_point(L, heap, frame);
    return;
  }
  seeks = heap->up->end_slice(L, heap);
  if (gmprt_is_canceled(heap->base.rt, heap->base.current))
    gmprt_lua_runaway_begin(heap);
  hook->seeks = seeks;
  hook->frame = gmprt_vm_frame_id(frame);
  hook->position = gmprt_vm_position_of(L, frame);
  hook->may_repeat = has_line_events;
}

static bool user_wants(const gmprt_lua_heap *heap, const gmprt_lua_trap *trap, int event) {
  if (event == LUA_HOOKCOUNT && gmprt_lua_runaway_is_stepping(heap))
    return false;
  return trap->mask & (event == LUA_HOOKTAILCALL ? LUA_MASKCALL : 1 << event);
}

static void slice_hook(lua_State *L, lua_Debug *frame) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_pop(L, 1);
  gmprt_lua_hook *hook = heap ? &heap->hook : NULL;
  gmprt_lua_trap *trap = hook ? &hook->traps[gmprt_load_relaxed(&hook->traps[0].L) != L] : NULL;
  if (!trap || gmprt_load_relaxed(&trap->L) != L) { /* A new coroutine copied it from its maker. */
    gmprt_lua_reset_hook(L);
    return;
  }
  heap->up->sample(heap, L);
  if (halts(heap)) {
    raise_halt(L, frame);
    return;
  }
  if (user_wants(heap, trap, frame->event))
    trap->hook(L, frame);
  gmprt_lua_runaway_step step =
      hook->runaway ? gmprt_lua_runaway_track(L, heap, frame) : GMPRT_LUA_GO_ON;
  if (step == GMPRT_LUA_STOP_HERE)
    raise_canceled(L, heap);
  if (is_due(L, heap, frame))
    decide(L, heap, frame);
  else if (step == GMPRT_LUA_NEW_SLICE)
    gmprt_lua_disarm(heap);
  else
    return;
  keep_hook(heap,
            !gmprt_heap_slice_is_over(&heap->base) && !gmprt_heap_budget_is_spent(&heap->base));
  if (hook->runaway && L != gmprt_load_relaxed(&heap->active))
    listen(heap, 1, L, 1);
}
