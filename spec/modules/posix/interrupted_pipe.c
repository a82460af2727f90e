/* interrupted_pipe.c: a library to preload. Once it has been required too, Ctrl-C comes while the
 * next pipe is being made. */
#include <dlfcn.h>
#include <lua.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

static atomic_bool is_armed;

int pipe(int ends[2]) {
  int (*real)(int[2]);
  *(void **)&real = dlsym(RTLD_NEXT, "pipe");
  if (atomic_exchange(&is_armed, false))
    (void)raise(SIGINT);
  return real(ends);
}

int luaopen_interrupted_pipe(lua_State *L) {
  (void)L;
  atomic_store(&is_armed, true);
  return 0;
}
