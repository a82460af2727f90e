/* publication.h: one box that many receivers hold, as the value of the kind GMPRT_PUBLISHED.
 *
 * Each such value is one reference to the object. So a topic stores a message once, and cycles.c
 * follows it like any other object.
 *
 * Invariant: the content is destroyed with the last reference. The struct stays while anyone has
 * pinned it, so that a heap can ask whether the value that it decoded will be wanted again.
 */
#ifndef GMPRT_PUBLICATION_H
#define GMPRT_PUBLICATION_H

#include "sched/object.h"

typedef struct gmprt_publication {
  gmprt_object object;
  gmprt_box box;      /* What the value points to. Destroying it releases one reference. */
  gmprt_box *content; /* Constant while there are two holders. The object's lock guards a change. */
  gmprt_refcount pins;            /* The references together count as one. */
  struct gmprt_publication *next; /* Belongs to the last holder. */
} gmprt_publication;

static inline gmprt_publication *gmprt_publication_of(gmprt_value value) {
  return gmprt_container_of(value.as.box, gmprt_publication, box);
}

/* Makes a box into a publication, and leaves any other value as it is. Returns false, with the
 * value unchanged, when out of memory. */
bool gmprt_publication_wrap(gmprt_runtime *rt, gmprt_value *value);

/* The reverse, for the only holder: gives up its reference, and returns the content. */
gmprt_box *gmprt_publication_unwrap(gmprt_publication *publication);

/* The number of references, or more while a search for cycles is on. Acquire: a caller that finds
 * only its own sees that the other holders have finished reading. */
static inline unsigned gmprt_publication_holders(gmprt_publication *publication) {
  return atomic_load_explicit(&publication->object.references, memory_order_acquire);
}

/* Pin it with gmprt_refcount_retain, while holding a reference. */
void gmprt_publication_unpin(gmprt_publication *publication);

#endif
