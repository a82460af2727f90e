/* capture.c: the variables and globals that a function takes along, and the check that it would not
 * mistake its copies for shared state. */
#include "transfer/encoder.h"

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
      gmprt_lua_refuse_capture(encoder, index, GMPRT_CAPTURES_TABLE);
    known = gmprt_lua_classify(encoder, index, true);
  }
  bool is_module = known.module && !known.field[0];
  if (encoder->via.use->lines[GMPRT_LUA_CHANGES] && !is_module)
    gmprt_lua_refuse_capture(encoder, index, GMPRT_CHANGES_TABLE);
}

/* Checks and writes the value of the variable or global that `via` leads to. */
static void put_captured(gmprt_lua_encoder *encoder, int index) {
  if (encoder->via.use->lines[GMPRT_LUA_ASSIGNS])
    gmprt_lua_refuse_capture(encoder, index, GMPRT_ASSIGNS_VARIABLE);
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
    gmprt_lua_refuse_capture(encoder, environment, GMPRT_ASSIGNS_VARIABLE);
  size_t node = gmprt_lua_environment_node(encoder, environment);
  gmprt_lua_put_reference(encoder, GMPRT_TAG_ENV, node);
  encoder->via.edge = GMPRT_EDGE_GLOBAL;
  for (size_t i = (size_t)code->upvalue_count; i < code->use_count; i++) {
    if (code->uses[i].upvalue == variable->upvalue) {
      encoder->via.use = &code->uses[i];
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
    encoder->via = (gmprt_lua_step){GMPRT_EDGE_UPVALUE, step, {.use = &code->uses[i]}};
    lua_getupvalue(L, index, i + 1);
    if (gmprt_lua_is_environment(L, &code->uses[i], index + 1))
      put_environment(encoder, code);
    else
      put_captured(encoder, index + 1);
    lua_settop(L, index);
  }
}
