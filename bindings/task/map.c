/* map.c: pool:map.
 *
 * A task for each item would cost far more than a small item does. So the items lie in one array,
 * which is handed out to the pool's heaps in ranges, and a task of the map calls the function on
 * one item after another. It ends once an item has blocked, or after a short turn.
 *
 * The map has one task in the pool's queue, which stands for all the items that have not begun.
 * Before that task runs anything, it queues its successor in its own place. So whatever an item
 * does, the rest are started as tasks of their own would be, and under the same limit.
 *
 * Invariants:
 *   - While an item is untaken, a task of the map is queued or is about to queue its successor,
 *     unless one has failed or been canceled.
 *   - A slot holds its item until that is taken, and then belongs to the taker, for the result.
 *     The caller reads it once every task has left the map's group, whose lock orders the two.
 *   - Each item and each result is copied by itself, so no two share a table.
 */
#include "task/tasks.h"
#include "transfer/transfer.h"

/* A range is a small part of a heap's share of what is left, so that the heaps end together. */
enum { RANGES_FOR_A_HEAP = 32, LONGEST_RANGE = 256 };

/* How long a task goes on taking items while its heap's other goroutines wait. Real time. */
#define TURN (GMPRT_MILLISECOND / 4)
enum { ITEMS_FOR_A_CLOCK_READING = 64 };

enum { NO_ITEM = -1 };

/* The items that one heap is to take next. Others take from it only when no range is left to hand
 * out. Relaxed, since `next` only picks a taker: the pool's lock has published the items. */
typedef struct range {
  _Atomic int64_t next; /* Anyone adds to it, even past the end. Set as `end` is. */
  int64_t end;          /* Its own heap writes it, under the map's lock. */
  char padding[GMPRT_CACHE_LINE];
} range;

struct gmprt_map {
  gmprt_object object;      /* Its lock is "the map's lock". */
  int64_t handed_out;       /* The map's lock. The items before this one have been put in ranges. */
  atomic_bool is_cut_short; /* A task was canceled. Relaxed: it is read as the slots are. */

  /* Constant once a task is queued. */
  gmprt_box *call; /* The function, and then the context if there is one. */
  bool has_context, is_limited;
  gmprt_account *payer; /* The caller's. One reference. */
  size_t charge;
  int64_t count;
  gmprt_value *slots;
  int heaps;
  range ranges[];
};

static void destroy(gmprt_object *object) {
  gmprt_map *map = (gmprt_map *)object;
  for (int64_t i = 0; i < map->count; i++)
    gmprt_value_drop(map->slots[i]);
  if (map->call)
    map->call->destroy(map->call);
  if (map->charge > 0)
    gmprt_account_refund(map->payer, map->charge);
  gmprt_account_release(map->payer);
  free(map->slots);
  free(map);
}

/* Taking items */

static int64_t take_from(range *from) {
  if (gmprt_load_relaxed(&from->next) >= from->end)
    return NO_ITEM;
  int64_t index = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
  return index < from->end ? index : NO_ITEM;
}

/* Under a limit the items begin strictly in order. Otherwise later ones could fill every place, and
 * wait there for an earlier one. */
static int64_t range_length(const gmprt_map *map) {
  int64_t length = (map->count - map->handed_out) / map->heaps / RANGES_FOR_A_HEAP;
  if (map->is_limited || length < 1)
    return 1;
  return length < LONGEST_RANGE ? length : LONGEST_RANGE;
}

/* For a heap whose own range is empty. */
static GMPRT_NOINLINE int64_t take_elsewhere(gmprt_map *map, range *own) {
  int64_t index = NO_ITEM;
  gmprt_object_lock(&map->object);
  if (map->handed_out < map->count) {
    index = map->handed_out;
    own->end = map->handed_out += range_length(map);
    gmprt_store_relaxed(&own->next, index + 1);
  }
  for (int i = 0; index == NO_ITEM && i < map->heaps; i++)
    index = take_from(&map->ranges[i]);
  gmprt_object_unlock(&map->object);
  return index;
}

