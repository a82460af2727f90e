/* machine.h: the bare switch between stacks: machine.S on x86-64 and AArch64, ucontext.c elsewhere
 * or when GMPRT_UCONTEXT is defined. Also read by the assembler. */
#ifndef GMPRT_MACHINE_H
#define GMPRT_MACHINE_H

#if !defined(__ELF__) || !(defined(__x86_64__) || defined(__aarch64__))
#undef GMPRT_UCONTEXT
#define GMPRT_UCONTEXT 1
#endif

#ifndef __ASSEMBLER__

/* Lays out, below the 16-byte aligned `top`, a context that will call start(message, argument). */
void *gmprt_machine_prepare(char *base, char *top, void (*start)(void *, void *), void *argument);

/* Saves the caller's context in `*from` and resumes `*to`, where this call returns `message`. */
void *gmprt_machine_switch(void **from, void **to, void *message);

#endif
#endif
