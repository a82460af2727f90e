/* host_signals.c: what a host might do with signals behind gmp's back. */
#include <lauxlib.h>
#include <signal.h>
#include <stdatomic.h>

static atomic_int caught;

static void count(int signal) {
  (void)signal;
  caught++;
}

static int check_signal(lua_State *L) {
  static const char *const names[] = {"USR1", "USR2", "PIPE", "CHLD", NULL};
  static const int numbers[] = {SIGUSR1, SIGUSR2, SIGPIPE, SIGCHLD};
  return numbers[luaL_checkoption(L, 1, NULL, names)];
}

/* handle(name, "count", "ignore" or "default") */
static int handle(lua_State *L) {
  static const char *const ways[] = {"count", "ignore", "default", NULL};
  void (*handlers[])(int) = {count, SIG_IGN, SIG_DFL};
  struct sigaction action = {.sa_handler = handlers[luaL_checkoption(L, 2, NULL, ways)]};
  sigaction(check_signal(L), &action, NULL);
  return 0;
}

/* raise(name) returns how many signals the counting handler has had. */
static int raise_here(lua_State *L) {
  (void)raise(check_signal(L));
  lua_pushinteger(L, caught);
  return 1;
}

/* block(name), in this thread and those that it starts. */
static int block(lua_State *L) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, check_signal(L));
  pthread_sigmask(SIG_BLOCK, &set, NULL);
  return 0;
}

int luaopen_host_signals(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"handle", handle}, {"raise", raise_here}, {"block", block}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
