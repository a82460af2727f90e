/* endpoint.c: checks networks, addresses and socket options. The grammar is gmp.net.address. */
#include <limits.h>
#include <string.h>

#include "net/bindings.h"

/* Calls one of the grammar's functions on the argument at `index`. Leaves its first result on the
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

gmprt_endpoint gmprt_lua_check_host(lua_State *L, int index) {
  parse(L, index, "host", NULL);
  return (gmprt_endpoint){.host = lua_tostring(L, -1)};
}

gmprt_family gmprt_lua_check_network(lua_State *L, int index) {
  static const char *const names[] = {[GMPRT_IP] = "tcp",
                                      [GMPRT_IPV4] = "tcp4",
                                      [GMPRT_IPV6] = "tcp6",
                                      [GMPRT_UNIX] = "unix",
                                      NULL};
  parse(L, index, "network", NULL);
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

/* Options. Each of these leaves the option's value on the stack. */

static void refuse(lua_State *L, int index, const char *name, const char *expected) {
  luaL_argerror(L, index, lua_pushfstring(L, "option '%s' must be %s", name, expected));
}

static bool flag_option(lua_State *L, int index, const char *name, bool usual) {
  int type = lua_getfield(L, index, name);
  if (type != LUA_TNIL && type != LUA_TBOOLEAN)
    refuse(L, index, name, "true or false");
  return type == LUA_TNIL ? usual : lua_toboolean(L, -1);
}

static int size_option(lua_State *L, int index, const char *name) {
  if (lua_getfield(L, index, name) == LUA_TNIL)
    return 0;
  lua_Integer size = lua_tointeger(L, -1);
  if (size <= 0)
    refuse(L, index, name, "a positive integer");
  return size < INT_MAX ? (int)size : INT_MAX;
}

static gmprt_time keepalive_option(lua_State *L, int index) {
  int type = lua_getfield(L, index, "keepalive");
  if (type == LUA_TNIL || type == LUA_TBOOLEAN)
    return type == LUA_TNIL || lua_toboolean(L, -1) ? 0 : GMPRT_NEVER;
  gmprt_time silence = gmprt_lua_option_duration(L, lua_gettop(L), index, "keepalive");
  if (silence == 0)
    refuse(L, index, "keepalive", "a positive duration, or false for none");
  return silence;
}

gmprt_time gmprt_lua_check_socket_options(lua_State *L, int index, const char *const names[],
                                          gmprt_socket_options *out) {
  *out = (gmprt_socket_options){0};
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
