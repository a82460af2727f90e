/* world_clock.h: all that waits, timers and channels know of a world: its clock.
 *
 * A world is a set of goroutines in one heap, its members, with a clock that moves only by hand.
 * heap/world.h has the rest. A world time does not say which world it is of. In a deadline it is
 * the waiting goroutine's own; a timer channel or a rate limiter points to its clock.
 *
 * Invariant: all of this belongs to the thread that is inside the world's heap.
 */
#ifndef GMPRT_WORLD_CLOCK_H
#define GMPRT_WORLD_CLOCK_H

#include "sched/timers.h"

typedef struct gmprt_world_clock {
  gmprt_object object; /* Local. Its references are the whole world's. */
  gmprt_time now;
  double carry;             /* See gmprt_clock_add. */
  gmprt_timer_queue timers; /* Of its members' waits. */
  gmprt_g *latest;          /* Has the entry that was last added there, if that is left. */
  gmprt_link watched;       /* Its timer channels on which an outsider may be waiting. */
} gmprt_world_clock;

/* A G has no room to spare, so a member's record is a longer one, which ends with this. */
typedef struct gmprt_member {
  gmprt_world_clock *clock;
  uint32_t timer;   /* As `g->timers`, for the clock's queue. */
  gmprt_link peers; /* While it has a timer: a ring of those who share its entry. See timers.c. */
  gmprt_link link;  /* In its world's `members`. */
} gmprt_member;

/* Where that lies. The G, and what its language adds to it, come before. */
enum { GMPRT_MEMBER_OFFSET = 184, GMPRT_MEMBER_SIZE = GMPRT_MEMBER_OFFSET + sizeof(gmprt_member) };

static inline gmprt_member *gmprt_member_of(const gmprt_g *g) {
  gmprt_check(g->in_world);
  return (gmprt_member *)(void *)((char *)g + GMPRT_MEMBER_OFFSET);
}

static inline gmprt_g *gmprt_member_at(gmprt_link *link) {
  return (gmprt_g *)(void *)((char *)gmprt_container_of(link, gmprt_member, link) -
                             GMPRT_MEMBER_OFFSET);
}

/* NULL outside a world. */
static inline gmprt_world_clock *gmprt_world_clock_of(const gmprt_g *g) {
  return g->in_world ? gmprt_member_of(g)->clock : NULL;
}

/* The time as `g` sees it: its world's, or else the program's. */
static inline gmprt_time gmprt_now_for(gmprt_runtime *rt, const gmprt_g *g) {
  return g->in_world ? gmprt_member_of(g)->clock->now : gmprt_now(rt);
}

#endif
