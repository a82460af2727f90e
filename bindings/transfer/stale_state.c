/* stale_state.c: which of the reads that a search has found could give another value in the
 * receiver, and how to say so. See reach.h.
 *
 * What the code also assigns is a cache or a counter, and each heap is meant to have its own.
 */
#include "transfer/reach.h"

/* One need that is not met is enough, and a table of data may give a million. */
enum { MAX_NEEDS = 1024 };

typedef gmprt_lua_reach reach;

/* The stack while one read is judged. */
enum { SUBJECT = GMPRT_REACH_IMAGE + 1, KEY, CHANGES };

static gmprt_lua_text text_at(lua_State *L, int index) {
  gmprt_lua_text text = {0};
  if (lua_type(L, index) == LUA_TSTRING)
    text.bytes = lua_tolstring(L, index, &text.length);
  return text;
}

/* Whether some path assigns computed keys of what is kept under the same name as this table. */
static bool is_filled_by_name(lua_State *L, gmprt_lua_place place) {
  int image = gmprt_lua_push_module_image(L, place.module);
  gmprt_lua_image_link link = gmprt_lua_image_link_of(L, image, place.start);
  if (link.start)
    gmprt_lua_image_push_entry(L, image, gmprt_lua_image_section(L, image, link.start), link.entry);
  uint64_t name = link.start ? gmprt_lua_key_detail(text_at(L, image + 1)) : 0;
  lua_settop(L, image - 1);
  return name && gmprt_lua_is_fact(L, GMPRT_FACT_FILLED, NULL, name);
}

static bool is_assigned(lua_State *L, gmprt_lua_place place, gmprt_lua_text key) {
  const void *table = lua_topointer(L, SUBJECT);
  uint64_t name = gmprt_lua_key_detail(key);
  if (gmprt_lua_is_fact(L, GMPRT_FACT_ASSIGNED, table, name) ||
      gmprt_lua_is_fact(L, GMPRT_FACT_ASSIGNED, table, 0))
    return true;
  return gmprt_lua_is_fact(L, GMPRT_FACT_ESCAPED, table, 0) &&
         ((name && gmprt_lua_is_fact(L, GMPRT_FACT_ASSIGNED, NULL, name)) ||
          is_filled_by_name(L, place));
}

/* Pushes the set of the subject's changed keys, or `false` if it has none. */
static void push_changes(lua_State *L, gmprt_lua_place place) {
  lua_Integer fact = gmprt_lua_fact_of(GMPRT_FACT_CHANGES, lua_topointer(L, SUBJECT), 0);
  if (lua_rawgeti(L, GMPRT_REACH_FACTS, fact) != LUA_TNIL)
    return;
  int image = gmprt_lua_push_module_image(L, place.module);
  lua_Integer end = gmprt_lua_image_section(L, image, place.start).end;
  if (gmprt_lua_image_find_change(L, image, place.start, end) < end)
    gmprt_lua_image_push_changes(L, image, place.start);
  else
    lua_pushboolean(L, false);
  lua_copy(L, -1, CHANGES);
  lua_rawseti(L, GMPRT_REACH_FACTS, fact);
  lua_settop(L, CHANGES);
}

static const char *push_reader(lua_State *L, const gmprt_lua_read *read) {
  if (!read->reader)
    return lua_pushstring(L, "it may read");
  lua_Debug function;
  gmprt_lua_push_kept(L, read->reader);
  lua_getinfo(L, ">S", &function);
  return lua_pushfstring(L, "%s:%d reads", function.short_src,
                         read->line > 0 ? read->line : function.linedefined);
}

typedef enum reason { CHANGED, DOUBTFUL, OBJECT } reason;

static const char *push_refusal(reach *r, const gmprt_lua_read *read, gmprt_lua_place place,
                                int key, reason why) {
  static const char *const formats[] = {
      "cannot run the code in another heap: %s '%s', which the sender has changed since the module "
      "'%s' was loaded, and that heap has not. "
      "Each heap has its own modules, so set it there too (in the pool's init, or with pool:each), "
      "pass the value as an argument, "
      "or keep it in a gmp.store that comes from gmp.shared",
      "cannot run the code in another heap: %s '%s', which has another value there, since the "
      "module '%s' gave the sender other values when it was loaded. Set it there too (in the "
      "pool's "
      "init), or pass the value as an argument",
      "cannot run the code in another heap: %s '%s', a gmp object that the module '%s' has made, "
      "so "
      "that heap would have one of its own. Make it with gmp.shared, or pass it as an argument"};
  lua_State *L = r->L;
  const char *name = gmprt_lua_module_at(r->transfer, place.module)->version->name;
  const char *path = gmprt_lua_push_place_path(L, r->transfer, place, key);
  return lua_pushfstring(L, formats[why], push_reader(L, read), path,
                         name + gmprt_lua_is_global_module(name));
}

