/* layout.h: where Lua 5.4 keeps a few things, for the hot paths and for what its API does not show.
 *
 * A call into Lua's API costs some twenty instructions, and a channel operation would make six.
 * These structures name the leading fields of Lua's own, which are the same in every release
 * from 5.4.4. gmprt_lua_check_layout compares them with the running Lua before anything relies on
 * them.
 *
 * Invariants:
 *   - An object is written only to a stack, which needs no write barrier. Nothing here allocates.
 *   - The address of a cell on a stack is good until the next call into Lua.
 */
#ifndef GMPRT_LUA_LAYOUT_H
#define GMPRT_LUA_LAYOUT_H

#include <lua.h>

#include "base/base.h"

#define GMPRT_LUA_COLLECTABLE 64

/* The low four bits of a tag are the value's LUA_T type. */
typedef enum gmprt_lua_cell_tag {
  GMPRT_LUA_FALSE = LUA_TBOOLEAN,
  GMPRT_LUA_TRUE = LUA_TBOOLEAN | 16,
  GMPRT_LUA_INTEGER = LUA_TNUMBER,
  GMPRT_LUA_FLOAT = LUA_TNUMBER | 16,
  GMPRT_LUA_TABLE = LUA_TTABLE | GMPRT_LUA_COLLECTABLE,
  GMPRT_LUA_USERDATA = LUA_TUSERDATA | GMPRT_LUA_COLLECTABLE,
  GMPRT_LUA_CLOSURE = LUA_TFUNCTION | GMPRT_LUA_COLLECTABLE, /* Of a Lua function. */
  GMPRT_LUA_C_CLOSURE = LUA_TFUNCTION | 32 | GMPRT_LUA_COLLECTABLE
} gmprt_lua_cell_tag;

/* One value. */
typedef struct gmprt_lua_cell {
  union {
    void *pointer;
    lua_Integer integer;
    lua_Number number;
  } as;
  unsigned char tag;
} gmprt_lua_cell;

typedef struct gmprt_lua_frame {
  gmprt_lua_cell *function, *limit;
  struct gmprt_lua_frame *previous, *next;
  const void *position; /* Of a Lua function: its next instruction. */
  intptr_t continuation[2];
  int counts[2];
} gmprt_lua_frame;

typedef struct gmprt_lua_global {
  void *allocator[2];
  size_t debts[4];
  void *strings;
  int string_counts[2];
  gmprt_lua_cell registry, nil;
  unsigned seed;
  unsigned char modes[6];
  unsigned char collector_stops; /* Not zero in a finalizer, or once a script has stopped it. */
} gmprt_lua_global;

#define GMPRT_LUA_HEADER                                                                           \
  void *next_object;                                                                               \
  unsigned char type, mark

typedef struct gmprt_lua_thread {
  GMPRT_LUA_HEADER;
  unsigned char status, allows_hooks;
  unsigned short frame_count;
  gmprt_lua_cell *top;
  gmprt_lua_global *global;
  gmprt_lua_frame *frame;
  void *links[7];
  gmprt_lua_frame base;
  volatile lua_Hook hook;
  ptrdiff_t handler; /* Where the message handler lies, in bytes from `base.function`; or 0. */
  int counters[4];
  volatile int hook_mask;
} gmprt_lua_thread;

typedef struct gmprt_lua_closure {
  GMPRT_LUA_HEADER;
  unsigned char upvalue_count;
  void *gray;
  const void *code;          /* A Lua function's prototype, or the C function. */
  gmprt_lua_cell upvalues[]; /* Of a C function. */
} gmprt_lua_closure;

/* What lua_upvalueid points to. */
typedef struct gmprt_lua_upvalue {
  GMPRT_LUA_HEADER;
  gmprt_lua_cell *value; /* On a stack, or `closed` once its scope has ended. */
  gmprt_lua_cell closed;
} gmprt_lua_upvalue;

typedef union gmprt_lua_aligned_cell {
  gmprt_lua_cell cell;
  LUAI_MAXALIGN;
} gmprt_lua_aligned_cell;

/* One that has user values. Its own bytes follow them. */
typedef struct gmprt_lua_userdata {
  GMPRT_LUA_HEADER;
  unsigned short value_count;
  size_t size;
  void *metatable, *gray;
  gmprt_lua_aligned_cell values[];
} gmprt_lua_userdata;

/* One entry of a table's hash part. It is empty if its value's type is nil. */
typedef struct gmprt_lua_pair {
  void *value;
  unsigned char value_tag, key_tag;
  int next;
  void *key;
} gmprt_lua_pair;

typedef struct gmprt_lua_table {
  GMPRT_LUA_HEADER;
  unsigned char flags, log_node_count;
  unsigned limit;
  gmprt_lua_cell *array;
  gmprt_lua_pair *nodes;
  void *last_free; /* NULL if the table has nothing but its array. */
} gmprt_lua_table;

/* Raises unless all of this holds for the running Lua. */
void gmprt_lua_check_layout(lua_State *L);

static inline gmprt_lua_thread *gmprt_lua_thread_of(lua_State *L) {
  return (gmprt_lua_thread *)(void *)L;
}

