/* named.c: gmp.shared, which gives every heap of a runtime the same object for one name.
 *
 * Invariants:
 *   - An entry's message is set once, by its maker, and lasts as long as the entry.
 *   - A maker has an attempt, which gives the entry up however the call ends.
 */
#include "shared/named.h"
#include "sync/bindings.h"
#include "transfer/transfer.h"

typedef struct gmprt_lua_named {
  gmprt_queue queue;
  struct gmprt_lua_named *next; /* The runtime's lock */
  uint64_t maker;               /* The goroutine that is running `make`, or 0. */
  gmprt_box *message;
  size_t size;
  char name[];
} entry;

typedef struct attempt {
  gmprt_object object;
  entry *entry; /* One reference. */
  bool is_maker;
} attempt;

enum { NAME = 1, MADE, ATTEMPT, HANDLER };

static const char made_key = 0; /* In the registry: this heap's objects, by name. */

static void destroy_entry(gmprt_object *object) {
  gmprt_box *message = ((entry *)object)->message;
  if (message)
    message->destroy(message);
  free(object);
}

static void end_attempt(attempt *self, gmprt_box *message) {
  if (!self->is_maker)
    return;
  self->is_maker = false;
  gmprt_object_lock(&self->entry->queue.object);
  self->entry->maker = 0;
  self->entry->message = message;
  gmprt_queue_unlock_waking(NULL, &self->entry->queue, GMPRT_OK);
}

static void destroy_attempt(gmprt_object *object) {
  attempt *self = (attempt *)object;
  end_attempt(self, NULL);
  if (self->entry)
    gmprt_release(self->entry);
  free(self);
}

static const gmprt_object_type entry_type = {"shared name", destroy_entry, gmprt_queue_shut};
static const gmprt_object_type attempt_type = {"attempt", destroy_attempt};
static const gmprt_lua_class attempt_class = {.name = "gmp.attempt", .stays = true};

static attempt *attempt_of(lua_State *L) {
  return (attempt *)((gmprt_lua_handle *)lua_touserdata(L, ATTEMPT))->object;
}

static entry *find_entry(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_rt *lua_rt = heap->lua_rt;
  size_t size;
  const char *name = lua_tolstring(L, NAME, &size);
  entry *fresh = gmprt_queue_shared(gmprt_queue_new(lua_rt->rt, &entry_type, sizeof *fresh + size));
  if (!fresh)
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  fresh->size = size;
  memcpy(fresh->name, name, size);
  gmprt_lock_acquire(&lua_rt->lock);
  entry *found = lua_rt->named;
  while (found && (found->size != size || memcmp(found->name, name, size) != 0))
    found = found->next;
  if (!found && !atomic_load(&lua_rt->is_ending)) {
    fresh->next = lua_rt->named;
    found = lua_rt->named = fresh;
  }
  if (found)
    gmprt_retain(found);
  gmprt_lock_release(&lua_rt->lock);
  if (found != fresh)
    gmprt_release(fresh);
  if (!found)
    luaL_error(L, "gmp has shut down: the Lua state is closing");
  return found;
}

static int push_made(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_lua_decode(L, heap, attempt_of(L)->entry->message);
  gmprt_lua_set_named(L, -1);
  lua_pushvalue(L, NAME);
  lua_pushvalue(L, -2);
  lua_rawset(L, MADE);
  return 1;
}

static int encode_result(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  if (lua_type(L, 2) != LUA_TUSERDATA)
    return luaL_error(L, "gmp.shared: the function that makes '%s' returned %s, not a gmp object",
                      lua_tostring(L, 1), luaL_typename(L, 2));
  end_attempt(lua_touserdata(L, 3), gmprt_lua_encode(L, heap, 2, 1, lua_tostring(L, 1)));
  return 0;
}

static int returned(lua_State *L, int status, lua_KContext unused) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  (void)unused;
  if (status == LUA_OK || status == LUA_YIELD) {
    lua_settop(L, HANDLER + 1);
    lua_pushcfunction(L, encode_result);
    lua_pushvalue(L, NAME);
    lua_pushvalue(L, HANDLER + 1);
    lua_pushlightuserdata(L, attempt_of(L));
    if (lua_pcall(L, 3, 0, HANDLER) == LUA_OK)
      return push_made(L, heap);
  }
  end_attempt(attempt_of(L), NULL);
  return gmprt_lua_rethrow(L, HANDLER);
}

static int look(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  attempt *self = attempt_of(L);
  entry *named = self->entry;
  gmprt_lua_g *g = gmprt_lua_current(heap);
  while (status == GMPRT_OK) {
    gmprt_object_lock(&named->queue.object);
    bool is_made = named->message != NULL;
    uint64_t maker = named->maker;
    self->is_maker = !is_made && maker == 0;
    if (self->is_maker)
      named->maker = g->id + 1;
    else if (!is_made && maker != g->id + 1)
      status = gmprt_wait_on(&g->base, &named->queue.object, &named->queue.waiters, "gmp.shared",
                             GMPRT_NEVER);
    gmprt_object_unlock(&named->queue.object);
    if (is_made)
      return push_made(L, heap);
    if (self->is_maker)
      return gmprt_lua_call_in_scope(L, heap, HANDLER, returned);
    if (maker == g->id + 1)
      return luaL_error(L, "gmp.shared: the function that makes '%s' asks for that name itself",
                        lua_tostring(L, NAME));
    if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, look);
      status = gmprt_wait_end(&g->base);
    }
  }
  return gmprt_lua_raise(L, heap, status);
}

int gmprt_lua_shared(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  luaL_checktype(L, NAME, LUA_TSTRING);
  gmprt_lua_check_callable(L, 2);
  gmprt_lua_push_table(L, &made_key, NULL);
  lua_pushvalue(L, NAME);
  if (lua_rawget(L, -2) != LUA_TNIL)
    return 1;
  lua_pop(L, 1);
  if (heap->base.is_forked)
    return gmprt_lua_raise(L, heap, GMPRT_FORKED);
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &attempt_class);
  attempt *self = calloc(1, sizeof *self);
  if (self)
    gmprt_object_init(&self->object, &attempt_type, heap->base.rt);
  gmprt_lua_handle_fill(L, handle, self);
  self->entry = find_entry(L, heap);
  gmprt_lua_push_scope_handler(L);
  lua_rotate(L, MADE, HANDLER - NAME);
  return look(L, heap, GMPRT_OK);
}

void gmprt_lua_named_close(gmprt_lua_rt *lua_rt) {
  gmprt_lock_acquire(&lua_rt->lock);
  entry *list = lua_rt->named;
  lua_rt->named = NULL;
  gmprt_lock_release(&lua_rt->lock);
  for (entry *next; list; list = next) {
    next = list->next;
    gmprt_release(list);
  }
}
