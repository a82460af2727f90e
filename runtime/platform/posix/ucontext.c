/* ucontext.c: the switch for machines that machine.S does not know. See machine.h.
 * A context is the address of a `suspension` on the suspended stack. */
#include "platform/machine.h"

#include "base/base.h"

#ifdef GMPRT_UCONTEXT
#include <signal.h>
#include <ucontext.h>

typedef struct suspension {
  ucontext_t context;
  void *message;
  void (*start)(void *, void *);
  void *argument;
} suspension;

/* makecontext passes only ints, so the address comes in two halves. */
static void first_frame(unsigned high, unsigned low) {
  suspension *self = (suspension *)(uintptr_t)((uint64_t)high << 32 | low);
  self->start(self->message, self->argument);
}

void *gmprt_machine_prepare(char *base, char *top, void (*start)(void *, void *), void *argument) {
  suspension *self = (suspension *)(void *)(top - (sizeof *self + 15) / 16 * 16);
  uint64_t address = (uintptr_t)self;
  gmprt_assert(getcontext(&self->context) == 0);
  self->start = start;
  self->argument = argument;
  self->context.uc_link = NULL;
  self->context.uc_stack = (stack_t){.ss_sp = base, .ss_size = (size_t)((char *)self - base)};
  makecontext(&self->context, (void (*)(void))first_frame, 2, (unsigned)(address >> 32),
              (unsigned)address);
  return self;
}

void *gmprt_machine_switch(void **from, void **to, void *message) {
  suspension self;
  suspension *target = *to;
  *from = &self;
  target->message = message;
  pthread_sigmask(SIG_SETMASK, NULL, &target->context.uc_sigmask); /* It stays with the thread. */
  gmprt_assert(swapcontext(&self.context, &target->context) == 0);
  return self.message;
}
#endif
