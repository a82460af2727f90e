/* socket.c: the sockets of platform/socket.h. */
#include <limits.h>

#include "platform/file.h"
#include "platform/sockets/sockaddr.h"

#define DEFAULT_KEEPALIVE (30 * GMPRT_SECOND)
#define MAX_KEEPALIVE_SECONDS 32767 /* Linux refuses more. */

/* Up to this size, joining the pieces of a write costs less than sendmsg does over send. */
#define SMALL_WRITE 1024

static gmprt_status last_error(void) { return gmprt_system_status(gmprt_socket_errno()); }
static gmprt_status status_of(int result) { return result == 0 ? GMPRT_OK : last_error(); }

/* Options */

static bool set_if_given(gmprt_fd fd, int level, int name, int value) {
  return value == 0 || gmprt_socket_set(fd, level, name, value);
}

static bool set_keepalive(gmprt_fd fd, gmprt_time silence) {
  if (silence == GMPRT_NEVER)
    return true;
  gmprt_time rounded_up = ((silence ? silence : DEFAULT_KEEPALIVE) - 1) / GMPRT_SECOND + 1;
  return gmprt_native_keep_alive(fd, (int)gmprt_earlier(rounded_up, MAX_KEEPALIVE_SECONDS));
}

static bool set_options(gmprt_fd fd, bool is_tcp, const gmprt_socket_options *options) {
  if (is_tcp && !(set_if_given(fd, IPPROTO_TCP, TCP_NODELAY, !options->delay) &&
                  set_keepalive(fd, options->keepalive)))
    return false;
  return set_if_given(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_RCVBUF, options->receive_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_BROADCAST, options->broadcast);
}

/* Making sockets */

static gmprt_status fail_and_close(gmprt_fd fd) {
  gmprt_status status = last_error();
  gmprt_fd_close(fd);
  return status;
}

static bool is_tcp(const gmprt_address *address, gmprt_socket_type type) {
  return type == GMPRT_SOCKET_STREAM && gmprt_address_family(address) != GMPRT_UNIX;
}

gmprt_status gmprt_socket_open(const gmprt_address *address, gmprt_socket_type type,
                               const gmprt_socket_options *options, gmprt_fd *out) {
  int kind = type == GMPRT_SOCKET_STREAM ? SOCK_STREAM : SOCK_DGRAM;
  *out = gmprt_open_socket(gmprt_address_unpack(address).any.sa_family, kind);
  if (*out == GMPRT_NO_FD)
    return last_error();
  return set_options(*out, is_tcp(address, type), options) ? GMPRT_OK : fail_and_close(*out);
}

gmprt_status gmprt_socket_bind(const gmprt_address *address, gmprt_socket_type type, bool only_ipv6,
                               const gmprt_socket_options *options, gmprt_fd *out) {
  gmprt_status status = gmprt_socket_open(address, type, options, out);
  if (status != GMPRT_OK)
    return status;
  bool is_ipv6 = gmprt_address_family(address) == GMPRT_IPV6;
  bool reuse_address = is_tcp(address, type) && !options->no_reuse_address;
  bool is_bound =
      (!reuse_address || gmprt_native_reuse_address(*out)) &&
      (!options->reuse_port || gmprt_native_reuse_port(*out)) &&
      (!is_ipv6 || gmprt_socket_set(*out, IPPROTO_IPV6, IPV6_V6ONLY, only_ipv6)) &&
      bind(gmprt_native_socket(*out), GMPRT_SOCKADDR(address), GMPRT_SOCKLEN(address)) == 0;
  return is_bound ? GMPRT_OK : fail_and_close(*out);
}

bool gmprt_is_unavailable_address(gmprt_status status) {
  return gmprt_errno(status) == EAFNOSUPPORT || gmprt_errno(status) == EADDRNOTAVAIL;
}

gmprt_status gmprt_socket_listen(gmprt_fd fd, int backlog) {
  return status_of(listen(gmprt_native_socket(fd), backlog ? backlog : INT_MAX));
}

/* Whether an error from accept is about the one connection, not the listener. */
static bool concerns_connection(int error) {
  return error == ECONNABORTED || error == EPROTO || error == ENETDOWN || error == ENETUNREACH ||
         error == EHOSTDOWN || error == EHOSTUNREACH || error == ECONNRESET;
}

gmprt_status gmprt_socket_accept(gmprt_fd listener, gmprt_fd *out, gmprt_address *peer) {
  *peer = (gmprt_address){.size = sizeof peer->as};
  *out = gmprt_open_accepted(listener, GMPRT_SOCKADDR(peer), GMPRT_SOCKLEN_PLACE(peer));
  if (*out != GMPRT_NO_FD)
    return GMPRT_OK;
  int error = gmprt_socket_errno();
  return concerns_connection(error) ? GMPRT_AGAIN : gmprt_attempt_status(error);
}

