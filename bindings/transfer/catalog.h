/* catalog.h: the code of the modules that a heap has loaded, kept so that other heaps load the
 * same.
 *
 * Invariant: versions and catalogs are constant but for their counts, so any thread may use them.
 */
#ifndef GMPRT_LUA_CATALOG_H
#define GMPRT_LUA_CATALOG_H

#include "base/array.h"
#include "base/buffer.h"
#include "base/refcount.h"
#include "core/core.h"

/* One load of one module. */
typedef struct gmprt_lua_version {
  gmprt_refcount references;
  uint64_t hash;        /* Of its code; 0 if that is unknown. */
  gmprt_time loaded_at; /* Tells which of two is the newer. */
  gmprt_buffer chunk;   /* The loader's dump. Empty if the loader cannot stand alone. */
  char *argument;       /* What the searcher gave the loader, if that was a string. */
  char name[];
} gmprt_lua_version;

typedef struct gmprt_lua_catalog {
  gmprt_refcount references;
  size_t count;
  gmprt_lua_version *versions[]; /* One reference each. */
} gmprt_lua_catalog;

static inline bool gmprt_lua_was_preloaded(const gmprt_lua_version *version) {
  return version->argument && strcmp(version->argument, ":preload:") == 0;
}

/* Returns NULL when out of memory. */
gmprt_lua_version *gmprt_lua_version_new(const char *name, uint64_t hash);

/* Keeps the argument that follows the loader at `index`, and `with_chunk` the loader too. Returns
 * false when out of memory. */
bool gmprt_lua_version_keep_loader(lua_State *L, gmprt_lua_version *version, int index,
                                   bool with_chunk);

/* Whether the loader at `index` is a Lua function that captures nothing but the globals. */
bool gmprt_lua_stands_alone(lua_State *L, int index);

/* A hash of the code of the Lua function at `index`, whatever file it came from. May raise. */
uint64_t gmprt_lua_hash_code(lua_State *L, int index);

/* Returns an empty catalog with room for `room` versions, or NULL when out of memory. */
gmprt_lua_catalog *gmprt_lua_catalog_new(size_t room);

/* Adds a version, unless there is one of that name. */
void gmprt_lua_catalog_add(gmprt_lua_catalog *catalog, gmprt_lua_version *version);

/* These take NULL. */
gmprt_lua_version *gmprt_lua_catalog_find(const gmprt_lua_catalog *catalog, const char *name);
gmprt_lua_catalog *gmprt_lua_catalog_retain(gmprt_lua_catalog *catalog);
void gmprt_lua_catalog_release(gmprt_lua_catalog *catalog);
void gmprt_lua_version_release(gmprt_lua_version *version);

#endif
