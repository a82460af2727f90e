/* open_fcntl.c: open.h, with each descriptor's flags set afterwards. A program that other code
 * starts in between inherits it. Those that we start get only their standard streams. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "platform/posix/native.h"
#include "platform/posix/open.h"

/* Neither call needs a resource, so neither fails on a descriptor that has just been made. */
static int set_flags(int fd, bool never_blocks) {
  if (fd >= 0)
    fcntl(fd, F_SETFD, FD_CLOEXEC);
  if (fd >= 0 && never_blocks)
    fcntl(fd, F_SETFL, O_NONBLOCK);
  return fd;
}

int gmprt_open_pipe(int ends[2], bool never_blocks) {
  if (pipe(ends) != 0)
    return -1;
  set_flags(ends[0], never_blocks);
  set_flags(ends[1], never_blocks);
  return 0;
}

int gmprt_open_socket(int family, int type) { return set_flags(socket(family, type, 0), true); }

/* On macOS a connection inherits all of its listener's options that we set, but for this one. */
int gmprt_open_accepted(int listener, struct sockaddr *peer, socklen_t *size) {
  int fd = set_flags(accept(listener, peer, size), true), silence;
  socklen_t length = sizeof silence;
  if (fd >= 0 && getsockopt(listener, IPPROTO_TCP, GMPRT_TCP_KEEPIDLE, &silence, &length) == 0)
    setsockopt(fd, IPPROTO_TCP, GMPRT_TCP_KEEPIDLE, &silence, length);
  return fd;
}
