/* conn.c: the methods of a connection, whether it is a socket, a pipe or TLS. */
#include "net/bindings.h"
#include "shared/buffer.h"

static gmprt_lua_handle *check(lua_State *L) {
  return gmprt_lua_check(L, 1, &gmprt_lua_conn_class);
}

static gmprt_conn *conn_of(const gmprt_lua_handle *handle) { return (gmprt_conn *)handle->object; }

static int start(lua_State *L, const gmprt_lua_handle *handle, gmprt_direction direction,
                 gmprt_lua_then then) {
  gmprt_time timeout = gmprt_load_relaxed(&conn_of(handle)->descriptor.timeout[direction]);
  return gmprt_lua_io_start(L, handle->heap, gmprt_io_deadline(timeout), then);
}

int gmprt_lua_conn_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_layer *layer = gmprt_conn_layer(gmprt_lua_object_at(L, 1));
  const char *reason = status == GMPRT_PROTOCOL ? layer->ops->property(layer, "error") : NULL;
  if (!reason)
    return gmprt_lua_io_result(L, heap, status);
  luaL_pushfail(L);
  lua_pushstring(L, reason);
  return 2;
}

/* A cancellation may come between a request and its reply. So each write to a dialed connection
 * records its goroutine and scope. If the same goroutine's read is canceled, and the cancellation
 * unwinds that scope too, nobody is left who expects the reply. The next caller would take it for
 * its own, so writes fail until something has been read. */

/* Returns -1 if `writer` has made none. */
static int find_request(gmprt_requests *requests, uint64_t writer) {
  for (int i = 0; i < GMPRT_MAX_REQUESTS; i++)
    if (gmprt_load_relaxed(&requests->writers[i]) == writer)
      return i;
  return -1;
}

/* The caller holds the write mutex. */
static void note_request(gmprt_lua_heap *heap, gmprt_requests *requests) {
  uint64_t writer = gmprt_lua_current(heap)->id;
  int i = find_request(requests, writer);
  if (i < 0)
    i = (int)(requests->next++ % GMPRT_MAX_REQUESTS);
  gmprt_store_relaxed(&requests->writers[i], writer);
  gmprt_store_relaxed(&requests->scopes[i], heap->timeouts_begun);
}

static void note_canceled_read(gmprt_lua_heap *heap, gmprt_conn *conn) {
  int i = find_request(conn->requests, gmprt_lua_current(heap)->id);
  if (i >= 0 && gmprt_lua_cancel_unwinds(heap, gmprt_load_relaxed(&conn->requests->scopes[i])))
    gmprt_store_relaxed(&conn->has_unread_reply, true);
}

/* What to leave off the end of the result. */
typedef enum read_ending { KEEP_ENDING, DROP_DELIMITER, DROP_LINE_END } read_ending;

static size_t size_without(read_ending ending, const gmprt_read *read) {
  size_t size = ending == KEEP_ENDING ? read->size : read->size - read->count;
  return ending == DROP_LINE_END && size > 0 && read->bytes[size - 1] == '\r' ? size - 1 : size;
}

static int run_read(lua_State *L, gmprt_lua_heap *heap, gmprt_read *read, read_ending ending,
                    gmprt_status woken, gmprt_lua_then then) {
  gmprt_conn *conn = gmprt_lua_object_at(L, 1);
  read->io = gmprt_read_io(conn);
  read->limit = gmprt_load_relaxed(&conn->limit);
  gmprt_status status = gmprt_lua_io_run(L, heap, &read->io, woken, then);
  if (status == GMPRT_OK)
    status = gmprt_lua_io_push(L, heap, read->bytes, size_without(ending, read));
  else if (status == GMPRT_CANCELED && conn->requests)
    note_canceled_read(heap, conn);
  gmprt_read_end(read, status);
  return status == GMPRT_OK ? 1 : gmprt_lua_conn_result(L, heap, status);
}

/* Each format has a continuation of its own, which finds its argument at index 2. */
static int reading_line(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_UNTIL, .delimiter = "\n", .count = 1};
  return run_read(L, heap, &read, DROP_LINE_END, woken, reading_line);
}

