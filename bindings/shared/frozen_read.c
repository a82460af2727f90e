/* frozen_read.c: the metamethods through which Lua reads a frozen table.
 *
 * Invariant: no function here has an upvalue or keeps anything that a script can see, so reading
 * leaves a goroutine private.
 */
#include "shared/frozen_image.h"

enum {
  LONG_STRING = 512,     /* From this length on, a copy costs more than remembering one. */
  MAX_INDEX_CHAIN = 2000 /* As in Lua. */
};

/* Pushing values. The frozen table that is being read is the first argument. */

void gmprt_frozen_push_leaf(lua_State *L, gmprt_lua_heap *heap, const gmprt_frozen_image *image,
                            gmprt_frozen_cell cell) {
  switch (gmprt_frozen_kind_of(cell)) {
  case GMPRT_FROZEN_SMALL:
  case GMPRT_FROZEN_INTEGER:
    gmprt_vm_push_integer(L, gmprt_frozen_integer(image, cell));
    break;
  case GMPRT_FROZEN_FLOAT:
    gmprt_vm_push_number(L, *(const lua_Number *)gmprt_frozen_record(image, cell));
    break;
  case GMPRT_FROZEN_POINTER:
    lua_pushlightuserdata(L, *(void **)gmprt_frozen_record(image, cell));
    break;
  case GMPRT_FROZEN_STRING: {
    const gmprt_frozen_string *string = gmprt_frozen_record(image, cell);
    lua_pushlstring(L, string->text, string->length);
    break;
  }
  case GMPRT_FROZEN_LINK: {
    const gmprt_frozen_link *link = gmprt_frozen_record(image, cell);
    gmprt_frozen_object held = image->objects.items[link->object];
    gmprt_lua_handle_push(L, heap, held.class, held.object);
    break;
  }
  default:
    lua_pushboolean(L, cell == GMPRT_FROZEN_TRUE);
  }
}

/* A loop that reads one long string again and again copies it once for each collection. The copy is
 * remembered in a table, since a weak reference to a string is never cleared. That table holds the
 * frozen one too, for the sake of the address. */
static void push_long_string(lua_State *L, gmprt_lua_heap *heap,
                             const gmprt_frozen_string *string) {
  if (!gmprt_lua_part_find(L, heap, string)) {
    lua_createtable(L, 2, 0);
    lua_pushlstring(L, string->text, string->length);
    lua_rawseti(L, -2, 1);
    lua_pushvalue(L, 1);
    lua_rawseti(L, -2, 2);
    gmprt_lua_part_remember(L, heap, string);
  }
  lua_rawgeti(L, -1, 1);
  lua_remove(L, -2);
}

/* Finding the handle of another image writes to that image, so the result is remembered. */
static void push_linked_table(lua_State *L, gmprt_lua_heap *heap, gmprt_frozen target) {
  if (gmprt_lua_part_find(L, heap, target.table))
    return;
  gmprt_lua_handle *owner;
  if (gmprt_lua_part_find(L, heap, target.image->root)) {
    owner = lua_touserdata(L, -1);
  } else {
    owner = gmprt_lua_handle_push(L, heap, &gmprt_lua_frozen_class, (gmprt_object *)target.image);
    gmprt_lua_part_remember(L, heap, target.image->root);
  }
  if (target.table != target.image->root)
    gmprt_lua_push_part(L, owner, target.table);
}

static void push_own_table(lua_State *L, gmprt_lua_handle *owner, gmprt_frozen target) {
  __builtin_prefetch(target.table); /* The next read needs it, and making the part does not. */
  if (gmprt_lua_handle_test(L, 1))
    lua_pushvalue(L, 1);
  else
    lua_getiuservalue(L, 1, GMPRT_LUA_PART_OWNER);
  if (target.table != target.image->root)
    gmprt_lua_push_part(L, owner, target.table);
}

static GMPRT_NOINLINE GMPRT_HOT void push_any(lua_State *L, gmprt_lua_handle *owner,
                                              gmprt_frozen_cell cell) {
  const gmprt_frozen_image *image = (const gmprt_frozen_image *)owner->object;
  gmprt_frozen target = gmprt_frozen_follow(image, cell);
  const gmprt_frozen_string *string =
      gmprt_frozen_kind_of(cell) == GMPRT_FROZEN_STRING ? gmprt_frozen_record(image, cell) : NULL;
  if (string && string->length >= LONG_STRING)
    push_long_string(L, owner->heap, string);
  else if (!target.table)
    gmprt_frozen_push_leaf(L, owner->heap, image, cell);
  else if (target.image == image)
    push_own_table(L, owner, target);
  else
    push_linked_table(L, owner->heap, target);
}

static inline void push_cell(lua_State *L, gmprt_lua_handle *owner, gmprt_frozen_cell cell) {
  if (gmprt_frozen_kind_of(cell) == GMPRT_FROZEN_SMALL)
    gmprt_vm_push_integer(L, gmprt_frozen_integer(NULL, cell));
  else
    push_any(L, owner, cell);
}

/* Metamethods */

/* The position of the second argument as a key. */
static inline uint32_t find(lua_State *L, gmprt_frozen frozen) {
  size_t length;
  const char *text = gmprt_vm_to_string(L, 2, &length);
  if (text)
    return gmprt_frozen_find_string(frozen, text, length);
  gmprt_value key;
  if (gmprt_vm_to_scalar(L, 2, &key) && key.kind == GMPRT_INTEGER &&
      (uint64_t)key.as.integer - 1 < frozen.table->array_count)
    return (uint32_t)key.as.integer - 1;
  return gmprt_frozen_find_other(L, frozen, 2);
}

