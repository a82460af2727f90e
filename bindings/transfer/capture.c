/* capture.c: the variables and globals that a function takes along, and the check that it would not
 * mistake its copies for shared state. */
#include "transfer/encoder.h"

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

/* Whether the table at `index` has a metamethod, and so was written to be a metatable. */
static bool has_metamethod(lua_State *L, int index) {
  for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
    const char *key = lua_type(L, -2) == LUA_TSTRING ? lua_tostring(L, -2) : "";
    if (strncmp(key, "__", 2) == 0 &&
        (lua_isfunction(L, -1) || strcmp(key, "__mode") == 0 || strcmp(key, "__name") == 0)) {
      lua_pop(L, 2);
      return true;
    }
  }
  return false;
}

static void check_table(gmprt_lua_encoder *encoder, int index) {
  gmprt_lua_known known = gmprt_lua_classify(encoder, index, false);
  if (!known.module && !known.record) {
    if (gmprt_lua_is_canceled(encoder->L, index))
      return;
    if (!has_metamethod(encoder->L, index))
      gmprt_lua_refuse_capture(encoder, index, GMPRT_LUA_READS);
    known = gmprt_lua_classify(encoder, index, true);
  }
  bool is_module = known.module && !known.field[0];
  if (encoder->via.use->lines[GMPRT_LUA_CHANGES] && !is_module)
    gmprt_lua_refuse_capture(encoder, index, GMPRT_LUA_CHANGES);
}

/* Checks and writes the value of the variable or global that `via` leads to. */
static void put_captured(gmprt_lua_encoder *encoder, int index) {
  if (encoder->via.use->lines[GMPRT_LUA_ASSIGNS])
    gmprt_lua_refuse_capture(encoder, index, GMPRT_LUA_ASSIGNS);
  if (lua_istable(encoder->L, index))
    check_table(encoder, index);
  gmprt_lua_put_value(encoder, index);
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
    gmprt_lua_refuse_capture(encoder, environment, GMPRT_LUA_ASSIGNS);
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
    encoder->via = (gmprt_lua_path_step){GMPRT_EDGE_UPVALUE, step, {.use = &code->uses.items[i]}};
    lua_getupvalue(L, index, i + 1);
    if (gmprt_lua_is_environment(L, &code->uses.items[i], index + 1))
      put_environment(encoder, code);
    else
      put_captured(encoder, index + 1);
    lua_settop(L, index);
  }
}
