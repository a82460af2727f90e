/* system.c: errno as a status. */
#include "platform/system.h"

#include <errno.h>
#include <string.h>

#define DEFINE(code) const gmprt_status GMPRT_##code = (gmprt_status)(GMPRT_SYSTEM + (code))
DEFINE(EAGAIN);
DEFINE(EBADF);
DEFINE(ECANCELED);
DEFINE(EEXIST);
DEFINE(EINTR);
DEFINE(EIO);
DEFINE(ENOENT);
DEFINE(ENOMEM);
DEFINE(ENOTDIR);
DEFINE(ENOTSOCK);
DEFINE(EPIPE);

gmprt_status gmprt_last_error(void) { return gmprt_system_status(errno); }

const char *gmprt_system_message(gmprt_status status) { return strerror(gmprt_errno(status)); }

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
