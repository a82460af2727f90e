/* dial.c: nats.connect. Checks its arguments, and hands them to the library on another thread,
 * since loading certificates and connecting both block.
 */
#include "client.h"

enum { MAX_SERVERS = 64, DEFAULT_MAX_SIZE = 16 << 20 };

/* In milliseconds. A server that has gone silent is given up after about three pings. */
enum { RECONNECT_WAIT = 250, PING_INTERVAL = 5000, WRITE_DEADLINE = 15000 };

enum { NAME, USER, PASSWORD, TOKEN, CREDENTIALS, NKEY, SEED, CAFILE, CERT, KEY, HOST, TEXT_COUNT };

/* Those from CAFILE on are in the table `tls`. */
static const char *const text_names[] = {"name",        "user", "password", "token",
                                         "credentials", "nkey", "seed",     "cafile",
                                         "cert",        "key",  "host",     NULL};

typedef struct dialing {
  gmprt_nats_connection *connection;
  char *servers[MAX_SERVERS];
  int server_count;
  char *texts[TEXT_COUNT];
  bool is_secure;
  natsStatus status;
  gmprt_nats_reason reason;
} dialing;

static natsStatus set_credentials(natsOptions *options, char *const *texts) {
  natsStatus status = natsOptions_SetUserInfo(options, texts[USER], texts[PASSWORD]);
  if (status == NATS_OK && texts[TOKEN])
    status = natsOptions_SetToken(options, texts[TOKEN]);
  if (status == NATS_OK && texts[CREDENTIALS])
    status = natsOptions_SetUserCredentialsFromFiles(options, texts[CREDENTIALS], texts[SEED]);
  if (status == NATS_OK && texts[NKEY])
    status = natsOptions_SetNKeyFromSeed(options, texts[NKEY], texts[SEED]);
  return status;
}

static natsStatus set_tls(natsOptions *options, char *const *texts) {
  natsStatus status = gmprt_nats_require_tls(options, texts[CAFILE]);
  if (status == NATS_OK && texts[CERT])
    status = natsOptions_LoadCertificatesChain(options, texts[CERT],
                                               texts[KEY] ? texts[KEY] : texts[CERT]);
  if (status == NATS_OK && texts[HOST])
    status = natsOptions_SetExpectedHostname(options, texts[HOST]);
  return status;
}

static natsStatus configure(dialing *self, natsOptions *options) {
  gmprt_time dial_time = gmprt_earlier(GMPRT_NATS_DIAL_TIME, self->connection->timeout);
  natsOptions_SetTimeout(options, gmprt_nats_milliseconds(dial_time));
  natsOptions_SetMaxReconnect(options, -1);
  natsOptions_SetReconnectWait(options, RECONNECT_WAIT);
  natsOptions_SetReconnectBufSize(options, INT32_MAX); /* The outbox is the bound. */
  natsOptions_SetPingInterval(options, PING_INTERVAL);
  natsOptions_SetWriteDeadline(options, WRITE_DEADLINE);
  natsStatus status =
      natsOptions_SetServers(options, (const char **)self->servers, self->server_count);
  if (status == NATS_OK)
    status = natsOptions_SetName(options, self->texts[NAME]);
  if (status == NATS_OK)
    status = set_credentials(options, self->texts);
  return status == NATS_OK && self->is_secure ? set_tls(options, self->texts) : status;
}

static void run(void *data) {
  dialing *self = data;
  self->status = natsOptions_Create(&self->connection->options);
  if (self->status == NATS_OK)
    self->status = configure(self, self->connection->options);
  if (self->status == NATS_NOT_PERMITTED) {
    self->reason =
        (gmprt_nats_reason){"option 'cafile' needs nats.c to use the same OpenSSL as gmp"};
    return;
  }
  if (self->status == NATS_OK)
    self->status = gmprt_nats_open(self->connection, self->texts[NKEY] || self->texts[CREDENTIALS]);
  if (self->status != NATS_OK)
    self->reason = gmprt_nats_explain(self->status);
}

static int push(lua_State *L, void *data) {
  dialing *self = data;
  if (self->status != NATS_OK)
    return gmprt_nats_fail(L, self->reason.text);
  gmprt_nats_push(L, self->connection);
  return 1;
}

static void clean(void *data) {
  dialing *self = data;
  gmprt_nats_release(self->connection);
  for (int i = 0; i < self->server_count; i++)
    free(self->servers[i]);
  for (int i = 0; i < TEXT_COUNT; i++)
    free(self->texts[i]);
}

/* The arguments. A URL may hold a password, so no message quotes one. */

static char *copy(lua_State *L, const char *text, size_t size) {
  char *result = calloc(size + 1, 1);
  if (!result)
    gmprt_nats_raise_no_memory(L);
  return memcpy(result, text, size);
}

