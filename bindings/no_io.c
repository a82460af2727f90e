/* no_io.c: what a build with GMP_IO off has in place of the modules for sockets, files and
 * processes, and of the recordings, which write files. Each way to them says why it is absent. */
#include "inspect/inspector.h"
#include "luasocket/luasocket.h"
#include "module.h"
#include "net/bindings.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int refuse(lua_State *L, const char *name) {
  lua_Debug frame;
  luaL_where(L, gmprt_lua_find_user_frame(L, &frame));
  lua_pushfstring(L, "%s is not available: %s", name, gmprt_strerror(GMPRT_NO_IO));
  lua_concat(L, 2);
  return lua_error(L);
}

/* Takes the module's name. */
static int refuse_module(lua_State *L) { return refuse(L, lua_tostring(L, 1)); }

const luaL_Reg gmprt_lua_io_modules[] = {
    {"gmp.fs", refuse_module},     {"gmp.nats", refuse_module},
    {"gmp.net", refuse_module},    {"gmp.process", refuse_module},
    {"gmp.signal", refuse_module}, {"gmp.socket", refuse_module},
    {"gmp.tls", refuse_module},    {NULL, NULL},
};

/* Only gmprt_lua_wait_fd calls it. */
int gmprt_lua_open_net(lua_State *L) { return refuse(L, "gmprt_lua_wait_fd"); }

void *gmprt_lua_new_watcher(lua_State *L, int fd) {
  refuse(L, "gmprt_lua_new_watcher");
  return NULL;
}

gmprt_conn *gmprt_lua_check_conn(lua_State *L, int index) {
  refuse(L, "gmprt_lua_check_conn");
  return NULL;
}

void gmprt_lua_push_conn(lua_State *L, gmprt_conn *conn) { refuse(L, "gmprt_lua_push_conn"); }

int gmprt_lua_dump_on(lua_State *L) { return refuse(L, "gmp.dump_on"); }
int gmprt_lua_trace(lua_State *L) { return refuse(L, "gmp.trace"); }
int gmprt_lua_profile(lua_State *L) { return refuse(L, "gmp.profile"); }

void gmprt_lua_notice_sockets(lua_State *L, const char *name) {}
void gmprt_lua_sample(gmprt_lua_heap *heap, lua_State *L) {}
gmprt_time gmprt_lua_flush_trace(gmprt_lua_inspector *inspector) { return GMPRT_NEVER; }
void gmprt_lua_finish_recordings(gmprt_lua_inspector *inspector) {}
