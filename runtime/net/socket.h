/* socket.h: making sockets, and the operations on those that are not streams.
 * Each `_io` function builds an operation; descriptor.h says how to run it. */
#ifndef GMPRT_SOCKET_H
#define GMPRT_SOCKET_H

#include "net/conn.h"

/* Options and binding (socket.c). Each returns OK or an errno's status. */

/* Makes a non-blocking socket that suits `address`. `type` is SOCK_STREAM or SOCK_DGRAM. */
gmprt_status gmprt_socket_open(const gmprt_address *address, int type,
                               const gmprt_socket_options *options, int *fd);

/* Makes one that is bound to the first address that this machine has, IPv4 first for a name. */
gmprt_status gmprt_socket_bind(const gmprt_lookup *lookup, int type,
                               const gmprt_socket_options *options, int *fd,
                               const gmprt_address **bound);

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

/* Other people's descriptors (foreign.c) */

/* Returns OK if `fd` is ready, PENDING if not, or an errno's status. */
gmprt_status gmprt_fd_check(int fd, gmprt_direction direction);

/* Makes a descriptor to wait on in place of `fd`. It holds a duplicate, so whatever the owner does
 * with the number meanwhile is harmless. */
gmprt_status gmprt_foreign_new(gmprt_runtime *rt, int fd, gmprt_descriptor **out);

/* The same without a duplicate, for an owner who makes just one for the number, and closes that
 * before the number. Returns NULL when out of memory. */
gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, int fd);

gmprt_io gmprt_readiness_io(gmprt_descriptor *descriptor, gmprt_direction direction);

#endif
