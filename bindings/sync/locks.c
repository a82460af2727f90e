/* locks.c: gmp.mutex, gmp.rwmutex and gmp.semaphore, the guards that they return, and gmp.cond.
 *
 * Taking a lock is too frequent to allocate a guard each time, and a guard that is closed late must
 * not release what another goroutine has taken since. So a guard belongs to the goroutine that took
 * it, and is only ever handed out again to that goroutine.
 *
 * Invariants:
 *   - The guard is made before the rwsem is entered, so running out of memory loses no hold.
 *   - A sole hold is taken in the goroutine's name, which the rwsem checks when the guard is
 *     closed. The handle keeps the guard of the latest one.
 *   - A rwsem does not know who has its shares. A goroutine's first share guard is its counter: it
 *     counts the shares that the goroutine has yet to release. The handle keeps counters weakly.
 *   - A share guard names the rwsem's epoch, by which the rwsem knows if others have released it.
 *   - A guard that was closed by :close(), or by another goroutine, is not handed out again.
 */
#include "preempt/preempt.h"
#include "sync/bindings.h"

enum { LATEST_GUARD = GMPRT_LUA_HANDLE_EXTRA, COUNTERS = GMPRT_LUA_HANDLE_VALUES };
enum { GUARD_HANDLE = 1, GUARD_COUNTER }; /* A guard's user values, which keep these alive. */

typedef struct guard {
  const void *mark;
  gmprt_lua_handle *handle;
  gmprt_holder taker;
  struct guard *counter; /* NULL for a sole hold. */
  uint64_t open_in;      /* The counter's period in which its share was taken; 0 once closed. */
  uint64_t epoch;        /* The rwsem's when its share was taken. */
  uint64_t period;       /* Counters only. A new one begins whenever `shares` falls to zero. */
  int64_t shares;        /* Counters only. */
  bool retired;
} guard;

static const char guard_mark;
static const gmprt_lua_class mutex_class, rwmutex_class, semaphore_class, cond_class;

static gmprt_rwsem *rwsem_of(const gmprt_lua_handle *handle) {
  return (gmprt_rwsem *)handle->object;
}

static gmprt_holder caller_of(const gmprt_lua_handle *handle) {
  return gmprt_lua_current(handle->heap)->id + 1;
}

static bool leave(const gmprt_lua_handle *handle, gmprt_holder holder) {
  return gmprt_rwsem_release(&handle->heap->base, rwsem_of(handle), holder);
}

static bool try_enter(const gmprt_lua_handle *handle, gmprt_holder holder) {
  gmprt_g *g = handle->heap->base.current;
  return gmprt_rwsem_acquire_begin(g, rwsem_of(handle), holder, GMPRT_NOWAIT) == GMPRT_OK;
}

/* Guards */

static bool holds_share(const guard *self) { return self->open_in == self->counter->period; }

static void forget_share(guard *counter) {
  if (counter->shares > 0 && --counter->shares == 0)
    counter->period++;
}

static guard *close_guard(lua_State *L) {
  guard *self = lua_touserdata(L, 1);
  if (gmprt_unlikely(!self || lua_rawlen(L, 1) != sizeof *self || self->mark != &guard_mark)) {
    luaL_typeerror(L, 1, GMPRT_LUA_GUARD_NAME);
    __builtin_unreachable();
  }
  if (!self->handle->class)
    return self;
  gmprt_lua_check_usable(L, self->handle);
  if (!self->counter) {
    if (!self->retired)
      leave(self->handle, self->taker);
  } else if (holds_share(self)) {
    self->open_in = 0;
    forget_share(self->counter);
    gmprt_rwsem_release_share(&self->handle->heap->base, rwsem_of(self->handle), self->epoch);
  }
  self->retired |= self->taker != caller_of(self->handle);
  return self;
}

static int guard_end_scope(lua_State *L) {
  close_guard(L);
  return 0;
}

static int guard_close(lua_State *L) {
  close_guard(L)->retired = true;
  return 0;
}

/* Pushes a guard for the handle at index 1. */
static guard *push_new_guard(lua_State *L, gmprt_lua_handle *handle) {
  guard *self = lua_newuserdatauv(L, sizeof *self, GUARD_COUNTER);
  *self = (guard){.mark = &guard_mark, .handle = handle, .taker = caller_of(handle), .period = 1};
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, GUARD_HANDLE);
  if (lua_rawgetp(L, LUA_REGISTRYINDEX, &guard_mark) == LUA_TNIL) {
    static const luaL_Reg methods[] = {{"close", guard_close}, {NULL, NULL}};
    lua_pop(L, 1);
    lua_createtable(L, 0, 3);
    lua_pushcfunction(L, guard_end_scope);
    lua_setfield(L, -2, "__close");
    gmprt_lua_set_string(L, "__name", GMPRT_LUA_GUARD_NAME);
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &guard_mark);
  }
  lua_setmetatable(L, -2);
  return self;
}

