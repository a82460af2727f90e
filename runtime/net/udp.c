/* udp.c: datagram sockets. */
#include "net/socket.h"

#define MAX_DATAGRAM 65536

struct gmprt_udp {
  gmprt_descriptor descriptor;
  gmprt_family family; /* Constant. */
  char *buffer;        /* The read mutex. Made on first use. */
};

static void clean(gmprt_descriptor *descriptor) { free(((gmprt_udp *)descriptor)->buffer); }

static const gmprt_descriptor_type udp_type = {GMPRT_DESCRIPTOR_BASE("UDP socket"), NULL, clean};

gmprt_status gmprt_udp_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                           gmprt_udp **out) {
  gmprt_fd fd;
  const gmprt_address *address;
  gmprt_status status = gmprt_bind_first(lookup, GMPRT_SOCKET_DATAGRAM, options, &fd, &address);
  if (status != GMPRT_OK)
    return status;
  *out = gmprt_descriptor_new(lookup->blocking_call.object.rt, &udp_type, sizeof **out, fd);
  if (!*out)
    return GMPRT_NOMEM;
  (*out)->family = gmprt_address_family(address);
  return GMPRT_OK;
}

/* The first address of the socket's own family, if there is one. */
static gmprt_address destination(const gmprt_udp *udp, const gmprt_lookup *to) {
  for (size_t i = 0; i < to->count; i++)
    if (gmprt_address_family(&to->addresses[i]) == udp->family)
      return to->addresses[i];
  return udp->family == GMPRT_IPV6 ? gmprt_address_map_to_ipv6(to->addresses) : *to->addresses;
}

static gmprt_status attempt_send(gmprt_io *io) {
  gmprt_datagram *datagram = (gmprt_datagram *)io;
  gmprt_address to = destination((gmprt_udp *)io->descriptor, datagram->to);
  return gmprt_socket_send_to(io->descriptor->fd, datagram->bytes, datagram->size, &to);
}

gmprt_io gmprt_udp_send_io(gmprt_udp *udp) {
  return gmprt_io_make(&udp->descriptor, GMPRT_WRITE, "sendto", attempt_send);
}

static gmprt_status attempt_receive(gmprt_io *io) {
  gmprt_datagram *datagram = (gmprt_datagram *)io;
  gmprt_udp *udp = (gmprt_udp *)io->descriptor;
  if (!udp->buffer)
    udp->buffer = malloc(MAX_DATAGRAM);
  if (!udp->buffer)
    return GMPRT_NOMEM;
  datagram->bytes = udp->buffer;
  return gmprt_socket_receive_from(io->descriptor->fd, udp->buffer, MAX_DATAGRAM, &datagram->size,
                                   &datagram->from);
}

gmprt_io gmprt_udp_receive_io(gmprt_udp *udp) {
  return gmprt_io_make(&udp->descriptor, GMPRT_READ, "recvfrom", attempt_receive);
}
