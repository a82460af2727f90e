/* heap_stats.c: the few facts that a heap keeps up to date for those who look at it from outside.
 */
#include "inspect/inspector.h"

void gmprt_lua_note_memory(gmprt_lua_heap *heap) {
  int kilobytes = heap->L ? lua_gc(heap->L, LUA_GCCOUNT) : 0;
  if (kilobytes >= 0) /* It is negative in a finalizer. */
    gmprt_store_relaxed(&heap->heap_stats.kilobytes, kilobytes);
}

void gmprt_lua_update_stats(gmprt_lua_heap *heap) {
  gmprt_lua_heap_stats *heap_stats = &heap->heap_stats;
  gmprt_lua_report_return(heap);
  gmprt_lua_note_memory(heap);
  gmprt_store_relaxed(&heap_stats->seen_at, gmprt_lua_read_coarse_clock(heap->lua_rt));
  gmprt_counter_add(&heap_stats->updates, 1);
  if (gmprt_load_relaxed(&heap->base.goroutines) > 1)
    gmprt_lua_watch_for_stalls(heap);
}

/* The goroutine that has just parked may have come from a long foreign call, with nobody to wind
 * the clock meanwhile. */
void gmprt_lua_pause(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_update_stats(heap);
  if (base->current)
    gmprt_lua_current(heap)->parked_since = gmprt_load_relaxed(&heap->heap_stats.seen_at);
  gmprt_lua_check_interrupt(heap);
}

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

/* Asking for the top frame only compares two pointers, so it is safe in a signal handler. */
bool gmprt_lua_note_tick(gmprt_lua_heap *heap, lua_State *active) {
  gmprt_heap *base = &heap->base;
  lua_Debug frame;
  gmprt_store_relaxed(&heap->heap_stats.seen_at, gmprt_lua_read_coarse_clock(heap->lua_rt));
  if (gmprt_load_relaxed(&base->samples) == 0 &&
      gmprt_load_relaxed(&heap->heap_stats.inquiry) != GMPRT_LUA_ASKED)
    return false;
  if (!active) {
    atomic_fetch_add(&heap->lua_rt->inspector->samples_outside, atomic_exchange(&base->samples, 0));
    return false;
  }
  bool is_hosts_own = base->current == base->main &&
                      (gmprt_heap_has_changed_thread(base) || !lua_getstack(active, 0, &frame));
  if (is_hosts_own)
    gmprt_store_relaxed(&base->samples, 0);
  return !is_hosts_own;
}
