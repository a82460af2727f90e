/* gmprt_lua.h: gmp for programs that embed Lua, and for Lua modules written in C.
 *
 * Call gmprt_lua_open before anything else, here or in gmprt.h. There is nothing to link: the calls
 * go to whichever gmp the Lua state has loaded. A host that links the static library instead
 * defines GMPRT_LUA_STATIC, as its CMake target and its pkg-config file do.
 *
 * A function that takes a lua_State follows Lua's own rules: it is called by the thread that is
 * running that state, and may raise. The others may be called from any thread, and never raise.
 *
 * A goroutine that is parked when its state closes never returns, so whatever a C function must
 * free after a blocking call belongs in a userdata.
 */
#ifndef GMPRT_LUA_H
#define GMPRT_LUA_H

#include "gmprt.h"

#ifdef _WIN32
#include <intrin.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

#include <lauxlib.h>
#include <lua.h>

#if LUA_VERSION_NUM > 505 || LUA_VERSION_RELEASE_NUM < 50404
#error "gmp needs Lua 5.4.4 or a later 5.4 release, or Lua 5.5. It cannot run on LuaJIT."
#endif

/* The state */

/* Loads gmp if the state has not, and pushes the table `gmp`. A module calls it in its luaopen
 * function, and then stays loaded for good, as its threads and values may outlive the state. */
static inline void gmprt_lua_open(lua_State *L);

/* Valid until lua_close, and after that for as long as C keeps a channel or a ticket. */
gmprt_runtime *gmprt_lua_runtime(lua_State *L);

/* Has `opener` called in each heap that descends from this one from now on, once its standard
 * libraries are open: on any thread, and with no arguments. NULL for none. It finds the originals
 * of the standard functions that the host replaced, and what it puts in their place stays. If it
 * raises, every call that is sent to that heap raises the same error. */
void gmprt_lua_set_opener(lua_State *L, lua_CFunction opener);

/* Lets scripts use a part of gmp that would refuse because the host has removed or replaced its
 * standard counterparts: in this heap, and in each that descends from it from now on. `name` is
 * "gmp.fs", "gmp.process", "gmp.signal", "gmp.net", "gmp.tls", "gmp.nats", "gmp.http",
 * "gmp.trace" or "gmp.profile". Raises on any other. */
void gmprt_lua_allow(lua_State *L, const char *name) GMPRT_APPENDED(2);

/* Passes `message` to on_error, or else to stderr, with `origin` in place of a traceback. It is not
 * raised anywhere. Never blocks. */
void gmprt_lua_report(gmprt_runtime *rt, const char *message, const char *origin);

/* lua_resume, for a coroutine in which timeouts, cancellation and slices must reach a loop. */
int gmprt_lua_resume(lua_State *coroutine, lua_State *from, int count, int *results)
    GMPRT_APPENDED(3);

/* w:step for the world at the index `world`, or gmp.step if that is 0. `collects` lets the step
 * pace the collector. Returns the nanoseconds until more is due, or GMPRT_NEVER. Raises as those
 * do. */
gmprt_time gmprt_lua_step(lua_State *L, int world, gmprt_time budget, bool collects)
    GMPRT_APPENDED(58);

/* Pushes a table, with weak keys, that is to the caller's world what the registry is to its heap.
 * Outside a world it pushes the registry. Goroutines that must wake each other keep what they share
 * here, since those of another world may stand still. Use a light userdata for a key. */
void gmprt_lua_push_world_registry(lua_State *L) GMPRT_APPENDED(70);

/* The running goroutine. The pointer is valid until that ends, so whoever keeps it must learn of
 * the end, as a <close> variable of the goroutine's does. */
typedef struct gmprt_lua_goroutine gmprt_lua_goroutine;
gmprt_lua_goroutine *gmprt_lua_running(lua_State *L) GMPRT_APPENDED(59);

/* Cancels a goroutine of this heap for good, as task:cancel does. It may be the running one. */
void gmprt_lua_cancel(lua_State *L, gmprt_lua_goroutine *goroutine) GMPRT_APPENDED(60);

/* Arguments */

