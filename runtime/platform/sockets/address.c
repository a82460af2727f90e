/* address.c: between text and socket addresses. Nothing here blocks. */
#include "platform/sockets/sockaddr.h"

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

bool gmprt_address_from_ip(gmprt_endpoint endpoint, gmprt_address *out) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
  if (endpoint.family != GMPRT_IPV6 && inet_pton(AF_INET, endpoint.host, &v4.sin_addr) == 1)
    *out = gmprt_address_pack(&v4, sizeof v4);
  else if (endpoint.family != GMPRT_IPV4 && inet_pton(AF_INET6, endpoint.host, &v6.sin6_addr) == 1)
    *out = gmprt_address_pack(&v6, sizeof v6);
  else
    return false;
  return true;
}

gmprt_status gmprt_address_from_path(const char *path, gmprt_address *out) {
  struct sockaddr_un local = {.sun_family = AF_UNIX};
  size_t length = strlen(path);
  if (length == 0 || length >= sizeof local.sun_path)
    return gmprt_system_status(length == 0 ? ENOENT : ENAMETOOLONG);
  if (path[0] == '@' && !GMPRT_ABSTRACT_SOCKETS)
    return gmprt_system_status(EAFNOSUPPORT);
  memcpy(local.sun_path, path, length);
  if (path[0] == '@')
    local.sun_path[0] = '\0';
  *out = gmprt_address_pack(&local, PATH_OFFSET + length);
  return GMPRT_OK;
}

gmprt_address gmprt_address_map_to_ipv6(const gmprt_address *ipv4) {
  struct sockaddr_in v4 = gmprt_address_unpack(ipv4).v4;
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
  memset(&v6.sin6_addr.s6_addr[10], 0xff, 2);
  memcpy(&v6.sin6_addr.s6_addr[12], &v4.sin_addr, 4);
  return gmprt_address_pack(&v6, sizeof v6);
}

gmprt_family gmprt_address_family(const gmprt_address *address) {
  int family = gmprt_address_unpack(address).any.sa_family;
  return family == AF_INET ? GMPRT_IPV4 : family == AF_INET6 ? GMPRT_IPV6 : GMPRT_UNIX;
}

/* Unlike inet_ntop, getnameinfo adds the zone of a link-local address. */
void gmprt_address_literal(const gmprt_address *address, char *out, size_t size) {
  gmprt_native_start_sockets();
  out[0] = '\0';
  getnameinfo(GMPRT_SOCKADDR(address), GMPRT_SOCKLEN(address), out, (socklen_t)size, NULL, 0,
              NI_NUMERICHOST);
}

static void name_path(const struct sockaddr_un *local, size_t size, gmprt_name *out) {
  size_t length = size > PATH_OFFSET ? size - PATH_OFFSET : 0;
  if (length > sizeof local->sun_path)
    length = sizeof local->sun_path;
  memcpy(out->host, local->sun_path, length);
  if (length > 1 && out->host[0] == '\0' && out->host[1] != '\0')
    out->host[0] = '@';
}

void gmprt_address_name(const gmprt_address *address, gmprt_name *out) {
  gmprt_sockaddr native = gmprt_address_unpack(address);
  *out = (gmprt_name){.family = gmprt_address_family(address)};
  if (out->family == GMPRT_UNIX) {
    name_path(&native.local, address->size, out);
  } else if (out->family == GMPRT_IPV4) {
    out->port = ntohs(native.v4.sin_port);
    inet_ntop(AF_INET, &native.v4.sin_addr, out->host, sizeof out->host);
  } else if (IN6_IS_ADDR_V4MAPPED(&native.v6.sin6_addr)) {
    out->family = GMPRT_IPV4;
    out->port = ntohs(native.v6.sin6_port);
    inet_ntop(AF_INET, &native.v6.sin6_addr.s6_addr[12], out->host, sizeof out->host);
  } else {
    out->port = ntohs(native.v6.sin6_port);
    gmprt_address_literal(address, out->host, sizeof out->host);
  }
}
