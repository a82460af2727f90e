/* inspect.h: dumps, statistics, traces and profiles, as the rest of the bindings see them.
 *
 * Invariants:
 *   - A Lua state is read only from inside its heap, in a snapshot of the process, or by copying a
 *     few words that may be garbage. stall.c has the one write from outside.
 *   - Ages are measured on `lua_rt->clock`, the latest reading of the coarse clock. A goroutine
 *     reads that clock as it parks, unless its waits are short: then it takes the latest reading.
 */
#ifndef GMPRT_LUA_INSPECT_H
#define GMPRT_LUA_INSPECT_H

#include "base/text.h"
#include "core/core.h"

/* Life (watcher.c) */

/* Returns false when out of memory. */
bool gmprt_lua_inspector_open(gmprt_lua_rt *lua_rt);

/* Ends the watcher and finishes the recordings. Called before the runtime stops. */
void gmprt_lua_inspector_close(gmprt_lua_rt *lua_rt);
void gmprt_lua_inspector_free(gmprt_lua_rt *lua_rt);

/* Has the watcher look out for stalls, if `lua_rt->unwatched` says that it has stopped. */
void gmprt_lua_resume_watching(gmprt_lua_rt *lua_rt);

/* Starts the watcher if need be, or raises. */
void gmprt_lua_check_watcher(lua_State *L, gmprt_lua_heap *heap);

/* Has a watcher that is running make a call soon, in place of any that it has yet to make. Safe in
 * a signal handler. */
typedef void (*gmprt_lua_watcher_call)(gmprt_lua_rt *lua_rt);
void gmprt_lua_ask_watcher(gmprt_lua_rt *lua_rt, gmprt_lua_watcher_call call);

/* Called from inside a heap (stats.c, goroutine_record.c) */

/* Brings up to date what others may know of the heap. For its slow paths. */
void gmprt_lua_update_stats(gmprt_lua_heap *heap);

/* These keep a copy of a goroutine's name where the watcher can read it. The heap's table of names
 * is on top of the stack, and owns the copy under the negated id. Only the first may raise. */
void gmprt_lua_publish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);
void gmprt_lua_unpublish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);

/* The heap's operations of these names. */
void gmprt_lua_pause(gmprt_heap *base);
void gmprt_lua_label(gmprt_heap *base, const gmprt_g *goroutine, gmprt_label *label);

/* Called at each tick, in the signal handler. Returns whether a dump or the profiler wants the hook
 * set on `active`, even for the main goroutine. */
bool gmprt_lua_note_tick(gmprt_lua_heap *heap, lua_State *active);

/* Charges the heap's pending samples to the running goroutine, which is in `L`. (profile.c) */
void gmprt_lua_sample(gmprt_lua_heap *heap, lua_State *L);

/* Reports (dump.c, stall.c) */

/* Adds the heap to the dump that is being made, if that has asked for it. */
void gmprt_lua_answer(gmprt_lua_heap *heap);

/* Pushes the dump for a deadlock, which has ended the running goroutine's wait for `reason`. */
void gmprt_lua_push_deadlock(lua_State *L, gmprt_lua_heap *heap, const char *reason);

/* Pushes the part of a dump that lists the goroutines numbered above `floor`. */
void gmprt_lua_push_goroutines(lua_State *L, gmprt_lua_heap *heap, uint64_t floor);

/* The warning that the running goroutine is holding up its siblings. NULL if it has been given
 * already, or when out of memory. */
gmprt_lua_failure *gmprt_lua_stall_warning(gmprt_lua_heap *heap, const char *message);

/* The heap's `hook_return`. The main goroutine reports the next return of a function. */
bool gmprt_lua_hook_return(gmprt_heap *base);

/* Whether this is the hook that it sets, or that a stall check does. Both run on other threads. */
bool gmprt_lua_is_return_hook(lua_Hook hook);

/* The Lua functions */

int gmprt_lua_dump(lua_State *L);
int gmprt_lua_dump_on(lua_State *L);
int gmprt_lua_stats(lua_State *L);
int gmprt_lua_trace(lua_State *L);
int gmprt_lua_profile(lua_State *L);

/* Does what GMPDEBUG says, once for each runtime. Raises if it cannot. (watcher.c) */
void gmprt_lua_apply_gmpdebug(lua_State *L);

/* Adds one printable line for a frame that has "Sln" filled in. */
void gmprt_lua_add_frame(gmprt_text *text, const lua_Debug *frame);

#endif
