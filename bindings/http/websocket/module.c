/* module.c: the table gmp.http.native.websocket, and the methods of a socket.
 *
 * A receiver waits in the connection's own `recv`, so that an idle one holds no C stack. A sender
 * waits only under back-pressure, and does that on its C stack.
 */
#include <openssl/crypto.h>

#include "http/headers.h"
#include "socket.h"

#define MODULE "gmp.http.native.websocket"
#define SOCKET_TYPE "gmp.websocket"
#define TURN_TYPE "gmp.websocket.turn"

/* A handle is a userdata with one reference to a socket. Its user value is the connection. */

static gmprt_ws *check_at(lua_State *L, int index) {
  gmprt_ws **handle = luaL_checkudata(L, index, SOCKET_TYPE);
  luaL_argcheck(L, *handle, index, "it has been collected");
  return *handle;
}

static gmprt_ws **push_handle(lua_State *L, gmprt_conn *conn) {
  gmprt_ws **handle = lua_newuserdatauv(L, sizeof(gmprt_ws *), 1);
  *handle = NULL;
  luaL_setmetatable(L, SOCKET_TYPE);
  gmprt_lua_push_conn(L, conn);
  lua_setiuservalue(L, -2, 1);
  return handle;
}

static void *pack(lua_State *L, int index) {
  gmprt_ws *ws = check_at(L, index);
  gmprt_refcount_retain(&ws->references);
  return ws;
}

static void unpack(lua_State *L, void *socket) {
  gmprt_ws *ws = socket;
  *push_handle(L, ws->conn) = ws;
  gmprt_refcount_retain(&ws->references);
}

static int finalize(lua_State *L) {
  gmprt_ws **handle = luaL_checkudata(L, 1, SOCKET_TYPE);
  if (*handle)
    gmprt_ws_release(*handle);
  *handle = NULL;
  return 0;
}

static int are_equal(lua_State *L) {
  gmprt_ws **a = luaL_testudata(L, 1, SOCKET_TYPE), **b = luaL_testudata(L, 2, SOCKET_TYPE);
  lua_pushboolean(L, a && b && *a == *b);
  return 1;
}

/* Pushes a method of the connection of the socket at index 1, and then the connection. */
static void push_conn_method(lua_State *L, const char *name) {
  lua_getiuservalue(L, 1, 1);
  lua_getfield(L, -1, name);
  lua_insert(L, -2);
}

static int fail_closed(lua_State *L, gmprt_ws *ws) {
  luaL_pushfail(L);
  lua_pushliteral(L, "closed");
  lua_pushinteger(L, gmprt_ws_code(ws));
  return 3;
}

/* Sending */

typedef struct sending {
  gmprt_ws *ws;
  gmprt_ws_message message;
} sending;

static gmprt_status send_message(void *argument) {
  const sending *self = argument;
  return gmprt_ws_send(self->ws, self->message);
}

static int ws_send(lua_State *L) {
  static const char *const kinds[] = {"text", "binary", NULL};
  sending self = {check_at(L, 1)};
  gmprt_ws_message *message = &self.message;
  message->bytes = gmprt_lua_to_buffer(L, 2, &message->size);
  if (!message->bytes)
    message->bytes = luaL_checklstring(L, 2, &message->size);
  message->is_binary = luaL_checkoption(L, 3, "text", kinds) == 1;
  luaL_argcheck(L, message->is_binary || gmprt_ws_is_text(message->bytes, message->size), 2,
                "text must be UTF-8: send other bytes as \"binary\"");
  if (gmprt_lua_block(L, send_message, &self) != GMPRT_OK)
    return fail_closed(L, self.ws);
  lua_pushboolean(L, true);
  return 1;
}

/* Receiving. The stack has the socket and then a `reading`, which is to be closed. */

enum { SOCKET = 1, READING };

typedef struct reading {
  gmprt_ws *ws;
  gmprt_time deadline;
  bool has_turn;
  bool is_closer; /* It discards messages, and closes the connection however it ends. */
} reading;

