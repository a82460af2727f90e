/* privacy.h: the inquiry that privacy.c, frame_scan.c and variables.c share. */
#ifndef GMPRT_LUA_PRIVACY_H
#define GMPRT_LUA_PRIVACY_H

#include "transfer/state.h"

/* The inquiry's stack. */
enum {
  GMPRT_INQUIRY_ROOT = 1,
  GMPRT_INQUIRY_SEEN,      /* Lists, and is the set of, the functions and modules admitted. */
  GMPRT_INQUIRY_MENTIONED, /* The strings in their code, and the modules that it indexes at will. */
  GMPRT_INQUIRY_VARIABLES, /* The upvalues and globals that it reads. */
  GMPRT_INQUIRY_CODE,      /* After a search: lists the rest of the heap's closures and threads. */
  GMPRT_INQUIRY_SLOTS = GMPRT_INQUIRY_CODE
};

typedef struct gmprt_lua_inquiry {
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_lua_code *code;        /* A reference, to the code that was looked at last. */
  lua_Integer count, examined; /* Of the list. */
  lua_Integer upvalues;        /* Among the variables. */
  bool reads_globals;          /* Other than the standard ones. */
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

/* The same for a function that the goroutine may run. */
void gmprt_lua_inquiry_enter(gmprt_lua_inquiry *q, int index);

/* Admits an upvalue of the function at `function`, whose code is `q->code`; for _ENV, the globals
 * that it reads. The value is on top of the stack. */
bool gmprt_lua_inquiry_admit_upvalue(gmprt_lua_inquiry *q, int function, const gmprt_lua_use *use);

/* variables.c */

void gmprt_lua_inquiry_note_upvalue(gmprt_lua_inquiry *q, int function, const gmprt_lua_use *use);
void gmprt_lua_inquiry_note_global(gmprt_lua_inquiry *q, const gmprt_lua_use *use);

/* After a search: whether nothing outside the goroutine assigns any variable that was noted. */
bool gmprt_lua_inquiry_check_variables(gmprt_lua_inquiry *q);

/* frame_scan.c */

/* Whether all that the running goroutine's frames hold, from `frame` down, may be shared or is its
 * own. Only with `search` is anything found to be its own; that walks the whole heap. */
bool gmprt_lua_inquiry_check_frames(gmprt_lua_inquiry *q, const lua_Debug *frame, bool search);

#endif
