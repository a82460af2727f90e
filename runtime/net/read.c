/* read.c: fills a connection's buffer until it holds what a read asks for.
 *
 * Invariants:
 *   - `io.progress` is how much of the buffer is known to start no delimiter, so a long line is
 *     searched once. A read that fails leaves that count for the next with the same delimiter.
 *   - The buffer grows only with what arrives, and never far past the read's limit.
 */
#include "net/conn.h"
#include "platform/memory.h"

/* A connection asks for more after a full read, and for less after a small one. The minimum is the
 * largest block that glibc's malloc serves from its per-thread cache. */
#define MIN_READ_SIZE ((size_t)1024)
#define MAX_READ_SIZE ((size_t)256 * 1024)

#define FULL_WIRE_PAUSE (10 * GMPRT_MILLISECOND)

typedef struct gmprt_search {
  size_t progress, count;
  char delimiter[];
} gmprt_search;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

static gmprt_status receive(gmprt_io *io, gmprt_conn *conn, char *place, size_t size,
                            size_t *count) {
  gmprt_layer *layer = gmprt_conn_layer(conn);
  if (!layer)
    return gmprt_conn_receive(io, place, size, count);
  gmprt_conn_wire wire = gmprt_conn_wire_for(io);
  gmprt_status status = layer->ops->read(layer, &wire.base, place, size, count);
  /* Input may call for an answer, such as an alert. If there is no room for that, both input and
   * room are worth waking for, and a wait can watch only one. */
  io->blocked_on = GMPRT_READ;
  if (status == GMPRT_PENDING && wire.is_full)
    io->pause_until = gmprt_io_deadline(FULL_WIRE_PAUSE);
  return status;
}

/* Reads once. The buffer holds at most `limit` bytes; one more shows that the limit is passed. */
static gmprt_status fill(gmprt_io *io, gmprt_conn *conn, size_t limit) {
  gmprt_buffer *buffer = &conn->buffer;
  size_t read_size = larger(conn->read_size, MIN_READ_SIZE);
  size_t ceiling = larger(smaller(limit, SIZE_MAX / 2) + 1, MIN_READ_SIZE);
  size_t size = smaller(read_size, ceiling - gmprt_buffer_length(buffer));
  size_t count = 0;
  gmprt_status status = gmprt_buffer_reserve(buffer, size, ceiling)
                            ? receive(io, conn, buffer->bytes + buffer->end, size, &count)
                            : GMPRT_NOMEM;
  buffer->end += count;
  if (count == read_size)
    conn->read_size = (uint32_t)smaller(4 * read_size, MAX_READ_SIZE);
  else if (count > 0 && count < read_size / 4)
    conn->read_size = (uint32_t)(read_size / 2);
  if (gmprt_buffer_length(buffer) == 0)
    gmprt_buffer_free(buffer);
  return status;
}

static gmprt_conn *conn_of(const gmprt_read *read) { return (gmprt_conn *)read->io.descriptor; }

static bool continues(const gmprt_read *read, const gmprt_search *search) {
  return search && search->count == read->count &&
         memcmp(search->delimiter, read->delimiter, read->count) == 0;
}

/* Without memory for it, the next read merely searches again. */
static void save_search(const gmprt_read *read) {
  gmprt_conn *conn = conn_of(read);
  if (!continues(read, conn->search)) {
    free(conn->search);
    conn->search = malloc(sizeof *conn->search + read->count);
    if (!conn->search)
      return;
    conn->search->count = read->count;
    memcpy(conn->search->delimiter, read->delimiter, read->count);
  }
  conn->search->progress = read->io.progress;
}

/* `size` bytes have left the front of the buffer. */
static void advance_search(gmprt_conn *conn, size_t size) {
  if (conn->search->progress > size) {
    conn->search->progress -= size;
    return;
  }
  free(conn->search);
  conn->search = NULL;
}

