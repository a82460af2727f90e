/* transfer.c: a request and its reply. One transfer makes any number of these, in turn.
 *
 * Invariants:
 *   - Ending a transfer that is not done closes its connection, so no other gets its reply.
 *   - At most MOST_UNSEEN bytes of the body are taken before its goroutine has looked. That is the
 *     back-pressure of a stream, and gives siblings a turn while a body expands.
 */
#include "client.h"
#include "http/words.h"

enum { MOST_UNSEEN = 2 << 20, MOST_HEAD_BYTES = 256 << 10, MOST_HEAD_LINES = 500 };

/* Its user values, which keep these alive. */
enum { KEPT_ENGINE = 1, KEPT_SIGNAL, KEPT_BODY };

typedef struct transfer {
  gmprt_link link; /* In the engine's `ready`. First, so that it has the transfer's address. */
  gmprt_client_engine *engine;
  CURL *easy; /* Kept from one exchange to the next if `is_plain`. The rest is for one. */
  gmprt_client_lines lines;
  gmprt_buffer body;
  size_t allowance; /* Bytes of body that may still come. */
  size_t unseen;
  size_t head_bytes, head_lines;
  bool is_idempotent;
  bool may_have_acted; /* The server has been sent a request that is not. */
  bool is_plain;       /* It has the default settings for TLS and proxies. */
  bool is_added, is_paused, is_resuming, is_done;
  CURLcode result;
  const char *refusal; /* Why a callback of ours ended it. */
  char message[CURL_ERROR_SIZE];
} transfer;

static void make_ready(transfer *self) {
  if (!gmprt_is_linked(&self->link))
    gmprt_list_append(&self->engine->ready, &self->link);
}

/* libcurl's callbacks */

