/* module.c: uses the public headers where only MSVC's extensions are allowed. It is compiled as C
 * and as C++, and never linked. */
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC poison __attribute__ __typeof__ typeof __asm__ __extension__ __int128
#pragma GCC poison __builtin_expect __atomic_load_n __atomic_compare_exchange_n _Atomic

#include <gmprt_lua.h>

int luaopen_module(lua_State *L) {
  gmprt_lua_open(L);
  gmprt_chan *chan = gmprt_chan_new(gmprt_lua_runtime(L), 1);
  gmprt_status status = gmprt_chan_send(chan, gmprt_integer(1), GMPRT_NOWAIT);
  lua_pushstring(L, gmprt_strerror(status));
  return 1;
}
