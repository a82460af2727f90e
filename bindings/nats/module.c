/* module.c: the table `gmp.nats`, and a connection's methods. */
#include "client.h"

static void push_connection(lua_State *L, void *connection) {
  gmprt_nats_push_object(L, &gmprt_nats_connection_type, connection);
}

const gmprt_lua_type gmprt_nats_connection_type = {
    "gmp.nats.connection", GMPRT_NATS_MODULE, gmprt_nats_pack, push_connection, gmprt_nats_release};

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
  gmprt_nats_start_call(connection, gmprt_lua_new_ticket(L), (gmprt_nats_call_spec){0});
  return gmprt_lua_wait_ticket(L, -1, connection->timeout);
}

int luaopen_gmp_nats(lua_State *L) {
  static const luaL_Reg functions[] = {{"connect", gmprt_nats_connect}, {NULL, NULL}};
  static const luaL_Reg methods[] = {{"publish", gmprt_nats_publish},
                                     {"subscribe", gmprt_nats_subscribe},
                                     {"request", gmprt_nats_request},
                                     {"queue", gmprt_nats_queue_open},
                                     {"flush", gmprt_nats_flush},
                                     {"connected", connected},
                                     {"close", close_and_wait},
                                     {"__close", leave_scope},
                                     {NULL, NULL}};
  gmprt_lua_open(L);
  luaL_newlib(L, functions);
  gmprt_nats_define(L, &gmprt_nats_connection_type, methods);
  gmprt_nats_define_messages(L);
  gmprt_nats_define_queues(L);
  gmprt_nats_define_jobs(L);
  return 1;
}
