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

/* Makes room to hold one more code. Runs no finalizer. */
static void make_room(lua_State *L, gmprt_lua_transfer *transfer) {
  if (transfer->codes.count >= MAX_CODES || transfer->code_bytes >= MAX_CODE_BYTES) {
    for (lua_pushnil(L); lua_next(L, GMPRT_CODES);) {
      lua_copy(L, -2, -1);
      lua_pushnil(L);
      lua_rawset(L, GMPRT_CODES);
    }
    gmprt_lua_codes_release(transfer);
  }
  if (!gmprt_array_reserve(&transfer->codes, 1))
    gmprt_lua_transfer_exhausted(L);
}

static void hold(gmprt_lua_transfer *transfer, gmprt_lua_code *code) {
  transfer->codes.items[transfer->codes.count++] = gmprt_lua_retain(code);
  transfer->code_bytes += code->size;
}

static void analyse(lua_State *L, gmprt_lua_transfer *transfer, int index, gmprt_lua_code *cached,
                    gmprt_lua_code **out) {
  lua_pushvalue(L, index);
  gmprt_buffer dump = gmprt_lua_dump_function(L);
  lua_pop(L, 1);
  if (!dump.bytes)
    gmprt_lua_transfer_exhausted(L);
  if (cached && cached->size == dump.end && memcmp(cached->dump, dump.bytes, dump.end) == 0) {
    free(dump.bytes);
    *out = gmprt_lua_retain(cached);
    return;
  }
  gmprt_status status = gmprt_lua_code_new(dump.bytes, dump.end, out);
  if (status == GMPRT_NOMEM)
    gmprt_lua_transfer_exhausted(L);
  if (status != GMPRT_OK)
    luaL_error(L, "cannot read the bytecode of a function");
  make_room(L, transfer);
  hold(transfer, *out);
  lua_pushlightuserdata(L, *out);
  lua_rawsetp(L, GMPRT_CODES, gmprt_vm_prototype(L, index));
}

bool gmprt_lua_code_of(lua_State *L, gmprt_lua_transfer *transfer, int index,
                       gmprt_lua_code **out) {
  const void *prototype = gmprt_vm_prototype(L, index);
  bool is_witnessed = lua_rawgetp(L, GMPRT_LIVING, prototype) == LUA_TFUNCTION;
  lua_rawgetp(L, GMPRT_CODES, prototype);
  gmprt_lua_code *cached = lua_touserdata(L, -1);
  lua_pop(L, 2);
  if (gmprt_likely(cached && is_witnessed)) {
    *out = gmprt_lua_retain(cached);
    return true;
  }
  analyse(L, transfer, index, cached, out);
  lua_pushvalue(L, index);
  lua_rawsetp(L, GMPRT_LIVING, prototype);
  return false;
}

void gmprt_lua_push_closure(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_code *code) {
  if (gmprt_unlikely(lua_rawgetp(L, GMPRT_CODES, code) != LUA_TFUNCTION)) {
    lua_pop(L, 1);
    if (gmprt_lua_code_load(L, code) != LUA_OK)
      gmprt_lua_throw(L);
    make_room(L, transfer);
    hold(transfer, code);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, GMPRT_CODES, code);
  }
  lua_call(L, 0, 1);
}
