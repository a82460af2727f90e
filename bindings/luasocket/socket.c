/* socket.c: gmp.socket.native, which is what the adapters of LuaSocket need from C: waiting for a
 * descriptor that stays LuaSocket's, and looking up names in its terms. */
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "luasocket/luasocket.h"

/* Watchers */

static const gmprt_lua_class watcher_class;

static int waiting(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
  gmprt_io io = gmprt_readiness_io(gmprt_lua_object_at(L, 1), (gmprt_direction)lua_tointeger(L, 2));
  gmprt_status status = gmprt_lua_io_run(L, heap, &io, woken, waiting);
  gmprt_io_end(&io);
  return gmprt_lua_io_result(L, heap, status);
}

/* watcher:wait("r" or "w", timeout) */
static int watcher_wait(lua_State *L) {
  static const char *const modes[] = {[GMPRT_READ] = "r", [GMPRT_WRITE] = "w", NULL};
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &watcher_class);
  int direction = luaL_checkoption(L, 2, NULL, modes);
  gmprt_time timeout = gmprt_lua_check_duration(L, 3);
  lua_settop(L, 1);
  lua_pushinteger(L, direction);
  return gmprt_lua_io_start(L, handle->heap, timeout, waiting);
}

static const luaL_Reg methods[] = {{"wait", watcher_wait}, {NULL, NULL}};
static const gmprt_lua_class watcher_class = {
    .name = "gmp.watcher", .methods = methods, .stays = true};

/* watch(fd). Unwatch it before the descriptor closes. Being younger than the socket, a watcher is
 * also finalized before it. */
static int watch(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  int fd = (int)luaL_checkinteger(L, 1);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &watcher_class);
  gmprt_lua_handle_set(handle, gmprt_borrowed_new(heap->base.rt, fd));
  return handle->object ? 1 : gmprt_lua_raise(L, heap, GMPRT_NOMEM);
}

/* unwatch(watcher) takes nil, and one that has been finalized. */
static int unwatch(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, 1);
  if (gmprt_lua_handle_is(handle, &watcher_class))
    gmprt_descriptor_close(&handle->heap->base, (gmprt_descriptor *)handle->object);
  return 0;
}

/* The running goroutine */

static int may_wait(lua_State *L) {
  lua_pushboolean(L, gmprt_lua_may_wait(gmprt_lua_heap_of(L)) == GMPRT_OK);
  return 1;
}

