/* contents.h: the values that a Lua value holds, as the collector would find them. */
#ifndef GMPRT_LUA_CONTENTS_H
#define GMPRT_LUA_CONTENTS_H

#include "vm/vm.h"

/* Embed it as the first member of a walk. */
typedef struct gmprt_lua_visitor {
  lua_State *L;
  void (*visit)(struct gmprt_lua_visitor *visitor); /* Pops one value from `L`. */
  bool skips_weak;
} gmprt_lua_visitor;

/* Visits what the value at the absolute `index` holds, but not its metatable. May raise. */
void gmprt_lua_visit_contents(gmprt_lua_visitor *visitor, int index);

/* Visits the top value of `thread`, which may be any thread of the state, and pops it. */
void gmprt_lua_visit_top(gmprt_lua_visitor *visitor, lua_State *thread);

#endif
