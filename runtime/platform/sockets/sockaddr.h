/* sockaddr.h: what a gmprt_address holds. It is copied in and out, never cast, except on its way to
 * the system. */
#ifndef GMPRT_PLATFORM_SOCKETS_SOCKADDR_H
#define GMPRT_PLATFORM_SOCKETS_SOCKADDR_H

#include "platform/sockets/native.h"

typedef union gmprt_sockaddr {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  struct sockaddr_un local;
} gmprt_sockaddr;

_Static_assert(sizeof(gmprt_sockaddr) <= offsetof(gmprt_address, size), "any address fits");
_Static_assert(sizeof(struct sockaddr_in6) <= sizeof(gmprt_ip_address), "an IP address fits");

#define GMPRT_SOCKADDR(address) ((struct sockaddr *)&(address)->as)
#define GMPRT_SOCKLEN(address) ((socklen_t)(address)->size)
#define GMPRT_SOCKLEN_PLACE(address) ((socklen_t *)&(address)->size)

static inline gmprt_sockaddr gmprt_address_unpack(const gmprt_address *address) {
  gmprt_sockaddr native;
  memcpy(&native, &address->as, sizeof native);
  return native;
}

static inline gmprt_address gmprt_address_pack(const void *native, size_t size) {
  gmprt_address address = {.as.opaque = {0}, .size = (uint32_t)size};
  memcpy(&address.as, native, size);
  if (GMPRT_SOCKADDR_HAS_SIZE)
    *(unsigned char *)&address.as = (unsigned char)size;
  return address;
}

#endif
