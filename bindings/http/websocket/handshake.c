/* handshake.c: the keys of the opening handshake, and the server's reply as llhttp reads it. */
#include <llhttp.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "socket.h"

static int push_base64(lua_State *L, const unsigned char *bytes, int size) {
  unsigned char text[2 * SHA_DIGEST_LENGTH];
  int length = EVP_EncodeBlock(text, bytes, size);
  lua_pushlstring(L, (const char *)text, (size_t)length);
  return 1;
}

/* new_key() returns a Sec-WebSocket-Key. */
int gmprt_ws_new_key(lua_State *L) {
  unsigned char nonce[16];
  if (RAND_bytes(nonce, sizeof nonce) != 1)
    return luaL_error(L, "OpenSSL has no random numbers");
  return push_base64(L, nonce, sizeof nonce);
}

/* answer_to_key(key) returns its Sec-WebSocket-Accept. */
int gmprt_ws_answer_to_key(lua_State *L) {
  const char *text =
      lua_pushfstring(L, "%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", luaL_checkstring(L, 1));
  unsigned char digest[SHA_DIGEST_LENGTH];
  if (!SHA1((const unsigned char *)text, strlen(text), digest))
    return luaL_error(L, "OpenSSL has no SHA-1");
  return push_base64(L, digest, sizeof digest);
}

/* The parser owns no memory, so its callbacks may raise. The head comes in one piece, and so does
 * each name and value. They go to the list on top of the stack. */

static int add_text(llhttp_t *parser, const char *text, size_t size) {
  lua_State *L = parser->data;
  lua_pushlstring(L, text, size);
  lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  return 0;
}

static int end_value(llhttp_t *parser) {
  return lua_rawlen(parser->data, -1) % 2 == 0 ? 0 : add_text(parser, "", 0);
}

static int end_head(llhttp_t *parser) {
  (void)parser;
  return HPE_PAUSED;
}

/* parse_reply(head) returns the status, and a list with each header's name and then its value; or
 * nil and what is wrong. */
int gmprt_ws_parse_reply(lua_State *L) {
  static const llhttp_settings_t settings = {.on_header_field = add_text,
                                             .on_header_value = add_text,
                                             .on_header_value_complete = end_value,
                                             .on_headers_complete = end_head};
  size_t size;
  const char *head = luaL_checklstring(L, 1, &size);
  llhttp_t parser;
  llhttp_init(&parser, HTTP_RESPONSE, &settings);
  parser.data = L;
  lua_newtable(L);
  llhttp_errno_t result = llhttp_execute(&parser, head, size);
  if (result != HPE_PAUSED) {
    luaL_pushfail(L);
    lua_pushstring(L, result == HPE_OK ? "it is cut short" : llhttp_get_error_reason(&parser));
    return 2;
  }
  lua_pushinteger(L, parser.status_code);
  lua_insert(L, -2);
  return 2;
}
