/* signals.c: a handler counts each signal, and a courier thread carries it to the listeners.
 * Handlers belong to the process, so all runtimes share this file's state, and no other file sets
 * one for a signal that a script may ask for.
 *
 * Invariants:
 *   - The courier runs, and a signal has our handler, only while some listener wants that.
 *   - A subscription counts as one of its runtime's listeners, so waiting for it is no deadlock.
 * Lock order: `changing`, then `delivering`, then channels.
 */
#include "process/signals.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>

/* Once a channel has this many signals unread, it takes only one more of each kind. */
enum { BACKLOG = GMPRT_SIGNAL_LIMIT };

/* A listener that sends on a channel. */
typedef struct subscription {
  gmprt_object object; /* Its one reference is the list's. */
  gmprt_signal_listener listener;
  gmprt_chan *chan;            /* One reference. */
  gmprt_signal_set overflowed; /* The courier's: the kinds that lie beyond the backlog. */
  gmprt_signal_describer describe;
} subscription;

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;

/* Changed under both locks. */
static gmprt_link listeners = {&listeners, &listeners};
static gmprt_signal_set handled;

/* Under `changing`. */
static struct sigaction earlier_actions[GMPRT_SIGNAL_LIMIT];
static pthread_t courier;

static atomic_uint arrivals[GMPRT_SIGNAL_LIMIT];
static sem_t doorbell;

static bool has(gmprt_signal_set set, int signal) { return set >> signal & 1; }

static gmprt_signal_listener *listener_at(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_signal_listener, link);
}

static void on_signal(int signal) {
  int saved_errno = errno;
  atomic_fetch_add(&arrivals[signal], 1);
  sem_post(&doorbell);
  errno = saved_errno;
}

/* The courier */

/* The caller holds `delivering`. */
static void deliver_arrivals(void) {
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++) {
    for (unsigned count = atomic_exchange(&arrivals[signal], 0); count > 0; count--) {
      gmprt_list_each(link, &listeners) {
        if (has(listener_at(link)->wanted, signal))
          listener_at(link)->notify(listener_at(link), signal);
      }
    }
  }
}

/* So a signal arrives even if the process was started with it blocked. */
static void accept_only(gmprt_signal_set set) {
  sigset_t mask;
  sigfillset(&mask);
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++)
    if (has(set, signal))
      sigdelset(&mask, signal);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static void *run_courier(void *unused) {
  for (;;) {
    pthread_mutex_lock(&delivering);
    deliver_arrivals();
    gmprt_signal_set set = handled;
    bool is_needed = !gmprt_list_is_empty(&listeners);
    pthread_mutex_unlock(&delivering);
    if (!is_needed)
      return unused;
    accept_only(set);
    sem_wait(&doorbell);
  }
}

/* Handlers. The caller holds both locks. */

static void take_over(int signal) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_ONSTACK};
  sigaction(signal, &action, &earlier_actions[signal]);
}

/* A handler that the host has set since is newer than the one that we kept, and stays. */
static void give_back(int signal) {
  struct sigaction present;
  if (sigaction(signal, NULL, &present) == 0 && present.sa_handler == on_signal)
    sigaction(signal, &earlier_actions[signal], NULL);
}

static void update_handlers(void) {
  gmprt_signal_set wanted = 0;
  gmprt_list_each(link, &listeners) { wanted |= listener_at(link)->wanted; }
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++)
    if (has(wanted ^ handled, signal))
      (has(wanted, signal) ? take_over : give_back)(signal);
  handled = wanted;
  sem_post(&doorbell);
}

/* Forks. The child has no courier, so its signals go back to their earlier handlers. */

static void lock_both(void) {
  pthread_mutex_lock(&changing);
  pthread_mutex_lock(&delivering);
}

static void unlock_both(void) {
  pthread_mutex_unlock(&delivering);
  pthread_mutex_unlock(&changing);
}

static void start_afresh(void) {
  gmprt_list_init(&listeners);
  update_handlers();
  unlock_both();
}

static void prepare(void) {
  sem_init(&doorbell, 0, 0);
  pthread_atfork(lock_both, unlock_both, start_afresh);
}

/* Listeners */

/* The caller holds both locks, and this releases them. */
static bool set_wanted(gmprt_signal_listener *listener, gmprt_signal_set set) {
  bool had_courier = !gmprt_list_is_empty(&listeners);
  bool is_possible = had_courier || !set || !pthread_create(&courier, NULL, run_courier, NULL);
  if (is_possible) {
    deliver_arrivals(); /* What we have caught goes to those who wanted it then. */
    if (listener->wanted)
      gmprt_list_remove(&listener->link);
    listener->wanted = set;
    if (set)
      gmprt_list_append(&listeners, &listener->link);
    update_handlers();
  }
  pthread_mutex_unlock(&delivering);
  if (had_courier && gmprt_list_is_empty(&listeners))
    pthread_join(courier, NULL);
  pthread_mutex_unlock(&changing);
  return is_possible;
}

bool gmprt_signals_listen(gmprt_signal_listener *listener, gmprt_signal_set set) {
  static pthread_once_t prepared = PTHREAD_ONCE_INIT;
  pthread_once(&prepared, prepare);
  lock_both();
  return set_wanted(listener, set);
}

/* Subscriptions */

/* A flood of one signal can neither fill memory nor crowd out another. */
static void offer(gmprt_signal_listener *listener, int signal) {
  subscription *self = gmprt_container_of(listener, subscription, listener);
  bool is_behind = gmprt_chan_len(self->chan) >= BACKLOG;
  if (is_behind && has(self->overflowed, signal))
    return;
  self->overflowed = is_behind ? self->overflowed | (gmprt_signal_set)1 << signal : 0;
  gmprt_value value = self->describe(signal);
  if (value.kind != GMPRT_NONE && gmprt_chan_send(self->chan, value, GMPRT_NOWAIT) != GMPRT_OK)
    gmprt_value_drop(value);
  gmprt_count_listeners(self->object.rt, 0);
}

static void destroy(gmprt_object *object) {
  gmprt_release(((subscription *)object)->chan);
  free(object);
}

static void shut(gmprt_object *object) { gmprt_signals_stop(((subscription *)object)->chan); }

static const gmprt_object_type subscription_type = {"signal", destroy, shut};

static void release_subscription(subscription *self) {
  gmprt_count_listeners(self->object.rt, -1);
  gmprt_release(self);
}

gmprt_status gmprt_signals_start(gmprt_chan *chan, gmprt_signal_set set,
                                 gmprt_signal_describer describe) {
  gmprt_runtime *rt = chan->object.rt;
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  subscription *self = malloc(sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  *self = (subscription){.listener.notify = offer, .chan = chan, .describe = describe};
  gmprt_retain(chan);
  gmprt_object_init(&self->object, &subscription_type, rt);
  gmprt_object_share(&self->object);
  gmprt_count_listeners(rt, 1);
  if (gmprt_signals_listen(&self->listener, set))
    return GMPRT_OK;
  release_subscription(self);
  return GMPRT_EXHAUSTED;
}

static subscription *find(const gmprt_chan *chan) {
  gmprt_list_each(link, &listeners) {
    if (listener_at(link)->notify != offer)
      continue;
    subscription *self = gmprt_container_of(listener_at(link), subscription, listener);
    if (self->chan == chan)
      return self;
  }
  return NULL;
}

bool gmprt_signals_stop(gmprt_chan *chan) {
  lock_both();
  subscription *self = find(chan);
  if (!self) {
    unlock_both();
    return false;
  }
  set_wanted(&self->listener, 0);
  release_subscription(self);
  return true;
}
