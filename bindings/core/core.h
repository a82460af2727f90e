/* core.h: Lua states as heaps, and coroutines as goroutines. Every binding builds on this.
 *
 * Read state.h, goroutine.h and park.h first.
 *
 * Invariants:
 *   - Only the running goroutine allocates, on its own Lua state.
 *   - Nothing allocates in Lua under a lock, or between beginning a wait and gmprt_lua_await.
 *   - Errors and yields skip C clean-up, and a parked stack may be dropped at close. Whatever must
 *     be freed is owned by a userdata.
 */
#ifndef GMPRT_LUA_CORE_H
#define GMPRT_LUA_CORE_H

#include "core/arguments.h"
#include "core/cancel.h"
#include "core/failure.h"
#include "core/goroutine.h"
#include "core/handle.h"
#include "core/hook.h"
#include "core/park.h"
#include "core/state.h"

#endif
