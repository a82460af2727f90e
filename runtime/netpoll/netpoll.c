/* netpoll.c: carries a pollset's events to descriptors.
 *
 * An event names a watch, never an fd, so the next owner of an fd gets no stale event.
 *
 * Invariants:
 *   - A watch that is retired during a poll is freed only when that poll ends, as the poll may hold
 *     an event for it.
 * Lock order: poller, then descriptor.
 */
#include "netpoll/descriptor.h"
#include "sched/heap_job.h"
#include "sched/spin_backoff.h"

/* This many retired watches interrupt a poll, so that a long sleep does not keep their memory. */
#define MAX_RETIRED 256

enum { SEVERAL_CPUS = 2 }; /* With one, nobody says that an event is expected. */

struct gmprt_poller {
  GMPRT_ALONE gmprt_pollset *pollset; /* Constant. */
  atomic_int waiters;
  atomic_bool interrupted; /* The pollset has an interrupt that no poll has taken. */
  gmprt_lock lock;         /* Guards the rest. */
  bool polling;
  unsigned retired_count;
  gmprt_watch *retired;
  /* The pollset could not remove these, because someone else had closed their fds. It may report
   * them at any time, so they last as long as it does. */
  gmprt_watch *unremoved;

  atomic_bool expects_event;       /* Anyone. A hint for the next poll that would sleep. */
  gmprt_spin_backoff spin_backoff; /* The polling thread's. */
};

gmprt_poller *gmprt_poller_new(void) {
  gmprt_poller *poller = gmprt_alloc_aligned(sizeof *poller);
  if (poller)
    *poller = (gmprt_poller){.pollset = gmprt_pollset_new()};
  if (!poller || !poller->pollset) {
    gmprt_free_aligned(poller);
    return NULL;
  }
  gmprt_lock_set_rank(&poller->lock, POLLER);
  return poller;
}

static void free_watches(gmprt_watch *watch) {
  while (watch) {
    gmprt_watch *next = watch->next;
    free(watch);
    watch = next;
  }
}

void gmprt_poller_free(gmprt_poller *poller) {
  if (!poller)
    return;
  gmprt_pollset_free(poller->pollset);
  free_watches(poller->retired);
  free_watches(poller->unremoved);
  gmprt_free_aligned(poller);
}

static void deliver(gmprt_poller *poller, const gmprt_event *event, gmprt_batch *ready) {
  gmprt_watch *watch = (gmprt_watch *)event->registration;
  if (!watch)
    /* Acquire: the caller sees the work of those whose interrupts were merged into this one. */
    atomic_exchange_explicit(&poller->interrupted, false, memory_order_acq_rel);
  else if (watch->descriptor)
    gmprt_descriptor_notify(watch->descriptor, event, ready);
}

/* Relaxed, here and below: a hint that is lost costs one wake-up. */
void gmprt_poller_expect_event(gmprt_poller *poller) {
  gmprt_store_relaxed(&poller->expects_event, true);
}

/* Returns the number of events. A spin that finds none does not go on to sleep, since the caller
 * has yet to see the effect of a signal that came meanwhile. */
static GMPRT_NOINLINE int spin_or_sleep(gmprt_poller *poller, gmprt_time deadline,
                                        gmprt_event *events) {
  gmprt_spin_backoff *backoff = &poller->spin_backoff;
  gmprt_store_relaxed(&poller->expects_event, false);
  backoff->expects_work = true;
  gmprt_time now = gmprt_clock(), span = gmprt_spin_backoff_begin(backoff, SEVERAL_CPUS, now);
  if (span == 0)
    return gmprt_pollset_wait(poller->pollset, gmprt_time_until(deadline), events);
  gmprt_time until = gmprt_earlier(now + span, deadline);
  int count;
  while ((count = gmprt_pollset_wait(poller->pollset, 0, events)) == 0 && now < until)
    now = gmprt_spin_backoff_pause(backoff, now);
  if (count > 0)
    gmprt_spin_backoff_succeed(backoff);
  return count;
}

void gmprt_poller_poll(gmprt_poller *poller, gmprt_time deadline, gmprt_batch *ready) {
  gmprt_check(gmprt_holds_no_lock());
  gmprt_lock_acquire(&poller->lock);
  poller->polling = true;
  gmprt_lock_release(&poller->lock);

  gmprt_event events[GMPRT_EVENT_BATCH];
  int count = deadline != GMPRT_NOWAIT && gmprt_load_relaxed(&poller->expects_event)
                  ? spin_or_sleep(poller, deadline, events)
                  : gmprt_pollset_wait(poller->pollset, gmprt_time_until(deadline), events);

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
    gmprt_pollset_interrupt(poller->pollset);
}

gmprt_pollset *gmprt_poller_set(gmprt_poller *poller) { return poller->pollset; }

/* Both are sequentially consistent: a new waiter and a thread that is going idle must not miss each
 * other. */
bool gmprt_poller_has_waiters(const gmprt_poller *poller) {
  return atomic_load(&poller->waiters) > 0;
}

bool gmprt_poller_has_events(gmprt_poller *poller) {
  return gmprt_poller_has_waiters(poller) && gmprt_pollset_has_events(poller->pollset);
}

void gmprt_poller_count_waiter(gmprt_poller *poller, const gmprt_g *g, int change) {
  gmprt_heap_job *job = gmprt_job_of(g->heap);
  if (job && job->events.poller == poller)
    job->events.descriptor_waits += (size_t)change;
  else
    atomic_fetch_add(&poller->waiters, change);
}

gmprt_watch *gmprt_watch_new(gmprt_poller *poller, gmprt_descriptor *descriptor) {
  gmprt_watch *watch = calloc(1, sizeof *watch);
  if (watch) {
    watch->poller = poller;
    /* The lock publishes the watch to the polling thread, since C gives no order to a
     * pointer that passes through the kernel. */
    gmprt_lock_acquire(&poller->lock);
    watch->descriptor = descriptor;
    gmprt_lock_release(&poller->lock);
  }
  return watch;
}

gmprt_status gmprt_watch_arm(gmprt_watch *watch, gmprt_direction direction) {
  return gmprt_pollset_arm(watch->poller->pollset, &watch->registration, watch->descriptor->fd,
                           direction);
}

void gmprt_watch_retire(gmprt_watch *watch) {
  gmprt_poller *poller = watch->poller;
  bool removed = gmprt_pollset_remove(poller->pollset, &watch->registration, watch->descriptor->fd);
  gmprt_lock_acquire(&poller->lock);
  watch->descriptor = NULL;
  bool may_be_reported = !removed || poller->polling;
  if (may_be_reported) {
    gmprt_watch **list = removed ? &poller->retired : &poller->unremoved;
    watch->next = *list;
    *list = watch;
  }
  bool too_many = removed && poller->polling && ++poller->retired_count == MAX_RETIRED;
  gmprt_lock_release(&poller->lock);
  if (!may_be_reported)
    free(watch);
  if (too_many)
    gmprt_poller_interrupt(poller);
}
