/* options.h: the check of an option that is a count. */
#ifndef GMPRT_LUA_OPTIONS_H
#define GMPRT_LUA_OPTIONS_H

#include "core/core.h"

/* The option `name` of the checked table at `argument`: an integer from 1 to `most`, or `fallback`
 * if it or the table is absent. math.huge counts as the largest integer. */
lua_Integer gmprt_lua_option_count(lua_State *L, int argument, const char *name, lua_Integer most,
                                   lua_Integer fallback);

#endif
