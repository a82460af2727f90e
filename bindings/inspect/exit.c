/* exit.c: finishing the recordings when the process calls `exit` without closing the Lua state.
 *
 * Invariant: an inspector leaves the list before it is freed.
 */
#include "inspect/inspector.h"

static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_link inspectors = {&inspectors, &inspectors}; /* Under the mutex, as is the next. */
static bool has_exit_handler;

static void lock(void) { gmprt_thread_lock(&mutex); }
static void unlock(void) { gmprt_thread_unlock(&mutex); }

/* The child of a fork must find the mutex free, since it may call `exit` too. */
static void watch_forks(void) { gmprt_at_fork(lock, unlock, unlock); }

static void finish_all(void) {
  lock();
  gmprt_list_each(link, &inspectors) {
    gmprt_lua_inspector *inspector = gmprt_container_of(link, gmprt_lua_inspector, exit_link);
    if (!gmprt_is_forked(inspector->lua_rt->rt))
      gmprt_lua_finish_recordings(inspector);
  }
  unlock();
}

void gmprt_lua_finish_at_exit(gmprt_lua_inspector *inspector, bool wanted) {
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_call_once(&once, watch_forks);
  lock();
  if (gmprt_is_linked(&inspector->exit_link))
    gmprt_list_remove(&inspector->exit_link);
  if (wanted && !atomic_load(&inspector->closed)) {
    gmprt_list_append(&inspectors, &inspector->exit_link);
    has_exit_handler = has_exit_handler || atexit(finish_all) == 0;
  }
  unlock();
}
