/* dump.c: reading what lua_dump writes, and wrapping it for lua_load.
 *
 * Invariant: the reader trusts no byte, and its time and memory are in proportion to the dump.
 */
#include "vm/dump.h"

#include <limits.h>

#include "base/hash.h"

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };
enum { ABSOLUTE_LINE = 0x80, LAST_DIGIT = 0x80 };
enum { LEAST_PROTOTYPE_SIZE = 14, MAX_NESTING = 250 }; /* Lua's compiler nests 200 deep. */

static const char signature[] = LUA_SIGNATURE "\x54\x00\x19\x93\r\n\x1a\n";
#define HEADER_SIZE (sizeof signature - 1 + 3 + sizeof(lua_Integer) + sizeof(lua_Number))

static const char *take(reader *input, size_t count, size_t size) {
  const char *start = input->at;
  if (count > (size_t)(input->end - start) / size) {
    input->failed = true;
    input->at = input->end;
    return NULL;
  }
  input->at += count * size;
  return start;
}

static unsigned take_byte(reader *input) {
  const char *byte = take(input, 1, 1);
  return byte ? (unsigned char)*byte : LAST_DIGIT;
}

/* Seven bits a byte, most significant first. */
size_t gmprt_vm_take_number(reader *input) {
  size_t number = 0;
  unsigned digit;
  do {
    digit = take_byte(input);
    number = number << 7 | (digit & 0x7f);
  } while (!(digit & LAST_DIGIT));
  return number;
}

/* The length of a list, which cannot have more items than there are bytes left. */
size_t gmprt_vm_take_count(reader *input) {
  size_t count = gmprt_vm_take_number(input);
  input->failed |= count > (size_t)(input->end - input->at);
  return input->failed ? 0 : count;
}

text gmprt_vm_take_text(reader *input) {
  size_t size = gmprt_vm_take_number(input);
  const char *bytes = size ? take(input, size - 1, 1) : NULL;
  return (text){bytes, bytes ? size - 1 : 0};
}

static void read_constants(gmprt_vm_dump *dump, prototype *p) {
  p->first_constant = dump->constants.count;
  p->constant_count = gmprt_vm_take_count(&dump->input);
  dump->exhausted |= !gmprt_array_extend(&dump->constants, p->constant_count);
  for (size_t i = 0; i < p->constant_count && is_sound(dump); i++) {
    unsigned type = take_byte(&dump->input);
    if (type == CONSTANT_SHORT || type == CONSTANT_LONG)
      dump->constants.items[p->first_constant + i] = gmprt_vm_take_text(&dump->input);
    else if (type == CONSTANT_INTEGER || type == CONSTANT_FLOAT)
      take(&dump->input, 1, type == CONSTANT_FLOAT ? sizeof(lua_Number) : sizeof(lua_Integer));
  }
}

