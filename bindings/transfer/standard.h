/* standard.h: Lua's standard functions, what a host has done to them, and what a new heap inherits.
 *
 * Each function has a slot, which is a number that means the same in every heap. The four package
 * searchers have slots too. A slot's "original" is Lua's own function, or gmp's replacement for it.
 */
#ifndef GMPRT_LUA_STANDARD_H
#define GMPRT_LUA_STANDARD_H

#include <lualib.h>

#include "core/core.h"

enum {
  GMPRT_LUA_REQUIRE_SLOT = 0,
  GMPRT_LUA_LIBRARIES = 11,
  GMPRT_LUA_LIBRARY_SLOTS = 32,
  GMPRT_LUA_SLOTS = GMPRT_LUA_LIBRARIES * GMPRT_LUA_LIBRARY_SLOTS
};

/* How a heap's libraries differ from Lua's own. It has no padding, and is compared as bytes. */
typedef struct gmprt_lua_library_diff {
  uint32_t removed[GMPRT_LUA_LIBRARIES], replaced[GMPRT_LUA_LIBRARIES]; /* A bit for each slot. */
  uint32_t not_global, not_loaded, not_opened;                          /* For each library. */
  uint32_t hides_package; /* Scripts see another table than the one that `require` reads. */
} gmprt_lua_library_diff;

/* Learns the originals. The main heap calls it before any function below. May raise. */
void gmprt_lua_learn_standard(lua_State *L);

/* Says that `function` is gmp's replacement for a standard one. `library` is "_G" for a global. */
void gmprt_lua_note_replacement(const char *library, const char *name, lua_CFunction function);

/* The same for a whole coroutine library, which it pops. */
void gmprt_lua_note_coroutines(lua_State *L);

bool gmprt_lua_is_standard_module(const char *module);
bool gmprt_lua_is_base_function(const char *name);
const char *gmprt_lua_slot_library(int slot);
const char *gmprt_lua_slot_name(int slot);
bool gmprt_lua_slot_is_searcher(int slot);

/* Whether the function reaches files, programs or code, or acts on the whole process. */
bool gmprt_lua_slot_is_guarded(int slot);

/* The slot whose original is at `index`, or -1. */
int gmprt_lua_slot_of(lua_State *L, int index);
bool gmprt_lua_is_original(lua_State *L, int index, int slot);

/* The first slot from `slot` on that has its bit in `bits`, or GMPRT_LUA_SLOTS. */
int gmprt_lua_next_slot(const uint32_t bits[GMPRT_LUA_LIBRARIES], int slot);

/* The rest may raise. */

/* Pushes the package library, even if the host has hidden it since this was first called in the
 * heap; or an empty table if there never was one. */
void gmprt_lua_push_package(lua_State *L);

/* Pushes the table that holds the slot in this heap, the key, and the value; or three nils. */
void gmprt_lua_push_slot(lua_State *L, int slot);

/* Whether the searcher at `place` of the list at `list` is one of Lua's, or stands in for one. */
bool gmprt_lua_has_searcher_slot(lua_State *L, int list, lua_Integer place);

/* Whether a script finds the original through the global `library`. */
bool gmprt_lua_has_original(lua_State *L, const char *library, const char *name);

void gmprt_lua_compare_libraries(lua_State *L, gmprt_lua_library_diff *result);

/* Opens the libraries in a new state, with `seed` for math.random, and takes away what `diff`
 * says was removed. What was replaced is still the original. */
void gmprt_lua_open_standard(lua_State *L, const gmprt_lua_library_diff *diff,
                             const uint64_t seed[2]);

/* Pops an original that is about to leave its slot, and keeps it for gmprt_lua_push_original. */
void gmprt_lua_keep_original(lua_State *L, int slot);

/* Pushes the original if this heap inherited the slot as removed or replaced, or returns false. */
bool gmprt_lua_push_original(lua_State *L, int slot);

/* What a new heap inherits (inherited_settings.c). It is constant once made. */
typedef struct gmprt_lua_inherited_settings {
  gmprt_refcount references;
  struct gmprt_lua_inherited_settings *parent;
  gmprt_lua_library_diff libraries;
  lua_CFunction opener;
  struct gmprt_lua_catalog *catalog; /* One reference, or NULL. */
  char *path, *cpath;                /* NULL if the host has removed it. */
  bool has_loaders;                  /* This or an ancestor. */
  bool has_replacements, has_searchers;
  bool may_go_stale; /* The loader of a module that is yet to be loaded captures something. */
  GMPRT_ARRAY(struct gmprt_lua_setting) entries;
} gmprt_lua_inherited_settings;

/* Returns a reference to what a child of this heap inherits now. */
gmprt_lua_inherited_settings *gmprt_lua_settings_take(lua_State *L, gmprt_lua_heap *heap);
void gmprt_lua_settings_release(gmprt_lua_inherited_settings *settings);

/* Pushes the loader that the heap's maker had used for a module, or returns false. May block. */
bool gmprt_lua_push_inherited_loader(lua_State *L, gmprt_lua_heap *heap, const char *name);

/* A library in one file, such as Fennel, preloads its parts and then joins them together. This is
 * the name of the whole for such a part, or NULL. */
const char *gmprt_lua_bundle_of(const gmprt_lua_heap *heap, const char *name);

/* gmprt_lua_open_standard for `heap->inherited`, with its paths and package.preload. */
void gmprt_lua_settings_open(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]);

/* Puts the searchers that scripts added where they were. Call it once the others are in place. */
void gmprt_lua_settings_add_searchers(lua_State *L, const gmprt_lua_inherited_settings *settings);

/* Puts in the host's replacements, where its opener has not. Call it before any script runs. May
 * block while it requires a module. */
void gmprt_lua_settings_replace(lua_State *L, gmprt_lua_heap *heap);

#endif