/* Pushes the __index of a table's metatable, or returns false. */
static bool push_fallback(lua_State *L, gmprt_lua_handle *owner, gmprt_frozen frozen) {
  gmprt_frozen metatable =
      gmprt_frozen_follow(frozen.image, gmprt_frozen_shape_of(frozen)->metatable);
  uint32_t at = metatable.table ? gmprt_frozen_find_string(metatable, "__index", strlen("__index"))
                                : GMPRT_FROZEN_ABSENT;
  if (at != GMPRT_FROZEN_ABSENT)
    push_cell(L, owner, metatable.table->values[at]);
  return at != GMPRT_FROZEN_ABSENT;
}

/* For a key that the table itself does not have. */
static GMPRT_NOINLINE int inherit(lua_State *L, gmprt_lua_handle *owner, gmprt_frozen frozen) {
  for (int hops = 0; push_fallback(L, owner, frozen); hops++) {
    if (hops == MAX_INDEX_CHAIN)
      return luaL_error(L, "'__index' chain too long; possible loop");
    lua_replace(L, 1);
    lua_settop(L, 2);
    if (!(owner = gmprt_frozen_test(L, 1, &frozen))) {
      lua_gettable(L, 1);
      return 1;
    }
    uint32_t at = find(L, frozen);
    if (at != GMPRT_FROZEN_ABSENT) {
      push_cell(L, owner, frozen.table->values[at]);
      return 1;
    }
  }
  gmprt_vm_push_nil(L);
  return 1;
}

static GMPRT_HOT int frozen_index(lua_State *L) {
  gmprt_frozen frozen;
  gmprt_lua_handle *owner = gmprt_frozen_check(L, 1, &frozen);
  uint32_t at = find(L, frozen);
  if (at == GMPRT_FROZEN_ABSENT)
    return inherit(L, owner, frozen);
  push_cell(L, owner, frozen.table->values[at]);
  return 1;
}

static int frozen_newindex(lua_State *L) {
  lua_settop(L, 2);
  const char *key = gmprt_lua_push_path_key(L, 2);
  return luaL_error(L,
                    "cannot assign to '%s' in a frozen table; change a copy from gmp.thaw, or keep "
                    "what changes in a gmp.store",
                    key[0] == '.' ? key + 1 : key);
}

static int frozen_len(lua_State *L) {
  gmprt_frozen frozen;
  gmprt_frozen_check(L, 1, &frozen);
  gmprt_vm_push_integer(L, gmprt_frozen_length(frozen));
  return 1;
}

static GMPRT_HOT int frozen_next(lua_State *L) {
  gmprt_frozen frozen;
  gmprt_lua_handle *owner = gmprt_frozen_check(L, 1, &frozen);
  const gmprt_frozen_shape *shape = gmprt_frozen_shape_of(frozen);
  uint32_t at = 0, array_count = frozen.table->array_count;
  if (gmprt_vm_type(L, 2) != LUA_TNIL) {
    at = find(L, frozen);
    if (at++ == GMPRT_FROZEN_ABSENT)
      return luaL_error(L, "invalid key to 'next'");
  }
  if (at == array_count + shape->key_count) {
    gmprt_vm_push_nil(L);
    return 1;
  }
  if (at < array_count)
    gmprt_vm_push_integer(L, at + 1);
  else
    push_cell(L, owner, shape->keys[at - array_count]);
  push_cell(L, owner, frozen.table->values[at]);
  return 2;
}

static int frozen_pairs(lua_State *L) {
  gmprt_frozen frozen;
  gmprt_frozen_check(L, 1, &frozen);
  lua_pushcfunction(L, frozen_next);
  lua_pushvalue(L, 1);
  lua_pushnil(L);
  return 3;
}

/* Lua clears a weak reference before it calls a finalizer that can still reach the value. Only then
 * can a heap have two values for one frozen table. */
static int frozen_eq(lua_State *L) {
  gmprt_frozen left, right;
  lua_pushboolean(L, gmprt_frozen_test(L, 1, &left) && gmprt_frozen_test(L, 2, &right) &&
                         left.table == right.table);
  return 1;
}

/* The address is the same in every heap. */
static int frozen_tostring(lua_State *L) {
  gmprt_frozen frozen;
  const gmprt_lua_handle *owner = gmprt_frozen_check(L, 1, &frozen);
  lua_pushfstring(L, "%s: %p", owner->class->name, (const void *)frozen.table);
  return 1;
}

static const luaL_Reg metamethods[] = {{"__index", frozen_index},
                                       {"__newindex", frozen_newindex},
                                       {"__len", frozen_len},
                                       {"__pairs", frozen_pairs},
                                       {"__eq", frozen_eq},
                                       {"__tostring", frozen_tostring},
                                       {NULL, NULL}};
/* Each heap's module may freeze its own, as none can change. */
static const void *no_state(const gmprt_object *object) {
  (void)object;
  return NULL;
}

const gmprt_lua_class gmprt_lua_frozen_class = {
    .name = "gmp.frozen", .methods = metamethods, .is_frozen = true, .state_of = no_state};

int gmprt_lua_is_frozen(lua_State *L) {
  gmprt_frozen frozen;
  luaL_checkany(L, 1);
  lua_pushboolean(L, gmprt_frozen_test(L, 1, &frozen) != NULL);
  return 1;
}
