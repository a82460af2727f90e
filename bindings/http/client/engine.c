/* engine.c: a multi handle, and the sockets that it wants watched.
 *
 * A goroutine waits for one event in one direction, has libcurl act on it, and ends.
 *
 * Invariants:
 *   - Nobody waits for what libcurl no longer wants, so no goroutine outlasts the last request.
 *   - A watcher is closed before its socket. That of a connection lasts from request to request.
 */
#include "client.h"

/* Connections that are kept besides those in use. */
enum { IDLE_CONNECTIONS = 100 };

/* Returns NULL when out of memory. */
static gmprt_client_socket *socket_at(gmprt_client_engine *engine, curl_socket_t fd) {
  size_t count = engine->sockets.count;
  if ((size_t)fd >= count && !gmprt_array_extend(&engine->sockets, (size_t)fd + 1 - count))
    return NULL;
  return &engine->sockets.items[fd];
}

/* Its waiters wake, and do nothing. */
static void drop_watcher(gmprt_client_socket *socket) {
  if (socket->watcher) {
    gmprt_socket_close(socket->watcher);
    gmprt_release(socket->watcher);
  }
  socket->watcher = NULL;
  socket->awaited = 0;
}

static void list_if_unwatched(gmprt_client_engine *engine, curl_socket_t fd) {
  gmprt_client_socket *socket = &engine->sockets.items[fd];
  socket->unwatched = socket->wanted & ~socket->awaited;
  if (socket->unwatched && !socket->is_listed) {
    socket->is_listed = true;
    socket->next_listed = engine->unwatched;
    engine->unwatched = (int)fd;
  }
}

/* libcurl's callbacks */

static int note_wish(CURL *easy, curl_socket_t fd, int what, void *argument, void *unused) {
  (void)easy, (void)unused;
  gmprt_client_engine *engine = argument;
  gmprt_client_socket *socket = socket_at(engine, fd);
  if (!socket)
    return 0; /* It is the resolver's, which libcurl also looks at on a timer. */
  uint8_t wanted = what & CURL_POLL_INOUT;
  engine->wanted_sockets += (wanted != 0) - (socket->wanted != 0);
  socket->wanted = wanted;
  if ((socket->awaited & ~socket->wanted) || (!socket->wanted && !socket->is_connection))
    drop_watcher(socket);
  list_if_unwatched(engine, fd);
  return 0;
}

static curl_socket_t open_socket(void *engine, curlsocktype purpose, struct curl_sockaddr *to) {
  (void)purpose;
  int type = to->socktype;
#ifdef SOCK_CLOEXEC
  type |= SOCK_CLOEXEC; /* A program that a script starts must not hold its connections open. */
#endif
  curl_socket_t fd = socket(to->family, type, to->protocol);
  gmprt_client_socket *record = fd == CURL_SOCKET_BAD ? NULL : socket_at(engine, fd);
  if (record)
    record->is_connection = true;
  else if (fd != CURL_SOCKET_BAD)
    gmprt_close_fd((int)fd);
  return record ? fd : CURL_SOCKET_BAD;
}

static int close_socket(void *engine, curl_socket_t fd) {
  socket_at(engine, fd)->is_connection = false;
  note_wish(NULL, fd, CURL_POLL_REMOVE, engine, NULL);
  gmprt_close_fd((int)fd);
  return 0;
}

void gmprt_client_lend_sockets(gmprt_client_engine *engine, CURL *easy) {
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
  curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, engine);
  curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, close_socket);
  curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, engine);
}

void gmprt_client_act(gmprt_client_engine *engine, curl_socket_t fd, int events) {
  int count;
  curl_multi_socket_action(engine->multi, fd, events, &count);
  for (const CURLMsg *news; (news = curl_multi_info_read(engine->multi, &count));)
    gmprt_client_complete(news->easy_handle, news->data.result);
}