/* A duration in nanoseconds: not negative, and GMPRT_NEVER for math.huge. A string is parsed in
 * Lua, so call this before anything that must not be followed by an allocation. */
gmprt_time gmprt_lua_check_duration(lua_State *L, int index);

/* The same for the value at `index`, which is the option `name` of the table at `argument`. */
gmprt_time gmprt_lua_option_duration(lua_State *L, int index, int argument, const char *name);

/* The option `name` of the table at `argument`: an integer from 1 to `most`, or `fallback` if it or
 * the table is absent. math.huge counts as the largest integer. */
lua_Integer gmprt_lua_option_count(lua_State *L, int argument, const char *name, lua_Integer most,
                                   lua_Integer fallback) GMPRT_APPENDED(4);

/* Checks that the argument is nil, absent, or a table with no key outside `names`, which ends with
 * NULL. Returns whether it is a table. A frozen one is replaced with a plain one. */
bool gmprt_lua_check_options(lua_State *L, int index, const char *const names[]);

/* Types that cross heaps */

/* It must have static storage. */
typedef struct gmprt_lua_type {
  const char *name;   /* Of its metatable, as given to luaL_newmetatable. */
  const char *module; /* Optional: required in the receiver before `unpack` is called. */
  /* Returns what stands for the userdata at `index`, or NULL when out of memory. May raise. The
   * message may yet be refused, so it must leave the userdata usable. */
  void *(*pack)(lua_State *L, int index);
  /* Pushes one value. May raise. May be called any number of times, by several threads at once. */
  void (*unpack)(lua_State *L, void *payload);
  /* Called once for each payload, on any thread. Must not block. */
  void (*release)(void *payload);
} gmprt_lua_type;

/* Lets full userdata of `type` leave this heap. Call it where the metatable is made. */
void gmprt_lua_register_type(lua_State *L, const gmprt_lua_type *type);

/* Values
 *
 * Booleans, numbers and light userdata are the gmprt_values of those kinds. Anything else is a box,
 * which its holder must send, push or discard. */

/* Makes a copy of a string. Returns OK or NOMEM. */
gmprt_status gmprt_lua_make_string(const char *text, size_t size, gmprt_value *out);

/* Makes a value that Lua receives as whatever type->unpack pushes: a userdata, a table, anything.
 * The type need not be registered, nor have `pack`. Returns OK; or NOMEM, with `payload` released.
 */
gmprt_status gmprt_lua_make_object(const gmprt_lua_type *type, void *payload, gmprt_value *out);

/* Room, within a payload, for the value that carries it. */
typedef struct gmprt_lua_wrapping {
  uint64_t room[12];
} gmprt_lua_wrapping;

/* The same without an allocation, for a payload that begins with a wrapping. A value that has not
 * been sent may also be forgotten, and then `release` is not called. */
gmprt_value gmprt_lua_wrap_object(const gmprt_lua_type *type, gmprt_lua_wrapping *payload)
    GMPRT_APPENDED(1);

/* The bytes of a string, without a terminator, or NULL for any other value. They belong to it. */
const char *gmprt_lua_as_string(gmprt_value value, size_t *size);

/* The payload of a value of `type`, or NULL for any other value. It belongs to the value. */
void *gmprt_lua_as_object(gmprt_value value, const gmprt_lua_type *type);

/* Copies a field or an element of a table, if it is a boolean, a number, a light userdata or a
 * string. Returns OK, with the kind NONE for nil; NOMEM; or INVALID if `table` is no table or the
 * field is of another type. A field is found by looking through the table's keys. */
gmprt_status gmprt_lua_get_field(gmprt_value table, const char *name, gmprt_value *out);
gmprt_status gmprt_lua_get_element(gmprt_value table, lua_Integer index, gmprt_value *out);

/* Copies the value at `index`, as if to another heap. Nil has the kind NONE. */
gmprt_value gmprt_lua_to_value(lua_State *L, int index);

/* Pushes a value and discards it, even if this raises. */
void gmprt_lua_push_value(lua_State *L, gmprt_value value);

void gmprt_lua_discard(gmprt_value value);

/* Channels
 *
 * Any thread may use a Lua channel with the functions of gmprt.h. It copies its values from the
 * moment that C first sees it. lua_close closes it, and so wakes the threads that wait on it. */

