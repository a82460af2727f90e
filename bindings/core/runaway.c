/* runaway.c: where a canceled goroutine that makes no blocking call is stopped.
 *
 * An error at any instruction would leave short calls half done. So once cancellation is due, a
 * hook follows the goroutine's calls and returns, a slice at a time. The deepest frame that stays
 * on the stack for a whole slice is the runaway frame, and the error is raised only there:
 *
 *   - at its next back edge, so that the body of a loop is whole too;
 *   - or, if a second slice brings no back edge, when control returns to it. That stops recursion,
 *     tail calls, and C functions such as gsub that call back into Lua;
 *   - or, if the stack only grows and control never returns to it, as its function is called again.
 *
 * The slice is the goroutine's own CPU time, plus any time for which it waits inside a shield.
 *
 * In a seeded world the place must not depend on the machine's speed. There, the first shield that
 * ends after the cancellation counts for nothing, and each wait in a later one for a whole slice.
 * CPU time must still stop a loop, so the slice is far longer than a frame.
 *
 * Invariants:
 *   - A goroutine has a tracker exactly while its `tracked` is set. The registry holds it by id,
 *     unless it is the heap's reserve, which stops one goroutine at a time when memory is short.
 *   - `heap->hook.runaway` is the running goroutine's while the hook follows it, or else NULL.
 */
#include "core/core.h"

/* A frame's place on the goroutine's stack, which may span coroutines. Deeper is greater. The high
 * half says which coroutine, and the low half how many frames that one has. */
typedef int64_t place;

#define LEVEL ((place)1 << 32)
#define FIRST_LEVEL (LEVEL << 20) /* Tracking may begin in a nested coroutine, and leave it. */

#define SEEDED_SLICE (GMPRT_SECOND / 4)

/* A slice that was spent running weighs more than one spent waiting in shields, so that a clean-up
 * made of a few slow shielded calls still finishes. */
enum { WAITED_SLICE = 1, RUN_SLICE = 4, NO_BACK_EDGE = 2 * RUN_SLICE };

typedef struct gmprt_lua_runaway {
  place level;                /* Of the goroutine's innermost coroutine. */
  place top;                  /* The running frame, after the last event. */
  const void *top_frame;      /* Its identity; NULL if `top` must be counted again. */
  place floor;                /* The deepest frame that has stayed since this slice began. */
  place runaway;              /* The same for the slice before, or 0. Never deeper than `floor`. */
  bool has_moved;             /* `runaway` has returned to a caller during this slice. */
  gmprt_vm_position position; /* Where `runaway` was last seen in its code. */
  int steps;            /* Instructions to go in `runaway`, once control has returned to it. */
  int descents;         /* Slices that have ended with a deeper `runaway` since it moved. */
  const void *function; /* The Lua function that is recursing, once there have been a few. */
  int slices;           /* That have ended, by weight. */

  gmprt_time spent;       /* Of this slice. */
  bool has_waited;        /* Part of that was in a shield. */
  gmprt_time excused;     /* CPU time of this slice that may be only the error of the clock. */
  gmprt_time cpu_read;    /* The thread's CPU clock when `spent` was last brought up to date. */
  gmprt_time ticks_seen;  /* heap->base.cpu then. The clock is read only when this moves. */
  gmprt_time left_at;     /* Real time when the hook last stopped following, */
  gmprt_time left_now;    /* and the program's time. */
  uint32_t left_switches; /* The heap's `switches` then. */
  bool has_left_shield;
  bool is_paused; /* A shield has outlasted the slice, and runs at full speed. */
  bool is_free;   /* It is the reserve, and nobody has it. */
} tracker;

enum { RESERVE = -1 }; /* In place of an id. */

static const char trackers_key = 0;

static tracker *tracker_at(gmprt_lua_heap *heap, lua_Integer id) {
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &trackers_key);
  lua_rawgeti(heap->anchor_thread, -1, id);
  tracker *s = lua_touserdata(heap->anchor_thread, -1);
  lua_pop(heap->anchor_thread, 2);
  return s;
}

static tracker *tracker_of(gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  tracker *s = tracker_at(heap, (lua_Integer)g->id);
  return s ? s : tracker_at(heap, RESERVE);
}

static void add_tracker(lua_State *L, lua_Integer id) {
  gmprt_lua_push_table(L, &trackers_key, NULL);
  *(tracker *)lua_newuserdatauv(L, sizeof(tracker), 0) = (tracker){.is_free = true};
  lua_rawseti(L, -2, id);
  lua_pop(L, 1);
}

void gmprt_lua_runaway_open(lua_State *L) { add_tracker(L, RESERVE); }

static int make_tracker(lua_State *L) {
  add_tracker(L, (lua_Integer)((gmprt_lua_g *)lua_touserdata(L, 2))->id);
  return 0;
}

/* A budget that has run out, or a real timeout, has already let the machine into the history. */
static bool must_repeat(gmprt_lua_heap *heap) {
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  if (!heap->base.world->is_seeded || g->preempted)
    return false;
  gmprt_deadlines due = GMPRT_NO_DEADLINES;
  gmprt_deadlines_add(&due, g->base.cancel_at);
  return due.on[GMPRT_REAL_TIMERS] > gmprt_clock();
}

