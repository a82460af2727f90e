/* parallel_for.h: what a runtime keeps for gmprt_parallel_for. */
#ifndef GMPRT_PARALLEL_FOR_H
#define GMPRT_PARALLEL_FOR_H

#include "base/list.h"
#include "platform/lock.h"

#define GMPRT_LOOP_HISTORY 256

/* Starts as zero, apart from `open`. */
typedef struct gmprt_loops {
  GMPRT_ALONE gmprt_lock lock; /* A leaf; guards the next two. */
  gmprt_link open;             /* The loops that helpers may join, oldest first. */
  bool helper_is_queued;       /* One has been started, and has yet to look for a loop. */
  /* Whether the last loop with this hash was too short to share. Relaxed: it is only a hint. */
  GMPRT_ALONE atomic_bool was_short[GMPRT_LOOP_HISTORY];
} gmprt_loops;

#endif
