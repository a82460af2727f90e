/* runq.h: a P's queue of jobs: a fixed ring, and a slot for the job that should run next.
 *
 * Each P has its own queue so that the Ms share no lock while they have work. As in Go, the owner
 * and the thieves all take the oldest job, so no job waits behind later ones.
 *
 * Invariants:
 *   - Only the P's owner adds jobs. The owner and any number of thieves take them.
 *   - The jobs are those from `head` up to `tail`. Both only grow, and wrap together.
 *   - A taker reads its jobs first, and owns them only if its compare-and-swap of `head` succeeds.
 */
#ifndef GMPRT_RUNQ_H
#define GMPRT_RUNQ_H

#include "sched/g.h"

#ifdef GMPRT_STRESS
#define GMPRT_RUNQ_SIZE 4 /* So that tests overflow it. */
#else
#define GMPRT_RUNQ_SIZE 256 /* A power of two. */
#endif

/* Zero is empty. */
typedef struct gmprt_runq {
  atomic_uint head;        /* Written by takers. */
  atomic_uint tail;        /* Written by the owner. */
  _Atomic(gmprt_g *) next; /* Set by the owner; cleared by a taker. */
  _Atomic(gmprt_g *) ring[GMPRT_RUNQ_SIZE];
} gmprt_runq;

/* For the owner */

/* Adds `g` at the back. If the ring is full, moves its older half and `g` to `spill` instead.
 * Returns the number spilled. */
unsigned gmprt_runq_put(gmprt_runq *queue, gmprt_g *g, gmprt_batch *spill);

/* Returns NULL if the ring is empty. */
gmprt_g *gmprt_runq_get(gmprt_runq *queue);

/* Puts `g`, or NULL, in the next-slot, and returns what was there. Sequentially consistent: it
 * publishes the job, and orders that before the look at the idle Ps that follows. */
static inline gmprt_g *gmprt_runq_swap_next(gmprt_runq *queue, gmprt_g *g) {
  return atomic_exchange(&queue->next, g);
}

/* Moves the older half of the victim's ring to the owner's, which is empty. Returns the number. */
unsigned gmprt_runq_steal(gmprt_runq *queue, gmprt_runq *victim);

/* For anyone: a count that was true a moment ago. */
unsigned gmprt_runq_length(const gmprt_runq *queue);

#endif
