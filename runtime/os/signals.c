/* signals.c: a handler counts each signal, and a courier thread carries it to the channels.
 * Handlers belong to the process, so all runtimes share this file's state.
 *
 * Invariants:
 *   - The courier runs, and a signal has our handler, only while some subscription wants that.
 *   - A subscription counts as a listener, so waiting for a signal is no deadlock.
 * Lock order: `changing`, then `delivering`, then channels.
 */
#include "os/signals.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>

/* Once a channel has this many signals unread, it takes only one more of each kind. */
enum { BACKLOG = GMPRT_SIGNAL_LIMIT };

typedef struct subscription {
  gmprt_object object; /* Its one reference is the list's. */
  gmprt_link link;
  gmprt_chan *chan; /* One reference. */
  gmprt_signal_set wanted;
  gmprt_signal_set overflowed; /* The courier's: the kinds that lie beyond the backlog. */
  gmprt_signal_describer describe;
} subscription;

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t delivering = PTHREAD_MUTEX_INITIALIZER;

/* Changed under both locks. */
static gmprt_link subscriptions = {&subscriptions, &subscriptions};
static gmprt_signal_set handled;

/* Under `changing`. */
static struct sigaction earlier_actions[GMPRT_SIGNAL_LIMIT];
static pthread_t courier;

static atomic_uint arrivals[GMPRT_SIGNAL_LIMIT];
static sem_t doorbell;

static bool has(gmprt_signal_set set, int signal) { return set >> signal & 1; }

static subscription *subscription_at(gmprt_link *link) {
  return gmprt_container_of(link, subscription, link);
}

static void on_signal(int signal) {
  int saved_errno = errno;
  atomic_fetch_add(&arrivals[signal], 1);
  sem_post(&doorbell);
  errno = saved_errno;
}

/* The courier */

/* A flood of one signal can neither fill memory nor crowd out another. */
static void offer(subscription *self, int signal) {
  bool is_behind = gmprt_chan_len(self->chan) >= BACKLOG;
  if (is_behind && has(self->overflowed, signal))
    return;
  self->overflowed = is_behind ? self->overflowed | (gmprt_signal_set)1 << signal : 0;
  gmprt_value value = self->describe(signal);
  if (value.kind != GMPRT_NONE && gmprt_chan_send(self->chan, value, GMPRT_NOWAIT) != GMPRT_OK)
    gmprt_value_drop(value);
  gmprt_count_listeners(self->object.rt, 0);
}

/* The caller holds `delivering`. */
static void deliver_arrivals(void) {
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++) {
    for (unsigned count = atomic_exchange(&arrivals[signal], 0); count > 0; count--) {
      gmprt_list_each(link, &subscriptions) {
        if (has(subscription_at(link)->wanted, signal))
          offer(subscription_at(link), signal);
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
    bool is_needed = !gmprt_list_is_empty(&subscriptions);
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
  gmprt_list_each(link, &subscriptions) { wanted |= subscription_at(link)->wanted; }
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
  gmprt_list_init(&subscriptions);
  update_handlers();
  unlock_both();
}

static void prepare(void) {
  sem_init(&doorbell, 0, 0);
  pthread_atfork(lock_both, unlock_both, start_afresh);
}

/* Subscriptions */

static void destroy(gmprt_object *object) {
  gmprt_release(((subscription *)object)->chan);
  free(object);
}

static void shut(gmprt_object *object) { gmprt_signals_stop(((subscription *)object)->chan); }

static const gmprt_object_type subscription_type = {"signal", destroy, shut};

gmprt_status gmprt_signals_start(gmprt_chan *chan, gmprt_signal_set set,
                                 gmprt_signal_describer describe) {
  static pthread_once_t prepared = PTHREAD_ONCE_INIT;
  gmprt_runtime *rt = chan->object.rt;
  if (gmprt_is_forked(rt))
    return GMPRT_FORKED;
  subscription *self = malloc(sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  *self = (subscription){.chan = chan, .wanted = set, .describe = describe};
  gmprt_retain(chan);
  gmprt_object_init(&self->object, &subscription_type, rt);
  gmprt_object_share(&self->object);

  pthread_once(&prepared, prepare);
  lock_both();
  bool has_courier =
      !gmprt_list_is_empty(&subscriptions) || !pthread_create(&courier, NULL, run_courier, NULL);
  if (has_courier) {
    gmprt_count_listeners(rt, 1);
    deliver_arrivals(); /* Those from before its time are not for the newcomer. */
    gmprt_list_append(&subscriptions, &self->link);
    update_handlers();
  }
  unlock_both();
  if (!has_courier)
    gmprt_release(self);
  return has_courier ? GMPRT_OK : GMPRT_EXHAUSTED;
}

static subscription *find(const gmprt_chan *chan) {
  gmprt_list_each(link, &subscriptions) {
    if (subscription_at(link)->chan == chan)
      return subscription_at(link);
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
  deliver_arrivals(); /* What we have caught must not vanish. */
  gmprt_list_remove(&self->link);
  update_handlers();
  pthread_mutex_unlock(&delivering);
  if (gmprt_list_is_empty(&subscriptions))
    pthread_join(courier, NULL);
  pthread_mutex_unlock(&changing);
  gmprt_count_listeners(self->object.rt, -1);
  gmprt_release(self);
  return true;
}
