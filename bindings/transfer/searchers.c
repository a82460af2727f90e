/* searchers.c: the searchers that scripts have added to package.searchers, in a new heap. */
#include "transfer/needs.h"
#include "transfer/setting.h"

static int decode_searcher(lua_State *L, gmprt_lua_heap *heap, void *item) {
  return gmprt_lua_decode(L, heap, ((const entry *)item)->message);
}

static int meet_needs(lua_State *L, gmprt_lua_heap *heap, void *item) {
  const gmprt_lua_node *modules =
      gmprt_lua_modules_node((gmprt_lua_message *)((const entry *)item)->message);
  if (modules && modules->needs)
    gmprt_lua_meet_needs(L, heap->transfer, modules->needs, false);
  return 0;
}

static int explain(lua_State *L, const entry *item, const char *reason) {
  lua_pushfstring(L,
                  "package.searchers[%I] could not be inherited whole, so add it in this heap (in "
                  "the pool's init): %s",
                  (LUAI_UACINT)item->place, reason);
  return 1;
}

/* A searcher is decoded when it is first asked, since that may load modules. It must not be asked
 * for those, so meanwhile its place holds the goroutine. Its needs matter only if it finds nothing.
 */
static int search_inherited(lua_State *L) {
  const int searcher = lua_upvalueindex(2);
  entry *item = lua_touserdata(L, lua_upvalueindex(1));
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (item->refusal)
    return explain(L, item, item->refusal);
  if (lua_islightuserdata(L, searcher) && lua_touserdata(L, searcher) == heap->base.current)
    return 0;
  if (lua_type(L, searcher) <= LUA_TLIGHTUSERDATA) {
    lua_pushlightuserdata(L, heap->base.current);
    lua_replace(L, searcher);
    bool is_decoded = gmprt_lua_transfer_try(L, heap, decode_searcher, item, 0, 0);
    if (!is_decoded)
      lua_pushnil(L);
    lua_replace(L, searcher);
    if (!is_decoded)
      return explain(L, item, luaL_tolstring(L, -1, NULL));
  }
  lua_settop(L, 1);
  lua_pushvalue(L, searcher);
  lua_insert(L, 1);
  lua_call(L, 1, 2);
  if (lua_isfunction(L, 1) || lua_toboolean(L, lua_upvalueindex(3)))
    return 2;
  lua_pushboolean(L, true); /* Meeting them may load modules too. */
  lua_replace(L, lua_upvalueindex(3));
  bool are_met = gmprt_lua_transfer_try(L, heap, meet_needs, item, 0, 0);
  lua_pushnil(L);
  lua_replace(L, lua_upvalueindex(3));
  return are_met ? 2 : explain(L, item, luaL_tolstring(L, -1, NULL));
}

void gmprt_lua_settings_add_searchers(lua_State *L, const gmprt_lua_inherited_settings *settings) {
  int list = lua_gettop(L) + 2;
  gmprt_lua_push_package(L);
  bool has_list = gmprt_lua_raw_field(L, list - 1, "searchers") == LUA_TTABLE;
  for (size_t i = 0; has_list && i < settings->entries.count; i++) {
    const entry *item = &settings->entries.items[i];
    lua_Integer place = (lua_Integer)lua_rawlen(L, list) + 1;
    for (; item->place && place > item->place; place--) {
      lua_rawgeti(L, list, place - 1);
      lua_rawseti(L, list, place);
    }
    if (!item->place)
      continue;
    lua_pushlightuserdata(L, (void *)(item->inherited ? item->inherited : item));
    lua_pushnil(L);
    lua_pushnil(L);
    lua_pushcclosure(L, search_inherited, 3);
    lua_rawseti(L, list, place);
  }
  lua_settop(L, list - 2);
}

/* One that this heap inherited is passed on as it came. */
int gmprt_lua_take_searchers(lua_State *L, gmprt_lua_heap *heap,
                             gmprt_lua_inherited_settings *settings) {
  gmprt_lua_push_package(L);
  int list = lua_gettop(L) + 1, count = 0;
  bool has_list = gmprt_lua_raw_field(L, list - 1, "searchers") == LUA_TTABLE;
  for (lua_Integer place = 1; has_list && lua_rawgeti(L, list, place) != LUA_TNIL;
       place++, lua_settop(L, list)) {
    if (gmprt_lua_slot_of(L, -1) >= 0 || gmprt_lua_has_searcher_slot(L, list, place))
      continue;
    count++;
    if (!settings)
      continue;
    entry *item = gmprt_lua_add_entry(L, settings, SEARCHER);
    item->place = place;
    settings->has_searchers = true;
    if (lua_tocfunction(L, -1) == search_inherited && lua_getupvalue(L, -1, 1))
      item->inherited = lua_touserdata(L, -1);
    else
      gmprt_lua_fill_entry(L, heap, item);
  }
  lua_settop(L, list - 2);
  return count;
}
