/* poller_epoll.c: platform/poller.h on Linux.
 *
 * Registrations are edge-triggered and last until the descriptor closes, so only the first wait in
 * each direction costs a system call.
 */
#include "platform/poller.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct gmprt_pollset {
  int epoll, wakeup; /* Constant. The rest is the waiting thread's. */
  int host, timer;   /* -1 until the host asks for a descriptor. */
  gmprt_time alarm;  /* What `timer` is set for. */
  bool coarse;       /* The kernel has only timeouts in milliseconds. */
};

gmprt_pollset *gmprt_pollset_new(void) {
  gmprt_pollset *set = malloc(sizeof *set);
  if (!set)
    return NULL;
  *set =
      (gmprt_pollset){epoll_create1(EPOLL_CLOEXEC), .host = -1, .timer = -1, .alarm = GMPRT_NEVER};
  set->wakeup = set->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  /* Each write to an eventfd is a new edge, so it never needs to be read. */
  struct epoll_event event = {.events = EPOLLIN | EPOLLET};
  if (set->wakeup >= 0 && epoll_ctl(set->epoll, EPOLL_CTL_ADD, set->wakeup, &event) == 0)
    return set;
  gmprt_pollset_free(set);
  return NULL;
}

static void close_if_open(int *fd) {
  if (*fd >= 0)
    close(*fd);
  *fd = -1;
}

void gmprt_pollset_free(gmprt_pollset *set) {
  close_if_open(&set->host);
  close_if_open(&set->timer);
  close_if_open(&set->wakeup);
  close_if_open(&set->epoll);
  free(set);
}

gmprt_status gmprt_pollset_arm(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd,
                               gmprt_direction direction) {
  uint32_t wanted = direction == GMPRT_READ ? EPOLLIN | EPOLLRDHUP | EPOLLPRI : EPOLLOUT;
  uint32_t mask = registration->mask;
  if (mask & wanted)
    return GMPRT_OK;
  struct epoll_event event = {.events = mask | wanted | EPOLLET, .data.ptr = registration};
  if (epoll_ctl(set->epoll, mask ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) != 0)
    return gmprt_last_error();
  registration->mask = mask | wanted;
  return GMPRT_OK;
}

/* Closing would not be enough: a copy of the descriptor, in a child say, keeps it registered. */
bool gmprt_pollset_remove(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd) {
  return !registration->mask || epoll_ctl(set->epoll, EPOLL_CTL_DEL, fd, NULL) == 0;
}

static int fetch(gmprt_pollset *set, gmprt_time timeout, struct epoll_event *events) {
#ifdef SYS_epoll_pwait2
  if (timeout != 0 && timeout != GMPRT_NEVER && !set->coarse) {
    /* The kernel's own timespec, since older C libraries do not have this call. */
    int64_t span[2] = {timeout / GMPRT_SECOND, timeout % GMPRT_SECOND};
    long count = syscall(SYS_epoll_pwait2, set->epoll, events, GMPRT_EVENT_BATCH, span, NULL, 0);
    if (count >= 0 || errno == EINTR)
      return (int)count;
    set->coarse = true; /* Before Linux 5.11. */
  }
#endif
  return epoll_wait(set->epoll, events, GMPRT_EVENT_BATCH, gmprt_poll_milliseconds(timeout));
}

void gmprt_pollset_prepare(gmprt_pollset *set, gmprt_time deadline) { (void)set, (void)deadline; }

int gmprt_pollset_wait(gmprt_pollset *set, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]) {
  struct epoll_event fetched[GMPRT_EVENT_BATCH];
  int count = fetch(set, timeout, fetched);
  for (int i = 0; i < count; i++) {
    uint32_t bits = fetched[i].events;
    events[i] = (gmprt_event){
        .registration = fetched[i].data.ptr,
        .ready[GMPRT_READ] = bits & ~(uint32_t)EPOLLOUT,
        .ready[GMPRT_WRITE] = bits & (EPOLLOUT | EPOLLHUP | EPOLLERR),
        .exceptional = bits & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI),
    };
  }
  return count < 0 ? 0 : count;
}

void gmprt_pollset_interrupt(gmprt_pollset *set) { eventfd_write(set->wakeup, 1); }

bool gmprt_pollset_has_events(gmprt_pollset *set) {
  return poll(&(struct pollfd){.fd = set->epoll, .events = POLLIN}, 1, 0) > 0;
}

static bool watch(int epoll, int fd) {
  return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) == 0;
}

/* The host's descriptor is an epoll set of two: our own, and a timerfd. */
gmprt_status gmprt_pollset_fd(gmprt_pollset *set, gmprt_fd *fd) {
  if (set->host < 0 &&
      ((set->host = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
       (set->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
       !watch(set->host, set->timer) || !watch(set->host, set->epoll))) {
    gmprt_status status = gmprt_last_error();
    close_if_open(&set->timer);
    close_if_open(&set->host);
    return status;
  }
  *fd = set->host;
  return GMPRT_OK;
}

/* Setting a timerfd also makes it unreadable, so it never needs to be read. */
void gmprt_pollset_set_alarm(gmprt_pollset *set, gmprt_time when) {
  if (when == set->alarm)
    return;
  set->alarm = when;
  struct itimerspec once = {.it_value = gmprt_timespec(when == GMPRT_NEVER ? 0 : when)};
  timerfd_settime(set->timer, TFD_TIMER_ABSTIME, &once, NULL);
}
