/* pacer.c: when bytes outside Lua make a heap collect. Lua sees only the small handles to them.
 *
 * Most such garbage is held by the heap that was charged for it. So a heap collects when its
 * account has grown by the size of its Lua state, which is what a collection costs.
 *
 * But a message is charged to its sender, and any heap may hold the last handle to its channel. So
 * every heap collects when the runtime's account has doubled, and has also grown by the size of
 * all the states.
 *
 * A string whose text is shared counts as part of the state, as a copy would. Lua does not see
 * those bytes either, so a heap collects when they have doubled, and grown by the rest of the
 * state.
 *
 * The collections are full ones. In generational mode, a step would not reach an old handle.
 */
#include "core/core.h"
#include "trace/view.h"

#define LEAST_STEP ((size_t)1 << 20)
#define LEAST_RUNTIME_STEP ((size_t)4 << 20)

static size_t size_of_all_states(gmprt_runtime *rt) {
  size_t kilobytes = 0;
  gmprt_heaps_lock(rt);
  for (gmprt_heap *heap = NULL; (heap = gmprt_heap_next(rt, heap));)
    kilobytes += (size_t)gmprt_load_relaxed(&((gmprt_lua_heap *)heap)->heap_stats.kilobytes);
  gmprt_heaps_unlock(rt);
  return kilobytes * 1024;
}

/* Relaxed: the notifications publish the count. */
void gmprt_lua_collect_everywhere(gmprt_lua_rt *lua_rt) {
  gmprt_store_relaxed(&lua_rt->account->low, gmprt_load_relaxed(&lua_rt->account->bytes));
  atomic_fetch_add_explicit(&lua_rt->collections, 1, memory_order_relaxed);
  gmprt_cycles_collect(lua_rt->rt, lua_rt->main->up->traverse, SIZE_MAX);
  gmprt_heap_notify_all(lua_rt->rt);
  gmprt_heap_notify(&lua_rt->main->base);
}

static void pace_runtime(gmprt_lua_rt *lua_rt) {
  gmprt_account *account = lua_rt->account;
  if (!gmprt_account_is_due(account))
    return;
  size_t step =
      LEAST_RUNTIME_STEP + gmprt_load_relaxed(&account->low) + size_of_all_states(lua_rt->rt);
  gmprt_store_relaxed(&account->step, step);
  if (gmprt_account_is_due(account))
    gmprt_lua_collect_everywhere(lua_rt);
}

/* Lua 5.5 does not count the long strings that its library builds, but the allocator does. */
int gmprt_lua_state_kilobytes(const gmprt_lua_heap *heap) {
  int kilobytes = lua_gc(heap->L, LUA_GCCOUNT);
  if (!GMPRT_LUA_55 || kilobytes < 0)
    return kilobytes;
  size_t own = heap->origin.bytes_used ? *heap->origin.bytes_used : (size_t)kilobytes * 1024;
  return (int)((own + gmprt_load_relaxed(&heap->pacer.strings->bytes)) / 1024);
}

static size_t size_of_state(const gmprt_lua_heap *heap) {
  return (size_t)gmprt_lua_state_kilobytes(heap) * 1024;
}

/* When an allocation fails, Lua collects without running finalizers, which frees no outside bytes.
 * So garbage may take only half of what the limit leaves. */
static void set_step(gmprt_lua_heap *heap) {
  gmprt_account *account = heap->account;
  size_t state = size_of_state(heap), taken = state + gmprt_load_relaxed(&account->low);
  size_t half = taken < account->limit ? (account->limit - taken) / 2 : 0;
  gmprt_store_relaxed(&account->step, state + LEAST_STEP < half ? state + LEAST_STEP : half);
}

static bool was_asked(const gmprt_lua_heap *heap) {
  return heap->pacer.collections != gmprt_load_relaxed(&heap->lua_rt->collections);
}

static bool is_due(gmprt_lua_heap *heap) {
  if (gmprt_account_is_due(heap->account) || heap->account->limit < SIZE_MAX)
    set_step(heap);
  return gmprt_account_is_due(heap->account) || was_asked(heap);
}

/* A heap whose limit is filling with bytes that it cannot free does not wait for the runtime's
 * account to double. It asks only for its own need, or two would keep each other collecting. */
