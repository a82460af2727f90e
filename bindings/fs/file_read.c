/* file_read.c: file:read and file:lines, with the formats and results of Lua's own files, and
 * file:read_into. */
#include <ctype.h>

#include "fs/file.h"

/* One request reads no more, so that a canceled read soon stops. */
#define LARGEST_FILL ((size_t)64 << 20)

/* Each request costs two thread wake-ups, so one who reads on and on is given more at a time. */
#define LARGEST_READ_AHEAD ((size_t)512 << 10)

/* Lua's own limits. */
enum { LONGEST_NUMERAL = 200, MOST_LINE_FORMATS = 250 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* Filling */

/* Adds up to `number` bytes to `data`, and sets `flags` at the end of the file. */
static gmprt_status call_fill(gmprt_lua_request *request) {
  bool at_end;
  gmprt_status status =
      gmprt_file_read(request->file, &request->data, (size_t)request->number, &at_end);
  request->flags = at_end;
  return status;
}

void gmprt_lua_file_take_input(gmprt_lua_file *file, gmprt_lua_request *request) {
  if (request->call != call_fill)
    return;
  file->input = request->data;
  file->saw_end = request->flags;
  request->data = (gmprt_buffer){0};
}

/* A read under way. */
typedef struct reader {
  gmprt_lua_file_op op;
  size_t taken;        /* Of the input, by the formats so far. */
  gmprt_status status; /* The first failure. The end of the file is none. */
} reader;

static size_t available(const reader *self) {
  return gmprt_buffer_length(&self->op.file->input) - self->taken;
}

static const char *next_bytes(const reader *self) {
  const gmprt_buffer *input = &self->op.file->input;
  return input->bytes ? input->bytes + input->start + self->taken : "";
}

/* The size at opening is only a guess at how much there is. */
static size_t fill_size(const reader *self, size_t wanted) {
  const gmprt_lua_file *file = self->op.file;
  size_t likely = larger(available(self), file->system->size_at_open + 1);
  size_t size =
      smaller(smaller(wanted, likely), smaller(gmprt_load_relaxed(&file->limit), LARGEST_FILL));
  return file->stream ? GMPRT_FILE_BUFFER
                      : larger(size, larger(file->read_ahead, GMPRT_FILE_BUFFER));
}

static gmprt_status fill(reader *self, size_t wanted) {
  gmprt_lua_file *file = self->op.file;
  if (available(self) > gmprt_load_relaxed(&file->limit))
    return GMPRT_TOO_LONG;
  gmprt_status status = gmprt_lua_file_op_await_ready(&self->op);
  if (status != GMPRT_OK)
    return status;
  gmprt_lua_request *request = gmprt_lua_file_op_request(&self->op, call_fill);
  if (!request)
    return GMPRT_NOMEM;
  request->number = (int64_t)fill_size(self, wanted);
  file->read_ahead = smaller(file->read_ahead + GMPRT_FILE_BUFFER, LARGEST_READ_AHEAD);
  request->data = file->input;
  file->input = (gmprt_buffer){0};
  return gmprt_lua_file_op_run(&self->op, GMPRT_LUA_LOOKS, NULL);
}

/* Returns false, having got no more, at the end of the file or after a failure. */
static bool read_more(reader *self, size_t wanted) {
  if (self->status != GMPRT_OK || self->op.file->saw_end)
    return false;
  self->status = fill(self, wanted);
  return self->status == GMPRT_OK;
}

/* Returns whether `count` bytes are available. */
static bool ensure(reader *self, size_t count) {
  while (self->status == GMPRT_OK && available(self) < count)
    if (!read_more(self, count - available(self)))
      return false;
  return self->status == GMPRT_OK;
}

/* Formats. Each pushes its result and returns true, or returns false. */

static bool take(reader *self, size_t size, size_t dropped) {
  if (self->status == GMPRT_OK && size > gmprt_load_relaxed(&self->op.file->limit))
    self->status = GMPRT_TOO_LONG;
  if (self->status == GMPRT_OK)
    self->status = gmprt_lua_io_push(self->op.L, self->op.heap, next_bytes(self), size - dropped);
  self->taken += size;
  return self->status == GMPRT_OK;
}

static bool read_count(reader *self, size_t count) {
  ensure(self, larger(count, 1));
  return self->status == GMPRT_OK && available(self) > 0 &&
         take(self, smaller(count, available(self)), 0);
}

/* A canceled read notes how far it searched, so that polling a long line takes linear time. */
static bool read_line(reader *self, bool keep_end) {
  gmprt_lua_file *file = self->op.file;
  size_t searched = file->partial_line.start == self->taken ? file->partial_line.length : 0;
  do {
    const char *start = next_bytes(self);
    const char *end = memchr(start + searched, '\n', available(self) - searched);
    if (end)
      return take(self, (size_t)(end - start) + 1, !keep_end);
    searched = available(self);
  } while (read_more(self, searched));
  file->partial_line.start = self->taken;
  file->partial_line.length = searched;
  return searched > 0 && take(self, searched, 0);
}

typedef struct numeral {
  reader *reader;
  size_t length;
  char text[LONGEST_NUMERAL + 2];
} numeral;

/* Moves the next byte to the numeral, if it is one of `set`. */
static bool accept_one(numeral *self, const char *set) {
  if (self->length > LONGEST_NUMERAL || !ensure(self->reader, 1))
    return false;
  char next = *next_bytes(self->reader);
  if (next == '\0' || !strchr(set, next))
    return false;
  self->text[self->length++] = next;
  if (self->length <= LONGEST_NUMERAL) /* The byte that makes it too long stays in the file. */
    self->reader->taken++;
  return true;
}

static bool accept_run(numeral *self, const char *set) {
  size_t before = self->length;
  while (accept_one(self, set))
    continue;
  return self->length > before;
}

/* Takes as much as could begin a numeral, and lets Lua judge it. */
static bool read_number(reader *self) {
  static const char decimal[] = "0123456789";
  size_t limit = gmprt_load_relaxed(&self->op.file->limit);
  for (; ensure(self, 1) && isspace((unsigned char)*next_bytes(self)); self->taken++)
    if (limit-- == 0)
      self->status = GMPRT_TOO_LONG;
  numeral number = {.reader = self};
  accept_one(&number, "+-");
  bool has_digits = accept_one(&number, "0");
  bool is_hex = has_digits && accept_one(&number, "xX");
  const char *digits = is_hex ? "0123456789abcdefABCDEF" : decimal;
  has_digits = accept_run(&number, digits) || (has_digits && !is_hex);
  if (accept_one(&number, "."))
    has_digits |= accept_run(&number, digits);
  if (has_digits && accept_one(&number, is_hex ? "pP" : "eE")) {
    accept_one(&number, "+-");
    accept_run(&number, decimal);
  }
  return self->status == GMPRT_OK && number.length <= LONGEST_NUMERAL &&
         lua_stringtonumber(self->op.L, number.text) > 0;
}

/* Calls */

static char format_letter(const char *format) { return format[format[0] == '*']; }

static void check_formats(lua_State *L) {
  for (int i = 2; i <= lua_gettop(L); i++) {
    if (lua_type(L, i) == LUA_TNUMBER) {
      luaL_argcheck(L, luaL_checkinteger(L, i) >= 0, i, "count must not be negative");
    } else {
      char letter = format_letter(luaL_checkstring(L, i));
      luaL_argcheck(L, letter && strchr("nlLa", letter), i,
                    "invalid format: use \"n\", \"l\", \"L\", \"a\" or a number of bytes");
    }
  }
}

static bool read_format(reader *self, int index) {
  lua_State *L = self->op.L;
  if (lua_type(L, index) == LUA_TNUMBER)
    return read_count(self, (size_t)lua_tointeger(L, index));
  char letter = format_letter(lua_tostring(L, index));
  if (letter == 'n')
    return read_number(self);
  if (letter != 'a')
    return read_line(self, letter == 'L');
  ensure(self, SIZE_MAX);
  return self->status == GMPRT_OK && take(self, available(self), 0);
}

static void consume(gmprt_lua_file *file, size_t size) {
  gmprt_buffer *input = &file->input;
  input->start += size;
  file->partial_line.length = 0;
  if (input->start == input->end)
    gmprt_buffer_free(input);
  /* An end that has been reported is forgotten: a file may grow, and a terminal goes on. */
  file->saw_end = false;
}

/* After OK, and only then, call the second. */
static gmprt_status begin_reading(reader *self) {
  gmprt_lua_file *file = self->op.file;
  if (!(file->flags & GMPRT_FILE_READ))
    return gmprt_load_relaxed(&file->closed) ? GMPRT_CLOSED : GMPRT_EBADF;
  gmprt_status status = gmprt_lua_file_op_begin(&self->op);
  if (status == GMPRT_OK)
    file->saw_end = file->saw_end && file->stream;
  return status;
}

static gmprt_status end_reading(reader *self) {
  if (self->status == GMPRT_OK)
    consume(self->op.file, self->taken);
  gmprt_lua_file_op_end(&self->op);
  return self->status;
}

/* The stack is the file and its checked formats. Pushes a result for each, up to the first nil. */
static gmprt_status read_formats(reader *self) {
  lua_State *L = self->op.L;
  int last = lua_gettop(L);
  luaL_checkstack(L, last + LUA_MINSTACK, "too many arguments");
  gmprt_status status = begin_reading(self);
  if (status != GMPRT_OK)
    return status;
  bool found = last > 1 || read_line(self, false);
  for (int i = 2; found && i <= last; i++)
    found = read_format(self, i);
  if (!found)
    luaL_pushfail(L);
  return end_reading(self);
}

int gmprt_lua_file_read(lua_State *L) {
  reader self = {.op = gmprt_lua_file_op_at(L, 1, GMPRT_READ)};
  int top = lua_gettop(L);
  check_formats(L);
  gmprt_status status = read_formats(&self);
  return status == GMPRT_OK ? lua_gettop(L) - top
                            : gmprt_lua_io_fail(L, self.op.heap, status, NULL);
}

/* A worker fills the file's own input, and never the buffer. So after a canceled call the bytes are
 * there for the next, and the buffer is the script's again at once. */
int gmprt_lua_file_read_into(lua_State *L) {
  reader self = {.op = gmprt_lua_file_op_at(L, 1, GMPRT_READ)};
  size_t size;
  char *place = gmprt_lua_check_buffer(L, 2, &size);
  luaL_argcheck(L, lua_isnoneornil(L, 3), 3, "to fill part of a buffer, pass a slice");
  size = smaller(size, gmprt_load_relaxed(&self.op.file->limit));
  gmprt_status status = begin_reading(&self);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, self.op.heap, status, NULL);
  ensure(&self, size);
  if (self.status == GMPRT_OK) {
    size_t count = smaller(size, available(&self));
    gmprt_lua_copy_bytes(place, next_bytes(&self), count);
    self.taken = count;
  }
  if (end_reading(&self) != GMPRT_OK)
    return gmprt_lua_io_fail(L, self.op.heap, self.status, NULL);
  if (self.taken == 0 && size > 0)
    luaL_pushfail(L);
  else
    lua_pushinteger(L, (lua_Integer)self.taken);
  return 1;
}

