/* image.c: comparing an image with Lua's own structures, at about a nanosecond for each value.
 *
 * A table's entries were recorded in the order of lua_next, which is that of its array and then of
 * its nodes. One that Lua has rearranged only seems to differ, and the caller looks more closely.
 */
#include "vm/image.h"

const char gmprt_vm_image_nil = 0;

/* In all of these, `old` and `end` are places in the array of `image`. */

static inline bool holds(const gmprt_vm_table *image, size_t old, unsigned char tag,
                         const void *bits) {
  gmprt_vm_cell cell = gmprt_vm_array_cell(image, old);
  if (gmprt_likely(cell.tag == tag))
    return cell.as.pointer == bits || (tag & 15) == LUA_TBOOLEAN;
  return (tag & 15) == LUA_TNIL && cell.tag == LUA_TLIGHTUSERDATA &&
         cell.as.pointer == &gmprt_vm_image_nil;
}

static inline bool holds_cell(const gmprt_vm_table *image, size_t old, gmprt_vm_cell cell) {
  return holds(image, old, cell.tag, cell.as.pointer);
}

static inline bool holds_metatable(const gmprt_vm_table *image, size_t old,
                                   const gmprt_vm_table *table) {
  return holds(image, old, table->metatable ? GMPRT_VM_TABLE : LUA_TNIL, table->metatable);
}

static bool is_same_table(const gmprt_vm_table *table, const gmprt_vm_table *image, size_t old,
                          size_t end, size_t sequence_count) {
  size_t i = 0, array_size = gmprt_vm_array_size(table);
  if (!holds_metatable(image, old++, table) || sequence_count > array_size)
    return false;
  for (; i < sequence_count; i++)
    if (!holds_cell(image, old++, gmprt_vm_array_cell(table, i)))
      return false;
  for (; i < array_size; i++) {
    if (gmprt_vm_array_type(table, i) == LUA_TNIL)
      continue;
    if (old == end || *gmprt_vm_array_tag(image, old) != GMPRT_VM_INTEGER ||
        gmprt_vm_array_bits(image, old)->integer != (lua_Integer)i + 1 ||
        !holds_cell(image, old + 1, gmprt_vm_array_cell(table, i)))
      return false;
    old += 2;
  }
  const gmprt_vm_node *node = table->nodes;
  for (const gmprt_vm_node *last = node + ((size_t)1 << table->log_node_count); node < last;
       node++) {
    if ((node->value_tag & 15) == LUA_TNIL)
      continue;
    if (old == end || !holds(image, old, node->key_tag, node->key) ||
        !holds(image, old + 1, node->value_tag, node->value))
      return false;
    old += 2;
  }
  return old == end;
}

static bool is_same_entry(lua_State *L, gmprt_vm_cell subject, const gmprt_vm_table *image,
                          size_t old) {
  gmprt_vm_cell key = gmprt_vm_array_cell(image, old);
  if (subject.tag == GMPRT_VM_LUA_CLOSURE)
    return holds_cell(image, old + 1, *gmprt_vm_upvalue_of(subject.as.pointer, key.as.integer - 1));
  if (key.tag == LUA_TLIGHTUSERDATA)
    return holds_metatable(image, old + 1, subject.as.pointer);
  gmprt_vm_push_cell(L, &subject);
  gmprt_vm_push_cell(L, &key);
  lua_rawget(L, -2);
  bool is_same = holds_cell(image, old + 1, *gmprt_vm_cell_at(L, -1));
  gmprt_vm_pop(L, 2);
  return is_same;
}

static bool is_same_section(lua_State *L, const gmprt_vm_table *image, gmprt_vm_section section) {
  size_t first = (size_t)section.start - 1, end = (size_t)section.end - 1;
  size_t old = first + GMPRT_SECTION_CONTENTS;
  gmprt_vm_cell subject = gmprt_vm_array_cell(image, first);
  if (section.kind == GMPRT_SECTION_TABLE)
    return is_same_table(subject.as.pointer, image, old, end, (size_t)section.sequence_count);
  if (section.kind == GMPRT_SECTION_ENTRY)
    return is_same_entry(L, subject, image, old);
  for (size_t i = 0; old + i < end; i++)
    if (!holds_cell(image, old + i, *gmprt_vm_upvalue_of(subject.as.pointer, i)))
      return false;
  return true;
}

lua_Integer gmprt_vm_skip_unchanged(lua_State *L, int image, lua_Integer start, lua_Integer end) {
  const gmprt_vm_table *table = GMPRT_VM_DIRECT ? gmprt_vm_cell_at(L, image)->as.pointer : NULL;
  if (!table || gmprt_vm_array_size(table) < end - 1)
    return start;
  while (start + GMPRT_SECTION_CONTENTS <= end) {
    lua_Integer header = gmprt_vm_array_bits(table, start - 1 + GMPRT_SECTION_HEADER)->integer;
    gmprt_vm_section section = gmprt_vm_section_of(start, header);
    if (section.end > end || !is_same_section(L, table, section))
      break;
    start = section.end;
  }
  return start;
}