static gmprt_value empty_slot(gmprt_map *map, int64_t index) {
  gmprt_value value = map->slots[index];
  map->slots[index].kind = GMPRT_NONE;
  return value;
}

/* Makes the next item the task's payload, and returns its index. */
static int64_t take_item(gmprt_task *task) {
  range *own = &task->map->ranges[task->worker - task->worker->set->workers];
  int64_t index = take_from(own);
  if (index == NO_ITEM)
    index = take_elsewhere(task->map, own);
  if (index != NO_ITEM)
    task->payload = empty_slot(task->map, index);
  return index;
}

static bool has_untaken_items(gmprt_map *map) {
  gmprt_object_lock(&map->object);
  bool has_any = map->handed_out < map->count;
  for (int i = 0; !has_any && i < map->heaps; i++)
    has_any = gmprt_load_relaxed(&map->ranges[i].next) < map->ranges[i].end;
  gmprt_object_unlock(&map->object);
  return has_any;
}

/* Pushes an item or a result, and destroys it even if that raises. */
static void push_value(lua_State *L, gmprt_lua_heap *heap, gmprt_value value) {
  if (gmprt_likely(value.kind == GMPRT_INTEGER))
    gmprt_vm_push_integer(L, value.as.integer);
  else if (value.kind == GMPRT_NONE)
    lua_pushnil(L);
  else if (value.kind != GMPRT_BOX)
    gmprt_lua_chan_push(L, heap, 0, value);
  else if (gmprt_lua_consume(L, heap, value.as.box) > 1)
    lua_remove(L, -2); /* See copy_item. */
}

static void push_item(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_value item = task->payload;
  task->payload.kind = GMPRT_NONE;
  push_value(L, heap, item);
}

/* A task's goroutine. Its stack begins as that of any remote task does. */

enum { TASK = 1, HANDLER, CALLEE, RESULT };

static gmprt_task *task_of(lua_State *L) {
  return gmprt_container_of(lua_touserdata(L, TASK), gmprt_task, owner);
}

static int decode_item(lua_State *L) {
  push_item(L, gmprt_lua_heap_of(L), task_of(L));
  return 1;
}

/* Takes the task, the item's index and the result. */
static int encode_result(lua_State *L) {
  gmprt_map *map = task_of(L)->map;
  gmprt_box *message = gmprt_lua_encode_for(L, gmprt_lua_heap_of(L), map->payer, 3, 1, "result");
  map->slots[lua_tointeger(L, 2)] = (gmprt_value){.as.box = message, .kind = GMPRT_BOX};
  return 0;
}

/* These two return a status of Lua's, and after a failure leave the error on top of the stack. */

static int push_next_item(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  if (task->payload.kind != GMPRT_BOX) {
    push_item(L, heap, task);
    return LUA_OK;
  }
  lua_pushcfunction(L, decode_item);
  lua_pushvalue(L, TASK);
  return lua_pcall(L, 1, 1, 0);
}

static int pop_result(lua_State *L, gmprt_map *map, int64_t index) {
  if (gmprt_vm_to_scalar(L, RESULT, &map->slots[index]) || lua_isnil(L, RESULT)) {
    gmprt_vm_pop(L, 1);
    return LUA_OK;
  }
  lua_pushcfunction(L, encode_result);
  lua_pushvalue(L, TASK);
  lua_pushinteger(L, index);
  lua_rotate(L, RESULT, -1);
  return lua_pcall(L, 3, 0, 0);
}

static int finish(lua_State *L, int status) {
  if (status == LUA_OK)
    lua_settop(L, HANDLER);
  return gmprt_task_finish_remote(L, status, (lua_KContext)gmprt_lua_heap_of(L));
}

