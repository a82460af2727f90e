/* stack.c: walking a goroutine's frames, for dumps and for the profiler.
 *
 * A goroutine that has resumed coroutines of its own shows the innermost of them, then itself.
 */
#include "inspect/inspector.h"
#include "transfer/transfer.h"

/* The coroutine in which a started goroutine began. */
static lua_State *outermost_of(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  if (g == &heap->main)
    return heap->L;
  if (!gmprt_lua_anchor_thread_is_free(heap))
    return g->coroutine;
  lua_rawgeti(heap->anchor_thread, GMPRT_LUA_COROUTINES, g->slot);
  lua_State *coroutine = lua_tothread(heap->anchor_thread, -1);
  lua_pop(heap->anchor_thread, 1);
  return coroutine;
}

typedef struct walk {
  size_t position, gap_start, gap_end;
  gmprt_lua_frame_visitor visit;
  void *context;
} walk;

static size_t depth_of(lua_State *L) {
  lua_Debug frame;
  size_t depth = 0;
  if (L)
    gmprt_vm_each_frame(L, 0, &frame) depth++;
  return depth;
}

/* A C function that has no name is one of gmp's wrappers, or the host's entry, and says nothing. */
static void visit_frames(walk *w, lua_State *L) {
  lua_Debug frame;
  if (!L)
    return;
  gmprt_vm_each_frame(L, 0, &frame) {
    if (w->position < w->gap_start || w->position >= w->gap_end) {
      lua_getinfo(L, "Sln", &frame);
      if (frame.what[0] != 'C' || frame.name)
        w->visit(&frame, 0, w->context);
    } else if (w->position == w->gap_start) {
      w->visit(NULL, w->gap_end - w->gap_start, w->context);
    }
    w->position++;
  }
}

void gmprt_lua_each_frame(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *innermost,
                          size_t most, gmprt_lua_frame_visitor visit, void *context) {
  lua_State *outermost = outermost_of(heap, g);
  innermost = innermost == outermost ? NULL : innermost;
  size_t depth = depth_of(innermost) + depth_of(outermost);
  walk w = {.visit = visit, .context = context};
  if (depth > most) {
    w.gap_start = most / 2;
    w.gap_end = depth - most / 2;
  }
  visit_frames(&w, innermost);
  visit_frames(&w, outermost);
}

void gmprt_lua_add_place(gmprt_text *text, const char *source, int line, gmprt_escaping how) {
  gmprt_text_escape(text, source, strlen(source), how);
  if (line > 0) {
    gmprt_text_add(text, ":");
    gmprt_text_add_number(text, (uint64_t)line, 1);
  }
}
