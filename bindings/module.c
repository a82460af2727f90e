/* module.c: the table `gmp`, and the list of the modules that gmp.so holds.
 *
 * Every new heap opens this, so it loads nothing until a script asks for it.
 */
#include "module.h"
#include "chan/bindings.h"
#include "embed/embed.h"
#include "inspect/inspect.h"
#include "luasocket/luasocket.h"
#include "preempt/preempt.h"
#include "sandbox/sandbox.h"
#include "shared/buffer.h"
#include "shared/frozen.h"
#include "shared/named.h"
#include "shared/store.h"
#include "shared/topic.h"
#include "spawn/spawn.h"
#include "sync/bindings.h"
#include "task/tasks.h"
#include "transfer/standard.h"
#include "transfer/transfer.h"
#include "world/bindings.h"

/* GMPDEBUG calls these without the guard, as it is the operator who sets that. */
#define GUARDED(name)                                                                              \
  static int guarded_##name(lua_State *L) {                                                        \
    gmprt_lua_check_guard(L, "gmp." #name);                                                        \
    return gmprt_lua_##name(L);                                                                    \
  }
GUARDED(dump_on)
GUARDED(trace)
GUARDED(profile)

/* A frozen table keeps that promise by itself. */
static int const_function(lua_State *L) {
  if (!gmprt_lua_is_frozen_at(L, 1))
    return gmprt_lua_const(L);
  lua_settop(L, 1);
  return 1;
}

/* Each gets the anchor as its upvalue. */
static const luaL_Reg functions[] = {
    {"go", gmprt_lua_go_function},
    {"spawn", gmprt_lua_spawn_function},
    {"yield", gmprt_lua_yield},
    {"exit", gmprt_lua_exit},
    {"defer", gmprt_lua_defer},
    {"preemptible", gmprt_lua_preemptible},
    {"lock_thread", gmprt_lua_lock_thread},
    {"id", gmprt_lua_id},
    {"name", gmprt_lua_name},
    {"with", gmprt_lua_with},
    {"context", gmprt_lua_context},
    {"const", const_function},
    {"freeze", gmprt_lua_freeze},
    {"thaw", gmprt_lua_thaw},
    {"is_frozen", gmprt_lua_is_frozen},
    {"chan", gmprt_lua_chan},
    {"now", gmprt_lua_now},
    {"sleep", gmprt_lua_sleep},
    {"sleep_until", gmprt_lua_sleep_until},
    {"after", gmprt_lua_after},
    {"ticker", gmprt_lua_ticker},
    {"timeout", gmprt_lua_timeout},
    {"shield", gmprt_lua_shield},
    {"canceled", gmprt_lua_canceled},
    {"waitgroup", gmprt_lua_waitgroup},
    {"mutex", gmprt_lua_mutex},
    {"rwmutex", gmprt_lua_rwmutex},
    {"cond", gmprt_lua_cond},
    {"once", gmprt_lua_once},
    {"semaphore", gmprt_lua_semaphore},
    {"rate", gmprt_lua_rate},
    {"atomic", gmprt_lua_atomic},
    {"buffer", gmprt_lua_buffer},
    {"topic", gmprt_lua_topic},
    {"shared", gmprt_lua_shared},
    {"store", gmprt_lua_store_function},
    {"run", gmprt_lua_run},
    {"offload", gmprt_lua_offload},
    {"task", gmprt_lua_task},
    {"group", gmprt_lua_group},
    {"pool", gmprt_lua_pool},
    {"sandbox", gmprt_lua_sandbox_function},
    {"state", gmprt_lua_state},
    {"resources", gmprt_lua_resources},
    {"world", gmprt_lua_world_function},
    {"frame", gmprt_lua_frame},
    {"step", gmprt_lua_step_function},
    {"pollfd", gmprt_lua_pollfd},
    {"advance", gmprt_lua_advance},
    {"test", gmprt_lua_test},
    {"config", gmprt_lua_config},
    {"stats", gmprt_lua_stats},
    {"dump", gmprt_lua_dump},
    {"dump_on", guarded_dump_on},
    {"trace", guarded_trace},
    {"profile", guarded_profile},
    {NULL, NULL},
};

/* Modules in C, beside gmprt_lua_io_modules. Those in Lua are in gmprt_lua_scripts. */
static const luaL_Reg c_modules[] = {
    {"gmp.context", gmprt_lua_open_context},
    {"gmp.resources.native", gmprt_lua_open_resources_native},
    {"gmp.real", gmprt_lua_open_real},
    {"gmp.options", gmprt_lua_open_options},
    {NULL, NULL},
};

