/* luasocket.h: the C half of gmp.socket, by which LuaSocket and LuaSec block only a goroutine. */
#ifndef GMPRT_LUA_LUASOCKET_H
#define GMPRT_LUA_LUASOCKET_H

#include "fs/fs.h"

/* Puts wrappers in place of the blocking functions of LuaSocket and LuaSec, if the module `name`
 * is part of them and is loaded; with NULL, in all that are loaded. */
void gmprt_lua_notice_sockets(lua_State *L, const char *name);

/* Functions of gmp.socket.native. */
int gmprt_lua_sockets_install(lua_State *L);
int gmprt_lua_sockets_records(lua_State *L);
int gmprt_lua_sockets_is_socket(lua_State *L);

int gmprt_lua_open_socket_native(lua_State *L);

#endif
