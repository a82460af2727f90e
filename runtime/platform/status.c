/* status.c: errno as a status, and the text of each status. */
#include <errno.h>

#include "platform/system.h"

#define DEFINE(code) const gmprt_status GMPRT_##code = (gmprt_status)(GMPRT_SYSTEM + (code))
DEFINE(EAGAIN);
DEFINE(EBADF);
DEFINE(ECANCELED);
DEFINE(EEXIST);
DEFINE(EIO);
DEFINE(ENOENT);
DEFINE(ENOMEM);
DEFINE(ENOTDIR);
DEFINE(ENOTSOCK);
DEFINE(EPIPE);

gmprt_status gmprt_last_error(void) { return gmprt_system_status(errno); }

bool gmprt_is_shortage(gmprt_status status) {
  int error = gmprt_errno(status);
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM ||
         status == GMPRT_EXHAUSTED;
}

gmprt_status gmprt_attempt_status(int error) {
  if (error == EAGAIN)
    return GMPRT_PENDING;
  return error == EINTR ? GMPRT_AGAIN : gmprt_system_status(error);
}

const char *gmprt_strerror(gmprt_status status) {
  switch (status) {
#define DESCRIBE(name, code, message)                                                              \
  case name:                                                                                       \
    return message;
    GMPRT_ERRORS(DESCRIBE)
#undef DESCRIBE
  case GMPRT_OK:
    return "ok";
  default:
    return gmprt_errno(status) ? gmprt_system_message(status) : "unknown status";
  }
}