gmprt_status gmprt_socket_connect(gmprt_fd fd, const gmprt_address *address) {
  if (gmprt_native_connect(fd, GMPRT_SOCKADDR(address), GMPRT_SOCKLEN(address)))
    return GMPRT_OK;
  int error = gmprt_socket_errno();
  if (error == EINPROGRESS || error == EALREADY || error == EINTR)
    return GMPRT_PENDING;
  return error == EISCONN ? GMPRT_OK : gmprt_system_status(error);
}

gmprt_status gmprt_socket_address(gmprt_fd fd, bool of_peer, gmprt_address *out) {
  *out = (gmprt_address){.size = sizeof out->as};
  return status_of(
      of_peer
          ? getpeername(gmprt_native_socket(fd), GMPRT_SOCKADDR(out), GMPRT_SOCKLEN_PLACE(out))
          : getsockname(gmprt_native_socket(fd), GMPRT_SOCKADDR(out), GMPRT_SOCKLEN_PLACE(out)));
}

gmprt_socket_file gmprt_socket_file_find(const gmprt_address *address) {
  gmprt_sockaddr native = gmprt_address_unpack(address);
  gmprt_path_info file;
  if (native.any.sa_family != AF_UNIX ||
      gmprt_path_stat(native.local.sun_path, false, &file) != GMPRT_OK)
    return (gmprt_socket_file){0};
  return (gmprt_socket_file){(uint64_t)file.device, (uint64_t)file.inode};
}

void gmprt_socket_file_remove(const gmprt_address *address, gmprt_socket_file file) {
  gmprt_sockaddr native = gmprt_address_unpack(address);
  gmprt_socket_file now = gmprt_socket_file_find(address);
  if (file.inode != 0 && now.device == file.device && now.inode == file.inode)
    gmprt_path_remove(native.local.sun_path);
}

/* Streams */

static gmprt_transfer_size bounded(size_t size) {
  return size < GMPRT_LARGEST_TRANSFER ? (gmprt_transfer_size)size : GMPRT_LARGEST_TRANSFER;
}

gmprt_status gmprt_socket_read(gmprt_fd fd, void *buffer, size_t size, size_t *count) {
  int64_t got;
  do
    got = recv(gmprt_native_socket(fd), buffer, bounded(size), 0);
  while (got < 0 && gmprt_socket_errno() == EINTR);
  return got == 0 ? GMPRT_EOF : gmprt_transfer_status(got, count);
}

/* Returns their size, or 0 if they do not fit. */
static size_t join(const gmprt_piece *pieces, int count, char joined[SMALL_WRITE]) {
  size_t size = 0;
  for (int i = 0; i < count; size += pieces[i++].size) {
    if (pieces[i].size > SMALL_WRITE - size)
      return 0;
    memcpy(joined + size, pieces[i].bytes, pieces[i].size);
  }
  return size;
}

static int64_t send_pieces(gmprt_fd fd, const gmprt_piece *pieces, int count) {
  if (count == 1)
    return send(gmprt_native_socket(fd), pieces->bytes, bounded(pieces->size), MSG_NOSIGNAL);
  char joined[SMALL_WRITE];
  size_t size = join(pieces, count, joined);
  if (size > 0)
    return send(gmprt_native_socket(fd), joined, bounded(size), MSG_NOSIGNAL);
  return gmprt_native_send_pieces(fd, pieces, count);
}

gmprt_status gmprt_socket_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                                size_t *count) {
  int64_t sent;
  do
    sent = send_pieces(fd, pieces, piece_count);
  while (sent < 0 && gmprt_socket_errno() == EINTR);
  return gmprt_transfer_status(sent, count);
}

bool gmprt_is_lost_connection(gmprt_status status) {
  int error = gmprt_errno(status);
  return error == ECONNRESET || error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

gmprt_status gmprt_socket_shutdown(gmprt_fd fd) {
  return status_of(shutdown(gmprt_native_socket(fd), SHUT_WR));
}

/* Datagrams */

gmprt_status gmprt_socket_send_to(gmprt_fd fd, const void *bytes, size_t size,
                                  const gmprt_address *to) {
  return gmprt_transfer_status(sendto(gmprt_native_socket(fd), bytes, bounded(size), MSG_NOSIGNAL,
                                      GMPRT_SOCKADDR(to), GMPRT_SOCKLEN(to)),
                               &size);
}

gmprt_status gmprt_socket_receive_from(gmprt_fd fd, void *buffer, size_t size, size_t *count,
                                       gmprt_address *from) {
  from->size = sizeof from->as;
  return gmprt_transfer_status(recvfrom(gmprt_native_socket(fd), buffer, bounded(size), 0,
                                        GMPRT_SOCKADDR(from), GMPRT_SOCKLEN_PLACE(from)),
                               count);
}
