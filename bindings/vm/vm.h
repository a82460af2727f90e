/* vm.h: what gmp needs from the Lua interpreter beyond its ordinary API, or faster than that.
 *
 * Each operation has two implementations. The direct one reads and writes Lua's own structures,
 * since a call into the API costs some twenty instructions and a channel operation would make six.
 * The portable one uses the public API alone. It serves a Lua that a host has built its own way,
 * and each operation says where it can do less.
 *
 * Invariants:
 *   - The choice is made once for the process, before anything else here is called.
 *   - As with Lua's API, the caller makes sure that the stack has room.
 */
#ifndef GMPRT_VM_H
#define GMPRT_VM_H

#include <lauxlib.h>

#include "vm/layout.h"

extern bool gmprt_vm_is_direct;

/* Makes the choice, if that has not been done. It is the portable implementation if the running Lua
 * differs from layout.h, or GMP_PORTABLE_VM is set. May raise. */
void gmprt_vm_open(lua_State *L);

#define GMPRT_VM_DIRECT gmprt_likely(gmprt_vm_is_direct)

/* How many values a stack can hold. Lua 5.5 does not publish its limit. */
#ifdef LUAI_MAXSTACK
enum { GMPRT_VM_MAX_STACK = LUAI_MAXSTACK };
#else
enum { GMPRT_VM_MAX_STACK = 1000000 };
#endif

/* lua_newstate, with a seed for its hashes. */
lua_State *gmprt_vm_new_state(lua_Alloc allocate, void *context);

/* Pushes a string that refers to `text`, which ends with a zero. Calls `release` once nothing does,
 * even if this raises. Before Lua 5.5 it must not be called. */
void gmprt_vm_push_external(lua_State *L, const char *text, size_t length, lua_Alloc release,
                            void *context);

/* The stack. These do what their namesakes in Lua's API do. */

static inline int gmprt_vm_top(lua_State *L) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  return GMPRT_VM_DIRECT ? (int)(thread->top - thread->frame->function - 1) : lua_gettop(L);
}

/* An absent value counts as nil. */
static inline int gmprt_vm_type(lua_State *L, int index) {
  if (GMPRT_VM_DIRECT)
    return gmprt_vm_cell_type(gmprt_vm_cell_at(L, index));
  return lua_isnone(L, index) ? LUA_TNIL : lua_type(L, index);
}

/* None of the values is to be closed. */
static inline void gmprt_vm_pop(lua_State *L, int count) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_thread_of(L)->top -= count;
  else
    lua_pop(L, count);
}

/* Only lowers the top, and none of the values is to be closed. */
static inline void gmprt_vm_cut(lua_State *L, int top) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_thread_of(L)->top = gmprt_vm_thread_of(L)->frame->function + 1 + top;
  else
    lua_settop(L, top);
}

/* `index` is not the registry's. */
static inline void gmprt_vm_push_value(lua_State *L, int index) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_push_cell(L, gmprt_vm_cell_at(L, index));
  else
    lua_pushvalue(L, index);
}

/* Both indices are absolute. */
static inline void gmprt_vm_copy(lua_State *L, int from, int to) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_copy_cell(gmprt_vm_thread_of(L)->frame->function + to, gmprt_vm_cell_at(L, from));
  else
    lua_copy(L, from, to);
}

static inline void gmprt_vm_push_nil(lua_State *L) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_thread_of(L)->top++->tag = LUA_TNIL;
  else
    lua_pushnil(L);
}

static inline void gmprt_vm_push_nils(lua_State *L, int count) {
  if (!GMPRT_VM_DIRECT) {
    lua_settop(L, lua_gettop(L) + count);
    return;
  }
  gmprt_vm_cell *cells = gmprt_vm_thread_of(L)->top;
  gmprt_vm_thread_of(L)->top += count;
  for (int i = 0; i < count; i++)
    cells[i].tag = LUA_TNIL;
}

