/* reach.c: following a message's code through the sender's values. See reach.h.
 *
 * Invariants:
 *   - No metamethod is called, but for an _ENV's.
 *   - It recurses only along one path, whose depth is limited. All else is queued.
 *   - A function that is read counts as called.
 */
#include "transfer/reach.h"

/* Tables that no module owns matter only for the functions in them, and may be a vast cache. */
enum { MAX_FOREIGN_TABLES = 10000 };

typedef gmprt_lua_reach reach;
typedef gmprt_lua_position position;

static const gmprt_lua_text any_key = {0};

static const void *keep(lua_State *L, int index) {
  lua_pushvalue(L, index);
  lua_rawsetp(L, GMPRT_REACH_VALUES, lua_topointer(L, index));
  return lua_topointer(L, index);
}

static bool is_lua_function(lua_State *L, int index) {
  return lua_isfunction(L, index) && !lua_iscfunction(L, index);
}

static const gmprt_lua_path *path_at(position at) { return &at.routine->paths.all.items[at.path]; }

/* Whether the path is tried on a table only because that has escaped. */
static bool is_loose(position at) {
  uint32_t root = gmprt_lua_root_of(&at.routine->paths, at.path);
  return !at.root && (root == GMPRT_LUA_ROOT_UNKNOWN || root >= at.routine->paths.first_parameter);
}

static position moved(position at, uint32_t path) {
  at.path = path;
  return at;
}

/* Notes the module that a value belongs to. A value of a module that has been unloaded matters only
 * if `is_held` by another, since otherwise it is copied. */
static gmprt_lua_known meet(reach *r, int index, bool is_held) {
  gmprt_lua_known known = gmprt_lua_look_up(r->L, r->transfer, index);
  uint32_t module = known.place.module ? known.place.module : is_held ? known.former : 0;
  if (module && gmprt_lua_learn_fact(r->L, GMPRT_FACT_MODULE, NULL, module))
    gmprt_lua_append(r->L, &r->modules, module);
  return known;
}

static void queue(reach *r, gmprt_lua_work work, int index) {
  lua_State *L = r->L;
  if (is_lua_function(L, index) && work.kind != GMPRT_WORK_BIND)
    work = (gmprt_lua_work){GMPRT_WORK_CALL};
  else if (!lua_istable(L, index) && !is_lua_function(L, index))
    return;
  uint64_t detail = work.kind == GMPRT_WORK_BIND
                        ? (uintptr_t)work.function * 256 + (size_t)work.number
                        : work.kind;
  if (!gmprt_lua_learn_fact(L, GMPRT_FACT_QUEUED, lua_topointer(L, index), detail))
    return;
  work.value = keep(L, index);
  gmprt_lua_append(L, &r->work, work);
}

static void escape(reach *r, position at, int index, bool is_read_whole) {
  queue(r,
        (gmprt_lua_work){is_read_whole ? GMPRT_WORK_READ_ALL : GMPRT_WORK_ESCAPE, NULL, at.closure,
                         at.routine ? path_at(at)->read_line : 0},
        index);
}

static void bind(reach *r, int function, int parameter, int value) {
  if (is_lua_function(r->L, function))
    queue(r, (gmprt_lua_work){GMPRT_WORK_BIND, NULL, keep(r->L, function), parameter}, value);
}

static void call_metamethod(reach *r, int table, const char *name) {
  int top = lua_gettop(r->L);
  if (luaL_getmetafield(r->L, table, name) == LUA_TFUNCTION)
    bind(r, top + 1, 0, table);
  lua_settop(r->L, top);
}

/* Whether the receiver runs its own closure, and not a copy of the sender's. */
static bool is_receivers(reach *r, const void *closure) {
  if (!closure || gmprt_lua_is_fact(r->L, GMPRT_FACT_COPIED, closure, 0))
    return false;
  bool is =
      gmprt_lua_recall(r->L, r->transfer, gmprt_lua_push_kept(r->L, closure), false).place.module;
  lua_pop(r->L, 1);
  return is;
}

