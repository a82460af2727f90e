/* bytes.h: searching memory, for which ISO C has no function. */
#ifndef GMPRT_PLATFORM_BYTES_H
#define GMPRT_PLATFORM_BYTES_H

#include <string.h>

/* The first place in `bytes` that holds `wanted`, or NULL. */
static inline const char *gmprt_find_bytes(const char *bytes, size_t size, const char *wanted,
                                           size_t wanted_size) {
  return memmem(bytes, size, wanted, wanted_size);
}

#endif
