/* poller_epoll.c: the netpoller's back end on Linux.
 *
 * Registrations are edge-triggered and last until the descriptor closes, so only the first wait in
 * each direction costs a system call.
 */
#include "platform/poller.h"

#include <errno.h>
#include <linux/time_types.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

struct gmprt_backend {
  int epoll, bell; /* Constant. */
  bool coarse;     /* The waiting thread. The kernel has only timeouts in milliseconds. */
};

gmprt_backend *gmprt_backend_new(void) {
  gmprt_backend *backend = calloc(1, sizeof *backend);
  if (!backend)
    return NULL;
  backend->epoll = epoll_create1(EPOLL_CLOEXEC);
  backend->bell = backend->epoll < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  /* Each write to an eventfd is a new edge, so the bell never needs to be read. */
  struct epoll_event event = {.events = EPOLLIN | EPOLLET};
  if (backend->bell >= 0 && epoll_ctl(backend->epoll, EPOLL_CTL_ADD, backend->bell, &event) == 0)
    return backend;
  int error = errno;
  gmprt_backend_free(backend);
  errno = error;
  return NULL;
}

void gmprt_backend_free(gmprt_backend *backend) {
  if (backend->bell >= 0)
    close(backend->bell);
  if (backend->epoll >= 0)
    close(backend->epoll);
  free(backend);
}

int gmprt_backend_arm(gmprt_backend *backend, gmprt_watch *watch, int fd,
                      gmprt_direction direction) {
  uint32_t wanted = direction == GMPRT_READ ? EPOLLIN | EPOLLRDHUP | EPOLLPRI : EPOLLOUT;
  uint32_t mask = watch->state.mask;
  if (mask & wanted)
    return 0;
  struct epoll_event event = {.events = mask | wanted | EPOLLET, .data.ptr = watch};
  if (epoll_ctl(backend->epoll, mask ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event) != 0)
    return errno;
  watch->state.mask = mask | wanted;
  return 0;
}

/* Closing would not be enough: a copy of the descriptor, in a child say, keeps it registered. */
bool gmprt_backend_forget(gmprt_backend *backend, gmprt_watch *watch, int fd) {
  return !watch->state.mask || epoll_ctl(backend->epoll, EPOLL_CTL_DEL, fd, NULL) == 0;
}

static int fetch(gmprt_backend *backend, gmprt_time timeout, struct epoll_event *events) {
#ifdef SYS_epoll_pwait2
  if (timeout != 0 && timeout != GMPRT_NEVER && !backend->coarse) {
    struct __kernel_timespec span = {timeout / GMPRT_SECOND, timeout % GMPRT_SECOND};
    long count =
        syscall(SYS_epoll_pwait2, backend->epoll, events, GMPRT_EVENT_BATCH, &span, NULL, 0);
    if (count >= 0 || errno == EINTR)
      return (int)count;
    backend->coarse = true; /* Before Linux 5.11. */
  }
#endif
  return epoll_wait(backend->epoll, events, GMPRT_EVENT_BATCH, gmprt_poll_milliseconds(timeout));
}

int gmprt_backend_wait(gmprt_backend *backend, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]) {
  struct epoll_event fetched[GMPRT_EVENT_BATCH];
  int count = fetch(backend, timeout, fetched);
  for (int i = 0; i < count; i++) {
    uint32_t bits = fetched[i].events;
    events[i] = (gmprt_event){
        .watch = fetched[i].data.ptr,
        .ready[GMPRT_READ] = bits & ~(uint32_t)EPOLLOUT,
        .ready[GMPRT_WRITE] = bits & (EPOLLOUT | EPOLLHUP | EPOLLERR),
        .irregular = bits & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI),
    };
  }
  return count < 0 ? 0 : count;
}

void gmprt_backend_interrupt(gmprt_backend *backend) { eventfd_write(backend->bell, 1); }

int gmprt_backend_fd(gmprt_backend *backend) { return backend->epoll; }

bool gmprt_backend_has_events(gmprt_backend *backend) {
  return poll(&(struct pollfd){.fd = gmprt_backend_fd(backend), .events = POLLIN}, 1, 0) > 0;
}
