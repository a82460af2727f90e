/* wandering.c: `wandering SETUP FRAME CHECK` calls into one state from a different thread each
 * frame: first from threads that then end, and then from two that take turns, and that spin between
 * their turns as a job system's do. Yet another thread closes it. */
#include <sched.h>
#include <stdatomic.h>

#include "host.h"

enum { FRAMES = 12 };

static lua_State *L;
static char **sources;
static atomic_int turn;

static void *run_source(void *source) {
  run(L, source);
  return NULL;
}

static void *take_turns(void *first) {
  for (int mine = *(int *)first; mine < FRAMES; mine += 2) {
    while (turn != mine)
      sched_yield();
    run(L, sources[2]);
    turn++;
  }
  return NULL;
}

static void *finish(void *source) {
  run(L, source);
  lua_close(L);
  return NULL;
}

int main(int argc, char **argv) {
  expect(argc == 4);
  sources = argv;
  L = with_gmp(luaL_newstate());
  pthread_join(start_thread(run_source, sources[1]), NULL);
  for (int frame = 0; frame < FRAMES; frame++)
    pthread_join(start_thread(run_source, sources[2]), NULL);
  pthread_t other = start_thread(take_turns, &(int){1});
  take_turns(&(int){0});
  pthread_join(other, NULL);
  pthread_join(start_thread(finish, sources[3]), NULL);
}
