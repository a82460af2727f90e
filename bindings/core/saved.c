/* saved.c: putting gmp's functions in place of standard ones, wherever a script has saved those.
 *
 * Libraries keep `local wrap = coroutine.wrap`, and may be loaded before gmp is. So this walks the
 * whole state once, and replaces each such value in tables, upvalues and stacks.
 *
 * Invariant: nothing here calls a metamethod. A table's keys stay as they are.
 */
#include "core/internal.h"
#include "vm/contents.h"

enum { REPLACE = 1, SEEN, PENDING, SUBJECT };

typedef struct walk {
  gmprt_lua_visitor visitor;
  lua_Integer pending; /* The length of that list. */
} walk;

static void postpone(gmprt_lua_visitor *visitor) {
  lua_State *L = visitor->L;
  int index = lua_gettop(L);
  const void *address = lua_topointer(L, index);
  if (lua_type(L, index) > LUA_TSTRING && lua_rawgetp(L, SEEN, address) == LUA_TNIL) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, SEEN, address);
    lua_pushvalue(L, index);
    lua_rawseti(L, PENDING, ++((walk *)visitor)->pending);
  }
  lua_settop(L, index - 1);
}

/* Returns true with the replacement for the value on top of the stack in its place; or pops it. */
static bool exchange(lua_State *L) {
  if (lua_iscfunction(L, -1)) {
    lua_pushvalue(L, REPLACE);
    lua_insert(L, -2);
    lua_call(L, 1, 1);
    if (!lua_isnil(L, -1))
      return true;
  }
  lua_pop(L, 1);
  return false;
}

static void replace_in_table(lua_State *L) {
  for (lua_pushnil(L); lua_next(L, SUBJECT);) {
    if (exchange(L)) {
      lua_pushvalue(L, -2);
      lua_insert(L, -2);
      lua_rawset(L, SUBJECT);
    }
  }
}

static void replace_in_frames(lua_State *L, lua_State *thread) {
  lua_Debug frame;
  for (bool has = lua_getstack(thread, thread == L, &frame); has;
       has = gmprt_lua_frame_to_caller(&frame)) {
    for (int i = 1; lua_getlocal(thread, &frame, i); i++) {
      lua_xmove(thread, L, 1);
      if (exchange(L)) {
        lua_xmove(L, thread, 1);
        lua_setlocal(thread, &frame, i);
      }
    }
  }
}

static int walk_state(lua_State *L) {
  walk w = {.visitor = {.L = L, .visit = postpone}};
  lua_newtable(L);
  lua_newtable(L);
  for (int own = REPLACE; own <= PENDING; own++) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, SEEN, lua_topointer(L, own));
  }
  lua_pushthread(L);
  postpone(&w.visitor);
  lua_pushvalue(L, LUA_REGISTRYINDEX);
  for (postpone(&w.visitor); w.pending > 0; lua_settop(L, PENDING)) {
    int type = lua_rawgeti(L, PENDING, w.pending--);
    if (lua_getmetatable(L, SUBJECT))
      postpone(&w.visitor);
    gmprt_lua_visit_contents(&w.visitor, SUBJECT);
    if (type == LUA_TTABLE)
      replace_in_table(L);
    else if (type == LUA_TTHREAD)
      replace_in_frames(L, lua_tothread(L, SUBJECT));
    for (int i = 1; type == LUA_TFUNCTION && lua_getupvalue(L, SUBJECT, i); i++)
      if (exchange(L))
        lua_setupvalue(L, SUBJECT, i);
  }
  return 0;
}

/* A finalizer could change a table under the walk, so the collector stands still. */
void gmprt_lua_replace_saved(lua_State *L) {
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  lua_pushcfunction(L, walk_state);
  lua_insert(L, -2);
  if (collects)
    lua_gc(L, LUA_GCSTOP);
  int status = lua_pcall(L, 1, 0, 0);
  if (collects)
    lua_gc(L, LUA_GCRESTART);
  if (status != LUA_OK)
    lua_error(L);
}