static void note_read(reach *r, gmprt_lua_read read, int subject) {
  lua_State *L = r->L;
  read.is_by_sent = gmprt_lua_is_fact(L, GMPRT_FACT_SENT, read.reader, 0);
  uint64_t detail = gmprt_lua_key_detail(read.key) + 4 * (uint64_t)read.upvalue +
                    2 * (uint64_t)read.is_indirect + read.is_by_sent;
  if (!gmprt_lua_learn_fact(L, GMPRT_FACT_READ, lua_topointer(L, subject), detail))
    return;
  read.subject = keep(L, subject);
  gmprt_lua_append(L, &r->reads, read);
}

/* A module's table may cross as a copy, while the module's own code goes on using the original. */
static bool reads_copy(reach *r, position at, int table) {
  if (!gmprt_lua_is_fact(r->L, GMPRT_FACT_COPIED, lua_topointer(r->L, table), 0))
    return false;
  uint32_t root =
      at.routine ? gmprt_lua_root_of(&at.routine->paths, at.path) : GMPRT_LUA_ROOT_UNKNOWN;
  if (root == GMPRT_LUA_ROOT_UNKNOWN || root >= at.routine->paths.first_parameter)
    return at.routine || !is_receivers(r, at.closure);
  return root != GMPRT_LUA_ROOT_MODULES && !is_receivers(r, at.closure);
}

/* Returns whether each heap has its own of the table. */
static bool note_table_read(reach *r, position at, int table, gmprt_lua_text key, int line) {
  if (reads_copy(r, at, table))
    return false;
  bool is_own = lua_topointer(r->L, table) == r->globals ? key.bytes && is_receivers(r, at.closure)
                                                         : meet(r, table, false).place.module != 0;
  if (is_own)
    note_read(r, (gmprt_lua_read){.key = key, .reader = at.closure, .line = line}, table);
  return is_own;
}

/* Lua's and gmp's tables, and package.loaded, are followed only by name. */
static bool may_look_into(reach *r, int table) {
  gmprt_lua_known known = meet(r, table, false);
  return !known.module && !lua_rawequal(r->L, table, GMPRT_LOADED) &&
         (known.place.module || r->foreign_tables++ < MAX_FOREIGN_TABLES);
}

/* Calls */

/* Replaces the table on top of the stack with its __index. Returns whether that is a table. */
static bool inherit(lua_State *L) {
  int table = lua_gettop(L);
  if (luaL_getmetafield(L, table, "__index") == LUA_TNIL)
    lua_pushnil(L);
  lua_replace(L, table);
  return lua_istable(L, table);
}

/* Pushes the value of a path, or nil if that cannot be told. `from` gives the root that is known.
 */
static void push_value_of(lua_State *L, position from, uint32_t path) {
  const gmprt_lua_paths *paths = &from.routine->paths;
  gmprt_lua_text names[GMPRT_LUA_MAX_PATH_DEPTH];
  int depth = 0, value = lua_gettop(L) + 1;
  for (; path >= paths->root_count; path = paths->all.items[path].parent)
    names[depth++] = paths->all.items[path].name;
  if (path == GMPRT_LUA_ROOT_MODULES)
    lua_pushvalue(L, GMPRT_LOADED);
  else if (path >= GMPRT_LUA_ROOT_UPVALUES && path < paths->first_parameter)
    lua_getupvalue(L, gmprt_lua_push_kept(L, from.closure),
                   (int)path - GMPRT_LUA_ROOT_UPVALUES + 1);
  else
    gmprt_lua_push_kept(L, path == gmprt_lua_root_of(paths, from.path) ? from.root : NULL);
  bool is_upvalue = path >= GMPRT_LUA_ROOT_UPVALUES && path < paths->first_parameter;
  if (is_upvalue && depth > 0 && names[depth - 1].bytes &&
      gmprt_lua_is_environment(L, &from.routine->code->uses.items[path - GMPRT_LUA_ROOT_UPVALUES],
                               value + 1)) {
    depth--;
    gmprt_lua_push_global(L, value + 1, names[depth].bytes, names[depth].length);
  }
  for (; lua_copy(L, -1, value), lua_settop(L, value), depth > 0; depth--) {
    bool may_have = lua_istable(L, value) && names[depth - 1].bytes;
    lua_pushnil(L);
    for (int hops = 0; may_have && hops < GMPRT_LUA_MAX_INDEX_CHAIN; hops++) {
      lua_pushlstring(L, names[depth - 1].bytes, names[depth - 1].length);
      if (lua_rawget(L, value) != LUA_TNIL)
        break;
      lua_settop(L, value);
      may_have = inherit(L);
      lua_pushnil(L);
    }
  }
}

