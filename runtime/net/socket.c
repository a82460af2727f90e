/* socket.c: what every kind of socket has in common: binding, naming and closing. */
#include "net/socket.h"

/* Where to start among the addresses. Most clients reach "localhost" by IPv4. */
static size_t preferred_address(const gmprt_lookup *lookup) {
  if (lookup->addresses != lookup->literals)
    for (size_t i = 0; i < lookup->count; i++)
      if (gmprt_address_family(&lookup->addresses[i]) == GMPRT_IPV4)
        return i;
  return 0;
}

gmprt_status gmprt_bind_first(const gmprt_lookup *lookup, gmprt_socket_type type,
                              const gmprt_socket_options *options, gmprt_fd *fd,
                              const gmprt_address **bound) {
  size_t first = preferred_address(lookup);
  gmprt_status status = GMPRT_NO_HOST;
  for (size_t i = 0; i < lookup->count; i++) {
    *bound = &lookup->addresses[(first + i) % lookup->count];
    status = gmprt_socket_bind(*bound, type, lookup->family == GMPRT_IPV6, options, fd);
    if (!gmprt_is_unavailable_address(status))
      break;
  }
  return status;
}

gmprt_status gmprt_descriptor_name(gmprt_descriptor *descriptor,
                                   gmprt_status (*get)(gmprt_fd, gmprt_address *),
                                   gmprt_name *out) {
  gmprt_status status = gmprt_descriptor_pin(descriptor);
  if (status != GMPRT_OK)
    return status;
  gmprt_address address;
  status = get(descriptor->fd, &address);
  gmprt_descriptor_unpin(descriptor);
  if (status == GMPRT_OK)
    gmprt_address_name(&address, out);
  return status;
}

gmprt_status gmprt_socket_name(void *socket, gmprt_name *out) {
  return gmprt_descriptor_name(socket, gmprt_socket_local_address, out);
}

void gmprt_socket_close(void *socket) { gmprt_descriptor_close(NULL, socket); }
