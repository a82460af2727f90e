/* net.c: the functions of gmp.net, and the checks of their addresses and options. */
#include "net/bindings.h"

/* Calls a function of gmp.net.address on the argument at `index`. Leaves its first result on the
 * stack, and returns its second. */
static lua_Integer parse(lua_State *L, int index, const char *function, const char *transport) {
  luaL_checkstring(L, index);
  gmprt_lua_require(L, "gmp.net.address");
  lua_getfield(L, -1, function);
  lua_remove(L, -2);
  lua_pushvalue(L, index);
  lua_pushstring(L, transport);
  lua_call(L, 2, 2);
  luaL_argcheck(L, !lua_isnil(L, -2), index, lua_tostring(L, -1));
  lua_Integer second = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return second;
}

gmprt_endpoint gmprt_lua_check_endpoint(lua_State *L, int index, gmprt_family family,
                                        const char *transport) {
  gmprt_endpoint endpoint = {.family = family};
  if (family == GMPRT_UNIX) {
    size_t length;
    const char *path = luaL_checklstring(L, index, &length);
    luaL_argcheck(L, length > 0, index, "path must not be empty");
    luaL_argcheck(L, strlen(path) == length, index, "path contains a zero byte");
    lua_pushvalue(L, index);
  } else {
    endpoint.port = (uint16_t)parse(L, index, "split", transport);
  }
  endpoint.host = lua_tostring(L, -1);
  return endpoint;
}

static gmprt_family check_network(lua_State *L) {
  static const char *const names[] = {[GMPRT_IP] = "tcp",
                                      [GMPRT_IPV4] = "tcp4",
                                      [GMPRT_IPV6] = "tcp6",
                                      [GMPRT_UNIX] = "unix",
                                      NULL};
  parse(L, 1, "network", NULL);
  int family = luaL_checkoption(L, -1, NULL, names);
  lua_pop(L, 1);
  return (gmprt_family)family;
}

void gmprt_lua_push_lookup(lua_State *L, gmprt_lua_heap *heap, gmprt_endpoint endpoint,
                           bool passive) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_blocking_call_class);
  gmprt_lua_handle_set(handle, gmprt_lookup_start(heap->base.rt, endpoint, passive));
  if (!handle->object)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  lua_remove(L, -2);
}

/* Options. These may leave values on the stack. */

static bool flag_option(lua_State *L, int index, const char *name, bool usual) {
  int type = lua_getfield(L, index, name);
  if (type != LUA_TNIL && type != LUA_TBOOLEAN)
    luaL_argerror(L, index, lua_pushfstring(L, "option '%s' must be true or false", name));
  return type == LUA_TNIL ? usual : lua_toboolean(L, -1);
}

static int size_option(lua_State *L, int index, const char *name) {
  lua_Integer size = gmprt_lua_option_count(L, index, name, LUA_MAXINTEGER, 0);
  return size < INT_MAX ? (int)size : INT_MAX;
}

static gmprt_time keepalive_option(lua_State *L, int index) {
  int type = lua_getfield(L, index, "keepalive");
  if (type == LUA_TNIL || type == LUA_TBOOLEAN)
    return type == LUA_TNIL || lua_toboolean(L, -1) ? 0 : GMPRT_NEVER;
  gmprt_time silence = gmprt_lua_option_duration(L, lua_gettop(L), index, "keepalive");
  luaL_argcheck(L, silence > 0, index,
                "option 'keepalive' must be a positive duration, or false for none");
  return silence;
}

/* Reads those of the options that `names` allows. Returns the option "timeout". */
static gmprt_time check_options(lua_State *L, int index, const char *const names[],
                                gmprt_socket_options *out) {
  if (!gmprt_lua_check_options(L, index, names))
    return GMPRT_NEVER;
  int top = lua_gettop(L);
  out->keepalive = keepalive_option(L, index);
  out->backlog = size_option(L, index, "backlog");
  out->send_buffer = size_option(L, index, "send_buffer");
  out->receive_buffer = size_option(L, index, "receive_buffer");
  out->delay = !flag_option(L, index, "nodelay", true);
  out->no_reuse_address = !flag_option(L, index, "reuseaddr", true);
  out->reuse_port = flag_option(L, index, "reuseport", false);
  out->broadcast = flag_option(L, index, "broadcast", false);
  gmprt_time timeout = GMPRT_NEVER;
  if (lua_getfield(L, index, "timeout") != LUA_TNIL)
    timeout = gmprt_lua_option_duration(L, lua_gettop(L), index, "timeout");
  lua_settop(L, top);
  return timeout;
}

/* net.listen and net.udp */

/* Their stack, and that of net.dial, once the arguments are checked. Of the dialer, they use only
 * the options and the lookup. */
enum { ADDRESS = 1, DIALER, LOOKUP, RESULT };

