/* paths.c: following values through a function's registers, in the order of its instructions.
 *
 * Invariant: a value that leaves a register without having been used is taken to escape. So where
 * branches meet and only one origin is remembered, the others are not lost.
 */
#include "vm/paths.h"

#include "vm/dump.h"

/* How many of a path's newest children are searched before another is added. Twins do no harm. */
enum { RECENT_CHILDREN = 16 };

/* What a register or an upvalue holds. */
typedef struct holding {
  uint32_t path;
  text constant;
  size_t pc; /* When the register got it. */
  bool is_unused;
  bool is_variable; /* Of an upvalue: it is the outermost function's own, not a local's value. */
} holding;

typedef struct tracer {
  gmprt_vm_dump dump;
  const gmprt_lua_code *code;
  gmprt_lua_paths *paths;
  holding *upvalues; /* Of every prototype. */
  const prototype *prototype;
  instruction_notes *notes;
  size_t pc;
  size_t open_end; /* The first register of the last list of values whose length varies. */
  holding registers[REGISTERS + 1];
} tracer;

static gmprt_lua_path *path_at(const tracer *t, uint32_t path) {
  return &t->paths->all.items[path];
}

static void note_line(const tracer *t, int *line) {
  if (*line == 0)
    *line = t->notes[t->pc].line;
}

static uint32_t use(tracer *t, size_t number) {
  t->registers[number].is_unused = false;
  return t->registers[number].path;
}

static void escape(tracer *t, size_t first, size_t end) {
  for (size_t i = first; i < end && i < REGISTERS; i++)
    path_at(t, use(t, i))->escapes = true;
}

static void hold(tracer *t, size_t number, uint32_t path) {
  if (t->registers[number].is_unused)
    escape(t, number, number + 1);
  t->registers[number] = (holding){.path = path, .pc = t->pc, .is_unused = true};
}

static void clear(tracer *t, size_t first, size_t end) {
  for (size_t i = first; i < end && i < REGISTERS; i++)
    if (t->registers[i].path || t->registers[i].constant.bytes)
      hold(t, i, GMPRT_LUA_ROOT_UNKNOWN);
}

static bool is_same_name(text a, text b) {
  return a.bytes && b.bytes ? a.length == b.length && memcmp(a.bytes, b.bytes, a.length) == 0
                            : a.bytes == b.bytes;
}

static uint32_t child_of(tracer *t, uint32_t parent, text name) {
  if (parent == GMPRT_LUA_ROOT_FRESH)
    return GMPRT_LUA_ROOT_UNKNOWN;
  if (path_at(t, parent)->depth == GMPRT_LUA_MAX_PATH_DEPTH) {
    path_at(t, parent)->escapes = true;
    parent = GMPRT_LUA_ROOT_UNKNOWN;
  }
  uint32_t child = path_at(t, parent)->child;
  for (int i = 0; child && i < RECENT_CHILDREN; i++, child = path_at(t, child)->sibling)
    if (is_same_name(path_at(t, child)->name, name))
      return child;
  t->dump.exhausted |= !gmprt_array_extend(&t->paths->all, 1);
  if (t->dump.exhausted)
    return GMPRT_LUA_ROOT_UNKNOWN;
  child = (uint32_t)t->paths->all.count - 1;
  gmprt_lua_path *above = path_at(t, parent);
  *path_at(t, child) =
      (gmprt_lua_path){name, parent, .sibling = above->child, .depth = (uint8_t)(above->depth + 1)};
  above->child = child;
  return child;
}

static uint32_t read_field(tracer *t, uint32_t table, text name) {
  uint32_t field = child_of(t, table, name);
  note_line(t, &path_at(t, field)->read_line);
  return field;
}

static void assign_field(tracer *t, uint32_t table, text name, uint32_t instruction) {
  uint32_t field = child_of(t, table, name);
  note_line(t, &path_at(t, field)->assign_line);
  if (!(instruction >> SHIFT_K & 1))
    escape(t, instruction >> SHIFT_C, (instruction >> SHIFT_C) + 1);
}

static holding upvalue_at(const tracer *t, size_t index) {
  const prototype *p = t->prototype;
  return index < p->upvalue_count ? t->upvalues[p->first_upvalue + index] : (holding){0};
}

static uint32_t read_upvalue(tracer *t, size_t index) {
  uint32_t path = upvalue_at(t, index).path;
  note_line(t, &path_at(t, path)->read_line);
  return path;
}

static void assign_upvalue(tracer *t, size_t index, size_t from) {
  holding upvalue = upvalue_at(t, index);
  if (upvalue.is_variable)
    note_line(t, &path_at(t, upvalue.path)->assign_line);
  escape(t, from, from + 1);
}

static text constant_at(const tracer *t, size_t index) {
  return constant_text(&t->dump, t->prototype, index);
}

static text key_in(tracer *t, size_t number) {
  use(t, number);
  return t->registers[number].constant;
}

static void load_constant(tracer *t, size_t number, size_t index) {
  hold(t, number, GMPRT_LUA_ROOT_UNKNOWN);
  t->registers[number].constant = constant_at(t, index);
}

