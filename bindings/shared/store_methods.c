/* store_methods.c: gmp.store and its methods.
 *
 * A call that waits, or that runs Lua code while it holds something, keeps that in a `call`. This
 * is a gmp object with a handle, so what an error or a closing heap leaves in it is still released.
 * The store's handle keeps a spare one, and the common calls on numbers and strings need none.
 *
 * Invariants:
 *   - A function that runs under a key's lock is called in protected mode. So an error unlocks the
 *     key at once, even in a coroutine that nobody closes.
 *   - A store's handle keeps its heap's reader slot in `free_slot`.
 */
#include <math.h>

#include "shared/store.h"
#include "sync/bindings.h"
#include "transfer/transfer.h"

/* The stack of a method. ARGUMENT is the value, the amount or the function. */
enum { STORE = 1, KEY, ARGUMENT, TTL, CALL, HANDLER };
enum { SPARE_CALL = GMPRT_LUA_HANDLE_EXTRA };

static gmprt_lua_handle *check_store(lua_State *L) {
  return gmprt_lua_check(L, STORE, &gmprt_lua_store_class);
}

static gmprt_lua_store *store_of(const gmprt_lua_handle *handle) {
  return (gmprt_lua_store *)handle->object;
}

/* Arguments and errors */

/* A float with an integer's value is that integer, as in a table. `integer` is room for its bytes.
 */
static inline gmprt_key check_key(lua_State *L, const gmprt_lua_handle *handle, int64_t *integer) {
  size_t size;
  const void *bytes = gmprt_vm_to_string(L, KEY, &size);
  bool is_integer = !bytes;
  if (is_integer) {
    if (gmprt_vm_type(L, KEY) != LUA_TNUMBER)
      luaL_typeerror(L, KEY, "string or integer");
    *integer = luaL_checkinteger(L, KEY);
    bytes = integer;
    size = sizeof *integer;
  }
  return gmprt_store_key(store_of(handle), bytes, size, is_integer);
}

static inline gmprt_time check_ttl(lua_State *L) {
  return gmprt_vm_type(L, TTL) == LUA_TNIL ? GMPRT_NEVER : gmprt_lua_check_duration(L, TTL);
}

/* Raises "CLASS: key 'KEY' PROBLEM". */
static int raise_about_key(lua_State *L, const gmprt_lua_handle *handle, const char *problem) {
  const char *quote = lua_type(L, KEY) == LUA_TSTRING ? "'" : "";
  return luaL_error(L, "%s: %s%s%s %s", handle->class->name, quote, luaL_tolstring(L, KEY, NULL),
                    quote, problem);
}

static int refuse_write(lua_State *L, const gmprt_lua_handle *handle, gmprt_status status) {
  if (status == GMPRT_INVALID)
    return raise_about_key(L, handle, "holds a value that is not a number");
  if (status == GMPRT_TOO_LONG)
    return raise_about_key(L, handle,
                           lua_pushfstring(L, "and its value are too large for max_bytes = %I",
                                           (lua_Integer)store_of(handle)->max_bytes));
  return gmprt_lua_raise(L, handle->heap, status);
}

static int refuse_lock(lua_State *L, const gmprt_lua_handle *handle, gmprt_status status) {
  if (status == GMPRT_INVALID)
    return raise_about_key(L, handle, "is used again by the function that is making its value");
  return gmprt_lua_raise(L, handle->heap, status);
}

/* Calls */

typedef struct call {
  gmprt_object object;
  gmprt_lua_store *store; /* One reference. */
  gmprt_key_lock *lock;   /* One reference, from asking for a key's lock until giving it up. */
  const gmprt_g *g;       /* The one that asked. */
  gmprt_store_change change;
  bool is_fetch;      /* Of an update or a fetch: which it is, */
  gmprt_time expires; /* and when the old value expires, if the new one is to as well. */
  gmprt_store_entry *decoding;
  gmprt_store_list listed;
} call;

static void forget_lock(call *self) {
  gmprt_key_lock_release(self->lock);
  self->lock = NULL;
}

static void clean_call(call *self, gmprt_heap *from) {
  if (self->lock && !gmprt_is_forked(self->object.rt))
    gmprt_store_unlock(from, self->store, self->lock, self->g);
  forget_lock(self);
  gmprt_store_entry_release(self->change.entry);
  gmprt_store_entry_release(self->decoding);
  self->change.entry = self->decoding = NULL;
  while (self->listed.count > 0)
    gmprt_store_entry_release(self->listed.items[--self->listed.count]);
  free((void *)self->listed.items);
  self->listed = (gmprt_store_list){0};
}

