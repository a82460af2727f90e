/* server.c: the lives of servers and sessions, and the goroutines that look after them.
 *
 * Most handlers return at once, and for them nothing watches the connection. A session only joins
 * the list `fresh` while its handler runs. The server's supervisor looks now and then: it moves
 * `fresh` to `aged`, and starts a watcher for each session that it found there. A watcher reads
 * ahead, and cancels the handler at the end of the input. A session that another protocol has taken
 * over has no watcher: each second, the supervisor asks its successor whether the client has gone.
 *
 * Invariants:
 *   - A server has a supervisor exactly while it has sessions.
 *   - A session is in a list, or has a watcher, only while its goroutine is in the handler.
 */
#include "http/server/server.h"
#include "platform/clock.h"

const char gmprt_http_server_type[] = "gmp.http.server";
const char gmprt_http_session_type[] = "gmp.http.session";

/* A server's user values. */
enum { SCRATCH = 1, BELL, SESSIONS, SUPERVISOR };

enum { SCRATCH_SIZE = 64 * 1024, MOST_SPARE_ROOM = 2 * SCRATCH_SIZE };

static gmprt_http_server *check_server(lua_State *L) {
  return gmprt_http_check(L, 1, gmprt_http_server_type);
}

/* Pops a value, and calls its method. */
static void call_method(lua_State *L, const char *name) {
  lua_getfield(L, -1, name);
  lua_insert(L, -2);
  lua_call(L, 1, 0);
}

/* Pushes `starter`, which is "go" or "task", and the hook that it is to start. */
static void push_start(lua_State *L, const char *starter, const char *hook) {
  lua_getfield(L, GMPRT_HTTP_HOOKS, starter);
  lua_getfield(L, GMPRT_HTTP_HOOKS, hook);
}

/* Exchanges */

static void free_exchange(gmprt_http_exchange *exchange) {
  if (exchange) {
    gmprt_buffer_free(&exchange->reader.input);
    gmprt_buffer_free(&exchange->output);
  }
  free(exchange);
}

gmprt_http_exchange *gmprt_http_need_exchange(lua_State *L, gmprt_http_session *session) {
  if (session->exchange)
    return session->exchange;
  gmprt_http_server *server = session->server;
  gmprt_http_exchange *exchange = server->spare;
  server->spare = NULL;
  if (!exchange) {
    exchange = calloc(1, sizeof *exchange);
    if (!exchange)
      gmprt_http_raise_no_memory(L);
    exchange->reader.limits = server->limits;
    gmprt_http_reader_restart(&exchange->reader);
  }
  exchange->patience = server->head_timeout;
  return session->exchange = exchange;
}

/* It is between requests, and both its buffers are empty. */
void gmprt_http_drop_exchange(gmprt_http_session *session) {
  gmprt_http_exchange *exchange = session->exchange;
  gmprt_buffer *input = &exchange->reader.input;
  session->exchange = NULL;
  if (session->server->spare || input->room + exchange->output.room > MOST_SPARE_ROOM) {
    free_exchange(exchange);
    return;
  }
  input->start = input->end = 0;
  session->server->spare = exchange;
}

/* Sessions */

void gmprt_http_push_scratch(lua_State *L) {
  lua_getiuservalue(L, 1, GMPRT_HTTP_SERVER);
  lua_getiuservalue(L, -1, SCRATCH);
  lua_remove(L, -2);
}

static void push_seconds(lua_State *L, gmprt_time duration) {
  lua_pushnumber(L, (lua_Number)duration / GMPRT_SECOND);
}

static void set_read_timeout(lua_State *L, int index, gmprt_time timeout) {
  gmprt_http_session *session = lua_touserdata(L, index);
  lua_getiuservalue(L, index, GMPRT_HTTP_CONN);
  lua_getfield(L, -1, "settimeout");
  lua_insert(L, -2);
  push_seconds(L, timeout);
  push_seconds(L, session->server->write_timeout);
  lua_call(L, 3, 0);
  session->has_idle_timeout = timeout == session->server->idle_timeout;
}

