/* module.c: the table `gmp.nats`, and a connection's methods but for subscribe and queue. */
#include "client.h"

const gmprt_lua_type gmprt_nats_connection_type = GMPRT_NATS_HANDLE("gmp.nats.connection");

static int publish(lua_State *L);

gmprt_nats_format gmprt_nats_for_sending(gmprt_nats_connection *connection,
                                         gmprt_nats_format format, size_t reserved) {
  size_t most = connection->max_payload;
  most = most > reserved ? most - reserved : 0;
  return (gmprt_nats_format){format.is_raw, format.max_size < most ? format.max_size : most};
}

static gmprt_nats_format check_format(lua_State *L, int index, gmprt_nats_connection *connection) {
  static const char *const names[] = {"raw", "max_size", NULL};
  if (lua_isnoneornil(L, index) || !gmprt_lua_check_options(L, index, names))
    return connection->format;
  return gmprt_nats_format_options(L, index, connection->format);
}

/* The writer gets to a call only once it has emptied the outbox. */
static natsStatus make_room(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  (void)connection;
  gmprt_nats_complete(order->id, gmprt_boolean(true));
  return NATS_OK;
}

static int wait_for_room(lua_State *L) {
  return gmprt_nats_await(L, lua_touserdata(L, 1), (gmprt_nats_order){.send = make_room},
                          GMPRT_NEVER);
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
  bool is_reply = again != publish;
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

static int publish(lua_State *L) {
  size_t size;
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  const char *subject = gmprt_nats_check_subject(L, 2, false, &size);
  luaL_argcheck(L, !lua_isnoneornil(L, 3), 3, "cannot send nil");
  gmprt_nats_format format = check_format(L, 4, connection);
  return gmprt_nats_send(L, connection, subject, size, 3, format, publish);
}

static natsStatus send_request(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  const natsMsg *message = order->message;
  return natsConnection_PublishRequest(connection->library.client, natsMsg_GetSubject(message),
                                       order->token, natsMsg_GetData(message),
                                       natsMsg_GetDataLength(message));
}

static int request(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  lua_settop(L, 5);
  const char *subject = gmprt_nats_check_subject(L, 2, false, &(size_t){0});
  gmprt_nats_order order = {send_request, subject, 3, .format = check_format(L, 5, connection)};
  return gmprt_nats_await(L, connection, order,
                          luaL_opt(L, gmprt_lua_check_duration, 4, connection->timeout));
}

static natsStatus send_flush(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  natsStatus status = natsConnection_FlushTimeout(connection->library.client,
                                                  gmprt_nats_milliseconds(connection->timeout));
  if (status == NATS_OK)
    gmprt_nats_complete(order->id, gmprt_boolean(true));
  return status;
}

static int flush(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  return gmprt_nats_await(L, connection, (gmprt_nats_order){.send = send_flush},
                          connection->timeout);
}

static int connected(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  lua_pushboolean(L, connection->is_connected && !connection->is_closing);
  return 1;
}

/* It does not wait, since a scope may end where nothing can. The writer finishes by itself. */
static int leave_scope(lua_State *L) {
  gmprt_nats_close(gmprt_nats_check(L, 1, &gmprt_nats_connection_type));
  return 0;
}

static int close_and_wait(lua_State *L) {
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  gmprt_nats_close(connection);
  return gmprt_nats_await(L, connection, (gmprt_nats_order){0}, connection->timeout);
}

int luaopen_gmp_nats(lua_State *L) {
  static const luaL_Reg functions[] = {{"connect", gmprt_nats_connect}, {NULL, NULL}};
  static const luaL_Reg methods[] = {
      {"publish", publish},
      {"subscribe", gmprt_nats_subscribe},
      {"request", request},
      {"queue", gmprt_nats_queue_open},
      {"flush", flush},
      {"connected", connected},
      {"close", close_and_wait},
      {"__close", leave_scope},
      {NULL, NULL},
  };
  gmprt_lua_open(L);
  if (!gmprt_nats_start_openssl())
    return luaL_error(L, "cannot start OpenSSL");
  luaL_newlib(L, functions);
  gmprt_nats_define(L, &gmprt_nats_connection_type, methods);
  gmprt_nats_define(L, &gmprt_nats_call_type, NULL);
  gmprt_nats_define_messages(L);
  gmprt_nats_define_queues(L);
  gmprt_nats_define_jobs(L);
  return 1;
}
