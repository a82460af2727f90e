/* dump_on.c: gmp.dump_on, by which a signal has the watcher print a dump. */
#include "inspect/inspector.h"

static void request_dump(gmprt_signal_listener *listener, int signal) {
  gmprt_lua_inspector *inspector = gmprt_container_of(listener, gmprt_lua_inspector, dump_signal);
  (void)signal;
  atomic_store(&inspector->signalled, true);
  gmprt_thread_semaphore_post(&inspector->wakeup);
}

static gmprt_signal_set check_dump_signal(lua_State *L) {
  static const char *const allowed[] = {"QUIT", "USR1", "USR2", "HUP"};
  size_t length;
  const char *name = luaL_checklstring(L, 1, &length);
  int signal = gmprt_signal_number(name, length);
  for (size_t i = 0; signal && i < sizeof allowed / sizeof *allowed; i++) {
    if (strcmp(gmprt_signal_name(signal), allowed[i]) != 0)
      continue;
    const char *why = gmprt_signal_why_uncatchable(signal);
    return why ? (gmprt_signal_set)luaL_error(L, "signal '%s' %s", name, why)
               : (gmprt_signal_set)1 << signal;
  }
  return luaL_error(L, "cannot dump on signal '%s': use QUIT, USR1, USR2 or HUP", name);
}

int gmprt_lua_dump_on(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  gmprt_signal_set set = lua_isboolean(L, 1) && !lua_toboolean(L, 1) ? 0 : check_dump_signal(L);
  gmprt_lua_check_watcher(L, heap);
  gmprt_thread_lock(&inspector->starting);
  if (!inspector->dump_signal.notify) /* Once it listens, another thread reads this. */
    inspector->dump_signal.notify = request_dump;
  bool failed = inspector->has_watcher && !gmprt_signals_listen(&inspector->dump_signal, set);
  gmprt_thread_unlock(&inspector->starting);
  return failed ? gmprt_lua_raise(L, heap, GMPRT_EXHAUSTED) : 0;
}
