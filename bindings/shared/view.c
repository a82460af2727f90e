/* view.c: a buffer's bytes as an array of numbers, in the machine's byte order.
 *
 * Elements are copied in and out, so a view may begin at any address. buffer.h has the invariants.
 */
#include "shared/buffer.h"

/* The name, its C type, and its least and greatest values. */
#define INTEGER_TYPES(X)                                                                           \
  X(i8, int8_t, INT8_MIN, INT8_MAX)                                                                \
  X(u8, uint8_t, 0, UINT8_MAX)                                                                     \
  X(i16, int16_t, INT16_MIN, INT16_MAX)                                                            \
  X(u16, uint16_t, 0, UINT16_MAX)                                                                  \
  X(i32, int32_t, INT32_MIN, INT32_MAX)                                                            \
  X(u32, uint32_t, 0, UINT32_MAX)                                                                  \
  X(i64, int64_t, INT64_MIN, INT64_MAX)
#define FLOAT_TYPES(X) X(f32, float, 0, 0) X(f64, double, 0, 0)
#define TYPES(X) INTEGER_TYPES(X) FLOAT_TYPES(X)

#define ENUMERATE(name, type, least, most) TYPE_##name,
#define NAME(name, type, least, most) #name,
#define WIDTH(name, type, least, most) sizeof(type),
enum { TYPES(ENUMERATE) };
static const char *const names[] = {TYPES(NAME) NULL};
static const size_t widths[] = {TYPES(WIDTH)};

static const gmprt_lua_class view_class;

static lua_Integer length_of(const gmprt_lua_range *view) {
  return (lua_Integer)(view->size / widths[view->element_type]);
}

/* Converts an integer, or a float that equals one. A string is no number here. */
static inline bool to_integer(lua_State *L, int index, lua_Integer *integer) {
  gmprt_value value;
  if (!gmprt_vm_to_scalar(L, index, &value))
    return false;
  int is_exact = value.kind == GMPRT_INTEGER;
  *integer = value.kind == GMPRT_FLOAT ? lua_tointegerx(L, index, &is_exact) : value.as.integer;
  return is_exact;
}

/* Finds the element for the key at index 2. Returns NULL if there is none. */
static inline char *find_element(lua_State *L, const gmprt_lua_range *view) {
  lua_Integer key;
  if (!to_integer(L, 2, &key) || (lua_Unsigned)key - 1 >= view->size)
    return NULL;
  size_t offset = (size_t)(key - 1) * widths[view->element_type];
  return offset < view->size ? view->bytes + offset : NULL;
}

static GMPRT_NOINLINE int refuse_index(lua_State *L, const gmprt_lua_range *view) {
  if (lua_type(L, 2) != LUA_TNUMBER)
    return luaL_error(L, "a view's index must be an integer, got %s", luaL_typename(L, 2));
  return luaL_error(L, "index %s is out of range for a view of %I elements",
                    luaL_tolstring(L, 2, NULL), length_of(view));
}

static GMPRT_NOINLINE int refuse_value(lua_State *L, const gmprt_lua_range *view) {
  const char *name = names[view->element_type];
  if (lua_type(L, 3) != LUA_TNUMBER)
    return luaL_error(L, "number expected for a view of %s, got %s", name, luaL_typename(L, 3));
  lua_Integer integer;
  const char *why = to_integer(L, 3, &integer) ? "out of range" : "no integer, as it must be";
  return luaL_error(L, "value %s is %s for a view of %s", luaL_tolstring(L, 3, NULL), why, name);
}

/* ipairs stops only at a nil, so a C function finds one just past the end. A name gives nil too,
 * for code that asks any value whether it has some method. */
static GMPRT_NOINLINE int read_absent(lua_State *L, const gmprt_lua_range *view) {
  lua_Debug caller;
  bool ends_loop = lua_isinteger(L, 2) && lua_tointeger(L, 2) == length_of(view) + 1 &&
                   lua_getstack(L, 1, &caller) && lua_getinfo(L, "S", &caller) &&
                   strcmp(caller.what, "C") == 0;
  return ends_loop || lua_type(L, 2) == LUA_TSTRING ? 0 : refuse_index(L, view);
}

