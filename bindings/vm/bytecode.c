/* bytecode.c: all that gmp knows of Lua 5.4's bytecode: the dump format and the instructions.
 *
 * Invariants:
 *   - The reader trusts no byte, and its time and memory are in proportion to the dump.
 *   - Every assignment to an upvalue, and every use of a global by name, is found. Changes to
 *     fields are followed through indexing and local variables, but not through calls.
 */
#include "vm/bytecode.h"

#include <limits.h>

/* Instructions. Those that are not named here write register A, and do nothing else of interest. */

enum {
  OP_MOVE = 0,
  OP_LOADI = 1,
  OP_LOADK = 3,
  OP_LOADKX = 4,
  OP_LOADNIL = 8,
  OP_GETUPVAL = 9,
  OP_SETUPVAL = 10,
  OP_GETTABUP = 11,
  OP_GETTABLE = 12,
  OP_GETI = 13,
  OP_GETFIELD = 14,
  OP_SETTABUP = 15,
  OP_SETTABLE = 16,
  OP_SETI = 17,
  OP_SETFIELD = 18,
  OP_MMBIN = 46,
  OP_MMBINK = 48,
  OP_NOT = 51,
  OP_CLOSE = 54,
  OP_JMP = 56,
  OP_EQ = 57,
  OP_TEST = 66,
  OP_TESTSET = 67,
  OP_CALL = 68,
  OP_RETURN = 70,
  OP_RETURN1 = 72,
  OP_FORLOOP = 73,
  OP_FORPREP = 74,
  OP_TFORPREP = 75,
  OP_TFORLOOP = 77,
  OP_SETLIST = 78,
  OP_CLOSURE = 79,
  OP_VARARG = 80
};

enum { SHIFT_A = 7, SHIFT_K = 15, SHIFT_B = 16, SHIFT_C = 24, JUMP_BIAS = (1 << 24) - 1 };
enum { CONSTANT_INTEGER = 3, CONSTANT_FLOAT = 19, CONSTANT_SHORT = 4, CONSTANT_LONG = 20 };
enum { REGISTERS = 256, UPVALUE_SIZE = 3, ABSOLUTE_LINE = 0x80, LAST_DIGIT = 0x80 };
enum { LEAST_PROTOTYPE_SIZE = 14, MAX_NESTING = 250 }; /* Lua's compiler nests 200 deep. */

static const char signature[] = LUA_SIGNATURE "\x54\x00\x19\x93\r\n\x1a\n";
#define HEADER_SIZE (sizeof signature - 1 + 3 + sizeof(lua_Integer) + sizeof(lua_Number))

static int opcode(uint32_t instruction) { return (int)(instruction & 0x7f); }

static bool is_between(int op, int first, int last) { return op >= first && op <= last; }
static bool is_test(uint32_t word) { return is_between(opcode(word), OP_EQ, OP_TESTSET); }

/* Reading */

typedef gmprt_lua_text text;

typedef struct reader {
  const char *at, *end;
  bool failed;
} reader;

/* Where the value of a register or an upvalue came from. */
typedef struct origin {
  enum { UNKNOWN, CONSTANT, VARIABLE, WITHIN } kind;
  size_t index; /* Of a constant; or the use that it is the value of, or lies within. */
  size_t pc;    /* When the register got it. */
  bool is_copy; /* Of an upvalue: it is our own local, so assigning it changes nothing outside. */
  size_t local; /* Of an upvalue: which local of the outermost function it is, from 1; or 0. */
} origin;

typedef struct prototype {
  int line;
  const char *code, *upvalues, *line_steps;
  size_t code_count, upvalue_count, line_step_count, constant_count, child_count;
  size_t first_constant, first_child, first_origin; /* In the arrays of the analysis. */
  reader absolute_lines, locals, upvalue_names;
} prototype;

