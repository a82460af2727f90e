/* memory.c: platform/memory.h's stacks on mmap and mprotect alone. */
#include "platform/memory.h"

#include <sys/mman.h>

#include "platform/posix/native.h"

enum { GUARD = GMPRT_GUARD_SIZE, FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | GMPRT_MAP_SPARSE };

char *gmprt_map_stack(size_t size) {
  char *mapping = mmap(NULL, GUARD + size, PROT_READ | PROT_WRITE, FLAGS, -1, 0);
  if (mapping == MAP_FAILED)
    return NULL;
  if (mprotect(mapping, GUARD, PROT_NONE) == 0)
    return mapping + GUARD;
  munmap(mapping, GUARD + size);
  return NULL;
}

void gmprt_unmap_stack(char *base, size_t size) { munmap(base - GUARD, GUARD + size); }

/* Outside Linux, madvise may keep the pages and their contents. A new mapping never does. */
void gmprt_discard_stack(char *base, size_t size) {
  (void)mmap(base, size, PROT_READ | PROT_WRITE, FLAGS | MAP_FIXED, -1, 0);
}
