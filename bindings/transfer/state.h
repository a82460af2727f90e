/* state.h: what a heap remembers about the values that have crossed, and how to get at it.
 *
 * Its Lua tables are the upvalues of one C closure, in which gmprt_lua_transfer_try runs a body.
 * Functions marked "Inside" may be called only from such a body, and may raise.
 */
#ifndef GMPRT_LUA_TRANSFER_STATE_H
#define GMPRT_LUA_TRANSFER_STATE_H

#include "transfer/message.h"
#include "transfer/standard.h"

/* Weak keys. A module or a field of one to its name, in the form of a NAME node; or a table to its
 * gmprt_lua_record. */
#define GMPRT_KNOWN lua_upvalueindex(1)
/* Weak values. An identity to this heap's table; a prototype's address to a closure of it. */
#define GMPRT_LIVING lua_upvalueindex(2)
/* A prototype's address to its code; a code's address to its factory. */
#define GMPRT_CODES lua_upvalueindex(3)
/* Tables that came from other heaps and may well come again, to their records. */
#define GMPRT_PINNED lua_upvalueindex(4)
#define GMPRT_LOADED lua_upvalueindex(5)
#define GMPRT_INDEX_KEY lua_upvalueindex(6) /* The string "__index". */

/* All of it belongs to the heap. */
typedef struct gmprt_lua_transfer {
  int closure; /* A reference in the registry; 0 until first needed. */
  int loss;    /* In the registry: the error for a message that is lost for lack of memory. */
  bool modules_scanned;                /* No module is known to have been loaded since. */
  uint64_t epoch;                      /* A snapshot of a class serves only within its epoch. */
  GMPRT_ARRAY(gmprt_lua_code *) codes; /* A reference to each that GMPRT_CODES mentions. */
  size_t code_bytes;
  size_t pinned_bytes, pinned_limit; /* The weight pinned since the last sweep, and its bound. */
  gmprt_link encoders;               /* All, so that none is lost if its goroutine never returns. */
  struct gmprt_lua_encoder *spare;   /* One of them that is not in use. */
  gmprt_link consuming;              /* Messages, for the same reason. */
  gmprt_lua_inherited_settings *child_settings; /* What the last child inherited. */
  lua_CFunction opener;
} gmprt_lua_transfer;

typedef int (*gmprt_lua_transfer_body)(lua_State *L, gmprt_lua_heap *heap, void *context);

/* Calls `body` with copies of the `count` values from `first` on. Returns false, with the error on
 * the stack, if that raised; or else true, with its results there. Never raises. */
bool gmprt_lua_transfer_try(lua_State *L, gmprt_lua_heap *heap, gmprt_lua_transfer_body body,
                            void *context, int first, int count);

/* lua_error, declared for what it is. */
static inline _Noreturn void gmprt_lua_throw(lua_State *L) {
  lua_error(L);
  __builtin_unreachable();
}

/* Raises Lua's own memory error. */
_Noreturn void gmprt_lua_out_of_memory(lua_State *L);

/* Whether that error is on top of the stack. */
bool gmprt_lua_is_out_of_memory(lua_State *L);

/* Returns the result of an allocation, or raises if that is NULL. */
static inline void *gmprt_lua_allocated(lua_State *L, void *block) {
  if (gmprt_unlikely(!block))
    gmprt_lua_out_of_memory(L);
  return block;
}

/* Adds an item to a GMPRT_ARRAY, or raises. */
#define gmprt_lua_append(L, array, item)                                                           \
  (gmprt_array_reserve(array, 1) ? (void)((array)->items[(array)->count++] = (item))               \
                                 : gmprt_lua_out_of_memory(L))

/* Inside. Whether the table at the absolute `index` has an __index of its own. */
static inline bool gmprt_lua_is_class_table(lua_State *L, int index) {
  lua_pushvalue(L, GMPRT_INDEX_KEY);
  bool is_class = lua_rawget(L, index) != LUA_TNIL;
  lua_pop(L, 1);
  return is_class;
}

