/* listener.c: listening and accepting.
 *
 * Invariants:
 *   - A connection inherits its listener's options from the kernel, so accepting is one system
 *     call.
 *   - A listener removes the socket file that it made, and never another's.
 */
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "net/socket.h"

#define SHORTEST_PAUSE (5 * GMPRT_MILLISECOND)
#define LONGEST_PAUSE (250 * GMPRT_MILLISECOND)

struct gmprt_listener {
  gmprt_descriptor descriptor;
  gmprt_time pause, resume_at; /* The reading turn. `pause` is 0 unless there is a shortage. */
  gmprt_address address;       /* Constant, as is the rest. */
  bool has_file;
  struct stat file;
};

static void remove_file(gmprt_descriptor *descriptor) {
  gmprt_listener *listener = (gmprt_listener *)descriptor;
  const char *path = listener->address.as.local.sun_path;
  struct stat now;
  if (listener->has_file && lstat(path, &now) == 0 && now.st_dev == listener->file.st_dev &&
      now.st_ino == listener->file.st_ino)
    unlink(path);
}

static const gmprt_descriptor_type listener_type = {GMPRT_DESCRIPTOR_BASE("listener"), remove_file,
                                                    NULL};

gmprt_status gmprt_listener_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                                gmprt_listener **out) {
  int fd;
  const gmprt_address *address;
  gmprt_status status = gmprt_socket_bind(lookup, SOCK_STREAM, options, &fd, &address);
  if (status != GMPRT_OK)
    return status;
  gmprt_listener *listener =
      gmprt_descriptor_new(lookup->blocking_call.object.rt, &listener_type, sizeof *listener, fd);
  if (!listener)
    return GMPRT_NOMEM;
  listener->address = *address;
  listener->has_file =
      lookup->family == GMPRT_UNIX && lstat(address->as.local.sun_path, &listener->file) == 0;
  if (listen(fd, options->backlog ? options->backlog : INT_MAX) != 0) {
    status = gmprt_system_status(errno);
    gmprt_release(listener);
    return status;
  }
  *out = listener;
  return GMPRT_OK;
}

/* Whether an error from accept is about the one connection, which is gone. */
static bool concerns_connection(int error) {
  return error == ECONNABORTED || error == EPROTO || error == ENETDOWN || error == ENETUNREACH ||
         error == EHOSTDOWN || error == EHOSTUNREACH || error == ECONNRESET;
}

static gmprt_status accept_failed(gmprt_listener *listener, int error) {
  gmprt_status status = concerns_connection(error) ? GMPRT_AGAIN : gmprt_attempt_status(error);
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
  gmprt_address peer = {.size = sizeof peer.as};
  int fd = accept4(io->descriptor->fd, &peer.as.any, &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0)
    return accept_failed(listener, errno);
  listener->pause = 0;
  bool is_local = listener->address.as.any.sa_family == AF_UNIX;
  gmprt_conn *conn = gmprt_conn_new(rt, fd, is_local ? GMPRT_CONN_UNIX : GMPRT_CONN_TCP, &peer);
  ((gmprt_acceptance *)io)->conn = conn;
  return conn ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_io gmprt_accept_io(gmprt_listener *listener) {
  return gmprt_io_make(&listener->descriptor, GMPRT_READ, "accept", attempt_accept);
}
