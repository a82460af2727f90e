/* handle.c: the userdata through which a heap holds a gmp object.
 *
 * A handle has no finalizer, since Lua could call it before that of an object which owns the
 * handle. Instead each handle is a weak key in one table. Lua clears such a key only when it frees
 * the handle, and not while a finalizer can still reach it. A sentinel, which is always garbage,
 * has a finalizer that runs after each collection and releases the objects of the keys that went.
 *
 * Invariants:
 *   - A handle holds one reference to its object, which the heap's table lists. Nothing
 *     outside Lua points to a handle.
 *   - Once the heap has closed, every handle's class is NULL, so a later use is a type error.
 *   - A shared object has at most one live handle in a heap, found through a weak map.
 */
#include "core/core.h"
#include "core/weak_map.h"

const char gmprt_lua_handle_mark = 0;

enum { LEAST_WORK = 32, LEAST_SPARE_ROOM = 1024 };

/* The newest goes first, as with Lua's finalizers. */
static void release_entries(gmprt_lua_heap *heap, gmprt_lua_handle_table *table) {
  gmprt_block_cache *outer = gmprt_blocks_collect_in(&heap->blocks);
  while (table->count > 0) {
    gmprt_object *object = table->items[--table->count];
    if (object && object->shared) /* A dump tells by this that references have changed under it. */
      atomic_fetch_add(&object->moves, 1);
    if (object)
      gmprt_release_suspect(object);
  }
  gmprt_blocks_collect_in(outer);
}

static void free_entries(gmprt_lua_handle_table *table) {
  free((void *)table->items);
  *table = (gmprt_lua_handle_table){0};
}

/* A search for cycles may cost a small share of the collection that has just been made. */
static void collect_cycles(const gmprt_lua_heap *heap) {
  size_t work = LEAST_WORK + (size_t)gmprt_load_relaxed(&heap->heap_stats.kilobytes);
  gmprt_cycles_collect(heap->base.rt, heap->up->traverse, work);
}

static inline void each_handle(lua_State *L, const gmprt_lua_heap *heap,
                               void (*visit)(void *handle, void *context), void *context) {
  if (!heap->handle_index.weak_keys)
    return;
  gmprt_vm_push_pinned(L, heap->handle_index.weak_keys);
  gmprt_vm_each_userdata_key(L, GMPRT_LUA_HANDLE_EXTRA, visit, context);
  gmprt_vm_pop(L, 1);
}

static void move_entry(void *bytes, void *old_entries) {
  gmprt_lua_handle *handle = bytes;
  gmprt_lua_handle_table *kept = &handle->heap->handles;
  gmprt_object **old = (gmprt_object **)old_entries + handle->entry;
  gmprt_check(*old == handle->object);
  handle->entry = kept->count++;
  kept->items[handle->entry] = *old;
  *old = NULL;
}

/* Moves the references of the handles that are left to the spare table, and releases the others.
 * When out of memory, it leaves them for the next time. */
static void sweep(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_handle_table old = heap->handles, *spare = &heap->handle_index.spare;
  if (!gmprt_array_reserve(spare, old.count))
    return;
  heap->handles = *spare;
  *spare = (gmprt_lua_handle_table){0};
  each_handle(L, heap, move_entry, (void *)old.items);
  release_entries(heap, &old);
  if (old.room > 4 * heap->handles.count + LEAST_SPARE_ROOM)
    free_entries(&old);
  *spare = old;
}

static void disable(void *handle, void *unused) {
  (void)unused;
  ((gmprt_lua_handle *)handle)->class = NULL;
}

void gmprt_lua_handles_close(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_handle_table old = heap->handles;
  each_handle(L, heap, disable, NULL);
  heap->handles = (gmprt_lua_handle_table){0};
  release_entries(heap, &old);
  free_entries(&old);
  free_entries(&heap->handle_index.spare);
  gmprt_lua_weak_map_free(&heap->handle_index.published);
  collect_cycles(heap);
}

static bool has_sentinel(lua_State *L, const gmprt_lua_heap *heap) {
  return gmprt_vm_has_element(L, heap->weak_table, GMPRT_LUA_SENTINEL);
}

static void make_sentinel(lua_State *L, gmprt_lua_heap *heap);