static void find_method(tracer *t, size_t a, size_t b, text name) {
  uint32_t object = use(t, b);
  hold(t, a + 1, object);
  hold(t, a, read_field(t, object, name));
}

/* Whether the register holds a variable or a field of that name. */
static bool is_named(const tracer *t, size_t number, const char *name) {
  uint32_t path = t->registers[number].path;
  if (path >= GMPRT_LUA_ROOT_UPVALUES && path < t->paths->first_parameter)
    return gmprt_lua_use_is(&t->code->uses.items[path - GMPRT_LUA_ROOT_UPVALUES], name);
  return gmprt_lua_text_is(path_at(t, path)->name, name);
}

static void pass(tracer *t, uint32_t callee, size_t position, uint32_t value) {
  if (value <= GMPRT_LUA_ROOT_FRESH)
    return;
  t->dump.exhausted |= !gmprt_array_reserve(&t->paths->arguments, 1);
  if (t->dump.exhausted)
    return;
  t->paths->arguments.items[t->paths->arguments.count++] =
      (gmprt_lua_argument){callee, (uint32_t)position, path_at(t, value)->argument};
  path_at(t, value)->argument = (uint32_t)t->paths->arguments.count;
}

/* The path of the result of `require "name"` or of `rawget`, called in register `a`. */
static uint32_t result_of(tracer *t, size_t a, size_t arguments) {
  if (a + arguments >= REGISTERS)
    return GMPRT_LUA_ROOT_UNKNOWN;
  if (arguments == 1 && is_named(t, a, "require") && t->registers[a + 1].constant.bytes)
    return read_field(t, GMPRT_LUA_ROOT_MODULES, t->registers[a + 1].constant);
  if (arguments == 2 && is_named(t, a, "rawget"))
    return read_field(t, t->registers[a + 1].path, t->registers[a + 2].constant);
  return GMPRT_LUA_ROOT_UNKNOWN;
}

/* `b` and `c` are one more than the numbers of arguments and results, or 0 if those vary. */
static void call(tracer *t, size_t a, size_t b, size_t c) {
  uint32_t callee = use(t, a);
  path_at(t, callee)->is_called = true;
  size_t status = b > 2 && is_named(t, a, "pcall"); /* It comes before the result. */
  uint32_t result = b ? result_of(t, a + status, b - 1 - status) : GMPRT_LUA_ROOT_UNKNOWN;
  for (size_t i = a + 1; i < (b ? a + b : t->open_end + 1) && i < REGISTERS; i++)
    pass(t, callee, i - a - 1, use(t, i));
  clear(t, a, REGISTERS);
  if (result != GMPRT_LUA_ROOT_UNKNOWN && (c == 0 || c > 1 + status))
    hold(t, a + status, result);
  t->open_end = a;
}

/* In `x or y`, the test jumps over the code that puts `y` in the same register. */
static void test(tracer *t, size_t a) {
  size_t last = jump_target(t->prototype, t->pc + 1) - 1;
  int op = opcode(instruction_at(t->prototype, last));
  last -= op == OP_EXTRAARG || is_between(op, OP_MMBIN, OP_MMBINK);
  uint32_t word = instruction_at(t->prototype, last);
  bool is_statement = opcode(word) == OP_CALL && word >> SHIFT_C == 1;
  bool gives_value =
      (writes_register_a(opcode(word)) || opcode(word) == OP_SETLIST) && !is_statement;
  if (last > t->pc && gives_value && (word >> SHIFT_A & 0xff) == a)
    escape(t, a, a + 1);
  use(t, a);
}

/* Tells a nested prototype what its upvalues hold. */
static void make_closure(tracer *t, size_t a, size_t index) {
  clear(t, a, a + 1);
  if (index >= t->prototype->child_count)
    return;
  const prototype *child = &t->dump.prototypes.items[t->prototype->first_child + index];
  for (size_t i = 0; i < child->upvalue_count; i++) {
    const unsigned char *place = (const unsigned char *)child->upvalues + i * UPVALUE_SIZE;
    t->upvalues[child->first_upvalue + i] =
        place[0] ? (holding){.path = use(t, place[1])} : upvalue_at(t, place[1]);
  }
}

