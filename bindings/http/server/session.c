/* session.c: one connection's way from request to request. Its functions take a session first.
 *
 * Most return a step, which tells the Lua code what to do next. Replies gather in the output for as
 * long as whole requests are waiting, so a pipeline is answered with one write.
 *
 * Invariants:
 *   - No session waits for input while it has output.
 *   - Output is taken only by a goroutine that writes it before another can run, so it keeps its
 *     order.
 *   - A handler never sees part of a body as the whole: it is canceled instead.
 */
#include "http/server/server.h"
#include "platform/clock.h"

/* session.lua and request.lua, in lua/gmp/http/, have the same numbers. */
typedef enum step {
  READ = 1, /* Read, and pass the results to the same function. */
  WRITE,    /* Write the text that follows, and call again. */
  SEND,     /* The same for a head and a long body. */
  HANDLE,   /* A request follows. */
  STREAM,   /* The handler's function follows. */
  PIECE,    /* Part of the body follows, or nil at its end. */
  CLOSE
} step;

enum {
  LONG_BODY = 16 * 1024,   /* One of this size is sent from where it lies. */
  FULL_OUTPUT = 48 * 1024, /* No more replies are added to this much. */
  FULL_BATCH = 32,        /* Nor to this many, since only a write lets other clients have a turn. */
  FULL_INPUT = 64 * 1024, /* A watcher reads no further ahead. */
  BODY_STRIDE = 64 * 1024 /* Each such part of a body has the whole of `body_timeout`. */
};

enum { SESSION = 1 };

static gmprt_http_session *check(lua_State *L) {
  return gmprt_http_check(L, SESSION, gmprt_http_session_type);
}

static int give(lua_State *L, step next) {
  lua_pushinteger(L, next);
  return 1;
}

/* Output */

static void push_output(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  lua_pushlstring(L, exchange->output.bytes ? exchange->output.bytes : "", exchange->output.end);
  exchange->output.end = exchange->sendable = 0;
  exchange->batch = 0;
  exchange->is_committed = session->state == GMPRT_HTTP_STREAMING;
}

static int give_output(lua_State *L, gmprt_http_session *session, step next) {
  lua_pushinteger(L, next);
  push_output(L, session);
  return 2;
}

static bool has_output(const gmprt_http_session *session) {
  return session->exchange->output.end > 0;
}

static void put_continue(lua_State *L, gmprt_http_exchange *exchange) {
  gmprt_http_put_text(L, &exchange->output, "HTTP/1.1 100 Continue\r\n\r\n");
  exchange->sendable = exchange->output.end;
  exchange->reader.expects_continue = false;
}

/* Input */

enum { COUNT = 2, REASON };

typedef enum outcome { RECEIVED, TIMED_OUT, LOST } outcome;

/* Takes the results of conn:read_into. */
static outcome receive(lua_State *L, gmprt_http_session *session) {
  size_t count = (size_t)lua_tointeger(L, COUNT);
  if (count == 0)
    return strcmp(luaL_optstring(L, REASON, ""), "timeout") == 0 ? TIMED_OUT : LOST;
  luaL_argcheck(L, count <= session->server->scratch_size, COUNT, "more than the buffer holds");
  gmprt_http_put(L, &gmprt_http_need_exchange(L, session)->reader.input, session->server->scratch,
                 count);
  return RECEIVED;
}

/* Only the time spent waiting for the client counts against it. */
static int await_input(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  if (exchange->reader.body_size - exchange->paid_until >= BODY_STRIDE) {
    exchange->paid_until = exchange->reader.body_size;
    exchange->patience = session->server->body_timeout;
  }
  gmprt_http_set_read_timeout(L, session, exchange->patience);
  exchange->waiting_since = gmprt_clock();
  return give(L, READ);
}

static void count_wait(gmprt_http_exchange *exchange) {
  exchange->patience -= gmprt_earlier(gmprt_clock() - exchange->waiting_since, exchange->patience);
}

static void cancel_handler(lua_State *L, gmprt_http_session *session) {
  session->exchange->is_canceled = true;
  gmprt_lua_cancel(L, session->goroutine);
}

/* From one request to the next */

static int handle(lua_State *L, gmprt_http_session *session, const char *head) {
  gmprt_http_exchange *exchange = session->exchange;
  if (has_output(session))
    gmprt_http_flush_later(L, session);
  lua_pushinteger(L, HANDLE);
  exchange->request = gmprt_http_push_request(L, &exchange->reader, head);
  exchange->patience = session->server->body_timeout;
  exchange->batch++;
  session->state = GMPRT_HTTP_HANDLING;
  gmprt_http_watch(session);
  return 2;
}

