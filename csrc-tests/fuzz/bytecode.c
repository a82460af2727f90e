/* bytecode.c: a libFuzzer target for the bytecode reader.
 *
 * The reader must survive any bytes. And if the input is Lua source, the reader must accept its
 * dump, and the factory must make a function whose own dump is as long and is accepted too.
 */
/* NOLINTBEGIN(bugprone-suspicious-include): the module hides these. */
#include "vm/bytecode.c"
#include "base/buffer.c"
#include "vm/handler.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include <lauxlib.h>

#include "vm/paths.h"

bool gmprt_vm_is_direct;

static void require(bool condition) {
  if (!condition)
    abort();
}

static void find_paths(const gmprt_lua_code *code) {
  gmprt_lua_paths paths = {0};
  require(!code || gmprt_lua_paths_find(code, &paths));
  gmprt_lua_paths_free(&paths);
}

/* Analyses the function on top of the stack. With `damage`, one byte of its dump is changed first.
 */
static gmprt_lua_code *analyse_top(lua_State *L, bool strip, size_t damage) {
  gmprt_buffer dump = {0};
  require(lua_dump(L, write_dump, &dump, strip) == 0);
  if (damage)
    dump.bytes[(damage >> 8) % dump.end] = (char)damage;
  gmprt_lua_code *code = NULL;
  require(new_code(realloc(dump.bytes, dump.end), dump.end, &code) == GMPRT_OK || damage);
  find_paths(code);
  return code;
}

static void check_source(lua_State *L, size_t damage) {
  gmprt_lua_code_release(analyse_top(L, true, 0));
  gmprt_lua_code_release(analyse_top(L, false, damage));
  gmprt_lua_code *code = analyse_top(L, false, 0);
  require(gmprt_lua_code_load(L, code) == LUA_OK && lua_pcall(L, 0, 1, 0) == LUA_OK);
  gmprt_lua_code *again = analyse_top(L, false, 0);
  require(again->size == code->size && again->uses.count == code->uses.count);
  gmprt_lua_code_release(again);
  gmprt_lua_code_release(code);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *copy = malloc(size + (size == 0));
  gmprt_lua_code *code = NULL;
  new_code(memcpy(copy, data, size), size, &code);
  find_paths(code);
  gmprt_lua_code_release(code);

  size_t hash = 0;
  for (size_t i = 0; i < size; i++)
    hash = hash * 131 + data[i];
  lua_State *L = luaL_newstate();
  if (luaL_loadbufferx(L, (const char *)data, size, "=input", "t") == LUA_OK)
    check_source(L, hash);
  lua_close(L);
  return 0;
}
