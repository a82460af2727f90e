/* topic.c: publishing, subscribing and closing. topic.h has the design and the invariants. */
#include "chan/topic.h"

enum { PREFETCH_DISTANCE = 16 };

/* A stretch under a topic's lock, and what has to wait until that is released. */
typedef struct session {
  gmprt_topic *topic;
  gmprt_batch publishers, receivers; /* To wake. */
  gmprt_publication *unwanted;       /* Each has one reference to release, which may be the last. */
} session;

static session lock_topic(gmprt_topic *topic) {
  gmprt_object_lock(&topic->object);
  return (session){.topic = topic};
}

/* Publishers are woken first. One that has more to say then fills the rings before its siblings
 * run, and they are woken once for many values. */
static void unlock_topic(session *s, gmprt_heap *from) {
  gmprt_object_unlock(&s->topic->object);
  gmprt_batch_join(&s->publishers, &s->receivers);
  gmprt_wake_by_heap(from, &s->publishers);
  for (gmprt_publication *next; s->unwanted; s->unwanted = next) {
    next = s->unwanted->next;
    gmprt_release(s->unwanted);
  }
}

static void drop_later(session *s, gmprt_value value) {
  if (value.kind != GMPRT_PUBLISHED || gmprt_release_unless_last(gmprt_publication_of(value)))
    return;
  gmprt_publication_of(value)->next = s->unwanted;
  s->unwanted = gmprt_publication_of(value);
}

/* One subscription. The caller holds its lock. */

static gmprt_value pop(gmprt_subscription *sub) {
  gmprt_value value = *gmprt_chan_slot(&sub->chan, 0);
  sub->chan.head++;
  sub->length--;
  return value;
}

static bool blocks(const gmprt_subscription *sub) {
  return sub->length == sub->chan.capacity && sub->on_full == GMPRT_FULL_BLOCK && !sub->closed;
}

/* Makes sure that the ring can take one more value, if the capacity allows that. */
static bool reserve(gmprt_subscription *sub) {
  return gmprt_likely(sub->length < sub->chan.room) || sub->length == sub->chan.capacity ||
         gmprt_chan_grow_for(&sub->chan, sub->length);
}

/* The caller holds the topic's lock too. The last in the list takes this one's place. */
static void unsubscribe(session *s, gmprt_subscription *sub) {
  gmprt_subscription *last = s->topic->subscriptions.items[--s->topic->subscriptions.count];
  s->topic->subscriptions.items[last->index = sub->index] = last;
  if (blocks(sub))
    atomic_fetch_sub(&s->topic->full, 1);
  sub->closed = true;
  gmprt_waitq_claim_all(&sub->chan.object, &sub->chan.receivers, GMPRT_CLOSED, &s->receivers);
}

/* Takes the value. Returns false if the subscription has been closed instead. */
static bool offer(session *s, gmprt_subscription *sub, gmprt_value value) {
  gmprt_waiter *receiver = gmprt_waitq_claim(&sub->chan.object, &sub->chan.receivers, GMPRT_OK);
  if (receiver) {
    receiver->value = value;
    gmprt_batch_add(&s->receivers, receiver->g);
    return true;
  }
  if (gmprt_unlikely(sub->length == sub->chan.capacity)) {
    sub->missed++;
    if (sub->on_full == GMPRT_FULL_CLOSE) {
      unsubscribe(s, sub);
      drop_later(s, value);
      return false;
    }
    drop_later(s, pop(sub));
  }
  *gmprt_chan_slot(&sub->chan, sub->length++) = value;
  if (blocks(sub))
    atomic_fetch_add(&s->topic->full, 1);
  else if (!reserve(sub))
    s->topic->must_grow = true;
  sub->next_slot = gmprt_chan_slot(&sub->chan, sub->length);
  return true;
}

/* Publishing. The caller holds the topic's lock. */

/* Sequentially consistent, with gmprt_subscription_try_recv: we see the room that a receiver has
 * made, or it sees the flag. */
static bool is_blocked(gmprt_topic *topic) {
  if (atomic_load(&topic->full) == 0)
    return false;
  atomic_store(&topic->is_awaited, true);
  gmprt_race_point();
  return atomic_load(&topic->full) > 0;
}

/* A ring grows as soon as it fills, so there is work here only if that failed. */
static bool reserve_all(gmprt_topic *topic) {
  for (size_t i = 0; topic->must_grow && i < topic->subscriptions.count; i++) {
    gmprt_subscription *sub = topic->subscriptions.items[i];
    gmprt_object_lock(&sub->chan.object);
    bool has_room = reserve(sub);
    gmprt_object_unlock(&sub->chan.object);
    if (!has_room)
      return false;
  }
  topic->must_grow = false;
  return true;
}

