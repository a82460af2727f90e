/* refcount.h: the count of references to something that several threads share.
 *
 * Invariant: whoever drops the last reference sees all that the other holders wrote.
 */
#ifndef GMPRT_REFCOUNT_H
#define GMPRT_REFCOUNT_H

#include "base/base.h"

/* Start it at 1, for the maker's own reference. */
typedef atomic_uint gmprt_refcount;

/* Relaxed, because the caller's own reference already keeps the thing alive. */
static inline void gmprt_refcount_retain(gmprt_refcount *count) {
  atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

/* For a caller that has no reference, but found the thing in a list whose lock keeps its memory.
 * Fails if the last reference has already gone. */
static inline bool gmprt_refcount_try_retain(gmprt_refcount *count) {
  unsigned seen = gmprt_load_relaxed(count);
  while (seen > 0 && !atomic_compare_exchange_weak(count, &seen, seen + 1))
    continue;
  return seen > 0;
}

/* Returns whether that was the last reference, and the caller must free the thing. Acquire and
 * release, for the invariant. */
static inline bool gmprt_refcount_release(gmprt_refcount *count) {
  return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}

#endif
