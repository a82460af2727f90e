/* internal.h: what the files of core/ and module.c know of each other. */
#ifndef GMPRT_LUA_INTERNAL_H
#define GMPRT_LUA_INTERNAL_H

#include "core/core.h"

/* state.c: a heap's Lua state */

/* What lies on the anchor thread's stack between calls. */
enum {
  GMPRT_LUA_CALLERS = 1, /* A weak table: see site.c. */
  GMPRT_LUA_COROUTINES   /* A table of them, by slot. */
};

/* A userdata that finds the heap. Its finalizer runs when the state closes, and clears it. */
typedef struct gmprt_lua_anchor {
  gmprt_lua_heap *heap;
} gmprt_lua_anchor;

extern const gmprt_heap_ops gmprt_lua_heap_ops;

/* Returns NULL when out of memory. */
gmprt_lua_heap *gmprt_lua_heap_new(gmprt_lua_rt *lua_rt);

/* Makes this state the main heap of a new runtime, unless it is a heap already. */
void gmprt_lua_open_main(lua_State *L);

/* Makes this state the given spawned heap's. */
void gmprt_lua_open_spawned(lua_State *L, gmprt_lua_heap *heap);

/* Pushes the anchor, or nil if the state is no heap, and returns the heap if it is still open. */
gmprt_lua_heap *gmprt_lua_push_anchor(lua_State *L);

/* For a function whose first upvalue is the anchor. NULL once the state is closing. */
static inline gmprt_lua_heap *gmprt_lua_upheap_if_open(lua_State *L) {
  gmprt_lua_anchor *anchor =
      gmprt_lua_cell_bytes(gmprt_lua_cell_at(L, lua_upvalueindex(1)), sizeof *anchor, 1);
  return anchor ? anchor->heap : NULL;
}

/* The same, but raises then. */
static inline gmprt_lua_heap *gmprt_lua_upheap(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap_if_open(L);
  return gmprt_likely(heap) ? heap : gmprt_lua_heap_of(L);
}

/* Calls `function` on the anchor thread, protected, with the heap and `argument` as light userdata,
 * then the table of coroutines. It may allocate but not block. Returns false if it raised. */
bool gmprt_lua_protect(gmprt_lua_heap *heap, lua_CFunction function, void *argument);

/* Pushes the table that the registry has under `key`, making it on first use. `mode` is its __mode,
 * or NULL. */
void gmprt_lua_push_table(lua_State *L, const void *key, const char *mode);

/* Runs a coroutine's pending <close> variables. Returns its status, with any error on its stack. */
static inline int gmprt_lua_close_coroutine(lua_State *coroutine, lua_State *from) {
#if LUA_VERSION_RELEASE_NUM >= 50406
  return lua_closethread(coroutine, from);
#else
  (void)from;
  return lua_resetthread(coroutine);
#endif
}

/* arguments.c */

bool gmprt_lua_is_among(lua_State *L, int index, const char *const names[]);

/* The module gmp.options. */
int gmprt_lua_open_options(lua_State *L);

/* Raises for the key at `key` in the table argument `argument`. */
int gmprt_lua_unknown_option(lua_State *L, int argument, int key, const char *const names[]);

/* pending_args.c: the functions and arguments of goroutines that have not started */

/* Makes sure that `count` values can be stored. May raise. */
void gmprt_lua_pending_args_reserve(lua_State *L, gmprt_lua_heap *heap, int count);

/* Pops the function and arguments of `g`. */
void gmprt_lua_pending_args_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g);

/* Pops those of one more twin of `g`, if the pending-arguments stack is crowded and they can lie
 * right after the last. */
bool gmprt_lua_pending_args_store_twin(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);

/* Moves them, after a second copy of the function, to `to`, which has room; or drops them if it is
 * NULL. Never raises. */
void gmprt_lua_pending_args_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to);

/* goroutine.c */

/* A goroutine that is in no heap yet, numbered by `parent`. NULL when out of memory. */
gmprt_lua_g *gmprt_lua_g_new(gmprt_lua_heap *parent, gmprt_lua_site site);

void gmprt_lua_run_g(gmprt_heap *base, gmprt_g *goroutine);

/* Gives up every goroutine that is left, at close. */
void gmprt_lua_abandon_all(gmprt_lua_heap *heap);

/* The name that gmp.name gave, or NULL. Allocates nothing. */
const char *gmprt_lua_name_of(gmprt_lua_heap *heap, const gmprt_lua_g *g, size_t *length);

