/* socket.h: the system's addresses, name look-up, sockets and pipes.
 *
 * Invariants:
 *   - Only the gmprt_resolve functions block. Any other call that would block returns PENDING, and
 *     is made again once poller.h reports the socket ready.
 *   - Every socket made here is non-blocking, and is not inherited by other programs.
 *   - No write raises a signal.
 */
#ifndef GMPRT_PLATFORM_SOCKET_H
#define GMPRT_PLATFORM_SOCKET_H

#include "base/buffer.h"
#include "gmprt_layer.h"
#include "platform/system.h"

/* Addresses (sockets/address.c) */

/* The part of an address that IP needs, for those who keep many. */
typedef struct gmprt_ip_address {
  uint32_t opaque[7];
} gmprt_ip_address;

/* An address in the system's own format. */
typedef struct gmprt_address {
  union {
    gmprt_ip_address ip;
    char opaque[112];
  } as;
  uint32_t size;
} gmprt_address;

/* Returns false if the endpoint's host is no IP literal of its family. */
bool gmprt_address_from_ip(gmprt_endpoint endpoint, gmprt_address *out);

/* A leading "@" stands for Linux's abstract namespace. */
gmprt_status gmprt_address_from_path(const char *path, gmprt_address *out);

/* The IPv6 address by which a socket of that family reaches an IPv4 address. */
gmprt_address gmprt_address_map_to_ipv6(const gmprt_address *ipv4);

/* Returns IPV4, IPV6 or UNIX. */
gmprt_family gmprt_address_family(const gmprt_address *address);

/* Writes the host of an IP address as a literal, with its zone if it has one. */
void gmprt_address_literal(const gmprt_address *address, char *out, size_t size);

/* An IPv4 address that is mapped into IPv6 comes out as plain IPv4. */
void gmprt_address_name(const gmprt_address *address, gmprt_name *out);

/* Name look-up (sockets/resolver.c). Each may return NO_HOST, NO_ANSWER or NOMEM. */

/* Finds one or more distinct addresses, best first. The caller frees `*out`. */
gmprt_status gmprt_resolve(gmprt_endpoint endpoint, gmprt_address **out, size_t *count);

/* These two append lists of names. A zero ends each name, and an empty name divides two lists. */

/* One list: a name for each address of `host`. */
gmprt_status gmprt_resolve_names(const char *host, gmprt_buffer *out);

/* Three lists for a name or an IPv4 address: the official name, the aliases and the IPv4 addresses.
 * With NO_HOST it appends the resolver's reason instead. */
gmprt_status gmprt_resolve_host_entry(const char *host, gmprt_buffer *out);

/* Making sockets */

typedef enum gmprt_socket_type { GMPRT_SOCKET_STREAM, GMPRT_SOCKET_DATAGRAM } gmprt_socket_type;

/* Makes a socket of the family of `address`. */
gmprt_status gmprt_socket_open(const gmprt_address *address, gmprt_socket_type type,
                               const gmprt_socket_options *options, gmprt_fd *out);

/* Makes one that is bound to `address`. Unless `only_ipv6`, an IPv6 socket serves IPv4 too. */
gmprt_status gmprt_socket_bind(const gmprt_address *address, gmprt_socket_type type, bool only_ipv6,
                               const gmprt_socket_options *options, gmprt_fd *out);

/* Whether binding failed because this machine does not have the address, or its family. */
bool gmprt_is_unavailable_address(gmprt_status status);

/* A `backlog` of 0 asks for the most that the system allows. */
gmprt_status gmprt_socket_listen(gmprt_fd fd, int backlog);

/* The new socket has the listener's options. Returns AGAIN if the connection has already gone. */
gmprt_status gmprt_socket_accept(gmprt_fd listener, gmprt_fd *out, gmprt_address *peer);

/* Begins to connect, or reports how the first call went. GMPRT_EAGAIN from a Unix socket says that
 * the listener's backlog is full, and no event will say when it has room. */
gmprt_status gmprt_socket_connect(gmprt_fd fd, const gmprt_address *address);

/* For another library's socket, once a connect has ended: why it failed, if a further connect would
 * not say. */
gmprt_status gmprt_socket_connect_failure(gmprt_fd fd);

/* The address of our own end, or of the peer's. */
gmprt_status gmprt_socket_address(gmprt_fd fd, bool of_peer, gmprt_address *out);

/* The file that binding a Unix socket has made. */
typedef struct gmprt_socket_file {
  uint64_t device, inode;
} gmprt_socket_file;

/* Returns zeros if `address` names no file. */
gmprt_socket_file gmprt_socket_file_find(const gmprt_address *address);

/* Does nothing if `address` names another file by now. */
void gmprt_socket_file_remove(const gmprt_address *address, gmprt_socket_file file);

/* Streams. Each returns OK with at least one byte. A read may return EOF. */

gmprt_status gmprt_socket_read(gmprt_fd fd, void *buffer, size_t size, size_t *count);
gmprt_status gmprt_socket_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                                size_t *count);
gmprt_status gmprt_pipe_read(gmprt_fd fd, void *buffer, size_t size, size_t *count);
gmprt_status gmprt_pipe_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                              size_t *count);

/* Whether a read or a write has found the connection lost. The system says that only once. */
bool gmprt_is_lost_connection(gmprt_status status);

/* Ends the writing half. Returns GMPRT_ENOTSOCK for a pipe. */
gmprt_status gmprt_socket_shutdown(gmprt_fd fd);

/* How many bytes the TCP peer has yet to acknowledge. The end of the stream counts as one. Returns
 * -1 if the system cannot tell, and 0 if the socket is past asking. */
int gmprt_socket_unacknowledged(gmprt_fd fd);

/* For another library's socket: makes a write give up at once, even in blocking mode. */
void gmprt_socket_never_block_writes(gmprt_fd fd);

/* Datagrams. Both may return AGAIN. */

gmprt_status gmprt_socket_send_to(gmprt_fd fd, const void *bytes, size_t size,
                                  const gmprt_address *to);
gmprt_status gmprt_socket_receive_from(gmprt_fd fd, void *buffer, size_t size, size_t *count,
                                       gmprt_address *from);

#endif
