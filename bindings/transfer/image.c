/* image.c: recording tables and functions, and finding what has changed in them. See image.h. */
#include "transfer/image.h"

#include <math.h>

enum { MAX_SEGMENTS = 12 };

const char gmprt_lua_metatable_key = 0;

/* Pops a value into the next cell. */
static void append(lua_State *L, int image, lua_Integer *end) {
  if (gmprt_vm_type(L, -1) == LUA_TNIL) {
    lua_pop(L, 1);
    lua_pushlightuserdata(L, (void *)&gmprt_vm_image_nil);
  }
  lua_rawseti(L, image, (*end)++);
}

static void push_cell(lua_State *L, int image, lua_Integer cell) {
  if (lua_rawgeti(L, image, cell) == LUA_TLIGHTUSERDATA &&
      lua_touserdata(L, -1) == &gmprt_vm_image_nil) {
    lua_pop(L, 1);
    lua_pushnil(L);
  }
}

static lua_Integer integer_at(lua_State *L, int image, lua_Integer cell) {
  lua_rawgeti(L, image, cell);
  lua_Integer integer = lua_tointeger(L, -1);
  lua_pop(L, 1);
  return integer;
}

static gmprt_vm_section begin_section(lua_State *L, int image, lua_Integer start, int subject,
                                      gmprt_lua_image_link link) {
  lua_Integer end = start;
  lua_pushvalue(L, subject);
  append(L, image, &end);
  lua_pushinteger(L, 0);
  append(L, image, &end);
  lua_pushinteger(L, link.start << 32 | link.entry);
  append(L, image, &end);
  return (gmprt_vm_section){GMPRT_SECTION_OPAQUE, start, end, 0};
}

static void end_section(lua_State *L, int image, gmprt_vm_section section) {
  if (section.end > GMPRT_SECTION_MAX_SIZE)
    luaL_error(L, "not enough memory: a module, class or const table has too many values");
  lua_pushinteger(L, gmprt_vm_section_header(section));
  lua_rawseti(L, image, section.start + GMPRT_SECTION_HEADER);
}

bool gmprt_lua_is_weak(lua_State *L, int table) {
  int top = lua_gettop(L);
  bool is = luaL_getmetafield(L, table, "__mode") == LUA_TSTRING;
  lua_settop(L, top);
  return is;
}

static void add_table(lua_State *L, int image, int table, gmprt_vm_section *section) {
  section->kind = GMPRT_SECTION_TABLE;
  if (!lua_getmetatable(L, table))
    lua_pushnil(L);
  append(L, image, &section->end);
  bool is_sequence = true;
  for (lua_pushnil(L); lua_next(L, table); append(L, image, &section->end)) {
    is_sequence =
        is_sequence && lua_isinteger(L, -2) && lua_tointeger(L, -2) == section->sequence_count + 1;
    section->sequence_count += is_sequence;
    if (!is_sequence) {
      lua_pushvalue(L, -2);
      append(L, image, &section->end);
    }
  }
}

lua_Integer gmprt_lua_image_add_at(lua_State *L, int image, lua_Integer end, int index,
                                   gmprt_lua_image_link link) {
  bool is_table = lua_istable(L, index) && !gmprt_lua_is_weak(L, index);
  gmprt_vm_section section = begin_section(L, image, end, index, link);
  if (is_table) {
    add_table(L, image, index, &section);
  } else if (lua_isfunction(L, index) && !lua_iscfunction(L, index)) {
    section.kind = GMPRT_SECTION_CLOSURE;
    for (int i = 1; lua_getupvalue(L, index, i); i++)
      append(L, image, &section.end);
  }
  end_section(L, image, section);
  return section.end;
}

void gmprt_lua_image_add_entry(lua_State *L, int image, int subject, int key) {
  gmprt_vm_section section =
      begin_section(L, image, gmprt_lua_image_end(L, image), subject, (gmprt_lua_image_link){0});
  section.kind = GMPRT_SECTION_ENTRY;
  lua_pushvalue(L, key);
  append(L, image, &section.end);
  gmprt_lua_push_current(L, subject, key);
  append(L, image, &section.end);
  end_section(L, image, section);
}