/* Those that are also fields of `gmp`, and that a script may require before "gmp" itself. */
#define PUBLIC_MODULES(X) X(net) X(tls) X(fs) X(process) X(signal) X(socket)

static lua_CFunction find_among(const luaL_Reg *module, const char *name) {
  while (module->name && strcmp(module->name, name) != 0)
    module++;
  return module->func;
}

static lua_CFunction find_c_module(const char *name) {
  lua_CFunction open = find_among(c_modules, name);
  return open ? open : find_among(gmprt_lua_io_modules, name);
}

static const char *find_script(const char *name) {
  const gmprt_lua_script *script = gmprt_lua_scripts;
  while (script->name && strcmp(script->name, name) != 0)
    script++;
  return script->source;
}

bool gmprt_lua_has_module(const char *name) {
  return strncmp(name, "gmp.", 4) == 0 && (find_c_module(name) || find_script(name));
}

int gmprt_lua_load_module(lua_State *L) {
  const char *name = lua_tostring(L, 1);
  gmprt_lua_check_guard(L, name);
  lua_CFunction open = find_c_module(name);
  if (open)
    return open(L);
  const char *source = find_script(name);
  if (!source)
    return luaL_error(L, "gmp has no module '%s'", name);
  if (luaL_loadbufferx(L, source, strlen(source), lua_pushfstring(L, "=%s", name), "t") != LUA_OK)
    return lua_error(L);
  lua_pushcfunction(L, gmprt_lua_own_require);
  lua_call(L, 1, 1);
  return 1;
}

static int load_field(lua_State *L) {
#define NAME(module) #module,
  static const char *const modules[] = {PUBLIC_MODULES(NAME) "real", "nats", NULL};
  if (!gmprt_lua_is_among(L, 2, modules))
    return 0;
  lua_pushcfunction(L, gmprt_lua_own_require);
  lua_pushfstring(L, "gmp.%s", lua_tostring(L, 2));
  lua_call(L, 1, 1);
  lua_pushvalue(L, -1);
  lua_setfield(L, 1, lua_tostring(L, 2));
  return 1;
}

static void push_new_module(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_learn_standard(L);
  gmprt_lua_transfer_open(L, heap); /* It learns the standard functions before they are replaced. */
  gmprt_lua_push_package(L);        /* Before the host may hide it. */
  lua_pop(L, 1);
  lua_createtable(L, 0, sizeof functions / sizeof *functions + 1);
  gmprt_lua_push_anchor(L);
  int anchor = lua_gettop(L);
  gmprt_lua_push_select(L, anchor);
  lua_setfield(L, -3, "select");
  if (heap->base.main) /* The walk reaches this copy too, which shows all of gmp's replacements. */
    luaopen_coroutine(L);
  gmprt_lua_replace_standard(L, anchor, heap->base.main || heap->inherited->opener);
  if (heap->base.main)
    gmprt_lua_note_coroutines(L);
  luaL_setfuncs(L, functions, 1);
  gmprt_lua_set_string(L, "_VERSION", "gmp " GMPRT_VERSION);
  lua_pushcfunction(L, load_field);
  gmprt_lua_set_metafield(L, "__index");
}

/* The table is kept, as test runners clear package.loaded and require it again. */
void gmprt_lua_push_module(lua_State *L) {
  bool is_new = lua_rawgetp(L, LUA_REGISTRYINDEX, functions) == LUA_TNIL;
  if (is_new) {
    lua_pop(L, 1);
    push_new_module(L);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, functions);
  }
  gmprt_lua_replace_require(L);
  gmprt_lua_replace_print(L);
  gmprt_lua_notice_sockets(L, NULL);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_pushvalue(L, -2);
  lua_setfield(L, -2, "gmp");
  lua_pop(L, 1);
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (is_new && (heap->base.main || heap->inherited->opener))
    gmprt_lua_learn_modules(L, heap);
}

GMPRT_API int luaopen_gmp(lua_State *L) {
  luaL_checkversion(L);
  gmprt_lua_open_main(L);
  gmprt_lua_push_module(L);
  gmprt_lua_apply_gmpdebug(L);
  return 1;
}

#define OPENER(module)                                                                             \
  GMPRT_API int luaopen_gmp_##module(lua_State *L) {                                               \
    luaopen_gmp(L);                                                                                \
    gmprt_lua_require(L, "gmp." #module);                                                          \
    return 1;                                                                                      \
  }
PUBLIC_MODULES(OPENER)
OPENER(duration) /* It is public too, but no field. */
