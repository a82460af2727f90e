/* buffer.c: gmp.buffer, and its methods for runs of bytes. buffer.h has the invariants. */
#include "shared/buffer.h"

static gmprt_lua_range *check(lua_State *L) {
  return gmprt_lua_check_range(L, &gmprt_lua_buffer_class);
}

void *gmprt_lua_to_buffer(lua_State *L, int index, size_t *size) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  const gmprt_lua_range *buffer =
      handle && handle->class == &gmprt_lua_buffer_class ? (gmprt_lua_range *)handle->object : NULL;
  *size = buffer ? buffer->size : 0;
  return buffer ? buffer->bytes : NULL;
}

void *gmprt_lua_check_buffer(lua_State *L, int index, size_t *size) {
  void *bytes = gmprt_lua_to_buffer(L, index, size);
  luaL_argexpected(L, bytes, index, gmprt_lua_buffer_class.name);
  return bytes;
}

/* Lua reads a short string three times: to hash it, to look it up and to copy it. If the bytes
 * changed in between, it would be unequal to its own text. A long one is read once. */
void gmprt_lua_push_bytes(lua_State *L, const char *bytes, size_t size) {
#ifndef GMPRT_TSAN
  if (size > LUAL_BUFFERSIZE) {
    lua_pushlstring(L, bytes, size);
    return;
  }
#endif
  luaL_Buffer copy;
  gmprt_lua_copy_bytes(luaL_buffinitsize(L, &copy, size), bytes, size);
  luaL_pushresultsize(&copy, size);
}

/* Positions */

static int bad_position(lua_State *L, int index, const gmprt_lua_range *buffer) {
  lua_Integer position = lua_tointeger(L, index), size = (lua_Integer)buffer->size;
  const char *why = position < 0       ? ": positions do not count from the end"
                    : position == 0    ? ": positions count from 1"
                    : position <= size ? ": the range would end before it begins"
                                       : "";
  const char *format = "position %I is out of range for a buffer of %I bytes%s";
  return luaL_argerror(L, index, lua_pushfstring(L, format, position, size, why));
}

static size_t check_between(lua_State *L, int index, const gmprt_lua_range *buffer, size_t least,
                            size_t most) {
  lua_Integer position = luaL_checkinteger(L, index);
  if (position < (lua_Integer)least || position > (lua_Integer)most)
    bad_position(L, index, buffer);
  return (size_t)position;
}

size_t gmprt_lua_check_position(lua_State *L, int index, const gmprt_lua_range *buffer) {
  return check_between(L, index, buffer, 1, buffer->size + 1) - 1;
}

typedef struct span {
  size_t offset, size;
} span;

/* For the optional positions at `index` and after it. The last may lie just before the first. */
static span check_span(lua_State *L, int index, const gmprt_lua_range *buffer) {
  size_t start = lua_isnoneornil(L, index) ? 0 : gmprt_lua_check_position(L, index, buffer);
  size_t end = lua_isnoneornil(L, index + 1)
                   ? buffer->size
                   : check_between(L, index + 1, buffer, start, buffer->size);
  return (span){start, end - start};
}

/* Methods */

static int buffer_len(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)check(L)->size);
  return 1;
}

static int buffer_string(lua_State *L) {
  const gmprt_lua_range *buffer = check(L);
  span part = check_span(L, 2, buffer);
  gmprt_lua_push_bytes(L, buffer->bytes + part.offset, part.size);
  return 1;
}

static int buffer_slice(lua_State *L) {
  const gmprt_lua_range *buffer = check(L);
  span part = check_span(L, 2, buffer);
  gmprt_lua_push_range(L, &gmprt_lua_buffer_class, buffer, part.offset, part.size);
  return 1;
}

static int buffer_put(lua_State *L) {
  const gmprt_lua_range *buffer = check(L);
  size_t offset = gmprt_lua_check_position(L, 2, buffer), size;
  const char *bytes = gmprt_lua_check_bytes(L, 3, &size);
  if (size > buffer->size - offset)
    luaL_argerror(L, 3,
                  lua_pushfstring(L, "%I bytes at %I are out of range for a buffer of %I bytes",
                                  (lua_Integer)size, (lua_Integer)offset + 1,
                                  (lua_Integer)buffer->size));
  gmprt_lua_copy_bytes(buffer->bytes + offset, bytes, size);
  lua_pushinteger(L, (lua_Integer)(offset + size) + 1);
  return 1;
}

static int buffer_fill(lua_State *L) {
  const gmprt_lua_range *buffer = check(L);
  lua_Integer byte = luaL_checkinteger(L, 2);
  luaL_argcheck(L, byte >= 0 && byte <= UCHAR_MAX, 2, "byte must be from 0 to 255");
  span part = check_span(L, 3, buffer);
  char block[4096];
  memset(block, (int)byte, part.size < sizeof block ? part.size : sizeof block);
  for (size_t done = 0; done < part.size; done += sizeof block)
    gmprt_lua_copy_bytes(buffer->bytes + part.offset + done, block,
                         part.size - done < sizeof block ? part.size - done : sizeof block);
  return 0;
}

static int refuse_element(lua_State *L) {
  if (lua_type(L, 2) != LUA_TNUMBER)
    return 0;
  return luaL_error(L, "a buffer has no elements; index a view of it, such as buffer:view \"u8\"");
}

static int buffer_newindex(lua_State *L) {
  refuse_element(L);
  return luaL_error(L, "cannot set a field of a buffer");
}

static const luaL_Reg methods[] = {
    {"string", buffer_string},
    {"slice", buffer_slice},
    {"put", buffer_put},
    {"fill", buffer_fill},
    {"pack", gmprt_lua_buffer_pack},
    {"unpack", gmprt_lua_buffer_unpack},
    {"view", gmprt_lua_buffer_view},
    {"__len", buffer_len},
    {"__newindex", buffer_newindex},
    {NULL, NULL},
};

const void *gmprt_lua_range_state(const gmprt_object *object) {
  return ((const gmprt_lua_range *)object)->storage;
}

const gmprt_lua_class gmprt_lua_buffer_class = {.name = "gmp.buffer",
                                                .methods = methods,
                                                .is_mutable = true,
                                                .state_of = gmprt_lua_range_state,
                                                .missing_method = refuse_element};

int gmprt_lua_buffer(lua_State *L) {
  size_t size;
  if (lua_type(L, 1) == LUA_TNUMBER) {
    lua_Integer wanted = luaL_checkinteger(L, 1);
    luaL_argcheck(L, wanted >= 0, 1, "size must not be negative");
    gmprt_lua_new_buffer(L, (size_t)wanted);
    return 1;
  }
  luaL_argexpected(L, lua_isstring(L, 1) || gmprt_lua_to_buffer(L, 1, &size), 1,
                   "size, buffer or string");
  const char *bytes = gmprt_lua_check_bytes(L, 1, &size);
  gmprt_lua_copy_bytes(gmprt_lua_new_buffer(L, size), bytes, size);
  return 1;
}
