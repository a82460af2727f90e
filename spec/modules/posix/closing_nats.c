/* closing_nats.c: loaded with its symbols global, it has the NATS library answer as it does when a
 * connection closes in the middle of subscribing. */
#include <lauxlib.h>

#include "../../csrc-tests/support/bytes_in_use.h"

#define EXPORTED __attribute__((visibility("default")))

enum { INVALID_SUBSCRIPTION = 17 };

EXPORTED int natsSubscription_SetOnCompleteCB(void *subscription, void (*complete)(void *),
                                              void *closure) {
  (void)subscription, (void)complete, (void)closure;
  return INVALID_SUBSCRIPTION;
}

static int bytes_in_use(lua_State *L) {
  lua_pushinteger(L, count_bytes_in_use());
  return 1;
}

int luaopen_closing_nats(lua_State *L) {
  lua_pushcfunction(L, bytes_in_use);
  return 1;
}
