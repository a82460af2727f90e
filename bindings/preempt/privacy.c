/* privacy.c: whether a function can reach anything that a sibling might change.
 *
 * Invariant: whatever is not known to be harmless is not private.
 */
#include "preempt/privacy.h"

#include <lualib.h>

#include "transfer/standard.h"

enum {
  SEEN = GMPRT_PRIVACY_SEEN,
  MENTIONED = GMPRT_PRIVACY_MENTIONED,
  MAX_REACHED = 10000,
  LONGEST_NAME = 256
};

typedef gmprt_lua_privacy_check check;

static bool is_one_of(const char *name, const char *const names[]) {
  while (*names && strcmp(name, *names) != 0)
    names++;
  return *names != NULL;
}

/* Whether this field of a standard module keeps state for the whole heap. */
static bool has_state(const char *module, const char *field) {
  static const char *const in_math[] = {"random", "randomseed", NULL};
  static const char *const in_io[] = {"close", "flush",  "input", "lines",  "output", "read",
                                      "write", "stderr", "stdin", "stdout", NULL};
  return strcmp(module, LUA_MATHLIBNAME) == 0
             ? is_one_of(field, in_math)
             : strcmp(module, LUA_IOLIBNAME) == 0 && is_one_of(field, in_io);
}

/* Whether a standard module or function gives no access to the rest of the heap. */
static bool is_harmless(gmprt_lua_known known) {
  static const char *const doors[] = {"_G",   "debug",    "package", "dofile",
                                      "load", "loadfile", "require", NULL};
  if (!gmprt_lua_is_standard_module(known.module))
    return false;
  if (known.field[0] && strcmp(known.module, "_G") == 0)
    return gmprt_lua_is_base_function(known.field) && !is_one_of(known.field, doors);
  return !is_one_of(known.module, doors) && !has_state(known.module, known.field);
}

