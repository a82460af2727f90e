/* watcher.c: the inspector's life, and its thread, the watcher.
 *
 * The watcher does what must go on while every heap is stuck: it looks out for stalls, prints the
 * dump that a signal asks for and the scheduler trace, and flushes the timeline.
 *
 * Invariants:
 *   - It starts on first need, runs no Lua code, and takes none of the host's signals.
 *   - With none of those duties, it sleeps without a deadline.
 */
#include <signal.h>

#include "inspect/inspector.h"

static void sleep_until(gmprt_lua_inspector *inspector, gmprt_time deadline) {
  struct timespec until = gmprt_timespec(deadline);
  if (deadline == GMPRT_NEVER)
    sem_wait(&inspector->alarm);
  else
    sem_clockwait(&inspector->alarm, CLOCK_MONOTONIC, &until);
}

/* Each duty returns when it is next due. */

/* After a stir it waits before it looks, or a busy server would stir it for every request. */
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
  pthread_setname_np(pthread_self(), "gmp inspector");
  while (!atomic_load(&inspector->closed)) {
    gmprt_lua_read_coarse_clock(inspector->lua_rt);
    if (atomic_exchange(&inspector->signalled, false))
      gmprt_lua_print_dump(inspector);
    next_look = watch_stalls(inspector, next_look);
    next_line = trace_scheduler(inspector, began, next_line);
    gmprt_time next_flush = gmprt_lua_flush_trace(inspector);
    sleep_until(inspector, gmprt_earlier(next_flush, gmprt_earlier(next_look, next_line)));
  }
  return NULL;
}

static bool start_watcher(gmprt_lua_inspector *inspector) {
  sigset_t all, earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  int error = pthread_create(&inspector->watcher, NULL, watch, inspector);
  pthread_sigmask(SIG_SETMASK, &earlier, NULL);
  return error == 0;
}

bool gmprt_lua_rouse_watcher(gmprt_lua_inspector *inspector) {
  if (gmprt_is_forked(inspector->lua_rt->rt))
    return false;
  pthread_mutex_lock(&inspector->starting);
  if (!inspector->has_watcher && !atomic_load(&inspector->closed))
    inspector->has_watcher = start_watcher(inspector);
  bool runs = inspector->has_watcher;
  pthread_mutex_unlock(&inspector->starting);
  sem_post(&inspector->alarm);
  return runs;
}

GMPRT_NOINLINE void gmprt_lua_stir(gmprt_lua_rt *lua_rt) {
  if (atomic_exchange(&lua_rt->unwatched, false))
    gmprt_lua_rouse_watcher(lua_rt->inspector);
}

/* Life */

bool gmprt_lua_inspector_open(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector = malloc(sizeof *inspector);
  if (!inspector)
    return false;
  *inspector = (gmprt_lua_inspector){.lua_rt = lua_rt,
                                     .dump_signal.notify = gmprt_lua_request_dump,
                                     .starting = PTHREAD_MUTEX_INITIALIZER,
                                     .dumping = PTHREAD_MUTEX_INITIALIZER,
                                     .dump_buffer_mutex = PTHREAD_MUTEX_INITIALIZER,
                                     .recording = PTHREAD_MUTEX_INITIALIZER,
                                     .samples_mutex = PTHREAD_MUTEX_INITIALIZER};
  sem_init(&inspector->alarm, 0, 0);
  atomic_init(&lua_rt->unwatched, true);
  gmprt_store_relaxed(&lua_rt->main->heap_stats.seen_at, gmprt_lua_read_coarse_clock(lua_rt));
  return true;
}

/* Passing through `dumping` waits out a dump that has stepped into a heap. */
void gmprt_lua_inspector_close(gmprt_lua_rt *lua_rt) {
  gmprt_lua_inspector *inspector = lua_rt->inspector;
  pthread_mutex_lock(&inspector->starting);
  atomic_store(&inspector->closed, true);
  bool has_watcher = inspector->has_watcher;
  inspector->has_watcher = false;
  pthread_mutex_unlock(&inspector->starting);
  sem_post(&inspector->alarm);
  if (has_watcher)
    pthread_join(inspector->watcher, NULL);
  pthread_mutex_lock(&inspector->dumping);
  pthread_mutex_unlock(&inspector->dumping);
  gmprt_lua_withdraw(inspector);
  gmprt_lua_finish_recordings(inspector);
}

void gmprt_lua_inspector_free(gmprt_lua_rt *lua_rt) {
  if (lua_rt->inspector)
    sem_destroy(&lua_rt->inspector->alarm);
  free(lua_rt->inspector);
}
