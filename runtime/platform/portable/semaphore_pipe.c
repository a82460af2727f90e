/* semaphore_pipe.c: platform/semaphore.h on a pipe.
 *
 * Invariant: the pipe is closed only once no handler can write to it, since its number may be
 * reused. The two atomics are sequentially consistent for that: a poster sees that the pipe has
 * gone, or the closer sees the poster.
 */
#include <poll.h>
#include <unistd.h>

#include "platform/lock.h"
#include "platform/poller.h"
#include "platform/posix/open.h"
#include "platform/semaphore.h"

bool gmprt_thread_semaphore_open(gmprt_thread_semaphore *sem) {
  if (!atomic_load(&sem->is_open) && gmprt_open_pipe(sem->pipe.ends, true) != 0)
    return false;
  atomic_store(&sem->is_open, true);
  return true;
}

void gmprt_thread_semaphore_close(gmprt_thread_semaphore *sem, bool is_forked) {
  if (is_forked)
    atomic_store(&sem->pipe.posters, 0);
  if (!atomic_exchange(&sem->is_open, false))
    return;
  for (unsigned rounds = 0; atomic_load(&sem->pipe.posters) > 0;)
    gmprt_back_off(&rounds);
  close(sem->pipe.ends[0]);
  close(sem->pipe.ends[1]);
}

/* The write fails only if the pipe is full, and then the waiter wakes anyway. */
void gmprt_thread_semaphore_post(gmprt_thread_semaphore *sem) {
  atomic_fetch_add(&sem->pipe.posters, 1);
  if (atomic_load(&sem->is_open))
    (void)!write(sem->pipe.ends[1], "", 1);
  atomic_fetch_sub(&sem->pipe.posters, 1);
}

void gmprt_thread_semaphore_wait(gmprt_thread_semaphore *sem, gmprt_time deadline) {
  char posts[64];
  struct pollfd entry = {.fd = sem->pipe.ends[0], .events = POLLIN};
  if (poll(&entry, 1, gmprt_poll_milliseconds(gmprt_time_until(deadline))) > 0)
    (void)!read(entry.fd, posts, sizeof posts);
}
