/* chan.c: gmp.chan and its methods.
 *
 * Booleans, numbers and light userdata travel in the channel itself. On a local channel anything
 * else stays in a table that belongs to the handle, and the channel carries its slot; so the
 * collector can free a channel that holds a reference to itself. On a shared channel it is encoded
 * into a box.
 */
#include "chan/bindings.h"

enum { MOST_CAPACITY = 1 << 30 }; /* Slots are ints. */

static gmprt_lua_handle *check_chan(lua_State *L) {
  return gmprt_lua_check(L, 1, &gmprt_lua_chan_class);
}

static gmprt_chan *chan_of(const gmprt_lua_handle *handle) { return (gmprt_chan *)handle->object; }

static bool is_absent(lua_State *L, int index) { return gmprt_vm_type(L, index) == LUA_TNIL; }

static void note_sharing(lua_State *L, gmprt_lua_heap *heap, int index) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  if (!g->shares_state)
    g->shares_state = gmprt_lua_is_mutable(L, index);
}

/* If a finalizer has made one meanwhile, that stays. */
static GMPRT_NOINLINE void make_table_of_values(lua_State *L, int index) {
  lua_createtable(L, 1, 0);
  if (lua_getiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES) != LUA_TTABLE)
    lua_copy(L, -2, -1);
  lua_setiuservalue(L, index, GMPRT_LUA_HANDLE_VALUES);
  lua_pop(L, 1);
}

gmprt_value gmprt_lua_chan_make(lua_State *L, gmprt_lua_handle *handle, int index, int from) {
  if (!handle->object->shared && handle->slot_count == 0)
    make_table_of_values(L, index);
  if (handle->object->shared)
    return (gmprt_value){.as.box = gmprt_lua_encode_sent(L, handle->heap, from), .kind = GMPRT_BOX};
  int slot = handle->free_slot ? handle->free_slot : handle->slot_count + 1;
  int next_free = (int)gmprt_vm_fill_slot(L, index, slot, handle->free_slot != 0, from);
  handle->slot_count += handle->free_slot == 0;
  handle->free_slot = next_free;
  note_sharing(L, handle->heap, from);
  return (gmprt_value){.as.integer = slot, .kind = GMPRT_LOCAL};
}

GMPRT_NOINLINE void gmprt_lua_chan_drop(lua_State *L, int index, gmprt_value value) {
  if (value.kind == GMPRT_LOCAL) {
    gmprt_lua_handle_take_slot(L, index, value.as.integer);
    lua_pop(L, 1);
  }
  gmprt_value_drop(value);
}

void gmprt_lua_chan_push_paced(lua_State *L, gmprt_lua_heap *heap, int index, gmprt_value value,
                               gmprt_lua_pacing pacing) {
  if (gmprt_likely(value.kind == GMPRT_INTEGER)) {
    gmprt_vm_push_integer(L, value.as.integer);
  } else if (value.kind == GMPRT_LOCAL) {
    gmprt_lua_handle_take_slot(L, index, value.as.integer);
    note_sharing(L, heap, -1);
  } else if (value.kind == GMPRT_BOX) {
    gmprt_lua_consume_paced(L, heap, value.as.box, pacing);
  } else if (value.kind == GMPRT_PUBLISHED) {
    gmprt_lua_push_published(L, heap, value, pacing);
  } else {
    gmprt_vm_push_scalar(L, value.kind == GMPRT_NONE ? gmprt_boolean(true) : value);
  }
}

int gmprt_lua_chan_refuse(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status == GMPRT_CLOSED)
    return luaL_error(L, "send on closed channel");
  if (status == GMPRT_INVALID)
    return luaL_error(L, "cannot send on a timer's channel or a subscription");
  return gmprt_lua_raise(L, heap, status);
}

static inline int send_until(lua_State *L, gmprt_lua_handle *handle, gmprt_g *g,
                             gmprt_time deadline, gmprt_lua_then then) {
  gmprt_value value;
  if (!gmprt_vm_to_scalar(L, 2, &value)) {
    luaL_argcheck(L, !is_absent(L, 2), 2, "cannot send nil");
    value = gmprt_lua_chan_make(L, handle, 1, 2);
  }
  gmprt_status status = gmprt_chan_send_begin(g, chan_of(handle), value, deadline);
  if (status < GMPRT_OK) /* As if it had waited. No finalizer can be looking. */
    g->waiter.value = value;
  return gmprt_lua_await(L, handle->heap, status, then);
}

static int sent(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (gmprt_likely(status == GMPRT_OK))
    return 0;
  gmprt_lua_chan_drop(L, 1, heap->base.current->waiter.value);
  return status == GMPRT_TIMEOUT ? 0 : gmprt_lua_chan_refuse(L, heap, status);
}

static GMPRT_HOT int chan_send(lua_State *L) {
  gmprt_lua_handle *handle = check_chan(L);
  return send_until(L, handle, gmprt_lua_blocker(L, handle->heap), GMPRT_NEVER, sent);
}

static int tried(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  sent(L, heap, status);
  lua_pushboolean(L, status == GMPRT_OK);
  return 1;
}

/* A call that can never block is not a point of cancellation, so clean-up code may use it. */
static gmprt_g *goroutine_for(lua_State *L, gmprt_lua_heap *heap, gmprt_time deadline) {
  return deadline == GMPRT_NOWAIT ? heap->base.current : gmprt_lua_blocker(L, heap);
}

