/* exit_handler.c: a host's exit handler. Registered first, it runs after those of the libraries. */
#include <dlfcn.h>
#include <lauxlib.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void print_openssl_state(void) {
  void *library = dlopen("libcrypto.so.3", RTLD_NOW | RTLD_NOLOAD);
  int (*start)(uint64_t, const void *) = library ? dlsym(library, "OPENSSL_init_crypto") : NULL;
  puts(!start ? "not loaded" : start(0, NULL) ? "usable" : "cleaned up");
}

/* exit_handler.check_openssl(): at exit, prints whether a thread could still use OpenSSL. End with
 * os.exit, since closing the state unloads this module. */
static int check_openssl(lua_State *L) {
  return atexit(print_openssl_state) == 0 ? 0 : luaL_error(L, "not enough memory");
}

int luaopen_exit_handler(lua_State *L) {
  static const luaL_Reg functions[] = {{"check_openssl", check_openssl}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
