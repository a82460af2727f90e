/* memory.h: address space for stacks, returning unused pages, searching memory, and reading it
 * through copies while other threads change it. */
#ifndef GMPRT_PLATFORM_MEMORY_H
#define GMPRT_PLATFORM_MEMORY_H

#include "platform/lock.h"

/* A multiple of every page size, and wider than any sane frame. */
#define GMPRT_GUARD_SIZE ((size_t)64 << 10)

/* Reserves `size` zeroed bytes, a multiple of 4 KiB, with a guard below them that faults. Only the
 * pages that are touched cost memory. Returns NULL when address space has run out. */
char *gmprt_map_stack(size_t size);
void gmprt_unmap_stack(char *base, size_t size);

/* Gives a stack's pages back, and keeps its addresses. */
void gmprt_discard_stack(char *base, size_t size);

/* Has malloc return its free pages to the system, if it would otherwise keep them. May be slow. */
void gmprt_trim_memory(void);

/* For a struct that begins a cache line. Returns NULL when out of memory. Windows cannot `free` it.
 */
void *gmprt_alloc_aligned(size_t size);
void gmprt_free_aligned(void *memory);

/* The first place in `bytes` that holds `wanted`, or NULL. ISO C has no such function. */
const char *gmprt_find_bytes(const char *bytes, size_t size, const char *wanted,
                             size_t wanted_size);

/* Copies memory that another thread may be changing, or may have freed. The result may be garbage.
 * Returns false if the memory is not mapped, or the system refuses. */
bool gmprt_copy_racy(void *to, const void *from, size_t size);

/* Copies the process while holding `lock`, calls `look` in the copy, and waits for it to end. The
 * copy has no other thread. `look` may read anything, and even crash. It must not allocate, lock,
 * or use more than 32 KiB of stack, and what it writes is lost unless it is in shared memory.
 * Returns whether it ran to its end, which is never on a system that cannot copy a process. The
 * host gets no SIGCHLD, and its `wait` calls and fork handlers see nothing. */
bool gmprt_run_in_snapshot(gmprt_lock *lock, void (*look)(void *context), void *context);

#endif