/* Newer releases of libcurl go on watching connections that they are closing. With no request under
 * way, that is left until the next. */
void gmprt_client_count_transfer(gmprt_client_engine *engine, int change) {
  bool was_idle = engine->transfers == 0;
  engine->transfers += change;
  if (change > 0)
    curl_multi_setopt(engine->multi, CURLMOPT_MAXCONNECTS, engine->transfers + IDLE_CONNECTIONS);
  if (engine->wanted_sockets == 0 || (!was_idle && engine->transfers > 0))
    return;
  for (size_t fd = 0; fd < engine->sockets.count; fd++) {
    if (was_idle)
      list_if_unwatched(engine, (curl_socket_t)fd);
    else if (engine->sockets.items[fd].awaited)
      drop_watcher(&engine->sockets.items[fd]);
  }
}

/* Methods */

void gmprt_client_check_usable(lua_State *L, const gmprt_client_engine *engine) {
  luaL_argcheck(L, engine->multi, 1, "it has been collected");
  if (gmprt_client_is_inherited(engine))
    luaL_error(L, "%s", gmprt_strerror(GMPRT_FORKED));
}

gmprt_client_engine *gmprt_client_check_engine(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check(L, GMPRT_CLIENT_ENGINE_CLASS, "engine");
  gmprt_client_check_usable(L, engine);
  return engine;
}

/* The arguments after the engine are an fd, and whether the direction is writing. */
static int check_fd(lua_State *L, const gmprt_client_engine *engine, uint8_t *direction) {
  lua_Integer fd = luaL_checkinteger(L, 2);
  luaL_argcheck(L, (lua_Unsigned)fd < engine->sockets.count, 2, "no such socket");
  *direction = lua_toboolean(L, 3) ? CURL_POLL_OUT : CURL_POLL_IN;
  return (int)fd;
}

/* engine:watch(fd, writes) returns the watcher to wait on, or nothing if there is no need. */
static int engine_watch(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check_engine(L);
  uint8_t direction;
  int fd = check_fd(L, engine, &direction);
  lua_getiuservalue(L, 1, GMPRT_CLIENT_WATCHERS);
  void *fresh = NULL;
  if (!engine->sockets.items[fd].watcher) {
    fresh = gmprt_lua_new_watcher(L, fd);
    lua_rawseti(L, -2, fd);
  }
  /* Only now, since a finalizer may have ended a transfer meanwhile. */
  gmprt_client_socket *socket = &engine->sockets.items[fd];
  if (engine->transfers == 0 || !(socket->wanted & ~socket->awaited & direction))
    return 0;
  if (fresh)
    gmprt_retain(socket->watcher = fresh);
  socket->awaited |= direction;
  lua_rawgeti(L, -1, fd);
  return 1;
}

/* engine:act([fd, writes, is_ready]) follows a wait for that socket, or else for the delay. */
static int engine_act(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check_engine(L);
  if (lua_isnone(L, 2)) {
    gmprt_client_act(engine, CURL_SOCKET_TIMEOUT, 0);
    return 0;
  }
  uint8_t direction;
  int fd = check_fd(L, engine, &direction);
  int event = direction == CURL_POLL_OUT ? CURL_CSELECT_OUT : CURL_CSELECT_IN;
  engine->sockets.items[fd].awaited &= ~direction;
  gmprt_client_act(engine, fd, lua_toboolean(L, 4) ? event : CURL_CSELECT_ERR);
  list_if_unwatched(engine, fd);
  return 0;
}

static int push_ready(lua_State *L, gmprt_client_engine *engine) {
  gmprt_link *transfer = engine->ready.next; /* Its first member. */
  gmprt_list_remove(transfer);
  lua_getiuservalue(L, 1, GMPRT_CLIENT_SIGNALS);
  lua_pushliteral(L, "wake");
  lua_rawgetp(L, -2, transfer);
  return 2;
}

