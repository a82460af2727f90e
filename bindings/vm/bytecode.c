/* bytecode.c: finding what a function does with its upvalues, its globals and its locals.
 *
 * Invariant: every assignment to an upvalue, and every use of a global by name, is found. Changes
 * to fields are followed through indexing and local variables, but not through calls.
 */
#include <limits.h>

#include "base/hash.h"
#include "vm/dump.h"

/* Where the value of a register or an upvalue came from. */
typedef struct origin {
  enum { UNKNOWN, CONSTANT, VARIABLE, WITHIN } kind;
  size_t index; /* Of a constant; or the use that it is the value of, or lies within. */
  size_t pc;    /* When the register got it. */
  bool is_copy; /* Of an upvalue: it is our own local, so assigning it changes nothing outside. */
  size_t local; /* Of an upvalue: which local of the outermost function it is, from 1; or 0. */
} origin;

typedef struct analysis {
  gmprt_vm_dump dump;
  origin *origins;      /* Of every prototype's upvalues. */
  gmprt_lua_code *code; /* The result. */
} analysis;

/* Following values through one prototype, in the order of its instructions */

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

static void keep_earlier(int *line, int other) {
  if (other != 0 && (*line == 0 || other < *line))
    *line = other;
}

static void note(walk *w, size_t use, gmprt_lua_access access) {
  int line = w->line;
  gmprt_lua_use *noted = &w->code->uses.items[use];
  keep_earlier(&noted->lines[access], line);
  bool repeats =
      w->prototype != w->analysis->dump.prototypes.items || w->pc < w->loop_end || line < 0;
  if (access == GMPRT_LUA_ASSIGNS || access == GMPRT_LUA_CHANGES)
    noted->last_assignment = repeats ? INT_MAX : w->last_line;
}

