/* closing_nats.c: loaded with its symbols global, it has the NATS library answer as it does when a
 * connection closes in the middle of subscribing. */
#include <lauxlib.h>
#include <malloc.h>

#define EXPORTED __attribute__((visibility("default")))

enum { INVALID_SUBSCRIPTION = 17 };

EXPORTED int natsSubscription_SetOnCompleteCB(void *subscription, void (*complete)(void *),
                                              void *closure) {
  (void)subscription, (void)complete, (void)closure;
  return INVALID_SUBSCRIPTION;
}

/* The bytes that malloc has given out. A sanitizer's own allocator says 0. */
static int bytes_in_use(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)mallinfo2().uordblks);
  return 1;
}

int luaopen_closing_nats(lua_State *L) {
  lua_pushcfunction(L, bytes_in_use);
  return 1;
}
