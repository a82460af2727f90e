/* conn.c: a connection's life, its calls of the system, the wire that a layer uses, and writing. */
#include "net/conn.h"

/* After a read this large, more is usually on its way. Waking the reader for each chunk would cost
 * the sender, or the kernel's receiving CPU, more than the chunk does. */
enum { STREAMING_READ = 16 * 1024 };

static gmprt_conn *conn_of(const gmprt_io *io) { return (gmprt_conn *)io->descriptor; }

static void end_stream(gmprt_conn *conn) {
  gmprt_layer *layer = gmprt_conn_layer(conn);
  if (!layer && gmprt_load_relaxed(&conn->written) == 0)
    return;
  if (conn->kind != GMPRT_CONN_PIPE) {
    conn->descriptor.borrowed = gmprt_linger(conn, layer);
  } else if (layer) {
    gmprt_io io = {.descriptor = &conn->descriptor};
    gmprt_conn_wire wire = gmprt_conn_wire_for(&io);
    layer->ops->finish(layer, &wire.base);
  }
}

static void closing(gmprt_descriptor *descriptor) {
  gmprt_conn *conn = (gmprt_conn *)descriptor;
  gmprt_object_lock(&descriptor->object);
  bool reading = descriptor->mutex_held[GMPRT_READ];
  bool writing = descriptor->mutex_held[GMPRT_WRITE];
  gmprt_object_unlock(&descriptor->object);
  /* A write that is cut short must not look to the peer like a proper end. */
  if (!writing)
    end_stream(conn);
  /* Nobody gets the read mutex from now on. Its holder frees the buffer in gmprt_read_end. */
  if (!reading)
    gmprt_buffer_free(&conn->buffer);
}

static void drop_read_ahead(gmprt_conn *conn) {
  if (conn->read_ahead)
    free(conn->read_ahead->bytes);
  free(conn->read_ahead);
  conn->read_ahead = NULL;
}

static void clean(gmprt_descriptor *descriptor) {
  gmprt_conn *conn = (gmprt_conn *)descriptor;
  gmprt_layer_release(gmprt_conn_layer(conn));
  drop_read_ahead(conn);
  free(conn->search);
  free(conn->requests);
  if (conn->draining)
    gmprt_release(conn->draining);
  free(conn->buffer.bytes);
}

static const gmprt_descriptor_type conn_type = {GMPRT_DESCRIPTOR_BASE("connection"), closing,
                                                clean};

gmprt_conn *gmprt_conn_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_conn_kind kind,
                           const gmprt_address *peer) {
  gmprt_conn *conn = gmprt_descriptor_new(rt, &conn_type, sizeof *conn, fd);
  if (!conn)
    return NULL;
  conn->kind = kind;
  atomic_init(&conn->limit, GMPRT_DEFAULT_READ_LIMIT);
  if (kind == GMPRT_CONN_TCP)
    conn->peer = peer->as.ip;
  return conn;
}

/* Reading and writing the fd */

/* After reporting a reset once, the kernel shows an end of file. That would pass a stream that was
 * cut short for a whole one, so the failure is kept. */
static gmprt_status note_failure(gmprt_conn *conn, gmprt_status status) {
  if (status < 0 && gmprt_is_lost_connection(status))
    gmprt_store_relaxed(&conn->failure, (short)status);
  return status;
}

gmprt_status gmprt_conn_receive(gmprt_io *io, void *buffer, size_t size, size_t *count) {
  gmprt_conn *conn = conn_of(io);
  gmprt_fd fd = conn->descriptor.fd;
  io->blocked_on = GMPRT_READ;
  io->expects_event = conn->is_streaming;
  if (conn->drained && io->events_are_complete && conn->drained_at == io->events[GMPRT_READ])
    return GMPRT_PENDING;
  gmprt_status status = conn->kind == GMPRT_CONN_PIPE ? gmprt_pipe_read(fd, buffer, size, count)
                                                      : gmprt_socket_read(fd, buffer, size, count);
  /* A short read from TCP has emptied the socket, and more will bring an event: the next read need
   * not ask. Other kinds may stop short at a message's edge. */
  conn->drained = conn->kind == GMPRT_CONN_TCP && status == GMPRT_OK && *count < size;
  conn->drained_at = io->events[GMPRT_READ];
  if (status == GMPRT_OK)
    conn->is_streaming = *count >= STREAMING_READ;
  if (status != GMPRT_EOF)
    return note_failure(conn, status);
  gmprt_status failure = gmprt_load_relaxed(&conn->failure);
  return failure ? failure : GMPRT_EOF;
}

static gmprt_status send_pieces(gmprt_io *io, const gmprt_piece *pieces, int piece_count,
                                size_t *count) {
  gmprt_conn *conn = conn_of(io);
  gmprt_fd fd = conn->descriptor.fd;
  io->blocked_on = GMPRT_WRITE;
  if (conn->kind == GMPRT_CONN_PIPE)
    return gmprt_pipe_write(fd, pieces, piece_count, count);
  return note_failure(conn, gmprt_socket_write(fd, pieces, piece_count, count));
}

/* Layers */

