/* status.c: the text of each status. */
#include "platform/system.h"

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
