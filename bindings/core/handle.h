/* handle.h: the userdata through which a heap holds a gmp object, such as a channel or a mutex. */
#ifndef GMPRT_LUA_HANDLE_H
#define GMPRT_LUA_HANDLE_H

#include "core/state.h"

typedef struct gmprt_lua_class {
  const char *name;        /* "gmp.chan" */
  const luaL_Reg *methods; /* Names that begin with "__" go in the metatable; not "__gc". */
  const struct gmprt_lua_class *parent; /* Optional: passes for it, and has its methods too. */
  bool stays;                           /* Cannot cross to another heap. */
  bool is_frozen;        /* It and its parts stand for tables, and have __index and __pairs. */
  bool is_chan;          /* Its object is a channel, whose local values are in its slots. */
  bool is_mutable;       /* Scripts change it in place, as they do a table. */
  bool is_for_all_heaps; /* One for each heap is never what was meant. */
  /* Optional: two of its objects that give the same are as good as one. */
  const void *(*state_of)(const gmprt_object *object);
  /* Optional: called with the table of methods and a key that is not in it. */
  lua_CFunction missing_method;
} gmprt_lua_class;

#define GMPRT_LUA_HANDLE_VALUES 1 /* User value: table of what was sent by reference, by slot. */
#define GMPRT_LUA_HANDLE_EXTRA 2  /* User value: for the class's own use. */

typedef struct gmprt_lua_handle {
  const gmprt_lua_class *class; /* NULL once the heap has closed. */
  gmprt_object *object;         /* One reference. See gmprt_lua_handle_set. */
  gmprt_lua_heap *heap;
  const void *mark;          /* Tells a handle from other userdata of its size. */
  size_t entry;              /* In the heap's `handles`. */
  int free_slot, slot_count; /* Of the table of values. */
} gmprt_lua_handle;

/* Pushes a handle whose `object` is NULL. Make the object next and set it there, so that neither
 * can leak; raise if that fails. */
gmprt_lua_handle *gmprt_lua_handle_new(lua_State *L, gmprt_lua_heap *heap,
                                       const gmprt_lua_class *class);

/* The only way to change a handle's `object`. Leaves the counts of references as they are. */
static inline void gmprt_lua_handle_set(gmprt_lua_handle *handle, void *object) {
  handle->heap->handles.items[handle->entry] = handle->object = object;
}

/* Pushes this heap's one handle to a shared object, making it (with a new reference) if need be. */
gmprt_lua_handle *gmprt_lua_handle_push(lua_State *L, gmprt_lua_heap *heap,
                                        const gmprt_lua_class *class, gmprt_object *object);

/* Records the handle at `index` as the one that gmprt_lua_handle_push gives for its object. Call it
 * before the object first leaves the heap. Harmless to repeat. May raise, and does so for a local
 * channel while the heap `keeps_channels`. */
void gmprt_lua_handle_publish(lua_State *L, int index);

/* Whether the object of the handle at `index` has been sent to another heap, or came from one.
 * Needs three slots of stack, and never raises. */
bool gmprt_lua_handle_is_published(lua_State *L, int index);

extern const char gmprt_lua_handle_mark;

/* The live handle at `index`, of any class, or NULL. */
static inline gmprt_lua_handle *gmprt_lua_handle_test(lua_State *L, int index) {
  gmprt_lua_handle *handle = gmprt_vm_to_userdata(L, index, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  return handle && handle->mark == &gmprt_lua_handle_mark && handle->class ? handle : NULL;
}

/* The value at `index`, which is known to be a handle. */
static inline gmprt_lua_handle *gmprt_lua_handle_at(lua_State *L, int index) {
  gmprt_lua_handle *handle = gmprt_vm_to_userdata(L, index, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  if (!handle)
    __builtin_unreachable();
  return handle;
}

static inline bool gmprt_lua_handle_is(const gmprt_lua_handle *handle,
                                       const gmprt_lua_class *class) {
  return handle && (handle->class == class || handle->class->parent == class);
}

static inline bool gmprt_lua_is_chan_class(const gmprt_lua_class *class) {
  return class->is_chan || (class->parent && class->parent->is_chan);
}

void gmprt_lua_refuse_if_shared(lua_State *L, const gmprt_lua_handle *handle);

/* Raises in the child of a fork, if a thread that is gone may hold the object's lock. */
static inline void gmprt_lua_check_usable(lua_State *L, const gmprt_lua_handle *handle) {
  if (gmprt_unlikely(handle->heap->base.is_forked))
    gmprt_lua_refuse_if_shared(L, handle);
}

/* The handle at `index`, or an argument error. */
static inline gmprt_lua_handle *gmprt_lua_check(lua_State *L, int index,
                                                const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (gmprt_unlikely(!gmprt_lua_handle_is(handle, class))) {
    luaL_typeerror(L, index, class->name);
    __builtin_unreachable();
  }
  gmprt_lua_check_usable(L, handle);
  return handle;
}

/* Whether the C function at `index` is a method of some handle. May raise. */
bool gmprt_lua_is_method(lua_State *L, int index);

/* A handle's table of values keeps what a local channel carries by reference. Each slot
 * holds such a value, or else the number of the next free slot. This pushes the value in a slot of
 * the handle at `index`, and frees the slot. It never raises. */
static inline void gmprt_lua_handle_take_slot(lua_State *L, int index, lua_Integer slot) {
  gmprt_lua_handle *handle = gmprt_vm_to_userdata(L, index, sizeof *handle, GMPRT_LUA_HANDLE_EXTRA);
  gmprt_vm_take_slot(L, index, slot, handle->free_slot);
  handle->free_slot = (int)slot;
}

/* Pops `count` values and keeps them in the handle at the absolute `index`. Raises when out of
 * memory, which one value never does. */
void gmprt_lua_keep_values(lua_State *L, int index, int count);

/* Pushes the values that were kept and returns their number. If one is mutable, the caller is no
 * longer private. */
int gmprt_lua_push_kept_values(lua_State *L, int index);

/* Releases the object of every handle, and leaves the handles unusable. */
void gmprt_lua_handles_close(lua_State *L, gmprt_lua_heap *heap);

#endif
