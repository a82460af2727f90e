/* reopen.c: `reopen COUNT SOURCE` runs SOURCE in COUNT fresh Lua states, one after another, and
 * fails if closing them leaves a descriptor behind. It exits only once every thread that they
 * started has ended, so a leaked thread shows as a timeout. Sanitizer builds check the bytes.
 */
#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  while (readdir(folder))
    count++;
  closedir(folder);
  return count;
}

static void *do_nothing(void *argument) { return argument; }

/* ThreadSanitizer starts a thread of its own with the program's first. Returns the count after
 * that. */
static int count_baseline_threads(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, do_nothing, NULL);
  pthread_join(thread, NULL);
  return count_entries("/proc/self/task");
}

int main(int argc, char **argv) {
  if (argc != 3)
    return EXIT_FAILURE;
  int threads = count_baseline_threads();
  int descriptors = count_entries("/proc/self/fd");

  for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    if (luaL_dostring(L, argv[2]))
      fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
    lua_close(L);
  }

  while (count_entries("/proc/self/task") > threads)
    usleep(1000);
  int leaked = count_entries("/proc/self/fd") - descriptors;
  if (leaked)
    fprintf(stderr, "%d descriptors leaked\n", leaked);
  return leaked ? EXIT_FAILURE : EXIT_SUCCESS;
}