static void destroy_call(gmprt_object *object) {
  call *self = (call *)object;
  clean_call(self, NULL);
  gmprt_release_suspect(&self->store->object);
  free(self);
}

static call *call_at(lua_State *L, int index) {
  return (call *)((gmprt_lua_handle *)lua_touserdata(L, index))->object;
}

/* Leaves the method's arguments on the stack, and then an empty call at CALL. */
static GMPRT_NOINLINE call *begin_call(lua_State *L, const gmprt_lua_handle *handle) {
  static const gmprt_object_type type = {"store call", destroy_call};
  static const gmprt_lua_class class = {.name = "gmp.store_call", .stays = true};
  lua_settop(L, CALL - 1);
  if (lua_getiuservalue(L, STORE, SPARE_CALL) == LUA_TUSERDATA) {
    lua_pushnil(L);
    lua_setiuservalue(L, STORE, SPARE_CALL);
    return call_at(L, CALL);
  }
  lua_pop(L, 1);
  gmprt_lua_handle *own = gmprt_lua_handle_new(L, handle->heap, &class);
  call *self = calloc(1, sizeof *self);
  if (self) {
    gmprt_object_init(&self->object, &type, handle->heap->base.rt);
    gmprt_retain(self->store = store_of(handle));
  }
  gmprt_lua_handle_fill(L, own, self);
  return self;
}

static GMPRT_NOINLINE void end_call(lua_State *L, gmprt_lua_heap *heap) {
  clean_call(call_at(L, CALL), &heap->base);
  luaL_checkstack(L, 1, NULL);
  lua_pushvalue(L, CALL);
  lua_setiuservalue(L, STORE, SPARE_CALL);
}

/* Begins to lock the key for the call at CALL. The second half starts with `check_locked`. */
static gmprt_status lock_key(lua_State *L, const gmprt_lua_handle *handle, bool is_exclusive) {
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  call *self = call_at(L, CALL);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  self->g = g;
  return gmprt_store_lock_begin(g, self->store, &key, is_exclusive, handle->class->name,
                                GMPRT_NEVER, &self->lock);
}

static void check_locked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_OK)
    return;
  forget_lock(call_at(L, CALL));
  end_call(L, heap);
  refuse_lock(L, lua_touserdata(L, STORE), status);
}

/* Makes the call's change, and unlocks its key. */
static gmprt_status write_locked(lua_State *L, const gmprt_lua_handle *handle, call *self) {
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  gmprt_status status =
      gmprt_store_write(&handle->heap->base, self->store, &key, &self->change, self->lock);
  forget_lock(self);
  return status;
}

/* Values */

/* If the reading has an entry, a call owns that. */
static inline void push_reading(lua_State *L, gmprt_lua_heap *heap,
                                const gmprt_store_reading *reading) {
  if (reading->text)
    gmprt_lua_push_kept_text(L, heap, reading->text, reading->size);
  else if (gmprt_unlikely(reading->value.kind == GMPRT_BOX))
    gmprt_lua_decode(L, heap, reading->value.as.box);
  else
    gmprt_vm_push_scalar(L, reading->value);
}

/* Pushes the key's value, for a method that has begun a call. Returns when that expires. */
static GMPRT_NOINLINE gmprt_time read_in_call(lua_State *L, gmprt_lua_handle *handle,
                                              const gmprt_key *key, call *self) {
  gmprt_store_reading reading;
  gmprt_store_read(self->store, &handle->free_slot, key, &reading);
  self->decoding = reading.entry;
  push_reading(L, handle->heap, &reading);
  gmprt_store_entry_release(self->decoding);
  self->decoding = NULL;
  return reading.expires;
}

/* Making a call may raise, so without a spare one this gives the entry up and reads again. */
static GMPRT_NOINLINE void push_entry(lua_State *L, gmprt_lua_handle *handle, const gmprt_key *key,
                                      const gmprt_store_reading *reading) {
  if (lua_getiuservalue(L, STORE, SPARE_CALL) == LUA_TUSERDATA) {
    lua_pop(L, 1);
    begin_call(L, handle)->decoding = reading->entry;
    push_reading(L, handle->heap, reading);
  } else {
    lua_pop(L, 1);
    gmprt_store_entry_release(reading->entry);
    read_in_call(L, handle, key, begin_call(L, handle));
  }
  end_call(L, handle->heap);
}