static bool is_among(const char *name, const char *const names[]) {
  while (*names && strcmp(name, *names) != 0)
    names++;
  return *names != NULL;
}

/* A C function reads all of a table, unless it is one of Lua's that is known to do otherwise. */
static void pass_to_c(reach *r, position at, int callee, uint32_t number, int table) {
  static const char *const writers[] = {"insert", "remove", "sort", "move", "rawset", NULL};
  static const char *const blind[] = {"type", "rawequal", NULL};
  static const char *const partial[] = {
      "setmetatable", "getmetatable", "tostring", "assert", "pcall",
      "xpcall",       "select",       "rawset",   "rawget", NULL};
  gmprt_lua_known known = gmprt_lua_recall(r->L, r->transfer, callee, true);
  const char *name = known.module && gmprt_lua_is_standard_module(known.module) ? known.field : "";
  bool is_writer = is_among(name, writers);
  if (is_writer && number == 0)
    gmprt_lua_learn_fact(r->L, GMPRT_FACT_ASSIGNED, lua_topointer(r->L, table), 0);
  if (!is_among(name, blind))
    escape(r, at, table, !is_among(name, partial) && !(is_writer && number > 0));
}

static void pass(reach *r, position at, gmprt_lua_argument argument, int table) {
  lua_State *L = r->L;
  int callee = lua_gettop(L) + 1;
  push_value_of(L, at, argument.callee);
  if (lua_iscfunction(L, callee))
    pass_to_c(r, at, callee, argument.position, table);
  else if (lua_isfunction(L, callee) && !gmprt_lua_is_own_code(L, callee))
    bind(r, callee, (int)argument.position, table);
  else
    escape(r, at, table, false);
  lua_settop(L, callee - 1);
}

/* Paths */

static void follow(reach *r, position at, int value, bool is_held);

static void add_loose_path(reach *r, position at) {
  at.root = NULL;
  if (gmprt_lua_learn_fact(r->L, GMPRT_FACT_FOLLOWED, NULL, (uintptr_t)path_at(at)))
    gmprt_lua_append(r->L, &r->loose_paths, at);
}

/* NOLINTBEGIN(misc-no-recursion): GMPRT_LUA_MAX_PATH_DEPTH bounds it. */

/* Whether a module's table has gained the key since loading, as when its __index fills it in. */
static bool may_be_lazy(reach *r, int table, gmprt_lua_text name) {
  lua_State *L = r->L;
  int top = lua_gettop(L);
  bool may = luaL_getmetafield(L, table, "__index") == LUA_TFUNCTION;
  if (may) {
    gmprt_lua_place place = meet(r, table, false).place;
    int image = gmprt_lua_push_module_image(L, place.module);
    gmprt_vm_section section = gmprt_lua_image_section(L, image, place.start);
    lua_pushlstring(L, name.bytes, name.length);
    for (lua_Integer i = 0; may && i < gmprt_lua_entry_count(section); i++, lua_pop(L, 2)) {
      gmprt_lua_image_push_entry(L, image, section, i);
      may = !lua_rawequal(L, -2, image + 1);
    }
  }
  lua_settop(L, top);
  return may;
}

/* These two read the table on top of the stack. They return whether its __index is asked too. */

