/* text.c: text that grows, and sets of strings, for dumps and profiles. */
#include <stdarg.h>

#include "inspect/inspector.h"

void gmprt_lua_printf(gmprt_lua_output *out, const char *format, ...) {
  gmprt_buffer *buffer = &out->buffer;
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  if (out->failed || length < 0 || !gmprt_buffer_reserve(buffer, (size_t)length + 1, SIZE_MAX)) {
    out->failed = true;
    gmprt_buffer_free(buffer);
    return;
  }
  va_start(arguments, format);
  (void)vsnprintf(buffer->bytes + buffer->end, (size_t)length + 1, format, arguments);
  va_end(arguments);
  buffer->end += (size_t)length;
}

/* The slot that has `text`, or the empty one where it belongs. The hash is FNV-1a. */
static gmprt_lua_interned **find_slot(const gmprt_lua_string_set *set, const char *text) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (const char *at = text; *at; at++)
    hash = (hash ^ (unsigned char)*at) * 0x100000001b3U;
  size_t i = hash % set->room;
  while (set->slots[i] && strcmp(set->slots[i]->text, text) != 0)
    i = (i + 1) % set->room;
  return &set->slots[i];
}

static bool grow(gmprt_lua_string_set *set) {
  gmprt_lua_string_set grown = *set;
  grown.room = 2 * set->room + 31;
  grown.slots = (gmprt_lua_interned **)calloc(grown.room, sizeof *grown.slots);
  if (!grown.slots)
    return false;
  for (size_t i = 0; i < set->room; i++)
    if (set->slots[i])
      *find_slot(&grown, set->slots[i]->text) = set->slots[i];
  free((void *)set->slots);
  *set = grown;
  return true;
}

gmprt_lua_interned *gmprt_lua_intern(gmprt_lua_string_set *set, const char *text,
                                     size_t most_bytes) {
  if (2 * set->count >= set->room && !grow(set))
    return NULL;
  gmprt_lua_interned **slot = find_slot(set, text);
  size_t size = strlen(text) + 1;
  if (!*slot && set->bytes < most_bytes && (*slot = calloc(1, sizeof **slot + size))) {
    memcpy((*slot)->text, text, size);
    set->bytes += sizeof **slot + size;
    set->count++;
  }
  return *slot;
}

void gmprt_lua_string_set_free(gmprt_lua_string_set *set) {
  for (size_t i = 0; i < set->room; i++)
    free(set->slots[i]);
  free((void *)set->slots);
}