/* The second half of every way in. The guard is on top of the stack. */
static int entered(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  guard *self = lua_touserdata(L, -1);
  if (status != GMPRT_OK) {
    gmprt_rwsem_give_up(&heap->base, rwsem_of(self->handle));
    return gmprt_lua_raise(L, heap, status);
  }
  if (self->counter) {
    self->open_in = self->counter->period;
    self->epoch = gmprt_load_relaxed(&rwsem_of(self->handle)->epoch);
    self->counter->shares++;
  } else {
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, LATEST_GUARD);
  }
  return 1;
}

/* Sole holds */

static guard *push_latest_guard(lua_State *L) {
  lua_getiuservalue(L, 1, LATEST_GUARD);
  return lua_touserdata(L, -1);
}

static int entered_without_guard(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  if (status != GMPRT_OK)
    gmprt_rwsem_give_up(&heap->base, rwsem_of(lua_touserdata(L, 1)));
  return gmprt_lua_then_nothing(L, heap, status);
}

/* As a statement, it needs no guard. The caller's earlier one covers this hold too, by its name. */
static int mutex_lock(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &mutex_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  gmprt_holder caller = caller_of(handle);
  if (!gmprt_vm_results_are_wanted(L))
    return gmprt_lua_await(L, handle->heap,
                           gmprt_rwsem_acquire_begin(g, rwsem_of(handle), caller, GMPRT_NEVER),
                           entered_without_guard);
  const guard *latest = push_latest_guard(L);
  if (latest && latest->taker == caller && !latest->retired && try_enter(handle, caller))
    return 1;
  push_new_guard(L, handle);
  gmprt_status begun = gmprt_rwsem_acquire_begin(g, rwsem_of(handle), caller, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, entered);
}

static int mutex_trylock(lua_State *L) {
  lua_pushboolean(L, try_enter(gmprt_lua_check(L, 1, &mutex_class), GMPRT_ANYBODY));
  return 1;
}

static int mutex_unlock(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &mutex_class);
  if (gmprt_likely(leave(handle, caller_of(handle))))
    return 0;
  /* The hold is another goroutine's, which may have passed its guard on. */
  guard *latest = push_latest_guard(L);
  if (latest && leave(handle, latest->taker))
    latest->retired = true;
  else if (!leave(handle, GMPRT_ANYBODY))
    return luaL_error(L, "unlock of unlocked mutex");
  return 0;
}

/* Shares */

/* Pushes the table of counters, then the caller's counter or nil. */
static guard *push_counter(lua_State *L, const gmprt_lua_handle *handle) {
  if (lua_getiuservalue(L, 1, COUNTERS) != LUA_TTABLE) {
    lua_pushnil(L);
    return NULL;
  }
  lua_rawgeti(L, -1, (lua_Integer)caller_of(handle));
  return lua_touserdata(L, -1);
}

/* Pushes a new counter for the caller. */
static void push_new_counter(lua_State *L, gmprt_lua_handle *handle) {
  if (lua_getiuservalue(L, 1, COUNTERS) != LUA_TTABLE) {
    lua_createtable(L, 0, 2);
    gmprt_lua_set_string(L, "__mode", "v");
    lua_pushvalue(L, -1);
    lua_setmetatable(L, -2);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, COUNTERS);
  }
  guard *counter = push_new_guard(L, handle);
  counter->counter = counter;
  lua_pushvalue(L, -1);
  lua_rawseti(L, -3, (lua_Integer)counter->taker);
}

static int take_share(lua_State *L, const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  guard *counter = push_counter(L, handle);
  if (!counter) {
    push_new_counter(L, handle);
  } else if (counter->retired || holds_share(counter)) {
    push_new_guard(L, handle)->counter = counter;
    lua_pushvalue(L, -2);
    lua_setiuservalue(L, -2, GUARD_COUNTER);
  }
  gmprt_status begun = gmprt_rwsem_acquire_begin(g, rwsem_of(handle), GMPRT_NOBODY, GMPRT_NEVER);
  return gmprt_lua_await(L, handle->heap, begun, entered);
}

static int try_share(lua_State *L, const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, class);
  guard *counter = push_counter(L, handle);
  bool taken = try_enter(handle, GMPRT_NOBODY);
  if (taken && counter)
    counter->shares++;
  lua_pushboolean(L, taken);
  return 1;
}

static int return_share(lua_State *L, const gmprt_lua_class *class, const char *error_text) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, class);
  if (!leave(handle, GMPRT_NOBODY))
    return luaL_error(L, "%s", error_text);
  guard *counter = push_counter(L, handle);
  if (counter)
    forget_share(counter);
  return 0;
}

static int rwmutex_rlock(lua_State *L) { return take_share(L, &rwmutex_class); }
static int rwmutex_tryrlock(lua_State *L) { return try_share(L, &rwmutex_class); }
static int rwmutex_runlock(lua_State *L) {
  return return_share(L, &rwmutex_class, "runlock of rwmutex that has no reader");
}

