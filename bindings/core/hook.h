/* hook.h: the Lua hook through which gmp stops running code, to preempt it or to cancel it. */
#ifndef GMPRT_LUA_HOOK_H
#define GMPRT_LUA_HOOK_H

#include "core/state.h"

/* hook.c */

/* The heap's `interrupt` operation. Runs in the signal handler. */
void gmprt_lua_on_tick(gmprt_heap *base);

/* Has the running goroutine look at the end of its slice before its next instruction. */
void gmprt_lua_arm(gmprt_lua_heap *heap);
void gmprt_lua_disarm(gmprt_lua_heap *heap);

/* Says which coroutine runs now. Returns whether the hook was set, and is now forgotten. */
static inline bool gmprt_lua_activate(gmprt_lua_heap *heap, lua_State *L) {
  gmprt_store_relaxed(&heap->active, L);
  atomic_signal_fence(memory_order_seq_cst); /* From here on, the handler arms only `L`. */
  if (gmprt_likely(!gmprt_load_relaxed(&heap->hook.traps[0].L)))
    return false;
  gmprt_lua_disarm(heap);
  return true;
}

/* Keeps the hook on the running goroutine between ticks, if that is canceled or must stop on time
 * for the end of a step. */
void gmprt_lua_keep_hook(gmprt_lua_heap *heap);

/* The same for one that has just been resumed, at no cost to the others. */
static inline void gmprt_lua_restore_hook(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (gmprt_unlikely(g->preemptible || g->preempted || g->tracked))
    gmprt_lua_keep_hook(heap);
}

/* The hook that gmp's threads have when nothing is going on. In most builds it is NULL. */
extern const lua_Hook gmprt_lua_idle_hook;
void gmprt_lua_reset_hook(lua_State *L);

/* Whether `L` has a hook of the user's, such as a debugger's. */
bool gmprt_lua_has_user_hook(lua_State *L);

/* runaway.c: finding the frame in which to stop a canceled goroutine */

/* For a new heap: sets memory aside. May raise. */
void gmprt_lua_runaway_open(lua_State *L);

/* These begin or resume tracking the running goroutine. `since` is the real time at which the
 * shield that it is leaving began, or GMPRT_NEVER. The caller then sets the hook. */
void gmprt_lua_runaway_begin(gmprt_lua_heap *heap);
void gmprt_lua_runaway_begin_after_shield(gmprt_lua_heap *heap, gmprt_time since);
void gmprt_lua_runaway_end(gmprt_lua_heap *heap, gmprt_lua_g *g);

/* These bracket each stretch for which the hook is set. The first returns whether it must be. */
bool gmprt_lua_runaway_attach(gmprt_lua_heap *heap);
void gmprt_lua_runaway_detach(gmprt_lua_heap *heap);

/* The events that the hook must get, and whether they include every instruction. */
int gmprt_lua_runaway_events(const gmprt_lua_heap *heap);
bool gmprt_lua_runaway_is_stepping(const gmprt_lua_heap *heap);

/* The running goroutine, which is tracked, enters (1) or leaves (-1) a nested coroutine. */
void gmprt_lua_runaway_nest(gmprt_lua_heap *heap, int change);

typedef enum gmprt_lua_runaway_step {
  GMPRT_LUA_GO_ON,
  GMPRT_LUA_NEW_SLICE, /* It may want other events now, or none. */
  GMPRT_LUA_STOP_HERE
} gmprt_lua_runaway_step;

gmprt_lua_runaway_step gmprt_lua_runaway_track(lua_State *L, gmprt_lua_heap *heap,
                                               lua_Debug *event);

#endif
