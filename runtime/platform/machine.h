/* machine.h: the bare switch between stacks: machine.S on x86-64 and AArch64, ucontext.c elsewhere
 * or when GMPRT_UCONTEXT is defined. Also read by the assembler. */
#ifndef GMPRT_MACHINE_H
#define GMPRT_MACHINE_H

#if !(defined(__ELF__) || defined(__APPLE__) || defined(_WIN64)) ||                                \
    !(defined(__x86_64__) || defined(__aarch64__)) || defined(__APX_F__)
#undef GMPRT_UCONTEXT
#define GMPRT_UCONTEXT 1
#endif

/* On Windows, how much of a new stack can be used before the kernel must add to it. */
#define GMPRT_FIRST_STACK_SIZE 8192

#ifndef __ASSEMBLER__

/* Lays out, below the 16-byte aligned `top`, a context that will call start(message, argument). */
void *gmprt_machine_prepare(char *base, char *top, void (*start)(void *, void *), void *argument);

/* Saves the caller's context in `*from` and resumes `*to`, where this call returns `message`. */
#if defined(GMPRT_UCONTEXT) || !defined(__x86_64__)
void *gmprt_machine_switch(void **from, void **to, void *message);
#else

#ifdef __AVX512F__
#define GMPRT_WIDE_REGISTERS                                                                       \
  , "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25",      \
      "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5",    \
      "k6", "k7"
#else
#define GMPRT_WIDE_REGISTERS
#endif

/* Windows keeps the bounds of the stack in the thread's information block. It grows the stack only
 * within them, and unwinds no frame outside them, which Lua's errors need. So these go with a
 * stack: its handlers' list, its top, the lowest page that it has used, and the start of its
 * mapping. */
#ifdef _WIN64
#define GMPRT_PUSH_BOUNDS "pushq %%gs:0\n\tpushq %%gs:8\n\tpushq %%gs:0x10\n\tpushq %%gs:0x1478\n\t"
#define GMPRT_POP_BOUNDS "popq %%gs:0x1478\n\tpopq %%gs:0x10\n\tpopq %%gs:8\n\tpopq %%gs:0\n\t"
static inline const char *gmprt_machine_lowest_page(void *saved) { return ((char **)saved)[1]; }
#else
#define GMPRT_PUSH_BOUNDS
#define GMPRT_POP_BOUNDS
#endif

/* Inline, and ending in a jump. The processor expects a return to go back to its call, and here it
 * would be wrong whenever the two sides have parked in different places. The compiler saves
 * whichever registers are live; the first 128 bytes below the stack pointer may be its own. */
static inline void *gmprt_machine_switch(void **from, void **to, void *message) {
  __asm__ volatile("lea -128(%%rsp), %%rsp\n\t"
                   "lea 1f(%%rip), %%rcx\n\t"
                   "push %%rcx\n\t"
                   "push %%rbp\n\t" GMPRT_PUSH_BOUNDS "mov %%rsp, (%[from])\n\t"
                   "mov (%[to]), %%rsp\n\t" GMPRT_POP_BOUNDS "pop %%rbp\n\t"
                   "pop %%rcx\n\t"
                   "jmp *%%rcx\n"
                   "1: lea 128(%%rsp), %%rsp"
                   : "+a"(message), [from] "+D"(from), [to] "+S"(to)
                   :
                   : "memory", "cc", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13",
                     "r14", "r15", "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)",
                     "st(7)", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                     "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
                     "xmm15" GMPRT_WIDE_REGISTERS);
  return message;
}
#endif

#endif
#endif
