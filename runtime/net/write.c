/* write.c: sends the caller's bytes from where they lie. A connection buffers no output, so a peer
 * that never reads costs nothing but the blocked writer. */
#include "net/conn.h"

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
  gmprt_conn *conn = (gmprt_conn *)io->descriptor;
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
    status = gmprt_conn_send(io, rest, count, &sent);
  }
  io->progress += sent;
  gmprt_counter_add(&conn->written, sent);
  return status == GMPRT_OK && sent < size ? GMPRT_AGAIN : status;
}

gmprt_io gmprt_write_io(gmprt_conn *conn) {
  return gmprt_io_make(&conn->descriptor, GMPRT_WRITE, "write", attempt_write);
}

static gmprt_status attempt_shutdown(gmprt_io *io) {
  gmprt_layer *layer = gmprt_conn_layer((gmprt_conn *)io->descriptor);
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
