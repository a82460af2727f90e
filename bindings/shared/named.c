/* named.c: gmp.shared, which gives every heap of a runtime the same object for one name.
 *
 * The objects are kept in a store that scripts never see, and `fetch` has one caller make each.
 *
 * Invariant: the runtime holds that store from the first call until it begins to close.
 */
#include "shared/named.h"

#include "shared/store.h"
#include "transfer/transfer.h"

enum { NAME = 1, MAKE };

static const gmprt_lua_class names_class = {
    .name = "gmp.shared", .parent = &gmprt_lua_store_class, .stays = true};

static const char known_key = 0; /* In the registry: the objects that this heap has had, by name. */

/* Returns a reference to the runtime's store. If it has none, that is `fresh` from now on. */
static gmprt_lua_store *retain_names(gmprt_lua_rt *lua_rt, gmprt_lua_store *fresh) {
  gmprt_lock_acquire(&lua_rt->lock);
  if (!lua_rt->named && fresh && !atomic_load(&lua_rt->is_ending))
    gmprt_retain(lua_rt->named = fresh);
  gmprt_lua_store *names = lua_rt->named;
  if (names)
    gmprt_retain(names);
  gmprt_lock_release(&lua_rt->lock);
  return names;
}

static void push_names(lua_State *L, gmprt_lua_heap *heap) {
  if (heap->base.is_forked)
    gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &names_class);
  gmprt_lua_store *names = retain_names(heap->lua_rt, NULL), *fresh;
  if (!names) {
    gmprt_status status = gmprt_store_new(heap->base.rt, SIZE_MAX, &fresh);
    if (status != GMPRT_OK)
      gmprt_lua_raise(L, heap, status);
    names = retain_names(heap->lua_rt, fresh);
    gmprt_release(fresh);
  }
  if (!names)
    luaL_error(L, "gmp has shut down: the Lua state is closing");
  gmprt_lua_handle_set(handle, names);
}

/* The store will encode the object too, but would not name it if it cannot cross. */
static int check_made(lua_State *L, int status, lua_KContext unused) {
  const char *name = lua_tostring(L, NAME);
  (void)status, (void)unused;
  if (lua_type(L, -1) != LUA_TUSERDATA)
    return luaL_error(L, "gmp.shared: the function that makes '%s' returned %s, not a gmp object",
                      name, luaL_typename(L, -1));
  gmprt_box *message = gmprt_lua_encode(L, gmprt_lua_heap_of(L), -1, 1, name);
  message->destroy(message);
  return 1;
}

/* What `fetch` calls with the name. Its upvalues are a list of the user's function and arguments,
 * and their number. */
static int make(lua_State *L) {
  int count = (int)lua_tointeger(L, lua_upvalueindex(2));
  luaL_checkstack(L, count, "too many arguments");
  for (int i = 1; i <= count; i++)
    lua_rawgeti(L, lua_upvalueindex(1), i);
  lua_callk(L, count - 1, 1, 0, check_made);
  return check_made(L, LUA_OK, 0);
}

/* Replaces the user's function and arguments with a closure of `make`. */
static void wrap_maker(lua_State *L) {
  int count = lua_gettop(L) - NAME;
  lua_createtable(L, count, 0);
  lua_insert(L, MAKE);
  for (int i = count; i >= 1; i--)
    lua_rawseti(L, MAKE, i);
  lua_pushinteger(L, count);
  lua_pushcclosure(L, make, 2);
}

static int remember(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  gmprt_lua_push_table(L, &known_key, NULL);
  lua_pushvalue(L, NAME);
  lua_pushvalue(L, -3);
  lua_rawset(L, -3);
  lua_pop(L, 1);
  return 1;
}

int gmprt_lua_shared(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  luaL_checktype(L, NAME, LUA_TSTRING);
  gmprt_lua_check_callable(L, MAKE);
  gmprt_lua_push_table(L, &known_key, NULL);
  lua_pushvalue(L, NAME);
  if (lua_rawget(L, -2) != LUA_TNIL)
    return 1;
  lua_pop(L, 2);
  wrap_maker(L);
  lua_pushcfunction(L, gmprt_lua_store_fetch);
  push_names(L, heap);
  lua_pushvalue(L, NAME);
  lua_pushvalue(L, MAKE);
  lua_callk(L, 3, 1, 0, remember);
  return remember(L, LUA_OK, 0);
}

void gmprt_lua_named_close(gmprt_lua_rt *lua_rt) {
  gmprt_lock_acquire(&lua_rt->lock);
  gmprt_lua_store *names = lua_rt->named;
  lua_rt->named = NULL;
  gmprt_lock_release(&lua_rt->lock);
  if (names)
    gmprt_release(names);
}
