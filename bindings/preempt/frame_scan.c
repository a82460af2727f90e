/* frame_scan.c: whether the running goroutine holds anything that a sibling can reach too.
 *
 * A function's variables say what it can get now, and not what it took from them earlier. That lies
 * in its frames, among the things that it has made itself. Only a search tells the two apart: what
 * the rest of the heap does not lead to is the goroutine's own.
 *
 * Invariants:
 *   - Without a search, everything counts as shared.
 *   - A weak reference counts, since a sibling can follow it.
 */
#include "preempt/privacy.h"
#include "vm/contents.h"

/* OUTSIDE is the set of the values and upvalues that the rest of the heap leads to, and OWN that of
 * the others that have been met. */
enum { SEEN = GMPRT_PRIVACY_SEEN, OUTSIDE = GMPRT_PRIVACY_SLOTS + 1, OWN, PENDING, SUBJECT };

typedef struct walk {
  gmprt_lua_visitor visitor;
  gmprt_lua_privacy_check *check;
  const void *innermost; /* The hook's frame. */
  lua_Integer pending;   /* The length of that list. */
  bool has_searched, is_private;
} walk;

/* Pops a value, which is to be opened later if it is an object and new to `set`. */
static void postpone(walk *w, int set) {
  lua_State *L = w->visitor.L;
  if (lua_type(L, -1) <= LUA_TSTRING || gmprt_lua_set_has(L, set, lua_topointer(L, -1))) {
    lua_pop(L, 1);
    return;
  }
  gmprt_lua_set_add(L, set, lua_topointer(L, -1));
  lua_rawseti(L, PENDING, ++w->pending);
}

static bool is_lua_function(lua_State *L, int index) {
  return lua_isfunction(L, index) && !lua_iscfunction(L, index);
}

/* The rest of the heap */

static void visit_outside(gmprt_lua_visitor *visitor) { postpone((walk *)visitor, OUTSIDE); }

static void search_heap(walk *w) {
  lua_State *L = w->visitor.L;
  const gmprt_lua_heap *heap = w->check->heap;
  lua_Integer listed = 0;
  gmprt_lua_set_add(L, OUTSIDE, gmprt_lua_current(heap)->coroutine);
  lua_rawgeti(L, LUA_REGISTRYINDEX, heap->transfer->closure);
  gmprt_lua_set_add(L, OUTSIDE,
                    lua_topointer(L, -1)); /* Its caches are out of any script's reach. */
  lua_rawgetp(L, LUA_REGISTRYINDEX, &gmprt_lua_readers_key);
  gmprt_lua_set_add(L, OUTSIDE, lua_topointer(L, -1));
  w->visitor.visit = visit_outside;
  lua_pushvalue(L, LUA_REGISTRYINDEX);
  visit_outside(&w->visitor);
  for (lua_settop(L, PENDING); w->pending > 0; lua_settop(L, PENDING)) {
    lua_rawgeti(L, PENDING, w->pending--);
    if (lua_getmetatable(L, SUBJECT))
      visit_outside(&w->visitor);
    gmprt_lua_visit_contents(&w->visitor, SUBJECT);
    for (int i = 1; is_lua_function(L, SUBJECT) && lua_upvalueid(L, SUBJECT, i); i++)
      gmprt_lua_set_add(L, OUTSIDE, lua_upvalueid(L, SUBJECT, i));
    if (is_lua_function(L, SUBJECT) || lua_isthread(L, SUBJECT))
      lua_rawseti(L, GMPRT_PRIVACY_CODE, ++listed);
  }
  w->has_searched = true;
}

/* What the goroutine holds */

static bool is_shared(const walk *w, const void *address) {
  return !w->has_searched || gmprt_lua_set_has(w->visitor.L, OUTSIDE, address);
}

