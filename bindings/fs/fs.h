/* fs.h: the modules for files, processes and signals, and what later layers use of them. */
#ifndef GMPRT_LUA_FS_H
#define GMPRT_LUA_FS_H

#include "fs/request.h"

int gmprt_lua_open_fs_native(lua_State *L);
int gmprt_lua_open_process_native(lua_State *L);
int gmprt_lua_open_signal(lua_State *L);

/* A string argument that the system can take: it has no zero byte. */
const char *gmprt_lua_check_path(lua_State *L, int index);

#endif
