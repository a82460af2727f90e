/* signals.c: a thread, the dispatcher, gives each signal that has been caught to its listeners.
 * Handlers belong to the process, so all runtimes share this file's state.
 *
 * Invariants:
 *   - The dispatcher runs, and a signal is caught, only while some listener wants that.
 *   - A subscription counts as one of its runtime's listeners, so waiting for it is no deadlock.
 * Lock order: `changing`, then `delivering`, then channels.
 */
#include "process/signals.h"

/* Once a channel has this many signals unread, it takes only one more of each kind. */
enum { BACKLOG = GMPRT_SIGNAL_LIMIT };

/* A listener that sends on a channel. */
typedef struct subscription {
  gmprt_object object; /* Its one reference is the list's. */
  gmprt_signal_listener listener;
  gmprt_chan *chan;            /* One reference. */
  gmprt_signal_set overflowed; /* The dispatcher's: the kinds that lie beyond the backlog. */
  gmprt_signal_describer describe;
} subscription;

static gmprt_thread_mutex changing = GMPRT_THREAD_MUTEX_INIT;
static gmprt_thread_mutex delivering = GMPRT_THREAD_MUTEX_INIT;

/* Changed under both locks. */
static gmprt_link listeners = {&listeners, &listeners};
static gmprt_signal_set caught;

static gmprt_thread dispatcher; /* Under `changing`. */

static gmprt_signal_listener *listener_at(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_signal_listener, link);
}

/* The caller holds `delivering`. */
static void deliver_arrivals(void) {
  for (int signal = 1; signal < GMPRT_SIGNAL_LIMIT; signal++) {
    for (unsigned count = gmprt_signal_take(signal); count > 0; count--) {
      gmprt_list_each(link, &listeners) {
        if (gmprt_signal_set_has(listener_at(link)->wanted, signal))
          listener_at(link)->notify(listener_at(link), signal);
      }
    }
  }
}

static void *dispatch(void *unused) {
  for (;;) {
    gmprt_thread_lock(&delivering);
    deliver_arrivals();
    gmprt_signal_set set = caught;
    bool is_needed = !gmprt_list_is_empty(&listeners);
    gmprt_thread_unlock(&delivering);
    if (!is_needed)
      return unused;
    gmprt_signal_wait(set);
  }
}

/* The caller holds both locks. */
static void update_handlers(void) {
  caught = 0;
  gmprt_list_each(link, &listeners) { caught |= listener_at(link)->wanted; }
  gmprt_signal_catch(caught);
}

/* Forks. The child has no dispatcher, so its signals go back to their earlier handlers. */

static void lock_both(void) {
  gmprt_thread_lock(&changing);
  gmprt_thread_lock(&delivering);
}

static void unlock_both(void) {
  gmprt_thread_unlock(&delivering);
  gmprt_thread_unlock(&changing);
}

static void forget_listeners(void) {
  gmprt_list_init(&listeners);
  gmprt_signal_close(true);
  update_handlers();
  unlock_both();
}

/* The caller holds both locks. Returns false when out of memory; the next call tries again. */
static bool watch_forks(void) {
  static bool handles_fork;
  handles_fork = handles_fork || gmprt_at_fork(lock_both, unlock_both, forget_listeners);
  return handles_fork;
}

static bool start_dispatcher(void) {
  if (gmprt_signal_open() && gmprt_thread_start(&dispatcher, 0, dispatch, NULL))
    return true;
  gmprt_signal_close(false);
  return false;
}

/* The caller holds both locks, and this releases them. */
static bool set_wanted(gmprt_signal_listener *listener, gmprt_signal_set set) {
  bool had_dispatcher = !gmprt_list_is_empty(&listeners);
  bool watches_forks = watch_forks();
  bool is_possible = had_dispatcher || !set || (watches_forks && start_dispatcher());
  if (is_possible) {
    deliver_arrivals(); /* What we have caught goes to those who wanted it then. */
    if (listener->wanted)
      gmprt_list_remove(&listener->link);
    listener->wanted = set;
    if (set)
      gmprt_list_append(&listeners, &listener->link);
    update_handlers();
  }
  gmprt_thread_unlock(&delivering);
  if (had_dispatcher && gmprt_list_is_empty(&listeners)) {
    gmprt_thread_join(dispatcher);
    gmprt_signal_close(false);
  }
  gmprt_thread_unlock(&changing);
  return is_possible;
}

bool gmprt_signals_listen(gmprt_signal_listener *listener, gmprt_signal_set set) {
  lock_both();
  return set_wanted(listener, set);
}

/* A flood of one signal can neither fill memory nor crowd out another. */
static void offer(gmprt_signal_listener *listener, int signal) {
  subscription *self = gmprt_container_of(listener, subscription, listener);
  bool is_behind = gmprt_chan_len(self->chan) >= BACKLOG;
  if (is_behind && gmprt_signal_set_has(self->overflowed, signal))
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
