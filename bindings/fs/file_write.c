/* file_write.c: writing, flushing and seeking.
 *
 * Invariants:
 *   - A write to a stream may be canceled between pieces. Any other is whole or does not happen.
 *   - A request writes from its own copy, as the caller's Lua state may close meanwhile.
 */
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/file.h"

#define LARGEST_PIECE ((size_t)4 << 20)

/* Requests */

/* Writes from `data`, and gives the count in `number`. A standard file raises SIGPIPE, as `print`
 * does, so that `script | head` ends. */
static gmprt_status call_write(gmprt_lua_request *request) {
  gmprt_status status = gmprt_lua_opened_flush(request->opened);
  struct iovec piece = {request->data.bytes, request->data.end};
  if (status != GMPRT_OK)
    return status;
  ssize_t count = request->opened->is_standard
                      ? writev(request->opened->fd, &piece, 1)
                      : gmprt_write_to_pipe(request->opened->fd, &piece, 1);
  if (count < 0)
    return errno == EINTR ? GMPRT_OK : gmprt_attempt_status(errno);
  request->number = count;
  return GMPRT_OK;
}

static gmprt_status call_flush(gmprt_lua_request *request) {
  return gmprt_lua_opened_flush(request->opened);
}

static gmprt_status call_sync(gmprt_lua_request *request) {
  gmprt_status status = call_flush(request);
  return status == GMPRT_OK ? gmprt_lua_call_status(fsync(request->opened->fd)) : status;
}

/* Moves `number` bytes from `flags`, and gives the new position in `number`. */
static gmprt_status call_seek(gmprt_lua_request *request) {
  gmprt_status status = call_flush(request);
  if (status != GMPRT_OK)
    return status;
  request->number = lseek(request->opened->fd, request->number, request->flags);
  return gmprt_lua_call_status(request->number);
}

static gmprt_status run_call(gmprt_lua_visit *visit, gmprt_lua_request_call call, int flags,
                             int64_t *number) {
  gmprt_status status = gmprt_lua_may_wait(visit->heap);
  if (status != GMPRT_OK)
    return status;
  gmprt_lua_request *request = gmprt_lua_visit_request(visit, call);
  if (!request)
    return GMPRT_NOMEM;
  request->flags = flags;
  request->number = number ? *number : 0;
  return gmprt_lua_visit_run(visit, GMPRT_LUA_ACTS, number);
}

/* Writing */

/* Puts the position back where the script's reading stands. That does not touch the disk. */
static gmprt_status give_back_input(gmprt_lua_file *file) {
  if (file->watcher || !file->input.bytes)
    return GMPRT_OK;
  off_t unread = (off_t)(file->input.end - file->input.start);
  if (lseek(file->fd, -unread, SEEK_CUR) < 0)
    return gmprt_system_status(errno);
  free(file->input.bytes);
  file->input = (gmprt_buffer){0};
  file->partial_line.length = 0;
  return GMPRT_OK;
}

/* A standard stream is in blocking mode, and being ready promises room for only so much. */
static size_t largest_piece(const gmprt_lua_file *file) {
  if (!file->watcher)
    return LARGEST_PIECE;
  return file->is_standard ? PIPE_BUF : GMPRT_LUA_FILE_BUFFER;
}

static gmprt_status write_piece(gmprt_lua_visit *visit, const char *bytes, size_t size,
                                int64_t *count) {
  gmprt_status status =
      visit->file->watcher ? gmprt_lua_visit_ready(visit) : gmprt_lua_may_wait(visit->heap);
  if (status != GMPRT_OK)
    return status;
  size = size < largest_piece(visit->file) ? size : largest_piece(visit->file);
  char *copy = malloc(size);
  gmprt_lua_request *request = copy ? gmprt_lua_visit_request(visit, call_write) : NULL;
  if (!request) {
    free(copy);
    return GMPRT_NOMEM;
  }
  request->data = (gmprt_buffer){.bytes = memcpy(copy, bytes, size), .end = size};
  return gmprt_lua_visit_run(visit, GMPRT_LUA_ACTS, count);
}

static bool is_buffered(const gmprt_lua_file *file) { return !file->watcher && !file->is_standard; }

