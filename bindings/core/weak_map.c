/* weak_map.c: a map from addresses to Lua values, which does not keep the values alive.
 *
 * A weak Lua table would do, but one whose entries keep dying is rehashed at almost every
 * collection. Here the keys are in a hash table of our own, with linear probing. Each value is at
 * the same place in the array of a weak table, and a key whose value has gone is overwritten.
 *
 * Invariants:
 *   - A key is in the table at most once, and no NULL lies between it and its hash.
 *   - At least a quarter of the keys are NULL, so a search ends.
 */
#include "core/weak_map.h"

#include "base/hash.h"
#include "core/core.h"

enum { LEAST_ROOM = 16, ROOM_FOR_EACH = 4 };

static bool is_alive(lua_State *L, const gmprt_lua_weak_map *map, size_t place) {
  return gmprt_vm_has_element(L, map->values, place + 1);
}

/* The place of `key`, or else of the first NULL after its hash. */
static inline size_t find(const gmprt_lua_weak_map *map, const void *key) {
  size_t place = gmprt_hash_address(key) & (map->room - 1);
  while (map->keys[place] && map->keys[place] != key)
    place = (place + 1) & (map->room - 1);
  return place;
}

void gmprt_lua_weak_map_push(lua_State *L, const gmprt_lua_weak_map *map, const void *key) {
  if (map->room > 0)
    gmprt_vm_push_element(L, map->values, find(map, key) + 1);
  else
    gmprt_vm_push_nil(L);
}

/* Pops the value. The table has room for it, so nothing is allocated. */
static void put(lua_State *L, gmprt_lua_weak_map *map, const void *key) {
  size_t place = find(map, key);
  if (!map->keys[place]) {
    place = gmprt_hash_address(key) & (map->room - 1);
    while (is_alive(L, map, place))
      place = (place + 1) & (map->room - 1);
    map->used += !map->keys[place];
    map->keys[place] = key;
  }
  gmprt_vm_push_pinned(L, map->values);
  gmprt_vm_push_value(L, -2);
  lua_rawseti(L, -2, (lua_Integer)place + 1);
  gmprt_vm_pop(L, 2);
}

static size_t room_needed(lua_State *L, const gmprt_lua_weak_map *map) {
  size_t alive = 0, room = LEAST_ROOM;
  for (size_t place = 0; place < map->room; place++)
    alive += is_alive(L, map, place);
  while (room < ROOM_FOR_EACH * alive)
    room *= 2;
  return room;
}

/* Making the new table may run finalizers, which may add to the old. Then it may do nothing. */
static GMPRT_NOINLINE void rebuild(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_weak_map *map) {
  gmprt_lua_weak_map fresh = {.room = room_needed(L, map)};
  if (fresh.room > INT32_MAX)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  lua_createtable(L, (int)fresh.room, 0);
  lua_pushliteral(L, "v");
  gmprt_lua_set_metafield(L, "__mode");
  if (room_needed(L, map) > fresh.room) {
    lua_pop(L, 1);
    return;
  }
  fresh.values = gmprt_vm_pin(L);
  if (!(fresh.keys = (const void **)calloc(fresh.room, sizeof *fresh.keys))) {
    gmprt_vm_unpin(L, fresh.values);
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    return;
  }
  for (size_t place = 0; place < map->room; place++) {
    if (is_alive(L, map, place)) {
      gmprt_vm_push_element(L, map->values, place + 1);
      put(L, &fresh, map->keys[place]);
    }
  }
  if (map->values)
    gmprt_vm_unpin(L, map->values);
  gmprt_lua_weak_map_free(map);
  *map = fresh;
}

void gmprt_lua_weak_map_set(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_weak_map *map,
                            const void *key) {
  while (gmprt_unlikely(map->used >= map->room - map->room / 4))
    rebuild(L, heap, map);
  gmprt_vm_push_value(L, -1);
  put(L, map, key);
}

void gmprt_lua_weak_map_free(gmprt_lua_weak_map *map) {
  free((void *)map->keys);
  *map = (gmprt_lua_weak_map){0};
}