/* A kind of channel with methods and data of its own, such as a subscription. It works in select
 * and crosses heaps like any other. It must have static storage, and is not const. */
typedef struct gmprt_lua_chan_type {
  const char *name;
  const luaL_Reg *methods;   /* Added to a channel's, or in their place; "__close" too. */
  size_t size;               /* Of each channel's data, which starts zeroed. */
  void (*clean)(void *data); /* Optional. Called on any thread, when the channel is freed. */
  void *internal;            /* Starts as NULL. */
} gmprt_lua_chan_type;

/* Pushes a new channel; `type` may be NULL. The pointer lives as long as the Lua value. */
gmprt_chan *gmprt_lua_new_chan(lua_State *L, size_t capacity, gmprt_lua_chan_type *type);

/* The channel at `index`, which must be of `type` unless that is NULL; or an argument error. The
 * pointer lives as long as the Lua value. */
gmprt_chan *gmprt_lua_check_chan(lua_State *L, int index, const gmprt_lua_chan_type *type);

/* Pushes a channel of this state's runtime. The caller keeps its own reference. */
void gmprt_lua_push_chan(lua_State *L, gmprt_chan *ch);

/* The data of a channel that has a type; otherwise NULL. */
void *gmprt_lua_chan_data(gmprt_chan *ch);

/* Keeps a channel for the host, even past lua_close, and returns it. While any is held, goroutines
 * that are all blocked are not taken for a deadlock. Each hold is dropped once. */
gmprt_chan *gmprt_lua_hold_chan(gmprt_chan *ch);
void gmprt_lua_drop_chan(gmprt_chan *ch);

/* Topics
 *
 * These do for a topic what their namesakes do for a channel; gmprt.h has the other calls. The
 * functions under Values take what a subscription gives as they take a box. */

gmprt_topic *gmprt_lua_check_topic(lua_State *L, int index) GMPRT_APPENDED(42);
void gmprt_lua_push_topic(lua_State *L, gmprt_topic *topic) GMPRT_APPENDED(43);
gmprt_topic *gmprt_lua_hold_topic(gmprt_topic *topic) GMPRT_APPENDED(44);
void gmprt_lua_drop_topic(gmprt_topic *topic) GMPRT_APPENDED(45);

/* Buffers
 *
 * Their bytes never move, and last as long as any buffer, view or value that has them. So to keep
 * them past a call, or past lua_close, keep what gmprt_lua_to_value gives. Scripts in any heap may
 * change them meanwhile: copy whatever you check and then rely on. */

/* Pushes a buffer of zeros, and returns its bytes, which are aligned as malloc's are. */
void *gmprt_lua_new_buffer(lua_State *L, size_t size) GMPRT_APPENDED(30);

/* The bytes of the buffer at `index`. For any other value the first gives NULL, and the second an
 * argument error. */
void *gmprt_lua_to_buffer(lua_State *L, int index, size_t *size) GMPRT_APPENDED(31);
void *gmprt_lua_check_buffer(lua_State *L, int index, size_t *size) GMPRT_APPENDED(32);

/* Pushes a buffer over the host's own memory, which must be writable. Unless `release` is NULL,
 * release(context) is called once, when nothing has the bytes any longer, and even if this raises.
 * That may be on any thread, and it must neither block nor use Lua. */
void gmprt_lua_wrap_buffer(lua_State *L, void *bytes, size_t size, void (*release)(void *context),
                           void *context) GMPRT_APPENDED(33);

/* The same as a value, to send from any thread. Returns OK; or NOMEM, with the bytes released. */
gmprt_status gmprt_lua_make_buffer(void *bytes, size_t size, void (*release)(void *context),
                                   void *context, gmprt_value *out) GMPRT_APPENDED(34);

/* The bytes of a value that is a buffer, or NULL for any other value. */
void *gmprt_lua_as_buffer(gmprt_value value, size_t *size) GMPRT_APPENDED(35);

