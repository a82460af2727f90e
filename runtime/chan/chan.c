/* chan.c: channels. chan.h has the invariants.
 *
 * Whoever finds a peer waiting completes both sides of the operation, so a woken goroutine never
 * has to compete for its value again.
 */
#include "chan/chan.h"

#include "chan/topic.h"
#include "sched/heap_job.h"

static gmprt_value pop(gmprt_chan *ch) {
  gmprt_value value = *gmprt_chan_slot(ch, 0);
  ch->head++;
  ch->length--;
  return value;
}

/* A small buffer is not charged for. */
static gmprt_account *payer_for(const gmprt_chan *ch, size_t size) {
  return size >= GMPRT_LEAST_CHARGE ? ch->account : NULL;
}

/* A ring of one is part of the channel's own allocation. */
static void free_buffer(gmprt_chan *ch) {
  if (ch->room == 1)
    return;
  size_t size = ch->room * sizeof *ch->buffer;
  gmprt_account_refund(payer_for(ch, size), size);
  free(ch->buffer);
}

static inline bool double_ring(gmprt_chan *ch, size_t length, bool within_limit) {
  size_t room = ch->room ? 2 * ch->room : 2, size = room * sizeof *ch->buffer;
  gmprt_account *payer = payer_for(ch, size);
  bool is_allowed = !payer || !within_limit || gmprt_account_has_room(payer, size);
  gmprt_value *buffer = is_allowed ? malloc(size) : NULL;
  if (!buffer)
    return false;
  if (payer)
    gmprt_account_charge(payer, size);
  for (size_t i = 0; i < length; i++)
    buffer[i] = *gmprt_chan_slot(ch, i);
  free_buffer(ch);
  ch->buffer = buffer;
  ch->head = 0;
  ch->room = room;
  return true;
}

/* Numbers lie in the buffer itself, which the channel's maker pays for. A sender that is not
 * trusted must have room for it too. */
static GMPRT_NOINLINE bool grow(gmprt_chan *ch) {
  size_t size = 2 * ch->room * sizeof *ch->buffer;
  const gmprt_g *g = size >= GMPRT_LEAST_CHARGE ? gmprt_running_g() : NULL;
  const gmprt_account *limit = g && g->heap ? gmprt_job_of(g->heap)->send_limit : NULL;
  return (!limit || gmprt_account_has_room(limit, size)) && double_ring(ch, ch->length, true);
}

GMPRT_NOINLINE bool gmprt_chan_grow_for(gmprt_chan *ch, size_t length) {
  return double_ring(ch, length, false);
}

gmprt_status gmprt_chan_try_send(gmprt_chan *ch, gmprt_value value, gmprt_g **peer) {
  if (gmprt_unlikely(ch->closed || ch->is_receive_only))
    return ch->is_receive_only ? GMPRT_INVALID : GMPRT_CLOSED;
  gmprt_waiter *receiver = gmprt_waitq_claim(&ch->object, &ch->receivers, GMPRT_OK);
  if (receiver) {
    receiver->value = value;
    *peer = receiver->g;
    return GMPRT_OK;
  }
  if (ch->length == ch->capacity)
    return GMPRT_PENDING;
  if (gmprt_unlikely(ch->length == ch->room) && !grow(ch))
    return GMPRT_NOMEM;
  *gmprt_chan_slot(ch, ch->length++) = value;
  return GMPRT_OK;
}

/* The result of a receive from a timer or a subscription. It comes back in registers, so that the
 * receives of other channels need keep nothing more in memory. */
typedef struct receipt {
  gmprt_status status;
  gmprt_g *peer; /* To wake after MADE_ROOM. */
} receipt;

static GMPRT_NOINLINE receipt take_from_source(gmprt_chan *ch, gmprt_value *out) {
  if (ch->is_timer)
    return (receipt){gmprt_timer_take(ch, out), NULL};
  gmprt_topic *topic = ((gmprt_subscription *)ch)->topic;
  return (receipt){gmprt_subscription_try_recv(ch, out), &topic->on_room.g};
}

/* A sender waits only at a full buffer, so its value takes the place that this one frees. */
gmprt_status gmprt_chan_try_recv(gmprt_chan *ch, gmprt_value *out, gmprt_g **peer) {
  gmprt_waiter *sender = gmprt_waitq_claim(&ch->object, &ch->senders, GMPRT_OK);
  if (sender)
    *peer = sender->g;
  if (ch->length > 0) {
    *out = pop(ch);
    if (sender)
      *gmprt_chan_slot(ch, ch->length++) = sender->value;
    return GMPRT_OK;
  }
  if (sender) {
    *out = sender->value;
    return GMPRT_OK;
  }
  if (ch->closed)
    return GMPRT_CLOSED;
  if (!ch->is_receive_only)
    return GMPRT_PENDING;
  receipt taken = take_from_source(ch, out);
  if (taken.status != GMPRT_MADE_ROOM)
    return taken.status;
  *peer = taken.peer;
  return GMPRT_OK;
}