static int await_request(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  if (exchange->reader.phase == GMPRT_HTTP_BEFORE)
    session->state = GMPRT_HTTP_IDLE;
  if (gmprt_buffer_length(&exchange->reader.input) > 0)
    return await_input(L, session);
  gmprt_http_drop_exchange(session);
  gmprt_http_set_read_timeout(L, session, session->server->idle_timeout);
  return give(L, READ);
}

static int receive_head(lua_State *L, gmprt_http_session *session) {
  const char *head = NULL;
  if (session->exchange->output.end >= FULL_OUTPUT || session->exchange->batch >= FULL_BATCH)
    return give_output(L, session, WRITE);
  gmprt_status status = gmprt_http_read_head(&session->exchange->reader, &head);
  if (status == GMPRT_OK)
    return handle(L, session, head);
  if (has_output(session))
    return give_output(L, session, WRITE);
  return status == GMPRT_PENDING ? await_request(L, session) : give(L, CLOSE);
}

/* Returns false if the rest of the body is not fit to read. */
static bool skip_body(gmprt_http_reader *reader) {
  const char *bytes;
  size_t size;
  return reader->phase == GMPRT_HTTP_DONE ||
         gmprt_http_read_body(reader, &bytes, &size) == GMPRT_OK;
}

static int proceed(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  if (session->state == GMPRT_HTTP_ANSWERED) {
    exchange->closes = exchange->closes || !skip_body(&exchange->reader);
    if (exchange->closes || exchange->reader.phase != GMPRT_HTTP_DONE) {
      if (has_output(session))
        return give_output(L, session, WRITE);
      return exchange->closes ? give(L, CLOSE) : await_input(L, session);
    }
    gmprt_http_reader_restart(&exchange->reader);
    exchange->patience = session->server->head_timeout;
    exchange->paid_until = 0;
  }
  session->state = GMPRT_HTTP_RECEIVING;
  return receive_head(L, session);
}

static gmprt_http_session *check_between_handlers(lua_State *L) {
  gmprt_http_session *session = check(L);
  gmprt_http_state state = session->state;
  luaL_argcheck(L, state <= GMPRT_HTTP_RECEIVING || state == GMPRT_HTTP_ANSWERED, SESSION,
                "it has a handler, or has ended");
  return session;
}

/* received(session, conn:read_into(scratch)) */
static int received(lua_State *L) {
  gmprt_http_session *session = check_between_handlers(L);
  if (session->exchange)
    count_wait(session->exchange);
  outcome result = receive(L, session);
  if (result == RECEIVED)
    return proceed(L, session);
  if (result == TIMED_OUT && session->state == GMPRT_HTTP_RECEIVING)
    gmprt_http_refuse(&session->exchange->reader, 408, "The headers took too long to arrive");
  return give(L, CLOSE);
}

/* written(session, conn:write(...)) */
static int written(lua_State *L) {
  gmprt_http_session *session = check_between_handlers(L);
  return lua_toboolean(L, 2) && session->exchange ? proceed(L, session) : give(L, CLOSE);
}

/* Replying */

enum { REQUEST = 2, STATUS, BODY, HEADERS };

static gmprt_http_reply new_reply(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  return (gmprt_http_reply){.L = L,
                            .output = &exchange->output,
                            .date = &session->server->date,
                            .request = &exchange->reader.head,
                            .subject = REQUEST,
                            .length = -1};
}

static void check_status(lua_State *L, gmprt_http_reply *reply, int least) {
  int type = lua_type(L, STATUS);
  lua_Integer status = type == LUA_TNUMBER ? lua_tointeger(L, STATUS) : 0;
  if (!lua_toboolean(L, STATUS) && lua_type(L, BODY) == LUA_TSTRING)
    gmprt_http_reject(reply, "the handler gave no status, but this reason: %s",
                      lua_tostring(L, BODY));
  if (status < least || status > 599)
    gmprt_http_reject(reply, "a handler returns a status from 200 to 599 first, not %s%s",
                      type == LUA_TNUMBER || type == LUA_TNIL ? "" : "a ",
                      type == LUA_TNUMBER ? lua_tostring(L, STATUS) : lua_typename(L, type));
  reply->status = (int)status;
}

