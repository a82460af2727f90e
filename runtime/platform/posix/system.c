/* system.c: handles, errno as a status, and entropy. */
#include "platform/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/select.h>
#include <unistd.h>

#include "platform/poller.h"
#include "platform/posix/native.h"
#include "platform/thread.h"

const char *gmprt_system_message(gmprt_status status) { return strerror(gmprt_errno(status)); }

int64_t gmprt_fd_number(gmprt_fd fd) { return fd; }
gmprt_fd gmprt_fd_from_number(int64_t number) { return (gmprt_fd)number; }

/* The copy is never one of the standard streams, even if the host has closed those. */
gmprt_status gmprt_fd_duplicate(gmprt_fd fd, gmprt_fd *out) {
  *out = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  return *out < 0 ? gmprt_last_error() : GMPRT_OK;
}

void gmprt_fd_close(gmprt_fd fd) { close(fd); }

/* On macOS, poll and kqueue refuse some devices, such as /dev/null and /dev/tty. Only select can
 * tell whether one is ready, and nothing can wait for it. */
static gmprt_status check_refused(gmprt_fd fd, gmprt_direction direction) {
#ifdef __APPLE__
  fd_set sets[2] = {0};
  if (fd >= 0 && fd < FD_SETSIZE) {
    FD_SET(fd, &sets[direction]);
    int count = select(fd + 1, &sets[GMPRT_READ], &sets[GMPRT_WRITE], NULL, &(struct timeval){0});
    return count > 0 ? GMPRT_OK : gmprt_system_status(count == 0 ? ENOTSUP : errno);
  }
#endif
  (void)fd, (void)direction;
  return GMPRT_EBADF;
}

gmprt_status gmprt_fd_check(gmprt_fd fd, gmprt_direction direction) {
  struct pollfd entry = {.fd = fd, .events = direction == GMPRT_READ ? POLLIN : POLLOUT};
  int count;
  do
    count = poll(&entry, 1, 0);
  while (count < 0 && errno == EINTR);
  if (count < 0)
    return gmprt_last_error();
  if (fd < 0 || (entry.revents & POLLNVAL))
    return check_refused(fd, direction);
  return count > 0 ? GMPRT_OK : GMPRT_PENDING;
}

gmprt_status gmprt_entropy(void *bytes, size_t size) {
  return getentropy(bytes, size) == 0 ? GMPRT_OK : gmprt_last_error();
}