/* Iterating. An iterator has these upvalues, and then the formats. */

enum { FILE_UPVALUE = 1, FLAGS_UPVALUE, FIRST_FORMAT_UPVALUE };
enum { READS_LINES = 1, KEEPS_LINE_ENDS = 2, CLOSES_AT_END = 4 };

enum { LONGEST_QUICK_LINE = 1024 };

/* Moves a line that has been read ahead, with its end, to `line`. Returns its size, or 0 if a full
 * read is needed. The last bytes are left for that too, as it frees the input. */
static size_t take_short_line(gmprt_lua_file *file, char line[LONGEST_QUICK_LINE]) {
  size_t length = gmprt_buffer_length(&file->input);
  if (length == 0 || file->sides[GMPRT_READ].pending || gmprt_load_relaxed(&file->closed))
    return 0;
  const char *start = file->input.bytes + file->input.start;
  size_t most = smaller(smaller(length - 1, LONGEST_QUICK_LINE), gmprt_load_relaxed(&file->limit));
  const char *end = memchr(start, '\n', most);
  if (!end)
    return 0;
  size_t size = (size_t)(end - start) + 1;
  memcpy(line, start, size);
  consume(file, size);
  return size;
}

/* Most lines need no wait, and so neither a hold on the side nor a protected call. */
static bool push_line_quickly(lua_State *L, const gmprt_lua_handle *handle, bool keep_end) {
  gmprt_lua_file *file = (gmprt_lua_file *)handle->object;
  gmprt_rwsem *lock = file->sides[GMPRT_READ].lock;
  const gmprt_heap *heap = &handle->heap->base;
  char line[LONGEST_QUICK_LINE];
  if (gmprt_is_forked(heap->rt) || gmprt_is_canceled(heap->rt, heap->current))
    return false;
  gmprt_object_lock(&lock->queue.object);
  size_t size = gmprt_rwsem_is_free(lock) ? take_short_line(file, line) : 0;
  gmprt_object_unlock(&lock->queue.object);
  if (size > 0)
    lua_pushlstring(L, line, size - !keep_end);
  return size > 0;
}

