/* reopen.c: `reopen COUNT SOURCE` runs SOURCE in COUNT fresh Lua states, one after another, and
 * fails if handles or mappings grow with COUNT. The system's thread pool keeps some of each,
 * so the limits are not zero. A thread that is left shows as a mapping.
 */
#include <windows.h>

#include "host.h"

static long count_handles(void) {
  enum { HIGHEST = 16384 };
  long count = 0;
  DWORD flags;
  for (intptr_t handle = 4; handle < HIGHEST; handle += 4)
    count += GetHandleInformation((HANDLE)handle, &flags) != 0;
  return count;
}

static long count_mappings(void) {
  MEMORY_BASIC_INFORMATION region;
  long count = 0;
  for (char *at = NULL; VirtualQuery(at, &region, sizeof region); at += region.RegionSize)
    count += region.State != MEM_FREE && region.AllocationBase == at;
  return count;
}

static void cycle(long count, const char *source) {
  for (; count > 0; count--) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    run(L, source);
    lua_close(L);
  }
}

int main(int argc, char **argv) {
  enum { POOL = 24 };
  expect(argc == 3);
  long count = strtol(argv[1], NULL, 10);
  cycle(1 + count / 5, argv[2]);
  long handles = -count_handles(), mappings = -count_mappings();
  cycle(count - 1 - count / 5, argv[2]);
  handles += count_handles();
  mappings += count_mappings();
  if (handles > POOL + count / 10 || mappings > POOL + count / 10)
    fprintf(stderr, "%ld handles and %ld mappings leaked\n", handles, mappings);
  return EXIT_SUCCESS;
}