static int renew_sentinel(lua_State *L) {
  make_sentinel(L, gmprt_lua_heap_of(L));
  return 0;
}

/* If there is no memory for the next, this one serves again. It must not raise then, nor have a
 * twin: either could start an emergency collection that queues it again, for ever. */
static int sentinel_gc(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  if (!heap || gmprt_is_forked(heap->base.rt))
    return 0;
  sweep(L, heap);
  if (heap->publications)
    heap->up->sweep_publications(L, heap);
  gmprt_lua_parts_shrink(L, heap);
  collect_cycles(heap);
  lua_pushcfunction(L, renew_sentinel);
  if (has_sentinel(L, heap) || lua_pcall(L, 0, 0, 0) == LUA_OK)
    return 0;
  lua_settop(L, 1);
  lua_getmetatable(L, 1);
  lua_setmetatable(L, 1);
  gmprt_lua_set_weak(L, heap, GMPRT_LUA_SENTINEL);
  return 0;
}

/* Each is new, so that a minor collection finds it. Lua may fail to call its finalizer, for lack of
 * memory or of C stack; then the next handle makes another. */
static GMPRT_NOINLINE void make_sentinel(lua_State *L, gmprt_lua_heap *heap) {
  lua_newuserdatauv(L, 0, 0);
  lua_pushcfunction(L, sentinel_gc);
  gmprt_lua_set_metafield(L, "__gc");
  gmprt_lua_set_weak(L, heap, GMPRT_LUA_SENTINEL);
}

/* A finalizer may make it meanwhile. */
static GMPRT_NOINLINE void make_weak_keys(lua_State *L, gmprt_lua_heap *heap) {
  lua_newtable(L);
  lua_pushliteral(L, "k");
  gmprt_lua_set_metafield(L, "__mode");
  if (heap->handle_index.weak_keys)
    lua_pop(L, 1);
  else
    heap->handle_index.weak_keys = gmprt_vm_pin(L);
}

/* Enters the handle on top of the stack. No finalizer runs once its entry is reserved. */
static void enter(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_handle *handle) {
  if (gmprt_unlikely(!has_sentinel(L, heap)))
    make_sentinel(L, heap);
  if (gmprt_unlikely(!heap->handle_index.weak_keys))
    make_weak_keys(L, heap);
  if (!gmprt_array_reserve(&heap->handles, 1))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_vm_push_pinned(L, heap->handle_index.weak_keys);
  gmprt_vm_push_value(L, -2);
  lua_pushboolean(L, true);
  lua_rawset(L, -3);
  gmprt_vm_pop(L, 1);
  handle->entry = heap->handles.count++;
  heap->handles.items[handle->entry] = NULL;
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

/* Hidden from getmetatable, since all the handles of a class in a heap share it. */
static void push_registered_metatable(lua_State *L, const gmprt_lua_class *class) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, class) == LUA_TTABLE)
    return;
  lua_pop(L, 1);
  lua_createtable(L, 0, 8);
  lua_createtable(L, 0, 8);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__index");
  add_methods(L, class);
  const gmprt_lua_upcalls *up = gmprt_lua_heap_of(L)->up;
  if (up->admit)
    up->admit(L, class);
  if (class->missing_method) {
    lua_pushcfunction(L, class->missing_method);
    gmprt_lua_set_metafield(L, "__index");
  }
  lua_pop(L, 1);
  lua_pushlightuserdata(L, (void *)class);
  lua_rawsetp(L, -2, &gmprt_lua_handle_mark);
  gmprt_lua_set_string(L, "__name", class->name);
  gmprt_lua_set_string(L, "__metatable", class->name);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, class);
}

static GMPRT_NOINLINE void cache_metatable(lua_State *L, gmprt_lua_handle_index *index,
                                           const gmprt_lua_class *class) {
  push_registered_metatable(L, class);
  lua_pushvalue(L, -1);
  const void *metatable = gmprt_vm_pin(L);
  unsigned place = index->next_class++ % GMPRT_LUA_CACHED_CLASSES;
  index->classes[place].class = class;
  index->classes[place].metatable = metatable;
}

