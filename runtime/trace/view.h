/* view.h: looking at heaps and Ps from outside, without their help.
 *
 * A thread that is blocked in a foreign call can tell nobody what it is doing, and a signal would
 * cut its call short. But it may come back at any moment, so nobody else may enter its heap. The
 * way out is to look at a copy: of a few words for a view, or of the whole process for a
 * snapshot. A snapshot stops a large process for long, so only a dump that was asked for takes one.
 */
#ifndef GMPRT_VIEW_H
#define GMPRT_VIEW_H

#include "heap/heap.h"
#include "platform/memory.h"

/* Between these two, no heap begins or ends. */
void gmprt_heaps_lock(gmprt_runtime *rt);
void gmprt_heaps_unlock(gmprt_runtime *rt);

/* The heap after `heap`, or NULL. The first, after NULL, is the main heap, which must exist. */
gmprt_heap *gmprt_heap_next(gmprt_runtime *rt, const gmprt_heap *heap);

#define gmprt_each_heap(heap, rt)                                                                  \
  for (gmprt_heap * (heap) = gmprt_heap_next(rt, NULL); (heap); (heap) = gmprt_heap_next(rt, heap))

typedef struct gmprt_p_stats {
  int64_t queue, steals, overflows;
  bool running; /* An M is running a job on it. */
} gmprt_p_stats;

/* A P that has never been needed reads as zero. */
gmprt_p_stats gmprt_read_p_stats(gmprt_runtime *rt, int index);

/* A heap's state, as seen from outside. It may be torn, so believe only what two views agree on. */
typedef struct gmprt_heap_view {
  uint32_t switches;
  const gmprt_g *running; /* The goroutine that a thread is in, or NULL. It may have ended since. */
  bool is_main;           /* That is the main goroutine. */
  bool has_runnable;      /* Others could run. */
  bool has_events; /* Others wait for descriptors, and the heap's own poller has something. */
  gmprt_time until_timer; /* The real time left until one more could, or GMPRT_NEVER. */
} gmprt_heap_view;

/* The heaps are locked. If the system refuses the copy, the heap does not seem to be running. */
gmprt_heap_view gmprt_view_heap(gmprt_heap *heap);

/* Whether an M is inside `heap`, and is blocked as opposed to running or waiting for a CPU. The
 * heap may have ended. The caller holds no lock. */
bool gmprt_heap_is_blocked(gmprt_runtime *rt, const gmprt_heap *heap);

/* Has the heap take its slow path, and so call `ops->pause`, at its next switch. From anywhere. */
void gmprt_heap_request_pause(gmprt_heap *heap);

/* gmprt_run_in_snapshot, with the heaps locked. */
bool gmprt_snapshot(gmprt_runtime *rt, void (*look)(void *context), void *context);

#endif
