/* cycles.h: freeing shared objects that only each other refer to, which counting cannot free. */
#ifndef GMPRT_CYCLES_H
#define GMPRT_CYCLES_H

#include "sched/object.h"

/* What an object's `traverse` reports to. Both may be called under the object's lock. */
struct gmprt_traversal {
  /* Takes one counted reference that the object holds. Accepts NULL. */
  void (*object)(gmprt_traversal *traversal, const void *object);
  /* Takes a box that the object holds, alone or as one of several `holders`. */
  void (*box)(gmprt_traversal *traversal, const gmprt_box *box, unsigned holders);
};

/* gmprt_release, for a reference that may have been the last one into a cycle. If others are left,
 * the object is a suspect. */
void gmprt_release_suspect(gmprt_object *object);

/* Frees the cycles if there is a suspect, and enough has been done since the last search to pay for
 * another. `work` is what the caller adds to that, in objects; SIZE_MAX forces a search.
 * `open_box` reports the references in a box. The caller holds no lock. */
void gmprt_cycles_collect(gmprt_runtime *rt,
                          void (*open_box)(gmprt_traversal *traversal, const gmprt_box *box),
                          size_t work);

#endif
