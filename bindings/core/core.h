/* core.h: Lua states as heaps, and coroutines as goroutines. Every binding builds on this.
 *
 * Read state.h and park.h first.
 *
 * Invariants:
 *   - Only the running goroutine allocates, on its own Lua state.
 *   - Nothing allocates in Lua under a lock, or between beginning a wait and gmprt_lua_await.
 *   - Errors and yields skip C clean-up, and a parked stack may be dropped at close. Whatever must
 *     be freed is owned by a userdata.
 */
#ifndef GMPRT_LUA_CORE_H
#define GMPRT_LUA_CORE_H

#include "core/failure.h"
#include "core/handle.h"
#include "core/park.h"
#include "core/part.h"

/* arguments.c and config.c. gmprt_lua.h declares the checks of durations and options. */

/* Seconds, which are not NaN, in nanoseconds: not negative, and GMPRT_NEVER past the range. */
gmprt_time gmprt_lua_nanoseconds(lua_Number seconds);

/* The deadline that lies `duration` ahead on the running goroutine's clock; GMPRT_NOWAIT for 0. */
gmprt_time gmprt_lua_deadline(gmprt_lua_heap *heap, gmprt_time duration);

bool gmprt_lua_is_frozen_at(lua_State *L, int index);

/* If the value at `index` is a frozen table, puts a plain one with the same entries in its place.
 * The tables inside it stay frozen. Returns whether it did. */
bool gmprt_lua_accept_frozen(lua_State *L, int index);

/* Checks that the argument is a function, or has __call. */
void gmprt_lua_check_callable(lua_State *L, int index);

/* Pushes the option `name` of the table at `argument`, and returns whether it is given. If so, it
 * must be a function or have __call. */
bool gmprt_lua_push_option_function(lua_State *L, int argument, const char *name);

/* Whether the value at `index` is one of the strings in `names`, which ends with NULL. */
bool gmprt_lua_is_among(lua_State *L, int index, const char *const names[]);

/* Pushes and returns the message for the key at `key`, which is not among `names`. */
const char *gmprt_lua_push_unknown_option(lua_State *L, int key, const char *const names[]);

/* These set a field of the table on top of the stack. */
static inline void gmprt_lua_set_integer(lua_State *L, const char *key, lua_Integer value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, key);
}

static inline void gmprt_lua_set_string(lua_State *L, const char *key, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, key);
}

/* Sets of addresses, each in a table at an absolute index. */

