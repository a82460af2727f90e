/* poller_libevent.c: a pollset on whatever libevent supports: kqueue, event ports, poll.
 *
 * Not every method has edges, so each wait adds an event that fires once. libevent has no
 * descriptor to give a host either; when one is asked for, a relay thread takes over the loop and
 * signals a pipe.
 *
 * Invariants:
 *   - Callbacks only queue their events, and take no lock of the runtime's but `lock`, a leaf.
 *   - Once the relay runs, the pipe holds a byte exactly while there is something to report, or
 *     the alarm is due and gmprt_pollset_wait is not asleep on the pipe.
 */
#include <event2/event.h>
#include <event2/thread.h>
#include <poll.h>
#include <unistd.h>

#include "base/list.h"
#include "platform/lock.h"
#include "platform/poller.h"
#include "platform/posix/open.h"
#include "platform/preempt_timer.h"
#include "platform/thread.h"

#define SHORT_SLEEP (100 * GMPRT_MILLISECOND)

typedef struct poll_entry {
  gmprt_pollset *set;      /* Constant. */
  struct event *events[2]; /* By direction. */
  gmprt_event fired;       /* The set's lock. */
  gmprt_link link;         /* The set's lock; in its queue while `fired` has something to report. */
} poll_entry;

struct gmprt_pollset {
  struct event_base *base;
  struct event *wakeup, *timer;
  pid_t process;      /* These four are constant. */
  atomic_uint rounds; /* Of the loop; odd during one. Written by the thread that runs it. */
  gmprt_thread relay;
  int pipe[2];     /* Open while `relayed`. */
  gmprt_lock lock; /* Guards the rest. */
  gmprt_link queue;
  gmprt_time alarm;
  bool interrupted, signaled, stopping, sleeping;
  bool relayed;                          /* Written by the waiting thread. */
  bool minds_signals, is_quiet, is_lent; /* The waiting thread's alone. */
};

/* Writes or reads the byte, so that the pipe agrees with the queue. */
static void sync_pipe_and_unlock(gmprt_pollset *set) {
  bool has_events = set->interrupted || !gmprt_list_is_empty(&set->queue) ||
                    (!set->sleeping && gmprt_time_until(set->alarm) == 0);
  if (set->relayed && has_events != set->signaled) {
    char byte = 0;
    if ((has_events ? write(set->pipe[1], &byte, 1) : read(set->pipe[0], &byte, 1)) == 1)
      set->signaled = has_events;
  }
  gmprt_lock_release(&set->lock);
}

static void on_ready(evutil_socket_t fd, short what, void *argument) {
  (void)fd;
  poll_entry *entry = argument;
  gmprt_lock_acquire(&entry->set->lock);
  entry->fired.ready[what & EV_READ ? GMPRT_READ : GMPRT_WRITE] = true;
  if (!gmprt_is_linked(&entry->link))
    gmprt_list_append(&entry->set->queue, &entry->link);
  sync_pipe_and_unlock(entry->set);
}

/* That it has run is enough to end one round of the loop. */
static void on_wake(evutil_socket_t fd, short what, void *argument) {
  (void)fd, (void)what, (void)argument;
}

static void use_threads(void) { evthread_use_pthreads(); }

/* By default libevent reads a coarse clock where there is one, which makes timers late on FreeBSD.
 * On Linux, the remedy would cost a timerfd and a system call in each round. */
static struct event_base *new_base(void) {
  struct event_config *config = event_config_new();
  if (!config)
    return NULL;
#ifndef __linux__
  event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
#endif
  struct event_base *base = event_base_new_with_config(config);
  event_config_free(config);
  return base;
}

gmprt_pollset *gmprt_pollset_new(void) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, use_threads);
  /* libevent ends the process if it cannot make its own pipe, so see that descriptors are free. */
  int spare[3][2];
  int made = 0;
  while (made < 3 && gmprt_open_pipe(spare[made], false) == 0)
    made++;
  for (int i = 0; i < 2 * made; i++)
    close(spare[i / 2][i % 2]);
  gmprt_pollset *set = made == 3 ? calloc(1, sizeof *set) : NULL;
  if (!set)
    return NULL;
  gmprt_list_init(&set->queue);
  set->process = getpid();
  set->alarm = GMPRT_NEVER;
  set->base = new_base();
  if (set->base) {
    set->wakeup = event_new(set->base, -1, 0, on_wake, NULL);
    set->timer = event_new(set->base, -1, 0, on_wake, NULL);
  }
  if (set->wakeup && set->timer)
    return set;
  gmprt_pollset_free(set);
  return NULL;
}

