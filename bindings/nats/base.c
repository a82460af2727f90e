/* base.c: counted objects and their handles, and the wording of errors. */
#include <ctype.h>

#include "client.h"

void *gmprt_nats_new(const gmprt_lua_type *type, size_t size, void *parent,
                     void (*destroy)(void *object)) {
  gmprt_nats_object *object = calloc(1, size);
  if (object)
    *object = (gmprt_nats_object){1, type, parent ? gmprt_nats_retain(parent) : NULL, destroy};
  return object;
}

void *gmprt_nats_retain(void *object) {
  gmprt_refcount_retain(&((gmprt_nats_object *)object)->references);
  return object;
}

void gmprt_nats_release(void *object) {
  for (gmprt_nats_object *self = object, *parent; self && gmprt_refcount_release(&self->references);
       self = parent) {
    parent = self->parent;
    self->destroy(self);
  }
}

typedef struct handle {
  void *object;               /* NULL once it has been finalized. */
  const gmprt_lua_type *type; /* Quicker to check than the metatable. */
} handle;

void *gmprt_nats_check(lua_State *L, int index, const gmprt_lua_type *type) {
  const handle *self = lua_touserdata(L, index);
  if (!self || lua_rawlen(L, index) != sizeof *self || self->type != type) {
    luaL_typeerror(L, index, type->name);
    __builtin_unreachable();
  }
  luaL_argcheck(L, self->object, index, "it has been collected");
  return self->object;
}

void *gmprt_nats_pack(lua_State *L, int index) {
  return gmprt_nats_retain(gmprt_nats_check(L, index, ((handle *)lua_touserdata(L, index))->type));
}

static handle *push_empty_handle(lua_State *L, const gmprt_lua_type *type) {
  handle *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (handle){NULL, type};
  luaL_setmetatable(L, type->name);
  return self;
}

void gmprt_nats_push(lua_State *L, void *object) {
  push_empty_handle(L, ((gmprt_nats_object *)object)->type)->object = object;
  gmprt_nats_retain(object);
}

void *gmprt_nats_push_new(lua_State *L, const gmprt_lua_type *type, size_t size, void *parent,
                          void (*destroy)(void *object)) {
  handle *self = push_empty_handle(L, type);
  self->object = gmprt_nats_new(type, size, parent, destroy);
  if (!self->object)
    gmprt_nats_raise_no_memory(L);
  return self->object;
}

static int finalize(lua_State *L) {
  handle *self = lua_touserdata(L, 1);
  gmprt_nats_release(self->object);
  self->object = NULL;
  return 0;
}

static int are_equal(lua_State *L) {
  bool are_alike = lua_getmetatable(L, 1) && lua_getmetatable(L, 2) && lua_rawequal(L, -1, -2);
  lua_pushboolean(L, are_alike && *(void **)lua_touserdata(L, 1) == *(void **)lua_touserdata(L, 2));
  return 1;
}

/* The metatable is hidden, as its functions trust their arguments. */
void gmprt_nats_define(lua_State *L, const gmprt_lua_type *type, const luaL_Reg *methods) {
  static const luaL_Reg metamethods[] = {{"__gc", finalize}, {"__eq", are_equal}, {NULL, NULL}};
  luaL_newmetatable(L, type->name);
  luaL_setfuncs(L, metamethods, 0);
  lua_pushstring(L, type->name);
  lua_setfield(L, -2, "__metatable");
  lua_newtable(L);
  for (; methods && methods->name; methods++) {
    lua_pushcfunction(L, methods->func);
    lua_setfield(L, methods->name[0] == '_' ? -3 : -2, methods->name);
  }
  lua_setfield(L, -2, "__index");
  lua_pop(L, 1);
  gmprt_lua_register_type(L, type);
}

void gmprt_nats_define_class(lua_State *L, const char *name, const luaL_Reg *methods) {
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, methods) == LUA_TNIL) {
    lua_newtable(L);
    lua_replace(L, -2);
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, methods);
  }
  lua_setfield(L, -2, name);
}

void gmprt_nats_push_instance(lua_State *L, const luaL_Reg *methods, int fields) {
  lua_createtable(L, 0, fields);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, methods) == LUA_TNIL) {
    luaL_requiref(L, GMPRT_NATS_MODULE, luaopen_gmp_nats, false);
    lua_pop(L, 2);
    lua_rawgetp(L, LUA_REGISTRYINDEX, methods);
  }
  lua_setmetatable(L, -2);
}

/* At most a century, since the library goes back to nanoseconds. */
int64_t gmprt_nats_milliseconds(gmprt_time duration) {
  const gmprt_time century = GMPRT_SECOND * 3600 * 24 * 36500;
  int64_t whole = (gmprt_earlier(duration, century) + GMPRT_MILLISECOND - 1) / GMPRT_MILLISECOND;
  return whole > 0 ? whole : 1;
}

bool gmprt_nats_starts_with(const char *text, const char *prefix) {
  while (*prefix && tolower((unsigned char)*text) == *prefix)
    text++, prefix++;
  return !*prefix;
}

static const char *text_of(natsStatus status) {
  if (status == NATS_TIMEOUT)
    return "timeout";
  if (status == NATS_CONNECTION_CLOSED)
    return "closed";
  if (status == NATS_NO_RESPONDERS)
    return "no responders";
  natsStatus last;
  const char *text = nats_GetLastError(&last);
  const char *after_place = text && last == status ? strstr(text, "): ") : NULL;
  return after_place ? after_place + 3 : natsStatus_GetText(status);
}

gmprt_nats_reason gmprt_nats_explain(natsStatus status) {
  gmprt_nats_reason reason;
  (void)snprintf(reason.text, sizeof reason.text, "%s", text_of(status));
  return reason;
}

int gmprt_nats_fail(lua_State *L, const char *reason) {
  lua_pushnil(L);
  lua_pushstring(L, reason);
  return 2;
}

void gmprt_nats_raise_no_memory(lua_State *L) {
  luaL_error(L, "%s", gmprt_strerror(GMPRT_NOMEM));
  __builtin_unreachable();
}

/* The text may quote a subject from another process, so control characters are replaced. */
void gmprt_nats_report(gmprt_nats_connection *connection, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  for (char *at = text; *at; at++)
    if ((unsigned char)*at < ' ' || *at == 0x7F)
      *at = '?';
  gmprt_lua_report(connection->rt, text, "in " GMPRT_NATS_MODULE);
}
