/* runaway.c: where a canceled goroutine that makes no blocking call is stopped.
 *
 * An error at any instruction would leave short calls half done. So once cancellation is due, a
 * hook follows the goroutine's calls and returns, a slice at a time. The deepest frame that stays
 * on the stack for a whole slice is the runaway frame, and the error is raised only there:
 *
 *   - at its next back edge, so that the body of a loop is whole too;
 *   - or, if a second slice brings no back edge, when control returns to it. That stops recursion,
 *     tail calls, and C functions such as gsub that call back into Lua.
 *
 * The slice is the goroutine's own CPU time, plus any time for which it waits inside a shield.
 *
 * Invariants:
 *   - A goroutine has a search exactly while its `searched` is set. The registry holds it, by id.
 *   - `heap->search` is the running goroutine's while the hook follows it, and otherwise NULL.
 */
#include "core/internal.h"
#include "platform/cpu.h"

/* A frame's place on the goroutine's stack, which may span coroutines. Deeper is greater. The high
 * half says which coroutine, and the low half how many frames that one has. */
typedef int64_t place;

#define LEVEL ((place)1 << 32)
#define FIRST_LEVEL (LEVEL << 20) /* The search may begin in a nested coroutine, and leave it. */

/* A slice that was spent running weighs more than one spent waiting in shields, so that a clean-up
 * made of a few slow shielded calls still finishes. */
enum { WAITED_SLICE = 1, RUN_SLICE = 4, NO_BACK_EDGE = 2 * RUN_SLICE };

typedef struct gmprt_lua_search {
  place level;           /* Of the goroutine's innermost coroutine. */
  place top;             /* The running frame, after the last event. */
  const void *top_frame; /* Its identity; NULL if `top` must be counted again. */
  place floor;           /* The deepest frame that has stayed since this slice began. */
  place runaway;         /* The same for the slice before, or 0. Never deeper than `floor`. */
  bool has_moved;        /* `runaway` has returned to a caller during this slice. */
  uintptr_t position;    /* Where `runaway` was last seen in its code. */
  int steps;             /* Instructions to go in `runaway`, once control has returned to it. */
  int slices;            /* That have ended, by weight. */

  gmprt_time spent;      /* Of this slice. */
  bool has_waited;       /* Part of that was in a shield. */
  gmprt_time cpu_read;   /* The thread's CPU clock when `spent` was last brought up to date. */
  gmprt_time ticks_seen; /* heap->base.cpu then. The clock is read only when this moves. */
  gmprt_time left_at;    /* Real time when the hook last stopped following, */
  gmprt_time left_now;   /* and the program's time. */
  bool is_paused;        /* A shield has outlasted the slice, and runs at full speed. */
} search;

static const char searches_key = 0;

static search *search_of(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &searches_key);
  lua_rawgeti(heap->anchor_thread, -1, (lua_Integer)g->id);
  search *s = lua_touserdata(heap->anchor_thread, -1);
  lua_pop(heap->anchor_thread, 2);
  return s;
}

static int make_search(lua_State *L) {
  gmprt_lua_g *g = lua_touserdata(L, 2);
  gmprt_lua_push_table(L, &searches_key, NULL);
  *(search *)lua_newuserdatauv(L, sizeof(search), 0) = (search){.is_paused = true};
  lua_rawseti(L, -2, (lua_Integer)g->id);
  g->searched = true;
  return 0;
}

/* If memory is short, the next tick tries again. */
void gmprt_lua_begin_search(gmprt_lua_heap *heap, gmprt_time shielded_since) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (g == &heap->finalizer_g || !gmprt_load_relaxed(&heap->active) ||
      (!g->searched && !gmprt_lua_protect(heap, make_search, g)))
    return;
  search *s = search_of(heap, g);
  if (s->is_paused && s->left_at < shielded_since) /* Frames may have come and gone unseen. */
    *s = (search){.level = FIRST_LEVEL, .floor = INT64_MAX, .slices = s->slices};
  if (s->floor == INT64_MAX && shielded_since != GMPRT_NEVER) {
    s->spent = gmprt_clock() - shielded_since;
    s->has_waited = true;
  }
  s->is_paused = false;
}

void gmprt_lua_end_search(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (!g->searched)
    return;
  if (heap->search)
    gmprt_lua_disarm(heap);
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &searches_key);
  lua_pushnil(heap->anchor_thread);
  lua_rawseti(heap->anchor_thread, -2, (lua_Integer)g->id);
  lua_pop(heap->anchor_thread, 1);
  g->searched = false;
}

/* Time */

static void count_cpu(search *s) {
  gmprt_time now = gmprt_cpu_time(CLOCK_THREAD_CPUTIME_ID);
  s->spent += now - s->cpu_read;
  s->cpu_read = now;
}

/* A test's clock may have jumped, and a game's may stand still, so the longer time counts. */
static void count_wait(gmprt_lua_heap *heap, search *s) {
  gmprt_time real = gmprt_clock() - s->left_at, seen = gmprt_now(heap->base.rt) - s->left_now;
  s->spent += gmprt_earlier(real > seen ? real : seen, gmprt_slice(heap->base.rt));
  s->has_waited = true;
}

