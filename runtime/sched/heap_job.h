/* heap_job.h: the part of a heap that the scheduler, channels and the netpoller may know.
 *
 * To the scheduler, a heap is a job with goroutines of its own, of which one runs at a time. The
 * scheduler queues the heap as one G, and hands woken goroutines to it. How the heap chooses among
 * them is in heap/, which the scheduler reaches only through function pointers.
 *
 * These fields are here, and not behind hooks.h, because every wait and every wake-up in a heap
 * touches them, and an indirect call for each would show.
 *
 * Invariants:
 *   - At most one thread is inside a heap. Fields without a note belong to that thread.
 *   - Other threads wake its goroutines only through `inbox`. Whoever changes that from idle must
 *     get the heap run. So a heap is never queued twice, and no wake-up is lost.
 */
#ifndef GMPRT_HEAP_JOB_H
#define GMPRT_HEAP_JOB_H

#include "platform/stack.h"
#include "sched/timers.h"

/* A thread's preemption timer ticks twice a slice. A goroutine may be picked just before a tick, so
 * one tick alone does not show that it has run for long. */
enum { GMPRT_TICKS_PER_SLICE = 2 };

/* The first member of a gmprt_heap. */
typedef struct gmprt_heap_job {
  const unsigned char *must_check; /* While it points to zero, `may_block` need not be asked. */
  gmprt_batch ready;               /* Woken goroutines, oldest first. */
  gmprt_timers timers;             /* Of its goroutines' waits. */
  gmprt_stack_cache *stacks;       /* The Lua stacks of the thread that is inside. */
  const void *untraced;  /* The heap itself, unless it is traced or has worlds: see gmprt_wake. */
  uint64_t random;       /* For select. Each heap has its own, so that a test can seed it. */
  atomic_uint run_ticks; /* Since the running goroutine was picked. Its signal handler adds. */
  bool must_announce;    /* A host's loop has yet to be told that there is work. */
  bool is_main;          /* Constant. It runs on the host's thread, and is never queued. */
  bool locked_to_m;      /* Only `m` may run it. */
  bool is_light;         /* It has done little work lately, and is not locked: see light.c. */
  uint16_t batch_time;   /* Nanoseconds: see gmprt_heap_await_batch. Its channels set it. */
  struct gmprt_m *m;     /* The M that is inside, or that it is locked to. */
  gmprt_runtime *rt;     /* Constant. */
  gmprt_status (*may_block)(gmprt_heap *heap); /* These two are constant: see gmprt_heap_ops. */
  void (*park)(gmprt_heap *heap);
  const struct gmprt_account *send_limit; /* If set, it bounds the buffers that its sends grow. */
  gmprt_g heap_g; /* Stands for the heap in the Ps' queues and among their timers. */

  struct {                   /* For a heap other than the main one: see p_timers.c and pollers.c. */
    struct gmprt_p *timer_p; /* The P whose timers keep room for `heap_g`. */
    bool has_timer;          /* It may be among them. */
    bool is_watched;         /* It is counted in the `watched_heaps` of its poller. */
    bool is_busy;            /* It has run for a whole slice since it last ran out of work. */
    uint8_t poller_index;    /* The place of the next in `rt->pollers`. */
    struct gmprt_poller *poller; /* Given at its first wait for a descriptor, for good. */
    size_t descriptor_waits;     /* Of its goroutines, in that poller. */
  } events;

  /* What other threads write has a cache line of its own. */
  GMPRT_ALONE _Atomic(gmprt_g_link *) inbox; /* Woken from outside, newest first. */
  atomic_bool notified;                      /* Whether `notice` is in the inbox. */
  gmprt_g_link notice;
} gmprt_heap_job;

static inline gmprt_heap_job *gmprt_job_of(const gmprt_heap *heap) {
  return (gmprt_heap_job *)heap;
}

/* Returns PENDING if `g`, the running goroutine, may park now, or else the reason why not. It may
 * keep its stack while it is parked, so its heap must first be sure of another. */
static inline gmprt_status gmprt_may_park_in(gmprt_heap *heap, const gmprt_g *g) {
  gmprt_heap_job *job = gmprt_job_of(heap);
  if (!gmprt_stack_cache_reserve(job->stacks))
    return GMPRT_NOMEM;
  return gmprt_unlikely(*job->must_check || g->must_check) ? job->may_block(heap) : GMPRT_PENDING;
}

/* Whether the running goroutine has used up its slice. Safe in a signal handler. */
static inline bool gmprt_heap_slice_is_over(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&gmprt_job_of(heap)->run_ticks) >= GMPRT_TICKS_PER_SLICE;
}

/* The inbox. It is a lock-free stack, whose one word also says whether the heap is idle. */

/* In an inbox: the heap has no work, and no thread is looking at it. */
extern gmprt_g_link gmprt_idle_inbox;

/* Whether the heap is asleep with nothing to run. A hint, from any thread. */
static inline bool gmprt_heap_is_idle(const gmprt_heap *heap) {
  return gmprt_load_relaxed(&gmprt_job_of(heap)->inbox) == &gmprt_idle_inbox;
}

/* Makes the heap idle, unless something has arrived. */
bool gmprt_heap_try_idle(gmprt_heap *heap);

/* The reverse, which fails if the heap is not idle. On success the caller must get the heap run. */
bool gmprt_heap_try_wake(gmprt_heap *heap);

/* Adds to the inbox, from any thread. Returns true if the heap was idle, and the caller must then
 * get it run. */
bool gmprt_inbox_put(gmprt_heap *heap, gmprt_g_link *link);

/* The same, and gets it run. */
void gmprt_heap_post(gmprt_heap *heap, gmprt_g_link *link);

/* The same for a list that is linked from `newest` to `oldest`. */
void gmprt_heap_post_all(gmprt_heap *heap, gmprt_g_link *newest, gmprt_g_link *oldest);

/* Has the heap's `ops->notified` called soon. From any thread, while the heap is alive. */
void gmprt_heap_notify(gmprt_heap *heap);

/* From inside: moves the inbox to `ready`. Returns whether the heap has been notified. */
bool gmprt_inbox_read(gmprt_heap *heap);

#endif
