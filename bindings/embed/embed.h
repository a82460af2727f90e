/* embed.h: what the rest of the module knows of the functions behind gmprt_lua.h. */
#ifndef GMPRT_LUA_EMBED_H
#define GMPRT_LUA_EMBED_H

#include "chan/bindings.h"
#include "sync/bindings.h"

/* Puts the table that gmprt_imports.h describes in the registry. May raise. */
void gmprt_lua_offer_imports(lua_State *L);

/* The heap of the running function, which is `what`; or an error unless that is the main heap. */
gmprt_lua_heap *gmprt_lua_check_main_heap(lua_State *L, const char *what);

/* Counts this heap's share of the goroutines that a test has left over, and cancels them if it has
 * asked for that. */
void gmprt_lua_test_notified(gmprt_lua_heap *heap);

int gmprt_lua_pollfd(lua_State *L);
int gmprt_lua_test(lua_State *L);

/* gmprt_lua_wait_ticket and gmprt_lua_run_job, for a caller that wants the outcome too: OK or
 * TIMEOUT. They park on the C stack. */
int gmprt_lua_wait_ticket_here(lua_State *L, int index, gmprt_time timeout, gmprt_status *outcome);
int gmprt_lua_run_job_here(lua_State *L, int index, gmprt_time timeout, gmprt_status *outcome);

/* As gmprt_lua_make_string, for a message of nil and then `reason`. */
gmprt_status gmprt_lua_make_nil_and_reason(const char *reason, gmprt_value *out);

#endif