static gmprt_status receive_beneath(gmprt_io *io, void *buffer, size_t size, size_t *count) {
  gmprt_buffer *read_ahead = conn_of(io)->read_ahead;
  if (!read_ahead)
    return gmprt_conn_receive(io, buffer, size, count);
  *count = size < gmprt_buffer_length(read_ahead) ? size : gmprt_buffer_length(read_ahead);
  memcpy(buffer, read_ahead->bytes + read_ahead->start, *count);
  read_ahead->start += *count;
  if (read_ahead->start == read_ahead->end)
    drop_read_ahead(conn_of(io));
  return GMPRT_OK;
}

/* A layer's write may need input too. No event comes for bytes that have been taken already, so
 * the reader and the writer tell each other. */
static gmprt_status wire_receive(gmprt_wire *wire, void *buffer, size_t size, size_t *count) {
  gmprt_io *io = ((gmprt_conn_wire *)wire)->io;
  gmprt_conn *conn = conn_of(io);
  gmprt_status status = receive_beneath(io, buffer, size, count);
  conn->writer_awaits_input |= io->direction == GMPRT_WRITE;
  if (status == GMPRT_OK && conn->writer_awaits_input) {
    conn->writer_awaits_input = false;
    gmprt_descriptor_signal(io->descriptor, GMPRT_READ);
  }
  return status;
}

static gmprt_status wire_send(gmprt_wire *wire, const void *data, size_t size, size_t *count) {
  gmprt_conn_wire *self = (gmprt_conn_wire *)wire;
  gmprt_status status = send_pieces(self->io, &(gmprt_piece){data, size}, 1, count);
  self->is_full = status == GMPRT_PENDING;
  return status;
}

gmprt_conn_wire gmprt_conn_wire_for(gmprt_io *io) {
  return (gmprt_conn_wire){.base = {wire_receive, wire_send, GMPRT_EPIPE}, .io = io};
}

/* Bytes that were read ahead go beneath the layer, so none can pass as having come through it. */
static gmprt_status install(gmprt_conn *conn, gmprt_layer **layer) {
  if (gmprt_conn_layer(conn))
    return GMPRT_INVALID;
  if (conn->buffer.bytes) {
    conn->read_ahead = malloc(sizeof *conn->read_ahead);
    if (!conn->read_ahead)
      return GMPRT_NOMEM;
    *conn->read_ahead = conn->buffer;
    conn->buffer = (gmprt_buffer){0};
    free(conn->search);
    conn->search = NULL;
  }
  /* Release: a writer on another thread sees the whole layer. */
  atomic_store_explicit(&conn->layer, *layer, memory_order_release);
  *layer = NULL;
  return GMPRT_OK;
}

static gmprt_status attempt_handshake(gmprt_io *io) {
  gmprt_layer **offered = ((gmprt_handshake *)io)->layer;
  gmprt_status status = *offered ? install(conn_of(io), offered) : GMPRT_OK;
  if (status != GMPRT_OK)
    return status;
  gmprt_layer *layer = gmprt_conn_layer(conn_of(io));
  gmprt_conn_wire wire = gmprt_conn_wire_for(io);
  return layer->ops->handshake(layer, &wire.base);
}

gmprt_io gmprt_handshake_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_READ, "handshake", attempt_handshake);
}

/* Writing. The caller's bytes are sent from where they lie. A connection buffers no output, so a
 * peer that never reads costs nothing but the blocked writer. */

/* Lists what lies past `io.progress`, and returns the number of pieces. */
static int remainder_of(const gmprt_write *write, gmprt_piece *rest, size_t *size) {
  size_t skip = write->io.progress;
  int count = 0;
  for (int i = 0; i < write->count; i++) {
    gmprt_piece piece = write->pieces[i];
    if (piece.size <= skip) {
      skip -= piece.size;
      continue;
    }
    rest[count++] = (gmprt_piece){(const char *)piece.bytes + skip, piece.size - skip};
    *size += piece.size - skip;
    skip = 0;
  }
  return count;
}

static gmprt_status attempt_write(gmprt_io *io) {
  gmprt_conn *conn = conn_of(io);
  if (gmprt_unlikely(gmprt_load_relaxed(&conn->has_unread_reply)) && io->progress == 0)
    return GMPRT_UNREAD_REPLY;
  gmprt_layer *layer = gmprt_conn_layer(conn);
  gmprt_piece rest[GMPRT_MAX_PIECES];
  size_t size = 0;
  size_t sent = 0;
  int count = remainder_of((gmprt_write *)io, rest, &size);
  gmprt_status status = GMPRT_OK;
  if (layer) {
    gmprt_conn_wire wire = gmprt_conn_wire_for(io);
    status = layer->ops->write(layer, &wire.base, rest, count, &sent);
  } else if (count > 0) {
    status = send_pieces(io, rest, count, &sent);
  }
  io->progress += sent;
  gmprt_counter_add(&conn->written, sent);
  return status == GMPRT_OK && sent < size ? GMPRT_AGAIN : status;
}

gmprt_io gmprt_write_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_WRITE, "write", attempt_write);
}

static gmprt_status attempt_shutdown(gmprt_io *io) {
  gmprt_layer *layer = gmprt_conn_layer(conn_of(io));
  if (layer) {
    gmprt_conn_wire wire = gmprt_conn_wire_for(io);
    gmprt_status status = layer->ops->finish(layer, &wire.base);
    if (status != GMPRT_OK)
      return status;
  }
  return gmprt_socket_shutdown(io->descriptor->fd);
}

gmprt_io gmprt_shutdown_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_WRITE, "shutdown", attempt_shutdown);
}
