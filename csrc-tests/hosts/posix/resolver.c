/* resolver.c: runs a Lua script with a mock in place of getaddrinfo, so that no query leaves it.
 *
 *   pair.test   127.0.0.2, then 127.0.0.1
 *   dual.test   ::1, then 127.0.0.1
 *   slow.test   127.0.0.1, once the script has called release_slow_lookups()
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <lauxlib.h>
#include <lualib.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static int gate[2]; /* A pipe, which stays readable once it has been written to. */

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
  __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
  hints.ai_flags |= AI_NUMERICHOST;
  return real(name, service, &hints, list);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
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
  while (poll(&(struct pollfd){.fd = gate[0], .events = POLLIN}, 1, -1) != 1)
    continue;
  *list = prepend("127.0.0.1", NULL);
  return 0;
}

EXPORTED void freeaddrinfo(struct addrinfo *list) {
  while (list) {
    struct addrinfo *next = list->ai_next;
    free(list);
    list = next;
  }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static int release_slow_lookups(lua_State *L) {
  return write(gate[1], "", 1) == 1 ? 0 : luaL_error(L, "cannot open the gate");
}

int main(int count, char **arguments) {
  if (pipe(gate) != 0)
    return EXIT_FAILURE;
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  lua_register(L, "release_slow_lookups", release_slow_lookups);
  int failed = count != 2 || luaL_dofile(L, arguments[1]);
  if (failed)
    fprintf(stderr, "%s\n", count == 2 ? lua_tostring(L, -1) : "usage: resolver SCRIPT");
  lua_close(L);
  return failed;
}
