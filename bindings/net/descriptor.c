/* descriptor.c: the methods that every descriptor has, and those of listeners and UDP sockets. */
#include "net/bindings.h"
#include "shared/buffer.h"

static gmprt_lua_handle *check(lua_State *L) {
  return gmprt_lua_check(L, 1, &gmprt_lua_descriptor_class);
}

static int descriptor_close(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_descriptor_close(&handle->heap->base, (gmprt_descriptor *)handle->object);
  lua_pushboolean(L, true);
  return 1;
}

static gmprt_time check_timeout(lua_State *L, int index) {
  return lua_toboolean(L, index) ? gmprt_lua_check_duration(L, index) : GMPRT_NEVER;
}

static int descriptor_settimeout(lua_State *L) {
  gmprt_descriptor *descriptor = (gmprt_descriptor *)check(L)->object;
  gmprt_time read = check_timeout(L, 2);
  gmprt_time write = lua_isnone(L, 3) ? read : check_timeout(L, 3);
  gmprt_store_relaxed(&descriptor->timeout[GMPRT_READ], read);
  gmprt_store_relaxed(&descriptor->timeout[GMPRT_WRITE], write);
  lua_pushboolean(L, true);
  return 1;
}

gmprt_time gmprt_lua_io_deadline(lua_State *L, int index, const gmprt_lua_handle *handle,
                                 gmprt_direction direction) {
  gmprt_time usual = gmprt_load_relaxed(&((gmprt_descriptor *)handle->object)->timeout[direction]);
  return gmprt_io_deadline(luaL_opt(L, gmprt_lua_check_duration, index, usual));
}

gmprt_direction gmprt_lua_check_direction(lua_State *L, int index) {
  static const char *const modes[] = {[GMPRT_READ] = "r", [GMPRT_WRITE] = "w", NULL};
  return (gmprt_direction)luaL_checkoption(L, index, NULL, modes);
}

int gmprt_lua_name_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                          const gmprt_name *name) {
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  if (name->family == GMPRT_UNIX)
    lua_pushstring(L, name->host);
  else
    lua_pushfstring(L, name->family == GMPRT_IPV6 ? "[%s]:%d" : "%s:%d", name->host, name->port);
  return 1;
}

static int descriptor_addr(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_name name;
  return gmprt_lua_name_result(L, handle->heap, gmprt_socket_name(handle->object, &name), &name);
}

static int descriptor_fd(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_descriptor *descriptor = (gmprt_descriptor *)handle->object;
  gmprt_status status = gmprt_descriptor_pin(descriptor);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, handle->heap, status, NULL);
  gmprt_descriptor_unpin(descriptor);
  lua_pushinteger(L, gmprt_fd_number(descriptor->fd));
  return 1;
}

static const luaL_Reg methods[] = {
    {"close", descriptor_close}, {"settimeout", descriptor_settimeout}, {"addr", descriptor_addr},
    {"fd", descriptor_fd},       {"__close", descriptor_close},         {NULL, NULL},
};

const gmprt_lua_class gmprt_lua_descriptor_class = {.name = "gmp.descriptor", .methods = methods};

/* Index 2 is the direction. A duplicate of the fd serves one wait, and must not outlast it. */
static int waiting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_io io = gmprt_readiness_io(gmprt_lua_object_at(L, 1), (gmprt_direction)lua_tointeger(L, 2));
  gmprt_status status = gmprt_lua_io_run(L, heap, &io, woken, waiting);
  gmprt_io_end(&io);
  if (!io.descriptor->borrowed)
    gmprt_lua_release_at(L, 1);
  return gmprt_lua_io_result(L, heap, status);
}

int gmprt_lua_wait_ready(lua_State *L, gmprt_lua_heap *heap, gmprt_direction direction,
                         gmprt_time timeout) {
  lua_settop(L, 1);
  lua_pushinteger(L, direction);
  return gmprt_lua_io_start(L, heap, gmprt_io_deadline(timeout), waiting);
}

/* watcher:wait("r" or "w", timeout) */
static int watcher_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_watcher_class);
  gmprt_direction direction = gmprt_lua_check_direction(L, 2);
  return gmprt_lua_wait_ready(L, handle->heap, direction, gmprt_lua_check_duration(L, 3));
}