void gmprt_http_set_read_timeout(lua_State *L, gmprt_http_session *session, gmprt_time timeout) {
  if (!session->has_idle_timeout || timeout != session->server->idle_timeout)
    set_read_timeout(L, 1, timeout);
}

static void start_supervisor(lua_State *L, int conn) {
  push_start(L, "task", "supervise");
  lua_pushvalue(L, 1);
  lua_getiuservalue(L, 1, BELL);
  lua_getfield(L, conn, "draining");
  lua_pushvalue(L, conn);
  lua_call(L, 1, 1);
  lua_call(L, 4, 1);
  lua_setiuservalue(L, 1, SUPERVISOR);
}

/* open(server, conn) gives a session, which the calling goroutine must close, and the buffer into
 * which to read. What is read there must be passed on before another goroutine can run. */
static int open_session(lua_State *L) {
  enum { SERVER = 1, CONN, SESSION };
  gmprt_http_server *server = check_server(L);
  lua_settop(L, CONN);
  gmprt_http_session *session = lua_newuserdatauv(L, sizeof *session, GMPRT_HTTP_HELPER);
  *session = (gmprt_http_session){
      .type = gmprt_http_session_type, .server = server, .goroutine = gmprt_lua_running(L)};
  lua_pushvalue(L, CONN);
  lua_setiuservalue(L, SESSION, GMPRT_HTTP_CONN);
  lua_pushvalue(L, SERVER);
  lua_setiuservalue(L, SESSION, GMPRT_HTTP_SERVER);
  lua_pushvalue(L, GMPRT_HTTP_SESSION_CLASS);
  lua_setmetatable(L, SESSION);
  set_read_timeout(L, SESSION, server->head_timeout);
  lua_getiuservalue(L, SERVER, SESSIONS);
  lua_pushboolean(L, true); /* The session takes its place once nothing more can raise. */
  session->slot = luaL_ref(L, -2);
  if (server->session_count == 0)
    start_supervisor(L, CONN);
  lua_pushvalue(L, SESSION);
  lua_rawseti(L, -2, session->slot);
  server->session_count++;
  lua_settop(L, SESSION);
  lua_getiuservalue(L, SERVER, SCRATCH);
  return 2;
}

static void wake_supervisor(gmprt_http_server *server) {
  server->is_busy = true;
  if (gmprt_unlikely(server->is_asleep))
    server->is_asleep =
        gmprt_chan_send(server->bell, gmprt_boolean(true), GMPRT_NOWAIT) == GMPRT_NOMEM;
}

void gmprt_http_hand_over(lua_State *L, gmprt_http_session *session) {
  session->state = GMPRT_HTTP_TAKEN_OVER;
  free_exchange(session->exchange);
  session->exchange = NULL;
  session->server->taken_count++;
  wake_supervisor(session->server);
  gmprt_http_unwatch(L, session);
}

/* What cannot raise comes first, so that nothing is left to cancel a goroutine that has ended. */
void gmprt_http_end_session(lua_State *L, gmprt_http_session *session) {
  session->server->taken_count -= session->state == GMPRT_HTTP_TAKEN_OVER;
  session->state = GMPRT_HTTP_ENDED;
  free_exchange(session->exchange);
  session->exchange = NULL;
  bool is_last = --session->server->session_count == 0;
  gmprt_http_unwatch(L, session);
  lua_getiuservalue(L, 1, GMPRT_HTTP_SERVER);
  lua_getiuservalue(L, -1, SESSIONS);
  luaL_unref(L, -1, session->slot);
  if (is_last) {
    lua_getiuservalue(L, -2, SUPERVISOR);
    call_method(L, "cancel");
  }
  lua_pop(L, 2);
}

/* These two find something to do only if the state closes while the goroutine is parked. */

