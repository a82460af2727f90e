/* watcher.c: the inspector's life, and its thread, the watcher.
 *
 * The watcher does what must go on while every heap is stuck: it looks out for stalls, prints the
 * dump that a signal asks for and the scheduler trace, and flushes the timeline.
 *
 * Invariants:
 *   - It starts on first need, runs no Lua code, and takes none of the host's signals.
 *   - With none of those duties, it sleeps without a deadline.
 */
#include "inspect/inspector.h"

/* Each duty returns when it is next due. */

/* Once woken it waits before it looks, or a busy server would wake it for every request. */
static gmprt_time watch_stalls(gmprt_lua_inspector *inspector, gmprt_time due) {
  gmprt_time now = gmprt_clock();
  if (now >= due)
    return gmprt_lua_watch_stalls(inspector);
  return atomic_load(&inspector->lua_rt->unwatched)
             ? due
             : gmprt_earlier(due, now + GMPRT_LUA_WATCH_INTERVAL);
}

static gmprt_time trace_scheduler(gmprt_lua_inspector *inspector, gmprt_time began,
                                  gmprt_time due) {
  gmprt_time interval = atomic_load(&inspector->schedtrace);
  gmprt_time now = gmprt_clock();
  if (interval == 0 || (due != GMPRT_NEVER && now < due))
    return due;
  gmprt_lua_print_schedtrace(inspector->lua_rt->rt, now - began);
  return gmprt_time_add(now - (now - began) % interval, interval);
}

static void *watch(void *argument) {
  gmprt_lua_inspector *inspector = argument;
  gmprt_time began = gmprt_clock();
  gmprt_time next_look = GMPRT_NEVER, next_line = GMPRT_NEVER;
  gmprt_thread_name("gmp inspector");
  while (!atomic_load(&inspector->closed)) {
    gmprt_lua_read_coarse_clock(inspector->lua_rt);
    if (atomic_exchange(&inspector->signalled, false))
      gmprt_lua_print_dump(inspector);
    next_look = watch_stalls(inspector, next_look);
    next_line = trace_scheduler(inspector, began, next_line);
    gmprt_time next_flush = gmprt_lua_flush_trace(inspector);
    gmprt_thread_semaphore_wait(&inspector->wakeup,
                                gmprt_earlier(next_flush, gmprt_earlier(next_look, next_line)));
  }
  return NULL;
}

bool gmprt_lua_wake_watcher(gmprt_lua_inspector *inspector) {
  if (gmprt_is_forked(inspector->lua_rt->rt))
    return false;
  gmprt_thread_lock(&inspector->starting);
  if (!inspector->has_watcher && !atomic_load(&inspector->closed))
    inspector->has_watcher = gmprt_thread_start(&inspector->watcher, 0, watch, inspector);
  bool runs = inspector->has_watcher;
  gmprt_thread_unlock(&inspector->starting);
  gmprt_thread_semaphore_post(&inspector->wakeup);
  return runs;
}

void gmprt_lua_check_watcher(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  if (gmprt_is_forked(heap->base.rt))
    gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_heap_watch_thread(&heap->base);
  if (!gmprt_lua_wake_watcher(inspector))
    gmprt_lua_raise(L, heap, atomic_load(&inspector->closed) ? GMPRT_CLOSED : GMPRT_EXHAUSTED);
}

GMPRT_NOINLINE void gmprt_lua_resume_watching(gmprt_lua_rt *lua_rt) {
  if (atomic_exchange(&lua_rt->unwatched, false))
    gmprt_lua_wake_watcher(lua_rt->inspector);
}

/* Life */

bool gmprt_lua_inspector_open(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector = malloc(sizeof *inspector);
  if (!inspector)
    return false;
  *inspector = (gmprt_lua_inspector){.lua_rt = lua_rt,
                                     .dump_signal.notify = gmprt_lua_request_dump,
                                     .starting = GMPRT_THREAD_MUTEX_INIT,
                                     .dumping = GMPRT_THREAD_MUTEX_INIT,
                                     .answering = GMPRT_THREAD_MUTEX_INIT,
                                     .answered = GMPRT_THREAD_COND_INIT,
                                     .recording = GMPRT_THREAD_MUTEX_INIT,
                                     .samples_mutex = GMPRT_THREAD_MUTEX_INIT};
  gmprt_thread_semaphore_init(&inspector->wakeup);
  atomic_init(&lua_rt->unwatched, true);
  gmprt_store_relaxed(&lua_rt->main->heap_stats.seen_at, gmprt_lua_read_coarse_clock(lua_rt));
  return true;
}

/* Passing through `dumping` waits out a dump that has entered a heap. */
void gmprt_lua_inspector_close(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector;
  gmprt_thread_lock(&inspector->starting);
  atomic_store(&inspector->closed, true);
  bool has_watcher = inspector->has_watcher;
  inspector->has_watcher = false;
  gmprt_thread_unlock(&inspector->starting);
  gmprt_thread_semaphore_post(&inspector->wakeup);
  if (has_watcher) { /* Without one, nothing has listened or recorded. */
    gmprt_thread_join(inspector->watcher);
    gmprt_signals_listen(&inspector->dump_signal, 0);
    gmprt_lua_finish_recordings(inspector);
    gmprt_lua_finish_at_exit(inspector, false);
  }
  gmprt_thread_lock(&inspector->dumping);
  gmprt_thread_unlock(&inspector->dumping);
}

void gmprt_lua_inspector_free(gmprt_lua_rt *lua_rt) {
  if (lua_rt->inspector)
    gmprt_thread_semaphore_destroy(&lua_rt->inspector->wakeup);
  free(lua_rt->inspector);
}
