/* handle.c: the userdata through which a heap holds a gmp object.
 *
 * Invariants:
 *   - A handle holds one reference to its object, from its making to its finalizer. After that its
 *     class is NULL, so a script that resurrects it gets a type error.
 *   - Lua may fail to call that finalizer, for lack of memory or of C stack, and then frees the
 *     handle all the same. So nothing outside Lua points to a handle, and the heap's ledger lists
 *     the references, for its closing to release any that are left.
 *   - A shared object has at most one live handle in a heap, found through a weak table.
 */
#include <string.h>

#include "core/internal.h"

const char gmprt_lua_handle_mark = 0;
static const char published_key = 0;
static const char late_key = 0;

/* The ledger */

static GMPRT_NOINLINE void grow_ledger(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_ledger *ledger = &heap->ledger;
  size_t room = ledger->room ? 2 * ledger->room : 16;
  gmprt_lua_entry *entries = realloc(ledger->entries, room * sizeof *entries);
  if (!entries) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  for (size_t i = ledger->room; i < room; i++)
    entries[i] = (gmprt_lua_entry){.next_free = i + 1};
  ledger->entries = entries;
  ledger->room = room;
}

static size_t take_entry(lua_State *L, gmprt_lua_heap *heap) {
  size_t entry = heap->ledger.first_free;
  if (gmprt_unlikely(entry == heap->ledger.room))
    grow_ledger(L, heap);
  heap->ledger.first_free = heap->ledger.entries[entry].next_free;
  return entry;
}

/* A dump tells by the count of moves that references have changed under it. */
static void let_go(gmprt_object *object) {
  if (object->shared)
    atomic_fetch_add(&object->moves, 1);
  gmprt_release(object);
}

static int handle_gc(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  if (!handle)
    return 0;
  if (gmprt_unlikely(gmprt_lua_state_is_closing(L)) && handle->heap->base.main)
    atomic_store(&handle->heap->world->is_ending, true);
  handle->class = NULL;
  gmprt_lua_ledger *ledger = &handle->heap->ledger;
  gmprt_check(ledger->entries[handle->entry].object == handle->object);
  ledger->entries[handle->entry] = (gmprt_lua_entry){.next_free = ledger->first_free};
  ledger->first_free = handle->entry;
  if (handle->object && !gmprt_is_forked(handle->object->rt))
    let_go(handle->object);
  return 0;
}

/* If the state is closing, a handle that is made in a finalizer gets none of its own. */
static GMPRT_NOINLINE void note_if_late(lua_State *L) {
  if (lua_gc(L, LUA_GCISRUNNING) >= 0)
    return;
  gmprt_lua_push_table(L, &late_key, "k");
  lua_pushvalue(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

void gmprt_lua_handles_close(lua_State *L, gmprt_lua_heap *heap) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &late_key) == LUA_TTABLE)
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
      ((gmprt_lua_handle *)lua_touserdata(L, -2))->class = NULL;
  lua_pop(L, 1);
  for (size_t i = 0; i < heap->ledger.room; i++)
    if (heap->ledger.entries[i].object)
      let_go(heap->ledger.entries[i].object);
  free(heap->ledger.entries);
  heap->ledger = (gmprt_lua_ledger){0};
}

/* Making handles */

/* The metatable and the table of methods are on top of the stack. */
static void add_methods(lua_State *L, const gmprt_lua_class *class) {
  if (class->parent)
    add_methods(L, class->parent);
  for (const luaL_Reg *method = class->methods; method && method->name; method++) {
    lua_pushcfunction(L, method->func);
    lua_setfield(L, strncmp(method->name, "__", 2) == 0 ? -3 : -2, method->name);
  }
}

/* Hidden from getmetatable: without its finalizer, a handle would keep its object until the close.
 */
static void push_metatable(lua_State *L, const gmprt_lua_class *class) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, class) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_createtable(L, 0, 8);
  lua_createtable(L, 0, 8);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__index");
  add_methods(L, class);
  lua_pop(L, 1);
  lua_pushcfunction(L, handle_gc);
  lua_setfield(L, -2, "__gc");
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__name");
  lua_pushstring(L, class->name);
  lua_setfield(L, -2, "__metatable");
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, class);
}

static bool has_method(const gmprt_lua_class *class, lua_CFunction function) {
  for (; class; class = class->parent)
    for (const luaL_Reg *method = class->methods; method && method->name; method++)
      if (method->func == function)
        return true;
  return false;
}

/* Methods seldom cross, so this searches the registry for the classes that are in use. */
bool gmprt_lua_is_method(lua_State *L, int index) {
  lua_CFunction function = lua_tocfunction(L, index);
  int top = lua_gettop(L);
  bool found = false;
  luaL_checkstack(L, 4, NULL);
  lua_pushliteral(L, "__gc");
  for (lua_pushnil(L); !found && lua_next(L, LUA_REGISTRYINDEX); lua_settop(L, top + 2)) {
    if (lua_islightuserdata(L, -2) && lua_istable(L, -1)) {
      lua_pushvalue(L, top + 1);
      lua_rawget(L, -2);
      found = lua_tocfunction(L, -1) == handle_gc && has_method(lua_touserdata(L, -3), function);
    }
  }
  lua_settop(L, top);
  return found;
}

gmprt_lua_handle *gmprt_lua_handle_new(lua_State *L, gmprt_lua_heap *heap,
                                       const gmprt_lua_class *class) {
  luaL_checkstack(L, 5, NULL);
  gmprt_lua_handle *handle = lua_newuserdatauv(L, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  handle->mark = NULL;
  push_metatable(L, class);
  lua_setmetatable(L, -2);
  if (gmprt_unlikely(*heap->base.doubt))
    note_if_late(L);
  *handle = (gmprt_lua_handle){
      .class = class, .heap = heap, .mark = &gmprt_lua_handle_mark, .entry = take_entry(L, heap)};
  return handle;
}

void gmprt_lua_handle_publish(lua_State *L, int index) {
  gmprt_lua_handle *handle = lua_touserdata(L, index);
  index = lua_absindex(L, index);
  luaL_checkstack(L, 4, NULL);
  gmprt_lua_push_table(L, &published_key, "v");
  lua_pushvalue(L, index);
  lua_rawsetp(L, -2, handle->object);
  lua_pop(L, 1);
}

gmprt_lua_handle *gmprt_lua_handle_push(lua_State *L, gmprt_lua_heap *heap,
                                        const gmprt_lua_class *class, gmprt_object *object) {
  luaL_checkstack(L, 4, NULL);
  atomic_fetch_add(&object->moves, 1);
  gmprt_lua_push_table(L, &published_key, "v");
  lua_rawgetp(L, -1, object);
  lua_remove(L, -2);
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, -1);
  if (handle)
    return handle;
  lua_pop(L, 1);
  handle = gmprt_lua_handle_new(L, heap, class);
  gmprt_lua_handle_set(handle, object);
  gmprt_retain(object);
  gmprt_lua_handle_publish(L, -1);
  return handle;
}
