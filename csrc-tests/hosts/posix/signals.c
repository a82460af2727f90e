/* signals.c: `signals MODE SOURCE` runs SOURCE in a host with signal handling of its own.
 *   early    It handles SIGURG, which gmp uses too, from before gmp is loaded.
 *   late     It handles SIGURG from after gmp has started, and calls the handler that it replaced.
 *   storm    An interval timer interrupts every system call that it can.
 *   blocked  It blocks every signal, as a user of sigwait or signalfd does.
 */
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>

#include "host.h"

static atomic_int received;
static struct sigaction replaced;

static void count(int signal, siginfo_t *info, void *context) {
  received++;
  if (replaced.sa_flags & SA_SIGINFO)
    replaced.sa_sigaction(signal, info, context);
}

static void handle(int signal) {
  struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO};
  expect(sigaction(signal, NULL, &replaced) == 0 && sigaction(signal, &action, NULL) == 0);
}

static void set_alarm(suseconds_t period) {
  expect(setitimer(ITIMER_REAL, &(struct itimerval){{0, period}, {0, period}}, NULL) == 0);
}

static void run_early(const char *source) {
  handle(SIGURG);
  lua_State *L = with_gmp(luaL_newstate());
  run(L, source);
  raise(SIGURG);
  lua_close(L);
  raise(SIGURG);
  expect(received == 2);
}

static void run_late(const char *source) {
  lua_State *L = with_gmp(luaL_newstate());
  run(L, source);
  handle(SIGURG);
  run(L, source);
  lua_close(L);
  int ticks = received;
  raise(SIGURG);
  expect(received == ticks + 1);
}

static void run_storm(const char *source) {
  handle(SIGALRM);
  set_alarm(500);
  lua_State *L = with_gmp(luaL_newstate());
  run(L, source);
  lua_close(L);
  set_alarm(0);
  expect(received > 0);
}

static void run_blocked(const char *source) {
  sigset_t mask;
  sigfillset(&mask);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  lua_State *L = with_gmp(luaL_newstate());
  run(L, source);
  lua_close(L);
  pthread_sigmask(SIG_SETMASK, NULL, &mask);
  expect(sigismember(&mask, SIGTERM) && sigismember(&mask, SIGUSR1));
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(const char *source);
  } modes[] = {
      {"early", run_early}, {"late", run_late}, {"storm", run_storm}, {"blocked", run_blocked}};
  expect(argc == 3);
  for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
    if (strcmp(argv[1], modes[i].name) == 0) {
      modes[i].run(argv[2]);
      return EXIT_SUCCESS;
    }
  }
  return EXIT_FAILURE;
}
