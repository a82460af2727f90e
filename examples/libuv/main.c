/* main.c: `uv_server SCRIPT [PORT]`, a server that has a libuv loop of its own and adopts gmp.
 *
 * libuv watches gmp.pollfd, and calls gmp.step when it is readable. Each client is a goroutine, and
 * tickets turn libuv's callbacks into calls that block only that goroutine.
 */
#include <gmprt_lua.h>
#include <lualib.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

static lua_State *state;
static uv_tcp_t listener;
static uv_poll_t gmp_watcher;
static uv_signal_t interrupt, termination;

/* Calls the function that lies below `count` arguments. An error ends only that call. */
static void call(int count) {
  if (lua_pcall(state, count, 0, 0) != LUA_OK) {
    fprintf(stderr, "uv_server: %s\n", lua_isstring(state, -1) ? lua_tostring(state, -1) : "error");
    lua_pop(state, 1);
  }
}

static void push_gmp_function(const char *name) {
  gmprt_lua_open(state);
  lua_getfield(state, -1, name);
  lua_remove(state, -2);
}

static void on_gmp_ready(uv_poll_t *watcher, int status, int events) {
  (void)watcher, (void)status, (void)events;
  push_gmp_function("step");
  call(0);
}

/* Clients. A userdata points to the handle, whose `data` is the ticket of a read under way. */

static uv_stream_t *check_client(lua_State *L) {
  uv_stream_t **client = luaL_checkudata(L, 1, "client");
  luaL_argcheck(L, *client, 1, "the client is closed");
  return *client;
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  static char bytes[4096];
  (void)handle, (void)suggested;
  *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
  gmprt_lua_ticket *ticket = stream->data;
  gmprt_value text;
  if (count == 0)
    return;
  uv_read_stop(stream);
  stream->data = NULL;
  if (count > 0 && gmprt_lua_make_string(buffer->base, (size_t)count, &text) == GMPRT_OK)
    gmprt_lua_complete(ticket, text);
  else
    gmprt_lua_fail(ticket, uv_strerror(count < 0 ? (int)count : UV_ENOMEM));
}

/* client:read(timeout) returns what has arrived, or nil and a reason. After a timeout, close. */
static int client_read(lua_State *L) {
  gmprt_time timeout = gmprt_lua_check_duration(L, 2);
  uv_stream_t *stream = check_client(L);
  luaL_argcheck(L, !stream->data, 1, "a read is under way");
  stream->data = gmprt_lua_new_ticket(L);
  int error = uv_read_start(stream, on_allocate, on_read);
  if (error)
    on_read(stream, error, NULL);
  return gmprt_lua_wait_ticket(L, -1, timeout);
}

static void on_written(uv_write_t *request, int error) {
  if (error)
    gmprt_lua_fail(request->data, uv_strerror(error));
  else
    gmprt_lua_complete(request->data, gmprt_boolean(true));
  free(request);
}

/* client:write(text, timeout). The request has its own copy, as the goroutine may stop waiting. */
static int client_write(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 2, &size);
  gmprt_time timeout = gmprt_lua_check_duration(L, 3);
  uv_stream_t *stream = check_client(L);
  gmprt_lua_ticket *ticket = gmprt_lua_new_ticket(L);
  uv_write_t *request = malloc(sizeof *request + size);
  if (request) {
    uv_buf_t copy = {memcpy(request + 1, text, size), size};
    request->data = ticket;
    int error = uv_write(request, stream, &copy, 1, on_written);
    if (error)
      on_written(request, error);
  } else {
    gmprt_lua_fail(ticket, uv_strerror(UV_ENOMEM));
  }
  return gmprt_lua_wait_ticket(L, -1, timeout);
}

static void on_closed(uv_handle_t *handle) {
  if (handle->data)
    gmprt_lua_fail(handle->data, "closed");
  free(handle);
}

static int client_close(lua_State *L) {
  uv_handle_t **client = luaL_checkudata(L, 1, "client");
  if (*client)
    uv_close(*client, on_closed);
  *client = NULL;
  return 0;
}

