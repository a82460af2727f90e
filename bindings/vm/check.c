/* check.c: choosing the implementation of vm.h, by comparing layout.h with the running Lua.
 *
 * Invariants:
 *   - Every field that layout.h names is compared with what Lua's public API says or does.
 *   - Each step follows only pointers that the steps before it have confirmed, so a Lua with
 *     another layout fails the check and does not crash it.
 */
#include "platform/thread.h"
#include "vm/vm.h"

bool gmprt_vm_is_direct;

static bool stack_matches(lua_State *L) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  lua_Debug own, caller;
  if (!lua_getstack(L, 0, &own) || !lua_getstack(L, 1, &caller) ||
      thread->frame != gmprt_vm_frame_of(&own) ||
      thread->frame->previous != gmprt_vm_frame_of(&caller))
    return false;
  const gmprt_vm_cell *top = thread->top;
  lua_pushinteger(L, 7);
  lua_pushnumber(L, 0.5);
  lua_pushboolean(L, true);
  lua_pushlightuserdata(L, L);
  return thread->top == top + 4 && thread->top - thread->frame->function - 1 == lua_gettop(L) &&
         top[0].tag == GMPRT_VM_INTEGER && top[0].as.integer == 7 && top[1].tag == GMPRT_VM_FLOAT &&
         top[1].as.number == 0.5 && top[2].tag == GMPRT_VM_TRUE &&
         top[3].tag == LUA_TLIGHTUSERDATA && top[3].as.pointer == L;
}

/* The running function is a C closure whose one upvalue is `L`. */
static bool c_closure_matches(lua_State *L) {
  const gmprt_vm_cell *function = gmprt_vm_thread_of(L)->frame->function;
  const gmprt_vm_closure *closure = function->as.pointer;
  return function->tag == GMPRT_VM_C_CLOSURE && closure->upvalue_count == 1 &&
         closure->upvalues[0].as.pointer == L;
}

static bool string_matches(lua_State *L) {
  const char *text = lua_pushliteral(L, "seven b");
  const gmprt_vm_cell *cell = gmprt_vm_cell_at(L, -1);
  const gmprt_vm_string *string = cell->as.pointer;
  return cell->tag == GMPRT_VM_SHORT_STRING && string->text == text && string->length == 7;
}

static bool userdata_matches(lua_State *L) {
  void *bytes = lua_newuserdatauv(L, 3, 2);
  lua_pushinteger(L, 7);
  lua_setiuservalue(L, -2, 1);
  const gmprt_vm_cell *cell = gmprt_vm_cell_at(L, -1);
  const gmprt_vm_userdata *userdata = cell->as.pointer;
  return cell->tag == GMPRT_VM_USERDATA && (const void *)&userdata->values[2] == bytes &&
         userdata->size == 3 && userdata->value_count == 2 &&
         userdata->values[0].cell.as.integer == 7;
}

/* Asking for the length of a part-filled array makes Lua 5.4 turn its limit into a hint. */
static bool table_matches(lua_State *L) {
  lua_createtable(L, 8, 0);
  const gmprt_vm_table *table = lua_topointer(L, -1);
  for (int i = 1; i <= 6; i++) {
    lua_pushinteger(L, i);
    lua_rawseti(L, -2, i);
  }
  if (table->limit != 8 || gmprt_vm_has_nodes(table) || lua_rawlen(L, -1) != 6 ||
      gmprt_vm_array_size(table) != 8 || gmprt_vm_array_bits(table, 5)->integer != 6 ||
      *gmprt_vm_array_tag(table, 5) != GMPRT_VM_INTEGER ||
      gmprt_vm_array_type(table, 6) != LUA_TNIL)
    return false;
  lua_createtable(L, 0, 2);
  table = lua_topointer(L, -1);
  for (char *key = (char *)L; key < (char *)L + 2; key++) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, -2, key);
  }
  const gmprt_vm_node *nodes = table->nodes;
  return table->log_node_count == 1 && gmprt_vm_has_nodes(table) &&
         nodes[0].value_tag == GMPRT_VM_TRUE && nodes[1].value_tag == GMPRT_VM_TRUE &&
         (nodes[0].key == L || nodes[1].key == L);
}

/* A chunk's one upvalue is the globals. */
static bool contents_match(lua_State *L) {
  lua_createtable(L, 0, 1);
  const gmprt_vm_table *table = lua_topointer(L, -1);
  lua_pushlightuserdata(L, L);
  lua_rawseti(L, -2, 7);
  lua_pushvalue(L, -1);
  lua_setmetatable(L, -2);
  if (gmprt_vm_cell_at(L, -1)->tag != GMPRT_VM_TABLE || table->metatable != table ||
      table->nodes->value != L || table->nodes->key_tag != GMPRT_VM_INTEGER)
    return false;
  if (luaL_loadstring(L, "") != LUA_OK)
    lua_error(L);
  const gmprt_vm_closure *chunk = lua_topointer(L, -1);
  lua_pushglobaltable(L);
  return chunk->upvalue_count == 1 && chunk->upvalues[0].as.pointer == lua_upvalueid(L, -2, 1) &&
         gmprt_vm_upvalue_of(chunk, 0)->as.pointer == lua_topointer(L, -1);
}

