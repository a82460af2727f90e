/* codes.c: the cache that spares a sender dumping a function, and a receiver loading it, each time.
 *
 * Invariants:
 *   - A prototype's address may be used again once it is collected. So an entry is trusted only
 *     while the closure that it was made from lives, and otherwise is checked against a new dump.
 *   - The cache is emptied when it is full.
 */
#include "transfer/state.h"

enum { MAX_CODES = 4096, MAX_CODE_BYTES = 8 << 20 };

void gmprt_lua_codes_release(gmprt_lua_transfer *transfer) {
  for (size_t i = 0; i < transfer->codes.count; i++)
    gmprt_lua_code_release(transfer->codes.items[i]);
  transfer->codes.count = 0;
  transfer->code_bytes = 0;
}

/* Pops a value into the cache under `key`. The cache takes a reference to `code`. */
static void remember(lua_State *L, gmprt_lua_transfer *transfer, const void *key,
                     gmprt_lua_code *code) {
  if (transfer->codes.count >= MAX_CODES || transfer->code_bytes >= MAX_CODE_BYTES) {
    lua_newtable(L);
    lua_replace(L, GMPRT_CODES);
    gmprt_lua_codes_release(transfer);
  }
  gmprt_lua_append(L, &transfer->codes, code);
  gmprt_refcount_retain(&code->references);
  transfer->code_bytes += code->size;
  lua_rawsetp(L, GMPRT_CODES, key);
}

bool gmprt_lua_code_of(lua_State *L, gmprt_lua_transfer *transfer, int index,
                       gmprt_lua_code **out) {
  const void *prototype = gmprt_vm_prototype(L, index);
  bool closure_lives = lua_rawgetp(L, GMPRT_LIVING, prototype) == LUA_TFUNCTION;
  lua_rawgetp(L, GMPRT_CODES, prototype);
  gmprt_lua_code *cached = lua_touserdata(L, -1);
  lua_pop(L, 2);
  if (gmprt_likely(cached && closure_lives)) {
    gmprt_refcount_retain(&cached->references);
    *out = cached;
    return true;
  }
  lua_pushvalue(L, index);
  gmprt_status status = gmprt_lua_code_of_function(L, cached, out);
  if (status == GMPRT_NOMEM)
    gmprt_lua_out_of_memory(L);
  if (status != GMPRT_OK)
    luaL_error(L, "cannot read the bytecode of a function");
  if (*out != cached) {
    lua_pushlightuserdata(L, *out);
    remember(L, transfer, prototype, *out);
  }
  lua_rawsetp(L, GMPRT_LIVING, prototype);
  return false;
}

void gmprt_lua_push_closure(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_code *code) {
  if (gmprt_unlikely(lua_rawgetp(L, GMPRT_CODES, code) != LUA_TFUNCTION)) {
    lua_pop(L, 1);
    if (gmprt_lua_code_load(L, code) != LUA_OK)
      gmprt_lua_throw(L);
    lua_pushvalue(L, -1);
    remember(L, transfer, code, code);
  }
  lua_call(L, 0, 1);
}
