/* refusal.c: telling the sender what cannot cross, where it is, and what to do instead. */
#include "transfer/encoder.h"
#include "transfer/identity.h"

enum { MAX_SEGMENTS = 12, MAX_HOPS = 4, MAX_DESCRIBED = 64 };

/* Each function here whose name begins with "push" leaves a string on top of the stack, and returns
 * its text. Those that make part of a path leave nothing else. */

/* Leaves the string on top of the stack as the only value above `base`. */
static const char *keep_top(lua_State *L, int base) {
  lua_copy(L, -1, base + 1);
  lua_settop(L, base + 1);
  return lua_tostring(L, -1);
}

/* Where the value at `index` is in the table of step `parent`. */
static const char *push_entry(gmprt_lua_encoder *encoder, size_t parent, int index) {
  lua_State *L = encoder->L;
  int base = lua_gettop(L);
  gmprt_lua_push_step(encoder, parent);
  for (lua_pushnil(L); lua_next(L, base + 1); lua_pop(L, 1)) {
    if (lua_rawequal(L, -1, index)) {
      gmprt_lua_push_path_key(L, base + 2);
      return keep_top(L, base);
    }
  }
  lua_pushliteral(L, ".<key>");
  return keep_top(L, base);
}

static const char *push_variable(lua_State *L, const gmprt_lua_use *use) {
  if (use->name)
    return lua_pushlstring(L, use->name, use->length);
  return lua_pushfstring(L, "<upvalue %d>", use->upvalue + 1);
}

static const char *push_segment(gmprt_lua_encoder *encoder, gmprt_lua_path_step step, int index) {
  lua_State *L = encoder->L;
  switch ((gmprt_lua_edge)step.edge) {
  case GMPRT_EDGE_ROOT:
    if (!encoder->root)
      return lua_pushfstring(L, step.position == 0 ? "fn" : "args[%d]", (int)step.position);
    return lua_pushfstring(L, encoder->value_count > 1 ? "%s[%d]" : "%s", encoder->root,
                           (int)step.position + 1);
  case GMPRT_EDGE_ENTRY:
    return push_entry(encoder, step.parent, index);
  case GMPRT_EDGE_METATABLE:
    return lua_pushstring(L, ".<metatable>");
  case GMPRT_EDGE_INDEX:
    return lua_pushstring(L, ".__index");
  case GMPRT_EDGE_UPDATE:
    return lua_pushstring(L, ".<...>");
  case GMPRT_EDGE_QUEUED:
    return lua_pushfstring(L, ".<queued value %I>", (LUAI_UACINT)step.position + 1);
  case GMPRT_EDGE_SAME:
    return lua_pushstring(L, "");
  default:
    return push_variable(L, step.use);
  }
}

/* The path by which `*step` leads to the value at `index`, from a root or a variable. Leaves that
 * beginning in `*step`. */
static const char *push_path(gmprt_lua_encoder *encoder, gmprt_lua_path_step *step, int index) {
  lua_State *L = encoder->L;
  int base = lua_gettop(L), value = base + 1;
  lua_pushvalue(L, index);
  for (size_t segments = 0; step->edge != GMPRT_EDGE_ROOT && !gmprt_lua_is_variable(*step);
       segments++) {
    if (segments <= MAX_SEGMENTS) {
      if (segments < MAX_SEGMENTS)
        push_segment(encoder, *step, value);
      else
        lua_pushliteral(L, ".<...>");
      lua_insert(L, value + 1);
    }
    gmprt_lua_push_step(encoder, step->parent);
    lua_replace(L, value);
    *step = encoder->steps.items[step->parent];
  }
  push_segment(encoder, *step, value);
  lua_replace(L, value);
  lua_concat(L, lua_gettop(L) - base);
  return lua_tostring(L, -1);
}

