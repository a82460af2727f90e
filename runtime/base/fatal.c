/* fatal.c: fatal errors. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>

void gmprt_fatal(const char *format, ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "gmp: broken invariant: %s\n", message);
  abort();
}
