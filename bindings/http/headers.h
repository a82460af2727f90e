/* headers.h: the headers of a request that we send, as a caller gives them: a table from each name
 * to a string, a number or a list of those. */
#ifndef GMPRT_HTTP_HEADERS_H
#define GMPRT_HTTP_HEADERS_H

#include <gmprt_lua.h>

typedef void gmprt_http_add_header(void *context, const char *name, const char *value);

/* Calls `add`, unless it is NULL, for each header of the table at `index`. Stops at one that is not
 * fit to send, and returns why; or returns NULL. */
const char *gmprt_http_each_header(lua_State *L, int index, gmprt_http_add_header *add,
                                   void *context);

/* For Lua: headers_problem(headers) returns that reason, or nil. */
int gmprt_http_headers_problem(lua_State *L);

#endif