static gmprt_status find_delimiter(gmprt_read *read, size_t length) {
  if (read->io.progress == 0 && continues(read, conn_of(read)->search))
    read->io.progress = conn_of(read)->search->progress;
  size_t end = smaller(length, read->limit);
  size_t from = read->io.progress;
  if (end >= from + read->count) {
    const char *found =
        gmprt_find_bytes(read->bytes + from, end - from, read->delimiter, read->count);
    if (found) {
      read->size = (size_t)(found - read->bytes) + read->count;
      return GMPRT_OK;
    }
    read->io.progress = end - read->count + 1;
  }
  return length >= read->limit ? GMPRT_TOO_LONG : GMPRT_AGAIN;
}

/* Returns OK with the result set, TOO_LONG, or AGAIN if the buffer holds too little. */
static gmprt_status examine(gmprt_read *read, const gmprt_buffer *buffer) {
  size_t length = gmprt_buffer_length(buffer);
  read->bytes = buffer->bytes ? buffer->bytes + buffer->start : "";
  switch (read->mode) {
  case GMPRT_READ_SOME:
    read->size = smaller(length, smaller(read->count, read->limit));
    return length > 0 || read->count == 0 ? GMPRT_OK : GMPRT_AGAIN;
  case GMPRT_READ_EXACT:
    read->size = read->count;
    if (read->count > read->limit)
      return GMPRT_TOO_LONG;
    return length >= read->count ? GMPRT_OK : GMPRT_AGAIN;
  case GMPRT_READ_UNTIL:
    return find_delimiter(read, length);
  default:
    read->size = length;
    return length > read->limit ? GMPRT_TOO_LONG : GMPRT_AGAIN;
  }
}

static gmprt_status attempt_read(gmprt_io *io) {
  gmprt_read *read = (gmprt_read *)io;
  gmprt_conn *conn = (gmprt_conn *)io->descriptor;
  gmprt_status status = examine(read, &conn->buffer);
  if (status != GMPRT_AGAIN)
    return status;
  status = fill(io, conn, read->limit);
  if (status == GMPRT_OK)
    return examine(read, &conn->buffer);
  if (status != GMPRT_EOF || read->mode != GMPRT_READ_ALL)
    return status;
  examine(read, &conn->buffer); /* The buffer may have moved. */
  return GMPRT_OK;
}

gmprt_io gmprt_read_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_READ, "read", attempt_read);
}

/* Small reads still go through the buffer, so that several share a system call. */
static gmprt_status attempt_read_into(gmprt_io *io) {
  gmprt_read_into *into = (gmprt_read_into *)io;
  gmprt_conn *conn = (gmprt_conn *)io->descriptor;
  if (gmprt_buffer_length(&conn->buffer) > 0 || into->read.count < MIN_READ_SIZE)
    return attempt_read(io);
  into->read.bytes = "";
  gmprt_status status = receive(io, conn, into->place, into->read.count, &into->placed);
  if (status == GMPRT_OK)
    gmprt_store_relaxed(&conn->has_unread_reply, false);
  return status;
}

gmprt_io gmprt_read_into_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_READ, "read", attempt_read_into);
}

/* One long message must not leave its room behind for the sake of a few bytes that followed it. */
static void trim(gmprt_buffer *buffer) {
  size_t length = gmprt_buffer_length(buffer);
  if (buffer->room <= 2 * MAX_READ_SIZE || length > buffer->room / 4)
    return;
  char *bytes = malloc(length);
  if (!bytes)
    return;
  memcpy(bytes, buffer->bytes + buffer->start, length);
  free(buffer->bytes);
  *buffer = (gmprt_buffer){.bytes = bytes, .end = length, .room = length};
}

void gmprt_read_end(gmprt_read *read, gmprt_status status) {
  gmprt_conn *conn = conn_of(read);
  gmprt_buffer *buffer = &conn->buffer;
  if (status == GMPRT_OK) {
    buffer->start += read->size;
    if (read->size > 0)
      gmprt_store_relaxed(&conn->has_unread_reply, false);
    if (conn->search)
      advance_search(conn, read->size);
    if (gmprt_buffer_length(buffer) == 0)
      gmprt_buffer_free(buffer);
    else
      trim(buffer);
  } else if (status == GMPRT_CLOSED && (read->io.flags & GMPRT_IO_HOLDS_MUTEX)) {
    gmprt_buffer_free(buffer);
  } else if (read->io.progress > 0) { /* Only a search that holds the mutex makes any. */
    save_search(read);
  }
  gmprt_io_end(&read->io);
}