/* The arguments are the address, at `index`, and the options. `then` follows the lookup. */
static int open_socket(lua_State *L, int index, gmprt_family family, const gmprt_lua_class *class,
                       const char *const options[], gmprt_lua_then then) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_settop(L, index + 1);
  gmprt_dialer *dialer = lua_newuserdatauv(L, sizeof *dialer, 0);
  *dialer = (gmprt_dialer){0};
  const char *transport = class == &gmprt_lua_udp_class ? "udp" : "tcp";
  gmprt_endpoint endpoint = gmprt_lua_check_endpoint(L, index, family, transport);
  dialer->deadline = gmprt_io_deadline(check_options(L, index + 1, options, &dialer->options));
  gmprt_lua_push_lookup(L, heap, endpoint, class != &gmprt_lua_conn_class);
  gmprt_lua_handle_new(L, heap, class);
  lua_remove(L, index + 1);
  if (index > ADDRESS)
    lua_remove(L, ADDRESS);
  dialer->lookup = gmprt_lua_object_at(L, LOOKUP);
  return gmprt_lua_blocking_call_await(L, heap, LOOKUP, dialer->deadline, then);
}

static int finish_opening(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_release_at(L, LOOKUP);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, lua_tostring(L, ADDRESS));
}

static int binding(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  const gmprt_dialer *dialer = lua_touserdata(L, DIALER);
  gmprt_lua_handle *result = lua_touserdata(L, RESULT);
  gmprt_socket_type type =
      result->class == &gmprt_lua_udp_class ? GMPRT_SOCKET_DATAGRAM : GMPRT_SOCKET_STREAM;
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status == GMPRT_OK)
    gmprt_lua_handle_set(result, gmprt_socket_new(dialer->lookup, type, &dialer->options, &status));
  return finish_opening(L, heap, status);
}

static int net_listen(lua_State *L) {
  static const char *const options[] = {"backlog",   "keepalive", "nodelay",     "receive_buffer",
                                        "reuseaddr", "reuseport", "send_buffer", NULL};
  return open_socket(L, 2, check_network(L), &gmprt_lua_listener_class, options, binding);
}

static int net_udp(lua_State *L) {
  static const char *const options[] = {"broadcast", "receive_buffer", "reuseport", "send_buffer",
                                        NULL};
  return open_socket(L, 1, GMPRT_IP, &gmprt_lua_udp_class, options, binding);
}

/* net.dial. The result's handle owns the socket that is being connected, in case the goroutine is
 * never resumed. */

static int connecting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken);

static int keep_dialing(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_dialer *dialer = lua_touserdata(L, DIALER);
  gmprt_lua_handle_set(lua_touserdata(L, RESULT), dialer->conn);
  while (status == GMPRT_PENDING) {
    gmprt_lua_park(L, heap, connecting);
    status = gmprt_dial_continue(dialer, gmprt_wait_end(dialer->g));
    gmprt_lua_handle_set(lua_touserdata(L, RESULT), dialer->conn);
  }
  return finish_opening(L, heap, status);
}

static int connecting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  return keep_dialing(L, heap, gmprt_dial_continue(lua_touserdata(L, DIALER), woken));
}

static int dialing(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_dialer *dialer = lua_touserdata(L, DIALER);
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
  return open_socket(L, 2, check_network(L), &gmprt_lua_conn_class, options, dialing);
}

/* net.resolve. The stack is the host and its lookup. */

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
  gmprt_time deadline = gmprt_io_deadline(luaL_opt(L, gmprt_lua_check_duration, 2, GMPRT_NEVER));
  lua_settop(L, 1);
  parse(L, 1, "host", NULL);
  gmprt_lua_push_lookup(L, heap, (gmprt_endpoint){.host = lua_tostring(L, -1)}, true);
  return gmprt_lua_blocking_call_await(L, heap, 2, deadline, listing);
}

static int net_wait(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  int is_integer;
  lua_Integer number = lua_tointegerx(L, 1, &is_integer);
  luaL_argcheck(L, is_integer && number >= 0 && number <= INT_MAX, 1,
                "a descriptor's number expected");
  gmprt_fd fd = gmprt_fd_from_number(number);
  gmprt_direction direction = gmprt_lua_check_direction(L, 2);
  gmprt_time timeout = luaL_opt(L, gmprt_lua_check_duration, 3, GMPRT_NEVER);
  gmprt_lua_blocker(L, heap);
  gmprt_status status = gmprt_fd_check(fd, direction);
  if (status != GMPRT_PENDING || timeout == 0)
    return gmprt_lua_io_result(L, heap, status == GMPRT_PENDING ? GMPRT_TIMEOUT : status);
  lua_settop(L, 0);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_descriptor_class);
  gmprt_descriptor *descriptor = NULL;
  status = gmprt_foreign_new(heap->base.rt, fd, &descriptor);
  gmprt_lua_handle_set(handle, descriptor);
  if (status != GMPRT_OK)
    return gmprt_lua_io_result(L, heap, status);
  return gmprt_lua_wait_ready(L, heap, direction, timeout);
}

int gmprt_lua_open_net(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"listen", net_listen}, {"dial", net_dial},
      {"udp", net_udp},       {"resolve", net_resolve},
      {"wait", net_wait},     {"serve", gmprt_lua_net_serve},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