static int reading_whole_line(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_UNTIL, .delimiter = "\n", .count = 1};
  return run_read(L, heap, &read, KEEP_ENDING, woken, reading_whole_line);
}

static int reading_until(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_UNTIL};
  read.delimiter = lua_tolstring(L, 2, &read.count);
  return run_read(L, heap, &read, DROP_DELIMITER, woken, reading_until);
}

static int reading_all(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_ALL};
  return run_read(L, heap, &read, KEEP_ENDING, woken, reading_all);
}

static int reading_exactly(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_EXACT, .count = (size_t)lua_tointeger(L, 2)};
  return run_read(L, heap, &read, KEEP_ENDING, woken, reading_exactly);
}

static int reading_some(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_read read = {.mode = GMPRT_READ_SOME, .count = (size_t)lua_tointeger(L, 2)};
  return run_read(L, heap, &read, KEEP_ENDING, woken, reading_some);
}

static gmprt_lua_then check_format(lua_State *L) {
  if (lua_type(L, 2) == LUA_TNUMBER) {
    luaL_argcheck(L, luaL_checkinteger(L, 2) >= 0, 2, "count must not be negative");
    return reading_exactly;
  }
  const char *format = luaL_optstring(L, 2, "l");
  format += format[0] == '*';
  if (strcmp(format, "l") == 0 || strcmp(format, "line") == 0)
    return reading_line;
  if (strcmp(format, "L") == 0)
    return reading_whole_line;
  bool is_all = strcmp(format, "a") == 0 || strcmp(format, "all") == 0;
  luaL_argcheck(L, is_all, 2, "invalid format: use \"l\", \"L\", \"a\" or a number of bytes");
  return reading_all;
}

static int conn_read(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  luaL_argcheck(L, lua_isnoneornil(L, 3), 3, "one format at a time; for a timeout, use settimeout");
  return start(L, handle, GMPRT_READ, check_format(L));
}

static int conn_read_until(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  size_t length;
  luaL_checklstring(L, 2, &length);
  luaL_argcheck(L, length > 0, 2, "delimiter must not be empty");
  return start(L, handle, GMPRT_READ, reading_until);
}

static int conn_recv(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  lua_Integer most = luaL_optinteger(L, 2, LUA_MAXINTEGER);
  luaL_argcheck(L, most > 0, 2, "size must be positive");
  lua_settop(L, 1);
  lua_pushinteger(L, most);
  return start(L, handle, GMPRT_READ, reading_some);
}

static int reading_into(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_conn *conn = gmprt_lua_object_at(L, 1);
  gmprt_read_into into = {
      .read = {.io = gmprt_read_into_io(conn), .mode = GMPRT_READ_SOME, .limit = SIZE_MAX}};
  into.place = gmprt_lua_to_buffer(L, 2, &into.read.count);
  gmprt_status status = gmprt_lua_io_run(L, heap, &into.read.io, woken, reading_into);
  if (status == GMPRT_OK)
    gmprt_lua_copy_bytes(into.place, into.read.bytes, into.read.size);
  else if (status == GMPRT_CANCELED && conn->requests)
    note_canceled_read(heap, conn);
  gmprt_read_end(&into.read, status);
  if (status != GMPRT_OK)
    return gmprt_lua_conn_result(L, heap, status);
  lua_pushinteger(L, (lua_Integer)into.placed + (lua_Integer)into.read.size);
  return 1;
}

static int conn_read_into(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  size_t size;
  gmprt_lua_check_buffer(L, 2, &size);
  luaL_argcheck(L, lua_isnoneornil(L, 3), 3, "to fill part of a buffer, pass a slice");
  return start(L, handle, GMPRT_READ, reading_into);
}