typedef struct analysis {
  reader input;
  bool exhausted;
  GMPRT_ARRAY(prototype) prototypes; /* Each before its children. */
  GMPRT_ARRAY(origin) origins;       /* Of every prototype's upvalues. */
  gmprt_lua_code *code;              /* The result. */
} analysis;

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
static size_t take_number(reader *input) {
  size_t number = 0;
  unsigned digit;
  do {
    digit = take_byte(input);
    number = number << 7 | (digit & 0x7f);
  } while (!(digit & LAST_DIGIT));
  return number;
}

/* The length of a list, which cannot have more items than there are bytes left. */
static size_t take_count(reader *input) {
  size_t count = take_number(input);
  input->failed |= count > (size_t)(input->end - input->at);
  return input->failed ? 0 : count;
}

static text take_text(reader *input) {
  size_t size = take_number(input);
  const char *bytes = size ? take(input, size - 1, 1) : NULL;
  return (text){bytes, bytes ? size - 1 : 0};
}

static bool is_sound(const analysis *a) { return !a->input.failed && !a->exhausted; }

static void read_constants(analysis *a, prototype *p) {
  p->first_constant = a->code->constants.count;
  p->constant_count = take_count(&a->input);
  a->exhausted |= !gmprt_array_extend(&a->code->constants, p->constant_count);
  for (size_t i = 0; i < p->constant_count && is_sound(a); i++) {
    unsigned type = take_byte(&a->input);
    if (type == CONSTANT_SHORT || type == CONSTANT_LONG)
      a->code->constants.items[p->first_constant + i] = take_text(&a->input);
    else if (type == CONSTANT_INTEGER || type == CONSTANT_FLOAT)
      take(&a->input, 1, type == CONSTANT_FLOAT ? sizeof(lua_Number) : sizeof(lua_Integer));
  }
}

