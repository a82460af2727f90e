/* site.c: naming the line of Lua that started a goroutine.
 *
 * Invariants:
 *   - A chunk's name is stored once for the whole world, and stays until the world ends. Past
 *     MOST_SOURCES names, new ones are unknown, so generated chunks cannot grow the table for ever.
 *   - Entries are only ever put at the front of a bucket, so readers need no lock.
 */
#include <string.h>

#include "core/internal.h"

enum { MOST_SOURCES = 8192, MOST_FRAMES = 16 };

typedef struct gmprt_lua_source {
  struct gmprt_lua_source *next;
  char name[LUA_IDSIZE];
} gmprt_lua_source;

bool gmprt_lua_find_user_frame(lua_State *L, int level, lua_Debug *frame) {
  for (; level < MOST_FRAMES && lua_getstack(L, level, frame); level++) {
    lua_getinfo(L, "Sl", frame);
    bool is_ours = frame->source[0] == '=' && strncmp(frame->source, GMPRT_LUA_SCRIPT_PREFIX,
                                                      sizeof GMPRT_LUA_SCRIPT_PREFIX - 1) == 0;
    if (frame->currentline > 0 && !is_ours)
      return true;
  }
  return false;
}

static const char *find(const gmprt_lua_source *source, const char *name) {
  while (source && strcmp(source->name, name) != 0)
    source = source->next;
  return source ? source->name : NULL;
}

static GMPRT_NOINLINE const char *intern(gmprt_lua_world *world, const char name[LUA_IDSIZE]) {
  size_t hash = 0;
  for (const char *c = name; *c; c++)
    hash = hash * 31 + (unsigned char)*c;
  _Atomic(gmprt_lua_source *) *bucket = &world->sources[hash % GMPRT_LUA_SOURCE_BUCKETS];
  const char *found = find(atomic_load(bucket), name);
  if (found)
    return found;
  gmprt_lock_acquire(&world->lock);
  found = find(gmprt_peek(bucket), name);
  gmprt_lua_source *source =
      found || world->source_count == MOST_SOURCES ? NULL : malloc(sizeof *source);
  if (source) {
    found = memcpy(source->name, name, strlen(name) + 1);
    source->next = gmprt_peek(bucket);
    atomic_store(bucket, source);
    world->source_count++;
  }
  gmprt_lock_release(&world->lock);
  return found;
}

gmprt_lua_site gmprt_lua_here(lua_State *L, gmprt_lua_heap *heap) {
  lua_Debug frame;
  if (!gmprt_lua_find_user_frame(L, 1, &frame)) { /* One of gmp's own acts for its starter. */
    const gmprt_lua_g *g = gmprt_lua_current(heap);
    return (gmprt_lua_site){g->source, g->line};
  }
  if (!heap->last_source || strcmp(heap->last_source, frame.short_src) != 0)
    heap->last_source = intern(heap->world, frame.short_src);
  return (gmprt_lua_site){heap->last_source, frame.currentline};
}

void gmprt_lua_sources_free(gmprt_lua_world *world) {
  for (size_t i = 0; i < GMPRT_LUA_SOURCE_BUCKETS; i++) {
    for (gmprt_lua_source *source = gmprt_peek(&world->sources[i]), *next; source; source = next) {
      next = source->next;
      free(source);
    }
  }
}
