/* state.c: the life of a heap's transfer state, and running a body inside it.
 *
 * Invariant: opening allocates nothing in a spawned heap's Lua state; that waits for the first use.
 */
#include "transfer/state.h"

typedef struct call {
  gmprt_lua_heap *heap;
  gmprt_lua_transfer_body body;
  void *context;
} call;

_Noreturn void gmprt_lua_out_of_memory(lua_State *L) {
  /* Lua keeps this string for good, and lua_error knows it for a memory error. */
  lua_pushliteral(L, "not enough memory");
  gmprt_lua_throw(L);
}

bool gmprt_lua_is_out_of_memory(lua_State *L) {
  return lua_type(L, -1) == LUA_TSTRING && strcmp(lua_tostring(L, -1), "not enough memory") == 0;
}

void gmprt_lua_push_copy(lua_State *L, int index) {
  lua_newtable(L);
  for (lua_pushnil(L); lua_next(L, index); lua_rawset(L, -4)) {
    lua_pushvalue(L, -2);
    lua_insert(L, -2);
  }
}

static int enter(lua_State *L) {
  const call *request = lua_touserdata(L, -1);
  gmprt_vm_pop(L, 1);
  return request->body(L, request->heap, request->context);
}

static void push_weak_table(lua_State *L, const char *mode) {
  lua_newtable(L);
  lua_createtable(L, 0, 1);
  gmprt_lua_set_string(L, "__mode", mode);
  lua_setmetatable(L, -2);
}

static int make_closure(lua_State *L) {
  gmprt_lua_transfer *transfer = lua_touserdata(L, 1);
  push_weak_table(L, "k");
  push_weak_table(L, "v");
  for (int table = GMPRT_CODES; table >= GMPRT_NEEDS; table--)
    lua_newtable(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_pushliteral(L, "__index");
  lua_pushliteral(L, "__call");
  lua_pushliteral(L, "__gc");
  push_weak_table(L, "k");
  lua_newtable(L);
  lua_createtable(L, GMPRT_LUA_CACHED_KEYS, 0);
  lua_pushcclosure(L, enter, lua_gettop(L) - 1);
  if (transfer->closure) /* A finalizer has got here first. */
    return 0;
  lua_getupvalue(L, -1, LUA_REGISTRYINDEX - GMPRT_KEYS);
  transfer->keys = gmprt_vm_pin(L);
  transfer->closure = luaL_ref(L, LUA_REGISTRYINDEX);
  return 0;
}

bool gmprt_lua_transfer_try(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_transfer_body body,
                            void *context, int first, int count) {
  gmprt_lua_transfer *transfer = heap->transfer;
  if (gmprt_unlikely(!lua_checkstack(L, count + 2))) {
    lua_pushliteral(L, "not enough memory");
    return false;
  }
  if (gmprt_unlikely(!transfer->closure)) {
    lua_pushcfunction(L, make_closure);
    lua_pushlightuserdata(L, transfer);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK)
      return false;
  }
  call request = {heap, body, context};
  lua_rawgeti(L, LUA_REGISTRYINDEX, transfer->closure);
  for (int i = 0; i < count; i++)
    gmprt_vm_push_value(L, first + i);
  lua_pushlightuserdata(L, &request);
  return lua_pcall(L, count + 1, LUA_MULTRET, 0) == LUA_OK;
}

void gmprt_lua_transfer_open(lua_State *L, gmprt_lua_heap *heap) {
  if (heap->transfer)
    return;
  lua_pushliteral(L, "not enough memory to receive a message, which is lost");
  int loss = luaL_ref(L, LUA_REGISTRYINDEX);
  gmprt_lua_transfer *transfer = gmprt_lua_allocated(L, calloc(1, sizeof *transfer));
  transfer->heap = heap;
  transfer->loss = loss;
  gmprt_list_init(&transfer->encoders);
  gmprt_list_init(&transfer->consuming);
  heap->transfer = transfer;
  if (heap->inherited) {
    transfer->opener = heap->inherited->opener;
    gmprt_lua_set_offered(transfer, heap->inherited->catalog);
  } else if (!gmprt_lua_transfer_try(L, heap, gmprt_lua_scan_standard, NULL, 0, 0)) {
    gmprt_lua_throw(L);
  }
}

void gmprt_lua_transfer_close(gmprt_lua_heap *heap) {
  gmprt_lua_transfer *transfer = heap->transfer;
  gmprt_lua_settings_release(heap->inherited);
  heap->inherited = NULL;
  heap->transfer = NULL;
  if (!transfer)
    return;
  while (!gmprt_list_is_empty(&transfer->consuming)) {
    gmprt_link *link = transfer->consuming.next;
    gmprt_list_remove(link);
    gmprt_lua_message_destroy(&gmprt_container_of(link, gmprt_lua_message, link)->box);
  }
  gmprt_lua_encoders_free(transfer);
  gmprt_lua_codes_release(transfer);
  gmprt_lua_settings_release(transfer->child_settings);
  gmprt_lua_modules_free(transfer);
  gmprt_lua_forget_needs(transfer);
  free((void *)transfer->needs.items);
  free((void *)transfer->codes.items);
  free(transfer);
}

void gmprt_lua_set_offered(gmprt_lua_transfer *transfer, gmprt_lua_catalog *catalog) {
  if (catalog == transfer->offered)
    return;
  gmprt_lua_catalog_release(transfer->offered);
  transfer->offered = gmprt_lua_catalog_retain(catalog);
}
