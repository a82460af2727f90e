/* paths.h: the chains of fields that a function follows from its upvalues and parameters, such as
 * `config.db.port` or `self.cache[key]`, and what it does at the end of each.
 *
 * They form trees. A path is known by its place in `all`, where the roots come first.
 */
#ifndef GMPRT_LUA_PATHS_H
#define GMPRT_LUA_PATHS_H

#include "vm/bytecode.h"

enum {
  GMPRT_LUA_ROOT_UNKNOWN, /* Any value whose origin is not followed, such as a call's result. */
  GMPRT_LUA_ROOT_FRESH,   /* A table that the function has made. It has no children. */
  GMPRT_LUA_ROOT_MODULES, /* Its children are the results of `require "name"`. */
  GMPRT_LUA_ROOT_UPVALUES /* One for each upvalue, and then one for each parameter. */
};

enum { GMPRT_LUA_MAX_PATH_DEPTH = 8 };

typedef struct gmprt_lua_path {
  gmprt_lua_text name;             /* Of the field. None for a root, or for a computed key. */
  uint32_t parent, child, sibling; /* A root is its own parent. Otherwise 0 means none. */
  uint32_t argument;               /* The first call that is given the value, from 1; or 0. */
  int read_line, assign_line;      /* Of the first such access; 0 for none. */
  uint8_t depth;
  bool is_called;
  bool escapes; /* The value is stored or returned, or goes where it is not followed. */
} gmprt_lua_path;

/* One argument of a call. */
typedef struct gmprt_lua_argument {
  uint32_t callee;   /* A path. */
  uint32_t position; /* From 0. */
  uint32_t next;     /* As `argument` above. */
} gmprt_lua_argument;

/* Covers nested functions too. It points into the code. */
typedef struct gmprt_lua_paths {
  GMPRT_ARRAY(gmprt_lua_path) all;
  GMPRT_ARRAY(gmprt_lua_argument) arguments;
  uint32_t first_parameter, root_count;
} gmprt_lua_paths;

/* `paths` is zeroed at first, and must be freed either way. Returns false when out of memory. */
bool gmprt_lua_paths_find(const gmprt_lua_code *code, gmprt_lua_paths *paths);
void gmprt_lua_paths_free(gmprt_lua_paths *paths);

static inline uint32_t gmprt_lua_root_of(const gmprt_lua_paths *paths, uint32_t path) {
  while (path >= paths->root_count)
    path = paths->all.items[path].parent;
  return path;
}

#endif
