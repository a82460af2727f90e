/* interpreter.c: `interpreter [-e chunk]... [script [argument]...]`, as the stock lua does it.
 *
 * Sanitizer builds run the specs with it. A sanitizer must be part of the program from its start,
 * and preloading one into the stock interpreter would put it in every child process too.
 */
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lua_State *state;

static void raise_interrupt(lua_State *L, lua_Debug *frame) {
  (void)frame;
  lua_sethook(L, NULL, 0, 0);
  luaL_error(L, "interrupted!");
}

static void on_ctrl_c(int number) {
  (void)number;
  lua_sethook(state, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKLINE | LUA_MASKCOUNT, 1);
}

static int add_traceback(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

static void set_arg(lua_State *L, int argc, char **argv, int script) {
  lua_newtable(L);
  for (int i = 0; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i - script);
  }
  lua_setglobal(L, "arg");
}

static int run(lua_State *L) {
  int argc = (int)lua_tointeger(L, 1);
  char **argv = lua_touserdata(L, 2);
  int script = 1;
  while (script + 1 < argc && strcmp(argv[script], "-e") == 0)
    script += 2;

  luaL_openlibs(L);
  set_arg(L, argc, argv, script < argc ? script : 0);
  for (int i = 2; i < script; i += 2) {
    if (luaL_loadbuffer(L, argv[i], strlen(argv[i]), "=(command line)") != LUA_OK)
      return lua_error(L);
    lua_call(L, 0, 0);
  }
  if (script == argc)
    return 0;

  if (luaL_loadfile(L, argv[script]) != LUA_OK)
    return lua_error(L);
  luaL_checkstack(L, argc, "too many arguments");
  for (int i = script + 1; i < argc; i++)
    lua_pushstring(L, argv[i]);
  lua_call(L, argc - script - 1, 0);
  return 0;
}

int main(int argc, char **argv) {
  lua_State *L = luaL_newstate();
  if (!L)
    return EXIT_FAILURE;
  lua_warning(L, "@off", 0); /* In Lua 5.5 a new state has them on. */
  lua_pushcfunction(L, add_traceback);
  lua_pushcfunction(L, run);
  lua_pushinteger(L, argc);
  lua_pushlightuserdata(L, argv);
  state = L;
  sigaction(SIGINT, &(struct sigaction){.sa_handler = on_ctrl_c, .sa_flags = SA_RESETHAND}, NULL);
  int status = lua_pcall(L, 2, 0, 1);
  (void)signal(SIGINT, SIG_DFL);
  if (status != LUA_OK)
    fprintf(stderr, "lua: %s\n", lua_tostring(L, -1));
  lua_close(L);
  return status == LUA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
