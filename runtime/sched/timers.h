/* timers.h: sleeping goroutines, ordered by deadline. Equal deadlines come due in the order set.
 *
 * Real deadlines and the program's cannot be compared, so each kind has a queue. A goroutine may be
 * in both: a read with a timeout, inside gmp.timeout. A member of a world may be in its world's
 * queue too, which these functions take for a third kind.
 *
 * Invariants:
 *   - A goroutine is in at most one set, and `g->timers` holds its positions there plus one.
 *   - The set's owner provides the locking.
 */
#ifndef GMPRT_TIMERS_H
#define GMPRT_TIMERS_H

#include "sched/clock.h"
#include "sched/wait.h"

typedef struct gmprt_timer {
  gmprt_time when;
  uint64_t serial;
  gmprt_g *g;
} gmprt_timer;

typedef struct gmprt_timer_queue {
  gmprt_timer *entries;
  uint32_t count, room;
} gmprt_timer_queue;

/* Zero is empty. */
typedef struct gmprt_timers {
  gmprt_timer_queue queues[2]; /* By kind. */
  uint64_t serial;
} gmprt_timers;

static inline gmprt_time gmprt_timer_queue_first(const gmprt_timer_queue *queue) {
  return queue->count ? queue->entries[0].when : GMPRT_NEVER;
}

static inline size_t gmprt_timers_count(const gmprt_timers *timers) {
  return (size_t)timers->queues[0].count + timers->queues[1].count;
}

static inline gmprt_time gmprt_timers_first(const gmprt_timers *timers, gmprt_timer_kind kind) {
  return gmprt_timer_queue_first(&timers->queues[kind]);
}

/* When the next of either kind comes due, on the real clock. */
static inline gmprt_time gmprt_timers_next(const gmprt_timers *timers, gmprt_runtime *rt) {
  return gmprt_earlier(gmprt_timers_first(timers, GMPRT_REAL_TIMERS),
                       gmprt_real_deadline(rt, gmprt_timers_first(timers, GMPRT_PROGRAM_TIMERS)));
}

/* Makes room for `more` timers of one kind. Returns false when out of memory. */
bool gmprt_timers_reserve(gmprt_timers *timers, gmprt_timer_kind kind, size_t more);

/* There must be room. GMPRT_NEVER is ignored. */
void gmprt_timers_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when);

/* The same, but it makes the room. Returns false when out of memory. */
bool gmprt_timers_try_add(gmprt_timers *timers, gmprt_g *g, gmprt_time when);

/* Sets a timer for each deadline; or none, and returns false, when out of memory. */
bool gmprt_timers_add_all(gmprt_timers *timers, gmprt_g *g, const gmprt_deadlines *deadlines);

/* Not counting one on its world's clock. */
static inline bool gmprt_has_timers(const gmprt_g *g) { return g->timers[0] | g->timers[1]; }

/* Removes whichever `g` has. */
void gmprt_timers_remove(gmprt_timers *timers, gmprt_g *g);

/* Removes and returns a goroutine that is due at `now` on the real clock, or returns NULL. */
gmprt_g *gmprt_timers_take_due(gmprt_timers *timers, gmprt_runtime *rt, gmprt_time now);

void gmprt_timers_free(gmprt_timers *timers);

#endif
