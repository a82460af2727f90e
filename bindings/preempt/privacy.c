/* privacy.c: whether a function can reach anything that a sibling might change.
 *
 * Invariant: whatever is not known to be harmless is not private.
 */
#include "preempt/preempt.h"

enum {
  SEEN = GMPRT_PRIVACY_SEEN,
  MENTIONED = GMPRT_PRIVACY_MENTIONED,
  VARIABLES = GMPRT_PRIVACY_VARIABLES,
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
  static const char *const escapes[] = {"_G",   "debug",    "package", "dofile",
                                        "load", "loadfile", "require", NULL};
  if (!gmprt_lua_is_standard_module(known.module))
    return false;
  if (known.field[0] && strcmp(known.module, "_G") == 0)
    return gmprt_lua_is_base_function(known.field) && !is_one_of(known.field, escapes);
  return !is_one_of(known.module, escapes) && !has_state(known.module, known.field);
}

static bool enlist(check *q, int index) {
  lua_State *L = q->L;
  if (!gmprt_lua_set_has(L, SEEN, lua_topointer(L, index))) {
    gmprt_lua_set_add(L, SEEN, lua_topointer(L, index));
    lua_pushvalue(L, index);
    lua_rawseti(L, SEEN, ++q->count);
  }
  return q->count <= MAX_REACHED;
}

bool gmprt_lua_privacy_admit(check *q, int index) {
  lua_State *L = q->L;
  int type = lua_type(L, index);
  if (type == LUA_TUSERDATA) {
    const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
    return handle ? !handle->class->stays && !handle->class->is_mutable
                  : gmprt_lua_part_test(L, index) != NULL;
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

static void set_name(lua_State *L, int table, const char *name, size_t length, bool value) {
  lua_pushlstring(L, name, length);
  lua_pushboolean(L, value);
  lua_rawset(L, table);
}

static bool admit_globals(check *q, const gmprt_lua_use *variable) {
  int environment = lua_gettop(q->L);
  if (variable->lines[GMPRT_LUA_LOADS])
    return false;
  for (size_t i = (size_t)q->code->upvalue_count; i < q->code->uses.count; i++) {
    const gmprt_lua_use *global = &q->code->uses.items[i];
    if (global->upvalue != variable->upvalue)
      continue;
    gmprt_lua_push_global(q->L, environment, global->name, global->length);
    if (!admit_variable(q, global))
      return false;
    set_name(q->L, VARIABLES, global->name, global->length, !is_standard(q, global));
    lua_settop(q->L, environment);
  }
  return true;
}

bool gmprt_lua_privacy_admit_upvalue(check *q, int function, const gmprt_lua_use *use) {
  if (use->lines[GMPRT_LUA_ASSIGNS] || use->lines[GMPRT_LUA_CHANGES])
    return false;
  if (gmprt_lua_is_environment(q->L, use, lua_gettop(q->L)))
    return admit_globals(q, use);
  if (!use->is_constant) {
    gmprt_lua_set_add(q->L, VARIABLES, lua_upvalueid(q->L, function, use->upvalue + 1));
    lua_pushlstring(q->L, use->name, use->length);
    lua_rawseti(q->L, VARIABLES, 2 * q->upvalues + 1);
    lua_pushvalue(q->L, -1);
    lua_rawseti(q->L, VARIABLES, 2 * ++q->upvalues);
  }
  return admit_variable(q, use);
}

const gmprt_lua_code *gmprt_lua_privacy_read(check *q, int index) {
  gmprt_lua_code_release(q->code);
  q->code = NULL;
  gmprt_lua_code_of(q->L, q->heap->transfer, index, &q->code);
  return q->code;
}

void gmprt_lua_privacy_enter(check *q, int index) {
  gmprt_lua_privacy_read(q, index);
  for (size_t i = 0; i < q->code->constant_count; i++) {
    const gmprt_lua_text *constant = &q->code->constants[i];
    if (constant->bytes && constant->length <= LONGEST_NAME)
      set_name(q->L, MENTIONED, constant->bytes, constant->length, true);
  }
}

static bool examine_function(check *q, int function) {
  lua_State *L = q->L;
  gmprt_lua_privacy_enter(q, function);
  for (int i = 0; i < q->code->upvalue_count; i++) {
    lua_getupvalue(L, function, i + 1);
    if (!gmprt_lua_privacy_admit_upvalue(q, function, &q->code->uses.items[i]))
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
  set_name(q->L, VARIABLES, LUA_STRLIBNAME, strlen(LUA_STRLIBNAME), false);
  return gmprt_lua_privacy_admit(q, GMPRT_PRIVACY_ROOT) && admit_strings(q) &&
         gmprt_lua_privacy_settle(q);
}
