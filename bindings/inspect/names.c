/* names.c: what a goroutine is called in dumps, traces and warnings.
 *
 * Its name is a Lua string, which only its own heap may read. So each name also has a copy in a
 * list, where the watcher can find that of a goroutine that is stuck in a foreign call.
 */
#include "inspect/inspector.h"

void gmprt_lua_label(gmprt_heap *base, const gmprt_g *goroutine, gmprt_label *label) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  const gmprt_lua_g *g = (const gmprt_lua_g *)goroutine;
  size_t length;
  const char *name = gmprt_lua_display_name(heap, g, GMPRT_LABEL_NAME, &length);
  label->id = g->id;
  label->source = g->source;
  label->line = g->line;
  label->name_length = (uint32_t)length;
  memcpy(label->name, name, length);
}

const char *gmprt_lua_display_name(gmprt_lua_heap *heap, const gmprt_lua_g *g, size_t most,
                                   size_t *length) {
  const char *name = gmprt_lua_name_of(heap, g, length);
  if (!name) {
    name = g == &heap->main ? "main" : "";
    *length = strlen(name);
  }
  if (*length > most) {
    *length = most;
    for (int i = 0; i < 3 && (name[*length] & 0xC0) == 0x80; i++)
      --*length;
  }
  return name;
}

/* A userdata. All of it is guarded by `names_lock`. */
typedef struct published_name {
  gmprt_link link;
  uint64_t id;
  gmprt_lua_short_name name;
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
  size_t length;
  const char *name = gmprt_lua_display_name(heap, g, GMPRT_LUA_LONGEST_NAME, &length);
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  if (!gmprt_is_linked(&entry->link))
    gmprt_list_append(&heap->heap_stats.names, &entry->link);
  entry->id = g->id;
  entry->name.length = length;
  memcpy(entry->name.text, name, length);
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

gmprt_lua_short_name gmprt_lua_published_name(gmprt_lua_heap *heap, uint64_t id) {
  gmprt_lua_short_name name = {id == heap->main.id ? strlen("main") : 0, "main"};
  gmprt_lock_acquire(&heap->heap_stats.names_lock);
  gmprt_list_each(link, &heap->heap_stats.names) {
    const published_name *entry = gmprt_container_of(link, published_name, link);
    name = entry->id == id ? entry->name : name;
  }
  gmprt_lock_release(&heap->heap_stats.names_lock);
  return name;
}
