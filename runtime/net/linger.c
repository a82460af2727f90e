/* linger.c: sends a layer's last bytes when a connection closes.
 *
 * Closing never blocks, yet the kernel's buffer may be full, and without those bytes the peer would
 * take a whole stream for a truncated one. So a goroutine sends them, on a duplicate of the socket.
 *
 * Invariants:
 *   - A remnant holds one reference to itself, released by its goroutine or by the runtime's close.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "net/conn.h"

#define PATIENCE (30 * GMPRT_SECOND)

typedef struct remnant {
  gmprt_descriptor descriptor;
  atomic_bool let_go;
  size_t size; /* Constant, as are the bytes. */
  char bytes[];
} remnant;

static void let_go(remnant *self) {
  if (!atomic_exchange(&self->let_go, true))
    gmprt_release(self);
}

static void shut(gmprt_object *object) {
  gmprt_descriptor_shut(object);
  let_go((remnant *)object);
}

/* Closing with input unread, if only a session ticket, would reset the connection and drop what we
 * have written. */
static void discard_input(gmprt_descriptor *descriptor) {
  char unread[4096];
  recv(descriptor->fd, unread, sizeof unread, 0);
}

static const gmprt_descriptor_type remnant_type = {
    {"closing connection", gmprt_descriptor_destroy, shut}, discard_input, NULL};

static gmprt_status attempt_send(gmprt_io *io) {
  const remnant *self = (remnant *)io->descriptor;
  ssize_t sent = send(self->descriptor.fd, self->bytes + io->progress, self->size - io->progress,
                      MSG_NOSIGNAL);
  if (sent < 0)
    return gmprt_attempt_status(errno);
  io->progress += (size_t)sent;
  return io->progress < self->size ? GMPRT_AGAIN : GMPRT_OK;
}

static void linger(void *argument) {
  remnant *self = argument;
  gmprt_caller room;
  gmprt_io io = gmprt_io_make(&self->descriptor, GMPRT_WRITE, "close", attempt_send);
  io.g = gmprt_self(&room);
  io.deadline = gmprt_io_deadline(PATIENCE);
  gmprt_io_run(&io);
  let_go(self);
}

static gmprt_status leave_behind(const gmprt_descriptor *original, const void *data, size_t size) {
  gmprt_runtime *rt = original->object.rt;
  int fd = fcntl(original->fd, F_DUPFD_CLOEXEC, 3);
  if (fd < 0)
    return gmprt_system_status(errno);
  remnant *self = gmprt_descriptor_new(rt, &remnant_type, sizeof *self + size, fd);
  if (!self)
    return GMPRT_NOMEM;
  self->size = size;
  memcpy(self->bytes, data, size);
  gmprt_status status = gmprt_go(rt, linger, self);
  if (status != GMPRT_OK)
    let_go(self);
  return status;
}

/* A layer offers all that it has left in one piece, so at most one remnant is made. */
static gmprt_status send_or_leave(gmprt_wire *wire, const void *data, size_t size, size_t *count) {
  gmprt_io *io = ((gmprt_conn_wire *)wire)->io;
  gmprt_status status = gmprt_conn_send(io, &(struct iovec){(void *)data, size}, 1, count);
  if (status != GMPRT_PENDING)
    return status;
  *count = size;
  return leave_behind(io->descriptor, data, size);
}

void gmprt_conn_finish_layer(gmprt_conn *conn, gmprt_layer *layer) {
  gmprt_io io = {.descriptor = &conn->descriptor};
  gmprt_conn_wire wire = gmprt_conn_wire_for(&io);
  if (conn->kind != GMPRT_CONN_PIPE)
    wire.base.send = send_or_leave;
  layer->ops->finish(layer, &wire.base);
  discard_input(&conn->descriptor);
}
