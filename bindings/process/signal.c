/* signal.c: gmp.signal, and the names of signals. */
#include <ctype.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "fs/fs.h"
#include "platform/preempt_timer.h"
#include "process/signals.h"
#include "transfer/message.h"

/* Names */

static bool is_named(int signal, const char *text, size_t length) {
  const char *name = signal == SIGIO && length == 2 ? "IO" : sigabbrev_np(signal);
  return name && strlen(name) == length && strncasecmp(name, text, length) == 0;
}

/* Returns 0 if there is none. */
static int signal_named(const char *text, size_t length) {
  while (length > 0 && isspace((unsigned char)text[length - 1]))
    length--;
  for (; length > 0 && isspace((unsigned char)text[0]); length--)
    text++;
  size_t prefix = length > 3 && strncasecmp(text, "SIG", 3) == 0 ? 3 : 0;
  for (int signal = 1; signal < NSIG; signal++)
    if (is_named(signal, text + prefix, length - prefix))
      return signal;
  return 0;
}

int gmprt_lua_check_signal(lua_State *L, int index) {
  int is_number;
  lua_Integer signal = lua_tointegerx(L, index, &is_number);
  if (!is_number) {
    size_t length;
    luaL_argexpected(L, lua_isstring(L, index), index, "a signal's name");
    const char *text = lua_tolstring(L, index, &length);
    signal = signal_named(text, length);
  }
  if (signal < 1 || signal >= NSIG)
    luaL_argerror(L, index,
                  lua_pushfstring(L, "unknown signal '%s': use a name such as INT, TERM or HUP",
                                  lua_tostring(L, index)));
  return (int)signal;
}

enum { NAME_SIZE = 16 };

static size_t write_name(int signal, char name[NAME_SIZE]) {
  const char *known = sigabbrev_np(signal);
  return (size_t)(known ? snprintf(name, NAME_SIZE, "%s", known)
                        : snprintf(name, NAME_SIZE, "%d", signal));
}

void gmprt_lua_push_signal_name(lua_State *L, int signal) {
  char name[NAME_SIZE];
  lua_pushlstring(L, name, write_name(signal, name));
}

/* A message that holds the name. */
static gmprt_value describe(int signal) {
  char name[NAME_SIZE];
  size_t length = write_name(signal, name);
  gmprt_lua_message *message = gmprt_lua_message_new(1, 0, 2 + length);
  if (!message)
    return (gmprt_value){.kind = GMPRT_NONE};
  char *bytes = gmprt_lua_message_bytes(message);
  bytes[0] = GMPRT_TAG_STRING;
  bytes[1] = (char)length;
  memcpy(bytes + 2, name, length);
  message->has_strings = true;
  return (gmprt_value){.as.box = &message->box, .kind = GMPRT_BOX};
}

/* Channels of signals */

static const gmprt_lua_class signals_class;

static int signals_stop(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &signals_class);
  lua_pushboolean(L, gmprt_signals_stop((gmprt_chan *)handle->object));
  return 1;
}

static int signals_close(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &signals_class);
  gmprt_signals_stop((gmprt_chan *)handle->object);
  gmprt_chan_close_from(&handle->heap->base, (gmprt_chan *)handle->object);
  return 0;
}

static const luaL_Reg methods[] = {
    {"stop", signals_stop}, {"close", signals_close}, {"__close", signals_close}, {NULL, NULL}};

static const gmprt_lua_class signals_class = {
    .name = "gmp.signals", .methods = methods, .parent = &gmprt_lua_chan_class};

/* Why the signal cannot be had, or NULL. */
static const char *objection_to(int signal) {
  if (signal == SIGKILL || signal == SIGSTOP)
    return "cannot be caught";
  if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL)
    return "reports a fault, after which the program cannot go on";
  if (signal == GMPRT_PREEMPT_SIGNAL)
    return "is the one that gmp ends slices with";
  if (signal >= GMPRT_SIGNAL_LIMIT || (signal < SIGRTMIN && !sigabbrev_np(signal)))
    return "is reserved";
  return NULL;
}

static gmprt_signal_set check_catchable(lua_State *L, int index) {
  int signal = gmprt_lua_check_signal(L, index);
  const char *objection = objection_to(signal);
  if (objection) {
    gmprt_lua_push_signal_name(L, signal);
    luaL_argerror(L, index, lua_pushfstring(L, "signal %s %s", lua_tostring(L, -1), objection));
    return 0;
  }
  return (gmprt_signal_set)1 << signal;
}

static int signal_notify(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_signal_set set = check_catchable(L, 1);
  for (int i = 2; i <= lua_gettop(L); i++)
    set |= check_catchable(L, i);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &signals_class);
  gmprt_chan *chan = gmprt_chan_new(heap->base.rt, LUA_MAXINTEGER);
  gmprt_lua_handle_set(handle, chan);
  if (!chan)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  gmprt_lua_handle_publish(L, -1);
  gmprt_status status = gmprt_signals_start(chan, set, describe);
  return status == GMPRT_OK ? 1 : gmprt_lua_io_fail(L, heap, status, NULL);
}

/* To kill, 0 and -1 mean a whole group and everybody, and they are what a mistake would produce. */
static int signal_send(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_Integer pid = luaL_checkinteger(L, 1);
  luaL_argcheck(L, pid > 0 && pid <= INT_MAX, 1, "a process's number expected");
  int signal = gmprt_lua_check_signal(L, 2);
  return gmprt_lua_io_result(L, heap, gmprt_lua_call_status(kill((pid_t)pid, signal)));
}

int gmprt_lua_open_signal(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"notify", signal_notify}, {"send", signal_send}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