static int should_give_way(lua_State *L) {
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

/* LuaSec says farewell in blocking mode, from its finalizer too. This makes that give up at once.
 */
static int never_block(lua_State *L) {
  struct timeval least = {.tv_usec = 1};
  setsockopt((int)luaL_checkinteger(L, 1), SOL_SOCKET, SO_SNDTIMEO, &least, sizeof least);
  return 0;
}

/* Names */

static int fail_with(lua_State *L, const char *reason) {
  luaL_pushfail(L);
  lua_pushstring(L, reason);
  return 2;
}

static void push_address(lua_State *L, const gmprt_address *address) {
  char text[NI_MAXHOST] = "";
  getnameinfo(&address->as.any, address->size, text, sizeof text, NULL, 0, NI_NUMERICHOST);
  lua_createtable(L, 0, 2);
  lua_pushstring(L, address->as.any.sa_family == AF_INET ? "inet" : "inet6");
  lua_setfield(L, -2, "family");
  lua_pushstring(L, text);
  lua_setfield(L, -2, "addr");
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
    push_address(L, &lookup->addresses[i]);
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

/* Makes `data` a name for each address of the host `path`. */
static gmprt_status call_names(gmprt_lua_request *request) {
  struct addrinfo *list;
  int code =
      getaddrinfo(request->path, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
  if (code != 0)
    return code == EAI_AGAIN ? GMPRT_NO_ANSWER : GMPRT_NO_HOST;
  gmprt_status status = GMPRT_OK;
  for (const struct addrinfo *found = list; found && status == GMPRT_OK; found = found->ai_next) {
    char name[NI_MAXHOST];
    bool failed = getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof name, NULL, 0, 0);
    status = failed ? GMPRT_NO_ANSWER : gmprt_lua_request_add(request, name);
  }
  freeaddrinfo(list);
  return status;
}

/* As socket.dns.getnameinfo, for a host alone. */
static int names(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_request *request =
      gmprt_lua_request_push(L, heap, call_names, luaL_checkstring(L, 1), "");
  gmprt_status status =
      gmprt_lua_blocking_call_run(L, heap, &request->blocking_call, GMPRT_LUA_LOOKS);
  if (status != GMPRT_OK)
    return fail_lookup(L, heap, status);
  gmprt_lua_request_push_list(L, request);
  return 1;
}

/* Makes `data` three lists: the name, the aliases and the addresses. */
static gmprt_status add_entry(gmprt_lua_request *request, const struct hostent *entry) {
  bool added =
      !gmprt_lua_request_add(request, entry->h_name) && !gmprt_lua_request_add(request, "");
  for (char **alias = entry->h_aliases; added && *alias; alias++)
    added = !gmprt_lua_request_add(request, *alias);
  added = added && !gmprt_lua_request_add(request, "");
  for (char **address = entry->h_addr_list; added && *address; address++) {
    char text[INET_ADDRSTRLEN];
    added = !gmprt_lua_request_add(request, inet_ntop(AF_INET, *address, text, sizeof text));
  }
  return added ? GMPRT_OK : GMPRT_NOMEM;
}

/* Looks up `path`, a name or an IPv4 address. With NO_HOST, `flags` is the resolver's error. */
static gmprt_status call_host_entry(gmprt_lua_request *request) {
  enum { SCRATCH_SIZE = 256 * 1024 }; /* Room for the largest answer that DNS can carry. */
  char *scratch = malloc(SCRATCH_SIZE);
  if (!scratch)
    return GMPRT_NOMEM;
  struct hostent entry;
  struct hostent *found = NULL;
  struct in_addr address;
  if (inet_aton(request->path, &address))
    gethostbyaddr_r(&address, sizeof address, AF_INET, &entry, scratch, SCRATCH_SIZE, &found,
                    &request->flags);
  else
    gethostbyname_r(request->path, &entry, scratch, SCRATCH_SIZE, &found, &request->flags);
  gmprt_status status = found ? add_entry(request, found) : GMPRT_NO_HOST;
  free(scratch);
  return status;
}

/* host_entry(name or address) gives the three lists. */
static int host_entry(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_request *request =
      gmprt_lua_request_push(L, heap, call_host_entry, luaL_checkstring(L, 1), "");
  gmprt_status status =
      gmprt_lua_blocking_call_run(L, heap, &request->blocking_call, GMPRT_LUA_LOOKS);
  if (status == GMPRT_NO_HOST)
    return fail_with(L, request->flags == HOST_NOT_FOUND ? "host not found"
                                                         : hstrerror(request->flags));
  if (status != GMPRT_OK)
    return gmprt_lua_io_fail(L, heap, status, NULL);
  for (int i = 0; i < 3; i++)
    gmprt_lua_request_push_list(L, request);
  return 3;
}

int gmprt_lua_open_socket_native(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"install", gmprt_lua_sockets_install},
      {"records", gmprt_lua_sockets_records},
      {"is_socket", gmprt_lua_sockets_is_socket},
      {"watch", watch},
      {"unwatch", unwatch},
      {"may_wait", may_wait},
      {"should_give_way", should_give_way},
      {"switches", switches},
      {"scope", scope},
      {"cancel_unwinds", cancel_unwinds},
      {"real_time", real_time},
      {"never_block", never_block},
      {"addresses", addresses},
      {"names", names},
      {"host_entry", host_entry},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  lua_pushstring(L, gmprt_strerror(GMPRT_UNREAD_REPLY));
  lua_setfield(L, -2, "UNREAD_REPLY");
  return 1;
}
