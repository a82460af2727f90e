/* park.h: blocking a goroutine, and the errors and cancellation that end its wait.
 *
 * A blocking function is written once, in two halves:
 *
 *     static int locked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
 *       if (status != GMPRT_OK)
 *         return gmprt_lua_raise(L, heap, status);
 *       ...push the results...
 *     }
 *     static int lock(lua_State *L) {
 *       gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &mutex_class);
 *       gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
 *       return gmprt_lua_await(L, handle->heap, mutex_lock_begin(g, handle->object), locked);
 *     }
 *
 * Invariant: a second half reads `g->waiter` before it allocates, as a finalizer may use the
 * goroutine.
 */
#ifndef GMPRT_LUA_PARK_H
#define GMPRT_LUA_PARK_H

#include "core/hook.h"

/* Raises the error for a status: the cancellation error, a deadlock or an uncaught error for
 * INTERRUPTED, a memory error, and so on. */
int gmprt_lua_raise(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* After GMPRT_INTERRUPTED: if the reason is a deadlock, pushes the error for the caller to raise.
 * It shows the goroutines as they are now, so call this before canceling any. */
bool gmprt_lua_push_deadlock_error(lua_State *L, gmprt_lua_heap *heap);

/* The running goroutine, for an operation that may block. Raises if cancellation is due. */
static inline gmprt_g *gmprt_lua_blocker(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_g *g = heap->base.current;
  if (gmprt_unlikely(gmprt_is_canceled(heap->base.rt, g)))
    gmprt_lua_raise(L, heap, GMPRT_CANCELED);
  return g;
}

/* The second half of a blocking function. It finds the Lua stack as the first half left it. */
typedef int (*gmprt_lua_then)(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Parks the running goroutine, which has begun a wait, in whichever way suits. Returns once it has
 * been woken on its C stack. Otherwise it does not return, and `then` is called later. */
void gmprt_lua_park(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then);

/* Use as `return gmprt_lua_await(...)`. If `begun` is PENDING, parks and ends the wait. Then
 * returns then(L, heap, status). To wait again and again, loop on gmprt_lua_park and
 * gmprt_wait_end, with a `then` that re-enters the loop: a `then` that calls this function may
 * deepen the C stack. */
static inline int gmprt_lua_await(lua_State *L, gmprt_lua_heap *heap, gmprt_status begun,
                                  gmprt_lua_then then) {
  if (begun == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, then);
    begun = gmprt_wait_end(heap->base.current);
  }
  return then(L, heap, begun);
}

/* The same for code that cannot be split in two: always parks on the C stack. */
gmprt_status gmprt_lua_await_here(lua_State *L, gmprt_lua_heap *heap, gmprt_status begun);

/* Parks the running goroutine, which has begun a wait or been requeued, on its C stack. */
void gmprt_lua_park_here(lua_State *L, gmprt_lua_heap *heap);

/* For a goroutine that has just been woken. Its bits are read before one is written, as a wide load
 * would have to wait for a narrow store. */
static inline void gmprt_lua_note_wake(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  enum { SHORT_WAIT = 128 }; /* In switches. */
  gmprt_lua_restore_hook(heap, g);
  g->short_waiter = (uint16_t)(heap->base.switches - g->parked_at) < SHORT_WAIT;
}

/* An uncaught error ends the main goroutine's wait, but not one that has already succeeded. So a
 * call whose success hands nothing over (a sleep, a wait group) ends by raising that error. */
static inline void gmprt_lua_check_uncaught(lua_State *L, gmprt_lua_heap *heap) {
  if (gmprt_unlikely(heap->reports.uncaught) && heap->base.current == heap->base.main)
    gmprt_lua_raise(L, heap, GMPRT_INTERRUPTED);
}

/* Whether the main goroutine is parked, and no other has frames on the state's main thread. */
bool gmprt_lua_main_is_uncovered(const gmprt_lua_heap *heap);

/* Ends with INTERRUPTED the wait of the main goroutine, or of one whose frames lie over its own. */
void gmprt_lua_interrupt_host(gmprt_lua_heap *heap);

/* The heap's `may_block` and `park` operations. */
gmprt_status gmprt_lua_may_block(gmprt_heap *base);
void gmprt_lua_park_for_c(gmprt_heap *base);

/* cancel.c */

/* Whether the cancellation that is due in the running goroutine ends a scope that the goroutine was
 * already in when `heap->timeouts_begun` had that value. */
bool gmprt_lua_cancel_unwinds(gmprt_lua_heap *heap, int64_t timeouts_begun);

/* Called as a shield ends, which began at the real time `since` or, for GMPRT_NEVER, just now. */
void gmprt_lua_leave_shield(gmprt_lua_heap *heap, gmprt_time since);

/* For a running goroutine that has a timeout, and seems to be spinning. Reports it if the timeout's
 * clock has stood still for a second. */
void gmprt_lua_watch_spin(lua_State *L, gmprt_lua_heap *heap);

int gmprt_lua_timeout(lua_State *L);
int gmprt_lua_real_timeout(lua_State *L);
int gmprt_lua_shield(lua_State *L);
int gmprt_lua_defer(lua_State *L);

/* Whether the value at `index` is gmp.timeout or gmp.real.timeout. */
bool gmprt_lua_is_timeout(lua_State *L, int index);

/* unwind.c */

/* The cancellation error is the same object in every heap, and may be copied between them. The
 * second pushes it to be raised, which under foreign C code is as text: see error_text.c. */
void gmprt_lua_push_canceled_object(lua_State *L);
void gmprt_lua_push_canceled(lua_State *L);
bool gmprt_lua_is_canceled(lua_State *L, int index);
bool gmprt_lua_is_exit(lua_State *L, int index); /* The error that gmp.exit raises. */

/* Raises the error on top of the stack, and again from each pcall that is live now. */
int gmprt_lua_unwind(lua_State *L, gmprt_lua_heap *heap);

/* Whether such an error is passing through `coroutine`, or has ended it. `L` is running. */
bool gmprt_lua_is_unwinding(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine);

/* For a C wrapper at the bottom of a goroutine, once its lua_pcallk has left an error on top of the
 * stack: returns whether that was gmp.exit, and in any case stops the unwinding so that the wrapper
 * can finish. */
bool gmprt_lua_stop_unwinding(lua_State *L, gmprt_lua_heap *heap);

/* The lesser of `most` and the number of frames under the running one. */
int gmprt_lua_frames_below(lua_State *L, int most);

int gmprt_lua_exit(lua_State *L);
int gmprt_lua_canceled(lua_State *L);

/* interrupt.c: a hook that the host has set from a signal handler, to stop the script */

/* Runs such a hook, if there is one. If it raises, ends the main goroutine's wait and returns true.
 * Called from inside any heap, where finalizers could run. */
bool gmprt_lua_check_interrupt(gmprt_lua_heap *heap);

/* Whether the main thread's hook only holds an error for the main goroutine to raise. */
bool gmprt_lua_has_saved_interrupt(const gmprt_lua_heap *heap);
int gmprt_lua_raise_interrupt(lua_State *L, gmprt_lua_heap *heap);

/* At the end of a slice: checks, and lets the main goroutine run whatever this one may share. */
void gmprt_lua_give_way_to_interrupt(lua_State *L, gmprt_lua_heap *heap);

#endif
