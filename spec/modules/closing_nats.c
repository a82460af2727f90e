/* closing_nats.c: loaded with its symbols global, it has the NATS library answer as it does when a
 * connection closes in the middle of subscribing. */
#define EXPORTED __attribute__((visibility("default")))

enum { INVALID_SUBSCRIPTION = 17 };

EXPORTED int natsSubscription_SetOnCompleteCB(void *subscription, void (*complete)(void *),
                                              void *closure) {
  (void)subscription, (void)complete, (void)closure;
  return INVALID_SUBSCRIPTION;
}