static inline bool gmprt_lua_set_has(lua_State *L, int set, const void *address) {
  bool found = lua_rawgetp(L, set, address) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

static inline void gmprt_lua_set_add(lua_State *L, int set, const void *address) {
  lua_pushboolean(L, true);
  lua_rawsetp(L, set, address);
}

/* The option `heap_limit` of the table at index 1: bytes, or 0 for no limit. */
size_t gmprt_lua_option_heap_limit(lua_State *L, size_t absent);

/* Reads the option `seed` of the table at `argument`, and returns whether it is given. */
bool gmprt_lua_option_seed(lua_State *L, int argument, lua_Integer *seed);

/* The module gmp.options, and gmp.config. */
int gmprt_lua_open_options(lua_State *L);
int gmprt_lua_config(lua_State *L);

/* goroutine.c */

/* Pops a function and `count` arguments, and starts a sibling that will call it. The goroutine has
 * not run yet, so the caller may still set its `owner`. Raises when out of memory. */
gmprt_lua_g *gmprt_lua_go(lua_State *L, gmprt_lua_heap *heap, int count, gmprt_lua_site site);

/* The same, in no world, even if the caller is in one. */
gmprt_lua_g *gmprt_lua_go_outside_worlds(lua_State *L, gmprt_lua_heap *heap, int count,
                                         gmprt_lua_site site);

/* A goroutine that is in no heap yet, numbered by `parent`. NULL when out of memory. */
gmprt_lua_g *gmprt_lua_g_new(gmprt_lua_heap *parent, gmprt_lua_site site);

/* For a goroutine whose own function is a C wrapper: says that the user's function is at `first`,
 * with `count` arguments after it. They alone now decide whether the goroutine is private. */
void gmprt_lua_adopt(lua_State *L, gmprt_lua_heap *heap, int first, int count);

/* Whether the value at `index` could carry shared state: a table, a function, a coroutine, a
 * buffer, or userdata other than a handle or a part. */
bool gmprt_lua_is_mutable(lua_State *L, int index);

/* The heap's `resume` operation. */
void gmprt_lua_run_g(gmprt_heap *base, gmprt_g *g);

/* At close: gives up every goroutine that is left, and lets no other start. */
void gmprt_lua_abandon_all(gmprt_lua_heap *heap);

/* The name that gmp.name gave, or NULL. Allocates nothing. */
const char *gmprt_lua_name_of(gmprt_lua_heap *heap, const gmprt_lua_g *g, size_t *length);

int gmprt_lua_go_function(lua_State *L);
int gmprt_lua_yield(lua_State *L);
int gmprt_lua_id(lua_State *L);
int gmprt_lua_name(lua_State *L);

/* context.c. The first three need three free slots on the stack. */

/* Pushes the table of the goroutine's values, or nil. Allocates nothing. */
void gmprt_lua_context_push(lua_State *L, const gmprt_lua_g *g);

/* Pops such a table, or nil, and gives it to the goroutine. Raises when out of memory. */
void gmprt_lua_context_set(lua_State *L, gmprt_lua_g *g);

/* Allocates nothing. */
void gmprt_lua_context_clear(lua_State *L, gmprt_lua_g *g);

/* If the table on top of the stack is from gmp.context, replaces it with the table of its values,
 * which must not be changed. Needs four free slots, and allocates nothing. */
void gmprt_lua_context_unwrap(lua_State *L);

/* Copies what `pairs` finds in the argument at `index` into the table on top of the stack. */
void gmprt_lua_add_entries(lua_State *L, int index);

int gmprt_lua_with(lua_State *L);
int gmprt_lua_context(lua_State *L);
int gmprt_lua_open_context(lua_State *L);

/* family.c. All are called from inside the heap, or before it runs. */

/* Gives a heap its family, and takes over a reference to that. Until the matching exit, the family
 * stays as if it had one more member there. */
void gmprt_lua_family_enter(gmprt_lua_heap *heap, gmprt_lua_family *family);
void gmprt_lua_family_exit(gmprt_lua_heap *heap);

/* The first cancels `g` if the family is canceled. The second accepts any goroutine. */
void gmprt_lua_family_add(gmprt_lua_heap *heap, gmprt_lua_g *g);
void gmprt_lua_family_remove(gmprt_lua_heap *heap, gmprt_lua_g *g);

/* The family of what the running goroutine starts, or NULL. */
gmprt_lua_family *gmprt_lua_family_of_children(const gmprt_lua_heap *heap);

/* Cancels the heap's family, in all heaps. Those others do their part when they are notified. */
void gmprt_lua_family_cancel(gmprt_lua_heap *heap);
void gmprt_lua_family_notified(gmprt_lua_heap *heap);

/* pending_args.c */

/* Makes sure that `count` values can be stored. May raise. */
void gmprt_lua_args_reserve(lua_State *L, gmprt_lua_heap *heap, int count);

/* Pops the function and arguments of `g`, and keeps them until it starts. */
void gmprt_lua_args_store(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_g *g);

/* The same for one more follower of `g`, if many are waiting and there is room just after it. */
bool gmprt_lua_args_store_follower(lua_State *L, gmprt_lua_heap *heap, const gmprt_lua_g *g);

/* Moves them, after a second copy of the function, to `to`, which has room; or drops them if it is
 * NULL. Never raises. */
void gmprt_lua_args_fetch(gmprt_lua_heap *heap, const gmprt_lua_g *g, lua_State *to);

/* Has a goroutine that has not started, and has no followers, end as soon as it does. */
void gmprt_lua_args_call_nothing(const gmprt_lua_g *g);

/* path.c */

/* Pushes and returns the step of a path that the key at the absolute index `key` makes in an error
 * message: `.name`, `[3]` or `["two words"]`. It may leave other values under that. */
const char *gmprt_lua_push_path_key(lua_State *L, int key);

/* site.c */

/* The nearest line of the user's Lua code on the stack. Never raises. */
gmprt_lua_site gmprt_lua_here(lua_State *L, gmprt_lua_heap *heap);

/* Returns the level of the innermost frame of that code, or 0, and fills in "Sl". */
int gmprt_lua_find_user_frame(lua_State *L, lua_Debug *frame);

void gmprt_lua_sources_free(gmprt_lua_rt *lua_rt);

/* coroutine.c */

/* gmp's coroutine.resume, wrap, close and running. Each takes the anchor as its upvalue. */
extern const luaL_Reg gmprt_lua_coroutine_functions[];

/* What gmp's coroutine.wrap returns. Its upvalues are the anchor and the coroutine. */
int gmprt_lua_call_wrapped(lua_State *L);

/* Pops `count` arguments and resumes one of the user's coroutines, which counts as being under
 * `c_frames` C frames. Pushes what it yields, returns or raises. Returns its status. */
int gmprt_lua_resume_nested(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine, int count,
                            int c_frames);

/* Closes such a coroutine, which has raised the error on top of the stack; its handlers may replace
 * that. Returns whether pcall must not stop it. */
bool gmprt_lua_close_failed(lua_State *L, gmprt_lua_heap *heap, lua_State *coroutine);

/* Calls the function at `handler + 1` with the rest of the stack, and returns finish(L, status, 0).
 * The value at `handler` is from gmprt_lua_push_scope_handler. */
int gmprt_lua_call_in_scope(lua_State *L, gmprt_lua_heap *heap, int handler, lua_KFunction finish);

/* Lets Lua resume and close the coroutine of a goroutine that has ended. Allocates nothing. */
void gmprt_lua_disown(gmprt_lua_heap *heap, int slot);

/* pacer.c: making bytes outside Lua drive the collector, and count toward heap_limit */

/* Gives a new heap its account. Returns false when out of memory. */
bool gmprt_lua_open_account(gmprt_lua_heap *heap);

/* Charges `payer`, which is the account of this heap or of one that it works for. May collect
 * garbage. Raises a memory error, having charged nothing, if the payer's limit has no room. Call it
 * before allocating, and gmprt_account_refund after freeing. */
void gmprt_lua_charge(lua_State *L, gmprt_lua_heap *heap, gmprt_account *payer, size_t bytes);

/* Charges `heap->pacer.strings` for a string whose text is to be shared. May collect garbage.
 * Returns false, having charged nothing, if the heap should make a copy instead. */
bool gmprt_lua_charge_string(lua_State *L, gmprt_lua_heap *heap, size_t bytes);

/* The size of the heap's state, with the text that it shares. Negative in a finalizer. */
int gmprt_lua_state_kilobytes(const gmprt_lua_heap *heap);

/* What a sample of `bytes` is charged, and so what to refund. */
static inline size_t gmprt_lua_sample_size(size_t bytes) {
  return bytes > GMPRT_LEAST_CHARGE ? bytes : GMPRT_LEAST_CHARGE;
}

/* Whether to charge an allocation on a hot path. A large one always is. Small ones are picked at
 * random, one for each GMPRT_LEAST_CHARGE bytes, so that the rest touch no shared counter. */
static inline bool gmprt_lua_is_sample(gmprt_lua_heap *heap, size_t bytes) {
  return gmprt_random(&heap->pacer.random, GMPRT_LEAST_CHARGE) < bytes;
}

/* Collects garbage if that is due. Call it wherever Lua could allocate. Never raises. */
void gmprt_lua_pace(lua_State *L, gmprt_lua_heap *heap);

/* The same for a heap that has been notified. */
void gmprt_lua_pace_notified(gmprt_lua_heap *heap);

/* Asks every heap to collect soon. Runs no Lua code itself. The caller holds no lock. */
void gmprt_lua_collect_everywhere(gmprt_lua_rt *lua_rt);

#endif