int gmprt_http_collect_session(lua_State *L) {
  gmprt_http_session *session = gmprt_http_check(L, 1, gmprt_http_session_type);
  if (gmprt_is_linked(&session->link))
    gmprt_list_remove(&session->link);
  free_exchange(session->exchange);
  session->exchange = NULL;
  session->state = GMPRT_HTTP_ENDED;
  return 0;
}

int gmprt_http_collect_server(lua_State *L) {
  gmprt_http_server *server = check_server(L);
  free_exchange(server->spare);
  server->spare = NULL;
  return 0;
}

/* Watching */

void gmprt_http_watch(gmprt_http_session *session) {
  gmprt_http_server *server = session->server;
  if (gmprt_is_linked(&session->link) || session->has_watcher)
    return;
  gmprt_list_append(&server->fresh, &session->link);
  wake_supervisor(server);
}

void gmprt_http_unwatch(lua_State *L, gmprt_http_session *session) {
  if (gmprt_is_linked(&session->link))
    gmprt_list_remove(&session->link);
  if (gmprt_likely(!session->has_watcher))
    return;
  session->has_watcher = false;
  lua_getiuservalue(L, 1, GMPRT_HTTP_HELPER);
  lua_pushnil(L);
  lua_setiuservalue(L, 1, GMPRT_HTTP_HELPER);
  call_method(L, "cancel");
}

void gmprt_http_flush_later(lua_State *L, gmprt_http_session *session) {
  if (session->has_flusher)
    return;
  push_start(L, "go", "flush");
  lua_pushvalue(L, 1);
  lua_getiuservalue(L, 1, GMPRT_HTTP_CONN);
  lua_call(L, 3, 0);
  session->has_flusher = true;
}

/* The supervisor's calls */

static void start_watcher(lua_State *L, gmprt_http_session *session) {
  lua_getiuservalue(L, 1, SESSIONS);
  lua_rawgeti(L, -1, session->slot);
  int index = lua_gettop(L);
  set_read_timeout(L, index, session->server->idle_timeout);
  push_start(L, "task", "watch");
  lua_pushvalue(L, index);
  lua_getiuservalue(L, index, GMPRT_HTTP_CONN);
  lua_getiuservalue(L, 1, SCRATCH);
  lua_call(L, 4, 1);
  lua_setiuservalue(L, index, GMPRT_HTTP_HELPER);
  gmprt_list_remove(&session->link);
  session->has_watcher = true;
  lua_pop(L, 2);
}

static void sweep(lua_State *L, gmprt_http_server *server) {
  server->next_sweep = gmprt_clock() + GMPRT_SECOND;
  lua_getiuservalue(L, 1, SESSIONS);
  int sessions = lua_gettop(L);
  for (lua_pushnil(L); lua_next(L, sessions); lua_settop(L, sessions + 1)) {
    const gmprt_http_session *session = lua_touserdata(L, -1);
    if (session && session->state == GMPRT_HTTP_TAKEN_OVER &&
        lua_getiuservalue(L, -1, GMPRT_HTTP_HELPER) != LUA_TNIL &&
        luaL_callmeta(L, -1, "is_forsaken") && lua_toboolean(L, -1))
      gmprt_lua_cancel(L, session->goroutine);
  }
}

/* look(server) returns whether to look again soon; if not, the bell will ring. It also returns
 * whether to look in a second regardless. */
static int look(lua_State *L) {
  gmprt_http_server *server = check_server(L);
  if (server->taken_count > 0 && gmprt_clock() >= server->next_sweep)
    sweep(L, server);
  while (!gmprt_list_is_empty(&server->aged))
    start_watcher(L, gmprt_container_of(server->aged.next, gmprt_http_session, link));
  while (!gmprt_list_is_empty(&server->fresh)) {
    gmprt_link *link = server->fresh.next;
    gmprt_list_remove(link);
    gmprt_list_append(&server->aged, link);
  }
  server->is_asleep = !server->is_busy;
  server->is_busy = false;
  lua_pushboolean(L, !server->is_asleep);
  lua_pushboolean(L, server->taken_count > 0);
  return 2;
}