#define READ(name, type, push)                                                                     \
  case TYPE_##name: {                                                                              \
    type element;                                                                                  \
    gmprt_lua_copy_bytes(&element, place, sizeof element);                                         \
    push(L, element);                                                                              \
    break;                                                                                         \
  }
#define READ_INTEGER(name, type, least, most) READ(name, type, gmprt_vm_push_integer)
#define READ_FLOAT(name, type, least, most) READ(name, type, lua_pushnumber)

static GMPRT_HOT int view_index(lua_State *L) {
  const gmprt_lua_range *view = gmprt_lua_check_range(L, &view_class);
  const char *place = find_element(L, view);
  if (gmprt_unlikely(!place))
    return read_absent(L, view);
  switch (view->element_type) {
    INTEGER_TYPES(READ_INTEGER)
    FLOAT_TYPES(READ_FLOAT)
  default:
    __builtin_unreachable();
  }
  return 1;
}

#define WRITE_INTEGER(name, type, least, most)                                                     \
  case TYPE_##name:                                                                                \
    if (!to_integer(L, 3, &integer) || integer < (least) || integer > (most))                      \
      return refuse_value(L, view);                                                                \
    gmprt_lua_copy_bytes(place, &(type){(type)integer}, sizeof(type));                             \
    return 0;
#define WRITE_FLOAT(name, type, least, most)                                                       \
  case TYPE_##name:                                                                                \
    if (gmprt_vm_type(L, 3) != LUA_TNUMBER)                                                        \
      return refuse_value(L, view);                                                                \
    gmprt_lua_copy_bytes(place, &(type){(type)lua_tonumber(L, 3)}, sizeof(type));                  \
    return 0;

static GMPRT_HOT int view_newindex(lua_State *L) {
  const gmprt_lua_range *view = gmprt_lua_check_range(L, &view_class);
  char *place = find_element(L, view);
  lua_Integer integer;
  if (gmprt_unlikely(!place))
    return refuse_index(L, view);
  switch (view->element_type) {
    INTEGER_TYPES(WRITE_INTEGER)
    FLOAT_TYPES(WRITE_FLOAT)
  default:
    __builtin_unreachable();
  }
}

static int view_len(lua_State *L) {
  lua_pushinteger(L, length_of(gmprt_lua_check_range(L, &view_class)));
  return 1;
}

static int next_element(lua_State *L) {
  const gmprt_lua_range *view = gmprt_lua_check_range(L, &view_class);
  lua_Integer last = luaL_optinteger(L, 2, 0);
  if (last >= length_of(view))
    return 0;
  lua_settop(L, 1);
  lua_pushinteger(L, last + 1);
  return 1 + view_index(L);
}

static int view_pairs(lua_State *L) {
  gmprt_lua_check_range(L, &view_class);
  lua_pushcfunction(L, next_element);
  lua_pushvalue(L, 1);
  return 2;
}

static const luaL_Reg methods[] = {{"__index", view_index},
                                   {"__newindex", view_newindex},
                                   {"__len", view_len},
                                   {"__pairs", view_pairs},
                                   {NULL, NULL}};

static const gmprt_lua_class view_class = {
    .name = "gmp.view", .methods = methods, .is_mutable = true, .state_of = gmprt_lua_range_state};

/* Bytes after the last whole element are left out. */
int gmprt_lua_buffer_view(lua_State *L) {
  const gmprt_lua_range *buffer = gmprt_lua_check_range(L, &gmprt_lua_buffer_class);
  int type = luaL_checkoption(L, 2, NULL, names);
  size_t size = buffer->size - buffer->size % widths[type];
  gmprt_lua_push_range(L, &view_class, buffer, 0, size)->element_type = type;
  return 1;
}
