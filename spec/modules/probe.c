/* probe.c: what a spec cannot see or do from Lua: thread ids, C frames and foreign calls. */
#include <errno.h>
#include <lauxlib.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef _WIN32
#include <ws2tcpip.h>
#define poll(fds, count, milliseconds) SleepEx(milliseconds, FALSE)
#else
#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#endif

/* probe.thread_id(): a number for the calling thread; on Linux, the kernel's. */
static int thread_id(lua_State *L) {
#ifdef __linux__
  lua_pushinteger(L, syscall(SYS_gettid));
#else
  lua_pushinteger(L, (lua_Integer)pthread_self());
#endif
  return 1;
}

/* probe.call(fn, ...): calls fn under a C frame that cannot yield, as a host's callback does. */
static int call(lua_State *L) {
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

/* probe.call_on_main(fn): calls fn on the state's main thread, as luv does. Returns whether it
 * succeeded, and its first result or its error. */
static int call_on_main(lua_State *L) {
  lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
  lua_State *main_thread = lua_tothread(L, -1);
  luaL_checkstack(main_thread, 1, NULL);
  lua_settop(L, 1);
  lua_xmove(L, main_thread, 1);
  int status = lua_pcall(main_thread, 0, 1, 0);
  lua_xmove(main_thread, L, 1);
  lua_pushboolean(L, status == LUA_OK);
  lua_insert(L, -2);
  return 2;
}

/* probe.block(seconds): blocks the thread in the kernel. Returns false if a signal interrupted it.
 */
static int block(lua_State *L) {
  long long nanoseconds = (long long)(luaL_checknumber(L, 1) * 1e9);
  struct timespec time = {.tv_sec = nanoseconds / 1000000000, .tv_nsec = nanoseconds % 1000000000};
  bool is_whole = true;
  while (nanosleep(&time, &time) != 0 && errno == EINTR)
    is_whole = false;
  lua_pushboolean(L, is_whole);
  return 1;
}

static int count_in_file(const char *path, const char *wanted) {
  char content[1 << 16] = "";
  FILE *file = fopen(path, "r");
  int count = 0;
  if (file && fread(content, 1, sizeof content - 1, file) > 0)
    for (const char *at = content; (at = strstr(at, wanted)); at++)
      count++;
  if (file)
    fclose(file);
  return count;
}

/* probe.block_until(path, text[, times]): blocks the thread until the file has the text so often,
 * and then for a quarter of a second more, in which whoever wrote it could wrongly do so again. */
static int block_until(lua_State *L) {
  while (count_in_file(luaL_checkstring(L, 1), luaL_checkstring(L, 2)) < luaL_optinteger(L, 3, 1))
    nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
  nanosleep(&(struct timespec){.tv_nsec = 250000000}, NULL);
  return 0;
}

static pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t gate_moved = PTHREAD_COND_INITIALIZER;
static bool gate_is_open;

/* probe.pass_gate(): blocks the thread in the kernel while the gate is shut, as it is at first. */
static int pass_gate(lua_State *L) {
  (void)L;
  pthread_mutex_lock(&gate_lock);
  while (!gate_is_open)
    pthread_cond_wait(&gate_moved, &gate_lock);
  pthread_mutex_unlock(&gate_lock);
  return 0;
}

/* probe.set_gate(is_open) */
static int set_gate(lua_State *L) {
  pthread_mutex_lock(&gate_lock);
  gate_is_open = lua_toboolean(L, 1);
  pthread_cond_broadcast(&gate_moved);
  pthread_mutex_unlock(&gate_lock);
  return 0;
}

/* probe.cpu_time(): of the process. On Windows, os.clock gives the real time. */
static int cpu_time(lua_State *L) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  lua_pushnumber(L, (double)time.tv_sec + (double)time.tv_nsec / 1e9);
  return 1;
}

/* probe.hang(): blocks the thread in the kernel for good, with no timeout. */
static int hang(lua_State *L) {
  while (poll(NULL, 0, -1) != 0)
    continue;
  return luaL_error(L, "woke");
}

#ifdef __linux__
#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441 /* Linux 5.11 */
#endif

/* probe.waits_forever(path): whether /proc/PID/task/ID/syscall shows a wait with no timeout. */
static int waits_forever(lua_State *L) {
  FILE *file = fopen(luaL_checkstring(L, 1), "r");
  long call = -1;
  unsigned long third = 0, timeout = 0; /* It is the fourth argument, except of poll. */
  bool is_blocked = file && fscanf(file, "%ld %*x %*x %lx %lx", &call, &third, &timeout) == 3;
  if (file)
    fclose(file);
  bool takes_pointer = call == SYS_futex || call == SYS_epoll_pwait2 || call == SYS_ppoll;
  bool takes_number = call == SYS_epoll_pwait;
  timeout = call == SYS_ppoll ? third : timeout;
#ifdef SYS_poll
  takes_number |= call == SYS_epoll_wait || call == SYS_poll;
  timeout = call == SYS_poll ? third : timeout;
#endif
  lua_pushboolean(L,
                  is_blocked && (takes_pointer ? timeout == 0 : takes_number && (int)timeout < 0));
  return 1;
}
#else
#define waits_forever NULL
#endif

/* probe.system_error(name[, subject]): the results of a call that fails so on this system. */
static int system_error(lua_State *L) {
  static const char *const names[] = {"EADDRINUSE", "EBADF",        "ECONNREFUSED",
                                      "EMSGSIZE",   "ENAMETOOLONG", NULL};
  static const int codes[] = {EADDRINUSE, EBADF, ECONNREFUSED, EMSGSIZE, ENAMETOOLONG};
  const char *subject = luaL_optstring(L, 2, NULL);
  int which = luaL_checkoption(L, 1, NULL, names);
#ifdef _WIN32 /* Its strerror has other words, or none. */
  static const char *const words[] = {"Address already in use", "Bad file descriptor",
                                      "Connection refused", "Message too long",
                                      "File name too long"};
  luaL_pushfail(L);
  lua_pushfstring(L, subject ? "%s: %s" : "%s%s", subject ? subject : "", words[which]);
  lua_pushinteger(L, codes[which]);
  return 3;
#endif
  errno = codes[which];
  return luaL_fileresult(L, 0, subject);
}

static int is_ipv6(lua_State *L) {
  struct in6_addr address;
  lua_pushboolean(L, inet_pton(AF_INET6, luaL_checkstring(L, 1), &address) == 1);
  return 1;
}

int luaopen_probe(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"thread_id", thread_id},
      {"call", call},
      {"call_on_main", call_on_main},
      {"block", block},
      {"is_ipv6", is_ipv6},
      {"hang", hang},
      {"waits_forever", waits_forever},
      {"system_error", system_error},
      {"block_until", block_until},
      {"pass_gate", pass_gate},
      {"set_gate", set_gate},
      {"cpu_time", cpu_time},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
#if __has_include(<sys/single_threaded.h>)
  lua_pushboolean(L, true);
  lua_setfield(L, -2, "counts_threads");
#endif
  return 1;
}
