/* adapters.c: puts a wrapper in place of each function of LuaSocket and LuaSec that may block.
 *
 * That is done in every heap as soon as it has both them and gmp. Until gmp.socket.install, a
 * wrapper is its original; from then on it calls the adapter of its name in lua/gmp/socket/. So
 * one store switches over every heap, whatever it is doing, and references taken earlier too.
 *
 * Invariant: an original is a C function without upvalues, so it can run in its wrapper's frame.
 */
#include "luasocket/luasocket.h"

/* A wrapper's upvalues. ADAPTER holds a name until it is first needed. UNADAPTED is the C function
 * that runs until gmp.socket.install. */
enum { ANCHOR = 1, ORIGINAL, ADAPTER, UNADAPTED };

/* A table by socket, which lua/gmp/socket/record.lua takes over. */
static const char records_key = 0;

static int call_original(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(ORIGINAL))(L); }

/* Not every kind of socket has gettimeout. Keeps {b = seconds, t = seconds} for each socket. */
static int note_timeout(lua_State *L) {
  lua_settop(L, 3);
  int count = call_original(L);
  gmprt_lua_push_table(L, &records_key, "k");
  lua_pushvalue(L, 1);
  if (lua_rawget(L, -2) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, 1, -2);
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -2);
    lua_rawset(L, -5);
  }
  lua_pushnumber(L, luaL_optnumber(L, 2, -1));
  lua_setfield(L, -2, luaL_optstring(L, 3, "b")[0] == 'b' ? "b" : "t");
  lua_settop(L, 3 + count);
  return count;
}

int gmprt_lua_sockets_records(lua_State *L) {
  gmprt_lua_push_table(L, &records_key, "k");
  return 1;
}

/* gethostbyname has one buffer for the process, and heaps are threads. The lock is reentrant,
 * because a finalizer may call this during the call. */
static int call_one_at_a_time(lua_State *L) {
  static gmprt_thread_mutex resolver = GMPRT_THREAD_MUTEX_INIT;
  static _Thread_local int depth;
  luaL_checkstring(L, 1);
  lua_pushvalue(L, lua_upvalueindex(ORIGINAL));
  lua_insert(L, 1);
  if (depth++ == 0)
    gmprt_thread_lock(&resolver);
  int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  if (--depth == 0)
    gmprt_thread_unlock(&resolver);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int adapted(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  return lua_gettop(L);
}

static int wrapper(lua_State *L) {
  const gmprt_lua_anchor *anchor = lua_touserdata(L, lua_upvalueindex(ANCHOR));
  if (!anchor->heap || !gmprt_load_relaxed(&anchor->heap->lua_rt->adapts_sockets))
    return lua_tocfunction(L, lua_upvalueindex(UNADAPTED))(L);
  if (!lua_isfunction(L, lua_upvalueindex(ADAPTER))) {
    lua_pushvalue(L, lua_upvalueindex(ADAPTER));
    gmprt_lua_require(L, "gmp.socket.adapters");
    lua_getfield(L, -1, lua_tostring(L, -2));
    lua_replace(L, lua_upvalueindex(ADAPTER));
    lua_pop(L, 2);
  }
  lua_pushvalue(L, lua_upvalueindex(ADAPTER));
  lua_pushvalue(L, lua_upvalueindex(ORIGINAL));
  lua_rotate(L, 1, 2);
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, adapted);
  return lua_gettop(L);
}

/* A function to wrap. */
typedef struct target {
  const char *name, *adapter;
  lua_CFunction unadapted; /* NULL for the original as it is. */
} target;

/* clang-format off */
static const target every_socket[] = {
  {"settimeout", "settimeout", note_timeout}, {"gettimeout", "gettimeout", NULL},
  {"close", "close", NULL}, {"setfd", "setfd", NULL}, {"accept", "accept", NULL}, {0}};
static const target streams[] = {{"send", "send", NULL}, {"receive", "receive", NULL}, {0}};
static const target datagrams[] = {
  {"send", "send_datagram", NULL}, {"sendto", "send_datagram", NULL},
  {"receive", "receive_datagram", NULL}, {"receivefrom", "receive_datagram", NULL}, {0}};
