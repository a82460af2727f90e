/* layout.h: the leading fields of Lua's own structures, in 5.4 from 5.4.4 on and in 5.5.
 *
 * Only vm/ includes this. Nothing relies on it until check.c has compared every named field with
 * the running Lua. Fields that gmp never touches are named `unused`.
 *
 * Invariants:
 *   - An object is written only to a stack, which needs no write barrier.
 *   - The address of a cell on a stack is good until the next call into Lua.
 */
#ifndef GMPRT_VM_LAYOUT_H
#define GMPRT_VM_LAYOUT_H

#include <lua.h>

#include "base/base.h"

#define GMPRT_LUA_55 (LUA_VERSION_NUM >= 505)

/* The low four bits of a tag are the value's LUA_T type, the next two its variant, and the next
 * says whether it is collectable. */
enum {
  GMPRT_VM_TRUE = LUA_TBOOLEAN | 16,
  GMPRT_VM_INTEGER = LUA_TNUMBER,
  GMPRT_VM_FLOAT = LUA_TNUMBER | 16,
  GMPRT_VM_C_FUNCTION = LUA_TFUNCTION | 16,
  GMPRT_VM_SHORT_STRING = LUA_TSTRING | 64,
  GMPRT_VM_TABLE = LUA_TTABLE | 64,
  GMPRT_VM_USERDATA = LUA_TUSERDATA | 64,
  GMPRT_VM_LUA_CLOSURE = LUA_TFUNCTION | 64,
  GMPRT_VM_C_CLOSURE = LUA_TFUNCTION | 32 | 64
};

/* Value */
typedef union gmprt_vm_bits {
  void *pointer;
  lua_Integer integer;
  lua_Number number;
  lua_CFunction function;
} gmprt_vm_bits;

/* TValue: one value. */
typedef struct gmprt_vm_cell {
  gmprt_vm_bits as;
  unsigned char tag;
} gmprt_vm_cell;

/* CallInfo */
typedef struct gmprt_vm_frame {
  gmprt_vm_cell *function, *unused_top;
  struct gmprt_vm_frame *previous, *unused_next;
  const void *position; /* Of a Lua function: its next instruction. */
  intptr_t unused_continuation[2];
  int unused_count;
#if GMPRT_LUA_55
  uint32_t status; /* Its low byte is one more than the number of results wanted. */
#else
  short results_wanted;
  unsigned short unused_status;
#endif
} gmprt_vm_frame;

/* How many results the frame's caller takes; LUA_MULTRET for all. */
static inline int gmprt_vm_results_wanted(const gmprt_vm_frame *frame) {
#if GMPRT_LUA_55
  return (int)(frame->status & 0xff) - 1;
#else
  return frame->results_wanted;
#endif
}

/* global_State */
typedef struct gmprt_vm_global {
  void *unused_allocator[2];
#if GMPRT_LUA_55
  ptrdiff_t next_step; /* The state's size in bytes at which the collector takes its next step. */
  ptrdiff_t credit;    /* How far below that the size is. */
  ptrdiff_t unused_sizes[2];
#else
  size_t unused_debts[4];
#endif
  void *unused_strings;
  int unused_string_counts[2];
  gmprt_vm_cell registry, unused_nil;
  unsigned unused_seed;
  unsigned char unused_modes[GMPRT_LUA_55 ? 10 : 6];
  unsigned char collector_stops; /* Not zero in a finalizer, or once a script has stopped it. */
} gmprt_vm_global;

#define GMPRT_VM_HEADER                                                                            \
  void *unused_next_object;                                                                        \
  unsigned char unused_type, unused_mark

/* lua_State */
typedef struct gmprt_vm_thread {
  GMPRT_VM_HEADER;
#if GMPRT_LUA_55
  unsigned char allows_hooks, status;
#else
  unsigned char status, allows_hooks;
  unsigned short unused_frame_count;
#endif
  gmprt_vm_cell *top;
  gmprt_vm_global *global;
  gmprt_vm_frame *frame;
  void *unused_links[7];
  gmprt_vm_frame base;
  volatile lua_Hook hook;
  ptrdiff_t handler; /* Where the message handler lies, in bytes from `base.function`; or 0. */
  int unused_counters[GMPRT_LUA_55 ? 5 : 4];
  volatile int hook_mask;
} gmprt_vm_thread;

/* LClosure and CClosure */
typedef struct gmprt_vm_closure {
  GMPRT_VM_HEADER;
  unsigned char upvalue_count;
  void *unused_gray;
  const void *code;         /* A Lua function's prototype, or the C function. */
  gmprt_vm_cell upvalues[]; /* Of a C function. */
} gmprt_vm_closure;

/* UpVal */
typedef struct gmprt_vm_upvalue {
  GMPRT_VM_HEADER;
  gmprt_vm_cell *value;
} gmprt_vm_upvalue;

/* A Lua function has pointers where a C function has its values. */
static inline const gmprt_vm_cell *gmprt_vm_upvalue_of(const gmprt_vm_closure *closure, size_t i) {
  return ((gmprt_vm_upvalue *const *)(const void *)closure->upvalues)[i]->value;
}