/* Stores
 *
 * A store is an object of gmprt.h: gmprt_retain keeps it, even past lua_close, which empties it.
 * A `ttl` is a duration, or GMPRT_NEVER. A write blocks, until `deadline`, only while Lua is
 * updating its key. It takes the value if it returns OK. Otherwise nothing has changed, and it
 * returns TIMEOUT, CANCELED, NOMEM, FORKED, CLOSED after lua_close, TOO_LONG for a value that could
 * never fit, or INVALID. */

typedef struct gmprt_lua_store gmprt_lua_store;

/* The `size` bytes at `text` or, if that is NULL, the integer. */
typedef struct gmprt_lua_key {
  const char *text;
  size_t size;
  int64_t integer;
} gmprt_lua_key;

/* Pushes a new store; a `max_bytes` of 0 is no limit. The pointer lives as long as the Lua value.
 */
gmprt_lua_store *gmprt_lua_new_store(lua_State *L, size_t max_bytes) GMPRT_APPENDED(10);

/* The store at `index`, or an argument error. The pointer lives as long as the Lua value. */
gmprt_lua_store *gmprt_lua_check_store(lua_State *L, int index) GMPRT_APPENDED(11);

/* Pushes a store of this state's runtime. The caller keeps its own reference. */
void gmprt_lua_push_store(lua_State *L, gmprt_lua_store *store) GMPRT_APPENDED(12);

/* Copies a value, whose kind is NONE if the key is absent. Returns OK, NOMEM or FORKED. C can read
 * the copy of a scalar or a string, and can only pass any other on to Lua. */
gmprt_status gmprt_lua_store_get(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value *out)
    GMPRT_APPENDED(13);

/* The same, but lends the value to `visit`, which can read a table's fields or an object's payload
 * too. No lock is held meanwhile. */
gmprt_status gmprt_lua_store_visit(gmprt_lua_store *store, gmprt_lua_key key,
                                   void (*visit)(gmprt_value value, void *context), void *context)
    GMPRT_APPENDED(14);

/* Stores a value or, for the kind NONE, deletes the key. */
gmprt_status gmprt_lua_store_set(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value value,
                                 gmprt_time ttl, gmprt_time deadline) GMPRT_APPENDED(15);

/* Stores a value if the key is absent, and otherwise discards it. */
gmprt_status gmprt_lua_store_add(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value value,
                                 gmprt_time ttl, gmprt_time deadline, bool *added)
    GMPRT_APPENDED(16);

/* Adds `*number` to the key's, and leaves the sum there. `ttl` is for a new key. Returns INVALID
 * unless both are numbers. */
gmprt_status gmprt_lua_store_incr(gmprt_lua_store *store, gmprt_lua_key key, gmprt_value *number,
                                  gmprt_time ttl, gmprt_time deadline) GMPRT_APPENDED(17);

/* The number of live keys. */
size_t gmprt_lua_store_len(gmprt_lua_store *store) GMPRT_APPENDED(18);

/* Connections, for the functions of gmprt.h. These do for one what their namesakes do for a
 * channel.
 */

gmprt_conn *gmprt_lua_check_conn(lua_State *L, int index) GMPRT_APPENDED(73);
void gmprt_lua_push_conn(lua_State *L, gmprt_conn *conn) GMPRT_APPENDED(74);

/* Blocking in a C function
 *
 * These park the calling goroutine, even the main one, while its siblings run. They raise its
 * cancellation. A timeout is a duration in real time, or GMPRT_NEVER. */

/* Waits until `fd` is readable or writable, has failed, or has hung up. Returns OK, TIMEOUT, or a
 * status that carries an errno. */
gmprt_status gmprt_lua_wait_fd(lua_State *L, int fd, bool writable, gmprt_time timeout);

/* Pushes a watcher for a descriptor that is waited for again and again, at less cost than the call
 * above. Lua waits with watcher:wait("r" or "w", timeout), which gives what net.wait does. Returns
 * its object, which lives as long as the Lua value. Give that to gmprt_socket_close before the
 * descriptor closes, or gets another watcher; whoever waits then gets nil and "closed". */
void *gmprt_lua_new_watcher(lua_State *L, int fd) GMPRT_APPENDED(71);

