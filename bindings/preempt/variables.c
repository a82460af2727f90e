/* variables.c: whether anybody else assigns a variable that the running goroutine reads.
 *
 * An upvalue can be assigned by a closure that shares it, or by the frame in which it is still a
 * local. A global, or a field of a standard module, can be assigned by any function that names it.
 * A search of the heap has listed all such closures and frames but the goroutine's own, and their
 * bytecode gives the answer.
 *
 * Invariant: a frame's local is taken for the upvalue if its name and value are the same.
 */
#include "preempt/privacy.h"

enum {
  VARIABLES = GMPRT_PRIVACY_VARIABLES,
  CODE = GMPRT_PRIVACY_CODE,
  CHUNKS = GMPRT_PRIVACY_SLOTS + 1, /* The line that each running main chunk has reached. */
  READERS                           /* The set of the closures that are known to assign nothing. */
};

const char gmprt_lua_readers_key = 0;

/* Frames */

/* Whether the local at `local`, which has this name, may be the upvalue whose value is at `value`.
 * An upvalue of stripped code has no name. */
static bool may_be(lua_State *L, int local, const char *name, int value, const char *upvalue_name,
                   size_t length) {
  bool is_nan = lua_type(L, local) == LUA_TNUMBER && !lua_rawequal(L, local, local);
  return (is_nan || lua_rawequal(L, local, value)) &&
         (length == 0 || (strlen(name) == length && memcmp(name, upvalue_name, length) == 0));
}

/* Whether the local on top of the stack, which has this name, may be one of the upvalues. */
static bool is_read(const gmprt_lua_privacy_check *q, const char *name) {
  lua_State *L = q->L;
  int local = lua_gettop(L);
  bool is = false;
  for (lua_Integer i = 0; !is && i < q->upvalues; i++, lua_settop(L, local)) {
    lua_rawgeti(L, VARIABLES, 2 * i + 1);
    lua_rawgeti(L, VARIABLES, 2 * i + 2);
    is = may_be(L, local, name, local + 2, lua_tostring(L, -2), lua_rawlen(L, -2));
  }
  return is;
}

bool gmprt_lua_privacy_is_outside_local(gmprt_lua_privacy_check *q, const gmprt_lua_use *use) {
  lua_State *L = q->L;
  int value = lua_gettop(L);
  bool is = false;
  lua_Debug frame;
  const char *name;
  for (lua_Integer i = 1; !is && lua_rawgeti(L, CODE, i) != LUA_TNIL; i++, lua_pop(L, 1)) {
    lua_State *thread = lua_tothread(L, -1);
    if (!thread)
      continue;
    gmprt_vm_each_frame(thread, 0, &frame) {
      for (int slot = 1; (name = lua_getlocal(thread, &frame, slot)); slot++, lua_pop(L, 1)) {
        lua_xmove(thread, L, 1);
        is |= may_be(L, value + 2, name, value, use->name, use->length);
      }
    }
  }
  lua_settop(L, value);
  return is;
}

static bool thread_assigns(gmprt_lua_privacy_check *q, lua_State *thread) {
  lua_State *L = q->L;
  int function = lua_gettop(L) + 1;
  lua_Debug frame;
  const char *name;
  gmprt_vm_each_frame(thread, 0, &frame) {
    lua_getinfo(thread, "fSl", &frame);
    lua_xmove(thread, L, 1);
    if (frame.what[0] == 'm') {
      lua_pushinteger(L, frame.currentline);
      lua_rawsetp(L, CHUNKS, lua_topointer(L, function));
    }
    for (int i = 1; frame.what[0] != 'C' && (name = lua_getlocal(thread, &frame, i)); i++) {
      lua_xmove(thread, L, 1);
      if (is_read(q, name) &&
          gmprt_lua_code_assigns_local(gmprt_lua_privacy_read(q, function), i - 1, name))
        return true;
      lua_settop(L, function);
    }
    lua_pop(L, 1);
  }
  return false;
}

/* Closures */

static bool reads_global(lua_State *L, const char *name, size_t length, bool counts_standard) {
  lua_pushlstring(L, name, length);
  bool reads = lua_rawget(L, VARIABLES) != LUA_TNIL && (counts_standard || lua_toboolean(L, -1));
  lua_pop(L, 1);
  return reads;
}

/* For code that assigns through `_G`, where the name is only one of its constants. Any code has
 * "string" or "type" among those, so standard names do not count. */
static bool mentions_global(const gmprt_lua_privacy_check *q) {
  for (size_t i = 0; i < q->code->constants.count; i++) {
    const gmprt_lua_text *constant = &q->code->constants.items[i];
    if (constant->bytes && reads_global(q->L, constant->bytes, constant->length, false))
      return true;
  }
  return false;
}

/* A script's top level runs once, so the definitions that it has passed assign nothing more. */
static bool assigns_global(const gmprt_lua_privacy_check *q, int function,
                           const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (gmprt_lua_use_is(use, "_G") ? !mentions_global(q)
                                  : !reads_global(L, use->name, use->length, true))
    return false;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool is_global = gmprt_lua_is_environment(L, &q->code->uses.items[use->upvalue], lua_gettop(L));
  lua_rawgetp(L, CHUNKS, lua_topointer(L, function));
  bool is_past = lua_tointeger(L, -1) > use->last_assignment;
  lua_pop(L, 2);
  return is_global && !is_past;
}

/* Whether the closure assigns the upvalue, or changes it where it is a module that was admitted. */
static bool assigns_upvalue(lua_State *L, int function, const gmprt_lua_use *use) {
  if (use->lines[GMPRT_LUA_ASSIGNS] &&
      gmprt_lua_set_has(L, VARIABLES, lua_upvalueid(L, function, use->upvalue + 1)))
    return true;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool changes = use->lines[GMPRT_LUA_CHANGES] && lua_istable(L, -1) &&
                 gmprt_lua_set_has(L, GMPRT_PRIVACY_SEEN, lua_topointer(L, -1));
  lua_pop(L, 1);
  return changes;
}

/* Most functions assign nothing outside themselves. Remembering those spares later searches from
 * reading their bytecode, of which a large program has more than the cache of it holds. */
static bool closure_assigns(gmprt_lua_privacy_check *q, int function) {
  lua_State *L = q->L;
  bool may_assign = false;
  lua_pushvalue(L, function);
  if (lua_rawget(L, READERS) != LUA_TNIL)
    return false;
  gmprt_lua_privacy_read(q, function);
  for (size_t i = 0; i < q->code->uses.count; i++) {
    const gmprt_lua_use *use = &q->code->uses.items[i];
    may_assign |= use->last_assignment != 0;
    if (use->last_assignment &&
        (i < (size_t)q->code->upvalue_count ? assigns_upvalue(L, function, use)
                                            : assigns_global(q, function, use)))
      return true;
  }
  lua_pushvalue(L, function);
  lua_pushboolean(L, true);
  if (!may_assign)
    lua_rawset(L, READERS);
  return false;
}

bool gmprt_lua_privacy_check_variables(gmprt_lua_privacy_check *q) {
  lua_State *L = q->L;
  lua_Integer count = (lua_Integer)lua_rawlen(L, CODE);
  bool is_assigned = false;
  lua_settop(L, GMPRT_PRIVACY_SLOTS);
  lua_newtable(L);
  gmprt_lua_push_table(L, &gmprt_lua_readers_key, "k");
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, READERS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TTHREAD && thread_assigns(q, lua_tothread(L, -1));
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, READERS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TFUNCTION && closure_assigns(q, READERS + 1);
  return !is_assigned;
}