static void add_need(reach *r, const gmprt_lua_read *read, gmprt_lua_place place, uint64_t hash,
                     reason why) {
  lua_State *L = r->L;
  if (r->needs->all.count >= (why == DOUBTFUL ? MAX_NEEDS : 2 * MAX_NEEDS))
    return;
  bool is_whole = !read->upvalue && !read->key.bytes;
  push_refusal(r, read, place, lua_isnil(L, KEY) ? 0 : KEY, why);
  gmprt_lua_push_place_name(L, r->transfer, place);
  uint64_t print = why == CHANGED ? gmprt_lua_fingerprint(L, SUBJECT, is_whole ? 0 : KEY) : 0;
  gmprt_lua_add_need(L, r->needs,
                     (gmprt_lua_need){is_whole ? GMPRT_NEED_CONTENTS : GMPRT_NEED_ENTRY, hash,
                                      read->upvalue, text_at(L, -1), read->key, text_at(L, -2),
                                      print});
}

/* Without a host's opener, nothing but their own code can have made modules differ. */
static bool is_doubtful(const reach *r, gmprt_lua_place place) {
  const gmprt_lua_module *module = gmprt_lua_module_at(r->transfer, place.module);
  return module->is_doubtful || (!module->was_seen && !r->transfer->opener);
}

static bool is_for_all_heaps(lua_State *L, int index) {
  const gmprt_lua_handle *handle = gmprt_lua_handle_test(L, index);
  return handle && handle->class->is_for_all_heaps;
}

/* What a table lacks is looked for through its metatable. */
static void judge_metatable(reach *r, const gmprt_lua_read *read, gmprt_lua_place place) {
  lua_State *L = r->L;
  if (!gmprt_lua_learn_fact(L, GMPRT_FACT_RECORDED, read->subject, 1))
    return;
  lua_pushlightuserdata(L, (void *)&gmprt_lua_metatable_key);
  gmprt_lua_image_add_entry(L, GMPRT_REACH_IMAGE, SUBJECT, lua_gettop(L));
  gmprt_lua_read whole = {.reader = read->reader, .line = read->line};
  if (lua_istable(L, CHANGES) && lua_rawget(L, CHANGES) != LUA_TNIL)
    add_need(r, &whole, place, 0, CHANGED);
}

static void judge_entry(reach *r, const gmprt_lua_read *read, gmprt_lua_place place) {
  lua_State *L = r->L;
  if (read->upvalue
          ? gmprt_lua_is_fact(L, GMPRT_FACT_ASSIGNED, lua_upvalueid(L, SUBJECT, read->upvalue), 0)
          : is_assigned(L, place, read->key))
    return;
  push_changes(L, place);
  gmprt_lua_push_current(L, SUBJECT, KEY);
  int value = CHANGES + 1;
  lua_pushvalue(L, KEY);
  bool has_changed = lua_istable(L, CHANGES) && lua_rawget(L, CHANGES) != LUA_TNIL;
  /* Most names that are tried on an escaped table are not its own. Rather than an entry for each,
   * it gets one section, unless it is of the kind that keeps changing. */
  bool is_absent =
      lua_isnil(L, value) && gmprt_lua_is_fact(L, GMPRT_FACT_ESCAPED, read->subject, 0);
  if (!is_absent || has_changed)
    gmprt_lua_image_add_entry(L, GMPRT_REACH_IMAGE, SUBJECT, KEY);
  else if (!lua_istable(L, CHANGES) &&
           gmprt_lua_learn_fact(L, GMPRT_FACT_RECORDED, read->subject, 0))
    gmprt_lua_image_add(L, GMPRT_REACH_IMAGE, SUBJECT, (gmprt_lua_image_link){0});
  bool is_object = gmprt_lua_shared_state(L, value);
  if (lua_isnil(L, value) && !has_changed && !read->upvalue)
    judge_metatable(r, read, place);
  bool is_scalar = lua_type(L, value) <= LUA_TSTRING;
  uint64_t hash = is_scalar || is_object ? gmprt_lua_hash_value(L, value) : 0;
  if (is_object && (read->is_by_sent || is_for_all_heaps(L, value)))
    add_need(r, read, place, hash, OBJECT);
  else if (has_changed)
    add_need(r, read, place, hash, CHANGED);
  else if (is_doubtful(r, place) && !is_absent && lua_type(L, value) <= LUA_TFUNCTION)
    add_need(r, read, place, gmprt_lua_hash_value(L, value), DOUBTFUL);
}

/* Leaves at KEY a key of the set at `set` that `is_sought` accepts, or else nil. */
static bool find_key(lua_State *L, int set, gmprt_lua_place place,
                     bool (*is_sought)(lua_State *L, gmprt_lua_place place)) {
  int top = lua_gettop(L);
  bool is_found = false;
  for (lua_pushnil(L); !is_found && lua_next(L, set); lua_pop(L, 1)) {
    is_found = is_sought(L, place);
    if (is_found)
      lua_copy(L, -2, KEY);
  }
  lua_settop(L, top);
  return is_found;
}

