/* client.h: the module gmp.http.native.client, which is libcurl's multi interface for one world.
 *
 * An engine has the connections, and a transfer is one request with its reply. Nothing here waits:
 * lua/gmp/http/client.lua asks the engine what libcurl wants, and waits for it in goroutines.
 *
 * Invariants:
 *   - An engine and its transfers stay in one heap, so they need no lock.
 *   - libcurl's callbacks never use Lua. They leave notes in `ready` and `unwatched`.
 *   - A transfer keeps its engine alive, and being younger is finalized first.
 */
#ifndef GMPRT_HTTP_CLIENT_H
#define GMPRT_HTTP_CLIENT_H

#include <curl/curl.h>
#include <gmprt_lua.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/list.h"

#define GMPRT_CLIENT_ENGINE "gmp.http.engine"

/* The user values of an engine: its transfers' signals by their addresses, and watchers by fd. */
enum { GMPRT_CLIENT_SIGNALS = 1, GMPRT_CLIENT_WATCHERS };

enum { GMPRT_CLIENT_SPARE_HANDLES = 128 };

/* The directions are sets of CURL_POLL_IN and CURL_POLL_OUT. */
typedef struct gmprt_client_socket {
  void *watcher;      /* One reference, or NULL. */
  uint8_t wanted;     /* By libcurl. */
  uint8_t awaited;    /* By goroutines, on this watcher. A part of `wanted`. */
  uint8_t unwatched;  /* Wanted, and no goroutine has been asked to wait. */
  bool is_connection; /* We opened it and will close it. The resolver has other sockets. */
  bool is_listed;     /* In the engine's `unwatched`. */
  int next_listed;
} gmprt_client_socket;

typedef struct gmprt_client_engine {
  CURLM *multi;                             /* NULL once it has been finalized. */
  GMPRT_ARRAY(gmprt_client_socket) sockets; /* By fd. */
  int unwatched;                            /* The first fd of a list, or -1. */
  gmprt_link ready;                         /* Transfers whose goroutines have something to see. */
  long transfers;                           /* In `multi`. */
  CURL *spares[GMPRT_CLIENT_SPARE_HANDLES]; /* With the default settings for TLS and proxies. */
  int spare_count;
  unsigned forks; /* gmprt_client_forks, when it was made. */
} gmprt_client_engine;

/* The forks that led to this process. It changes only while the child has one thread. */
extern unsigned gmprt_client_forks;

/* Its connections are then the parent's, and even closing them properly would end them there. */
static inline bool gmprt_client_is_inherited(const gmprt_client_engine *engine) {
  return engine->forks != gmprt_client_forks;
}

/* engine.c */

void gmprt_client_define_engine(lua_State *L);
int gmprt_client_new_engine(lua_State *L);
gmprt_client_engine *gmprt_client_check_engine(lua_State *L, int index);

/* Has libcurl do what is due and, unless `fd` is CURL_SOCKET_TIMEOUT, what `events` allow there. */
void gmprt_client_act(gmprt_client_engine *engine, curl_socket_t fd, int events);

/* Makes a handle open and close its connections through the engine. */
void gmprt_client_lend_sockets(gmprt_client_engine *engine, CURL *easy);

/* transfer.c */

void gmprt_client_define_transfer(lua_State *L);
int gmprt_client_start(lua_State *L);
void gmprt_client_complete(CURL *easy, CURLcode result);

/* settings.c. Each returns the first failure. */

CURLcode gmprt_client_set_defaults(CURL *easy);
CURLcode gmprt_client_set_method(CURL *easy, const char *method, const char *body, size_t size);

/* From the table at `index`, whose values have been checked. */
CURLcode gmprt_client_set_tls(lua_State *L, int index, CURL *easy);

/* From the value at `index`: a URL, or true for the environment's. */
CURLcode gmprt_client_set_proxy(lua_State *L, int index, CURL *easy);

static inline int gmprt_client_raise_no_memory(lua_State *L) {
  lua_pushstring(L, gmprt_strerror(GMPRT_NOMEM));
  return lua_error(L);
}

#endif