/* Takes the value. Its one reference becomes one for each subscription. */
static GMPRT_HOT GMPRT_NOINLINE void deliver(session *s, gmprt_value value) {
  gmprt_topic *topic = s->topic;
  gmprt_subscription **subs = topic->subscriptions.items;
  if (topic->subscriptions.count == 0)
    drop_later(s, value);
  else if (value.kind == GMPRT_PUBLISHED)
    gmprt_retain_many(gmprt_publication_of(value), (unsigned)topic->subscriptions.count - 1);
  for (size_t i = 0; i < topic->subscriptions.count;) {
    gmprt_subscription *sub = subs[i];
    /* Taking a lock waits for the stores before it, so no miss would overlap the next. */
    if (i + PREFETCH_DISTANCE < topic->subscriptions.count) {
      gmprt_prefetch(subs[i + PREFETCH_DISTANCE], offsetof(gmprt_subscription, topic));
      __builtin_prefetch(subs[i + PREFETCH_DISTANCE / 2]->next_slot, 1);
    }
    gmprt_lock_acquire(&sub->chan.object.lock);
    i += offer(s, sub, value);
    gmprt_lock_release(&sub->chan.object.lock);
  }
}

/* Completes the blocked publishes, oldest first, for as long as there is room. */
static void serve_publishers(session *s) {
  gmprt_topic *topic = s->topic;
  gmprt_store_relaxed(&topic->is_awaited, false); /* is_blocked sets it again if need be. */
  while (!gmprt_list_is_empty(&topic->publishers) && !is_blocked(topic)) {
    gmprt_status status = reserve_all(topic) ? GMPRT_OK : GMPRT_NOMEM;
    gmprt_waiter *publisher = gmprt_waitq_claim(&topic->object, &topic->publishers, status);
    if (!publisher)
      return;
    if (status == GMPRT_OK)
      deliver(s, publisher->value);
    gmprt_batch_add(&s->publishers, publisher->g);
  }
}

gmprt_status gmprt_topic_publish_begin(gmprt_g *g, gmprt_topic *topic, gmprt_value value,
                                       gmprt_time deadline) {
  session s = lock_topic(topic);
  gmprt_status status = GMPRT_OK;
  serve_publishers(&s);
  if (topic->closed)
    status = GMPRT_CLOSED;
  else if (!gmprt_list_is_empty(&topic->publishers) || is_blocked(topic))
    status = gmprt_wait_on(g, &topic->object, &topic->publishers, "topic publish", deadline);
  else if (!reserve_all(topic))
    status = GMPRT_NOMEM;
  if (status == GMPRT_OK) {
    deliver(&s, value);
  } else if (status == GMPRT_PENDING) {
    g->waiter.value = value;
    g->waiter.sending = true;
  }
  unlock_topic(&s, g->heap);
  return status;
}

gmprt_status gmprt_topic_publish(gmprt_topic *topic, gmprt_value value, gmprt_time deadline) {
  gmprt_value wrapped = value;
  if (!gmprt_publication_wrap(topic->object.rt, &wrapped))
    return GMPRT_NOMEM;
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_status status = gmprt_await(g, gmprt_topic_publish_begin(g, topic, wrapped, deadline));
  if (status != GMPRT_OK && value.kind == GMPRT_BOX)
    gmprt_publication_unwrap(gmprt_publication_of(wrapped));
  return status;
}

/* Receiving */

gmprt_status gmprt_subscription_try_recv(gmprt_chan *ch, gmprt_value *out) {
  gmprt_subscription *sub = (gmprt_subscription *)ch;
  if (sub->length == 0)
    return sub->closed ? GMPRT_CLOSED : GMPRT_PENDING;
  bool made_room = gmprt_unlikely(blocks(sub)) && atomic_fetch_sub(&sub->topic->full, 1) == 1 &&
                   atomic_load(&sub->topic->is_awaited);
  *out = pop(sub);
  return made_room ? GMPRT_MADE_ROOM : GMPRT_OK;
}

static void on_room(gmprt_heap *from, gmprt_callback *callback) {
  session s = lock_topic(gmprt_container_of(callback, gmprt_topic, on_room));
  serve_publishers(&s);
  unlock_topic(&s, from);
}

uint64_t gmprt_chan_missed(gmprt_chan *ch) {
  gmprt_object_lock(&ch->object);
  uint64_t missed = gmprt_is_subscription(ch) ? ((gmprt_subscription *)ch)->missed : 0;
  gmprt_object_unlock(&ch->object);
  return missed;
}

/* Closing */

/* Returns whether it was open. */
static bool close_one(session *s, gmprt_subscription *sub) {
  if (sub->closed)
    return false;
  gmprt_object_lock(&sub->chan.object);
  unsubscribe(s, sub);
  gmprt_object_unlock(&sub->chan.object);
  return true;
}

gmprt_status gmprt_subscription_close(gmprt_heap *from, gmprt_chan *ch) {
  gmprt_subscription *sub = (gmprt_subscription *)ch;
  session s = lock_topic(sub->topic);
  bool was_open = close_one(&s, sub);
  serve_publishers(&s);
  unlock_topic(&s, from);
  return was_open ? GMPRT_OK : GMPRT_CLOSED;
}