/* The item has blocked or raised, so it is the task's last. */
static int finish_item(lua_State *L, int status, lua_KContext index) {
  return finish(L, status == LUA_YIELD ? pop_result(L, task_of(L)->map, index) : status);
}

/* Whether an item could change the copy of the function or of the context, for the next to see. */
static bool has_mutable_call(lua_State *L, const gmprt_lua_g *g) {
  int top = lua_gettop(L);
  bool is_mutable = !lua_isfunction(L, CALLEE);
  if (g->has_context) {
    gmprt_lua_context_push(L, g);
    for (lua_pushnil(L); !is_mutable && lua_next(L, top + 1); lua_pop(L, 1))
      is_mutable = gmprt_lua_is_mutable(L, -1) || gmprt_lua_is_mutable(L, -2);
  }
  lua_settop(L, top);
  return is_mutable;
}

/* How the heap stood when a task began. */
typedef struct turn {
  uint32_t switches;
  int64_t ticks, items;
  gmprt_time until;
} turn;

/* The clock costs as much as a small item, so it is read less often as the items prove small. */
static bool is_over(turn *self, const gmprt_heap *heap) {
  int64_t items = ++self->items;
  bool reads_clock = (items & (items - 1)) == 0 || items % ITEMS_FOR_A_CLOCK_READING == 0;
  return heap->switches != self->switches || gmprt_load_relaxed(&heap->all_ticks) != self->ticks ||
         (reads_clock && gmprt_clock() >= self->until);
}

/* Whether the goroutine is as good as a new one. */
static bool can_take_another(lua_State *L, const gmprt_lua_heap *heap, const gmprt_lua_g *g) {
  return !g->named && !g->no_reuse && !gmprt_is_canceled(heap->base.rt, &g->base) &&
         !gmprt_lua_has_user_hook(L);
}

/* Takes the task's owner, the index of its first item, the function and that item. */
static int run_items(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_heap_of(L);
  gmprt_lua_g *g = gmprt_lua_current(heap);
  gmprt_task *task = task_of(L);
  if (!gmprt_task_begin(task, &g->base))
    return 0;
  int64_t index = lua_tointeger(L, HANDLER);
  lua_pushcfunction(L, gmprt_lua_keep_traceback);
  lua_replace(L, HANDLER);
  gmprt_lua_adopt(L, heap, CALLEE, 1);
  bool takes_one = has_mutable_call(L, g);
  lua_pushvalue(L, CALLEE);
  lua_insert(L, CALLEE);
  turn self = {heap->base.switches, gmprt_load_relaxed(&heap->base.all_ticks), 0,
               gmprt_clock() + TURN};
  for (;;) {
    int status = lua_pcallk(L, 1, 1, HANDLER, (lua_KContext)index, finish_item);
    if (status == LUA_OK)
      status = pop_result(L, task->map, index);
    if (status != LUA_OK || takes_one || is_over(&self, &heap->base) ||
        !can_take_another(L, heap, g) || (index = take_item(task)) == NO_ITEM)
      return finish(L, status);
    lua_pushvalue(L, CALLEE);
    if ((status = push_next_item(L, heap, task)) != LUA_OK)
      return finish(L, status);
    g->shares_state = gmprt_lua_is_mutable(L, -1); /* Nothing of the last item is in its frames. */
  }
}

/* Starting and ending tasks */

static gmprt_task *task_new(lua_State *L, gmprt_lua_heap *heap, gmprt_map *map,
                            gmprt_lua_site site) {
  gmprt_task *task = gmprt_task_new(heap, site, false);
  if (!task) {
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
    __builtin_unreachable();
  }
  gmprt_retain(map);
  task->map = map;
  gmprt_store_relaxed(&task->has_taker, true);
  gmprt_object_share(&task->queue.object);
  return task;
}

/* A canceled caller waits only so long, and then the group takes tasks again. So `task` is asked
 * too, once the successor has joined: a cancellation has reached the one, or will reach both. */
