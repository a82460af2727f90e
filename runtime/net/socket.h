/* socket.h: making sockets, and the operations on those that are not streams.
 * Each `_io` function builds an operation; descriptor.h says how to run it. */
#ifndef GMPRT_NET_SOCKET_H
#define GMPRT_NET_SOCKET_H

#include "net/conn.h"
#include "net/lookup.h"

/* Any socket (socket.c) */

/* Makes one that is bound to the first address that this machine has, IPv4 first for a name. */
gmprt_status gmprt_bind_first(const gmprt_lookup *lookup, gmprt_socket_type type,
                              const gmprt_socket_options *options, gmprt_fd *fd,
                              const gmprt_address **bound);

/* Names the end whose address `get` gives: gmprt_socket_local_address, or the peer's. */
gmprt_status gmprt_descriptor_name(gmprt_descriptor *descriptor,
                                   gmprt_status (*get)(gmprt_fd, gmprt_address *), gmprt_name *out);

/* Listeners (listener.c) */

gmprt_status gmprt_listener_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                                gmprt_listener **out);

typedef struct gmprt_acceptance {
  gmprt_io io;
  gmprt_conn *conn; /* The result. */
} gmprt_acceptance;

gmprt_io gmprt_accept_io(gmprt_listener *listener);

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

/* UDP (udp.c) */

gmprt_status gmprt_udp_new(const gmprt_lookup *lookup, const gmprt_socket_options *options,
                           gmprt_udp **out);

typedef struct gmprt_datagram {
  gmprt_io io;
  const char *bytes; /* To send; or as received, until gmprt_io_end. */
  size_t size;
  const gmprt_lookup *to;
  gmprt_address from;
} gmprt_datagram;

gmprt_io gmprt_udp_send_io(gmprt_udp *udp);
gmprt_io gmprt_udp_receive_io(gmprt_udp *udp);

/* Descriptors that gmp does not own (foreign.c) */

/* Makes a descriptor to wait on in place of `fd`. It holds a duplicate, so whatever the owner does
 * with the fd meanwhile is harmless. */
gmprt_status gmprt_foreign_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_descriptor **out);

/* The same without a duplicate, for an owner who makes just one for the fd, and closes that
 * before the fd. Returns NULL when out of memory. */
gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, gmprt_fd fd);

gmprt_io gmprt_readiness_io(gmprt_descriptor *descriptor, gmprt_direction direction);

#endif
