/* bytecode.h: what a Lua function does with its upvalues, and how to make it again elsewhere. */
#ifndef GMPRT_LUA_BYTECODE_H
#define GMPRT_LUA_BYTECODE_H

#include <lua.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/refcount.h"

typedef enum gmprt_lua_access {
  GMPRT_LUA_READS,    /* Uses it in any way. */
  GMPRT_LUA_LOADS,    /* Takes an upvalue whole, or computes a key: it may use any field. */
  GMPRT_LUA_ASSIGNS,  /* Gives it a new value. */
  GMPRT_LUA_CHANGES,  /* Assigns to a field of it, at any depth. */
  GMPRT_LUA_INHERITS, /* Makes it, or something in it, the __index of a table. */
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
  int last_assignment; /* The line past which a call neither assigns nor changes it; or INT_MAX. */
  bool is_constant;    /* An upvalue that was declared <const> or <close>. */
} gmprt_lua_use;

typedef struct gmprt_lua_text {
  const char *bytes; /* Not terminated. NULL for none. */
  size_t length;
} gmprt_lua_text;

static inline bool gmprt_lua_text_is(gmprt_lua_text text, const char *name) {
  return text.bytes && text.length == strlen(name) && memcmp(text.bytes, name, text.length) == 0;
}

static inline bool gmprt_lua_use_is(const gmprt_lua_use *use, const char *name) {
  return gmprt_lua_text_is((gmprt_lua_text){use->name, use->length}, name);
}

/* A local variable of the function itself. */
typedef struct gmprt_lua_local {
  gmprt_lua_text name;
  size_t start, end; /* Its scope, in instructions. */
  size_t slot;       /* Its register. */
  bool is_assigned;  /* After its declaration, by the function or one that is nested in it. */
} gmprt_lua_local;

/* A jump back, in the function itself. */
typedef struct gmprt_lua_back_edge {
  int test_line, line; /* Of the instruction before the jump, if that is its test; of the jump. */
  int head_line;       /* Of the instruction that it goes to. */
  bool is_for;
  bool only_tests; /* The code in between only tests upvalues and globals. */
} gmprt_lua_back_edge;

/* A prototype's dump and its analysis. Constant but for the count, so any thread may use it. */
typedef struct gmprt_lua_code {
  gmprt_refcount references;
  int upvalue_count;
  GMPRT_ARRAY(gmprt_lua_use) uses; /* One for each upvalue; then the fields, in order of upvalue. */
  GMPRT_ARRAY(gmprt_lua_local) locals; /* In order of their start. None in stripped code. */
  GMPRT_ARRAY(gmprt_lua_back_edge) back_edges;
  gmprt_lua_text *constants; /* Of nested functions too. Only strings have bytes. */
  size_t constant_count;
  bool uses_require;
  char *dump;
  size_t size;
  uint64_t hash;      /* Of the dump. */
  size_t upvalues_at; /* Where in the dump the function says how it finds its upvalues. */
} gmprt_lua_code;

/* Analyses the Lua function on top of the stack, unless `cached`, which may be NULL, has the same
 * dump. Returns OK with a reference in `*out`, NOMEM, or INVALID if the dump is malformed. */
gmprt_status gmprt_lua_code_of_function(lua_State *L, gmprt_lua_code *cached, gmprt_lua_code **out);

/* Appends the dump of the Lua function at `index`. Returns false when out of memory. */
bool gmprt_lua_dump_to(lua_State *L, int index, bool strip, gmprt_buffer *dump);

/* Hashes a dump, but for where its function finds its upvalues, which gmprt_lua_code_load changes.
 * Returns false when out of memory. */
bool gmprt_lua_hash_dump(const char *bytes, size_t size, uint64_t *hash);

/* Whether going from one line to another may end an iteration of a loop. */
bool gmprt_lua_code_has_back_edge(const gmprt_lua_code *code, int from, int to);

/* Whether loops begin on this line, and they do nothing but test upvalues and globals. */
bool gmprt_lua_code_only_tests(const gmprt_lua_code *code, int line);

/* Whether the local of this name in register `slot` may be assigned. */
bool gmprt_lua_code_assigns_local(const gmprt_lua_code *code, int slot, const char *name);

/* Takes NULL. */
void gmprt_lua_code_release(gmprt_lua_code *code);

/* As lua_load. What it pushes is a factory: each call of that returns a new closure of the code,
 * with upvalues of its own that have yet to be set. */
int gmprt_lua_code_load(lua_State *L, const gmprt_lua_code *code);

#endif
