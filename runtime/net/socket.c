/* socket.c: opens sockets, sets their options and binds them. */
#include "net/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#define DEFAULT_KEEPALIVE (30 * GMPRT_SECOND)
#define MAX_KEEPALIVE_SECONDS 32767 /* Linux refuses more. */

static bool set(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static bool set_if_given(int fd, int level, int name, int value) {
  return value == 0 || set(fd, level, name, value);
}

static bool set_keepalive(int fd, gmprt_time silence) {
  if (silence == GMPRT_NEVER)
    return true;
  gmprt_time rounded_up = ((silence ? silence : DEFAULT_KEEPALIVE) - 1) / GMPRT_SECOND + 1;
  int seconds = (int)gmprt_earlier(rounded_up, MAX_KEEPALIVE_SECONDS);
  return set(fd, SOL_SOCKET, SO_KEEPALIVE, 1) && set(fd, IPPROTO_TCP, TCP_KEEPIDLE, seconds) &&
         set(fd, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
}

static bool set_options(int fd, bool is_tcp, const gmprt_socket_options *options) {
  if (is_tcp && !(set_if_given(fd, IPPROTO_TCP, TCP_NODELAY, !options->delay) &&
                  set_keepalive(fd, options->keepalive)))
    return false;
  return set_if_given(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_RCVBUF, options->receive_buffer) &&
         set_if_given(fd, SOL_SOCKET, SO_BROADCAST, options->broadcast);
}

static gmprt_status fail_and_close(int fd) {
  gmprt_status status = gmprt_system_status(errno);
  close(fd);
  return status;
}

gmprt_status gmprt_socket_open(const gmprt_address *address, int type,
                               const gmprt_socket_options *options, int *fd) {
  int family = address->as.any.sa_family;
  *fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (*fd < 0)
    return gmprt_system_status(errno);
  return set_options(*fd, family != AF_UNIX && type == SOCK_STREAM, options) ? GMPRT_OK
                                                                             : fail_and_close(*fd);
}

static gmprt_status bind_to(const gmprt_address *address, bool only_v6, int type,
                            const gmprt_socket_options *options, int *fd) {
  gmprt_status status = gmprt_socket_open(address, type, options, fd);
  if (status != GMPRT_OK)
    return status;
  int family = address->as.any.sa_family;
  bool reuse_address = family != AF_UNIX && type == SOCK_STREAM && !options->no_reuse_address;
  bool is_bound = set_if_given(*fd, SOL_SOCKET, SO_REUSEADDR, reuse_address) &&
                  set_if_given(*fd, SOL_SOCKET, SO_REUSEPORT, options->reuse_port) &&
                  (family != AF_INET6 || set(*fd, IPPROTO_IPV6, IPV6_V6ONLY, only_v6)) &&
                  bind(*fd, &address->as.any, address->size) == 0;
  return is_bound ? GMPRT_OK : fail_and_close(*fd);
}

/* Where to start among the addresses. Most clients reach "localhost" by IPv4. */
static size_t preferred_address(const gmprt_lookup *lookup) {
  if (lookup->addresses != lookup->literals)
    for (size_t i = 0; i < lookup->count; i++)
      if (lookup->addresses[i].as.any.sa_family == AF_INET)
        return i;
  return 0;
}

gmprt_status gmprt_socket_bind(const gmprt_lookup *lookup, int type,
                               const gmprt_socket_options *options, int *fd,
                               const gmprt_address **bound) {
  size_t first = preferred_address(lookup);
  gmprt_status status = GMPRT_NO_HOST;
  for (size_t i = 0; i < lookup->count; i++) {
    *bound = &lookup->addresses[(first + i) % lookup->count];
    status = bind_to(*bound, lookup->family == GMPRT_IPV6, type, options, fd);
    if (gmprt_errno(status) != EAFNOSUPPORT && gmprt_errno(status) != EADDRNOTAVAIL)
      break;
  }
  return status;
}

gmprt_status gmprt_socket_name(void *socket, gmprt_name *out) {
  gmprt_descriptor *descriptor = socket;
  gmprt_status status = gmprt_descriptor_pin(descriptor);
  if (status != GMPRT_OK)
    return status;
  gmprt_address address = {.size = sizeof address.as};
  if (getsockname(descriptor->fd, &address.as.any, &address.size) == 0)
    gmprt_address_name(&address, out);
  else
    status = gmprt_system_status(errno);
  gmprt_descriptor_unpin(descriptor);
  return status;
}

void gmprt_socket_close(void *socket) { gmprt_descriptor_close(NULL, socket); }
