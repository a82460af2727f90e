/* sockaddr.h: what a gmprt_address holds on POSIX. It is copied in and out, never cast, except on
 * its way to the system. */
#ifndef GMPRT_PLATFORM_POSIX_SOCKADDR_H
#define GMPRT_PLATFORM_POSIX_SOCKADDR_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "platform/posix/native.h"
#include "platform/socket.h"

typedef union gmprt_sockaddr {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  struct sockaddr_un local;
} gmprt_sockaddr;

_Static_assert(sizeof(gmprt_sockaddr) <= offsetof(gmprt_address, size), "any address fits");
_Static_assert(sizeof(struct sockaddr_in6) <= sizeof(gmprt_ip_address), "an IP address fits");

#define GMPRT_SOCKADDR(address) ((struct sockaddr *)&(address)->as)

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
