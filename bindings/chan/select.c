/* select.c: gmp.select.
 *
 * The cases are copied to the Lua stack, since a sibling may change the table while we are parked:
 *
 *     table, deadline, each case's channel (or false), each send's value
 *
 * Invariant: the waiters are the heap's until nothing more can raise, and then the goroutine's.
 */
#include "chan/bindings.h"

enum { CASES = 1, DEADLINE, FIRST_CHANNEL };
enum { TIMEOUT_KEY = 2, DEFAULT_KEY }; /* Upvalues, after the anchor. */
enum { SPARES = 32, SMALL = 8, LARGEST_KEPT = 4096 };

/* Returns the heap's first spare, with room for `count`. */
static gmprt_lua_cases *reserve(lua_State *L, gmprt_lua_heap *heap, int count) {
  gmprt_lua_cases *old = heap->caches.cases;
  if (gmprt_likely(old && old->room >= count))
    return old;
  int room = count > SMALL ? count : (count + 1) / 2 * 2;
  gmprt_lua_cases *cases = malloc(sizeof *cases + (size_t)room * sizeof(gmprt_waiter));
  if (!cases) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  cases->room = room;
  cases->next = old ? old->next : NULL;
  heap->caches.case_count += old == NULL;
  free(old);
  return heap->caches.cases = cases;
}

static void give_back(gmprt_lua_heap *heap, gmprt_lua_cases *cases) {
  if (heap->caches.case_count == SPARES || cases->room > LARGEST_KEPT) {
    free(cases);
    return;
  }
  cases->next = heap->caches.cases;
  heap->caches.cases = cases;
  heap->caches.case_count++;
}

static gmprt_lua_cases *cases_of(gmprt_lua_g *g) {
  g->selecting = false;
  return gmprt_container_of(g->base.waiters, gmprt_lua_cases, waiters);
}

/* Reading the table */

static GMPRT_NOINLINE int bad_case(lua_State *L, lua_Integer number, const char *why) {
  return luaL_argerror(L, CASES, lua_pushfstring(L, "case %I %s", number, why));
}

static int hole(lua_State *L, lua_Integer number) {
  return bad_case(L, number, "is nil; use false to switch a case off");
}

/* Looks at the keys that follow the last case. */
static GMPRT_NOINLINE void check_other_keys(lua_State *L, int count) {
  static const char *const options[] = {"timeout", "default", NULL};
  if (count > 0)
    lua_pushinteger(L, count);
  else
    lua_pushnil(L);
  for (; lua_next(L, CASES); lua_pop(L, 1)) {
    if (lua_rawequal(L, -2, lua_upvalueindex(TIMEOUT_KEY)) ||
        lua_rawequal(L, -2, lua_upvalueindex(DEFAULT_KEY)))
      continue;
    lua_Integer number = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
    if (number > count)
      hole(L, count + 1);
    if (number < 1)
      luaL_argerror(L, CASES, gmprt_lua_push_unknown_option(L, lua_absindex(L, -2), options));
  }
}

/* Leaves one value in the deadline's slot. */
static GMPRT_NOINLINE gmprt_time read_deadline(lua_State *L, gmprt_lua_heap *heap) {
  lua_pushvalue(L, lua_upvalueindex(DEFAULT_KEY));
  bool is_default = lua_rawget(L, CASES) != LUA_TNIL && lua_toboolean(L, -1);
  lua_copy(L, lua_upvalueindex(TIMEOUT_KEY), -1);
  if (lua_rawget(L, CASES) == LUA_TNIL)
    return is_default ? GMPRT_NOWAIT : GMPRT_NEVER;
  luaL_argcheck(L, !is_default, CASES, "give 'timeout' or 'default', not both");
  gmprt_time deadline =
      gmprt_lua_deadline(heap, gmprt_lua_option_duration(L, DEADLINE, CASES, "timeout"));
  lua_pushinteger(L, deadline);
  lua_replace(L, DEADLINE);
  return deadline;
}

static gmprt_object *to_channel(lua_State *L, int index) {
  gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  return gmprt_lua_handle_is(handle, &gmprt_lua_chan_class) ? handle->object : NULL;
}