gmprt_status gmprt_topic_close_from(gmprt_heap *from, gmprt_topic *topic) {
  session s = lock_topic(topic);
  bool was_closed = topic->closed;
  topic->closed = true;
  gmprt_waitq_claim_all(&topic->object, &topic->publishers, GMPRT_CLOSED, &s.publishers);
  while (topic->subscriptions.count > 0)
    close_one(&s, topic->subscriptions.items[0]);
  unlock_topic(&s, from);
  return was_closed ? GMPRT_CLOSED : GMPRT_OK;
}

gmprt_status gmprt_topic_close(gmprt_topic *topic) { return gmprt_topic_close_from(NULL, topic); }

/* Making and freeing */

static void shut_subscription(gmprt_object *object) {
  gmprt_chan *ch = (gmprt_chan *)object;
  gmprt_object_lock(object);
  if (blocks((gmprt_subscription *)ch)) /* The collection that found it was worth its cost. */
    gmprt_store_relaxed(&((gmprt_subscription *)ch)->topic->collections, 0);
  gmprt_object_unlock(object);
  gmprt_subscription_close(NULL, ch);
  for (gmprt_value value; gmprt_chan_recv(ch, &value, GMPRT_NOWAIT) == GMPRT_OK;)
    gmprt_value_drop(value);
}

static void destroy_subscription(gmprt_object *object) {
  shut_subscription(object);
  gmprt_release(((gmprt_subscription *)object)->topic);
  gmprt_chan_destroy(object);
}

static void traverse_subscription(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_subscription *sub = (gmprt_subscription *)object;
  gmprt_object_lock(object);
  for (size_t i = 0; i < sub->length; i++)
    if (gmprt_chan_slot(&sub->chan, i)->kind == GMPRT_PUBLISHED)
      traversal->object(traversal, gmprt_publication_of(*gmprt_chan_slot(&sub->chan, i)));
  gmprt_object_unlock(object);
}

/* It is closed until it has joined the list, and stays so if the topic is. */
static bool join(gmprt_topic *topic, gmprt_subscription *sub) {
  gmprt_object_lock(&topic->object);
  bool has_room = gmprt_array_reserve(&topic->subscriptions, 1);
  if (has_room && !topic->closed) {
    sub->closed = false;
    topic->subscriptions.items[sub->index = topic->subscriptions.count++] = sub;
  }
  gmprt_object_unlock(&topic->object);
  return has_room;
}

gmprt_chan *gmprt_topic_subscribe_for(gmprt_topic *topic, size_t capacity, gmprt_on_full on_full,
                                      gmprt_account *account) {
  static const gmprt_object_type type = {"subscription", destroy_subscription, shut_subscription,
                                         traverse_subscription};
  gmprt_subscription *sub =
      capacity > 0 && on_full <= GMPRT_FULL_CLOSE ? malloc(sizeof *sub) : NULL;
  if (!sub)
    return NULL;
  *sub = (gmprt_subscription){.closed = true, .on_full = on_full, .topic = topic};
  gmprt_retain(topic);
  gmprt_chan_init(&sub->chan, &type, topic->object.rt, capacity);
  sub->chan.is_receive_only = true;
  sub->chan.account = account ? gmprt_account_retain(account) : NULL;
  bool has_ring = reserve(sub);
  gmprt_object_share(&sub->chan.object);
  if (has_ring && join(topic, sub))
    return &sub->chan;
  gmprt_release(sub);
  return NULL;
}

gmprt_chan *gmprt_topic_subscribe(gmprt_topic *topic, size_t capacity, gmprt_on_full on_full) {
  return gmprt_topic_subscribe_for(topic, capacity, on_full, NULL);
}

size_t gmprt_topic_count(gmprt_topic *topic) {
  gmprt_object_lock(&topic->object);
  size_t count = topic->subscriptions.count;
  gmprt_object_unlock(&topic->object);
  return count;
}

bool gmprt_topic_is_unheard(gmprt_topic *topic) {
  gmprt_object_lock(&topic->object);
  bool is_unheard = !topic->closed && topic->subscriptions.count == 0;
  gmprt_object_unlock(&topic->object);
  return is_unheard;
}

static void shut_topic(gmprt_object *object) { gmprt_topic_close((gmprt_topic *)object); }

static void destroy_topic(gmprt_object *object) {
  free((void *)((gmprt_topic *)object)->subscriptions.items);
  free(object);
}

gmprt_topic *gmprt_topic_new(gmprt_runtime *rt) {
  static const gmprt_object_type type = {"topic", destroy_topic, shut_topic};
  gmprt_topic *topic = calloc(1, sizeof *topic);
  if (!topic)
    return NULL;
  gmprt_object_init(&topic->object, &type, rt);
  gmprt_lock_set_rank(&topic->object.lock, TOPIC);
  gmprt_list_init(&topic->publishers);
  gmprt_g_init(&topic->on_room.g, GMPRT_G_CALLBACK, NULL);
  topic->on_room.run = on_room;
  gmprt_object_share(&topic->object);
  return topic;
}