static int semaphore_acquire(lua_State *L) { return take_share(L, &semaphore_class); }
static int semaphore_tryacquire(lua_State *L) { return try_share(L, &semaphore_class); }
static int semaphore_release(lua_State *L) {
  return return_share(L, &semaphore_class, "release of semaphore that has all its permits");
}

/* Classes */

static const luaL_Reg mutex_methods[] = {
    {"lock", mutex_lock}, {"trylock", mutex_trylock}, {"unlock", mutex_unlock}, {NULL, NULL}};
static const luaL_Reg rwmutex_methods[] = {{"rlock", rwmutex_rlock},
                                           {"tryrlock", rwmutex_tryrlock},
                                           {"runlock", rwmutex_runlock},
                                           {NULL, NULL}};
static const luaL_Reg semaphore_methods[] = {{"acquire", semaphore_acquire},
                                             {"tryacquire", semaphore_tryacquire},
                                             {"release", semaphore_release},
                                             {NULL, NULL}};

static const gmprt_lua_class mutex_class = {.name = "gmp.mutex", .methods = mutex_methods};
static const gmprt_lua_class rwmutex_class = {
    .name = "gmp.rwmutex", .methods = rwmutex_methods, .parent = &mutex_class};
static const gmprt_lua_class semaphore_class = {.name = "gmp.semaphore",
                                                .methods = semaphore_methods};

static int new_mutex(lua_State *L, const gmprt_lua_class *class) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, gmprt_lua_heap_of(L), class);
  return gmprt_lua_handle_fill(L, handle, gmprt_mutex_new_local(handle->heap->base.rt));
}

int gmprt_lua_mutex(lua_State *L) { return new_mutex(L, &mutex_class); }

int gmprt_lua_rwmutex(lua_State *L) { return new_mutex(L, &rwmutex_class); }

int gmprt_lua_semaphore(lua_State *L) {
  lua_Integer permits = luaL_checkinteger(L, 1);
  luaL_argcheck(L, permits >= 1, 1, "a semaphore needs at least one permit");
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &semaphore_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_semaphore_new_local(heap->base.rt, permits));
}

/* Condition variables. A wait has the mutex again before it returns or raises cancellation, and in
 * the same name, so the caller's guard still releases it. Between its two waits, the stack holds:
 */
enum { HOLDER = 2, OUTCOME };

static gmprt_cond *cond_of(const gmprt_lua_handle *handle) { return (gmprt_cond *)handle->object; }

static int relocked(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_lua_pop_shield(L, heap->base.current);
  if (status == GMPRT_OK)
    status = (gmprt_status)lua_tointeger(L, OUTCOME);
  else
    gmprt_rwsem_give_up(&heap->base, cond_of(lua_touserdata(L, 1))->mutex);
  return gmprt_lua_then_nothing(L, heap, status);
}

static int woken(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  lua_pushinteger(L, status);
  gmprt_lua_push_shield(L, g);
  gmprt_rwsem *mutex = cond_of(lua_touserdata(L, 1))->mutex;
  gmprt_holder holder = (gmprt_holder)lua_tointeger(L, HOLDER);
  return gmprt_lua_await(L, heap, gmprt_rwsem_acquire_begin(g, mutex, holder, GMPRT_NEVER),
                         relocked);
}

static int cond_wait(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_g *g = gmprt_lua_blocker(L, handle->heap);
  lua_settop(L, 1);
  gmprt_holder holder = GMPRT_NOBODY;
  gmprt_status begun = gmprt_cond_wait_begin(g, cond_of(handle), GMPRT_NEVER, &holder);
  if (begun == GMPRT_INVALID)
    return luaL_error(L, "wait on a cond whose mutex is not locked");
  if (begun != GMPRT_PENDING)
    return gmprt_lua_raise(L, handle->heap, begun);
  lua_pushinteger(L, (lua_Integer)holder);
  return gmprt_lua_await(L, handle->heap, begun, woken);
}

static int cond_signal(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_cond_signal_from(&handle->heap->base, cond_of(handle));
  return 0;
}

static int cond_broadcast(lua_State *L) {
  gmprt_lua_handle *handle = gmprt_lua_check(L, 1, &cond_class);
  gmprt_cond_broadcast_from(&handle->heap->base, cond_of(handle));
  return 0;
}

static const luaL_Reg cond_methods[] = {
    {"wait", cond_wait}, {"signal", cond_signal}, {"broadcast", cond_broadcast}, {NULL, NULL}};
static const gmprt_lua_class cond_class = {.name = "gmp.cond", .methods = cond_methods};

int gmprt_lua_cond(lua_State *L) {
  gmprt_lua_handle *mutex = gmprt_lua_check(L, 1, &mutex_class);
  gmprt_lua_handle_publish(L, 1);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, mutex->heap, &cond_class);
  return gmprt_lua_handle_fill(L, handle, gmprt_cond_new_local(rwsem_of(mutex)));
}
