/* spawn.h: starting new heaps, and keeping the host's restrictions in force. */
#ifndef GMPRT_LUA_SPAWN_H
#define GMPRT_LUA_SPAWN_H

#include "core/core.h"
#include "transfer/transfer.h"

/* Starts a new heap, whose first goroutine calls `body` with `owner` as a light userdata. Whatever
 * the body needs (a message, say) hangs on the owner, whose `ended` is called in every case unless
 * this function raises. Raises when out of memory or threads. */
void gmprt_lua_spawn(lua_State *L, gmprt_lua_heap *heap, lua_CFunction body, gmprt_lua_owner *owner,
                     gmprt_lua_site site);

/* What a new heap usually has from the settings, and from the goroutine that starts it. */
typedef struct gmprt_lua_spawn_options {
  size_t byte_limit;        /* 0 for none. */
  gmprt_lua_family *family; /* Of its first goroutine, or NULL. */
} gmprt_lua_spawn_options;

void gmprt_lua_spawn_with(lua_State *L, gmprt_lua_heap *heap, lua_CFunction body,
                          gmprt_lua_owner *owner, gmprt_lua_site site,
                          gmprt_lua_spawn_options options);

/* Hands `child`, a new heap, to the Ps. Its first goroutine will get its `owner` as a light
 * userdata. If this fails, both are still the caller's, with the goroutine in the heap's list. */
gmprt_status gmprt_lua_launch(gmprt_lua_heap *heap, gmprt_lua_heap *child, gmprt_lua_g *first);

/* Raises the error for such a failure. */
int gmprt_lua_refuse_launch(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Encodes a call: the function at `first`, and the arguments from there to the top. If the running
 * goroutine `has_context`, that follows as the last value, for gmprt_lua_context_set. */
gmprt_box *gmprt_lua_encode_call(lua_State *L, gmprt_lua_heap *heap, int first,
                                 gmprt_lua_purpose purpose);

/* Makes the state of a heap that is running for the first time. False when out of memory. */
bool gmprt_lua_open_spawned(gmprt_lua_heap *heap, gmprt_lua_g *first);

/* The same for a heap that has its account, and inherits nothing. `furnish` opens its libraries,
 * and pushes the function of its first goroutine. It may raise. */
typedef void (*gmprt_lua_furnisher)(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]);
bool gmprt_lua_open_furnished(gmprt_lua_heap *heap, gmprt_lua_g *first,
                              gmprt_lua_furnisher furnish);

/* Before its state closes: reports a change to a const table or a class that nobody has been told
 * of. */
void gmprt_lua_finish_spawned(gmprt_lua_heap *heap);

/* Raises the error that the host's opener raised in this heap, if it did. A body calls this before
 * it decodes a call, so that the error goes where the call's own would. */
void gmprt_lua_check_opened(lua_State *L, const gmprt_lua_heap *heap);

int gmprt_lua_spawn_function(lua_State *L);
int gmprt_lua_lock_thread(lua_State *L);

/* memory.c */

/* Makes the state of a heap that has its account. The two share the heap's limit. Returns NULL when
 * out of memory. */
lua_State *gmprt_lua_state_new(gmprt_lua_heap *heap);

/* For a sandbox's halt: suspends that limit, or puts it back. A state that is full may then use a
 * small reserve, so that a run can free something. */
void gmprt_lua_memory_lift_limit(struct gmprt_lua_memory *memory, bool is_lifted);

/* After lua_close. Accepts NULL. Returns about the most bytes that the state ever had. */
size_t gmprt_lua_memory_free(struct gmprt_lua_memory *memory);

/* guard.c */

/* Raises if `name`, a module or a function of gmp's, would give what the host has taken away. */
void gmprt_lua_check_guard(lua_State *L, const char *name);

/* The `allowed` of a heap that this one starts now. May raise. */
unsigned gmprt_lua_allowed_in_child(lua_State *L, const gmprt_lua_heap *heap);

#endif