/* Pushes the key's value, or nil. It may leave other values under that, after the arguments. */
static inline void push_value(lua_State *L, gmprt_lua_handle *handle, const gmprt_key *key) {
  gmprt_store_reading reading;
  gmprt_store_read(store_of(handle), &handle->free_slot, key, &reading);
  if (reading.entry)
    push_entry(L, handle, key, &reading);
  else
    push_reading(L, handle->heap, &reading);
}

static gmprt_store_entry *encode_entry(lua_State *L, gmprt_lua_heap *heap, const gmprt_key *key,
                                       int index) {
  gmprt_box *message = gmprt_lua_encode(L, heap, index, 1, "value");
  gmprt_store_entry *made =
      gmprt_store_message_entry(key, message, gmprt_lua_message_measure(message));
  if (!made)
    message->destroy(message);
  return made;
}

/* Returns an entry for the value at `index`, or NULL for nil. Encoding and charging may each raise,
 * and neither must leak what the other did. So the charge is tried first, and made last. */
static gmprt_store_entry *make_entry(lua_State *L, gmprt_lua_heap *heap, const gmprt_key *key,
                                     int index) {
  int type = gmprt_vm_type(L, index);
  if (type == LUA_TNIL)
    return NULL;
  size_t size = 0;
  const char *text = type == LUA_TSTRING ? lua_tolstring(L, index, &size) : NULL;
  size_t bytes = gmprt_store_entry_size(key->size, size);
  size_t charge = gmprt_lua_is_sample(heap, bytes) ? gmprt_lua_sample_size(bytes) : 0;
  if (charge > 0) {
    gmprt_lua_charge(L, heap, heap->account, charge);
    gmprt_account_refund(heap->account, charge);
  }
  gmprt_value scalar;
  gmprt_store_entry *made = text ? gmprt_store_string_entry(key, text, size)
                            : gmprt_vm_to_scalar(L, index, &scalar)
                                ? gmprt_store_scalar_entry(key, scalar)
                                : encode_entry(L, heap, key, index);
  if (!made)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  else if (charge > 0)
    gmprt_account_charge(made->account = heap->account, charge);
  return made;
}

/* get, set, add and incr */

static GMPRT_HOT int store_get(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  push_value(L, handle, &key);
  return 1;
}

static int push_outcome(lua_State *L, const gmprt_lua_handle *handle,
                        const gmprt_store_change *change, gmprt_status status) {
  if (status != GMPRT_OK)
    return refuse_write(L, handle, status);
  gmprt_vm_push_scalar(L, change->operation == GMPRT_STORE_INCR ? change->sum
                                                                : gmprt_boolean(change->was_made));
  return 1;
}

static int write_in_turn(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  const gmprt_lua_handle *handle = lua_touserdata(L, STORE);
  call *self = call_at(L, CALL);
  check_locked(L, heap, status);
  status = write_locked(L, handle, self);
  end_call(L, heap);
  return push_outcome(L, handle, &self->change, status);
}

/* It is a point of cancellation only if it must wait, so clean-up code may use it. */
static GMPRT_NOINLINE int write_argument(lua_State *L, const gmprt_lua_handle *handle,
                                         const gmprt_key *key, gmprt_store_operation operation,
                                         gmprt_time ttl) {
  gmprt_lua_heap *heap = handle->heap;
  gmprt_store_change change = {operation, make_entry(L, heap, key, ARGUMENT), ttl};
  gmprt_status status = gmprt_store_write(&heap->base, store_of(handle), key, &change, NULL);
  gmprt_store_entry_release(change.entry);
  if (gmprt_likely(status != GMPRT_PENDING))
    return push_outcome(L, handle, &change, status);
  call *self = begin_call(L, handle);
  self->change = (gmprt_store_change){operation, make_entry(L, heap, key, ARGUMENT), ttl};
  return gmprt_lua_await(L, heap, lock_key(L, handle, true), write_in_turn);
}

static int store_set(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  return write_argument(L, handle, &key, GMPRT_STORE_SET, check_ttl(L));
}

