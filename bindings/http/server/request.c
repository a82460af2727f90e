/* request.c: the userdata that a handler gets. It costs one allocation, however long its head.
 *
 * Indexing it looks first among the fields that have been assigned or kept, and then in the table
 * that native.define got. There a function is a method, a number names a field that is made here,
 * and a list holds a function that makes a field.
 *
 * Invariant: a request has its own copy of the head, so its fields outlast the handler.
 */
#include "http/server/server.h"

const char gmprt_http_request_type[] = "gmp.http.request";

typedef struct request {
  const char *type;
  gmprt_http_head head;
  gmprt_http_field fields[]; /* Then the bytes of the head. */
} request;

enum { SELF = 1, KEY, VALUE };

static request *check(lua_State *L) { return gmprt_http_check(L, SELF, gmprt_http_request_type); }
static char *bytes_of(request *self) { return (char *)(self->fields + self->head.field_count); }

const void *gmprt_http_push_request(lua_State *L, const gmprt_http_reader *reader,
                                    const char *head) {
  size_t fields_size = reader->head.field_count * sizeof *reader->fields;
  request *self =
      lua_newuserdatauv(L, sizeof *self + fields_size + reader->head.size, GMPRT_HTTP_FIELDS);
  self->type = gmprt_http_request_type;
  self->head = reader->head;
  memcpy(self->fields, reader->fields, fields_size);
  memcpy(bytes_of(self), head, reader->head.size);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, GMPRT_HTTP_SESSION);
  lua_pushvalue(L, GMPRT_HTTP_REQUEST_CLASS);
  lua_setmetatable(L, -2);
  return self;
}

/* Fields */

static void push_span(lua_State *L, request *self, gmprt_http_span span) {
  lua_pushlstring(L, bytes_of(self) + span.start, span.size);
}

static gmprt_http_target target_of(request *self) {
  return gmprt_http_split_target(bytes_of(self), self->head.target);
}

const char *gmprt_http_push_summary(lua_State *L, int index) {
  request *self = gmprt_http_check(L, index, gmprt_http_request_type);
  lua_pushfstring(L, "%s ", llhttp_method_name(self->head.method));
  push_span(L, self, target_of(self).path);
  lua_concat(L, 2);
  return lua_tostring(L, -1);
}

/* With `keeps_segments`, a slash or a percent sign that was escaped stays so. Returns whether the
 * path had any escape. */
static bool push_path(lua_State *L, request *self, bool keeps_segments) {
  gmprt_http_span span = target_of(self).path;
  const char *path = span.size > 0 ? bytes_of(self) + span.start : "/";
  size_t size = span.size > 0 ? span.size : 1;
  if (!memchr(path, '%', size)) {
    lua_pushlstring(L, path, size);
    return false;
  }
  luaL_Buffer decoded;
  luaL_buffinit(L, &decoded);
  for (size_t i = 0; i < size; i += path[i] == '%' ? 3 : 1) {
    int byte = path[i] == '%' ? gmprt_http_unescape(path + i, size - i) : path[i];
    if (keeps_segments && path[i] == '%' && (byte == '/' || byte == '%'))
      luaL_addstring(&decoded, byte == '/' ? "%2F" : "%25");
    else
      luaL_addchar(&decoded, (char)byte);
  }
  luaL_pushresult(&decoded);
  return true;
}

static bool are_same_name(request *self, gmprt_http_span a, gmprt_http_span b) {
  const char *head = bytes_of(self);
  return a.size == b.size && memcmp(head + a.start, head + b.start, a.size) == 0;
}

/* Pushes the values of the field `first` and of the later ones with its name, as one string. */
static void push_joined(lua_State *L, request *self, int first) {
  gmprt_http_span name = self->fields[first].name;
  push_span(L, self, self->fields[first].value);
  for (int i = first + 1; i < self->head.field_count; i++) {
    if (!are_same_name(self, name, self->fields[i].name))
      continue;
    lua_pushstring(L,
                   gmprt_http_is(bytes_of(self) + name.start, name.size, "cookie") ? "; " : ", ");
    push_span(L, self, self->fields[i].value);
    lua_concat(L, 3);
  }
}

static bool is_repeat(request *self, int field) {
  for (int i = 0; i < field; i++)
    if (are_same_name(self, self->fields[i].name, self->fields[field].name))
      return true;
  return false;
}

static void push_headers(lua_State *L, request *self) {
  for (int i = 0; i < self->head.field_count; i++) {
    char *name = bytes_of(self) + self->fields[i].name.start;
    for (size_t j = 0, size = self->fields[i].name.size; j < size; j++)
      name[j] = gmprt_http_lower(name[j]);
  }
  lua_createtable(L, 0, self->head.field_count);
  for (int i = 0; i < self->head.field_count; i++) {
    if (is_repeat(self, i))
      continue;
    push_span(L, self, self->fields[i].name);
    push_joined(L, self, i);
    lua_rawset(L, -3);
  }
  gmprt_http_span authority = target_of(self).authority;
  if (authority.size > 0) {
    push_span(L, self, authority);
    lua_setfield(L, -2, "host");
  }
}

