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

char **gmprt_split_strings(const gmprt_buffer *strings) {
  size_t count = 0;
  for (size_t i = 0; i < strings->end; i++)
    count += strings->bytes[i] == '\0';
  char **list = (char **)calloc(count + 1, sizeof *list);
  for (size_t i = 0, at = 0; list && i < count; at += strlen(list[i++]) + 1)
    list[i] = strings->bytes + at;
  return list;
}
