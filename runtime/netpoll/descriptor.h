/* descriptor.h: a non-blocking file descriptor that goroutines wait on, and one operation on it.
 *
 * An operation supplies `attempt`, which makes a system call. The rest is the same for all:
 *
 *     status = gmprt_io_begin(io);               take the direction's mutex, attempt, begin a wait
 *     while (status == GMPRT_PENDING) {
 *       gmprt_park(g);                           or lua_yieldk
 *       status = gmprt_io_continue(io, gmprt_wait_end(g));
 *     }
 *     gmprt_io_end(io);                          release the mutex
 *
 * Invariants:
 *   - A descriptor has a read mutex and a write mutex, like Go's fdMutex. An operation holds its
 *     direction's from its first attempt to its end, across waits; the others queue in order.
 *   - The fd stays open during an attempt, so no call can reach the next owner of its number.
 *   - A descriptor is always shared, as a poller may run on any thread.
 */
#ifndef GMPRT_NETPOLL_DESCRIPTOR_H
#define GMPRT_NETPOLL_DESCRIPTOR_H

#include "netpoll/netpoll.h"
#include "platform/poller.h"

typedef struct gmprt_descriptor gmprt_descriptor;
typedef struct gmprt_watch gmprt_watch;

typedef struct gmprt_descriptor_type {
  gmprt_object_type base; /* Start it with GMPRT_DESCRIPTOR_BASE. */
  /* Optional. Called once, with no attempt under way, just before the fd is closed. It may
   * keep the fd by setting `borrowed`. Not called in the child of a fork. */
  void (*closing)(gmprt_descriptor *descriptor);
  /* Optional. Frees what the descriptor owns, but not the descriptor. */
  void (*clean)(gmprt_descriptor *descriptor);
} gmprt_descriptor_type;

void gmprt_descriptor_destroy(gmprt_object *object);
void gmprt_descriptor_shut(gmprt_object *object);
#define GMPRT_DESCRIPTOR_BASE(name)                                                                \
  { name, gmprt_descriptor_destroy, gmprt_descriptor_shut }

/* The first member of a stream or a socket. The object's lock guards the fields without a note. */
struct gmprt_descriptor {
  gmprt_object object;
  gmprt_waitq mutex_queue[2], ready_queue[2]; /* By direction, as are the other pairs. */
  gmprt_watch *watches[2];       /* In the main heap's poller, and in one of the Ms'. */
  _Atomic gmprt_time timeout[2]; /* Anyone. For each call from Lua. */
  uint32_t events[2];            /* Seen so far; wraps. */
  atomic_uint pins;              /* Calls that are using the fd. The closer reads it unlocked. */
  gmprt_fd fd;                   /* Constant. */
  bool mutex_held[2];
  bool exceptional; /* See gmprt_event. */
  bool closed;
  bool borrowed; /* Constant until it closes. The fd is another's to close, after us. */
};

/* Allocates `size` zeroed bytes that begin with a descriptor, which takes over `fd`. Returns NULL,
 * with `fd` closed, when out of memory. */
void *gmprt_descriptor_new(gmprt_runtime *rt, const gmprt_descriptor_type *type, size_t size,
                           gmprt_fd fd);

/* Closes the fd, and ends every operation with CLOSED. Harmless to repeat. Never parks. */
void gmprt_descriptor_close(gmprt_heap *from, gmprt_descriptor *descriptor);

/* Keeps the fd open for a call that does not block. Returns OK, and then
 * the caller must unpin; or CLOSED or FORKED. */
gmprt_status gmprt_descriptor_pin(gmprt_descriptor *descriptor);
void gmprt_descriptor_unpin(gmprt_descriptor *descriptor);

/* Wakes the waiters as an event would. The caller has consumed input that they may be waiting for,
 * so the system will not report it. */
void gmprt_descriptor_signal(gmprt_descriptor *descriptor, gmprt_direction direction);

/* Operations */

/* The deadline of an I/O call that may take `timeout`. I/O always runs on the real clock. */
gmprt_time gmprt_io_deadline(gmprt_time timeout);

typedef struct gmprt_io gmprt_io;

/* Embed it first in a struct that holds the arguments. Only `deadline`, `progress` and `flags` need
 * to outlast a wait; the rest may be built anew for gmprt_io_continue. */
