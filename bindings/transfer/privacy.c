/* privacy.c: whether a function can reach anything that a sibling might be in the middle of
 * changing.
 *
 * Invariant: whatever is not known to be harmless is not private.
 */
#include "transfer/privacy.h"

enum { SEEN = GMPRT_INQUIRY_SEEN, MAX_REACHED = 10000 };

typedef gmprt_lua_inquiry inquiry;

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

bool gmprt_lua_inquiry_admit(inquiry *q, int index) {
  lua_State *L = q->L;
  int type = lua_type(L, index);
  if (type == LUA_TUSERDATA) {
    const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
    return handle && !handle->class->stays;
  }
  if (type != LUA_TTABLE && type != LUA_TFUNCTION)
    return type != LUA_TTHREAD;
  gmprt_lua_known known = gmprt_lua_look_up(L, q->heap->transfer, index);
  if (known.module && gmprt_lua_is_own_module(known.module))
    return true;
  if (lua_iscfunction(L, index))
    return known.module && is_harmless(known);
  return (type == LUA_TFUNCTION || (known.module && is_harmless(known))) && enlist(q, index);
}

/* A script may have added to a standard module. */
static bool examine_module(inquiry *q, int module) {
  lua_State *L = q->L;
  for (lua_pushnil(L); lua_next(L, module); lua_pop(L, 1)) {
    if (luaL_testudata(L, -1, LUA_FILEHANDLE)) {
      lua_pushboolean(L, true);
      lua_rawsetp(L, SEEN, lua_topointer(L, -2));
    } else if (!lua_iscfunction(L, -1) && !gmprt_lua_inquiry_admit(q, lua_gettop(L))) {
      return false;
    }
  }
  return true;
}

static bool only_reads(const gmprt_lua_use *use) {
  return !use->lines[GMPRT_LUA_ASSIGNS] && !use->lines[GMPRT_LUA_CHANGES];
}

bool gmprt_lua_inquiry_admit_globals(inquiry *q, const gmprt_lua_use *variable) {
  int environment = lua_gettop(q->L);
  if (!only_reads(variable) || variable->lines[GMPRT_LUA_LOADS])
    return false;
  for (size_t i = (size_t)q->code->upvalue_count; i < q->code->use_count; i++) {
    const gmprt_lua_use *global = &q->code->uses[i];
    if (global->upvalue != variable->upvalue)
      continue;
    gmprt_lua_push_global(q->L, environment, global->name, global->length);
    if (!gmprt_lua_inquiry_admit(q, environment + 1))
      return false;
    lua_settop(q->L, environment);
  }
  return true;
}

void gmprt_lua_inquiry_read(inquiry *q, int index) {
  gmprt_lua_code_release(q->code);
  q->code = NULL;
  gmprt_lua_code_of(q->L, q->heap->transfer, index, &q->code);
}

static bool examine_function(inquiry *q, int function) {
  lua_State *L = q->L;
  gmprt_lua_inquiry_read(q, function);
  for (int i = 0; i < q->code->upvalue_count; i++) {
    const gmprt_lua_use *variable = &q->code->uses[i];
    int value = function + 1;
    lua_getupvalue(L, function, i + 1);
    if (gmprt_lua_is_environment(L, variable, value)
            ? !gmprt_lua_inquiry_admit_globals(q, variable)
            : !only_reads(variable) || !gmprt_lua_inquiry_admit(q, value))
      return false;
    lua_settop(L, function);
  }
  return true;
}

bool gmprt_lua_inquiry_settle(inquiry *q) {
  int subject = lua_gettop(q->L) + 1;
  bool is_private = true;
  while (is_private && q->examined < q->count) {
    bool is_module = lua_rawgeti(q->L, SEEN, ++q->examined) == LUA_TTABLE;
    is_private = is_module ? examine_module(q, subject) : examine_function(q, subject);
    lua_settop(q->L, subject - 1);
  }
  return is_private;
}

bool gmprt_lua_inquiry_begin(inquiry *q) {
  lua_settop(q->L, GMPRT_INQUIRY_ROOT);
  lua_newtable(q->L);
  q->count = q->examined = 0;
  return gmprt_lua_inquiry_admit(q, GMPRT_INQUIRY_ROOT) && gmprt_lua_inquiry_settle(q);
}

typedef struct question {
  inquiry inquiry;
  const lua_Debug *frame;
  bool may_search;
  gmprt_lua_verdict verdict;
} question;

static int inquire(lua_State *L, gmprt_lua_heap *heap, void *context) {
  question *asked = context;
  inquiry *q = &asked->inquiry;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  gmprt_lua_scan_modules(L, heap->transfer, false);
  if (!lua_isfunction(L, GMPRT_INQUIRY_ROOT) || !gmprt_lua_inquiry_begin(q))
    return 0;
  asked->verdict = GMPRT_LUA_IN_DOUBT;
  if (!asked->frame || gmprt_lua_inquiry_check_holdings(q, asked->frame, false) ||
      (asked->may_search && gmprt_lua_inquiry_begin(q) &&
       gmprt_lua_inquiry_check_holdings(q, asked->frame, true)))
    asked->verdict = GMPRT_LUA_PRIVATE;
  return 0;
}

gmprt_lua_verdict gmprt_lua_judge(lua_State *L, gmprt_lua_heap *heap, const lua_Debug *frame,
                                  bool may_search) {
  question asked = {{.L = L, .heap = heap}, frame, may_search, GMPRT_LUA_SHARING};
  if (!gmprt_lua_transfer_try(L, heap, inquire, &asked, lua_gettop(L), 1))
    lua_pop(L, 1);
  lua_pop(L, 1);
  gmprt_lua_code_release(asked.inquiry.code);
  return asked.verdict;
}
