/* frozen_thaw.c: gmp.thaw, which copies a frozen table back into Lua.
 *
 * A copy is made empty when its table is first met, and filled later from a list. So neither cycles
 * nor depth need care.
 *
 * Invariant: the argument keeps alive every image that it leads to.
 */
#include "shared/frozen_image.h"

/* COPIES has the copy of each table and long string, by its address. PENDING lists the image and
 * the address of each table that is yet to be filled. */
enum { COPIES = 2, PENDING, RESULT, COPY };
enum { LONG_STRING = 40 /* Lua itself shares those up to this length. */, SPARE_HOLES = 1024 };

typedef struct thaw {
  lua_State *L;
  gmprt_lua_heap *heap;
  lua_Integer pending; /* The length of that list. */
} thaw;

/* A list with holes keeps its length if its last element ends the array part. One that is almost
 * all holes is not worth that memory. */
static void push_empty(lua_State *L, gmprt_frozen frozen) {
  lua_Integer length = gmprt_frozen_length(frozen), array_count = frozen.table->array_count;
  lua_Integer key_count = gmprt_frozen_shape_of(frozen)->key_count;
  bool keeps_length = length - array_count <= 8 * key_count + SPARE_HOLES && length <= INT_MAX;
  lua_createtable(L, (int)(keeps_length ? length : array_count), (int)key_count);
}

static bool push_known(lua_State *L, const void *address) {
  if (lua_rawgetp(L, COPIES, address) != LUA_TNIL)
    return true;
  lua_pop(L, 1);
  return false;
}

static void remember(lua_State *L, const void *address) {
  lua_pushvalue(L, -1);
  lua_rawsetp(L, COPIES, address);
}

static void push_table(thaw *t, gmprt_frozen frozen) {
  lua_State *L = t->L;
  if (push_known(L, frozen.table))
    return;
  push_empty(L, frozen);
  remember(L, frozen.table);
  lua_pushlightuserdata(L, (void *)frozen.image);
  lua_rawseti(L, PENDING, ++t->pending);
  lua_pushlightuserdata(L, (void *)frozen.table);
  lua_rawseti(L, PENDING, ++t->pending);
}

static void push_copy(thaw *t, const gmprt_frozen_image *image, gmprt_frozen_cell cell) {
  gmprt_frozen target = gmprt_frozen_follow(image, cell);
  const gmprt_frozen_string *string =
      gmprt_frozen_kind_of(cell) == GMPRT_FROZEN_STRING ? gmprt_frozen_record(image, cell) : NULL;
  if (target.table) {
    push_table(t, target);
  } else if (!string || string->length <= LONG_STRING) {
    gmprt_frozen_push_leaf(t->L, t->heap, image, cell);
  } else if (!push_known(t->L, string)) {
    lua_pushlstring(t->L, string->text, string->length);
    remember(t->L, string);
  }
}

static void fill(thaw *t, gmprt_frozen frozen) {
  lua_State *L = t->L;
  const gmprt_frozen_shape *shape = gmprt_frozen_shape_of(frozen);
  const gmprt_frozen_cell *value = frozen.table->values;
  lua_rawgetp(L, COPIES, frozen.table);
  for (uint32_t i = 1; i <= frozen.table->array_count; i++) {
    push_copy(t, frozen.image, *value++);
    lua_rawseti(L, COPY, i);
  }
  for (uint32_t i = 0; i < shape->key_count; i++) {
    push_copy(t, frozen.image, shape->keys[i]);
    push_copy(t, frozen.image, *value++);
    lua_rawset(L, COPY);
  }
  if (shape->metatable != GMPRT_FROZEN_NIL) {
    push_copy(t, frozen.image, shape->metatable);
    lua_setmetatable(L, COPY);
  }
}

int gmprt_lua_thaw(lua_State *L) {
  gmprt_frozen frozen;
  thaw t = {.L = L, .heap = gmprt_frozen_check(L, 1, &frozen)->heap};
  lua_settop(L, 1);
  lua_newtable(L);
  lua_newtable(L);
  for (push_table(&t, frozen); t.pending > 0; lua_settop(L, RESULT)) {
    lua_rawgeti(L, PENDING, t.pending--);
    lua_rawgeti(L, PENDING, t.pending--);
    frozen = (gmprt_frozen){lua_touserdata(L, -1), lua_touserdata(L, -2)};
    lua_settop(L, RESULT);
    fill(&t, frozen);
  }
  return 1;
}
