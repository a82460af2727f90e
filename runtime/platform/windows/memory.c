/* memory.c: platform/memory.h on Windows.
 *
 * Windows charges for every page that is committed, touched or not. So a stack is laid out as a
 * thread's is: a few pages at the top, and guard pages below them. The kernel commits more as the
 * guard is touched, since the switch tells it which stack the thread is on.
 */
#include "platform/memory.h"

#include <malloc.h>

#include "platform/machine.h"
#include "platform/windows/win32.h"

enum { FIRST = GMPRT_FIRST_STACK_SIZE, GUARD_PAGES = 2 * 4096, COMMITTED = FIRST + GUARD_PAGES };

static bool set_guard_pages(char *top) {
  DWORD earlier;
  return VirtualProtect(top - COMMITTED, GUARD_PAGES, PAGE_READWRITE | PAGE_GUARD, &earlier);
}

char *gmprt_map_stack(size_t size) {
  char *mapping = VirtualAlloc(NULL, GMPRT_GUARD_SIZE + size, MEM_RESERVE, PAGE_READWRITE);
  if (!mapping)
    return NULL;
  char *top = mapping + GMPRT_GUARD_SIZE + size;
  if (VirtualAlloc(top - COMMITTED, COMMITTED, MEM_COMMIT, PAGE_READWRITE) && set_guard_pages(top))
    return mapping + GMPRT_GUARD_SIZE;
  VirtualFree(mapping, 0, MEM_RELEASE);
  return NULL;
}

void gmprt_unmap_stack(char *base, size_t size) {
  (void)size;
  VirtualFree(base - GMPRT_GUARD_SIZE, 0, MEM_RELEASE);
}

/* The first pages stay committed, since asking for them again could fail. */
void gmprt_discard_stack(char *base, size_t size) {
  char *top = base + size;
  VirtualFree(base - GMPRT_GUARD_SIZE, GMPRT_GUARD_SIZE + size - COMMITTED, MEM_DECOMMIT);
  set_guard_pages(top);
  memset(top - FIRST, 0, FIRST);
  VirtualUnlock(top - COMMITTED,
                COMMITTED); /* For pages that are not locked: drops them from RAM. */
}

void gmprt_trim_memory(void) { _heapmin(); }

void *gmprt_alloc_aligned(size_t size) { return _aligned_malloc(size, GMPRT_CACHE_LINE); }
void gmprt_free_aligned(void *memory) { _aligned_free(memory); }

/* Karp and Rabin's search, by a hash that rolls along the bytes. */
static const char *find_by_hash(const unsigned char *bytes, size_t size,
                                const unsigned char *wanted, size_t wanted_size) {
  const uint64_t base = 0x100000001b3;
  uint64_t goal = 0, hash = 0, weight_of_oldest = 1;
  for (size_t i = 0; i < wanted_size; i++, weight_of_oldest *= base)
    goal = goal * base + wanted[i];
  for (size_t end = 1; end <= size; end++) {
    hash = hash * base + bytes[end - 1];
    if (end > wanted_size)
      hash -= weight_of_oldest * bytes[end - 1 - wanted_size];
    if (hash == goal && end >= wanted_size &&
        memcmp(bytes + end - wanted_size, wanted, wanted_size) == 0)
      return (const char *)bytes + end - wanted_size;
  }
  return NULL;
}

const char *gmprt_find_bytes(const char *bytes, size_t size, const char *wanted,
                             size_t wanted_size) {
  const char *first = wanted_size == 0 ? bytes : memchr(bytes, wanted[0], size);
  size_t left = first ? size - (size_t)(first - bytes) : 0;
  if (!first || left < wanted_size)
    return NULL;
  if (memcmp(first, wanted, wanted_size) == 0)
    return first;
  return find_by_hash((const unsigned char *)first, left, (const unsigned char *)wanted,
                      wanted_size);
}

/* The kernel makes the copy, so a bad address is an error and not a fault. */
bool gmprt_copy_racy(void *to, const void *from, size_t size) {
  return ReadProcessMemory(GetCurrentProcess(), from, to, size, NULL);
}

bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context) {
  (void)lock, (void)look, (void)context;
  return false;
}
