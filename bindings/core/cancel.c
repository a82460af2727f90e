/* cancel.c: gmp.timeout, gmp.shield and gmp.defer.
 *
 * A timeout is only a deadline on the goroutine. A wait sets a timer for it, and the end of a slice
 * looks at it. Each scope keeps what it replaced on its own Lua stack.
 *
 * Invariant: scopes nest, so the innermost ends first. So a coroutine of the user's cannot yield
 * out of one, which would leave it in force for the resumer.
 */
#include "core/core.h"

/* A scope's slots, below the function. DETAIL is a timeout's number in its heap, or whether a
 * shield lies in another. TIME is a timeout's deadline, or when a shield began. A timeout inside
 * one on another clock has a `mixed_timeout` there instead. */
enum { EARLIER_DEADLINE = 1, DETAIL, TIME, HANDLER };

typedef struct mixed_timeout {
  gmprt_deadlines all; /* What the goroutine's `cancel_at` stands for meanwhile. */
  gmprt_time own;
} mixed_timeout;

static gmprt_time own_deadline(lua_State *L, int index) {
  const mixed_timeout *mixed = lua_touserdata(L, index);
  return mixed ? mixed->own : lua_tointeger(L, index);
}

/* The function and its arguments fill the stack. */
static void push_scope(lua_State *L, const gmprt_g *g, lua_Integer detail, gmprt_time time) {
  luaL_checkstack(L, HANDLER + 1, NULL);
  lua_pushinteger(L, g->cancel_at);
  lua_pushinteger(L, detail);
  lua_pushinteger(L, time);
  gmprt_lua_push_scope_handler(L);
  lua_rotate(L, 1, HANDLER);
}

static bool succeeded(int status) { return status == LUA_OK || status == LUA_YIELD; }

static int leave_timeout(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  (void)unused;
  g->base.cancel_at = lua_tointeger(L, EARLIER_DEADLINE);
  if ((g->overdue || g->tracked) && !gmprt_is_canceled(heap->base.rt, &g->base)) {
    g->overdue = false;
    gmprt_lua_runaway_end(heap, g);
  }
  if (succeeded(status)) {
    luaL_checkstack(L, 1, NULL);
    lua_pushboolean(L, true);
    lua_replace(L, HANDLER);
    return lua_gettop(L) - HANDLER + 1;
  }
  if (gmprt_lua_is_exit(L, -1) || gmprt_is_canceled(heap->base.rt, &g->base))
    return gmprt_lua_rethrow(L, HANDLER);
  gmprt_lua_stop_unwinding(L, heap);
  if (!gmprt_lua_is_canceled(L, -1) ||
      !gmprt_has_passed(heap->base.rt, &g->base, own_deadline(L, TIME)))
    return gmprt_lua_rethrow(L, HANDLER);
  lua_pushboolean(L, false);
  lua_pushliteral(L, "timeout");
  return 2;
}

/* Returns whichever comes first of the two. */
static gmprt_time combine(lua_State *L, gmprt_time earlier, gmprt_time deadline) {
  if (earlier == GMPRT_NEVER || deadline == GMPRT_NEVER)
    return earlier == GMPRT_NEVER ? deadline : earlier;
  if (earlier >= 0 && gmprt_timer_kind_of(earlier) == gmprt_timer_kind_of(deadline))
    return gmprt_earlier(earlier, deadline);
  mixed_timeout *mixed = lua_newuserdatauv(L, sizeof *mixed, 0);
  *mixed = (mixed_timeout){GMPRT_NO_DEADLINES, deadline};
  gmprt_deadlines_add(&mixed->all, earlier);
  gmprt_deadlines_add(&mixed->all, deadline);
  lua_replace(L, TIME);
  return gmprt_deadlines_pack(&mixed->all);
}

static int timeout(lua_State *L, bool is_real) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_g *g = heap->base.current;
  gmprt_time duration = gmprt_lua_check_duration(L, 1);
  gmprt_lua_check_callable(L, 2);
  gmprt_time deadline =
      gmprt_time_add(is_real ? gmprt_clock() : gmprt_now_for(heap->base.rt, g), duration);
  lua_remove(L, 1);
  push_scope(L, g, ++heap->timeouts_begun, deadline);
  if (g == heap->base.main && !gmprt_heap_watch_thread(&heap->base))
    return gmprt_lua_raise(L, heap, GMPRT_EXHAUSTED);
  g->cancel_at = combine(L, g->cancel_at, deadline);
  return gmprt_lua_call_in_scope(L, heap, HANDLER, leave_timeout);
}

int gmprt_lua_timeout(lua_State *L) { return timeout(L, false); }
int gmprt_lua_real_timeout(lua_State *L) { return timeout(L, true); }