static inline void gmprt_vm_push_integer(lua_State *L, lua_Integer integer) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_push_cell(L, &(gmprt_vm_cell){.as.integer = integer, .tag = GMPRT_VM_INTEGER});
  else
    lua_pushinteger(L, integer);
}

static inline void gmprt_vm_push_number(lua_State *L, lua_Number number) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_push_cell(L, &(gmprt_vm_cell){.as.number = number, .tag = GMPRT_VM_FLOAT});
  else
    lua_pushnumber(L, number);
}

/* lua_pushcfunction, and lua_insert at the absolute `index`. No value above it is to be closed. */
static inline void gmprt_vm_insert_function(lua_State *L, int index, lua_CFunction function) {
  if (!GMPRT_VM_DIRECT) {
    lua_pushcfunction(L, function);
    lua_insert(L, index);
    return;
  }
  gmprt_vm_cell *place = gmprt_vm_thread_of(L)->frame->function + index;
  for (gmprt_vm_cell *cell = gmprt_vm_thread_of(L)->top++; cell > place; cell--)
    gmprt_vm_copy_cell(cell, cell - 1);
  gmprt_vm_copy_cell(place, &(gmprt_vm_cell){.as.function = function, .tag = GMPRT_VM_C_FUNCTION});
}

static inline void gmprt_vm_xmove(lua_State *from, lua_State *to, int count) {
  if (!GMPRT_VM_DIRECT) {
    lua_xmove(from, to, count);
    return;
  }
  const gmprt_vm_cell *cells = gmprt_vm_thread_of(from)->top -= count;
  for (int i = 0; i < count; i++)
    gmprt_vm_push_cell(to, &cells[i]);
}

/* Pushes on `to` a copy of the value at the absolute `index` of `from`, which has a slot to spare.
 * With `clears`, leaves nil in its place. */
static inline void gmprt_vm_xcopy(lua_State *from, int index, lua_State *to, bool clears) {
  if (GMPRT_VM_DIRECT) {
    gmprt_vm_cell *cell = gmprt_vm_thread_of(from)->frame->function + index;
    gmprt_vm_push_cell(to, cell);
    cell->tag = clears ? LUA_TNIL : cell->tag;
    return;
  }
  lua_pushvalue(from, index);
  lua_xmove(from, to, 1);
  if (clears) {
    lua_pushnil(from);
    lua_replace(from, index);
  }
}

/* Values */

bool gmprt_vm_to_scalar_portably(lua_State *L, int index, gmprt_value *value);

/* Converts a boolean, a number or a light userdata. Returns false for anything else. */
static inline bool gmprt_vm_to_scalar(lua_State *L, int index, gmprt_value *value) {
  if (!GMPRT_VM_DIRECT)
    return gmprt_vm_to_scalar_portably(L, index, value);
  const gmprt_vm_cell *cell = gmprt_vm_cell_at(L, index);
  if (cell->tag == GMPRT_VM_INTEGER)
    *value = gmprt_integer(cell->as.integer);
  else if (cell->tag == GMPRT_VM_FLOAT)
    *value = gmprt_float(cell->as.number);
  else if (gmprt_vm_cell_type(cell) == LUA_TBOOLEAN)
    *value = gmprt_boolean(cell->tag == GMPRT_VM_TRUE);
  else if (cell->tag == LUA_TLIGHTUSERDATA)
    *value = gmprt_pointer(cell->as.pointer);
  else
    return false;
  return true;
}

/* The reverse. NONE is nil. */
static inline void gmprt_vm_push_scalar(lua_State *L, gmprt_value value) {
  if (gmprt_likely(value.kind == GMPRT_INTEGER))
    gmprt_vm_push_integer(L, value.as.integer);
  else if (value.kind == GMPRT_NONE)
    gmprt_vm_push_nil(L);
  else if (value.kind == GMPRT_FLOAT)
    gmprt_vm_push_number(L, value.as.number);
  else if (value.kind == GMPRT_BOOLEAN)
    lua_pushboolean(L, value.as.integer != 0);
  else
    lua_pushlightuserdata(L, value.as.pointer);
}