/* For a goroutine that is about to wait. If several values have gone through the buffer since the
 * last wait, the peer can probably move as many again without this goroutine. The pause is in
 * proportion to them, so a wrong guess costs each value little. */
static inline void expect_batch(const gmprt_g *g, gmprt_chan *ch) {
  enum { PER_VALUE = 100, MOST_VALUES = 40 }; /* Nanoseconds, for at most so many. */
  if (!ch->object.shared || !g->heap)
    return;
  size_t values = (uint16_t)(ch->head - ch->head_at_wait);
  values = values < ch->capacity ? values : ch->capacity;
  values = values < MOST_VALUES ? values : MOST_VALUES;
  ch->head_at_wait = (uint16_t)ch->head;
  gmprt_job_of(g->heap)->batch_time = values > 1 ? (uint16_t)(values * PER_VALUE) : 0;
}

gmprt_status gmprt_chan_send_begin(gmprt_g *g, gmprt_chan *ch, gmprt_value value,
                                   gmprt_time deadline) {
  gmprt_g *peer = NULL;
  gmprt_object_lock(&ch->object);
  gmprt_status status = gmprt_chan_try_send(ch, value, &peer);
  if (status == GMPRT_PENDING)
    status = gmprt_wait_on(g, &ch->object, &ch->senders, "chan send", deadline);
  if (status == GMPRT_PENDING) {
    g->waiter.value = value;
    g->waiter.sending = true;
    expect_batch(g, ch);
  }
  gmprt_object_unlock(&ch->object);
  if (peer)
    gmprt_wake(g->heap, peer);
  return status;
}

static GMPRT_NOINLINE gmprt_status wait_for_timer(gmprt_g *g, gmprt_chan *ch, gmprt_time deadline) {
  gmprt_waiter only = {.object = &ch->object};
  gmprt_status status =
      gmprt_timer_wait_begin(ch->object.rt, g, "chan receive", &only, 1, deadline);
  if (status == GMPRT_PENDING) {
    g->waiter = only;
    g->waiter_count = 1;
    gmprt_wait_enqueue(g, &g->waiter, &ch->receivers);
  }
  return status;
}

gmprt_status gmprt_chan_recv_begin(gmprt_g *g, gmprt_chan *ch, gmprt_value *out,
                                   gmprt_time deadline) {
  gmprt_g *peer = NULL;
  gmprt_object_lock(&ch->object);
  gmprt_status status = gmprt_chan_try_recv(ch, out, &peer);
  if (status == GMPRT_PENDING)
    status = gmprt_unlikely(ch->is_timer)
                 ? wait_for_timer(g, ch, deadline)
                 : gmprt_wait_on(g, &ch->object, &ch->receivers, "chan receive", deadline);
  if (status == GMPRT_PENDING)
    expect_batch(g, ch);
  gmprt_object_unlock(&ch->object);
  if (peer)
    gmprt_wake(g->heap, peer);
  return status;
}

GMPRT_HOT gmprt_status gmprt_chan_send(gmprt_chan *ch, gmprt_value value, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  return gmprt_await(g, gmprt_chan_send_begin(g, ch, value, deadline));
}

GMPRT_HOT gmprt_status gmprt_chan_recv(gmprt_chan *ch, gmprt_value *out, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_status status;
  do {
    status = gmprt_chan_recv_begin(g, ch, out, deadline);
    if (status != GMPRT_PENDING)
      return status;
    status = gmprt_chan_settle(ch->object.rt, g, gmprt_await(g, status), deadline);
  } while (status == GMPRT_PENDING);
  if (status == GMPRT_OK)
    *out = g->waiter.value;
  return status;
}

static gmprt_status close_any(gmprt_heap *from, gmprt_chan *ch) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&ch->object);
  bool was_closed = ch->closed;
  ch->closed = true;
  gmprt_waitq_claim_all(&ch->object, &ch->receivers, GMPRT_CLOSED, &woken);
  gmprt_waitq_claim_all(&ch->object, &ch->senders, GMPRT_CLOSED, &woken);
  gmprt_object_unlock(&ch->object);
  gmprt_wake_all(from, &woken);
  return was_closed ? GMPRT_CLOSED : GMPRT_OK;
}

