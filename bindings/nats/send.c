/* send.c: publishing, requests and their replies, and flushing. */
#include <string.h>

#include "client.h"

static const char *const format_names[] = {"raw", "max_size", NULL};

gmprt_nats_format gmprt_nats_for_sending(gmprt_nats_connection *connection,
                                         gmprt_nats_format format, size_t reserved) {
  size_t most = connection->max_payload;
  most = most > reserved ? most - reserved : 0;
  return (gmprt_nats_format){format.is_raw, format.max_size < most ? format.max_size : most};
}

static gmprt_nats_format check_format(lua_State *L, int index, gmprt_nats_connection *connection) {
  if (lua_isnoneornil(L, index) || !gmprt_lua_check_options(L, index, format_names))
    return connection->format;
  return gmprt_nats_format_options(L, index, connection->format);
}

/* Publishing */

static natsStatus make_room(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  (void)connection;
  gmprt_nats_complete(order->id, gmprt_boolean(true));
  return NATS_OK;
}

static int wait_for_room(lua_State *L) {
  gmprt_nats_start_call(lua_touserdata(L, 1), gmprt_lua_new_ticket(L),
                        (gmprt_nats_call_spec){.send = make_room});
  return gmprt_lua_wait_ticket(L, -1, GMPRT_NEVER);
}

static int repeat(lua_State *L, int status, lua_KContext again) {
  (void)status;
  return ((lua_CFunction)again)(L);
}

int gmprt_nats_send(lua_State *L, gmprt_nats_connection *connection, const char *subject,
                    size_t subject_size, int index, gmprt_nats_format format, lua_CFunction again) {
  while (connection->is_full && !connection->is_closing) {
    lua_pushcfunction(L, wait_for_room);
    lua_pushlightuserdata(L, connection);
    lua_callk(L, 1, 0, (lua_KContext)again, repeat);
  }
  gmprt_nats_payload payload;
  gmprt_nats_encode(L, index, gmprt_nats_for_sending(connection, format, 0), &payload);
  bool is_reply = again != gmprt_nats_publish;
  gmprt_status status =
      gmprt_nats_post_message(connection, subject, subject_size, &payload, is_reply);
  free(payload.spill);
  if (status == GMPRT_CLOSED)
    return gmprt_nats_fail(L, "closed");
  if (status != GMPRT_OK)
    gmprt_nats_raise_no_memory(L);
  lua_pushboolean(L, true);
  return 1;
}

int gmprt_nats_publish(lua_State *L) {
  size_t size;
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  const char *subject = gmprt_nats_check_subject(L, 2, false, &size);
  luaL_argcheck(L, !lua_isnoneornil(L, 3), 3, "cannot send nil");
  gmprt_nats_format format = check_format(L, 4, connection);
  return gmprt_nats_send(L, connection, subject, size, 3, format, gmprt_nats_publish);
}

/* Calls with a message. Encoding and making a ticket may both raise, so a handle owns the bytes. */

static const gmprt_lua_type spill_type = {.name = "gmp.nats.bytes"};

static int free_spill(lua_State *L) {
  void **spill = lua_touserdata(L, 1);
  free(*spill);
  *spill = NULL;
  return 0;
}

static void **push_spill_owner(lua_State *L) {
  if (luaL_newmetatable(L, spill_type.name)) {
    lua_pushcfunction(L, free_spill);
    lua_setfield(L, -2, "__gc");
  }
  lua_pop(L, 1);
  return gmprt_nats_push_handle(L, &spill_type);
}

int gmprt_nats_call_with(lua_State *L, gmprt_nats_connection *connection, int index,
                         gmprt_nats_format format, gmprt_nats_call_spec spec, gmprt_time timeout) {
  gmprt_nats_payload payload;
  void **spill = push_spill_owner(L);
  gmprt_nats_encode(L, index, format, &payload);
  *spill = payload.spill;
  spec.payload = &payload;
  gmprt_nats_start_call(connection, gmprt_lua_new_ticket(L), spec);
  free(*spill);
  *spill = NULL;
  return gmprt_lua_wait_ticket(L, -1, timeout);
}

/* Requests */

static void push_packed(lua_State *L, void *message) {
  gmprt_nats_decode(L, false, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
}

static void push_raw(lua_State *L, void *message) {
  gmprt_nats_decode(L, true, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
}

static void destroy_reply(void *message) { natsMsg_Destroy(message); }

static const gmprt_lua_type packed_reply = {"reply", NULL, NULL, push_packed, destroy_reply};
static const gmprt_lua_type raw_reply = {"reply", NULL, NULL, push_raw, destroy_reply};

void gmprt_nats_on_reply(natsConnection *client, natsSubscription *replies, natsMsg *message,
                         void *unused) {
  (void)client, (void)replies, (void)unused;
  uint64_t id = gmprt_nats_id_of(natsMsg_GetSubject(message));
  gmprt_nats_format format = {0};
  gmprt_value value;
  const char *flaw = "no responders";
  if (gmprt_nats_reply_format(id, &format) && !natsMsg_IsNoResponders(message))
    flaw = gmprt_nats_find_flaw(format, natsMsg_GetData(message),
                                (size_t)natsMsg_GetDataLength(message));
  if (flaw) {
    gmprt_nats_refuse(id, flaw);
    natsMsg_Destroy(message);
  } else if (gmprt_lua_make_object(format.is_raw ? &raw_reply : &packed_reply, message, &value)) {
    gmprt_nats_refuse(id, gmprt_strerror(GMPRT_NOMEM));
  } else {
    gmprt_nats_complete(id, value);
  }
}

static natsStatus send_request(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  const natsMsg *message = order->message;
  return natsConnection_PublishRequest(connection->library.client, natsMsg_GetSubject(message),
                                       gmprt_nats_token_of(connection, order->id).text,
                                       natsMsg_GetData(message), natsMsg_GetDataLength(message));
}

int gmprt_nats_request(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  lua_settop(L, 5);
  gmprt_nats_call_spec spec = {.send = send_request, .needs_flush = true};
  spec.subject = gmprt_nats_check_subject(L, 2, false, &(size_t){0});
  spec.format = check_format(L, 5, connection);
  gmprt_time timeout = gmprt_nats_opt_timeout(L, 4, connection->timeout);
  return gmprt_nats_call_with(L, connection, 3, gmprt_nats_for_sending(connection, spec.format, 0),
                              spec, timeout);
}

/* Flushing */

static natsStatus send_flush(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  natsStatus status = natsConnection_FlushTimeout(connection->library.client,
                                                  gmprt_nats_milliseconds(connection->timeout));
  if (status == NATS_OK)
    gmprt_nats_complete(order->id, gmprt_boolean(true));
  return status;
}

int gmprt_nats_flush(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  gmprt_nats_start_call(connection, gmprt_lua_new_ticket(L),
                        (gmprt_nats_call_spec){.send = send_flush});
  return gmprt_lua_wait_ticket(L, -1, connection->timeout);
}