/* The library ignores the scheme, so tls:// must be made to insist on TLS here. */
static void add_servers(lua_State *L, dialing *self, int index) {
  static const char separators[] = ", \t\r\n";
  luaL_argexpected(L, lua_type(L, index) == LUA_TSTRING, 1, "URL or list of URLs");
  const char *at = lua_tostring(L, index);
  luaL_argcheck(L, strlen(at) == lua_rawlen(L, index), 1, "a URL contains a zero byte");
  for (size_t size; *(at += strspn(at, separators)); at += size) {
    size = strcspn(at, separators);
    luaL_argcheck(L, self->server_count < MAX_SERVERS, 1, "more than 64 servers");
    char *url = self->servers[self->server_count++] = copy(L, at, size - (at[size - 1] == '/'));
    bool is_tls = gmprt_nats_starts_with(url, "tls://");
    luaL_argcheck(L, is_tls || gmprt_nats_starts_with(url, "nats://") || !strstr(url, "://"), 1,
                  "a URL's scheme must be nats:// or tls://");
    self->is_secure |= is_tls;
  }
}

static bool is_table(lua_State *L, int index) {
  if (lua_type(L, index) != LUA_TUSERDATA || luaL_getmetafield(L, index, "__name") == LUA_TNIL)
    return lua_istable(L, index);
  bool is_frozen = lua_isstring(L, -1) && strcmp(lua_tostring(L, -1), "gmp.frozen") == 0;
  lua_pop(L, 1);
  return is_frozen;
}

static void read_servers(lua_State *L, dialing *self) {
  lua_Integer count = 0;
  if (is_table(L, 1))
    count = luaL_len(L, 1);
  else
    add_servers(L, self, 1);
  for (lua_Integer i = 1; i <= count; i++) {
    lua_geti(L, 1, i);
    add_servers(L, self, -1);
    lua_pop(L, 1);
  }
  luaL_argcheck(L, self->server_count > 0, 1, "no URL");
}

static void read_texts(lua_State *L, dialing *self, int from, int to) {
  for (int i = from; i < to; i++) {
    const char *text = gmprt_nats_string_option(L, 2, text_names[i]);
    if (text) {
      self->texts[i] = copy(L, text, strlen(text));
      lua_pop(L, 1);
    }
  }
}

/* Comes last, as `tls` takes the place of the options. */
static void read_tls(lua_State *L, dialing *self) {
  int type = lua_getfield(L, 2, "tls");
  bool has_table = is_table(L, -1);
  luaL_argcheck(L, type == LUA_TNIL || type == LUA_TBOOLEAN || has_table, 2,
                "option 'tls' must be a boolean or a table");
  self->is_secure |= lua_toboolean(L, -1);
  lua_replace(L, 2);
  if (has_table && gmprt_lua_check_options(L, 2, text_names + CAFILE))
    read_texts(L, self, CAFILE, TEXT_COUNT);
}

static void read_options(lua_State *L, dialing *self) {
  static const char *const names[] = {"name", "user", "password", "token", "credentials", "nkey",
                                      "seed", "tls",  "timeout",  "raw",   "max_size",    NULL};
  char *const *texts = self->texts;
  bool has_options = gmprt_lua_check_options(L, 2, names);
  self->connection->timeout = gmprt_nats_time_option(L, 2, "timeout", 5 * GMPRT_SECOND);
  self->connection->format =
      gmprt_nats_format_options(L, 2, (gmprt_nats_format){false, DEFAULT_MAX_SIZE});
  if (!has_options)
    return;
  read_texts(L, self, NAME, CAFILE);
  read_tls(L, self);
  luaL_argcheck(L, texts[USER] || !texts[PASSWORD], 2, "option 'password' needs 'user'");
  luaL_argcheck(L, texts[CERT] || !texts[KEY], 2, "option 'key' needs 'cert'");
  luaL_argcheck(L, texts[SEED] || !texts[NKEY], 2, "option 'nkey' needs 'seed'");
  luaL_argcheck(L, texts[NKEY] || texts[CREDENTIALS] || !texts[SEED], 2,
                "option 'seed' needs 'nkey' or 'credentials'");
}

int gmprt_nats_connect(lua_State *L) {
  static const gmprt_lua_job_type type = {sizeof(dialing), run, push, clean};
  lua_settop(L, 2);
  dialing *self = gmprt_lua_new_job(L, &type);
  self->connection = gmprt_nats_connection_new(L);
  if (!self->connection)
    gmprt_nats_raise_no_memory(L);
  read_servers(L, self);
  read_options(L, self);
  return gmprt_lua_run_job(L, 3, self->connection->timeout);
}
