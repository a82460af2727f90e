/* reach.h: one search for the state of modules that a message's code can read and assign.
 *
 * reach.c follows each function's paths (vm/paths.h) through the values that the sender has now,
 * into the functions that it meets, and through their parameters. stale_state.c turns what was read
 * into needs.
 *
 * A table that goes where it is not followed has escaped. If it holds code, any path of any
 * function that was reached may apply to it, by name. If it holds only data, all of it counts as
 * read.
 */
#ifndef GMPRT_LUA_REACH_H
#define GMPRT_LUA_REACH_H

#include "base/hash.h"
#include "transfer/needs.h"
#include "vm/paths.h"

/* The search's stack. It keeps values alive under their addresses, and facts under their hashes. */
enum { GMPRT_REACH_VALUES = 1, GMPRT_REACH_FACTS, GMPRT_REACH_IMAGE };

typedef enum gmprt_lua_fact {
  GMPRT_FACT_ROUTINE,  /* Of a code's hash. It leads to the routine. */
  GMPRT_FACT_FOLLOWED, /* Of a value and a path. */
  GMPRT_FACT_QUEUED,   /* Of a value and a kind of work. */
  GMPRT_FACT_COPIED,   /* Of a function or a table: it crosses as a copy. */
  GMPRT_FACT_SENT,     /* Of a function: it is the call's own, or a copy. */
  GMPRT_FACT_READ,     /* Of a table and a key, or of an upvalue. */
  GMPRT_FACT_ASSIGNED, /* The same. With no table: by some path that may apply to any. */
  GMPRT_FACT_FILLED,   /* Of a key: such a path assigns computed keys of what is under it. */
  GMPRT_FACT_ESCAPED,  /* Of a table. */
  GMPRT_FACT_RECORDED, /* Of a table: the image has all of it. */
  GMPRT_FACT_MODULE,   /* Of a module's number. */
  GMPRT_FACT_CHANGES   /* Of a table or a function. It leads to the set of its changed keys. */
} gmprt_lua_fact;

/* The code that some closures share. */
typedef struct gmprt_lua_routine {
  gmprt_lua_code *code; /* One reference. */
  gmprt_lua_paths paths;
} gmprt_lua_routine;

/* A read of something that each heap has its own of. */
typedef struct gmprt_lua_read {
  const void *subject; /* A module's table or function, or the globals. */
  gmprt_lua_text key;  /* None for an upvalue, or for the whole of a table. */
  int upvalue;         /* From 1. */
  const void *reader;  /* A function, or NULL. */
  int line;
  bool is_indirect; /* The table lies within one that has escaped. */
  bool is_by_sent;  /* The function that is sent makes it. */
} gmprt_lua_read;

/* A path of a closure's code, with the value of the path's root if that is known. */
typedef struct gmprt_lua_position {
  const gmprt_lua_routine *routine;
  const void *closure, *root;
  uint32_t path;
} gmprt_lua_position;

typedef struct gmprt_lua_work {
  enum {
    GMPRT_WORK_CALL,
    GMPRT_WORK_BIND,
    GMPRT_WORK_ESCAPE,
    GMPRT_WORK_READ_ALL,
    GMPRT_WORK_WITHIN,   /* It lies in a table that has escaped. */
    GMPRT_WORK_METACLASS /* The same, as the metatable of a class. */
  } kind;
  const void *value;
  const void *function; /* That is given the value, or that lets it go. */
  int number;           /* Of the parameter, or of the line. */
} gmprt_lua_work;

typedef struct gmprt_lua_loose_table {
  const void *table;
  size_t applied; /* How many of the loose paths have been. */
} gmprt_lua_loose_table;

typedef struct gmprt_lua_reach {
  lua_State *L;
  gmprt_lua_transfer *transfer;
  gmprt_lua_needs *needs;
  const void *globals;
  GMPRT_ARRAY(gmprt_lua_routine *) routines;
  GMPRT_ARRAY(gmprt_lua_work) work;
  GMPRT_ARRAY(gmprt_lua_position) loose_paths; /* Named, and not from an upvalue or a module. */
  GMPRT_ARRAY(gmprt_lua_loose_table) loose_tables;
  GMPRT_ARRAY(gmprt_lua_read) reads;
  GMPRT_ARRAY(uint32_t) modules;
  size_t foreign_tables; /* How many that no module owns have been looked into. */
} gmprt_lua_reach;

static inline lua_Integer gmprt_lua_fact_of(gmprt_lua_fact fact, const void *subject,
                                            uint64_t detail) {
  uint64_t word = gmprt_hash_word(&gmprt_hash_fixed_seed, (uintptr_t)subject * 16 + fact);
  return (lua_Integer)gmprt_hash_word(&gmprt_hash_fixed_seed, word ^ detail);
}

/* The detail for a key; 0 for any key. */
static inline uint64_t gmprt_lua_key_detail(gmprt_lua_text key) {
  return key.bytes ? gmprt_hash_bytes(&gmprt_hash_fixed_seed, key.bytes, key.length) : 0;
}

static inline bool gmprt_lua_is_fact(lua_State *L, gmprt_lua_fact fact, const void *subject,
                                     uint64_t detail) {
  bool is = lua_rawgeti(L, GMPRT_REACH_FACTS, gmprt_lua_fact_of(fact, subject, detail)) != LUA_TNIL;
  lua_pop(L, 1);
  return is;
}

/* Returns whether it is new. */
static inline bool gmprt_lua_learn_fact(lua_State *L, gmprt_lua_fact fact, const void *subject,
                                        uint64_t detail) {
  if (gmprt_lua_is_fact(L, fact, subject, detail))
    return false;
  lua_pushboolean(L, true);
  lua_rawseti(L, GMPRT_REACH_FACTS, gmprt_lua_fact_of(fact, subject, detail));
  return true;
}

/* Pushes a value that the search has kept, and returns its index. */
static inline int gmprt_lua_push_kept(lua_State *L, const void *address) {
  lua_rawgetp(L, GMPRT_REACH_VALUES, address);
  return lua_gettop(L);
}

/* stale_state.c: adds the needs of a finished search, and to the image what they depend on. */
void gmprt_lua_judge_reads(gmprt_lua_reach *r);

#endif