static int writing(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_piece pieces[GMPRT_MAX_PIECES];
  gmprt_conn *conn = gmprt_lua_object_at(L, 1);
  gmprt_write write = {.io = gmprt_write_io(conn),
                       .pieces = pieces,
                       .count = lua_gettop(L) - 1 - GMPRT_LUA_IO_SLOTS};
  for (int i = 0; i < write.count; i++)
    pieces[i].bytes = gmprt_lua_check_bytes(L, i + 2, &pieces[i].size);
  gmprt_status status = gmprt_lua_io_run(L, heap, &write.io, woken, writing);
  if (conn->requests && write.io.progress > 0)
    note_request(heap, conn->requests);
  gmprt_io_end(&write.io);
  if (status == GMPRT_OK)
    return gmprt_lua_io_result(L, heap, status);
  int results = gmprt_lua_conn_result(L, heap, status);
  lua_pushinteger(L, (lua_Integer)write.io.progress);
  return results + 1;
}

static GMPRT_NOINLINE void join_pieces(lua_State *L, int count) {
  for (int i = 0; i < count; i++) {
    size_t size;
    const char *bytes = gmprt_lua_to_buffer(L, i + 2, &size);
    if (bytes) {
      gmprt_lua_push_bytes(L, bytes, size);
      lua_replace(L, i + 2);
    }
  }
  lua_concat(L, count);
}

static int conn_write(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  int count = lua_gettop(L) - 1;
  size_t size;
  for (int i = 0; i < count; i++)
    gmprt_lua_check_bytes(L, i + 2, &size);
  if (count > GMPRT_MAX_PIECES)
    join_pieces(L, count);
  return start(L, handle, GMPRT_WRITE, writing);
}

static int shutting_down(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_io io = gmprt_shutdown_io(gmprt_lua_object_at(L, 1));
  gmprt_status status = gmprt_lua_io_run(L, heap, &io, woken, shutting_down);
  gmprt_io_end(&io);
  if (status == GMPRT_ENOTSOCK) { /* A pipe has only the one half. */
    gmprt_descriptor_close(&heap->base, io.descriptor);
    status = GMPRT_OK;
  }
  return gmprt_lua_conn_result(L, heap, status);
}

static int conn_shutdown(lua_State *L) { return start(L, check(L), GMPRT_WRITE, shutting_down); }

static int conn_written(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_load_relaxed(&conn_of(check(L))->written));
  return 1;
}

size_t gmprt_lua_check_limit(lua_State *L, int index) {
  bool is_endless = luaL_checknumber(L, index) >= (lua_Number)LUA_MAXINTEGER;
  lua_Integer limit = is_endless ? LUA_MAXINTEGER : luaL_checkinteger(L, index);
  luaL_argcheck(L, limit > 0, index, "limit must be positive");
  return (size_t)limit;
}

static int conn_setlimit(lua_State *L) {
  gmprt_conn *conn = conn_of(check(L));
  gmprt_store_relaxed(&conn->limit, gmprt_lua_check_limit(L, 2));
  lua_pushboolean(L, true);
  return 1;
}

static int conn_peer(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_name name;
  return gmprt_lua_name_result(L, handle->heap, gmprt_conn_peer(conn_of(handle), &name), &name);
}

static const luaL_Reg methods[] = {
    {"read", conn_read},
    {"read_until", conn_read_until},
    {"read_into", conn_read_into},
    {"recv", conn_recv},
    {"write", conn_write},
    {"written", conn_written},
    {"shutdown", conn_shutdown},
    {"setlimit", conn_setlimit},
    {"peer", conn_peer},
    {"draining", gmprt_lua_conn_draining},
    {NULL, NULL},
};

const gmprt_lua_class gmprt_lua_conn_class = {
    .name = "gmp.conn", .methods = methods, .parent = &gmprt_lua_descriptor_class};

gmprt_conn *gmprt_lua_check_conn(lua_State *L, int index) {
  return conn_of(gmprt_lua_check(L, index, &gmprt_lua_conn_class));
}

void gmprt_lua_push_conn(lua_State *L, gmprt_conn *conn) {
  gmprt_lua_handle_push(L, gmprt_lua_heap_of(L), &gmprt_lua_conn_class, &conn->descriptor.object);
}
