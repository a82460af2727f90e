/* buffer.h: bytes of a fixed size that every heap may read and change.
 *
 * The bytes lie in a storage. A buffer is a range of one, and a view is a range with a type.
 *
 * Invariants:
 *   - The address and size of a range are constant, and its storage lasts as long as it does. So
 *     a check of bounds holds for good, and nothing here takes a lock.
 *   - Another heap may change the bytes at any moment. Whatever depends on their values works on a
 *     copy from gmprt_lua_copy_bytes, and so reads them once.
 */
#ifndef GMPRT_LUA_BUFFER_H
#define GMPRT_LUA_BUFFER_H

#include "core/core.h"

/* Storage and ranges (buffer_storage.c) */

typedef struct gmprt_lua_range {
  gmprt_object object;
  struct gmprt_lua_storage *storage; /* One reference. */
  char *bytes;
  size_t size;
  int element_type; /* Of a view. */
} gmprt_lua_range;

/* The `state_of` of buffers and views. */
const void *gmprt_lua_range_state(const gmprt_object *object);

/* Pushes a handle of `class` to `size` bytes of `whole`, from `offset` on. */
gmprt_lua_range *gmprt_lua_push_range(lua_State *L, const gmprt_lua_class *class,
                                      const gmprt_lua_range *whole, size_t offset, size_t size);

/* The type of the values that gmprt_lua_make_buffer gives, whose payload is a storage. */
extern const gmprt_lua_type gmprt_lua_storage_type;

/* Returns NULL, having called `release`, when out of memory. */
struct gmprt_lua_storage *gmprt_lua_storage_wrap(void *bytes, size_t size,
                                                 void (*release)(void *context), void *context);
void *gmprt_lua_storage_bytes(const struct gmprt_lua_storage *self, size_t *size);

/* memmove, for bytes that another thread may be using.
 *
 * The barrier stops the compiler from reading the source again in place of the copy. Under
 * ThreadSanitizer each access is a relaxed atomic one. It then accepts a race between scripts, but
 * still reports one with freeing the bytes, or with a host that reads them in place. */
static inline void gmprt_lua_copy_bytes(void *to, const void *from, size_t size) {
#ifdef GMPRT_TSAN
  bool backward = (uintptr_t)to > (uintptr_t)from;
  for (size_t done = 0; done < size; done++) {
    size_t i = backward ? size - 1 - done : done;
    gmprt_store_relaxed((atomic_char *)to + i, gmprt_load_relaxed((atomic_char *)from + i));
  }
#else
  memmove(to, from, size);
  __asm__ volatile("" : : "r"(to) : "memory");
#endif
}

/* Buffers (buffer.c) */

extern const gmprt_lua_class gmprt_lua_buffer_class;

/* The range of the handle at index 1. Unlike gmprt_lua_check, it works in the child of a fork. */
static inline gmprt_lua_range *gmprt_lua_check_range(lua_State *L, const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  if (gmprt_unlikely(!handle || handle->class != class || !handle->object)) {
    luaL_typeerror(L, 1, class->name);
    __builtin_unreachable();
  }
  return (gmprt_lua_range *)handle->object;
}

/* The offset for the position at `index`, which may lie just past the last byte. */
size_t gmprt_lua_check_position(lua_State *L, int index, const gmprt_lua_range *buffer);

/* lua_pushlstring, for bytes of a buffer. */
void gmprt_lua_push_bytes(lua_State *L, const char *bytes, size_t size);

/* luaL_checklstring, which takes a buffer too. The bytes last as long as the value does. */
static inline const char *gmprt_lua_check_bytes(lua_State *L, int index, size_t *size) {
  const char *bytes = lua_tolstring(L, index, size);
  if (gmprt_unlikely(!bytes) && !(bytes = gmprt_lua_to_buffer(L, index, size))) {
    luaL_typeerror(L, index, "buffer or string");
    __builtin_unreachable();
  }
  return bytes;
}

int gmprt_lua_buffer(lua_State *L);

/* Methods (buffer_pack.c, view.c) */

int gmprt_lua_buffer_pack(lua_State *L);
int gmprt_lua_buffer_unpack(lua_State *L);
int gmprt_lua_buffer_view(lua_State *L);

#endif
