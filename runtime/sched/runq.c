/* runq.c: the ring that runq.h describes.
 *
 * Storing `tail` releases the slots before it, and a thief's load of `tail` acquires them.
 * Advancing `head` releases the taker's reads, and the owner acquires `head` before it reuses
 * those slots. Slots are relaxed atomics, since a thief that is about to lose may read one as it is
 * rewritten.
 */
#include "sched/runq.h"

enum { HALF = GMPRT_RUNQ_SIZE / 2 };

static _Atomic(gmprt_g *) *slot(gmprt_runq *queue, unsigned position) {
  return &queue->ring[position % GMPRT_RUNQ_SIZE];
}

static unsigned load_head(const gmprt_runq *queue) {
  return atomic_load_explicit(&queue->head, memory_order_acquire);
}

/* Takes `count` jobs, unless another taker has moved `head` since the caller read it. */
static bool advance_head(gmprt_runq *queue, unsigned head, unsigned count) {
  gmprt_race_point();
  return atomic_compare_exchange_strong_explicit(&queue->head, &head, head + count,
                                                 memory_order_release, memory_order_relaxed);
}

/* Spilling half, and not one job, means that the global lock is taken once for many jobs. */
unsigned gmprt_runq_put(gmprt_runq *queue, gmprt_g *g, gmprt_batch *spill) {
  unsigned tail = gmprt_load_relaxed(&queue->tail);
  for (unsigned head; tail - (head = load_head(queue)) == GMPRT_RUNQ_SIZE;) {
    if (advance_head(queue, head, HALF)) { /* Only we write slots, so they can be read after. */
      for (unsigned i = 0; i < HALF; i++)
        gmprt_batch_add(spill, gmprt_load_relaxed(slot(queue, head + i)));
      gmprt_batch_add(spill, g);
      return HALF + 1;
    }
  }
  gmprt_store_relaxed(slot(queue, tail), g);
  gmprt_race_point();
  atomic_store_explicit(&queue->tail, tail + 1, memory_order_release);
  return 0;
}

/* Even the owner needs the compare-and-swap, because thieves take from the same end. */
gmprt_g *gmprt_runq_get(gmprt_runq *queue) {
  for (unsigned head; (head = load_head(queue)) != gmprt_load_relaxed(&queue->tail);) {
    gmprt_g *g = gmprt_load_relaxed(slot(queue, head));
    if (advance_head(queue, head, 1))
      return g;
  }
  return NULL;
}

/* Taking half evens the two queues out, so the thief need not come back soon. It copies the jobs
 * past its own `tail`, where nobody looks, and publishes them only once they are its own. */
unsigned gmprt_runq_steal(gmprt_runq *queue, gmprt_runq *victim) {
  unsigned tail = gmprt_load_relaxed(&queue->tail);
  for (;;) {
    unsigned head = load_head(victim);
    gmprt_race_point();
    unsigned length = atomic_load_explicit(&victim->tail, memory_order_acquire) - head;
    unsigned count = length - length / 2;
    if (count == 0)
      return 0;
    if (count > HALF) /* The ring moved on between the two loads. */
      continue;
    for (unsigned i = 0; i < count; i++)
      gmprt_store_relaxed(slot(queue, tail + i), gmprt_load_relaxed(slot(victim, head + i)));
    if (advance_head(victim, head, count)) {
      atomic_store_explicit(&queue->tail, tail + count, memory_order_release);
      return count;
    }
  }
}

/* Sequentially consistent, to pair with gmprt_runq_swap_next when an M goes idle. */
unsigned gmprt_runq_length(const gmprt_runq *queue) {
  unsigned next = atomic_load(&queue->next) != NULL;
  unsigned head = atomic_load(&queue->head);
  unsigned length = atomic_load(&queue->tail) - head;
  return next + (length < GMPRT_RUNQ_SIZE ? length : GMPRT_RUNQ_SIZE);
}
