/* bytecode.c: a libFuzzer target for the bytecode reader.
 *
 * The reader must survive any bytes. And if the input is Lua source, the reader must accept its
 * dump, and the factory must make a function whose own dump is as long and is accepted too.
 */
#include "vm/bytecode.c" /* NOLINT(bugprone-suspicious-include): the module hides it. */

#include <stdio.h>

static void require(bool condition) {
  if (!condition)
    abort();
}

static int write_dump(lua_State *L, const void *bytes, size_t size, void *stream) {
  (void)L;
  return fwrite(bytes, 1, size, stream) != size;
}

/* Analyses the function on top of the stack. With `damage`, one byte of its dump is changed first.
 */
static gmprt_lua_code *analyse_top(lua_State *L, bool strip, size_t damage) {
  char *dump;
  size_t size;
  FILE *stream = open_memstream(&dump, &size);
  require(lua_dump(L, write_dump, stream, strip) == 0 && fclose(stream) == 0);
  if (damage)
    dump[(damage >> 8) % size] = (char)damage;
  gmprt_lua_code *code;
  require(gmprt_lua_code_new(dump, size, &code) == GMPRT_OK || damage);
  return code;
}

static void check_source(lua_State *L, size_t damage) {
  gmprt_lua_code_release(analyse_top(L, true, 0));
  gmprt_lua_code_release(analyse_top(L, false, damage));
  gmprt_lua_code *code = analyse_top(L, false, 0);
  require(gmprt_lua_code_load(L, code) == LUA_OK && lua_pcall(L, 0, 1, 0) == LUA_OK);
  gmprt_lua_code *again = analyse_top(L, false, 0);
  require(again->size == code->size && again->use_count == code->use_count);
  gmprt_lua_code_release(again);
  gmprt_lua_code_release(code);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *copy = malloc(size + (size == 0));
  gmprt_lua_code *code;
  gmprt_lua_code_new(memcpy(copy, data, size), size, &code);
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