/* Accepts a client, and calls gmp.go(serve, client). */
static int start_client(lua_State *L) {
  push_gmp_function("go");
  lua_getglobal(L, "serve");
  uv_tcp_t **client = lua_newuserdatauv(L, sizeof *client, 0);
  *client = calloc(1, sizeof **client);
  if (!*client)
    return luaL_error(L, "not enough memory");
  uv_tcp_init(listener.loop, *client);
  luaL_setmetatable(L, "client");
  if (uv_accept((uv_stream_t *)&listener, (uv_stream_t *)*client) == 0)
    lua_call(L, 2, 0);
  return 0;
}

static void on_connection(uv_stream_t *server, int error) {
  (void)server;
  if (!error) {
    lua_pushcfunction(state, start_client);
    call(0);
  }
}

/* Starting and stopping */

static void check(int error) {
  if (error) {
    fprintf(stderr, "uv_server: %s\n", uv_strerror(error));
    exit(1);
  }
}

static int open_script(lua_State *L) {
  static const luaL_Reg methods[] = {{"read", client_read},
                                     {"write", client_write},
                                     {"__close", client_close},
                                     {"__gc", client_close},
                                     {NULL, NULL}};
  luaL_openlibs(L);
  luaL_newmetatable(L, "client");
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  push_gmp_function("pollfd");
  lua_call(L, 0, 1);
  check(uv_poll_init(uv_default_loop(), &gmp_watcher, (int)luaL_checkinteger(L, -1)));
  check(uv_poll_start(&gmp_watcher, UV_READABLE, on_gmp_ready));
  return luaL_dofile(L, lua_touserdata(L, 1)) ? lua_error(L) : 0;
}

static void on_signal(uv_signal_t *watcher, int number) {
  (void)watcher, (void)number;
  uv_close((uv_handle_t *)&listener, NULL);
  uv_close((uv_handle_t *)&interrupt, NULL);
  uv_close((uv_handle_t *)&termination, NULL);
  uv_close((uv_handle_t *)&gmp_watcher, NULL); /* Before lua_close closes its descriptor. */
  lua_close(state);                            /* Stops the goroutines, and closes the clients. */
}

static void listen_on(uv_loop_t *loop, int port) {
  struct sockaddr_in address;
  int size = sizeof address;
  check(uv_ip4_addr("127.0.0.1", port, &address));
  check(uv_tcp_init(loop, &listener));
  check(uv_tcp_bind(&listener, (struct sockaddr *)&address, 0));
  check(uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_connection));
  check(uv_tcp_getsockname(&listener, (struct sockaddr *)&address, &size));
  printf("listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
  fflush(stdout);
}

int main(int argc, char **argv) {
  char *rest = "";
  long port = argc == 3 ? strtol(argv[2], &rest, 10) : 7000;
  if (argc < 2 || argc > 3 || *rest || port < 0 || port > UINT16_MAX) {
    fprintf(stderr, "usage: uv_server examples/libuv/server.lua [PORT]\n");
    return 2;
  }
  uv_loop_t *loop = uv_default_loop();
  state = luaL_newstate();
  check(loop && state ? 0 : UV_ENOMEM);
  lua_pushcfunction(state, open_script);
  lua_pushlightuserdata(state, argv[1]);
  if (lua_pcall(state, 1, 0, 0) != LUA_OK) {
    fprintf(stderr, "uv_server: %s\n", luaL_tolstring(state, -1, NULL));
    return 1;
  }
  signal(SIGPIPE, SIG_IGN);
  check(uv_signal_init(loop, &interrupt));
  check(uv_signal_init(loop, &termination));
  check(uv_signal_start(&interrupt, on_signal, SIGINT));
  check(uv_signal_start(&termination, on_signal, SIGTERM));
  listen_on(loop, (int)port);
  uv_run(loop, UV_RUN_DEFAULT);
  return uv_loop_close(loop) != 0;
}
