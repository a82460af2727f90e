/* Starts and joins a pthread that opens a Lua state with the standard libraries, and closes it. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>

#include "measure.h"

static void *work(void *unused) {
  lua_State *L = luaL_newstate();
  check(L);
  luaL_openlibs(L);
  lua_close(L);
  return unused;
}

static void start(long count) {
  for (long i = 0; i < count; i++) {
    pthread_t thread;
    check(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
  }
}

int main(void) { measure_time_each(10000, start); }
