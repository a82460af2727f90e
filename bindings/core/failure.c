/* failure.c: recording an error, with its traceback, so that it can outlive its goroutine and heap.
 *
 * Catching an error loses its stack. So gmp's own protected calls keep the traceback aside, and it
 * stays with the error through any number of them that raise it again.
 */
#include "core/core.h"

#define ORIGIN_HEADING "\nthe error came from another goroutine, with this "

/* The registry's table under this key describes the error that was last caught. Its values are
 * weak, so that it keeps no error alive. */
static const char kept_key = 0;
enum { KEPT_ERROR = 1, KEPT_TRACEBACK, KEPT_ORIGIN, KEPT_GOROUTINE, KEPT_RETHROWN };

/* Pushes the kept traceback or origin, if it belongs to this goroutine's error at `index`. */
static bool push_kept(lua_State *L, gmprt_lua_heap *heap, int index, int kind,
                      bool only_if_rethrown) {
  gmprt_lua_push_table(L, &kept_key, "v");
  int kept = lua_gettop(L);
  for (int field = KEPT_ERROR; field <= KEPT_RETHROWN; field++)
    lua_rawgeti(L, kept, field);
  bool matches = lua_rawequal(L, index, kept + KEPT_ERROR) && !lua_isnil(L, kept + kind) &&
                 (uint64_t)lua_tointeger(L, kept + KEPT_GOROUTINE) == gmprt_lua_current(heap)->id &&
                 (!only_if_rethrown || lua_toboolean(L, kept + KEPT_RETHROWN));
  lua_copy(L, kept + kind, kept);
  lua_settop(L, matches ? kept : kept - 1);
  return matches;
}

/* For the error at `index`, which has only just been raised in `source`. One that another heap
 * raises after the main one has begun to close may be the closing's own doing, and will not be
 * reported. */
static void push_traceback(lua_State *L, gmprt_lua_heap *heap, int index, lua_State *source,
                           int level) {
  heap->fails_late = !heap->base.main && atomic_load(&heap->lua_rt->is_ending);
  luaL_traceback(L, source, NULL, level);
  if (!push_kept(L, heap, index, KEPT_ORIGIN, false))
    lua_pushliteral(L, "");
  lua_concat(L, 2);
}

static void forget_kept(lua_State *L) {
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &kept_key);
}

/* Pops a traceback, and keeps it for the error at `index`. */
static void keep(lua_State *L, gmprt_lua_heap *heap, int index, int kind) {
  forget_kept(L);
  gmprt_lua_push_table(L, &kept_key, "v");
  lua_insert(L, -2);
  lua_rawseti(L, -2, kind);
  lua_pushvalue(L, index);
  lua_rawseti(L, -2, KEPT_ERROR);
  lua_pushinteger(L, (lua_Integer)gmprt_lua_current(heap)->id);
  lua_rawseti(L, -2, KEPT_GOROUTINE);
  lua_pop(L, 1);
}

static bool is_special(lua_State *L, int index) {
  return gmprt_lua_is_canceled(L, index) || gmprt_lua_is_exit(L, index);
}

int gmprt_lua_keep_traceback(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_settop(L, 1);
  if (is_special(L, 1) || heap->base.current == heap->base.main)
    return 1;
  if (!push_kept(L, heap, 1, KEPT_TRACEBACK, true))
    push_traceback(L, heap, 1, L, 1);
  keep(L, heap, 1, KEPT_TRACEBACK);
  return 1;
}

/* Calls the handler of an enclosing xpcall while the failing frames are still there. A timeout has
 * to recognise its cancellation, so that one waits until it leaves the scope. */
static int call_outer_handler(lua_State *L) {
  if (is_special(L, 1))
    return 1;
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, 1, 1);
  return 1;
}

void gmprt_lua_push_scope_handler(lua_State *L) {
  if (!gmprt_vm_push_handler(L, call_outer_handler))
    lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_CFunction outer = lua_tocfunction(L, -1);
  if (outer != gmprt_lua_keep_traceback && outer != call_outer_handler)
    lua_pushcclosure(L, call_outer_handler, 1);
}

int gmprt_lua_raise_unhandled(lua_State *L) {
  return gmprt_vm_raise_unhandled(L, call_outer_handler);
}

int gmprt_lua_rethrow(lua_State *L, int handler) {
  luaL_checkstack(L, 2, NULL);
  if (lua_tocfunction(L, handler) == call_outer_handler)
    return is_special(L, -1) ? lua_error(L) : gmprt_lua_raise_unhandled(L);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &kept_key) == LUA_TTABLE) {
    lua_pushboolean(L, true);
    lua_rawseti(L, -2, KEPT_RETHROWN);
  }
  lua_pop(L, 1);
  return lua_error(L);
}

