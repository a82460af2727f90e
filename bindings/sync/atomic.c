/* atomic.c: gmp.atomic, one integer that every heap may read and change.
 *
 * Every access is sequentially consistent, so that scripts need not think about memory order.
 * Addition wraps, as Lua's does.
 */
#include "sync/bindings.h"

typedef struct atomic_cell {
  gmprt_object object;
  _Atomic lua_Integer value;
} atomic_cell;

static const gmprt_object_type cell_type = {"atomic", gmprt_queue_free, NULL};
static const gmprt_lua_class cell_class;

static _Atomic lua_Integer *check_cell(lua_State *L) {
  return &((atomic_cell *)gmprt_lua_check(L, 1, &cell_class)->object)->value;
}

static int cell_load(lua_State *L) {
  lua_pushinteger(L, atomic_load(check_cell(L)));
  return 1;
}

static int cell_store(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  atomic_store(cell, luaL_checkinteger(L, 2));
  return 0;
}

static int cell_add(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  lua_Integer amount = luaL_optinteger(L, 2, 1);
  lua_Integer before = atomic_fetch_add(cell, amount);
  lua_pushinteger(L, luaL_intop(+, before, amount));
  return 1;
}

static int cell_cas(lua_State *L) {
  _Atomic lua_Integer *cell = check_cell(L);
  lua_Integer expected = luaL_checkinteger(L, 2);
  lua_Integer desired = luaL_checkinteger(L, 3);
  lua_pushboolean(L, atomic_compare_exchange_strong(cell, &expected, desired));
  return 1;
}

static const luaL_Reg methods[] = {
    {"load", cell_load}, {"store", cell_store}, {"add", cell_add}, {"cas", cell_cas}, {NULL, NULL}};
static const gmprt_lua_class cell_class = {.name = "gmp.atomic", .methods = methods};

int gmprt_lua_atomic(lua_State *L) {
  lua_Integer value = luaL_optinteger(L, 1, 0);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &cell_class);
  atomic_cell *cell = malloc(sizeof *cell);
  if (cell) {
    gmprt_object_init(&cell->object, &cell_type, heap->base.rt);
    atomic_init(&cell->value, value);
  }
  return gmprt_lua_handle_fill(L, handle, cell);
}
