/* goroutines.c: a sandbox's goroutines: starting and counting them, and halting them all.
 *
 * Invariants:
 *   - `stats.goroutines` counts all but the keeper. A halt lasts until it is zero.
 *   - No goroutine begins its function during a halt, and none waits.
 */
#include "sandbox/sandbox.h"
#include "spawn/spawn.h"

enum {
  GOROUTINE_BYTES = 256, /* Its record and its timers, which lie outside Lua. */
  GOROUTINES_PER_CHARGE = GMPRT_LEAST_CHARGE / GOROUTINE_BYTES,
  WORKING_SLOTS = 2 * LUA_MINSTACK
};

static void wake(gmprt_lua_heap *heap, gmprt_lua_g *g, gmprt_status outcome) {
  if (g && gmprt_wait_claim(&g->base, outcome))
    gmprt_wake(&heap->base, &g->base);
}

void gmprt_lua_sandbox_wake_keeper(gmprt_lua_sandbox *box) {
  wake(box->heap, box->keeper, GMPRT_OK);
}

/* Halting */

/* Nothing untrusted runs during a halt, so the limit on memory can be lifted. Otherwise each
 * goroutine might cost a full collection as it unwinds. */
void gmprt_lua_sandbox_halt(gmprt_lua_sandbox *box, gmprt_lua_sandbox_reason reason) {
  gmprt_lua_heap *heap = box->heap;
  if (gmprt_lua_sandbox_is_halting(box))
    return;
  gmprt_store_relaxed(&heap->hook.halts, true);
  gmprt_counter_add(&box->stats.halts, reason != GMPRT_SANDBOX_CLOSED);
  if (heap->origin.memory)
    gmprt_lua_memory_lift_limit(heap->origin.memory, true);
  gmprt_list_each(link, &heap->goroutines) {
    gmprt_lua_g *g = gmprt_container_of(link, gmprt_lua_g, link);
    g->preempted = g != box->keeper; /* So it gets the hook as it resumes. */
    wake(heap, g, g == box->keeper ? GMPRT_OK : GMPRT_CANCELED);
  }
  /* Only now does the host hear of it, so nothing that it then sends goes to a dying goroutine. */
  if (gmprt_list_is_empty(&box->running) && reason != GMPRT_SANDBOX_CLOSED)
    gmprt_lua_sandbox_warn_of_halt(box, reason);
  gmprt_lua_sandbox_fail_runs(box, reason);
  gmprt_lua_sandbox_renew_budget(box);
  if (gmprt_load_relaxed(&heap->active))
    gmprt_lua_keep_hook(heap);
}

/* gmp words a lack of memory as Lua does, at times after a place, and once with more to say. */
static bool is_lack_of_memory(lua_State *L) {
  static const char plain[] = "not enough memory";
  static const char loss[] = "not enough memory to receive a message, which is lost";
  size_t length = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &length) : "";
  return length >= strlen(plain) &&
         (strcmp(text + length - strlen(plain), plain) == 0 || strcmp(text, loss) == 0);
}

void gmprt_lua_sandbox_note_error(lua_State *L, gmprt_lua_sandbox *box) {
  if (is_lack_of_memory(L))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
}

/* Only a full collection releases the channels and messages of the goroutines that have gone. */
void gmprt_lua_sandbox_end_halt(lua_State *L, gmprt_lua_sandbox *box) {
  gmprt_lua_heap *heap = box->heap;
  lua_gc(L, LUA_GCCOLLECT);
  gmprt_lua_sandbox_drop_finalizers(L, box);
  gmprt_lua_disarm(heap);
  gmprt_store_relaxed(&heap->hook.halts, false);
  gmprt_lua_memory_lift_limit(heap->origin.memory, false);
  gmprt_lua_sandbox_renew_budget(box);
}

bool gmprt_lua_sandbox_has_halted(const gmprt_lua_sandbox *box) {
  return gmprt_lua_sandbox_is_halting(box) && gmprt_load_relaxed(&box->stats.goroutines) == 0;
}

/* Starting and ending */

gmprt_lua_g *gmprt_lua_sandbox_start(lua_State *L, gmprt_lua_sandbox *box, int count,
                                     gmprt_lua_owner *owner, gmprt_lua_site site) {
  if (gmprt_load_relaxed(&box->stats.goroutines) >= box->paid_goroutines) {
    gmprt_lua_charge(L, box->heap, box->account, GMPRT_LEAST_CHARGE);
    box->paid_goroutines += GOROUTINES_PER_CHARGE;
  }
  gmprt_lua_g *g = gmprt_lua_go(L, box->heap, count, site);
  g->owner = owner;
  g->shares_state = g->warned = true;
  gmprt_counter_add(&box->stats.goroutines, 1);
  return g;
}

void gmprt_lua_sandbox_refund_goroutines(gmprt_lua_sandbox *box, size_t kept) {
  for (; box->paid_goroutines > kept; box->paid_goroutines -= GOROUTINES_PER_CHARGE)
    gmprt_account_refund(box->account, GMPRT_LEAST_CHARGE);
}

/* Only a lack of memory can end a goroutine outside its protected call. */
void gmprt_lua_sandbox_goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap,
                                       gmprt_status why) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  (void)owner;
  if (why != GMPRT_CLOSED && !box->has_finished)
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
  box->has_finished = false;
  gmprt_counter_add(&box->stats.goroutines, -1);
  size_t left = gmprt_load_relaxed(&box->stats.goroutines);
  gmprt_lua_sandbox_refund_goroutines(box, left + (size_t)2 * GOROUTINES_PER_CHARGE);
  if (left == 0 && gmprt_lua_sandbox_is_halting(box))
    gmprt_lua_sandbox_wake_keeper(box);
}

bool gmprt_lua_sandbox_may_begin(lua_State *L, gmprt_lua_sandbox *box) {
  if (!lua_checkstack(L, WORKING_SLOTS))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_MEMORY);
  return !gmprt_lua_sandbox_is_halting(box);
}

bool gmprt_lua_sandbox_has_failed(lua_State *L, int status) {
  if (status == LUA_OK || status == LUA_YIELD)
    return false;
  gmprt_lua_stop_unwinding(L, gmprt_lua_heap_of(L));
  return true;
}

static int goroutine_returned(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_at(L);
  (void)unused;
  if (gmprt_lua_sandbox_has_failed(L, status))
    gmprt_lua_sandbox_report(L, box);
  box->has_finished = true;
  return 0;
}

static int call_function(lua_State *L) {
  if (!gmprt_lua_sandbox_may_begin(L, gmprt_lua_sandbox_at(L)))
    return 0;
  lua_pushcfunction(L, gmprt_lua_sandbox_keep_traceback);
  lua_insert(L, 1);
  return goroutine_returned(L, lua_pcallk(L, lua_gettop(L) - 2, 0, 1, 0, goroutine_returned), 0);
}

int gmprt_lua_sandbox_go(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  gmprt_lua_check_callable(L, 1);
  gmprt_lua_site site = gmprt_lua_here(L, heap);
  lua_pushcfunction(L, call_function);
  lua_insert(L, 1);
  gmprt_lua_sandbox_start(L, box, lua_gettop(L) - 1, &box->goroutine_owner, site);
  return 0;
}