static bool read_named(reach *r, position at) {
  lua_State *L = r->L;
  int table = lua_gettop(L);
  gmprt_lua_text name = path_at(at)->name;
  bool is_own = note_table_read(r, at, table, name, path_at(at)->read_line);
  lua_pushlstring(L, name.bytes, name.length);
  bool is_absent = lua_rawget(L, table) == LUA_TNIL;
  follow(r, at, table + 1, is_own);
  lua_settop(L, table);
  return is_absent ||
         (is_own && lua_topointer(L, table) != r->globals && may_be_lazy(r, table, name));
}

/* A class is indexed by computed keys only to find what some other code has named. */
static bool read_any(reach *r, position at) {
  lua_State *L = r->L;
  int table = lua_gettop(L);
  if (gmprt_lua_is_class(L, table)) {
    escape(r, at, table, false);
  } else if (may_look_into(r, table)) {
    bool is_own = note_table_read(r, at, table, any_key, path_at(at)->read_line);
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
      follow(r, at, table + 2, is_own);
  }
  return true;
}

static void access_field(reach *r, position at, int table) {
  lua_State *L = r->L;
  const gmprt_lua_path *path = path_at(at);
  if (path->assign_line) {
    gmprt_lua_learn_fact(L, GMPRT_FACT_ASSIGNED, lua_topointer(L, table),
                         gmprt_lua_key_detail(path->name));
    r->needs->reloads |= lua_rawequal(L, table, GMPRT_LOADED);
    if (!gmprt_lua_is_class(L, table) || !is_loose(at))
      call_metamethod(r, table, "__newindex");
  }
  int top = lua_gettop(L);
  lua_pushvalue(L, table);
  for (int hops = 0; path->read_line && hops < GMPRT_LUA_MAX_INDEX_CHAIN; hops++) {
    bool is_own = meet(r, top + 1, false).place.module;
    if (!(path->name.bytes ? read_named(r, at) : read_any(r, at)) || !inherit(L))
      break;
    meet(r, top + 1, is_own);
  }
  if (is_lua_function(L, top + 1)) { /* An __index, which will look for the name somewhere. */
    bind(r, top + 1, 0, table);
    if (path->name.bytes)
      add_loose_path(r, at);
  }
  lua_settop(L, top);
}

static void follow(reach *r, position at, int value, bool is_held) {
  lua_State *L = r->L;
  const gmprt_lua_path *path = path_at(at);
  if (!lua_istable(L, value) && !is_lua_function(L, value))
    return;
  if (is_held)
    meet(r, value, true);
  if (lua_isfunction(L, value) || path->escapes)
    escape(r, at, value, false);
  if (lua_isfunction(L, value) || !(path->child || path->argument || path->is_called) ||
      !gmprt_lua_learn_fact(L, GMPRT_FACT_FOLLOWED, keep(L, value), (uintptr_t)path))
    return;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  if (path->is_called)
    call_metamethod(r, value, "__call");
  const gmprt_lua_paths *paths = &at.routine->paths;
  for (uint32_t next = path->argument; next; next = paths->arguments.items[next - 1].next)
    pass(r, at, paths->arguments.items[next - 1], value);
  for (uint32_t child = path->child; child; child = paths->all.items[child].sibling)
    access_field(r, moved(at, child), value);
}

/* NOLINTEND(misc-no-recursion) */

/* Functions */

static void add_loose_paths(reach *r, position at) {
  const gmprt_lua_paths *paths = &at.routine->paths;
  for (at.path = paths->root_count; at.path < paths->all.count; at.path++) {
    const gmprt_lua_path *path = path_at(at), *parent = &paths->all.items[path->parent];
    uint32_t root = gmprt_lua_root_of(paths, at.path);
    if (root != GMPRT_LUA_ROOT_UNKNOWN && root < paths->first_parameter)
      continue;
    if (path->name.bytes)
      add_loose_path(r, at);
    if (path->assign_line && (path->name.bytes || parent->name.bytes))
      gmprt_lua_learn_fact(r->L, path->name.bytes ? GMPRT_FACT_ASSIGNED : GMPRT_FACT_FILLED, NULL,
                           gmprt_lua_key_detail(path->name.bytes ? path->name : parent->name));
  }
}

