/* stack.c: walking a goroutine's frames, for dumps and for the profiler.
 *
 * A goroutine that has resumed coroutines of its own shows the innermost of them, then itself.
 */
#include "inspect/inspector.h"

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

/* On the public API each step costs time in proportion to its level, so a search is quicker. */
static int depth_of(lua_State *L) {
  lua_Debug frame;
  int depth = 0;
  if (!L || !lua_getstack(L, 0, &frame))
    return 0;
  if (!gmprt_vm_is_direct)
    return gmprt_lua_frames_below(L, LUAI_MAXSTACK) + 1;
  gmprt_vm_each_frame(L, 0, &frame) depth++;
  return depth;
}

/* A C function that has no name is one of gmp's wrappers, or the host's entry, and says nothing. */
static void visit_levels(lua_State *L, int first, int end, gmprt_lua_frame_visitor visit,
                         void *context) {
  lua_Debug frame;
  if (!L)
    return;
  gmprt_vm_each_frame(L, first, &frame) {
    if (level >= end)
      return;
    lua_getinfo(L, "Sln", &frame);
    if (frame.what[0] != 'C' || frame.name)
      visit(&frame, 0, context);
  }
}

void gmprt_lua_each_frame(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *innermost,
                          int most, gmprt_lua_frame_visitor visit, void *context) {
  lua_State *outermost = outermost_of(heap, g);
  innermost = innermost == outermost ? NULL : innermost;
  int inner = depth_of(innermost), outer = depth_of(outermost), depth = inner + outer;
  int gap_start = depth > most ? most / 2 : depth, gap_end = depth - most / 2;
  visit_levels(innermost, 0, gap_start, visit, context);
  visit_levels(outermost, 0, gap_start - inner, visit, context);
  if (depth <= most)
    return;
  visit(NULL, (size_t)(gap_end - gap_start), context);
  visit_levels(innermost, gap_end, inner, visit, context);
  visit_levels(outermost, gap_end > inner ? gap_end - inner : 0, outer, visit, context);
}

void gmprt_lua_add_place(gmprt_text *text, const char *source, int line, gmprt_escaping how) {
  gmprt_text_escape(text, source, strlen(source), how);
  if (line > 0) {
    gmprt_text_add(text, ":");
    gmprt_text_add_number(text, (uint64_t)line, 1);
  }
}