/* The bytes of the value at `index` if it is a string, and not a number; else NULL. */
static inline const char *gmprt_vm_to_string(lua_State *L, int index, size_t *length) {
  const gmprt_vm_cell *cell = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, index) : NULL;
  if (cell && cell->tag == GMPRT_VM_SHORT_STRING) {
    const gmprt_vm_string *string = cell->as.pointer;
    *length = string->length;
    return string->text;
  }
  size_t size = 0; /* So that the caller's variable may stay in a register. */
  const char *text = gmprt_vm_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &size) : NULL;
  *length = size;
  return text;
}

/* The bytes of the value at `index`, if it is a full userdata of this size; else NULL. Ours have
 * `count` user values, and one with another number of them may give NULL too. */
static inline void *gmprt_vm_to_userdata(lua_State *L, int index, size_t size, int count) {
  if (!GMPRT_VM_DIRECT)
    return lua_type(L, index) == LUA_TUSERDATA && lua_rawlen(L, index) == size
               ? lua_touserdata(L, index)
               : NULL;
  const gmprt_vm_cell *cell = gmprt_vm_cell_at(L, index);
  gmprt_vm_userdata *userdata = cell->as.pointer;
  bool matches =
      cell->tag == GMPRT_VM_USERDATA && userdata->size == size && userdata->value_count == count;
  return gmprt_likely(matches) ? &userdata->values[count] : NULL;
}

/* What identifies the table, function, thread or full userdata at `index`. It is lua_topointer's
 * answer, but for a userdata. */
static inline const void *gmprt_vm_address(lua_State *L, int index) {
  return GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, index)->as.pointer : lua_topointer(L, index);
}

/* What identifies the code of the Lua function at `index`. Portably that is the closure itself, and
 * otherwise the prototype that all its closures share. */
static inline const void *gmprt_vm_prototype(lua_State *L, int index) {
  const gmprt_vm_closure *closure = lua_topointer(L, index);
  return GMPRT_VM_DIRECT ? closure->code : closure;
}

/* Tables */

/* A pinned table is one that the registry has under its own address. This pops a table, pins it and
 * returns that address. May raise, but runs no finalizer. */
static inline const void *gmprt_vm_pin(lua_State *L) {
  const void *address = lua_topointer(L, -1);
  lua_rawsetp(L, LUA_REGISTRYINDEX, address);
  return address;
}

static inline void gmprt_vm_unpin(lua_State *L, const void *address) {
  lua_pushnil(L);
  lua_rawsetp(L, LUA_REGISTRYINDEX, address);
}

static inline void gmprt_vm_push_pinned(lua_State *L, const void *address) {
  if (GMPRT_VM_DIRECT)
    gmprt_vm_push_cell(L, &(gmprt_vm_cell){{.pointer = (void *)address}, GMPRT_VM_TABLE});
  else
    lua_rawgetp(L, LUA_REGISTRYINDEX, address);
}

/* Pushes element `number` of a pinned table that was made with room for it. Needs two slots. */
static inline void gmprt_vm_push_element(lua_State *L, const void *address, size_t number) {
  if (GMPRT_VM_DIRECT) {
    gmprt_vm_cell cell = gmprt_vm_array_cell(address, number - 1);
    cell.tag = gmprt_vm_cell_type(&cell) == LUA_TNIL ? LUA_TNIL : cell.tag;
    gmprt_vm_push_cell(L, &cell);
    return;
  }
  lua_rawgetp(L, LUA_REGISTRYINDEX, address);
  lua_rawgeti(L, -1, (lua_Integer)number);
  lua_remove(L, -2);
}

/* Whether the table at `index` has a metatable. Needs one slot. */
static inline bool gmprt_vm_has_metatable(lua_State *L, int index) {
  if (GMPRT_VM_DIRECT)
    return ((const gmprt_vm_table *)gmprt_vm_cell_at(L, index)->as.pointer)->metatable;
  int top = lua_gettop(L);
  bool has = lua_getmetatable(L, index);
  lua_settop(L, top);
  return has;
}

