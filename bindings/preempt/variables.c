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

/* In VARIABLES, an upvalue has its id and a global its name, with `false` for a standard one. Under
 * this key is a list of the names and values of the upvalues. */
enum { NAMED = 1 };

void gmprt_lua_privacy_note_upvalue(gmprt_lua_privacy_check *q, int function,
                                    const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (use->is_constant)
    return;
  lua_pushboolean(L, true);
  lua_rawsetp(L, VARIABLES, lua_upvalueid(L, function, use->upvalue + 1));
  if (lua_rawgeti(L, VARIABLES, NAMED) == LUA_TNIL) {
    lua_newtable(L);
    lua_copy(L, -1, -2);
    lua_rawseti(L, VARIABLES, NAMED);
  }
  lua_pushlstring(L, use->name, use->length);
  lua_rawseti(L, -2, 2 * q->upvalues + 1);
  lua_getupvalue(L, function, use->upvalue + 1);
  lua_rawseti(L, -2, 2 * q->upvalues + 2);
  lua_pop(L, 1);
  q->upvalues++;
}

void gmprt_lua_privacy_note_global(gmprt_lua_privacy_check *q, const gmprt_lua_use *use,
                                   bool is_standard) {
  lua_pushlstring(q->L, use->name, use->length);
  lua_pushboolean(q->L, !is_standard);
  lua_rawset(q->L, VARIABLES);
}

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
  lua_rawgeti(L, VARIABLES, NAMED);
  for (lua_Integer i = 0; !is && i < q->upvalues; i++, lua_settop(L, local + 1)) {
    lua_rawgeti(L, local + 1, 2 * i + 1);
    lua_rawgeti(L, local + 1, 2 * i + 2);
    is = may_be(L, local, name, local + 3, lua_tostring(L, -2), lua_rawlen(L, -2));
  }
  lua_settop(L, local);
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

static bool frame_assigns(gmprt_lua_privacy_check *q, lua_State *thread, lua_Debug *frame) {
  lua_State *L = q->L;
  lua_getinfo(thread, "fSl", frame);
  lua_xmove(thread, L, 1);
  int function = lua_gettop(L);
  if (frame->what[0] == 'm') {
    lua_pushinteger(L, frame->currentline);
    lua_rawsetp(L, CHUNKS, lua_topointer(L, function));
  }
  const char *name;
  for (int i = 1; frame->what[0] != 'C' && (name = lua_getlocal(thread, frame, i)); i++) {
    lua_xmove(thread, L, 1);
    if (is_read(q, name)) {
      gmprt_lua_privacy_read(q, function);
      if (gmprt_lua_code_assigns_local(q->code, i - 1, name))
        return true;
    }
    lua_settop(L, function);
  }
  return false;
}

static bool thread_assigns(gmprt_lua_privacy_check *q, lua_State *thread) {
  int top = lua_gettop(q->L);
  lua_Debug frame;
  gmprt_vm_each_frame(thread, 0, &frame) {
    if (frame_assigns(q, thread, &frame))
      return true;
    lua_settop(q->L, top);
  }
  return false;
}

/* Closures */

static bool reads_upvalue(lua_State *L, int function, int number) {
  bool reads = lua_rawgetp(L, VARIABLES, lua_upvalueid(L, function, number)) != LUA_TNIL;
  lua_pop(L, 1);
  return reads;
}

typedef enum reading { UNREAD, STANDARD, OTHER } reading;

static reading how_read(lua_State *L, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  reading how = lua_rawget(L, VARIABLES) == LUA_TNIL ? UNREAD
                : lua_toboolean(L, -1)               ? OTHER
                                                     : STANDARD;
  lua_pop(L, 1);
  return how;
}

/* For code that assigns through `_G`, where the name is only one of its constants. Any code has
 * "string" or "type" among those, so standard names do not count. */
static bool mentions_global(const gmprt_lua_privacy_check *q) {
  for (size_t i = 0; i < q->code->constant_count; i++) {
    const gmprt_lua_text *constant = &q->code->constants[i];
    if (constant->bytes && how_read(q->L, constant->bytes, constant->length) == OTHER)
      return true;
  }
  return false;
}

/* A script's top level runs once, so the definitions that it has passed assign nothing more. */
static bool assigns_global(const gmprt_lua_privacy_check *q, int function,
                           const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (!use->last_assignment ||
      !(gmprt_lua_use_is(use, "_G") ? mentions_global(q)
                                    : how_read(L, use->name, use->length) != UNREAD))
    return false;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool is_global = gmprt_lua_is_environment(L, &q->code->uses[use->upvalue], lua_gettop(L));
  lua_rawgetp(L, CHUNKS, lua_topointer(L, function));
  bool is_past = lua_tointeger(L, -1) > use->last_assignment;
  lua_pop(L, 2);
  return is_global && !is_past;
}

/* Whether the closure assigns the upvalue, or changes it where it is a module that was admitted. */
static bool assigns_upvalue(lua_State *L, int function, const gmprt_lua_use *use) {
  if (use->lines[GMPRT_LUA_ASSIGNS] && reads_upvalue(L, function, use->upvalue + 1))
    return true;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool changes = use->lines[GMPRT_LUA_CHANGES] && lua_istable(L, -1);
  changes &= lua_rawgetp(L, GMPRT_PRIVACY_SEEN, lua_topointer(L, -1)) != LUA_TNIL;
  lua_pop(L, 2);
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
  for (size_t i = 0; i < q->code->use_count; i++) {
    const gmprt_lua_use *use = &q->code->uses[i];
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
