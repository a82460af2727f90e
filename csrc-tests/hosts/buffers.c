/* buffers.c: a host reads scripts' buffers in place, and lends them its own memory. */
#include <gmprt_lua.h>
#include <stdatomic.h>
#include <string.h>

#include "host.h"

static atomic_int released;

static void release(void *context) {
  free(context);
  released++;
}

/* lend(size) */
static int lend(lua_State *L) {
  size_t size = (size_t)luaL_checkinteger(L, 1);
  char *bytes = calloc(1, size);
  expect(bytes);
  gmprt_lua_wrap_buffer(L, bytes, size, release, bytes);
  return 1;
}

static int set_globals(lua_State *L) {
  lua_register(L, "lend", lend);
  return 0;
}

static void reads_in_place(lua_State *L) {
  size_t size;
  char *bytes = gmprt_lua_new_buffer(L, 4);
  lua_setglobal(L, "whole");
  run(L, "part = whole:slice(2); gmp.offload(part.put, part, 1, 'abc')");
  expect(memcmp(bytes, "\0abc", 4) == 0);
  lua_getglobal(L, "part");
  expect(gmprt_lua_check_buffer(L, -1, &size) == bytes + 1 && size == 3);
  lua_pushliteral(L, "text");
  expect(!gmprt_lua_to_buffer(L, -1, &size) && size == 0);
  lua_settop(L, 0);
}

static void releases_after_the_last_view(lua_State *L) {
  run(L, "view = lend(8):slice(2):view 'u8'; collectgarbage(); collectgarbage(); view[7] = 1");
  expect(released == 0);
  run(L, "view = nil; collectgarbage()");
  expect(released == 1);
}

static void releases_what_is_over_the_limit(lua_State *L) {
  run(L, "gmp.config { heap_limit = 1 << 20 }\n"
         "local ok, why = gmp.offload(function() return pcall(lend, 2 << 20) end)\n"
         "assert(not ok and why:find 'not enough memory', why)");
  expect(released == 2);
}

static void *send_frame(void *channel) {
  char *bytes = strdup("frame");
  gmprt_value value;
  size_t size;
  expect(gmprt_lua_make_buffer(bytes, 5, release, bytes, &value) == GMPRT_OK);
  expect(gmprt_lua_as_buffer(value, &size) == bytes && size == 5);
  expect(gmprt_chan_send(channel, value, GMPRT_NEVER) == GMPRT_OK);
  return NULL;
}

static void keeps_a_value_past_close(lua_State *L) {
  size_t size;
  pthread_join(start_thread(send_frame, gmprt_lua_new_chan(L, 1, NULL)), NULL);
  lua_setglobal(L, "frames");
  run(L, "frame = frames:recv():slice(2); frame:put(1, 'l')");
  lua_getglobal(L, "frame");
  gmprt_value value = gmprt_lua_to_value(L, -1);
  lua_close(L);
  const char *bytes = gmprt_lua_as_buffer(value, &size);
  expect(released == 2 && size == 4 && memcmp(bytes, "lame", 4) == 0);
  gmprt_lua_discard(value);
  expect(released == 3 && !gmprt_lua_as_buffer(gmprt_integer(1), &size));
}

int main(void) {
  lua_State *L = with_gmp(luaL_newstate());
  gmprt_lua_open(L);
  set_globals(L);
  gmprt_lua_set_opener(L, set_globals);
  reads_in_place(L);
  releases_after_the_last_view(L);
  releases_what_is_over_the_limit(L);
  keeps_a_value_past_close(L);
  return 0;
}
