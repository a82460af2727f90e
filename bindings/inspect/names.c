/* names.c: what a goroutine is called in dumps, traces and warnings.
 *
 * Its name is a Lua string, which only its own heap may read. So each name also has a copy in a
 * list, where the watcher can find that of a goroutine that is stuck in a foreign call.
 */
#include "inspect/inspector.h"

static gmprt_short_name default_name(const gmprt_lua_heap *heap, uint64_t id) {
  return (gmprt_short_name){heap->base.main && id == heap->main.id ? strlen("main") : 0, "main"};
}

gmprt_short_name gmprt_lua_display_name(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  size_t length;
  const char *text = gmprt_lua_name_of(heap, g, &length);
  if (!text)
    return default_name(heap, g->id);
  gmprt_short_name name = {.length =
                               length < GMPRT_LONGEST_NAME ? (uint32_t)length : GMPRT_LONGEST_NAME};
  for (int i = 0; i < 3 && (text[name.length] & 0xC0) == 0x80; i++)
    name.length--; /* The cut would split a character. */
  memcpy(name.text, text, name.length);
  return name;
}

void gmprt_lua_label(gmprt_heap *base, const gmprt_g *goroutine, gmprt_label *label) {
  const gmprt_lua_g *g = (const gmprt_lua_g *)goroutine;
  *label =
      (gmprt_label){g->id, g->source, g->line, gmprt_lua_display_name((gmprt_lua_heap *)base, g)};
}

/* A userdata. All of it is guarded by `names_lock`. */
typedef struct published_name {
  gmprt_link link;
  uint64_t id;
  gmprt_short_name name;
} published_name;

void gmprt_lua_publish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_Integer key = -(lua_Integer)g->id;
  if (g == &heap->finalizer_g)
    return;
  if (lua_rawgeti(L, -1, key) == LUA_TNIL) {
    *(published_name *)lua_newuserdatauv(L, sizeof(published_name), 0) = (published_name){0};
    lua_replace(L, -2);
    lua_pushvalue(L, -2);
    gmprt_lua_unpublish_name(L, heap, g); /* A finalizer may have named it just now. */
    lua_copy(L, -2, -1);
    lua_rawseti(L, -3, key);
  }
  published_name *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  gmprt_short_name name = gmprt_lua_display_name(heap, g);
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  if (!gmprt_is_linked(&entry->link))
    gmprt_list_append(&heap->heap_stats.names, &entry->link);
  entry->id = g->id;
  entry->name = name;
  gmprt_lock_release(&heap->heap_stats.names_lock);
}

void gmprt_lua_unpublish_name(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_Integer key = -(lua_Integer)g->id;
  lua_rawgeti(L, -1, key);
  published_name *entry = lua_touserdata(L, -1);
  lua_pop(L, 1);
  if (!entry)
    return;
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  gmprt_list_remove(&entry->link);
  gmprt_lock_release(&heap->heap_stats.names_lock);
  lua_pushnil(L);
  lua_rawseti(L, -2, key);
}

gmprt_short_name gmprt_lua_published_name(gmprt_lua_heap *heap, uint64_t id) {
  gmprt_short_name name = default_name(heap, id);
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  gmprt_list_each(link, &heap->heap_stats.names) {
    const published_name *entry = gmprt_container_of(link, published_name, link);
    name = entry->id == id ? entry->name : name;
  }
  gmprt_lock_release(&heap->heap_stats.names_lock);
  return name;
}
