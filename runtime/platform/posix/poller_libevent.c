/* poller_libevent.c: the netpoller's back end on whatever libevent supports: kqueue, event ports,
 * poll.
 *
 * Not every method has edges, so each wait adds an event that fires once. libevent has no
 * descriptor to give a host either; when one is asked for, a thread takes over the loop and signals
 * a pipe.
 *
 * Invariants:
 *   - Callbacks only queue their events, and take no lock of the runtime's but `lock`, a leaf.
 *   - Once the relay runs, the pipe holds a byte exactly while there is something to report.
 */
#include <errno.h>
#include <event2/event.h>
#include <event2/thread.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/list.h"
#include "platform/lock.h"
#include "platform/poller.h"

typedef struct registration {
  gmprt_backend *backend;  /* Constant. */
  struct event *events[2]; /* By direction. */
  gmprt_event fired;       /* backend's lock */
  gmprt_link link;         /* backend's lock; in its queue while `fired` has news. */
} registration;

struct gmprt_backend {
  struct event_base *base;
  struct event *bell, *alarm;
  pid_t process;      /* These four are constant. */
  atomic_uint rounds; /* Of the loop; odd during one. Written by the thread that runs it. */
  pthread_t relay;
  int pipe[2];     /* Constant once `relayed`. */
  gmprt_lock lock; /* Guards the rest. */
  gmprt_link queue;
  bool rung, signaled, stopping;
  bool relayed; /* Written by the waiting thread. */
};

/* Brings the pipe into line with the queue, and releases the lock. */
static void settle(gmprt_backend *backend) {
  bool has_news = backend->rung || !gmprt_list_is_empty(&backend->queue);
  if (backend->relayed && has_news != backend->signaled) {
    char byte = 0;
    if ((has_news ? write(backend->pipe[1], &byte, 1) : read(backend->pipe[0], &byte, 1)) == 1)
      backend->signaled = has_news;
  }
  gmprt_lock_release(&backend->lock);
}

static void on_ready(evutil_socket_t fd, short what, void *argument) {
  (void)fd;
  registration *entry = argument;
  gmprt_lock_acquire(&entry->backend->lock);
  entry->fired.ready[what & EV_READ ? GMPRT_READ : GMPRT_WRITE] = true;
  if (!gmprt_is_linked(&entry->link))
    gmprt_list_append(&entry->backend->queue, &entry->link);
  settle(entry->backend);
}

/* That it has run is enough to end one round of the loop. */
static void on_wake(evutil_socket_t fd, short what, void *argument) {
  (void)fd, (void)what, (void)argument;
}

static void use_threads(void) { evthread_use_pthreads(); }

gmprt_backend *gmprt_backend_new(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, use_threads);
  /* libevent ends the process if it cannot make its own pipe, so see that descriptors are free. */
  int spare[3][2];
  int made = 0;
  while (made < 3 && pipe2(spare[made], O_CLOEXEC) == 0)
    made++;
  for (int i = 0; i < 2 * made; i++)
    close(spare[i / 2][i % 2]);
  gmprt_backend *backend = made == 3 ? calloc(1, sizeof *backend) : NULL;
  if (!backend)
    return NULL;
  gmprt_list_init(&backend->queue);
  backend->process = getpid();
  backend->base = event_base_new();
  if (backend->base) {
    backend->bell = event_new(backend->base, -1, 0, on_wake, NULL);
    backend->alarm = event_new(backend->base, -1, 0, on_wake, NULL);
  }
  if (backend->bell && backend->alarm)
    return backend;
  gmprt_backend_free(backend);
  errno = ENOMEM;
  return NULL;
}

static void stop_relay(gmprt_backend *backend) {
  gmprt_lock_acquire(&backend->lock);
  backend->stopping = true;
  gmprt_lock_release(&backend->lock);
  event_active(backend->bell, 0, 0);
  pthread_join(backend->relay, NULL);
  close(backend->pipe[0]);
  close(backend->pipe[1]);
}

void gmprt_backend_free(gmprt_backend *backend) {
  if (backend->process != getpid())
    return;
  if (backend->relayed)
    stop_relay(backend);
  if (backend->bell)
    event_free(backend->bell);
  if (backend->alarm)
    event_free(backend->alarm);
  if (backend->base)
    event_base_free(backend->base);
  free(backend);
}

int gmprt_backend_arm(gmprt_backend *backend, gmprt_watch *watch, int fd,
                      gmprt_direction direction) {
  registration *entry = watch->state.pointer;
  if (!entry) {
    entry = watch->state.pointer = calloc(1, sizeof *entry);
    if (!entry)
      return ENOMEM;
    entry->backend = backend;
    entry->fired.watch = watch;
  }
  struct event **event = &entry->events[direction];
  if (!*event)
    *event =
        event_new(backend->base, fd, direction == GMPRT_READ ? EV_READ : EV_WRITE, on_ready, entry);
  return *event && event_add(*event, NULL) == 0 ? 0 : ENOMEM;
}

