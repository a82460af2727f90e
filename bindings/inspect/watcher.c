/* watcher.c: the inspector's life, and its thread, the watcher, with the settings that start it.
 *
 * The watcher does what must go on while every heap is stuck: it looks out for stalls, prints the
 * dump that a signal asks for and the scheduler trace, and flushes the timeline.
 *
 * Invariants:
 *   - It starts on first need, runs no Lua code, and takes none of the host's signals.
 *   - With none of those duties, it sleeps without a deadline.
 */
#include <inttypes.h>

#include "inspect/inspector.h"

static void print_schedtrace(gmprt_runtime *rt, gmprt_time elapsed) {
  gmprt_lua_output out = {0};
  gmprt_stats stats;
  gmprt_read_stats(rt, &stats);
  stats.goroutines = stats.goroutines > 0 ? stats.goroutines : 0; /* A racy sum may dip below. */
  int running = 0;
  for (int i = 0; i < stats.procs; i++)
    running += gmprt_read_p_stats(rt, i).running;
  gmprt_lua_printf(&out,
                   "gmp: sched %" PRId64 "ms: procs=%" PRId64 " running=%d threads=%" PRId64
                   " heaps=%" PRId64 " goroutines=%" PRId64 " steals=%" PRId64 " handoffs=%" PRId64
                   " preemptions=%" PRId64 " global_queue=%" PRId64,
                   elapsed / GMPRT_MILLISECOND, stats.procs, running, stats.threads, stats.heaps,
                   stats.goroutines, stats.steals, stats.handoffs, stats.preemptions,
                   stats.global_queue);
  for (int i = 0; i < stats.procs; i++)
    gmprt_lua_printf(&out, "%s%" PRId64, i ? " " : " queues=[", gmprt_read_p_stats(rt, i).queue);
  if (!out.failed)
    (void)fprintf(stderr, "%s]\n", out.buffer.bytes);
  free(out.buffer.bytes);
}

/* Returns when the next line is due. */
static gmprt_time trace_scheduler(gmprt_lua_inspector *inspector, gmprt_time began,
                                  gmprt_time due) {
  gmprt_time interval = atomic_load(&inspector->schedtrace);
  gmprt_time now = gmprt_clock();
  if (interval == 0 || (due != GMPRT_NEVER && now < due))
    return due;
  print_schedtrace(inspector->lua_rt->rt, now - began);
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
    gmprt_lua_watcher_call call = atomic_exchange(&inspector->call, NULL);
    if (call)
      call(inspector->lua_rt);
    next_look = gmprt_lua_watch_stalls(inspector, next_look);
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
    inspector->has_watcher = gmprt_thread_semaphore_open(&inspector->wakeup) &&
                             gmprt_thread_start(&inspector->watcher, 0, watch, inspector);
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

void gmprt_lua_ask_watcher(gmprt_lua_rt *lua_rt, gmprt_lua_watcher_call call) {
  atomic_store(&lua_rt->inspector->call, call);
  gmprt_thread_semaphore_post(&lua_rt->inspector->wakeup);
}

/* GMPDEBUG, which lua/gmp/settings.lua parses */

/* Calls `start` with the setting `key`, if the table on top of the stack has it. */
static void apply(lua_State *L, const char *key, lua_CFunction start) {
  int top = lua_gettop(L);
  lua_pushcfunction(L, start);
  if (lua_getfield(L, top, key) != LUA_TNIL) {
    bool raised = lua_pcall(L, 1, 2, 0) != LUA_OK;
    if (raised || lua_isstring(L, -1))
      luaL_error(L, "GMPDEBUG: %s: %s", key, lua_tostring(L, -1));
  }
  lua_settop(L, top);
}

static int start_schedtrace(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  atomic_store(&heap->lua_rt->inspector->schedtrace, gmprt_lua_check_duration(L, 1));
  gmprt_lua_check_watcher(L, heap);
  return 0;
}

void gmprt_lua_apply_gmpdebug(lua_State *L) {
  const char *text = getenv("GMPDEBUG");
  if (!text || !*text)
    return;
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (!heap->base.main || heap->lua_rt->inspector->has_read_gmpdebug)
    return;
  heap->lua_rt->inspector->has_read_gmpdebug = true;
  gmprt_lua_require(L, "gmp.settings");
  lua_pushstring(L, text);
  lua_pushinteger(L, gmprt_process_id());
  lua_call(L, 2, 1);
  apply(L, "dump", gmprt_lua_dump_on);
  apply(L, "trace", gmprt_lua_trace);
  apply(L, "profile", gmprt_lua_profile);
  apply(L, "schedtrace", start_schedtrace);
  lua_pop(L, 1);
}

/* Life */

bool gmprt_lua_inspector_open(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector = malloc(sizeof *inspector);
  if (!inspector)
    return false;
  *inspector = (gmprt_lua_inspector){.lua_rt = lua_rt,
                                     .starting = GMPRT_THREAD_MUTEX_INIT,
                                     .dumping = GMPRT_THREAD_MUTEX_INIT,
                                     .answering = GMPRT_THREAD_MUTEX_INIT,
                                     .answered = GMPRT_THREAD_COND_INIT,
                                     .recording = GMPRT_THREAD_MUTEX_INIT,
                                     .samples_mutex = GMPRT_THREAD_MUTEX_INIT};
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
  }
  gmprt_thread_lock(&inspector->dumping);
  gmprt_thread_unlock(&inspector->dumping);
}

void gmprt_lua_inspector_free(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector;
  if (inspector) {
    gmprt_thread_semaphore_close(&inspector->wakeup, false);
    gmprt_thread_cond_destroy(&inspector->answered, &inspector->answering);
    gmprt_thread_mutex_destroy(&inspector->starting);
    gmprt_thread_mutex_destroy(&inspector->dumping);
    gmprt_thread_mutex_destroy(&inspector->recording);
    gmprt_thread_mutex_destroy(&inspector->samples_mutex);
  }
  free(lua_rt->inspector);
}