gmprt_status gmprt_chan_close_from(gmprt_heap *from, gmprt_chan *ch) {
  if (!ch->is_receive_only)
    return close_any(from, ch);
  return ch->is_timer ? GMPRT_INVALID : gmprt_subscription_close(from, ch);
}

gmprt_status gmprt_chan_close(gmprt_chan *ch) { return gmprt_chan_close_from(NULL, ch); }

size_t gmprt_chan_len(gmprt_chan *ch) {
  gmprt_object_lock(&ch->object);
  size_t length = ch->length;
  if (ch->is_receive_only)
    length = ch->is_timer ? ch->when <= gmprt_timer_now(ch) : ((gmprt_subscription *)ch)->length;
  gmprt_object_unlock(&ch->object);
  return length;
}

size_t gmprt_chan_cap(const gmprt_chan *ch) { return ch->capacity; }

void gmprt_chan_each_value(gmprt_chan *ch, void (*act)(gmprt_value *value, void *context),
                           void *context) {
  for (size_t i = 0; i < ch->length; i++)
    act(gmprt_chan_slot(ch, i), context);
  gmprt_list_each(link, &ch->senders) {
    act(&gmprt_container_of(link, gmprt_waiter, link)->value, context);
  }
}

/* Making and freeing */

static void clear(gmprt_chan *ch) {
  while (ch->length > 0)
    gmprt_value_drop(pop(ch));
  if (ch->buffer)
    free_buffer(ch);
  if (ch->prepaid > 0)
    gmprt_account_refund(ch->account, ch->prepaid);
  gmprt_account_release(ch->account);
}

void gmprt_chan_destroy(gmprt_object *object) {
  clear((gmprt_chan *)object);
  free(object);
}

/* A channel for one value is often made for one reply, so it takes only one allocation. */
enum { PLAIN_SIZE = sizeof(gmprt_chan) + sizeof(gmprt_value) };

static void destroy_plain(gmprt_object *object) {
  clear((gmprt_chan *)object);
  gmprt_block_free(object, PLAIN_SIZE);
}

void gmprt_chan_shut(gmprt_object *object) {
  gmprt_chan *ch = (gmprt_chan *)object;
  close_any(NULL, ch);
  for (gmprt_value value; !ch->is_timer && gmprt_chan_recv(ch, &value, GMPRT_NOWAIT) == GMPRT_OK;)
    gmprt_value_drop(value);
}

/* The value of a blocked sender is still that sender's. */
void gmprt_chan_traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_chan *ch = (gmprt_chan *)object;
  gmprt_object_lock(object);
  for (size_t i = 0; i < ch->length; i++)
    if (gmprt_chan_slot(ch, i)->kind == GMPRT_BOX)
      traversal->box(traversal, gmprt_chan_slot(ch, i)->as.box, 1);
  gmprt_object_unlock(object);
}

static const gmprt_object_type chan_type = {"channel", destroy_plain, gmprt_chan_shut,
                                            gmprt_chan_traverse};

void gmprt_chan_init(gmprt_chan *ch, const gmprt_object_type *type, gmprt_runtime *rt,
                     size_t capacity) {
  *ch = (gmprt_chan){.capacity = capacity, .when = GMPRT_NEVER};
  gmprt_object_init(&ch->object, type, rt);
  gmprt_list_init(&ch->receivers);
  gmprt_list_init(&ch->senders);
}

gmprt_chan *gmprt_chan_new_cached(gmprt_runtime *rt, gmprt_block_cache *cache, size_t capacity) {
  gmprt_chan *ch = gmprt_block_new(cache, PLAIN_SIZE);
  if (!ch)
    return NULL;
  gmprt_chan_init(ch, &chan_type, rt, capacity);
  if (capacity == 1) {
    ch->buffer = (gmprt_value *)(ch + 1);
    ch->room = 1;
  }
  return ch;
}

gmprt_chan *gmprt_chan_new_local(gmprt_runtime *rt, size_t capacity) {
  return gmprt_chan_new_cached(rt, NULL, capacity);
}

static gmprt_chan *shared(gmprt_chan *ch) {
  if (ch)
    gmprt_object_share(&ch->object);
  return ch;
}

gmprt_chan *gmprt_chan_new(gmprt_runtime *rt, size_t capacity) {
  return shared(gmprt_chan_new_local(rt, capacity));
}

gmprt_chan *gmprt_timer_new(gmprt_runtime *rt, gmprt_time when, gmprt_time period) {
  return shared(gmprt_timer_new_local(rt, GMPRT_PROGRAM_TIMERS, NULL, when, period));
}
