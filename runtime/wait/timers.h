/* timers.h: sleeping goroutines, ordered by deadline in a four-way heap.
 *
 * Invariants:
 *   - A goroutine is in at most one set, and `g->timer` is its position there plus one.
 *   - The set's owner provides the locking.
 */
#ifndef GMPRT_TIMERS_H
#define GMPRT_TIMERS_H

#include "wait/wait.h"

typedef struct gmprt_timer {
  gmprt_time when;
  gmprt_g *g;
} gmprt_timer;

/* Zero is empty. */
typedef struct gmprt_timers {
  gmprt_timer *entries;
  uint32_t count, room;
} gmprt_timers;

static inline gmprt_time gmprt_timers_next(const gmprt_timers *timers) {
  return timers->count ? timers->entries[0].when : GMPRT_NEVER;
}

/* Makes room for `count` entries in all. Returns false when out of memory. */
bool gmprt_timers_reserve(gmprt_timers *timers, size_t count);

/* There must be room. */
void gmprt_timers_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when);
void gmprt_timers_remove(gmprt_timers *timers, gmprt_g *g);

/* Removes and returns a goroutine that is due at `now`, or returns NULL. */
gmprt_g *gmprt_timers_take_due(gmprt_timers *timers, gmprt_time now);

void gmprt_timers_free(gmprt_timers *timers);

#endif