/* "file:line" for a line of the function of `step`; line 0 is where it is defined. */
static const char *push_place(gmprt_lua_encoder *encoder, size_t step, int line) {
  lua_Debug function;
  gmprt_lua_push_step(encoder, step);
  lua_getinfo(encoder->L, ">S", &function);
  if (line == GMPRT_LUA_NO_LINE)
    return lua_pushstring(encoder->L, "an unknown line");
  return lua_pushfstring(encoder->L, "%s:%d", function.short_src,
                         line ? line : function.linedefined);
}

/* Names the function of `step`, and those that bring it along. */
static const char *push_function(gmprt_lua_encoder *encoder, size_t step) {
  lua_State *L = encoder->L;
  int base = lua_gettop(L);
  for (int hops = 0; hops < MAX_HOPS; hops++) {
    int top = lua_gettop(L);
    gmprt_lua_path_step via = encoder->steps.items[step];
    bool is_started = via.edge == GMPRT_EDGE_ROOT && via.position == 0 && !encoder->root;
    const char *place = push_place(encoder, step, 0);
    gmprt_lua_push_step(encoder, step);
    const char *path = push_path(encoder, &via, top + 2);
    const char *link = hops > 0 ? ", used by " : "";
    if (is_started)
      lua_pushfstring(L, "%sthe function at %s", link, place);
    else
      lua_pushfstring(L, "%sthe function '%s' at %s", link, path, place);
    keep_top(L, top);
    if (!gmprt_lua_is_variable(via))
      break;
    step = via.parent;
  }
  lua_concat(L, lua_gettop(L) - base);
  return lua_tostring(L, -1);
}

static _Noreturn void raise_top(gmprt_lua_encoder *encoder) {
  lua_State *L = encoder->L;
  gmprt_lua_site site = gmprt_lua_here(L, encoder->heap);
  if (site.source && site.line > 0)
    lua_pushfstring(L, "%s:%d: %s", site.source, site.line, lua_tostring(L, -1));
  gmprt_lua_throw(L);
}

static const char *push_reason(lua_State *L, int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  if (handle)
    return lua_pushfstring(L,
                           "a %s stays in the heap that made it; make it in the heap that uses it",
                           handle->class->name);
  if (lua_isthread(L, index))
    return lua_pushstring(L, "it is a coroutine; send a function that makes one");
  if (lua_isfunction(L, index))
    return lua_pushstring(L, "it is a C function that is not a field of a loaded module; send a "
                             "Lua function that makes or finds it there");
  bool is_named = luaL_getmetafield(L, index, "__name") == LUA_TSTRING;
  return lua_pushfstring(
      L,
      "it is a userdata%s%s%s, which has no way to cross; make it in the heap that "
      "uses it, or send the data that it holds",
      is_named ? " (" : "", is_named ? lua_tostring(L, -1) : "", is_named ? ")" : "");
}

/* A refusal stands only if the value has no name that is yet to be learnt. */
static void begin_refusal(gmprt_lua_encoder *encoder) {
  gmprt_lua_check_names(encoder, true);
  luaL_checkstack(encoder->L, 2 * (MAX_SEGMENTS + MAX_HOPS) + LUA_MINSTACK, NULL);
}

const char *gmprt_lua_push_label(gmprt_lua_encoder *encoder, int index) {
  luaL_checkstack(encoder->L, MAX_SEGMENTS + LUA_MINSTACK, NULL);
  gmprt_lua_path_step via = encoder->via;
  return push_path(encoder, &via, index);
}