static bool enlist(check *q, int index) {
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

bool gmprt_lua_privacy_admit(check *q, int index) {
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
    return known.module && is_harmless(known) && gmprt_lua_slot_of(L, index) >= 0;
  return (type == LUA_TFUNCTION || (known.module && is_harmless(known))) && enlist(q, index);
}

static bool is_mentioned(lua_State *L, int index) {
  lua_pushvalue(L, index);
  bool is = lua_rawget(L, MENTIONED) != LUA_TNIL;
  lua_pop(L, 1);
  return is;
}

/* Whether the field on top of the stack, over its key, is as Lua made it and keeps no state. */
static bool is_plain_field(check *q, const char *module) {
  static const char *const constants[] = {"pi",         "huge",        "maxinteger",
                                          "mininteger", "charpattern", NULL};
  lua_State *L = q->L;
  if (lua_type(L, -2) != LUA_TSTRING || has_state(module, lua_tostring(L, -2)))
    return false;
  if (lua_type(L, -1) <= LUA_TSTRING)
    return is_one_of(lua_tostring(L, -2), constants);
  return lua_iscfunction(L, -1) && gmprt_lua_privacy_admit(q, lua_gettop(L));
}

/* A module is harmless to code that has no name for its other fields, and computes no key. */
static bool examine_module(check *q, int module) {
  lua_State *L = q->L;
  const char *name = gmprt_lua_look_up(L, q->heap->transfer, module).module;
  bool is_open = is_mentioned(L, module);
  for (lua_pushnil(L); name && lua_next(L, module); lua_pop(L, 1))
    if ((is_open || is_mentioned(L, -2)) && !is_plain_field(q, name))
      return false;
  return name && !lua_getmetatable(L, module);
}

/* Any code can reach the metatable of strings, and through it their module. */
static bool admit_strings(check *q) {
  lua_State *L = q->L;
  int top = lua_gettop(L);
  bool is_plain = true;
  lua_pushliteral(L, "");
  if (lua_getmetatable(L, -1))
    for (lua_pushnil(L); is_plain && lua_next(L, top + 2); lua_pop(L, 1))
      is_plain = lua_iscfunction(L, -1) || gmprt_lua_privacy_admit(q, lua_gettop(L));
  lua_settop(L, top);
  return is_plain;
}

static bool only_reads(const gmprt_lua_use *use) {
  return !use->lines[GMPRT_LUA_ASSIGNS] && !use->lines[GMPRT_LUA_CHANGES];
}

/* Admits the value on top of the stack, which the code reads as `use` says. */
static bool admit_variable(check *q, const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (use->lines[GMPRT_LUA_LOADS] && lua_istable(L, -1)) {
    lua_pushvalue(L, -1);
    lua_pushboolean(L, true);
    lua_rawset(L, MENTIONED);
  }
  return gmprt_lua_privacy_admit(q, lua_gettop(L));
}

/* Whether the global on top of the stack is one of Lua's own, under its own name. */
static bool is_standard(check *q, const gmprt_lua_use *global) {
  if (!lua_istable(q->L, -1) && !lua_iscfunction(q->L, -1))
    return false;
  gmprt_lua_known known = gmprt_lua_look_up(q->L, q->heap->transfer, lua_gettop(q->L));
  return known.module && gmprt_lua_use_is(global, known.field[0] ? known.field : known.module);
}

static bool admit_globals(check *q, const gmprt_lua_use *variable) {
  int environment = lua_gettop(q->L);
  if (variable->lines[GMPRT_LUA_LOADS])
    return false;
  for (size_t i = (size_t)q->code->upvalue_count; i < q->code->use_count; i++) {
    const gmprt_lua_use *global = &q->code->uses[i];
    if (global->upvalue != variable->upvalue)
      continue;
    gmprt_lua_push_global(q->L, environment, global->name, global->length);
    if (!admit_variable(q, global))
      return false;
    gmprt_lua_privacy_note_global(q, global, is_standard(q, global));
    lua_settop(q->L, environment);
  }
  return true;
}

bool gmprt_lua_privacy_admit_upvalue(check *q, int function, const gmprt_lua_use *use) {
  if (!only_reads(use))
    return false;
  if (gmprt_lua_is_environment(q->L, use, lua_gettop(q->L)))
    return admit_globals(q, use);
  gmprt_lua_privacy_note_upvalue(q, function, use);
  return admit_variable(q, use);
}

void gmprt_lua_privacy_read(check *q, int index) {
  gmprt_lua_code_release(q->code);
  q->code = NULL;
  gmprt_lua_code_of(q->L, q->heap->transfer, index, &q->code);
}

void gmprt_lua_privacy_enter(check *q, int index) {
  gmprt_lua_privacy_read(q, index);
  for (size_t i = 0; i < q->code->constant_count; i++) {
    const gmprt_lua_text *constant = &q->code->constants[i];
    if (constant->bytes && constant->length <= LONGEST_NAME) {
      lua_pushlstring(q->L, constant->bytes, constant->length);
      lua_pushboolean(q->L, true);
      lua_rawset(q->L, MENTIONED);
    }
  }
}

static bool examine_function(check *q, int function) {
  lua_State *L = q->L;
  gmprt_lua_privacy_enter(q, function);
  for (int i = 0; i < q->code->upvalue_count; i++) {
    lua_getupvalue(L, function, i + 1);
    if (!gmprt_lua_privacy_admit_upvalue(q, function, &q->code->uses[i]))
      return false;
    lua_settop(L, function);
  }
  return true;
}

/* Modules come last, once it is known what the functions mention. */
bool gmprt_lua_privacy_settle(check *q) {
  lua_State *L = q->L;
  int top = lua_gettop(L);
  bool is_private = true;
  for (; is_private && q->examined < q->count; lua_settop(L, top))
    is_private = lua_rawgeti(L, SEEN, ++q->examined) == LUA_TTABLE || examine_function(q, top + 1);
  for (lua_Integer i = 1; is_private && i <= q->count; i++, lua_settop(L, top))
    is_private = lua_rawgeti(L, SEEN, i) != LUA_TTABLE || examine_module(q, top + 1);
  return is_private;
}

bool gmprt_lua_privacy_begin(check *q) {
  lua_settop(q->L, GMPRT_PRIVACY_ROOT);
  while (lua_gettop(q->L) < GMPRT_PRIVACY_SLOTS)
    lua_newtable(q->L);
  q->count = q->examined = q->upvalues = 0;
  gmprt_lua_use strings = {.name = LUA_STRLIBNAME, .length = strlen(LUA_STRLIBNAME)};
  gmprt_lua_privacy_note_global(q, &strings, true);
  return gmprt_lua_privacy_admit(q, GMPRT_PRIVACY_ROOT) && admit_strings(q) &&
         gmprt_lua_privacy_settle(q);
}

typedef struct request {
  check check;
  const lua_Debug *frame;
  bool may_search;
  gmprt_lua_privacy privacy;
} request;

static int run_check(lua_State *L, gmprt_lua_heap *heap, void *context) {
  request *asked = context;
  check *q = &asked->check;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  gmprt_lua_scan_modules(L, heap->transfer, false);
  if (!lua_isfunction(L, GMPRT_PRIVACY_ROOT) || !gmprt_lua_privacy_begin(q))
    return 0;
  gmprt_lua_g *g = gmprt_lua_current(heap);
  asked->privacy = GMPRT_LUA_UNDECIDED;
  if (g->variables_checked &&
      (!asked->frame || gmprt_lua_privacy_check_frames(q, asked->frame, false))) {
    asked->privacy = GMPRT_LUA_PRIVATE;
  } else if (asked->may_search && gmprt_lua_privacy_begin(q) &&
             gmprt_lua_privacy_check_frames(q, asked->frame, true)) {
    g->variables_checked = g->variables_checked || gmprt_lua_privacy_check_variables(q);
    asked->privacy = g->variables_checked ? GMPRT_LUA_PRIVATE : GMPRT_LUA_SHARING;
  }
  return 0;
}

gmprt_lua_privacy gmprt_lua_check_privacy(lua_State *L, gmprt_lua_heap *heap,
                                          const lua_Debug *frame, bool may_search) {
  request asked = {{.L = L, .heap = heap}, frame, may_search, GMPRT_LUA_SHARING};
  if (!gmprt_lua_transfer_try(L, heap, run_check, &asked, lua_gettop(L), 1))
    lua_pop(L, 1);
  lua_pop(L, 1);
  gmprt_lua_code_release(asked.check.code);
  return asked.privacy;
}

static int read_code(lua_State *L, gmprt_lua_heap *heap, void *code) {
  gmprt_lua_code_of(L, heap->transfer, 1, (gmprt_lua_code **)code);
  return 0;
}

bool gmprt_lua_only_tests(lua_State *L, gmprt_lua_heap *heap, lua_Debug *frame) {
  gmprt_lua_code *code = NULL;
  int top = lua_gettop(L);
  lua_getinfo(L, "fl", frame);
  gmprt_lua_transfer_try(L, heap, read_code, (void *)&code, top + 1, 1);
  lua_settop(L, top);
  bool only_tests = code && gmprt_lua_code_only_tests(code, frame->currentline);
  gmprt_lua_code_release(code);
  return only_tests;
}