static size_t refuse(transfer *self, const char *reason) {
  self->refusal = reason;
  return CURL_WRITEFUNC_ERROR;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static size_t take_line(char *line, size_t one, size_t size, void *argument) {
  (void)line, (void)one;
  transfer *self = argument;
  self->head_bytes += size;
  if (self->head_bytes > MOST_HEAD_BYTES || ++self->head_lines > MOST_HEAD_LINES)
    return refuse(self, "the reply's headers are too long");
  return size;
}

/* What libcurl has kept during a pause is taken at once, or it would copy the rest each time. */
static size_t take_body(char *bytes, size_t one, size_t size, void *argument) {
  (void)one;
  transfer *self = argument;
  if (size > self->allowance)
    return refuse(self, gmprt_strerror(GMPRT_TOO_LONG));
  make_ready(self);
  if (self->unseen >= MOST_UNSEEN && !self->is_resuming) {
    self->is_paused = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  if (!gmprt_buffer_append(&self->body, bytes, size))
    return refuse(self, gmprt_strerror(GMPRT_NOMEM));
  self->allowance -= size;
  self->unseen += size;
  return size;
}

/* Before a request, input on a connection is as a rule its end. Newer releases of libcurl do not
 * always look for that. Older ones do, and name no socket here. */
static bool has_ended_already(const transfer *self) {
  curl_socket_t fd = CURL_SOCKET_BAD;
  curl_easy_getinfo(self->easy, CURLINFO_ACTIVESOCKET, &fd);
  return fd != CURL_SOCKET_BAD &&
         gmprt_wait_fd(self->engine->rt, (int)fd, false, GMPRT_NOWAIT) == GMPRT_OK;
}

/* When a connection that it has reused ends with no reply, libcurl sends any request again. But the
 * server may have acted on the first. */
// NOLINTNEXTLINE(readability-non-const-parameter)
static int allow_sending(void *argument, char *peer, char *local, int peer_port, int local_port) {
  (void)peer, (void)local, (void)peer_port, (void)local_port;
  transfer *self = argument;
  if (self->may_have_acted) {
    refuse(self, "the connection ended before a reply, and the request is not safe to repeat");
    return CURL_PREREQFUNC_ABORT;
  }
  self->may_have_acted = !self->is_idempotent && !has_ended_already(self);
  return CURL_PREREQFUNC_OK;
}

static void complete(transfer *self, CURLcode result) {
  if (self->result == CURLE_OK)
    self->result = result;
  self->is_done = true;
  make_ready(self);
}

void gmprt_client_complete(CURL *easy, CURLcode result) {
  char *self;
  curl_easy_getinfo(easy, CURLINFO_PRIVATE, &self);
  complete((transfer *)self, result);
}

/* Starting */

/* The arguments of transfer:start. */
enum { SELF = 1, URL, METHOD, HEADERS, BODY, MAX_BODY, TLS, PROXY };

static transfer *check(lua_State *L) {
  return gmprt_client_check(L, GMPRT_CLIENT_TRANSFER_CLASS, "transfer");
}

/* engine:transfer(signal). engine:next gives `signal` back whenever the transfer is worth polling.
 */
int gmprt_client_new_transfer(lua_State *L) {
  gmprt_client_engine *engine = gmprt_client_check_engine(L);
  lua_settop(L, 2);
  transfer *self = lua_newuserdatauv(L, sizeof *self, KEPT_BODY);
  *self = (transfer){.engine = engine};
  lua_pushvalue(L, GMPRT_CLIENT_TRANSFER_CLASS);
  lua_setmetatable(L, -2);
  lua_insert(L, SELF);
  lua_setiuservalue(L, SELF, KEPT_SIGNAL);
  lua_setiuservalue(L, SELF, KEPT_ENGINE);
  return 1;
}

/* Makes the value on top of the stack the one that the engine gives for this transfer. */
static void set_signal(lua_State *L, const transfer *self) {
  lua_getiuservalue(L, SELF, KEPT_ENGINE);
  lua_getiuservalue(L, -1, GMPRT_CLIENT_SIGNALS);
  lua_pushvalue(L, -3);
  lua_rawsetp(L, -2, self);
  lua_pop(L, 3);
}

static CURLcode make_handle(transfer *self) {
  curl_easy_cleanup(self->easy);
  CURL *easy = self->easy = curl_easy_init();
  if (!easy)
    return CURLE_OUT_OF_MEMORY;
  gmprt_client_lend_sockets(self->engine, easy);
  curl_easy_setopt(easy, CURLOPT_PRIVATE, self);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, self->message);
  curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_line);
  curl_easy_setopt(easy, CURLOPT_HEADERDATA, self);
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, self);
  curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, allow_sending);
  curl_easy_setopt(easy, CURLOPT_PREREQDATA, self);
  return gmprt_client_set_defaults(easy);
}

static const char *url_problem(const char *url, size_t size) {
  if (!curl_strnequal(url, "http://", 7) && !curl_strnequal(url, "https://", 8))
    return "a URL must begin with http:// or https://";
  for (size_t i = 0; i < size; i++)
    if ((unsigned char)url[i] <= ' ' || url[i] == 0x7F)
      return "a URL cannot contain a space or a control character: write %20 for a space";
  return NULL;
}

static bool is_idempotent(const char *method) {
  static const char *const idempotent[] = {"GET", "HEAD", "PUT", "DELETE", "OPTIONS", "TRACE"};
  for (size_t i = 0; i < sizeof idempotent / sizeof *idempotent; i++)
    if (strcmp(method, idempotent[i]) == 0)
      return true;
  return false;
}

static CURLcode set_request(lua_State *L, transfer *self) {
  size_t size = 0;
  const char *method = luaL_checkstring(L, METHOD);
  const char *body = lua_type(L, BODY) == LUA_TUSERDATA ? gmprt_lua_check_buffer(L, BODY, &size)
                                                        : luaL_optlstring(L, BODY, NULL, &size);
  CURL *easy = self->easy;
  self->is_idempotent = is_idempotent(method);
  if (!gmprt_client_make_lines(L, HEADERS, body, &self->body, &self->lines) ||
      curl_easy_setopt(easy, CURLOPT_HTTPHEADER, self->lines.list) ||
      curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, self->lines.names_encodings ? NULL : "gzip"))
    return CURLE_OUT_OF_MEMORY;
  CURLcode result = curl_easy_setopt(easy, CURLOPT_URL, luaL_checkstring(L, URL));
  return result ? result : gmprt_client_set_method(easy, method, body, size);
}

