/* step.c: running the main heap from a host's own loop: one step at a time, when a descriptor says
 * so.
 *
 * A step parks the main goroutine, and the heap picks it again once nothing is ready or the budget
 * is spent. The descriptor is an epoll set of two: the host's poller, for sockets and for wake-ups
 * from other threads, and a timerfd, for timers and for goroutines that the host's own calls have
 * woken.
 *
 * Invariant: once the descriptor exists, the inbox is idle whenever the main goroutine is running
 * and the descriptor is not yet readable.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "sched/scheduler.h"

enum { AT_ONCE = GMPRT_NOWAIT + 1 };

/* When the heap next has work, on the real clock. */
static gmprt_time next_work(gmprt_heap *heap) {
  gmprt_job *inbox = gmprt_load_relaxed(&heap->inbox);
  bool has_work =
      gmprt_heap_has_runnable(heap) || heap->next_step.head || (inbox && inbox != &gmprt_heap_idle);
  return has_work ? AT_ONCE : gmprt_timers_next(&heap->timers, heap->rt);
}

GMPRT_NOINLINE void gmprt_host_announce(gmprt_heap *heap) {
  gmprt_host *host = &heap->rt->host;
  if (!host->has_descriptor || heap->current != heap->main || gmprt_is_forked(heap->rt))
    return;
  gmprt_heap_try_idle(heap);
  gmprt_time when = next_work(heap);
  heap->must_announce = when != AT_ONCE;
  if (when == host->announced)
    return;
  host->announced = when;
  struct itimerspec once = {.it_value = gmprt_timespec(when == GMPRT_NEVER ? 0 : when)};
  timerfd_settime(host->timer_fd, TFD_TIMER_ABSTIME, &once, NULL);
}

static bool watch(int set, int fd) {
  return fd >= 0 &&
         epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

static void close_descriptors(gmprt_host *host) {
  close(host->timer_fd);
  close(host->descriptor);
}

int gmprt_heap_descriptor(gmprt_heap *heap) {
  gmprt_host *host = &heap->rt->host;
  if (host->has_descriptor)
    return host->descriptor;
  if (gmprt_is_forked(heap->rt)) {
    errno = EPERM;
    return -1;
  }
  if ((host->descriptor = epoll_create1(EPOLL_CLOEXEC)) < 0)
    return -1;
  host->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
  if (!watch(host->descriptor, host->timer_fd) ||
      !watch(host->descriptor, gmprt_poller_fd(host->poller))) {
    int error = errno;
    close_descriptors(host);
    errno = error;
    return -1;
  }
  host->has_descriptor = true;
  host->announced = GMPRT_NEVER;
  gmprt_host_announce(heap);
  return host->descriptor;
}

void gmprt_host_close(gmprt_runtime *rt) {
  if (rt->host.has_descriptor)
    close_descriptors(&rt->host);
  rt->host.has_descriptor = false;
  gmprt_preempt_timer_stop(rt->host.preempt_timer);
}

/* Those that yielded or were preempted in the last step go behind all that is new. */
bool gmprt_heap_begin_step(gmprt_heap *heap, gmprt_time budget) {
  heap->must_announce = false;
  gmprt_store_relaxed(&heap->run_ticks, 0);
  gmprt_host_poll(heap);
  gmprt_heap_collect(heap);
  gmprt_heap_ready_all(heap);
  if (!heap->ready.head) {
    gmprt_host_announce(heap);
    return false;
  }
  gmprt_store_relaxed(&heap->step_until, gmprt_time_add(gmprt_clock(), budget));
  heap->step_switches = heap->switches + 1;
  heap->slow_path = true;
  return true;
}

gmprt_time gmprt_heap_time_to_work(gmprt_heap *heap) {
  gmprt_time when = next_work(heap);
  if (when == GMPRT_NEVER || when == AT_ONCE)
    return when == AT_ONCE ? 0 : GMPRT_NEVER;
  gmprt_time left = when - gmprt_clock();
  return left > 0 ? left : 0;
}
