/* host.h: what the test hosts share. Any failure ends the process with its message on stderr. */
#ifndef HOST_H
#define HOST_H

#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define expect(condition) ((condition) ? (void)0 : fail(__FILE__ ": expected " #condition))

static inline void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  _Exit(EXIT_FAILURE);
}

static inline void run(lua_State *L, const char *source) {
  if (luaL_loadstring(L, source) != LUA_OK || lua_pcall(L, 0, 0, 0) != LUA_OK)
    fail(luaL_tolstring(L, -1, NULL));
}

/* Opens the standard libraries, and gmp as a global. Returns `L`. */
static inline lua_State *with_gmp(lua_State *L) {
  expect(L);
  luaL_openlibs(L);
  run(L, "gmp = require 'gmp'");
  return L;
}

static inline pthread_t start_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  expect(pthread_create(&thread, NULL, function, argument) == 0);
  return thread;
}

#endif
