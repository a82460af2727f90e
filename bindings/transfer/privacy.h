/* privacy.h: the inquiry that privacy.c and holdings.c share. */
#ifndef GMPRT_LUA_PRIVACY_H
#define GMPRT_LUA_PRIVACY_H

#include "transfer/state.h"

/* The inquiry's stack. SEEN lists, and is the set of, the functions and modules admitted so far. */
enum { GMPRT_INQUIRY_ROOT = 1, GMPRT_INQUIRY_SEEN };

typedef struct gmprt_lua_inquiry {
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_lua_code *code;        /* A reference, to the code that was looked at last. */
  lua_Integer count, examined; /* Of the list. */
} gmprt_lua_inquiry;

/* privacy.c. Every index is absolute, and each of these may raise. */

/* Begins anew, with nothing seen. Returns whether the root function reaches nothing shared. */
bool gmprt_lua_inquiry_begin(gmprt_lua_inquiry *q);

/* Whether the value at `index` may be shared, provided that gmprt_lua_inquiry_settle agrees. */
bool gmprt_lua_inquiry_admit(gmprt_lua_inquiry *q, int index);

/* Examines all that has been admitted. */
bool gmprt_lua_inquiry_settle(gmprt_lua_inquiry *q);

/* Sets `q->code` to that of the Lua function at `index`. */
void gmprt_lua_inquiry_read(gmprt_lua_inquiry *q, int index);

/* Admits the globals that `q->code` reads through `variable`, whose value is on top of the stack.
 */
bool gmprt_lua_inquiry_admit_globals(gmprt_lua_inquiry *q, const gmprt_lua_use *variable);

/* holdings.c */

/* Whether all that the running goroutine's frames hold, from `frame` down, may be shared or is its
 * own. Only with `search` is anything found to be its own; that walks the whole heap. */
bool gmprt_lua_inquiry_check_holdings(gmprt_lua_inquiry *q, const lua_Debug *frame, bool search);

#endif
