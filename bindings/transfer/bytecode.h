/* bytecode.h: what a Lua function does with its upvalues, and how to make it again elsewhere. */
#ifndef GMPRT_LUA_BYTECODE_H
#define GMPRT_LUA_BYTECODE_H

#include <lua.h>

#include "base/base.h"

typedef enum gmprt_lua_access {
  GMPRT_LUA_READS,   /* Uses it in any way. */
  GMPRT_LUA_LOADS,   /* Takes an upvalue whole, so it may use fields that are not listed. */
  GMPRT_LUA_ASSIGNS, /* Gives it a new value. */
  GMPRT_LUA_CHANGES, /* Assigns to a field of it, at any depth. */
  GMPRT_LUA_ACCESSES
} gmprt_lua_access;

#define GMPRT_LUA_NO_LINE (-1)

/* What a function, and those nested in it, do to an upvalue or to one named field of it. The fields
 * of _ENV are the globals. */
typedef struct gmprt_lua_use {
  const char *name; /* Not terminated. NULL for an upvalue of stripped code. */
  size_t length;
  int upvalue;                   /* From 0. */
  int lines[GMPRT_LUA_ACCESSES]; /* Of the first such access; 0 for none; NO_LINE if stripped. */
} gmprt_lua_use;

/* A prototype's dump and its analysis. Constant but for the count, so any thread may use it. */
typedef struct gmprt_lua_code {
  atomic_uint references;
  int upvalue_count;
  gmprt_lua_use *uses; /* One for each upvalue; then the fields, in order of upvalue. */
  size_t use_count;
  char *dump;
  size_t size;
  size_t upvalues_at; /* Where in the dump the function says how it finds its upvalues. */
} gmprt_lua_code;

/* Analyses the output of lua_dump, which is in a block from malloc that passes to this function.
 * Returns OK with one reference in `*out`, NOMEM, or INVALID if the bytes are malformed. */
gmprt_status gmprt_lua_code_new(char *dump, size_t size, gmprt_lua_code **out);

/* Takes NULL. */
void gmprt_lua_code_release(gmprt_lua_code *code);

/* As lua_load. What it pushes is a factory: each call of that returns a new closure of the code,
 * with upvalues of its own that have yet to be set. */
int gmprt_lua_code_load(lua_State *L, const gmprt_lua_code *code);

#endif
