/* starve.c: `starve SOURCE` runs SOURCE again and again in a fresh Lua state whose allocator gives
 * out after 0, 1, 2... allocations, until a run needs no more. Prints the number of runs.
 *
 * A run may end in any error. It must not crash, hang, keep any of the host's memory, or enter the
 * allocator from another thread.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "../support/new_state.h"

typedef struct allocator {
  pthread_t owner;
  long allowance; /* Allocations that may still succeed; negative for any number. */
  long blocks;
  bool refused;
} allocator;

static void expect(bool condition, const char *complaint) {
  if (!condition) {
    fprintf(stderr, "starve: %s\n", complaint);
    abort();
  }
}

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
  allocator *self = data;
  expect(pthread_equal(self->owner, pthread_self()), "allocator entered from another thread");
  if (size == 0) {
    self->blocks -= block != NULL;
    free(block);
    return NULL;
  }
  if (!block || size > old_size) {
    if (self->allowance == 0) {
      self->refused = true;
      return NULL;
    }
    self->allowance--;
  }
  self->blocks += block == NULL;
  return realloc(block, size);
}

/* Returns whether the allowance was enough. */
static bool run(const char *source, long allowance) {
  allocator memory = {.owner = pthread_self(), .allowance = -1};
  lua_State *L = lua_newstate(allocate, &memory AND_SEED(0));
  luaL_openlibs(L);
  /* Finding the library is Lua's business, so it is done while memory is plentiful. */
  expect(!luaL_dostring(L, "package.preload.gmp = package.loadlib(package.searchpath("
                           "'gmp', package.cpath), 'luaopen_gmp')"),
         "cannot find gmp");
  expect(luaL_loadstring(L, source) == LUA_OK, "cannot compile the source");

  memory.allowance = allowance;
  int status = lua_pcall(L, 0, 0, 0);
  bool enough = !memory.refused;
  if (enough && status != LUA_OK)
    expect(false, lua_tostring(L, -1));
  lua_close(L);
  expect(memory.blocks == 0, "memory kept after lua_close");
  return enough;
}

int main(int argc, char **argv) {
  expect(argc == 2, "usage: starve SOURCE");
  long allowance = 0;
  while (!run(argv[1], allowance))
    allowance++;
  printf("%ld\n", allowance + 1);
  return EXIT_SUCCESS;
}