/* Walks the table at the absolute `index`, which is on top of the stack at first, when `*cursor` is
 * 0. Leaves the next key and value above it, in lua_next's order; or nothing, and returns false. */
static inline bool gmprt_vm_next(lua_State *L, int index, size_t *cursor) {
  if (!GMPRT_VM_DIRECT) {
    lua_settop(L, index + 1);
    return lua_next(L, index);
  }
  gmprt_vm_cut(L, index);
  const gmprt_vm_table *table = gmprt_vm_cell_at(L, -1)->as.pointer;
  size_t in_array = gmprt_vm_array_size(table);
  while (*cursor < in_array) {
    gmprt_vm_cell value = gmprt_vm_array_cell(table, (*cursor)++);
    if (gmprt_vm_cell_type(&value) != LUA_TNIL) {
      gmprt_vm_push_integer(L, (lua_Integer)*cursor);
      gmprt_vm_push_cell(L, &value);
      return true;
    }
  }
  while (*cursor - in_array < (size_t)1 << table->log_node_count) {
    const gmprt_vm_node *node = &table->nodes[(*cursor)++ - in_array];
    gmprt_vm_cell value = {{.pointer = node->value}, node->value_tag};
    if (gmprt_vm_cell_type(&value) != LUA_TNIL) {
      gmprt_vm_push_cell(L, &(gmprt_vm_cell){{.pointer = node->key}, node->key_tag});
      gmprt_vm_push_cell(L, &value);
      return true;
    }
  }
  return false;
}

/* The length of the table at `index` if it is known to have nothing but an array part; else -1. */
static inline lua_Integer gmprt_vm_array_length(lua_State *L, int index) {
  const gmprt_vm_table *table = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, index)->as.pointer : NULL;
  if (!table || gmprt_vm_has_nodes(table))
    return -1;
  unsigned count = gmprt_vm_array_size(table);
  while (count > 0 && gmprt_vm_array_type(table, count - 1) == LUA_TNIL)
    count--;
  return count;
}

/* How many elements the array part of the table at `index` has room for. Portably, a guess that is
 * above what table.pack gives in practice. */
static inline size_t gmprt_vm_array_room(lua_State *L, int index) {
  return GMPRT_VM_DIRECT ? gmprt_vm_array_size(gmprt_vm_cell_at(L, index)->as.pointer) : 1 << 16;
}

/* Whether more than `longest` number keys of the table at the absolute index `table` would share a
 * chain in a copy that lua_createtable has sized. May raise. (collisions.c) */
bool gmprt_vm_has_long_chain(lua_State *L, int table, size_t sequence, size_t pairs,
                             uint16_t longest);

/* Gives the table on top of the stack that `length`, whatever holes it has below. It was made with
 * room for just so many elements, which in Lua 5.4 is enough. If the last is nil, it cannot. */
void gmprt_vm_span_holes(lua_State *L, lua_Integer length);

/* The type of an element of the table at `index`. */
static inline int gmprt_vm_element_type(lua_State *L, int index, lua_Integer number) {
  const gmprt_vm_table *table = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, index)->as.pointer : NULL;
  if (table && (lua_Unsigned)number - 1 < table->limit)
    return gmprt_vm_array_type(table, (size_t)number - 1);
  int type = lua_rawgeti(L, index, number);
  lua_pop(L, 1);
  return type;
}

/* Pushes the elements from 1 to `count` of the table at the absolute `index`. */
static inline void gmprt_vm_push_elements(lua_State *L, int index, int count) {
  const gmprt_vm_table *table = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, index)->as.pointer : NULL;
  int in_array = table ? (int)gmprt_vm_array_size(table) : 0;
  for (int i = 0; i < count; i++) {
    if (gmprt_likely(i < in_array))
      gmprt_vm_push_from_array(L, table, (size_t)i);
    else
      lua_rawgeti(L, index, i + 1);
  }
}

