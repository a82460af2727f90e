/* image.c: comparing an image with Lua's own structures, at about a nanosecond for each value.
 *
 * A table's entries were recorded in the order of lua_next, which is that of its array and then of
 * its nodes. One that Lua has rearranged only seems to differ, and the caller looks more closely.
 */
#include "vm/image.h"

const char gmprt_vm_image_nil = 0;

static inline bool holds(const gmprt_vm_cell *old, unsigned char tag, const void *bits) {
  if (gmprt_likely(old->tag == tag))
    return old->as.pointer == bits || (tag & 15) == LUA_TBOOLEAN;
  return (tag & 15) == LUA_TNIL && old->tag == LUA_TLIGHTUSERDATA &&
         old->as.pointer == &gmprt_vm_image_nil;
}

static inline bool holds_cell(const gmprt_vm_cell *old, const gmprt_vm_cell *cell) {
  return holds(old, cell->tag, cell->as.pointer);
}

static inline bool holds_metatable(const gmprt_vm_cell *old, const gmprt_vm_table *table) {
  return holds(old, table->metatable ? GMPRT_VM_TABLE : LUA_TNIL, table->metatable);
}

static bool is_same_table(const gmprt_vm_table *table, const gmprt_vm_cell *old,
                          const gmprt_vm_cell *end, size_t sequence_count) {
  if (!holds_metatable(old++, table))
    return false;
  size_t i = 0, array_size = gmprt_vm_array_size(table);
  for (; i < sequence_count; i++)
    if (i >= array_size || !holds_cell(old++, &table->array[i]))
      return false;
  for (; i < array_size; i++) {
    if (gmprt_vm_cell_type(&table->array[i]) == LUA_TNIL)
      continue;
    if (old == end || old->tag != GMPRT_VM_INTEGER || old->as.integer != (lua_Integer)i + 1 ||
        !holds_cell(old + 1, &table->array[i]))
      return false;
    old += 2;
  }
  const gmprt_vm_node *node = table->nodes;
  for (const gmprt_vm_node *last = node + ((size_t)1 << table->log_node_count); node < last;
       node++) {
    if ((node->value_tag & 15) == LUA_TNIL)
      continue;
    if (old == end || !holds(old, node->key_tag, node->key) ||
        !holds(old + 1, node->value_tag, node->value))
      return false;
    old += 2;
  }
  return old == end;
}

static bool is_same_entry(lua_State *L, const gmprt_vm_cell *subject, const gmprt_vm_cell *key) {
  if (subject->tag == GMPRT_VM_LUA_CLOSURE)
    return holds_cell(key + 1, gmprt_vm_upvalue_of(subject->as.pointer, key->as.integer - 1));
  if (key->tag == LUA_TLIGHTUSERDATA)
    return holds_metatable(key + 1, subject->as.pointer);
  gmprt_vm_push_cell(L, subject);
  gmprt_vm_push_cell(L, key);
  lua_rawget(L, -2);
  bool is_same = holds_cell(key + 1, gmprt_vm_cell_at(L, -1));
  gmprt_vm_pop(L, 2);
  return is_same;
}

static bool is_same_section(lua_State *L, const gmprt_vm_cell *subject, gmprt_vm_section section) {
  const gmprt_vm_cell *old = subject + GMPRT_SECTION_CONTENTS;
  const gmprt_vm_cell *end = subject + (section.end - section.start);
  if (section.kind == GMPRT_SECTION_TABLE)
    return is_same_table(subject->as.pointer, old, end, (size_t)section.sequence_count);
  if (section.kind == GMPRT_SECTION_ENTRY)
    return is_same_entry(L, subject, old);
  for (size_t i = 0; old + i < end; i++)
    if (!holds_cell(old + i, gmprt_vm_upvalue_of(subject->as.pointer, i)))
      return false;
  return true;
}

lua_Integer gmprt_vm_skip_unchanged(lua_State *L, int image, lua_Integer start, lua_Integer end) {
  const gmprt_vm_table *table = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, image)->as.pointer : NULL;
  if (!table || gmprt_vm_array_size(table) < end - 1)
    return start;
  while (start + GMPRT_SECTION_CONTENTS <= end) {
    const gmprt_vm_cell *subject = &table->array[start - 1];
    gmprt_vm_section section = gmprt_vm_section_of(start, subject[GMPRT_SECTION_HEADER].as.integer);
    if (section.end > end || !is_same_section(L, subject, section))
      break;
    start = section.end;
  }
  return start;
}
