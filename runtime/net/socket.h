/* socket.h: looking up addresses, making sockets, and the operations on those that are not streams.
 * Each `_io` function builds an operation; descriptor.h says how to run it. */
#ifndef GMPRT_NET_SOCKET_H
#define GMPRT_NET_SOCKET_H

#include "blocking/blocking.h"
#include "net/conn.h"

/* The search for an endpoint's addresses (lookup.c). Constant once a wait for it has given OK. */
typedef struct gmprt_lookup {
  gmprt_blocking_call blocking_call; /* May fail with NO_HOST, NO_ANSWER or a system error. */
  gmprt_address *addresses;          /* At least one, best first. */
  size_t count;
  gmprt_address literals[2]; /* Where `addresses` points, unless the host is a name. */
  gmprt_family family;
  uint16_t port;
  char host[];
} gmprt_lookup;

/* `passive` says that the addresses will be bound. Returns NULL when out of memory. A literal needs
 * no thread, and is done at once. */
gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive);

/* Listeners and UDP sockets (socket.c) */

/* Makes a gmprt_listener or, for datagrams, a gmprt_udp. It is bound to the first address that this
 * machine has, IPv4 first for a name. Returns NULL unless `*status` is OK. */
void *gmprt_socket_new(const gmprt_lookup *lookup, gmprt_socket_type type,
                       const gmprt_socket_options *options, gmprt_status *status);

/* A channel that closes when the listener does. The connections that it accepts have it too. */
gmprt_chan *gmprt_listener_draining(const gmprt_listener *listener);

typedef struct gmprt_acceptance {
  gmprt_io io;
  gmprt_conn *conn; /* The result. */
} gmprt_acceptance;

gmprt_io gmprt_accept_io(gmprt_listener *listener);

typedef struct gmprt_datagram {
  gmprt_io io;
  const char *bytes; /* To send; or as received, until gmprt_io_end. */
  size_t size;
  const gmprt_lookup *to;
  gmprt_address from;
} gmprt_datagram;

gmprt_io gmprt_udp_send_io(gmprt_udp *udp);
gmprt_io gmprt_udp_receive_io(gmprt_udp *udp);

/* Dialing (dial.c) */

/* Fill in the first four fields, and zero the rest. */
typedef struct gmprt_dialer {
  gmprt_lookup *lookup; /* Done. */
  gmprt_socket_options options;
  gmprt_time deadline;
  gmprt_g *g;

  gmprt_conn *conn; /* Being connected, or the result. The caller releases it if it gives up. */
  gmprt_io io;
  size_t tried;         /* Counts on through the second round. */
  uint64_t slow;        /* A bit for each address that the first round gave up on. */
  gmprt_status failure; /* The first. */
} gmprt_dialer;

/* As gmprt_io_begin and gmprt_io_continue. */
gmprt_status gmprt_dial_begin(gmprt_dialer *dialer);
gmprt_status gmprt_dial_continue(gmprt_dialer *dialer, gmprt_status woken);

#endif