static void trace_step(tracer *t, uint32_t word) {
  const text computed = {0};
  size_t a = word >> SHIFT_A & 0xff, b = word >> SHIFT_B & 0xff, c = word >> SHIFT_C;
  bool names_method = GMPRT_LUA_55 || word >> SHIFT_K & 1;
  switch (opcode(word)) { /* clang-format off */
  case OP_MOVE:     hold(t, a, use(t, b)); break;
  case OP_LOADK:    load_constant(t, a, word >> SHIFT_K); break;
  case OP_LOADKX:   load_constant(t, a, instruction_at(t->prototype, t->pc + 1) >> SHIFT_A); break;
  case OP_LOADNIL:  clear(t, a, a + b + 1); break;
  case OP_GETUPVAL: hold(t, a, read_upvalue(t, b)); break;
  case OP_SETUPVAL: assign_upvalue(t, b, a); break;
  case OP_GETTABUP: hold(t, a, read_field(t, read_upvalue(t, b), constant_at(t, c))); break;
  case OP_GETTABLE: hold(t, a, read_field(t, use(t, b), key_in(t, c))); break;
  case OP_GETI:     hold(t, a, read_field(t, use(t, b), computed)); break;
  case OP_GETFIELD: hold(t, a, read_field(t, use(t, b), constant_at(t, c))); break;
  case OP_SETTABUP: assign_field(t, read_upvalue(t, a), constant_at(t, b), word); break;
  case OP_SETTABLE: assign_field(t, use(t, a), key_in(t, b), word); escape(t, b, b + 1); break;
  case OP_SETI:     assign_field(t, use(t, a), computed, word); break;
  case OP_SETFIELD: assign_field(t, use(t, a), constant_at(t, b), word); break;
  case OP_NEWTABLE: hold(t, a, GMPRT_LUA_ROOT_FRESH); break;
  case OP_SELF:     find_method(t, a, b, names_method ? constant_at(t, c) : key_in(t, c)); break;
  case OP_NOT:      use(t, b); clear(t, a, a + 1); break;
  case OP_LEN:      read_field(t, use(t, b), computed); clear(t, a, a + 1); break;
  case OP_MMBIN:    escape(t, a, a + 1); escape(t, b, b + 1); break;
  case OP_EQ:       use(t, a); use(t, b); break;
  case OP_TEST:     test(t, a); break;
  case OP_TESTSET:  escape(t, b, b + 1); clear(t, a, a + 1); break;
  case OP_CALL:     call(t, a, b, c); break;
  case OP_TAILCALL: call(t, a, b, 0); break;
  case OP_RETURN:   escape(t, a, b ? a + b - 1 : t->open_end + 1); break;
  case OP_RETURN1:  escape(t, a, a + 1); break;
  case OP_SETLIST:  b &= LIST_COUNT_MASK;
                    escape(t, a + 1, b ? a + b + 1 : t->open_end + 1); break;
  case OP_CLOSURE:  make_closure(t, a, word >> SHIFT_K); break;
  case OP_VARARG:   t->open_end = a; clear(t, a, REGISTERS); break;
  case OP_ERRNNIL:  use(t, a); break;
  case OP_FORPREP: case OP_TFORPREP:
                    clear(t, a, REGISTERS); break;
  default:          if (is_test(word)) use(t, a);
                    if (writes_register_a(opcode(word))) clear(t, a, a + 1);
  } /* clang-format on */
}

/* Where a jump lands, what the skipped code put in a register may not be there. */
static void join_branches(tracer *t) {
  size_t from = t->notes[t->pc].jump_forward;
  bool is_else = begins_branch(t->prototype, t->notes, t->pc);
  for (size_t i = 0; from > 0 && i < REGISTERS; i++) {
    if (t->registers[i].pc >= from && is_else)
      clear(t, i, i + 1);
    else if (t->registers[i].pc >= from)
      t->registers[i].constant = (text){0};
  }
}

static void trace_prototype(tracer *t, const prototype *p) {
  t->prototype = p;
  t->notes = gmprt_vm_dump_notes(p);
  t->dump.exhausted |= !t->notes;
  for (t->pc = 0; t->notes && t->pc < p->code_count && !t->dump.exhausted; t->pc++) {
    join_branches(t);
    trace_step(t, instruction_at(p, t->pc));
  }
  free(t->notes);
  memset(t->registers, 0, sizeof t->registers);
}

static bool add_roots(tracer *t) {
  const prototype *top = t->dump.prototypes.items;
  gmprt_lua_paths *paths = t->paths;
  paths->first_parameter = GMPRT_LUA_ROOT_UPVALUES + (uint32_t)top->upvalue_count;
  paths->root_count = paths->first_parameter + (uint32_t)top->parameter_count;
  t->upvalues = calloc(t->dump.upvalue_count + 1, sizeof *t->upvalues);
  if (!t->upvalues || !gmprt_array_extend(&paths->all, paths->root_count))
    return false;
  for (uint32_t root = 0; root < paths->root_count; root++) {
    path_at(t, root)->parent = root;
    if (root >= paths->first_parameter)
      t->registers[root - paths->first_parameter].path = root;
    else if (root >= GMPRT_LUA_ROOT_UPVALUES)
      t->upvalues[root - GMPRT_LUA_ROOT_UPVALUES] = (holding){.path = root, .is_variable = true};
  }
  return true;
}

bool gmprt_lua_paths_find(const gmprt_lua_code *code, gmprt_lua_paths *paths) {
  tracer t = {.dump = gmprt_vm_dump_read(code->dump, code->size), .code = code, .paths = paths};
  t.dump.exhausted |= !is_sound(&t.dump) || !add_roots(&t);
  for (size_t i = 0; i < t.dump.prototypes.count && !t.dump.exhausted; i++)
    trace_prototype(&t, &t.dump.prototypes.items[i]);
  free(t.upvalues);
  gmprt_vm_dump_free(&t.dump);
  return !t.dump.exhausted;
}

void gmprt_lua_paths_free(gmprt_lua_paths *paths) {
  free(paths->all.items);
  free(paths->arguments.items);
}
