/* netpoll.c: carries the back end's events to descriptors.
 *
 * An event names a watch, never a descriptor's number, so a number that is used again gets nothing
 * stale.
 *
 * Invariants:
 *   - A watch that is retired during a poll is freed only when that poll ends, as the poll may hold
 *     an event for it.
 * Lock order: poller, then descriptor.
 */
#include <errno.h>

#include "netpoll/watch.h"

/* So many retired watches end a poll that would otherwise sleep on. */
#define MAX_RETIRED 256

struct gmprt_poller {
  gmprt_backend *backend; /* Constant. */
  atomic_int waiters;
  atomic_bool interrupted; /* The back end has an interrupt that no poll has taken. */
  gmprt_lock lock;         /* Guards the rest. */
  bool polling;
  unsigned retired_count;
  gmprt_watch *retired;
  gmprt_watch *stranded; /* Somebody closed their descriptors, so events may come for good. */
};

gmprt_poller *gmprt_poller_new(void) {
  gmprt_backend *backend = gmprt_backend_new();
  if (!backend)
    return NULL;
  gmprt_poller *poller = calloc(1, sizeof *poller);
  if (!poller) {
    gmprt_backend_free(backend);
    errno = ENOMEM;
    return NULL;
  }
  poller->backend = backend;
  gmprt_lock_set_rank(&poller->lock, POLLER);
  return poller;
}

static void free_watches(gmprt_watch *watch) {
  while (watch) {
    gmprt_watch *next = watch->state.next;
    free(watch);
    watch = next;
  }
}

void gmprt_poller_free(gmprt_poller *poller) {
  if (!poller)
    return;
  gmprt_backend_free(poller->backend);
  free_watches(poller->retired);
  free_watches(poller->stranded);
  free(poller);
}

static gmprt_time time_until(gmprt_time deadline) {
  if (deadline == GMPRT_NOWAIT || deadline == GMPRT_NEVER)
    return deadline;
  gmprt_time left = deadline - gmprt_clock();
  return left > 0 ? left : 0;
}

static void deliver(gmprt_poller *poller, const gmprt_event *event, gmprt_batch *ready) {
  if (!event->watch)
    /* Acquire: the caller sees the work of those whose interrupts were merged into this one. */
    atomic_exchange_explicit(&poller->interrupted, false, memory_order_acq_rel);
  else if (event->watch->descriptor)
    gmprt_descriptor_notify(event->watch->descriptor, event, ready);
}

void gmprt_poller_poll(gmprt_poller *poller, gmprt_time deadline, gmprt_batch *ready) {
  gmprt_check(gmprt_holds_no_lock());
  gmprt_lock_acquire(&poller->lock);
  poller->polling = true;
  gmprt_lock_release(&poller->lock);

  gmprt_event events[GMPRT_EVENT_BATCH];
  int count = gmprt_backend_wait(poller->backend, time_until(deadline), events);

  gmprt_lock_acquire(&poller->lock);
  for (int i = 0; i < count; i++)
    deliver(poller, &events[i], ready);
  gmprt_watch *retired = poller->retired;
  poller->retired = NULL;
  poller->retired_count = 0;
  poller->polling = false;
  gmprt_lock_release(&poller->lock);
  free_watches(retired);
}

void gmprt_poller_interrupt(gmprt_poller *poller) {
  /* Release: pairs with the exchange in deliver. */
  if (!atomic_exchange_explicit(&poller->interrupted, true, memory_order_acq_rel))
    gmprt_backend_interrupt(poller->backend);
}

int gmprt_poller_fd(gmprt_poller *poller) { return gmprt_backend_fd(poller->backend); }

/* Both are sequentially consistent: a new waiter and a thread that is going idle must not miss each
 * other. */
bool gmprt_poller_has_waiters(const gmprt_poller *poller) {
  return atomic_load(&poller->waiters) > 0;
}

bool gmprt_poller_has_events(gmprt_poller *poller) {
  return gmprt_poller_has_waiters(poller) && gmprt_backend_has_events(poller->backend);
}

void gmprt_poller_count_waiter(gmprt_poller *poller, int change) {
  atomic_fetch_add(&poller->waiters, change);
}

gmprt_watch *gmprt_watch_new(gmprt_poller *poller, gmprt_descriptor *descriptor) {
  gmprt_watch *watch = calloc(1, sizeof *watch);
  if (watch) {
    watch->poller = poller;
    /* The lock publishes the watch to the polling thread, as the kernel is invisible to C. */
    gmprt_lock_acquire(&poller->lock);
    watch->descriptor = descriptor;
    gmprt_lock_release(&poller->lock);
  }
  return watch;
}

int gmprt_watch_arm(gmprt_watch *watch, gmprt_direction direction) {
  return gmprt_backend_arm(watch->poller->backend, watch, watch->descriptor->fd, direction);
}

static void push_watch(gmprt_watch **list, gmprt_watch *watch) {
  watch->state.next = *list;
  *list = watch;
}

void gmprt_watch_retire(gmprt_watch *watch) {
  gmprt_poller *poller = watch->poller;
  bool forgotten = gmprt_backend_forget(poller->backend, watch, watch->descriptor->fd);
  bool crowded = false;
  gmprt_watch *unused = NULL;
  gmprt_lock_acquire(&poller->lock);
  watch->descriptor = NULL;
  if (!forgotten) {
    push_watch(&poller->stranded, watch);
  } else if (poller->polling) {
    push_watch(&poller->retired, watch);
    crowded = ++poller->retired_count == MAX_RETIRED;
  } else {
    unused = watch;
  }
  gmprt_lock_release(&poller->lock);
  free(unused);
  if (crowded)
    gmprt_poller_interrupt(poller);
}
