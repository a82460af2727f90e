/* failure.h: an error on its way to being taken or reported. It is counted and thread-safe. */
#ifndef GMPRT_LUA_FAILURE_H
#define GMPRT_LUA_FAILURE_H

#include "core/state.h"

typedef enum gmprt_lua_severity {
  GMPRT_LUA_UNTAKEN,  /* An owner has it, and nobody has asked. */
  GMPRT_LUA_UNCAUGHT, /* It has no owner: without on_error, the main goroutine raises it too. */
  GMPRT_LUA_WARNING
} gmprt_lua_severity;

/* Who may get an error value. A copy for another heap shares the channels that the value reaches,
 * which then pass copies for good. So only an error that is bound for another heap may do that. */
typedef enum gmprt_lua_audience {
  GMPRT_LUA_THIS_HEAP,   /* And on_error, if nobody takes it. */
  GMPRT_LUA_MAYBE_OTHER, /* Another heap gets its text, if a copy would share a channel. */
  GMPRT_LUA_OTHER_HEAP
} gmprt_lua_audience;

/* Fields without a note are constant once it is made. */
struct gmprt_lua_failure {
  gmprt_lua_rt *lua_rt;
  gmprt_refcount references;
  gmprt_lua_severity severity;
  gmprt_link link;       /* lua_rt->lock; in one of its queues, which then holds a reference */
  gmprt_link delivery;   /* The main heap's. */
  gmprt_time due;        /* lua_rt->lock */
  bool settled;          /* lua_rt->lock; taken, or already queued */
  atomic_bool withdrawn; /* Taken, and queued only to have `original` dropped. */
  bool arose_in_main;    /* It had an `original` when it was made. */
  atomic_bool printed;   /* Has been written to stderr. */
  gmprt_box *copy;       /* Of the error value; NULL if it could not, or need not, be copied. */
  int original;          /* The main heap's. The value's reference in its registry, or LUA_NOREF. */
  size_t length;         /* Of `text`. */
  const char *traceback; /* Follows `text`. */
  char text[];
};

/* A message handler for lua_pcallk: leaves the error as it is, and keeps the traceback for
 * gmprt_lua_failure_new. */
int gmprt_lua_keep_traceback(lua_State *L);

/* Records the error at `index`, caught in the running goroutine, with its traceback and the place
 * that started the goroutine. Never raises; returns NULL when out of memory, and the functions
 * below take NULL to mean that error. */
gmprt_lua_failure *gmprt_lua_failure_new(lua_State *L, gmprt_lua_heap *heap, int index,
                                         gmprt_lua_audience audience);

/* The same for an error that has no owner, with the traceback of `dead` unless that is NULL. One
 * that arose in the main heap is not copied, and must stay in that heap. */
gmprt_lua_failure *gmprt_lua_failure_uncaught(lua_State *L, gmprt_lua_heap *heap, int index,
                                              lua_State *dead);

/* The same for an error that somebody in this heap will take. */
gmprt_lua_failure *gmprt_lua_failure_of_dead(lua_State *L, gmprt_lua_heap *heap, int index,
                                             lua_State *dead);

/* Reports the error on top of the stack at once, as one that nobody will take. */
void gmprt_lua_report_error(lua_State *L, gmprt_lua_heap *heap);

/* From inside the main heap: lets go of the error value, which was kept for on_error. */
void gmprt_lua_failure_drop_original(gmprt_lua_failure *failure);

/* One that has only words. Returns NULL when out of memory. */
gmprt_lua_failure *gmprt_lua_failure_of_text(gmprt_lua_rt *lua_rt, const char *text, size_t length,
                                             const char *traceback);

/* One for a goroutine that died, or could not start, for lack of memory. */
gmprt_lua_failure *gmprt_lua_failure_of_memory(gmprt_lua_heap *heap);

/* Pushes the text that says where the error first arose. */
void gmprt_lua_failure_push_origin(lua_State *L, const gmprt_lua_failure *failure);

/* Raises the error that lies under such a text, so that a traceback shows both stacks. */
int gmprt_lua_raise_again(lua_State *L, gmprt_lua_heap *heap);

/* Pushes the error value, a copy of it or, if it could not be copied, its text. */
void gmprt_lua_failure_push(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure);

void gmprt_lua_failure_retain(gmprt_lua_failure *failure);
void gmprt_lua_failure_release(gmprt_lua_failure *failure);

/* Pushes the message handler for a protected call that will raise its error again. */
void gmprt_lua_push_scope_handler(lua_State *L);

/* Raises the error on top of the stack, which the scope's handler at `handler` has seen. */
int gmprt_lua_rethrow(lua_State *L, int handler);

/* Raises the error on top of the stack past the message handler. */
int gmprt_lua_raise_unhandled(lua_State *L);

/* error_text.c. `words` say which error is meant: a cancellation, or gmp.exit. */

/* Pushes it as a string if a foreign C function could catch it, and returns whether it did. The
 * error is bound for a gmp.timeout or, if `ends_goroutine`, for the goroutine's first frame. */
bool gmprt_lua_push_error_text(lua_State *L, gmprt_lua_heap *heap, const char *words,
                               bool ends_goroutine);

/* Whether the value at `index` is a string that contains such a one. Allocates nothing. */
bool gmprt_lua_is_error_text(lua_State *L, int index, const char *words);

/* report.c */

/* Reports it (to on_error, or stderr) after `delay`, or at close, unless it is taken first. */
void gmprt_lua_failure_report(gmprt_lua_heap *heap, gmprt_lua_failure *failure, gmprt_time delay);

/* Withdraws the report, even one that is yet to be asked for: somebody has the error. */
void gmprt_lua_failure_take(gmprt_lua_heap *heap, gmprt_lua_failure *failure);

/* Reports the error at `index` as having no owner. It ended `dead`, if that is not NULL. */
void gmprt_lua_report_uncaught(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *dead);

/* The same for a goroutine that died for lack of memory. Needs no Lua state. */
void gmprt_lua_report_no_memory(gmprt_lua_heap *heap);

/* Reports that the running goroutine is holding up its siblings, or else `message`. */
void gmprt_lua_report_stall(lua_State *L, gmprt_lua_heap *heap, const char *message);

/* In the main heap, between goroutines: sees to the failures that others have queued. */
void gmprt_lua_deliver_reports(gmprt_lua_heap *heap);

/* Reports all that is left, at close. */
void gmprt_lua_flush_reports(lua_State *L, gmprt_lua_heap *heap);

/* Raises the uncaught error that is waiting for the main goroutine. */
int gmprt_lua_raise_uncaught(lua_State *L, gmprt_lua_heap *heap);

bool gmprt_lua_failures_open(gmprt_lua_rt *lua_rt);
void gmprt_lua_failures_close(gmprt_lua_rt *lua_rt);

/* The registry has on_error under this address. */
extern const char gmprt_lua_on_error_key;

#endif
