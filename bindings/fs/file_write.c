/* file_write.c: writing, flushing and seeking.
 *
 * Invariants:
 *   - A write to a stream may be canceled between pieces. Any other is whole or does not happen.
 *   - A request writes from its own copy, as the caller's Lua state may close meanwhile.
 */
#include "fs/file.h"
#include "platform/process.h"

#define LARGEST_PIECE ((size_t)4 << 20)

/* Writes from `data`, and gives the count in `number`. */
static gmprt_status call_write(gmprt_lua_request *request) {
  size_t count = 0;
  gmprt_status status =
      gmprt_file_write(request->file, request->data.bytes, request->data.end, &count);
  request->number = (int64_t)count;
  return status;
}

static gmprt_status call_flush(gmprt_lua_request *request) {
  return gmprt_file_flush(request->file);
}

static gmprt_status call_sync(gmprt_lua_request *request) { return gmprt_file_sync(request->file); }

static gmprt_status call_seek(gmprt_lua_request *request) {
  return gmprt_file_seek(request->file, request->flags, &request->number);
}

static gmprt_status run_call(gmprt_lua_file_op *op, gmprt_lua_request_call call, int flags,
                             int64_t *number) {
  gmprt_status status = gmprt_lua_may_wait(op->heap);
  if (status != GMPRT_OK)
    return status;
  gmprt_lua_request *request = gmprt_lua_file_op_request(op, call);
  if (!request)
    return GMPRT_NOMEM;
  request->flags = flags;
  request->number = number ? *number : 0;
  return gmprt_lua_file_op_run(op, GMPRT_LUA_MODIFIES, number);
}

/* Puts the position back where the script's reading stands. A file that has input has no output to
 * flush, so this does not touch the disk. */
static gmprt_status give_back_input(gmprt_lua_file *file) {
  if (file->stream)
    return GMPRT_OK;
  file->read_ahead = 0;
  if (!file->input.bytes)
    return GMPRT_OK;
  int64_t offset = -(int64_t)gmprt_buffer_length(&file->input);
  gmprt_status status = gmprt_file_seek(file->system, SEEK_CUR, &offset);
  if (status == GMPRT_OK) {
    gmprt_buffer_free(&file->input);
    file->partial_line.length = 0;
  }
  return status;
}

static gmprt_status write_piece(gmprt_lua_file_op *op, const char *bytes, size_t size,
                                int64_t *count) {
  gmprt_status status =
      op->file->stream ? gmprt_lua_file_op_await_ready(op) : gmprt_lua_may_wait(op->heap);
  if (status != GMPRT_OK)
    return status;
  size_t largest = op->file->stream ? op->file->system->largest_write : LARGEST_PIECE;
  size = size < largest ? size : largest;
  char *copy = malloc(size);
  gmprt_lua_request *request = copy ? gmprt_lua_file_op_request(op, call_write) : NULL;
  if (!request) {
    free(copy);
    return GMPRT_NOMEM;
  }
  request->data = (gmprt_buffer){.bytes = memcpy(copy, bytes, size), .end = size};
  bool may_hang = GMPRT_IS_WINDOWS && op->file->stream;
  status = gmprt_lua_file_op_run(op, may_hang ? GMPRT_LUA_LOOKS : GMPRT_LUA_MODIFIES, count);
  if (may_hang && op->side->pending) /* The piece goes on, and the next call waits for it. */
    *count = (int64_t)size;
  return status;
}

static gmprt_status write_bytes(gmprt_lua_file_op *op, const char *bytes, size_t size) {
  gmprt_lua_file *file = op->file;
  gmprt_status status = GMPRT_OK;
  while (status == GMPRT_OK && size > 0) {
    int64_t count = 0;
    if (!file->stream && !file->is_standard && file->unflushed + size < GMPRT_FILE_BUFFER) {
      status = gmprt_file_buffer(file->system, bytes, size);
      count = status == GMPRT_OK ? (int64_t)size : 0;
      file->unflushed += (size_t)count;
    } else {
      status = write_piece(op, bytes, size, &count);
    }
    gmprt_counter_add(&file->written, (uint64_t)count);
    bytes += count;
    size -= (size_t)count;
  }
  return status;
}

