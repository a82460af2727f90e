/* semaphore.h: what a thread sleeps on if a signal handler must be able to wake it.
 *
 * It starts as zero. One thread waits. A post while the semaphore is not open may be lost, so that
 * thread looks for work before its first wait.
 */
#ifndef GMPRT_PLATFORM_SEMAPHORE_H
#define GMPRT_PLATFORM_SEMAPHORE_H

#include "platform/thread.h"

/* Does nothing to one that is open. Returns false if descriptors have run out. */
bool gmprt_thread_semaphore_open(gmprt_thread_semaphore *sem);

/* Once nothing waits; it may be opened again. `is_forked` says that the other threads are gone. */
void gmprt_thread_semaphore_close(gmprt_thread_semaphore *sem, bool is_forked);

/* Safe in a signal handler, and at any time. It may change errno. */
void gmprt_thread_semaphore_post(gmprt_thread_semaphore *sem);

/* Returns once it is posted, at `deadline` on the real clock, or for no reason. */
void gmprt_thread_semaphore_wait(gmprt_thread_semaphore *sem, gmprt_time deadline);

#endif