static const luaL_Reg watcher_methods[] = {{"wait", watcher_wait}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_watcher_class = {
    .name = "gmp.watcher", .methods = watcher_methods, .stays = true};

void *gmprt_lua_new_watcher(lua_State *L, int fd) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_watcher_class);
  gmprt_lua_handle_set(handle, gmprt_borrowed_new(heap->base.rt, gmprt_fd_from_number(fd)));
  if (!handle->object)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  return handle->object;
}

/* Index 2 is the handle that will hold the connection. */
static int accepting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_acceptance acceptance = {.io = gmprt_accept_io(gmprt_lua_object_at(L, 1))};
  gmprt_status status = gmprt_lua_io_run(L, heap, &acceptance.io, woken, accepting);
  gmprt_io_end(&acceptance.io);
  if (status == GMPRT_OK) {
    gmprt_lua_handle_set(lua_touserdata(L, 2), acceptance.conn);
    return 1;
  }
  if (gmprt_is_shortage(status))
    lua_gc(L, LUA_GCCOLLECT); /* Closes the connections that nobody holds. */
  return gmprt_lua_io_fail(L, heap, status, NULL);
}

static int listener_accept(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &gmprt_lua_listener_class);
  gmprt_time deadline = gmprt_lua_io_deadline(L, 2, handle, GMPRT_READ);
  lua_settop(L, 1);
  gmprt_lua_handle_new(L, handle->heap, &gmprt_lua_conn_class);
  return gmprt_lua_io_start(L, handle->heap, deadline, accepting);
}

static const luaL_Reg listener_methods[] = {
    {"accept", listener_accept}, {"draining", gmprt_lua_listener_draining}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_listener_class = {
    .name = "gmp.listener", .methods = listener_methods, .parent = &gmprt_lua_descriptor_class};

/* The stack of sendto. */
enum { SOCKET = 1, DATA, ADDRESS, LOOKUP, DEADLINE };

static int sending(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_datagram datagram = {.io = gmprt_udp_send_io(gmprt_lua_object_at(L, SOCKET)),
                             .to = gmprt_lua_object_at(L, LOOKUP)};
  datagram.bytes = gmprt_lua_check_bytes(L, DATA, &datagram.size);
  gmprt_status status = gmprt_lua_io_run(L, heap, &datagram.io, woken, sending);
  gmprt_io_end(&datagram.io);
  gmprt_lua_release_at(L, LOOKUP);
  return gmprt_lua_io_result(L, heap, status);
}

static int resolved(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, lua_tostring(L, ADDRESS));
  return gmprt_lua_io_start(L, heap, lua_tointeger(L, DEADLINE), sending);
}

static int udp_sendto(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, SOCKET, &gmprt_lua_udp_class);
  gmprt_lua_heap *heap = handle->heap;
  size_t size;
  gmprt_lua_check_bytes(L, DATA, &size);
  gmprt_time deadline = gmprt_lua_io_deadline(L, ADDRESS + 1, handle, GMPRT_WRITE);
  lua_settop(L, ADDRESS);
  gmprt_lua_push_lookup(L, heap, gmprt_lua_check_endpoint(L, ADDRESS, GMPRT_IP, "udp"), false);
  lua_pushinteger(L, deadline);
  return gmprt_lua_blocking_call_await(L, heap, LOOKUP, deadline, resolved);
}

static int receiving(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_datagram datagram = {.io = gmprt_udp_receive_io(gmprt_lua_object_at(L, SOCKET))};
  gmprt_status status = gmprt_lua_io_run(L, heap, &datagram.io, woken, receiving);
  if (status == GMPRT_OK)
    status = gmprt_lua_io_push(L, heap, datagram.bytes, datagram.size);
  gmprt_io_end(&datagram.io);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  gmprt_name name;
  gmprt_address_name(&datagram.from, &name);
  return 1 + gmprt_lua_name_result(L, heap, status, &name);
}

static int udp_recvfrom(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, SOCKET, &gmprt_lua_udp_class);
  return gmprt_lua_io_start(L, handle->heap, gmprt_lua_io_deadline(L, 2, handle, GMPRT_READ),
                            receiving);
}

static const luaL_Reg udp_methods[] = {
    {"sendto", udp_sendto}, {"recvfrom", udp_recvfrom}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_udp_class = {
    .name = "gmp.udp", .methods = udp_methods, .parent = &gmprt_lua_descriptor_class};
