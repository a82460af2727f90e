/* udp.c: datagram sockets. */
#include <errno.h>
#include <string.h>

#include "net/socket.h"

#define MAX_DATAGRAM 65536

struct gmprt_udp {
  gmprt_descriptor descriptor;
  int family;   /* Constant. */
  char *buffer; /* The reading turn. Made on first use. */
};

static void clean(gmprt_descriptor *descriptor) { free(((gmprt_udp *)descriptor)->buffer); }

static const gmprt_descriptor_type udp_type = {GMPRT_DESCRIPTOR_BASE("UDP socket"), NULL, clean};

gmprt_status gmprt_udp_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                           gmprt_udp **out) {
  int fd;
  const gmprt_address *address;
  gmprt_status status = gmprt_socket_bind(lookup, SOCK_DGRAM, options, &fd, &address);
  if (status != GMPRT_OK)
    return status;
  *out = gmprt_descriptor_new(lookup->blocking_call.object.rt, &udp_type, sizeof **out, fd);
  if (!*out)
    return GMPRT_NOMEM;
  (*out)->family = address->as.any.sa_family;
  return GMPRT_OK;
}

static gmprt_address mapped_into_v6(const struct sockaddr_in *v4) {
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4->sin_port};
  memset(&v6.sin6_addr.s6_addr[10], 0xff, 2);
  memcpy(&v6.sin6_addr.s6_addr[12], &v4->sin_addr, 4);
  return (gmprt_address){.as.v6 = v6, .size = sizeof v6};
}

/* The first address of the socket's own family, if there is one. */
static gmprt_address destination(const gmprt_udp *udp, const gmprt_lookup *to) {
  for (size_t i = 0; i < to->count; i++)
    if (to->addresses[i].as.any.sa_family == udp->family)
      return to->addresses[i];
  return udp->family == AF_INET6 ? mapped_into_v6(&to->addresses->as.v4) : *to->addresses;
}

static gmprt_status attempt_send(gmprt_io *io) {
  gmprt_datagram *datagram = (gmprt_datagram *)io;
  gmprt_address to = destination((gmprt_udp *)io->descriptor, datagram->to);
  ssize_t sent = sendto(io->descriptor->fd, datagram->bytes, datagram->size, MSG_NOSIGNAL,
                        &to.as.any, to.size);
  return sent < 0 ? gmprt_attempt_status(errno) : GMPRT_OK;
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
  gmprt_address *from = &datagram->from;
  from->size = sizeof from->as;
  ssize_t got =
      recvfrom(io->descriptor->fd, udp->buffer, MAX_DATAGRAM, 0, &from->as.any, &from->size);
  if (got < 0)
    return gmprt_attempt_status(errno);
  datagram->bytes = udp->buffer;
  datagram->size = (size_t)got;
  return GMPRT_OK;
}

gmprt_io gmprt_udp_receive_io(gmprt_udp *udp) {
  return gmprt_io_make(&udp->descriptor, GMPRT_READ, "recvfrom", attempt_receive);
}
