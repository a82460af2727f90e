/* read.c: fills a connection's buffer until it holds what a read asks for.
 *
 * Invariants:
 *   - `io.progress` is how much of the buffer is known to start no delimiter, so a long line is
 *     searched once. A read that fails leaves that count for the next with the same delimiter.
 *   - The buffer grows only with what arrives, and never far past the read's limit.
 */
#include <string.h>

#include "net/conn.h"

/* The least is the most that malloc serves from its per-thread cache. */
#define LEAST_APPETITE ((size_t)1024)
#define MOST_APPETITE ((size_t)256 * 1024)

#define FULL_WIRE_PAUSE (10 * GMPRT_MILLISECOND)

typedef struct gmprt_search {
  size_t progress, count;
  char delimiter[];
} gmprt_search;

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static size_t length_of(const gmprt_buffer *buffer) { return buffer->end - buffer->start; }

static void discard(gmprt_buffer *buffer) {
  free(buffer->bytes);
  *buffer = (gmprt_buffer){0};
}

static gmprt_status pull(gmprt_io *io, gmprt_conn *conn, size_t size, size_t *count) {
  char *place = conn->buffer.bytes + conn->buffer.end;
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
  size_t appetite = larger(conn->appetite, LEAST_APPETITE);
  size_t ceiling = larger(smaller(limit, SIZE_MAX / 2) + 1, LEAST_APPETITE);
  size_t size = smaller(appetite, ceiling - length_of(buffer));
  size_t count = 0;
  gmprt_status status =
      gmprt_buffer_reserve(buffer, size, ceiling) ? pull(io, conn, size, &count) : GMPRT_NOMEM;
  buffer->end += count;
  if (count == appetite)
    conn->appetite = (uint32_t)smaller(4 * appetite, MOST_APPETITE);
  else if (count > 0 && count < appetite / 4)
    conn->appetite = (uint32_t)(appetite / 2);
  if (length_of(buffer) == 0)
    discard(buffer);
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
static void shift_search(gmprt_conn *conn, size_t size) {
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
    const char *found = memmem(read->bytes + from, end - from, read->delimiter, read->count);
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
  size_t length = length_of(buffer);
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

/* One long message must not leave its room behind for the sake of a few bytes that followed it. */
static void trim(gmprt_buffer *buffer) {
  size_t length = length_of(buffer);
  if (buffer->room <= 2 * MOST_APPETITE || length > buffer->room / 4)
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
      shift_search(conn, read->size);
    if (length_of(buffer) == 0)
      discard(buffer);
    else
      trim(buffer);
  } else if (status == GMPRT_CLOSED && (read->io.flags & GMPRT_IO_HAS_TURN)) {
    discard(buffer);
  } else if (read->io.progress > 0) { /* Only a search that has the turn makes any. */
    save_search(read);
  }
  gmprt_io_end(&read->io);
}
