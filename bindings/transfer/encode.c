/* encode.c: encoding as a transaction, which either commits or leaves no trace.
 *
 * Invariant: encoders are kept for reuse, so a small message costs one allocation. One that is in
 * use is not `spare`, since a finalizer may send a message of its own meanwhile.
 */
#include "transfer/encoder.h"

enum { MAX_ATTEMPTS = 8, WORKING_SLOTS = 48, KEPT_BYTES = 256 << 10, KEPT_STEPS = 4096 };

static void discard_attempt(gmprt_lua_encoder *encoder) {
  gmprt_lua_nodes_release(encoder->nodes.items, encoder->nodes.count);
  for (size_t i = 0; i < encoder->pending.count; i++)
    if (encoder->pending.items[i])
      gmprt_lua_message_destroy(&encoder->pending.items[i]->box);
  encoder->first_serial += encoder->nodes.count;
  encoder->nodes.count = encoder->steps.count = encoder->pending.count = 0;
  encoder->wanted.count = encoder->exports.count = encoder->unshared.count = 0;
}

static void free_encoder(gmprt_lua_encoder *encoder) {
  discard_attempt(encoder);
  gmprt_list_remove(&encoder->link);
  free(encoder->steps.items);
  free((void *)encoder->pending.items);
  free(encoder->wanted.items);
  free(encoder->exports.items);
  free(encoder->unshared.items);
  free(encoder->slots.items);
  free(encoder->nodes.items);
  free(encoder->bytes.items);
  free(encoder->seen);
  free(encoder);
}

void gmprt_lua_encoders_free(gmprt_lua_transfer *transfer) {
  for (gmprt_link *link = transfer->encoders.next, *next; link != &transfer->encoders;
       link = next) {
    next = link->next;
    free_encoder(gmprt_container_of(link, gmprt_lua_encoder, link));
  }
}

static gmprt_lua_encoder *borrow_encoder(lua_State *L, gmprt_lua_transfer *transfer) {
  gmprt_lua_encoder *encoder = transfer->spare;
  transfer->spare = NULL;
  if (encoder)
    return encoder;
  encoder = gmprt_lua_allocated(L, calloc(1, sizeof *encoder));
  encoder->first_serial = 1;
  gmprt_list_append(&transfer->encoders, &encoder->link);
  return encoder;
}

static void return_encoder(gmprt_lua_transfer *transfer, gmprt_lua_encoder *encoder) {
  if (transfer->spare || encoder->bytes.room > KEPT_BYTES ||
      encoder->steps.room + encoder->pending.room > KEPT_STEPS)
    free_encoder(encoder);
  else
    transfer->spare = encoder;
}

void gmprt_lua_check_names(gmprt_lua_encoder *encoder, bool thorough) {
  lua_State *L = encoder->L;
  /* Once an attempt is enough, however many new prototypes and classes it meets. */
  if (encoder->attempts == MAX_ATTEMPTS || (encoder->has_checked_names && !thorough))
    return;
  encoder->has_checked_names = true;
  if (gmprt_lua_scan_modules(L, encoder->heap->transfer, thorough)) {
    encoder->is_outdated = true;
    lua_pushnil(L);
    gmprt_lua_throw(L);
  }
}

static int attempt(lua_State *L, gmprt_lua_heap *heap, void *context) {
  gmprt_lua_encoder *encoder = context;
  luaL_checkstack(L, WORKING_SLOTS, "too many values to send to another heap");
  encoder->has_checked_names = !heap->transfer->modules_scanned;
  if (encoder->has_checked_names)
    gmprt_lua_scan_modules(L, heap->transfer, false);
  encoder->via = (gmprt_lua_path_step){.edge = GMPRT_EDGE_ROOT};
  gmprt_lua_write_message(encoder, 1, encoder->value_count);
  if (encoder->unshared.count > 0 || encoder->wanted.count > 0)
    gmprt_lua_share_pending(encoder);
  return 0;
}

GMPRT_NOINLINE gmprt_box *gmprt_lua_encode_for(lua_State *L, gmprt_lua_heap *heap,
                                               gmprt_account *payer, int first, int count,
                                               const char *root) {
  gmprt_lua_transfer *transfer = heap->transfer;
  first = lua_absindex(L, first);
  if (!root) /* The receiver may be a new heap, which should see classes as they are now. */
    transfer->epoch++;
  gmprt_lua_encoder *encoder = borrow_encoder(L, transfer);
  encoder->L = L;
  encoder->heap = heap;
  encoder->payer = payer;
  encoder->root = root;
  encoder->value_count = count;
  encoder->is_outdated = false;
  for (encoder->attempts = 0; !gmprt_lua_transfer_try(L, heap, attempt, encoder, first, count);
       encoder->attempts++) {
    discard_attempt(encoder);
    if (!encoder->is_outdated) {
      return_encoder(transfer, encoder);
      gmprt_lua_throw(L);
    }
    encoder->is_outdated = false;
    lua_pop(L, 1);
  }
  gmprt_lua_message *message = encoder->pending.items[0];
  encoder->pending.items[0] = NULL;
  discard_attempt(encoder);
  return_encoder(transfer, encoder);
  return &message->box;
}