static void push_metatable(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_class *class) {
  gmprt_lua_handle_index *index = &heap->handle_index;
  for (int i = 0; i < GMPRT_LUA_CACHED_CLASSES; i++) {
    if (index->classes[i].class == class) {
      gmprt_vm_push_pinned(L, index->classes[i].metatable);
      return;
    }
  }
  cache_metatable(L, index, class);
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
  for (lua_pushnil(L); !found && lua_next(L, LUA_REGISTRYINDEX); lua_settop(L, top + 1))
    found = lua_islightuserdata(L, -2) && lua_istable(L, -1) &&
            lua_rawgetp(L, -1, &gmprt_lua_handle_mark) == LUA_TLIGHTUSERDATA &&
            has_method(lua_touserdata(L, -1), function);
  lua_settop(L, top);
  return found;
}

gmprt_lua_handle *gmprt_lua_handle_new(lua_State *L, gmprt_lua_heap *heap,
                                       const gmprt_lua_class *class) {
  luaL_checkstack(L, 6, NULL);
  gmprt_lua_handle *handle = lua_newuserdatauv(L, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  *handle = (gmprt_lua_handle){.heap = heap, .mark = &gmprt_lua_handle_mark};
  push_metatable(L, heap, class);
  lua_setmetatable(L, -2);
  enter(L, heap, handle);
  handle->class = class;
  return handle;
}

/* A finalizer that runs while an error is being copied may send what it likes. */
static bool must_stay_local(lua_State *L, const gmprt_lua_handle *handle) {
  return handle->heap->keeps_channels && !handle->object->shared &&
         gmprt_lua_is_chan_class(handle->class) && lua_gc(L, LUA_GCISRUNNING) >= 0;
}

bool gmprt_lua_handle_is_published(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  gmprt_lua_weak_map_push(L, &handle->heap->handle_index.published, handle->object);
  bool is_published = gmprt_vm_type(L, -1) != LUA_TNIL;
  gmprt_vm_pop(L, 1);
  return is_published;
}

void gmprt_lua_handle_publish(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  luaL_checkstack(L, GMPRT_LUA_WEAK_MAP_SLOTS + 1, NULL);
  if (must_stay_local(L, handle))
    luaL_error(L, "the channel must stay in its heap");
  gmprt_vm_push_value(L, index);
  gmprt_lua_weak_map_set(L, handle->heap, &handle->heap->handle_index.published, handle->object);
  gmprt_vm_pop(L, 1);
}

gmprt_lua_handle *gmprt_lua_handle_push(lua_State *L, gmprt_lua_heap *heap,
                                        const gmprt_lua_class *class, gmprt_object *object) {
  luaL_checkstack(L, GMPRT_LUA_WEAK_MAP_SLOTS + 1, NULL);
  atomic_fetch_add(&object->moves, 1);
  if (class->is_mutable && heap->base.current) /* A sibling may fetch it from the same place. */
    gmprt_lua_current(heap)->shares_state = true;
  gmprt_lua_weak_map_push(L, &heap->handle_index.published, object);
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, -1);
  if (handle)
    return handle;
  gmprt_vm_pop(L, 1);
  handle = gmprt_lua_handle_new(L, heap, class);
  gmprt_lua_handle_set(handle, object);
  gmprt_retain(object);
  gmprt_lua_weak_map_set(L, heap, &heap->handle_index.published, object);
  return handle;
}

/* A single value is kept as it is, and several in a table. `slot_count` is their number. */
void gmprt_lua_keep_values(lua_State *L, int index, int count) {
  if (count > 1) {
    luaL_checkstack(L, 1, "too many results");
    lua_createtable(L, count, 0);
    lua_insert(L, -count - 1);
    for (int i = count; i >= 1; i--)
      lua_rawseti(L, -i - 1, i);
  }
  if (count > 0)
    lua_setiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES);
  ((gmprt_lua_handle *)lua_touserdata(L, index))->slot_count = count;
}

int gmprt_lua_push_kept_values(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  int count = handle->slot_count;
  if (count > 0)
    lua_getiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES);
  if (count > 1) {
    luaL_checkstack(L, count + 2, "too many results");
    for (int i = 1; i <= count; i++)
      lua_rawgeti(L, -i, i);
    lua_remove(L, -count - 1);
  }
  for (int i = 1; i <= count; i++)
    if (gmprt_lua_is_mutable(L, -i))
      gmprt_lua_current(handle->heap)->shares_state = true;
  return count;
}
