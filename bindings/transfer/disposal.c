/* disposal.c: destroying a large message off the thread that has a frame to finish.
 *
 * Freeing megabytes makes malloc hand pages back to the system, which takes milliseconds and cannot
 * be divided between steps.
 *
 * Invariants:
 *   - Whoever drops the last reference to a disposal destroys its message, if no worker has.
 */
#include "blocking/blocking.h"
#include "transfer/message.h"

typedef struct disposal {
  gmprt_blocking_call call;
  gmprt_box *box; /* NULL once destroyed. */
} disposal;

static void destroy_message(gmprt_blocking_call *call) {
  disposal *self = (disposal *)call;
  if (self->box)
    gmprt_lua_message_destroy(self->box);
  self->box = NULL;
}

static gmprt_status run_disposal(gmprt_blocking_call *call) {
  destroy_message(call);
  return GMPRT_OK;
}

bool gmprt_lua_message_dispose(gmprt_runtime *rt, gmprt_box *box) {
  static const gmprt_blocking_call_type type = {GMPRT_BLOCKING_CALL_BASE("disposal"), run_disposal,
                                                destroy_message};
  disposal *self = gmprt_blocking_call_new(rt, &type, sizeof *self);
  if (!self)
    return false;
  self->box = box;
  gmprt_blocking_call_start(&self->call);
  gmprt_release(self);
  return true;
}