static void read_debug_information(reader *input, prototype *p) {
  p->line_step_count = take_count(input);
  p->line_steps = take(input, p->line_step_count, 1);
  size_t absolute_line_count = take_count(input);
  p->absolute_lines = *input;
  for (size_t i = 0; i < 2 * absolute_line_count; i++)
    take_number(input);
  p->locals = *input;
  for (size_t locals = take_count(input); locals > 0; locals--) {
    take_text(input);
    take_number(input);
    take_number(input);
  }
  size_t name_count = take_count(input);
  p->upvalue_names = *input;
  for (size_t i = 0; i < name_count; i++)
    take_text(input);
  p->upvalue_names.end = input->at;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_NESTING bounds it. */
static void read_prototype(analysis *a, size_t index, int depth) {
  reader *input = &a->input;
  prototype p = {0};
  take_text(input); /* The source's name. */
  p.line = (int)(take_number(input) & INT_MAX);
  take_number(input); /* The last line. */
  take(input, 3, 1);  /* The number of parameters, whether there are more, and the frame's size. */
  p.code_count = take_count(input);
  p.code = take(input, p.code_count, sizeof(uint32_t));
  read_constants(a, &p);
  p.upvalue_count = take_count(input);
  p.upvalues = take(input, p.upvalue_count, UPVALUE_SIZE);
  p.child_count = take_count(input);
  p.first_origin = a->origins.count;
  p.first_child = a->prototypes.count;
  input->failed |= depth > MAX_NESTING || p.upvalue_count >= REGISTERS ||
                   p.first_child + p.child_count > a->code->size / LEAST_PROTOTYPE_SIZE;
  a->exhausted |= is_sound(a) && (!gmprt_array_extend(&a->origins, p.upvalue_count) ||
                                  !gmprt_array_extend(&a->prototypes, p.child_count));
  for (size_t i = 0; i < p.child_count && is_sound(a); i++)
    read_prototype(a, p.first_child + i, depth + 1);
  read_debug_information(input, &p);
  a->prototypes.items[index] = p;
}

/* Following values through one prototype, in the order of its instructions */

typedef struct instruction_notes {
  size_t jump_forward, jump_back; /* One past the last such jump to it; 0 for none. */
  int line;
} instruction_notes;

typedef struct walk {
  analysis *analysis;
  gmprt_lua_code *code;
  prototype *prototype;
  size_t pc;
  int line;
  int last_line;            /* The greatest so far. */
  instruction_notes *notes; /* For each instruction. */
  size_t work_end;          /* One past the last instruction that does more than test. */
  size_t loop_end;          /* One past the loops that have begun. */
  size_t declared;          /* How many of the outermost function's locals have started. */
  size_t locals[REGISTERS]; /* The latest of those in each register, from 1; or 0. */
  origin registers[REGISTERS];
} walk;

static uint32_t instruction_at(const prototype *p, size_t pc) {
  uint32_t instruction = 0;
  if (pc < p->code_count)
    memcpy(&instruction, p->code + pc * sizeof instruction, sizeof instruction);
  return instruction;
}

static void advance_line(walk *w) {
  prototype *p = w->prototype;
  if (w->pc >= p->line_step_count) {
    w->line = GMPRT_LUA_NO_LINE;
  } else if ((unsigned char)p->line_steps[w->pc] == ABSOLUTE_LINE) {
    take_number(&p->absolute_lines);
    w->line = (int)(take_number(&p->absolute_lines) & INT_MAX);
  } else {
    w->line = (int)(((unsigned)w->line + (unsigned)(signed char)p->line_steps[w->pc]) & INT_MAX);
  }
}

static void keep_earlier(int *line, int other) {
  if (other != 0 && (*line == 0 || other < *line))
    *line = other;
}

static void note(walk *w, size_t use, gmprt_lua_access access) {
  int line = w->line ? w->line : GMPRT_LUA_NO_LINE;
  gmprt_lua_use *noted = &w->code->uses.items[use];
  keep_earlier(&noted->lines[access], line);
  bool repeats = w->prototype != w->analysis->prototypes.items || w->pc < w->loop_end || line < 0;
  if (access == GMPRT_LUA_ASSIGNS || access == GMPRT_LUA_CHANGES)
    noted->last_assignment = repeats ? INT_MAX : w->last_line;
}

static origin upvalue(const walk *w, size_t index) {
  const prototype *p = w->prototype;
  return index < p->upvalue_count ? w->analysis->origins.items[p->first_origin + index]
                                  : (origin){0};
}

static origin constant(size_t index) { return (origin){.kind = CONSTANT, .index = index}; }

/* Notes an access to table[key], and returns the origin of what is there. */
static origin field(walk *w, origin table, origin key, gmprt_lua_access access) {
  if (table.kind != VARIABLE && table.kind != WITHIN)
    return (origin){0};
  int variable = w->code->uses.items[table.index].upvalue;
  note(w, variable, GMPRT_LUA_READS);
  if (access == GMPRT_LUA_ASSIGNS) {
    note(w, variable, GMPRT_LUA_CHANGES);
    note(w, table.index, GMPRT_LUA_CHANGES);
  }
  bool is_known = key.kind == CONSTANT && key.index < w->prototype->constant_count;
  text name =
      is_known ? w->code->constants.items[w->prototype->first_constant + key.index] : (text){0};
  if (key.kind != CONSTANT && table.index != (size_t)variable)
    note(w, table.index, GMPRT_LUA_LOADS);
  if (table.kind == WITHIN || !name.bytes)
    return (origin){.kind = WITHIN, .index = table.index};
  size_t use = w->code->uses.count;
  if (!gmprt_array_extend(&w->code->uses, 1)) {
    w->analysis->exhausted = true;
    return (origin){0};
  }
  w->code->uses.items[use] = (gmprt_lua_use){name.bytes, name.length, .upvalue = variable};
  note(w, use, access);
  return (origin){.kind = WITHIN, .index = use};
}

static void write_register(walk *w, size_t target) {
  gmprt_lua_local *local = w->locals[target] ? &w->code->locals.items[w->locals[target] - 1] : NULL;
  if (local && w->pc >= local->start && w->pc < local->end)
    local->is_assigned = true;
}

static void set(walk *w, size_t target, origin value) {
  write_register(w, target);
  value.local = 0;
  value.pc = w->pc;
  value.is_copy = true;
  w->registers[target] = value;
}

static void forget(walk *w, size_t first, size_t last) {
  for (size_t i = first; i <= last && i < REGISTERS; i++) {
    write_register(w, i);
    w->registers[i].kind = UNKNOWN;
  }
}

static void load_upvalue(walk *w, size_t target, origin source) {
  if (source.kind == VARIABLE) {
    note(w, source.index, GMPRT_LUA_READS);
    note(w, source.index, GMPRT_LUA_LOADS);
  }
  set(w, target, source);
}

static void store_upvalue(walk *w, size_t index) {
  origin target = upvalue(w, index);
  if (target.local)
    w->code->locals.items[target.local - 1].is_assigned = true;
  if (target.kind == VARIABLE && !target.is_copy)
    note(w, target.index, GMPRT_LUA_ASSIGNS);
  else if (target.kind != UNKNOWN)
    w->analysis->origins.items[w->prototype->first_origin + index].kind = UNKNOWN;
}

/* Tells a nested prototype where its upvalues come from. */
static void close_over(walk *w, size_t child_index) {
  if (child_index >= w->prototype->child_count)
    return;
  const prototype *child = &w->analysis->prototypes.items[w->prototype->first_child + child_index];
  for (size_t i = 0; i < child->upvalue_count; i++) {
    const unsigned char *place = (const unsigned char *)child->upvalues + i * UPVALUE_SIZE;
    origin source = place[0] ? w->registers[place[1]] : upvalue(w, place[1]);
    source.kind = source.kind == CONSTANT ? UNKNOWN : source.kind;
    source.local = place[0] ? w->locals[place[1]] : source.local;
    w->analysis->origins.items[child->first_origin + i] = source;
  }
}

/* At the start of an `else`, forgets what the branch before it put in the registers. */
static void enter_branch(walk *w) {
  size_t from = w->notes[w->pc].jump_forward;
  if (from == 0)
    return;
  int previous = opcode(instruction_at(w->prototype, w->pc - 1));
  bool is_conditional = is_test(instruction_at(w->prototype, w->pc - 2));
  if ((previous == OP_JMP && !is_conditional) || is_between(previous, OP_RETURN, OP_RETURN1))
    for (size_t i = 0; i < REGISTERS; i++)
      if (w->registers[i].pc >= from)
        w->registers[i].kind = UNKNOWN;
}

static bool writes_register_a(int op) {
  return !is_between(op, OP_MMBIN, OP_MMBINK) && !is_between(op, OP_CLOSE, OP_TEST) &&
         !is_between(op, OP_RETURN, OP_RETURN1) && op != OP_SETLIST && op < OP_VARARG;
}

static void step(walk *w, uint32_t instruction) {
  const origin *r = w->registers;
  const origin unknown = {0};
  size_t a = instruction >> SHIFT_A & 0xff;
  size_t b = instruction >> SHIFT_B & 0xff;
  size_t c = instruction >> SHIFT_C;
  switch (opcode(instruction)) { /* clang-format off */
  case OP_MOVE:     set(w, a, r[b]); break;
  case OP_LOADK:    set(w, a, constant(instruction >> SHIFT_K)); break;
  case OP_LOADKX:   set(w, a, constant(instruction_at(w->prototype, w->pc + 1) >> SHIFT_A)); break;
  case OP_LOADNIL:  forget(w, a, a + b); break;
  case OP_GETUPVAL: load_upvalue(w, a, upvalue(w, b)); break;
  case OP_SETUPVAL: store_upvalue(w, b); break;
  case OP_GETTABUP: set(w, a, field(w, upvalue(w, b), constant(c), GMPRT_LUA_READS)); break;
  case OP_GETTABLE: set(w, a, field(w, r[b], r[c], GMPRT_LUA_READS)); break;
  case OP_GETI:     set(w, a, field(w, r[b], unknown, GMPRT_LUA_READS)); break;
  case OP_GETFIELD: set(w, a, field(w, r[b], constant(c), GMPRT_LUA_READS)); break;
  case OP_SETTABUP: field(w, upvalue(w, a), constant(b), GMPRT_LUA_ASSIGNS); break;
  case OP_SETTABLE: field(w, r[a], r[b], GMPRT_LUA_ASSIGNS); break;
  case OP_SETI:     field(w, r[a], unknown, GMPRT_LUA_ASSIGNS); break;
  case OP_SETFIELD: field(w, r[a], constant(b), GMPRT_LUA_ASSIGNS); break;
  case OP_CLOSURE:  forget(w, a, a); close_over(w, instruction >> SHIFT_K); break;
  case OP_CALL: case OP_VARARG: case OP_FORPREP: case OP_TFORPREP:
                    forget(w, a, REGISTERS); break;
  default:          if (writes_register_a(opcode(instruction))) forget(w, a, a);
  } /* clang-format on */
}

/* Where the instruction at `pc` may jump to; past the end of the code if nowhere. */
static size_t jump_target(const prototype *p, size_t pc) {
  uint32_t instruction = instruction_at(p, pc);
  if (opcode(instruction) == OP_JMP)
    return pc + 1 + (instruction >> SHIFT_A) - JUMP_BIAS;
  bool is_loop = opcode(instruction) == OP_FORLOOP || opcode(instruction) == OP_TFORLOOP;
  return is_loop ? pc + 1 - (instruction >> SHIFT_K) : SIZE_MAX;
}

static void find_jumps(walk *w) {
  for (size_t pc = 0; pc < w->prototype->code_count; pc++) {
    size_t target = jump_target(w->prototype, pc);
    if (target <= pc)
      w->notes[target].jump_back = pc + 1;
    else if (target < w->prototype->code_count)
      w->notes[target].jump_forward = pc + 1;
  }
}

static bool reads_variable(const walk *w, uint32_t instruction) {
  size_t table = instruction >> SHIFT_B & 0xff;
  if (opcode(instruction) != OP_GETTABUP)
    return opcode(instruction) == OP_GETUPVAL;
  return table < w->prototype->upvalue_count &&
         gmprt_lua_use_is(&w->code->uses.items[table], "_ENV");
}

/* For the outermost function. */
static void note_back_edge(walk *w, uint32_t instruction) {
  analysis *a = w->analysis;
  int op = opcode(instruction);
  size_t head = jump_target(w->prototype, w->pc);
  if (!reads_variable(w, instruction) && !is_between(op, OP_LOADI, OP_LOADNIL) && op != OP_NOT &&
      !is_between(op, OP_JMP, OP_TESTSET))
    w->work_end = w->pc + 1;
  if (head > w->pc)
    return;
  bool has_test = is_test(instruction_at(w->prototype, w->pc - 1));
  a->exhausted |= !gmprt_array_extend(&a->code->back_edges, 1);
  if (!a->exhausted)
    a->code->back_edges.items[a->code->back_edges.count - 1] = (gmprt_lua_back_edge){
        .test_line = w->notes[w->pc - has_test].line,
        .line = w->line,
        .head_line = w->notes[head].line,
        .is_for = op != OP_JMP,
        .only_tests = w->work_end <= head && reads_variable(w, instruction_at(w->prototype, head))};
}

/* A local function's scope starts after its closure is made, but that closure can refer to it. */
static void declare_locals(walk *w) {
  const gmprt_lua_local *locals = w->code->locals.items;
  size_t until = w->pc + (opcode(instruction_at(w->prototype, w->pc)) == OP_CLOSURE);
  for (; w->declared < w->code->locals.count && locals[w->declared].start <= until; w->declared++)
    w->locals[locals[w->declared].slot] = w->declared + 1;
}

static void walk_prototype(analysis *a, prototype *p) {
  walk w = {.analysis = a, .code = a->code, .prototype = p, .line = p->line};
  w.notes = calloc(p->code_count + 1, sizeof *w.notes);
  if (!w.notes) {
    a->exhausted = true;
    return;
  }
  find_jumps(&w);
  for (; w.pc < p->code_count && !a->exhausted; w.pc++) {
    advance_line(&w);
    w.last_line = w.line > w.last_line ? w.line : w.last_line;
    w.notes[w.pc].line = w.line;
    if (w.notes[w.pc].jump_back > w.loop_end)
      w.loop_end = w.notes[w.pc].jump_back;
    if (p == a->prototypes.items) {
      note_back_edge(&w, instruction_at(p, w.pc));
      declare_locals(&w);
    }
    enter_branch(&w);
    step(&w, instruction_at(p, w.pc));
  }
  free(w.notes);
}

/* The analysis as a whole */

static void declare_upvalues(analysis *a) {
  prototype *top = &a->prototypes.items[0];
  a->code->upvalue_count = (int)top->upvalue_count;
  a->code->upvalues_at = (size_t)(top->upvalues - a->code->dump);
  a->exhausted |= !gmprt_array_extend(&a->code->uses, top->upvalue_count);
  for (size_t i = 0; i < top->upvalue_count && !a->exhausted; i++) {
    text name = take_text(&top->upvalue_names);
    a->code->uses.items[i] = (gmprt_lua_use){name.bytes, name.length, .upvalue = (int)i};
    a->code->uses.items[i].is_constant = top->upvalues[i * UPVALUE_SIZE + 2] != 0;
    a->origins.items[top->first_origin + i] = (origin){.kind = VARIABLE, .index = i};
  }
}

/* Scopes nest, so a local's register is the number of those that are still open at its start. */
static void read_locals(analysis *a) {
  reader *input = &a->prototypes.items[0].locals;
  size_t count = take_count(input), ends[REGISTERS], open = 0;
  a->exhausted |= !gmprt_array_extend(&a->code->locals, count);
  for (size_t i = 0; i < a->code->locals.count; i++) {
    gmprt_lua_local *local = &a->code->locals.items[i];
    local->name = take_text(input);
    local->start = take_number(input);
    local->end = take_number(input);
    while (open > 0 && (ends[open - 1] <= local->start || open == REGISTERS))
      open--;
    local->slot = open;
    ends[open++] = local->end;
  }
}

static int compare_fields(const void *left, const void *right) {
  const gmprt_lua_use *a = left, *b = right;
  if (a->upvalue != b->upvalue)
    return a->upvalue - b->upvalue;
  if (a->length != b->length)
    return a->length < b->length ? -1 : 1;
  return a->name == b->name ? 0 : memcmp(a->name, b->name, a->length);
}

/* The walk adds a use for each access to a field. This leaves one for each field. */
static void merge_fields(analysis *a, size_t first) {
  gmprt_lua_use *uses = a->code->uses.items;
  if (a->code->uses.count == first)
    return;
  qsort(uses + first, a->code->uses.count - first, sizeof *uses, compare_fields);
  size_t last = first;
  for (size_t i = first + 1; i < a->code->uses.count; i++) {
    if (compare_fields(&uses[last], &uses[i]) != 0)
      uses[++last] = uses[i];
    for (int access = 0; access < GMPRT_LUA_ACCESSES; access++)
      keep_earlier(&uses[last].lines[access], uses[i].lines[access]);
    if (uses[i].last_assignment > uses[last].last_assignment)
      uses[last].last_assignment = uses[i].last_assignment;
  }
  a->code->uses.count = last + 1;
}

static void analyse(analysis *a) {
  const char *header = take(&a->input, HEADER_SIZE + 1, 1);
  a->input.failed |= header && memcmp(header, signature, sizeof signature - 1) != 0;
  a->exhausted = !gmprt_array_extend(&a->prototypes, 1);
  if (is_sound(a))
    read_prototype(a, 0, 0);
  if (!is_sound(a))
    return;
  declare_upvalues(a);
  read_locals(a);
  for (size_t i = 0; i < a->prototypes.count && is_sound(a); i++)
    walk_prototype(a, &a->prototypes.items[i]);
  if (is_sound(a))
    merge_fields(a, a->prototypes.items[0].upvalue_count);
}

/* `dump` is a block from malloc, which passes to this function. */
static gmprt_status new_code(char *dump, size_t size, gmprt_lua_code **out) {
  gmprt_lua_code *code = malloc(sizeof *code);
  if (!code) {
    free(dump);
    return GMPRT_NOMEM;
  }
  *code = (gmprt_lua_code){.references = 1, .dump = dump, .size = size};
  analysis a = {.input = {dump, dump + size, false}, .code = code};
  analyse(&a);
  free(a.prototypes.items);
  free(a.origins.items);
  if (!is_sound(&a)) {
    gmprt_lua_code_release(code);
    return a.exhausted ? GMPRT_NOMEM : GMPRT_INVALID;
  }
  *out = code;
  return GMPRT_OK;
}

void gmprt_lua_code_release(gmprt_lua_code *code) {
  if (code && gmprt_refcount_release(&code->references)) {
    free(code->uses.items);
    free(code->locals.items);
    free(code->back_edges.items);
    free(code->constants.items);
    free(code->dump);
    free(code);
  }
}

bool gmprt_lua_code_assigns_local(const gmprt_lua_code *code, int slot, const char *name) {
  for (size_t i = 0; i < code->locals.count; i++) {
    const gmprt_lua_local *local = &code->locals.items[i];
    if (local->is_assigned && local->slot == (size_t)slot && local->name.length == strlen(name) &&
        local->name.bytes && memcmp(local->name.bytes, name, local->name.length) == 0)
      return true;
  }
  return code->locals.count == 0;
}

static int write_dump(lua_State *L, const void *bytes, size_t size, void *dump) {
  (void)L;
  return !gmprt_buffer_append(dump, bytes, size);
}

gmprt_status gmprt_lua_code_of_function(lua_State *L, gmprt_lua_code *cached,
                                        gmprt_lua_code **out) {
  gmprt_buffer dump = {0};
  bool failed = lua_dump(L, write_dump, &dump, false) != 0;
  if (!failed &&
      (!cached || cached->size != dump.end || memcmp(cached->dump, dump.bytes, dump.end) != 0))
    return new_code(dump.bytes, dump.end, out);
  gmprt_buffer_free(&dump);
  if (failed)
    return GMPRT_NOMEM;
  gmprt_refcount_retain(&cached->references);
  *out = cached;
  return GMPRT_OK;
}

/* A `for` ends its iteration on its own first line, from which it jumps forward to its body. */
bool gmprt_lua_code_has_back_edge(const gmprt_lua_code *code, int from, int to) {
  for (size_t i = 0; i < code->back_edges.count; i++) {
    const gmprt_lua_back_edge *edge = &code->back_edges.items[i];
    if (edge->is_for ? edge->line == to
                     : edge->head_line == to && (edge->line == from || edge->test_line == from))
      return true;
  }
  return false;
}

bool gmprt_lua_code_only_tests(const gmprt_lua_code *code, int line) {
  bool has_loop = false;
  for (size_t i = 0; i < code->back_edges.count; i++) {
    if (code->back_edges.items[i].head_line == line && !code->back_edges.items[i].only_tests)
      return false;
    has_loop |= code->back_edges.items[i].head_line == line;
  }
  return has_loop;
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