/* Pushes a shallow copy of the table at the absolute `index`. */
void gmprt_lua_push_copy(lua_State *L, int index);

/* As lua_getfield, but raw. `index` is not relative to the top. */
static inline int gmprt_lua_raw_field(lua_State *L, int index, const char *name) {
  lua_pushstring(L, name);
  return lua_rawget(L, index);
}

/* codes.c */

/* Inside. Stores in `*out` a reference to the code of the Lua function at `index`. Returns false if
 * this heap has not looked at that prototype lately. */
bool gmprt_lua_code_of(lua_State *L, gmprt_lua_transfer *transfer, int index, gmprt_lua_code **out);

/* Inside. Pushes a new closure of `code`, whose upvalues have yet to be set. */
void gmprt_lua_push_closure(lua_State *L, gmprt_lua_transfer *transfer, gmprt_lua_code *code);

void gmprt_lua_codes_release(gmprt_lua_transfer *transfer);

/* identity.c */

/* A userdata that lives as long as a const table, a class or a metatable. */
typedef struct gmprt_lua_record {
  gmprt_lua_identity *identity; /* NULL once finalized. */
  gmprt_lua_snapshot *snapshot; /* One that holds the table, or NULL. */
  uint64_t epoch;               /* Of the snapshot. */
  bool is_const, is_original;
} gmprt_lua_record;

/* Inside. Gives the table at `index` a record, with `identity` or, if that is NULL, a new one. */
gmprt_lua_record *gmprt_lua_record_new(lua_State *L, int index, gmprt_lua_identity *identity);

void gmprt_lua_record_set_snapshot(gmprt_lua_transfer *transfer, gmprt_lua_record *record,
                                   gmprt_lua_snapshot *snapshot);

/* Inside. Keeps the copy at `index`, of about `weight` bytes, while its original seems to live. */
void gmprt_lua_pin(lua_State *L, gmprt_lua_transfer *transfer, int index, size_t weight);

/* names.c */

/* Inside. Learns the names of the modules that are new or, if `thorough`, of all. Returns whether
 * it learnt anything. */
bool gmprt_lua_scan_modules(lua_State *L, gmprt_lua_transfer *transfer, bool thorough);

/* A body. Learns the names of the standard C functions, so that they outlast being replaced. */
int gmprt_lua_scan_standard(lua_State *L, gmprt_lua_heap *heap, void *unused);

/* What is known of a table, a function or a userdata: at most one of these. */
typedef struct gmprt_lua_known {
  const char *module, *field; /* "" for the module itself. They last as the value does. */
  gmprt_lua_record *record;
} gmprt_lua_known;

/* Inside. `index` is not relative to the top. */
gmprt_lua_known gmprt_lua_look_up(lua_State *L, gmprt_lua_transfer *transfer, int index);

/* Inside. Pushes this heap's own module, or field of one. A `field` other than "" lies in a name,
 * as a NAME node holds it. May block. */
void gmprt_lua_push_named(lua_State *L, const char *module, const char *field);

bool gmprt_lua_is_own_module(const char *module);
bool gmprt_lua_is_in_every_heap(const char *module);

/* Inside. Names the function on top of the stack, unless it has a name. */
void gmprt_lua_give_name(lua_State *L, const char *module, const char *field);

/* capture.c */

/* Inside. Whether the upvalue that `variable` describes, whose value is at `index`, is an _ENV. */
bool gmprt_lua_is_environment(lua_State *L, const gmprt_lua_use *variable, int index);

/* Inside. Pushes what a function would read under `name` in the environment at `index`. */
int gmprt_lua_push_global(lua_State *L, int index, const char *name, size_t length);

/* encode.c */

void gmprt_lua_encoders_free(gmprt_lua_transfer *transfer);

#endif
