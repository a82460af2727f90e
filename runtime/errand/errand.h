/* errand.h: a call that blocks its thread and cannot be interrupted, such as getaddrinfo, made on
 * behalf of a goroutine. It runs in a goroutine of its own, so a caller that gives up merely stops
 * waiting for it.
 *
 * Invariants:
 *   - The errand owns its arguments and its results, as it may outlive its caller and the runtime.
 *   - From its start until it is done, it holds a reference to itself.
 *   - Errands occupy at most half of `max_threads`, so that they cannot starve everything else.
 */
#ifndef GMPRT_ERRAND_H
#define GMPRT_ERRAND_H

#include "wait/wait.h"

typedef struct gmprt_errand gmprt_errand;

typedef struct gmprt_errand_type {
  gmprt_object_type
      base; /* Start it with GMPRT_ERRAND_BASE. Its name is the reason for the wait. */
  /* Skipped if every other reference is gone by then. */
  gmprt_status (*run)(gmprt_errand *errand);
  /* Optional. Frees what the errand owns, but not the errand. */
  void (*clean)(gmprt_errand *errand);
} gmprt_errand_type;

void gmprt_errand_destroy(gmprt_object *object);
void gmprt_errand_shut(gmprt_object *object);
#define GMPRT_ERRAND_BASE(name)                                                                    \
  { name, gmprt_errand_destroy, gmprt_errand_shut }

/* The first member of a struct with the arguments and results. The object's lock guards it. */
struct gmprt_errand {
  gmprt_object object;
  gmprt_waitq waiters;
  gmprt_link link; /* rt->errands_lock; in rt->errands until a runner takes it. */
  bool pending;
  gmprt_status status;
};

/* Allocates `size` zeroed bytes that begin with an errand; NULL when out of memory. Until it is
 * started it counts as done, with whatever `status` its maker sets. */
void *gmprt_errand_new(gmprt_runtime *rt, const gmprt_errand_type *type, size_t size);

/* A failure to start becomes the errand's status. */
void gmprt_errand_start(gmprt_errand *errand);

/* The two halves of the wait. Pass the second what the first returned or, if that was PENDING, what
 * gmprt_wait_end did. It gives the errand's status, or why the wait ended before the errand. */
gmprt_status gmprt_errand_wait_begin(gmprt_g *g, gmprt_errand *errand, gmprt_time deadline);
static inline gmprt_status gmprt_errand_result(const gmprt_errand *errand, gmprt_status waited) {
  return waited == GMPRT_OK ? errand->status : waited;
}

#endif
