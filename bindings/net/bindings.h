/* bindings.h: what the bindings of descriptors share: running an operation, and reporting its
 * failure.
 *
 * A function checks its arguments and returns gmprt_lua_io_start(..., then). Each time `then` is
 * called, it builds the operation from those arguments and passes it to gmprt_lua_io_run:
 *
 *     static int shutting_down(lua_State *L, gmprt_lua_heap *heap, gmprt_status woken) {
 *       gmprt_io io = gmprt_shutdown_io(gmprt_lua_object_at(L, 1));
 *       gmprt_status status = gmprt_lua_io_run(L, heap, &io, woken, shutting_down);
 *       gmprt_io_end(&io);
 *       return gmprt_lua_io_result(L, heap, status);
 *     }
 *
 * Invariants:
 *   - An operation's state lies on the Lua stack, so a parked goroutine needs no C stack.
 *   - Nothing may raise between entering `then` and gmprt_io_end, or the descriptor's mutex would
 *     never be released.
 */
#ifndef GMPRT_LUA_NET_BINDINGS_H
#define GMPRT_LUA_NET_BINDINGS_H

#include "core/core.h"
#include "net/socket.h"

/* Operations (operation.c) */

/* Slots above the arguments, from gmprt_lua_io_start until gmprt_lua_io_run returns. */
#define GMPRT_LUA_IO_SLOTS 3

/* Calls `then` for the first time. */
int gmprt_lua_io_start(lua_State *L, gmprt_lua_heap *heap, gmprt_time deadline,
                       gmprt_lua_then then);

/* Returns the operation's result; or does not return, and `then` is called again later. */
gmprt_status gmprt_lua_io_run(lua_State *L, gmprt_lua_heap *heap, gmprt_io *io, gmprt_status woken,
                              gmprt_lua_then then);

/* Pushes a string without raising. Returns OK, NOMEM, or INTERRUPTED if a hook raised. */
gmprt_status gmprt_lua_io_push(lua_State *L, gmprt_lua_heap *heap, const char *bytes, size_t size);

/* Pushes `nil, reason[, errno]` and returns their number; or raises, if `status` is about the
 * program, as a cancellation is, and not about I/O. `subject`, unless NULL, goes in front of a
 * reason that is a message. */
int gmprt_lua_io_fail(lua_State *L, gmprt_lua_heap *heap, gmprt_status status, const char *subject);

/* Pushes `true`, or the failure. */
int gmprt_lua_io_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* The object of a handle that has been checked already. */
static inline void *gmprt_lua_object_at(lua_State *L, int index) {
  return gmprt_lua_handle_at(L, index)->object;
}

/* Releases a temporary handle's object now, rather than when the collector comes. */
void gmprt_lua_release_at(lua_State *L, int index);

/* Of a handle to a blocking call. It has no methods, and stays in its heap. */
extern const gmprt_lua_class gmprt_lua_blocking_call_class;

/* Waits for the blocking call whose handle is at `index`. `then` calls
 * gmprt_lua_blocking_call_result first. */
int gmprt_lua_blocking_call_await(lua_State *L, gmprt_lua_heap *heap, int index,
                                  gmprt_time deadline, gmprt_lua_then then);

/* The call's status, or why the wait ended early. With a failure, it releases the call. */
gmprt_status gmprt_lua_blocking_call_result(lua_State *L, int index, gmprt_status waited);

/* Descriptors (descriptor.c) */

/* The first is the parent of the others, and of a connection's: close, settimeout, addr and fd. */
extern const gmprt_lua_class gmprt_lua_descriptor_class, gmprt_lua_listener_class,
    gmprt_lua_udp_class;

/* Of what gmprt_lua_new_watcher makes. */
extern const gmprt_lua_class gmprt_lua_watcher_class;

/* By the timeout argument at `index` or, if there is none, by the handle's own timeout. */
gmprt_time gmprt_lua_io_deadline(lua_State *L, int index, const gmprt_lua_handle *handle,
                                 gmprt_direction direction);

/* The argument "r" or "w". */
gmprt_direction gmprt_lua_check_direction(lua_State *L, int index);

/* Pushes an address as net.dial takes it, or the failure. */
int gmprt_lua_name_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                          const gmprt_name *name);

/* Waits until the descriptor at index 1, which is for another's fd, is ready. */
int gmprt_lua_wait_ready(lua_State *L, gmprt_lua_heap *heap, gmprt_direction direction,
                         gmprt_time timeout);

/* Connections (conn.c) */

extern const gmprt_lua_class gmprt_lua_conn_class;

/* As gmprt_lua_io_result, for the connection at index 1; its layer explains a PROTOCOL error. */
int gmprt_lua_conn_result(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* The argument of setlimit: a number of bytes, or math.huge. */
size_t gmprt_lua_check_limit(lua_State *L, int index);

/* conn:draining() and listener:draining() (serve.c) */
int gmprt_lua_conn_draining(lua_State *L);
int gmprt_lua_listener_draining(lua_State *L);

/* Addresses (net.c) */

/* Parses the address at `index`, and pushes the host to keep it alive. */
gmprt_endpoint gmprt_lua_check_endpoint(lua_State *L, int index, gmprt_family family,
                                        const char *transport);

/* Pops the host and pushes a handle to the endpoint's lookup, which has started. */
void gmprt_lua_push_lookup(lua_State *L, gmprt_lua_heap *heap, gmprt_endpoint endpoint,
                           bool passive);

/* Modules */

int gmprt_lua_open_net(lua_State *L);
int gmprt_lua_open_net_layer(lua_State *L);
int gmprt_lua_open_net_handler(lua_State *L);
int gmprt_lua_net_serve(lua_State *L);

#endif
