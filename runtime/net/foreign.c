/* foreign.c: waits for descriptors that gmp does not own. It never reads or changes them. */
#include "net/socket.h"

static const gmprt_descriptor_type foreign_type = {GMPRT_DESCRIPTOR_BASE("descriptor"), NULL, NULL};

gmprt_status gmprt_foreign_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_descriptor **out) {
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  gmprt_fd copy;
  gmprt_status status = gmprt_fd_duplicate(fd, &copy);
  if (status != GMPRT_OK)
    return status;
  *out = gmprt_descriptor_new(rt, &foreign_type, sizeof **out, copy);
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, gmprt_fd fd) {
  /* The fd goes in afterwards, as a failure would close it. */
  gmprt_descriptor *descriptor =
      gmprt_descriptor_new(rt, &foreign_type, sizeof *descriptor, GMPRT_NO_FD);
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
