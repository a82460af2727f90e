/* process.c: the two things that reach an inspector from the process as a whole: the signal that
 * asks for a dump, and `exit`, which must not lose a recording.
 *
 * Invariant: an inspector is not freed while it is enrolled, nor while a visitor may have seen it
 * so.
 */
#include <signal.h>
#include <strings.h>

#include "inspect/inspector.h"

enum { MOST_INSPECTORS = 256 };

static const struct {
  const char *name;
  int number;
} signals[] = {{"QUIT", SIGQUIT}, {"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"HUP", SIGHUP}};

/* Sequentially consistent: a visitor sees that an inspector is gone, or that one sees the visitor.
 */
static _Atomic(gmprt_lua_inspector *) enrolled[MOST_INSPECTORS];
static atomic_int visitors;

static pthread_mutex_t mutex =
    PTHREAD_MUTEX_INITIALIZER; /* For the rest, and to write `enrolled`. */
static bool has_exit_handler;

static void on_exit_of_process(void) {
  atomic_fetch_add(&visitors, 1);
  for (size_t i = 0; i < MOST_INSPECTORS; i++) {
    gmprt_lua_inspector *inspector = atomic_load(&enrolled[i]);
    if (inspector && !gmprt_is_forked(inspector->lua_rt->rt))
      gmprt_lua_finish_recordings(inspector);
  }
  atomic_fetch_sub(&visitors, 1);
}

void gmprt_lua_request_dump(gmprt_signal_listener *listener, int signal) {
  gmprt_lua_inspector *inspector = gmprt_container_of(listener, gmprt_lua_inspector, dump_signal);
  (void)signal;
  atomic_store(&inspector->signalled, true);
  sem_post(&inspector->alarm);
}

/* The caller holds the mutex. */
static _Atomic(gmprt_lua_inspector *) *find_slot(const gmprt_lua_inspector *inspector) {
  for (size_t i = 0; i < MOST_INSPECTORS; i++)
    if (gmprt_load_relaxed(&enrolled[i]) == inspector)
      return &enrolled[i];
  return NULL;
}

bool gmprt_lua_enroll(gmprt_lua_inspector *inspector) {
  pthread_mutex_lock(&mutex);
  _Atomic(gmprt_lua_inspector *) *slot = find_slot(inspector);
  slot = slot || atomic_load(&inspector->closed) ? slot : find_slot(NULL);
  if (slot)
    atomic_store(slot, inspector);
  has_exit_handler = has_exit_handler || atexit(on_exit_of_process) == 0;
  pthread_mutex_unlock(&mutex);
  return slot != NULL;
}

void gmprt_lua_withdraw(gmprt_lua_inspector *inspector) {
  pthread_mutex_lock(&mutex);
  _Atomic(gmprt_lua_inspector *) *slot = find_slot(inspector);
  if (slot) {
    atomic_store(slot, NULL);
    gmprt_signals_listen(&inspector->dump_signal, 0);
  }
  pthread_mutex_unlock(&mutex);
  for (unsigned rounds = 0; slot && atomic_load(&visitors) > 0;)
    gmprt_back_off(&rounds);
}

/* gmp.dump_on */

static int check_signal(lua_State *L, int index) {
  size_t length;
  const char *name = luaL_checklstring(L, index, &length);
  const char *bare = strncasecmp(name, "SIG", 3) == 0 ? name + 3 : name;
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    if (strcasecmp(bare, signals[i].name) == 0 && strlen(name) == length)
      return signals[i].number;
  return luaL_error(L, "cannot dump on signal '%s': use QUIT, USR1, USR2 or HUP", name);
}

int gmprt_lua_dump_on(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_inspector *inspector = heap->lua_rt->inspector;
  int signal = lua_isboolean(L, 1) && !lua_toboolean(L, 1) ? 0 : check_signal(L, 1);
  gmprt_lua_check_watcher(L, heap);
  gmprt_signal_set set = signal ? (gmprt_signal_set)1 << signal : 0;
  pthread_mutex_lock(&mutex);
  bool failed = find_slot(inspector) && !gmprt_signals_listen(&inspector->dump_signal, set);
  pthread_mutex_unlock(&mutex);
  return failed ? gmprt_lua_raise(L, heap, GMPRT_EXHAUSTED) : 0;
}