static const target tcp[] = {
  {"connect", "connect_tcp", NULL}, {"setpeername", "connect_tcp", NULL},
  {"bind", "set_address", NULL}, {"setsockname", "set_address", NULL}, {0}};
static const target udp[] = {
  {"setpeername", "set_address", NULL}, {"setsockname", "set_address", NULL}, {0}};
static const target unix_stream[] = {
  {"connect", "connect_unix", NULL}, {"setpeername", "connect_unix", NULL}, {0}};
static const target tls[] = {{"dohandshake", "dohandshake", NULL}, {"close", "close_tls", NULL}, {0}};
static const target nothing[] = {{0}};

static const target core_functions[] = {
  {"connect", "connect", NULL}, {"select", "select", NULL}, {"sleep", "sleep", NULL}, {0}};
static const target dns_functions[] = {
  {"toip", "toip", call_one_at_a_time}, {"tohostname", "tohostname", call_one_at_a_time},
  {"getaddrinfo", "getaddrinfo", NULL}, {"getnameinfo", "getnameinfo", NULL}, {0}};

static const struct {
  const char *name; /* Of its metatable. */
  const target *own, *transport;
} classes[] = {
  {"tcp{master}", tcp, streams}, {"tcp{client}", tcp, streams}, {"tcp{server}", tcp, streams},
  {"udp{connected}", udp, datagrams}, {"udp{unconnected}", udp, datagrams},
  {"unixstream{master}", unix_stream, streams}, {"unixstream{client}", unix_stream, streams},
  {"unixstream{server}", unix_stream, streams},
  {"unixdgram{connected}", nothing, datagrams}, {"unixdgram{unconnected}", nothing, datagrams},
  {"serial{client}", nothing, streams}, {"SSL:Connection", tls, streams},
};
/* clang-format on */

enum { CLASS_COUNT = sizeof classes / sizeof *classes };

/* Pushes the field of the value on top of the stack, or nil if that is no table. */
static void push_field(lua_State *L, const char *name) {
  if (!lua_istable(L, -1)) {
    lua_pushnil(L);
    return;
  }
  lua_pushstring(L, name);
  lua_rawget(L, -2);
}

/* Wraps fields of the value on top of the stack, except those that anyone has replaced already. */
static void wrap_all(lua_State *L, const target *targets) {
  int table = lua_gettop(L);
  for (const target *next = targets; next->name; next++, lua_settop(L, table)) {
    push_field(L, next->name);
    if (!lua_iscfunction(L, -1) || lua_getupvalue(L, -1, 1))
      continue;
    gmprt_lua_push_anchor(L);
    lua_insert(L, -2);
    lua_pushstring(L, next->adapter);
    lua_pushcfunction(L, next->unadapted ? next->unadapted : call_original);
    lua_pushcclosure(L, wrapper, UNADAPTED);
    lua_setfield(L, table, next->name);
  }
}

void gmprt_lua_notice_sockets(lua_State *L, const char *name) {
  if (name && strncmp(name, "socket", 6) != 0 && strncmp(name, "ssl", 3) != 0)
    return;
  int top = lua_gettop(L);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  for (size_t i = 0; i < CLASS_COUNT; i++, lua_settop(L, top)) {
    if (luaL_getmetatable(L, classes[i].name) != LUA_TTABLE)
      continue;
    push_field(L, "__index");
    wrap_all(L, classes[i].own);
    wrap_all(L, classes[i].transport);
    wrap_all(L, every_socket);
  }
  lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  push_field(L, "socket.core");
  wrap_all(L, core_functions);
  push_field(L, "dns");
  wrap_all(L, dns_functions);
  lua_settop(L, top);
}

int gmprt_lua_sockets_is_socket(lua_State *L) {
  bool is_socket = false;
  for (size_t i = 0; i < CLASS_COUNT && !is_socket; i++)
    is_socket = luaL_testudata(L, 1, classes[i].name);
  lua_pushboolean(L, is_socket);
  return 1;
}

/* Relaxed: whatever tells another heap of this call also orders the store. */
int gmprt_lua_sockets_install(lua_State *L) {
  gmprt_store_relaxed(&gmprt_lua_heap_of(L)->lua_rt->adapts_sockets, true);
  gmprt_lua_notice_sockets(L, NULL);
  return 0;
}
