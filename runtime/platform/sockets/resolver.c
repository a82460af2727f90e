/* resolver.c: name look-up by the C library. Every function here blocks its thread. */
#include <stdio.h>

#include "platform/sockets/sockaddr.h"

static gmprt_status ask_for_addresses(const char *host, gmprt_family family,
                                      struct addrinfo **list) {
  static const int families[] = {
      [GMPRT_IP] = AF_UNSPEC, [GMPRT_IPV4] = AF_INET, [GMPRT_IPV6] = AF_INET6};
  struct addrinfo hints = {.ai_family = families[family], .ai_socktype = SOCK_STREAM};
  gmprt_native_start_sockets();
  errno = 0;
  int code = gmprt_native_getaddrinfo(host, &hints, list);
  if (code == 0 || code == EAI_MEMORY)
    return code == 0 ? GMPRT_OK : GMPRT_NOMEM;
  /* With no descriptor to read /etc/hosts with, glibc says that the name does not exist. */
  if ((code == EAI_SYSTEM && errno != 0) || errno == EMFILE || errno == ENFILE)
    return gmprt_last_error();
  return code == EAI_AGAIN || code == EAI_FAIL || code == EAI_SYSTEM ? GMPRT_NO_ANSWER
                                                                     : GMPRT_NO_HOST;
}

/* With OK, the caller frees `*list`. musl minds case when it reads /etc/hosts, where nearly all
 * names are in lower case. An IPv6 address is left alone, as its zone names an interface. */
static gmprt_status find_addresses(const char *host, gmprt_family family, struct addrinfo **list) {
  char lower[NI_MAXHOST];
  bool is_whole = snprintf(lower, sizeof lower, "%s", host) < (int)sizeof lower;
  for (char *c = lower; *c; c++)
    *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
  gmprt_status status = GMPRT_NO_HOST;
  if (is_whole && !strchr(host, ':') && strcmp(lower, host) != 0)
    status = ask_for_addresses(lower, family, list);
  return status == GMPRT_NO_HOST ? ask_for_addresses(host, family, list) : status;
}

static void add_if_new(const struct addrinfo *found, uint16_t port, gmprt_address *addresses,
                       size_t *count) {
  gmprt_sockaddr native;
  memcpy(&native, found->ai_addr, found->ai_addrlen);
  if (found->ai_family == AF_INET)
    native.v4.sin_port = htons(port);
  else
    native.v6.sin6_port = htons(port);
  for (size_t i = 0; i < *count; i++)
    if (memcmp(&addresses[i].as, &native, found->ai_addrlen) == 0)
      return;
  addresses[(*count)++] = gmprt_address_pack(&native, found->ai_addrlen);
}

gmprt_status gmprt_resolve(gmprt_endpoint endpoint, gmprt_address **out, size_t *count) {
  struct addrinfo *list;
  gmprt_status status = find_addresses(endpoint.host, endpoint.family, &list);
  if (status != GMPRT_OK)
    return status;
  size_t most = 1;
  for (const struct addrinfo *found = list->ai_next; found; found = found->ai_next)
    most++;
  *out = calloc(most, sizeof **out);
  *count = 0;
  for (const struct addrinfo *found = list; found && *out; found = found->ai_next)
    add_if_new(found, endpoint.port, *out, count);
  gmprt_native_freeaddrinfo(list);
  return *out ? GMPRT_OK : GMPRT_NOMEM;
}

static bool add_name(gmprt_buffer *out, const char *name) {
  return gmprt_buffer_append(out, name, strlen(name) + 1);
}

gmprt_status gmprt_resolve_names(const char *host, gmprt_buffer *out) {
  struct addrinfo *list;
  gmprt_status status = find_addresses(host, GMPRT_IP, &list);
  if (status != GMPRT_OK)
    return status;
  for (const struct addrinfo *found = list; found && status == GMPRT_OK; found = found->ai_next) {
    char name[NI_MAXHOST];
    if (getnameinfo(found->ai_addr, (socklen_t)found->ai_addrlen, name, sizeof name, NULL, 0, 0) !=
        0)
      status = GMPRT_NO_ANSWER;
    else if (!add_name(out, name))
      status = GMPRT_NOMEM;
  }
  gmprt_native_freeaddrinfo(list);
  return status;
}

static bool add_entry(gmprt_buffer *out, const struct hostent *entry) {
  bool added = add_name(out, entry->h_name) && add_name(out, "");
  for (char **alias = entry->h_aliases; added && *alias; alias++)
    added = add_name(out, *alias);
  added = added && add_name(out, "");
  for (char **address = entry->h_addr_list; added && *address; address++) {
    char text[INET_ADDRSTRLEN];
    added = add_name(out, inet_ntop(AF_INET, *address, text, sizeof text));
  }
  return added;
}

gmprt_status gmprt_resolve_host_entry(const char *host, gmprt_buffer *out) {
  enum { SCRATCH_SIZE = 256 * 1024 }; /* Room for the largest answer that DNS can carry. */
  char *scratch = malloc(SCRATCH_SIZE);
  if (!scratch)
    return GMPRT_NOMEM;
  gmprt_native_start_sockets();
  struct hostent entry;
  struct in_addr ip;
  int error = 0;
  const struct hostent *found = gmprt_native_find_host(host, inet_aton(host, &ip) ? &ip : NULL,
                                                       &entry, scratch, SCRATCH_SIZE, &error);
  bool added = found ? add_entry(out, found)
                     : add_name(out, error == HOST_NOT_FOUND ? "host not found" : hstrerror(error));
  free(scratch);
  return !added ? GMPRT_NOMEM : found ? GMPRT_OK : GMPRT_NO_HOST;
}
