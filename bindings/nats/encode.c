/* encode.c: walks a Lua value, and has msgpack-c write it.
 *
 * Invariant: the walk never raises and calls no metamethod, so its buffer needs no owner. The limit
 * on size also bounds its time, however often a table is shared within the value.
 */
#include <msgpack/pack.h>

#include "client.h"

#define TOO_LARGE "too large: the limit is %zu bytes"

typedef struct encoder {
  lua_State *L;
  gmprt_nats_payload *out;
  gmprt_buffer buffer; /* Its bytes are `out->room` until they outgrow it. */
  size_t max_size;
} encoder;

/* The reason takes the place of the bytes in `out->room`. */
__attribute__((cold, format(printf, 2, 3))) static bool refuse(encoder *self, const char *why,
                                                               ...) {
  va_list arguments;
  va_start(arguments, why);
  (void)vsnprintf(self->out->room, sizeof self->out->room, why, arguments);
  va_end(arguments);
  return false;
}

static GMPRT_NOINLINE bool grow(encoder *self, size_t more) {
  if (more > self->max_size - self->buffer.end)
    return refuse(self, TOO_LARGE, self->max_size);
  self->buffer.bytes = self->out->spill;
  if (!gmprt_buffer_reserve(&self->buffer, more, self->max_size))
    return refuse(self, "%s", gmprt_strerror(GMPRT_NOMEM));
  if (!self->out->spill)
    memcpy(self->buffer.bytes, self->out->room, self->buffer.end);
  self->out->spill = self->buffer.bytes;
  return true;
}

static inline __attribute__((always_inline)) int append(void *context, const char *bytes,
                                                        size_t size) {
  encoder *self = context;
  if (size > self->buffer.room - self->buffer.end && !grow(self, size))
    return -1;
  memcpy(self->buffer.bytes + self->buffer.end, bytes, size);
  self->buffer.end += size;
  return 0;
}

/* A packer that the compiler can see through, so that `append` is inlined. */
#define PACKER(self) (&(msgpack_packer){self, append})

/* Strictly, as decoders in other languages are: no overlong form, and no surrogate. */
static inline bool is_utf8(const unsigned char *at, const unsigned char *end) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  while (at < end) {
    uint32_t code = *at++;
    if (code < 0x80)
      continue;
    int more = 1 + (code >= 0xE0) + (code >= 0xF0);
    if (code < 0xC0 || code >= 0xF8 || end - at < more)
      return false;
    code &= 0x3FU >> more;
    for (int i = 0; i < more; i++, at++) {
      if ((*at & 0xC0) != 0x80)
        return false;
      code = code << 6 | (*at & 0x3F);
    }
    if (code < least[more] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      return false;
  }
  return true;
}

static inline bool write_string(encoder *self, int index) {
  size_t size;
  const char *text = lua_tolstring(self->L, index, &size);
  if (size > self->max_size)
    return refuse(self, TOO_LARGE, self->max_size);
  bool is_text = is_utf8((const unsigned char *)text, (const unsigned char *)text + size);
  int failed =
      is_text ? msgpack_pack_str(PACKER(self), size) : msgpack_pack_bin(PACKER(self), size);
  return !failed && !append(self, text, size);
}

static bool write_table(encoder *self, int index, int depth);

static inline bool write_value(encoder *self, int index, int type, int depth) {
  lua_State *L = self->L;
  switch (type) {
  case LUA_TNONE:
  case LUA_TNIL:
    return !msgpack_pack_nil(PACKER(self));
  case LUA_TBOOLEAN:
    return !(lua_toboolean(L, index) ? msgpack_pack_true(PACKER(self))
                                     : msgpack_pack_false(PACKER(self)));
  case LUA_TNUMBER:
    if (lua_isinteger(L, index))
      return !msgpack_pack_int64(PACKER(self), lua_tointeger(L, index));
    return !msgpack_pack_double(PACKER(self), lua_tonumber(L, index));
  case LUA_TSTRING:
    return write_string(self, index);
  case LUA_TTABLE:
    return write_table(self, lua_absindex(L, index), depth + 1);
  default:
    return refuse(self, "cannot send a %s to another process: only %s", lua_typename(L, type),
                  "booleans, numbers, strings and tables of them travel");
  }
}

