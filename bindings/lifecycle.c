/* lifecycle.c: opening the main heap, closing any heap, and joining the layers together.
 *
 * Invariant: the runtime frees the main heap last of all heaps, and what they share goes with it.
 */
#include "embed/embed.h"
#include "inspect/inspect.h"
#include "module.h"
#include "preempt/preempt.h"
#include "shared/named.h"
#include "shared/topic.h"
#include "spawn/spawn.h"
#include "task/tasks.h"
#include "transfer/standard.h"
#include "transfer/transfer.h"
#include "world/bindings.h"

static void close_spawned(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_finish_spawned(heap);
  gmprt_lua_abandon_all(heap);
  if (heap->L)
    lua_close(heap->L);
  size_t freed = gmprt_lua_memory_free(heap->origin.memory);
  gmprt_lua_transfer_close(heap);
  gmprt_count_freed(base->rt, freed);
}

/* Called by lua_close. */
static void close_state(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_runtime *rt = heap->base.rt;
  if (!heap->base.main) {
    gmprt_lua_publications_close(L, heap);
    gmprt_lua_handles_close(L, heap);
    return;
  }
  atomic_store(&heap->lua_rt->is_ending, true);
  gmprt_lua_handles_close(L, heap); /* While the runtime can still finish closing a socket. */
  gmprt_lua_named_close(heap->lua_rt);
  gmprt_lua_inspector_close(heap->lua_rt);
  gmprt_stop(rt);
  atomic_store(&heap->lua_rt->has_stopped, true);
  gmprt_lua_abandon_all(heap);
  gmprt_lua_flush_reports(L, heap);
  gmprt_lua_publications_close(L, heap);
  gmprt_lua_handles_close(L, heap);
  gmprt_lua_transfer_close(heap);
  gmprt_close(rt);
}

static void destroy(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  if (heap == lua_rt->main) {
    gmprt_lua_failures_close(lua_rt);
    gmprt_lua_sources_free(lua_rt);
    gmprt_lua_inspector_free(lua_rt);
    gmprt_account_release(lua_rt->account);
    gmprt_block_depot_empty(&lua_rt->blocks);
    free(lua_rt);
  }
  gmprt_lua_heap_free(heap);
}

static void deadlock(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  if (gmprt_lua_topics_put_off_deadlock(heap))
    return;
  heap->reports.deadlocked = true;
  gmprt_lua_interrupt_host(heap);
}

/* Only a signal handler or our own watcher can change the hook during a sleep. So any new one but
 * the watcher's ends the wait. */
static void around_sleep(gmprt_heap *base, bool before) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_check_interrupt(heap);
  lua_Hook hook = lua_gethook(heap->L);
  bool is_new = hook && hook != heap->reports.hook_before_sleep && !gmprt_lua_is_return_hook(hook);
  if (!before && is_new && gmprt_lua_has_user_hook(heap->L))
    gmprt_lua_interrupt_host(heap);
  heap->reports.hook_before_sleep = hook;
  if (!before)
    gmprt_lua_update_stats(heap);
}

static void notified(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_lua_pace_notified(heap);
  gmprt_lua_answer(heap);
  gmprt_lua_family_notified(heap);
  gmprt_lua_groups_notified(heap);
  gmprt_lua_worlds_notified(heap);
  if (base->main) {
    gmprt_lua_topics_notified(heap);
    gmprt_lua_deliver_reports(heap);
  } else {
    gmprt_lua_test_notified(heap);
  }
}

/* In the child, no thread is left to release these. */
static void forked(gmprt_heap *base) {
  gmprt_lua_heap *heap = (gmprt_lua_heap *)base;
  gmprt_store_relaxed(&heap->lua_rt->lock.held, false);
  gmprt_store_relaxed(&heap->heap_stats.names_lock.held, false);
  gmprt_store_relaxed(&heap->heap_stats.pinned, 0);
}

