/* search.c: whether the rest of the heap can reach what the running goroutine holds, or assigns a
 * variable that it reads.
 *
 * A function's variables say what it can get now, and not what it took from them earlier. That lies
 * in its frames, among the things that it has made itself. Only a search tells the two apart: what
 * the rest of the heap does not lead to is the goroutine's own.
 *
 * Invariants:
 *   - Without a search, everything counts as shared.
 *   - A weak reference counts, since a sibling can follow it.
 *   - A frame's local is taken for an upvalue if its name and value are the same.
 */
#include "preempt/preempt.h"

/* OUTSIDE is the set of the values and upvalues that the rest of the heap leads to, and OWN that of
 * the others that have been met. */
enum { OUTSIDE = GMPRT_PRIVACY_SLOTS + 1, OWN, PENDING, SUBJECT };
/* The check of variables uses those places again. CHUNKS has the line that each running main chunk
 * has reached, and READERS is the set of the closures that are known to assign nothing. */
enum { CHUNKS = GMPRT_PRIVACY_SLOTS + 1, READERS };
enum { SEEN = GMPRT_PRIVACY_SEEN, VARIABLES = GMPRT_PRIVACY_VARIABLES, CODE = GMPRT_PRIVACY_CODE };

static const char readers_key; /* In the registry: READERS. */

typedef struct walk {
  gmprt_lua_visitor visitor;
  gmprt_lua_privacy_check *check;
  lua_Integer pending; /* The length of that list. */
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
  gmprt_lua_set_add(L, OUTSIDE, heap->weak_table); /* No script can reach these three caches. */
  lua_rawgeti(L, LUA_REGISTRYINDEX, heap->transfer->closure);
  gmprt_lua_set_add(L, OUTSIDE, lua_topointer(L, -1));
  lua_rawgetp(L, LUA_REGISTRYINDEX, &readers_key);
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
      lua_rawseti(L, CODE, ++listed);
  }
  w->has_searched = true;
}

/* Who assigns a variable. An upvalue can be assigned by a closure that shares it, or by the frame
 * in which it is still a local. A global, or a field of a standard module, can be assigned by any
 * function that names it. The search has listed all of these, and their bytecode tells. */

/* Whether the local at `local`, which has this name, may be the upvalue whose value is at `value`.
 * An upvalue of stripped code has no name. */
static bool may_be(lua_State *L, int local, const char *name, int value, const char *upvalue_name,
                   size_t length) {
  bool is_nan = lua_type(L, local) == LUA_TNUMBER && !lua_rawequal(L, local, local);
  return (is_nan || lua_rawequal(L, local, value)) &&
         (length == 0 || (strlen(name) == length && memcmp(name, upvalue_name, length) == 0));
}

/* Whether the local on top of the stack, which has this name, may be one of the upvalues. */
static bool is_read(const gmprt_lua_privacy_check *q, const char *name) {
  lua_State *L = q->L;
  int local = lua_gettop(L);
  bool is = false;
  for (lua_Integer i = 0; !is && i < q->upvalues; i++, lua_settop(L, local)) {
    lua_rawgeti(L, VARIABLES, 2 * i + 1);
    lua_rawgeti(L, VARIABLES, 2 * i + 2);
    is = may_be(L, local, name, local + 2, lua_tostring(L, -2), lua_rawlen(L, -2));
  }
  return is;
}

/* Whether a frame outside the goroutine has a local that may be `use`, whose value is on top. */
static bool is_outside_local(gmprt_lua_privacy_check *q, const gmprt_lua_use *use) {
  lua_State *L = q->L;
  int value = lua_gettop(L);
  bool is = false;
  lua_Debug frame;
  const char *name;
  for (lua_Integer i = 1; !is && lua_rawgeti(L, CODE, i) != LUA_TNIL; i++, lua_pop(L, 1)) {
    lua_State *thread = lua_tothread(L, -1);
    if (!thread)
      continue;
    gmprt_vm_each_frame(thread, 0, &frame) {
      for (int slot = 1; (name = lua_getlocal(thread, &frame, slot)); slot++, lua_pop(L, 1)) {
        lua_xmove(thread, L, 1);
        is |= may_be(L, value + 2, name, value, use->name, use->length);
      }
    }
  }
  lua_settop(L, value);
  return is;
}

static bool thread_assigns(gmprt_lua_privacy_check *q, lua_State *thread) {
  lua_State *L = q->L;
  int function = lua_gettop(L) + 1;
  lua_Debug frame;
  const char *name;
  gmprt_vm_each_frame(thread, 0, &frame) {
    lua_getinfo(thread, "fSl", &frame);
    lua_xmove(thread, L, 1);
    if (frame.what[0] == 'm') {
      lua_pushinteger(L, frame.currentline);
      lua_rawsetp(L, CHUNKS, lua_topointer(L, function));
    }
    for (int i = 1; frame.what[0] != 'C' && (name = lua_getlocal(thread, &frame, i)); i++) {
      lua_xmove(thread, L, 1);
      if (is_read(q, name) &&
          gmprt_lua_code_assigns_local(gmprt_lua_privacy_read(q, function), i - 1, name))
        return true;
      lua_settop(L, function);
    }
    lua_pop(L, 1);
  }
  return false;
}

