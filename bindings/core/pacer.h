/* pacer.h: making bytes outside Lua drive the collector, and count toward heap_limit.
 *
 * To account for an allocation, call gmprt_lua_charge before making it, keep the account with it,
 * and call gmprt_account_refund when it is freed.
 */
#ifndef GMPRT_LUA_PACER_H
#define GMPRT_LUA_PACER_H

#include "core/core.h"

/* Gives a new heap its account. Returns false when out of memory. */
bool gmprt_lua_open_account(gmprt_lua_heap *heap);

/* Charges `payer`, which is the account of this heap or of one that it works for. May collect
 * garbage. Raises a memory error, having charged nothing, if the payer's limit has no room. */
void gmprt_lua_charge(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, size_t bytes);

/* What a sample of `bytes` is charged, and so what to refund. */
static inline size_t gmprt_lua_sample_size(size_t bytes) {
  return bytes > GMPRT_LEAST_CHARGE ? bytes : GMPRT_LEAST_CHARGE;
}

/* Whether to charge an allocation on a hot path. A large one always is. Small ones are picked at
 * random, one for each GMPRT_LEAST_CHARGE bytes, so that the rest touch no shared counter. */
static inline bool gmprt_lua_is_sample(gmprt_lua_heap *heap, size_t bytes) {
  return gmprt_random(&heap->pacer.random, GMPRT_LEAST_CHARGE) < bytes;
}

/* Collects garbage if that is due. Call it wherever Lua could allocate. Never raises. */
void gmprt_lua_pace(lua_State *L, gmprt_lua_heap *heap);

/* The same for a heap that has been nudged. */
void gmprt_lua_pace_nudged(gmprt_lua_heap *heap);

#endif
