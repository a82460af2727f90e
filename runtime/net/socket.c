/* socket.c: the sockets that are bound to an address: listeners and UDP sockets.
 *
 * Invariants:
 *   - While descriptors or memory are short, accepts pause ever longer, so as not to spin.
 *   - A listener removes the socket file that it made, and never another's.
 */
#include "net/socket.h"

#define SHORTEST_PAUSE (5 * GMPRT_MILLISECOND)
#define LONGEST_PAUSE (250 * GMPRT_MILLISECOND)
#define MAX_DATAGRAM 65536

/* What a gmprt_listener and a gmprt_udp both are. */
typedef struct bound_socket {
  gmprt_descriptor descriptor;
  gmprt_address address;       /* Constant. */
  gmprt_socket_file file;      /* Constant. */
  gmprt_chan *draining;        /* Constant. A listener's; one reference. */
  gmprt_time pause, resume_at; /* The read mutex. `pause` is 0 unless accept has met a shortage. */
  char *datagram;              /* The read mutex. Made when the first is received. */
} bound_socket;

static void close_listener(gmprt_descriptor *descriptor) {
  bound_socket *listener = (bound_socket *)descriptor;
  gmprt_socket_file_remove(&listener->address, listener->file);
  if (listener->draining)
    gmprt_chan_close(listener->draining);
}

static void clean(gmprt_descriptor *descriptor) {
  bound_socket *socket = (bound_socket *)descriptor;
  if (socket->draining)
    gmprt_release(socket->draining);
  free(socket->datagram);
}

static const gmprt_descriptor_type types[] = {
    [GMPRT_SOCKET_STREAM] = {GMPRT_DESCRIPTOR_BASE("listener"), close_listener, clean},
    [GMPRT_SOCKET_DATAGRAM] = {GMPRT_DESCRIPTOR_BASE("UDP socket"), NULL, clean}};

/* Where to start among the addresses. Most clients reach "localhost" by IPv4. */
static size_t preferred_address(const gmprt_lookup *lookup) {
  if (lookup->addresses != lookup->literals)
    for (size_t i = 0; i < lookup->count; i++)
      if (gmprt_address_family(&lookup->addresses[i]) == GMPRT_IPV4)
        return i;
  return 0;
}

void *gmprt_socket_new(const gmprt_lookup *lookup, gmprt_socket_type type,
                       const gmprt_socket_options *options, gmprt_status *status) {
  size_t first = preferred_address(lookup);
  size_t tried = 0;
  const gmprt_address *address;
  gmprt_fd fd;
  do {
    address = &lookup->addresses[(first + tried) % lookup->count];
    *status = gmprt_socket_bind(address, type, lookup->family == GMPRT_IPV6, options, &fd);
  } while (gmprt_is_unavailable_address(*status) && ++tried < lookup->count);
  if (*status != GMPRT_OK)
    return NULL;
  bound_socket *socket =
      gmprt_descriptor_new(lookup->blocking_call.object.rt, &types[type], sizeof *socket, fd);
  if (!socket) {
    *status = GMPRT_NOMEM;
    return NULL;
  }
  socket->address = *address;
  socket->file = gmprt_socket_file_find(address);
  if (type == GMPRT_SOCKET_STREAM) {
    gmprt_chan *draining = gmprt_chan_new(socket->descriptor.object.rt, 0);
    socket->draining = draining;
    *status = draining ? gmprt_socket_listen(fd, options->backlog) : GMPRT_NOMEM;
  }
  if (*status == GMPRT_OK)
    return socket;
  gmprt_release(socket);
  return NULL;
}

gmprt_chan *gmprt_listener_draining(const gmprt_listener *listener) {
  return ((const bound_socket *)listener)->draining;
}

static gmprt_status attempt_accept(gmprt_io *io) {
  bound_socket *listener = (bound_socket *)io->descriptor;
  if (listener->pause && gmprt_clock() < listener->resume_at) {
    io->pause_until = listener->resume_at;
    return GMPRT_PENDING;
  }
  gmprt_fd fd;
  gmprt_address peer;
  gmprt_status status = gmprt_socket_accept(io->descriptor->fd, &fd, &peer);
  if (gmprt_is_shortage(status)) {
    listener->pause =
        listener->pause ? gmprt_earlier(2 * listener->pause, LONGEST_PAUSE) : SHORTEST_PAUSE;
    listener->resume_at = gmprt_io_deadline(listener->pause);
  }
  if (status != GMPRT_OK)
    return status;
  listener->pause = 0;
  bool is_local = gmprt_address_family(&listener->address) == GMPRT_UNIX;
  gmprt_conn *conn = gmprt_conn_new(io->descriptor->object.rt, fd,
                                    is_local ? GMPRT_CONN_UNIX : GMPRT_CONN_TCP, &peer);
  ((gmprt_acceptance *)io)->conn = conn;
  if (!conn)
    return GMPRT_NOMEM;
  gmprt_retain(listener->draining);
  conn->draining = listener->draining;
  return GMPRT_OK;
}

gmprt_io gmprt_accept_io(gmprt_listener *listener) {
  return gmprt_io_make((gmprt_descriptor *)listener, GMPRT_READ, "accept", attempt_accept);
}

/* The first address of the socket's own family, if there is one. */
static gmprt_address destination(const bound_socket *udp, const gmprt_lookup *to) {
  gmprt_family family = gmprt_address_family(&udp->address);
  for (size_t i = 0; i < to->count; i++)
    if (gmprt_address_family(&to->addresses[i]) == family)
      return to->addresses[i];
  return family == GMPRT_IPV6 ? gmprt_address_map_to_ipv6(to->addresses) : *to->addresses;
}

static gmprt_status attempt_send(gmprt_io *io) {
  gmprt_datagram *datagram = (gmprt_datagram *)io;
  gmprt_address to = destination((bound_socket *)io->descriptor, datagram->to);
  return gmprt_socket_send_to(io->descriptor->fd, datagram->bytes, datagram->size, &to);
}

gmprt_io gmprt_udp_send_io(gmprt_udp *udp) {
  return gmprt_io_make((gmprt_descriptor *)udp, GMPRT_WRITE, "sendto", attempt_send);
}

static gmprt_status attempt_receive(gmprt_io *io) {
  gmprt_datagram *datagram = (gmprt_datagram *)io;
  bound_socket *udp = (bound_socket *)io->descriptor;
  if (!udp->datagram)
    udp->datagram = malloc(MAX_DATAGRAM);
  if (!udp->datagram)
    return GMPRT_NOMEM;
  datagram->bytes = udp->datagram;
  return gmprt_socket_receive_from(io->descriptor->fd, udp->datagram, MAX_DATAGRAM, &datagram->size,
                                   &datagram->from);
}

gmprt_io gmprt_udp_receive_io(gmprt_udp *udp) {
  return gmprt_io_make((gmprt_descriptor *)udp, GMPRT_READ, "recvfrom", attempt_receive);
}