static void collect(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_account *account = heap->account;
  bool is_own_need = !was_asked(heap);
  if (lua_gc(L, LUA_GCISRUNNING))
    lua_gc(L, LUA_GCCOLLECT);
  size_t lasting = gmprt_load_relaxed(&account->low);
  gmprt_store_relaxed(&account->low, gmprt_load_relaxed(&account->bytes));
  set_step(heap);
  if (is_own_need && account->parent && lasting > account->limit / 8)
    gmprt_lua_collect_everywhere(heap->lua_rt);
  heap->pacer.collections = gmprt_load_relaxed(&heap->lua_rt->collections);
}

/* lua_gc refuses every request in a finalizer. */
static bool may_collect(const gmprt_lua_heap *heap) {
  return heap->anchor_thread && !heap->closing && !gmprt_is_forked(heap->base.rt) &&
         lua_gc(heap->L, LUA_GCISRUNNING) >= 0;
}

void gmprt_lua_pace(lua_State *L, gmprt_lua_heap *heap) {
  if (!may_collect(heap))
    return;
  if (is_due(heap))
    collect(L, heap);
  pace_runtime(heap->lua_rt);
}

static int collect_on_anchor_thread(lua_State *L) {
  collect(L, lua_touserdata(L, 1));
  return 0;
}

/* The hook that ends a slice may have stopped in the middle of `n = n + 1`, where no finalizer
 * could otherwise run. Restarting the collector makes it take a step at the next allocation. */
void gmprt_lua_pace_notified(gmprt_lua_heap *heap) {
  if (!may_collect(heap) || !is_due(heap))
    return;
  lua_State *active = gmprt_load_relaxed(&heap->active);
  bool is_running = active && heap->base.current && !heap->base.current->reason;
  if (!is_running || !gmprt_vm_may_be_in_hook(active)) {
    gmprt_lua_protect(heap, collect_on_anchor_thread, NULL);
    return;
  }
  if (lua_gc(heap->L, LUA_GCISRUNNING))
    lua_gc(heap->L, LUA_GCRESTART);
  gmprt_heap_notify(&heap->base);
}

/* A sandbox's account has no parent, so that it cannot make other heaps collect. */
bool gmprt_lua_open_account(gmprt_lua_heap *heap) {
  gmprt_account *parent = heap->origin.is_sandbox ? NULL : heap->lua_rt->account;
  heap->account = gmprt_account_new(parent, &heap->base, heap->origin.byte_limit);
  heap->pacer.collections = gmprt_load_relaxed(&heap->lua_rt->collections);
  heap->pacer.random = (uintptr_t)heap + (uint64_t)gmprt_clock();
  heap->pacer.strings = GMPRT_LUA_55 ? gmprt_account_new(NULL, NULL, 0) : NULL;
  return heap->account && (heap->pacer.strings || !GMPRT_LUA_55);
}

/* Only a heap can tell how much of its account is garbage. So another goes by what was left after
 * the last collection. */
static bool is_over_limit(gmprt_lua_heap *heap, const gmprt_account *payer) {
  if (payer != heap->account)
    return gmprt_load_relaxed(&payer->low) > payer->limit;
  return !gmprt_account_has_room(payer, may_collect(heap) ? size_of_state(heap) : 0);
}

/* A heap that is over its limit has used up its step, so it has collected before it is refused. */
GMPRT_NOINLINE void gmprt_lua_charge(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer,
                                     size_t bytes) {
  gmprt_account_charge(payer, bytes);
  if (payer != heap->account && gmprt_account_is_due(payer))
    gmprt_account_notify(payer);
  gmprt_lua_pace(L, heap);
  if (payer->limit < SIZE_MAX && is_over_limit(heap, payer)) {
    gmprt_account_refund(payer, bytes);
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  }
}

/* A heap whose steps pace its collector copies, since a full collection would spoil a frame. So
 * does one that is near its limit: Lua then collects, or fails, as for any other string. */
bool gmprt_lua_charge_string(lua_State *L, gmprt_lua_heap *heap, size_t bytes) {
  gmprt_account *strings = heap->pacer.strings;
  if (heap->collector.live > 0 || !may_collect(heap))
    return false;
  size_t held = gmprt_load_relaxed(&strings->bytes), rest = LEAST_STEP + size_of_state(heap) - held;
  if (held > 2 * gmprt_load_relaxed(&strings->low) + rest && lua_gc(L, LUA_GCISRUNNING)) {
    lua_gc(L, LUA_GCCOLLECT);
    gmprt_store_relaxed(&strings->low, gmprt_load_relaxed(&strings->bytes));
  }
  if (!gmprt_account_has_room(heap->account, size_of_state(heap) + 2 * bytes))
    return false;
  gmprt_account_charge(strings, bytes);
  return true;
}