/* Pushes the function that decides whether the running goroutine is private. */
void gmprt_lua_push_root(lua_State *L, const gmprt_lua_g *g);

int gmprt_lua_go_function(lua_State *L);
int gmprt_lua_yield(lua_State *L);
int gmprt_lua_id(lua_State *L);
int gmprt_lua_name(lua_State *L);

/* site.c */

/* Finds the innermost frame of the user's Lua code from `level` on, and fills in "Sl". */
bool gmprt_lua_find_user_frame(lua_State *L, int level, lua_Debug *frame);
void gmprt_lua_sources_free(gmprt_lua_rt *lua_rt);

/* spawn.c */

/* Makes the state of a heap that is running for the first time. False when out of memory. */
bool gmprt_lua_spawn_open(gmprt_lua_heap *heap, gmprt_lua_g *first);
int gmprt_lua_spawn_function(lua_State *L);
int gmprt_lua_lock_thread(lua_State *L);

/* park.c */

/* Parks the running goroutine, which has begun a wait or been requeued, on its C stack. */
void gmprt_lua_park_here(lua_State *L, gmprt_lua_heap *heap);

/* In preempt.c: keeps a hook on the running goroutine, if it is canceled or must stop on time for
 * the end of a step. */
void gmprt_lua_stand_hook(gmprt_lua_heap *heap);

static inline void gmprt_lua_restore_hook(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (gmprt_unlikely(g->preemptible || g->preempted || g->searched))
    gmprt_lua_stand_hook(heap);
}

/* In inspect/: reads the coarse clock, and keeps the result in `lua_rt->clock`. */
uint32_t gmprt_lua_wind_clock(gmprt_lua_rt *lua_rt);

/* A short waiter goroutine makes do with the last reading, as its switches have no time for
 * another. */
static inline void gmprt_lua_note_park(const gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->parked_at = (uint16_t)heap->base.switches;
  g->parked_since = g->short_waiter ? gmprt_load_relaxed(&heap->lua_rt->clock)
                                    : gmprt_lua_wind_clock(heap->lua_rt);
}

/* Whether the main goroutine is parked, and no other has frames on the state's main thread. */
bool gmprt_lua_main_is_uncovered(const gmprt_lua_heap *heap);

/* Notes how long the goroutine that has just been woken was parked. */
static inline void gmprt_lua_note_wait(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  enum { SHORT_WAITER_SWITCHES = 128 };
  g->short_waiter = (uint16_t)(heap->base.switches - g->parked_at) < SHORT_WAITER_SWITCHES;
  gmprt_lua_restore_hook(heap, g);
}

gmprt_status gmprt_lua_may_block(gmprt_heap *base);
void gmprt_lua_forked(gmprt_heap *base);
void gmprt_lua_park_for_c(gmprt_heap *base);

/* Ends with INTERRUPTED the wait of the main goroutine, or of one that lies on top of it. */
void gmprt_lua_interrupt_host(gmprt_lua_heap *heap);

/* interrupt.c: a hook that the host has set from a signal handler, to stop the script */

/* Runs such a hook, if there is one. If it raises, ends the main goroutine's wait and returns true.
 * Called from inside any heap, where finalizers could run. */
bool gmprt_lua_check_interrupt(gmprt_lua_heap *heap);

/* Whether the main thread's hook only holds an error for the main goroutine to raise. */
bool gmprt_lua_has_saved_interrupt(const gmprt_lua_heap *heap);
int gmprt_lua_raise_interrupt(lua_State *L, gmprt_lua_heap *heap);

/* At the end of a slice: checks, and lets the main goroutine run whatever this one may share. */
void gmprt_lua_give_way_to_interrupt(lua_State *L, gmprt_lua_heap *heap);

/* preempt.c */

void gmprt_lua_on_tick(gmprt_heap *base);
void gmprt_lua_disarm(gmprt_lua_heap *heap);

/* Has the running goroutine look at the end of its slice before its next instruction. */
void gmprt_lua_arm(gmprt_lua_heap *heap);

/* Says which coroutine runs now. Returns whether a slice was just ending, and is now forgotten. */
static inline bool gmprt_lua_activate(gmprt_lua_heap *heap, lua_State *L) {
  gmprt_store_relaxed(&heap->active, L);
  atomic_signal_fence(memory_order_seq_cst); /* From here on, the handler arms only `L`. */
  if (gmprt_likely(!gmprt_load_relaxed(&heap->traps[0].L)))
    return false;
  gmprt_lua_disarm(heap);
  return true;
}

