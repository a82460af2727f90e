/* poller.h: what the netpoller needs from the system. The build picks poller_epoll.c or
 * poller_libevent.c.
 *
 * Invariants:
 *   - Calls for one watch never overlap. At most one thread is inside gmprt_backend_wait.
 *   - An event is a hint: the operation that it wakes may still find nothing to do.
 */
#ifndef GMPRT_BACKEND_H
#define GMPRT_BACKEND_H

#include <limits.h>

#include "platform/clock.h"

typedef struct gmprt_backend gmprt_backend;

typedef enum gmprt_direction { GMPRT_READ, GMPRT_WRITE } gmprt_direction;

/* One descriptor's registration with one poller. */
typedef struct gmprt_watch {
  struct gmprt_descriptor *descriptor; /* poller's lock. NULL once the watch is retired. */
  struct gmprt_poller *poller;         /* Constant. */
  union {
    uint32_t mask; /* These two are the back end's own, and start as zero. */
    void *pointer;
    struct gmprt_watch *next; /* poller's lock. Once it is retired: the next such. */
  } state;
} gmprt_watch;

typedef struct gmprt_event {
  gmprt_watch *watch; /* NULL for an interrupt. */
  bool ready[2];      /* By direction. */
  bool irregular;     /* A hang-up, an error or urgent data: a short read no longer proves much. */
} gmprt_event;

#define GMPRT_EVENT_BATCH 128

/* Returns NULL with errno set. */
gmprt_backend *gmprt_backend_new(void);

/* In the child of a fork, this leaves the parent's registrations alone. */
void gmprt_backend_free(gmprt_backend *backend);

/* Called before every wait. Promises an event if the descriptor has become ready since its last
 * event, or when it does. Returns 0 or an errno. */
int gmprt_backend_arm(gmprt_backend *backend, gmprt_watch *watch, int fd,
                      gmprt_direction direction);

/* Ends the registration, while the descriptor is still open. Only a gmprt_backend_wait that has
 * already begun can report the watch afterwards. Returns false if that cannot be promised. */
bool gmprt_backend_forget(gmprt_backend *backend, gmprt_watch *watch, int fd);

/* Waits up to `timeout` (0: not at all; GMPRT_NEVER: for good). Returns the number of events. */
int gmprt_backend_wait(gmprt_backend *backend, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]);

/* Causes an event without a watch. */
void gmprt_backend_interrupt(gmprt_backend *backend);

/* A descriptor that is readable while gmprt_backend_wait has events, or -1 with errno set. Called
 * by the thread that waits. */
int gmprt_backend_fd(gmprt_backend *backend);

/* Whether gmprt_backend_wait has events, from any thread. False if that cannot be told. */
bool gmprt_backend_has_events(gmprt_backend *backend);

/* A timeout as poll takes it, rounded up. */
static inline int gmprt_poll_milliseconds(gmprt_time timeout) {
  gmprt_time whole = timeout / GMPRT_MILLISECOND + (timeout % GMPRT_MILLISECOND != 0);
  return timeout == GMPRT_NEVER ? -1 : (int)gmprt_earlier(whole, INT_MAX);
}

#endif
