/* part.h: the userdata that stands for a constant part of a gmp object, such as a table inside a
 * frozen table.
 *
 * A program may look at millions of parts, so a part costs much less than a handle. It holds no
 * reference of its own: its user value is its object's handle, whose metatable it shares. It
 * crosses heaps as that handle and an address.
 *
 * Invariant: a heap has at most one live part for an address, found through a weak table.
 */
#ifndef GMPRT_LUA_PART_H
#define GMPRT_LUA_PART_H

#include "core/handle.h"

#define GMPRT_LUA_PART_OWNER 1 /* User value: the handle. */

typedef struct gmprt_lua_part {
  const void *mark;        /* Tells a part from other userdata of its size. */
  gmprt_lua_handle *owner; /* Its `class` is NULL once the heap has closed. */
  const void *address;     /* Within the owner's object. */
} gmprt_lua_part;

extern const char gmprt_lua_part_mark;

/* The part at `index`, or NULL. As with a handle, it is none once the heap has closed. */
static inline const gmprt_lua_part *gmprt_lua_part_test(lua_State *L, int index) {
  const gmprt_lua_part *part = gmprt_vm_to_userdata(L, index, sizeof *part, GMPRT_LUA_PART_OWNER);
  return part && part->mark == &gmprt_lua_part_mark && part->owner->class ? part : NULL;
}

/* The rest need GMPRT_LUA_PART_SLOTS free slots on the stack. */
enum { GMPRT_LUA_PART_SLOTS = 6 };

/* Replaces the handle on top of the stack, which is `owner`, with this heap's one part for
 * `address`. May raise. */
void gmprt_lua_push_part(lua_State *L, gmprt_lua_handle *owner, const void *address);

/* The weak table can remember other values by an address too. Each must keep the memory at that
 * address from being freed. The first of these pushes the value, or returns false. The second
 * remembers the one on top of the stack, and may raise. */
bool gmprt_lua_part_find(lua_State *L, const gmprt_lua_heap *heap, const void *address);
void gmprt_lua_part_remember(lua_State *L, gmprt_lua_heap *heap, const void *address);

/* Called after each collection. Gives back the room that collected parts took. Never raises. */
void gmprt_lua_parts_shrink(lua_State *L, gmprt_lua_heap *heap);

#endif
