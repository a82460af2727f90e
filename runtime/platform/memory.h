/* memory.h: address space for stacks, returning unused pages, and searching memory. */
#ifndef GMPRT_PLATFORM_MEMORY_H
#define GMPRT_PLATFORM_MEMORY_H

#include "base/base.h"

/* A multiple of every page size, and wider than any sane frame. */
#define GMPRT_GUARD_SIZE ((size_t)64 << 10)

/* Reserves `size` zeroed bytes, a multiple of the above, with a guard below them that faults. Only
 * the pages that are touched cost memory. Returns NULL when address space has run out. */
char *gmprt_map_stack(size_t size);
void gmprt_unmap_stack(char *base, size_t size);

/* Gives a stack's pages back, and keeps its addresses. */
void gmprt_discard_stack(char *base, size_t size);

/* Has malloc return its free pages to the system, if it would otherwise keep them. May be slow. */
void gmprt_trim_memory(void);

/* The first place in `bytes` that holds `wanted`, or NULL. ISO C has no such function. */
static inline const char *gmprt_find_bytes(const char *bytes, size_t size, const char *wanted,
                                           size_t wanted_size) {
  return memmem(bytes, size, wanted, wanted_size);
}

#endif
