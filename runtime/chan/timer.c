/* timer.c: timer channels, on any clock. chan.h has the invariants.
 *
 * A receiver adds the timer's due time to the deadlines of its own wait. But a goroutine can have a
 * deadline on no world's clock except its own. So a timer that an outsider waits on is "watched":
 * its clock lists it, and wakes the receivers when it has moved past the due time.
 */
#include "chan/chan.h"
#include "platform/clock.h"

typedef struct world_timer {
  gmprt_chan chan;
  gmprt_world_clock *clock; /* One reference. */
  gmprt_link link;          /* In that clock's `watched`, or in no list. */
} world_timer;

static void destroy_world_timer(gmprt_object *object) {
  world_timer *timer = (world_timer *)object;
  if (gmprt_is_linked(&timer->link))
    gmprt_list_remove(&timer->link);
  gmprt_release(timer->clock);
  gmprt_chan_destroy(object);
}

static gmprt_chan *new_world_timer(gmprt_world_clock *clock) {
  static const gmprt_object_type type = {"channel", destroy_world_timer};
  world_timer *timer = malloc(sizeof *timer);
  if (!timer)
    return NULL;
  gmprt_chan_init(&timer->chan, &type, clock->object.rt, 1);
  gmprt_retain(clock);
  timer->clock = clock;
  timer->link.next = NULL;
  return &timer->chan;
}

gmprt_chan *gmprt_timer_new_local(gmprt_runtime *rt, gmprt_timer_kind clock,
                                  gmprt_world_clock *world, gmprt_time when, gmprt_time period) {
  gmprt_chan *ch =
      clock == GMPRT_WORLD_TIMERS ? new_world_timer(world) : gmprt_chan_new_local(rt, 1);
  if (ch) {
    ch->is_timer = ch->is_receive_only = true;
    ch->clock = (uint8_t)clock;
    ch->when = when;
    ch->period = period;
  }
  return ch;
}

gmprt_time gmprt_timer_now(const gmprt_chan *timer) {
  if (timer->clock == GMPRT_WORLD_TIMERS)
    return ((const world_timer *)timer)->clock->now;
  return timer->clock == GMPRT_REAL_TIMERS ? gmprt_clock() : gmprt_now(timer->object.rt);
}

/* Delivers the time at which the timer came due, and skips the ticks that have passed since. */
GMPRT_NOINLINE gmprt_status gmprt_timer_take(gmprt_chan *timer, gmprt_value *out) {
  gmprt_time late = gmprt_timer_now(timer) - timer->when, period = timer->period;
  if (late < 0)
    return GMPRT_PENDING;
  *out = (gmprt_value){.as.number = gmprt_seconds(timer->when), .kind = GMPRT_FLOAT};
  timer->when = period ? gmprt_time_add(timer->when + late - late % period, period) : GMPRT_NEVER;
  return GMPRT_OK;
}

/* Waiting */

/* NULL unless the case is a timer. */
static gmprt_chan *timer_of(const gmprt_waiter *waiter) {
  gmprt_chan *ch = (gmprt_chan *)waiter->object;
  return ch && ch->is_timer ? ch : NULL;
}

GMPRT_NOINLINE gmprt_status gmprt_timer_wait_begin(gmprt_runtime *rt, gmprt_g *g,
                                                   const char *reason, const gmprt_waiter *cases,
                                                   size_t count, gmprt_time deadline) {
  gmprt_deadlines all = GMPRT_NO_DEADLINES;
  if (deadline <= GMPRT_NOWAIT)
    return GMPRT_TIMEOUT;
  gmprt_deadlines_add(&all, deadline);
  for (size_t i = 0; i < count; i++) {
    gmprt_chan *ch = timer_of(&cases[i]);
    world_timer *of_world = ch && ch->clock == GMPRT_WORLD_TIMERS ? (world_timer *)ch : NULL;
    if (of_world && of_world->clock != gmprt_world_clock_of(g)) {
      if (!gmprt_is_linked(&of_world->link))
        gmprt_list_append(&of_world->clock->watched, &of_world->link);
    } else if (ch) {
      gmprt_deadlines_add(&all, ch->when);
    }
  }
  return gmprt_wait_begin_until(rt, g, reason, &all);
}