static int end_reading(lua_State *L) {
  reading *self = luaL_checkudata(L, 1, TURN_TYPE);
  if (self->has_turn)
    gmprt_ws_leave_turn(self->ws, &self->ws->reader);
  if (self->is_closer)
    gmprt_ws_abort(self->ws);
  *self = (reading){0};
  return 0;
}

static reading *push_reading(lua_State *L, gmprt_ws *ws, gmprt_time timeout) {
  lua_settop(L, SOCKET);
  reading *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (reading){ws, timeout == 0 ? GMPRT_NOWAIT : gmprt_time_add(gmprt_clock(), timeout)};
  luaL_setmetatable(L, TURN_TYPE);
  lua_toclose(L, READING);
  return self;
}

static gmprt_status take_turn(void *argument) {
  reading *self = argument;
  gmprt_status status = gmprt_ws_take_turn(self->ws, &self->ws->reader, self->deadline);
  self->has_turn = status == GMPRT_OK;
  return status;
}

/* The message is dropped only once Lua has it. */
static int push_message(lua_State *L, gmprt_ws *ws, const gmprt_ws_message *message) {
  lua_pushlstring(L, message->bytes, message->size);
  lua_pushstring(L, message->is_binary ? "binary" : "text");
  gmprt_ws_drop(&ws->decoder);
  return 2;
}

static int fail_reading(lua_State *L, const reading *self, bool is_late) {
  if (self->is_closer) {
    lua_pushboolean(L, true);
    return 1;
  }
  if (!is_late)
    return fail_closed(L, self->ws);
  luaL_pushfail(L);
  lua_pushliteral(L, "timeout");
  return 2;
}

/* Takes the two results of conn:recv. Returns whether they say that nothing came. */
static bool take_input(lua_State *L, gmprt_ws *ws) {
  size_t size = 0;
  const char *bytes = lua_tolstring(L, -2, &size);
  bool is_silent = !bytes && strcmp(lua_tostring(L, -1), "timeout") == 0;
  if (!is_silent)
    gmprt_ws_feed(ws, bytes, size);
  lua_settop(L, READING);
  return is_silent;
}

static void set_timeout(lua_State *L, gmprt_time deadline) {
  push_conn_method(L, "settimeout");
  if (deadline == GMPRT_NEVER)
    lua_pushnil(L);
  else
    lua_pushnumber(L, (lua_Number)gmprt_time_until(deadline) / GMPRT_SECOND);
  lua_call(L, 2, 0);
}

static int receiving(lua_State *L, int status, lua_KContext has_read) {
  (void)status;
  const reading *self = lua_touserdata(L, READING);
  gmprt_ws *ws = self->ws;
  for (;; has_read = true) {
    bool is_silent = has_read && take_input(L, ws);
    gmprt_ws_message message;
    while (gmprt_ws_peek(&ws->decoder, &message)) {
      if (!self->is_closer)
        return push_message(L, ws, &message);
      gmprt_ws_drop(&ws->decoder);
    }
    gmprt_time due = gmprt_ws_tend(ws, is_silent);
    bool is_late = has_read && self->deadline != GMPRT_NEVER && gmprt_clock() >= self->deadline;
    if (due == GMPRT_NOWAIT || is_late)
      return fail_reading(L, self, due != GMPRT_NOWAIT);
    set_timeout(L, gmprt_earlier(due, self->deadline));
    push_conn_method(L, "recv");
    lua_callk(L, 1, 2, true, receiving);
  }
}

static int begin_receiving(lua_State *L, reading *self) {
  gmprt_status status = gmprt_lua_block(L, take_turn, self);
  return status == GMPRT_OK ? receiving(L, LUA_OK, false)
                            : fail_reading(L, self, status == GMPRT_TIMEOUT);
}

static int ws_recv(lua_State *L) {
  gmprt_ws *ws = check_at(L, SOCKET);
  gmprt_time timeout = luaL_opt(L, gmprt_lua_check_duration, 2, GMPRT_NEVER);
  return begin_receiving(L, push_reading(L, ws, timeout));
}

/* Closing */

static int queue_close(lua_State *L) {
  size_t size;
  const char *reason = luaL_optlstring(L, 3, "", &size);
  gmprt_ws_begin_closing(check_at(L, 1), (int)lua_tointeger(L, 2), reason, size);
  return 0;
}