/* The position at the first root of the closure at `index`. */
static position enter(reach *r, int index) {
  lua_State *L = r->L;
  gmprt_lua_append(L, &r->routines, NULL);
  gmprt_lua_routine *routine = gmprt_lua_allocated(L, calloc(1, sizeof *routine));
  r->routines.items[r->routines.count - 1] = routine;
  gmprt_lua_code_of(L, r->transfer, index, &routine->code);
  lua_Integer fact = gmprt_lua_fact_of(GMPRT_FACT_ROUTINE, NULL, routine->code->hash);
  lua_rawgeti(L, GMPRT_REACH_FACTS, fact);
  position at = {lua_touserdata(L, -1), keep(L, index)};
  lua_pop(L, 1);
  if (at.routine)
    return at;
  if (!gmprt_lua_paths_find(routine->code, &routine->paths))
    gmprt_lua_out_of_memory(L);
  lua_pushlightuserdata(L, routine);
  lua_rawseti(L, GMPRT_REACH_FACTS, fact);
  at.routine = routine;
  add_loose_paths(r, at);
  return at;
}

/* A copy takes the values of its globals along, and nothing of how its _ENV finds them. */
static void follow_globals(reach *r, position at, int environment) {
  const gmprt_lua_path *all = at.routine->paths.all.items;
  for (at.path = all[at.path].child; at.path; at.path = all[at.path].sibling) {
    gmprt_lua_text name = all[at.path].name;
    if (all[at.path].assign_line)
      gmprt_lua_learn_fact(r->L, GMPRT_FACT_ASSIGNED, r->globals, gmprt_lua_key_detail(name));
    if (name.bytes && all[at.path].read_line) {
      gmprt_lua_push_global(r->L, environment, name.bytes, name.length);
      follow(r, at, environment + 1, false);
      lua_settop(r->L, environment);
    }
  }
}

static void call(reach *r, int function) {
  lua_State *L = r->L;
  if (meet(r, function, false).module || gmprt_lua_is_own_code(L, function))
    return;
  position at = enter(r, function);
  bool is_own = is_receivers(r, at.closure);
  for (int i = 1; lua_getupvalue(L, function, i); i++, lua_settop(L, function)) {
    at.path = GMPRT_LUA_ROOT_UPVALUES + (uint32_t)i - 1;
    if (path_at(at)->assign_line)
      gmprt_lua_learn_fact(L, GMPRT_FACT_ASSIGNED, lua_upvalueid(L, function, i), 0);
    if (path_at(at)->read_line && is_own)
      note_read(
          r, (gmprt_lua_read){.upvalue = i, .reader = at.closure, .line = path_at(at)->read_line},
          function);
    if (!is_own && gmprt_lua_is_environment(L, &at.routine->code->uses.items[i - 1], function + 1))
      follow_globals(r, at, function + 1);
    else if (path_at(at)->read_line)
      follow(r, at, function + 1, is_own);
  }
  lua_pushvalue(L, GMPRT_LOADED);
  follow(r, moved(at, GMPRT_LUA_ROOT_MODULES), function + 1, false);
}

static void give(reach *r, gmprt_lua_work work, int value) {
  int function = gmprt_lua_push_kept(r->L, work.function);
  queue(r, (gmprt_lua_work){GMPRT_WORK_CALL}, function);
  position at = enter(r, function);
  at.root = work.value;
  at.path = at.routine->paths.first_parameter + (uint32_t)work.number;
  if (at.path < at.routine->paths.root_count)
    follow(r, at, value, false);
  else
    escape(r, (position){.closure = work.function}, value, false);
}

/* Escapes */

