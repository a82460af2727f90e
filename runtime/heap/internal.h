/* internal.h: what the files of heap/ share with each other, with trace/ and with open.c. */
#ifndef GMPRT_HEAP_INTERNAL_H
#define GMPRT_HEAP_INTERNAL_H

#include "heap/heap.h"
#include "netpoll/netpoll.h"
#include "platform/poller.h"
#include "sched/scheduler.h"

/* In picks. Each is a power of two, and divides the next. */
enum {
  GMPRT_FRESH_INTERVAL = 8,      /* Prefers a goroutine that has not started. */
  GMPRT_SLOW_PATH_INTERVAL = 64, /* Takes the slow path, which looks at the timers. */
  GMPRT_POLL_INTERVAL = 1024     /* It looks at its descriptors. */
};

/* The host's side of the main heap. It belongs to the thread that is inside that heap. */
typedef struct gmprt_host {
  gmprt_stack stack; /* The main goroutine's, which is the thread's own. */
  gmprt_stack_cache lua_stacks;
  gmprt_preempt_timer *preempt_timer;
  gmprt_time slice; /* What the preemption timer is set for. */
  uint64_t thread;  /* The serial number of the thread that it ticks on, or 0. */
  atomic_bool changed_thread;
  gmprt_spin_backoff spin_backoff;
  bool has_rested;     /* The last sleep was a short one that nothing disturbed. */
  gmprt_time reminder; /* See gmprt_heap_remind. 0 for none. */

  gmprt_time slept;       /* Since the last step, with goroutines waiting for the next. */
  gmprt_time cpu_at_step; /* The heap's `cpu` when that step ended. */
  bool has_pollfd;        /* The host has asked for a descriptor to watch. */
} gmprt_host;

/* The goroutines of other heaps that wait for the main heap's next step. */
typedef struct gmprt_frames {
  gmprt_object object; /* Shared, and never released. Its lock guards the rest. */
  gmprt_waitq waiters;
  atomic_bool has_waiters; /* May be read unlocked. */
} gmprt_frames;

/* A runtime's heaps. */
typedef struct gmprt_heaps {
  gmprt_lock lock; /* Guards the next two. */
  gmprt_link list; /* All but the main heap. */
  int64_t launched;
  GMPRT_ALONE atomic_bool sampling; /* See gmprt_set_sampling. */
  GMPRT_ALONE gmprt_frames frames;
  GMPRT_ALONE gmprt_host host;
} gmprt_heaps;

static inline gmprt_heap *gmprt_heap_at(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_heap, spawned.link);
}

/* heap.c */

extern const gmprt_heap_job_ops gmprt_heap_hooks;

void gmprt_heap_init(gmprt_heap *heap, gmprt_runtime *rt, const gmprt_heap_ops *ops);

/* Runs goroutines, starting from the M's stack `g0`, until the heap must leave that M. */
void gmprt_heap_dispatch(gmprt_heap *heap, gmprt_stack *g0);

/* Turns the quick way to wake a sibling on or off. A trace and worlds each need the other. */
void gmprt_heap_choose_wake_path(gmprt_heap *heap);

/* Tells the trace that `g` is about to run, first catching up with one that has begun or ended. */
void gmprt_heap_trace_run(gmprt_heap *heap, gmprt_g *g);

/* queue.c */

/* Takes the next goroutine in the usual order, or returns NULL. */
gmprt_g *gmprt_heap_take_in_order(gmprt_heap *heap);

/* Collects what has arrived or come due, and takes the next goroutine, or returns NULL. */
gmprt_g *gmprt_heap_take(gmprt_heap *heap);

/* For a heap with nothing to run, on the thread that owns `backoff`. If its last wait was for a
 * stream, pauses for a few microseconds, and returns true. */
bool gmprt_heap_await_batch(gmprt_heap *heap, const gmprt_spin_backoff *backoff);

/* Puts those that have not started behind the woken, in order. */
void gmprt_heap_ready_fresh(gmprt_heap *heap);

/* shuffle.c */

/* The state for gmprt_random that a seed stands for. */
static inline uint64_t gmprt_seed_random(uint64_t seed) { return seed * 0xbf58476d1ce4e5b9U; }

/* slice.c */

void gmprt_heap_tick(void *owner, unsigned periods);
void gmprt_heap_count_preemption(gmprt_heap *heap);

/* Whether the heap has run for a slice since it last looked at the outside world. */
static inline bool gmprt_heap_has_had_slice(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&heap->ticks) >= GMPRT_TICKS_PER_SLICE;
}

/* The same, but if so begins another slice. The caller must then take that look. */
bool gmprt_heap_renew_slice(gmprt_heap *heap);

/* spawned_heap.c. The first two are the hooks `run` and `close`. */

bool gmprt_spawned_run(gmprt_m *m, gmprt_heap *heap);
void gmprt_spawned_close(gmprt_heap *heap);

/* For a heap whose slice is over. Returns whether it must leave its M. */
bool gmprt_spawned_must_yield(gmprt_heap *heap);

/* The next goroutine, or NULL if the heap must leave its M. */
gmprt_g *gmprt_spawned_find(gmprt_heap *heap);

/* Leaves the M in the middle of a goroutine, and returns when the heap is run again. */
void gmprt_spawned_preempt(gmprt_heap *heap, bool may_move);

/* Closes every heap that no thread has entered. */
void gmprt_spawned_close_all(gmprt_runtime *rt);

/* main_heap.c */

/* Makes slices end on the calling thread, and returns that thread. */
gmprt_thread_context *gmprt_host_enter(gmprt_heap *heap);

/* The next goroutine. It sleeps until there is one. */
gmprt_g *gmprt_host_find(gmprt_heap *heap);

/* The end of a sleep that would otherwise last until `deadline`. */
static inline gmprt_time gmprt_host_until_reminder(const gmprt_host *host, gmprt_time deadline) {
  return host->reminder ? gmprt_earlier(deadline, host->reminder) : deadline;
}

/* Wakes those whose descriptors are ready, and gives any reminder that is due, without waiting. */
void gmprt_host_poll(gmprt_heap *heap);

/* The same, once a slice and every GMPRT_POLL_INTERVAL picks. */
void gmprt_host_poll_if_due(gmprt_heap *heap);

/* Called as a step of the main heap ends. */
void gmprt_host_begin_holding(gmprt_heap *heap);

/* world.c */

void gmprt_world_init_root(gmprt_heap *heap);

/* Queues a runnable goroutine in its own world. */
void gmprt_heap_make_ready(gmprt_heap *heap, gmprt_g *g);

/* Makes ready the members whose deadlines on its clock have come. */
void gmprt_world_expire(gmprt_world *world);

void gmprt_heap_abandon_worlds(gmprt_heap *heap);

/* step.c */

/* The next goroutine of the present step, or its caller if it is over. NULL if the heap must leave
 * its M. */
gmprt_g *gmprt_step_find(gmprt_heap *heap);

/* gmprt_heap_budget_is_spent, for a pick. Sets the heap's `unwatched_picks`. */
bool gmprt_step_look_at_budget(gmprt_heap *heap);

/* Spends the budget of a world's step, if its caller is canceled. */
void gmprt_step_check_caller(gmprt_heap *heap);

/* Brings the host's descriptor up to date, if there is one and the main goroutine is running. */
void gmprt_host_announce(gmprt_heap *heap);

#endif
