/* reopen.c: `reopen COUNT SOURCE` runs SOURCE in COUNT fresh Lua states, one after another, and
 * fails if closing them leaves a descriptor behind. It exits only once every thread that they
 * started has ended, so a leaked thread shows as a timeout. Sanitizer builds check the bytes; in
 * others, memory must not grow with COUNT.
 */
#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../support/bytes_in_use.h"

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

static int count_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int count = 0;
  for (int c; (c = getc(maps)) != EOF;)
    count += c == '\n';
  fclose(maps);
  return count;
}

static void cycle(long count, const char *source, int threads) {
  for (; count > 0; count--) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    if (luaL_dostring(L, source))
      fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
    lua_close(L);
  }
  while (count_entries("/proc/self/task") > threads)
    usleep(1000);
}

/* The C library keeps some threads' stacks and some freed blocks, so the limits are not zero. They
 * are below one mapping, and one of malloc's smallest blocks, for each cycle. */
static void cycle_and_measure(long count, const char *source, int threads) {
  long bytes = -count_bytes_in_use(), mappings = -count_mappings();
  cycle(count, source, threads);
  bytes += count_bytes_in_use();
  mappings += count_mappings();
  if (count >= 500 && (bytes >= 32 * count || mappings >= count / 10))
    fprintf(stderr, "%ld bytes and %ld mappings leaked\n", bytes, mappings);
}

int main(int argc, char **argv) {
  if (argc != 3)
    return EXIT_FAILURE;
  int threads = count_baseline_threads();
  int descriptors = count_entries("/proc/self/fd");

  long count = strtol(argv[1], NULL, 10);
  cycle(count / 5, argv[2], threads);
  cycle_and_measure(count - count / 5, argv[2], threads);
  int leaked = count_entries("/proc/self/fd") - descriptors;
  if (leaked)
    fprintf(stderr, "%d descriptors leaked\n", leaked);
  return leaked ? EXIT_FAILURE : EXIT_SUCCESS;
}
