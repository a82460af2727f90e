/* address.h: socket addresses, and finding those of an endpoint. */
#ifndef GMPRT_ADDRESS_H
#define GMPRT_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "blocking/blocking.h"
#include "netpoll/descriptor.h"

typedef struct gmprt_address {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
  } as;
  socklen_t size;
} gmprt_address;

/* Fills in the addresses that `endpoint` spells out, and sets `*count` to 0 if it needs a resolver.
 * `passive` says that they will be bound. Returns OK or an errno's status. */
gmprt_status gmprt_address_parse(gmprt_endpoint endpoint, bool passive, gmprt_address out[2],
                                 size_t *count);

/* An IPv4 address that is mapped into IPv6 comes out as plain IPv4. */
void gmprt_address_name(const gmprt_address *address, gmprt_name *out);

/* The search for an endpoint's addresses. Once a wait for it has given OK, the rest is constant. */
typedef struct gmprt_lookup {
  gmprt_blocking_call
      blocking_call;        /* May fail with NO_HOST, NO_ANSWER or the status of an errno. */
  gmprt_address *addresses; /* At least one, best first. */
  size_t count;
  gmprt_address literals[2];
  gmprt_family family;
  uint16_t port;
  char host[];
} gmprt_lookup;

/* Returns NULL when out of memory. A literal needs no thread, and is done at once. */
gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive);

#endif