static bool holds_code(lua_State *L, int table) {
  int top = lua_gettop(L);
  bool holds = gmprt_lua_is_class(L, table);
  for (lua_pushnil(L); !holds && lua_next(L, table); lua_pop(L, 1))
    holds = lua_type(L, -2) == LUA_TSTRING && lua_isfunction(L, -1);
  lua_settop(L, top);
  return holds;
}

static void let_go(reach *r, gmprt_lua_work work, int table) {
  lua_State *L = r->L;
  if (!may_look_into(r, table))
    return;
  bool has_code = holds_code(L, table);
  bool is_whole = !has_code || (work.kind == GMPRT_WORK_READ_ALL && !gmprt_lua_is_class(L, table));
  gmprt_lua_work onward = {GMPRT_WORK_WITHIN, NULL, work.function, work.number};
  if (gmprt_lua_learn_fact(L, GMPRT_FACT_ESCAPED, work.value, 0) && has_code)
    gmprt_lua_append(L, &r->loose_tables, ((gmprt_lua_loose_table){work.value, 0}));
  position nowhere = {.closure = work.function};
  bool is_own = meet(r, table, false).place.module && !reads_copy(r, nowhere, table);
  if (is_whole && is_own)
    note_read(r,
              (gmprt_lua_read){.reader = work.function,
                               .line = work.number,
                               .is_indirect = work.kind >= GMPRT_WORK_WITHIN},
              table);
  /* Going through a module's own table does not mean calling all of its functions. */
  bool skips_code = has_code && meet(r, table, false).place.start == 1 && !lua_rawlen(L, table);
  for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
    bool is_named = lua_type(L, -2) == LUA_TSTRING;
    /* That is for defining methods, and would make each seem to be assigned. */
    if (work.kind == GMPRT_WORK_METACLASS && is_named &&
        strcmp(lua_tostring(L, -2), "__newindex") == 0)
      continue;
    bool is_event = is_named && strncmp(lua_tostring(L, -2), "__", 2) == 0;
    if (is_event && is_own && !lua_rawequal(L, -1, table)) {
      keep(L, table + 1);
      gmprt_lua_text name = {lua_tostring(L, -2), lua_rawlen(L, -2)};
      note_read(r, (gmprt_lua_read){.key = name, .reader = work.function, .line = work.number},
                table);
    }
    if (!is_named || is_event || (is_whole && !(skips_code && lua_isfunction(L, -1)))) {
      if (lua_istable(L, -1) || is_lua_function(L, -1))
        meet(r, table + 2, is_own);
      queue(r, onward, table + 2);
    }
  }
  if (lua_getmetatable(L, table)) {
    meet(r, table + 1, is_own);
    onward.kind = gmprt_lua_is_class(L, table) ? GMPRT_WORK_METACLASS : onward.kind;
    queue(r, onward, table + 1);
  }
}

/* Returns whether there was anything to do. */
static bool apply_loose_paths(reach *r) {
  bool worked = false;
  for (size_t i = 0; i < r->loose_tables.count; i++) {
    int table = gmprt_lua_push_kept(r->L, r->loose_tables.items[i].table);
    for (; r->loose_tables.items[i].applied < r->loose_paths.count; worked = true)
      access_field(r, r->loose_paths.items[r->loose_tables.items[i].applied++], table);
    lua_pop(r->L, 1);
  }
  return worked;
}

static void work_off(reach *r) {
  for (size_t next = 0; next < r->work.count || apply_loose_paths(r);) {
    if (next == r->work.count)
      continue;
    gmprt_lua_work work = r->work.items[next++];
    int value = gmprt_lua_push_kept(r->L, work.value);
    if (work.kind == GMPRT_WORK_CALL)
      call(r, value);
    else if (work.kind == GMPRT_WORK_BIND)
      give(r, work, value);
    else
      let_go(r, work, value);
    lua_settop(r->L, value - 1);
  }
}

/* The search as a whole */

/* How the message holds each of the values that the search begins with. */
enum { IS_COPY = 1, IS_REACHED = 2, IS_IN_CALL = 4 /* Its function, or an argument. */ };