/* Reading */

gmprt_vm_section gmprt_lua_image_section(lua_State *L, int image, lua_Integer start) {
  return gmprt_vm_section_of(start, integer_at(L, image, start + GMPRT_SECTION_HEADER));
}

gmprt_lua_image_link gmprt_lua_image_link_of(lua_State *L, int image, lua_Integer start) {
  lua_Integer link = integer_at(L, image, start + GMPRT_SECTION_LINK);
  return (gmprt_lua_image_link){link >> 32, link & UINT32_MAX};
}

lua_Integer gmprt_lua_entry_count(gmprt_vm_section section) {
  lua_Integer cells = section.end - section.start - GMPRT_SECTION_CONTENTS;
  if (section.kind == GMPRT_SECTION_TABLE)
    return (cells + 1 + section.sequence_count) / 2;
  return section.kind == GMPRT_SECTION_ENTRY ? 1 : cells;
}

void gmprt_lua_image_push_entry(lua_State *L, int image, gmprt_vm_section section,
                                lua_Integer entry) {
  lua_Integer cell = section.start + GMPRT_SECTION_CONTENTS + entry;
  if (section.kind == GMPRT_SECTION_CLOSURE) {
    lua_pushinteger(L, entry + 1);
  } else if (section.kind == GMPRT_SECTION_ENTRY) {
    push_cell(L, image, cell++);
  } else if (entry == 0) {
    lua_pushlightuserdata(L, (void *)&gmprt_lua_metatable_key);
  } else if (entry <= section.sequence_count) {
    lua_pushinteger(L, entry);
  } else {
    cell += entry - section.sequence_count - 1;
    push_cell(L, image, cell++);
  }
  push_cell(L, image, cell);
}

bool gmprt_lua_image_find_reference(lua_State *L, int image, gmprt_vm_section section,
                                    lua_Integer *entry) {
  lua_Integer first = section.start + GMPRT_SECTION_CONTENTS;
  lua_Integer singles =
      section.kind == GMPRT_SECTION_TABLE ? 1 + section.sequence_count : section.end - first;
  lua_Integer cell = *entry <= singles ? *entry : 2 * *entry - singles;
  while (first + cell < section.end && gmprt_vm_element_type(L, image, first + cell) < LUA_TTABLE)
    cell++;
  *entry = cell <= singles ? cell : (cell + singles) / 2;
  return first + cell < section.end;
}

void gmprt_lua_push_current(lua_State *L, int subject, int key) {
  if (lua_isfunction(L, subject)) {
    if (!lua_getupvalue(L, subject, (int)lua_tointeger(L, key)))
      lua_pushnil(L);
  } else if (lua_touserdata(L, key) != &gmprt_lua_metatable_key) {
    lua_pushvalue(L, key);
    lua_rawget(L, subject);
  } else if (!lua_getmetatable(L, subject)) {
    lua_pushnil(L);
  }
}

/* Comparing */

bool gmprt_lua_is_same(lua_State *L, int left, int right) {
  if (lua_type(L, left) != LUA_TNUMBER || lua_type(L, right) != LUA_TNUMBER)
    return lua_rawequal(L, left, right);
  if (isnan(lua_tonumber(L, left)))
    return isnan(lua_tonumber(L, right));
  return lua_rawequal(L, left, right) && lua_isinteger(L, left) == lua_isinteger(L, right);
}