/* Returns the bytes of a string. */
static const char *check_body(lua_State *L, gmprt_http_reply *reply) {
  int type = lua_type(L, BODY);
  size_t size = 0;
  const char *bytes = type == LUA_TSTRING ? lua_tolstring(L, BODY, &size) : NULL;
  if (bytes || (type == LUA_TUSERDATA && gmprt_lua_to_buffer(L, BODY, &size)))
    reply->length = (int64_t)size;
  else if (type == LUA_TFUNCTION || luaL_getmetafield(L, BODY, "__call") != LUA_TNIL)
    reply->is_stream = true;
  else if (type != LUA_TNIL)
    gmprt_http_reject(reply, "its body must be a string, a buffer, a function or nil, not a %s",
                      luaL_typename(L, BODY));
  return bytes;
}

static void check_headers(lua_State *L, gmprt_http_reply *reply) {
  int type = lua_type(L, HEADERS);
  if (type == LUA_TUSERDATA) {
    lua_getfield(L, GMPRT_HTTP_HOOKS, "thaw");
    lua_pushvalue(L, HEADERS);
    lua_call(L, 1, 1);
    lua_replace(L, HEADERS);
    type = lua_type(L, HEADERS);
  }
  if (type != LUA_TTABLE && type != LUA_TNIL)
    gmprt_http_reject(reply, "its headers must be a table, not a %s", luaL_typename(L, HEADERS));
  reply->headers = type == LUA_TTABLE ? HEADERS : 0;
}

/* A client that was never told to continue may or may not send its body. A stream may yet ask for
 * it, which would be too late once the head has gone. */
static bool must_close(lua_State *L, gmprt_http_session *session, const gmprt_http_reply *reply) {
  gmprt_http_exchange *exchange = session->exchange;
  if (exchange->reader.expects_continue && reply->is_stream && reply->status < 300)
    put_continue(L, exchange);
  bool closes = !exchange->reader.head.keeps_alive || session->server->is_draining ||
                exchange->reader.expects_continue;
  exchange->reader.expects_continue = false;
  return closes || (exchange->is_reading && !reply->is_stream);
}

static void note_answer(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  exchange->sendable = exchange->output.end;
  exchange->request = NULL;
  exchange->is_committed = false;
  exchange->closes |= exchange->is_reading;
  session->state = GMPRT_HTTP_ANSWERED;
  gmprt_http_unwatch(L, session);
}

static int begin_stream(lua_State *L, gmprt_http_session *session, const gmprt_http_reply *reply) {
  session->exchange->framing = reply->framing;
  session->exchange->unsent = reply->length;
  session->state = GMPRT_HTTP_STREAMING;
  gmprt_http_flush_later(L, session);
  lua_pushinteger(L, STREAM);
  lua_pushvalue(L, BODY);
  return 2;
}

static bool is_in_handler(const gmprt_http_session *session, gmprt_http_state state) {
  return session->state == state && !session->exchange->is_canceled;
}

/* reply(session, request, status, body, headers) */
static int reply_to_request(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (!is_in_handler(session, GMPRT_HTTP_HANDLING))
    return give(L, CLOSE);
  lua_settop(L, HEADERS);
  gmprt_http_reply reply = new_reply(L, session);
  check_status(L, &reply, 200);
  const char *body = check_body(L, &reply);
  check_headers(L, &reply);
  reply.closes = must_close(L, session, &reply);
  gmprt_http_put_head(&reply);
  session->exchange->closes = reply.closes;
  bool has_body = reply.framing != GMPRT_HTTP_NO_BODY;
  if (has_body && reply.is_stream)
    return begin_stream(L, session, &reply);
  bool is_apart = has_body && reply.length > 0 && (!body || reply.length >= LONG_BODY);
  if (has_body && !is_apart && body)
    gmprt_http_put(L, reply.output, body, (size_t)reply.length);
  note_answer(L, session);
  if (!is_apart)
    return proceed(L, session);
  give_output(L, session, SEND);
  lua_pushvalue(L, BODY);
  return 3;
}

/* frame(session, size) gives what to write before and after that many bytes of a stream, or nothing
 * if the stream cannot go on. */