/* Takes a list of values, each followed by those flags. */
static int search(lua_State *L, gmprt_lua_heap *heap, void *context) {
  (void)heap;
  reach *r = context;
  luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
  lua_newtable(L);
  lua_newtable(L);
  lua_pushglobaltable(L);
  r->globals = lua_topointer(L, -1);
  lua_pop(L, 1);
  for (lua_Integer i = 1; lua_rawgeti(L, GMPRT_REACH_VALUES, i) != LUA_TNIL;
       i += 2, lua_pop(L, 2)) {
    int value = lua_gettop(L);
    lua_rawgeti(L, GMPRT_REACH_VALUES, i + 1);
    lua_Integer flags = lua_tointeger(L, -1);
    if (flags & IS_COPY)
      gmprt_lua_learn_fact(L, GMPRT_FACT_COPIED, lua_topointer(L, value), 0);
    if (flags & (IS_COPY | IS_IN_CALL) && lua_isfunction(L, value))
      gmprt_lua_learn_fact(L, GMPRT_FACT_SENT, lua_topointer(L, value), 0);
    if (!(flags & IS_REACHED))
      escape(r, (position){0}, value, false);
  }
  lua_settop(L, GMPRT_REACH_IMAGE);
  work_off(r);
  gmprt_lua_judge_reads(r);
  lua_settop(L, GMPRT_REACH_IMAGE);
  return 1;
}

static void add_beginning(gmprt_lua_encoder *encoder, size_t step, int flags) {
  lua_State *L = encoder->L;
  lua_Integer count = (lua_Integer)lua_rawlen(L, -1);
  gmprt_lua_push_step(encoder, step);
  lua_rawseti(L, -2, count + 1);
  lua_pushinteger(L, flags);
  lua_rawseti(L, -2, count + 2);
}

/* The functions in a module's table count as called only by name. */
static void push_beginnings(gmprt_lua_encoder *encoder, gmprt_lua_pending pending) {
  const gmprt_lua_node *nodes = pending.message->nodes;
  lua_newtable(encoder->L);
  for (uint32_t i = 0; i < pending.message->node_count; i++) {
    int kind = nodes[i].kind;
    if (kind != GMPRT_NODE_FUNCTION && kind != GMPRT_NODE_MODULE_VALUE && kind != GMPRT_NODE_IMPORT)
      continue;
    gmprt_lua_path_step via = encoder->steps.items[pending.first_step + i];
    bool is_field = via.edge == GMPRT_EDGE_ENTRY && nodes[via.parent - pending.first_step].has_name;
    bool is_reached = is_field || gmprt_lua_is_variable(via) || via.edge == GMPRT_EDGE_UPDATE;
    if (is_field)
      add_beginning(encoder, via.parent, IS_COPY);
    add_beginning(encoder, pending.first_step + i,
                  (kind == GMPRT_NODE_FUNCTION ? IS_COPY : 0) | (is_reached ? IS_REACHED : 0) |
                      (!is_reached && pending.message->is_call ? IS_IN_CALL : 0));
  }
}

void gmprt_lua_find_needs(gmprt_lua_encoder *encoder, gmprt_lua_pending pending,
                          gmprt_lua_needs *needs) {
  lua_State *L = encoder->L;
  reach r = {L, encoder->heap->transfer, needs};
  push_beginnings(encoder, pending);
  bool succeeded = gmprt_lua_transfer_try(L, encoder->heap, search, &r, lua_gettop(L), 1);
  for (size_t i = 0; i < r.routines.count && r.routines.items[i]; i++) {
    gmprt_lua_code_release(r.routines.items[i]->code);
    gmprt_lua_paths_free(&r.routines.items[i]->paths);
    free(r.routines.items[i]);
  }
  free((void *)r.routines.items);
  free(r.work.items);
  free(r.loose_paths.items);
  free(r.loose_tables.items);
  free(r.reads.items);
  free(r.modules.items);
  if (!succeeded)
    gmprt_lua_throw(L);
}
