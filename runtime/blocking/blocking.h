/* blocking.h: a call that blocks its thread and cannot be interrupted, such as getaddrinfo, made on
 * behalf of a goroutine. A worker, which is a C goroutine, makes it, so a caller that gives up
 * merely stops waiting for it.
 *
 * Invariants:
 *   - The call owns its arguments and its results, as it may outlive its caller and the runtime.
 *   - From its start until it is done, it holds a reference to itself.
 *   - The workers occupy at most half of `max_threads`, so that they cannot starve all else.
 */
#ifndef GMPRT_BLOCKING_H
#define GMPRT_BLOCKING_H

#include "sched/wait.h"

typedef struct gmprt_blocking_call gmprt_blocking_call;

/* One for each runtime. A worker ends as soon as it finds the queue empty. */
typedef struct gmprt_blocking_pool {
  GMPRT_ALONE gmprt_lock lock; /* A leaf; guards the rest. */
  gmprt_link queue;
  int workers;
} gmprt_blocking_pool;

typedef struct gmprt_blocking_call_type {
  /* Start it with GMPRT_BLOCKING_CALL_BASE. Its name is the reason for the wait. */
  gmprt_object_type base;
  /* Skipped if every other reference is gone by then. */
  gmprt_status (*run)(gmprt_blocking_call *call);
  /* Optional. Frees what the call owns, but not the call. */
  void (*clean)(gmprt_blocking_call *call);
} gmprt_blocking_call_type;

void gmprt_blocking_call_destroy(gmprt_object *object);
void gmprt_blocking_call_shut(gmprt_object *object);
#define GMPRT_BLOCKING_CALL_BASE(name)                                                             \
  { name, gmprt_blocking_call_destroy, gmprt_blocking_call_shut }

/* The first member of a struct with the arguments and results. The object's lock guards it. */
struct gmprt_blocking_call {
  gmprt_object object;
  gmprt_waitq waiters;
  gmprt_link link; /* The pool's lock; in its queue until a worker takes it. */
  bool pending;
  gmprt_status status;
};

/* Allocates `size` zeroed bytes that begin with a blocking call; NULL when out of memory. Until it
 * is started it counts as done, with whatever `status` its maker sets. */
void *gmprt_blocking_call_new(gmprt_runtime *rt, const gmprt_blocking_call_type *type, size_t size);

/* A failure to start becomes the call's status. */
void gmprt_blocking_call_start(gmprt_blocking_call *call);

/* The two halves of the wait. Pass the second what the first returned or, if that was PENDING, what
 * gmprt_wait_end did. It gives the call's status, or why the wait ended before the call did. */
gmprt_status gmprt_blocking_call_wait_begin(gmprt_g *g, gmprt_blocking_call *call,
                                            gmprt_time deadline);
static inline gmprt_status gmprt_blocking_call_result(const gmprt_blocking_call *call,
                                                      gmprt_status waited) {
  return waited == GMPRT_OK ? call->status : waited;
}

#endif
