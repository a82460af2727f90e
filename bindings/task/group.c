/* group.c: gmp.group, and the starting of its tasks.
 *
 * A task beyond the limit costs no goroutine. It waits as an entry in a Lua list, one list for each
 * heap and world that has queued tasks, and one goroutine there, the starter, works through that
 * list.
 *
 * Invariants:
 *   - A list has a last entry only while a starter will come to that entry, provided that no
 * starter has been lost since: its ENTRY_LOST is how many had been before.
 *   - A task joins a family only if its submitter's children do. The starter is a member from its
 *     first such entry on, so that the family lasts, and is shielded while it serves the others.
 */
#include "core/world.h"
#include "task/tasks.h"

enum { LAST_ENTRY = GMPRT_LUA_HANDLE_VALUES };

/* An entry is a table of these, followed by the arguments for gmprt_task_start. */
enum {
  ENTRY_NEXT = 1,
  ENTRY_STARTER,
  ENTRY_LOST,
  ENTRY_CONTEXT,
  ENTRY_IN_FAMILY,
  ENTRY_COUNT,
  ENTRY_TASK
};

/* The starter. Its stack holds the group and the present entry. */

enum { GROUP = 1, ENTRY };

/* The group's handle keeps the last entry of the heap's own list, and a world keeps that of its. */
static int push_last_entry(lua_State *L, const gmprt_world *world) {
  if (world == &world->heap->root)
    return lua_getiuservalue(L, GROUP, LAST_ENTRY);
  gmprt_lua_world_push_shares(L, world);
  lua_pushvalue(L, GROUP);
  int type = lua_rawget(L, -2);
  lua_replace(L, -2);
  return type;
}

/* Pops the entry, or nil. */
static void set_last_entry(lua_State *L, const gmprt_world *world) {
  if (world == &world->heap->root) {
    lua_setiuservalue(L, GROUP, LAST_ENTRY);
    return;
  }
  gmprt_lua_world_push_shares(L, world);
  lua_pushvalue(L, GROUP);
  lua_rotate(L, -3, 2);
  lua_rawset(L, -3);
  lua_pop(L, 1);
}

static bool has_lost_starter(lua_State *L, int entry, int lost) {
  lua_rawgeti(L, entry, ENTRY_LOST);
  bool has_lost = lua_tointeger(L, -1) != lost;
  lua_pop(L, 1);
  return has_lost;
}

static int start_entry(lua_State *L) {
  lua_rawgeti(L, 1, ENTRY_CONTEXT); /* For the task to inherit. */
  gmprt_lua_context_set(L, gmprt_lua_current(gmprt_lua_heap_of(L)));
  lua_rawgeti(L, 1, ENTRY_COUNT);
  int count = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  luaL_checkstack(L, count + LUA_MINSTACK, "too many arguments");
  for (int i = 0; i < count; i++)
    lua_rawgeti(L, 1, ENTRY_TASK + i);
  lua_remove(L, 1);
  return gmprt_task_start(L);
}

/* Returns false if there is no next entry, and the starter has finished. Its end is then no loss.
 */
static bool advance(lua_State *L, gmprt_lua_heap *heap) {
  if (lua_rawgeti(L, ENTRY, ENTRY_NEXT) == LUA_TTABLE) {
    lua_replace(L, ENTRY);
    return true;
  }
  set_last_entry(L, heap->base.world);
  gmprt_lua_current(heap)->owner = NULL;
  gmprt_release(gmprt_task_set_at(L, GROUP));
  return false;
}

/* `status` is OK once the present entry has been dealt with, PENDING to ask for its place, and
 * otherwise why the wait for that has failed. */
