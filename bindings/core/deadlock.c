/* deadlock.c: the error that says who waits for what, and where, once nothing can go on.
 *
 * The text is built outside Lua, since it reads other heaps, in which nothing may be allocated.
 */
#include <stdio.h>

#include "core/internal.h"

enum { MOST_LINES = 50 };

typedef struct listing {
  FILE *out;
  size_t count;
} listing;

static void describe(listing *list, gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *L,
                     const char *reason) {
  lua_Debug frame;
  if (list->count++ >= MOST_LINES)
    return;
  const char *name = gmprt_lua_name_of(heap, g);
  (void)fprintf(list->out, "\n  goroutine %llu", (unsigned long long)g->id);
  if (name || g == &heap->main)
    (void)fprintf(list->out, " (%s)", name ? name : "main");
  (void)fprintf(list->out, ": %s", reason);
  if (gmprt_lua_find_user_frame(L, 0, &frame))
    (void)fprintf(list->out, " at %s:%d", frame.short_src, frame.currentline);
  if (g->source)
    (void)fprintf(list->out, ", started at %s:%d", g->source, g->line);
}

static void describe_heap(gmprt_heap *base, void *list) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  if (heap->main.base.reason)
    describe(list, heap, &heap->main, heap->main.coroutine, heap->main.base.reason);
  gmprt_list_each(link, &heap->goroutines) {
    const gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    if (g->base.reason)
      describe(list, heap, g, g->coroutine, g->base.reason);
  }
}

static int push_text(lua_State *L) {
  lua_pushstring(L, lua_touserdata(L, 1));
  return 1;
}

int gmprt_lua_raise_deadlock(lua_State *L, gmprt_lua_heap *heap) {
  char *text = NULL;
  size_t length;
  luaL_where(L, 1);
  listing list = {open_memstream(&text, &length), 0};
  if (!list.out)
    return luaL_error(L, "deadlock: all goroutines are blocked");
  (void)fprintf(list.out, "%sdeadlock: all goroutines are blocked", lua_tostring(L, -1));
  describe(&list, heap, gmprt_lua_current(heap), L, heap->deadlocked_in);
  describe_heap(&heap->base, &list);
  gmprt_heap_visit_idle(heap->base.rt, describe_heap, &list);
  if (list.count > MOST_LINES)
    (void)fprintf(list.out, "\n  and %zu more", list.count - MOST_LINES);
  (void)fclose(list.out);
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, text);
  lua_pcall(L, 1, 1, 0);
  free(text);
  return lua_error(L);
}