static void stop_relay(gmprt_pollset *set) {
  gmprt_lock_acquire(&set->lock);
  set->stopping = true;
  gmprt_lock_release(&set->lock);
  event_active(set->wakeup, 0, 0);
  gmprt_thread_join(set->relay);
  gmprt_lock_acquire(&set->lock);
  set->relayed = set->signaled = set->stopping = false;
  gmprt_lock_release(&set->lock);
  close(set->pipe[0]);
  close(set->pipe[1]);
}

/* A fork's child shares the kernel's queue, so it takes one of its own before it removes events. */
void gmprt_pollset_free(gmprt_pollset *set) {
  if (set->process != getpid() && (set->relayed || event_reinit(set->base) != 0))
    return;
  if (set->relayed)
    stop_relay(set);
  if (set->wakeup)
    event_free(set->wakeup);
  if (set->timer)
    event_free(set->timer);
  if (set->base)
    event_base_free(set->base);
  free(set);
}

gmprt_status gmprt_pollset_arm(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd,
                               gmprt_direction direction) {
  poll_entry *entry = registration->pointer;
  if (!entry) {
    entry = registration->pointer = calloc(1, sizeof *entry);
    if (!entry)
      return GMPRT_ENOMEM;
    entry->set = set;
    entry->fired.registration = registration;
  }
  struct event **event = &entry->events[direction];
  if (!*event)
    *event =
        event_new(set->base, fd, direction == GMPRT_READ ? EV_READ : EV_WRITE, on_ready, entry);
  return *event && event_add(*event, NULL) == 0 ? GMPRT_OK : GMPRT_ENOMEM;
}

/* poll and select hold on to their files, so a socket would outlive its close until they return. */
static void wait_for_round(gmprt_pollset *set) {
  unsigned round = atomic_load(&set->rounds);
  if (round % 2 == 0 || (event_base_get_features(set->base) & EV_FEATURE_O1))
    return;
  event_active(set->wakeup, 0, 0);
  for (unsigned spins = 0; atomic_load(&set->rounds) == round;)
    gmprt_back_off(&spins);
}

bool gmprt_pollset_remove(gmprt_pollset *set, gmprt_registration *registration, gmprt_fd fd) {
  (void)fd;
  poll_entry *entry = registration->pointer;
  if (!entry)
    return true;
  for (int direction = GMPRT_READ; direction <= GMPRT_WRITE; direction++)
    if (entry->events[direction])
      event_free(entry->events[direction]); /* Waits for a callback that is running. */
  wait_for_round(set);
  gmprt_lock_acquire(&set->lock);
  if (gmprt_is_linked(&entry->link))
    gmprt_list_remove(&entry->link);
  sync_pipe_and_unlock(set);
  free(entry);
  return true;
}

static int take_events(gmprt_pollset *set, gmprt_event events[GMPRT_EVENT_BATCH]) {
  int count = 0;
  gmprt_lock_acquire(&set->lock);
  if (set->interrupted)
    events[count++] = (gmprt_event){0};
  set->interrupted = false;
  for (gmprt_link *link = set->queue.next; link != &set->queue && count < GMPRT_EVENT_BATCH;) {
    poll_entry *entry = gmprt_container_of(link, poll_entry, link);
    link = link->next;
    gmprt_list_remove(&entry->link);
    events[count++] = entry->fired;
    entry->fired = (gmprt_event){.registration = entry->fired.registration};
  }
  sync_pipe_and_unlock(set);
  return count;
}

static void run_loop(gmprt_pollset *set, gmprt_time timeout) {
  if (timeout != 0 && timeout != GMPRT_NEVER) {
    gmprt_time microseconds = (gmprt_earlier(timeout, 3600 * GMPRT_SECOND) + 999) / 1000;
    event_add(set->timer, &(struct timeval){microseconds / 1000000, (int)(microseconds % 1000000)});
  }
  atomic_fetch_add(&set->rounds, 1);
  event_base_loop(set->base, timeout == 0 ? EVLOOP_ONCE | EVLOOP_NONBLOCK
                                          : EVLOOP_ONCE | EVLOOP_NO_EXIT_ON_EMPTY);
  atomic_fetch_add(&set->rounds, 1);
  event_del(set->timer);
}

