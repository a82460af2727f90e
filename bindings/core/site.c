/* site.c: naming the line of Lua that started a goroutine.
 *
 * Invariants:
 *   - A chunk's name is stored once for the whole Lua runtime, and stays until the Lua runtime
 * ends. Past MOST_SOURCES names, new ones are unknown, so generated chunks cannot grow the table
 * for ever.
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

static const char *intern(gmprt_lua_rt *lua_rt, const char name[LUA_IDSIZE]) {
  size_t hash = 0;
  for (const char *c = name; *c; c++)
    hash = hash * 31 + (unsigned char)*c;
  _Atomic(gmprt_lua_source *) *bucket = &lua_rt->sources[hash % GMPRT_LUA_SOURCE_BUCKETS];
  const char *found = find(atomic_load(bucket), name);
  if (found)
    return found;
  gmprt_lock_acquire(&lua_rt->lock);
  found = find(gmprt_load_relaxed(bucket), name);
  gmprt_lua_source *source =
      found || lua_rt->source_count == MOST_SOURCES ? NULL : malloc(sizeof *source);
  if (source) {
    found = memcpy(source->name, name, strlen(name) + 1);
    source->next = gmprt_load_relaxed(bucket);
    atomic_store(bucket, source);
    lua_rt->source_count++;
  }
  gmprt_lock_release(&lua_rt->lock);
  return found;
}

static GMPRT_NOINLINE gmprt_lua_site look_up(lua_State *L, gmprt_lua_heap *heap,
                                             const gmprt_lua_frame *caller, int entry) {
  lua_Debug frame;
  if (!gmprt_lua_find_user_frame(L, 1, &frame)) { /* One of gmp's own acts for its starter. */
    const gmprt_lua_g *g = gmprt_lua_current(heap);
    return (gmprt_lua_site){g->source, g->line};
  }
  gmprt_lua_site site = {intern(heap->lua_rt, frame.short_src), frame.currentline};
  if (caller && gmprt_lua_frame_of(&frame) == caller &&
      heap->base.current !=
          &heap->finalizer_g.base) { /* The finalizer goroutine may be using the anchor thread. */
    heap->known_sites[entry] = (gmprt_lua_known_site){caller->position, site};
    gmprt_lua_push_cell(heap->anchor_thread, caller->function);
    lua_rawseti(heap->anchor_thread, GMPRT_LUA_CALLERS, entry + 1);
  }
  return site;
}

/* An instruction's address names its line, but only while its function lives: hence the weak table.
 */
gmprt_lua_site gmprt_lua_here(lua_State *L, gmprt_lua_heap *heap) {
  const gmprt_lua_frame *caller = gmprt_lua_thread_of(L)->frame->previous;
  if (!caller || caller->function->tag != GMPRT_LUA_CLOSURE)
    return look_up(L, heap, NULL, 0);
  int entry =
      (int)((uintptr_t)caller->position / 4 * 0x9e3779b1U >> 8 & (GMPRT_LUA_KNOWN_SITES - 1));
  const gmprt_lua_known_site *known = &heap->known_sites[entry];
  if (known->position == caller->position && heap->callers[entry].tag == GMPRT_LUA_CLOSURE)
    return known->site;
  return look_up(L, heap, caller, entry);
}

void gmprt_lua_sources_free(gmprt_lua_rt *lua_rt) {
  for (size_t i = 0; i < GMPRT_LUA_SOURCE_BUCKETS; i++) {
    for (gmprt_lua_source *source = gmprt_load_relaxed(&lua_rt->sources[i]), *next; source;
         source = next) {
      next = source->next;
      free(source);
    }
  }
}
