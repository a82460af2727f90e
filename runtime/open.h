/* open.h: a runtime's one allocation, with the state of every layer. */
#ifndef GMPRT_OPEN_H
#define GMPRT_OPEN_H

#include "blocking/blocking.h"
#include "heap/internal.h"

typedef struct gmprt_layers {
  gmprt_runtime rt; /* First, so that each can be cast to the other. It points to the next two. */
  gmprt_heaps heaps;
  gmprt_blocking_pool blocking_pool;
  gmprt_link fork_link; /* Belongs to fork.c. */
} gmprt_layers;

/* fork.c: from a runtime's opening until it is freed */
void gmprt_fork_watch(gmprt_layers *layers);
void gmprt_fork_unwatch(gmprt_layers *layers);

#endif