static int chan_trysend(lua_State *L) {
  gmprt_lua_handle *handle = check_chan(L);
  gmprt_time deadline = GMPRT_NOWAIT;
  if (!is_absent(L, 3))
    deadline = gmprt_lua_deadline(handle->heap, gmprt_lua_check_duration(L, 3));
  return send_until(L, handle, goroutine_for(L, handle->heap, deadline), deadline, tried);
}

static inline int deliver(lua_State *L, gmprt_lua_heap *heap, gmprt_status status,
                          gmprt_value value, gmprt_lua_pacing pacing) {
  if (gmprt_likely(status == GMPRT_OK)) {
    gmprt_lua_chan_push_paced(L, heap, 1, value, pacing);
    return 1;
  }
  if (status != GMPRT_CLOSED && status != GMPRT_TIMEOUT)
    return gmprt_lua_raise(L, heap, status);
  lua_pushnil(L);
  lua_pushstring(L, gmprt_strerror(status));
  return 2;
}

static int received(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

static inline int receive_until(lua_State *L, gmprt_lua_handle *handle, gmprt_time deadline) {
  gmprt_lua_heap *heap = handle->heap;
  gmprt_value value = {0};
  gmprt_status status;
  do {
    gmprt_g *g = goroutine_for(L, heap, deadline);
    status = gmprt_chan_recv_begin(g, chan_of(handle), &value, deadline);
    if (status != GMPRT_PENDING)
      break;
    gmprt_lua_park(L, heap, received);
    status = gmprt_chan_settle(heap->base.rt, g, gmprt_wait_end(g), deadline);
    value = g->waiter.value;
  } while (status == GMPRT_PENDING);
  return deliver(L, heap, status, value, gmprt_lua_pacing_until(deadline));
}

/* If there is a deadline, it is the integer in slot 2. */
static int received(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  if (gmprt_unlikely(status == GMPRT_TIMEOUT || status == GMPRT_PENDING)) {
    gmprt_time deadline = lua_isinteger(L, 2) ? lua_tointeger(L, 2) : GMPRT_NEVER;
    status = gmprt_chan_settle(heap->base.rt, g, status, deadline);
    if (status == GMPRT_PENDING)
      return receive_until(L, check_chan(L), deadline);
  }
  return deliver(L, heap, status, g->waiter.value, GMPRT_LUA_WITHIN_BUDGET);
}

static GMPRT_HOT int chan_recv(lua_State *L) {
  gmprt_lua_handle *handle = check_chan(L);
  gmprt_time deadline = GMPRT_NEVER;
  if (!is_absent(L, 2)) {
    deadline = gmprt_lua_deadline(handle->heap, gmprt_lua_check_duration(L, 2));
    lua_settop(L, 1);
    lua_pushinteger(L, deadline);
  }
  return receive_until(L, handle, deadline);
}

static GMPRT_HOT int next_value(lua_State *L) {
  gmprt_lua_handle *handle = check_chan(L);
  gmprt_vm_pop(L, gmprt_vm_top(L) - 1); /* The last value is no deadline. */
  return receive_until(L, handle, GMPRT_NEVER);
}

static int chan_iter(lua_State *L) {
  check_chan(L);
  lua_pushcfunction(L, next_value);
  lua_pushvalue(L, 1);
  return 2;
}

static gmprt_status close_handle(lua_State *L) {
  gmprt_lua_handle *handle = check_chan(L);
  return gmprt_chan_close_from(&handle->heap->base, chan_of(handle));
}

static int chan_close(lua_State *L) {
  return close_handle(L) == GMPRT_CLOSED ? luaL_error(L, "close of closed channel") : 0;
}

static int chan_leave_scope(lua_State *L) {
  close_handle(L);
  return 0;
}

static int chan_len(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_chan_len(chan_of(check_chan(L))));
  return 1;
}

static int chan_cap(lua_State *L) {
  lua_pushinteger(L, (lua_Integer)gmprt_chan_cap(chan_of(check_chan(L))));
  return 1;
}

static const luaL_Reg methods[] = {
    {"send", chan_send}, {"trysend", chan_trysend},     {"recv", chan_recv},
    {"iter", chan_iter}, {"close", chan_close},         {"cap", chan_cap},
    {"__len", chan_len}, {"__close", chan_leave_scope}, {NULL, NULL}};

const gmprt_lua_class gmprt_lua_chan_class = {
    .name = "gmp.chan", .methods = methods, .is_chan = true};

int gmprt_lua_chan(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_Integer capacity = luaL_optinteger(L, 1, 0);
  luaL_argcheck(L, capacity >= 0, 1, "capacity must not be negative");
  luaL_argcheck(L, capacity <= MOST_CAPACITY, 1, "capacity must be at most 1073741824");
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &gmprt_lua_chan_class);
  gmprt_lua_handle_set(handle,
                       gmprt_chan_new_cached(heap->base.rt, &heap->blocks, (size_t)capacity));
  if (!handle->object)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if ((size_t)capacity >= GMPRT_LEAST_CHARGE / sizeof(gmprt_value)) {
    chan_of(handle)->account = gmprt_account_retain(heap->account);
    gmprt_lua_pace(L, heap); /* For earlier channels: a buffer grows where nothing can collect. */
  }
  return 1;
}
