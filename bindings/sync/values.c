/* values.c: keeping a function's results in a handle, by reference, for siblings to fetch.
 *
 * A single value is kept as it is, and several are packed in a table. The handle's
 * `slot_count` is their number.
 */
#include "sync/bindings.h"

void gmprt_lua_keep_values(lua_State *L, int index, int count) {
  if (count > 1) {
    luaL_checkstack(L, 1, "too many results");
    lua_createtable(L, count, 0);
    lua_insert(L, -count - 1);
    for (int i = count; i >= 1; i--)
      lua_rawseti(L, -i - 1, i);
  }
  if (count > 0)
    lua_setiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES);
  ((gmprt_lua_handle *)lua_touserdata(L, index))->slot_count = count;
}

int gmprt_lua_push_kept_values(lua_State *L, int index) {
  const gmprt_lua_handle *handle = lua_touserdata(L, index);
  int count = handle->slot_count;
  if (count > 0)
    lua_getiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES);
  if (count > 1) {
    luaL_checkstack(L, count + 2, "too many results");
    for (int i = 1; i <= count; i++)
      lua_rawgeti(L, -i, i);
    lua_remove(L, -count - 1);
  }
  for (int i = 1; i <= count; i++)
    if (gmprt_lua_is_mutable(L, -i))
      gmprt_lua_current(handle->heap)->shares_state = true;
  return count;
}