struct gmprt_io {
  gmprt_descriptor *descriptor;
  gmprt_g *g;
  /* Never blocks, and runs without the lock. Returns AGAIN; PENDING to wait for `blocked_on`; or
   * the operation's result. */
  gmprt_status (*attempt)(gmprt_io *io);
  const char *reason; /* For reports: "read". */
  gmprt_direction direction;

  gmprt_time deadline;
  size_t progress; /* The attempt's own; starts at zero. */
  unsigned flags;  /* Start at zero. */

  /* Set for each attempt. */
  gmprt_direction blocked_on; /* Starts as `direction`. */
  gmprt_time pause_until;   /* Starts as 0. With PENDING: wait for this time, not for readiness. */
  bool expects_event;       /* With PENDING: the wait is likely to be shorter than a sleep. */
  uint32_t events[2];       /* The descriptor's, just before. */
  bool events_are_complete; /* An unchanged count of events shows that nothing has arrived. */
};

enum {
  GMPRT_IO_HOLDS_MUTEX = 1,
  GMPRT_IO_EXPIRED = 2, /* The deadline has passed: attempts go on only until one would block. */
  GMPRT_IO_PAUSED = 4,  /* The present wait ends before the deadline. */
};

/* An operation that lacks only its goroutine and its deadline. */
static inline gmprt_io gmprt_io_make(gmprt_descriptor *descriptor, gmprt_direction direction,
                                     const char *reason, gmprt_status (*attempt)(gmprt_io *io)) {
  return (gmprt_io){
      .descriptor = descriptor, .attempt = attempt, .reason = reason, .direction = direction};
}

/* Each returns PENDING once a wait has begun, or else the result: the attempt's, CLOSED, TIMEOUT,
 * CANCELED, FORKED, NOMEM, or whatever else a wait may give. */
gmprt_status gmprt_io_begin(gmprt_io *io);
gmprt_status gmprt_io_continue(gmprt_io *io, gmprt_status woken);

/* Runs the operation to its result, parking on the C stack. */
gmprt_status gmprt_io_run(gmprt_io *io);

/* Releases the mutex, if the operation holds it. */
void gmprt_io_end(gmprt_io *io);

/* Waiting for an fd that gmp does not own, and never reads or changes */

/* Makes a descriptor to wait on in place of `fd`. It holds a duplicate, so whatever the owner does
 * with the fd meanwhile is harmless. */
gmprt_status gmprt_foreign_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_descriptor **out);

/* The same without a duplicate, for an owner who makes just one for the fd, and closes that
 * before the fd. Returns NULL when out of memory. */
gmprt_descriptor *gmprt_borrowed_new(gmprt_runtime *rt, gmprt_fd fd);

gmprt_io gmprt_readiness_io(gmprt_descriptor *descriptor, gmprt_direction direction);

/* Watches (netpoll.c). Only this folder uses them. */

/* One descriptor's registration with one poller. */
struct gmprt_watch {
  gmprt_registration registration; /* First, so that an event leads to the watch. */
  gmprt_descriptor *descriptor;    /* The poller's lock. NULL once the watch is retired. */
  union {
    gmprt_poller *poller; /* Constant until it is retired. */
    gmprt_watch *next;    /* The poller's lock. Links the retired watches. */
  };
};

/* Returns NULL when out of memory. */
gmprt_watch *gmprt_watch_new(gmprt_poller *poller, gmprt_descriptor *descriptor);

/* Asks for an event. The caller holds the descriptor's lock. */
gmprt_status gmprt_watch_arm(gmprt_watch *watch, gmprt_direction direction);

/* Has the next poll spin for a moment before it sleeps, for as long as that has lately paid. */
void gmprt_poller_expect_event(gmprt_poller *poller);

/* Frees the watch; no event reaches its descriptor afterwards. The caller holds no lock. */
void gmprt_watch_retire(gmprt_watch *watch);

/* Counts a goroutine in (1) as its wait begins, and out (-1) once it runs again. So the count is
 * never zero while a woken goroutine is on its way to a run queue. */
void gmprt_poller_count_waiter(gmprt_poller *poller, const gmprt_g *g, int change);

/* Provided by descriptor.c: records an event, and claims those who wait for it. */
void gmprt_descriptor_notify(gmprt_descriptor *descriptor, const gmprt_event *event,
                             gmprt_batch *ready);

#endif
