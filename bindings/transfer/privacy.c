/* privacy.c: whether a function can reach anything that a sibling might be in the middle of
 * changing.
 *
 * Invariants:
 *   - The table at SEEN lists, and is the set of, the functions and modules reached so far.
 *   - Whatever is not known to be harmless is not private.
 */
#include "transfer/state.h"

enum { FUNCTION = 1, SEEN, SUBJECT, MAX_REACHED = 10000 };

typedef struct inquiry {
  lua_State *L;
  gmprt_lua_transfer *transfer;
  gmprt_lua_code *code; /* A reference, while a function is being examined. */
  lua_Integer count;    /* Of the list. */
  bool is_private;
} inquiry;

static bool is_one_of(const char *name, const char *const names[]) {
  while (*names && strcmp(name, *names) != 0)
    names++;
  return *names != NULL;
}

/* Whether a standard module or function gives no access to the rest of the heap. */
static bool is_harmless(gmprt_lua_known known) {
  static const char *const doors[] = {"_G",   "debug",    "package", "dofile",
                                      "load", "loadfile", "require", NULL};
  if (!gmprt_lua_is_standard_module(known.module))
    return false;
  if (known.field[0] && strcmp(known.module, "_G") == 0)
    return gmprt_lua_is_base_function(known.field) && !is_one_of(known.field, doors);
  return !is_one_of(known.module, doors);
}

static bool enlist(inquiry *q, int index) {
  lua_State *L = q->L;
  if (lua_rawgetp(L, SEEN, lua_topointer(L, index)) == LUA_TNIL) {
    lua_pushboolean(L, true);
    lua_rawsetp(L, SEEN, lua_topointer(L, index));
    lua_pushvalue(L, index);
    lua_rawseti(L, SEEN, ++q->count);
  }
  lua_pop(L, 1);
  return q->count <= MAX_REACHED;
}

/* Whether the value at `index` may be reached, provided that what it adds to the list may be. */
static bool admit(inquiry *q, int index) {
  lua_State *L = q->L;
  int type = lua_type(L, index);
  if (type == LUA_TUSERDATA) {
    const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
    return handle && !handle->class->stays;
  }
  if (type != LUA_TTABLE && type != LUA_TFUNCTION)
    return type != LUA_TTHREAD;
  gmprt_lua_known known = gmprt_lua_look_up(L, q->transfer, index);
  if (known.module && gmprt_lua_is_own_module(known.module))
    return true;
  if (lua_iscfunction(L, index))
    return known.module && is_harmless(known);
  return (type == LUA_TFUNCTION || (known.module && is_harmless(known))) && enlist(q, index);
}

/* A script may have added to a standard module. */
static bool examine_module(inquiry *q) {
  lua_State *L = q->L;
  for (lua_pushnil(L); lua_next(L, SUBJECT); lua_pop(L, 1))
    if (!lua_iscfunction(L, -1) && !luaL_testudata(L, -1, LUA_FILEHANDLE) &&
        !admit(q, lua_gettop(L)))
      return false;
  return true;
}

static bool only_reads(const gmprt_lua_use *use) {
  return !use->lines[GMPRT_LUA_ASSIGNS] && !use->lines[GMPRT_LUA_CHANGES];
}

static bool examine_globals(inquiry *q, const gmprt_lua_use *variable, int environment) {
  if (variable->lines[GMPRT_LUA_LOADS])
    return false;
  for (size_t i = (size_t)q->code->upvalue_count; i < q->code->use_count; i++) {
    const gmprt_lua_use *global = &q->code->uses[i];
    if (global->upvalue != variable->upvalue)
      continue;
    gmprt_lua_push_global(q->L, environment, global->name, global->length);
    if (!admit(q, environment + 1))
      return false;
    lua_settop(q->L, environment);
  }
  return true;
}

static bool examine_function(inquiry *q) {
  lua_State *L = q->L;
  gmprt_lua_code_release(q->code);
  q->code = NULL;
  gmprt_lua_code_of(L, q->transfer, SUBJECT, &q->code);
  for (int i = 0; i < q->code->upvalue_count; i++) {
    const gmprt_lua_use *variable = &q->code->uses[i];
    int value = SUBJECT + 1;
    lua_getupvalue(L, SUBJECT, i + 1);
    if (!only_reads(variable) ||
        !(gmprt_lua_is_environment(L, variable, value) ? examine_globals(q, variable, value)
                                                       : admit(q, value)))
      return false;
    lua_settop(L, SUBJECT);
  }
  return true;
}

static int inquire(lua_State *L, gmprt_lua_heap *heap, void *context) {
  inquiry *q = context;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  gmprt_lua_scan_modules(L, heap->transfer, false);
  lua_newtable(L);
  bool is_private = admit(q, FUNCTION);
  for (lua_Integer next = 1; is_private && next <= q->count; next++) {
    lua_settop(L, SEEN);
    is_private = lua_rawgeti(L, SEEN, next) == LUA_TTABLE ? examine_module(q) : examine_function(q);
  }
  q->is_private = is_private;
  return 0;
}

bool gmprt_lua_is_private(lua_State *L, gmprt_lua_heap *heap, int index) {
  inquiry q = {.L = L, .transfer = heap->transfer};
  if (!gmprt_lua_transfer_try(L, heap, inquire, &q, lua_absindex(L, index), 1))
    lua_pop(L, 1);
  gmprt_lua_code_release(q.code);
  return q.is_private;
}
