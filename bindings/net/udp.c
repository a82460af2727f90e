/* udp.c: the methods of a UDP socket. */
#include "net/bindings.h"

/* The stack of sendto. */
enum { SOCKET = 1, DATA, ADDRESS, LOOKUP, DEADLINE };

static int sending(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_datagram datagram = {.io = gmprt_udp_send_io(gmprt_lua_object_at(L, SOCKET)),
                             .to = gmprt_lua_object_at(L, LOOKUP)};
  datagram.bytes = lua_tolstring(L, DATA, &datagram.size);
  gmprt_status status = gmprt_lua_io_run(L, heap, &datagram.io, woken, sending);
  gmprt_io_end(&datagram.io);
  gmprt_lua_release_at(L, LOOKUP);
  return gmprt_lua_io_result(L, heap, status);
}

static int resolved(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_status status = gmprt_lua_blocking_call_result(L, LOOKUP, waited);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, lua_tostring(L, ADDRESS));
  return gmprt_lua_io_start_until(L, heap, lua_tointeger(L, DEADLINE), sending);
}

static int udp_sendto(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, SOCKET, &gmprt_lua_udp_class);
  gmprt_lua_heap *heap = handle->heap;
  luaL_checkstring(L, DATA);
  gmprt_time timeout = gmprt_lua_io_timeout(L, ADDRESS + 1, handle, GMPRT_WRITE);
  gmprt_time deadline = gmprt_io_deadline(timeout);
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
  gmprt_lua_push_name(L, &name);
  return 2;
}

static int udp_recvfrom(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, SOCKET, &gmprt_lua_udp_class);
  return gmprt_lua_io_start(L, handle->heap, gmprt_lua_io_timeout(L, 2, handle, GMPRT_READ),
                            receiving);
}

static const luaL_Reg methods[] = {
    {"sendto", udp_sendto}, {"recvfrom", udp_recvfrom}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_udp_class = {
    .name = "gmp.udp", .methods = methods, .parent = &gmprt_lua_descriptor_class};
