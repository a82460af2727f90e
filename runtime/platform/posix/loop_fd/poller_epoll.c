/* poller_epoll.c: platform/loop_fd.h as an epoll set of two: the source and a timerfd. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "platform/clock.h"
#include "platform/loop_fd.h"

struct gmprt_loop_fd {
  int set, timer;
  gmprt_time when; /* That the timer is set for. */
};

static bool watch(int set, int fd) {
  return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

gmprt_status gmprt_loop_fd_open(gmprt_fd source, gmprt_loop_fd **out) {
  gmprt_loop_fd *loop = malloc(sizeof *loop);
  if (!loop)
    return GMPRT_ENOMEM;
  *loop = (gmprt_loop_fd){epoll_create1(EPOLL_CLOEXEC), -1, GMPRT_NEVER};
  if (loop->set >= 0 &&
      (loop->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) >= 0 &&
      watch(loop->set, loop->timer) && watch(loop->set, source)) {
    *out = loop;
    return GMPRT_OK;
  }
  gmprt_status status = gmprt_last_error();
  gmprt_loop_fd_close(loop);
  return status;
}

gmprt_fd gmprt_loop_fd_get(const gmprt_loop_fd *loop) { return loop->set; }

/* Setting a timerfd also makes it unreadable, so it never needs to be read. */
void gmprt_loop_fd_update(gmprt_loop_fd *loop, gmprt_time when) {
  if (when == loop->when)
    return;
  loop->when = when;
  struct itimerspec once = {.it_value = gmprt_timespec(when == GMPRT_NEVER ? 0 : when)};
  timerfd_settime(loop->timer, TFD_TIMER_ABSTIME, &once, NULL);
}

void gmprt_loop_fd_close(gmprt_loop_fd *loop) {
  if (loop && loop->timer >= 0)
    close(loop->timer);
  if (loop && loop->set >= 0)
    close(loop->set);
  free(loop);
}
