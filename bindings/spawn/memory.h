/* memory.h: the allocator of a spawned heap. The host's own may not be thread-safe.
 *
 * One thread at a time uses a heap, and Lua says how large each block is. So small blocks need
 * neither a lock nor a header: the first come from one arena, which holds a fresh state, and freed
 * ones wait on a list for their size. Everything else is malloc's.
 *
 * Invariant: the lists hold a bounded amount from malloc, so a heap that shrinks gives memory back.
 */
#ifndef GMPRT_LUA_MEMORY_H
#define GMPRT_LUA_MEMORY_H

#include <lua.h>

#include "sched/account.h"

typedef struct gmprt_lua_memory gmprt_lua_memory;

/* A state that may use at most `limit` bytes, or any number if that is 0. NULL when out of memory.
 */
lua_State *gmprt_lua_state_new(size_t limit, gmprt_lua_memory **memory);

/* From now on the account's bytes count toward the limit too. It must outlive the state. */
void gmprt_lua_memory_share_limit(gmprt_lua_memory *memory, lua_State *L,
                                  const gmprt_account *account);

/* After lua_close. Accepts NULL. Returns about the most bytes that the state ever had. */
size_t gmprt_lua_memory_free(gmprt_lua_memory *memory);

#endif
