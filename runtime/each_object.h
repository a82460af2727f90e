/* each_object.h: finding a runtime's shared objects of one type. */
#ifndef GMPRT_EACH_OBJECT_H
#define GMPRT_EACH_OBJECT_H

#include "sched/object.h"

/* Hands `take` a reference to each. It runs under a leaf lock, so it must not release that. The
 * type must have `shut` or `traverse`, as others are not listed. */
void gmprt_each_object(gmprt_runtime *rt, const gmprt_object_type *type,
                       void (*take)(gmprt_object *object, void *context), void *context);

#endif