/* Whether element `number` of a pinned table is not nil, where that may be a weak reference. It was
 * made with room for the element. */
static inline bool gmprt_vm_has_element(lua_State *L, const void *address, size_t number) {
  if (GMPRT_VM_DIRECT)
    return gmprt_vm_array_type(address, number - 1) != LUA_TNIL;
  lua_rawgetp(L, LUA_REGISTRYINDEX, address);
  bool has = lua_rawgeti(L, -1, (lua_Integer)number) != LUA_TNIL;
  lua_pop(L, 2);
  return has;
}

/* Calls `visit` with the bytes of each key of the table on top of the stack. The keys are userdata
 * with `count` user values, and the values are `true`. */
static inline void gmprt_vm_each_userdata_key(lua_State *L, int count,
                                              void (*visit)(void *bytes, void *context),
                                              void *context) {
  if (!GMPRT_VM_DIRECT) {
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
      visit(lua_touserdata(L, -2), context);
    return;
  }
  const gmprt_vm_table *table = lua_topointer(L, -1);
  for (size_t i = 0; i < (size_t)1 << table->log_node_count; i++)
    if (table->nodes[i].value_tag == GMPRT_VM_TRUE)
      visit(&((gmprt_vm_userdata *)table->nodes[i].key)->values[count], context);
}

/* Slots: the elements of a table that is the first user value of the userdata at `index`. They are
 * filled in order from 1 and never emptied, so Lua keeps them all in the table's array. */

static inline const gmprt_vm_cell *gmprt_vm_slot_table(lua_State *L, int index) {
  return &((const gmprt_vm_userdata *)gmprt_vm_cell_at(L, index)->as.pointer)->values[0].cell;
}

static inline const gmprt_vm_table *gmprt_vm_table_with_slot(lua_State *L, int index,
                                                             lua_Integer slot) {
  const gmprt_vm_table *table = gmprt_vm_slot_table(L, index)->as.pointer;
  gmprt_assert(slot <= gmprt_vm_array_size(table));
  return table;
}

/* Stores the value at the absolute index `from`. If the slot `is_used`, returns the integer that it
 * held; otherwise 0. May raise, but runs no finalizer. */
static inline lua_Integer gmprt_vm_fill_slot(lua_State *L, int index, lua_Integer slot,
                                             bool is_used, int from) {
  lua_Integer held;
  if (GMPRT_VM_DIRECT) {
    held = is_used
               ? gmprt_vm_array_bits(gmprt_vm_table_with_slot(L, index, slot), slot - 1)->integer
               : 0;
    gmprt_vm_push_cell(L, gmprt_vm_slot_table(L, index));
    gmprt_vm_push_cell(L, gmprt_vm_cell_at(L, from));
  } else {
    lua_getiuservalue(L, index, 1);
    lua_rawgeti(L, -1, slot);
    held = lua_tointeger(L, -1);
    lua_copy(L, from, -1);
  }
  lua_rawseti(L, -2, slot);
  gmprt_vm_pop(L, 1);
  return held;
}

/* Pushes the slot's value, and stores `integer` in its place. Never raises. */
static inline void gmprt_vm_take_slot(lua_State *L, int index, lua_Integer slot,
                                      lua_Integer integer) {
  if (GMPRT_VM_DIRECT) {
    const gmprt_vm_table *table = gmprt_vm_table_with_slot(L, index, slot);
    gmprt_vm_bits *bits = gmprt_vm_array_bits(table, slot - 1);
    unsigned char *tag = gmprt_vm_array_tag(table, slot - 1);
    gmprt_vm_push_cell(L, &(gmprt_vm_cell){*bits, *tag});
    bits->integer = integer;
    *tag = GMPRT_VM_INTEGER;
    return;
  }
  lua_getiuservalue(L, index, 1);
  lua_rawgeti(L, -1, slot);
  lua_pushinteger(L, integer);
  lua_rawseti(L, -3, slot);
  lua_remove(L, -2);
}

