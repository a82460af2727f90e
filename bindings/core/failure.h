/* failure.h: the record of an error, which failure.c makes and report.c delivers. */
#ifndef GMPRT_LUA_FAILURE_H
#define GMPRT_LUA_FAILURE_H

#include "core/internal.h"

typedef enum gmprt_lua_severity {
  GMPRT_LUA_UNTAKEN,  /* An owner has it, and nobody has asked. */
  GMPRT_LUA_UNCAUGHT, /* It has no owner: without on_error, the main goroutine raises it too. */
  GMPRT_LUA_WARNING
} gmprt_lua_severity;

/* Fields without a note are constant once it is made. */
struct gmprt_lua_failure {
  gmprt_lua_rt *lua_rt;
  atomic_uint references;
  gmprt_lua_severity severity;
  gmprt_link link;       /* lua_rt->lock; in lua_rt->failures, which then holds a reference */
  gmprt_link delivery;   /* The main heap's. */
  gmprt_time due;        /* lua_rt->lock */
  bool settled;          /* lua_rt->lock; taken, or already queued */
  atomic_bool printed;   /* Has been written to stderr. */
  gmprt_box *copy;       /* Of the error value; NULL if it could not, or need not, be copied. */
  int original;          /* The value's reference in the main heap's registry, or LUA_NOREF. */
  size_t length;         /* Of `text`. */
  const char *traceback; /* Follows `text`. */
  char text[];
};

/* gmprt_lua_failure_new, for any severity. The traceback is that of `dead` unless it is NULL. An
 * error that is not UNTAKEN and arose in the main heap is not copied, and must stay in that heap.
 */
gmprt_lua_failure *gmprt_lua_failure_record(lua_State *L, gmprt_lua_heap *heap, int index,
                                            gmprt_lua_severity severity, lua_State *dead);

/* One that has only words. Returns NULL when out of memory. */
gmprt_lua_failure *gmprt_lua_failure_of_text(gmprt_lua_rt *lua_rt, const char *text, size_t length,
                                             const char *traceback);

#endif
