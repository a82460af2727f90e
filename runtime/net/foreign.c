/* foreign.c: waits for descriptors that gmp does not own. It never reads, writes or changes them.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "net/socket.h"

static const gmprt_descriptor_type foreign_type = {GMPRT_DESCRIPTOR_BASE("descriptor"), NULL, NULL};

gmprt_status gmprt_fd_check(int fd, gmprt_direction direction) {
  struct pollfd entry = {.fd = fd, .events = direction == GMPRT_READ ? POLLIN : POLLOUT};
  int count;
  do
    count = poll(&entry, 1, 0);
  while (count < 0 && errno == EINTR);
  if (count < 0)
    return gmprt_system_status(errno);
  if (fd < 0 || (entry.revents & POLLNVAL))
    return gmprt_system_status(EBADF);
  return count > 0 ? GMPRT_OK : GMPRT_PENDING;
}

gmprt_status gmprt_foreign_new(gmprt_runtime *rt, int fd, gmprt_descriptor **out) {
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
  if (copy < 0)
    return gmprt_system_status(errno);
  *out = gmprt_descriptor_new(rt, &foreign_type, sizeof **out, copy);
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, int fd) {
  /* The number goes in afterwards, as a failure would close it. */
  gmprt_descriptor *descriptor = gmprt_descriptor_new(rt, &foreign_type, sizeof *descriptor, -1);
  if (descriptor) {
    descriptor->fd = fd;
    descriptor->borrowed = true;
  }
  return descriptor;
}

static gmprt_status attempt_check(gmprt_io *io) {
  return gmprt_fd_check(io->descriptor->fd, io->direction);
}

gmprt_io gmprt_readiness_io(gmprt_descriptor *descriptor, gmprt_direction direction) {
  const char *reason = direction == GMPRT_READ ? "wait readable" : "wait writable";
  return gmprt_io_make(descriptor, direction, reason, attempt_check);
}