/* Gives a new coroutine the hook that all of gmp's have, which in most builds is none. */
void gmprt_lua_reset_hook(lua_State *L);

/* Whether `L` has a hook of the user's, such as a debugger's. */
bool gmprt_lua_has_user_hook(lua_State *L);

int gmprt_lua_preemptible(lua_State *L);

/* runaway.c: the search for the frame in which to stop a canceled goroutine */

/* Begins or resumes the running goroutine's search. `shielded_since` is the real time at which the
 * shield that it is leaving began, or GMPRT_NEVER. The caller then sets the hook. */
void gmprt_lua_begin_search(gmprt_lua_heap *heap, gmprt_time shielded_since);
void gmprt_lua_end_search(gmprt_lua_heap *heap, gmprt_lua_g *g);

/* These bracket each stretch for which the hook is set. The first returns whether it needs to be.
 */
bool gmprt_lua_follow(gmprt_lua_heap *heap);
void gmprt_lua_stop_following(gmprt_lua_heap *heap);

/* The events that the hook must get, and whether they include every instruction. */
int gmprt_lua_search_events(const gmprt_lua_heap *heap);
bool gmprt_lua_search_is_stepping(const gmprt_lua_heap *heap);

/* The running goroutine, which is `searched`, enters (1) or leaves (-1) a nested coroutine. */
void gmprt_lua_search_nest(gmprt_lua_heap *heap, int change);

typedef enum gmprt_lua_finding {
  GMPRT_LUA_GO_ON,
  GMPRT_LUA_NEW_SLICE,
  GMPRT_LUA_STOP_HERE
} gmprt_lua_finding;

gmprt_lua_finding gmprt_lua_search_step(lua_State *L, gmprt_lua_heap *heap, lua_Debug *event);

/* unwind.c: errors that pcall does not stop */

/* The lesser of `most` and the number of frames under the running one. */
int gmprt_lua_frames_below(lua_State *L, int most);

/* Raises the error on top of the stack, and again from each pcall that is live now. */
int gmprt_lua_unwind(lua_State *L, gmprt_lua_heap *heap);

/* Whether such an error is passing through `coroutine`, or has ended it. `L` is running. */
bool gmprt_lua_is_unwinding(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine);

int gmprt_lua_exit(lua_State *L);

/* Pushes this heap's one error object for `text`, a constant whose address identifies it. */
void gmprt_lua_push_signal(lua_State *L, const char *text);
bool gmprt_lua_is_signal(lua_State *L, int index, const char *text);

/* cancel.c */

/* Calls the function at `handler + 1` with the rest of the stack, then returns finish(L, status,
 * 0). An error keeps its traceback for gmprt_lua_rethrow. */
int gmprt_lua_call_in_scope(lua_State *L, gmprt_lua_heap *heap, int handler, lua_KFunction finish);

int gmprt_lua_timeout(lua_State *L);
int gmprt_lua_shield(lua_State *L);
int gmprt_lua_defer(lua_State *L);
int gmprt_lua_canceled(lua_State *L);

/* coroutine.c, require.c, print.c: the standard functions that gmp stands in for */

void gmprt_lua_wrap_coroutines(lua_State *L, int anchor, bool has_run_scripts);

/* In the table on top of the stack, maps Lua's `print` to gmp's. */
void gmprt_lua_map_print(lua_State *L);

void gmprt_lua_wrap_require(lua_State *L);
void gmprt_lua_wrap_print(lua_State *L);

/* The `require` of gmp's own scripts, which works though the host has removed or replaced Lua's. */
int gmprt_lua_own_require(lua_State *L);

/* Pops `count` arguments and resumes one of the user's coroutines, which counts as being under
 * `opaque` C frames. Pushes what it yields, returns or raises. Returns its status. */
int gmprt_lua_resume_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine, int count,
                            int opaque);

/* Closes such a coroutine, which has raised the error on top of the stack; its handlers may replace
 * that. Returns whether pcall must not stop it. */
bool gmprt_lua_wind_up(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine);

/* lua_pcall on a coroutine that the host has resumed by itself, or on the main thread in one of its
 * callbacks. Meanwhile that thread is the one that the end of a slice reaches. */
int gmprt_lua_pcall_active(lua_State *L, gmprt_lua_heap *heap, int count, int handler);