/* In a shield, so that the peer of a canceled goroutine is told too. The reason is at index 3. */
static void begin_closing(lua_State *L, lua_Integer code) {
  gmprt_lua_open(L);
  lua_getfield(L, -1, "shield");
  lua_pushcfunction(L, queue_close);
  lua_pushvalue(L, SOCKET);
  lua_pushinteger(L, code);
  lua_pushvalue(L, 3);
  lua_call(L, 4, 0);
}

static gmprt_status flush(void *argument) {
  const reading *self = argument;
  return gmprt_ws_flush(self->ws, self->deadline);
}

static int ws_close(lua_State *L) {
  gmprt_ws *ws = check_at(L, SOCKET);
  lua_settop(L, 3);
  size_t size;
  lua_Integer code = luaL_optinteger(L, 2, WSLAY_CODE_NORMAL_CLOSURE);
  const char *reason = luaL_optlstring(L, 3, "", &size);
  luaL_argcheck(L, gmprt_ws_is_code(code), 2,
                "code must be from 1000 to 1003, 1007 to 1014, or 3000 to 4999");
  luaL_argcheck(L, size <= GMPRT_WS_MOST_REASON, 3, "reason is longer than 123 bytes");
  luaL_argcheck(L, gmprt_ws_is_text(reason, size), 3, "reason must be UTF-8");
  begin_closing(L, code);
  reading *self = push_reading(L, ws, ws->close_time);
  self->is_closer = true;
  gmprt_lua_block(L, flush, self);
  return begin_receiving(L, self);
}

/* A scope that an error ends does not wait for the peer. */
static int leave_scope(lua_State *L) {
  gmprt_ws *ws = check_at(L, SOCKET);
  if (lua_isnoneornil(L, 2))
    return ws_close(L);
  gmprt_lua_open(L);
  lua_getfield(L, -1, "canceled");
  lua_pushvalue(L, 2);
  lua_call(L, 1, 1);
  int code = lua_toboolean(L, -1) ? WSLAY_CODE_GOING_AWAY : WSLAY_CODE_INTERNAL_SERVER_ERROR;
  lua_settop(L, 2);
  lua_pushnil(L);
  begin_closing(L, code);
  gmprt_ws_abort(ws);
  return 0;
}

static int is_forsaken(lua_State *L) {
  lua_pushboolean(L, gmprt_ws_is_forsaken(check_at(L, SOCKET)));
  return 1;
}

/* Properties */

static int ask_conn(lua_State *L, const char *name) {
  check_at(L, SOCKET);
  lua_settop(L, SOCKET);
  push_conn_method(L, name);
  lua_call(L, 1, LUA_MULTRET);
  return lua_gettop(L) - SOCKET;
}

static int ws_peer(lua_State *L) { return ask_conn(L, "peer"); }
static int ws_draining(lua_State *L) { return ask_conn(L, "draining"); }

static int ws_protocol(lua_State *L) {
  const gmprt_ws *ws = check_at(L, SOCKET);
  lua_pushstring(L, *ws->protocol ? ws->protocol : NULL);
  return 1;
}

/* The text is set once, and lasts as long as the socket. */
static int ws_reason(lua_State *L) {
  gmprt_ws *ws = check_at(L, SOCKET);
  gmprt_thread_lock(&ws->lock);
  const char *reason = ws->decoder.reason;
  gmprt_thread_unlock(&ws->lock);
  lua_pushstring(L, reason);
  return 1;
}

/* The module */

/* new(conn, is_server, max_message, ping, close_timeout[, protocol[, input]]) returns a socket, or
 * nil and a reason. `input` is what has been read from the connection past the handshake. */
