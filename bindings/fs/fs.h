/* fs.h: the modules for files, processes and signals, and the requests by which they and LuaSocket
 * make a few system calls off the heap.
 *
 * The wait is brief, so the caller parks on its C stack and its code reads straight down. It may
 * still be dropped there, so whatever must be freed belongs to a handle.
 */
#ifndef GMPRT_LUA_FS_H
#define GMPRT_LUA_FS_H

#include "net/bindings.h"
#include "shared/buffer.h"

int gmprt_lua_open_fs_native(lua_State *L);
int gmprt_lua_open_process_native(lua_State *L);
int gmprt_lua_open_signal(lua_State *L);

/* A string argument that the system can take: it has no zero byte. */
const char *gmprt_lua_check_path(lua_State *L, int index);

/* The signal for a name such as "TERM" or "sigterm", or for a number. (process/signal.c) */
int gmprt_lua_check_signal(lua_State *L, int index);

/* Pushes "TERM", or the number as a string if it has no name. */
void gmprt_lua_push_signal_name(lua_State *L, int signal);

typedef struct gmprt_lua_request gmprt_lua_request;
typedef gmprt_status (*gmprt_lua_request_call)(gmprt_lua_request *request);

/* A blocking call. Each `call` says what it does with the fields, which the request owns. */
struct gmprt_lua_request {
  gmprt_blocking_call blocking_call;
  gmprt_lua_request_call call;
  gmprt_file *file;
  gmprt_buffer data;
  int64_t number;
  int flags;
  gmprt_path_info info;
  const char *other; /* A second path. */
  char path[];
};

/* Returns NULL when out of memory. */
gmprt_lua_request *gmprt_lua_request_new(gmprt_lua_heap *heap, gmprt_lua_request_call call,
                                         const char *path, const char *other);

/* The same, with a handle pushed to own it. Raises. */
gmprt_lua_request *gmprt_lua_request_push(lua_State *L, gmprt_lua_heap *heap,
                                          gmprt_lua_request_call call, const char *path,
                                          const char *other);

/* Pushes a list of the strings in the data, from `data.start` up to an empty one or the end. */
void gmprt_lua_request_push_list(lua_State *L, gmprt_lua_request *request);

/* A system call cannot be taken back. So the wait for one that changes something is shielded, and
 * its caller learns the result; cancellation comes at the next call. */
typedef enum gmprt_lua_effect { GMPRT_LUA_LOOKS, GMPRT_LUA_MODIFIES } gmprt_lua_effect;

/* gmprt_shield, or only its result. Either way, pass that to gmprt_unshield. */
static inline gmprt_cancel_state gmprt_lua_shield_if(gmprt_g *g, bool wanted) {
  gmprt_cancel_state before = gmprt_shield(g);
  if (!wanted)
    gmprt_unshield(g, before);
  return before;
}

/* Returns OK if the running goroutine may wait now, or else the status to refuse it with. */
gmprt_status gmprt_lua_may_wait(gmprt_lua_heap *heap);

/* Returns OK once the call is done, whatever its own status; or why the wait ended early. */
gmprt_status gmprt_lua_blocking_call_wait(lua_State *L, gmprt_lua_heap *heap,
                                          gmprt_blocking_call *call, gmprt_lua_effect effect);

/* Starts the call, unless the goroutine may not wait, and returns its result. Never raises. */
gmprt_status gmprt_lua_blocking_call_run(lua_State *L, gmprt_lua_heap *heap,
                                         gmprt_blocking_call *call, gmprt_lua_effect effect);

#endif