static bool has_changed(lua_State *L, int image, gmprt_vm_section section) {
  lua_rawgeti(L, image, section.start);
  int subject = lua_gettop(L);
  lua_Integer count = gmprt_lua_entry_count(section), same = 0;
  for (; same < count; same++, lua_settop(L, subject)) {
    gmprt_lua_image_push_entry(L, image, section, same);
    gmprt_lua_push_current(L, subject, subject + 1);
    if (!gmprt_lua_is_same(L, subject + 2, subject + 3))
      break;
  }
  lua_Integer present = 1;
  if (same == count && section.kind == GMPRT_SECTION_TABLE)
    for (lua_pushnil(L); present <= count && lua_next(L, subject); lua_pop(L, 1))
      present++;
  lua_settop(L, subject - 1);
  return same < count || (section.kind == GMPRT_SECTION_TABLE && present > count);
}

lua_Integer gmprt_lua_image_find_change(lua_State *L, int image, lua_Integer start,
                                        lua_Integer end) {
  while ((start = gmprt_vm_skip_unchanged(L, image, start, end)) < end) {
    gmprt_vm_section section = gmprt_lua_image_section(L, image, start);
    if (section.end > end || has_changed(L, image, section))
      break;
    start = section.end;
  }
  return start;
}

static void set_member(lua_State *L, int set, int key, bool is_member) {
  lua_pushvalue(L, key);
  if (is_member)
    lua_pushboolean(L, true);
  else
    lua_pushnil(L);
  lua_rawset(L, set);
}

/* It begins with every key that is there now, and takes away those that are as they were. */
void gmprt_lua_image_push_changes(lua_State *L, int image, lua_Integer start) {
  gmprt_vm_section section = gmprt_lua_image_section(L, image, start);
  lua_newtable(L);
  lua_rawgeti(L, image, start);
  int subject = lua_gettop(L), changes = subject - 1, key = subject + 1;
  if (section.kind == GMPRT_SECTION_TABLE)
    for (lua_pushnil(L); lua_next(L, subject); lua_pop(L, 1))
      set_member(L, changes, key, true);
  for (lua_Integer i = 0; i < gmprt_lua_entry_count(section); i++, lua_settop(L, subject)) {
    gmprt_lua_image_push_entry(L, image, section, i);
    gmprt_lua_push_current(L, subject, key);
    set_member(L, changes, key, !gmprt_lua_is_same(L, key + 1, key + 2));
  }
  lua_pop(L, 1);
}

/* Paths */

/* Pushes the text of one step. Returns whether it names a variable, with which a path may begin. */
static bool push_segment(lua_State *L, int image, lua_Integer start, int key) {
  lua_rawgeti(L, image, start);
  int subject = lua_gettop(L);
  bool is_variable = lua_isfunction(L, subject);
  if (is_variable)
    lua_pushstring(L, lua_getupvalue(L, subject, (int)lua_tointeger(L, key)));
  else if (lua_touserdata(L, key) == &gmprt_lua_metatable_key)
    lua_pushliteral(L, ".<metatable>");
  else
    gmprt_lua_push_path_key(L, key);
  lua_copy(L, -1, subject);
  lua_settop(L, subject);
  return is_variable;
}

const char *gmprt_lua_image_push_path(lua_State *L, int image, lua_Integer start, int key,
                                      const char *root) {
  luaL_checkstack(L, MAX_SEGMENTS + LUA_MINSTACK, NULL);
  int first = lua_gettop(L) + 1;
  bool is_whole = key && push_segment(L, image, start, key);
  for (int segments = 0; !is_whole; segments++, lua_insert(L, first)) {
    gmprt_lua_image_link link = gmprt_lua_image_link_of(L, image, start);
    start = link.start;
    if (start == 0 || segments == MAX_SEGMENTS) {
      lua_pushfstring(L, start ? "%s.<...>" : "%s", root);
      is_whole = true;
      continue;
    }
    gmprt_lua_image_push_entry(L, image, gmprt_lua_image_section(L, image, start), link.entry);
    is_whole = push_segment(L, image, start, lua_gettop(L) - 1);
    lua_replace(L, -3);
    lua_pop(L, 1);
  }
  lua_concat(L, lua_gettop(L) - first + 1);
  return lua_tostring(L, -1);
}