static int start_queued(lua_State *L, gmprt_lua_heap *heap, gmprt_status status) {
  gmprt_g *g = heap->base.current;
  while (status != GMPRT_OK || advance(L, heap)) {
    lua_rawgeti(L, ENTRY, ENTRY_TASK);
    gmprt_task *task = gmprt_task_at(L, -1);
    lua_rawgeti(L, ENTRY, ENTRY_IN_FAMILY);
    bool in_family = lua_toboolean(L, -1);
    lua_pop(L, 2);
    g->shielded = !in_family && gmprt_lua_current(heap)->in_family;
    if (status == GMPRT_OK || status == GMPRT_PENDING || (status == GMPRT_CANCELED && g->shielded))
      status = gmprt_task_set_place_begin(g, gmprt_task_set_at(L, GROUP), task);
    if (status == GMPRT_PENDING) {
      gmprt_lua_park(L, heap, start_queued);
      status = gmprt_wait_end(g);
    } else if (status == GMPRT_OK) {
      lua_pushvalue(L, ENTRY);
      if (in_family)
        gmprt_task_hand_over(L, heap, task, start_entry, 1);
      else
        gmprt_task_hand_over_outside_family(L, heap, task, start_entry, 1);
      gmprt_task_yield(L, heap, start_queued); /* Or the next might begin first. */
    } else {
      if (gmprt_task_claim(task)) { /* The starter itself was canceled, or cannot wait. */
        task->outcome = status == GMPRT_NOMEM ? GMPRT_TASK_FAILED : GMPRT_TASK_CANCELED;
        gmprt_task_end(heap, task);
      }
      status = GMPRT_OK;
    }
  }
  return 0;
}

static int run_starter(lua_State *L) {
  return start_queued(L, gmprt_lua_handle_at(L, GROUP)->heap, GMPRT_PENDING);
}

/* Takes the group, then the arguments for gmprt_task_start. */
static int enqueue(lua_State *L) {
  gmprt_lua_site site = gmprt_task_at(L, 2)->site;
  int count = lua_gettop(L) - 1;
  lua_createtable(L, ENTRY_COUNT + count, 0);
  lua_insert(L, ENTRY);
  for (int i = count - 1; i >= 0; i--)
    lua_rawseti(L, ENTRY, ENTRY_TASK + i);
  lua_pushinteger(L, count);
  lua_rawseti(L, ENTRY, ENTRY_COUNT);

  gmprt_lua_handle *group = lua_touserdata(L, GROUP);
  gmprt_lua_context_push(L, gmprt_lua_current(group->heap));
  lua_rawseti(L, ENTRY, ENTRY_CONTEXT);
  bool in_family = gmprt_lua_family_of_children(group->heap);
  lua_pushboolean(L, in_family);
  lua_rawseti(L, ENTRY, ENTRY_IN_FAMILY);

  gmprt_task_set *set = (gmprt_task_set *)group->object;
  int lost = atomic_load(&set->group.lost_starters);
  lua_pushinteger(L, lost);
  lua_rawseti(L, ENTRY, ENTRY_LOST);
  const gmprt_world *world = gmprt_lua_world_of_children(group->heap);
  gmprt_lua_g *starter;
  if (push_last_entry(L, world) == LUA_TTABLE && !has_lost_starter(L, -1, lost)) {
    lua_pushvalue(L, ENTRY);
    lua_rawseti(L, -2, ENTRY_NEXT);
    lua_rawgeti(L, -1, ENTRY_STARTER);
    starter = lua_touserdata(L, -1);
    if (in_family && !starter->in_family)
      gmprt_lua_family_add(group->heap, starter);
  } else {
    lua_pushcfunction(L, run_starter);
    lua_pushvalue(L, GROUP);
    lua_pushvalue(L, ENTRY);
    starter = gmprt_lua_go(L, group->heap, 2, site);
    starter->owner = &set->group.starter_owner;
    gmprt_retain(set);
  }
  lua_pushlightuserdata(L, starter);
  lua_rawseti(L, ENTRY, ENTRY_STARTER);
  lua_settop(L, ENTRY);
  set_last_entry(L, world);
  return 0;
}

/* Submitting. The stack holds the group, the task's handle, and a sibling's call. */

static void queue_submission(lua_State *L, gmprt_lua_heap *heap, gmprt_task *task) {
  gmprt_lua_current(heap)->shares_state |= task->is_sibling;  /* As if it had started it. */
  gmprt_object_share(&task->sets[GMPRT_GROUP]->queue.object); /* For its `shut` to be called. */
  lua_pushcfunction(L, enqueue);
  lua_pushvalue(L, GROUP);
  lua_rotate(L, 3, 2);
  if (!gmprt_vm_pcall_unhooked(L, lua_gettop(L) - 3) && gmprt_task_claim(task)) {
    gmprt_task_catch(L, heap, task, GMPRT_LUA_OTHER_HEAP);
    gmprt_task_end(heap, task);
  }
}

