/* system_calls.c: what the network specs need from the system and Lua does not offer. */
#include <fcntl.h>
#include <lauxlib.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

static void put_option(lua_State *L, const char *key, int level, int name) {
  int value = -1;
  getsockopt((int)luaL_checkinteger(L, 1), level, name, &value, &(socklen_t){sizeof value});
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

/* socket_options(fd) */
static int socket_options(lua_State *L) {
  lua_newtable(L);
  put_option(L, "nodelay", IPPROTO_TCP, TCP_NODELAY);
  put_option(L, "keepalive", SOL_SOCKET, SO_KEEPALIVE);
  put_option(L, "idle", IPPROTO_TCP, TCP_KEEPIDLE);
  lua_pushinteger(L, fcntl((int)lua_tointeger(L, 1), F_GETFD) & FD_CLOEXEC);
  lua_setfield(L, -2, "cloexec");
  return 1;
}

/* send_urgent(fd) sends "!" out of band. */
static int send_urgent(lua_State *L) {
  return luaL_fileresult(L, send((int)luaL_checkinteger(L, 1), "!", 1, MSG_OOB) == 1, NULL);
}

/* shut_down(fd) ends the writing half behind the back of whoever owns it. */
static int shut_down(lua_State *L) {
  return luaL_fileresult(L, shutdown((int)luaL_checkinteger(L, 1), SHUT_WR) == 0, NULL);
}

/* duplicate(fd) */
static int duplicate(lua_State *L) {
  lua_pushinteger(L, dup((int)luaL_checkinteger(L, 1)));
  return 1;
}

/* limit_descriptors(count) */
static int limit_descriptors(lua_State *L) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = (rlim_t)luaL_checkinteger(L, 1);
  return luaL_fileresult(L, setrlimit(RLIMIT_NOFILE, &limit) == 0, NULL);
}

/* Makes SIGPIPE fatal, as it is by default. */
static int heed_sigpipe(lua_State *L) {
  lua_pushboolean(L, signal(SIGPIPE, SIG_DFL) == SIG_DFL);
  return 1;
}

/* in_child(fn) calls fn in the child of a fork, and returns whether that exited with 0. Under a
 * sanitizer no other thread may be allocating, since the child could inherit the allocator's lock.
 */
static int in_child(lua_State *L) {
  pid_t child = fork();
  if (child == 0) {
    int failed = lua_pcall(L, 0, 0, 0);
    if (failed)
      dprintf(STDERR_FILENO, "%s\n", lua_tostring(L, -1));
    _exit(failed);
  }
  int status = -1;
  waitpid(child, &status, 0);
  lua_pushboolean(L, status == 0);
  return 1;
}

int luaopen_system_calls(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"socket_options", socket_options},
      {"send_urgent", send_urgent},
      {"shut_down", shut_down},
      {"duplicate", duplicate},
      {"limit_descriptors", limit_descriptors},
      {"heed_sigpipe", heed_sigpipe},
      {"in_child", in_child},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
