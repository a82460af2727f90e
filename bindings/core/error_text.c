/* error_text.c: cancellation and gmp.exit as strings, for C code that keeps only an error's text.
 *
 * Those errors are tables, so that no other can be taken for them. But a binding layer such as sol2
 * catches errors as strings, and makes "" or "An unknown error" of a table. So where foreign C code
 * could catch one, it is raised as a string with a mark in it: "canceled (gmp: 0x5612a0)". Whatever
 * is put before or after that, it is still known by the mark.
 *
 * Invariant: the mark has the runtime's address, so a script's own words never form one.
 */
#include "core/core.h"

enum { MARK_SIZE = 64 };

static const char *write_mark(char mark[MARK_SIZE], const gmprt_lua_heap *heap, const char *words) {
  (void)snprintf(mark, MARK_SIZE, "%s (gmp: %p)", words, (void *)heap->lua_rt);
  return mark;
}

bool gmprt_lua_is_error_text(lua_State *L, int index, const char *words) {
  if (lua_type(L, index) != LUA_TSTRING)
    return false;
  const char *text = lua_tostring(L, index);
  const gmprt_lua_heap *heap = gmprt_lua_push_anchor(L);
  lua_pop(L, 1);
  char mark[MARK_SIZE];
  return heap && strstr(text, write_mark(mark, heap, words));
}

/* Whether the function on top of the stack is in C, and neither Lua's nor gmp's. */
static bool is_foreign(lua_State *L, const gmprt_lua_heap *heap) {
  int function = lua_gettop(L);
  if (!lua_iscfunction(L, function))
    return false;
  gmprt_lua_push_anchor(L);
  bool has_anchor = lua_getupvalue(L, function, 1) && lua_rawequal(L, -1, -2);
  lua_settop(L, function);
  return !has_anchor && heap->up->standard_slot_of(L, function) < 0 &&
         !gmprt_lua_is_method(L, function);
}

/* What a walk down a goroutine's frames has found so far. */
typedef struct frame_search {
  int foreign_frames;
  bool last_is_foreign;
  bool is_inside_timeout; /* A foreign frame lies above that of a timeout. */
} frame_search;

static void search(lua_State *L, gmprt_lua_heap *heap, lua_State *thread, frame_search *found) {
  lua_Debug frame;
  if (!thread || !lua_checkstack(thread, 1))
    return;
  /* The running function raises the error, so it cannot catch it. */
  gmprt_vm_each_frame(thread, thread == L, &frame) {
    lua_getinfo(thread, "f", &frame);
    lua_xmove(thread, L, 1);
    found->last_is_foreign = is_foreign(L, heap);
    found->foreign_frames += found->last_is_foreign;
    found->is_inside_timeout |= found->foreign_frames > 0 && gmprt_lua_is_timeout(L, -1);
    lua_pop(L, 1);
  }
}

/* If `L` is not the innermost coroutine that gmp knows of, foreign code is running a callback on
 * it. The coroutines between the innermost and the outermost cannot be found. */
static bool may_meet_foreign_frame(lua_State *L, gmprt_lua_heap *heap, bool ends_goroutine) {
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  lua_State *innermost = gmprt_load_relaxed(&heap->active);
  lua_State *outermost = g->coroutine ? g->coroutine : heap->L;
  if (L == innermost && heap->c_frames == 0 && lua_isyieldable(L))
    return false;
  frame_search found = {.foreign_frames = innermost && L != innermost};
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  search(L, heap, L, &found);
  if (innermost != L)
    search(L, heap, innermost, &found);
  if (outermost != L && outermost != innermost)
    search(L, heap, outermost, &found);
  /* A goroutine that has an owner starts in a wrapper of gmp's. */
  int wrappers = g->owner && found.last_is_foreign;
  return found.is_inside_timeout || (ends_goroutine && found.foreign_frames > wrappers);
}

bool gmprt_lua_push_error_text(lua_State *L, gmprt_lua_heap *heap, const char *words,
                               bool ends_goroutine) {
  if (heap->origin.is_sandbox || !may_meet_foreign_frame(L, heap, ends_goroutine))
    return false;
  char mark[MARK_SIZE];
  lua_pushstring(L, write_mark(mark, heap, words));
  return true;
}
