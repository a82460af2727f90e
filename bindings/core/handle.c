/* handle.c: the userdata through which a heap holds a gmp object.
 *
 * Invariants:
 *   - A handle holds one reference to its object, from its making to its finalizer. After that its
 *     class is NULL, so a script that resurrects it gets a type error.
 *   - A shared object has at most one live handle in a heap, found through a weak table.
 */
#include <string.h>

#include "core/internal.h"

const char gmprt_lua_handle_mark = 0;
static const char published_key = 0;

static void finalize(gmprt_lua_handle *handle) {
  handle->class = NULL;
  gmprt_list_remove(&handle->link);
  if (handle->object && !gmprt_is_forked(handle->object->rt))
    gmprt_release(handle->object);
}

static int handle_gc(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  if (handle)
    finalize(handle);
  return 0;
}

void gmprt_lua_handles_close(gmprt_lua_heap *heap) {
  while (!gmprt_list_is_empty(&heap->handles))
    finalize(gmprt_container_of(heap->handles.next, gmprt_lua_handle, link));
}

/* The metatable and the table of methods are on top of the stack. */
static void add_methods(lua_State *L, const gmprt_lua_class *class) {
  if (class->parent)
    add_methods(L, class->parent);
  for (const luaL_Reg *method = class->methods; method && method->name; method++) {
    lua_pushcfunction(L, method->func);
    lua_setfield(L, strncmp(method->name, "__", 2) == 0 ? -3 : -2, method->name);
  }
}

/* Hidden from getmetatable: without its finalizer, a handle would be freed while still listed. */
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

gmprt_lua_handle *gmprt_lua_handle_new(lua_State *L, gmprt_lua_heap *heap,
                                       const gmprt_lua_class *class) {
  luaL_checkstack(L, 5, NULL);
  gmprt_lua_handle *handle = lua_newuserdatauv(L, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  handle->mark = NULL;
  push_metatable(L, class);
  lua_setmetatable(L, -2);
  *handle = (gmprt_lua_handle){.class = class, .heap = heap, .mark = &gmprt_lua_handle_mark};
  gmprt_list_append(&heap->handles, &handle->link);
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
  gmprt_lua_push_table(L, &published_key, "v");
  lua_rawgetp(L, -1, object);
  lua_remove(L, -2);
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, -1);
  if (handle)
    return handle;
  lua_pop(L, 1);
  handle = gmprt_lua_handle_new(L, heap, class);
  handle->object = object;
  gmprt_retain(object);
  gmprt_lua_handle_publish(L, -1);
  return handle;
}
