/* socket.c: the sockets and pipes of platform/socket.h, on POSIX. */
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "platform/posix/open.h"
#include "platform/posix/sockaddr.h"

#define DEFAULT_KEEPALIVE (30 * GMPRT_SECOND)
#define MAX_KEEPALIVE_SECONDS 32767 /* Linux refuses more. */

/* Up to this size, joining the pieces of a write costs less than sendmsg does over send. */
#define SMALL_WRITE 1024

_Static_assert(sizeof(gmprt_piece) == sizeof(struct iovec) &&
                   offsetof(gmprt_piece, size) == offsetof(struct iovec, iov_len),
               "pieces go to the system as they are");

static gmprt_status status_of(int result) { return result == 0 ? GMPRT_OK : gmprt_last_error(); }

/* Options */

static bool set(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static bool set_if_given(int fd, int level, int name, int value) {
  return value == 0 || set(fd, level, name, value);
}

static bool set_keepalive(int fd, gmprt_time silence) {
  if (silence == GMPRT_NEVER)
    return true;
  gmprt_time rounded_up = ((silence ? silence : DEFAULT_KEEPALIVE) - 1) / GMPRT_SECOND + 1;
  int seconds = (int)gmprt_earlier(rounded_up, MAX_KEEPALIVE_SECONDS);
  return set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
         set(fd, IPPROTO_TCP, GMPRT_TCP_KEEPIDLE, seconds) &&
         set(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
}

static bool set_options(int fd, bool is_tcp, const gmprt_socket_options *options) {
  if (is_tcp && !(set_if_given(fd, IPPROTO_TCP, TCP_NODELAY, !options->delay) &&
                  set_keepalive(fd, options->keepalive)))
    return false;
  return set_if_given(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_RCVBUF, options->receive_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_BROADCAST, options->broadcast);
}

void gmprt_socket_never_block_writes(gmprt_fd fd) {
  struct timeval least = {.tv_usec = 1};
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &least, sizeof least);
}

/* Making sockets */

static gmprt_status fail_and_close(int fd) {
  gmprt_status status = gmprt_last_error();
  close(fd);
  return status;
}

static bool is_tcp(const gmprt_address *address, gmprt_socket_type type) {
  return type == GMPRT_SOCKET_STREAM && gmprt_address_family(address) != GMPRT_UNIX;
}

gmprt_status gmprt_socket_open(const gmprt_address *address, gmprt_socket_type type,
                               const gmprt_socket_options *options, gmprt_fd *out) {
  int kind = type == GMPRT_SOCKET_STREAM ? SOCK_STREAM : SOCK_DGRAM;
  *out = gmprt_open_socket(gmprt_address_unpack(address).any.sa_family, kind);
  if (*out < 0)
    return gmprt_last_error();
  return set_options(*out, is_tcp(address, type), options) ? GMPRT_OK : fail_and_close(*out);
}

gmprt_status gmprt_socket_bind(const gmprt_address *address, gmprt_socket_type type, bool only_ipv6,
                               const gmprt_socket_options *options, gmprt_fd *out) {
  gmprt_status status = gmprt_socket_open(address, type, options, out);
  if (status != GMPRT_OK)
    return status;
  bool is_ipv6 = gmprt_address_family(address) == GMPRT_IPV6;
  bool reuse_address = is_tcp(address, type) && !options->no_reuse_address;
  bool is_bound = set_if_given(*out, SOL_SOCKET, SO_REUSEADDR, reuse_address) &&
                  set_if_given(*out, SOL_SOCKET, GMPRT_SO_REUSEPORT, options->reuse_port) &&
                  (!is_ipv6 || set(*out, IPPROTO_IPV6, IPV6_V6ONLY, only_ipv6)) &&
                  bind(*out, GMPRT_SOCKADDR(address), address->size) == 0;
  return is_bound ? GMPRT_OK : fail_and_close(*out);
}

bool gmprt_is_unavailable_address(gmprt_status status) {
  return gmprt_errno(status) == EAFNOSUPPORT || gmprt_errno(status) == EADDRNOTAVAIL;
}

gmprt_status gmprt_socket_listen(gmprt_fd fd, int backlog) {
  return status_of(listen(fd, backlog ? backlog : INT_MAX));
}

/* Whether an error from accept is about the one connection, not the listener. */
static bool concerns_connection(int error) {
  return error == ECONNABORTED || error == EPROTO || error == ENETDOWN || error == ENETUNREACH ||
         error == EHOSTDOWN || error == EHOSTUNREACH || error == ECONNRESET;
}

gmprt_status gmprt_socket_accept(gmprt_fd listener, gmprt_fd *out, gmprt_address *peer) {
  *peer = (gmprt_address){.size = sizeof peer->as};
  *out = gmprt_open_accepted(listener, GMPRT_SOCKADDR(peer), &peer->size);
  if (*out >= 0)
    return GMPRT_OK;
  return concerns_connection(errno) ? GMPRT_AGAIN : gmprt_attempt_status(errno);
}

/* On Linux, connecting again reports why the attempt failed. FreeBSD would lose that. */
static int error_of_attempt(int fd) {
  int error = 0;
#ifdef GMPRT_PORTABLE
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
#endif
  (void)fd;
  return error;
}

gmprt_status gmprt_socket_connect(gmprt_fd fd, const gmprt_address *address) {
  int error = error_of_attempt(fd);
  if (error)
    return gmprt_system_status(error);
  if (connect(fd, GMPRT_SOCKADDR(address), address->size) == 0 || errno == EISCONN)
    return GMPRT_OK;
  return errno == EINPROGRESS || errno == EALREADY || errno == EINTR ? GMPRT_PENDING
                                                                     : gmprt_last_error();
}

gmprt_status gmprt_socket_address(gmprt_fd fd, bool of_peer, gmprt_address *out) {
  *out = (gmprt_address){.size = sizeof out->as};
  return status_of(of_peer ? getpeername(fd, GMPRT_SOCKADDR(out), &out->size)
                           : getsockname(fd, GMPRT_SOCKADDR(out), &out->size));
}

gmprt_socket_file gmprt_socket_file_find(const gmprt_address *address) {
  gmprt_sockaddr native = gmprt_address_unpack(address);
  struct stat file;
  if (native.any.sa_family != AF_UNIX || lstat(native.local.sun_path, &file) != 0)
    return (gmprt_socket_file){0};
  return (gmprt_socket_file){file.st_dev, file.st_ino};
}

void gmprt_socket_file_remove(const gmprt_address *address, gmprt_socket_file file) {
  gmprt_sockaddr native = gmprt_address_unpack(address);
  gmprt_socket_file now = gmprt_socket_file_find(address);
  if (file.inode != 0 && now.device == file.device && now.inode == file.inode)
    unlink(native.local.sun_path);
}

/* Streams */

/* The status of a call that has moved `result` bytes, or has failed. */
static gmprt_status transferred(ssize_t result, size_t *count) {
  if (result < 0)
    return gmprt_attempt_status(errno);
  *count = (size_t)result;
  return GMPRT_OK;
}

gmprt_status gmprt_socket_read(gmprt_fd fd, void *buffer, size_t size, size_t *count) {
  ssize_t got;
  do
    got = recv(fd, buffer, size, 0);
  while (got < 0 && errno == EINTR);
  return got == 0 ? GMPRT_EOF : transferred(got, count);
}

gmprt_status gmprt_pipe_read(gmprt_fd fd, void *buffer, size_t size, size_t *count) {
  ssize_t got;
  do
    got = read(fd, buffer, size);
  while (got < 0 && errno == EINTR);
  return got == 0 ? GMPRT_EOF : transferred(got, count);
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

static ssize_t send_pieces(int fd, const gmprt_piece *pieces, int count) {
  if (count == 1)
    return send(fd, pieces->bytes, pieces->size, MSG_NOSIGNAL);
  char joined[SMALL_WRITE];
  size_t size = join(pieces, count, joined);
  if (size > 0)
    return send(fd, joined, size, MSG_NOSIGNAL);
  struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
  return sendmsg(fd, &message, MSG_NOSIGNAL);
}

gmprt_status gmprt_socket_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                                size_t *count) {
  ssize_t sent;
  do
    sent = send_pieces(fd, pieces, piece_count);
  while (sent < 0 && errno == EINTR);
  return transferred(sent, count);
}

gmprt_status gmprt_pipe_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                              size_t *count) {
  gmprt_status status;
  do
    status = transferred(gmprt_native_write_quietly(fd, (const struct iovec *)pieces, piece_count),
                         count);
  while (status == GMPRT_AGAIN);
  return status;
}

bool gmprt_is_lost_connection(gmprt_status status) {
  int error = gmprt_errno(status);
  return error == ECONNRESET || error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
}

gmprt_status gmprt_socket_shutdown(gmprt_fd fd) { return status_of(shutdown(fd, SHUT_WR)); }

int gmprt_socket_unacknowledged(gmprt_fd fd) { return gmprt_native_unacknowledged(fd); }

/* Datagrams */

gmprt_status gmprt_socket_send_to(gmprt_fd fd, const void *bytes, size_t size,
                                  const gmprt_address *to) {
  return transferred(sendto(fd, bytes, size, MSG_NOSIGNAL, GMPRT_SOCKADDR(to), to->size), &size);
}

gmprt_status gmprt_socket_receive_from(gmprt_fd fd, void *buffer, size_t size, size_t *count,
                                       gmprt_address *from) {
  from->size = sizeof from->as;
  return transferred(recvfrom(fd, buffer, size, 0, GMPRT_SOCKADDR(from), &from->size), count);
}
