/* client.h: the module gmp.http.native.client, which is libcurl's multi interface for one world.
 *
 * An engine has the connections, and a transfer makes one exchange at a time. Nothing here waits:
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

/* The user values of an engine: its transfers' signals by their addresses, and watchers by fd. */
enum { GMPRT_CLIENT_SIGNALS = 1, GMPRT_CLIENT_WATCHERS };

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
  gmprt_runtime *rt;
  CURLM *multi;                             /* NULL once it has been finalized. */
  GMPRT_ARRAY(gmprt_client_socket) sockets; /* By fd. */
  int unwatched;                            /* The first fd of a list, or -1. */
  gmprt_link ready;                         /* Transfers whose goroutines have something to see. */
  long transfers;                           /* In `multi`. */
  long wanted_sockets;
  unsigned forks; /* gmprt_client_forks, when it was made. */
} gmprt_client_engine;

/* Of the libcurl that is loaded, as 0xMMmmpp. Set once, before any engine is made. */
extern unsigned gmprt_client_release;

/* The forks that led to this process. It changes only while the child has one thread. */
extern unsigned gmprt_client_forks;

/* Its connections are then the parent's, and even closing them properly would end them there. */
static inline bool gmprt_client_is_inherited(const gmprt_client_engine *engine) {
  return engine->forks != gmprt_client_forks;
}

/* The upvalues of every function are the metatables. */
#define GMPRT_CLIENT_ENGINE_CLASS lua_upvalueindex(1)
#define GMPRT_CLIENT_TRANSFER_CLASS lua_upvalueindex(2)

/* The userdata at index 1. This is several times quicker than luaL_checkudata. */
static inline void *gmprt_client_check(lua_State *L, int class, const char *name) {
  void *self = lua_touserdata(L, 1);
  luaL_argexpected(L, self && lua_getmetatable(L, 1) && lua_rawequal(L, -1, class), 1, name);
  lua_pop(L, 1);
  return self;
}

/* lines.c */

typedef struct gmprt_client_lines {
  struct curl_slist *list;
  bool names_encodings; /* The caller does, so the body is left as it comes. */
} gmprt_client_lines;

/* From the table or nil at `index`. Returns false when out of memory, and may raise. The caller
 * owns `lines` and `scratch` either way. */
bool gmprt_client_make_lines(lua_State *L, int index, bool has_body, gmprt_buffer *scratch,
                             gmprt_client_lines *lines);

/* engine.c */

extern const luaL_Reg gmprt_client_engine_methods[];
int gmprt_client_new_engine(lua_State *L);
gmprt_client_engine *gmprt_client_check_engine(lua_State *L);

/* Raises if it has been finalized, or belongs to the parent of a fork. */
void gmprt_client_check_usable(lua_State *L, const gmprt_client_engine *engine);

/* Has libcurl do what is due and, unless `fd` is CURL_SOCKET_TIMEOUT, what `events` allow there. */
void gmprt_client_act(gmprt_client_engine *engine, curl_socket_t fd, int events);

/* Follows the adding (1) or the removal (-1) of a handle. */
void gmprt_client_count_transfer(gmprt_client_engine *engine, int change);

/* Makes a handle open and close its connections through the engine. */
void gmprt_client_lend_sockets(gmprt_client_engine *engine, CURL *easy);

/* transfer.c */

extern const luaL_Reg gmprt_client_transfer_methods[];
int gmprt_client_new_transfer(lua_State *L);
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
