/* descriptor.c: the methods that connections, listeners and UDP sockets have in common. */
#include "net/bindings.h"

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

gmprt_time gmprt_lua_io_timeout(lua_State *L, int index, const gmprt_lua_handle *handle,
                                gmprt_direction direction) {
  if (!lua_isnoneornil(L, index))
    return gmprt_lua_check_duration(L, index);
  return gmprt_load_relaxed(&((gmprt_descriptor *)handle->object)->timeout[direction]);
}

gmprt_direction gmprt_lua_check_direction(lua_State *L, int index) {
  static const char *const modes[] = {[GMPRT_READ] = "r", [GMPRT_WRITE] = "w", NULL};
  return (gmprt_direction)luaL_checkoption(L, index, NULL, modes);
}

void gmprt_lua_push_name(lua_State *L, const gmprt_name *name) {
  if (name->family == GMPRT_UNIX)
    lua_pushstring(L, name->host);
  else
    lua_pushfstring(L, name->family == GMPRT_IPV6 ? "[%s]:%d" : "%s:%d", name->host, name->port);
}

static int descriptor_addr(lua_State *L) {
  gmprt_lua_handle *handle = check(L);
  gmprt_name name;
  gmprt_status status = gmprt_socket_name(handle->object, &name);
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, handle->heap, status, NULL);
  gmprt_lua_push_name(L, &name);
  return 1;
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
