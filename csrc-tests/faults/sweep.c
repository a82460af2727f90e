/* sweep.c: `faults KIND SCENARIO [FIRST STEP]` runs a scenario of spec/stress/trial.lua in one
 * fresh Lua state after another, failing call N of that kind for N = FIRST, FIRST + STEP... until a
 * run makes no more. Prints the number of runs.
 *
 * Each N fails alone, with the next (Lua collects garbage and tries again), and with all that
 * follow. A run must leave no thread, descriptor, timer, mapping or Lua memory behind. Other memory
 * is LeakSanitizer's business.
 */
#include <dirent.h>
#include <lauxlib.h>
#include <limits.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "faults.h"

enum { SECONDS_PER_RUN = 40, MILLISECONDS_TO_END = 20000 };

int luaopen_gmp(lua_State *L);

static const char *const kinds[] = {"c", "lua", "mmap", "thread", "syscall", NULL};

typedef struct trial {
  fault_kind kind;
  const char *scenario;
  long first, length;
  bool struck;
} trial;

static trial present;
static char description[128];

static void complain(int signal) {
  (void)!write(STDERR_FILENO, description, strlen(description));
  raise(signal);
}

static void expect(bool condition, const char *complaint) {
  if (!condition) {
    fprintf(stderr, "faults: %s\n", complaint);
    abort();
  }
}

/* call(fn, ...) is pcall with the faults on. It also returns, first, whether any struck. */
static int call(lua_State *L) {
  faults_begin(present.kind, present.first, present.length);
  int status = lua_pcall(L, lua_gettop(L) - 1, 0, 0);
  present.struck = faults_end();
  lua_pushboolean(L, present.struck);
  lua_pushboolean(L, status == LUA_OK);
  lua_rotate(L, 1, 2);
  return lua_gettop(L);
}

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder))
    count++;
  closedir(folder);
  return count;
}

static int count_threads_and_descriptors(void) {
  return count_entries("/proc/self/task") + count_entries("/proc/self/fd");
}

static void run(void) {
  snprintf(description, sizeof description, "in %s, with %ld %s faults from call %ld\n",
           present.scenario, present.length, kinds[present.kind], present.first);
  alarm(SECONDS_PER_RUN);
  lua_State *L = faults_new_state();
  luaL_openlibs(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_gmp);
  lua_setfield(L, -2, "gmp");
  lua_pushcfunction(L, faults_native_scenario);
  lua_setfield(L, -2, "native scenario");
  int status = luaL_dofile(L, "spec/stress/trial.lua");
  if (status == LUA_OK) {
    lua_pushstring(L, present.scenario);
    lua_pushcfunction(L, call);
    status = lua_pcall(L, 2, 0, 0);
  }
  if (status != LUA_OK)
    expect(false, luaL_tolstring(L, -1, NULL));
  lua_close(L);
}

/* A thread that has been joined or detached stays in /proc for a moment longer. */
static void expect_nothing_left(int at_rest) {
  for (int waited = 0; count_threads_and_descriptors() > at_rest || faults_outstanding() != 0;) {
    expect(waited++ < MILLISECONDS_TO_END,
           faults_outstanding() ? "memory or a timer is left" : "a thread or descriptor is left");
    usleep(1000);
  }
}

int main(int argc, char **argv) {
  static const long lengths[] = {1, 2, LONG_MAX};
  expect(argc == 3 || argc == 5, "usage: faults KIND SCENARIO [FIRST STEP]");
  while (kinds[present.kind] && strcmp(kinds[present.kind], argv[1]) != 0)
    present.kind++;
  expect(kinds[present.kind], "the kinds are c, lua, mmap, thread and syscall");
  struct sigaction action = {.sa_handler = complain, .sa_flags = SA_RESETHAND};
  sigaction(SIGABRT, &action, NULL);
  sigaction(SIGALRM, &action, NULL);

  present.scenario = argv[2];
  present.first = LONG_MAX;
  run(); /* Whatever a sanitizer or the C library starts once is no leak. */
  int at_rest = count_threads_and_descriptors();
  long runs = 0;
  present.first = argc == 5 ? atol(argv[3]) : 0;
  for (bool struck = true; struck; present.first += argc == 5 ? atol(argv[4]) : 1) {
    struck = false;
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
      present.length = lengths[i];
      run();
      expect_nothing_left(at_rest);
      struck |= present.struck;
      runs += present.struck;
    }
  }
  printf("%ld\n", runs);
  return EXIT_SUCCESS;
}
