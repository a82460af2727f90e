/* module.c: the table gmp.http.native.client, and starting libcurl. */
#include <openssl/crypto.h>

#include "client.h"
#include "http/headers.h"
#include "platform/thread.h"

unsigned gmprt_client_release, gmprt_client_forks;

static bool has_started; /* Written once, under `once` below. */

static void count_fork(void) { gmprt_client_forks++; }

/* Goroutines may still be inside OpenSSL when the process exits, so it must not clean up then. */
static void start_library(void) {
  has_started = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) &&
                curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK &&
                gmprt_at_fork(NULL, NULL, count_fork);
  gmprt_client_release = curl_version_info(CURLVERSION_NOW)->version_num;
}

/* client(make) returns what the caller's world keeps. The first call keeps make(engine).
 * Returns nothing if there is no memory or descriptor for an engine. */
static int world_client(lua_State *L) {
  static const char key = 0;
  lua_settop(L, 1);
  gmprt_lua_push_world_registry(L);
  if (lua_rawgetp(L, 2, &key) != LUA_TNIL)
    return 1;
  lua_pushvalue(L, 1);
  if (gmprt_client_new_engine(L) == 0)
    return 0;
  lua_call(L, 1, 1);
  lua_pushvalue(L, -1);
  lua_rawsetp(L, 2, &key);
  return 1;
}

/* The scheme, the host and the port, as libcurl reads them. */
static bool find_origin(CURLU *url, char *parts[3]) {
  return curl_url_get(url, CURLUPART_SCHEME, &parts[0], 0) == CURLUE_OK &&
         curl_url_get(url, CURLUPART_HOST, &parts[1], 0) == CURLUE_OK &&
         curl_url_get(url, CURLUPART_PORT, &parts[2], CURLU_DEFAULT_PORT) == CURLUE_OK;
}

static int push_text(lua_State *L) {
  lua_pushstring(L, lua_touserdata(L, 1));
  return 1;
}

/* resolve(url, location) returns the URL to which a redirect leads, or nil, and whether that has
 * the same origin. */
static int resolve(lua_State *L) {
  const char *base = luaL_checkstring(L, 1), *location = luaL_checkstring(L, 2);
  const unsigned lenient = CURLU_NON_SUPPORT_SCHEME | CURLU_ALLOW_SPACE | CURLU_URLENCODE;
  char *before[3] = {0}, *after[3] = {0}, *target = NULL;
  CURLU *url = curl_url();
  bool stays = url && curl_url_set(url, CURLUPART_URL, base, 0) == CURLUE_OK &&
               find_origin(url, before) &&
               curl_url_set(url, CURLUPART_URL, location, lenient) == CURLUE_OK &&
               curl_url_get(url, CURLUPART_URL, &target, 0) == CURLUE_OK && find_origin(url, after);
  curl_url_cleanup(url);
  for (int i = 0; i < 3; i++) {
    stays = stays && curl_strequal(before[i], after[i]);
    curl_free(before[i]);
    curl_free(after[i]);
  }
  lua_pushcfunction(L, push_text);
  lua_pushlightuserdata(L, target);
  int result = lua_pcall(L, 1, 1, 0);
  curl_free(target);
  if (result != LUA_OK)
    return lua_error(L);
  lua_pushboolean(L, stays);
  return 2;
}

/* is_bytes(value): whether it is a string or a buffer. */
static int is_bytes(lua_State *L) {
  size_t size;
  lua_pushboolean(L, lua_type(L, 1) == LUA_TSTRING || gmprt_lua_to_buffer(L, 1, &size));
  return 1;
}

/* The two metatables begin at `classes`. */
static void fill(lua_State *L, int table, const luaL_Reg *functions, int classes) {
  lua_pushvalue(L, table);
  lua_pushvalue(L, classes);
  lua_pushvalue(L, classes + 1);
  luaL_setfuncs(L, functions, 2);
  lua_pop(L, 1);
}

GMPRT_API int luaopen_gmp_http_native_client(lua_State *L) {
  static const luaL_Reg functions[] = {{"client", world_client},
                                       {"resolve", resolve},
                                       {"is_bytes", is_bytes},
                                       {"headers_problem", gmprt_http_headers_problem},
                                       {NULL, NULL}};
  static gmprt_once once = GMPRT_ONCE_INIT;
  gmprt_lua_open(L);
  gmprt_call_once(&once, start_library);
  if (!has_started)
    return luaL_error(L, "cannot start libcurl");
  int engine_class = lua_gettop(L) + 1;
  lua_newtable(L);
  lua_newtable(L);
  luaL_newlibtable(L, functions);
  const luaL_Reg *lists[] = {gmprt_client_engine_methods, gmprt_client_transfer_methods, functions};
  for (int i = 0; i < 3; i++)
    fill(L, engine_class + i, lists[i], engine_class);
  for (int table = engine_class; table <= engine_class + 1; table++) {
    lua_pushvalue(L, table);
    lua_setfield(L, table, "__index");
  }
  return 1;
}
