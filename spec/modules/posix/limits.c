/* limits.c: caps that the kernel puts on this process. */
#include <lauxlib.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <unistd.h>

#ifndef RLIMIT_SIGPENDING /* Only Linux has a cap on timers. */
#define RLIMIT_SIGPENDING (-1)
#endif

/* limits.set(resource[, amount]) caps it, or lifts the cap. The kernel counts threads and timers
 * for a whole user, and exempts root's threads, so for those root first becomes nobody. */
static int set(lua_State *L) {
  enum { NOBODY = 65534 };
  static const char *const names[] = {"address space", "descriptors", "threads", "timers", NULL};
  static const int resources[] = {RLIMIT_AS, RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_SIGPENDING};
  int resource = resources[luaL_checkoption(L, 1, NULL, names)];
  bool is_per_user = resource == RLIMIT_NPROC || resource == RLIMIT_SIGPENDING;
  if (is_per_user && getuid() == 0 && setuid(NOBODY) != 0)
    return luaL_fileresult(L, 0, "setuid");
  struct rlimit limit;
  getrlimit(resource, &limit);
  limit.rlim_cur = (rlim_t)luaL_optinteger(L, 2, (lua_Integer)limit.rlim_max);
  return luaL_fileresult(L, setrlimit(resource, &limit) == 0, NULL);
}

int luaopen_limits(lua_State *L) {
  luaL_newlib(L, ((const luaL_Reg[]){{"set", set}, {NULL, NULL}}));
  return 1;
}
