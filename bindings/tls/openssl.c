/* openssl.c: the module gmp.openssl. Only gmp.tls calls it, and has checked the options by then. */
#include <lauxlib.h>
#include <lua.h>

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
static const char *text_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_tostring(L, -1);
}

static bool flag_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return lua_toboolean(L, -1);
}

/* context(settings[, name, main]) makes a context, or adds an alternative to `main`. */
static int openssl_context(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  const char *name = luaL_optstring(L, 2, NULL);
  gmprt_tls_context *main = name ? check_context(L, 3) : NULL;
  gmprt_tls_settings settings = {
      .cert = text_field(L, "cert"),
      .key = text_field(L, "key"),
      .password = text_field(L, "password"),
      .cafile = text_field(L, "cafile"),
      .alpn = text_field(L, "alpn"),
      .is_server = flag_field(L, "is_server"),
      .verify = flag_field(L, "verify"),
      .require_cert = flag_field(L, "require_cert"),
      .min_version = flag_field(L, "only_tls13") ? TLS1_3_VERSION : TLS1_2_VERSION,
  };
  gmprt_tls_context **box = main ? NULL : push_box(L, CONTEXT_TYPE);
  gmprt_tls_context *context = gmprt_tls_context_new(&settings, name);
  if (!context)
    return luaL_error(L, "not enough memory");
  if (!main) {
    *box = context;
    return 1;
  }
  context->alternative = main->alternative;
  main->alternative = context;
  return 0;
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
