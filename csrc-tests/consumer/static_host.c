/* static_host.c: a host that links gmp, lpeg and GNU MP, and lets Lua load no file. It opens
 * neither package, io nor os. It prints 338350. */
#include <gmp.h>
#include <gmprt_lua.h>
#include <lualib.h>
#include <stdio.h>

int luaopen_lpeg(lua_State *L);

static int square(lua_State *L) {
  mpz_t n;
  mpz_init_set_si(n, (long)luaL_checkinteger(L, 1));
  mpz_mul(n, n, n);
  lua_pushinteger(L, mpz_get_si(n));
  mpz_clear(n);
  return 1;
}

static int open_heap(lua_State *L) {
  gmprt_lua_open(L);
  lua_setglobal(L, "gmp");
  lua_register(L, "square", square);
  return 0;
}

static const char script[] = "local function sum()\n"
                             "  assert(not (require or package or io or os))\n"
                             "  gmp.sleep '1ms'\n"
                             "  assert(gmp.net.listen('tcp', '127.0.0.1:0')):close()\n"
                             "  local total = 0\n"
                             "  for n = 1, 50 do total = total + square(n) + square(n + 50) end\n"
                             "  return total\n"
                             "end\n"
                             "assert(gmp.offload(sum) == sum())\n"
                             "print(sum())";

int main(void) {
  lua_State *L = luaL_newstate();
  luaL_requiref(L, LUA_GNAME, luaopen_base, 1);
  luaL_requiref(L, LUA_STRLIBNAME, luaopen_string, 1);
  luaL_requiref(L, LUA_TABLIBNAME, luaopen_table, 1);
  luaL_requiref(L, LUA_MATHLIBNAME, luaopen_math, 1);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
  lua_pushcfunction(L, luaopen_lpeg);
  lua_setfield(L, -2, "lpeg");
  open_heap(L);
  gmprt_lua_set_opener(L, open_heap);
  gmprt_lua_allow(L, "gmp.net");
  int failed = luaL_dostring(L, script);
  if (failed)
    fprintf(stderr, "%s\n", luaL_tolstring(L, -1, NULL));
  lua_close(L);
  return failed;
}