static int submit(lua_State *L, gmprt_task_kind kind) {
  gmprt_lua_heap *heap = gmprt_lua_check(L, GROUP, &gmprt_lua_group_class)->heap;
  gmprt_task *task = gmprt_task_insert(L, heap, 2, kind, GMPRT_LUA_FOR_SPAWN);
  if (kind == GMPRT_SIBLING) {
    lua_pushvalue(L, GROUP);
    lua_setiuservalue(L, 2, GMPRT_TASK_GROUP_HANDLE);
  } else {
    gmprt_group_expect_errors(L, heap, GROUP);
  }
  lua_pushvalue(L, 2);
  lua_insert(L, 2);
  gmprt_retain(task);
  gmprt_status status = gmprt_task_set_join(heap, gmprt_task_set_at(L, GROUP), task);
  if (status == GMPRT_OK)
    gmprt_task_hand_over(L, heap, task, gmprt_task_start, lua_gettop(L) - 2);
  else if (status == GMPRT_PENDING)
    queue_submission(L, heap, task);
  else
    gmprt_task_drop(heap, task);
  lua_settop(L, 2);
  return 1;
}

/* Starts the call at index 2 as a task that has no handle, unless it would be queued. What may
 * raise comes first, and no finalizer runs between the look at the group and the joining. */
static bool start_without_handle(lua_State *L, gmprt_lua_heap *heap, gmprt_task_set *set) {
  int count = gmprt_vm_top(L);
  gmprt_lua_check_callable(L, 2);
  gmprt_lua_site site = gmprt_lua_here(L, heap);
  gmprt_lua_args_reserve(L, heap, count + 1);
  if (heap->closing || !gmprt_task_set_starts_at_once(set))
    return false;
  gmprt_vm_insert_function(L, 1, gmprt_task_run_sibling);
  gmprt_lua_g *g = gmprt_lua_go(L, heap, count, site);
  gmprt_task *task = gmprt_task_new(heap, site, true);
  if (!task)
    return gmprt_lua_raise(L, heap, GMPRT_NOMEM);
  if (gmprt_task_set_join(heap, set, task) == GMPRT_OK)
    g->owner = &task->owner;
  else
    gmprt_task_drop(heap, task);
  return true;
}

/* Most calls are statements, and a handle costs as much as the rest of the task. */
static int group_go(lua_State *L) {
  const gmprt_lua_handle *group = gmprt_lua_check(L, GROUP, &gmprt_lua_group_class);
  if (!gmprt_vm_results_are_wanted(L) &&
      start_without_handle(L, group->heap, (gmprt_task_set *)group->object))
    return 0;
  return submit(L, GMPRT_SIBLING);
}

static int group_spawn(lua_State *L) { return submit(L, GMPRT_REMOTE); }

/* Making */

static const luaL_Reg methods[] = {{"go", group_go}, {"spawn", group_spawn}, {NULL, NULL}};
const gmprt_lua_class gmprt_lua_group_class = {
    .name = "gmp.group", .methods = methods, .parent = &gmprt_lua_task_set_class};

gmprt_task_set *gmprt_lua_push_group(lua_State *L, gmprt_lua_heap *heap,
                                     const gmprt_lua_class *class, int64_t limit) {
  gmprt_lua_handle *handle = gmprt_lua_handle_new(L, heap, class);
  gmprt_lua_handle_fill(L, handle, gmprt_task_set_new(heap, GMPRT_GROUP, limit, 0));
  return (gmprt_task_set *)handle->object;
}

int gmprt_lua_group(lua_State *L) {
  enum { OPTIONS = 1, ON_ERROR };
  static const char *const options[] = {"limit", "on_error", NULL};
  gmprt_lua_heap *heap = gmprt_lua_upheap(L);
  lua_settop(L, OPTIONS);
  bool has_on_error = gmprt_lua_check_options(L, OPTIONS, options) &&
                      gmprt_lua_push_option_function(L, OPTIONS, "on_error");
  int64_t limit = gmprt_lua_option_count(L, OPTIONS, "limit", INT64_MAX, INT64_MAX);
  gmprt_lua_push_group(L, heap, &gmprt_lua_group_class, limit);
  if (has_on_error)
    gmprt_group_set_on_error(L, heap, ON_ERROR);
  return 1;
}
