/* decode.c: msgpack-c's parser, with callbacks that check a message or build its Lua value.
 *
 * The parser is a template that allocates nothing, so a callback may raise through it.
 *
 * Invariant: a message is built only after it has been checked. So the sizes that it claims are
 * true, and take memory only in proportion to its bytes. It becomes plain data, with no metatable.
 */
#include <math.h>
#include <msgpack/sysdep.h>

#include "client.h"

#define MSGPACK_EMBED_STACK_SIZE GMPRT_NATS_MAX_DEPTH
#include <msgpack/unpack.h>
#include <msgpack/unpack_define.h>

typedef struct decoder {
  lua_State *L; /* NULL while checking. */
  const char *flaw;
} decoder;

/* What the parser keeps of a value. The value itself is on the Lua stack. */
typedef struct item {
  uint32_t length; /* Of an array, so far. */
  bool can_be_key;
} item;

static int reject(decoder *self, const char *flaw) {
  self->flaw = flaw;
  return -1;
}

static int on_int64(decoder *self, int64_t number, item *out) {
  if (self->L)
    lua_pushinteger(self->L, number);
  out->can_be_key = true;
  return 0;
}

static int on_uint64(decoder *self, uint64_t number, item *out) {
  if (number > INT64_MAX)
    return reject(self, "malformed: an integer is too large for Lua");
  return on_int64(self, (int64_t)number, out);
}

static int on_double(decoder *self, double number, item *out) {
  if (self->L)
    lua_pushnumber(self->L, number);
  out->can_be_key = !isnan(number);
  return 0;
}

static int on_nil(decoder *self, item *out) {
  if (self->L)
    lua_pushnil(self->L);
  out->can_be_key = false;
  return 0;
}

static int on_boolean(decoder *self, bool boolean, item *out) {
  if (self->L)
    lua_pushboolean(self->L, boolean);
  out->can_be_key = true;
  return 0;
}

static int on_str(decoder *self, const char *message, const char *text, size_t size, item *out) {
  (void)message;
  if (self->L)
    lua_pushlstring(self->L, text, size);
  out->can_be_key = true;
  return 0;
}

static int on_table(decoder *self, unsigned elements, unsigned pairs, item *out) {
  if (self->L) {
    luaL_checkstack(self->L, 3, NULL);
    lua_createtable(self->L, (int)elements, (int)pairs);
  }
  *out = (item){0};
  return 0;
}

static int on_array_item(decoder *self, item *array, item element) {
  (void)element;
  if (self->L)
    lua_rawseti(self->L, -2, ++array->length);
  return 0;
}

static int on_map_item(decoder *self, item *map, item key, item value) {
  (void)map, (void)value;
  if (!key.can_be_key)
    return reject(self, "malformed: a key is nil, NaN, an array or a map");
  if (self->L)
    lua_rawset(self->L, -3);
  return 0;
}

#define on_root(self) ((item){0})
#define on_true(self, out) on_boolean(self, true, out)
#define on_false(self, out) on_boolean(self, false, out)
#define on_array(self, count, out) on_table(self, count, 0, out)
#define on_map(self, count, out) on_table(self, 0, count, out)
#define on_ext(self, message, bytes, size, out) reject(self, "malformed: it has an extension type")
#define on_bin on_str
#define on_float on_double
#define on_int8 on_int64
#define on_int16 on_int64
#define on_int32 on_int64
#define on_uint8 on_int64
#define on_uint16 on_int64
#define on_uint32 on_int64

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define msgpack_unpack_struct(name) struct parser##name
#define msgpack_unpack_func(result, name) static inline result parser##name
/* NOLINTEND(bugprone-macro-parentheses) */
#define msgpack_unpack_callback(name) on##name
#define msgpack_unpack_object item
#define msgpack_unpack_user decoder
#include <msgpack/unpack_template.h>

static const char *parse(lua_State *L, const char *bytes, size_t size) {
  struct parser_context parser;
  size_t used = 0;
  parser.user = (decoder){L, NULL};
  parser_init(&parser);
  int outcome = parser_execute(&parser, bytes, size, &used);
  if (outcome > 0)
    return used == size ? NULL : "malformed: it is not one MessagePack value";
  if (parser.user.flaw)
    return parser.user.flaw;
  if (outcome == MSGPACK_UNPACK_NOMEM_ERROR)
    return "too deep";
  return outcome == 0 ? "malformed: its MessagePack ends early"
                      : "malformed: it is not MessagePack";
}

const char *gmprt_nats_find_flaw(gmprt_nats_format format, const char *bytes, size_t size) {
  if (size > format.max_size)
    return "too large";
  if (format.is_raw)
    return NULL;
  return size > 0 ? parse(NULL, bytes, size) : "malformed: it is empty";
}

void gmprt_nats_decode(lua_State *L, bool is_raw, const char *bytes, size_t size) {
  if (is_raw)
    lua_pushlstring(L, bytes, size);
  else
    parse(L, bytes, size);
}