static const gmprt_lua_upcalls upcalls = {.heap_ops = {.resume = gmprt_lua_run_g,
                                                       .may_block = gmprt_lua_may_block,
                                                       .park = gmprt_lua_park_for_c,
                                                       .interrupt = gmprt_lua_on_tick,
                                                       .notified = notified,
                                                       .deadlock = deadlock,
                                                       .around_sleep = around_sleep,
                                                       .pause = gmprt_lua_pause,
                                                       .label = gmprt_lua_label,
                                                       .forked = forked,
                                                       .hook_return = gmprt_lua_hook_return,
                                                       .close = close_spawned,
                                                       .destroy = destroy},
                                          .encode = gmprt_lua_encode_for,
                                          .decode = gmprt_lua_decode,
                                          .traverse = gmprt_lua_message_traverse,
                                          .open_state = gmprt_lua_open_spawned,
                                          .close_state = close_state,
                                          .end_slice = gmprt_lua_end_slice,
                                          .reach_safe_point = gmprt_lua_reach_safe_point,
                                          .note_tick = gmprt_lua_note_tick,
                                          .sample = gmprt_lua_sample,
                                          .update_stats = gmprt_lua_update_stats,
                                          .wake_watcher = gmprt_lua_resume_watching,
                                          .publish_name = gmprt_lua_publish_name,
                                          .unpublish_name = gmprt_lua_unpublish_name,
                                          .push_deadlock = gmprt_lua_push_deadlock,
                                          .stall_warning = gmprt_lua_stall_warning,
                                          .standard_slot_of = gmprt_lua_slot_of,
                                          .offer_imports = gmprt_lua_offer_imports,
                                          .sweep_publications = gmprt_lua_publications_sweep,
                                          .push_module = gmprt_lua_push_module,
                                          .has_module = gmprt_lua_has_module,
                                          .load_module = gmprt_lua_load_module};

static gmprt_status open_lua_rt(gmprt_runtime *rt, gmprt_lua_heap **out) {
  gmprt_lua_rt *lua_rt = calloc(1, sizeof *lua_rt);
  gmprt_lua_heap *heap = lua_rt ? gmprt_lua_heap_new(lua_rt, &upcalls) : NULL;
  if (!heap) {
    free(lua_rt);
    return GMPRT_NOMEM;
  }
  lua_rt->rt = rt;
  lua_rt->main = heap;
  lua_rt->last_id = heap->main.id = 1;
  heap->main.started = heap->main.shares_state = true;
  lua_rt->account = gmprt_account_new(NULL, NULL, 0);
  bool is_whole = gmprt_lua_failures_open(lua_rt) && gmprt_lua_inspector_open(lua_rt) &&
                  lua_rt->account && gmprt_lua_open_account(heap);
  gmprt_status status =
      is_whole ? gmprt_heap_init_main(&heap->base, rt, &upcalls.heap_ops, &heap->main.base)
               : GMPRT_NOMEM;
  if (status == GMPRT_OK)
    *out = heap;
  else
    destroy(&heap->base);
  return status;
}

void gmprt_lua_open_main(lua_State *L) {
  gmprt_lua_push_anchor(L);
  bool is_heap = !lua_isnil(L, -1);
  lua_pop(L, 1);
  if (is_heap)
    return;
  gmprt_vm_open(L);
  gmprt_lua_offer_imports(L);
  gmprt_lua_push_new_anchor(L);
  gmprt_runtime *rt = NULL;
  gmprt_lua_heap *heap = NULL;
  gmprt_status status = gmprt_open(NULL, &rt);
  if (status == GMPRT_INVALID)
    luaL_error(L, "GMPMAXPROCS must be a whole number from 1 to %d, not '%s'", GMPRT_MAX_PROCS,
               getenv("GMPMAXPROCS"));
  if (status == GMPRT_OK && (status = open_lua_rt(rt, &heap)) != GMPRT_OK)
    gmprt_close(rt);
  if (!heap) {
    luaL_error(L, "cannot start gmp: %s", gmprt_strerror(status));
    return;
  }
  gmprt_lua_attach(L, heap);
  gmprt_lua_activate(heap, heap->L);
  if (!lua_gethook(heap->L))
    gmprt_lua_reset_hook(heap->L);
}