static gmprt_status write_locked(gmprt_lua_file_op *op, int last) {
  int buffering = gmprt_load_relaxed(&op->file->buffering);
  bool must_flush = buffering == _IONBF;
  gmprt_status status = give_back_input(op->file);
  for (int i = 2; status == GMPRT_OK && i <= last; i++) {
    size_t size;
    const char *bytes = gmprt_lua_check_bytes(op->L, i, &size);
    status = write_bytes(op, bytes, size);
    must_flush |= buffering == _IOLBF && memchr(bytes, '\n', size);
  }
  if (status == GMPRT_OK && must_flush && op->file->unflushed > 0)
    return run_call(op, call_flush, 0, NULL);
  return status;
}

gmprt_status gmprt_lua_file_write_strings(lua_State *L, int index, int last, size_t *taken) {
  *taken = 0;
  gmprt_lua_file_op op = gmprt_lua_file_op_at(L, index, GMPRT_WRITE);
  gmprt_status status = gmprt_lua_file_op_begin(&op);
  if (status != GMPRT_OK)
    return status;
  gmprt_g *g = op.heap->base.current;
  gmprt_cancel_state before = gmprt_lua_shield_if(g, !op.file->stream);
  uint64_t written = gmprt_load_relaxed(&op.file->written);
  status = op.file->flags & GMPRT_FILE_WRITE ? write_locked(&op, last) : GMPRT_EBADF;
  *taken = (size_t)(gmprt_load_relaxed(&op.file->written) - written);
  gmprt_unshield(g, before);
  gmprt_lua_file_op_end(&op);
  return status;
}

/* Returns the file, or the failure. */
static int finish(lua_State *L, gmprt_status status) {
  lua_settop(L, 1);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, gmprt_lua_heap_of(L), status, NULL);
}

int gmprt_lua_file_write(lua_State *L) {
  gmprt_lua_check(L, 1, &gmprt_lua_file_class);
  for (int i = 2; i <= lua_gettop(L); i++) {
    /* As io does in Lua 5.4, write 1.0 as "1". */
    if (!GMPRT_LUA_55 && lua_type(L, i) == LUA_TNUMBER && !lua_isinteger(L, i)) {
      char text[64];
      (void)snprintf(text, sizeof text, LUA_NUMBER_FMT, (LUAI_UACNUMBER)lua_tonumber(L, i));
      lua_pushstring(L, text);
      lua_replace(L, i);
    }
    size_t size;
    gmprt_lua_check_bytes(L, i, &size);
  }
  size_t taken;
  int count = finish(L, gmprt_lua_file_write_strings(L, 1, lua_gettop(L), &taken));
  if (!GMPRT_LUA_55 || count < 3)
    return count;
  lua_pushinteger(L, (lua_Integer)taken); /* As io does in Lua 5.5, after the error's number. */
  return count + 1;
}

/* Flushes, syncs or seeks. `origin` and `position` are for the last. */
static gmprt_status run_method(lua_State *L, gmprt_lua_request_call call, int origin,
                               int64_t *position) {
  gmprt_lua_file_op op = gmprt_lua_file_op_at(L, 1, GMPRT_WRITE);
  gmprt_status status = gmprt_lua_file_op_begin(&op);
  if (status != GMPRT_OK)
    return status;
  status = give_back_input(op.file);
  if (status == GMPRT_OK && (call != call_flush || op.file->unflushed > 0))
    status = run_call(&op, call, origin, position);
  gmprt_lua_file_op_end(&op);
  return status;
}

int gmprt_lua_file_flush(lua_State *L) { return finish(L, run_method(L, call_flush, 0, NULL)); }
int gmprt_lua_file_sync(lua_State *L) { return finish(L, run_method(L, call_sync, 0, NULL)); }

int gmprt_lua_file_seek(lua_State *L) {
  static const char *const origins[] = {
      [SEEK_SET] = "set", [SEEK_CUR] = "cur", [SEEK_END] = "end", NULL};
  gmprt_lua_check(L, 1, &gmprt_lua_file_class);
  int origin = luaL_checkoption(L, 2, "cur", origins);
  int64_t position = luaL_optinteger(L, 3, 0);
  gmprt_status status = run_method(L, call_seek, origin, &position);
  if (status != GMPRT_OK)
    return finish(L, status);
  lua_pushinteger(L, position);
  return 1;
}
