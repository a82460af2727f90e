/* keeper.c: the life of a sandbox's heap, and its first goroutine, the keeper.
 *
 * Outsiders only queue a run or set a flag, and notify the heap. The keeper waits for nothing in
 * particular, and is woken from inside. It starts the runs, and ends each halt.
 *
 * Invariant: no run starts during a halt.
 */
#include "sandbox/sandbox.h"
#include "spawn/spawn.h"

/* The keeper */

/* Returning closes the sandbox. The keeper does so if it is canceled, as by gmp.test. */
static int keep(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  gmprt_g *g = heap->base.current;
  while ((woken == GMPRT_OK || woken == GMPRT_TIMEOUT) && !atomic_load(&box->is_closed)) {
    if (gmprt_lua_sandbox_has_halted(box))
      gmprt_lua_sandbox_end_halt(L, box);
    gmprt_time retry_at = gmprt_lua_sandbox_start_runs(L, box);
    if (gmprt_lua_sandbox_has_halted(box))
      continue;
    woken = gmprt_wait_begin(heap->base.rt, g, "sandbox", retry_at);
    if (woken == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, keep);
      woken = gmprt_wait_end(g);
    }
  }
  return 0;
}

static int begin_keeping(lua_State *L) {
  lua_settop(L, 0);
  return keep(L, gmprt_lua_heap_of(L), GMPRT_OK);
}

/* Unless it was told to, it ends only if the system has no memory for it to start or to wait. */
static void keeper_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  bool was_told = why == GMPRT_CLOSED || gmprt_load_relaxed(&box->keeper->base.canceled);
  (void)owner;
  box->keeper = NULL;
  gmprt_lua_sandbox_close(box, was_told ? GMPRT_SANDBOX_CLOSED : GMPRT_SANDBOX_MEMORY);
  if (why != GMPRT_CLOSED)
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_CLOSED);
}

/* The heap's operations */

static void notified(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of(heap);
  box->usual->heap_ops.notified(base);
  if (atomic_load(&box->is_closed))
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_CLOSED);
  if (gmprt_lua_sandbox_must_halt_all(box) && gmprt_load_relaxed(&box->stats.goroutines) > 0)
    gmprt_lua_sandbox_halt(box, GMPRT_SANDBOX_TOO_MANY_STUCK);
  if (atomic_exchange(&box->has_abandoned, false))
    gmprt_lua_sandbox_cancel_abandoned(box);
  gmprt_lua_sandbox_wake_keeper(box);
}

static void furnish(lua_State *L, gmprt_lua_heap *heap, const uint64_t seed[2]) {
  static const unsigned char always = 1;
  heap->base.job.must_check = &always; /* Every wait asks `may_block`. */
  heap->base.job.send_limit = heap->account;
  gmprt_lua_sandbox_open_library(L, seed);
  gmprt_lua_transfer_open(L, heap);
  lua_pushcfunction(L, begin_keeping);
}

static bool open_state(gmprt_lua_heap *heap, gmprt_lua_g *first) {
  return gmprt_lua_open_furnished(heap, first, furnish);
}

static bool has_no_module(const char *name) {
  (void)name;
  return false;
}

/* Nothing is queued once the keeper has ended, which it does here at the latest. */
static void close_heap(gmprt_heap *base) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of((gmprt_lua_heap *)base);
  gmprt_lua_sandbox_note_control(box);
  box->usual->heap_ops.close(base);
  gmprt_lua_sandbox_free_queued(box);
  gmprt_lua_sandbox_refund_goroutines(box, 0);
  gmprt_store_relaxed(&box->stats.state_bytes, 0);
  if (box->parser)
    lua_close(box->parser);
}

static void destroy_heap(gmprt_heap *base) {
  gmprt_lua_sandbox *box = gmprt_lua_sandbox_of((gmprt_lua_heap *)base);
  box->usual->heap_ops.destroy(base);
  gmprt_lua_sandbox_release(box);
}

static void set_upcalls(gmprt_lua_sandbox *box, const gmprt_lua_upcalls *usual) {
  box->usual = usual;
  box->up = *usual;
  box->up.heap_ops.notified = notified;
  box->up.heap_ops.close = close_heap;
  box->up.heap_ops.destroy = destroy_heap;
  box->up.open_state = open_state;
  box->up.has_module = has_no_module;
  box->up.admit = gmprt_lua_sandbox_admit;
  gmprt_lua_sandbox_limit(&box->up);
}

gmprt_status gmprt_lua_sandbox_launch(gmprt_lua_sandbox *box, gmprt_lua_heap *parent,
                                      size_t byte_limit) {
  set_upcalls(box, parent->up);
  gmprt_lua_heap *heap = box->heap = gmprt_lua_heap_new(parent->lua_rt, &box->up);
  if (!heap)
    return GMPRT_NOMEM;
  heap->origin.is_sandbox = true;
  heap->origin.byte_limit = byte_limit;
  box->keeper_owner.ended = keeper_ended;
  box->goroutine_owner.ended = gmprt_lua_sandbox_goroutine_ended;
  gmprt_store_relaxed(&box->deadline, GMPRT_NEVER);
  gmprt_refcount_retain(&box->holders);
  gmprt_status status = GMPRT_NOMEM;
  if (gmprt_lua_open_account(heap) && (box->keeper = gmprt_lua_g_new(parent, box->site))) {
    box->account = gmprt_account_retain(heap->account);
    box->keeper->owner = &box->keeper_owner;
    box->keeper->warned = true;
    status = gmprt_lua_launch(parent, heap, box->keeper);
  }
  if (status != GMPRT_OK)
    destroy_heap(&heap->base);
  return status;
}
