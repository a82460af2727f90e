/* snapshot.h: reading this process's memory through copies, while other threads change it. */
#ifndef GMPRT_PLATFORM_SNAPSHOT_H
#define GMPRT_PLATFORM_SNAPSHOT_H

#include "platform/lock.h"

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
