/* poller.h: a pollset, which is the system's way to wait for many descriptors to become ready. The
 * netpoller is built on it. The build picks epoll, libevent or a completion port.
 *
 * A pollset is armed before every wait. So it may report edges (epoll), or report once for each
 * request (libevent, or AFD polling on a Windows completion port).
 *
 * Invariants:
 *   - Calls for one registration never overlap. At most one thread is inside gmprt_pollset_wait.
 *   - An event is a hint: the operation that it wakes may still find nothing to do.
 */
#ifndef GMPRT_PLATFORM_POLLER_H
#define GMPRT_PLATFORM_POLLER_H

#include <limits.h>

#include "platform/clock.h"
#include "platform/system.h"

typedef struct gmprt_pollset gmprt_pollset;

typedef enum gmprt_direction { GMPRT_READ, GMPRT_WRITE } gmprt_direction;

/* One descriptor's place in one pollset. The caller zeroes it and never moves it, and the pollset
 * alone uses its content. What the system may write to later, such as a request that is being
 * canceled, belongs behind `pointer`, so that the pollset can free it when that is safe. */
typedef union gmprt_registration {
  void *pointer;
  uint32_t mask;
} gmprt_registration;

typedef struct gmprt_event {
  gmprt_registration *registration; /* NULL for an interrupt. */
  bool ready[2];                    /* By direction. */
  /* A hang-up, an error or urgent data. From then on, a short read does not show that the next read
   * would block. A pollset that reports once for each request need not set it. */
  bool exceptional;
} gmprt_event;

#define GMPRT_EVENT_BATCH 128

/* Returns NULL when out of memory or descriptors. */
gmprt_pollset *gmprt_pollset_new(void);

/* In the child of a fork, this leaves the parent's registrations alone. */
void gmprt_pollset_free(gmprt_pollset *set);

/* Promises an event if the descriptor has become ready since its last event, or when it does. */
gmprt_status gmprt_pollset_arm(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd,
                               gmprt_direction direction);

/* Ends the registration, while the descriptor is still open. Only a gmprt_pollset_wait that has
 * already begun can report it afterwards. Returns false if that cannot be promised. */
bool gmprt_pollset_remove(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd);

/* For a waiting thread that must see what signals have done. It calls this, looks, and then calls
 * gmprt_pollset_wait, which has nothing slow left to do: a signal in that time would go unseen. */
void gmprt_pollset_prepare(gmprt_pollset *set, gmprt_time deadline);

/* Waits up to `timeout` (0: not at all; GMPRT_NEVER: for good). Returns the number of events. */
int gmprt_pollset_wait(gmprt_pollset *set, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]);

/* Causes an event without a registration. Any thread may call it. */
void gmprt_pollset_interrupt(gmprt_pollset *set);

/* The one descriptor that a host's event loop watches on our behalf, made on first use. It is
 * readable while gmprt_pollset_wait has events, and from the time of the alarm on. It may stay so
 * until the alarm is next set. On Windows it is an event, which is signaled instead. */
gmprt_status gmprt_pollset_fd(gmprt_pollset *set, gmprt_fd *fd);

/* Sets that time, on the real clock; it starts as GMPRT_NEVER. It ends no gmprt_pollset_wait. Only
 * the thread that waits calls these two, and this one only after the other has succeeded. */
void gmprt_pollset_set_alarm(gmprt_pollset *set, gmprt_time when);

/* Whether gmprt_pollset_wait has events, from any thread. False if that cannot be told. */
bool gmprt_pollset_has_events(gmprt_pollset *set);

/* Asks about one descriptor, without a pollset. Returns OK if it is ready, and PENDING if not. */
gmprt_status gmprt_fd_check(gmprt_fd fd, gmprt_direction direction);

/* A timeout as poll takes it, rounded up. */
static inline int gmprt_poll_milliseconds(gmprt_time timeout) {
  gmprt_time whole = timeout / GMPRT_MILLISECOND + (timeout % GMPRT_MILLISECOND != 0);
  return timeout == GMPRT_NEVER ? -1 : (int)gmprt_earlier(whole, INT_MAX);
}

#endif
