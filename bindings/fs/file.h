/* file.h: the files of gmp.fs, which any heap may use.
 *
 * An operation locks a side of the file, and makes requests there. A stream has a side for each
 * direction. Any other file has one, since it has one position. A request is made of a stream only
 * once that is ready, so none waits for input that a later reader should have.
 *
 * Invariants:
 *   - An operation that stops waiting leaves its request pending on the side. The next operation
 *     finishes it first, so what it read is kept and what it wrote stays in order.
 *   - A read takes nothing from `input` until all its formats have succeeded. Only an iterator
 *     takes a short line before making its string, as Lua's own does.
 *   - Nothing raises while a side is locked.
 */
#ifndef GMPRT_LUA_FILE_H
#define GMPRT_LUA_FILE_H

#include "fs/fs.h"
#include "sync/sync.h"

typedef struct gmprt_lua_file_side {
  gmprt_rwsem *lock;          /* Constant. A mutex for goroutines. */
  gmprt_lua_request *pending; /* Under that lock. */
} gmprt_lua_file_side;

typedef struct gmprt_lua_file {
  gmprt_object object;
  gmprt_lua_file_side sides[2]; /* By direction. */
  gmprt_file *system;           /* Read under either side's lock, and cleared under both. */

  /* Constant. */
  gmprt_descriptor *stream; /* Tells when a stream is ready. NULL for any other file. */
  gmprt_fd fd;
  int flags;
  bool is_standard;

  /* Anyone's. Each is a value by itself, so relaxed accesses do. */
  atomic_bool closed;
  atomic_size_t limit;
  atomic_int buffering; /* _IONBF, _IOLBF or _IOFBF. */
  _Atomic uint64_t written;

  /* Under the reading side's lock, or that lock's own while nobody holds the side. */
  gmprt_buffer input; /* A request that fills it has it meanwhile. */
  bool saw_end;       /* The last such request met the end of the file. */
  size_t read_ahead;  /* Grows with each such request, until a seek or a write. */
  struct {
    size_t start, length;
  } partial_line;   /* Unread input in which a failed read found no newline. */
  size_t unflushed; /* Bytes in the buffer of `system`, which a stream does not use. */
} gmprt_lua_file;

/* One call of a file's method. */
typedef struct gmprt_lua_file_op {
  lua_State *L;
  gmprt_lua_heap *heap;
  gmprt_lua_file *file;
  gmprt_direction direction;
  gmprt_lua_file_side *side;
} gmprt_lua_file_op;

/* Life and operations (file.c) */

extern const gmprt_lua_class gmprt_lua_file_class;

/* Takes over `*system`, unless it returns NULL for lack of memory. The first reference to a
 * standard file is not the caller's: it lasts until the runtime closes. */
gmprt_lua_file *gmprt_lua_file_new(gmprt_runtime *rt, gmprt_file **system);

/* For the file at `index`; raises if it is none. */
gmprt_lua_file_op gmprt_lua_file_op_at(lua_State *L, int index, gmprt_direction direction);

/* Locks the side and finishes its pending request. After OK, and only then, call the second. */
gmprt_status gmprt_lua_file_op_begin(gmprt_lua_file_op *op);
void gmprt_lua_file_op_end(gmprt_lua_file_op *op);

/* Waits until a stream is ready. Fails with CLOSED once the file is. */
gmprt_status gmprt_lua_file_op_await_ready(gmprt_lua_file_op *op);

/* Returns the side's new pending request, whose call must flush `request->file`; or NULL when out
 * of memory. Fill it in, and call the next. */
gmprt_lua_request *gmprt_lua_file_op_request(gmprt_lua_file_op *op, gmprt_lua_request_call call);

/* Runs the pending request. Gives its status and, unless `number` is NULL, its number. */
gmprt_status gmprt_lua_file_op_run(gmprt_lua_file_op *op, gmprt_lua_effect effect, int64_t *number);

/* Flushes and closes. Cancellation does not stop it. */
gmprt_status gmprt_lua_file_close(lua_State *L, int index);

/* Reading (file_read.c) */

int gmprt_lua_file_read(lua_State *L);
int gmprt_lua_file_read_into(lua_State *L);
int gmprt_lua_file_lines(lua_State *L);
int gmprt_lua_file_lines_and_close(lua_State *L); /* Its iterator closes the file at the end. */

/* If `request`, which is done, was to fill the input, takes the input back. */
void gmprt_lua_file_take_input(gmprt_lua_file *file, gmprt_lua_request *request);

/* Writing (file_write.c) */

/* Writes the checked strings and buffers from index 2 to `last` to the file at `index`. */
gmprt_status gmprt_lua_file_write_strings(lua_State *L, int index, int last, size_t *taken);

int gmprt_lua_file_write(lua_State *L);
int gmprt_lua_file_flush(lua_State *L);
int gmprt_lua_file_sync(lua_State *L);
int gmprt_lua_file_seek(lua_State *L);

#endif
