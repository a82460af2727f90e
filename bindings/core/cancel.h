/* cancel.h: cancellation, the scopes that bound it, and the errors that pcall does not stop. */
#ifndef GMPRT_LUA_CANCEL_H
#define GMPRT_LUA_CANCEL_H

#include "core/state.h"

/* cancel.c */

/* The cancellation error is the same value in every heap, and may be copied between them. */
void gmprt_lua_push_canceled(lua_State *L);
bool gmprt_lua_is_canceled(lua_State *L, int index);

/* Whether the cancellation that is due in the running goroutine ends a scope that the goroutine was
 * already in when `heap->timeouts_begun` had that value. */
bool gmprt_lua_cancel_unwinds(gmprt_lua_heap *heap, int64_t timeouts_begun);

/* Called as a shield ends, which began at the real time `since` or, for GMPRT_NEVER, just now. */
void gmprt_lua_leave_shield(gmprt_lua_heap *heap, gmprt_time since);

/* Calls the function at `handler + 1` with the rest of the stack, and returns finish(L, status, 0).
 * The value at `handler` is from gmprt_lua_push_scope_handler. */
int gmprt_lua_call_in_scope(lua_State *L, gmprt_lua_heap *heap, int handler, lua_KFunction finish);

int gmprt_lua_timeout(lua_State *L);
int gmprt_lua_shield(lua_State *L);
int gmprt_lua_defer(lua_State *L);
int gmprt_lua_canceled(lua_State *L);

/* unwind.c */

/* Pushes this heap's one error object for `text`, a constant whose address identifies it. */
void gmprt_lua_push_special_error(lua_State *L, const char *text);
bool gmprt_lua_is_special_error(lua_State *L, int index, const char *text);

/* Raises the error on top of the stack, and again from each pcall that is live now. */
int gmprt_lua_unwind(lua_State *L, gmprt_lua_heap *heap);

/* Whether such an error is passing through `coroutine`, or has ended it. `L` is running. */
bool gmprt_lua_is_unwinding(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine);

/* Whether the error at `index` is the one that gmp.exit raises. */
bool gmprt_lua_is_exit(lua_State *L, int index);

/* For a C wrapper at the bottom of a goroutine, once its lua_pcallk has left an error on top of the
 * stack: returns whether that was gmp.exit, and in any case stops the unwinding so that the wrapper
 * can finish. */
bool gmprt_lua_stop_unwinding(lua_State *L, gmprt_lua_heap *heap);

/* The lesser of `most` and the number of frames under the running one. */
int gmprt_lua_frames_below(lua_State *L, int most);

int gmprt_lua_exit(lua_State *L);

#endif
