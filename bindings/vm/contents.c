/* contents.c: one step of a walk over a heap's values. Nothing here calls a metamethod. */
#include "vm/vm.h"

static void visit_table(gmprt_lua_visitor *visitor, int index) {
  lua_State *L = visitor->L;
  int top = lua_gettop(L);
  bool has_mode = visitor->skips_weak && luaL_getmetafield(L, index, "__mode") == LUA_TSTRING;
  const char *mode = has_mode ? lua_tostring(L, -1) : "";
  bool weak_keys = strchr(mode, 'k'), weak_values = strchr(mode, 'v');
  lua_settop(L, top);
  for (lua_pushnil(L); lua_next(L, index);) {
    if (weak_values)
      lua_pop(L, 1);
    else
      visitor->visit(visitor);
    if (!weak_keys) {
      lua_pushvalue(L, -1);
      visitor->visit(visitor);
    }
  }
}

static void visit_top(gmprt_lua_visitor *visitor, lua_State *thread) {
  lua_xmove(thread, visitor->L, 1);
  visitor->visit(visitor);
}

void gmprt_lua_visit_locals(gmprt_lua_visitor *visitor, lua_State *thread, const lua_Debug *frame,
                            bool all) {
  const char *name;
  for (int i = 1; (name = lua_getlocal(thread, frame, i)); i++) {
    if (all || strcmp(name, "(temporary)") != 0)
      visit_top(visitor, thread);
    else
      lua_pop(thread, 1);
  }
  for (int i = -1; lua_getlocal(thread, frame, i); i--)
    visit_top(visitor, thread);
}

static void visit_thread(gmprt_lua_visitor *visitor, lua_State *thread) {
  lua_Debug frame;
  if (!lua_checkstack(thread, 1))
    luaL_error(visitor->L, "not enough memory");
  if (!lua_getstack(thread, 0, &frame)) {
    for (int i = lua_gettop(thread); i > 0; i--) {
      lua_pushvalue(thread, i);
      visit_top(visitor, thread);
    }
    return;
  }
  gmprt_vm_each_frame(thread, 0, &frame) {
    lua_getinfo(thread, "f", &frame);
    visit_top(visitor, thread);
    gmprt_lua_visit_locals(visitor, thread, &frame, true);
  }
  if (gmprt_vm_base_frame(thread, &frame))
    gmprt_lua_visit_locals(visitor, thread, &frame, true);
}

void gmprt_lua_visit_contents(gmprt_lua_visitor *visitor, int index) {
  lua_State *L = visitor->L;
  int top = lua_gettop(L);
  int type = lua_type(L, index);
  if (type == LUA_TTABLE)
    visit_table(visitor, index);
  else if (type == LUA_TTHREAD)
    visit_thread(visitor, lua_tothread(L, index));
  for (int i = 1; type == LUA_TUSERDATA && lua_getiuservalue(L, index, i) != LUA_TNONE; i++)
    visitor->visit(visitor);
  for (int i = 1; type == LUA_TFUNCTION && lua_getupvalue(L, index, i); i++)
    visitor->visit(visitor);
  lua_settop(L, top);
}