static gmprt_time slice_length(gmprt_lua_heap *heap) {
  gmprt_time slice = gmprt_slice(heap->base.rt);
  return slice < SEEDED_SLICE && must_repeat(heap) ? SEEDED_SLICE : slice;
}

/* Returns NULL if no tracker can be had, and the next tick then tries again. */
static tracker *begin_tracking(gmprt_lua_heap *heap, gmprt_time shielded_since) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (g == &heap->finalizer_g || !gmprt_load_relaxed(&heap->active))
    return NULL;
  if (!g->tracked)
    gmprt_lua_protect(heap, make_tracker, g);
  tracker *s = tracker_of(heap, g);
  if (!g->tracked) {
    if (!s->is_free)
      return NULL;
    *s = (tracker){.is_paused = true};
    g->tracked = true;
  }
  if (s->is_paused && s->left_at < shielded_since) /* Frames may have come and gone unseen. */
    *s = (tracker){.level = FIRST_LEVEL, .floor = INT64_MAX, .slices = s->slices};
  s->is_paused = false;
  return s;
}

void gmprt_lua_runaway_begin(gmprt_lua_heap *heap) { begin_tracking(heap, GMPRT_NEVER); }

void gmprt_lua_runaway_begin_after_shield(gmprt_lua_heap *heap, gmprt_time since) {
  tracker *s = begin_tracking(heap, since);
  if (!s)
    return;
  if (must_repeat(heap)) {
    if (!s->has_left_shield && s->runaway == 0) /* Whether a tick came first must not matter. */
      s->floor = INT64_MAX;
  } else if (s->floor == INT64_MAX && since != GMPRT_NEVER) {
    s->spent = gmprt_clock() - since;
    s->has_waited = true;
  }
  s->has_left_shield = true;
}

void gmprt_lua_runaway_end(gmprt_lua_heap *heap, gmprt_lua_g *g) {
  if (!g->tracked)
    return;
  if (heap->hook.runaway)
    gmprt_lua_disarm(heap);
  g->tracked = false;
  if (!tracker_at(heap, (lua_Integer)g->id)) {
    tracker_at(heap, RESERVE)->is_free = true;
    return;
  }
  lua_rawgetp(heap->anchor_thread, LUA_REGISTRYINDEX, &trackers_key);
  lua_pushnil(heap->anchor_thread);
  lua_rawseti(heap->anchor_thread, -2, (lua_Integer)g->id);
  lua_pop(heap->anchor_thread, 1);
}

/* Time */

static void count_cpu(tracker *s) {
  gmprt_time now = gmprt_cpu_clock();
  gmprt_time excused = gmprt_earlier(now - s->cpu_read, gmprt_cpu_clock_error() - s->excused);
  s->excused += excused;
  s->spent += now - s->cpu_read - excused;
  s->cpu_read = now;
}

/* A test's clock may have jumped, and a game's may stand still, so the longer time counts. */
static void count_wait(gmprt_lua_heap *heap, tracker *s) {
  if (must_repeat(heap)) {
    bool counts = s->has_left_shield && s->left_switches != heap->base.switches;
    s->spent += counts ? slice_length(heap) : 0;
    s->has_waited |= counts;
    return;
  }
  gmprt_time real = gmprt_clock() - s->left_at, seen = gmprt_now(heap->base.rt) - s->left_now;
  s->spent += gmprt_earlier(real > seen ? real : seen, gmprt_slice(heap->base.rt));
  s->has_waited = true;
}

bool gmprt_lua_runaway_attach(gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  tracker *s = g->tracked && !heap->hook.runaway ? tracker_of(heap, g) : NULL;
  if (s && !s->is_paused) {
    if (g->base.shielded && s->left_at)
      count_wait(heap, s);
    s->cpu_read = gmprt_cpu_clock();
    s->ticks_seen = -1;
    s->top_frame = NULL;
    heap->hook.runaway = s;
  }
  return heap->hook.runaway != NULL;
}

void gmprt_lua_runaway_detach(gmprt_lua_heap *heap) {
  tracker *s = heap->hook.runaway;
  count_cpu(s);
  s->left_at = gmprt_clock();
  s->left_now = gmprt_now(heap->base.rt);
  s->left_switches = heap->base.switches;
  heap->hook.runaway = NULL;
}

/* Following the stack */

/* Notes that no frame deeper than `top` is left. */
static void lower(tracker *s, place top) {
  s->floor = top < s->floor ? top : s->floor;
  if (top < s->runaway) {
    s->runaway = top;
    s->has_moved = true;
    s->position = 0;
    s->steps = 0;
  }
}

void gmprt_lua_runaway_nest(gmprt_lua_heap *heap, int change) {
  tracker *s = tracker_of(heap, gmprt_lua_current(heap));
  s->level += (place)change * 2 * LEVEL;
  s->top_frame = NULL;
  if (change < 0)
    lower(s, s->level + LEVEL - 1);
}

/* An error removes frames with no event. Then the next event does not fit the last, and the stack
 * is counted again. A host's callback on the state's main thread lies over the active coroutine. */
