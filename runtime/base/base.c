/* base.c: fatal errors and the text of each status. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void gmprt_fatal(const char *format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "gmp: broken invariant: %s\n", message);
  abort();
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
    return gmprt_errno(status) ? strerror(gmprt_errno(status)) : "unknown status";
  }
}