static origin upvalue(const walk *w, size_t index) {
  const prototype *p = w->prototype;
  return index < p->upvalue_count ? w->analysis->origins[p->first_upvalue + index] : (origin){0};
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
  text name =
      key.kind == CONSTANT ? constant_text(&w->analysis->dump, w->prototype, key.index) : (text){0};
  if (key.kind != CONSTANT && table.index != (size_t)variable)
    note(w, table.index, GMPRT_LUA_LOADS);
  if (table.kind == WITHIN || !name.bytes)
    return (origin){.kind = WITHIN, .index = table.index};
  size_t use = w->code->uses.count;
  if (!gmprt_array_extend(&w->code->uses, 1)) {
    w->analysis->dump.exhausted = true;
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
    w->analysis->origins[w->prototype->first_upvalue + index].kind = UNKNOWN;
}

/* Tells a nested prototype where its upvalues come from. */
static void close_over(walk *w, size_t child_index) {
  if (child_index >= w->prototype->child_count)
    return;
  const prototype *child =
      &w->analysis->dump.prototypes.items[w->prototype->first_child + child_index];
  for (size_t i = 0; i < child->upvalue_count; i++) {
    const unsigned char *place = (const unsigned char *)child->upvalues + i * UPVALUE_SIZE;
    origin source = place[0] ? w->registers[place[1]] : upvalue(w, place[1]);
    source.kind = source.kind == CONSTANT ? UNKNOWN : source.kind;
    source.local = place[0] ? w->locals[place[1]] : source.local;
    w->analysis->origins[child->first_upvalue + i] = source;
  }
}

/* At the start of an `else`, forgets what the branch before it put in the registers. */
static void enter_branch(walk *w) {
  if (begins_branch(w->prototype, w->notes, w->pc))
    for (size_t i = 0; i < REGISTERS; i++)
      if (w->registers[i].pc >= w->notes[w->pc].jump_forward)
        w->registers[i].kind = UNKNOWN;
}

/* `{ __index = value }` shows that the value is a class, even while it is empty. */
static void note_prototype(walk *w, size_t key, origin value) {
  text name = constant_text(&w->analysis->dump, w->prototype, key);
  if (!gmprt_lua_text_is(name, "__index") || (value.kind != VARIABLE && value.kind != WITHIN))
    return;
  note(w, value.index, GMPRT_LUA_INHERITS);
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
  case OP_SETFIELD: field(w, r[a], constant(b), GMPRT_LUA_ASSIGNS);
                    note_prototype(w, b, instruction >> SHIFT_K & 1 ? unknown : r[c]); break;
  case OP_CLOSURE:  forget(w, a, a); close_over(w, instruction >> SHIFT_K); break;
  case OP_CALL: case OP_VARARG: case OP_FORPREP: case OP_TFORPREP:
                    forget(w, a, REGISTERS); break;
  default:          if (writes_register_a(opcode(instruction))) forget(w, a, a);
  } /* clang-format on */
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
      !is_between(op, OP_JMP, OP_TESTSET) && !is_unused_close(w->prototype, w->notes, w->pc))
    w->work_end = w->pc + 1;
  if (head > w->pc)
    return;
  bool has_test = is_test(instruction_at(w->prototype, w->pc - 1));
  a->dump.exhausted |= !gmprt_array_extend(&a->code->back_edges, 1);
  if (!a->dump.exhausted)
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
  walk w = {.analysis = a, .code = a->code, .prototype = p};
  w.notes = gmprt_vm_dump_notes(p);
  if (!w.notes) {
    a->dump.exhausted = true;
    return;
  }
  for (; w.pc < p->code_count && !a->dump.exhausted; w.pc++) {
    w.line = w.notes[w.pc].line;
    w.last_line = w.line > w.last_line ? w.line : w.last_line;
    if (w.notes[w.pc].jump_back > w.loop_end)
      w.loop_end = w.notes[w.pc].jump_back;
    if (p == a->dump.prototypes.items) {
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
  prototype *top = &a->dump.prototypes.items[0];
  a->code->upvalue_count = (int)top->upvalue_count;
  a->code->upvalues_at = (size_t)(top->upvalues - a->code->dump);
  a->dump.exhausted |= !gmprt_array_extend(&a->code->uses, top->upvalue_count);
  for (size_t i = 0; i < top->upvalue_count && !a->dump.exhausted; i++) {
    text name = gmprt_vm_take_text(&a->dump, &top->upvalue_names);
    a->code->uses.items[i] = (gmprt_lua_use){name.bytes, name.length, .upvalue = (int)i};
    a->code->uses.items[i].is_constant = top->upvalues[i * UPVALUE_SIZE + 2] != 0;
    a->origins[top->first_upvalue + i] = (origin){.kind = VARIABLE, .index = i};
  }
}

/* Scopes nest, so a local's register is the number of those that are still open at its start. */
static void read_locals(analysis *a) {
  reader *input = &a->dump.prototypes.items[0].locals;
  size_t count = gmprt_vm_take_count(input), ends[REGISTERS], open = 0;
  a->dump.exhausted |= !gmprt_array_extend(&a->code->locals, count);
  for (size_t i = 0; i < a->code->locals.count; i++) {
    gmprt_lua_local *local = &a->code->locals.items[i];
    local->name = gmprt_vm_take_text(&a->dump, input);
    local->start = gmprt_vm_take_number(input);
    local->end = gmprt_vm_take_number(input);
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
  if (!uses || a->code->uses.count == first)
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
  a->origins = is_sound(&a->dump) ? calloc(a->dump.upvalue_count + 1, sizeof *a->origins) : NULL;
  a->dump.exhausted |= is_sound(&a->dump) && !a->origins;
  if (!a->origins)
    return;
  declare_upvalues(a);
  read_locals(a);
  for (size_t i = 0; i < a->dump.prototypes.count && is_sound(&a->dump); i++)
    walk_prototype(a, &a->dump.prototypes.items[i]);
  if (is_sound(&a->dump))
    merge_fields(a, a->dump.prototypes.items[0].upvalue_count);
  for (size_t i = 0; i < a->code->uses.count; i++)
    a->code->uses_require |= gmprt_lua_use_is(&a->code->uses.items[i], "require");
}

/* `dump` is a block from malloc, which passes to this function. */
static gmprt_status new_code(char *dump, size_t size, gmprt_lua_code **out) {
  gmprt_lua_code *code = malloc(sizeof *code);
  if (!code) {
    free(dump);
    return GMPRT_NOMEM;
  }
  *code = (gmprt_lua_code){.references = 1, .dump = dump, .size = size};
  code->hash = gmprt_hash_bytes(&gmprt_hash_fixed_seed, dump, size);
  analysis a = {.dump = gmprt_vm_dump_read(dump, size), .code = code};
  analyse(&a);
  code->constants = a.dump.constants.items;
  code->constant_count = a.dump.constants.count;
  a.dump.constants.items = NULL;
  gmprt_vm_dump_free(&a.dump);
  free(a.origins);
  if (!is_sound(&a.dump)) {
    gmprt_lua_code_release(code);
    return a.dump.exhausted ? GMPRT_NOMEM : GMPRT_INVALID;
  }
  *out = code;
  return GMPRT_OK;
}

void gmprt_lua_code_release(gmprt_lua_code *code) {
  if (code && gmprt_refcount_release(&code->references)) {
    free(code->uses.items);
    free(code->locals.items);
    free(code->back_edges.items);
    free(code->constants);
    free(code->dump);
    free(code);
  }
}

bool gmprt_lua_code_assigns_local(const gmprt_lua_code *code, int slot, const char *name) {
  for (size_t i = 0; i < code->locals.count; i++) {
    const gmprt_lua_local *local = &code->locals.items[i];
    if (local->is_assigned && local->slot == (size_t)slot && gmprt_lua_text_is(local->name, name))
      return true;
  }
  return code->locals.count == 0;
}

static int write_dump(lua_State *L, const void *bytes, size_t size, void *dump) {
  (void)L;
  return size > 0 && !gmprt_buffer_append(dump, bytes, size);
}

typedef struct dump_request {
  gmprt_buffer *dump;
  bool strip, is_whole;
} dump_request;

/* Takes the request, and then the function. */
static int dump_protected(lua_State *L) {
  dump_request *request = lua_touserdata(L, 1);
  request->is_whole = lua_dump(L, write_dump, request->dump, request->strip) == 0;
  return 0;
}

/* In Lua 5.5, lua_dump makes a table of the strings, and so may raise. */
bool gmprt_lua_dump_to(lua_State *L, int index, bool strip, gmprt_buffer *dump) {
  int top = lua_gettop(L), function = lua_absindex(L, index);
  dump_request request = {dump, strip, false};
  if (!GMPRT_LUA_55) {
    lua_pushvalue(L, function);
    request.is_whole = lua_dump(L, write_dump, dump, strip) == 0;
  } else if (lua_checkstack(L, 3)) {
    lua_pushcfunction(L, dump_protected);
    lua_pushlightuserdata(L, &request);
    lua_pushvalue(L, function);
    gmprt_vm_pcall_unhooked(L, 2);
  }
  lua_settop(L, top);
  return request.is_whole;
}

gmprt_status gmprt_lua_code_of_function(lua_State *L, gmprt_lua_code *cached,
                                        gmprt_lua_code **out) {
  gmprt_buffer dump = {0};
  bool failed = !gmprt_lua_dump_to(L, -1, false, &dump);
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
