/* neighbours.c: `neighbours SETUP FRAME CHECK` keeps several main heaps on each of several threads.
 * Each state runs SETUP, takes turns at FRAME with the others of its thread, and runs CHECK. From
 * any goroutine, call_neighbour(source) runs code in the next state of the same thread. */
#include "host.h"

enum { THREADS = 3, STATES = 3, FRAMES = 5 };

static int call_neighbour(lua_State *L) {
  lua_State *neighbour = lua_touserdata(L, lua_upvalueindex(1));
  run(neighbour, luaL_checkstring(L, 1));
  return 0;
}

static void *run_states(void *argument) {
  char **sources = argument;
  lua_State *states[STATES];
  for (int i = 0; i < STATES; i++)
    states[i] = with_gmp(luaL_newstate());
  for (int i = 0; i < STATES; i++) {
    lua_pushlightuserdata(states[i], states[(i + 1) % STATES]);
    lua_pushcclosure(states[i], call_neighbour, 1);
    lua_setglobal(states[i], "call_neighbour");
    lua_pushinteger(states[i], i + 1);
    lua_setglobal(states[i], "NUMBER");
    run(states[i], sources[1]);
  }
  for (int turn = 0; turn < FRAMES * STATES; turn++)
    run(states[turn % STATES], sources[2]);
  for (int i = 0; i < STATES; i++) { /* Each must outlive the closing of those before it. */
    run(states[i], sources[3]);
    lua_close(states[i]);
  }
  return NULL;
}

int main(int argc, char **argv) {
  expect(argc == 4);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    threads[i] = start_thread(run_states, argv);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
}
