/* lookup.c: name resolution, by getaddrinfo in a blocking call. */
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "net/address.h"

/* With no descriptor to read /etc/hosts with, glibc says that the name does not exist. */
static gmprt_status resolver_status(int code) {
  if (code == EAI_MEMORY)
    return GMPRT_NOMEM;
  if ((code == EAI_SYSTEM && errno != 0) || errno == EMFILE || errno == ENFILE)
    return gmprt_system_status(errno);
  return code == EAI_AGAIN || code == EAI_FAIL || code == EAI_SYSTEM ? GMPRT_NO_ANSWER
                                                                     : GMPRT_NO_HOST;
}

static void add_address(gmprt_lookup *lookup, const struct addrinfo *found) {
  gmprt_address address = {.size = found->ai_addrlen};
  memcpy(&address.as, found->ai_addr, found->ai_addrlen);
  if (found->ai_family == AF_INET)
    address.as.v4.sin_port = htons(lookup->port);
  else
    address.as.v6.sin6_port = htons(lookup->port);
  for (size_t i = 0; i < lookup->count; i++)
    if (memcmp(&lookup->addresses[i].as, &address.as, address.size) == 0)
      return;
  lookup->addresses[lookup->count++] = address;
}

static gmprt_status ask_resolver(gmprt_blocking_call *blocking_call) {
  gmprt_lookup *lookup = (gmprt_lookup *)blocking_call;
  static const int families[] = {
      [GMPRT_IP] = AF_UNSPEC, [GMPRT_IPV4] = AF_INET, [GMPRT_IPV6] = AF_INET6};
  struct addrinfo hints = {.ai_family = families[lookup->family], .ai_socktype = SOCK_STREAM};
  struct addrinfo *list;
  errno = 0;
  int code = getaddrinfo(lookup->host, NULL, &hints, &list);
  if (code != 0)
    return resolver_status(code);
  size_t count = 1;
  for (const struct addrinfo *found = list->ai_next; found; found = found->ai_next)
    count++;
  lookup->addresses = calloc(count, sizeof *lookup->addresses);
  for (const struct addrinfo *found = list; found && lookup->addresses; found = found->ai_next)
    add_address(lookup, found);
  freeaddrinfo(list);
  return lookup->addresses ? GMPRT_OK : GMPRT_NOMEM;
}

static void clean(gmprt_blocking_call *blocking_call) {
  gmprt_lookup *lookup = (gmprt_lookup *)blocking_call;
  if (lookup->addresses != lookup->literals)
    free(lookup->addresses);
}

static const gmprt_blocking_call_type lookup_type = {GMPRT_BLOCKING_CALL_BASE("name lookup"),
                                                     ask_resolver, clean};

gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive) {
  size_t length = endpoint.host ? strlen(endpoint.host) : 0;
  gmprt_lookup *lookup = gmprt_blocking_call_new(rt, &lookup_type, sizeof *lookup + length + 1);
  if (!lookup)
    return NULL;
  lookup->family = endpoint.family;
  lookup->port = endpoint.port;
  lookup->addresses = lookup->literals;
  lookup->blocking_call.status =
      gmprt_is_forked(rt)
          ? GMPRT_FORKED
          : gmprt_address_parse(endpoint, passive, lookup->literals, &lookup->count);
  if (lookup->blocking_call.status == GMPRT_OK && lookup->count == 0 && length > 0) {
    memcpy(lookup->host, endpoint.host, length);
    gmprt_blocking_call_start(&lookup->blocking_call);
  }
  return lookup;
}