/* Returns call(argument), during which the blocking functions of gmprt.h park the main goroutine
 * as they do any other, rather than blocking its thread. `call` must not use Lua. If it returns
 * CANCELED, INTERRUPTED, CANNOT_BLOCK or NOMEM, that is raised instead. */
gmprt_status gmprt_lua_block(lua_State *L, gmprt_status (*call)(void *argument), void *argument);

/* A result that another thread, or a later frame, will supply. */
typedef struct gmprt_lua_ticket gmprt_lua_ticket;

/* Pushes the waiter's half of a ticket. Returns the other half, which must be given to
 * gmprt_lua_complete or gmprt_lua_fail exactly once, even after lua_close. */
gmprt_lua_ticket *gmprt_lua_new_ticket(lua_State *L);

/* Use as `return gmprt_lua_wait_ticket(...)`. Gives Lua the value; or nil and the reason, which is
 * "timeout" if that came first. */
int gmprt_lua_wait_ticket(lua_State *L, int index, gmprt_time timeout);

/* These never block. They take the value, and return false if nobody waits any longer. The kind
 * NONE arrives as `true`. */
bool gmprt_lua_complete(gmprt_lua_ticket *ticket, gmprt_value value);
bool gmprt_lua_fail(gmprt_lua_ticket *ticket, const char *reason);

/* False once the waiter has timed out or been canceled, or the state has closed. */
bool gmprt_lua_is_awaited(gmprt_lua_ticket *ticket);

/* A call that blocks its thread, made on one of gmp's. It must have static storage. */
typedef struct gmprt_lua_job_type {
  size_t size;             /* Of the job's data, which holds its arguments and results. */
  void (*run)(void *data); /* Goes on if the caller gives up; is skipped if it has already. */
  int (*push)(lua_State *L, void *data); /* Pushes the results, and returns their number. */
  void (*clean)(void *data); /* Optional. Called on any thread, whether or not the job ran. */
} gmprt_lua_job_type;

/* Pushes a job, and returns its zeroed data. */
void *gmprt_lua_new_job(lua_State *L, const gmprt_lua_job_type *type);

/* Use as `return gmprt_lua_run_job(...)`. Gives Lua the results, or nil and "timeout". */
int gmprt_lua_run_job(lua_State *L, int index, gmprt_time timeout);

/* The same without unwinding, for C++
 *
 * The calls above may leave by longjmp, even when they succeed, and that skips destructors. These
 * always return. In place of raising, they push the error and return CANCELED if it is the
 * cancellation, or RAISED for any other. The caller cleans up, and then passes it on with
 * lua_error. Each needs one free slot on the stack. */

/* Whether one of these has pushed an error. */
static inline bool gmprt_lua_must_raise(gmprt_status status) {
  return status == GMPRT_CANCELED || status == GMPRT_RAISED;
}

gmprt_status gmprt_lua_try_wait_fd(lua_State *L, int fd, bool writable, gmprt_time timeout)
    GMPRT_APPENDED(51);
gmprt_status gmprt_lua_try_block(lua_State *L, gmprt_status (*call)(void *argument), void *argument)
    GMPRT_APPENDED(52);

/* These three return OK if they have pushed their value. The last discards `value` either way. */
gmprt_status gmprt_lua_try_new_ticket(lua_State *L, gmprt_lua_ticket **out) GMPRT_APPENDED(53);
gmprt_status gmprt_lua_try_new_job(lua_State *L, const gmprt_lua_job_type *type, void **data)
    GMPRT_APPENDED(54);
gmprt_status gmprt_lua_try_push_value(lua_State *L, gmprt_value value) GMPRT_APPENDED(55);

/* With OK, and with TIMEOUT too, these have pushed what Lua is to get, which is `*results` values.
 * A ticket that gmprt_lua_fail ended gives OK. */
gmprt_status gmprt_lua_try_wait_ticket(lua_State *L, int index, gmprt_time timeout, int *results)
    GMPRT_APPENDED(56);
gmprt_status gmprt_lua_try_run_job(lua_State *L, int index, gmprt_time timeout, int *results)
    GMPRT_APPENDED(57);

#include "gmprt_imports.h"

#ifdef __cplusplus
}
#endif
#endif