/* Threads */

static inline int gmprt_vm_status(lua_State *L) {
  return GMPRT_VM_DIRECT ? gmprt_vm_thread_of(L)->status : lua_status(L);
}

static inline lua_Hook gmprt_vm_hook(lua_State *L) {
  return GMPRT_VM_DIRECT ? gmprt_vm_thread_of(L)->hook : lua_gethook(L);
}

enum { GMPRT_VM_PREFETCH_STAGES = 3 };

/* Fetches what resuming `L` will touch. Each stage follows pointers that the one above fetched. */
static inline void gmprt_vm_prefetch(lua_State *L, int stage) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  if (stage == GMPRT_VM_PREFETCH_STAGES) {
    gmprt_prefetch(thread, sizeof *thread + GMPRT_CACHE_LINE / 2);
  } else if (GMPRT_VM_DIRECT) {
    __builtin_prefetch(stage == 2 ? thread->frame : thread->frame->previous);
    __builtin_prefetch(stage == 2 ? thread->top - 1 : thread->base.function);
  }
}

/* Whether `L` may be running a hook or a finalizer. Portably it always may. */
static inline bool gmprt_vm_may_be_in_hook(lua_State *L) {
  return !GMPRT_VM_DIRECT || !gmprt_vm_thread_of(L)->allows_hooks;
}

/* A byte that is not zero whenever a finalizer may be running. Portably one always may. */
const unsigned char *gmprt_vm_finalizer_flag(lua_State *L);

/* Runs a coroutine's pending <close> variables. Returns its status, with any error on its stack.
 * From Lua 5.5 on the two may be the same thread, and then this returns to its resumer instead. */
int gmprt_vm_close_thread(lua_State *coroutine, lua_State *from);

/* A coroutine's root is the first value on its stack, which lies under every call. The public API
 * cannot reach that, so portably it has to be set as well, which may raise. The first pops the new
 * root from `L`; the second pushes the root there, or nil. */
void gmprt_vm_set_root(lua_State *L, lua_State *coroutine);
void gmprt_vm_push_root(lua_State *L, lua_State *coroutine);

/* Frames */

/* What identifies a frame while it is on the stack. */
static inline const void *gmprt_vm_frame_id(const lua_Debug *frame) { return frame->i_ci; }

/* The same for the innermost frame of `L`; NULL if it has none. */
static inline const void *gmprt_vm_innermost_frame(lua_State *L) {
  const gmprt_vm_thread *thread = gmprt_vm_thread_of(L);
  lua_Debug frame;
  if (GMPRT_VM_DIRECT)
    return thread->frame == &thread->base ? NULL : thread->frame;
  return lua_getstack(L, 0, &frame) ? frame.i_ci : NULL;
}

/* lua_getstack, for a `frame` that is at the level before. That takes constant time, though not
 * portably. */
bool gmprt_vm_next_frame(lua_State *L, int level, lua_Debug *frame);

#define gmprt_vm_each_frame(L, first, frame)                                                       \
  for (int level = (first);                                                                        \
       level == (first) ? lua_getstack(L, level, frame) : gmprt_vm_next_frame(L, level, frame);    \
       level++)

/* Sets `frame` so that its locals are the values under the first call. Portably returns false. */
bool gmprt_vm_base_frame(lua_State *L, lua_Debug *frame);

/* The instruction of the Lua function that has called the running one. NULL if the caller is a C
 * function, and portably. */
static inline const void *gmprt_vm_call_site(lua_State *L) {
  const gmprt_vm_frame *caller = GMPRT_VM_DIRECT ? gmprt_vm_thread_of(L)->frame->previous : NULL;
  return caller && caller->function->tag == GMPRT_VM_LUA_CLOSURE ? caller->position : NULL;
}

/* Whether the caller of the running C function takes any result. Portably it always may. */
static inline bool gmprt_vm_results_are_wanted(lua_State *L) {
  return !GMPRT_VM_DIRECT || gmprt_vm_results_wanted(gmprt_vm_thread_of(L)->frame) != 0;
}

