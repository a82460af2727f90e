/* headers.h: what makes a header fit to send, and a request's headers as a caller gives them: a
 * table from each name to a string, a number or a list of those. */
#ifndef GMPRT_HTTP_HEADERS_H
#define GMPRT_HTTP_HEADERS_H

#include <gmprt_lua.h>

#include "http/words.h"

static inline bool gmprt_http_is_token(const char *name, size_t size) {
  for (size_t i = 0; i < size; i++) {
    char c = name[i];
    bool is_letter = (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
    if (!is_letter && c != '-' && !(c && strchr("0123456789!#$%&'*+.^_`|~", c)))
      return false;
  }
  return size > 0;
}

static inline bool gmprt_http_has_control(const char *value, size_t size) {
  bool found = false;
  for (size_t i = 0; i < size; i++) {
    unsigned char c = (unsigned char)value[i];
    found |= (c < ' ' && c != '\t') || c == 0x7f;
  }
  return found;
}

/* For one pass through a table of headers. It begins as zeros. */
typedef struct gmprt_http_capitals {
  bool is_known;
  uint64_t sizes; /* Of the names that have a capital, each modulo 64. */
} gmprt_http_capitals;

/* Whether a name is in lower case, as gmp gives it, and the table at `index` has it in another case
 * too. The other then replaces it, unless they are Set-Cookie. */
bool gmprt_http_is_replaced(lua_State *L, int index, gmprt_http_capitals *capitals,
                            const char *name, size_t size);

typedef void gmprt_http_add_header(void *context, const char *name, const char *value);

/* Calls `add`, unless it is NULL, for each header of the table at `index`. Stops at one that is not
 * fit to send, and returns why; or returns NULL. */
const char *gmprt_http_each_header(lua_State *L, int index, gmprt_http_add_header *add,
                                   void *context);

/* For Lua: headers_problem(headers) returns that reason, or nil. */
int gmprt_http_headers_problem(lua_State *L);

#endif
