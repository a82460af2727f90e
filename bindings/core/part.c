/* part.c: a heap's weak table of parts, which makes each address one value. See part.h.
 *
 * Invariant: a value in the table keeps its address from being used again, and Lua removes it
 * before that value is freed. So no entry is ever stale.
 */
#include "core/part.h"

const char gmprt_lua_part_mark = 0;

/* A table of fewer entries than this is not worth replacing. */
enum { LEAST_TO_SHRINK = 8192 };

static void push_weak_table(lua_State *L, size_t room) {
  lua_createtable(L, 0, (int)room);
  lua_pushliteral(L, "v");
  gmprt_lua_set_metafield(L, "__mode");
}

static GMPRT_NOINLINE void make_table(lua_State *L, gmprt_lua_heap *heap) {
  push_weak_table(L, 0);
  if (heap->parts.table) /* A finalizer was quicker. */
    lua_pop(L, 1);
  else
    heap->parts.table = luaL_ref(L, LUA_REGISTRYINDEX);
}

bool gmprt_lua_part_find(lua_State *L, const gmprt_lua_heap *heap, const void *address) {
  if (gmprt_unlikely(!heap->parts.table))
    return false;
  lua_rawgeti(L, LUA_REGISTRYINDEX, heap->parts.table);
  bool is_found = lua_rawgetp(L, -1, address) != LUA_TNIL;
  if (is_found)
    lua_copy(L, -1, -2);
  gmprt_vm_pop(L, is_found ? 1 : 2);
  return is_found;
}

void gmprt_lua_part_remember(lua_State *L, gmprt_lua_heap *heap, const void *address) {
  if (gmprt_unlikely(!heap->parts.table))
    make_table(L, heap);
  lua_rawgeti(L, LUA_REGISTRYINDEX, heap->parts.table);
  lua_pushvalue(L, -2);
  lua_rawsetp(L, -2, address);
  gmprt_vm_pop(L, 1);
  heap->parts.added++;
}

/* The handle is on top of the stack, and the part is pushed above it. */
static void push_new_part(lua_State *L, gmprt_lua_handle *owner, const void *address) {
  gmprt_lua_heap *heap = owner->heap;
  size_t added = heap->parts.added;
  if (gmprt_unlikely(!heap->parts.table))
    make_table(L, heap);
  gmprt_lua_part *part = lua_newuserdatauv(L, sizeof *part, GMPRT_LUA_PART_OWNER);
  *part = (gmprt_lua_part){&gmprt_lua_part_mark, owner, address};
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, GMPRT_LUA_PART_OWNER);
  if (lua_getmetatable(L, -2))
    lua_setmetatable(L, -2);
  /* A finalizer may have made the same part during the allocation. */
  if (gmprt_unlikely(heap->parts.added != added) && gmprt_lua_part_find(L, heap, address))
    lua_remove(L, -2);
  else
    gmprt_lua_part_remember(L, heap, address);
}

void gmprt_lua_push_part(lua_State *L, gmprt_lua_handle *owner, const void *address) {
  if (!gmprt_lua_part_find(L, owner->heap, address))
    push_new_part(L, owner, address);
  lua_copy(L, -1, -2);
  gmprt_vm_pop(L, 1);
}

static int replace_table(lua_State *L) {
  enum { OLD = 2, NEW };
  gmprt_lua_heap *heap = lua_touserdata(L, 1);
  size_t live = 0;
  lua_rawgeti(L, LUA_REGISTRYINDEX, heap->parts.table);
  for (lua_pushnil(L); lua_next(L, OLD); lua_pop(L, 1))
    if (++live > (heap->parts.added - heap->parts.dropped) / 4)
      return 0;
  push_weak_table(L, live);
  for (lua_pushnil(L); lua_next(L, OLD); lua_rawset(L, NEW)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
  lua_rawseti(L, LUA_REGISTRYINDEX, heap->parts.table);
  heap->parts.dropped = heap->parts.added - live;
  return 0;
}

/* Lua resizes a table only when an insertion finds it full, so the weak table would stay as large
 * as it has ever been. It is replaced once three quarters of what was put in it has gone. */
void gmprt_lua_parts_shrink(lua_State *L, gmprt_lua_heap *heap) {
  if (heap->parts.added - heap->parts.dropped < LEAST_TO_SHRINK)
    return;
  lua_pushcfunction(L, replace_table);
  lua_pushlightuserdata(L, heap);
  if (lua_pcall(L, 1, 0, 0) != LUA_OK)
    lua_pop(L, 1);
}
