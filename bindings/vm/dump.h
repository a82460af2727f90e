/* dump.h: Lua's dump format and instructions, for the files of vm/ that read bytecode. */
#ifndef GMPRT_VM_DUMP_H
#define GMPRT_VM_DUMP_H

#include "vm/bytecode.h"
#include "vm/vm.h"

/* Instructions that are not named here write register A, and do nothing else of interest. */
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
  OP_NEWTABLE = 19,
  OP_SELF = 20,
  OP_MMBIN = 46,
  OP_MMBINK = 48,
  OP_NOT = 51,
  OP_LEN = 52,
  OP_CLOSE = 54,
  OP_JMP = 56,
  OP_EQ = 57,
  OP_TEST = 66,
  OP_TESTSET = 67,
  OP_CALL = 68,
  OP_TAILCALL = 69,
  OP_RETURN = 70,
  OP_RETURN1 = 72,
  OP_FORLOOP = 73,
  OP_FORPREP = 74,
  OP_TFORPREP = 75,
  OP_TFORLOOP = 77,
  OP_SETLIST = 78,
  OP_CLOSURE = 79,
  OP_VARARG = 80,
  OP_GETVARG = GMPRT_LUA_55 ? 81 : -1,
  OP_ERRNNIL = GMPRT_LUA_55 ? 82 : -2,
  OP_EXTRAARG = GMPRT_LUA_55 ? 84 : 82
};

enum { SHIFT_A = 7, SHIFT_K = 15, SHIFT_B = 16, SHIFT_C = 24, JUMP_BIAS = (1 << 24) - 1 };
enum { LIST_COUNT_MASK = GMPRT_LUA_55 ? 0x3f : 0xff }; /* Of OP_SETLIST's B. */
enum { REGISTERS = 256, UPVALUE_SIZE = 3 };

typedef gmprt_lua_text text;

typedef struct reader {
  const char *at, *end;
  bool failed;
} reader;

typedef struct prototype {
  int line;
  const char *code, *upvalues, *line_steps;
  size_t code_count, upvalue_count, line_step_count, constant_count, child_count, parameter_count;
  size_t first_constant, first_child; /* In the arrays of the dump. */
  size_t first_upvalue;               /* Among the upvalues of all prototypes. */
  reader absolute_lines, locals, upvalue_names;
} prototype;

/* A dump that has been read. It points into the bytes. */
typedef struct gmprt_vm_dump {
  reader input;
  bool exhausted;                    /* Memory ran out. */
  GMPRT_ARRAY(prototype) prototypes; /* Each before its children. */
  GMPRT_ARRAY(text) constants;       /* Only strings have bytes. */
  GMPRT_ARRAY(text) strings; /* Lua 5.5 writes each once, and then refers to it by number. */
  size_t upvalue_count, size;
} gmprt_vm_dump;

typedef struct instruction_notes {
  size_t jump_forward, jump_back; /* One past the last such jump to it; 0 for none. */
  int line;
} instruction_notes;

/* The caller frees the result, whether or not it is sound. */
gmprt_vm_dump gmprt_vm_dump_read(const char *bytes, size_t size);
void gmprt_vm_dump_free(gmprt_vm_dump *dump);

static inline bool is_sound(const gmprt_vm_dump *dump) {
  return !dump->input.failed && !dump->exhausted;
}

/* Returns a block with notes on each instruction, or NULL when out of memory. */
instruction_notes *gmprt_vm_dump_notes(const prototype *p);

/* These read a prototype's names. */
size_t gmprt_vm_take_number(reader *input);
size_t gmprt_vm_take_count(reader *input);
text gmprt_vm_take_text(const gmprt_vm_dump *dump, reader *input);

static inline int opcode(uint32_t instruction) { return (int)(instruction & 0x7f); }
static inline bool is_between(int op, int first, int last) { return op >= first && op <= last; }
static inline bool is_test(uint32_t word) { return is_between(opcode(word), OP_EQ, OP_TESTSET); }

static inline uint32_t instruction_at(const prototype *p, size_t pc) {
  uint32_t instruction = 0;
  if (pc < p->code_count)
    memcpy(&instruction, p->code + pc * sizeof instruction, sizeof instruction);
  return instruction;
}

static inline bool writes_register_a(int op) {
  if (op >= OP_VARARG)
    return op == OP_GETVARG;
  return !is_between(op, OP_MMBIN, OP_MMBINK) && !is_between(op, OP_CLOSE, OP_TEST) &&
         !is_between(op, OP_RETURN, OP_RETURN1) && op != OP_SETLIST;
}

/* Where the instruction at `pc` may jump to; past the end of the code if nowhere. */
static inline size_t jump_target(const prototype *p, size_t pc) {
  uint32_t instruction = instruction_at(p, pc);
  if (opcode(instruction) == OP_JMP)
    return pc + 1 + (instruction >> SHIFT_A) - JUMP_BIAS;
  bool is_loop = opcode(instruction) == OP_FORLOOP || opcode(instruction) == OP_TFORLOOP;
  return is_loop ? pc + 1 - (instruction >> SHIFT_K) : SIZE_MAX;
}

/* After each `break` and `goto`, Lua 5.5 leaves an instruction that it turned out not to need. */
static inline bool is_unused_close(const prototype *p, const instruction_notes *notes, size_t pc) {
  return GMPRT_LUA_55 && opcode(instruction_at(p, pc)) == OP_CLOSE &&
         opcode(instruction_at(p, pc - 1)) == OP_JMP && !is_test(instruction_at(p, pc - 2)) &&
         notes[pc].jump_forward == 0;
}

/* Whether the instruction at `pc` begins an `else`: only a jump leads to it. */
static inline bool begins_branch(const prototype *p, const instruction_notes *notes, size_t pc) {
  if (notes[pc].jump_forward == 0)
    return false;
  int previous = opcode(instruction_at(p, pc - 1));
  return (previous == OP_JMP && !is_test(instruction_at(p, pc - 2))) ||
         is_between(previous, OP_RETURN, OP_RETURN1) || is_unused_close(p, notes, pc - 1);
}

static inline text constant_text(const gmprt_vm_dump *dump, const prototype *p, size_t index) {
  return index < p->constant_count ? dump->constants.items[p->first_constant + index] : (text){0};
}

#endif