void gmprt_lua_refuse_value(gmprt_lua_encoder *encoder, int index, const char *reason) {
  lua_State *L = encoder->L;
  int base = lua_gettop(L);
  begin_refusal(encoder);
  gmprt_lua_path_step via = encoder->via;
  if (via.scope == GMPRT_SCOPE_METHOD && encoder->absent_count++ >= MAX_DESCRIBED) {
    /* Finding each one's path would take quadratic time. */
    lua_pushfstring(L, "cannot send what a method captures to another heap: %s",
                    reason ? reason : push_reason(L, index));
    keep_top(L, base);
    return;
  }
  const char *path = push_path(encoder, &via, index);
  reason = reason ? reason : push_reason(L, index);
  if (gmprt_lua_is_variable(via)) {
    const char *place = push_place(encoder, via.parent, via.use->lines[GMPRT_LUA_READS]);
    lua_pushfstring(L, "cannot send '%s' (used at %s by %s) to another heap: %s", path, place,
                    push_function(encoder, via.parent), reason);
  } else {
    lua_pushfstring(L, "cannot send %s to another heap: %s", path, reason);
  }
  if (encoder->via.scope != GMPRT_SCOPE_METHOD)
    raise_top(encoder);
  keep_top(L, base);
}

_Noreturn void gmprt_lua_refuse_change(gmprt_lua_encoder *encoder, const char *offence) {
  lua_pushfstring(encoder->L, "cannot send to another heap: %s", offence);
  raise_top(encoder);
}

/* How this kind of call can be given a copy of a table, if it can. */
static const char *way_to_pass(const gmprt_lua_encoder *encoder) {
  size_t function = encoder->via.parent;
  while (gmprt_lua_is_variable(encoder->steps.items[function]))
    function = encoder->steps.items[function].parent;
  if (encoder->snapshot || encoder->purpose >= GMPRT_LUA_FOR_SETTING)
    return "";
  if (encoder->purpose == GMPRT_LUA_FOR_SERVER)
    return "list it in the server's 'args' to get a copy; or ";
  if (encoder->root || function > 0)
    return "put the table beside the function, in the value that is sent, to send a copy; or ";
  if (encoder->purpose == GMPRT_LUA_FOR_INIT)
    return "list it in the pool's 'args' to get a copy; or ";
  return encoder->purpose == GMPRT_LUA_FOR_FIXED_TASK ? ""
                                                      : "pass it as an argument to get a copy; or ";
}

/* Only a call that the user has written out can become a call of gmp.go. */
static const char *way_to_share(const gmprt_lua_encoder *encoder) {
  return encoder->purpose == GMPRT_LUA_FOR_TASK || encoder->purpose == GMPRT_LUA_FOR_SPAWN
             ? "; or start the function with gmp.go to share it"
             : "";
}

static const char *push_misuse(gmprt_lua_encoder *encoder, gmprt_lua_access access) {
  lua_State *L = encoder->L;
  gmprt_lua_path_step via = encoder->via;
  bool is_global = via.edge == GMPRT_EDGE_GLOBAL;
  const char *name = push_variable(L, via.use);
  const char *place = push_place(encoder, via.parent, via.use->lines[access]);
  if (access == GMPRT_LUA_ASSIGNS)
    return lua_pushfstring(L,
                           "it assigns to the %s '%s' at %s, which would change only a copy; "
                           "return the value, send it on a channel or use a gmp.atomic%s",
                           is_global ? "global" : "captured variable", name, place,
                           way_to_share(encoder));
  if (access == GMPRT_LUA_READS)
    return lua_pushfstring(L,
                           "it %s table '%s' at %s, and changes to a copy would not be shared; "
                           "%suse gmp.freeze or gmp.const if it no longer changes, and a gmp.store "
                           "if it does%s",
                           is_global ? "uses the global" : "captures the", name, place,
                           way_to_pass(encoder), way_to_share(encoder));
  return lua_pushfstring(L,
                         "it assigns to a field of the const table '%s' at %s, which would change "
                         "only a copy; keep what changes in a table of the function's own or in a "
                         "gmp.store, and use gmp.freeze for what must not%s",
                         name, place, way_to_share(encoder));
}

_Noreturn void gmprt_lua_refuse_capture(gmprt_lua_encoder *encoder, gmprt_lua_access access) {
  begin_refusal(encoder);
  const char *function = push_function(encoder, encoder->via.parent);
  lua_pushfstring(encoder->L, "cannot send %s to another heap: %s", function,
                  push_misuse(encoder, access));
  raise_top(encoder);
}
