/* transfer.h: copying values between heaps, and checking what a function takes along.
 *
 * Invariants:
 *   - A message refers to no Lua state, so any thread may hold, decode or destroy it.
 *   - Encoding either succeeds whole, or raises in the sender having shared nothing.
 *   - Nothing here leaks when Lua raises part-way.
 */
#ifndef GMPRT_LUA_TRANSFER_H
#define GMPRT_LUA_TRANSFER_H

#include "core/core.h"

/* Copies `count` values from `first` on; nil is allowed. Shares the gmp objects that they reach.
 * `root` begins the path in an error message: "msg" gives `msg.items[3].handle`. With NULL, the
 * values are a function and its arguments. Free the result with its `destroy`. Until then it is
 * charged to `payer`. */
gmprt_box *gmprt_lua_encode_for(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, int first,
                                int count, const char *root);

/* The same, charged to the sender. */
static inline gmprt_box *gmprt_lua_encode(lua_State *L, gmprt_lua_heap *heap, int first, int count,
                                          const char *root) {
  return gmprt_lua_encode_for(L, heap, heap->account, first, count, root);
}

/* Reports the objects that a message refers to. Ignores any other box. */
void gmprt_lua_message_traverse(gmprt_traversal *traversal, const gmprt_box *box);

/* Pushes the values of a message and returns their number. The message is left whole, and may be
 * decoded again, by several heaps at once. May raise, and may block while it requires a module. */
int gmprt_lua_decode(lua_State *L, gmprt_lua_heap *heap, const gmprt_box *box);

/* The same, and destroys the message, even if it raises. Raises on a box that is not a message. */
int gmprt_lua_consume(lua_State *L, gmprt_lua_heap *heap, gmprt_box *box);

/* gmp.const */
int gmprt_lua_const(lua_State *L);

/* Says that a module has been loaded, so that the next message looks for new ones. */
void gmprt_lua_modules_changed(gmprt_lua_heap *heap);

/* Called once in each heap, with the standard libraries open and before any user code that gmp
 * runs. In the main heap, call it before replacing any standard function. May raise. */
void gmprt_lua_transfer_open(lua_State *L, gmprt_lua_heap *heap);

/* Frees `heap->transfer`, if any, and releases `heap->inherited`. Needs no Lua state. */
void gmprt_lua_transfer_close(gmprt_lua_heap *heap);

#endif
