/* capture.c: the variables and globals that a function takes along, and the check that it would not
 * mistake its copies for shared state. */
#include "transfer/encoder.h"
#include "transfer/identity.h"

/* How far a captured table is searched for what it holds. */
enum { MAX_DEPTH = 4, MAX_ENTRIES = 100000 };

static int index_table(lua_State *L) {
  lua_gettable(L, 1);
  return 1;
}

int gmprt_lua_push_global(lua_State *L, int index, const char *name, size_t length) {
  lua_pushlstring(L, name, length);
  int type = lua_rawget(L, index);
  if (type != LUA_TNIL || !lua_getmetatable(L, index))
    return type;
  lua_pop(L, 2);
  lua_pushcfunction(L, index_table);
  lua_pushvalue(L, index);
  lua_pushlstring(L, name, length);
  int status = lua_pcall(L, 2, 1, 0);
  if (status == LUA_OK)
    return lua_type(L, -1);
  if (status != LUA_ERRRUN || lua_type(L, -1) != LUA_TSTRING)
    gmprt_lua_throw(L);
  /* A strict environment complains of a name that is not defined. */
  lua_pop(L, 1);
  lua_pushnil(L);
  return LUA_TNIL;
}

/* Whether the environment at `index` is the globals, or lets its functions reach them. */
static bool shows_globals(lua_State *L, int index) {
  int top = lua_gettop(L);
  lua_pushglobaltable(L);
  bool shows = lua_rawequal(L, index, -1) ||
               (gmprt_lua_push_global(L, index, LUA_GNAME, strlen(LUA_GNAME)) == LUA_TTABLE &&
                lua_rawequal(L, -1, -2));
  lua_settop(L, top);
  return shows;
}

bool gmprt_lua_is_environment(lua_State *L, const gmprt_lua_use *variable, int index) {
  if (!lua_istable(L, index))
    return false;
  /* Stripped code has no names, so there only the value can tell. */
  return variable->name ? gmprt_lua_use_is(variable, "_ENV") : shows_globals(L, index);
}

typedef struct contents {
  bool has_code, has_objects, has_data;
  int entries;
} contents;

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void look_through(lua_State *L, int table, int depth, contents *found) {
  int value = lua_gettop(L) + 2;
  found->has_data |= depth == MAX_DEPTH;
  for (lua_pushnil(L); depth < MAX_DEPTH && !found->has_code && lua_next(L, table); lua_pop(L, 1)) {
    const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, value);
    if (found->entries++ > MAX_ENTRIES && found->has_data)
      break;
    if ((handle && !handle->class->stays) || gmprt_lua_part_test(L, value))
      found->has_objects = true;
    else if (lua_isfunction(L, value))
      found->has_code = true;
    else if (lua_istable(L, value) && !lua_getmetatable(L, value))
      look_through(L, value, depth + 1, found);
    else
      found->has_data = true;
    lua_settop(L, value);
  }
  lua_settop(L, value - 2);
}

/* Assigning through such a table may be a write to a buffer. */
static bool holds_objects(lua_State *L, int index) {
  contents found = {0};
  look_through(L, index, 0, &found);
  return found.has_objects;
}

/* The role that a captured table has by its looks and by how it is used; or -1 if it is just data.
 * Outside a class, holding a function anywhere within is enough. */
static int role_of(gmprt_lua_encoder *encoder, int index) {
  lua_State *L = encoder->L;
  if (gmprt_lua_is_class(L, index) || gmprt_lua_has_metamethod(L, index))
    return GMPRT_ROLE_CLASS;
  lua_pushvalue(L, GMPRT_INDEX_KEY);
  bool has_index = lua_rawget(L, index) == LUA_TTABLE;
  lua_pop(L, 1);
  if (has_index || encoder->via.use->lines[GMPRT_LUA_INHERITS])
    return GMPRT_ROLE_PROTOTYPE;
  contents found = {0};
  bool is_strict = encoder->via.scope == GMPRT_SCOPE_STRICT;
  look_through(L, index, is_strict ? 0 : MAX_DEPTH - 1, &found);
  return found.has_code || (is_strict && found.has_objects && !found.has_data)
             ? GMPRT_ROLE_NAMESPACE
             : -1;
}

/* A method that looks its object up in such a table would not find the object's copy there. */
static bool is_keyed_by_instances(lua_State *L, int index) {
  int top = lua_gettop(L);
  lua_pushnil(L);
  bool is = lua_next(L, index) && lua_istable(L, top + 1) && !gmprt_lua_is_class(L, top + 1) &&
            lua_getmetatable(L, top + 1);
  lua_settop(L, top);
  return is;
}

