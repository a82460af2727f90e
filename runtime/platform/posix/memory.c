/* memory.c: the part of platform/memory.h that is the same on every POSIX system. */
#include "platform/memory.h"

void *gmprt_alloc_aligned(size_t size) { return aligned_alloc(GMPRT_CACHE_LINE, size); }
void gmprt_free_aligned(void *memory) { free(memory); }

const char *gmprt_find_bytes(const char *bytes, size_t size, const char *wanted,
                             size_t wanted_size) {
  return memmem(bytes, size, wanted, wanted_size);
}