/* Whether an add would now leave the key as it is, without having to wait for an update. */
static bool is_taken(gmprt_lua_handle *handle, const gmprt_key *key) {
  gmprt_store_change question = {.operation = GMPRT_STORE_ADD, .ttl = GMPRT_NEVER};
  return gmprt_store_expiry(store_of(handle), &handle->free_slot, key) != 0 &&
         gmprt_store_write(&handle->heap->base, store_of(handle), key, &question, NULL) ==
             GMPRT_OK &&
         !question.was_made;
}

/* Encoding shares the objects in a value, so one that may have any is not encoded in vain. */
static int store_add(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  luaL_argcheck(L, gmprt_vm_type(L, ARGUMENT) != LUA_TNIL, ARGUMENT, "cannot add nil");
  gmprt_time ttl = check_ttl(L);
  if (gmprt_vm_type(L, ARGUMENT) > LUA_TSTRING && is_taken(handle, &key)) {
    lua_pushboolean(L, false);
    return 1;
  }
  return write_argument(L, handle, &key, GMPRT_STORE_ADD, ttl);
}

static GMPRT_HOT int store_incr(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  gmprt_value number = gmprt_integer(1);
  if (gmprt_vm_type(L, ARGUMENT) == LUA_TNUMBER)
    gmprt_vm_to_scalar(L, ARGUMENT, &number);
  else if (gmprt_vm_type(L, ARGUMENT) != LUA_TNIL)
    return luaL_typeerror(L, ARGUMENT, "number");
  gmprt_time ttl = check_ttl(L);
  bool is_done = gmprt_store_try_incr(store_of(handle), &handle->free_slot, &key, &number);
  gmprt_vm_push_scalar(L, number);
  if (gmprt_likely(is_done))
    return 1;
  lua_insert(L, ARGUMENT);
  return write_argument(L, handle, &key, GMPRT_STORE_INCR, ttl);
}

/* update and fetch
 *
 * Each locks the key and then calls its body, protected, with a copy of its own stack up to CALL.
 * The body reads the key, calls the user's function, and ends with `store_result`. */

/* The function's results follow CALL. A fetch passes `nil, reason` on, and stores nothing. */
static int store_result(lua_State *L, int status, lua_KContext unused) {
  const gmprt_lua_handle *handle = check_store(L); /* The function may have forked. */
  call *self = call_at(L, CALL);
  int64_t integer;
  (void)status, (void)unused;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  gmprt_key key = check_key(L, handle, &integer);
  if (lua_gettop(L) == CALL)
    lua_pushnil(L);
  if (self->is_fetch && lua_isnil(L, CALL + 1))
    return lua_gettop(L) - CALL;
  lua_settop(L, CALL + 1);
  self->change.entry = make_entry(L, handle->heap, &key, CALL + 1);
  if (self->change.entry)
    self->change.entry->expires = self->expires;
  gmprt_status written = write_locked(L, handle, self);
  return written == GMPRT_OK ? 1 : refuse_write(L, handle, written);
}

/* Only `clear` can supersede an update. One that saw a value came before it, so its result is
 * cleared too. One that saw none may as well have come after. */
static int compute(lua_State *L) {
  gmprt_lua_handle *handle = lua_touserdata(L, STORE);
  call *self = call_at(L, CALL);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  lua_pushvalue(L, ARGUMENT);
  gmprt_time expires = read_in_call(L, handle, &key, self);
  bool is_present = !lua_isnil(L, -1);
  if (self->is_fetch && is_present)
    return 1;
  if (self->is_fetch)
    lua_copy(L, KEY, -1);
  self->expires = lua_isnil(L, TTL) ? expires : GMPRT_NEVER;
  self->change.operation = self->is_fetch || is_present ? GMPRT_STORE_REFRESH : GMPRT_STORE_SET;
  lua_callk(L, 1, LUA_MULTRET, 0, store_result);
  return store_result(L, LUA_OK, 0);
}

static int computed(lua_State *L, int status, lua_KContext unused) {
  (void)unused;
  end_call(L, ((gmprt_lua_handle *)lua_touserdata(L, STORE))->heap);
  bool succeeded = status == LUA_OK || status == LUA_YIELD;
  return succeeded ? lua_gettop(L) - HANDLER : gmprt_lua_rethrow(L, HANDLER);
}

static int compute_in_turn(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  check_locked(L, heap, status);
  lua_pushcfunction(L, compute);
  for (int i = STORE; i <= CALL; i++)
    lua_pushvalue(L, i);
  return gmprt_lua_call_in_scope(L, heap, HANDLER, computed);
}