/* Returns false if the table is to be absent. */
static bool check_table(gmprt_lua_encoder *encoder, int index) {
  lua_State *L = encoder->L;
  const gmprt_lua_use *use = encoder->via.use;
  bool is_strict = encoder->via.scope == GMPRT_SCOPE_STRICT;
  gmprt_lua_known known = gmprt_lua_look_up(L, encoder->heap->transfer, index);
  if (known.record && known.record->role == GMPRT_ROLE_CONST && use->lines[GMPRT_LUA_CHANGES] &&
      is_strict && !holds_objects(L, index))
    gmprt_lua_refuse_capture(encoder, GMPRT_LUA_CHANGES);
  if (known.record && use->lines[GMPRT_LUA_INHERITS])
    gmprt_lua_promote(encoder, index, GMPRT_ROLE_PROTOTYPE);
  bool is_admitted = known.record && known.record->role != GMPRT_ROLE_VARIABLE;
  if (is_admitted || gmprt_lua_has_name(known) || gmprt_lua_is_canceled(L, index) ||
      encoder->via.scope == GMPRT_SCOPE_SEARCHER)
    return true;
  if (!is_strict && !use->lines[GMPRT_LUA_CHANGES] && is_keyed_by_instances(L, index))
    return false;
  if (gmprt_lua_is_in_message(encoder, index))
    return true;
  int role = role_of(encoder, index);
  if (role < 0 && is_strict)
    gmprt_lua_refuse_capture(encoder, GMPRT_LUA_READS);
  /* Even a plain variable gets a role, as another class may capture it too. */
  gmprt_lua_promote(encoder, index, role >= 0 ? role : GMPRT_ROLE_VARIABLE);
  return true;
}

/* Checks and writes the value of the variable or global that `via` leads to. */
static void put_captured(gmprt_lua_encoder *encoder, int index) {
  if (encoder->via.use->lines[GMPRT_LUA_ASSIGNS] && encoder->via.scope == GMPRT_SCOPE_STRICT)
    gmprt_lua_refuse_capture(encoder, GMPRT_LUA_ASSIGNS);
  if (!lua_istable(encoder->L, index) || check_table(encoder, index)) {
    gmprt_lua_put_value(encoder, index);
    return;
  }
  gmprt_lua_refuse_value(encoder, index,
                         "its keys are objects, whose copies would not be found in it; keep that "
                         "data in the objects themselves");
  gmprt_lua_put_absent(encoder);
}

/* Whether every heap has this global, whose value is at `index`, without being told. */
static bool is_standard_global(gmprt_lua_encoder *encoder, const gmprt_lua_use *global, int index) {
  int type = lua_type(encoder->L, index);
  if (type != LUA_TTABLE && type != LUA_TFUNCTION)
    return false;
  gmprt_lua_known known = gmprt_lua_look_up(encoder->L, encoder->heap->transfer, index);
  if (!known.module)
    return false;
  if (known.field[0])
    return strcmp(known.module, "_G") == 0 && gmprt_lua_use_is(global, known.field);
  return gmprt_lua_use_is(global, known.module) && gmprt_lua_is_standard_module(known.module);
}

static void put_global(gmprt_lua_encoder *encoder, size_t node, int environment) {
  lua_State *L = encoder->L;
  const gmprt_lua_use *global = encoder->via.use;
  if (gmprt_lua_push_global(L, environment, global->name, global->length) == LUA_TNIL)
    return;
  int value = environment + 1;
  if (encoder->nodes.items[node].kind != GMPRT_NODE_SANDBOX) {
    if (is_standard_global(encoder, global, value))
      return;
    encoder->nodes.items[node].kind = GMPRT_NODE_OVERLAY;
  }
  lua_pushlstring(L, global->name, global->length);
  gmprt_lua_put_value(encoder, value + 1);
  put_captured(encoder, value);
}

/* Writes the _ENV on top of the stack, with the globals that `code` uses through it. */
static void put_environment(gmprt_lua_encoder *encoder, const gmprt_lua_code *code) {
  int environment = lua_gettop(encoder->L);
  const gmprt_lua_use *variable = encoder->via.use;
  if (variable->lines[GMPRT_LUA_ASSIGNS])
    gmprt_lua_refuse_capture(encoder, GMPRT_LUA_ASSIGNS);
  size_t node;
  if (gmprt_lua_put_environment(encoder, environment, &node)) {
    bool is_open = shows_globals(encoder->L, environment);
    encoder->nodes.items[node].kind = is_open ? GMPRT_NODE_GLOBALS : GMPRT_NODE_SANDBOX;
  }
  encoder->via.edge = GMPRT_EDGE_GLOBAL;
  for (size_t i = (size_t)code->upvalue_count; i < code->uses.count; i++) {
    if (code->uses.items[i].upvalue == variable->upvalue) {
      encoder->via.use = &code->uses.items[i];
      put_global(encoder, node, environment);
      lua_settop(encoder->L, environment);
    }
  }
  gmprt_lua_put_tag(encoder, GMPRT_TAG_NIL);
}

void gmprt_lua_put_upvalues(gmprt_lua_encoder *encoder, int index, size_t step,
                            const gmprt_lua_code *code) {
  lua_State *L = encoder->L;
  for (int i = 0; i < code->upvalue_count; i++) {
    encoder->via = gmprt_lua_step_from(encoder, step, GMPRT_EDGE_UPVALUE);
    encoder->via.use = &code->uses.items[i];
    if (encoder->via.scope == GMPRT_SCOPE_CLASS)
      encoder->via.scope = GMPRT_SCOPE_METHOD;
    lua_getupvalue(L, index, i + 1);
    if (gmprt_lua_is_environment(L, &code->uses.items[i], index + 1))
      put_environment(encoder, code);
    else if (encoder->via.scope == GMPRT_SCOPE_STRICT ||
             !gmprt_lua_put_shared_cell(encoder, index, step, i + 1))
      put_captured(encoder, index + 1);
    lua_settop(L, index);
  }
}