/* Whether the keys are 1 up to `length`, and no others. */
static bool is_sequence(lua_State *L, int index, lua_Unsigned length) {
  lua_Unsigned count = 0;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), count++) {
    if (!lua_isinteger(L, -2) || (lua_Unsigned)lua_tointeger(L, -2) - 1 >= length) {
      lua_pop(L, 2);
      return false;
    }
  }
  return count == length;
}

static bool write_array(encoder *self, int index, size_t count, int depth) {
  if (msgpack_pack_array(PACKER(self), count))
    return false;
  for (size_t i = 1; i <= count; i++) {
    if (!write_value(self, -1, lua_rawgeti(self->L, index, (lua_Integer)i), depth))
      return false;
    lua_pop(self->L, 1);
  }
  return true;
}

typedef struct header {
  char bytes[1 + sizeof(uint32_t)];
  size_t size;
} header;

static inline int keep_header(void *context, const char *bytes, size_t size) {
  header *self = context;
  memcpy(self->bytes, bytes, self->size = size);
  return 0;
}

/* A map's header comes first but is known last. The one byte left for it at `start` is enough for
 * most. A table that turns out to be empty is an array. */
static bool write_map_header(encoder *self, size_t start, size_t count) {
  header made;
  msgpack_packer packer = {&made, keep_header};
  size_t contents = self->buffer.end - start - 1;
  if (count > 0)
    msgpack_pack_map(&packer, count);
  else
    msgpack_pack_array(&packer, 0);
  if (made.size > 1) {
    if (append(self, made.bytes, made.size - 1))
      return false;
    memmove(self->buffer.bytes + start + made.size, self->buffer.bytes + start + 1, contents);
    memcpy(self->buffer.bytes + start, made.bytes, made.size);
  }
  self->buffer.bytes[start] = made.bytes[0];
  return true;
}

static bool write_map(encoder *self, int index, int depth) {
  lua_State *L = self->L;
  size_t start = self->buffer.end, count = 0;
  if (append(self, "", 1))
    return false;
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1), count++) {
    int type = lua_type(L, -2);
    if (type != LUA_TSTRING && type != LUA_TNUMBER && type != LUA_TBOOLEAN)
      return refuse(self, "cannot send a table that has a %s as a key", lua_typename(L, type));
    if (!write_value(self, -2, type, depth) || !write_value(self, -1, lua_type(L, -1), depth))
      return false;
  }
  return write_map_header(self, start, count);
}

static GMPRT_HOT bool write_table(encoder *self, int index, int depth) {
  if (depth > GMPRT_NATS_MAX_DEPTH)
    return refuse(self, "too deep: it has a cycle, or over %d levels of tables",
                  GMPRT_NATS_MAX_DEPTH);
  if (depth > 1 && !lua_checkstack(self->L, 2))
    return refuse(self, "%s", gmprt_strerror(GMPRT_NOMEM));
  size_t length = lua_rawlen(self->L, index);
  if (length > 0 && is_sequence(self->L, index, length))
    return write_array(self, index, length, depth);
  return write_map(self, index, depth);
}

static bool borrow_string(encoder *self, int index) {
  if (lua_type(self->L, index) != LUA_TSTRING)
    luaL_argerror(self->L, index,
                  lua_pushfstring(self->L, "a raw message must be a string, not a %s",
                                  luaL_typename(self->L, index)));
  self->buffer.bytes = (char *)lua_tolstring(self->L, index, &self->buffer.end);
  return self->buffer.end <= self->max_size || refuse(self, TOO_LARGE, self->max_size);
}

void gmprt_nats_encode(lua_State *L, int index, gmprt_nats_format format, gmprt_nats_payload *out) {
  size_t capacity = format.max_size < sizeof out->room ? format.max_size : sizeof out->room;
  encoder self = {L, out, {.bytes = out->room, .room = capacity}, format.max_size};
  int top = lua_gettop(L);
  out->spill = NULL;
  if (format.is_raw ? borrow_string(&self, index)
                    : write_value(&self, index, lua_type(L, index), 0)) {
    out->bytes = self.buffer.bytes;
    out->size = self.buffer.end;
    return;
  }
  free(out->spill);
  lua_settop(L, top);
  luaL_argerror(L, index, out->room);
}
