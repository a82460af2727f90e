/* buffer.h: a queue of bytes that grows. A zeroed one is empty.
 *
 * Invariant: the bytes from `start` up to `end` are the content, and `end` is at most `room`.
 */
#ifndef GMPRT_BUFFER_H
#define GMPRT_BUFFER_H

#include "base/base.h"

typedef struct gmprt_buffer {
  char *bytes;
  size_t start, end, room;
} gmprt_buffer;

static inline size_t gmprt_buffer_length(const gmprt_buffer *buffer) {
  return buffer->end - buffer->start;
}

/* Makes room for `wanted` more bytes at `end`. The room doubles, but not past `ceiling`, which is
 * the most that will ever be needed. Returns false when out of memory. */
bool gmprt_buffer_reserve(gmprt_buffer *buffer, size_t wanted, size_t ceiling);

/* Returns false, having added nothing, when out of memory. */
static inline bool gmprt_buffer_append(gmprt_buffer *buffer, const void *bytes, size_t size) {
  if (size > buffer->room - buffer->end && !gmprt_buffer_reserve(buffer, size, SIZE_MAX))
    return false;
  if (size > 0)
    memcpy(buffer->bytes + buffer->end, bytes, size);
  buffer->end += size;
  return true;
}

/* For a buffer of strings, each with its terminator: pointers to them, up to a NULL. The caller
 * frees the list. Returns NULL when out of memory. */
char **gmprt_split_strings(const gmprt_buffer *strings);

/* Frees the bytes, and leaves the buffer empty. */
static inline void gmprt_buffer_free(gmprt_buffer *buffer) {
  free(buffer->bytes);
  *buffer = (gmprt_buffer){0};
}

#endif