static CURLcode configure(lua_State *L, transfer *self) {
  size_t size;
  const char *url = luaL_checklstring(L, URL, &size);
  self->refusal = url_problem(url, size);
  if (self->refusal)
    return CURLE_URL_MALFORMAT;
  self->is_plain = !lua_istable(L, TLS) && !lua_toboolean(L, PROXY);
  CURLcode result = self->easy && self->is_plain ? CURLE_OK : make_handle(self);
  if (result == CURLE_OK && lua_istable(L, TLS))
    result = gmprt_client_set_tls(L, TLS, self->easy);
  if (result == CURLE_OK && lua_toboolean(L, PROXY))
    result = gmprt_client_set_proxy(L, PROXY, self->easy);
  return result ? result : set_request(L, self);
}

static gmprt_status do_nothing(void *unused) {
  (void)unused;
  return GMPRT_OK;
}

/* transfer:start(url, method, headers, body, max_body, tls, proxy). Even if this raises, the caller
 * must finish the transfer. */
static int transfer_start(lua_State *L) {
  transfer *self = check(L);
  gmprt_client_engine *engine = self->engine;
  gmprt_client_check_usable(L, engine);
  luaL_argcheck(L, !self->lines.list && !self->is_done, SELF, "it is in use");
  gmprt_lua_block(L, do_nothing, NULL); /* Whoever could not wait for the reply sends nothing. */
  lua_settop(L, PROXY);
  lua_pushvalue(L, BODY);
  lua_setiuservalue(L, SELF, KEPT_BODY);
  lua_getiuservalue(L, SELF, KEPT_SIGNAL);
  set_signal(L, self);
  self->allowance = (size_t)luaL_checkinteger(L, MAX_BODY);
  CURLcode result = configure(L, self);
  if (result == CURLE_OK && curl_multi_add_handle(engine->multi, self->easy) != CURLM_OK)
    result = CURLE_OUT_OF_MEMORY;
  self->is_added = result == CURLE_OK;
  if (self->is_added) {
    gmprt_client_count_transfer(engine, 1);
    gmprt_client_act(engine, CURL_SOCKET_TIMEOUT, 0);
  } else {
    complete(self, result);
  }
  return 0;
}

/* The reply */

static transfer *check_added(lua_State *L) {
  transfer *self = check(L);
  luaL_argcheck(L, self->is_added, 1, "it has ended");
  return self;
}

static void resume(transfer *self) {
  self->is_paused = false;
  self->is_resuming = true;
  CURLcode result = curl_easy_pause(self->easy, CURLPAUSE_CONT);
  self->is_resuming = false;
  if (result != CURLE_OK)
    complete(self, result);
}

static int push_reason(lua_State *L, const transfer *self) {
  if (self->result == CURLE_OUT_OF_MEMORY || self->refusal == gmprt_strerror(GMPRT_NOMEM))
    return gmprt_client_raise_no_memory(L);
  const char *message = *self->message ? self->message : curl_easy_strerror(self->result);
  lua_pushstring(L, self->refusal ? self->refusal : message);
  return 1;
}

/* transfer:poll() lets more of the body come. It returns whether the transfer is done, and then the
 * reason if it failed. */
static int transfer_poll(lua_State *L) {
  transfer *self = check(L);
  self->unseen = 0;
  if (self->is_paused && self->is_added && self->result == CURLE_OK)
    resume(self);
  lua_pushboolean(L, self->is_done);
  return self->result == CURLE_OK ? 1 : 1 + push_reason(L, self);
}

/* transfer:take() returns the bytes of the body that have come since the last call. */
static int transfer_take(lua_State *L) {
  transfer *self = check(L);
  size_t size = gmprt_buffer_length(&self->body);
  lua_pushlstring(L, size > 0 ? self->body.bytes : "", size);
  self->body.end = 0;
  return 1;
}

