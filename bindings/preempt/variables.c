/* variables.c: whether anybody else assigns a variable that the running goroutine reads.
 *
 * An upvalue can be assigned by a closure that shares it, or by the frame in which it is still a
 * local. A global can be assigned by any function that names it. A search of the heap has listed
 * all such closures and frames but the goroutine's own, and their bytecode gives the answer.
 *
 * Invariant: a frame's local is taken for the upvalue if its name and value are the same.
 */
#include "preempt/privacy.h"

enum {
  VARIABLES = GMPRT_INQUIRY_VARIABLES,
  CODE = GMPRT_INQUIRY_CODE,
  CHUNKS = GMPRT_INQUIRY_SLOTS + 1 /* The line that each running main chunk has reached. */
};

/* In VARIABLES, an upvalue has its id and a global its name. Under this key is a list of the names
 * and values of the upvalues. */
enum { NAMED = 1 };

void gmprt_lua_inquiry_note_upvalue(gmprt_lua_inquiry *q, int function, const gmprt_lua_use *use) {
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

void gmprt_lua_inquiry_note_global(gmprt_lua_inquiry *q, const gmprt_lua_use *use) {
  lua_pushlstring(q->L, use->name, use->length);
  lua_pushboolean(q->L, true);
  lua_rawset(q->L, VARIABLES);
  q->reads_globals = true;
}

/* Frames */

/* Whether the local on top of the stack, which has this name, may be one of the upvalues. Stripped
 * code has no names. */
static bool is_read(const gmprt_lua_inquiry *q, const char *name) {
  lua_State *L = q->L;
  int value = lua_gettop(L);
  bool is = false;
  lua_rawgeti(L, VARIABLES, NAMED);
  for (lua_Integer i = 0; !is && i < q->upvalues; i++, lua_settop(L, value + 1)) {
    lua_rawgeti(L, value + 1, 2 * i + 1);
    lua_rawgeti(L, value + 1, 2 * i + 2);
    bool is_nan = lua_type(L, value) == LUA_TNUMBER && !lua_rawequal(L, value, value);
    is = (is_nan || lua_rawequal(L, -1, value)) &&
         (lua_rawlen(L, -2) == 0 || strcmp(lua_tostring(L, -2), name) == 0);
  }
  lua_settop(L, value);
  return is;
}

static bool frame_assigns(gmprt_lua_inquiry *q, lua_State *thread, lua_Debug *frame) {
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
      gmprt_lua_inquiry_read(q, function);
      if (gmprt_lua_code_assigns_local(q->code, i - 1, name))
        return true;
    }
    lua_settop(L, function);
  }
  return false;
}

static bool thread_assigns(gmprt_lua_inquiry *q, lua_State *thread) {
  int top = lua_gettop(q->L);
  lua_Debug frame;
  bool assigns = false;
  for (bool has = lua_getstack(thread, 0, &frame); has && !assigns;
       has = gmprt_lua_frame_to_caller(&frame)) {
    assigns = frame_assigns(q, thread, &frame);
    lua_settop(q->L, top);
  }
  return assigns;
}

/* Closures */

static bool reads_upvalue(lua_State *L, int function, int number) {
  bool reads = lua_rawgetp(L, VARIABLES, lua_upvalueid(L, function, number)) != LUA_TNIL;
  lua_pop(L, 1);
  return reads;
}

static bool reads_global(lua_State *L, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  bool reads = lua_rawget(L, VARIABLES) != LUA_TNIL;
  lua_pop(L, 1);
  return reads;
}

/* For code that assigns through `_G`, where the name is only one of its constants. */
static bool mentions_global(const gmprt_lua_inquiry *q) {
  for (size_t i = 0; i < q->code->constant_count; i++) {
    const gmprt_lua_text *constant = &q->code->constants[i];
    if (constant->bytes && reads_global(q->L, constant->bytes, constant->length))
      return true;
  }
  return false;
}

/* A script's top level runs once, so the definitions that it has passed assign nothing more. */
static bool assigns_global(const gmprt_lua_inquiry *q, int function, const gmprt_lua_use *use) {
  lua_State *L = q->L;
  if (!use->last_assignment ||
      !(gmprt_lua_use_is(use, "_G") ? mentions_global(q) : reads_global(L, use->name, use->length)))
    return false;
  lua_getupvalue(L, function, use->upvalue + 1);
  bool is_global = gmprt_lua_is_environment(L, &q->code->uses[use->upvalue], lua_gettop(L));
  lua_rawgetp(L, CHUNKS, lua_topointer(L, function));
  bool is_past = lua_tointeger(L, -1) > use->last_assignment;
  lua_pop(L, 2);
  return is_global && !is_past;
}

static bool closure_assigns(gmprt_lua_inquiry *q, int function) {
  lua_State *L = q->L;
  bool may = q->reads_globals;
  for (int i = 1; !may && lua_upvalueid(L, function, i); i++)
    may = reads_upvalue(L, function, i);
  if (!may)
    return false;
  gmprt_lua_inquiry_read(q, function);
  for (size_t i = 0; i < q->code->use_count; i++) {
    const gmprt_lua_use *use = &q->code->uses[i];
    if (i < (size_t)q->code->upvalue_count
            ? use->lines[GMPRT_LUA_ASSIGNS] && reads_upvalue(L, function, use->upvalue + 1)
            : q->reads_globals && assigns_global(q, function, use))
      return true;
  }
  return false;
}

bool gmprt_lua_inquiry_check_variables(gmprt_lua_inquiry *q) {
  lua_State *L = q->L;
  lua_Integer count = (lua_Integer)lua_rawlen(L, CODE);
  bool is_assigned = false;
  lua_settop(L, GMPRT_INQUIRY_SLOTS);
  lua_newtable(L);
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, CHUNKS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TTHREAD && thread_assigns(q, lua_tothread(L, -1));
  for (lua_Integer i = 1; !is_assigned && i <= count; i++, lua_settop(L, CHUNKS))
    is_assigned = lua_rawgeti(L, CODE, i) == LUA_TFUNCTION && closure_assigns(q, CHUNKS + 1);
  return !is_assigned;
}
