/* Starts and joins a pthread that opens a Lua state, requires the ten modules and calls each. */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>

#include "measure.h"

static const char script[] = "local total = 0\n"
                             "for i = 1, 10 do\n"
                             "  total = total + require('part' .. i).step_2 { 1, 2 }\n"
                             "end\n"
                             "return total";

static void *work(void *unused) {
  lua_State *L = luaL_newstate();
  check(L);
  luaL_openlibs(L);
  check(luaL_dostring(L, script) == LUA_OK && lua_tointeger(L, -1) == 60);
  lua_close(L);
  return unused;
}

static void start(long count) {
  for (long i = 0; i < count; i++) {
    pthread_t thread;
    check(pthread_create(&thread, NULL, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
  }
}

int main(void) { measure_time_each(1000, start); }