static void read_debug_information(reader *input, prototype *p) {
  p->line_step_count = gmprt_vm_take_count(input);
  p->line_steps = take(input, p->line_step_count, 1);
  size_t absolute_line_count = gmprt_vm_take_count(input);
  p->absolute_lines = *input;
  for (size_t i = 0; i < 2 * absolute_line_count; i++)
    gmprt_vm_take_number(input);
  p->locals = *input;
  for (size_t locals = gmprt_vm_take_count(input); locals > 0; locals--) {
    gmprt_vm_take_text(input);
    gmprt_vm_take_number(input);
    gmprt_vm_take_number(input);
  }
  size_t name_count = gmprt_vm_take_count(input);
  p->upvalue_names = *input;
  for (size_t i = 0; i < name_count; i++)
    gmprt_vm_take_text(input);
  p->upvalue_names.end = input->at;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_NESTING bounds it. */
static void read_prototype(gmprt_vm_dump *dump, size_t index, int depth) {
  reader *input = &dump->input;
  prototype p = {0};
  gmprt_vm_take_text(input); /* The source's name. */
  p.line = (int)(gmprt_vm_take_number(input) & INT_MAX);
  gmprt_vm_take_number(input); /* The last line. */
  p.parameter_count = take_byte(input);
  take(input, 2, 1); /* Whether there are more, and the frame's size. */
  p.code_count = gmprt_vm_take_count(input);
  p.code = take(input, p.code_count, sizeof(uint32_t));
  read_constants(dump, &p);
  p.upvalue_count = gmprt_vm_take_count(input);
  p.upvalues = take(input, p.upvalue_count, UPVALUE_SIZE);
  p.child_count = gmprt_vm_take_count(input);
  p.first_upvalue = dump->upvalue_count;
  dump->upvalue_count += p.upvalue_count;
  p.first_child = dump->prototypes.count;
  input->failed |= depth > MAX_NESTING || p.upvalue_count >= REGISTERS ||
                   p.first_child + p.child_count > dump->size / LEAST_PROTOTYPE_SIZE;
  dump->exhausted |= is_sound(dump) && !gmprt_array_extend(&dump->prototypes, p.child_count);
  for (size_t i = 0; i < p.child_count && is_sound(dump); i++)
    read_prototype(dump, p.first_child + i, depth + 1);
  read_debug_information(input, &p);
  dump->prototypes.items[index] = p;
}

gmprt_vm_dump gmprt_vm_dump_read(const char *bytes, size_t size) {
  gmprt_vm_dump dump = {.input = {bytes, bytes + size, false}, .size = size};
  const char *header = take(&dump.input, HEADER_SIZE + 1, 1);
  dump.input.failed |= header && memcmp(header, signature, sizeof signature - 1) != 0;
  dump.exhausted = !gmprt_array_extend(&dump.prototypes, 1);
  if (is_sound(&dump))
    read_prototype(&dump, 0, 0);
  return dump;
}

bool gmprt_lua_hash_dump(const char *bytes, size_t size, uint64_t *hash) {
  gmprt_vm_dump dump = gmprt_vm_dump_read(bytes, size);
  if (is_sound(&dump)) {
    const prototype *top = dump.prototypes.items;
    const char *rest = top->upvalues + top->upvalue_count * UPVALUE_SIZE;
    *hash = gmprt_hash_bytes(&gmprt_hash_fixed_seed, bytes, (size_t)(top->upvalues - bytes)) +
            2 * gmprt_hash_bytes(&gmprt_hash_fixed_seed, rest, (size_t)(bytes + size - rest));
  }
  free(dump.prototypes.items);
  free(dump.constants.items);
  return is_sound(&dump);
}

static int next_line(const prototype *p, size_t pc, int line, reader *absolute_lines) {
  if (pc >= p->line_step_count)
    return GMPRT_LUA_NO_LINE;
  if ((unsigned char)p->line_steps[pc] != ABSOLUTE_LINE)
    return (int)(((unsigned)line + (unsigned)(signed char)p->line_steps[pc]) & INT_MAX);
  gmprt_vm_take_number(absolute_lines);
  return (int)(gmprt_vm_take_number(absolute_lines) & INT_MAX);
}

instruction_notes *gmprt_vm_dump_notes(const prototype *p) {
  instruction_notes *notes = calloc(p->code_count + 1, sizeof *notes);
  reader absolute_lines = p->absolute_lines;
  int line = p->line;
  for (size_t pc = 0; notes && pc < p->code_count; pc++) {
    line = next_line(p, pc, line, &absolute_lines);
    notes[pc].line = line ? line : GMPRT_LUA_NO_LINE;
    size_t target = jump_target(p, pc);
    if (target <= pc)
      notes[target].jump_back = pc + 1;
    else if (target < p->code_count)
      notes[target].jump_forward = pc + 1;
  }
  return notes;
}

/* The factory: `local a, b, ...; return function() ... end`, made by wrapping the dump. */

/* No piece is empty, which Lua would take for the end. */
static const char *read_piece(lua_State *L, void *next, size_t *size) {
  (void)L;
  const text *piece = (*(const text **)next)++;
  *size = piece->length;
  return piece->bytes;
}

int gmprt_lua_code_load(lua_State *L, const gmprt_lua_code *code) {
  size_t count = (size_t)code->upvalue_count;
  unsigned char registers = count > 2 ? (unsigned char)count : 2;
  /* No upvalues; the source "=?", which stripped code inherits; lines 0 to 0; no parameters; the
   * frame's size; three instructions. */
  const unsigned char opening[] = {0, 0x83, '=', '?', 0x80, 0x80, 0, 0, registers, 0x83};
  const uint32_t instructions[] = {OP_LOADNIL | (registers - 1U) << SHIFT_B, OP_CLOSURE,
                                   OP_RETURN | 1U << SHIFT_K | 2U << SHIFT_B};
  static const char lists[] = "\x80\x80\x81";               /* No constant or upvalue; one child. */
  static const char closing[] = "\x83\x01\0\0\x80\x80\x80"; /* All on line 1; no names. */

  size_t body = HEADER_SIZE + 1, list = code->upvalues_at - 1;
  size_t rest = code->upvalues_at + count * UPVALUE_SIZE;
  char upvalues[1 + REGISTERS * UPVALUE_SIZE]; /* With the last byte of their number. */
  memcpy(upvalues, code->dump + list, rest - list);
  for (size_t i = 0; i < count; i++) {
    upvalues[1 + i * UPVALUE_SIZE] = 1; /* It is a register of the factory. */
    upvalues[2 + i * UPVALUE_SIZE] = (char)i;
  }

  const text pieces[] = {{code->dump, HEADER_SIZE},
                         {(const char *)opening, sizeof opening},
                         {(const char *)instructions, sizeof instructions},
                         {lists, sizeof lists - 1},
                         {code->dump + body, list - body},
                         {upvalues, rest - list},
                         {code->dump + rest, code->size - rest},
                         {closing, sizeof closing - 1},
                         {NULL, 0}};
  const text *next = pieces;
  return lua_load(L, read_piece, (void *)&next, "=gmp", "b");
}
