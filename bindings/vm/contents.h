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

/* Visits the locals and extra arguments of a frame of `thread`, and with `all` its temporaries. */
void gmprt_lua_visit_locals(gmprt_lua_visitor *visitor, lua_State *thread, const lua_Debug *frame,
                            bool all);

#endif
