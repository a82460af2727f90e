/* frozen_index.c: building the index of a shape, and finding keys that are not strings.
 *
 * Invariant: two keys have the same `identity` exactly when Lua takes them for one key.
 */
#include "shared/frozen_image.h"

/* A boolean is a CONSTANT, with its cell; any integer is an INTEGER; and any table or object is a
 * LINK, with its address. */
typedef struct identity {
  gmprt_frozen_kind kind;
  uint64_t bits;
} identity;

static identity identify_address(gmprt_frozen_kind kind, const void *address) {
  return (identity){kind, (uintptr_t)address};
}

/* A key that is a float has no integer's value, and is no NaN, so its bits tell it from others. */
static identity identify_float(lua_Number number) {
  identity key = {.kind = GMPRT_FROZEN_FLOAT};
  memcpy(&key.bits, &number, sizeof number);
  return key;
}

static identity identify_cell(const gmprt_frozen_image *image, gmprt_frozen_cell cell) {
  gmprt_frozen_kind kind = gmprt_frozen_kind_of(cell);
  switch (kind) {
  case GMPRT_FROZEN_SMALL:
  case GMPRT_FROZEN_INTEGER:
    return (identity){GMPRT_FROZEN_INTEGER, (uint64_t)gmprt_frozen_integer(image, cell)};
  case GMPRT_FROZEN_FLOAT:
    return identify_float(*(const lua_Number *)gmprt_frozen_record(image, cell));
  case GMPRT_FROZEN_POINTER:
    return identify_address(kind, *(void **)gmprt_frozen_record(image, cell));
  case GMPRT_FROZEN_TABLE:
  case GMPRT_FROZEN_LINK: {
    gmprt_frozen target = gmprt_frozen_follow(image, cell);
    const void *object = target.image;
    return identify_address(GMPRT_FROZEN_LINK, target.table ? (const void *)target.table : object);
  }
  default:
    return (identity){kind, cell};
  }
}

/* Gives nil's, which no key has, for a value that an image cannot hold. */
static identity identify_value(lua_State *L, int index) {
  gmprt_value value;
  gmprt_frozen frozen;
  if (gmprt_vm_to_scalar(L, index, &value)) {
    if (value.kind == GMPRT_INTEGER)
      return (identity){GMPRT_FROZEN_INTEGER, (uint64_t)value.as.integer};
    if (value.kind == GMPRT_POINTER)
      return identify_address(GMPRT_FROZEN_POINTER, value.as.pointer);
    if (value.kind == GMPRT_BOOLEAN)
      return (identity){.bits = value.as.integer ? GMPRT_FROZEN_TRUE : GMPRT_FROZEN_FALSE};
    int is_integer;
    lua_Integer integer = lua_tointegerx(L, index, &is_integer);
    return is_integer ? (identity){GMPRT_FROZEN_INTEGER, (uint64_t)integer}
                      : identify_float(value.as.number);
  }
  if (gmprt_frozen_test(L, index, &frozen))
    return identify_address(GMPRT_FROZEN_LINK, frozen.table);
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  return handle ? identify_address(GMPRT_FROZEN_LINK, handle->object)
                : (identity){.bits = GMPRT_FROZEN_NIL};
}

static uint32_t hash_key(const gmprt_frozen_image *image, gmprt_frozen_cell cell) {
  if (gmprt_frozen_kind_of(cell) != GMPRT_FROZEN_STRING)
    return (uint32_t)gmprt_hash_word(&image->seed, identify_cell(image, cell).bits);
  const gmprt_frozen_string *string = gmprt_frozen_record(image, cell);
  return (uint32_t)gmprt_hash_bytes(&image->seed, string->text, string->length);
}

void gmprt_frozen_build_index(const gmprt_frozen_image *image, gmprt_frozen_shape *shape) {
  uint32_t *slots = shape->keys + shape->key_count, mask = shape->mask;
  memset(slots, 0, ((size_t)mask + 1) * sizeof *slots);
  for (uint32_t at = 0; at < shape->key_count; at++) {
    uint32_t hash = hash_key(image, shape->keys[at]), place = hash;
    while (slots[place & mask] != 0)
      place++;
    slots[place & mask] = (hash & ~mask) | (at + 1);
  }
}

GMPRT_NOINLINE uint32_t gmprt_frozen_find_other(lua_State *L, gmprt_frozen frozen, int index) {
  identity wanted = identify_value(L, index);
  if (wanted.kind == GMPRT_FROZEN_INTEGER && wanted.bits - 1 < frozen.table->array_count)
    return (uint32_t)wanted.bits - 1;
  const gmprt_frozen_shape *shape = gmprt_frozen_shape_of(frozen);
  uint32_t hash = (uint32_t)gmprt_hash_word(&frozen.image->seed, wanted.bits), place = hash;
  for (uint32_t at; (at = gmprt_frozen_probe(shape, hash, &place)) != GMPRT_FROZEN_ABSENT;) {
    identity key = identify_cell(frozen.image, shape->keys[at]);
    if (key.kind == wanted.kind && key.bits == wanted.bits)
      return frozen.table->array_count + at;
  }
  return GMPRT_FROZEN_ABSENT;
}