static int lock_and_compute(lua_State *L, const gmprt_lua_handle *handle, gmprt_time ttl,
                            bool is_fetch) {
  call *self = begin_call(L, handle);
  self->change = (gmprt_store_change){.ttl = ttl};
  self->is_fetch = is_fetch;
  gmprt_lua_push_scope_handler(L);
  return gmprt_lua_await(L, handle->heap, lock_key(L, handle, !is_fetch), compute_in_turn);
}

static int store_update(lua_State *L) {
  const gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  check_key(L, handle, &integer);
  gmprt_lua_check_callable(L, ARGUMENT);
  return lock_and_compute(L, handle, check_ttl(L), false);
}

int gmprt_lua_store_fetch(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  gmprt_lua_check_callable(L, ARGUMENT);
  gmprt_time ttl = check_ttl(L);
  lua_settop(L, TTL);
  push_value(L, handle, &key);
  return lua_isnil(L, -1) ? lock_and_compute(L, handle, ttl, true) : 1;
}

/* The rest */

static int store_ttl(lua_State *L) {
  gmprt_lua_handle *handle = check_store(L);
  int64_t integer;
  gmprt_key key = check_key(L, handle, &integer);
  gmprt_time now = gmprt_now(handle->heap->base.rt);
  gmprt_time expires = gmprt_store_expiry(store_of(handle), &handle->free_slot, &key);
  if (expires == 0)
    lua_pushnil(L);
  else /* The program's clock stands still during a test, so what is on it has no end there. */
    lua_pushnumber(L, expires / GMPRT_ERA > now / GMPRT_ERA
                          ? HUGE_VAL
                          : (double)(expires - now) / GMPRT_SECOND);
  return 1;
}

static void push_key(lua_State *L, const gmprt_key_node *node) {
  int64_t integer;
  if (node->is_integer) {
    memcpy(&integer, gmprt_key_node_bytes(node), sizeof integer);
    lua_pushinteger(L, integer);
  } else {
    lua_pushlstring(L, gmprt_key_node_bytes(node), node->size);
  }
}

static int store_keys(lua_State *L) {
  const gmprt_lua_handle *handle = check_store(L);
  call *self = begin_call(L, handle);
  if (!gmprt_store_list_entries(self->store, &self->listed))
    return gmprt_lua_raise(L, handle->heap, GMPRT_NOMEM);
  lua_createtable(L, self->listed.count < INT32_MAX ? (int)self->listed.count : 0, 0);
  for (size_t i = 0; i < self->listed.count; i++) {
    push_key(L, &self->listed.items[i]->node);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  end_call(L, handle->heap);
  return 1;
}

static int store_len(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_store_count(store_of(check_store(L))).count);
  return 1;
}

static int store_bytes(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_store_count(store_of(check_store(L))).bytes);
  return 1;
}

static int store_clear(lua_State *L) {
  gmprt_store_clear(store_of(check_store(L)));
  return 0;
}

static const luaL_Reg methods[] = {
    {"get", store_get},     {"set", store_set},       {"add", store_add},
    {"incr", store_incr},   {"update", store_update}, {"fetch", gmprt_lua_store_fetch},
    {"ttl", store_ttl},     {"keys", store_keys},     {"bytes", store_bytes},
    {"clear", store_clear}, {"__len", store_len},     {NULL, NULL}};
const gmprt_lua_class gmprt_lua_store_class = {
    .name = "gmp.store", .methods = methods, .is_for_all_heaps = true};

gmprt_lua_store *gmprt_lua_new_store(lua_State *L, size_t max_bytes) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (heap->base.is_forked)
    gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_store_class);
  gmprt_lua_store *store = NULL;
  gmprt_status status = gmprt_store_new(heap->base.rt, max_bytes ? max_bytes : SIZE_MAX, &store);
  if (status != GMPRT_OK)
    gmprt_lua_raise(L, heap, status);
  gmprt_lua_handle_set(handle, store);
  gmprt_lua_handle_publish(L, -1);
  return store;
}

int gmprt_lua_store_function(lua_State *L) {
  static const char *const names[] = {"max_bytes", NULL};
  gmprt_lua_check_options(L, 1, names);
  lua_Integer most = gmprt_lua_option_count(L, 1, "max_bytes", LUA_MAXINTEGER, LUA_MAXINTEGER);
  gmprt_lua_new_store(L, most < LUA_MAXINTEGER ? (size_t)most : 0);
  return 1;
}