/* TString, of the short kind. */
typedef struct gmprt_vm_string {
  GMPRT_VM_HEADER;
  unsigned char unused_extra, length;
  unsigned unused_hash;
  void *unused_chain;
  char text[];
} gmprt_vm_string;

/* UValue */
typedef union gmprt_vm_user_value {
  gmprt_vm_cell cell;
  LUAI_MAXALIGN;
} gmprt_vm_user_value;

/* Udata, with at least one user value. Its own bytes follow them. */
typedef struct gmprt_vm_userdata {
  GMPRT_VM_HEADER;
  unsigned short value_count;
  size_t size;
  void *unused_metatable, *unused_gray;
  gmprt_vm_user_value values[];
} gmprt_vm_userdata;

/* Node: one entry of a table's hash part. */
typedef struct gmprt_vm_node {
  void *value;
  unsigned char value_tag, key_tag;
  int unused_next;
  void *key;
} gmprt_vm_node;

/* Table */
typedef struct gmprt_vm_table {
  GMPRT_VM_HEADER;
  unsigned char flags, log_node_count;
  unsigned limit;
#if GMPRT_LUA_55
  gmprt_vm_bits *array; /* The values run down from here. Above lie an unsigned, then the tags. */
  gmprt_vm_node *nodes;
#else
  gmprt_vm_cell *array;
  gmprt_vm_node *nodes;
  void *last_free; /* NULL if the table has nothing but its array. */
#endif
  void *metatable;
} gmprt_vm_table;

static inline gmprt_vm_thread *gmprt_vm_thread_of(lua_State *L) {
  return (gmprt_vm_thread *)(void *)L;
}

static inline gmprt_vm_frame *gmprt_vm_frame_of(const lua_Debug *frame) {
  return (gmprt_vm_frame *)(void *)frame->i_ci;
}

static inline int gmprt_vm_cell_type(const gmprt_vm_cell *cell) { return cell->tag & 15; }

/* The value at an acceptable index other than the registry's; nil if there is none. */
static inline const gmprt_vm_cell *gmprt_vm_cell_at(lua_State *L, int index) {
  static const gmprt_vm_cell nil;
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  const gmprt_vm_cell *function = thread->frame->function;
  if (index > 0)
    return function + index < thread->top ? function + index : &nil;
  if (index > LUA_REGISTRYINDEX)
    return thread->top + index;
  const gmprt_vm_closure *closure = function->as.pointer;
  int number = LUA_REGISTRYINDEX - index;
  bool exists = function->tag == GMPRT_VM_C_CLOSURE && number <= closure->upvalue_count;
  return exists ? &closure->upvalues[number - 1] : &nil;
}

/* It copies field by field because, on a stack, Lua keeps something else in a cell's padding. */
static inline void gmprt_vm_copy_cell(gmprt_vm_cell *to, const gmprt_vm_cell *from) {
  to->as = from->as;
  to->tag = from->tag;
}

static inline void gmprt_vm_push_cell(lua_State *L, const gmprt_vm_cell *cell) {
  gmprt_vm_copy_cell(gmprt_vm_thread_of(L)->top++, cell);
}

/* A table's array part. Places in it count from 0. */

#if GMPRT_LUA_55

static inline unsigned gmprt_vm_array_size(const gmprt_vm_table *table) { return table->limit; }

static inline bool gmprt_vm_has_nodes(const gmprt_vm_table *table) { return !(table->flags & 64); }

static inline unsigned char *gmprt_vm_array_tag(const gmprt_vm_table *table, size_t place) {
  return (unsigned char *)table->array + sizeof(unsigned) + place;
}

static inline gmprt_vm_bits *gmprt_vm_array_bits(const gmprt_vm_table *table, size_t place) {
  return table->array - 1 - place;
}

#else

/* How many cells `array` has. With the top flag set, `limit` is a hint below a power of two. */
static inline unsigned gmprt_vm_array_size(const gmprt_vm_table *table) {
  bool is_exact = table->flags < 128 || (table->limit & (table->limit - 1)) == 0;
  return is_exact ? table->limit : 1U << (32 - __builtin_clz(table->limit));
}

static inline bool gmprt_vm_has_nodes(const gmprt_vm_table *table) { return table->last_free; }

static inline unsigned char *gmprt_vm_array_tag(const gmprt_vm_table *table, size_t place) {
  return &table->array[place].tag;
}

static inline gmprt_vm_bits *gmprt_vm_array_bits(const gmprt_vm_table *table, size_t place) {
  return &table->array[place].as;
}

#endif

static inline int gmprt_vm_array_type(const gmprt_vm_table *table, size_t place) {
  return *gmprt_vm_array_tag(table, place) & 15;
}

static inline gmprt_vm_cell gmprt_vm_array_cell(const gmprt_vm_table *table, size_t place) {
  return (gmprt_vm_cell){*gmprt_vm_array_bits(table, place), *gmprt_vm_array_tag(table, place)};
}

static inline void gmprt_vm_push_from_array(lua_State *L, const gmprt_vm_table *table,
                                            size_t place) {
  gmprt_vm_cell cell = gmprt_vm_array_cell(table, place);
  gmprt_vm_push_cell(L, &cell);
}

#endif