/* drain(server) makes each reply from now on the last of its connection. */
static int drain(lua_State *L) {
  check_server(L)->is_draining = true;
  return 0;
}

/* close_idle(server) */
static int close_idle(lua_State *L) {
  check_server(L);
  lua_getiuservalue(L, 1, SESSIONS);
  for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
    const gmprt_http_session *session = lua_touserdata(L, -1);
    if (session && session->state == GMPRT_HTTP_IDLE) {
      lua_getiuservalue(L, -1, GMPRT_HTTP_CONN);
      call_method(L, "close");
    }
  }
  return 0;
}

/* Making a server */

enum { OPTIONS = 1 };

static gmprt_time option_timeout(lua_State *L, const char *name, int seconds) {
  gmprt_time timeout = seconds * GMPRT_SECOND;
  if (lua_getfield(L, OPTIONS, name) != LUA_TNIL)
    timeout = gmprt_lua_option_duration(L, -1, OPTIONS, name);
  if (timeout == 0)
    luaL_argerror(L, OPTIONS,
                  lua_pushfstring(L, "option '%s' must be above 0; math.huge is no limit", name));
  lua_pop(L, 1);
  return timeout;
}

static uint64_t option_max_body(lua_State *L) {
  bool is_zero = lua_getfield(L, OPTIONS, "max_body") == LUA_TNUMBER && lua_tonumber(L, -1) == 0;
  lua_pop(L, 1);
  return is_zero
             ? 0
             : (uint64_t)gmprt_lua_option_count(L, OPTIONS, "max_body", LUA_MAXINTEGER, 8 << 20);
}

static void refuse_units(lua_State *L, const char *name) {
  if (lua_getfield(L, OPTIONS, name) == LUA_TSTRING)
    luaL_argerror(L, OPTIONS, lua_pushfstring(L, "option '%s' must be a number of bytes", name));
  lua_pop(L, 1);
}

static void read_options(lua_State *L, gmprt_http_server *server) {
  refuse_units(L, "max_head");
  refuse_units(L, "max_body");
  server->limits.head =
      (size_t)gmprt_lua_option_count(L, OPTIONS, "max_head", GMPRT_HTTP_MAX_HEAD, 32 << 10);
  server->limits.body = option_max_body(L);
  server->head_timeout = option_timeout(L, "head_timeout", 10);
  server->body_timeout = option_timeout(L, "body_timeout", 30);
  server->write_timeout = option_timeout(L, "write_timeout", 30);
  server->idle_timeout = option_timeout(L, "idle_timeout", 75);
}

/* new(limits) gives a server. */
static int new_server(lua_State *L) {
  enum { SERVER = OPTIONS + 1 };
  luaL_checktype(L, OPTIONS, LUA_TTABLE);
  lua_settop(L, OPTIONS);
  gmprt_http_server *server = lua_newuserdatauv(L, sizeof *server, SUPERVISOR);
  *server = (gmprt_http_server){.type = gmprt_http_server_type, .scratch_size = SCRATCH_SIZE};
  gmprt_list_init(&server->fresh);
  gmprt_list_init(&server->aged);
  read_options(L, server);
  server->scratch = gmprt_lua_new_buffer(L, SCRATCH_SIZE);
  lua_setiuservalue(L, SERVER, SCRATCH);
  server->bell = gmprt_lua_new_chan(L, 1, NULL);
  lua_setiuservalue(L, SERVER, BELL);
  lua_newtable(L);
  lua_setiuservalue(L, SERVER, SESSIONS);
  lua_pushvalue(L, GMPRT_HTTP_SERVER_CLASS);
  lua_setmetatable(L, SERVER);
  return 1;
}

const luaL_Reg gmprt_http_server_functions[] = {
    {"new", new_server}, {"open", open_session},     {"look", look},
    {"drain", drain},    {"close_idle", close_idle}, {NULL, NULL}};
