/* new_state.h: lua_newstate takes a seed from Lua 5.5 on. */
#ifndef NEW_STATE_H
#define NEW_STATE_H

#include <lua.h>

/* Adds its argument to a list of arguments or parameters, where lua_newstate has one more. */
#if LUA_VERSION_NUM >= 505
#define AND_SEED(seed) , seed
#else
#define AND_SEED(seed)
#endif

#endif
