/* preempt.c: whether a goroutine whose slice has ended gives way, and gmp.preemptible.
 *
 * Other heaps may always run then. Siblings may only where nobody can tell, because the goroutine
 * is private, or where it has asked for that. One that keeps them waiting for long is reported.
 */
#include "preempt/preempt.h"
#include "transfer/modules.h"

#define STALL GMPRT_SECOND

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
  return run_time >= cost && run_time >= 2 * heap->preemption.searched_at;
}

static void begin_checking(gmprt_lua_heap *heap, bool frames_are_private) {
  heap->preemption.privacy_switch = heap->base.switches;
  heap->preemption.frames_are_private = frames_are_private;
  heap->preemption.searched_at = 0;
}

static int run_check(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_privacy_check *q = context;
  gmprt_lua_g *g = gmprt_lua_current(heap);
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  if (!heap->transfer->modules_scanned)
    gmprt_lua_scan_modules(L, heap->transfer, false);
  gmprt_lua_scan_built_in(L, false);
  if (!lua_isfunction(L, GMPRT_PRIVACY_ROOT) || !gmprt_lua_privacy_begin(q))
    return 0;
  q->is_sharing = false;
  q->is_private = g->variables_checked && (!q->frame || gmprt_lua_privacy_check_frames(q, false));
  if (!q->is_private && q->may_search && gmprt_lua_privacy_begin(q) &&
      gmprt_lua_privacy_check_frames(q, true)) {
    g->variables_checked = g->variables_checked || gmprt_lua_privacy_check_variables(q);
    q->is_private = g->variables_checked;
    q->is_sharing = !g->variables_checked;
  }
  return 0;
}

/* Asked again at each slice, since what its variables hold may change. Sharing through them is
 * final. */
static bool is_private(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (g->shares_state)
    return false;
  gmprt_lua_privacy_check check = {L, heap, frame, frame && may_search(L, heap),
                                   .is_sharing = true};
  if (check.may_search)
    heap->preemption.searched_at = gmprt_heap_run_time(&heap->base) + 1;
  int top = lua_gettop(L);
  gmprt_vm_push_root(L, g->coroutine);
  gmprt_lua_transfer_try(L, heap, run_check, &check, top + 1, 1);
  lua_settop(L, top);
  gmprt_lua_code_release(check.code);
  g->shares_state |= check.is_sharing;
  return check.is_private;
}

static int read_code(lua_State *L, gmprt_lua_heap *heap, void *code) {
  gmprt_lua_code_of(L, heap->transfer, 1, (gmprt_lua_code **)code);
  return 0;
}

/* For a hook at the head of a loop: whether that does nothing but test upvalues and globals. */
static bool only_tests(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_code *code = NULL;
  int top = lua_gettop(L);
  lua_getinfo(L, "fl", frame);
  gmprt_lua_transfer_try(L, heap, read_code, (void *)&code, top + 1, 1);
  lua_settop(L, top);
  bool result = code && gmprt_lua_code_only_tests(code, frame->currentline);
  gmprt_lua_code_release(code);
  return result;
}

/* One that comes back to harmless variables can take nothing shared from them until it blocks, so
 * its frames are not looked at again before then. */
static bool switch_if_private(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame) {
  if (heap->preemption.privacy_switch != heap->base.switches)
    begin_checking(heap, false);
  if (!is_private(L, heap, heap->preemption.frames_are_private ? NULL : frame))
    return false;
  switch_to_sibling(L, heap);
  begin_checking(heap, is_private(L, heap, NULL));
  return true;
}

static void watch_stall(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (heap->preemption.stall_since == 0 || heap->preemption.stall_switch != heap->base.switches) {
    heap->preemption.stall_switch = heap->base.switches;
    heap->preemption.stall_since = gmprt_clock();
  } else if (!g->warned && gmprt_clock() - heap->preemption.stall_since >= STALL) {
    g->warned = true;
    gmprt_lua_report_stall(L, heap, NULL);
  }
}

