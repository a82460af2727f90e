/* io_modules.c: the list of the modules in C that reach sockets, files and processes. */
#include "fs/fs.h"
#include "luasocket/luasocket.h"
#include "module.h"
#include "net/bindings.h"

const luaL_Reg gmprt_lua_io_modules[] = {
    {"gmp.fs.native", gmprt_lua_open_fs_native},
    {"gmp.process.native", gmprt_lua_open_process_native},
    {"gmp.signal", gmprt_lua_open_signal},
    {"gmp.socket.native", gmprt_lua_open_socket_native},
    {"gmp.net", gmprt_lua_open_net},
    {"gmp.net.handler", gmprt_lua_open_net_handler},
    {"gmp.net.layer", gmprt_lua_open_net_layer},
    {NULL, NULL},
};
