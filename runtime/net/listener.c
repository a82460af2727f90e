/* listener.c: listening and accepting.
 *
 * Invariants:
 *   - While descriptors or memory are short, accepts pause for longer and longer, so as not to
 * spin.
 *   - A listener removes the socket file that it made, and never another's.
 */
#include "net/socket.h"

#define SHORTEST_PAUSE (5 * GMPRT_MILLISECOND)
#define LONGEST_PAUSE (250 * GMPRT_MILLISECOND)

struct gmprt_listener {
  gmprt_descriptor descriptor;
  gmprt_time pause, resume_at; /* The read mutex. `pause` is 0 unless there is a shortage. */
  gmprt_address address;       /* Constant, as is the rest. */
  bool has_file;
  gmprt_socket_file file;
};

static void remove_file(gmprt_descriptor *descriptor) {
  gmprt_listener *listener = (gmprt_listener *)descriptor;
  if (listener->has_file)
    gmprt_socket_file_remove(&listener->address, listener->file);
}

static const gmprt_descriptor_type listener_type = {GMPRT_DESCRIPTOR_BASE("listener"), remove_file,
                                                    NULL};

gmprt_status gmprt_listener_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                                gmprt_listener **out) {
  gmprt_fd fd;
  const gmprt_address *address;
  gmprt_status status = gmprt_bind_first(lookup, GMPRT_SOCKET_STREAM, options, &fd, &address);
  if (status != GMPRT_OK)
    return status;
  gmprt_listener *listener =
      gmprt_descriptor_new(lookup->blocking_call.object.rt, &listener_type, sizeof *listener, fd);
  if (!listener)
    return GMPRT_NOMEM;
  listener->address = *address;
  listener->has_file = gmprt_socket_file_find(address, &listener->file);
  status = gmprt_socket_listen(fd, options->backlog);
  if (status != GMPRT_OK) {
    gmprt_release(listener);
    return status;
  }
  *out = listener;
  return GMPRT_OK;
}

static gmprt_status accept_failed(gmprt_listener *listener, gmprt_status status) {
  if (gmprt_is_shortage(status)) {
    listener->pause =
        listener->pause ? gmprt_earlier(2 * listener->pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    listener->resume_at = gmprt_io_deadline(listener->pause);
  }
  return status;
}

static gmprt_status attempt_accept(gmprt_io *io) {
  gmprt_listener *listener = (gmprt_listener *)io->descriptor;
  gmprt_runtime *rt = io->descriptor->object.rt;
  if (listener->pause && gmprt_clock() < listener->resume_at) {
    io->pause_until = listener->resume_at;
    return GMPRT_PENDING;
  }
  gmprt_fd fd;
  gmprt_address peer;
  gmprt_status status = gmprt_socket_accept(io->descriptor->fd, &fd, &peer);
  if (status != GMPRT_OK)
    return accept_failed(listener, status);
  listener->pause = 0;
  bool is_local = gmprt_address_family(&listener->address) == GMPRT_UNIX;
  gmprt_conn *conn = gmprt_conn_new(rt, fd, is_local ? GMPRT_CONN_UNIX : GMPRT_CONN_TCP, &peer);
  ((gmprt_acceptance *)io)->conn = conn;
  return conn ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_io gmprt_accept_io(gmprt_listener *listener) {
  return gmprt_io_make(&listener->descriptor, GMPRT_READ, "accept", attempt_accept);
}
