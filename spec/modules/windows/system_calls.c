/* system_calls.c: what the specs need from Windows and Lua does not offer. */
#include <lauxlib.h>
#include <stdint.h>
#include <winsock2.h>

#include <windows.h>

static SOCKET check_socket(lua_State *L) { return (SOCKET)luaL_checkinteger(L, 1); }
static HANDLE check_handle(lua_State *L) { return (HANDLE)(intptr_t)luaL_checkinteger(L, 1); }

static void put_option(lua_State *L, const char *key, int level, int name) {
  int value = 0;
  getsockopt(check_socket(L), level, name, (char *)&value, &(int){sizeof value});
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

/* socket_options(fd) */
static int socket_options(lua_State *L) {
  DWORD flags;
  lua_newtable(L);
  put_option(L, "nodelay", IPPROTO_TCP, TCP_NODELAY);
  put_option(L, "keepalive", SOL_SOCKET, SO_KEEPALIVE);
  lua_pushinteger(L,
                  GetHandleInformation(check_handle(L), &flags) && !(flags & HANDLE_FLAG_INHERIT));
  lua_setfield(L, -2, "cloexec");
  return 1;
}

/* send_urgent(fd) sends "!" out of band. */
static int send_urgent(lua_State *L) {
  lua_pushboolean(L, send(check_socket(L), "!", 1, MSG_OOB) == 1);
  return 1;
}

/* is_signaled(handle, seconds) waits as a host's loop would. */
static int is_signaled(lua_State *L) {
  lua_pushboolean(L, WaitForSingleObject(check_handle(L), (DWORD)(luaL_checknumber(L, 2) * 1000)) ==
                         WAIT_OBJECT_0);
  return 1;
}

static volatile LONG breaks;

static BOOL WINAPI count_break(DWORD event) {
  return event == CTRL_BREAK_EVENT && InterlockedIncrement(&breaks);
}

/* count_breaks() adds a handler that takes each Ctrl-Break, as a host might. */
static int count_breaks(lua_State *L) {
  (void)L;
  SetConsoleCtrlHandler(count_break, TRUE);
  return 0;
}

/* console_event("C", "BREAK" or "CLOSE"[, waits]) does what the system does for one: it starts a
 * thread at CtrlRoutine, which calls the handlers. Returns how many breaks have been counted. */
static int console_event(lua_State *L) {
  static const char *const names[] = {"C", "BREAK", "CLOSE", NULL};
  intptr_t event = luaL_checkoption(L, 1, NULL, names);
  FARPROC routine = GetProcAddress(GetModuleHandleA("kernelbase.dll"), "CtrlRoutine");
  HANDLE thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))routine,
                               (void *)event, 0, NULL);
  WaitForSingleObject(thread, lua_toboolean(L, 2) ? INFINITE : 0);
  CloseHandle(thread);
  lua_pushinteger(L, breaks);
  return 1;
}

static DWORD WINAPI press_later(void *milliseconds) {
  Sleep((DWORD)(intptr_t)milliseconds);
  FARPROC routine = GetProcAddress(GetModuleHandleA("kernelbase.dll"), "CtrlRoutine");
  return ((LPTHREAD_START_ROUTINE)(void (*)(void))routine)((void *)CTRL_C_EVENT);
}

/* ctrl_c_after(seconds) returns at once. */
static int ctrl_c_after(lua_State *L) {
  CloseHandle(CreateThread(NULL, 0, press_later, (void *)(intptr_t)(luaL_checknumber(L, 1) * 1000),
                           0, NULL));
  return 0;
}

/* is_running(pid) */
static int is_running(lua_State *L) {
  HANDLE process = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)luaL_checkinteger(L, 1));
  lua_pushboolean(L, process && WaitForSingleObject(process, 0) == WAIT_TIMEOUT);
  if (process)
    CloseHandle(process);
  return 1;
}

/* environment() gives this process's variables in their order, as "NAME=value" in UTF-8. */
static int environment(lua_State *L) {
  wchar_t *strings = GetEnvironmentStringsW();
  lua_newtable(L);
  for (wchar_t *entry = strings; *entry; entry += wcslen(entry) + 1) {
    char text[1024] = "";
    WideCharToMultiByte(CP_UTF8, 0, entry, -1, text, sizeof text - 1, NULL, NULL);
    lua_pushstring(L, text);
    lua_rawseti(L, -2, luaL_len(L, -2) + 1);
  }
  FreeEnvironmentStringsW(strings);
  return 1;
}

/* arguments() gives the words of this process's command line, in UTF-8. Lua's `arg` is not. */
static int arguments(lua_State *L) {
  int count;
  wchar_t **words = CommandLineToArgvW(GetCommandLineW(), &count);
  luaL_checkstack(L, count, NULL);
  for (int i = 0; i < count; i++) {
    char word[1024];
    WideCharToMultiByte(CP_UTF8, 0, words[i], -1, word, sizeof word, NULL, NULL);
    lua_pushstring(L, word);
  }
  LocalFree((void *)words);
  return count;
}

int luaopen_system_calls(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"socket_options", socket_options}, {"send_urgent", send_urgent},
      {"is_signaled", is_signaled},       {"console_event", console_event},
      {"arguments", arguments},           {"count_breaks", count_breaks},
      {"ctrl_c_after", ctrl_c_after},     {"is_running", is_running},
      {"environment", environment},       {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