/* Whether lua_close is calling the last finalizers. */
static inline bool gmprt_lua_state_is_closing(lua_State *L) {
  enum { STOPPED_FOR_CLOSING = 4 };
  return gmprt_lua_thread_of(L)->global->collector_stops & STOPPED_FOR_CLOSING;
}

static inline int gmprt_lua_cell_type(const gmprt_lua_cell *cell) { return cell->tag & 15; }

/* lua_gettop */
static inline int gmprt_lua_top(lua_State *L) {
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  return (int)(thread->top - thread->frame->function - 1);
}

/* The value at an acceptable index other than the registry's; nil if there is none. */
static inline const gmprt_lua_cell *gmprt_lua_cell_at(lua_State *L, int index) {
  static const gmprt_lua_cell nil;
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  const gmprt_lua_cell *function = thread->frame->function;
  if (index > 0)
    return function + index < thread->top ? function + index : &nil;
  if (index > LUA_REGISTRYINDEX)
    return thread->top + index;
  const gmprt_lua_closure *closure = function->as.pointer;
  int number = LUA_REGISTRYINDEX - index;
  bool exists = function->tag == GMPRT_LUA_C_CLOSURE && number <= closure->upvalue_count;
  return exists ? &closure->upvalues[number - 1] : &nil;
}

/* Field by field: on a stack, Lua keeps something else in a cell's padding. */
static inline void gmprt_lua_cell_copy(gmprt_lua_cell *to, const gmprt_lua_cell *from) {
  to->as = from->as;
  to->tag = from->tag;
}

/* The stack has room. */
static inline void gmprt_lua_push_cell(lua_State *L, const gmprt_lua_cell *cell) {
  gmprt_lua_cell_copy(gmprt_lua_thread_of(L)->top++, cell);
}

static inline void gmprt_lua_push_integer(lua_State *L, lua_Integer integer) {
  gmprt_lua_push_cell(L, &(gmprt_lua_cell){.as.integer = integer, .tag = GMPRT_LUA_INTEGER});
}

/* The bytes of a userdata, if the value is one of that size with that many user values; else NULL.
 */
static inline void *gmprt_lua_cell_bytes(const gmprt_lua_cell *cell, size_t size, int values) {
  gmprt_lua_userdata *userdata = cell->as.pointer;
  bool matches =
      cell->tag == GMPRT_LUA_USERDATA && userdata->size == size && userdata->value_count == values;
  return gmprt_likely(matches) ? &userdata->values[values] : NULL;
}

/* User value `number` of the userdata that has these bytes and `count` user values. */
static inline const gmprt_lua_cell *gmprt_lua_user_value(const void *bytes, int count, int number) {
  return &((const gmprt_lua_aligned_cell *)bytes - count + number - 1)->cell;
}

/* How many cells `array` has. With the top flag set, `limit` is only a hint below a power of two.
 */
static inline unsigned gmprt_lua_array_size(const gmprt_lua_table *table) {
  bool is_exact = table->flags < 128 || (table->limit & (table->limit - 1)) == 0;
  return is_exact ? table->limit : 1U << (32 - __builtin_clz(table->limit));
}

/* What identifies the code of the Lua function at `index`, which all its closures share. */
static inline const void *gmprt_lua_prototype(lua_State *L, int index) {
  return ((const gmprt_lua_closure *)lua_topointer(L, index))->code;
}

static inline gmprt_lua_frame *gmprt_lua_frame_of(const lua_Debug *frame) {
  return (gmprt_lua_frame *)(void *)frame->i_ci;
}

/* Moves `frame` to its caller's. Returns false if it had none, and is now under every call. */
static inline bool gmprt_lua_frame_to_caller(lua_Debug *frame) {
  frame->i_ci = (struct CallInfo *)(void *)gmprt_lua_frame_of(frame)->previous;
  return gmprt_lua_frame_of(frame)->previous != NULL;
}

/* The first value on a coroutine's stack, which lies under every call. */
static inline gmprt_lua_cell *gmprt_lua_bottom(lua_State *L) {
  return gmprt_lua_thread_of(L)->base.function + 1;
}

static inline const gmprt_lua_cell *gmprt_lua_handler_cell(const gmprt_lua_thread *thread) {
  return thread->base.function + (size_t)thread->handler / sizeof(gmprt_lua_cell);
}

/* Pushes the message handler that an error would meet now. Returns false if there is none. */
static inline bool gmprt_lua_push_handler(lua_State *L) {
  const gmprt_lua_thread *thread = gmprt_lua_thread_of(L);
  if (thread->handler)
    gmprt_lua_push_cell(L, gmprt_lua_handler_cell(thread));
  return thread->handler != 0;
}

/* lua_error, which that handler does not see. It still sees errors in <close> handlers. */
int gmprt_lua_raise_unhandled(lua_State *L);

/* For a hook that is about to raise. Lua would keep hooks off until the error has been caught. */
static inline void gmprt_lua_allow_hooks(lua_State *L) { gmprt_lua_thread_of(L)->allows_hooks = 1; }

#endif
