/* shared_text.h: the text of a very long string, in a block that messages, stores and the strings
 * of several heaps all refer to. Only Lua 5.5 can make a string of bytes that are not its own.
 *
 * Invariants:
 *   - A block is constant, and ends with a zero. It is known by the address of its text.
 *   - Each holder counts the bytes as it would a copy, so no heap pays for what another holds.
 */
#ifndef GMPRT_LUA_SHARED_TEXT_H
#define GMPRT_LUA_SHARED_TEXT_H

#include "core/core.h"

/* Whether a message or a store keeps a string of this length in such a block. A shorter one is
 * cheaper to copy. */
static inline bool gmprt_lua_text_is_shared(size_t length) {
  return GMPRT_LUA_55 && length >= 16 * 1024;
}

/* Returns a copy with one reference, or NULL when out of memory. */
const char *gmprt_lua_shared_text_new(const char *text, size_t length);

/* Any thread may call this. Accepts NULL. */
void gmprt_lua_shared_text_release(const char *text);

/* lua_pushlstring, for a text of which the caller keeps a reference. */
void gmprt_lua_shared_text_push(lua_State *L, gmprt_lua_heap *heap, const char *text,
                                size_t length);

/* The same for a string of any length in a message or a store. */
static inline void gmprt_lua_push_kept_text(lua_State *L, gmprt_lua_heap *heap, const char *text,
                                            size_t length) {
  if (gmprt_lua_text_is_shared(length))
    gmprt_lua_shared_text_push(L, heap, text, length);
  else
    lua_pushlstring(L, text, length);
}

#endif
