/* websocket.c: a libFuzzer target for what gmp.websocket adds around wslay.
 *
 * The first two bytes choose the side, the limit and how the rest is split. The decoder must give
 * the same messages, pings and end however its input is split, and keep to its limit. It must agree
 * with Lua about what is UTF-8, and hold no memory once a message that we encoded has been taken.
 */
#include <lauxlib.h>
#include <lualib.h>

#include "http/websocket/frames.h"

static void require(bool condition) {
  if (!condition)
    abort();
}

static bool is_text_to_lua(const void *bytes, size_t size) {
  static lua_State *L;
  if (!L) {
    L = luaL_newstate();
    luaL_requiref(L, LUA_UTF8LIBNAME, luaopen_utf8, 0);
  }
  lua_getfield(L, 1, "len");
  lua_pushlstring(L, bytes, size);
  lua_call(L, 1, 1);
  bool is_text = lua_toboolean(L, -1);
  lua_pop(L, 1);
  return is_text;
}

static void record(void *log, const void *bytes, size_t size) {
  require(gmprt_buffer_append(log, &size, sizeof size) && gmprt_buffer_append(log, bytes, size));
}

/* The pings, and then the messages and the end. With a `step` of 0, pieces grow from one byte. */
static gmprt_buffer decode(gmprt_ws_decoder decoder, const uint8_t *data, size_t size,
                           size_t step) {
  gmprt_buffer log = {0}, messages = {0};
  for (size_t at = 0, piece = 0; at < size; at += piece) {
    piece = step ? step : piece + 1;
    piece = piece < size - at ? piece : size - at;
    gmprt_ws_decode(&decoder, data + at, piece, record, &log);
    for (gmprt_ws_message message; gmprt_ws_peek(&decoder, &message); gmprt_ws_drop(&decoder)) {
      require(message.size <= decoder.max_message);
      require(message.is_binary || is_text_to_lua(message.bytes, message.size));
      record(&messages, message.bytes, message.size);
      record(&messages, &message.is_binary, 1);
    }
  }
  record(&log, messages.bytes, messages.end);
  record(&log, &decoder.end, sizeof decoder.end);
  record(&log, decoder.reason, decoder.reason ? strlen(decoder.reason) : 0);
  gmprt_buffer_free(&messages);
  gmprt_ws_decoder_free(&decoder);
  return log;
}

static void check_splits(gmprt_ws_decoder decoder, const uint8_t *data, size_t size, size_t step) {
  gmprt_buffer whole = decode(decoder, data, size, SIZE_MAX);
  gmprt_buffer split = decode(decoder, data, size, step);
  require(whole.end == split.end && memcmp(whole.bytes, split.bytes, whole.end) == 0);
  gmprt_buffer_free(&whole);
  gmprt_buffer_free(&split);
}

static void check_round_trip(bool is_server, const uint8_t *data, size_t size) {
  static const uint8_t mask[4] = {1, 2, 3, 250};
  bool is_text = gmprt_ws_is_text(data, size);
  require(is_text == is_text_to_lua(data, size));
  gmprt_buffer frame = {0};
  enum wslay_opcode opcode = is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME;
  require(gmprt_ws_encode(&frame, opcode, data, size, is_server ? mask : NULL));
  gmprt_ws_decoder decoder = {.max_message = size, .is_server = is_server};
  gmprt_ws_decode(&decoder, frame.bytes, frame.end, NULL, NULL);
  gmprt_ws_message message;
  require(gmprt_ws_peek(&decoder, &message) && message.is_binary != is_text);
  require(message.size == size && memcmp(message.bytes, data, size) == 0);
  gmprt_ws_drop(&decoder);
  require(!decoder.end && !decoder.frame && !decoder.inbox.bytes);
  gmprt_buffer_free(&frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2)
    return 0;
  gmprt_ws_decoder decoder = {.is_server = data[0] & 1,
                              .max_message = data[0] & 2 ? data[0] / 4 : 1 << 20};
  check_splits(decoder, data + 2, size - 2, data[1]);
  check_round_trip(decoder.is_server, data + 2, size - 2);
  return 0;
}
