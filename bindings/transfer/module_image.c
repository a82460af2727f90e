/* module_image.c: the walk that records what a module holds, and gives each value its place.
 *
 * Invariants:
 *   - A finalizer that sends meanwhile may find a value without its place, and then copies it.
 *   - A value is named only by a path of strings, upvalues and metatables. The order of a list may
 *     have come from `pairs`, which differs from heap to heap.
 *   - What Lua or gmp has a name for is never a module's own.
 */
#include "transfer/modules.h"

/* How deep a named value may lie. A module that loaded unseen may have been given things since, and
 * those tend to lie deep. */
enum { MAX_DEPTH = 16, MAX_UNSEEN_DEPTH = 3 };

typedef struct walk {
  lua_State *L;
  gmprt_lua_transfer *transfer;
  uint32_t number;
  gmprt_lua_module module;
  int image;
  lua_Integer end; /* Of the image. */
  int loader;      /* Or 0. */
  bool has_more;   /* The first round has passed something by. */
} walk;

/* Whether the Lua function at `index` is from the script that `lua` was given. */
static bool is_from_script(lua_State *L, int index) {
  int top = lua_gettop(L);
  lua_Debug function;
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  lua_pushglobaltable(L);
  bool is = gmprt_lua_raw_field(L, top + 1, "arg") == LUA_TTABLE &&
            lua_rawgeti(L, -1, 0) == LUA_TSTRING && function.source[0] == '@' &&
            strcmp(function.source + 1, lua_tostring(L, -1)) == 0;
  lua_settop(L, top);
  return is;
}

static bool is_command_line(lua_State *L, int index) {
  lua_pushglobaltable(L);
  gmprt_lua_raw_field(L, lua_gettop(L), "arg");
  bool is = lua_rawequal(L, -1, index);
  lua_pop(L, 2);
  return is;
}

bool gmprt_lua_is_preloaded(lua_State *L, const char *name) {
  int top = lua_gettop(L);
  bool is = lua_getfield(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE) == LUA_TTABLE &&
            gmprt_lua_raw_field(L, top + 1, name) != LUA_TNIL;
  lua_settop(L, top);
  return is;
}

/* Whether another heap's module can be expected to have made its own of the value at `index`. */
static bool may_own(const walk *w, int index) {
  lua_State *L = w->L;
  const char *name = w->module.version->name;
  if (lua_iscfunction(L, index))
    return !gmprt_lua_is_method(L, index);
  if (lua_isuserdata(L, index))
    return !gmprt_lua_handle_test(L, index) && !gmprt_lua_part_test(L, index) &&
           !luaL_testudata(L, index, LUA_FILEHANDLE) && !gmprt_lua_type_of(L, index);
  if (lua_istable(L, index) &&
      (lua_rawequal(L, index, GMPRT_LOADED) || lua_rawequal(L, index, LUA_REGISTRYINDEX) ||
       gmprt_lua_is_canceled(L, index)))
    return false;
  if (lua_istable(L, index) && is_command_line(L, index))
    return false;
  if (gmprt_lua_is_global_module(name)) /* Lua's functions and classes can be copied. */
    return lua_istable(L, index) &&
           (!gmprt_lua_is_class(L, index) || gmprt_lua_looks_foreign(L, w->transfer, index));
  return w->module.was_seen || lua_istable(L, index) || !is_from_script(L, index) ||
         gmprt_lua_is_preloaded(L, name);
}

/* Whether the value at `index` may be a function that a script had put in a module that this one
 * required. Another heap would have a different one under the same name. */
static bool may_be_borrowed(const walk *w, int index) {
  lua_State *L = w->L;
  if (!w->module.is_doubtful || !w->loader || !lua_isfunction(L, index) ||
      lua_iscfunction(L, index))
    return false;
  lua_Debug loader, function;
  lua_pushvalue(L, w->loader);
  lua_getinfo(L, ">S", &loader);
  lua_pushvalue(L, index);
  lua_getinfo(L, ">S", &function);
  return strcmp(loader.source, function.source) != 0 ||
         (loader.linedefined > 0 && (function.linedefined < loader.linedefined ||
                                     function.linedefined > loader.lastlinedefined));
}

