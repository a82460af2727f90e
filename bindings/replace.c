/* replace.c: putting gmp's `print` and coroutine functions in place of Lua's.
 *
 * Libraries keep `local wrap = coroutine.wrap`, and may be loaded before gmp is. So if any script
 * has run, this walks the whole state once, and replaces them in tables, upvalues and stacks.
 *
 * Invariants:
 *   - Only Lua's own functions are replaced. Whatever a host or a tool has put round them stays.
 *   - Nothing in the walk calls a metamethod, and a table's keys stay as they are.
 */
#include "module.h"
#include "transfer/standard.h"

/* A host may define these to redirect `print`. Lua 5.5 does not publish its defaults. */
#ifndef lua_writestring
#define lua_writestring(text, length) fwrite(text, 1, length, stdout)
#endif
#ifndef lua_writeline
#define lua_writeline() (lua_writestring("\n", 1), fflush(stdout))
#endif

/* Lua's own writes each argument by itself, so lines from heaps on different threads would be
 * mixed. No Lua code runs, and nothing can raise, while stdout is locked. */
static int print(lua_State *L) {
  int count = lua_gettop(L);
  for (int i = 1; i <= count; i++) {
    luaL_tolstring(L, i, NULL);
    lua_replace(L, i);
  }
  gmprt_stream_lock(stdout);
  for (int i = 1; i <= count; i++) {
    size_t length;
    const char *text = lua_tolstring(L, i, &length);
    if (i > 1)
      (void)lua_writestring("\t", 1);
    (void)lua_writestring(text, length);
  }
  (void)lua_writeline();
  gmprt_stream_unlock(stdout);
  return 0;
}

/* The walk. REPLACEMENTS maps each of Lua's functions to gmp's, and WRAPPED is a function that
 * Lua's coroutine.wrap has made. */
enum { ANCHOR = 1, REPLACEMENTS, WRAPPED, SEEN, PENDING, SUBJECT };

typedef struct walk {
  gmprt_lua_visitor visitor;
  lua_Integer pending; /* The length of that list. */
} walk;

static void postpone(gmprt_lua_visitor *visitor) {
  lua_State *L = visitor->L;
  int index = lua_gettop(L);
  const void *address = lua_topointer(L, index);
  if (lua_type(L, index) > LUA_TSTRING && !gmprt_lua_set_has(L, SEEN, address)) {
    gmprt_lua_set_add(L, SEEN, address);
    lua_pushvalue(L, index);
    lua_rawseti(L, PENDING, ++((walk *)visitor)->pending);
  }
  lua_settop(L, index - 1);
}

/* Pops a value. If it has a replacement, pushes that and returns true. */
static bool exchange(lua_State *L) {
  int value = lua_gettop(L);
  lua_CFunction function = lua_tocfunction(L, value);
  lua_pushvalue(L, value);
  bool has = function && lua_rawget(L, REPLACEMENTS) != LUA_TNIL;
  if (!has && function && function == lua_tocfunction(L, WRAPPED)) {
    lua_pushvalue(L, ANCHOR);
    lua_getupvalue(L, value, 1);
    lua_pushcclosure(L, gmprt_lua_call_wrapped, 2);
    lua_pushvalue(L, value);
    lua_pushvalue(L, -2);
    lua_rawset(L, REPLACEMENTS);
    has = true;
  }
  lua_copy(L, -1, value);
  lua_settop(L, value - !has);
  return has;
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
  if (!lua_gethook(thread)) /* As if it had been made since. */
    gmprt_lua_reset_hook(thread);
  gmprt_vm_each_frame(thread, thread == L, &frame) {
    for (int i = 1; lua_getlocal(thread, &frame, i); i++) {
      lua_xmove(thread, L, 1);
      if (exchange(L)) {
        lua_xmove(L, thread, 1);
        lua_setlocal(thread, &frame, i);
      }
    }
  }
}

static void walk_state(lua_State *L) {
  walk w = {.visitor = {.L = L, .visit = postpone}};
  for (int own = ANCHOR + 1; own <= PENDING; own++)
    gmprt_lua_set_add(L, SEEN, lua_topointer(L, own));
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
}

/* Takes the anchor. A fresh copy of the coroutine library shows which functions are Lua's own. */
static int replace_everywhere(lua_State *L) {
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_newtable(L);
  luaopen_coroutine(L);
  for (const luaL_Reg *own = gmprt_lua_coroutine_functions; own->name; own++) {
    lua_getfield(L, -1, own->name);
    lua_pushvalue(L, ANCHOR);
    lua_pushcclosure(L, own->func, 1);
    lua_rawset(L, REPLACEMENTS);
  }
  if (gmprt_lua_has_original(L, LUA_GNAME, "print")) {
    gmprt_lua_note_replacement(LUA_GNAME, "print", print);
    lua_getglobal(L, "print");
    lua_pushcfunction(L, print);
    lua_rawset(L, REPLACEMENTS);
  }
  lua_getfield(L, -1, "wrap");
  lua_copy(L, -1, WRAPPED);
  lua_call(L, 1, 1);
  lua_newtable(L);
  lua_newtable(L);
  walk_state(L);
  return 0;
}

static void replace_in_library(lua_State *L, int anchor) {
  int top = lua_gettop(L), library = top + 2;
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bool has_library = lua_getfield(L, -1, LUA_COLIBNAME) == LUA_TTABLE;
  for (const luaL_Reg *own = gmprt_lua_coroutine_functions; has_library && own->name; own++) {
    if (lua_getfield(L, library, own->name) != LUA_TNIL) {
      lua_pushvalue(L, anchor);
      lua_pushcclosure(L, own->func, 1);
      lua_setfield(L, library, own->name);
    }
  }
  lua_settop(L, top);
}

/* A finalizer could change a table under the walk, so the collector stands still. */
void gmprt_lua_replace_standard(lua_State *L, int anchor, bool has_run_scripts) {
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (!has_run_scripts) {
    replace_in_library(L, anchor);
    return;
  }
  bool collects = lua_gc(L, LUA_GCISRUNNING) == 1;
  lua_pushcfunction(L, replace_everywhere);
  lua_pushvalue(L, anchor);
  if (collects)
    lua_gc(L, LUA_GCSTOP);
  int status = lua_pcall(L, 1, 0, 0);
  if (collects)
    lua_gc(L, LUA_GCRESTART);
  if (status != LUA_OK)
    lua_error(L);
}

void gmprt_lua_replace_print(lua_State *L) {
  if (!gmprt_lua_has_original(L, LUA_GNAME, "print"))
    return;
  gmprt_lua_note_replacement(LUA_GNAME, "print", print);
  lua_pushcfunction(L, print);
  lua_setglobal(L, "print");
}