static int new_socket(lua_State *L) {
  enum { CONN = 1, IS_SERVER, MAX_MESSAGE, PING, CLOSE_TIMEOUT, PROTOCOL, INPUT };
  size_t protocol_size, input_size;
  gmprt_ws model = {
      .rt = gmprt_lua_runtime(L),
      .conn = gmprt_lua_check_conn(L, CONN),
      .references = 1,
      .is_flushed = true,
      .ping_interval = gmprt_lua_check_duration(L, PING),
      .close_time = gmprt_lua_check_duration(L, CLOSE_TIMEOUT),
      .lock = GMPRT_THREAD_MUTEX_INIT,
      .decoder = {(size_t)luaL_checkinteger(L, MAX_MESSAGE), lua_toboolean(L, IS_SERVER)}};
  const char *protocol = luaL_optlstring(L, PROTOCOL, "", &protocol_size);
  const char *input = luaL_optlstring(L, INPUT, "", &input_size);
  gmprt_ws **handle = push_handle(L, model.conn);
  gmprt_ws *ws = *handle = malloc(sizeof *ws + protocol_size + 1);
  if (!ws)
    return luaL_error(L, "%s", gmprt_strerror(GMPRT_NOMEM));
  *ws = model;
  memcpy(ws->protocol, protocol, protocol_size + 1);
  gmprt_retain(ws->conn);
  gmprt_ws_feed(ws, input, input_size);
  if (gmprt_ws_keep(ws))
    return 1;
  gmprt_ws_abort(ws);
  luaL_pushfail(L);
  lua_pushstring(L, gmprt_strerror(GMPRT_EXHAUSTED));
  return 2;
}

typedef struct writing {
  gmprt_conn *conn;
  const char *bytes;
  size_t size;
} writing;

static gmprt_status write_bytes(void *argument) {
  const writing *self = argument;
  return gmprt_conn_write(self->conn, self->bytes, self->size, GMPRT_NEVER, NULL);
}

/* write(conn, text) is conn:write, but is not taken for a request. After one, a canceled `recv`
 * would make the connection refuse to write. */
static int write_handshake(lua_State *L) {
  writing self = {gmprt_lua_check_conn(L, 1)};
  self.bytes = luaL_checklstring(L, 2, &self.size);
  gmprt_status status = gmprt_lua_block(L, write_bytes, &self);
  lua_pushboolean(L, status == GMPRT_OK);
  lua_pushstring(L, gmprt_strerror(status));
  return 2;
}

/* The module is on top of the stack. */
static void define_types(lua_State *L) {
  static const gmprt_lua_type type = {SOCKET_TYPE, MODULE, pack, unpack, gmprt_ws_release};
  static const luaL_Reg metamethods[] = {{"__gc", finalize},
                                         {"__close", leave_scope},
                                         {"__eq", are_equal},
                                         {"is_forsaken", is_forsaken},
                                         {NULL, NULL}};
  static const luaL_Reg methods[] = {{"send", ws_send},         {"recv", ws_recv},
                                     {"close", ws_close},       {"peer", ws_peer},
                                     {"draining", ws_draining}, {"protocol", ws_protocol},
                                     {"reason", ws_reason},     {NULL, NULL}};
  luaL_setfuncs(L, methods, 0); /* As its fields, they can cross heaps. */
  luaL_newmetatable(L, SOCKET_TYPE);
  luaL_setfuncs(L, metamethods, 0);
  luaL_newlib(L, methods);
  lua_setfield(L, -2, "__index");
  lua_pushliteral(L, SOCKET_TYPE);
  lua_setfield(L, -2, "__metatable"); /* Calling __gc would free a socket that is in use. */
  gmprt_lua_register_type(L, &type);
  luaL_newmetatable(L, TURN_TYPE);
  lua_pushcfunction(L, end_reading);
  lua_setfield(L, -2, "__close");
  lua_pop(L, 2);
}

GMPRT_API int luaopen_gmp_http_native_websocket(lua_State *L) {
  static const luaL_Reg functions[] = {{"new", new_socket},
                                       {"headers_problem", gmprt_http_headers_problem},
                                       {"write", write_handshake},
                                       {"new_key", gmprt_ws_new_key},
                                       {"answer_to_key", gmprt_ws_answer_to_key},
                                       {"parse_reply", gmprt_ws_parse_reply},
                                       {NULL, NULL}};
  gmprt_lua_open(L);
  /* Goroutines may still be inside OpenSSL when the process exits, so it must not clean up then. */
  if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL))
    return luaL_error(L, "cannot start OpenSSL");
  luaL_newlib(L, functions);
  define_types(L);
  return 1;
}
