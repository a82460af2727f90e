/* stuck_resolver.c: a library to preload, in which looking up a name never ends. */
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **results) {
  (void)name, (void)service, (void)hints, (void)results;
  for (;;)
    pause();
}
