/* park.c: the two ways to hold a parked goroutine, and the errors that end a wait.
 *
 * On its C stack is fast, and works under any C frame and inside the user's coroutines. By
 * lua_yieldk is small. A goroutine takes the first way when it must, or when stacks are to spare.
 *
 * Hosts run callbacks on the state's main thread, whichever goroutine is running. So several parked
 * goroutines may have frames there, one above another.
 *
 * Invariants:
 *   - Each of those has an entry in `heap->main_frames`, topmost first, and goes on only once its
 *     own is the first.
 *   - While parked on its stack, a goroutine's `coroutine` is the innermost one that it ran.
 */
#include "core/core.h"
#include "netpoll/descriptor.h"

typedef struct gmprt_lua_main_frames {
  struct gmprt_lua_main_frames *below;
  const void *top; /* The main thread's top frame. */
  gmprt_lua_g *g;
} gmprt_lua_main_frames;

/* Whoever has frames below could not go on until the member had, which takes another step. */
static bool is_member_over_host(const gmprt_lua_heap *heap) {
  const gmprt_lua_main_frames *below = heap->main_frames;
  return heap->base.current->in_world &&
         gmprt_vm_innermost_frame(heap->L) != (below ? below->top : NULL);
}

gmprt_status gmprt_lua_may_block(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  if (gmprt_unlikely(base->is_forked))
    return GMPRT_FORKED;
  /* Parking in a finalizer would keep the collector stopped for the whole heap. */
  if (gmprt_unlikely(base->current == &heap->finalizer_g.base ||
                     (*base->job.must_check && lua_gc(heap->L, LUA_GCISRUNNING) < 0) ||
                     is_member_over_host(heap)))
    return GMPRT_CANNOT_BLOCK;
  return gmprt_unlikely(heap->reports.uncaught) && base->current == base->main ? GMPRT_INTERRUPTED
                                                                               : GMPRT_PENDING;
}

/* Descriptors look after themselves, so that they can be closed. */
GMPRT_NOINLINE void gmprt_lua_refuse_if_shared(lua_State *L, const gmprt_lua_handle *handle) {
  const gmprt_object *object = handle->object;
  if (object && object->shared && object->type->destroy != gmprt_descriptor_destroy)
    gmprt_lua_raise(L, handle->heap, GMPRT_FORKED);
}

/* A short waiter makes do with the last reading of the clock, as it has no time for another. So
 * does any goroutine in a step, whose first pick reads it. */
static inline void note_park(const gmprt_lua_heap *heap, gmprt_lua_g *g) {
  g->parked_at = (uint16_t)heap->base.switches;
  g->parked_since = g->short_waiter || gmprt_heap_is_stepping(&heap->base)
                        ? gmprt_load_relaxed(&heap->lua_rt->clock)
                        : gmprt_lua_read_coarse_clock(heap->lua_rt);
}

/* For a goroutine that is not on its own coroutine, or may have frames on the main thread. */
static void park_nested(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g) {
  gmprt_lua_main_frames frames = {heap->main_frames, gmprt_vm_innermost_frame(heap->L), g};
  bool has_frames =
      L == heap->L || g == &heap->main || frames.top != (frames.below ? frames.below->top : NULL);
  lua_State *outermost = g->coroutine;
  lua_State *active = gmprt_load_relaxed(&heap->active);
  int c_frames = heap->c_frames;
  if (has_frames)
    heap->main_frames = &frames;
  note_park(heap, g);
  gmprt_lua_activate(heap, NULL); /* First: the watcher trusts `coroutine` while one is active. */
  g->coroutine = L;
  heap->c_frames = 0;

  gmprt_heap_park(&heap->base, &g->base);

  while (has_frames && heap->main_frames != &frames)
    gmprt_heap_set_aside(&heap->base);
  if (has_frames)
    heap->main_frames = frames.below;
  g->coroutine = outermost;
  heap->c_frames = c_frames;
  gmprt_lua_activate(heap, active);
  gmprt_lua_restore_hook(heap, g);
}

void gmprt_lua_park_here(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (L != g->coroutine) {
    park_nested(L, heap, g);
    return;
  }
  note_park(heap, g);
  gmprt_lua_activate(heap, NULL);
  gmprt_heap_park(&heap->base, &g->base);
  gmprt_lua_activate(heap, L);
  gmprt_lua_note_wake(heap, g);
}