/* Puts the pair's channel in its place, and pushes its value. */
static GMPRT_NOINLINE void read_send(lua_State *L, gmprt_waiter *waiter, int number) {
  int index = FIRST_CHANNEL + number - 1;
  if (lua_rawgeti(L, index, 2) == LUA_TNIL)
    bad_case(L, number, "cannot send nil; to receive, give the channel alone");
  lua_rawgeti(L, index, 1);
  if (!(waiter->object = to_channel(L, -1)))
    bad_case(L, number, "must begin with the channel to send on");
  lua_replace(L, index);
}

/* Allocates nothing in Lua, so no finalizer can take the spare from under us. */
static void read_cases(lua_State *L, gmprt_lua_cases *cases) {
  gmprt_vm_push_elements(L, CASES, cases->count);
  cases->sends = 0;
  for (int i = 0; i < cases->count; i++) {
    gmprt_waiter *waiter = &cases->waiters[i];
    waiter->object = to_channel(L, FIRST_CHANNEL + i);
    int type = gmprt_likely(waiter->object) ? LUA_TUSERDATA : lua_type(L, FIRST_CHANNEL + i);
    waiter->sending = type == LUA_TTABLE;
    cases->sends += waiter->sending;
    if (waiter->object || waiter->sending)
      continue;
    if (type == LUA_TNIL)
      hole(L, i + 1);
    if (lua_toboolean(L, FIRST_CHANNEL + i))
      bad_case(L, i + 1, "must be a channel, {channel, value} or false");
  }
  for (int i = 0, left = cases->sends; left > 0; i++) {
    if (cases->waiters[i].sending) {
      read_send(L, &cases->waiters[i], i + 1);
      left--;
    }
  }
}

/* The values to send */

static GMPRT_NOINLINE void drop_values(lua_State *L, gmprt_lua_cases *cases, size_t except) {
  for (int i = 0; i < cases->count; i++)
    if (cases->waiters[i].sending && (size_t)i != except)
      gmprt_lua_chan_drop(L, FIRST_CHANNEL + i, cases->waiters[i].value);
}

static int make_value(lua_State *L) {
  gmprt_value *value = lua_touserdata(L, 3);
  *value = gmprt_lua_chan_make(L, lua_touserdata(L, 1), 1, 2);
  return 0;
}

/* Sets `*made` if it ran any code that could share a channel. Returns false if that raised. */
static bool make_missing(lua_State *L, gmprt_lua_cases *cases, bool *made) {
  int from = FIRST_CHANNEL + cases->count - 1;
  for (int i = 0; i < cases->count; i++) {
    gmprt_waiter *waiter = &cases->waiters[i];
    if (!waiter->sending)
      continue;
    from++;
    if (waiter->value.kind == GMPRT_LOCAL && waiter->object->shared) {
      gmprt_lua_chan_drop(L, FIRST_CHANNEL + i, waiter->value);
      waiter->value.kind = GMPRT_NONE;
    }
    if (waiter->value.kind != GMPRT_NONE || gmprt_vm_to_scalar(L, from, &waiter->value))
      continue;
    lua_pushcfunction(L, make_value);
    lua_pushvalue(L, FIRST_CHANNEL + i);
    lua_pushvalue(L, from);
    lua_pushlightuserdata(L, &waiter->value);
    *made = true;
    if (lua_pcall(L, 3, 0, 0) != LUA_OK)
      return false;
  }
  return true;
}

/* Copying one case's value may share another case's channel, whose value must then be made anew. */
static GMPRT_NOINLINE void make_values(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_cases *cases) {
  for (int i = 0; i < cases->count; i++)
    cases->waiters[i].value.kind = GMPRT_NONE;
  for (bool made = true; made;) {
    made = false;
    if (!make_missing(L, cases, &made)) {
      drop_values(L, cases, SIZE_MAX);
      give_back(heap, cases);
      lua_error(L);
      __builtin_unreachable();
    }
  }
}

/* Selecting */

static int conclude(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_cases *cases, gmprt_status status,
                    size_t index, gmprt_time deadline) {
  bool chosen = status == GMPRT_OK || status == GMPRT_CLOSED;
  bool sending = chosen && cases->waiters[index].sending;
  gmprt_value value = status == GMPRT_OK ? cases->waiters[index].value : (gmprt_value){0};
  if (cases->sends > 0)
    drop_values(L, cases, status == GMPRT_OK ? index : SIZE_MAX);
  give_back(heap, cases);
  if (status == GMPRT_TIMEOUT) {
    lua_pushnil(L);
    return 1;
  }
  if (!chosen || (sending && status != GMPRT_OK))
    return gmprt_lua_chan_refuse(L, heap, status);
  gmprt_vm_push_integer(L, (lua_Integer)index + 1);
  if (sending)
    return 1;
  if (status == GMPRT_OK) {
    gmprt_lua_chan_push_paced(L, heap, FIRST_CHANNEL + (int)index, value,
                              gmprt_lua_pacing_until(deadline));
    return 2;
  }
  lua_pushnil(L);
  lua_pushliteral(L, "closed");
  return 3;
}