static void add(walk *w, int index, gmprt_lua_image_link link, bool is_named) {
  gmprt_lua_place place = {w->number, (uint32_t)w->end, is_named};
  w->end = gmprt_lua_image_add_at(w->L, w->image, w->end, index, link);
  gmprt_lua_set_place(w->L, index, place);
}

/* Whether the subject of a section has a name, and one that is not too long to add to. */
static bool can_name_within(const walk *w, lua_Integer start) {
  lua_rawgeti(w->L, w->image, start);
  bool is_named = gmprt_lua_recall(w->L, w->transfer, lua_gettop(w->L), false).place.is_named;
  lua_pop(w->L, 1);
  int left = w->module.was_seen ? MAX_DEPTH : MAX_UNSEEN_DEPTH;
  while (left > 0 && (start = gmprt_lua_image_link_of(w->L, w->image, start).start))
    left--;
  return is_named && left > 0;
}

/* Adds the values of a section: with `is_naming`, those that get a name; otherwise all. */
static void add_values(walk *w, gmprt_vm_section section, bool is_naming) {
  lua_State *L = w->L;
  int key = w->image + 1, value = key + 1;
  bool is_closure = section.kind == GMPRT_SECTION_CLOSURE, may_name = false;
  for (lua_Integer i = 0; gmprt_lua_image_find_reference(L, w->image, section, &i);
       i++, lua_settop(L, w->image)) {
    gmprt_lua_image_push_entry(L, w->image, section, i);
    int type = lua_type(L, value);
    if (type < LUA_TTABLE || type == LUA_TTHREAD)
      continue;
    bool is_fixed = is_closure || i == 0 || lua_type(L, key) == LUA_TSTRING;
    w->has_more |= !is_fixed;
    if (!is_fixed && (is_naming || !lua_isinteger(L, key)))
      continue;
    gmprt_lua_known known = gmprt_lua_recall(L, w->transfer, value, is_closure);
    if (known.module || known.place.module || !may_own(w, value))
      continue;
    if (is_naming && !may_name && !(may_name = can_name_within(w, section.start))) {
      w->has_more = true;
      break;
    }
    add(w, value, (gmprt_lua_image_link){section.start, i},
        is_naming && !may_be_borrowed(w, value));
  }
  lua_settop(L, w->image);
}

static walk begin(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number) {
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  int image = gmprt_lua_push_module_image(L, number);
  return (walk){L,      transfer,
                number, *gmprt_lua_module_at(transfer, number),
                image,  gmprt_lua_image_end(L, image)};
}

/* Of two modules with one value, the later has built on the other, as `socket` does on
 * `socket.core`. Where the order was not seen, the shorter name is taken for the later. */
static bool outranks(const walk *w, uint32_t other) {
  const gmprt_lua_module *module = gmprt_lua_module_at(w->transfer, other);
  return w->module.was_seen ||
         (!module->was_seen && strlen(w->module.version->name) < strlen(module->version->name));
}

void gmprt_lua_image_root(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number, int index) {
  walk w = begin(L, transfer, number);
  int type = lua_type(L, index);
  gmprt_lua_known known = gmprt_lua_recall(L, transfer, index, true);
  bool has_place = type >= LUA_TTABLE && type != LUA_TTHREAD && !known.module &&
                   !gmprt_lua_handle_test(L, index) && !gmprt_lua_part_test(L, index);
  if (has_place && (!known.place.module || outranks(&w, known.place.module)))
    add(&w, index, (gmprt_lua_image_link){0}, true);
  else if (has_place)
    gmprt_lua_image_add(L, w.image, index, (gmprt_lua_image_link){0});
  lua_pop(L, 1);
}

void gmprt_lua_image_contents(lua_State *L, gmprt_lua_transfer *transfer, uint32_t number,
                              bool deep, int loader) {
  walk w = begin(L, transfer, number);
  w.loader = loader;
  lua_rawgeti(L, w.image, 1);
  bool has_root = gmprt_lua_recall(L, transfer, w.image + 1, false).place.module == number;
  lua_pop(L, 1);
  for (int round = 0; has_root && round <= (deep && w.has_more); round++) {
    for (lua_Integer start = 1; start < w.end && (deep || start == 1);) {
      gmprt_vm_section section = gmprt_lua_image_section(L, w.image, start);
      add_values(&w, section, round == 0);
      start = section.end;
    }
  }
  lua_pop(L, 1);
}
