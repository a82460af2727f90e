/* unwind.c: errors that pcall does not stop: gmp.exit, and cancellation of a loop that ignored it.
 *
 * The error is raised as usual, so <close> variables run. A hook then raises it again whenever a
 * frame that was live at the start returns, and such a frame can only be one that caught it. Frames
 * that the <close> handlers push are newer, and are left alone. No message handler is called: it
 * could change nothing, and may be the very loop that is being stopped.
 *
 * Invariant: the frames at depths up to `floor` are exactly the old ones that remain.
 */
#include "core/core.h"

/* A userdata for each coroutine that is unwinding. Its user value is the error. */
typedef struct unwinding {
  int floor;
  bool has_called; /* Since it was last raised. If not, every frame is old. */
  lua_Hook hook;   /* The one to put back. */
  int mask, count;
} unwinding;

static const char unwindings_key = 0;

/* The special errors. Each heap's registry has one object for each, under its text's address. */
static const char canceled_text[] = "canceled", exit_text[] = "goroutine exit";

static int special_tostring(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static int special_concat(lua_State *L) {
  luaL_tolstring(L, 1, NULL);
  luaL_tolstring(L, 2, NULL);
  lua_concat(L, 2);
  return 1;
}

static void push_special(lua_State *L, const char *text) {
  luaL_checkstack(L, 4, NULL);
  gmprt_lua_push_table(L, text, NULL);
  if (!lua_getmetatable(L, -1)) {
    lua_createtable(L, 0, 2);
    lua_pushstring(L, text);
    lua_pushcclosure(L, special_tostring, 1);
    lua_setfield(L, -2, "__tostring");
    lua_pushcfunction(L, special_concat);
    lua_setfield(L, -2, "__concat");
  }
  lua_setmetatable(L, -2);
}

static bool is_special(lua_State *L, int index, const char *text) {
  if (!lua_istable(L, index))
    return gmprt_lua_is_error_text(L, index, text);
  index = lua_absindex(L, index);
  bool is = lua_rawgetp(L, LUA_REGISTRYINDEX, text) == LUA_TTABLE && lua_rawequal(L, index, -1);
  lua_pop(L, 1);
  return is;
}

bool gmprt_lua_is_exit(lua_State *L, int index) { return is_special(L, index, exit_text); }
bool gmprt_lua_is_canceled(lua_State *L, int index) { return is_special(L, index, canceled_text); }
void gmprt_lua_push_canceled_object(lua_State *L) { push_special(L, canceled_text); }

void gmprt_lua_push_canceled(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  const gmprt_g *g = heap->base.current;
  if (!gmprt_lua_push_error_text(L, heap, canceled_text, gmprt_load_relaxed(&g->canceled)))
    gmprt_lua_push_canceled_object(L);
}

int gmprt_lua_canceled(lua_State *L) {
  lua_settop(L, 1);
  lua_pushboolean(L, gmprt_lua_is_canceled(L, 1));
  return 1;
}

/* Pushes the record of `coroutine`, or nil. */
static unwinding *push_record(lua_State *L, lua_State *coroutine) {
  gmprt_lua_push_table(L, &unwindings_key, "k");
  lua_pushthread(coroutine);
  lua_xmove(coroutine, L, 1);
  lua_rawget(L, -2);
  lua_remove(L, -2);
  return lua_touserdata(L, -1);
}

/* Pops the record of the running coroutine, or nil. */
static void set_record(lua_State *L) {
  gmprt_lua_push_table(L, &unwindings_key, "k");
  lua_pushthread(L);
  lua_rotate(L, -3, -1);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

static bool is_deeper_than(lua_State *L, int depth) {
  lua_Debug frame;
  return lua_getstack(L, depth, &frame);
}

int gmprt_lua_frames_below(lua_State *L, int most) {
  if (is_deeper_than(L, most))
    return most;
  int least = 0;
  while (most - least > 1) {
    int middle = least + (most - least) / 2;
    *(is_deeper_than(L, middle) ? &least : &most) = middle;
  }
  return least;
}

/* If a <close> handler has raised, pcall returns that error instead. It must not vanish, so it is
 * the one to go on. */
static void push_error(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "fr", frame);
  lua_pushglobaltable(L);
  lua_pushliteral(L, "pcall");
  lua_rawget(L, -2); /* Nothing could stop a metamethod that ran inside this hook. */
  bool is_pcall = lua_rawequal(L, -1, -3) && frame->ntransfer == 2;
  lua_pop(L, 3);
  if (!is_pcall || !lua_getlocal(L, frame, frame->ftransfer + 1))
    lua_getiuservalue(L, -1, 1);
}

static void unwind_hook(lua_State *L, lua_Debug *frame) {
  unwinding *record = push_record(L, L);
  if (!record) { /* A new coroutine copied it from its maker. */
    gmprt_lua_reset_hook(L);
  } else if (frame->event != LUA_HOOKRET) {
    record->floor = gmprt_lua_frames_below(L, record->floor);
    record->has_called = true;
  } else if (!record->has_called || !is_deeper_than(L, record->floor)) {
    record->has_called = false;
    push_error(L, frame);
    gmprt_vm_allow_hooks(L);
    gmprt_lua_raise_unhandled(L);
  }
  lua_pop(L, 1);
}

int gmprt_lua_unwind(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  unwinding *record = push_record(L, L);
  bool is_new = !record;
  if (is_new) {
    lua_pop(L, 1);
    record = lua_newuserdatauv(L, sizeof *record, 1);
  }
  gmprt_lua_runaway_end(heap, g);
  gmprt_lua_disarm(heap);
  if (is_new)
    *record = (unwinding){0, false, lua_gethook(L), lua_gethookmask(L), lua_gethookcount(L)};
  lua_pushvalue(L, -2);
  lua_setiuservalue(L, -2, 1);
  set_record(L);
  record->floor = gmprt_lua_frames_below(L, GMPRT_VM_MAX_STACK) + 1;
  record->has_called = false;
  g->unwinding = g->no_reuse = true;
  lua_sethook(L, unwind_hook, LUA_MASKCALL | LUA_MASKRET, 0);
  return gmprt_lua_raise_unhandled(L);
}

bool gmprt_lua_is_unwinding(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine) {
  if (!gmprt_lua_current(heap)->unwinding || !lua_checkstack(coroutine, 1))
    return false;
  bool is = push_record(L, coroutine) != NULL;
  lua_pop(L, 1);
  return is;
}

bool gmprt_lua_stop_unwinding(lua_State *L, gmprt_lua_heap *heap) {
  if (!gmprt_lua_current(heap)->unwinding)
    return false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  unwinding *record = push_record(L, L);
  if (record && !is_deeper_than(L, record->floor)) {
    gmprt_lua_runaway_end(heap, gmprt_lua_current(heap));
    gmprt_lua_disarm(heap);
    lua_sethook(L, record->hook, record->mask, record->count);
    lua_pushnil(L);
    set_record(L);
  }
  lua_pop(L, 1);
  return gmprt_lua_is_exit(L, -1);
}

int gmprt_lua_exit(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  if (heap->base.current == heap->base.main)
    return luaL_error(L, "the main goroutine cannot exit: return from the script, or call os.exit");
  if (heap->base.current == &heap->finalizer_g.base || lua_gc(L, LUA_GCISRUNNING) < 0)
    return luaL_error(L, "cannot exit a goroutine from a finalizer (__gc)");
  if (!gmprt_lua_push_error_text(L, heap, exit_text, true))
    push_special(L, exit_text);
  if (L != heap->L)
    return gmprt_lua_unwind(L, heap);
  return lua_error(L); /* A host's callback: the frames under it are another goroutine's. */
}
