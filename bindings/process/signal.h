/* signal.h: signals as scripts name them. */
#ifndef GMPRT_LUA_SIGNAL_H
#define GMPRT_LUA_SIGNAL_H

#include "fs/fs.h"
#include "platform/signal.h"

/* The number for a name such as "TERM" or "sigterm", or for a number. */
int gmprt_lua_check_signal(lua_State *L, int index);

/* Pushes "TERM", or the number as a string if it has no name. */
void gmprt_lua_push_signal_name(lua_State *L, int signal);

#endif
