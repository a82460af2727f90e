/* signal.c: gmp.signal, and the names of signals. */
#include <ctype.h>

#include "chan/bindings.h"
#include "fs/fs.h"
#include "process/signals.h"
#include "transfer/message.h"

int gmprt_lua_check_signal(lua_State *L, int index) {
  int is_number;
  lua_Integer signal = lua_tointegerx(L, index, &is_number);
  if (!is_number) {
    size_t length;
    luaL_argexpected(L, lua_isstring(L, index), index, "a signal's name");
    const char *text = lua_tolstring(L, index, &length);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
      length--;
    for (; length > 0 && isspace((unsigned char)text[0]); length--)
      text++;
    signal = gmprt_signal_number(text, length);
  }
  if (!gmprt_signal_exists(signal))
    luaL_argerror(L, index,
                  lua_pushfstring(L, "unknown signal '%s': use a name such as INT, TERM or HUP",
                                  lua_tostring(L, index)));
  return (int)signal;
}

enum { NAME_SIZE = 16 };

static size_t write_name(int signal, char name[NAME_SIZE]) {
  const char *known = gmprt_signal_name(signal);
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
  gmprt_lua_message *message = gmprt_lua_message_new(NULL, 1, 0, 2 + length);
  if (!message)
    return (gmprt_value){.kind = GMPRT_NONE};
  char *bytes = gmprt_lua_message_bytes(message);
  bytes[0] = GMPRT_TAG_STRING;
  bytes[1] = (char)length;
  memcpy(bytes + 2, name, length);
  message->has_strings = true;
  return (gmprt_value){.as.box = &message->box, .kind = GMPRT_BOX};
}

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

static gmprt_signal_set check_catchable(lua_State *L, int index) {
  int signal = gmprt_lua_check_signal(L, index);
  const char *why = gmprt_signal_why_uncatchable(signal);
  if (why) {
    gmprt_lua_push_signal_name(L, signal);
    luaL_argerror(L, index, lua_pushfstring(L, "signal %s %s", lua_tostring(L, -1), why));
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

/* The system takes 0 for our whole group and -1 for everybody, and a mistake could give either. */
static int signal_send(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  lua_Integer pid = luaL_checkinteger(L, 1);
  luaL_argcheck(L, pid > 0 && pid <= INT_MAX, 1, "a process's number expected");
  int signal = gmprt_lua_check_signal(L, 2);
  return gmprt_lua_io_result(L, heap, gmprt_signal_send((int)pid, signal));
}

int gmprt_lua_open_signal(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"notify", signal_notify}, {"send", signal_send}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
