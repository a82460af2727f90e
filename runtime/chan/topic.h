/* topic.h: a topic, which sends each value to all its subscriptions.
 *
 * A subscription is a channel on which only its topic sends. To chan.c it always looks empty and
 * open, so a receive reaches this file by the branch that a timer takes. That is how a topic learns
 * that a receiver has made room, at no cost to other channels.
 *
 * A blocked publisher waits on the topic with its value, as a sender does on a channel. Whoever
 * makes the last room that was missing claims it and delivers the value.
 *
 * Invariants:
 *   - The topic's lock is held throughout a delivery, so all subscriptions get one order.
 *   - A delivery begins only when nothing can block it or fail. So a value reaches every
 *     subscription or none.
 *   - A subscription holds a reference to its topic, but the topic holds none to it. It is in the
 *     topic's list until it is closed, which freeing it does first.
 *   - Nothing is destroyed under the topic's lock: a message may hold one of its subscriptions.
 * Lock order: the topic, then one subscription.
 */
#ifndef GMPRT_TOPIC_H
#define GMPRT_TOPIC_H

#include "base/array.h"
#include "chan/chan.h"
#include "chan/publication.h"

/* The channel's lock guards its fields, unless noted. */
typedef struct gmprt_subscription {
  gmprt_chan chan; /* Its ring is in use, but not its `length` or `closed`. */
  size_t length;
  const gmprt_value *next_slot; /* The topic's lock. Where the next value may go, to prefetch. */
  bool closed;                  /* Written under the topic's lock too. */
  gmprt_on_full on_full;        /* Constant. */
  gmprt_topic *topic;           /* Constant. */
  size_t index;                 /* In the topic's list, under the topic's lock. */
  uint64_t missed;
} gmprt_subscription;

/* The object's lock guards the fields that are not atomic. */
struct gmprt_topic {
  gmprt_object object;
  GMPRT_ARRAY(gmprt_subscription *) subscriptions;
  gmprt_waitq publishers;
  bool closed;
  bool must_grow;         /* Some ring has no room, as there was no memory to grow it. */
  atomic_size_t full;     /* Open subscriptions that block, and are at their capacity. */
  atomic_bool is_awaited; /* A publisher may be waiting for that to be zero. */
  gmprt_callback on_room; /* Constant. Serves the publishers. */

  /* For the bindings, which look for dropped subscriptions. They are hints, and so relaxed. */
  atomic_int collections; /* Since a full one was last found. */
  _Atomic gmprt_time collected_at;
};

/* The first half of gmprt_topic_publish, for a value that is no plain box. If it fails after
 * waiting, the value is in `g->waiter.value`, and is still the publisher's. */
gmprt_status gmprt_topic_publish_begin(gmprt_g *g, gmprt_topic *topic, gmprt_value value,
                                       gmprt_time deadline);

/* gmprt_topic_subscribe, with an account to charge for the ring, or NULL. */
gmprt_chan *gmprt_topic_subscribe_for(gmprt_topic *topic, size_t capacity, gmprt_on_full on_full,
                                      gmprt_account *account);

/* gmprt_topic_close, for a caller inside heap `from`. */
gmprt_status gmprt_topic_close_from(gmprt_heap *from, gmprt_topic *topic);

/* The number of open subscriptions. */
size_t gmprt_topic_count(gmprt_topic *topic);

/* Whether it is open and has no subscriptions, so that a publish would do nothing. */
bool gmprt_topic_is_unheard(gmprt_topic *topic);

/* For gmprt_chan_try_recv. MADE_ROOM stands for OK, and says that the topic's `on_room` must be
 * woken: the receiver holds its channel's lock, so it cannot take the topic's yet. */
#define GMPRT_MADE_ROOM ((gmprt_status)(GMPRT_PENDING + 1))
gmprt_status gmprt_subscription_try_recv(gmprt_chan *ch, gmprt_value *out);

/* For gmprt_chan_close_from. */
gmprt_status gmprt_subscription_close(gmprt_heap *from, gmprt_chan *ch);

#endif
