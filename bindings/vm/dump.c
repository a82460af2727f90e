/* dump.c: reading what lua_dump writes, and wrapping it for lua_load.
 *
 * Invariant: the reader trusts no byte, and its time and memory are in proportion to the dump.
 */
#include "vm/dump.h"

#include <limits.h>

#include "base/hash.h"

enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };
enum { ABSOLUTE_LINE = 0x80, LAST_DIGIT = GMPRT_LUA_55 ? 0 : 0x80 };
enum { LEAST_PROTOTYPE_SIZE = 14, MAX_NESTING = 250 }; /* Lua's compiler nests 200 deep. */

/* After the signature come the sizes of some types, and samples of them. */
#if GMPRT_LUA_55
static const char signature[] = LUA_SIGNATURE "\x55\x00\x19\x93\r\n\x1a\n";
enum {
  SAMPLES_SIZE = 4 + sizeof(int) + sizeof(uint32_t) + sizeof(lua_Integer) + sizeof(lua_Number)
};
#else
static const char signature[] = LUA_SIGNATURE "\x54\x00\x19\x93\r\n\x1a\n";
enum { SAMPLES_SIZE = 3 + sizeof(lua_Integer) + sizeof(lua_Number) };
#endif
enum { HEADER_SIZE = sizeof signature - 1 + SAMPLES_SIZE };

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

/* Seven bits a byte, most significant first. The eighth tells the last byte from the others. */
size_t gmprt_vm_take_number(reader *input) {
  size_t number = 0;
  unsigned digit;
  do {
    digit = take_byte(input);
    number = number << 7 | (digit & 0x7f);
  } while ((digit & 0x80) != LAST_DIGIT);
  return number;
}

/* The length of a list, which cannot have more items than there are bytes left. */
size_t gmprt_vm_take_count(reader *input) {
  size_t count = gmprt_vm_take_number(input);
  input->failed |= count > (size_t)(input->end - input->at);
  return input->failed ? 0 : count;
}

/* Lua 5.5 adds a terminator. There, a size of 0 comes before the number of an earlier string. */
text gmprt_vm_take_text(const gmprt_vm_dump *dump, reader *input) {
  size_t size = gmprt_vm_take_number(input);
  if (GMPRT_LUA_55 && size == 0) {
    size_t number = gmprt_vm_take_number(input);
    input->failed |= number > dump->strings.count;
    return number - 1 < dump->strings.count ? dump->strings.items[number - 1] : (text){0};
  }
  const char *bytes = size ? take(input, size - !GMPRT_LUA_55, 1) : NULL;
  return (text){bytes, bytes ? size - 1 : 0};
}

/* For the first pass, which numbers the strings. */
static text read_text(gmprt_vm_dump *dump) {
  const char *start = dump->input.at;
  text string = gmprt_vm_take_text(dump, &dump->input);
  if (string.bytes && string.bytes > start && GMPRT_LUA_55) {
    dump->exhausted |= !gmprt_array_reserve(&dump->strings, 1);
    if (!dump->exhausted)
      dump->strings.items[dump->strings.count++] = string;
  }
  return string;
}

/* Lua 5.5 begins a list of 32-bit words at a multiple of their size. */
static void skip_padding(gmprt_vm_dump *dump) {
  size_t offset = dump->size - (size_t)(dump->input.end - dump->input.at);
  take(&dump->input, -offset % (GMPRT_LUA_55 ? sizeof(uint32_t) : 1), 1);
}

/* It follows the number of its instruction. */
static int take_absolute_line(reader *input) {
  unsigned pair[2] = {0};
  if (GMPRT_LUA_55) {
    const char *bytes = take(input, 1, sizeof pair);
    if (bytes)
      memcpy(pair, bytes, sizeof pair);
  } else {
    gmprt_vm_take_number(input);
    pair[1] = (unsigned)gmprt_vm_take_number(input);
  }
  return (int)(pair[1] & INT_MAX);
}

static void read_constants(gmprt_vm_dump *dump, prototype *p) {
  p->first_constant = dump->constants.count;
  p->constant_count = gmprt_vm_take_count(&dump->input);
  dump->exhausted |= !gmprt_array_extend(&dump->constants, p->constant_count);
  for (size_t i = 0; i < p->constant_count && is_sound(dump); i++) {
    unsigned type = take_byte(&dump->input);
    if (type == CONSTANT_SHORT || type == CONSTANT_LONG)
      dump->constants.items[p->first_constant + i] = read_text(dump);
    else if (type == CONSTANT_INTEGER && GMPRT_LUA_55)
      gmprt_vm_take_number(&dump->input);
    else if (type == CONSTANT_INTEGER || type == CONSTANT_FLOAT)
      take(&dump->input, 1, type == CONSTANT_FLOAT ? sizeof(lua_Number) : sizeof(lua_Integer));
  }
}

