/* replacements.c: the functions that a host has put in place of standard ones, in a new heap.
 *
 * Invariant: no script runs in a new heap while a guarded function that the host replaced is still
 * the original. Only the host's opener does.
 */
#include "transfer/setting.h"

/* In the registry. */
static const char refusals_key;  /* Weak keys. A replacement to why it cannot cross. */
static const char inherited_key; /* A slot to the replacement that this heap inherited for it. */

/* Taking them */

/* Debuggers and coverage tools wrap `coroutine` to hook the threads of their own state. Taking that
 * along would start the tool again in every heap, with all of them writing its one file. Such a
 * wrapper is known by its needing a module. */
static void leave_tool_behind(lua_State *L, entry *item) {
  const gmprt_lua_message *message = (const gmprt_lua_message *)item->message;
  bool wraps_coroutine = strcmp(gmprt_lua_slot_library(item->slot), LUA_COLIBNAME) == 0;
  for (size_t i = 0; wraps_coroutine && item->message && i < message->node_count; i++) {
    if (message->nodes[i].kind == GMPRT_NODE_MODULE_VALUE) {
      item->message->destroy(item->message);
      item->message = NULL;
      item->refusal = gmprt_lua_allocated(L, strdup("it belongs to a tool"));
    }
  }
}

/* A host's C function stays behind, as it
 * may need the host's thread or state. Finding that a Lua function cannot cross is slow, so that is
 * remembered. */
void gmprt_lua_take_replacement(lua_State *L, gmprt_lua_heap *heap,
                                gmprt_lua_inherited_settings *settings, int slot) {
  gmprt_lua_push_slot(L, slot);
  int value = lua_gettop(L), refusals = value + 3;
  gmprt_lua_push_table(L, &inherited_key, NULL);
  if (lua_rawgeti(L, -1, slot) != LUA_TNIL && lua_rawequal(L, -1, value))
    return;
  entry *item = gmprt_lua_add_entry(L, settings, slot);
  if (!lua_isfunction(L, value) || (lua_iscfunction(L, value) && gmprt_lua_slot_of(L, value) < 0))
    return;
  gmprt_lua_push_table(L, &refusals_key, "k");
  lua_pushvalue(L, value);
  lua_rawget(L, refusals);
  item->refusal = copy_text(L, -1);
  if (item->refusal)
    return;
  lua_pushvalue(L, value);
  gmprt_lua_fill_entry(L, heap, item);
  leave_tool_behind(L, item);
  lua_pushstring(L, item->refusal);
  lua_rawset(L, refusals);
}

/* Putting them in. These work with a table on the stack, which has a slot's place under these keys.
 */

#define TABLE_OF(slot) (2 * (lua_Integer)(slot))
#define KEY_OF(slot) (TABLE_OF(slot) + 1)

static int raise_absence(lua_State *L) {
  return luaL_error(L, "%s", lua_tostring(L, lua_upvalueindex(1)));
}

/* A searcher explains itself only if no other finds the module. */
static int return_absence(lua_State *L) {
  lua_pushvalue(L, lua_upvalueindex(1));
  return 1;
}

static void push_absence(lua_State *L, int slot, const char *reason) {
  const char *library = gmprt_lua_slot_library(slot);
  bool is_global = strcmp(library, LUA_GNAME) == 0;
  lua_pushfstring(L,
                  "%s%s%s is absent from this heap: the host replaced it with a function that "
                  "cannot cross, so the host's opener must provide it (gmprt_lua_set_opener)%s%s",
                  is_global ? "" : library, is_global ? "" : ".", gmprt_lua_slot_name(slot),
                  reason ? ": " : "", reason ? reason : "");
  lua_pushcclosure(L, gmprt_lua_slot_is_searcher(slot) ? return_absence : raise_absence, 1);
}

/* Pops a function into the place that the table at `places` has for `slot`. */
static void install(lua_State *L, int places, int slot) {
  int value = lua_gettop(L);
  lua_rawgeti(L, places, TABLE_OF(slot));
  lua_rawgeti(L, places, KEY_OF(slot));
  lua_pushvalue(L, value);
  lua_rawset(L, -3);
  gmprt_lua_push_table(L, &inherited_key, NULL);
  lua_pushvalue(L, value);
  lua_rawseti(L, -2, slot);
  lua_settop(L, value - 1);
}

/* Notes the place of each replacement that the opener has not provided, and empties the guarded. */
static void withdraw_originals(lua_State *L, int places,
                               const gmprt_lua_inherited_settings *settings) {
  const uint32_t *replaced = settings->libraries.replaced;
  for (int slot = 0; (slot = gmprt_lua_next_slot(replaced, slot)) < GMPRT_LUA_SLOTS; slot++) {
    gmprt_lua_push_slot(L, slot);
    if (gmprt_lua_is_original(L, -1, slot)) {
      gmprt_lua_keep_original(L, slot);
      lua_rawseti(L, places, KEY_OF(slot));
      lua_rawseti(L, places, TABLE_OF(slot));
      if (gmprt_lua_slot_is_guarded(slot)) {
        push_absence(L, slot, gmprt_lua_find_entry(settings, NULL, slot)->refusal);
        install(L, places, slot);
      }
    }
    lua_settop(L, places);
  }
}

/* Under its slot's name, a replacement goes to other heaps as theirs, and not as one more copy that
 * would wrap theirs. */
static int decode_replacement(lua_State *L, gmprt_lua_heap *heap, void *context) {
  const entry *item = context;
  gmprt_lua_decode(L, heap, item->message);
  if (!gmprt_lua_slot_is_searcher(item->slot))
    gmprt_lua_give_name(L, gmprt_lua_slot_library(item->slot), gmprt_lua_slot_name(item->slot));
  return 1;
}

void gmprt_lua_settings_replace(lua_State *L, gmprt_lua_heap *heap) {
  const uint32_t *replaced = heap->inherited->libraries.replaced;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  lua_newtable(L);
  int places = lua_gettop(L);
  withdraw_originals(L, places, heap->inherited);
  for (int slot = 0; (slot = gmprt_lua_next_slot(replaced, slot)) < GMPRT_LUA_SLOTS; slot++) {
    const entry *item = gmprt_lua_find_entry(heap->inherited, NULL, slot);
    if (item->message && lua_rawgeti(L, places, KEY_OF(slot)) != LUA_TNIL) {
      if (gmprt_lua_transfer_try(L, heap, decode_replacement, (void *)item, 0, 0)) {
        install(L, places, slot);
      } else if (lua_type(L, -1) == LUA_TSTRING &&
                 strstr(lua_tostring(L, -1), "not enough memory")) {
        gmprt_lua_throw(L);
      } else if (gmprt_lua_slot_is_guarded(slot)) {
        push_absence(L, slot, lua_tostring(L, -1));
        install(L, places, slot);
      }
    }
    lua_settop(L, places);
  }
  lua_pop(L, 1);
}
