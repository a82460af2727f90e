/* format.h: Lua values as MessagePack, which docs/clustering.md specifies.
 *
 * Invariants:
 *   - Queues outlive programs, so bytes that one release accepts mean the same in every later one.
 *   - Decoding makes only nil, booleans, numbers, strings and tables without metatables.
 */
#ifndef GMPRT_NATS_FORMAT_H
#define GMPRT_NATS_FORMAT_H

#include <gmprt_lua.h>

#define GMPRT_NATS_MAX_DEPTH 100

typedef struct gmprt_nats_format {
  bool is_raw; /* A message is a string's own bytes. */
  size_t max_size;
} gmprt_nats_format;

typedef struct gmprt_nats_payload {
  const char *bytes; /* In `room`, in `spill`, or in a Lua string. */
  size_t size;
  char *spill; /* The caller frees it. */
  char room[512];
} gmprt_nats_payload;

/* Encodes the argument at `index`. Raises, with nothing to free, if it cannot travel. */
void gmprt_nats_encode(lua_State *L, int index, gmprt_nats_format format, gmprt_nats_payload *out);

/* Returns why the bytes are not acceptable, or NULL. Allocates nothing. */
const char *gmprt_nats_find_flaw(gmprt_nats_format format, const char *bytes, size_t size);

/* Pushes the value of bytes that have no flaw. */
void gmprt_nats_decode(lua_State *L, bool is_raw, const char *bytes, size_t size);

#endif
