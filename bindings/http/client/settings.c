/* settings.c: the options of an easy handle that say how a request is made, and whom it trusts. */
#include "client.h"

/* Sets an option unless an earlier one has failed. */
#define SET(option, value) (result = result ? result : curl_easy_setopt(easy, option, value))

enum { CAFILE_SECONDS = 60 }; /* For which libcurl keeps a file of authorities that it has read. */

/* The variables are OpenSSL's, which gmp.tls obeys too. From a folder, one authority is read when
 * it is needed. Given the system's bundle as well, libcurl would parse all of that for each
 * connection, and hold up the heap meanwhile. */
static CURLcode trust_system(CURL *easy) {
  CURLcode result = CURLE_OK;
  const char *file = getenv("SSL_CERT_FILE");
  char *folder = getenv("SSL_CERT_DIR");
  if (!folder && !file)
    curl_easy_getinfo(easy, CURLINFO_CAPATH, &folder);
  if (folder || file) {
    SET(CURLOPT_CAINFO, file);
    SET(CURLOPT_CAPATH, folder);
  }
  return result;
}

CURLcode gmprt_client_set_defaults(CURL *easy) {
  CURLcode result = trust_system(easy);
  SET(CURLOPT_PROTOCOLS_STR, "http,https");
  SET(CURLOPT_PROXY, "");
  SET(CURLOPT_NOPROXY, "");
  SET(CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
  SET(CURLOPT_TCP_KEEPALIVE, 1L);
  SET(CURLOPT_NOSIGNAL, 1L);
  SET(CURLOPT_QUICK_EXIT, 1L); /* Or ending a transfer would wait for its name to be resolved. */
  return result;
}

/* An HTTP/2 server may reply without reading the request's body, as one that redirects does.
 * libcurl 7.88 then often loses the reply. Its HTTP/2 was rewritten for 8.1. */
static long version_for(size_t body_size) {
  bool is_at_risk = body_size > 0 && gmprt_client_release < 0x080100;
  return is_at_risk ? CURL_HTTP_VERSION_1_1 : CURL_HTTP_VERSION_NONE;
}

/* The first option undoes what the handle's last request set. */
CURLcode gmprt_client_set_method(CURL *easy, const char *method, const char *body, size_t size) {
  CURLcode result = CURLE_OK;
  bool is_head = strcmp(method, "HEAD") == 0;
  SET(CURLOPT_HTTPGET, 1L);
  SET(CURLOPT_HTTP_VERSION, version_for(size));
  SET(CURLOPT_CUSTOMREQUEST, !body && strcmp(method, "GET") == 0 ? NULL : method);
  if (is_head) {
    SET(CURLOPT_NOBODY, 1L);
  } else if (body) {
    SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    SET(CURLOPT_POSTFIELDS, body);
  }
  return result;
}

/* Both leave the field on the stack. */
static const char *text_field(lua_State *L, int index, const char *name) {
  return lua_getfield(L, index, name) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
}

static bool flag_field(lua_State *L, int index, const char *name) {
  lua_getfield(L, index, name);
  return lua_toboolean(L, -1);
}

CURLcode gmprt_client_set_tls(lua_State *L, int index, CURL *easy) {
  CURLcode result = CURLE_OK;
  int top = lua_gettop(L);
  const char *cafile = text_field(L, index, "cafile");
  const char *password = text_field(L, index, "password");
  if (cafile) {
    SET(CURLOPT_CAINFO, cafile);
    SET(CURLOPT_CAPATH, NULL);
    SET(CURLOPT_CA_CACHE_TIMEOUT, (long)CAFILE_SECONDS);
  }
  SET(CURLOPT_SSLCERT, text_field(L, index, "cert"));
  SET(CURLOPT_SSLKEY, text_field(L, index, "key"));
  SET(CURLOPT_KEYPASSWD, password ? password : ""); /* With none, OpenSSL asks the terminal. */
  if (flag_field(L, index, "only_tls13"))
    SET(CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_3);
  if (!flag_field(L, index, "verify")) {
    SET(CURLOPT_SSL_VERIFYPEER, 0L);
    SET(CURLOPT_SSL_VERIFYHOST, 0L);
    SET(CURLOPT_CA_CACHE_TIMEOUT, 0L); /* It loads no authorities, which must not be kept. */
  }
  lua_settop(L, top);
  return result;
}

CURLcode gmprt_client_set_proxy(lua_State *L, int index, CURL *easy) {
  CURLcode result = CURLE_OK;
  const char *url = lua_tostring(L, index);
  SET(CURLOPT_PROXY, url);
  SET(CURLOPT_NOPROXY, url ? "" : NULL);
  return result;
}
