/* world.h: goroutines that are run in steps, on a clock of their own.
 *
 * A heap's ordinary goroutines are its root world. That runs whenever no other does, keeps the
 * program's time, and can be stepped too if it is the main heap's. Any other world runs only in a
 * step, for which it takes over the heap's run queue and its random numbers. So picking a goroutine
 * costs the same in any world, and nothing that happens outside one can change its order.
 *
 * Invariants:
 *   - The heap's queue holds goroutines of `heap->world` alone. While a heap has more worlds than
 *     its root, every wake-up goes through gmprt_heap_make_ready.
 *   - Steps nest: only a world's own goroutines run during its step, and they may step others.
 *   - A world holds a reference to itself while it has members.
 *   - All of this belongs to the thread that is inside the heap.
 */
#ifndef GMPRT_WORLD_H
#define GMPRT_WORLD_H

#include "sched/heap_job.h"
#include "sched/world_clock.h"

/* The runnable goroutines that are not in `job.ready`. queue.c gives the order. */
typedef struct gmprt_heap_queue {
  gmprt_link fresh;       /* Not yet started: the latest parent's first, each parent's in order. */
  gmprt_link *youngest;   /* The last that the running goroutine started, or `&fresh`. */
  gmprt_g *last_promoted; /* The last in `job.ready` that has not started, or NULL. */
  int32_t overtakings;    /* Goroutines lately put in front of others in `fresh`. */
  gmprt_batch set_aside;  /* See gmprt_heap_set_aside. */
  bool is_setting_aside;  /* The goroutine that is parking has just joined those. */
} gmprt_heap_queue;

typedef struct gmprt_world {
  gmprt_world_clock clock; /* A root uses only its object. */
  gmprt_heap *heap;
  gmprt_g *(*take)(gmprt_heap *heap); /* Chooses the next from the queue, on the slow path. */

  struct { /* Its share of the heap, while another world has that. */
    gmprt_batch ready;
    gmprt_heap_queue queue;
    uint64_t random;
    uint32_t switches; /* The order depends on their low bits. */
  } saved;

  struct {                     /* The step that is under way. */
    gmprt_g *caller;           /* NULL if there is none. */
    struct gmprt_world *outer; /* The caller's world, */
    gmprt_time outer_until;    /* and the end of that one's budget. */
    gmprt_time began;          /* A root's, on the program's clock. */
    bool has_preempted;        /* Its budget has run out in the middle of a goroutine. */
    uint32_t first_pick;       /* The heap's `switches` then. */
    gmprt_time looked_at;      /* The real time of the last look at the budget, */
    uint32_t stride;           /* and how many picks were then let go by. */
  } step;
  gmprt_batch next_step;     /* Have yielded, or spent the budget, during a step. */
  gmprt_waitq frame_waiters; /* Wait for the next step. */
  int64_t overruns;          /* Steps whose budget ran out. */

  struct { /* While its clock is at `time`, scripts read that as `seconds`: see gmprt_world_reach.
            */
    gmprt_time time;
    double seconds;
  } shown;

  struct { /* A goroutine that spins while the clock is stopped: see gmprt_heap_spins. */
    gmprt_time reading, since, seen;
  } spin;

  /* A root has no use for the rest. */
  gmprt_link link;     /* In the heap's `worlds`. */
  gmprt_link members;  /* Oldest first. */
  gmprt_waitq closers; /* Wait for a member to be woken, or for the last to end. */
  int64_t number;      /* From 1, in its heap. */
  bool is_seeded;      /* The end of a slice switches none of its goroutines. */
  bool is_closed;
  bool is_abandoned; /* Nobody will close it, so the heap has been notified to. */
} gmprt_world;

/* The world of a goroutine that is `in_world`. */
static inline gmprt_world *gmprt_world_of(const gmprt_g *g) {
  return (gmprt_world *)gmprt_member_of(g)->clock;
}

/* The world of any goroutine in a heap: `root`, which is that heap's, if it is in no other. */
static inline gmprt_world *gmprt_world_or_root(const gmprt_g *g, gmprt_world *root) {
  return g->in_world ? gmprt_world_of(g) : root;
}

/* Whether `g` has been canceled by the closing of its world, or may have been. */
static inline bool gmprt_world_has_canceled(const gmprt_g *g) {
  return g->in_world && gmprt_world_of(g)->is_closed && gmprt_load_relaxed(&g->canceled);
}

static inline bool gmprt_world_has_members(const gmprt_world *world) {
  return !gmprt_list_is_empty(&world->members);
}

/* Life (world.c) */

/* Prepares `world`, which is zeroed. The type's `destroy` must call gmprt_world_destroy. */
void gmprt_world_init(gmprt_world *world, const gmprt_object_type *type, gmprt_heap *heap);
void gmprt_world_destroy(gmprt_world *world);

/* Makes its selects repeatable, and keeps slices from changing its order. It has not yet run. */
void gmprt_world_seed(gmprt_world *world, uint64_t seed);

/* gmprt_heap_start, in any of the heap's worlds. Outside the root, `g` has GMPRT_MEMBER_SIZE. */
void gmprt_world_start(gmprt_world *world, gmprt_g *g);

/* For a member that has ended. This may free its world. */
void gmprt_world_leave(gmprt_g *g);

/* Moves the clock on. Returns false, having done nothing, past its range. */
bool gmprt_world_advance(gmprt_world *world, double nanoseconds);

/* `now`, the time on its clock, as scripts see it. */
static inline double gmprt_world_seconds(const gmprt_world *world, gmprt_time now) {
  return now == world->shown.time ? world->shown.seconds : gmprt_seconds(now);
}

/* For a sleep until `seconds`, which has ended at `now`. Clocks count whole nanoseconds, so one may
 * be a fraction short of a time such as 1/3. It then reads as that time, until it moves. */
void gmprt_world_reach(gmprt_world *world, gmprt_time now, double seconds);

/* Marks it closed, and cancels its members. */
void gmprt_world_cancel(gmprt_world *world);

/* Has the heap notified that this world must be closed. */
void gmprt_world_abandon(gmprt_world *world);

/* For `g`, which is closing the world, between two steps. If members wait for the outside, begins a
 * wait for one of them to be woken or come due. Otherwise moves the clock to when one has work, and
 * returns OK. */
gmprt_status gmprt_world_await_work_begin(gmprt_g *g, gmprt_world *world);

/* Steps (step.c). Only the main goroutine steps a root. */

/* Returns whether any goroutine is ready. If so the caller must park, without a wait: it is picked
 * again once none is ready, or the real time `until` has come. The world is in no step. */
bool gmprt_world_begin_step(gmprt_world *world, gmprt_time until);

/* Whether the running goroutine should give way before it begins a step. One that does nothing but
 * step never waits, and would keep the heap for good. The main goroutine's loop is the host's, and
 * slices must not change the order in a world or a test. */
bool gmprt_heap_stepper_must_yield(gmprt_heap *heap);

/* How long until a step would have work: 0 for now, GMPRT_NEVER if no timer is running. */
gmprt_time gmprt_world_time_to_work(gmprt_world *world);

/* Begins a wait for the next step of the world of `g` or, outside any, of the main heap. */
gmprt_status gmprt_frame_begin(gmprt_g *g);

/* The time of the present frame, as the running goroutine sees it. */
gmprt_time gmprt_frame_time(gmprt_heap *heap);

#endif
