/* text.h: text that grows, and sets of strings, for dumps and profiles. Both allocate. */
#ifndef GMPRT_LUA_INSPECT_TEXT_H
#define GMPRT_LUA_INSPECT_TEXT_H

#include "base/buffer.h"

/* Zero is empty. Free `buffer.bytes`, which is a C string from the first print on, or NULL once
 * memory has run out. */
typedef struct gmprt_lua_output {
  gmprt_buffer buffer;
  bool failed;
} gmprt_lua_output;

void gmprt_lua_printf(gmprt_lua_output *out, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

typedef struct gmprt_lua_interned {
  uint64_t count; /* The set's owner may use it. */
  char text[];
} gmprt_lua_interned;

/* A hash table, at most half full. Zero is empty. */
typedef struct gmprt_lua_string_set {
  gmprt_lua_interned **slots;
  size_t count, room, bytes;
} gmprt_lua_string_set;

/* Returns the set's copy of `text`; or NULL if it has none, and has `most_bytes` or no memory. */
gmprt_lua_interned *gmprt_lua_intern(gmprt_lua_string_set *set, const char *text,
                                     size_t most_bytes);
void gmprt_lua_string_set_free(gmprt_lua_string_set *set);

#endif
