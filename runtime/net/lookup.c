/* lookup.c: finds an endpoint's addresses. A literal is parsed at once, and a name goes to the
 * system's resolver in a blocking call. */
#include "net/socket.h"

static void add_literal(gmprt_lookup *lookup, const char *host) {
  gmprt_endpoint endpoint = {host, lookup->port, lookup->family};
  lookup->count += gmprt_address_from_ip(endpoint, &lookup->literals[lookup->count]);
}

/* Leaves the count at 0 if the host is a name. */
static gmprt_status parse_literals(gmprt_lookup *lookup, bool passive) {
  if (lookup->family == GMPRT_UNIX) {
    lookup->count = 1;
    return gmprt_address_from_path(lookup->host, lookup->literals);
  }
  if (lookup->host[0] == '\0') {
    add_literal(lookup, passive ? "::" : "127.0.0.1");
    add_literal(lookup, passive ? "0.0.0.0" : "::1");
  } else if (!passive && strcmp(lookup->host, "::") == 0) {
    /* This is the address that a listener on every interface reports. */
    add_literal(lookup, "::1");
    add_literal(lookup, "127.0.0.1");
  } else {
    add_literal(lookup, lookup->host);
  }
  return GMPRT_OK;
}

static gmprt_status resolve(gmprt_blocking_call *call) {
  gmprt_lookup *lookup = (gmprt_lookup *)call;
  gmprt_endpoint endpoint = {lookup->host, lookup->port, lookup->family};
  return gmprt_resolve(endpoint, &lookup->addresses, &lookup->count);
}

static void clean(gmprt_blocking_call *call) {
  gmprt_lookup *lookup = (gmprt_lookup *)call;
  if (lookup->addresses != lookup->literals)
    free(lookup->addresses);
}

static const gmprt_blocking_call_type lookup_type = {GMPRT_BLOCKING_CALL_BASE("name lookup"),
                                                     resolve, clean};

gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive) {
  const char *host = endpoint.host ? endpoint.host : "";
  size_t size = strlen(host) + 1;
  gmprt_lookup *lookup = gmprt_blocking_call_new(rt, &lookup_type, sizeof *lookup + size);
  if (!lookup)
    return NULL;
  memcpy(lookup->host, host, size);
  lookup->family = endpoint.family;
  lookup->port = endpoint.port;
  lookup->addresses = lookup->literals;
  gmprt_blocking_call *call = &lookup->blocking_call;
  call->status = gmprt_is_forked(rt) ? GMPRT_FORKED : parse_literals(lookup, passive);
  if (call->status == GMPRT_OK && lookup->count == 0)
    gmprt_blocking_call_start(call);
  return lookup;
}