static void queue_successor(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_task *successor = task_new(L, heap, task->map, task->site);
  successor->is_successor = true;
  if (gmprt_task_set_join(heap, task->sets[GMPRT_GROUP], successor) == GMPRT_OK &&
      !gmprt_task_is_canceled(task) && !gmprt_load_relaxed(&task->map->is_cut_short))
    gmprt_pool_submit(L, heap, task->sets[GMPRT_POOL], NULL, successor);
  else
    gmprt_task_drop(heap, successor);
}

/* The successor is queued first, since decoding may take long. */
int gmprt_map_start_here(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_map *map = task->map;
  int64_t index = take_item(task);
  if (index == NO_ITEM) {
    task->outcome = GMPRT_TASK_RETURNED;
    gmprt_task_end(heap, task);
    return 0;
  }
  if (has_untaken_items(map))
    queue_successor(L, heap, task);
  gmprt_lua_check_opened(L, heap);
  lua_pushcfunction(L, run_items);
  lua_pushvalue(L, TASK);
  lua_pushinteger(L, index);
  gmprt_lua_decode(L, heap, map->call);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  if (map->has_context)
    gmprt_lua_context_set(L, gmprt_lua_current(heap));
  push_item(L, heap, task);
  gmprt_lua_go(L, heap, 4, task->site)->owner = &task->owner;
  return 0;
}

void gmprt_map_leave(gmprt_task *task) {
  if (task->outcome == GMPRT_TASK_CANCELED)
    gmprt_store_relaxed(&task->map->is_cut_short, true);
  gmprt_release(task->map);
  task->map = NULL;
}

/* The caller */

enum { POOL = 1, FUNCTION, LIST, MAP };

static const gmprt_lua_class map_class = {.name = "gmp.map", .stays = true};

static gmprt_map *map_new(gmprt_lua_heap *heap, const gmprt_task_set *pool) {
  static const gmprt_object_type type = {"map", destroy};
  gmprt_map *map = calloc(1, sizeof *map + (size_t)pool->pool.size * sizeof *map->ranges);
  if (!map)
    return NULL;
  gmprt_object_init(&map->object, &type, heap->base.rt);
  map->heaps = pool->pool.size;
  map->is_limited = pool->limit != INT64_MAX;
  map->payer = gmprt_account_retain(heap->account);
  return map;
}

static void reserve_slots(lua_State *L, gmprt_lua_heap *heap, gmprt_map *map, lua_Integer count) {
  luaL_argcheck(L, (uint64_t)count <= SIZE_MAX / 4 / sizeof *map->slots, LIST, "too many items");
  size_t bytes = (size_t)count * sizeof *map->slots;
  gmprt_lua_charge(L, heap, map->payer, bytes);
  map->charge = bytes;
  if (!(map->slots = malloc(bytes)))
    gmprt_lua_raise(L, heap, GMPRT_NOMEM);
}

enum { SELF = 1, ITEMS, LENGTH, ITEM_FUNCTION, PLACEHOLDER, ITEM };

/* An item is copied as the argument of a call, and so is checked as closely as one. False stands in
 * for the function, until an item has methods whose needs depend on which the function calls. */
static gmprt_box *copy_item(lua_State *L, gmprt_lua_heap *heap) {
  gmprt_box *item = gmprt_lua_encode_function(L, heap, PLACEHOLDER, 2, GMPRT_LUA_FOR_FIXED_TASK);
  if (lua_toboolean(L, PLACEHOLDER) || !gmprt_lua_message_has_needs(item))
    return item;
  item->destroy(item);
  lua_copy(L, ITEM_FUNCTION, PLACEHOLDER);
  return gmprt_lua_encode_function(L, heap, PLACEHOLDER, 2, GMPRT_LUA_FOR_FIXED_TASK);
}

