/* net.c: the functions of gmp.net. */
#include <limits.h>

#include "net/bindings.h"

/* The stack of listen, udp and dial, once their arguments are checked. REQUEST holds a dialer, of
 * which listen and udp use only the options and the lookup. */
enum { ADDRESS = 1, REQUEST, LOOKUP, RESULT };

typedef struct socket_kind {
  const gmprt_lua_class *class;
  const char *transport;
  const char *const *options;
  bool passive;
  gmprt_lua_then resolved;
} socket_kind;

/* The arguments are the address, at `index`, and the options. */
static int open_socket(lua_State *L, int index, gmprt_family family, const socket_kind *kind) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_settop(L, index + 1);
  gmprt_dialer *request = lua_newuserdatauv(L, sizeof *request, 0);
  *request = (gmprt_dialer){0};
  gmprt_endpoint endpoint = gmprt_lua_check_endpoint(L, index, family, kind->transport);
  gmprt_time timeout =
      gmprt_lua_check_socket_options(L, index + 1, kind->options, &request->options);
  request->deadline = gmprt_io_deadline(timeout);
  gmprt_lua_push_lookup(L, heap, endpoint, kind->passive);
  gmprt_lua_handle_new(L, heap, kind->class);
  lua_remove(L, index + 1);
  if (index > ADDRESS)
    lua_remove(L, ADDRESS);
  request->lookup = gmprt_lua_object_at(L, LOOKUP);
  return gmprt_lua_blocking_call_await(L, heap, LOOKUP, request->deadline, kind->resolved);
}

static void set_result(lua_State *L, void *socket) {
  gmprt_lua_handle_set(lua_touserdata(L, RESULT), socket);
}

static int finish_opening(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_release_at(L, LOOKUP);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, lua_tostring(L, ADDRESS));
}

/* net.listen */

static int listening(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  const gmprt_dialer *request = lua_touserdata(L, REQUEST);
  gmprt_listener *listener = NULL;
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status == GMPRT_OK)
    status = gmprt_listener_new(request->lookup, &request->options, &listener);
  set_result(L, listener);
  return finish_opening(L, heap, status);
}

static int net_listen(lua_State *L) {
  static const char *const options[] = {"backlog",   "keepalive", "nodelay",     "receive_buffer",
                                        "reuseaddr", "reuseport", "send_buffer", NULL};
  static const socket_kind kind = {&gmprt_lua_listener_class, "tcp", options, true, listening};
  return open_socket(L, 2, gmprt_lua_check_network(L, 1), &kind);
}

/* net.udp */

static int binding(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  const gmprt_dialer *request = lua_touserdata(L, REQUEST);
  gmprt_udp *udp = NULL;
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status == GMPRT_OK)
    status = gmprt_udp_new(request->lookup, &request->options, &udp);
  set_result(L, udp);
  return finish_opening(L, heap, status);
}

static int net_udp(lua_State *L) {
  static const char *const options[] = {"broadcast", "receive_buffer", "reuseport", "send_buffer",
                                        NULL};
  static const socket_kind kind = {&gmprt_lua_udp_class, "udp", options, true, binding};
  return open_socket(L, 1, GMPRT_IP, &kind);
}

/* net.dial. The result's handle owns the socket that is being connected, in case the goroutine is
 * never resumed. */

static int connecting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken);

static int keep_dialing(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_dialer *dialer = lua_touserdata(L, REQUEST);
  set_result(L, dialer->conn);
  while (status == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, connecting);
    status = gmprt_dial_continue(dialer, gmprt_wait_end(dialer->g));
    set_result(L, dialer->conn);
  }
  return finish_opening(L, heap, status);
}

static int connecting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  return keep_dialing(L, heap, gmprt_dial_continue(lua_touserdata(L, REQUEST), woken));
}