bool gmprt_lua_follow(gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  search *s = g->searched && !heap->search ? search_of(heap, g) : NULL;
  if (s && !s->is_paused) {
    if (g->base.shielded && s->left_at)
      count_wait(heap, s);
    s->cpu_read = gmprt_cpu_time(CLOCK_THREAD_CPUTIME_ID);
    s->ticks_seen = -1;
    s->top_frame = NULL;
    heap->search = s;
  }
  return heap->search != NULL;
}

void gmprt_lua_stop_following(gmprt_lua_heap *heap) {
  search *s = heap->search;
  count_cpu(s);
  s->left_at = gmprt_clock();
  s->left_now = gmprt_now(heap->base.rt);
  heap->search = NULL;
}

/* Following the stack */

/* Notes that no frame deeper than `top` is left. */
static void lower(search *s, place top) {
  s->floor = top < s->floor ? top : s->floor;
  if (top < s->runaway) {
    s->runaway = top;
    s->has_moved = true;
    s->position = 0;
    s->steps = 0;
  }
}

void gmprt_lua_search_nest(gmprt_lua_heap *heap, int change) {
  search *s = search_of(heap, gmprt_lua_current(heap));
  s->level += (place)change * 2 * LEVEL;
  s->top_frame = NULL;
  if (change < 0)
    lower(s, s->level + LEVEL - 1);
}

/* An error removes frames with no event. Then the next event does not fit the last, and the stack
 * is counted again. A host's callback on the state's main thread lies over the active coroutine. */
static void follow_event(lua_State *L, const gmprt_lua_heap *heap, search *s, lua_Debug *event) {
  bool enters = event->event == LUA_HOOKCALL, leaves = event->event == LUA_HOOKRET;
  lua_Debug caller = {0};
  const void *below = (enters || leaves) && lua_getstack(L, 1, &caller) ? caller.i_ci : NULL;
  if (!s->top_frame || s->top_frame != (enters ? below : event->i_ci))
    s->top = s->level + (L == gmprt_load_relaxed(&heap->active) ? 0 : LEVEL) +
             gmprt_lua_frames_below(L, LUAI_MAXSTACK) + !enters;
  lower(s, s->top - leaves);
  s->top += enters - leaves;
  s->top_frame = leaves ? below : event->i_ci;
}

static bool slice_has_ended(const gmprt_lua_heap *heap, search *s) {
  gmprt_time ticks = gmprt_load_relaxed(&heap->base.cpu);
  if (ticks == s->ticks_seen)
    return false;
  s->ticks_seen = ticks;
  count_cpu(s);
  return s->spent >= gmprt_slice(heap->base.rt);
}

static void begin_slice(search *s) {
  if (s->runaway != s->floor)
    s->position = s->steps = 0;
  s->runaway = s->floor;
  s->floor = s->top;
  s->slices += s->slices >= NO_BACK_EDGE ? 0 : s->has_waited ? WAITED_SLICE : RUN_SLICE;
  s->has_moved = s->has_waited = false;
  s->spent = 0;
}

/* Deciding */

/* A C function that has only just become the runaway frame, such as pcall, is about to return its
 * results. A Lua function runs one more instruction, which may make them a <close> variable. */
static bool stops_on_return(lua_State *L, search *s) {
  lua_Debug caller;
  if (!lua_getstack(L, 1, &caller) || (lua_getinfo(L, "S", &caller) && caller.what[0] == 'C'))
    return s->slices >= NO_BACK_EDGE && !s->has_moved;
  s->position = (uintptr_t)gmprt_lua_frame_of(&caller)->position;
  s->steps = s->slices >= NO_BACK_EDGE ? 2 : 0;
  return false;
}

/* For an event that leaves the runaway frame running. Every back edge makes a line event. */
static bool stops_at(lua_State *L, search *s, const lua_Debug *event) {
  uintptr_t last = s->position;
  switch (event->event) {
  case LUA_HOOKLINE:
    s->position = (uintptr_t)gmprt_lua_frame_of(event)->position;
    return s->position <= last;
  case LUA_HOOKCOUNT:
    return s->steps > 0 && --s->steps == 0;
  case LUA_HOOKRET:
    return stops_on_return(L, s);
  case LUA_HOOKTAILCALL:
    s->position = s->steps = 0;
    return s->slices >= NO_BACK_EDGE;
  default:
    return false;
  }
}

int gmprt_lua_search_events(const gmprt_lua_heap *heap) {
  const search *s = heap->search;
  return s ? LUA_MASKCALL | LUA_MASKRET | (s->runaway ? LUA_MASKLINE : 0) : 0;
}

bool gmprt_lua_search_is_stepping(const gmprt_lua_heap *heap) {
  return heap->search && heap->search->slices >= NO_BACK_EDGE;
}

gmprt_lua_finding gmprt_lua_search_step(lua_State *L, gmprt_lua_heap *heap, lua_Debug *event) {
  search *s = heap->search;
  const gmprt_g *g = heap->base.current;
  follow_event(L, heap, s, event);
  bool is_new_slice = slice_has_ended(heap, s);
  if (is_new_slice) {
    begin_slice(s);
    s->is_paused = !gmprt_is_canceled(heap->base.rt, g);
  }
  if (s->top == s->runaway && stops_at(L, s, event) && gmprt_is_canceled(heap->base.rt, g))
    return GMPRT_LUA_STOP_HERE;
  return is_new_slice ? GMPRT_LUA_NEW_SLICE : GMPRT_LUA_GO_ON;
}