static void push_lower_case(lua_State *L, const char *text) {
  luaL_Buffer buffer;
  size_t size = strlen(text);
  char *bytes = luaL_buffinitsize(L, &buffer, size);
  for (size_t i = 0; i < size; i++)
    bytes[i] = gmprt_http_lower(text[i]);
  luaL_pushresultsize(&buffer, size);
}

/* Adds to the table on top. Cookies may hold commas, so they alone make a list. */
static void add_header(lua_State *L, const struct curl_header *header) {
  int table = lua_gettop(L);
  const char *value = header->value + strspn(header->value, "\r\n"); /* Of an empty one. */
  push_lower_case(L, header->name);
  bool is_cookie = strcmp(lua_tostring(L, -1), "set-cookie") == 0;
  if (header->index > 0) {
    lua_pushvalue(L, -1);
    lua_rawget(L, table);
  } else if (is_cookie) {
    lua_newtable(L);
  }
  if (is_cookie && lua_istable(L, -1)) {
    lua_pushstring(L, value);
    lua_rawseti(L, -2, (lua_Integer)header->index + 1);
  } else if (header->index > 0) {
    lua_pushfstring(L, "%s, %s", lua_tostring(L, -1), value);
    lua_replace(L, -2);
  } else {
    lua_pushstring(L, value);
  }
  lua_rawset(L, table);
}

/* transfer:head() returns the status, the headers, the version of HTTP, and whether the body is
 * being decoded. */
static int transfer_head(lua_State *L) {
  transfer *self = check_added(L);
  long status = 0, version = 0;
  curl_easy_getinfo(self->easy, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(self->easy, CURLINFO_HTTP_VERSION, &version);
  lua_pushinteger(L, status);
  lua_createtable(L, 0, self->head_lines > 2 ? (int)self->head_lines - 2 : 0);
  for (struct curl_header *header = NULL;
       (header = curl_easy_nextheader(self->easy, CURLH_HEADER, -1, header));)
    add_header(L, header);
  lua_pushstring(L, version == CURL_HTTP_VERSION_1_0   ? "1.0"
                    : version == CURL_HTTP_VERSION_1_1 ? "1.1"
                                                       : "2");
  lua_pushboolean(L, !self->lines.names_encodings);
  return 4;
}

/* Ending */

/* transfer:finish() ends the exchange, and may be repeated. */
static int transfer_finish(lua_State *L) {
  transfer *self = check(L);
  gmprt_client_engine *engine = self->engine;
  if (gmprt_client_is_inherited(engine))
    return 0;
  if (self->is_added) {
    if (!self->is_done) /* libcurl 7.88 would keep it for HTTP/2, and not yet tell the server. */
      curl_easy_setopt(self->easy, CURLOPT_FORBID_REUSE, 1L);
    curl_multi_remove_handle(engine->multi, self->easy);
    gmprt_client_count_transfer(engine, -1);
  }
  bool keeps_handle = self->is_plain && self->is_done && self->result == CURLE_OK;
  if (!keeps_handle)
    curl_easy_cleanup(self->easy);
  if (gmprt_is_linked(&self->link))
    gmprt_list_remove(&self->link);
  curl_slist_free_all(self->lines.list);
  free(self->body.bytes);
  *self = (transfer){.engine = engine, .easy = keeps_handle ? self->easy : NULL};
  lua_pushnil(L);
  lua_setiuservalue(L, SELF, KEPT_BODY);
  lua_pushnil(L);
  set_signal(L, self);
  return 0;
}

static int transfer_finalize(lua_State *L) {
  check(L)->is_plain = false;
  return transfer_finish(L);
}

const luaL_Reg gmprt_client_transfer_methods[] = {{"start", transfer_start},
                                                  {"poll", transfer_poll},
                                                  {"take", transfer_take},
                                                  {"head", transfer_head},
                                                  {"finish", transfer_finish},
                                                  {"__gc", transfer_finalize},
                                                  {NULL, NULL}};