/* Where a frame of a Lua function stands in its code: its instruction, or portably its line. It is
 * never 0. */
typedef uintptr_t gmprt_vm_position;
gmprt_vm_position gmprt_vm_position_of(lua_State *L, lua_Debug *frame);

/* For a line event in a frame that was last seen at `last`: whether it has come by a loop's back
 * edge. Portably, a statement that spans the whole of a loop's lines may pass for one too. */
bool gmprt_vm_went_back(lua_State *L, lua_Debug *frame, gmprt_vm_position last);

/* The collector (gc.c) */

/* By how many percent of the live data the state must have grown for a cycle to begin, plus 100. */
int gmprt_vm_gc_pause(lua_State *L);

/* Puts the collector in incremental mode. Returns whether it was not. */
bool gmprt_vm_gc_make_incremental(lua_State *L);

/* Does about 0.1 ms of an incremental cycle. Returns whether that has ended it. `kilobytes` is
 * about the credit that will follow. */
bool gmprt_vm_gc_small_step(lua_State *L, int64_t kilobytes);

/* After a small step: lets so many kilobytes be allocated before Lua takes a step by itself. On
 * Lua 5.5 it is portably no more than 384 while a cycle is under way. */
void gmprt_vm_gc_give_credit(lua_State *L, int64_t kilobytes);

/* Errors (handler.c)
 *
 * Portably, the only message handlers that can be found are those of xpcall, and `scope_handler`
 * where a C function has it among its first few values. */

/* For gmprt_vm_open: remembers the standard pcall and xpcall. */
void gmprt_vm_learn_pcall(lua_State *L);

/* Pushes the message handler that an error would meet now. Returns false if there is none. */
bool gmprt_vm_push_handler(lua_State *L, lua_CFunction scope_handler);

/* lua_error, which that handler does not see. It still sees errors in <close> handlers. */
int gmprt_vm_raise_unhandled(lua_State *L, lua_CFunction scope_handler);

/* For a hook that is about to raise: Lua would keep hooks off while the message handler runs.
 * Portably that cannot be helped, and this returns false. */
bool gmprt_vm_allow_hooks(lua_State *L);

/* lua_pcall, with no results, for a C function that takes something over unless it raises. Returns
 * whether it did so. A hook that raised as the function returned, as Ctrl-C's does, must not pass
 * for its failure: no hook runs meanwhile or, portably, this raises that error. */
bool gmprt_vm_pcall_unhooked(lua_State *L, int count);

/* From another thread. `L` may be running or even freed, so `copy` reads its memory, and
 * returns false where there is none. */

typedef bool (*gmprt_vm_copier)(void *to, const void *from, size_t size);

/* Whether `L` seems to be in a C function. Portably that is assumed, unless `L` is a main thread
 * that runs nothing. */
bool gmprt_vm_seems_in_c(lua_State *L, bool is_main_thread, gmprt_vm_copier copy);

/* Gives `L`, which is alive, a return hook if its hook is NULL or `idle_hook`. */
void gmprt_vm_set_return_hook(lua_State *L, lua_Hook hook, lua_Hook idle_hook,
                              gmprt_vm_copier copy);

/* What a value holds, as the collector would find it (contents.c). A walk begins with this. */
typedef struct gmprt_lua_visitor {
  lua_State *L;
  void (*visit)(struct gmprt_lua_visitor *visitor); /* Pops one value from `L`. */
  bool skips_weak;
} gmprt_lua_visitor;

/* Visits what the value at the absolute `index` holds, but not its metatable. May raise. */
void gmprt_lua_visit_contents(gmprt_lua_visitor *visitor, int index);

/* Visits the locals and extra arguments of a frame of `thread`, and with `all` its temporaries. */
void gmprt_lua_visit_locals(gmprt_lua_visitor *visitor, lua_State *thread, const lua_Debug *frame,
                            bool all);

#endif
