/* shuffle.c: picking goroutines in a random order that a seed repeats, so that tests find races. */
#include "heap/internal.h"

enum { WINDOW = 64 }; /* Bounds the cost of one pick. */

static bool has_yielded(const gmprt_g_link *link) {
  return gmprt_load_relaxed(&((const gmprt_g *)link)->status) == GMPRT_G_YIELDED;
}

/* Chooses evenly among the first few. It stops short of a goroutine that has yielded, because a
 * yield promises that all who were ahead run first. */
static gmprt_g *take_at_random(gmprt_heap *heap) {
  gmprt_batch *ready = &heap->job.ready;
  gmprt_heap_ready_fresh(heap);
  gmprt_g_link *before = NULL;
  uint32_t seen = 1;
  for (gmprt_g_link *link = ready->head;
       link && link->next && !has_yielded(link->next) && seen < WINDOW; link = link->next)
    before = gmprt_random(&heap->job.random, ++seen) == 0 ? link : before;
  if (!before)
    return gmprt_batch_take(ready);
  gmprt_g_link *chosen = before->next;
  before->next = chosen->next;
  ready->tail = ready->tail == chosen ? before : ready->tail;
  return (gmprt_g *)chosen;
}

static void set_shuffled(gmprt_heap *heap, bool shuffled) {
  heap->world->take = shuffled ? take_at_random : gmprt_heap_take_in_order;
  heap->slow_path &= ~GMPRT_SLOW_SHUFFLE;
  heap->slow_path |= shuffled ? GMPRT_SLOW_SHUFFLE : GMPRT_SLOW_ONCE;
}

/* The counters that fairness goes by start afresh too, or earlier work would change the order. */
void gmprt_heap_seed(gmprt_heap *heap, uint64_t seed) {
  heap->job.random = gmprt_seed_random(seed);
  heap->switches += GMPRT_POLL_INTERVAL - heap->switches % GMPRT_POLL_INTERVAL;
  heap->queue.overtakings = 0;
  set_shuffled(heap, seed != 0);
}

void gmprt_heap_unseed(gmprt_heap *heap) {
  heap->job.random = (uint64_t)gmprt_clock();
  set_shuffled(heap, false);
}
