/* fs.h: what the bindings of files, processes, signals and LuaSocket share.
 *
 * Most of their calls wait for a blocking call, which is brief, so they park on the C stack and
 * read straight down. Whatever must be freed still hangs on a handle.
 */
#ifndef GMPRT_LUA_OS_H
#define GMPRT_LUA_OS_H

#include <stdio.h>
#include <sys/stat.h>

#include "net/bindings.h"

/* Open files (opened.c) */

/* A descriptor that a file and the requests on it share. The last of them closes it. */
typedef struct gmprt_lua_opened {
  atomic_uint references;
  int fd;           /* Constant, as are the next two. */
  bool is_standard; /* It may block, and is never closed. */
  bool is_stream;   /* A pipe, a terminal: anything that may keep a call waiting without end. */
  /* Buffers writes, from the first on. It is stdio's, so that os.exit flushes it. */
  FILE *output;
  char *output_room;
} gmprt_lua_opened;

#define GMPRT_LUA_FILE_BUFFER ((size_t)64 * 1024)

/* Takes over `fd`, and fills in `about`. Returns OK or NOMEM. */
gmprt_status gmprt_lua_opened_new(int fd, bool is_standard, struct stat *about,
                                  gmprt_lua_opened **out);

/* Sets `*place`, which may be NULL, to NULL. Returns how flushing and closing went. */
gmprt_status gmprt_lua_opened_release(gmprt_lua_opened **place);

/* Copies bytes into `output`, which the caller knows to have room. Returns OK or NOMEM. */
gmprt_status gmprt_lua_opened_buffer(gmprt_lua_opened *opened, const char *bytes, size_t size);

/* Blocks its thread. */
gmprt_status gmprt_lua_opened_flush(gmprt_lua_opened *opened);

/* Requests (request.c): blocking calls that are a few system calls. */

typedef struct gmprt_lua_request gmprt_lua_request;
typedef gmprt_status (*gmprt_lua_request_call)(gmprt_lua_request *request);

/* Each call says what it does with the fields, which the request owns. */
struct gmprt_lua_request {
  gmprt_blocking_call blocking_call;
  gmprt_lua_request_call call;
  gmprt_lua_opened *opened;
  gmprt_buffer data;
  int64_t number;
  int flags;
  struct stat about;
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

/* Adds a string and its terminator to the request's data. Returns OK or NOMEM. */
gmprt_status gmprt_lua_request_add(gmprt_lua_request *request, const char *text);

/* Pushes a list of the strings in the data, from `data.start` up to an empty one or the end. */
void gmprt_lua_request_push_list(lua_State *L, gmprt_lua_request *request);

/* A system call cannot be taken back. So one that changes something is seen through once it has
 * begun, and its caller learns the result; cancellation comes at the next call. */
typedef enum gmprt_lua_effect { GMPRT_LUA_LOOKS, GMPRT_LUA_ACTS } gmprt_lua_effect;

/* Returns OK if the running goroutine may wait now, or else the status to refuse it with. */
gmprt_status gmprt_lua_may_wait(gmprt_lua_heap *heap);

/* Returns OK once the blocking call is done, whatever its own status; or why the wait ended early.
 */
gmprt_status gmprt_lua_blocking_call_wait(lua_State *L, gmprt_lua_heap *heap,
                                          gmprt_blocking_call *blocking_call,
                                          gmprt_lua_effect effect);

/* Starts the blocking call, unless the goroutine may not wait, and returns its result. Never
 * raises. */
gmprt_status gmprt_lua_blocking_call_run(lua_State *L, gmprt_lua_heap *heap,
                                         gmprt_blocking_call *blocking_call,
                                         gmprt_lua_effect effect);

/* OK, or errno's status if a call that returns -1 on failure has failed. */
gmprt_status gmprt_lua_call_status(int64_t result);

/* A string argument that the system can take: it has no zero byte. */
const char *gmprt_lua_check_text(lua_State *L, int index);

/* Signals (signal.c) */

/* The number for a name such as "TERM" or "sigterm", or for a number. */
int gmprt_lua_check_signal(lua_State *L, int index);

/* Pushes "TERM", or the number as a string if it has no name. */
void gmprt_lua_push_signal_name(lua_State *L, int signal);

/* Modules */

int gmprt_lua_open_fs_native(lua_State *L);
int gmprt_lua_open_process_native(lua_State *L);
int gmprt_lua_open_signal(lua_State *L);

#endif