/* Takes the map, the list, its length and the function. */
static int copy_items(lua_State *L) {
  const gmprt_lua_handle *handle = lua_touserdata(L, SELF);
  gmprt_map *map = (gmprt_map *)handle->object;
  lua_pushboolean(L, false);
  for (lua_Integer length = lua_tointeger(L, LENGTH); map->count < length; map->count++) {
    gmprt_value *slot = &map->slots[map->count];
    if (lua_geti(L, ITEMS, map->count + 1) == LUA_TNIL) {
      slot->kind = GMPRT_NONE;
    } else if (!gmprt_vm_to_scalar(L, ITEM, slot)) {
      slot->as.box = copy_item(L, handle->heap);
      slot->kind = GMPRT_BOX;
    }
    gmprt_vm_pop(L, 1);
  }
  return 0;
}

/* All are copied before any is queued, so that a value that cannot cross starts nothing. */
static void copy_call(lua_State *L, gmprt_lua_heap *heap, gmprt_map *map, lua_Integer count) {
  lua_pushvalue(L, FUNCTION);
  map->call = gmprt_lua_encode_call(L, heap, MAP + 1, GMPRT_LUA_FOR_FIXED_TASK);
  map->has_context = gmprt_lua_current(heap)->has_context;
  lua_settop(L, MAP);
  lua_pushcfunction(L, copy_items);
  lua_pushvalue(L, MAP);
  lua_pushvalue(L, LIST);
  lua_pushinteger(L, count);
  lua_pushvalue(L, FUNCTION);
  if (lua_pcall(L, 4, 0, 0) == LUA_OK)
    return;
  if (lua_type(L, -1) == LUA_TSTRING) {
    const char *message = lua_tostring(L, -1);
    luaL_gsub(L, message, "args[1]", lua_pushfstring(L, "list[%I]", (LUAI_UACINT)map->count + 1));
  }
  lua_error(L);
}

static int collect(lua_State *L, int status, lua_KContext unused) {
  (void)status, (void)unused;
  gmprt_lua_handle *handle = lua_touserdata(L, MAP);
  gmprt_map *map = (gmprt_map *)handle->object;
  if (gmprt_load_relaxed(&map->is_cut_short)) {
    gmprt_lua_push_canceled(L);
    return lua_error(L);
  }
  lua_createtable(L, map->count < INT_MAX ? (int)map->count : INT_MAX, 0);
  for (int64_t i = 0; i < map->count; i++) {
    push_value(L, handle->heap, empty_slot(map, i));
    lua_rawseti(L, MAP + 1, i + 1);
  }
  gmprt_vm_span_holes(L, map->count);
  map->count = 0; /* No slot is left to drop. */
  gmprt_lua_handle_set(handle, NULL);
  gmprt_release(map);
  return 1;
}

/* The tasks also join a group of their own, which has the first error. */
int gmprt_pool_map(lua_State *L) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, POOL, &gmprt_lua_pool_class)->heap;
  gmprt_task_set *pool = gmprt_task_set_at(L, POOL);
  gmprt_lua_check_callable(L, FUNCTION);
  gmprt_lua_accept_frozen(L, LIST);
  luaL_checktype(L, LIST, LUA_TTABLE);
  gmprt_lua_blocker(L, heap);
  lua_settop(L, LIST);
  lua_Integer count = luaL_len(L, LIST);
  if (count <= 0) {
    lua_newtable(L);
    return 1;
  }
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, &map_class);
  gmprt_map *map = map_new(heap, pool);
  gmprt_lua_handle_fill(L, handle, map);
  reserve_slots(L, heap, map, count);
  copy_call(L, heap, map, count);
  gmprt_object_share(&map->object);
  lua_pushcfunction(L, gmprt_lua_task_set_wait);
  gmprt_task_set *group = gmprt_lua_push_group(L, heap, &gmprt_lua_group_class, INT64_MAX);
  gmprt_pool_submit(L, heap, pool, group, task_new(L, heap, map, gmprt_lua_here(L, heap)));
  lua_callk(L, 1, 0, 0, collect);
  return collect(L, LUA_OK, 0);
}