static bool reads_global(lua_State *L, const char *name, size_t length, bool counts_standard) {
  lua_pushlstring(L, name, length);
  bool reads = lua_rawget(L, VARIABLES) != LUA_TNIL && (counts_standard || lua_toboolean(L, -1));
  lua_pop(L, 1);
  return reads;
}

/* For code that assigns through `_G`, where the name is only one of its constants. Any code has
 * "string" or "type" among those, so standard names do not count. */
static bool mentions_global(const gmprt_lua_privacy_check *q) {
  for (size_t i = 0; i < q->code->constant_count; i++) {
    const gmprt_lua_text *constant = &q->code->constants[i];
    if (constant->bytes && reads_global(q->L, constant->bytes, constant->length, false))
      return true;
  }
  return false;
}

/* A script's top level runs once, so the definitions that it has passed assign nothing more. */
static bool assigns_global(const gmprt_lua_privacy_check *q, int function,
                           const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (gmprt_lua_use_is(use, "_G") ? !mentions_global(q)
                                  : !reads_global(L, use->name, use->length, true))
    return false;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool is_global = gmprt_lua_is_environment(L, &q->code->uses.items[use->upvalue], lua_gettop(L));
  lua_rawgetp(L, CHUNKS, lua_topointer(L, function));
  bool is_past = lua_tointeger(L, -1) > use->last_assignment;
  lua_pop(L, 2);
  return is_global && !is_past;
}

/* Whether the closure assigns the upvalue, or changes it where it is a module that was admitted. */
static bool assigns_upvalue(lua_State *L, int function, const gmprt_lua_use *use) {
  if (use->lines[GMPRT_LUA_ASSIGNS] &&
      gmprt_lua_set_has(L, VARIABLES, lua_upvalueid(L, function, use->upvalue + 1)))
    return true;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool changes = use->lines[GMPRT_LUA_CHANGES] && lua_istable(L, -1) &&
                 gmprt_lua_set_has(L, SEEN, lua_topointer(L, -1));
  lua_pop(L, 1);
  return changes;
}

/* Most functions assign nothing outside themselves. Remembering those spares later searches from
 * reading their bytecode, of which a large program has more than the cache of it holds. */
static bool closure_assigns(gmprt_lua_privacy_check *q, int function) {
  lua_State *L = q->L;
  bool may_assign = false;
  lua_pushvalue(L, function);
  if (lua_rawget(L, READERS) != LUA_TNIL)
    return false;
  gmprt_lua_privacy_read(q, function);
  for (size_t i = 0; i < q->code->uses.count; i++) {
    const gmprt_lua_use *use = &q->code->uses.items[i];
    may_assign |= use->last_assignment != 0;
    if (use->last_assignment &&
        (i < (size_t)q->code->upvalue_count ? assigns_upvalue(L, function, use)
                                            : assigns_global(q, function, use)))
      return true;
  }
  lua_pushvalue(L, function);
  lua_pushboolean(L, true);
  if (!may_assign)
    lua_rawset(L, READERS);
  return false;
}

bool gmprt_lua_privacy_check_variables(gmprt_lua_privacy_check *q) {
  lua_State *L = q->L;
  lua_Integer count = (lua_Integer)lua_rawlen(L, CODE);
  bool is_assigned = false;
  lua_settop(L, GMPRT_PRIVACY_SLOTS);
  lua_newtable(L);
  gmprt_lua_push_table(L, &readers_key, "k");
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, READERS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TTHREAD && thread_assigns(q, lua_tothread(L, -1));
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, READERS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TFUNCTION && closure_assigns(q, READERS + 1);
  return !is_assigned;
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
    common = !lua_getupvalue(L, index, 1) &&
             !gmprt_lua_has_name(gmprt_lua_look_up(L, heap->transfer, index));
  else if (lua_isuserdata(L, index) && luaL_getmetafield(L, index, "__name") == LUA_TSTRING)
    common = strcmp(lua_tostring(L, -1), GMPRT_LUA_GUARD_NAME) == 0;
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
  } else if (gmprt_lua_handle_test(L, index)) {
    w->is_private = false; /* A sibling may have a buffer's bytes through another handle. */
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
  bool only_named =
      gmprt_vm_frame_id(frame) == gmprt_vm_frame_id(w->check->frame) && frame->currentline > 0;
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
    has_begun |= gmprt_vm_frame_id(&frame) == gmprt_vm_frame_id(w->check->frame);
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
        !is_shared(w, lua_upvalueid(L, SUBJECT, i + 1)) && !is_outside_local(q, variable))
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

bool gmprt_lua_privacy_check_frames(gmprt_lua_privacy_check *q, bool search) {
  lua_State *L = q->L;
  lua_State *coroutine = gmprt_lua_current(q->heap)->coroutine;
  walk w = {.visitor.L = L, .check = q, .is_private = true};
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
