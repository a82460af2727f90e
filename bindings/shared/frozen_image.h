/* frozen_image.h: how a frozen table is stored, and how a key is found in it.
 *
 * One call of gmp.freeze makes one image: a block of records, each aligned to 8 bytes. A value is a
 * cell of 32 bits. Its low bits are its kind, and the rest are the offset of its record or, for
 * small integers and booleans, the value itself.
 *
 *     table:  shape | array_count | the values of 1..array_count | a value for each key of the
 * shape shape:  key_count | mask | metatable | length | the keys | a hash index of the keys
 *
 * Equal strings are one record, and so are equal shapes. So a table of four fields takes 24 bytes.
 *
 * Invariants:
 *   - A finished image never changes, so readers take no lock and write no shared memory.
 *   - An image refers only to objects that are older than it. A cycle must pass through a mutable
 *     one, such as a channel, which is where the search for cycles breaks it.
 *   - Every index has an empty slot.
 */
#ifndef GMPRT_LUA_FROZEN_IMAGE_H
#define GMPRT_LUA_FROZEN_IMAGE_H

#include "base/hash.h"
#include "shared/frozen.h"

typedef uint32_t gmprt_frozen_cell;

typedef enum gmprt_frozen_kind {
  GMPRT_FROZEN_CONSTANT, /* One of the three below. */
  GMPRT_FROZEN_SMALL,    /* An integer of 29 bits. */
  GMPRT_FROZEN_INTEGER,  /* These three have a record of 8 bytes. */
  GMPRT_FROZEN_FLOAT,
  GMPRT_FROZEN_POINTER,
  GMPRT_FROZEN_STRING,
  GMPRT_FROZEN_TABLE,
  GMPRT_FROZEN_LINK, /* A gmp object, or a table of another image. */
  GMPRT_FROZEN_KINDS /* Also the alignment of records. */
} gmprt_frozen_kind;

enum { GMPRT_FROZEN_NIL = 0, GMPRT_FROZEN_FALSE = 8, GMPRT_FROZEN_TRUE = 16 };

typedef struct gmprt_frozen_string {
  uint32_t length;
  char text[];
} gmprt_frozen_string;

typedef struct gmprt_frozen_table {
  uint32_t shape; /* Its offset. */
  uint32_t array_count;
  gmprt_frozen_cell values[];
} gmprt_frozen_table;

/* After the keys come `mask + 1` slots, probed linearly. A slot is 0 if empty. Otherwise its bits
 * within `mask` are a key's position plus one, and the others are those of that key's hash, which
 * spares most comparisons. */
typedef struct gmprt_frozen_shape {
  uint32_t key_count, mask;
  gmprt_frozen_cell metatable;
  gmprt_frozen_cell length; /* What `#` gave, if that was not `array_count`; else nil. */
  gmprt_frozen_cell keys[];
} gmprt_frozen_shape;

typedef struct gmprt_frozen_link {
  const gmprt_frozen_table *table; /* NULL unless the object is another image. */
  uint32_t object;                 /* Its position in `objects`. */
} gmprt_frozen_link;

typedef struct gmprt_frozen_object {
  gmprt_object *object; /* One reference. */
  const gmprt_lua_class *class;
} gmprt_frozen_object;

typedef struct gmprt_frozen_image {
  gmprt_object object;
  gmprt_account *account; /* That was charged for it, once it is finished. */
  GMPRT_ARRAY(gmprt_frozen_object) objects;
  GMPRT_ARRAY(char) bytes;
  const gmprt_frozen_table *root;
  gmprt_hash_seed seed;
} gmprt_frozen_image;

/* One frozen table. */
typedef struct gmprt_frozen {
  const gmprt_frozen_image *image;
  const gmprt_frozen_table *table;
} gmprt_frozen;

extern const gmprt_lua_class gmprt_lua_frozen_class;

/* Records */

static inline gmprt_frozen_kind gmprt_frozen_kind_of(gmprt_frozen_cell cell) {
  return (gmprt_frozen_kind)(cell % GMPRT_FROZEN_KINDS);
}

static inline void *gmprt_frozen_record(const gmprt_frozen_image *image, gmprt_frozen_cell cell) {
  return image->bytes.items + (cell - cell % GMPRT_FROZEN_KINDS);
}

static inline const gmprt_frozen_shape *gmprt_frozen_shape_of(gmprt_frozen frozen) {
  return (const void *)(frozen.image->bytes.items + frozen.table->shape);
}

static inline lua_Integer gmprt_frozen_integer(const gmprt_frozen_image *image,
                                               gmprt_frozen_cell cell) {
  if (gmprt_frozen_kind_of(cell) == GMPRT_FROZEN_SMALL)
    return (int32_t)cell >> 3;
  return *(const lua_Integer *)gmprt_frozen_record(image, cell);
}

