/* buffer.c: making room in a buffer. See buffer.h. */
#include "base/buffer.h"

bool gmprt_buffer_reserve(gmprt_buffer *buffer, size_t wanted, size_t ceiling) {
  size_t length = gmprt_buffer_length(buffer);
  if (buffer->room - buffer->end >= wanted)
    return true;
  if (buffer->start > 0)
    memmove(buffer->bytes, buffer->bytes + buffer->start, length);
  buffer->start = 0;
  buffer->end = length;
  if (buffer->room - length >= wanted)
    return true;
  size_t room = 2 * buffer->room < ceiling ? 2 * buffer->room : ceiling;
  room = room > length + wanted ? room : length + wanted;
  if (wanted > PTRDIFF_MAX - length)
    return false;
  /* A connection starts a buffer for each read, and malloc is quicker than realloc of NULL. */
  char *bytes = buffer->bytes ? realloc(buffer->bytes, room) : malloc(room);
  if (!bytes)
    return false;
  buffer->bytes = bytes;
  buffer->room = room;
  return true;
}