/* The collector is running, unless the host has stopped it or this is a finalizer. */
static bool global_matches(lua_State *L) {
  const gmprt_vm_global *global = gmprt_vm_thread_of(L)->global;
  if (!global || global->registry.as.pointer != lua_topointer(L, LUA_REGISTRYINDEX))
    return false;
  if (lua_gc(L, LUA_GCISRUNNING) != 1)
    return global->collector_stops != 0;
  lua_gc(L, LUA_GCSTOP);
  bool stops = global->collector_stops != 0;
  lua_gc(L, LUA_GCRESTART);
#if GMPRT_LUA_55 /* Restarting leaves no credit. */
  ptrdiff_t size = (ptrdiff_t)lua_gc(L, LUA_GCCOUNT) * 1024 + lua_gc(L, LUA_GCCOUNTB);
  if (global->credit != 0 || global->next_step != size)
    return false;
#endif
  return stops && global->collector_stops == 0;
}

static const char positions_key = 0; /* In the registry, while the hook below runs. */

static void note_position(lua_State *L, lua_Debug *event) {
  const gmprt_vm_frame *frame = gmprt_vm_frame_of(event);
  lua_rawgetp(L, LUA_REGISTRYINDEX, &positions_key);
  const char **positions = (const char **)lua_touserdata(L, -1);
  if (event->currentline <= 2 && !positions[event->currentline - 1] &&
      !gmprt_vm_thread_of(L)->allows_hooks && frame->function->tag == GMPRT_VM_LUA_CLOSURE)
    positions[event->currentline - 1] = frame->position;
}

static int yield(lua_State *L) { return lua_yield(L, lua_gettop(L)); }

/* The chunk's first line is one instruction. It yields two closures of a prototype, and another. */
static bool coroutine_matches(lua_State *L) {
  static const char chunk[] = "local yield = ...\n"
                              "local function new() return function() return yield end end\n"
                              "yield(new(), new(), new)";
  const char *positions[2] = {0};
  lua_State *coroutine = lua_newthread(L);
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(coroutine);
  lua_sethook(coroutine, note_position, LUA_MASKLINE, 0);
  if (thread->frame != &thread->base || thread->top != thread->base.function + 1 ||
      thread->hook != note_position || thread->hook_mask != LUA_MASKLINE || !thread->allows_hooks)
    return false;
  lua_pushlightuserdata(L, (void *)positions);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &positions_key);
  int count = 0, status = luaL_loadstring(coroutine, chunk);
  if (status == LUA_OK) {
    lua_pushcfunction(coroutine, yield);
    status = lua_resume(coroutine, L, 1, &count);
  }
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, &positions_key);
  if (status != LUA_YIELD) { /* Memory is short, which says nothing of the layout. */
    lua_xmove(coroutine, L, 1);
    lua_error(L);
  }
  const gmprt_vm_closure *closures[3];
  for (int i = 0; i < 3; i++)
    closures[i] = lua_topointer(coroutine, i - 3);
  return thread->status == LUA_YIELD && positions[0] && positions[1] == positions[0] + 4 &&
         closures[0]->code == closures[1]->code && closures[0]->code != closures[2]->code;
}

/* Runs with itself as the message handler, which lies just under it. */
static int find_handler(lua_State *L) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  const char *handler = (const char *)(thread->frame->function - 1);
  lua_pushboolean(L, thread->handler == handler - (const char *)thread->base.function);
  return 1;
}

static bool handler_matches(lua_State *L) {
  lua_pushcfunction(L, find_handler);
  lua_pushvalue(L, -1);
  if (lua_pcall(L, 0, 1, -2) != LUA_OK)
    lua_error(L);
  return lua_toboolean(L, -1);
}

static int tell_results_wanted(lua_State *L) {
  lua_pushinteger(L, gmprt_vm_results_wanted(gmprt_vm_thread_of(L)->frame));
  return 1;
}

static bool results_match(lua_State *L) {
  lua_pushcfunction(L, tell_results_wanted);
  if (gmprt_vm_cell_at(L, -1)->tag != GMPRT_VM_C_FUNCTION ||
      gmprt_vm_cell_at(L, -1)->as.function != tell_results_wanted)
    return false;
  lua_call(L, 0, 3);
  return lua_tointeger(L, -3) == 3;
}

static int check_layout(lua_State *L) {
  const char *portable = getenv("GMP_PORTABLE_VM");
  if (portable && portable[0] && strcmp(portable, "0") != 0)
    return 0;
  if (!lua_checkstack(L, 2 * LUA_MINSTACK)) {
    lua_pushliteral(L, "not enough memory");
    return lua_error(L);
  }
  lua_pushboolean(L, stack_matches(L) && c_closure_matches(L) && string_matches(L) &&
                         userdata_matches(L) && table_matches(L) && contents_match(L) &&
                         coroutine_matches(L) && handler_matches(L) && global_matches(L) &&
                         results_match(L));
  return 1;
}

/* Several threads may open their states at once. They reach the same answer, and the first keeps
 * it. `is_chosen` publishes it. */
void gmprt_vm_open(lua_State *L) {
  static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
  static atomic_bool is_chosen;
  if (atomic_load(&is_chosen))
    return;
  lua_pushlightuserdata(L, L);
  lua_pushcclosure(L, check_layout, 1);
  lua_call(L, 0, 1);
  gmprt_vm_learn_pcall(L);
  gmprt_thread_lock(&mutex);
  if (!atomic_load(&is_chosen))
    gmprt_vm_is_direct = lua_toboolean(L, -1);
  atomic_store(&is_chosen, true);
  gmprt_thread_unlock(&mutex);
  lua_pop(L, 1);
}
