/* bindings.h: channels, select and time, as Lua sees them. */
#ifndef GMPRT_LUA_CHAN_BINDINGS_H
#define GMPRT_LUA_CHAN_BINDINGS_H

#include "chan/chan.h"
#include "transfer/transfer.h"

/* Its object is a gmprt_chan, in which a GMPRT_LOCAL value is a slot of the handle. Timers are a
 * subclass. */
extern const gmprt_lua_class gmprt_lua_chan_class;

/* Makes the value at `from` into one for the channel whose handle is at `index`. May raise. */
gmprt_value gmprt_lua_chan_make(lua_State *L, gmprt_lua_handle *handle, int index, int from);

/* Forgets such a value. Never raises. */
void gmprt_lua_chan_drop(lua_State *L, int index, gmprt_value value);

/* Pushes a value that was received from the channel whose handle is at `index`. */
void gmprt_lua_chan_push_paced(lua_State *L, gmprt_lua_heap *heap, int index, gmprt_value value,
                               gmprt_lua_pacing pacing);

static inline void gmprt_lua_chan_push(lua_State *L, gmprt_lua_heap *heap, int index,
                                       gmprt_value value) {
  gmprt_lua_chan_push_paced(L, heap, index, value, GMPRT_LUA_AT_ONCE);
}

static inline gmprt_lua_pacing gmprt_lua_pacing_until(gmprt_time deadline) {
  return deadline == GMPRT_NOWAIT ? GMPRT_LUA_AT_ONCE : GMPRT_LUA_WITHIN_BUDGET;
}

/* Raises the error for a send that failed. */
int gmprt_lua_chan_refuse(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* What topics have published (publications.c) */

/* Pushes a value of the kind PUBLISHED, and drops it even if this raises. */
void gmprt_lua_push_published(lua_State *L, gmprt_lua_heap *heap, gmprt_value value,
                              gmprt_lua_pacing pacing);

/* Forgets the decoded values that nobody can receive again; the second forgets them all. The first
 * needs `heap->publications`. Neither raises. */
void gmprt_lua_publications_sweep(lua_State *L, gmprt_lua_heap *heap);
void gmprt_lua_publications_close(lua_State *L, gmprt_lua_heap *heap);

/* The functions of `gmp` */

void gmprt_lua_push_select(lua_State *L, int anchor);
int gmprt_lua_chan(lua_State *L);
int gmprt_lua_now(lua_State *L);
int gmprt_lua_sleep(lua_State *L);
int gmprt_lua_sleep_until(lua_State *L);
int gmprt_lua_after(lua_State *L);
int gmprt_lua_ticker(lua_State *L);

int gmprt_lua_open_real(lua_State *L);

#endif
