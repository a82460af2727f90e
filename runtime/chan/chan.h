/* chan.h: channels and select, in the two halves that wait.h describes.
 *
 * Invariants:
 *   - The object's lock guards every field that is not constant.
 *   - Unclaimed receivers wait only while the buffer is empty, and senders only while it is full.
 *   - A timer is a channel with a due time, and nothing runs in the background for it: a receiver
 *     sleeps until that time and makes the value itself. So an unused timer costs nothing, cannot
 *     deliver a stale value, and does not hide a deadlock.
 */
#ifndef GMPRT_CHAN_H
#define GMPRT_CHAN_H

#include "base/blocks.h"
#include "sched/account.h"
#include "sched/world_clock.h"

struct gmprt_chan {
  gmprt_object object;
  gmprt_waitq receivers, senders;
  gmprt_value *buffer; /* A ring of `room` values; `room` is zero or a power of two. */
  size_t head, length, room;
  size_t capacity;         /* Constant. */
  gmprt_account *account;  /* Constant; one reference, or NULL. It is charged for `buffer`. */
  gmprt_time when, period; /* Timers only. */
  bool is_timer;           /* Constant. */
  uint8_t clock;           /* Constant. A timer's gmprt_timer_kind. */
  bool is_receive_only;    /* Constant. A timer, or a subscription: see topic.h. */
  bool closed;
  uint16_t prepaid;      /* Bytes that its maker has charged to `account` for the channel itself. */
  uint16_t head_at_wait; /* The low bits of `head`, when a goroutine of a heap last had to wait. */
};

static inline bool gmprt_is_subscription(const gmprt_chan *ch) {
  return ch->is_receive_only && !ch->is_timer;
}

static inline gmprt_value *gmprt_chan_slot(const gmprt_chan *ch, size_t offset) {
  return &ch->buffer[(ch->head + offset) & (ch->room - 1)];
}

/* Doubles the ring, which holds `length` values. The account is charged even past its limit, since
 * that must not fail a publisher in another heap. Returns false when out of memory. */
bool gmprt_chan_grow_for(gmprt_chan *ch, size_t length);

/* Local objects; NULL when out of memory. */
gmprt_chan *gmprt_chan_new_local(gmprt_runtime *rt, size_t capacity);
gmprt_chan *gmprt_chan_new_cached(gmprt_runtime *rt, gmprt_block_cache *cache, size_t capacity);

/* For a channel that begins a larger allocation: its own type calls the last three. */
void gmprt_chan_init(gmprt_chan *ch, const gmprt_object_type *type, gmprt_runtime *rt,
                     size_t capacity);
void gmprt_chan_destroy(gmprt_object *object);
void gmprt_chan_shut(gmprt_object *object);
void gmprt_chan_traverse(gmprt_object *object, gmprt_traversal *traversal);

/* If a send fails after waiting, the value is in `g->waiter.value`, and is still the sender's. */
gmprt_status gmprt_chan_send_begin(gmprt_g *g, gmprt_chan *ch, gmprt_value value,
                                   gmprt_time deadline);

/* After a wait, and gmprt_chan_settle, the value is in `g->waiter.value`. */
gmprt_status gmprt_chan_recv_begin(gmprt_g *g, gmprt_chan *ch, gmprt_value *out,
                                   gmprt_time deadline);

/* The cases are waiters with `object` (NULL: off), `sending` and, to send, `value` filled in. On OK
 * or CLOSED, now or from gmprt_chan_settle, `*index` or `g->winner` is the case. The values of the
 * other sends are still the caller's. */
gmprt_status gmprt_select_begin(gmprt_runtime *rt, gmprt_g *g, gmprt_waiter *cases, size_t count,
                                gmprt_time deadline, size_t *index);

/* Timer channels (timer.c) */

/* A local timer on a clock of the given kind, which is `world` if it is a world's. Such a one must
 * never be shared. NULL when out of memory. */
gmprt_chan *gmprt_timer_new_local(gmprt_runtime *rt, gmprt_timer_kind clock,
                                  gmprt_world_clock *world, gmprt_time when, gmprt_time period);

/* The time on its clock. */
gmprt_time gmprt_timer_now(const gmprt_chan *timer);

/* Takes its value, or returns PENDING. The caller holds the lock. */
gmprt_status gmprt_timer_take(gmprt_chan *timer, gmprt_value *out);

/* gmprt_wait_begin, for a wait that also ends when a timer among the cases comes due. */
gmprt_status gmprt_timer_wait_begin(gmprt_runtime *rt, gmprt_g *g, const char *reason,
                                    const gmprt_waiter *cases, size_t count, gmprt_time deadline);

/* For a world's clock that has moved: wakes the outsiders whose timers are due. */
void gmprt_wake_timer_watchers(gmprt_heap *from, gmprt_world_clock *clock);

/* Completes a receive or select whose wait has just ended with `status`: if a timer channel came
 * due before the operation's own `deadline`, that case wins. PENDING means "begin again". */
gmprt_status gmprt_chan_settle_timers(gmprt_runtime *rt, gmprt_g *g, gmprt_time deadline);
static inline gmprt_status gmprt_chan_settle(gmprt_runtime *rt, gmprt_g *g, gmprt_status status,
                                             gmprt_time deadline) {
  return status == GMPRT_TIMEOUT ? gmprt_chan_settle_timers(rt, g, deadline) : status;
}

/* gmprt_chan_close and gmprt_timer_reset, for a caller inside heap `from`. */
gmprt_status gmprt_chan_close_from(gmprt_heap *from, gmprt_chan *ch);
bool gmprt_timer_reset_from(gmprt_heap *from, gmprt_chan *ch, gmprt_time when, gmprt_time period);

/* Calls `act` on each value that a local channel holds: those buffered, then those of blocked
 * senders. `act` may replace the value or leave by longjmp, but must not use the channel. */
void gmprt_chan_each_value(gmprt_chan *ch, void (*act)(gmprt_value *value, void *context),
                           void *context);

/* For select.c. The caller holds the lock. Each returns PENDING if the operation would have to
 * wait, and may set `*peer` to a goroutine that the caller must wake after unlocking. */
gmprt_status gmprt_chan_try_send(gmprt_chan *ch, gmprt_value value, gmprt_g **peer);
gmprt_status gmprt_chan_try_recv(gmprt_chan *ch, gmprt_value *out, gmprt_g **peer);

#endif