void gmprt_lua_failure_push_origin(lua_State *L, const gmprt_lua_failure *failure) {
  enum { LONGEST = 1 << 16 }; /* An error may pass through thousands of nested tasks. */
  size_t length = failure ? strlen(failure->traceback) : 0;
  const char *text = failure ? failure->traceback + (length > LONGEST ? length - LONGEST : 0) : "";
  lua_pushfstring(L, ORIGIN_HEADING "%s%s", length > LONGEST ? "..." : "", text);
}

/* The error's value stays as it is, so the first stack is added to the traceback that gmp takes, or
 * to one that the user's message handler returns. */
int gmprt_lua_raise_again(lua_State *L, gmprt_lua_heap *heap) {
  int origin = lua_gettop(L), error = origin - 1;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_pushvalue(L, origin);
  keep(L, heap, error, KEPT_ORIGIN);
  if (!gmprt_vm_push_handler(L, call_outer_handler) ||
      lua_tocfunction(L, -1) == gmprt_lua_keep_traceback) {
    lua_settop(L, error);
    return lua_error(L);
  }
  lua_pushvalue(L, error);
  lua_call(L, 1, 1);
  if (lua_type(L, -1) == LUA_TSTRING && !lua_rawequal(L, -1, error) &&
      strstr(lua_tostring(L, -1), "stack traceback:")) {
    lua_insert(L, origin);
    lua_concat(L, 2);
  }
  return gmprt_lua_raise_unhandled(L);
}

gmprt_lua_failure *gmprt_lua_failure_of_text(gmprt_lua_rt *lua_rt, const char *text, size_t length,
                                             const char *traceback) {
  size_t traceback_size = strlen(traceback) + 1;
  gmprt_lua_failure *failure = calloc(1, sizeof *failure + length + 1 + traceback_size);
  if (!failure)
    return NULL;
  failure->lua_rt = lua_rt;
  atomic_init(&failure->references, 1);
  failure->original = LUA_NOREF;
  failure->length = length;
  memcpy(failure->text, text, length);
  failure->traceback = memcpy(failure->text + length + 1, traceback, traceback_size);
  return failure;
}

gmprt_lua_failure *gmprt_lua_failure_of_memory(gmprt_lua_heap *heap) {
  const char *text = gmprt_strerror(GMPRT_NOMEM);
  return gmprt_lua_failure_of_text(heap->lua_rt, text, strlen(text), "(no traceback)");
}

static int to_text(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  return 1;
}

static void push_text(lua_State *L, int index) {
  if (lua_type(L, index) == LUA_TSTRING) { /* A call could fail, and the words be lost. */
    lua_pushvalue(L, index);
    return;
  }
  lua_pushcfunction(L, to_text);
  lua_pushvalue(L, index);
  if (lua_pcall(L, 1, 1, 0) != LUA_OK) {
    lua_pop(L, 1);
    lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, index));
  }
}

static void push_start(lua_State *L, gmprt_lua_heap *heap) {
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  const char *name = gmprt_lua_name_of(heap, g, NULL);
  int top = lua_gettop(L);
  lua_pushfstring(L, "\ngoroutine %I", (lua_Integer)g->id);
  if (name)
    lua_pushfstring(L, " \"%s\"", name);
  if (g == &heap->main)
    lua_pushliteral(L, " is the main goroutine");
  else if (g->source)
    lua_pushfstring(L, " was started at %s:%d", g->source, g->line);
  else
    lua_pushliteral(L, " was started at an unknown place");
  lua_concat(L, lua_gettop(L) - top);
}

typedef struct recording {
  gmprt_lua_heap *heap;
  gmprt_lua_severity severity;
  gmprt_lua_audience audience;
  lua_State *dead;
  gmprt_lua_failure *failure;
} recording;

/* Keeps the error value, which is alone on the stack, for those who may get it. */
static void keep_value(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure,
                       gmprt_lua_audience audience) {
  if (heap->base.main && audience != GMPRT_LUA_OTHER_HEAP) {
    lua_pushvalue(L, 1);
    failure->original = luaL_ref(L, LUA_REGISTRYINDEX);
    failure->arose_in_main = true;
  }
  if (heap->base.main && audience == GMPRT_LUA_THIS_HEAP)
    return;
  heap->keeps_channels = audience != GMPRT_LUA_OTHER_HEAP;
  failure->copy = heap->up->encode(L, heap, heap->account, 1, 1, "error");
}