static void set_sleeping(gmprt_pollset *set, bool sleeping) {
  gmprt_lock_acquire(&set->lock);
  set->sleeping = sleeping;
  sync_pipe_and_unlock(set);
}

/* libevent's loop sleeps on through a signal, such as Ctrl-C, and poll does not. So this thread
 * runs the loop only for short sleeps. After one that brought nothing, the loop is lent to the
 * relay for a long one, even if there has been a look between the two. */
void gmprt_pollset_prepare(gmprt_pollset *set, gmprt_time deadline) {
  set->minds_signals = true;
  if (!set->relayed && set->is_quiet && gmprt_time_until(deadline) > SHORT_SLEEP)
    set->is_lent = gmprt_pollset_fd(set, &(gmprt_fd){0}) == GMPRT_OK;
}

static void await_events(gmprt_pollset *set, gmprt_time timeout) {
  gmprt_preempt_timer_rest(timeout != 0);
  if (!set->relayed) {
    run_loop(set, set->minds_signals ? gmprt_earlier(timeout, SHORT_SLEEP) : timeout);
  } else if (timeout != 0) {
    set_sleeping(set, true);
    poll(&(struct pollfd){.fd = set->pipe[0], .events = POLLIN}, 1,
         gmprt_poll_milliseconds(timeout));
    set_sleeping(set, false);
  }
  gmprt_preempt_timer_rest(false);
}

int gmprt_pollset_wait(gmprt_pollset *set, gmprt_time timeout,
                       gmprt_event events[GMPRT_EVENT_BATCH]) {
  int count = take_events(set, events);
  /* A stream of interrupts must not starve the descriptors. */
  if (count == 0 || !events[count - 1].registration)
    await_events(set, count > 0 ? 0 : timeout);
  if (set->is_lent)
    stop_relay(set);
  set->is_lent = false;
  count = count > 0 ? count : take_events(set, events);
  set->is_quiet = count == 0 && (timeout != 0 || set->is_quiet);
  return count;
}

void gmprt_pollset_interrupt(gmprt_pollset *set) {
  gmprt_lock_acquire(&set->lock);
  set->interrupted = true;
  bool relayed = set->relayed;
  sync_pipe_and_unlock(set);
  if (!relayed)
    event_active(set->wakeup, 0, 0);
}

static void *relay(void *argument) {
  gmprt_pollset *set = argument;
  for (;;) {
    gmprt_lock_acquire(&set->lock);
    bool stopping = set->stopping;
    gmprt_time left = gmprt_time_until(set->alarm);
    sync_pipe_and_unlock(set);
    if (stopping)
      return NULL;
    run_loop(set, left > 0 ? left : GMPRT_NEVER);
  }
}

gmprt_status gmprt_pollset_fd(gmprt_pollset *set, gmprt_fd *fd) {
  set->is_lent = false; /* A host that asks keeps the relay. */
  if (!set->relayed) {
    if (gmprt_open_pipe(set->pipe, true) != 0)
      return gmprt_last_error();
    if (!gmprt_thread_start(&set->relay, 0, relay, set)) {
      close(set->pipe[0]);
      close(set->pipe[1]);
      return GMPRT_EAGAIN;
    }
    gmprt_lock_acquire(&set->lock);
    set->relayed = true;
    sync_pipe_and_unlock(set);
  }
  *fd = set->pipe[0];
  return GMPRT_OK;
}

void gmprt_pollset_set_alarm(gmprt_pollset *set, gmprt_time when) {
  gmprt_lock_acquire(&set->lock);
  bool has_moved = when != set->alarm;
  set->alarm = when;
  sync_pipe_and_unlock(set);
  if (has_moved)
    event_active(set->wakeup, 0, 0);
}

/* libevent shows its events only to the thread that runs its loop. */
bool gmprt_pollset_has_events(gmprt_pollset *set) {
  (void)set;
  return false;
}