static void read_debug_information(gmprt_vm_dump *dump, prototype *p) {
  reader *input = &dump->input;
  p->line_step_count = gmprt_vm_take_count(input);
  p->line_steps = take(input, p->line_step_count, 1);
  size_t absolute_line_count = gmprt_vm_take_count(input);
  if (absolute_line_count > 0)
    skip_padding(dump);
  p->absolute_lines = *input;
  for (size_t i = 0; i < absolute_line_count; i++)
    take_absolute_line(input);
  p->locals = *input;
  for (size_t locals = gmprt_vm_take_count(input); locals > 0; locals--) {
    read_text(dump);
    gmprt_vm_take_number(input);
    gmprt_vm_take_number(input);
  }
  size_t name_count = gmprt_vm_take_count(input);
  p->upvalue_names = *input;
  for (size_t i = 0; i < name_count; i++)
    read_text(dump);
  p->upvalue_names.end = input->at;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_NESTING bounds it. */
static void read_prototype(gmprt_vm_dump *dump, size_t index, int depth) {
  reader *input = &dump->input;
  prototype p = {0};
  if (!GMPRT_LUA_55)
    read_text(dump); /* The source's name. */
  p.line = (int)(gmprt_vm_take_number(input) & INT_MAX);
  gmprt_vm_take_number(input); /* The last line. */
  p.parameter_count = take_byte(input);
  take(input, 2, 1); /* Whether there are more, and the frame's size. */
  p.code_count = gmprt_vm_take_count(input);
  skip_padding(dump);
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
  if (GMPRT_LUA_55)
    read_text(dump); /* The source's name. */
  read_debug_information(dump, &p);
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

void gmprt_vm_dump_free(gmprt_vm_dump *dump) {
  free(dump->prototypes.items);
  free(dump->constants.items);
  free(dump->strings.items);
}

bool gmprt_lua_hash_dump(const char *bytes, size_t size, uint64_t *hash) {
  gmprt_vm_dump dump = gmprt_vm_dump_read(bytes, size);
  if (is_sound(&dump)) {
    const prototype *top = dump.prototypes.items;
    const char *rest = top->upvalues + top->upvalue_count * UPVALUE_SIZE;
    *hash = gmprt_hash_bytes(&gmprt_hash_fixed_seed, bytes, (size_t)(top->upvalues - bytes)) +
            2 * gmprt_hash_bytes(&gmprt_hash_fixed_seed, rest, (size_t)(bytes + size - rest));
  }
  gmprt_vm_dump_free(&dump);
  return is_sound(&dump);
}

static int next_line(const prototype *p, size_t pc, int line, reader *absolute_lines) {
  if (pc >= p->line_step_count)
    return GMPRT_LUA_NO_LINE;
  if ((unsigned char)p->line_steps[pc] != ABSOLUTE_LINE)
    return (int)(((unsigned)line + (unsigned)(signed char)p->line_steps[pc]) & INT_MAX);
  return take_absolute_line(absolute_lines);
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
#if GMPRT_LUA_55
  /* No upvalues; lines 0 to 0; no parameters; the frame's size; three instructions; padding. */
  const unsigned char opening[] = {0, 0, 0, 0, 0, registers, 3, 0};
  /* No constant or upvalue; one child. Leading zeros keep the child's padding right. */
  static const char lists[] = "\0\0\x80\x80\x01";
  static const char closing[] = "\x03=?\0\x03\x01\0\0\0\0\0"; /* The source; line 1; no names. */
  _Static_assert(HEADER_SIZE % 4 == 0 && (sizeof opening + sizeof lists - 1) % 4 == 1, "padding");
#else
  /* No upvalues; the source "=?", which stripped code inherits; lines 0 to 0; no parameters; the
   * frame's size; three instructions. */
  const unsigned char opening[] = {0, 0x83, '=', '?', 0x80, 0x80, 0, 0, registers, 0x83};
  static const char lists[] = "\x80\x80\x81";               /* No constant or upvalue; one child. */
  static const char closing[] = "\x83\x01\0\0\x80\x80\x80"; /* All on line 1; no names. */
#endif
  const uint32_t instructions[] = {OP_LOADNIL | (registers - 1U) << SHIFT_B, OP_CLOSURE,
                                   OP_RETURN | 1U << SHIFT_K | 2U << SHIFT_B};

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