enum { METHOD, PATH, TARGET, VERSION, HEADERS };

void gmprt_http_add_fields(lua_State *L) {
  static const char *const names[] = {"method", "path", "target", "version", "headers"};
  for (int i = METHOD; i <= HEADERS; i++) {
    lua_pushinteger(L, i);
    lua_setfield(L, -2, names[i]);
  }
}

/* Makes the value on top of the stack the field KEY, and leaves it there. */
static int keep(lua_State *L) {
  if (lua_getiuservalue(L, SELF, GMPRT_HTTP_FIELDS) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, SELF, GMPRT_HTTP_FIELDS);
  }
  lua_pushvalue(L, KEY);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  return 1;
}

static int push_field(lua_State *L, request *self, lua_Integer field) {
  switch (field) {
  case METHOD:
    lua_pushstring(L, llhttp_method_name(self->head.method));
    return 1;
  case PATH:
    push_path(L, self, false);
    return 1;
  case TARGET:
    push_span(L, self, self->head.target);
    return 1;
  case VERSION:
    lua_pushstring(L, self->head.is_old ? "1.0" : "1.1");
    return 1;
  default:
    push_headers(L, self);
    return keep(L);
  }
}

/* Pushes what has been assigned to the key at `key`, or kept there, and returns whether any has. */
static bool push_kept(lua_State *L, int key) {
  if (lua_getiuservalue(L, SELF, GMPRT_HTTP_FIELDS) == LUA_TNIL)
    return false;
  lua_pushvalue(L, key);
  return lua_rawget(L, -2) != LUA_TNIL;
}

static int get(lua_State *L) {
  request *self = check(L);
  if (push_kept(L, KEY))
    return 1;
  lua_rawgeti(L, GMPRT_HTTP_REQUEST_CLASS, 1);
  lua_pushvalue(L, KEY);
  int type = lua_gettable(L, -2);
  if (type == LUA_TNUMBER)
    return push_field(L, self, lua_tointeger(L, -1));
  if (type != LUA_TTABLE)
    return 1;
  lua_rawgeti(L, -1, 1);
  lua_pushvalue(L, SELF);
  lua_call(L, 1, 1);
  return keep(L);
}

static int set(lua_State *L) {
  check(L);
  lua_settop(L, VALUE);
  return keep(L);
}

const luaL_Reg gmprt_http_request_metamethods[] = {
    {"__index", get}, {"__newindex", set}, {NULL, NULL}};

/* For the rock's own Lua code */

/* route_of(request) gives the method, the path with "%2F" and "%25" left escaped, and whether it
 * may have those. It gives nothing for any other value, or if either field has been assigned. */
static int route_of(lua_State *L) {
  if (!lua_getmetatable(L, SELF) || !lua_rawequal(L, -1, GMPRT_HTTP_REQUEST_CLASS))
    return 0;
  request *self = check(L);
  if (lua_getiuservalue(L, SELF, GMPRT_HTTP_FIELDS) != LUA_TNIL &&
      (lua_getfield(L, -1, "path") != LUA_TNIL || lua_getfield(L, -2, "method") != LUA_TNIL))
    return 0;
  push_field(L, self, METHOD);
  lua_pushboolean(L, push_path(L, self, true));
  return 3;
}

/* query_of(request) gives what follows the question mark. */
static int query_of(lua_State *L) {
  request *self = check(L);
  push_span(L, self, target_of(self).query);
  return 1;
}

/* headers_of(request) gives request.headers, but does not keep them if they are made now. */
static int headers_of(lua_State *L) {
  request *self = check(L);
  lua_pushliteral(L, "headers");
  if (!push_kept(L, lua_gettop(L)))
    push_headers(L, self);
  return 1;
}

/* kept(request) gives the table of the fields that have been assigned or kept, or nil. */
static int kept(lua_State *L) {
  check(L);
  lua_getiuservalue(L, SELF, GMPRT_HTTP_FIELDS);
  return 1;
}

/* session_of(request) gives its connection, and its session unless the reply has ended. */
static int session_of(lua_State *L) {
  const request *self = check(L);
  lua_getiuservalue(L, SELF, GMPRT_HTTP_SESSION);
  const gmprt_http_session *session = gmprt_http_check(L, -1, gmprt_http_session_type);
  lua_getiuservalue(L, -1, GMPRT_HTTP_CONN);
  if (!session->exchange || session->exchange->request != self)
    return 1;
  lua_insert(L, -2);
  return 2;
}

/* is_method(name) */
static int is_method(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
#define OR_IS(number, constant, text) || strcmp(name, #text) == 0
  lua_pushboolean(L, false HTTP_METHOD_MAP(OR_IS));
  return 1;
}

const luaL_Reg gmprt_http_request_functions[] = {{"is_method", is_method},
                                                 {"route_of", route_of},
                                                 {"query_of", query_of},
                                                 {"headers_of", headers_of},
                                                 {"kept", kept},
                                                 {"session_of", session_of},
                                                 {NULL, NULL}};
