/* timers.c: each queue is a priority queue in an array, with four children to a node as in Go. That
 * halves the depth of a binary tree, and the children lie together in the cache. */
#include "sched/timers.h"

enum { ARITY = 4 };

static bool precedes(const gmprt_timer *a, const gmprt_timer *b) {
  return a->when != b->when ? a->when < b->when : a->serial < b->serial;
}

/* Every move goes through here, so that the G always knows where its timer is. */
static void place(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  queue->entries[index] = *timer;
  timer->g->timers[gmprt_timer_kind_of(timer->when)] = (uint32_t)index + 1;
}

/* These two move a hole at `index` to where `timer` belongs, and return its place. */
static size_t sift_up(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  while (index > 0) {
    size_t parent = (index - 1) / ARITY;
    if (precedes(&queue->entries[parent], timer))
      break;
    place(queue, index, &queue->entries[parent]);
    index = parent;
  }
  return index;
}

static size_t sift_down(gmprt_timer_queue *queue, size_t index, const gmprt_timer *timer) {
  for (size_t first; (first = index * ARITY + 1) < queue->count;) {
    size_t end = first + ARITY < queue->count ? first + ARITY : queue->count;
    size_t earliest = first;
    for (size_t child = first + 1; child < end; child++)
      earliest = precedes(&queue->entries[child], &queue->entries[earliest]) ? child : earliest;
    if (precedes(timer, &queue->entries[earliest]))
      break;
    place(queue, index, &queue->entries[earliest]);
    index = earliest;
  }
  return index;
}

bool gmprt_timers_reserve(gmprt_timers *timers, gmprt_timer_kind kind, size_t more) {
  gmprt_timer_queue *queue = &timers->queues[kind];
  size_t count = queue->count + more;
  if (gmprt_likely(count <= queue->room))
    return true;
  gmprt_timer *entries =
      count > UINT32_MAX / 2 ? NULL : realloc(queue->entries, 2 * count * sizeof *entries);
  if (!entries)
    return false;
  queue->entries = entries;
  queue->room = (uint32_t)(2 * count);
  return true;
}

void gmprt_timers_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when) {
  if (when == GMPRT_NEVER)
    return;
  gmprt_timer timer = {when, timers->serial++, g};
  gmprt_timer_queue *queue = &timers->queues[gmprt_timer_kind_of(when)];
  gmprt_assert(queue->count < queue->room && g->timers[gmprt_timer_kind_of(when)] == 0);
  place(queue, sift_up(queue, queue->count++, &timer), &timer);
}

/* Most timers are timeouts that never fire. Each G knows its places, so removal needs no search. */
GMPRT_NOINLINE void gmprt_timers_remove(gmprt_timers *timers, gmprt_g *g) {
  for (int kind = 0; kind < 2; kind++) {
    if (g->timers[kind] == 0)
      continue;
    gmprt_timer_queue *queue = &timers->queues[kind];
    size_t hole = g->timers[kind] - 1;
    gmprt_timer last = queue->entries[--queue->count];
    g->timers[kind] = 0;
    if (hole < queue->count)
      place(queue, sift_down(queue, sift_up(queue, hole, &last), &last), &last);
  }
}

gmprt_g *gmprt_timers_take_due(gmprt_timers *timers, gmprt_runtime *rt, gmprt_time now) {
  if (gmprt_timers_next(timers, rt) > now)
    return NULL;
  bool is_real = gmprt_timers_first(timers, GMPRT_REAL_TIMERS) <= now;
  gmprt_g *g = timers->queues[is_real ? GMPRT_REAL_TIMERS : GMPRT_PROGRAM_TIMERS].entries[0].g;
  gmprt_timers_remove(timers, g);
  return g;
}

void gmprt_timers_free(gmprt_timers *timers) {
  free(timers->queues[0].entries);
  free(timers->queues[1].entries);
  *timers = (gmprt_timers){0};
}
