/* resolver.c: runs a Lua script with a mock in place of getaddrinfo, so that no query leaves it.
 *
 *   pair.test   127.0.0.2, then 127.0.0.1
 *   dual.test   ::1, then 127.0.0.1
 *   slow.test   127.0.0.1, once the script has called release_slow_lookups()
 */
#ifdef _WIN32
#include <ws2tcpip.h>
#else
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#endif
#include <stdbool.h>
#include <string.h>

#include "host.h"

static pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t gate_opened = PTHREAD_COND_INITIALIZER;
static bool gate_is_open;

typedef struct answer {
  struct addrinfo info;
  struct sockaddr_in address;
} answer;

static struct addrinfo *prepend(const char *ip, struct addrinfo *next) {
  answer *entry = calloc(1, sizeof *entry);
  if (!entry)
    abort();
  entry->address.sin_family = AF_INET;
  inet_pton(AF_INET, ip, &entry->address.sin_addr);
  entry->info = (struct addrinfo){.ai_family = AF_INET,
                                  .ai_addrlen = sizeof entry->address,
                                  .ai_addr = (struct sockaddr *)&entry->address,
                                  .ai_next = next};
  return &entry->info;
}

/* LuaSocket passes addresses too. The C library parses those, and asks nobody. */
static int parse(const char *name, const char *service, struct addrinfo hints,
                 struct addrinfo **list) {
#ifdef _WIN32
  __typeof__(getaddrinfo) *real = getaddrinfo;
#else
  __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
#endif
  hints.ai_flags |= AI_NUMERICHOST;
  return real(name, service, &hints, list);
}

static int look_up(const char *name, const char *service, const struct addrinfo *hints,
                   struct addrinfo **list) {
  if (strcmp(name, "dual.test") == 0 && parse("::1", service, *hints, list) == 0) {
    (*list)->ai_next = prepend("127.0.0.1", NULL);
    return 0;
  }
  if (strcmp(name, "pair.test") == 0) {
    *list = prepend("127.0.0.2", prepend("127.0.0.1", NULL));
    return 0;
  }
  if (strcmp(name, "slow.test") != 0)
    return parse(name, service, *hints, list);
  pthread_mutex_lock(&gate_lock);
  while (!gate_is_open)
    pthread_cond_wait(&gate_opened, &gate_lock);
  pthread_mutex_unlock(&gate_lock);
  *list = prepend("127.0.0.1", NULL);
  return 0;
}

#ifdef _WIN32
/* gmp is linked into this program, and so calls through these. The lists are not freed, as some are
 * the system's. */
static int look_up_wide(const wchar_t *name, const wchar_t *service, const struct addrinfo *hints,
                        struct addrinfo **list) {
  char narrow[256];
  (void)service;
  WideCharToMultiByte(CP_UTF8, 0, name, -1, narrow, sizeof narrow, NULL, NULL);
  return look_up(narrow, NULL, hints, list);
}

static void keep(void *list) { (void)list; }

void *__imp_GetAddrInfoW = (void *)look_up_wide, *__imp_FreeAddrInfoW = (void *)keep;
int luaopen_gmp(lua_State *L);
#else
#define EXPORTED __attribute__((visibility("default")))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                         struct addrinfo **list) {
  return look_up(name, service, hints, list);
}

EXPORTED void freeaddrinfo(struct addrinfo *list) {
  while (list) {
    struct addrinfo *next = list->ai_next;
    free(list);
    list = next;
  }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif

static int release_slow_lookups(lua_State *L) {
  (void)L;
  pthread_mutex_lock(&gate_lock);
  gate_is_open = true;
  pthread_cond_broadcast(&gate_opened);
  pthread_mutex_unlock(&gate_lock);
  return 0;
}

int main(int count, char **arguments) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
#ifdef _WIN32
  luaL_requiref(L, "gmp", luaopen_gmp, false);
#endif
  lua_register(L, "release_slow_lookups", release_slow_lookups);
  int failed = count != 2 || luaL_dofile(L, arguments[1]);
  if (failed)
    fprintf(stderr, "%s\n", count == 2 ? lua_tostring(L, -1) : "usage: resolver SCRIPT");
  lua_close(L);
  return failed;
}
