/* conn.c: a connection's life, its system calls, and the joint between it and a layer. */
#include "net/conn.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* Up to this size, joining the pieces of a write costs less than sendmsg does over send. */
#define SMALL_WRITE 1024

static gmprt_conn *conn_of(const gmprt_io *io) { return (gmprt_conn *)io->descriptor; }

/* Life */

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
  bool reading = descriptor->turn_taken[GMPRT_READ];
  bool writing = descriptor->turn_taken[GMPRT_WRITE];
  gmprt_object_unlock(&descriptor->object);
  /* A write that is cut short must not look to the peer like a proper end. */
  if (!writing)
    end_stream(conn);
  /* Nobody gets the turn from now on. One who has it frees the buffer in gmprt_read_end. */
  if (!reading) {
    free(conn->buffer.bytes);
    conn->buffer = (gmprt_buffer){0};
  }
}

static void drop_early(gmprt_conn *conn) {
  if (conn->early)
    free(conn->early->bytes);
  free(conn->early);
  conn->early = NULL;
}

static void clean(gmprt_descriptor *descriptor) {
  gmprt_conn *conn = (gmprt_conn *)descriptor;
  gmprt_layer_release(gmprt_conn_layer(conn));
  drop_early(conn);
  free(conn->search);
  free(conn->requests);
  free(conn->buffer.bytes);
}

static const gmprt_descriptor_type conn_type = {GMPRT_DESCRIPTOR_BASE("connection"), closing,
                                                clean};

gmprt_conn *gmprt_conn_new(gmprt_runtime *rt, int fd, gmprt_conn_kind kind,
                           const gmprt_address *peer) {
  gmprt_conn *conn = gmprt_descriptor_new(rt, &conn_type, sizeof *conn, fd);
  if (!conn)
    return NULL;
  conn->kind = kind;
  atomic_init(&conn->limit, GMPRT_DEFAULT_READ_LIMIT);
  if (kind == GMPRT_CONN_TCP)
    conn->peer = peer->as.v6;
  return conn;
}

gmprt_status gmprt_conn_peer(gmprt_conn *conn, gmprt_name *out) {
  gmprt_address address = {.as.v6 = conn->peer, .size = sizeof address.as};
  gmprt_status status = GMPRT_OK;
  if (conn->kind != GMPRT_CONN_TCP) {
    status = gmprt_descriptor_pin(&conn->descriptor);
    if (status != GMPRT_OK)
      return status;
    if (getpeername(conn->descriptor.fd, &address.as.any, &address.size) != 0)
      status = gmprt_system_status(errno);
    gmprt_descriptor_unpin(&conn->descriptor);
  }
  gmprt_address_name(&address, out);
  return status;
}

/* System calls */

/* After reporting a reset once, the kernel shows an end of file. That would pass a stream that was
 * cut short for a whole one, so the failure is kept. */
static gmprt_status note_failure(gmprt_conn *conn, int error) {
  if (error == ECONNRESET || error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
    gmprt_store_relaxed(&conn->failure, (short)error);
  return gmprt_attempt_status(error);
}

gmprt_status gmprt_conn_receive(gmprt_io *io, void *buffer, size_t size, size_t *count) {
  gmprt_conn *conn = conn_of(io);
  int fd = conn->descriptor.fd;
  io->blocked_on = GMPRT_READ;
  if (conn->drained && io->events_are_complete && conn->drained_at == io->events[GMPRT_READ])
    return GMPRT_PENDING;
  ssize_t got;
  do
    got = conn->kind == GMPRT_CONN_PIPE ? read(fd, buffer, size) : recv(fd, buffer, size, 0);
  while (got < 0 && errno == EINTR);
  /* A short read from TCP has emptied the socket, and more will bring an event: the next read need
   * not ask. Other kinds may stop short at a message's edge. */
  conn->drained = conn->kind == GMPRT_CONN_TCP && got > 0 && (size_t)got < size;
  conn->drained_at = io->events[GMPRT_READ];
  if (got < 0)
    return note_failure(conn, errno);
  *count = (size_t)got;
  if (got > 0)
    return GMPRT_OK;
  int failure = gmprt_load_relaxed(&conn->failure);
  return failure ? gmprt_system_status(failure) : GMPRT_EOF;
}

/* A pipe has no MSG_NOSIGNAL, so the signal is held off this thread, and taken back if it comes. */
ssize_t gmprt_write_to_pipe(int fd, const struct iovec *pieces, int count) {
  sigset_t broken_pipe, mask;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &mask);
  ssize_t sent = writev(fd, pieces, count);
  int error = errno;
  if (sent < 0 && error == EPIPE)
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  errno = error;
  return sent;
}

/* Returns their size, or 0 if they do not fit. */
static size_t gather(const struct iovec *pieces, int count, char joined[SMALL_WRITE]) {
  size_t size = 0;
  for (int i = 0; i < count; size += pieces[i++].iov_len) {
    if (pieces[i].iov_len > SMALL_WRITE - size)
      return 0;
    memcpy(joined + size, pieces[i].iov_base, pieces[i].iov_len);
  }
  return size;
}

static ssize_t write_pieces(const gmprt_conn *conn, struct iovec *pieces, int count) {
  int fd = conn->descriptor.fd;
  if (conn->kind == GMPRT_CONN_PIPE)
    return gmprt_write_to_pipe(fd, pieces, count);
  if (count == 1)
    return send(fd, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL);
  char joined[SMALL_WRITE];
  size_t size = gather(pieces, count, joined);
  if (size > 0)
    return send(fd, joined, size, MSG_NOSIGNAL);
  return sendmsg(fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count}, MSG_NOSIGNAL);
}

gmprt_status gmprt_conn_send(gmprt_io *io, struct iovec *pieces, int piece_count, size_t *count) {
  io->blocked_on = GMPRT_WRITE;
  ssize_t sent;
  do
    sent = write_pieces(conn_of(io), pieces, piece_count);
  while (sent < 0 && errno == EINTR);
  if (sent < 0)
    return note_failure(conn_of(io), errno);
  *count = (size_t)sent;
  return GMPRT_OK;
}

/* Layers */

static gmprt_status receive_beneath(gmprt_io *io, void *buffer, size_t size, size_t *count) {
  gmprt_buffer *early = conn_of(io)->early;
  if (!early)
    return gmprt_conn_receive(io, buffer, size, count);
  *count = size < early->end - early->start ? size : early->end - early->start;
  memcpy(buffer, early->bytes + early->start, *count);
  early->start += *count;
  if (early->start == early->end)
    drop_early(conn_of(io));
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
  struct iovec piece = {(void *)data, size};
  gmprt_status status = gmprt_conn_send(self->io, &piece, 1, count);
  self->is_full = status == GMPRT_PENDING;
  return status;
}

gmprt_conn_wire gmprt_conn_wire_for(gmprt_io *io) {
  return (gmprt_conn_wire){.base = {wire_receive, wire_send}, .io = io};
}

/* Bytes that were read ahead go beneath the layer, so none can pass as having come through it. */
static gmprt_status install(gmprt_conn *conn, gmprt_layer **layer) {
  if (gmprt_conn_layer(conn))
    return GMPRT_INVALID;
  if (conn->buffer.bytes) {
    conn->early = malloc(sizeof *conn->early);
    if (!conn->early)
      return GMPRT_NOMEM;
    *conn->early = conn->buffer;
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
