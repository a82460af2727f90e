/* memory.c: platform/memory.h's stacks on Linux. */
#include "platform/memory.h"

#include <sys/mman.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* Linux 6.13 */
#endif

enum { GUARD = GMPRT_GUARD_SIZE };

/* A guard made by mprotect splits the mapping, and a process may have only about 65,000 of those.
 * Newer kernels keep a guard in the page table instead, so neighbouring stacks merge into one. */
char *gmprt_map_stack(size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
  char *mapping = mmap(NULL, GUARD + size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (mapping == MAP_FAILED)
    return NULL;
  madvise(mapping, GUARD + size, MADV_NOHUGEPAGE);
  if (madvise(mapping, GUARD, MADV_GUARD_INSTALL) == 0 || mprotect(mapping, GUARD, PROT_NONE) == 0)
    return mapping + GUARD;
  munmap(mapping, GUARD + size);
  return NULL;
}

void gmprt_unmap_stack(char *base, size_t size) { munmap(base - GUARD, GUARD + size); }

void gmprt_discard_stack(char *base, size_t size) { madvise(base, size, MADV_DONTNEED); }
