/* image.h: the one change detector. It serves const tables, classes and modules.
 *
 * vm/image.h gives the form. Here a section is seen as a list of entries. The key of an upvalue is
 * its number, and the key of a metatable is gmprt_lua_metatable_key. A weak table has no entries,
 * since the collector changes it.
 *
 * Every index is absolute. Comparing runs no finalizer.
 */
#ifndef GMPRT_LUA_IMAGE_H
#define GMPRT_LUA_IMAGE_H

#include "core/core.h"
#include "vm/image.h"

/* About 1,000 values, with their keys and headers. So many are compared at every opportunity. */
enum { GMPRT_LUA_ALLOWANCE = 4096 };

extern const char gmprt_lua_metatable_key; /* As a light userdata. */

/* Where a walk found a section's subject: as the value of an entry of an earlier section. */
typedef struct gmprt_lua_image_link {
  lua_Integer start, entry; /* `start` is 0 for the root. */
} gmprt_lua_image_link;

static inline lua_Integer gmprt_lua_image_end(lua_State *L, int image) {
  return (lua_Integer)lua_rawlen(L, image) + 1;
}

bool gmprt_lua_is_weak(lua_State *L, int table);

/* Adds a section for the value at `index` to an image that ends at `end`. Returns the new end. */
lua_Integer gmprt_lua_image_add_at(lua_State *L, int image, lua_Integer end, int index,
                                   gmprt_lua_image_link link);

static inline void gmprt_lua_image_add(lua_State *L, int image, int index,
                                       gmprt_lua_image_link link) {
  gmprt_lua_image_add_at(L, image, gmprt_lua_image_end(L, image), index, link);
}

/* Adds a section for one entry. */
void gmprt_lua_image_add_entry(lua_State *L, int image, int subject, int key);

gmprt_vm_section gmprt_lua_image_section(lua_State *L, int image, lua_Integer start);
gmprt_lua_image_link gmprt_lua_image_link_of(lua_State *L, int image, lua_Integer start);
lua_Integer gmprt_lua_entry_count(gmprt_vm_section section);

/* Pushes the key and the recorded value. */
void gmprt_lua_image_push_entry(lua_State *L, int image, gmprt_vm_section section,
                                lua_Integer entry);

/* Moves `*entry` on until its key or value is a table, a function or the like. False at the end. */
bool gmprt_lua_image_find_reference(lua_State *L, int image, gmprt_vm_section section,
                                    lua_Integer *entry);

/* Pushes what a table or a function holds under a key now. */
void gmprt_lua_push_current(lua_State *L, int subject, int key);

/* Like lua_rawequal, but 1 differs from 1.0, and NaN is itself. */
bool gmprt_lua_is_same(lua_State *L, int left, int right);

/* Returns the first section from `start` on that has changed or reaches past `end`; or `end`. */
lua_Integer gmprt_lua_image_find_change(lua_State *L, int image, lua_Integer start,
                                        lua_Integer end);

/* Pushes the set of the keys that have been assigned, added or removed in a section's subject. */
void gmprt_lua_image_push_changes(lua_State *L, int image, lua_Integer start);

/* Pushes and returns the path to a section's subject and then, unless `key` is 0, to that entry of
 * it. The path begins at the last upvalue on the way, or else with `root`. */
const char *gmprt_lua_image_push_path(lua_State *L, int image, lua_Integer start, int key,
                                      const char *root);

/* What is too large for the allowance gets about 2% of the time. After a comparison that began at
 * `began`, this is when the next is due. */
static inline gmprt_time gmprt_lua_next_comparison(gmprt_time began) {
  gmprt_time now = gmprt_clock();
  return now + 50 * (now - began);
}

#endif