/* poll and select hold on to their files, so a socket would outlive its close until they return. */
static void outlast_round(gmprt_backend *backend) {
  unsigned round = atomic_load(&backend->rounds);
  if (round % 2 == 0 || (event_base_get_features(backend->base) & EV_FEATURE_O1))
    return;
  event_active(backend->bell, 0, 0);
  for (unsigned spins = 0; atomic_load(&backend->rounds) == round;)
    gmprt_back_off(&spins);
}

bool gmprt_backend_forget(gmprt_backend *backend, gmprt_watch *watch, int fd) {
  (void)fd;
  registration *entry = watch->state.pointer;
  if (!entry)
    return true;
  for (int direction = GMPRT_READ; direction <= GMPRT_WRITE; direction++)
    if (entry->events[direction])
      event_free(entry->events[direction]); /* Waits for a callback that is running. */
  outlast_round(backend);
  gmprt_lock_acquire(&backend->lock);
  if (gmprt_is_linked(&entry->link))
    gmprt_list_remove(&entry->link);
  settle(backend);
  free(entry);
  return true;
}

static int take_news(gmprt_backend *backend, gmprt_event events[GMPRT_EVENT_BATCH]) {
  int count = 0;
  gmprt_lock_acquire(&backend->lock);
  if (backend->rung)
    events[count++] = (gmprt_event){0};
  backend->rung = false;
  for (gmprt_link *link = backend->queue.next;
       link != &backend->queue && count < GMPRT_EVENT_BATCH;) {
    registration *entry = gmprt_container_of(link, registration, link);
    link = link->next;
    gmprt_list_remove(&entry->link);
    events[count++] = entry->fired;
    entry->fired = (gmprt_event){.watch = entry->fired.watch};
  }
  settle(backend);
  return count;
}

static void run_loop(gmprt_backend *backend, gmprt_time timeout) {
  if (timeout != 0 && timeout != GMPRT_NEVER) {
    gmprt_time microseconds = (gmprt_earlier(timeout, 3600 * GMPRT_SECOND) + 999) / 1000;
    event_add(backend->alarm, &(struct timeval){microseconds / 1000000, microseconds % 1000000});
  }
  atomic_fetch_add(&backend->rounds, 1);
  event_base_loop(backend->base, timeout == 0 ? EVLOOP_ONCE | EVLOOP_NONBLOCK
                                              : EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY);
  atomic_fetch_add(&backend->rounds, 1);
  event_del(backend->alarm);
}

int gmprt_backend_wait(gmprt_backend *backend, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]) {
  int count = take_news(backend, events);
  if (count > 0 && events[count - 1].watch)
    return count;
  timeout = count > 0 ? 0 : timeout; /* A stream of interrupts must not starve the descriptors. */
  if (backend->relayed)
    poll(&(struct pollfd){.fd = backend->pipe[0], .events = POLLIN}, 1,
         gmprt_poll_milliseconds(timeout));
  else
    run_loop(backend, timeout);
  return count > 0 ? count : take_news(backend, events);
}

void gmprt_backend_interrupt(gmprt_backend *backend) {
  gmprt_lock_acquire(&backend->lock);
  backend->rung = true;
  bool relayed = backend->relayed;
  settle(backend);
  if (!relayed)
    event_active(backend->bell, 0, 0);
}

static void *relay(void *argument) {
  gmprt_backend *backend = argument;
  for (bool stopping = false; !stopping;) {
    run_loop(backend, GMPRT_NEVER);
    gmprt_lock_acquire(&backend->lock);
    stopping = backend->stopping;
    gmprt_lock_release(&backend->lock);
  }
  return NULL;
}

/* Returns 0 or an errno. The thread takes none of the host's signals. */
static int start_relay(gmprt_backend *backend) {
  if (pipe2(backend->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
    return errno;
  sigset_t all, mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  int error = pthread_create(&backend->relay, NULL, relay, backend);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  if (error) {
    close(backend->pipe[0]);
    close(backend->pipe[1]);
    return error;
  }
  gmprt_lock_acquire(&backend->lock);
  backend->relayed = true;
  settle(backend);
  return 0;
}

int gmprt_backend_fd(gmprt_backend *backend) {
  int error = backend->relayed ? 0 : start_relay(backend);
  errno = error;
  return error ? -1 : backend->pipe[0];
}

/* libevent shows its events only to the thread that runs its loop. */
bool gmprt_backend_has_events(gmprt_backend *backend) {
  (void)backend;
  return false;
}