/* The caller may be a callback on the state's main thread, so this takes the general way. */
void gmprt_lua_park_for_c(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  park_nested(gmprt_load_relaxed(&heap->active), heap, gmprt_lua_current(heap));
}

static GMPRT_HOT int resumed(lua_State *L, int status, lua_KContext then) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)gmprt_running_heap();
  gmprt_lua_g *g = heap ? gmprt_lua_current(heap) : NULL;
  (void)status;
  /* Unless the scheduler resumed it, C code did. */
  if (gmprt_unlikely(!g || g->coroutine != L || !g->suspended))
    return lua_yieldk(L, 0, then, resumed);
  g->suspended = false;
  gmprt_status outcome = g->base.reason ? gmprt_wait_end(&g->base) : GMPRT_OK;
  return ((gmprt_lua_then)then)(L, heap, outcome);
}

void gmprt_lua_park(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_then then) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (L == g->coroutine && !gmprt_heap_has_stack_to_spare(&heap->base, g->short_waiter) &&
      lua_isyieldable(L)) {
    note_park(heap, g);
    g->suspended = true;
    lua_yieldk(L, 0, (lua_KContext)then, resumed);
  }
  gmprt_lua_park_here(L, heap);
}

gmprt_status gmprt_lua_await_here(lua_State *L, gmprt_lua_heap *heap, gmprt_status begun) {
  if (begun != GMPRT_PENDING)
    return begun;
  gmprt_lua_park_here(L, heap);
  return gmprt_wait_end(heap->base.current);
}

bool gmprt_lua_main_is_uncovered(const gmprt_lua_heap *heap) {
  const gmprt_lua_main_frames *frames = heap->main_frames;
  return frames && frames->g == &heap->main && !frames->below &&
         frames->top == gmprt_vm_innermost_frame(heap->L);
}

void gmprt_lua_interrupt_host(gmprt_lua_heap *heap) {
  gmprt_g *g = heap->main_frames ? &heap->main_frames->g->base : heap->base.main;
  heap->reports.deadlocked_in = g->reason;
  gmprt_heap_end_steps(&heap->base);
  if (gmprt_wait_claim(g, GMPRT_INTERRUPTED))
    gmprt_wake(&heap->base, g);
}

bool gmprt_lua_push_deadlock_error(lua_State *L, gmprt_lua_heap *heap) {
  if (!heap->reports.deadlocked || heap->reports.uncaught || gmprt_is_forked(heap->base.rt))
    return false;
  heap->reports.deadlocked = false;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  luaL_where(L, 1);
  lua_pushliteral(L, "deadlock: all goroutines are blocked\n");
  heap->up->push_deadlock(L, heap, heap->reports.deadlocked_in);
  lua_concat(L, 3);
  return true;
}

static int raise_interruption(lua_State *L, gmprt_lua_heap *heap) {
  if (gmprt_lua_push_deadlock_error(L, heap))
    return lua_error(L);
  bool deadlocked = heap->reports.deadlocked;
  heap->reports.deadlocked = false;
  if (heap->reports.uncaught)
    return gmprt_lua_raise_uncaught(L, heap);
  if (!deadlocked)
    return gmprt_lua_raise_interrupt(L, heap);
  return luaL_error(L, "%s", gmprt_strerror(GMPRT_FORKED));
}

GMPRT_NOINLINE int gmprt_lua_raise(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (status == GMPRT_EXHAUSTED && heap && heap->base.is_forked) /* It has lost its timer. */
    status = GMPRT_FORKED;
  switch (status) {
  case GMPRT_CANCELED:
    gmprt_lua_push_canceled(L);
    return lua_error(L);
  case GMPRT_NOMEM:
    lua_pushliteral(L, "not enough memory"); /* Lua raises this very string as a memory error. */
    return lua_error(L);
  case GMPRT_INTERRUPTED:
    return raise_interruption(L, heap);
  case GMPRT_CANNOT_BLOCK:
    if (heap && is_member_over_host(heap) && lua_gc(L, LUA_GCISRUNNING) >= 0)
      return luaL_error(L, "a world's goroutine cannot block in a callback that runs on the "
                           "state's main thread: use gmp.go");
    return luaL_error(L, "cannot block in a finalizer (__gc) or between goroutines: use gmp.go");
  default:
    return luaL_error(L, "%s", gmprt_strerror(status));
  }
}
