/* catalog.c: making and freeing the versions of modules, and lists of them. See catalog.h. */
#include "transfer/catalog.h"

#include "transfer/state.h"

gmprt_lua_version *gmprt_lua_version_new(const char *name, uint64_t hash) {
  size_t size = strlen(name) + 1;
  gmprt_lua_version *version = malloc(sizeof *version + size);
  if (version) {
    *version = (gmprt_lua_version){.references = 1, .hash = hash, .loaded_at = gmprt_clock()};
    memcpy(version->name, name, size);
  }
  return version;
}

void gmprt_lua_version_release(gmprt_lua_version *version) {
  if (version && gmprt_refcount_release(&version->references)) {
    gmprt_buffer_free(&version->chunk);
    free(version->argument);
    free(version);
  }
}

bool gmprt_lua_stands_alone(lua_State *L, int index) {
  int top = lua_gettop(L);
  lua_pushglobaltable(L);
  bool does = lua_isfunction(L, index) && !lua_iscfunction(L, index) &&
              !lua_getupvalue(L, index, 2) &&
              (!lua_getupvalue(L, index, 1) || lua_rawequal(L, -1, top + 1));
  lua_settop(L, top);
  return does;
}

bool gmprt_lua_version_keep_loader(lua_State *L, gmprt_lua_version *version, int index,
                                   bool with_chunk) {
  bool has_argument = lua_type(L, index + 1) == LUA_TSTRING;
  version->argument = has_argument ? strdup(lua_tostring(L, index + 1)) : NULL;
  return (version->argument || !has_argument) &&
         (!with_chunk || gmprt_lua_dump_to(L, index, false, &version->chunk));
}

uint64_t gmprt_lua_hash_code(lua_State *L, int index) {
  gmprt_buffer dump = {0};
  uint64_t hash = 0;
  bool is_whole =
      gmprt_lua_dump_to(L, index, true, &dump) && gmprt_lua_hash_dump(dump.bytes, dump.end, &hash);
  gmprt_buffer_free(&dump);
  if (!is_whole)
    gmprt_lua_out_of_memory(L);
  return hash;
}

gmprt_lua_catalog *gmprt_lua_catalog_new(size_t room) {
  gmprt_lua_catalog *catalog = malloc(sizeof *catalog + room * sizeof(gmprt_lua_version *));
  if (catalog)
    *catalog = (gmprt_lua_catalog){.references = 1};
  return catalog;
}

void gmprt_lua_catalog_add(gmprt_lua_catalog *catalog, gmprt_lua_version *version) {
  if (gmprt_lua_catalog_find(catalog, version->name))
    return;
  gmprt_refcount_retain(&version->references);
  catalog->versions[catalog->count++] = version;
}

gmprt_lua_version *gmprt_lua_catalog_find(const gmprt_lua_catalog *catalog, const char *name) {
  for (size_t i = 0; catalog && i < catalog->count; i++)
    if (strcmp(catalog->versions[i]->name, name) == 0)
      return catalog->versions[i];
  return NULL;
}

gmprt_lua_catalog *gmprt_lua_catalog_retain(gmprt_lua_catalog *catalog) {
  if (catalog)
    gmprt_refcount_retain(&catalog->references);
  return catalog;
}

void gmprt_lua_catalog_release(gmprt_lua_catalog *catalog) {
  if (!catalog || !gmprt_refcount_release(&catalog->references))
    return;
  for (size_t i = 0; i < catalog->count; i++)
    gmprt_lua_version_release(catalog->versions[i]);
  free(catalog);
}
