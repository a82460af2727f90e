/* lookup.h: the search for an endpoint's addresses.
 *
 * Invariant: once a wait for its blocking call has given OK, a lookup is constant.
 */
#ifndef GMPRT_NET_LOOKUP_H
#define GMPRT_NET_LOOKUP_H

#include "blocking/blocking.h"
#include "platform/socket.h"

typedef struct gmprt_lookup {
  gmprt_blocking_call blocking_call; /* May fail with NO_HOST, NO_ANSWER or a system error. */
  gmprt_address *addresses;          /* At least one, best first. */
  size_t count;
  gmprt_address literals[2]; /* Where `addresses` points, unless the host is a name. */
  gmprt_family family;
  uint16_t port;
  char host[];
} gmprt_lookup;

/* `passive` says that the addresses will be bound. Returns NULL when out of memory. A literal needs
 * no thread, and is done at once. */
gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive);

#endif
