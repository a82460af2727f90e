/* ticket.c: a result that a host supplies later. It is a held channel with room for one value.
 *
 * Invariant: a waiter that gives up closes the channel and then looks in it once more. So a result
 * either reaches Lua, or its supplier is told that it did not.
 */
#include "chan/chan.h"
#include "embed/embed.h"
#include "netpoll/descriptor.h"
#include "transfer/transfer.h"

static const gmprt_lua_class ticket_class = {.name = "gmp.ticket", .stays = true};

gmprt_lua_ticket *gmprt_lua_new_ticket(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_blocker(L, heap); /* A canceled goroutine should start no work. */
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &ticket_class);
  gmprt_chan *ch = gmprt_chan_new(heap->base.rt, 1);
  gmprt_lua_handle_set(handle, ch);
  if (!ch)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  return (gmprt_lua_ticket *)gmprt_lua_hold_chan(ch);
}

/* The ticket is on top of the stack. */
static int finish(lua_State *L, gmprt_lua_heap *heap, gmprt_status status, gmprt_value value) {
  gmprt_chan *ch = (gmprt_chan *)gmprt_lua_check(L, -1, &ticket_class)->object;
  if (status == GMPRT_CLOSED) /* The result did not fit in memory. */
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if (status != GMPRT_OK) {
    gmprt_chan_close_from(&heap->base, ch);
    if (gmprt_chan_recv(ch, &value, GMPRT_NOWAIT) != GMPRT_OK)
      return gmprt_lua_fail_wait(L, heap, status);
  }
  if (value.kind == GMPRT_BOX)
    return gmprt_lua_consume(L, heap, value.as.box);
  gmprt_lua_chan_push(L, heap, 0, value);
  return 1;
}

static int woken(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  return finish(L, heap, status, heap->base.current->waiter.value);
}

int gmprt_lua_wait_ticket(lua_State *L, int index, gmprt_time timeout) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, index, &ticket_class);
  gmprt_lua_heap *heap = handle->heap;
  luaL_checkstack(L, 3, NULL);
  lua_pushvalue(L, index);
  gmprt_g *g = heap->base.current;
  gmprt_value value = {0};
  gmprt_status status =
      gmprt_chan_recv_begin(g, (gmprt_chan *)handle->object, &value, gmprt_io_deadline(timeout));
  if (status != GMPRT_PENDING)
    return finish(L, heap, status, value);
  g->reason = "host";
  return gmprt_lua_await(L, heap, status, woken);
}

bool gmprt_lua_complete(gmprt_lua_ticket *ticket, gmprt_value value) {
  gmprt_chan *ch = (gmprt_chan *)ticket;
  bool is_taken = gmprt_chan_send(ch, value, GMPRT_NOWAIT) == GMPRT_OK;
  if (!is_taken) {
    gmprt_value_drop(value);
    gmprt_chan_close(ch);
  }
  gmprt_lua_drop_chan(ch);
  return is_taken;
}

bool gmprt_lua_fail(gmprt_lua_ticket *ticket, const char *reason) {
  gmprt_box *results = gmprt_lua_make_nil_and_reason(reason);
  if (results)
    return gmprt_lua_complete(ticket, (gmprt_value){.as.box = results, .kind = GMPRT_BOX});
  bool is_awaited = gmprt_chan_close((gmprt_chan *)ticket) == GMPRT_OK;
  gmprt_lua_drop_chan((gmprt_chan *)ticket);
  return is_awaited;
}

bool gmprt_lua_is_awaited(gmprt_lua_ticket *ticket) {
  gmprt_chan *ch = (gmprt_chan *)ticket;
  gmprt_object_lock(&ch->object);
  bool is_open = !ch->closed;
  gmprt_object_unlock(&ch->object);
  return is_open;
}
