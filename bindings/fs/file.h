/* file.h: the files of gmp.fs, which any heap may use.
 *
 * A call takes a lane's turn, and makes requests on it. A stream has a lane for each direction, and
 * any other file has one, as it has one position. A stream's requests are made only once it is
 * ready, so none waits for input that a later reader should have.
 *
 * Invariants:
 *   - A caller that stops waiting leaves its request pending on the lane. The next caller settles
 *     it first, so what it read is kept and what it wrote stays in order.
 *   - A read takes nothing from `input` until all its formats have succeeded.
 *   - Nothing raises while a turn is held.
 */
#ifndef GMPRT_LUA_FILE_H
#define GMPRT_LUA_FILE_H

#include "fs/fs.h"
#include "sync/sync.h"

typedef struct gmprt_lua_lane {
  gmprt_rwsem *turn;          /* Constant. */
  gmprt_lua_request *pending; /* The turn's. */
} gmprt_lua_lane;

typedef enum gmprt_lua_buffering {
  GMPRT_LUA_UNBUFFERED,
  GMPRT_LUA_LINE_BUFFERED,
  GMPRT_LUA_FULLY_BUFFERED
} gmprt_lua_buffering;

typedef struct gmprt_lua_file {
  gmprt_object object;
  gmprt_lua_lane lanes[2];   /* By direction. */
  gmprt_descriptor *watcher; /* Constant, as are the next four. NULL unless it is a stream. */
  int fd;
  bool is_standard;
  bool allows[2]; /* By direction. */
  size_t first_size;
  gmprt_lua_opened *opened; /* Read with either turn; cleared with both. */
  atomic_bool closed;       /* Anyone, as are the next three. */
  atomic_size_t limit;
  atomic_int buffering;
  _Atomic uint64_t written;

  gmprt_buffer input; /* The reading turn's, as is the next. A request to fill it borrows it. */
  bool saw_end;       /* The last such request met the end of the file. */
  struct {
    size_t start, length;
  } partial_line;   /* The reading turn's. Unread input in which a failed read found no newline. */
  size_t unflushed; /* Of `opened->output`, which a stream does not use. The turn's. */
} gmprt_lua_file;

/* One call on a file. */
typedef struct gmprt_lua_visit {
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_lua_file *file;
  gmprt_direction direction;
  gmprt_lua_lane *lane;
} gmprt_lua_visit;

/* Life and turns (file.c) */

extern const gmprt_lua_class gmprt_lua_file_class;

/* Takes over `*opened`, if it succeeds. `flags` are those of open. NULL when out of memory. */
gmprt_lua_file *gmprt_lua_file_new(gmprt_runtime *rt, gmprt_lua_opened **opened, int flags,
                                   size_t size);

/* For the file at `index`; raises if it is none. */
gmprt_lua_visit gmprt_lua_visit_of(lua_State *L, int index, gmprt_direction direction);

/* Takes the turn and settles the lane. After OK, and only then, call gmprt_lua_visit_end. */
gmprt_status gmprt_lua_visit_begin(gmprt_lua_visit *visit);
void gmprt_lua_visit_end(gmprt_lua_visit *visit);

/* Waits until a stream is ready. Fails with CLOSED once the file is. */
gmprt_status gmprt_lua_visit_ready(gmprt_lua_visit *visit);

/* Returns the lane's new pending request, which has the file's descriptor and will flush it before
 * anything else; or NULL when out of memory. Fill it in, and call gmprt_lua_visit_run. */
gmprt_lua_request *gmprt_lua_visit_request(gmprt_lua_visit *visit, gmprt_lua_request_call call);

/* Runs the pending request. Gives its status and, unless `number` is NULL, its number. */
gmprt_status gmprt_lua_visit_run(gmprt_lua_visit *visit, gmprt_lua_effect effect, int64_t *number);

/* Flushes and closes. Cancellation does not stop it. */
gmprt_status gmprt_lua_file_close(lua_State *L, int index);

/* Reading (file_read.c) */

int gmprt_lua_file_read(lua_State *L);
int gmprt_lua_file_lines(lua_State *L);

/* If `request`, which is done, was to fill the input, takes the input back. */
void gmprt_lua_file_take_input(gmprt_lua_file *file, gmprt_lua_request *request);

/* Writing (file_write.c) */

/* Writes the strings from `first` to `last` to the file at `index`. */
gmprt_status gmprt_lua_file_write_strings(lua_State *L, int index, int first, int last);

int gmprt_lua_file_write(lua_State *L);
int gmprt_lua_file_flush(lua_State *L);
int gmprt_lua_file_sync(lua_State *L);
int gmprt_lua_file_seek(lua_State *L);

/* Opening (file_open.c): functions of gmp.fs.native. */

int gmprt_lua_fs_open(lua_State *L);
int gmprt_lua_fs_open_copy(lua_State *L);
int gmprt_lua_fs_write(lua_State *L);
int gmprt_lua_fs_append(lua_State *L);

/* Pushes the runtime's one file for descriptor 0, 1 or 2. */
void gmprt_lua_push_standard_file(lua_State *L, gmprt_lua_heap *heap, int fd);

#endif