static int dialing(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_dialer *dialer = lua_touserdata(L, REQUEST);
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status != GMPRT_OK)
    return finish_opening(L, heap, status);
  dialer->g = heap->base.current;
  status = gmprt_dial_begin(dialer);
  if (gmprt_is_shortage(status)) {
    lua_gc(L, LUA_GCCOLLECT); /* Closes the connections that nobody holds. */
    status = gmprt_dial_begin(dialer);
  }
  return keep_dialing(L, heap, status);
}

static int net_dial(lua_State *L) {
  static const char *const options[] = {"keepalive",   "nodelay", "receive_buffer",
                                        "send_buffer", "timeout", NULL};
  static const socket_kind kind = {&gmprt_lua_conn_class, "tcp", options, false, dialing};
  return open_socket(L, 2, gmprt_lua_check_network(L, 1), &kind);
}

/* net.resolve. The stack is the host and its lookup. */

static gmprt_time optional_timeout(lua_State *L, int index) {
  return lua_isnoneornil(L, index) ? GMPRT_NEVER : gmprt_lua_check_duration(L, index);
}

static int listing(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_status status = gmprt_lua_blocking_call_result(L, 2, waited);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, lua_tostring(L, 1));
  const gmprt_lookup *lookup = gmprt_lua_object_at(L, 2);
  lua_newtable(L);
  for (size_t i = 0; i < lookup->count; i++) {
    gmprt_name name;
    gmprt_address_name(&lookup->addresses[i], &name);
    lua_pushstring(L, name.host);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  gmprt_lua_release_at(L, 2);
  return 1;
}

static int net_resolve(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_time deadline = gmprt_io_deadline(optional_timeout(L, 2));
  lua_settop(L, 1);
  gmprt_lua_push_lookup(L, heap, gmprt_lua_check_host(L, 1), true);
  return gmprt_lua_blocking_call_await(L, heap, 2, deadline, listing);
}

/* net.wait. The stack is the direction, and a handle to a duplicate of the descriptor. */

static int waiting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_io io = gmprt_readiness_io(gmprt_lua_object_at(L, 2), (gmprt_direction)lua_tointeger(L, 1));
  gmprt_status status = gmprt_lua_io_run(L, heap, &io, woken, waiting);
  gmprt_io_end(&io);
  gmprt_lua_release_at(L, 2);
  return gmprt_lua_io_result(L, heap, status);
}

static int net_wait(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  int is_integer;
  lua_Integer number = lua_tointegerx(L, 1, &is_integer);
  luaL_argcheck(L, is_integer && number >= 0 && number <= INT_MAX, 1,
                "a descriptor's number expected");
  gmprt_fd fd = gmprt_fd_from_number(number);
  gmprt_direction direction = gmprt_lua_check_direction(L, 2);
  gmprt_time timeout = optional_timeout(L, 3);
  gmprt_lua_blocker(L, heap);
  gmprt_status status = gmprt_fd_check(fd, direction);
  if (status != GMPRT_PENDING || timeout == 0)
    return gmprt_lua_io_result(L, heap, status == GMPRT_PENDING ? GMPRT_TIMEOUT : status);
  lua_settop(L, 0);
  lua_pushinteger(L, direction);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_descriptor_class);
  gmprt_descriptor *descriptor = NULL;
  status = gmprt_foreign_new(heap->base.rt, fd, &descriptor);
  gmprt_lua_handle_set(handle, descriptor);
  if (status != GMPRT_OK)
    return gmprt_lua_io_result(L, heap, status);
  return gmprt_lua_io_start(L, heap, timeout, waiting);
}

int gmprt_lua_open_net(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"listen", net_listen},   {"dial", net_dial}, {"udp", net_udp},
      {"resolve", net_resolve}, {"wait", net_wait}, {NULL, NULL},
  };
  luaL_newlib(L, functions);
  gmprt_lua_require(L, "gmp.net.server");
  lua_getfield(L, -1, "serve");
  lua_setfield(L, -3, "serve");
  lua_pop(L, 1);
  return 1;
}
