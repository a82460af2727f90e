/* process.c: the two things that reach an inspector from the process as a whole: the signal that
 * asks for a dump, and `exit`, which must not lose a recording.
 *
 * Invariants:
 *   - An inspector is not freed while it is enrolled, nor while a visitor may have seen it so.
 *   - A signal has our handler only while some inspector wants it; then the earlier one is back.
 */
#include <errno.h>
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
static int listeners[NSIG];
static struct sigaction earlier_actions[NSIG];

static void visit_all(void (*visit)(gmprt_lua_inspector *inspector, int signal), int signal) {
  atomic_fetch_add(&visitors, 1);
  for (size_t i = 0; i < MOST_INSPECTORS; i++) {
    gmprt_lua_inspector *inspector = atomic_load(&enrolled[i]);
    if (inspector && !gmprt_is_forked(inspector->world->rt))
      visit(inspector, signal);
  }
  atomic_fetch_sub(&visitors, 1);
}

static void finish(gmprt_lua_inspector *inspector, int unused) {
  (void)unused;
  gmprt_lua_finish_recordings(inspector);
}

static void on_exit_of_process(void) { visit_all(finish, 0); }

static void request_dump(gmprt_lua_inspector *inspector, int signal) {
  if (atomic_load(&inspector->dump_signal) == signal) {
    atomic_store(&inspector->signalled, true);
    sem_post(&inspector->alarm);
  }
}

static void on_signal(int signal) {
  int saved_errno = errno;
  visit_all(request_dump, signal);
  errno = saved_errno;
}

/* The caller holds the mutex for these two. */

static _Atomic(gmprt_lua_inspector *) *find_slot(const gmprt_lua_inspector *inspector) {
  for (size_t i = 0; i < MOST_INSPECTORS; i++)
    if (gmprt_peek(&enrolled[i]) == inspector)
      return &enrolled[i];
  return NULL;
}

static void listen_for(gmprt_lua_inspector *inspector, int signal) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_ONSTACK};
  int earlier = atomic_exchange(&inspector->dump_signal, signal);
  if (signal && listeners[signal]++ == 0)
    sigaction(signal, &action, &earlier_actions[signal]);
  if (earlier && --listeners[earlier] == 0 && sigaction(earlier, NULL, &action) == 0 &&
      action.sa_handler == on_signal)
    sigaction(earlier, &earlier_actions[earlier], NULL);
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
  if (slot)
    atomic_store(slot, NULL);
  listen_for(inspector, 0);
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
  gmprt_lua_inspector *inspector = heap->world->inspector;
  int signal = lua_isboolean(L, 1) && !lua_toboolean(L, 1) ? 0 : check_signal(L, 1);
  gmprt_lua_check_watcher(L, heap);
  gmprt_heap_watch_thread(&heap->base);
  pthread_mutex_lock(&mutex);
  if (find_slot(inspector))
    listen_for(inspector, signal);
  pthread_mutex_unlock(&mutex);
  return 0;
}
