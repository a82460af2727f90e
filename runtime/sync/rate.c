/* rate.c: a token bucket whose waiters are served in order.
 *
 * The bucket is one number, the time at which it will be full again, so nothing runs in the
 * background. Nor are tokens reserved ahead: only the oldest waiter watches the clock, and it takes
 * its token when it runs. So a waiter that gives up costs the others nothing, and a heap that has
 * been held up does not let all its waiters through at once.
 *
 * Invariants:
 *   - `oldest` waits at the head of the queue, and alone sets a timer.
 *   - `oldest` is NULL only if nobody waits.
 */
#include "sched/world_clock.h"
#include "sync/sync.h"

/* Timers fire a little late. Up to this much is not charged, or the rate would fall short. */
#define FORGIVEN_LATENESS (2.0 * GMPRT_MILLISECOND)

/* Times are in nanoseconds, with fractions, as the interval need not be a whole number of them. */
struct gmprt_rate {
  gmprt_queue queue;
  double interval;   /* Constant. Between tokens. */
  double depth;      /* Constant. How long before the bucket is full it first holds a token. */
  gmprt_time origin; /* The start of the clock that `full_at` counts from. */
  double full_at;
  gmprt_g *oldest;
  const gmprt_world_clock *clock; /* Constant. NULL for the program's. */
};

static const gmprt_object_type rate_type = {"rate limiter", gmprt_queue_free, gmprt_queue_shut};

static double later(double a, double b) { return a > b ? a : b; }

gmprt_rate *gmprt_rate_new_local(gmprt_runtime *rt, double per_second, int64_t burst) {
  gmprt_rate *rate = gmprt_queue_new(rt, &rate_type, sizeof *rate);
  if (!rate)
    return NULL;
  rate->interval = (double)GMPRT_SECOND / later(per_second, 1e-10);
  rate->depth = rate->interval * (double)(burst - 1);
  return rate;
}

gmprt_rate *gmprt_rate_new(gmprt_runtime *rt, double per_second, int64_t burst) {
  bool valid = per_second > 0 && burst >= 1;
  return valid ? gmprt_queue_shared(gmprt_rate_new_local(rt, per_second, burst)) : NULL;
}

gmprt_rate *gmprt_rate_copy_for(const gmprt_rate *model, const gmprt_g *member) {
  gmprt_rate *rate = gmprt_queue_new(model->queue.object.rt, &rate_type, sizeof *rate);
  if (!rate)
    return NULL;
  rate->interval = model->interval;
  rate->depth = model->depth;
  rate->clock = gmprt_world_clock_of(member);
  return rate;
}

static gmprt_time now_of(const gmprt_rate *rate) {
  return rate->clock ? rate->clock->now : gmprt_now(rate->queue.object.rt);
}

/* When the next token can be had. */
static gmprt_time due(const gmprt_rate *rate) {
  double when = later(rate->full_at - rate->depth, 0);
  return when >= (double)GMPRT_ERA ? GMPRT_NEVER : rate->origin + (gmprt_time)when;
}

static bool take_token(gmprt_rate *rate, double forgiven) {
  gmprt_time now = now_of(rate);
  gmprt_time elapsed = now % GMPRT_ERA;
  if (rate->origin != now - elapsed) { /* At first, and when a test begins or ends, it is full. */
    rate->origin = now - elapsed;
    rate->full_at = 0;
  }
  if (now < due(rate))
    return false;
  rate->full_at = later(rate->full_at, (double)elapsed - forgiven) + rate->interval;
  return true;
}

bool gmprt_rate_allow(gmprt_rate *rate) {
  gmprt_object_lock(&rate->queue.object);
  bool allowed = !rate->oldest && take_token(rate, 0);
  gmprt_object_unlock(&rate->queue.object);
  return allowed;
}

/* Takes a token for `g` if it may have one, and otherwise begins a wait. Caller holds the lock. */
static gmprt_status take_or_wait(gmprt_g *g, gmprt_rate *rate, gmprt_time deadline) {
  gmprt_queue *queue = &rate->queue;
  if (rate->oldest && rate->oldest != g)
    return gmprt_wait_on(g, &queue->object, &queue->waiters, "rate wait", deadline);
  if (take_token(rate, rate->oldest ? FORGIVEN_LATENESS : 0))
    return GMPRT_OK;
  gmprt_status status = gmprt_wait_on(g, &queue->object, &queue->waiters, "rate wait",
                                      gmprt_earlier(deadline, due(rate)));
  if (status == GMPRT_PENDING) {
    rate->oldest = g;
    gmprt_waitq_move_to_front(&queue->waiters, g);
  }
  return status;
}

gmprt_status gmprt_rate_wait_begin(gmprt_g *g, gmprt_rate *rate, gmprt_time deadline,
                                   gmprt_status ended) {
  gmprt_queue *queue = &rate->queue;
  gmprt_status status = ended;
  gmprt_waiter *next = NULL;
  gmprt_object_lock(&queue->object);
  if (ended == GMPRT_PENDING || (ended == GMPRT_TIMEOUT && now_of(rate) < deadline))
    status = take_or_wait(g, rate, deadline);
  if (status != GMPRT_PENDING && rate->oldest == g) {
    next = gmprt_waitq_claim(&queue->object, &queue->waiters, GMPRT_PENDING);
    rate->oldest = next ? next->g : NULL;
  }
  gmprt_object_unlock(&queue->object);
  if (next)
    gmprt_wake(g->heap, next->g);
  return status;
}

gmprt_status gmprt_rate_wait(gmprt_rate *rate, gmprt_time deadline) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  if (gmprt_is_canceled(rate->queue.object.rt, g))
    return GMPRT_CANCELED;
  gmprt_status status = gmprt_rate_wait_begin(g, rate, deadline, GMPRT_PENDING);
  while (status == GMPRT_PENDING)
    status = gmprt_rate_wait_begin(g, rate, deadline, gmprt_await(g, status));
  return status;
}