/* What gmp and the standard library hand to anyone: methods, iterators, guards, cancellation. */
static bool is_common(const walk *w, int index) {
  lua_State *L = w->visitor.L;
  const gmprt_lua_heap *heap = w->check->heap;
  bool common = false;
  if (lua_iscfunction(L, index))
    common = !lua_getupvalue(L, index, 1) && !gmprt_lua_look_up(L, heap->transfer, index).module;
  else if (lua_isuserdata(L, index) && luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
    common = strcmp(lua_tostring(L, -1), "gmp.guard") == 0;
  lua_settop(L, index);
  return common || gmprt_lua_is_canceled(L, index);
}

static void visit_held(gmprt_lua_visitor *visitor) {
  walk *w = (walk *)visitor;
  lua_State *L = visitor->L;
  int index = lua_gettop(L);
  const void *address = lua_topointer(L, index);
  if (!w->is_private || !gmprt_lua_is_mutable(L, index) || gmprt_lua_set_has(L, SEEN, address)) {
    lua_pop(L, 1);
  } else if (!is_shared(w, address) && (!lua_iscfunction(L, index) || !is_common(w, index))) {
    postpone(w, OWN);
  } else {
    w->is_private = is_common(w, index) || gmprt_lua_privacy_admit(w->check, index);
    lua_pop(L, 1);
  }
}

/* A C frame that can yield is gmp's or the standard library's. It only leads to more Lua. */
static void visit_in_c_frame(gmprt_lua_visitor *visitor) {
  if (lua_isthread(visitor->L, -1) || is_lua_function(visitor->L, -1))
    visit_held(visitor);
  else
    lua_pop(visitor->L, 1);
}

/* Where the hook stands, a register without a name is dead, and may hold anything. Stripped code
 * has no names. */
static void open_frame(walk *w, lua_State *thread, lua_Debug *frame) {
  lua_State *L = w->visitor.L;
  lua_getinfo(thread, "fl", frame);
  lua_xmove(thread, L, 1);
  bool is_c = lua_iscfunction(L, -1);
  bool only_named = gmprt_vm_frame_id(frame) == w->innermost && frame->currentline > 0;
  w->visitor.visit = is_c ? visit_in_c_frame : visit_held;
  if (is_c)
    gmprt_lua_visit_contents(&w->visitor, lua_gettop(L));
  w->visitor.visit(&w->visitor);
  gmprt_lua_visit_locals(&w->visitor, thread, frame, !only_named);
  w->visitor.visit = visit_held;
}

/* Returns false if the coroutine has no frames. Those of the check itself are left out. */
static bool open_frames(walk *w, lua_State *thread) {
  lua_State *L = w->visitor.L;
  lua_Debug frame;
  bool has_begun = thread != L;
  if (!lua_checkstack(thread, 1))
    gmprt_lua_out_of_memory(L);
  gmprt_vm_each_frame(thread, 0, &frame) {
    has_begun |= gmprt_vm_frame_id(&frame) == w->innermost;
    if (has_begun && w->is_private)
      open_frame(w, thread, &frame);
  }
  return gmprt_vm_innermost_frame(thread) != NULL;
}

/* A closure that nobody else has may still have a variable that they do. */
static void open_function(walk *w) {
  lua_State *L = w->visitor.L;
  gmprt_lua_privacy_check *q = w->check;
  gmprt_lua_privacy_enter(q, SUBJECT);
  for (int i = 0; w->is_private && i < q->code->upvalue_count; i++) {
    const gmprt_lua_use *variable = &q->code->uses.items[i];
    lua_settop(L, SUBJECT);
    lua_getupvalue(L, SUBJECT, i + 1);
    if (!gmprt_lua_is_environment(L, variable, SUBJECT + 1) &&
        !is_shared(w, lua_upvalueid(L, SUBJECT, i + 1)) &&
        !gmprt_lua_privacy_is_outside_local(q, variable))
      visit_held(&w->visitor);
    else
      w->is_private = gmprt_lua_privacy_admit_upvalue(q, SUBJECT, variable);
  }
}

static void open_own(walk *w) {
  lua_State *L = w->visitor.L;
  if (lua_istable(L, SUBJECT) && lua_getmetatable(L, SUBJECT))
    visit_held(&w->visitor);
  if (is_lua_function(L, SUBJECT))
    open_function(w);
  else if (!lua_isthread(L, SUBJECT) || !open_frames(w, lua_tothread(L, SUBJECT)))
    gmprt_lua_visit_contents(&w->visitor, SUBJECT);
}

bool gmprt_lua_privacy_check_frames(gmprt_lua_privacy_check *q, const lua_Debug *frame,
                                    bool search) {
  lua_State *L = q->L;
  lua_State *coroutine = gmprt_lua_current(q->heap)->coroutine;
  walk w = {.visitor.L = L, .check = q, .innermost = gmprt_vm_frame_id(frame), .is_private = true};
  while (lua_gettop(L) < PENDING)
    lua_newtable(L);
  if (search)
    search_heap(&w);
  gmprt_lua_set_add(L, SEEN, coroutine);
  gmprt_lua_push_anchor(L); /* gmp's own closures have it. */
  gmprt_lua_set_add(L, SEEN, lua_topointer(L, -1));
  lua_settop(L, PENDING);
  for (open_frames(&w, coroutine); w.is_private && w.pending > 0; lua_settop(L, PENDING)) {
    lua_rawgeti(L, PENDING, w.pending--);
    open_own(&w);
  }
  /* A host's callback may run on a thread that the goroutine's frames do not lead to. */
  return w.is_private && (L == coroutine || gmprt_lua_set_has(L, OWN, L)) &&
         gmprt_lua_privacy_settle(q);
}