static int selected(lua_State *L, gmprt_lua_heap *heap, gmprt_status status);

/* Returns PENDING, with the values dropped, if the select must begin again. */
static gmprt_status settle(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_cases *cases,
                           gmprt_status status, gmprt_time deadline) {
  status = gmprt_chan_settle(heap->base.rt, heap->base.current, status, deadline);
  if (status == GMPRT_PENDING)
    drop_values(L, cases, SIZE_MAX);
  return status;
}

static int select_until(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_cases *cases,
                        gmprt_time deadline) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  gmprt_status status;
  size_t index = 0;
  do {
    if (cases->sends > 0)
      make_values(L, heap, cases);
    status = gmprt_select_begin(heap->base.rt, &g->base, cases->waiters, (size_t)cases->count,
                                deadline, &index);
    if (status != GMPRT_PENDING)
      break;
    g->selecting = true;
    gmprt_lua_park(L, heap, selected);
    status = settle(L, heap, cases_of(g), gmprt_wait_end(&g->base), deadline);
    index = g->base.winner;
  } while (status == GMPRT_PENDING);
  return conclude(L, heap, cases, status, index, deadline);
}

static int selected(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_g *g = gmprt_lua_current(heap);
  gmprt_lua_cases *cases = cases_of(g);
  gmprt_time deadline = lua_isnil(L, DEADLINE) ? GMPRT_NEVER : lua_tointeger(L, DEADLINE);
  status = settle(L, heap, cases, status, deadline);
  return status == GMPRT_PENDING ? select_until(L, heap, cases, deadline)
                                 : conclude(L, heap, cases, status, g->base.winner, deadline);
}

/* The pairs inside a frozen list are frozen too. */
static GMPRT_NOINLINE void check_table(lua_State *L) {
  bool was_frozen = gmprt_lua_accept_frozen(L, CASES);
  luaL_checktype(L, CASES, LUA_TTABLE);
  lua_settop(L, CASES);
  for (lua_Integer i = 1; was_frozen && i <= (lua_Integer)lua_rawlen(L, CASES); i++) {
    lua_rawgeti(L, CASES, i);
    gmprt_lua_accept_frozen(L, -1);
    lua_rawseti(L, CASES, i);
  }
}

static GMPRT_HOT int select_function(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  if (gmprt_unlikely(heap->base.is_forked))
    return gmprt_lua_raise(L, heap, GMPRT_FORKED);
  if (gmprt_unlikely(gmprt_vm_top(L) != 1 || gmprt_vm_type(L, CASES) != LUA_TTABLE))
    check_table(L);
  lua_Integer in_array = gmprt_vm_array_length(L, CASES);
  bool has_keys = in_array < 0;
  gmprt_time deadline = GMPRT_NEVER;
  if (has_keys)
    deadline = read_deadline(L, heap);
  else
    gmprt_vm_push_nil(L);
  lua_Unsigned length = has_keys ? lua_rawlen(L, CASES) : (lua_Unsigned)in_array;
  luaL_argcheck(L, length <= GMPRT_MAX_CASES, CASES, "more than 65535 cases");
  int count = (int)length;
  if (count > 4) /* Else the slots that every C function has will do. */
    luaL_checkstack(L, 2 * count + LUA_MINSTACK, "too many cases");
  if (has_keys)
    check_other_keys(L, count);
  if (deadline != GMPRT_NOWAIT)
    gmprt_lua_blocker(L, heap);
  gmprt_lua_cases *cases = reserve(L, heap, count);
  cases->count = count;
  read_cases(L, cases);
  heap->caches.cases = cases->next;
  heap->caches.case_count--;
  return select_until(L, heap, cases, deadline);
}

void gmprt_lua_push_select(lua_State *L, int anchor) {
  lua_pushvalue(L, anchor);
  lua_pushliteral(L, "timeout");
  lua_pushliteral(L, "default");
  lua_pushcclosure(L, select_function, DEFAULT_KEY);
}
