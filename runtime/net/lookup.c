/* lookup.c: name resolution. getaddrinfo cannot be interrupted, so it runs in a goroutine of its
 * own, and a caller that gives up merely stops waiting for it.
 *
 * Invariants:
 *   - Until the stage is DONE that goroutine holds a reference. Whoever sets DONE releases it.
 *   - The object's lock guards the stage and the waiters. Setting DONE publishes the result.
 */
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "net/address.h"

static void destroy(gmprt_object *object) {
  gmprt_lookup *lookup = (gmprt_lookup *)object;
  if (lookup->addresses != lookup->literals)
    free(lookup->addresses);
  free(lookup);
}

static void finish(gmprt_lookup *lookup, gmprt_status status) {
  gmprt_batch woken = {0};
  gmprt_object_lock(&lookup->object);
  lookup->stage = GMPRT_LOOKUP_DONE;
  lookup->status = status;
  /* A wait's outcome is too small to carry an errno, so the waiters look again. */
  gmprt_waitq_claim_all(&lookup->object, &lookup->waiters, GMPRT_PENDING, &woken);
  gmprt_object_unlock(&lookup->object);
  gmprt_wake_all(NULL, &woken);
  gmprt_release(lookup);
}

/* Returns whether the caller is the one who must finish the lookup. */
static bool take(gmprt_lookup *lookup) {
  gmprt_object_lock(&lookup->object);
  bool was_queued = lookup->stage == GMPRT_LOOKUP_QUEUED;
  if (was_queued)
    lookup->stage = GMPRT_LOOKUP_RUNNING;
  gmprt_object_unlock(&lookup->object);
  return was_queued;
}

static void shut(gmprt_object *object) {
  if (take((gmprt_lookup *)object))
    finish((gmprt_lookup *)object, GMPRT_CLOSED);
}

static const gmprt_object_type lookup_type = {"name lookup", destroy, shut};

static gmprt_status resolver_status(int code) {
  if (code == EAI_MEMORY)
    return GMPRT_NOMEM;
  if (code == EAI_SYSTEM && errno != 0)
    return gmprt_system_status(errno);
  return code == EAI_AGAIN || code == EAI_FAIL || code == EAI_SYSTEM ? GMPRT_NO_ANSWER
                                                                     : GMPRT_NO_HOST;
}

static void add_address(gmprt_lookup *lookup, const struct addrinfo *found) {
  gmprt_address address = {.size = found->ai_addrlen};
  memcpy(&address.as, found->ai_addr, found->ai_addrlen);
  if (found->ai_family == AF_INET)
    address.as.v4.sin_port = htons(lookup->port);
  else
    address.as.v6.sin6_port = htons(lookup->port);
  for (size_t i = 0; i < lookup->count; i++)
    if (memcmp(&lookup->addresses[i].as, &address.as, address.size) == 0)
      return;
  lookup->addresses[lookup->count++] = address;
}

static gmprt_status ask_resolver(gmprt_lookup *lookup) {
  static const int families[] = {
      [GMPRT_IP] = AF_UNSPEC, [GMPRT_IPV4] = AF_INET, [GMPRT_IPV6] = AF_INET6};
  struct addrinfo hints = {.ai_family = families[lookup->family], .ai_socktype = SOCK_STREAM};
  struct addrinfo *list;
  int code = getaddrinfo(lookup->host, NULL, &hints, &list);
  if (code != 0)
    return resolver_status(code);
  size_t count = 1;
  for (const struct addrinfo *found = list->ai_next; found; found = found->ai_next)
    count++;
  lookup->addresses = calloc(count, sizeof *lookup->addresses);
  for (const struct addrinfo *found = list; found && lookup->addresses; found = found->ai_next)
    add_address(lookup, found);
  freeaddrinfo(list);
  return lookup->addresses ? GMPRT_OK : GMPRT_NOMEM;
}

/* Finishes inside the blocking call, which never returns to its goroutine if the runtime closes. */
static void resolve(void *argument) {
  gmprt_lookup *lookup = argument;
  if (!take(lookup))
    return;
  bool is_wanted = gmprt_peek(&lookup->object.references) > 1;
  finish(lookup, is_wanted ? ask_resolver(lookup) : GMPRT_CANCELED);
}

static void resolve_aside(void *lookup) { gmprt_blocking(resolve, lookup); }

gmprt_lookup *gmprt_lookup_start(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive) {
  size_t length = endpoint.host ? strlen(endpoint.host) : 0;
  gmprt_lookup *lookup = calloc(1, sizeof *lookup + length + 1);
  if (!lookup)
    return NULL;
  gmprt_object_init(&lookup->object, &lookup_type, rt);
  gmprt_list_init(&lookup->waiters);
  lookup->family = endpoint.family;
  lookup->port = endpoint.port;
  lookup->addresses = lookup->literals;
  lookup->status = gmprt_is_forked(rt)
                       ? GMPRT_FORKED
                       : gmprt_address_parse(endpoint, passive, lookup->literals, &lookup->count);
  if (lookup->status != GMPRT_OK || lookup->count > 0 || length == 0) {
    lookup->stage = GMPRT_LOOKUP_DONE;
    return lookup;
  }
  memcpy(lookup->host, endpoint.host, length);
  gmprt_retain(lookup);
  gmprt_object_share(&lookup->object);
  gmprt_status status = gmprt_go(rt, resolve_aside, lookup);
  if (status != GMPRT_OK && take(lookup))
    finish(lookup, status);
  return lookup;
}

gmprt_status gmprt_lookup_wait_begin(gmprt_g *g, gmprt_lookup *lookup, gmprt_time deadline) {
  gmprt_object_lock(&lookup->object);
  gmprt_status status =
      lookup->stage == GMPRT_LOOKUP_DONE
          ? lookup->status
          : gmprt_wait_on(g, &lookup->object, &lookup->waiters, "name lookup", deadline);
  gmprt_object_unlock(&lookup->object);
  return status;
}