static void follow_event(lua_State *L, const gmprt_lua_heap *heap, tracker *s, lua_Debug *event) {
  bool enters = event->event == LUA_HOOKCALL, leaves = event->event == LUA_HOOKRET;
  lua_Debug caller = {0};
  const void *below =
      (enters || leaves) && lua_getstack(L, 1, &caller) ? gmprt_vm_frame_id(&caller) : NULL;
  if (!s->top_frame || s->top_frame != (enters ? below : gmprt_vm_frame_id(event)))
    s->top = s->level + (L == gmprt_load_relaxed(&heap->active) ? 0 : LEVEL) +
             gmprt_lua_frames_below(L, GMPRT_VM_MAX_STACK) + !enters;
  lower(s, s->top - leaves);
  s->top += enters - leaves;
  s->top_frame = leaves ? below : gmprt_vm_frame_id(event);
}

static bool slice_has_ended(gmprt_lua_heap *heap, tracker *s) {
  gmprt_time ticks = gmprt_load_relaxed(&heap->base.cpu);
  if (ticks == s->ticks_seen)
    return false;
  s->ticks_seen = ticks;
  count_cpu(s);
  return s->spent >= slice_length(heap);
}

/* NULL for a C function. */
static const void *function_of(lua_State *L, lua_Debug *frame) {
  lua_getinfo(L, "f", frame);
  const void *function = lua_iscfunction(L, -1) ? NULL : lua_topointer(L, -1);
  lua_pop(L, 1);
  return function;
}

/* The innermost Lua function from the level `first` on. */
static const void *lua_function_from(lua_State *L, int first) {
  lua_Debug frame;
  gmprt_vm_each_frame(L, first, &frame) {
    if (function_of(L, &frame))
      return function_of(L, &frame);
  }
  return NULL;
}

/* On a deep stack, setting the hook may use up a whole slice. One in which the stack has not grown
 * therefore leaves `descents` as it is. */
static void begin_slice(lua_State *L, tracker *s) {
  enum { ONLY_GROWS = 4 };
  s->descents = s->has_moved ? 0 : s->descents + (s->floor > s->runaway);
  bool only_grows = s->descents >= ONLY_GROWS && s->top - s->floor < GMPRT_VM_MAX_STACK;
  s->function = only_grows ? lua_function_from(L, (int)(s->top - s->floor)) : NULL;
  if (s->runaway != s->floor)
    s->position = s->steps = 0;
  s->runaway = s->floor;
  s->floor = s->top;
  s->slices += s->slices >= NO_BACK_EDGE ? 0 : s->has_waited ? WAITED_SLICE : RUN_SLICE;
  s->has_moved = s->has_waited = false;
  s->spent = s->excused = 0;
}

/* Deciding */

/* A C function that has only just become the runaway frame, such as pcall, is about to return its
 * results. A Lua function runs one more instruction, which may make them a <close> variable. */
static bool stops_on_return(lua_State *L, tracker *s) {
  lua_Debug caller;
  if (!lua_getstack(L, 1, &caller) || (lua_getinfo(L, "S", &caller) && caller.what[0] == 'C'))
    return s->slices >= NO_BACK_EDGE && !s->has_moved;
  s->position = gmprt_vm_position_of(L, &caller);
  s->steps = s->slices >= NO_BACK_EDGE ? 2 : 0;
  return false;
}

/* For an event that leaves the runaway frame running. Every back edge makes a line event. */
static bool stops_at(lua_State *L, tracker *s, lua_Debug *event) {
  gmprt_vm_position last = s->position;
  switch (event->event) {
  case LUA_HOOKLINE:
    s->position = gmprt_vm_position_of(L, event);
    return gmprt_vm_went_back(L, event, last);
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

int gmprt_lua_runaway_events(const gmprt_lua_heap *heap) {
  const tracker *s = heap->hook.runaway;
  return s ? LUA_MASKCALL | LUA_MASKRET | (s->runaway ? LUA_MASKLINE : 0) : 0;
}

bool gmprt_lua_runaway_is_stepping(const gmprt_lua_heap *heap) {
  return heap->hook.runaway && heap->hook.runaway->slices >= NO_BACK_EDGE;
}

gmprt_lua_runaway_step gmprt_lua_runaway_track(lua_State *L, gmprt_lua_heap *heap,
                                               lua_Debug *event) {
  tracker *s = heap->hook.runaway;
  const gmprt_g *g = heap->base.current;
  follow_event(L, heap, s, event);
  bool is_new_slice = slice_has_ended(heap, s);
  if (is_new_slice) {
    begin_slice(L, s);
    s->is_paused = !gmprt_is_canceled(heap->base.rt, g);
  }
  bool recurses =
      s->function && event->event == LUA_HOOKCALL && function_of(L, event) == s->function;
  if ((recurses || (s->top == s->runaway && stops_at(L, s, event))) &&
      gmprt_is_canceled(heap->base.rt, g))
    return GMPRT_LUA_STOP_HERE;
  return is_new_slice ? GMPRT_LUA_NEW_SLICE : GMPRT_LUA_GO_ON;
}
