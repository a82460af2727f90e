/* site.c: naming the line of Lua that started a goroutine.
 *
 * Invariants:
 *   - A chunk's name is stored once, for as long as the runtime lives. Past MOST_SOURCES names, new
 *     ones are unknown, so generated chunks cannot grow the table for ever.
 *   - Entries are only ever put at the front of a bucket, so readers need no lock.
 */
#include "core/core.h"

enum { MOST_SOURCES = 8192, MOST_FRAMES = 16 };

typedef struct gmprt_lua_source {
  struct gmprt_lua_source *next;
  char name[LUA_IDSIZE];
} gmprt_lua_source;

int gmprt_lua_find_user_frame(lua_State *L, lua_Debug *frame) {
  for (int level = 1; level < MOST_FRAMES && lua_getstack(L, level, frame); level++) {
    lua_getinfo(L, "Sl", frame);
    if (frame->currentline > 0 && strncmp(frame->source, "=gmp.", 5) != 0) /* Not one of gmp's. */
      return level;
  }
  return 0;
}

static const char *find(const gmprt_lua_source *source, const char *name) {
  while (source && strcmp(source->name, name) != 0)
    source = source->next;
  return source ? source->name : NULL;
}

static const char *intern(gmprt_lua_rt *lua_rt, const char name[LUA_IDSIZE]) {
  size_t hash = 0;
  for (const char *c = name; *c; c++)
    hash = hash * 31 + (unsigned char)*c;
  _Atomic(gmprt_lua_source *) *bucket = &lua_rt->sources.buckets[hash % GMPRT_LUA_SOURCE_BUCKETS];
  const char *found = find(atomic_load(bucket), name);
  if (found)
    return found;
  gmprt_lock_acquire(&lua_rt->lock);
  found = find(gmprt_load_relaxed(bucket), name);
  gmprt_lua_source *source =
      found || lua_rt->sources.count == MOST_SOURCES ? NULL : malloc(sizeof *source);
  if (source) {
    found = memcpy(source->name, name, strlen(name) + 1);
    source->next = gmprt_load_relaxed(bucket);
    atomic_store(bucket, source);
    lua_rt->sources.count++;
  }
  gmprt_lock_release(&lua_rt->lock);
  return found;
}

static GMPRT_NOINLINE gmprt_lua_site look_up(lua_State *L, gmprt_lua_heap *heap,
                                             const void *instruction, int entry) {
  lua_Debug frame;
  int level = gmprt_lua_find_user_frame(L, &frame);
  if (level == 0) { /* One of gmp's own goroutines acts for its starter. */
    const gmprt_lua_g *g = gmprt_lua_current(heap);
    return (gmprt_lua_site){g->source, g->line};
  }
  gmprt_lua_site site = {intern(heap->lua_rt, frame.short_src), frame.currentline};
  if (instruction && level == 1 && lua_checkstack(L, 2)) {
    heap->caches.sites[entry].instruction = instruction;
    heap->caches.sites[entry].site = site;
    lua_getinfo(L, "f", &frame);
    gmprt_lua_set_weak(L, heap, entry + 1);
  }
  return site;
}

/* An instruction's address names its line, but only while its function lives. So each cached site
 * has a weak reference to its function. */
gmprt_lua_site gmprt_lua_here(lua_State *L, gmprt_lua_heap *heap) {
  const void *instruction = gmprt_vm_call_site(L);
  int entry = (int)((uintptr_t)instruction / 4 * 0x9e3779b1U >> 8 & (GMPRT_LUA_CACHED_SITES - 1));
  if (instruction && heap->caches.sites[entry].instruction == instruction &&
      gmprt_vm_has_element(L, heap->weak_table, entry + 1))
    return heap->caches.sites[entry].site;
  return look_up(L, heap, instruction, entry);
}

void gmprt_lua_sources_free(gmprt_lua_rt *lua_rt) {
  for (size_t i = 0; i < GMPRT_LUA_SOURCE_BUCKETS; i++) {
    gmprt_lua_source *next = gmprt_load_relaxed(&lua_rt->sources.buckets[i]);
    for (gmprt_lua_source *source; (source = next); free(source))
      next = source->next;
  }
}