static int frame(lua_State *L) {
  gmprt_http_session *session = check(L);
  lua_Integer size = luaL_checkinteger(L, 2);
  if (!is_in_handler(session, GMPRT_HTTP_STREAMING))
    return 0;
  gmprt_http_exchange *exchange = session->exchange;
  bool is_chunk = exchange->framing == GMPRT_HTTP_BY_CHUNKS && size > 0;
  if (exchange->framing == GMPRT_HTTP_BY_LENGTH) {
    if (size > exchange->unsent)
      return luaL_error(L, "a stream has written more than its Content-Length");
    exchange->unsent -= size;
  }
  if (is_chunk) {
    gmprt_http_put_number(L, &exchange->output, (uint64_t)size, 16);
    gmprt_http_put_text(L, &exchange->output, "\r\n");
  }
  push_output(L, session);
  lua_pushstring(L, is_chunk ? "\r\n" : "");
  return 2;
}

/* streamed(session), once the stream's function has returned. */
static int streamed(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (!is_in_handler(session, GMPRT_HTTP_STREAMING))
    return give(L, CLOSE);
  gmprt_http_exchange *exchange = session->exchange;
  if (exchange->framing == GMPRT_HTTP_BY_LENGTH && exchange->unsent > 0)
    return luaL_error(L, "a stream has ended %I bytes short of its Content-Length",
                      (lua_Integer)exchange->unsent);
  if (exchange->framing == GMPRT_HTTP_BY_CHUNKS)
    gmprt_http_put_text(L, &exchange->output, "0\r\n\r\n");
  note_answer(L, session);
  return proceed(L, session);
}

/* During a handler */

static bool has_handler(const gmprt_http_session *session) {
  return is_in_handler(session, GMPRT_HTTP_HANDLING) ||
         is_in_handler(session, GMPRT_HTTP_STREAMING);
}

static int abandon(lua_State *L, gmprt_http_session *session) {
  cancel_handler(L, session);
  return give(L, CLOSE);
}

static int next_piece(lua_State *L, gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  const char *bytes = NULL;
  size_t size;
  if (gmprt_http_read_body(&exchange->reader, &bytes, &size) != GMPRT_OK)
    return abandon(L, session);
  if (size > 0 || exchange->reader.phase == GMPRT_HTTP_DONE) {
    exchange->reader.expects_continue = false;
    lua_pushinteger(L, PIECE);
    if (size > 0)
      lua_pushlstring(L, bytes, size);
    return size > 0 ? 2 : 1;
  }
  if (exchange->reader.expects_continue)
    put_continue(L, exchange);
  if (has_output(session))
    return give_output(L, session, WRITE);
  gmprt_http_unwatch(L, session);
  exchange->is_reading = true;
  await_input(L, session);
  gmprt_http_push_scratch(L);
  return 2;
}

/* read(session). After READ come the buffer to read into, a call of `fill`, and one of
 * `stop_reading` however that ends. */
static int read_body(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (!has_handler(session))
    return give(L, CLOSE);
  if (session->exchange->is_reading)
    return luaL_error(L, "another goroutine is reading this request's body");
  return next_piece(L, session);
}

/* fill(session, conn:read_into(scratch)) */
static int fill(lua_State *L) {
  gmprt_http_session *session = check(L);
  outcome result = has_handler(session) ? receive(L, session) : RECEIVED;
  if (result == TIMED_OUT)
    gmprt_http_refuse(&session->exchange->reader, 408, "The body took too long to arrive");
  if (result != RECEIVED)
    cancel_handler(L, session);
  return 0;
}

static int stop_reading(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (has_handler(session)) {
    count_wait(session->exchange);
    session->exchange->is_reading = false;
    gmprt_http_watch(session);
  }
  return 0;
}

/* watched(session, conn:read_into(scratch)) returns whether the watcher is to go on. */
static int watched(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (!has_handler(session))
    return 0;
  bool is_lost = receive(L, session) == LOST;
  if (is_lost)
    cancel_handler(L, session);
  lua_pushboolean(L,
                  !is_lost && gmprt_buffer_length(&session->exchange->reader.input) < FULL_INPUT);
  return 1;
}

/* lose(session) cancels the handler, if there is one, since nothing more can be written. */
static int lose(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (has_handler(session))
    cancel_handler(L, session);
  return 0;
}

/* flush(session) gives the output that was waiting for a handler to return, if any still is. */
static int flush(lua_State *L) {
  gmprt_http_session *session = check(L);
  session->has_flusher = false;
  if (!has_handler(session) || !has_output(session) ||
      (session->state == GMPRT_HTTP_HANDLING &&
       session->exchange->sendable < session->exchange->output.end))
    return 0;
  push_output(L, session);
  return 1;
}

/* Ending */

/* take_over(session, request, status, body, headers) gives the output, which ends with that reply,
 * and the input that followed the head; or nothing if the reply has begun. */
