/* socket.c: gmp.socket.native, which is what the adapters of LuaSocket need from C: waiting for a
 * descriptor that stays LuaSocket's, and looking up names in its terms. */
#include "luasocket/luasocket.h"

/* watch(fd). Unwatch it before the descriptor closes. Being younger than the socket, a watcher is
 * also finalized before it. */
static int watch(lua_State *L) {
  gmprt_lua_new_watcher(L, (int)luaL_checkinteger(L, 1));
  return 1;
}

/* unwatch(watcher) takes nil, and one that has been finalized. */
static int unwatch(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  if (gmprt_lua_handle_is(handle, &gmprt_lua_watcher_class))
    gmprt_descriptor_close(&handle->heap->base, (gmprt_descriptor *)handle->object);
  return 0;
}

static int may_wait(lua_State *L) {
  lua_pushboolean(L, gmprt_lua_may_wait(gmprt_lua_heap_of(L)) == GMPRT_OK);
  return 1;
}

static int should_yield(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_pushboolean(L, gmprt_heap_slice_is_over(&heap->base) && gmprt_lua_may_wait(heap) == GMPRT_OK);
  return 1;
}

/* A number that changes whenever the heap switches goroutines. */
static int switches(lua_State *L) {
  lua_pushinteger(L, gmprt_lua_heap_of(L)->base.switches);
  return 1;
}

static int scope(lua_State *L) {
  lua_pushinteger(L, gmprt_lua_heap_of(L)->timeouts_begun);
  return 1;
}

/* cancel_unwinds(scope) */
static int cancel_unwinds(lua_State *L) {
  lua_pushboolean(L, gmprt_lua_cancel_unwinds(gmprt_lua_heap_of(L), luaL_checkinteger(L, 1)));
  return 1;
}

/* Real seconds, whichever clock gmp.now shows. */
static int real_time(lua_State *L) {
  lua_pushnumber(L, gmprt_seconds(gmprt_clock()));
  return 1;
}

/* LuaSec sends its closing alert in blocking mode, from its finalizer too. After this call, that
 * write gives up at once. */
static int never_block(lua_State *L) {
  gmprt_socket_never_block_writes(gmprt_fd_from_number(luaL_checkinteger(L, 1)));
  return 0;
}

/* connect_failure(fd) gives the system's reason, or nothing if connecting again will tell. */
static int connect_failure(lua_State *L) {
  gmprt_status status = gmprt_socket_connect_failure(gmprt_fd_from_number(luaL_checkinteger(L, 1)));
  if (status != GMPRT_OK)
    lua_pushstring(L, gmprt_strerror(status));
  return status != GMPRT_OK;
}

static int fail_with(lua_State *L, const char *reason) {
  luaL_pushfail(L);
  lua_pushstring(L, reason);
  return 2;
}

/* In LuaSocket's words. */
static int fail_lookup(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_NO_HOST)
    return fail_with(L, "host or service not provided, or not known");
  if (status == GMPRT_NO_ANSWER)
    return fail_with(L, "temporary failure in name resolution");
  return gmprt_lua_io_fail(L, heap, status, NULL);
}

static int listing(lua_State *L, gmprt_lua_heap *heap, gmprt_status waited) {
  gmprt_status status = gmprt_lua_blocking_call_result(L, 2, waited);
  if (status != GMPRT_OK)
    return fail_lookup(L, heap, status);
  const gmprt_lookup *lookup = gmprt_lua_object_at(L, 2);
  lua_newtable(L);
  for (size_t i = 0; i < lookup->count; i++) {
    gmprt_name name;
    gmprt_address_literal(&lookup->addresses[i], name.host, sizeof name.host);
    lua_createtable(L, 0, 2);
    gmprt_lua_set_string(
        L, "family", gmprt_address_family(&lookup->addresses[i]) == GMPRT_IPV4 ? "inet" : "inet6");
    gmprt_lua_set_string(L, "addr", name.host);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  gmprt_lua_release_at(L, 2);
  return 1;
}

/* As socket.dns.getaddrinfo, for a host that is not empty. */
static int addresses(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_endpoint endpoint = {.family = GMPRT_IP, .host = luaL_checkstring(L, 1)};
  lua_settop(L, 1);
  lua_pushvalue(L, 1);
  gmprt_lua_push_lookup(L, heap, endpoint, true);
  return gmprt_lua_blocking_call_await(L, heap, 2, GMPRT_NEVER, listing);
}

/* Runs `call` off the heap for the host at index 1, and returns the lists that it makes. */
static int resolve_lists(lua_State *L, gmprt_lua_request_call call, int list_count) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_request *request = gmprt_lua_request_push(L, heap, call, luaL_checkstring(L, 1), "");
  gmprt_status status =
      gmprt_lua_blocking_call_run(L, heap, &request->blocking_call, GMPRT_LUA_LOOKS);
  if (status == GMPRT_NO_HOST && request->data.bytes)
    return fail_with(L, request->data.bytes);
  if (status != GMPRT_OK)
    return fail_lookup(L, heap, status);
  for (int i = 0; i < list_count; i++)
    gmprt_lua_request_push_list(L, request);
  return list_count;
}

static gmprt_status call_names(gmprt_lua_request *request) {
  return gmprt_resolve_names(request->path, &request->data);
}

static gmprt_status call_host_entry(gmprt_lua_request *request) {
  return gmprt_resolve_host_entry(request->path, &request->data);
}

/* As socket.dns.getnameinfo, for a host alone. */
static int names(lua_State *L) { return resolve_lists(L, call_names, 1); }

/* host_entry(name or address) gives three lists: the name, the aliases and the addresses. */
static int host_entry(lua_State *L) { return resolve_lists(L, call_host_entry, 3); }

int gmprt_lua_open_socket_native(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"install", gmprt_lua_sockets_install},
      {"records", gmprt_lua_sockets_records},
      {"is_socket", gmprt_lua_sockets_is_socket},
      {"watch", watch},
      {"unwatch", unwatch},
      {"may_wait", may_wait},
      {"should_yield", should_yield},
      {"switches", switches},
      {"scope", scope},
      {"cancel_unwinds", cancel_unwinds},
      {"real_time", real_time},
      {"connect_failure", connect_failure},
      {"never_block", never_block},
      {"addresses", addresses},
      {"names", names},
      {"host_entry", host_entry},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  gmprt_lua_set_string(L, "UNREAD_REPLY", gmprt_strerror(GMPRT_UNREAD_REPLY));
  return 1;
}