static GMPRT_NOINLINE int read_next(lua_State *L, bool closes_at_end) {
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(FILE_UPVALUE));
  for (int i = FIRST_FORMAT_UPVALUE; !lua_isnone(L, lua_upvalueindex(i)); i++) {
    luaL_checkstack(L, 1, NULL);
    lua_pushvalue(L, lua_upvalueindex(i));
  }
  int top = lua_gettop(L);
  reader self = {.op = gmprt_lua_file_op_at(L, 1, GMPRT_READ)};
  gmprt_status status = read_formats(&self);
  if (status != GMPRT_OK) {
    gmprt_lua_io_fail(L, self.op.heap, status, NULL);
    return luaL_error(L, "cannot read the file: %s", gmprt_strerror(status));
  }
  int count = lua_gettop(L) - top;
  if (closes_at_end && lua_isnil(L, top + 1) && (status = gmprt_lua_file_close(L, 1)) != GMPRT_OK) {
    gmprt_lua_io_fail(L, self.op.heap, status, NULL); /* It raises what must not be ignored. */
    lua_settop(L, top + count);
  }
  return count;
}

static int next_line(lua_State *L) {
  lua_Integer flags = lua_tointeger(L, lua_upvalueindex(FLAGS_UPVALUE));
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, lua_upvalueindex(FILE_UPVALUE));
  if (flags & READS_LINES && gmprt_lua_handle_is(handle, &gmprt_lua_file_class) &&
      push_line_quickly(L, handle, flags & KEEPS_LINE_ENDS))
    return 1;
  return read_next(L, flags & CLOSES_AT_END);
}

static int push_iterator(lua_State *L, int flags) {
  gmprt_lua_check(L, 1, &gmprt_lua_file_class);
  int top = lua_gettop(L);
  luaL_argcheck(L, top <= MOST_LINE_FORMATS + 1, MOST_LINE_FORMATS + 2, "too many arguments");
  check_formats(L);
  const char *format = top == 2 && lua_type(L, 2) == LUA_TSTRING ? lua_tostring(L, 2) : "";
  if (top == 1 || format_letter(format) == 'l')
    flags |= READS_LINES;
  else if (format_letter(format) == 'L')
    flags |= READS_LINES | KEEPS_LINE_ENDS;
  lua_pushinteger(L, flags);
  lua_insert(L, FLAGS_UPVALUE);
  lua_pushcclosure(L, next_line, top + 1);
  return 1;
}

int gmprt_lua_file_lines(lua_State *L) { return push_iterator(L, 0); }

int gmprt_lua_file_lines_and_close(lua_State *L) { return push_iterator(L, CLOSES_AT_END); }