bool gmprt_lua_is_timeout(lua_State *L, int index) {
  lua_CFunction function = lua_tocfunction(L, index);
  return function == gmprt_lua_timeout || function == gmprt_lua_real_timeout;
}

GMPRT_NOINLINE void gmprt_lua_watch_spin(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (g->warned || !gmprt_heap_spins(&heap->base))
    return;
  g->warned = true;
  gmprt_lua_report_stall(
      L, heap,
      "a goroutine has been running for over a second under gmp.timeout, which "
      "cannot end it because its clock is stopped: that is a world's, the manual "
      "clock or a test's. To bound a loop, use gmp.real.timeout");
}

/* The number of the outermost timeout on `L` that is now being unwound, or 0 if `L` has none. */
static int64_t find_expired(lua_State *L, const gmprt_g *g) {
  gmprt_runtime *rt = g->heap->rt;
  lua_Debug frame;
  int64_t number = 0;
  if (!lua_checkstack(L, HANDLER))
    return 0;
  gmprt_vm_each_frame(L, 0, &frame) {
    int top = lua_gettop(L);
    lua_getinfo(L, "f", &frame);
    if (gmprt_lua_is_timeout(L, -1) && lua_getlocal(L, &frame, EARLIER_DEADLINE) &&
        lua_getlocal(L, &frame, TIME) && lua_getlocal(L, &frame, DETAIL) &&
        gmprt_has_passed(rt, g, own_deadline(L, -2)) &&
        !gmprt_has_passed(rt, g, lua_tointeger(L, -3)))
      number = lua_tointeger(L, -1);
    lua_settop(L, top);
  }
  return number;
}

/* A timeout in a coroutine between the innermost and the outermost is not found. Every earlier
 * moment then counts, which errs on the safe side. */
bool gmprt_lua_cancel_unwinds(gmprt_lua_heap *heap, int64_t timeouts_begun) {
  const gmprt_lua_g *g = gmprt_lua_current(heap);
  if (gmprt_load_relaxed(&g->base.canceled) && !g->base.shielded)
    return true;
  int64_t number = find_expired(gmprt_load_relaxed(&heap->active), &g->base);
  if (number == 0)
    number = find_expired(g->coroutine ? g->coroutine : heap->L, &g->base);
  return timeouts_begun >= number;
}

/* A loop around shielded calls may hardly run between them, so that no tick would find it. */
void gmprt_lua_leave_shield(gmprt_lua_heap *heap, gmprt_time since) {
  if (gmprt_likely(!gmprt_is_canceled(heap->base.rt, heap->base.current)))
    return;
  gmprt_lua_runaway_begin_after_shield(heap, since);
  gmprt_lua_keep_hook(heap);
}

static int leave_shield(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_g *g = heap->base.current;
  (void)unused;
  gmprt_unshield(
      g, (gmprt_cancel_state){lua_tointeger(L, EARLIER_DEADLINE), lua_tointeger(L, DETAIL)});
  gmprt_lua_leave_shield(heap, lua_tointeger(L, TIME));
  return succeeded(status) ? lua_gettop(L) - HANDLER : gmprt_lua_rethrow(L, HANDLER);
}

int gmprt_lua_shield(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_g *g = heap->base.current;
  gmprt_lua_check_callable(L, 1);
  push_scope(L, g, g->shielded, gmprt_clock());
  gmprt_shield(g);
  return gmprt_lua_call_in_scope(L, heap, HANDLER, leave_shield);
}

/* A userdata that holds a count, and whose user values are the function and its arguments. */
static const char defer_type[] = "gmp.defer";

static int close_defer(lua_State *L) {
  int *count = luaL_checkudata(L, 1, defer_type);
  if (*count == 0)
    return 0;
  lua_settop(L, 1);
  luaL_checkstack(L, *count + HANDLER, NULL);
  for (int i = 1; i <= *count; i++)
    lua_getiuservalue(L, 1, i);
  *count = 0;
  lua_remove(L, 1);
  return gmprt_lua_shield(L);
}

int gmprt_lua_defer(lua_State *L) {
  enum { MOST_VALUES = 65534 }; /* Lua's limit on user values. */
  int count = lua_gettop(L);
  gmprt_lua_check_callable(L, 1);
  luaL_argcheck(L, count <= MOST_VALUES, MOST_VALUES + 1, "too many arguments");
  *(int *)lua_newuserdatauv(L, sizeof count, count) = count;
  luaL_newmetatable(L, defer_type);
  if (lua_getfield(L, -1, "__close") == LUA_TNIL) { /* New, or memory ran out the last time. */
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, close_defer, 1);
    lua_setfield(L, -3, "__close");
  }
  lua_pop(L, 1);
  lua_setmetatable(L, -2);
  lua_insert(L, 1);
  for (; count > 0; count--)
    lua_setiuservalue(L, 1, count);
  return 1;
}