static int take_over(lua_State *L) {
  gmprt_http_session *session = check(L);
  if (!is_in_handler(session, GMPRT_HTTP_HANDLING) || session->exchange->is_reading)
    return 0;
  lua_settop(L, HEADERS);
  gmprt_http_reply reply = new_reply(L, session);
  check_status(L, &reply, 101);
  const char *body = check_body(L, &reply);
  luaL_argcheck(L, body || lua_isnil(L, BODY), BODY, "string expected");
  check_headers(L, &reply);
  reply.closes = reply.status != 101;
  gmprt_http_put_head(&reply);
  if (body && reply.framing != GMPRT_HTTP_NO_BODY)
    gmprt_http_put(L, reply.output, body, (size_t)reply.length);
  push_output(L, session);
  const gmprt_buffer *input = &session->exchange->reader.input;
  lua_pushlstring(L, input->bytes + input->start, gmprt_buffer_length(input));
  gmprt_http_hand_over(L, session);
  return 2;
}

/* set_successor(request, successor), once its session has been taken over. */
static int set_successor(lua_State *L) {
  gmprt_http_check(L, 1, gmprt_http_request_type);
  lua_settop(L, 2);
  lua_getiuservalue(L, 1, GMPRT_HTTP_SESSION);
  lua_replace(L, SESSION);
  luaL_argcheck(L, check(L)->state == GMPRT_HTTP_TAKEN_OVER, 1, "it has not been taken over");
  lua_setiuservalue(L, SESSION, GMPRT_HTTP_HELPER);
  return 0;
}

/* Takes the session, and whether the handler has failed. */
static int push_last_words(lua_State *L) {
  gmprt_http_session *session = check(L);
  gmprt_http_exchange *exchange = session->exchange;
  gmprt_http_reader *reader = &exchange->reader;
  exchange->output.end = exchange->sendable;
  if (lua_toboolean(L, 2))
    gmprt_http_refuse(reader, 500, "Internal Server Error");
  if (reader->refusal && session->state != GMPRT_HTTP_ANSWERED && !exchange->is_committed) {
    gmprt_http_reply reply = new_reply(L, session);
    reply.status = reader->refusal;
    gmprt_http_put_refusal(&reply, reader->reason ? reader->reason : "Bad Request");
  }
  push_output(L, session);
  return 1;
}

/* Gives three nils, its __close and itself; or nothing. */
static int push_successor(lua_State *L) {
  lua_settop(L, SESSION);
  lua_settop(L, SESSION + 3);
  lua_getiuservalue(L, SESSION, GMPRT_HTTP_HELPER);
  if (luaL_getmetafield(L, -1, "__close") == LUA_TNIL)
    return 0;
  lua_insert(L, -2);
  return 5;
}

/* finish(session, has_failed) ends the session. It gives the connection, what is left to write, and
 * whether the client may still be sending. If it was taken over, it gives what push_successor does.
 */
static int finish(lua_State *L) {
  gmprt_http_session *session = check(L);
  const gmprt_http_exchange *exchange = session->exchange;
  lua_settop(L, 2);
  if (session->state == GMPRT_HTTP_ENDED)
    return 0;
  if (session->state == GMPRT_HTTP_TAKEN_OVER) {
    gmprt_http_end_session(L, session);
    return push_successor(L);
  }
  lua_getiuservalue(L, SESSION, GMPRT_HTTP_CONN);
  lua_pushcfunction(L, push_last_words);
  lua_pushvalue(L, SESSION);
  lua_pushvalue(L, 2);
  if (!exchange || lua_pcall(L, 2, 1, 0) != LUA_OK) {
    lua_settop(L, 3);
    lua_pushliteral(L, "");
  }
  lua_pushboolean(L, exchange && exchange->reader.phase != GMPRT_HTTP_DONE &&
                         (exchange->reader.refusal || session->state == GMPRT_HTTP_ANSWERED));
  gmprt_http_end_session(L, session);
  return 3;
}

const luaL_Reg gmprt_http_session_functions[] = {{"received", received},
                                                 {"written", written},
                                                 {"reply", reply_to_request},
                                                 {"frame", frame},
                                                 {"streamed", streamed},
                                                 {"read", read_body},
                                                 {"fill", fill},
                                                 {"stop_reading", stop_reading},
                                                 {"watched", watched},
                                                 {"lose", lose},
                                                 {"flush", flush},
                                                 {"take_over", take_over},
                                                 {"set_successor", set_successor},
                                                 {"finish", finish},
                                                 {NULL, NULL}};
