/* blocking.h: a call that blocks its thread and cannot be interrupted, such as getaddrinfo, made on
 * behalf of a goroutine. It runs in a goroutine of its own, so a caller that gives up merely stops
 * waiting for it.
 *
 * Invariants:
 *   - The blocking call owns its arguments and its results, as it may outlive its caller and the
 * runtime.
 *   - From its start until it is done, it holds a reference to itself.
 *   - Blocking calls occupy at most half of `max_threads`, so that they cannot starve everything
 * else.
 */
#ifndef GMPRT_BLOCKING_CALL_H
#define GMPRT_BLOCKING_CALL_H

#include "sched/wait.h"

typedef struct gmprt_blocking_call gmprt_blocking_call;

typedef struct gmprt_blocking_call_type {
  gmprt_object_type
      base; /* Start it with GMPRT_BLOCKING_CALL_BASE. Its name is the reason for the wait. */
  /* Skipped if every other reference is gone by then. */
  gmprt_status (*run)(gmprt_blocking_call *blocking_call);
  /* Optional. Frees what the blocking call owns, but not the blocking call. */
  void (*clean)(gmprt_blocking_call *blocking_call);
} gmprt_blocking_call_type;

void gmprt_blocking_call_destroy(gmprt_object *object);
void gmprt_blocking_call_shut(gmprt_object *object);
#define GMPRT_BLOCKING_CALL_BASE(name)                                                             \
  { name, gmprt_blocking_call_destroy, gmprt_blocking_call_shut }

/* The first member of a struct with the arguments and results. The object's lock guards it. */
struct gmprt_blocking_call {
  gmprt_object object;
  gmprt_waitq waiters;
  gmprt_link link; /* rt->blocking_calls_lock; in rt->blocking_calls until a runner takes it. */
  bool pending;
  gmprt_status status;
};

/* Allocates `size` zeroed bytes that begin with a blocking call; NULL when out of memory. Until it
 * is started it counts as done, with whatever `status` its maker sets. */
void *gmprt_blocking_call_new(gmprt_runtime *rt, const gmprt_blocking_call_type *type, size_t size);

/* A failure to start becomes the blocking call's status. */
void gmprt_blocking_call_start(gmprt_blocking_call *blocking_call);

/* The two halves of the wait. Pass the second what the first returned or, if that was PENDING, what
 * gmprt_wait_end did. It gives the blocking call's status, or why the wait ended before the
 * blocking call. */
gmprt_status gmprt_blocking_call_wait_begin(gmprt_g *g, gmprt_blocking_call *blocking_call,
                                            gmprt_time deadline);
static inline gmprt_status gmprt_blocking_call_result(const gmprt_blocking_call *blocking_call,
                                                      gmprt_status waited) {
  return waited == GMPRT_OK ? blocking_call->status : waited;
}

#endif