static bool is_never_assigned(lua_State *L, gmprt_lua_place place) {
  return !is_assigned(L, place, text_at(L, -2));
}

static bool is_fixed_object(lua_State *L, gmprt_lua_place place) {
  return gmprt_lua_shared_state(L, -1) && is_never_assigned(L, place);
}

static bool is_fixed_for_all_heaps(lua_State *L, gmprt_lua_place place) {
  return is_for_all_heaps(L, -1) && is_never_assigned(L, place);
}

static void judge_contents(reach *r, const gmprt_lua_read *read, gmprt_lua_place place) {
  lua_State *L = r->L;
  if (is_assigned(L, place, read->key))
    return;
  push_changes(L, place);
  bool has_changes = lua_istable(L, CHANGES);
  if (gmprt_lua_learn_fact(L, GMPRT_FACT_RECORDED, read->subject, 0))
    gmprt_lua_image_add(L, GMPRT_REACH_IMAGE, SUBJECT, (gmprt_lua_image_link){0});
  if (has_changes && find_key(L, CHANGES, place, is_never_assigned))
    add_need(r, read, place, 0, CHANGED);
  else if (find_key(L, SUBJECT, place, read->is_by_sent ? is_fixed_object : is_fixed_for_all_heaps))
    add_need(r, read, place, gmprt_lua_hash_contents(L, SUBJECT, true), OBJECT);
  else if (is_doubtful(r, place) && !has_changes && !read->is_indirect &&
           r->needs->all.count < MAX_NEEDS)
    add_need(r, read, place, gmprt_lua_hash_contents(L, SUBJECT, false), DOUBTFUL);
}

/* A global that a module reads must be there too, unless it is Lua's or the host's. */
static void judge_global(reach *r, const gmprt_lua_read *read) {
  lua_State *L = r->L;
  const char *name = lua_tostring(L, KEY);
  if (gmprt_lua_is_common_global(name) ||
      gmprt_lua_is_fact(L, GMPRT_FACT_ASSIGNED, read->subject, gmprt_lua_key_detail(read->key)))
    return;
  gmprt_lua_image_add_entry(L, GMPRT_REACH_IMAGE, SUBJECT, KEY);
  gmprt_lua_push_current(L, SUBJECT, KEY);
  int value = lua_gettop(L);
  if (lua_isnil(L, value) || gmprt_lua_looks_foreign(L, r->transfer, value))
    return;
  lua_pushfstring(
      L,
      "cannot run the code in another heap: %s the global '%s', which has another value "
      "there. A module's code sees its own heap's globals, so set it there too (in the "
      "pool's init, through _G), or pass the value as an argument",
      push_reader(L, read), name);
  gmprt_lua_add_need(L, r->needs,
                     (gmprt_lua_need){GMPRT_NEED_GLOBAL, gmprt_lua_hash_value(L, value),
                                      .key = read->key, .refusal = text_at(L, -1)});
}

static void add_code_need(reach *r, uint32_t number) {
  const gmprt_lua_module *module = gmprt_lua_module_at(r->transfer, number);
  const gmprt_lua_version *version = module->version;
  gmprt_lua_need need = {GMPRT_NEED_CODE, r->needs->reloads ? 0 : version->hash,
                         .name = {version->name, strlen(version->name)}};
  if (module->state == GMPRT_MODULE_REPLACED && need.hash) {
    need.kind = GMPRT_NEED_FORMER_CODE;
    need.hash += module->had_changed; /* Then no heap can be shown to have the same. */
    lua_pushfstring(r->L,
                    "cannot run the code in another heap: the sender has reloaded the module '%s', "
                    "but other modules there still use its old code; reload those too",
                    version->name);
    need.refusal = text_at(r->L, -1);
  }
  gmprt_lua_add_need(r->L, r->needs, need);
}

void gmprt_lua_judge_reads(gmprt_lua_reach *r) {
  lua_State *L = r->L;
  for (size_t i = 0; i < r->modules.count; i++, lua_settop(L, GMPRT_REACH_IMAGE))
    add_code_need(r, r->modules.items[i]);
  for (size_t i = 0; i < r->reads.count; i++, lua_settop(L, GMPRT_REACH_IMAGE)) {
    const gmprt_lua_read *read = &r->reads.items[i];
    gmprt_lua_place place =
        gmprt_lua_recall(L, r->transfer, gmprt_lua_push_kept(L, read->subject), false).place;
    if (read->upvalue)
      lua_pushinteger(L, read->upvalue);
    else if (read->key.bytes)
      lua_pushlstring(L, read->key.bytes, read->key.length);
    else
      lua_pushnil(L);
    if (read->subject == r->globals)
      judge_global(r, read);
    else if (!place.module || gmprt_lua_is_weak(L, SUBJECT))
      continue;
    else if (lua_isnil(L, KEY))
      judge_contents(r, read, place);
    else
      judge_entry(r, read, place);
  }
}
