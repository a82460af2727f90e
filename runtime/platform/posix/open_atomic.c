/* open_atomic.c: open.h, with each descriptor's flags set as it is made. */
#include <fcntl.h>
#include <unistd.h>

#include "platform/posix/open.h"

int gmprt_open_pipe(int ends[2], bool never_blocks) {
  return pipe2(ends, O_CLOEXEC | (never_blocks ? O_NONBLOCK : 0));
}

int gmprt_open_socket(int family, int type) {
  return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int gmprt_open_accepted(int listener, struct sockaddr *peer, socklen_t *size) {
  return accept4(listener, peer, size, SOCK_NONBLOCK | SOCK_CLOEXEC);
}
