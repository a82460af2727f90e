/* array.h: arrays that grow. A zeroed one is empty; free its `items`. */
#ifndef GMPRT_ARRAY_H
#define GMPRT_ARRAY_H

#include "base/base.h"

#define GMPRT_ARRAY(type)                                                                          \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count, room;                                                                            \
  }

/* Makes room for `more` items. Returns false when out of memory. */
#define gmprt_array_reserve(array, more)                                                           \
  (gmprt_likely((more) <= (array)->room - (array)->count) ||                                       \
   ((array)->items = gmprt_array_grow((array)->items, &(array)->room, (array)->count + (more),     \
                                      sizeof *(array)->items),                                     \
    (more) <= (array)->room - (array)->count))

/* Appends `more` zeroed items. Returns false when out of memory. */
#define gmprt_array_extend(array, more)                                                            \
  (gmprt_array_reserve(array, more) &&                                                             \
   gmprt_array_append((array)->items, &(array)->count, more, sizeof *(array)->items))

/* Returns the items, which have moved only if `*room` has grown. */
static inline void *gmprt_array_grow(void *items, size_t *room, size_t needed, size_t size) {
  size_t wanted = needed + *room + 8;
  void *grown = wanted <= PTRDIFF_MAX / size ? realloc(items, wanted * size) : NULL;
  if (!grown)
    return items;
  *room = wanted;
  return grown;
}

static inline bool gmprt_array_append(void *items, size_t *count, size_t more, size_t size) {
  if (more > 0)
    memset((char *)items + *count * size, 0, more * size);
  *count += more;
  return true;
}

#endif
