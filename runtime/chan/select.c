/* select.c: waiting for the first of several channel operations.
 *
 * Invariants:
 *   - All the shared channels are locked at once, so a select sees one instant: it never reports
 *     that nothing is ready while something was ready throughout.
 *   - They are locked in order of address, each once, so selects cannot deadlock with each other.
 *   - Cases are tried in a random order, so among those that are ready each is equally likely.
 */
#include "chan/chan.h"
#include "sched/heap_job.h"

enum { FEW = 16, WIDEST_GAP = 9841 /* The gaps are 1, 4, 13, 40 and so on. */ };

/* The channel at position `rank` of the lock order. */
static gmprt_object *ranked(const gmprt_waiter *cases, size_t rank) {
  return cases[cases[rank].lock_order].object;
}

/* Puts case `index` in the lock order at `rank`, or as many times `gap` before that as its address
 * requires. */
static inline void insert(gmprt_waiter *cases, size_t index, size_t rank, size_t gap) {
  for (; rank >= gap && (uintptr_t)ranked(cases, rank - gap) > (uintptr_t)cases[index].object;
       rank -= gap)
    cases[rank].lock_order = cases[rank - gap].lock_order;
  cases[rank].lock_order = (uint16_t)index;
}

/* A Shell sort: qsort cannot sort one field of an array, and may allocate. */
static GMPRT_NOINLINE void sort_lock_order(gmprt_waiter *cases, size_t count) {
  for (size_t gap = WIDEST_GAP; gap > 0; gap /= 3)
    for (size_t rank = gap; rank < count; rank++)
      insert(cases, cases[rank].lock_order, rank, gap);
}

/* Numbers the cases. Returns how many have a shared channel; those make up the lock order.
 * A few are sorted as they come. */
static size_t order_cases(gmprt_waiter *cases, size_t count) {
  size_t shared = 0;
  for (size_t i = 0; i < count; i++) {
    cases[i].poll_order = (uint16_t)i;
    if (!cases[i].object || !cases[i].object->shared)
      continue;
    if (count <= FEW)
      insert(cases, i, shared++, 1);
    else
      cases[shared++].lock_order = (uint16_t)i;
  }
  if (count > FEW)
    sort_lock_order(cases, shared);
  return shared;
}

static inline void each_lock(const gmprt_waiter *cases, size_t shared, void (*act)(gmprt_lock *)) {
  for (size_t rank = 0; rank < shared; rank++)
    if (rank == 0 || ranked(cases, rank) != ranked(cases, rank - 1))
      act(&ranked(cases, rank)->lock);
}

static uint64_t *random_state(const gmprt_g *g) {
  static _Thread_local uint64_t state;
  if (g->kind == GMPRT_G_IN_HEAP)
    return &gmprt_job_of(g->heap)->random;
  if (state == 0)
    state = (uint64_t)gmprt_clock();
  return &state;
}

/* Draws cases at random until one is ready, so it shuffles only as far as it has to look. */
static gmprt_status try_cases(uint64_t *random, gmprt_waiter *cases, size_t count, size_t *index,
                              gmprt_g **peer) {
  for (size_t left = count; left > 0; left--) {
    uint16_t *drawn = &cases[gmprt_random(random, (uint32_t)left)].poll_order;
    *index = *drawn;
    *drawn = cases[left - 1].poll_order;
    gmprt_waiter *chosen = &cases[*index];
    gmprt_chan *ch = (gmprt_chan *)chosen->object;
    if (!ch)
      continue;
    gmprt_status status = chosen->sending ? gmprt_chan_try_send(ch, chosen->value, peer)
                                          : gmprt_chan_try_recv(ch, &chosen->value, peer);
    if (status != GMPRT_PENDING)
      return status;
  }
  return GMPRT_PENDING;
}

static gmprt_status wait_for_cases(gmprt_runtime *rt, gmprt_g *g, gmprt_waiter *cases, size_t count,
                                   gmprt_time deadline) {
  bool has_timer = false;
  for (size_t i = 0; i < count; i++)
    if (cases[i].object)
      has_timer |= ((gmprt_chan *)cases[i].object)->is_timer;
  gmprt_status status = has_timer ? gmprt_timer_wait_begin(rt, g, "select", cases, count, deadline)
                                  : gmprt_wait_begin(rt, g, "select", deadline);
  if (status != GMPRT_PENDING)
    return status;
  g->waiters = cases;
  g->waiter_count = (uint16_t)count;
  for (size_t i = 0; i < count; i++) {
    gmprt_chan *ch = (gmprt_chan *)cases[i].object;
    if (ch)
      gmprt_wait_enqueue(g, &cases[i], cases[i].sending ? &ch->senders : &ch->receivers);
  }
  return GMPRT_PENDING;
}

gmprt_status gmprt_select_begin(gmprt_runtime *rt, gmprt_g *g, gmprt_waiter *cases, size_t count,
                                gmprt_time deadline, size_t *index) {
  gmprt_g *peer = NULL;
  size_t shared = order_cases(cases, count);
  each_lock(cases, shared, gmprt_lock_acquire);
  gmprt_status status = try_cases(random_state(g), cases, count, index, &peer);
  if (status == GMPRT_PENDING)
    status = wait_for_cases(rt, g, cases, count, deadline);
  each_lock(cases, shared, gmprt_lock_release);
  if (peer)
    gmprt_wake(g->heap, peer);
  return status;
}

static gmprt_status select_waiters(gmprt_runtime *rt, gmprt_waiter *cases, size_t count,
                                   gmprt_time deadline, size_t *index) {
  gmprt_caller room;
  gmprt_g *g = gmprt_self(&room);
  gmprt_status status;
  do {
    status = gmprt_select_begin(rt, g, cases, count, deadline, index);
    if (status != GMPRT_PENDING)
      return status;
    status = gmprt_chan_settle(rt, g, gmprt_await(g, status), deadline);
    *index = g->winner;
  } while (status == GMPRT_PENDING);
  return status;
}

GMPRT_HOT gmprt_status gmprt_select(gmprt_case *cases, size_t count, gmprt_time deadline,
                                    size_t *index) {
  gmprt_runtime *rt = NULL;
  for (size_t i = 0; i < count && !rt; i++)
    rt = cases[i].chan ? cases[i].chan->object.rt : NULL;
  if (!rt || count > GMPRT_MAX_CASES)
    return GMPRT_INVALID;
  gmprt_waiter few[FEW];
  gmprt_waiter *waiters = count <= FEW ? few : malloc(count * sizeof *waiters);
  if (!waiters)
    return GMPRT_NOMEM;
  for (size_t i = 0; i < count; i++) {
    waiters[i].object = (gmprt_object *)cases[i].chan;
    waiters[i].sending = cases[i].send;
    waiters[i].value = cases[i].value;
  }
  gmprt_status status = select_waiters(rt, waiters, count, deadline, index);
  if (status == GMPRT_OK)
    cases[*index].value = waiters[*index].value;
  if (waiters != few)
    free(waiters);
  return status;
}