void gmprt_wake_timer_watchers(gmprt_heap *from, gmprt_world_clock *clock) {
  gmprt_batch woken = {0};
  for (gmprt_link *link = clock->watched.next, *next; link != &clock->watched; link = next) {
    gmprt_chan *ch = &gmprt_container_of(link, world_timer, link)->chan;
    next = link->next;
    if (ch->when <= clock->now)
      gmprt_waitq_claim_all(&ch->object, &ch->receivers, GMPRT_PENDING, &woken);
    if (gmprt_list_is_empty(&ch->receivers))
      gmprt_list_remove(link);
  }
  gmprt_wake_all(from, &woken);
}

/* How long ago `when` was; negative if it is yet to come. Each running clock is read once, into
 * `now`, so that its times keep their order. */
static gmprt_time lateness(gmprt_runtime *rt, gmprt_deadlines *now, const gmprt_world_clock *world,
                           gmprt_time when) {
  gmprt_timer_kind kind = gmprt_timer_kind_of(when);
  if (when == GMPRT_NEVER)
    return -1;
  if (kind == GMPRT_WORLD_TIMERS)
    return world ? world->now - when : -1;
  if (now->on[kind] == GMPRT_NEVER)
    now->on[kind] = kind == GMPRT_REAL_TIMERS ? gmprt_clock() : gmprt_now(rt);
  return now->on[kind] - when;
}

/* The timer that has been due for longest wins, however late the goroutine has woken. */
GMPRT_NOINLINE gmprt_status gmprt_chan_settle_timers(gmprt_runtime *rt, gmprt_g *g,
                                                     gmprt_time deadline) {
  gmprt_deadlines now = GMPRT_NO_DEADLINES;
  gmprt_waiter *first = NULL;
  gmprt_time latest = lateness(rt, &now, gmprt_world_clock_of(g), deadline);
  for (gmprt_waiter *waiter = g->waiters; waiter < g->waiters + g->waiter_count; waiter++) {
    gmprt_chan *ch = timer_of(waiter);
    if (!ch)
      continue;
    bool is_of_world = ch->clock == GMPRT_WORLD_TIMERS;
    gmprt_object_lock(&ch->object);
    gmprt_time late = lateness(rt, &now, is_of_world ? ((world_timer *)ch)->clock : NULL, ch->when);
    gmprt_object_unlock(&ch->object);
    if (late >= 0 && late >= latest) {
      latest = late;
      first = waiter;
    }
  }
  if (!first)
    return latest < 0 ? GMPRT_PENDING : GMPRT_TIMEOUT;
  g->winner = (uint16_t)(first - g->waiters);
  gmprt_object_lock(first->object);
  gmprt_status status = gmprt_timer_take((gmprt_chan *)first->object, &first->value);
  gmprt_object_unlock(first->object);
  return status;
}

bool gmprt_timer_reset_from(gmprt_heap *from, gmprt_chan *ch, gmprt_time when, gmprt_time period) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&ch->object);
  bool was_active = ch->when != GMPRT_NEVER;
  if (ch->is_timer) {
    ch->when = when;
    ch->period = period;
    gmprt_waitq_claim_all(&ch->object, &ch->receivers, GMPRT_PENDING, &woken);
  }
  gmprt_object_unlock(&ch->object);
  gmprt_wake_all(from, &woken);
  return was_active;
}

bool gmprt_timer_reset(gmprt_chan *timer, gmprt_time when, gmprt_time period) {
  if (timer->clock == GMPRT_REAL_TIMERS)
    when = gmprt_as_real(timer->object.rt, when);
  return gmprt_timer_reset_from(NULL, timer, when, period);
}
