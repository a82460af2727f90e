/* socket.c: the pipes of platform/socket.h, and the functions of sockets/native.h, on POSIX. */
#include <sys/uio.h>
#include <unistd.h>

#include "platform/sockets/native.h"

_Static_assert(sizeof(gmprt_piece) == sizeof(struct iovec) &&
                   offsetof(gmprt_piece, size) == offsetof(struct iovec, iov_len),
               "pieces go to the system as they are");

bool gmprt_native_keep_alive(gmprt_fd fd, int seconds) {
  return gmprt_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
         gmprt_socket_set(fd, IPPROTO_TCP, GMPRT_TCP_KEEPIDLE, seconds) &&
         gmprt_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
}

bool gmprt_native_reuse_address(gmprt_fd fd) {
  return gmprt_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
}

bool gmprt_native_reuse_port(gmprt_fd fd) {
  return gmprt_socket_set(fd, SOL_SOCKET, GMPRT_SO_REUSEPORT, 1);
}

/* On Linux, connecting again reports why the attempt failed. FreeBSD would lose that. */
static int error_of_attempt(gmprt_fd fd) {
  int error = 0;
#ifndef __linux__
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
#endif
  (void)fd;
  return error;
}

gmprt_status gmprt_socket_connect_failure(gmprt_fd fd) {
  int error = error_of_attempt(fd);
  return error ? gmprt_system_status(error) : GMPRT_OK;
}

bool gmprt_native_connect(gmprt_fd fd, const struct sockaddr *address, socklen_t size) {
  if ((errno = error_of_attempt(fd)) != 0)
    return false;
  return connect(fd, address, size) == 0;
}

int64_t gmprt_native_send_pieces(gmprt_fd fd, const gmprt_piece *pieces, int count) {
  struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
  return sendmsg(fd, &message, MSG_NOSIGNAL);
}

void gmprt_socket_never_block_writes(gmprt_fd fd) {
  struct timeval least = {.tv_usec = 1};
  setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &least, sizeof least);
}

int gmprt_socket_unacknowledged(gmprt_fd fd) { return gmprt_native_unacknowledged(fd); }

/* Pipes */

gmprt_status gmprt_pipe_read(gmprt_fd fd, void *buffer, size_t size, size_t *count) {
  ssize_t got;
  do
    got = read(fd, buffer, size);
  while (got < 0 && errno == EINTR);
  return got == 0 ? GMPRT_EOF : gmprt_transfer_status(got, count);
}

gmprt_status gmprt_pipe_write(gmprt_fd fd, const gmprt_piece *pieces, int piece_count,
                              size_t *count) {
  ssize_t written;
  do
    written = gmprt_native_write_quietly(fd, (const struct iovec *)pieces, piece_count);
  while (written < 0 && errno == EINTR);
  return gmprt_transfer_status(written, count);
}