static inline lua_Integer gmprt_frozen_length(gmprt_frozen frozen) {
  gmprt_frozen_cell length = gmprt_frozen_shape_of(frozen)->length;
  return length == GMPRT_FROZEN_NIL ? frozen.table->array_count
                                    : gmprt_frozen_integer(frozen.image, length);
}

/* The table that a cell stands for, in this image or another. Its `table` is NULL if it is none. */
static inline gmprt_frozen gmprt_frozen_follow(const gmprt_frozen_image *image,
                                               gmprt_frozen_cell cell) {
  if (gmprt_frozen_kind_of(cell) == GMPRT_FROZEN_TABLE)
    return (gmprt_frozen){image, gmprt_frozen_record(image, cell)};
  if (gmprt_frozen_kind_of(cell) != GMPRT_FROZEN_LINK)
    return (gmprt_frozen){0};
  const gmprt_frozen_link *link = gmprt_frozen_record(image, cell);
  return (gmprt_frozen){(gmprt_frozen_image *)image->objects.items[link->object].object,
                        link->table};
}

/* The handle behind the frozen table at `index`, which is stored in `*out`; or NULL. */
static inline gmprt_lua_handle *gmprt_frozen_test(lua_State *L, int index, gmprt_frozen *out) {
  const gmprt_lua_part *part = gmprt_lua_part_test(L, index);
  gmprt_lua_handle *handle = part ? part->owner : gmprt_lua_handle_test(L, index);
  if (gmprt_unlikely(!handle || handle->class != &gmprt_lua_frozen_class || !handle->object))
    return NULL;
  out->image = (const gmprt_frozen_image *)handle->object;
  out->table = part ? part->address : out->image->root;
  return handle;
}

/* The same, or an argument error. A fork does not matter, since there is no lock to take. */
static inline gmprt_lua_handle *gmprt_frozen_check(lua_State *L, int index, gmprt_frozen *out) {
  gmprt_lua_handle *handle = gmprt_frozen_test(L, index, out);
  if (gmprt_unlikely(!handle)) {
    luaL_typeerror(L, index, gmprt_lua_frozen_class.name);
    __builtin_unreachable();
  }
  return handle;
}

/* frozen_index.c. A position counts a table's values from 0. */

#define GMPRT_FROZEN_ABSENT UINT32_MAX

/* Fills in the index of a shape. The image has its final address, and so have the keys. */
void gmprt_frozen_build_index(const gmprt_frozen_image *image, gmprt_frozen_shape *shape);

/* The position of the value at `index`, which is no string, as a key; or GMPRT_FROZEN_ABSENT. */
uint32_t gmprt_frozen_find_other(lua_State *L, gmprt_frozen frozen, int index);

/* The next position in the shape whose key may have this hash, or GMPRT_FROZEN_ABSENT. `*place`
 * starts as the hash. */
static inline uint32_t gmprt_frozen_probe(const gmprt_frozen_shape *shape, uint32_t hash,
                                          uint32_t *place) {
  const uint32_t *slots = shape->keys + shape->key_count;
  for (uint32_t slot; (slot = slots[(*place)++ & shape->mask]) != 0;)
    if (gmprt_likely((slot ^ hash) <= shape->mask))
      return (slot & shape->mask) - 1;
  return GMPRT_FROZEN_ABSENT;
}

static inline uint32_t gmprt_frozen_find_string(gmprt_frozen frozen, const char *text,
                                                size_t length) {
  const gmprt_frozen_shape *shape = gmprt_frozen_shape_of(frozen);
  uint32_t hash = (uint32_t)gmprt_hash_bytes(&frozen.image->seed, text, length), place = hash;
  for (uint32_t at; (at = gmprt_frozen_probe(shape, hash, &place)) != GMPRT_FROZEN_ABSENT;) {
    if (gmprt_unlikely(gmprt_frozen_kind_of(shape->keys[at]) != GMPRT_FROZEN_STRING))
      continue;
    const gmprt_frozen_string *key = gmprt_frozen_record(frozen.image, shape->keys[at]);
    if (gmprt_likely(key->length == length && gmprt_same_bytes(key->text, text, length)))
      return frozen.table->array_count + at;
  }
  return GMPRT_FROZEN_ABSENT;
}

/* frozen_write.c */

/* Fills an empty image with the table at `index`, and pushes a list with a handle or a part for
 * each of its objects, which may still be local. If this raises, the image can only be freed. */
void gmprt_frozen_write(lua_State *L, gmprt_lua_heap *heap, gmprt_frozen_image *image, int index);

/* frozen_read.c */

/* Pushes a cell that stands for no table. May raise. */
void gmprt_frozen_push_leaf(lua_State *L, gmprt_lua_heap *heap, const gmprt_frozen_image *image,
                            gmprt_frozen_cell cell);

#endif