static bool is_under_c_frame(lua_State *L, gmprt_lua_heap *heap) {
  return heap->c_frames > 0 || !lua_isyieldable(L) || L != gmprt_load_relaxed(&heap->active);
}

static bool has_asked(const gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  return g->preemptible || (g != &heap->main && gmprt_load_relaxed(&heap->lua_rt->preempt_all));
}

/* A loop that only tests a variable can end only if a sibling runs, so that changes no result. */
void gmprt_lua_reach_safe_point(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (is_under_c_frame(L, heap))
    return;
  if (has_asked(heap, g) || (frame->event == LUA_HOOKLINE && only_tests(L, heap, frame)))
    switch_to_sibling(L, heap);
  else if (!switch_if_private(L, heap, frame))
    watch_stall(L, heap, g);
}

bool gmprt_lua_end_slice(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  bool pinned = is_under_c_frame(L, heap);
  bool siblings_wait = gmprt_heap_checkpoint(&heap->base, !pinned);
  heap->up->update_stats(heap);
  gmprt_lua_give_way_to_interrupt(L, heap);
  if (!gmprt_heap_slice_is_over(&heap->base) && !gmprt_heap_budget_is_spent(&heap->base))
    return false;
  if (g->base.cancel_at != GMPRT_NEVER && (g->preempted || gmprt_heap_slice_is_over(&heap->base)))
    gmprt_lua_watch_spin(L, heap);
  bool may_switch = siblings_wait && !pinned && gmprt_heap_may_preempt(&heap->base) &&
                    (has_asked(heap, g) || g != &heap->main);
  if (!siblings_wait)
    heap->preemption.stall_since = 0;
  else if (!may_switch)
    watch_stall(L, heap, g);
  return may_switch;
}

/* gmp.preemptible. Slot 1 holds the earlier setting, and slot 2 the message handler. */

/* Returns the results above the message handler, or raises the error again. */
static int handled(lua_State *L, int status, lua_KContext handler) {
  bool succeeded = status == LUA_OK || status == LUA_YIELD;
  return succeeded ? lua_gettop(L) - (int)handler : gmprt_lua_rethrow(L, (int)handler);
}

static int leave_preemptible(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  gmprt_lua_current(gmprt_lua_upheap(L))->preemptible = lua_toboolean(L, 1);
  return handled(L, status, 2);
}

static int call_ended(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  return 1 + handled(L, status, 1);
}

/* Takes a message handler, a function and its arguments. Returns the handler before the results, as
 * a coroutine of Lua 5.5 that has closed itself returns nothing. */
static int call_handled(lua_State *L) {
  return call_ended(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 1, 0, call_ended), 0);
}

/* The frames below have asked for this. A coroutine of its own tells them from those above. */
static int call_in_coroutine(lua_State *L, gmprt_lua_heap *heap) {
  lua_State *coroutine = lua_tothread(L, 3);
  lua_pushcfunction(coroutine, call_handled);
  lua_pushvalue(L, 2);
  lua_insert(L, 4);
  int status = gmprt_lua_resume_nested(L, heap, coroutine, lua_gettop(L) - 3, 0);
  gmprt_lua_current(heap)->preemptible = lua_toboolean(L, 1);
  if (status == LUA_OK && lua_gettop(L) == 3)
    return luaL_error(L, "cannot close a running coroutine across gmp.preemptible");
  if (status == LUA_OK)
    return lua_gettop(L) - 4;
  if (status == LUA_YIELD)
    lua_pushliteral(L, "attempt to yield across gmp.preemptible");
  if (gmprt_lua_close_failed(L, heap, coroutine))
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
  gmprt_lua_keep_hook(heap);
  return needs_coroutine ? call_in_coroutine(L, heap)
                         : gmprt_lua_call_in_scope(L, heap, 2, leave_preemptible);
}