/* If the last step raises, the failure stands with its text alone. */
static int record(lua_State *L) {
  recording *request = lua_touserdata(L, 2);
  gmprt_lua_heap *heap = request->heap;
  if (!push_kept(L, heap, 1, KEPT_TRACEBACK, request->dead != NULL))
    push_traceback(L, heap, 1, request->dead ? request->dead : L, request->dead ? 0 : 1);
  const char *stacks = lua_tostring(L, 3), *first = strstr(stacks, ORIGIN_HEADING);
  first = first ? first : stacks + strlen(stacks);
  lua_pushlstring(L, stacks, (size_t)(first - stacks));
  push_start(L, heap);
  lua_pushstring(L, first);
  lua_concat(L, 3);
  lua_replace(L, 3);
  forget_kept(L);
  push_text(L, 1);
  size_t length;
  const char *text = lua_tolstring(L, 4, &length);
  request->failure = gmprt_lua_failure_of_text(heap->lua_rt, text, length, lua_tostring(L, 3));
  if (!request->failure)
    return 0;
  request->failure->severity = request->severity;
  request->failure->settled = heap->fails_late;
  lua_settop(L, 1);
  if (lua_type(L, 1) != LUA_TSTRING)
    keep_value(L, heap, request->failure, request->audience);
  return 0;
}

static gmprt_lua_failure *record_protected(lua_State *L, int index, recording request) {
  index = lua_absindex(L, index);
  if (!lua_checkstack(L, 3))
    return NULL;
  lua_pushcfunction(L, record);
  lua_pushvalue(L, index);
  lua_pushlightuserdata(L, &request);
  if (lua_pcall(L, 2, 0, 0) != LUA_OK)
    lua_pop(L, 1);
  request.heap->keeps_channels = false;
  return request.failure;
}

gmprt_lua_failure *gmprt_lua_failure_uncaught(lua_State *L, gmprt_lua_heap *heap, int index,
                                              lua_State *dead) {
  gmprt_lua_audience audience = heap->base.main ? GMPRT_LUA_THIS_HEAP : GMPRT_LUA_OTHER_HEAP;
  return record_protected(L, index, (recording){heap, GMPRT_LUA_UNCAUGHT, audience, dead, NULL});
}

gmprt_lua_failure *gmprt_lua_failure_of_dead(lua_State *L, gmprt_lua_heap *heap, int index,
                                             lua_State *dead) {
  return record_protected(L, index,
                          (recording){heap, GMPRT_LUA_UNTAKEN, GMPRT_LUA_THIS_HEAP, dead, NULL});
}

gmprt_lua_failure *gmprt_lua_failure_new(lua_State *L, gmprt_lua_heap *heap, int index,
                                         gmprt_lua_audience audience) {
  gmprt_lua_failure *failure =
      record_protected(L, index, (recording){heap, GMPRT_LUA_UNTAKEN, audience, NULL, NULL});
  return failure ? failure : gmprt_lua_failure_of_memory(heap);
}

static int decode(lua_State *L) {
  return gmprt_lua_heap_of(L)->up->decode(L, gmprt_lua_heap_of(L), lua_touserdata(L, 1));
}

void gmprt_lua_failure_push(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_failure *failure) {
  failure = failure ? failure : heap->lua_rt->failures.no_memory;
  luaL_checkstack(L, 2, NULL);
  if (heap->base.main && failure->original != LUA_NOREF) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, failure->original);
    return;
  }
  if (failure->copy) {
    lua_pushcfunction(L, decode);
    lua_pushlightuserdata(L, failure->copy);
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
      return;
    lua_pop(L, 1);
  }
  lua_pushlstring(L, failure->text, failure->length);
}

void gmprt_lua_failure_retain(gmprt_lua_failure *failure) {
  if (failure)
    gmprt_refcount_retain(&failure->references);
}

void gmprt_lua_failure_drop_original(gmprt_lua_failure *failure) {
  gmprt_lua_heap *main = failure->lua_rt->main;
  if (failure->original == LUA_NOREF)
    return;
  if (!main->closing)
    luaL_unref(main->anchor_thread, LUA_REGISTRYINDEX, failure->original);
  failure->original = LUA_NOREF;
}

/* Any heap may release an UNTAKEN one, so its original has gone when its report did. */
void gmprt_lua_failure_release(gmprt_lua_failure *failure) {
  if (!failure || !gmprt_refcount_release(&failure->references))
    return;
  if (failure->severity != GMPRT_LUA_UNTAKEN)
    gmprt_lua_failure_drop_original(failure);
  if (failure->copy)
    failure->copy->destroy(failure->copy);
  free(failure);
}