static int push_unwatched(lua_State *L, gmprt_client_engine *engine) {
  while (engine->unwatched >= 0) {
    gmprt_client_socket *socket = &engine->sockets.items[engine->unwatched];
    if (socket->unwatched) {
      bool writes = socket->unwatched & CURL_POLL_OUT;
      socket->unwatched &= writes ? CURL_POLL_IN : 0;
      lua_pushliteral(L, "watch");
      lua_pushinteger(L, engine->unwatched);
      lua_pushboolean(L, writes);
      return 3;
    }
    socket->is_listed = false;
    engine->unwatched = socket->next_listed;
  }
  return 0;
}

static int push_delay(lua_State *L, const gmprt_client_engine *engine) {
  long milliseconds = -1;
  if (engine->transfers > 0)
    curl_multi_timeout(engine->multi, &milliseconds);
  if (milliseconds < 0)
    lua_pushnil(L);
  else
    lua_pushnumber(L, (lua_Number)milliseconds / 1000);
  return 1;
}

/* engine:delay() returns the seconds until libcurl has something to do unasked, or nil. */
static int engine_delay(lua_State *L) { return push_delay(L, gmprt_client_check_engine(L)); }

/* engine:next() returns `"wake", signal` or `"watch", fd, writes`; or at last `nil, delay`. */
static int engine_next(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check_engine(L);
  int count =
      gmprt_list_is_empty(&engine->ready) ? push_unwatched(L, engine) : push_ready(L, engine);
  if (count > 0)
    return count;
  lua_pushnil(L);
  return 1 + push_delay(L, engine);
}

static int engine_finalize(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check(L, GMPRT_CLIENT_ENGINE_CLASS, "engine");
  if (gmprt_client_is_inherited(engine))
    return 0;
  if (engine->multi)
    curl_multi_cleanup(engine->multi);
  for (size_t fd = 0; fd < engine->sockets.count; fd++)
    drop_watcher(&engine->sockets.items[fd]);
  free(engine->sockets.items);
  *engine = (gmprt_client_engine){.forks = gmprt_client_forks};
  return 0;
}

int gmprt_client_new_engine(lua_State *L) {
  gmprt_client_engine *engine = lua_newuserdatauv(L, sizeof *engine, GMPRT_CLIENT_WATCHERS);
  *engine = (gmprt_client_engine){
      .rt = gmprt_lua_runtime(L), .unwatched = -1, .forks = gmprt_client_forks};
  gmprt_list_init(&engine->ready);
  lua_pushvalue(L, GMPRT_CLIENT_ENGINE_CLASS);
  lua_setmetatable(L, -2);
  for (int i = GMPRT_CLIENT_SIGNALS; i <= GMPRT_CLIENT_WATCHERS; i++) {
    lua_newtable(L);
    lua_setiuservalue(L, -2, i);
  }
  engine->multi = curl_multi_init();
  if (!engine->multi)
    return 0;
  /* HTTP/2 carries one request at a time. With more, libcurl 7.88 takes a reply that the server has
   * reset for a whole one, and a stream that waits for its reader is buffered, not held back. */
  curl_multi_setopt(engine->multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING);
#if CURL_AT_LEAST_VERSION(8, 20, 0)
  curl_multi_setopt(engine->multi, CURLMOPT_QUICK_EXIT, 1L); /* It waits for no resolver. */
#endif
  curl_multi_setopt(engine->multi, CURLMOPT_SOCKETFUNCTION, note_wish);
  curl_multi_setopt(engine->multi, CURLMOPT_SOCKETDATA, engine);
  return 1;
}

const luaL_Reg gmprt_client_engine_methods[] = {{"transfer", gmprt_client_new_transfer},
                                                {"watch", engine_watch},
                                                {"act", engine_act},
                                                {"delay", engine_delay},
                                                {"next", engine_next},
                                                {"__gc", engine_finalize},
                                                {NULL, NULL}};