static gmprt_status write_bytes(gmprt_lua_visit *visit, const char *bytes, size_t size) {
  gmprt_lua_file *file = visit->file;
  gmprt_status status = GMPRT_OK;
  while (status == GMPRT_OK && size > 0) {
    int64_t count = 0;
    if (is_buffered(file) && file->unflushed + size < GMPRT_LUA_FILE_BUFFER) {
      status = gmprt_lua_opened_buffer(file->opened, bytes, size);
      count = status == GMPRT_OK ? (int64_t)size : 0;
      file->unflushed += (size_t)count;
    } else {
      status = write_piece(visit, bytes, size, &count);
    }
    gmprt_counter_add(&file->written, (uint64_t)count);
    bytes += count;
    size -= (size_t)count;
  }
  return status;
}

static gmprt_status write_with_turn(gmprt_lua_visit *visit, int first, int last) {
  int buffering = gmprt_load_relaxed(&visit->file->buffering);
  bool must_flush = buffering == GMPRT_LUA_UNBUFFERED;
  gmprt_status status = give_back_input(visit->file);
  for (int i = first; status == GMPRT_OK && i <= last; i++) {
    size_t size;
    const char *bytes = lua_tolstring(visit->L, i, &size);
    status = write_bytes(visit, bytes, size);
    must_flush |= buffering == GMPRT_LUA_LINE_BUFFERED && memchr(bytes, '\n', size);
  }
  if (status == GMPRT_OK && must_flush && visit->file->unflushed > 0)
    return run_call(visit, call_flush, 0, NULL);
  return status;
}

gmprt_status gmprt_lua_file_write_strings(lua_State *L, int index, int first, int last) {
  gmprt_lua_visit visit = gmprt_lua_visit_of(L, index, GMPRT_WRITE);
  gmprt_status status = gmprt_lua_visit_begin(&visit);
  if (status != GMPRT_OK)
    return status;
  gmprt_g *g = visit.heap->base.current;
  gmprt_cancel_state before = gmprt_shield(g);
  if (visit.file->watcher)
    gmprt_unshield(g, before);
  status = visit.file->allows[GMPRT_WRITE] ? write_with_turn(&visit, first, last)
                                           : gmprt_system_status(EBADF);
  gmprt_unshield(g, before);
  gmprt_lua_visit_end(&visit);
  return status;
}

/* Methods */

/* Returns the file, or the failure. */
static int finish(lua_State *L, gmprt_status status) {
  lua_settop(L, 1);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, gmprt_lua_heap_of(L), status, NULL);
}

/* As io has it, 1.0 is written as "1". */
static void check_writable(lua_State *L, int index) {
  if (lua_type(L, index) == LUA_TNUMBER && !lua_isinteger(L, index)) {
    char text[64];
    lua_number2str(text, sizeof text, lua_tonumber(L, index));
    lua_pushstring(L, text);
    lua_replace(L, index);
  }
  luaL_checkstring(L, index);
}

int gmprt_lua_file_write(lua_State *L) {
  gmprt_lua_check(L, 1, &gmprt_lua_file_class);
  for (int i = 2; i <= lua_gettop(L); i++)
    check_writable(L, i);
  return finish(L, gmprt_lua_file_write_strings(L, 1, 2, lua_gettop(L)));
}

static int flush_with(lua_State *L, gmprt_lua_request_call call) {
  gmprt_lua_visit visit = gmprt_lua_visit_of(L, 1, GMPRT_WRITE);
  gmprt_status status = gmprt_lua_visit_begin(&visit);
  if (status != GMPRT_OK)
    return finish(L, status);
  status = give_back_input(visit.file);
  if (status == GMPRT_OK && (call == call_sync || visit.file->unflushed > 0))
    status = run_call(&visit, call, 0, NULL);
  gmprt_lua_visit_end(&visit);
  return finish(L, status);
}

int gmprt_lua_file_flush(lua_State *L) { return flush_with(L, call_flush); }

int gmprt_lua_file_sync(lua_State *L) { return flush_with(L, call_sync); }

int gmprt_lua_file_seek(lua_State *L) {
  static const char *const origins[] = {
      [SEEK_SET] = "set", [SEEK_CUR] = "cur", [SEEK_END] = "end", NULL};
  gmprt_lua_visit visit = gmprt_lua_visit_of(L, 1, GMPRT_WRITE);
  int origin = luaL_checkoption(L, 2, "cur", origins);
  int64_t position = luaL_optinteger(L, 3, 0);
  gmprt_status status = gmprt_lua_visit_begin(&visit);
  if (status != GMPRT_OK)
    return finish(L, status);
  status = give_back_input(visit.file);
  if (status == GMPRT_OK)
    status = run_call(&visit, call_seek, origin, &position);
  gmprt_lua_visit_end(&visit);
  if (status != GMPRT_OK)
    return finish(L, status);
  lua_pushinteger(L, position);
  return 1;
}
