/* address.c: between literal endpoints and socket addresses. Nothing here blocks. */
#include "net/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

static gmprt_status parse_path(const char *path, gmprt_address *out) {
  size_t length = strlen(path);
  if (length == 0)
    return gmprt_system_status(ENOENT);
  if (length >= sizeof out->as.local.sun_path)
    return gmprt_system_status(ENAMETOOLONG);
  *out = (gmprt_address){.as.local.sun_family = AF_UNIX, .size = PATH_OFFSET + length};
  memcpy(out->as.local.sun_path, path, length);
  if (path[0] == '@')
    out->as.local.sun_path[0] = '\0';
  return GMPRT_OK;
}

/* Returns how many addresses it made: 1, or 0 if `host` is no literal of the endpoint's family. */
static size_t parse_ip(const char *host, gmprt_endpoint endpoint, gmprt_address *out) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
  if (endpoint.family != GMPRT_IPV6 && inet_pton(AF_INET, host, &v4.sin_addr) == 1)
    *out = (gmprt_address){.as.v4 = v4, .size = sizeof v4};
  else if (endpoint.family != GMPRT_IPV4 && inet_pton(AF_INET6, host, &v6.sin6_addr) == 1)
    *out = (gmprt_address){.as.v6 = v6, .size = sizeof v6};
  else
    return 0;
  return 1;
}

static size_t parse_pair(const char *first, const char *second, gmprt_endpoint endpoint,
                         gmprt_address out[2]) {
  size_t count = parse_ip(first, endpoint, out);
  return count + parse_ip(second, endpoint, out + count);
}

gmprt_status gmprt_address_parse(gmprt_endpoint endpoint, bool passive, gmprt_address out[2],
                                 size_t *count) {
  const char *host = endpoint.host ? endpoint.host : "";
  *count = 1;
  if (endpoint.family == GMPRT_UNIX)
    return parse_path(host, out);
  if (host[0] == '\0')
    *count = passive ? parse_pair("::", "0.0.0.0", endpoint, out)
                     : parse_pair("127.0.0.1", "::1", endpoint, out);
  else if (!passive && strcmp(host, "::") == 0) /* What a listener on every interface reports. */
    *count = parse_pair("::1", "127.0.0.1", endpoint, out);
  else
    *count = parse_ip(host, endpoint, out);
  return GMPRT_OK;
}

static void name_path(const gmprt_address *address, gmprt_name *out) {
  size_t length = address->size > PATH_OFFSET ? address->size - PATH_OFFSET : 0;
  if (length > sizeof address->as.local.sun_path)
    length = sizeof address->as.local.sun_path;
  memcpy(out->host, address->as.local.sun_path, length);
  if (length > 1 && out->host[0] == '\0' && out->host[1] != '\0')
    out->host[0] = '@';
}

void gmprt_address_name(const gmprt_address *address, gmprt_name *out) {
  const struct sockaddr_in6 *v6 = &address->as.v6;
  *out = (gmprt_name){.family = GMPRT_IPV4};
  if (address->as.any.sa_family == AF_INET) {
    out->port = ntohs(address->as.v4.sin_port);
    inet_ntop(AF_INET, &address->as.v4.sin_addr, out->host, sizeof out->host);
  } else if (address->as.any.sa_family != AF_INET6) {
    out->family = GMPRT_UNIX;
    name_path(address, out);
  } else if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)) {
    out->port = ntohs(v6->sin6_port);
    inet_ntop(AF_INET, &v6->sin6_addr.s6_addr[12], out->host, sizeof out->host);
  } else {
    out->family = GMPRT_IPV6;
    out->port = ntohs(v6->sin6_port);
    /* Unlike inet_ntop, this adds the zone of a link-local address. */
    getnameinfo(&address->as.any, sizeof *v6, out->host, sizeof out->host, NULL, 0, NI_NUMERICHOST);
  }
}