/* Pops a function, and calls it with each C function that the state holds. A result other than nil
 * takes that one's place. (saved.c) */
void gmprt_lua_replace_saved(lua_State *L);

/* Lets Lua resume and close the coroutine of a goroutine that has ended. Allocates nothing. */
void gmprt_lua_disown(gmprt_lua_heap *heap, int slot);

/* failure.c, report.c */

/* Pushes the message handler for a protected call that will raise its error again. */
void gmprt_lua_push_scope_handler(lua_State *L);

/* Raises the error on top of the stack, which the scope's handler at `handler` has seen. */
int gmprt_lua_rethrow(lua_State *L, int handler);

/* Reports the error at `index` as having no owner. It ended `dead`, if that is not NULL. */
void gmprt_lua_report_uncaught(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead);

/* The same for a goroutine that died for lack of memory. Needs no Lua state. */
void gmprt_lua_report_no_memory(gmprt_lua_heap *heap);

/* Reports that the running goroutine is holding up its siblings. */
void gmprt_lua_report_stall(lua_State *L, gmprt_lua_heap *heap);

void gmprt_lua_attend(gmprt_heap *base);

/* Reports all that is left, at close. */
void gmprt_lua_flush_reports(lua_State *L, gmprt_lua_heap *heap);

/* Raises `heap->uncaught`. */
int gmprt_lua_raise_uncaught(lua_State *L, gmprt_lua_heap *heap);

bool gmprt_lua_failures_open(gmprt_lua_rt *lua_rt);
void gmprt_lua_failures_close(gmprt_lua_rt *lua_rt);

/* The registry has on_error under this address. */
extern const char gmprt_lua_on_error_key;

/* handle.c */

/* Releases the object of every handle, and leaves the handles unusable. */
void gmprt_lua_handles_close(lua_State *L, gmprt_lua_heap *heap);

/* chan.c, select.c, time.c */

/* Makes the value at `from` into one for the channel whose handle is at `index`. May raise. */
gmprt_value gmprt_lua_chan_make(lua_State *L, gmprt_lua_handle *handle, int index, int from);

/* Converts a boolean, a number or a light userdata. Returns false for anything else. */
bool gmprt_lua_to_scalar(lua_State *L, int index, gmprt_value *value);

/* Pushes a value that was received from the channel whose handle is at `index`. */
void gmprt_lua_chan_push(lua_State *L, gmprt_lua_heap *heap, int index, gmprt_value value);

/* Raises the error for a send that failed. */
int gmprt_lua_chan_refuse(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Frees the cases of a goroutine that was abandoned in a select, or with NULL the heap's spares. */
void gmprt_lua_cases_free(gmprt_lua_heap *heap, gmprt_lua_g *g);

int gmprt_lua_chan(lua_State *L);
void gmprt_lua_push_select(lua_State *L, int anchor);
int gmprt_lua_now(lua_State *L);
int gmprt_lua_sleep(lua_State *L);
int gmprt_lua_after(lua_State *L);
int gmprt_lua_ticker(lua_State *L);

/* step.c, test.c */

/* The heap of the running function, which is `what`; or an error unless that is the main heap. */
gmprt_lua_heap *gmprt_lua_check_main_heap(lua_State *L, const char *what);

/* Cancels this heap's share of the goroutines that a test has left over, if one has. */
void gmprt_lua_cancel_leftovers(gmprt_lua_heap *heap);

int gmprt_lua_step(lua_State *L);
int gmprt_lua_pollfd(lua_State *L);
int gmprt_lua_advance(lua_State *L);
int gmprt_lua_test(lua_State *L);

/* guard.c */

/* Raises if `name`, a module or a function of gmp's, would give what the host has taken away. */
void gmprt_lua_check_guard(lua_State *L, const char *name);

/* The `allowed` of a heap that this one starts now. May raise. */
unsigned gmprt_lua_allowed_in_child(lua_State *L, const gmprt_lua_heap *heap);

/* config.c */
int gmprt_lua_config(lua_State *L);

/* module.c */

/* Makes the table `gmp`, leaves it in package.loaded, and pushes it. */
void gmprt_lua_open_module(lua_State *L);

/* Whether gmprt_lua_require knows `name`. */
bool gmprt_lua_has_module(const char *name);

/* Chunk names of the embedded scripts begin with this. */
#define GMPRT_LUA_SCRIPT_PREFIX "=gmp."

#endif
