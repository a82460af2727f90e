/* preempt.h: deciding whether a goroutine whose slice has ended gives way to its siblings. */
#ifndef GMPRT_LUA_PREEMPT_H
#define GMPRT_LUA_PREEMPT_H

#include "transfer/state.h"

/* For the hook, after a tick: lets other heaps run. Returns whether to seek a safe point. */
bool gmprt_lua_end_slice(lua_State *L, gmprt_lua_heap *heap);

/* For the hook, at that safe point: switches to a sibling, if that is allowed. */
void gmprt_lua_reach_safe_point(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame);

int gmprt_lua_preemptible(lua_State *L);

/* The `__name` of a lock's guard. A goroutine that holds one may still be private. */
#define GMPRT_LUA_GUARD_NAME "gmp.guard"

/* The rest checks whether a goroutine is private, so that no sibling could tell if it were
 * preempted. It runs inside gmprt_lua_transfer_try, and may raise. Every index is absolute. */

/* The check's stack. */
enum {
  GMPRT_PRIVACY_ROOT = 1,
  GMPRT_PRIVACY_SEEN,      /* Lists, and is the set of, the functions and modules admitted. */
  GMPRT_PRIVACY_MENTIONED, /* The strings in their code, and the modules that it indexes at will. */
  GMPRT_PRIVACY_VARIABLES, /* The upvalues that it reads, by id, and the globals, by name: `false`
                            * for a standard one. Also lists the name and value of each upvalue. */
  GMPRT_PRIVACY_CODE,      /* After a search: lists the rest of the heap's closures and threads. */
  GMPRT_PRIVACY_SLOTS = GMPRT_PRIVACY_CODE
};

typedef struct gmprt_lua_privacy_check {
  lua_State *L;
  gmprt_lua_heap *heap;
  const lua_Debug *frame; /* A hook's, at a safe point; NULL if the frames are not in question. */
  bool may_search, is_private, is_sharing; /* Neither of the last two, if it takes a search. */
  gmprt_lua_code *code;                    /* A reference, to the code that was looked at last. */
  lua_Integer count, examined;             /* Of the list. */
  lua_Integer upvalues;                    /* Among the variables. */
} gmprt_lua_privacy_check;

/* privacy.c */

/* Begins anew, with nothing seen. Returns whether the root function reaches nothing shared. */
bool gmprt_lua_privacy_begin(gmprt_lua_privacy_check *q);

/* Whether the value at `index` may be shared, provided that gmprt_lua_privacy_settle agrees. */
bool gmprt_lua_privacy_admit(gmprt_lua_privacy_check *q, int index);

/* Examines all that has been admitted. */
bool gmprt_lua_privacy_settle(gmprt_lua_privacy_check *q);

/* Sets `q->code` to that of the Lua function at `index`, and returns it. */
const gmprt_lua_code *gmprt_lua_privacy_read(gmprt_lua_privacy_check *q, int index);

/* The same for a function that the goroutine may run. */
void gmprt_lua_privacy_enter(gmprt_lua_privacy_check *q, int index);

/* Admits an upvalue of the function at `function`, whose code is `q->code`; for _ENV, the globals
 * that it reads. The value is on top of the stack. */
bool gmprt_lua_privacy_admit_upvalue(gmprt_lua_privacy_check *q, int function,
                                     const gmprt_lua_use *use);

/* search.c */

/* After a search: whether nothing outside the goroutine assigns any variable that was noted. */
bool gmprt_lua_privacy_check_variables(gmprt_lua_privacy_check *q);

/* Whether all that the running goroutine's frames hold, from `q->frame` down, may be shared or is
 * its own. Only with `search` is anything found to be its own; that walks the whole heap. */
bool gmprt_lua_privacy_check_frames(gmprt_lua_privacy_check *q, bool search);

#endif
