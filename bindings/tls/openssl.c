/* openssl.c: the module gmp.openssl. Only gmp.tls calls it, and has checked the options by then. */
#include <lauxlib.h>

#include "tls/tls.h"

#define CONTEXT_TYPE "gmp.openssl.context"
#define LAYER_TYPE "gmp.layer"

/* Pushes a userdata that holds one pointer, NULL for now. */
static void *push_box(lua_State *L, const char *type) {
  void **box = lua_newuserdatauv(L, sizeof *box, 0);
  *box = NULL;
  luaL_setmetatable(L, type);
  return (void *)box;
}

static gmprt_tls_context *check_context(lua_State *L, int index) {
  gmprt_tls_context **box = luaL_checkudata(L, index, CONTEXT_TYPE);
  luaL_argcheck(L, *box, index, "context has been collected");
  return *box;
}

/* Both leave the field on the stack. */
static char *copy_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  char *copy = lua_isstring(L, -1) ? OPENSSL_strdup(lua_tostring(L, -1)) : NULL;
  if (!copy && lua_isstring(L, -1))
    luaL_error(L, "not enough memory");
  return copy;
}

static bool flag_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_toboolean(L, -1);
}

/* context(settings[, name, main]) returns a new context, or `main` with one more alternative. The
 * context has its owner before anything else can raise. */
static int openssl_context(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  size_t size;
  const char *name = luaL_optlstring(L, 2, "", &size);
  gmprt_tls_context **owner =
      size > 0 ? &check_context(L, 3)->alternative : push_box(L, CONTEXT_TYPE);
  int top = lua_gettop(L);
  gmprt_tls_context *context = calloc(1, sizeof *context + size + 1);
  if (!context)
    return luaL_error(L, "not enough memory");
  atomic_init(&context->references, 1);
  memcpy(context->name, name, size);
  context->alternative = *owner;
  *owner = context;
  context->is_server = flag_field(L, "is_server");
  context->verify = flag_field(L, "verify");
  context->require_cert = flag_field(L, "require_cert");
  context->min_version = flag_field(L, "only_tls13") ? TLS1_3_VERSION : TLS1_2_VERSION;
  context->cert = copy_field(L, "cert");
  context->key = copy_field(L, "key");
  context->password = copy_field(L, "password");
  context->cafile = copy_field(L, "cafile");
  context->alpn = copy_field(L, "alpn");
  lua_settop(L, top);
  return 1;
}

/* layer(context[, host]) makes a box for gmp.net.layer. */
static int openssl_layer(lua_State *L) {
  gmprt_tls_context *context = check_context(L, 1);
  const char *host = luaL_optstring(L, 2, NULL);
  gmprt_layer **box = push_box(L, LAYER_TYPE);
  *box = gmprt_tls_session_new(context, host);
  return *box ? 1 : luaL_error(L, "not enough memory");
}

static int collect_context(lua_State *L) {
  gmprt_tls_context **box = luaL_checkudata(L, 1, CONTEXT_TYPE);
  gmprt_tls_context_release(*box);
  *box = NULL;
  return 0;
}

static int collect_layer(lua_State *L) {
  gmprt_layer **box = luaL_checkudata(L, 1, LAYER_TYPE);
  if (*box)
    (*box)->ops->destroy(*box);
  *box = NULL;
  return 0;
}

static void register_type(lua_State *L, const char *type, lua_CFunction collect) {
  luaL_newmetatable(L, type);
  lua_pushcfunction(L, collect);
  lua_setfield(L, -2, "__gc");
  lua_pop(L, 1);
}

GMPRT_API int luaopen_gmp_openssl(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"context", openssl_context}, {"layer", openssl_layer}, {NULL, NULL}};
  /* Goroutines may still be inside OpenSSL when the process exits, so it must not clean up then. */
  if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL))
    return luaL_error(L, "cannot start OpenSSL: %s", gmprt_tls_take_error());
  register_type(L, CONTEXT_TYPE, collect_context);
  register_type(L, LAYER_TYPE, collect_layer);
  luaL_newlib(L, functions);
  return 1;
}
