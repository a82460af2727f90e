/* launch.c: how the specs run programs on Windows, which has no sh or timeout. It uses nothing of
 * gmp's, so a fault there cannot hide itself. */
#include <lauxlib.h>
#include <stdint.h>
#include <stdio.h>
#include <windows.h>

static HANDLE open_stream(lua_State *L, int index, DWORD access) {
  SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
  return CreateFileA(luaL_checkstring(L, index), access,
                     FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, &inherited,
                     OPEN_EXISTING, 0, NULL);
}

/* start(command_line, folder, stdin, stdout, stderr) returns a job and the process in it. The last
 * three name files. */
static int start(lua_State *L) {
  STARTUPINFOA info = {.cb = sizeof info,
                       .dwFlags = STARTF_USESTDHANDLES,
                       .hStdInput = open_stream(L, 3, GENERIC_READ),
                       .hStdOutput = open_stream(L, 4, GENERIC_WRITE),
                       .hStdError = open_stream(L, 5, GENERIC_WRITE)};
  PROCESS_INFORMATION made;
  BOOL is_made = CreateProcessA(NULL, (char *)luaL_checkstring(L, 1), NULL, NULL, TRUE,
                                CREATE_SUSPENDED, NULL, luaL_checkstring(L, 2), &info, &made);
  int error = (int)GetLastError();
  CloseHandle(info.hStdInput);
  CloseHandle(info.hStdOutput);
  CloseHandle(info.hStdError);
  if (!is_made)
    return luaL_error(L, "error %d from %s", error, lua_tostring(L, 1));
  HANDLE job = CreateJobObjectA(NULL, NULL);
  AssignProcessToJobObject(job, made.hProcess);
  ResumeThread(made.hThread);
  CloseHandle(made.hThread);
  lua_pushlightuserdata(L, job);
  lua_pushlightuserdata(L, made.hProcess);
  return 2;
}

/* wait(process, seconds) returns the exit code, or nothing if it is still running. */
static int await(lua_State *L) {
  DWORD code;
  if (WaitForSingleObject(lua_touserdata(L, 1), (DWORD)(luaL_checknumber(L, 2) * 1000)) !=
      WAIT_OBJECT_0)
    return 0;
  GetExitCodeProcess(lua_touserdata(L, 1), &code);
  lua_pushinteger(L, code);
  return 1;
}

/* finish(job, process) kills whatever is left. */
static int finish(lua_State *L) {
  TerminateJobObject(lua_touserdata(L, 1), 1);
  WaitForSingleObject(lua_touserdata(L, 2), INFINITE);
  CloseHandle(lua_touserdata(L, 1));
  CloseHandle(lua_touserdata(L, 2));
  return 0;
}

/* setenv(name[, value]), for the programs that are started afterwards. */
static int set_variable(lua_State *L) {
  SetEnvironmentVariableA(luaL_checkstring(L, 1), lua_tostring(L, 2));
  return 0;
}

static char running[512];

static void CALLBACK bark(void *unused, BOOLEAN has_fired) {
  (void)unused, (void)has_fired;
  fprintf(stderr, "\nHUNG: %s\n", running);
  fflush(stderr);
  TerminateProcess(GetCurrentProcess(), 1);
}

static LONG WINAPI on_crash(EXCEPTION_POINTERS *crash) {
  fprintf(stderr, "\nDIED of %lx at %p in: %s\n", crash->ExceptionRecord->ExceptionCode,
          crash->ExceptionRecord->ExceptionAddress, running);
  fflush(stderr);
  return EXCEPTION_EXECUTE_HANDLER;
}

/* watch(name, seconds): names the spec if it crashes, or if the next call does not come in time. */
static int watch(lua_State *L) {
  static HANDLE timer;
  if (timer)
    DeleteTimerQueueTimer(NULL, timer, INVALID_HANDLE_VALUE);
  snprintf(running, sizeof running, "%s", luaL_checkstring(L, 1));
  SetUnhandledExceptionFilter(on_crash);
  CreateTimerQueueTimer(&timer, NULL, bark, NULL, (DWORD)luaL_checkinteger(L, 2) * 1000, 0, 0);
  return 0;
}

int luaopen_launch(lua_State *L) {
  static const luaL_Reg functions[] = {{"start", start},   {"wait", await},
                                       {"finish", finish}, {"setenv", set_variable},
                                       {"watch", watch},   {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
